"""Which terms matter?"""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Never

from bayesift.design.data import ModelData
from bayesift.design.spec import ModelSpec, Names, as_names, caller_scope
from bayesift.errors import refuse_misspelt, warn
from bayesift.families import Family, implied_family
from bayesift.files import FilePath
from bayesift.fitting.prepare import prepare
from bayesift.fitting.records import Priors
from bayesift.fitting.selection import fit_selection
from bayesift.parallel import Workers, single_threaded_blas
from bayesift.priors import (
    ModelPrior,
    Prior,
    Tapered,
    ZellnerSiow,
    as_model_prior,
    as_prior,
    spelled,
)
from bayesift.progress import progress_bar
from bayesift.results.selection import Selection
from bayesift.search.context import Context, NoCheckpoint
from bayesift.search.result import SearchOptions


def select(
    formula_or_X: Any,
    table_or_y: Any = None,
    /,
    *,
    prior: Prior | str = ZellnerSiow(),
    model_prior: ModelPrior | str = Tapered(),
    always: Names = (),
    groups: Mapping[str, Names] | None = None,
    heredity: bool = True,
    max_size: int | None = None,
    drop: Names = (),
    weights: Any = None,
    family: Family | str | None = None,
    offset: Any = None,
    trials: Any = None,
    method: str = "auto",
    tolerance: float = 0.005,
    max_time: float | None = 600,
    seed: int = 0,
    threads: int | None = None,
    executor: Executor | None = None,
    checkpoint: FilePath | None = None,
    progress: bool | None = None,
    **misspelt: Never,
) -> Selection:
    """Weigh every subset of the terms, and average over them.

    Call it as `select("y ~ .", table)`, `select(X, y)`, `select(table, "y")` or `select(moments)`.
    A table may be pandas, polars, pyarrow or a file's path; X may also be an array or sparse.

    Parameters
    ----------
    prior, model_prior
        On a model's coefficients, and on which terms it holds. Each may be given by name.
    always
        Terms that every model holds, with a flat prior.
    groups
        `{"name": [terms]}`: terms that enter and leave together.
    heredity
        Whether `a:b` needs `a` and `b`.
    max_size
        The most terms in one model, beyond `always`.
    drop
        Columns to ignore.
    weights, offset, trials
        A column's name or an array. Weights are precisions, not counts.
    family
        "gaussian", "binomial", "poisson" or "negative-binomial". By default an outcome of two
        labels, or of 0 and 1, is binomial, and any other is Gaussian.
    method
        "exact", "mcmc", or "auto", which is exact if that takes no more than some seconds.
    tolerance
        Sampling stops when every `inclusion_error` is below this.
    max_time
        In seconds. Sampling then returns unconverged, with a warning; an exact search that would
        take longer is refused. None lifts the limit.
    seed
        For sampling.
    threads, executor
        Where to run: on every core by default, or on any `concurrent.futures` executor. Neither
        changes the result.
    checkpoint
        A file in which an exact search keeps its progress, and from which it resumes.
    progress
        Whether a long run shows a bar. By default it does in a terminal or a notebook.
    """
    refuse_misspelt(misspelt, select)
    request = ModelSpec.of(
        formula_or_X,
        table_or_y,
        drop,
        caller_scope(),
        weights=weights,
        offset=offset,
        trials=trials,
    )
    beliefs = Priors(as_prior(prior), as_model_prior(model_prior), max_size)
    options, workers = SearchOptions(method, tolerance, max_time, seed), Workers(threads, executor)
    always = as_names(always)

    with single_threaded_blas(), progress_bar(progress) as report:
        centring = beliefs.prior.centring(True, heredity)
        data, family = prepare(request, family, centring, always, groups, heredity)
        context = Context(workers, report, _checkpoint(checkpoint, data, (beliefs, family)))
        record, warnings = fit_selection(data, family, beliefs, options, context)
    for warning in warnings:
        warn(warning)
    said = {"always": always, "groups": groups, "heredity": heredity, "max_size": max_size}
    call = _call(request, data, family, beliefs, options, said)
    return Selection(replace(record, call=call).guarded())


def _checkpoint(path: FilePath | None, data: ModelData, settings: object) -> NoCheckpoint:
    if path is None:
        return NoCheckpoint()
    from bayesift.search.enumeration.checkpoint import Checkpoint

    return Checkpoint(path, data, settings)


def _call(
    request: ModelSpec,
    data: ModelData,
    family: Family,
    beliefs: Priors,
    options: SearchOptions,
    said: Mapping[str, Any],
) -> str:
    """The Python that repeats the fit. The priors are spelled out even if they are the defaults."""
    if request.formula is not None:
        words = [repr(request.formula), "table"]
    else:
        words = ["X", "y"] if "y" in data.outcome.arrays else ["table", repr(data.outcome.name)]
    words += [
        f"prior=bs.{spelled(beliefs.prior)}",
        f"model_prior=bs.{spelled(beliefs.model_prior)}",
    ]
    if data.rows is not None and family != implied_family(data.outcome, data.rows.y)[0]:
        words.append(f"family=bs.{spelled(family)}")
    words += [
        f"{role}={value!r}" if isinstance(value, str) else f"{role}={role}"
        for role, value in request.companions.items()
    ]
    usual = {
        "always": [],
        "groups": None,
        "heredity": True,
        "max_size": None,
        "drop": [],
        **vars(SearchOptions()),
    }
    given = {**said, "drop": list(request.drop), **vars(options)}
    words += [f"{name}={value!r}" for name, value in given.items() if value != usual[name]]
    return f"bs.select({', '.join(words)})"
