"""The four commands, with the options that only the command line has."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Annotated, Any

import pandas as pd

import bayesift as bs
from bayesift.cli.fitting import fit_file
from bayesift.cli.flags import pop_reading, split, with_flags
from bayesift.cli.output import check_outputs, show
from bayesift.cli.questions import Questions, SelectQuestions
from bayesift.design.formula import label
from bayesift.design.new_rows import text_columns
from bayesift.errors import BayesiftError, count, require, warn
from bayesift.fitting.options import FitOptions, RegressOptions, ScreenOptions, SelectOptions
from bayesift.io import as_table, find_column, write_table
from bayesift.io.columns import FittedColumns
from bayesift.io.table import matching_columns
from bayesift.priors import as_model_prior

File = Annotated[str, "A CSV, TSV, Excel, Parquet, Stata, SPSS or SAS file; - is standard input."]
Json = Annotated[bool, "Print one JSON object in place of the text."]
Save = Annotated[str | None, "Store the fit in this file, for predict."]


@with_flags(Model=[fit_file, FitOptions], Search=[SelectOptions], Answers=[SelectQuestions])
def select(
    file: File,
    /,
    expected_size: Annotated[
        float | None, "How many terms you expect, under beta-binomial (the default) or bernoulli."
    ] = None,
    group: Annotated[tuple[str, ...], "Terms that enter and leave together: name=a,b."] = (),
    scheduler: Annotated[str | None, "The address of a Dask cluster to run on."] = None,
    json: Json = False,
    report: Annotated[str | None, "Write an HTML report to this file."] = None,
    save: Save = None,
    **flags: Any,
) -> None:
    questions = SelectQuestions.taken_from(flags)
    check_outputs(
        [file, *questions.files], report=report, save=save, checkpoint=flags.get("checkpoint")
    )
    if report is not None:
        for module in "matplotlib", "jinja2":
            require(module, "plot", "A report")
    if expected_size is not None:
        prior = as_model_prior(flags.get("model_prior", "beta-binomial"))
        if not isinstance(prior, bs.BetaBinomial | bs.Bernoulli):
            raise BayesiftError("--expected-size needs --model-prior beta-binomial or bernoulli.")
        flags["model_prior"] = replace(prior, expected_size=expected_size)
    if group:
        flags["groups"] = _groups(group)
    if flags.get("max_time") == math.inf:
        flags["max_time"] = None
    with nullcontext() if scheduler is None else _cluster(scheduler) as executor:
        fit = fit_file(bs.select, file, executor=executor, **flags)
    _deliver(fit, questions, json, save, report)


@with_flags(Model=[fit_file, RegressOptions], Answers=[Questions])
def regress(file: File, /, json: Json = False, save: Save = None, **flags: Any) -> None:
    questions = Questions.taken_from(flags)
    check_outputs([file, *questions.files], save=save)
    _deliver(fit_file(bs.regress, file, **flags), questions, json, save)


@with_flags(Model=[fit_file, ScreenOptions])
def screen(
    file: File,
    /,
    json: Json = False,
    output: Annotated[str | None, "Write every term's row to this CSV or Parquet file."] = None,
    **flags: Any,
) -> None:
    check_outputs([file], output=output)
    table = fit_file(bs.screen, file, **flags)
    if output is not None:
        write_table(table, output)
    show(table, json)


@with_flags()
def predict(
    fit: Annotated[str, "A file that --save wrote."],
    file: Annotated[str, "The new rows; - is standard input."],
    /,
    output: Annotated[str, "The CSV or Parquet file to write; - is standard output."] = "-",
    keep: Annotated[tuple[str, ...], "Columns to copy to the output, such as an identifier."] = (),
    level: Annotated[float, "The probability of the interval."] = 0.95,
    kind: Annotated[
        str | None, "observation, or mean, which has no noise and is a binary outcome's default."
    ] = None,
    weights: Annotated[str | None, "The column of weights, if it is not the fit's."] = None,
    offset: Annotated[str | None, "The column of offsets, if it is not the fit's."] = None,
    trials: Annotated[
        str | None, "The column of trials, if it is not the fit's; or 1, for probabilities."
    ] = None,
    times: Annotated[tuple[str, ...], "For a Cox fit: give the survival to these times."] = (),
    original_units: Annotated[bool, "For a fit of log(y): predict y itself."] = False,
    **flags: Any,
) -> None:
    check_outputs([fit, file], output=None if output == "-" else output)
    stored = bs.load(fit)
    data = stored._record.data
    used = [*data.encoding.columns(), *data.outcome.columns()]
    # An identifier such as 007 must come out as it went in.
    verbatim = {name: None for name in [*keep, *split(keep)] if not matching_columns(name, used)}
    table = as_table(file, FittedColumns(verbatim | text_columns(data)), pop_reading(flags))
    kept = [find_column(name, table.frame.columns) for name in split(keep, table.frame.columns)]
    n_trials = int(trials) if trials and trials.isdecimal() else trials
    if times:
        result = stored.predict_survival(table, _times(times), level, offset=offset)
    else:
        given: Any = {"offset": offset, "trials": n_trials, "original_units": original_units}
        result = stored.predict_interval(table, level, kind, weights, **given)
    if result.index.nlevels > 1:
        result = _side_by_side(result, table.frame.index)
    for note in table.notes:
        warn(note)
    if blank := int(result.isna().all(axis=1).sum()):
        warn(f"No prediction for {count(blank, 'row')} with no offset, trials, weight or stratum.")
    write_table(pd.concat([table.frame[kept], result], axis=1), output)


def _times(texts: tuple[str, ...]) -> list[float]:
    try:
        return [float(text) for text in split(texts)]
    except ValueError:
        raise BayesiftError(f"--times must be numbers, not {', '.join(texts)!r}.") from None


def _side_by_side(long: pd.DataFrame, index: pd.Index) -> pd.DataFrame:
    """One line for each row, with columns such as mean[a] for each class or time."""
    keys = long.index.get_level_values(-1)[: len(long) // len(index)]
    names = [f"{column}[{label(key)}]" for key in keys for column in long.columns]
    return pd.DataFrame(long.to_numpy().reshape(len(index), -1), index, names)


def _deliver(
    fit: Any, questions: Questions, json: bool, save: str | None, report: str | None = None
) -> None:
    answers: dict[str, pd.DataFrame] = {}
    try:
        if save is not None:
            fit.save(save)
        if report is not None:
            fit.report(report)
        answers.update(questions.answers(fit))
    finally:  # A full disk should not cost the result.
        show(fit, json, answers)


def _groups(texts: tuple[str, ...]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for text in texts:
        name, equals, terms = text.partition("=")
        if not (name and equals):
            raise BayesiftError(f"--group must look like name=a,b, not {text!r}.")
        groups.setdefault(name.strip(), []).extend(split([terms]))
    return groups


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    distributed = require("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(address)
    except (OSError, ValueError) as error:
        raise BayesiftError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from error
    with client:
        yield client.get_executor()
