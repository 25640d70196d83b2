"""The four commands. Their docstrings are the help."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

import bayesift as bs
from bayesift.cli.fitting import fit_file
from bayesift.cli.options import File, Flag, Model, Reader, Search, Texts, split
from bayesift.cli.output import check_outputs, show
from bayesift.errors import BayesiftError, require

if TYPE_CHECKING:
    from bayesift.priors import ModelPrior

_MODEL, _SEARCH, _READER = Model(), Search(), Reader()

app = App(
    name="bayesift",
    help="Bayesian variable selection and model averaging.",
    version=bs.__version__,
    print_error=False,
    exit_on_error=False,
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)


@app.command(sort_key=0)
def select(
    file: File,
    /,
    *,
    model: Model = _MODEL,
    prior: str = "zellner-siow",
    model_prior: str | None = None,
    expected_size: float | None = None,
    max_size: int | None = None,
    group: Texts = (),
    heredity: bool = True,
    json: Flag = False,
    report: str | None = None,
    save: str | None = None,
    search: Search = _SEARCH,
    reader: Reader = _READER,
) -> None:
    """Find which terms matter, and average over the models.

    Parameters
    ----------
    file
        A CSV, TSV, Excel, Parquet or Stata file; - is standard input.
    prior
        On the coefficients: zellner-siow, unit, bric, ric, hq, sqrt-n, g=100, hyper-g, hyper-g-n,
        robust, eb-local, eb-global, bic, aic or normal.
    model_prior
        On which terms are in: tapered (the default), uniform, beta-binomial or bernoulli=0.2.
    expected_size
        How many terms you expect, under beta-binomial (then the default) or bernoulli.
    max_size
        The most terms in one model, beyond --always.
    group
        Terms that enter and leave together: name=a,b. Repeat it for each group.
    heredity
        Whether a:b needs a and b.
    json
        Print one JSON object in place of the text.
    report
        Write an HTML report to this file.
    save
        Store the fit in this file, for predict.
    """
    check_outputs([file], report=report, save=save, checkpoint=search.checkpoint)
    if report is not None:
        for module in "matplotlib", "jinja2":
            require(module, "plot", "A report")
    from bayesift.priors import as_prior

    verb = partial(
        bs.select,
        prior=as_prior(prior),
        model_prior=_model_prior(model_prior, expected_size),
        max_size=max_size,
        heredity=heredity,
        method=search.method,
        tolerance=search.tolerance,
        max_time=None if search.max_time == math.inf else search.max_time,
        seed=search.seed,
        threads=search.threads,
        checkpoint=search.checkpoint,
        progress=search.progress,
    )
    with _cluster(search.scheduler) as executor:
        fit = fit_file(partial(verb, executor=executor), file, model, reader, _groups(group))
    try:
        if save is not None:
            fit.save(save)
        if report is not None:
            fit.report(report)
    finally:  # A full disk should not cost the result.
        show(fit, json)


@app.command(sort_key=1)
def regress(
    file: File,
    /,
    *,
    model: Model = _MODEL,
    prior: str = "reference",
    json: Flag = False,
    save: str | None = None,
    reader: Reader = _READER,
) -> None:
    """Fit the one model that holds all the terms.

    Parameters
    ----------
    file
        A CSV, TSV, Excel, Parquet or Stata file; - is standard input.
    prior
        On the coefficients: reference, which gives least squares, or any prior of select.
    json
        Print one JSON object in place of the text.
    save
        Store the fit in this file, for predict.
    """
    check_outputs([file], save=save)
    from bayesift.priors import as_prior

    fit = fit_file(partial(bs.regress, prior=as_prior(prior)), file, model, reader)
    try:
        if save is not None:
            fit.save(save)
    finally:
        show(fit, json)


@app.command(sort_key=2)
def screen(
    file: File,
    /,
    *,
    model: Model = _MODEL,
    prior: str = "zellner-siow",
    prior_inclusion: float = 0.5,
    json: Flag = False,
    output: str | None = None,
    reader: Reader = _READER,
) -> None:
    """Test each term alone.

    Parameters
    ----------
    file
        A CSV, TSV, Excel, Parquet or Stata file; - is standard input.
    prior
        On the coefficients, as for select.
    prior_inclusion
        Each term's probability before the data.
    json
        Print one JSON object in place of the text.
    output
        Write every term's row to this CSV file.
    """
    check_outputs([file], output=output)
    from bayesift.io import write_csv
    from bayesift.priors import as_prior

    verb = partial(bs.screen, prior=as_prior(prior), prior_inclusion=prior_inclusion)
    table = fit_file(verb, file, model, reader)
    if output is not None:
        write_csv(table, output)
    show(table, json)


@app.command(sort_key=3)
def predict(
    fit: str,
    file: File,
    /,
    *,
    output: Annotated[str, Parameter(allow_leading_hyphen=True)] = "-",
    keep: Texts = (),
    level: float = 0.95,
    kind: str | None = None,
    weights: str | None = None,
    offset: str | None = None,
    trials: str | None = None,
    reader: Reader = _READER,
) -> None:
    """Predict new rows from a stored fit, as CSV: mean, sd, lower, upper.

    Parameters
    ----------
    fit
        A file that --save wrote.
    file
        The new rows; - is standard input.
    output
        The CSV file to write; - is standard output.
    keep
        Columns to copy to the output, such as an identifier: a,b.
    level
        The probability of the interval.
    kind
        observation, or mean, which leaves out the noise and is the default for a binary outcome.
    weights
        The column of weights, if it is not the fit's.
    offset
        The column of offsets, if it is not the fit's.
    trials
        The column of trials, if it is not the fit's; or a number, such as 1 for probabilities.
    """
    check_outputs([fit, file], output=None if output == "-" else output)
    from bayesift.cli.predicting import predictions
    from bayesift.io import write_csv

    stored = bs.load(fit)
    interval = partial(
        stored.predict_interval,
        level=level,
        kind=kind,
        weights=weights,
        offset=offset,
        trials=int(trials) if trials and trials.isdecimal() else trials,
    )
    write_csv(predictions(stored, interval, file, reader, keep), output)


def _model_prior(name: str | None, expected_size: float | None) -> "ModelPrior":
    from bayesift.priors import as_model_prior

    prior = as_model_prior(name or ("tapered" if expected_size is None else "beta-binomial"))
    if expected_size is None:
        return prior
    if not isinstance(prior, bs.BetaBinomial | bs.Bernoulli):
        raise BayesiftError("--expected-size needs --model-prior beta-binomial or bernoulli.")
    return replace(prior, expected_size=expected_size)


def _groups(texts: tuple[str, ...]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, equals, terms in (text.partition("=") for text in texts):
        if not (name and equals):
            raise BayesiftError(f"--group must look like name=a,b, not {name + equals + terms!r}.")
        groups.setdefault(name.strip(), []).extend(split([terms]))
    return groups


@contextmanager
def _cluster(address: str | None) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    distributed = require("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(address)
    except (OSError, ValueError) as error:
        raise BayesiftError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from error
    with client:
        yield client.get_executor()
