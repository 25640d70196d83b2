"""Each option, declared once. Python's keywords, the flags and the printed call follow from it."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Annotated, Any

from bayesift.design.spec import Names
from bayesift.families import FAMILIES, Family
from bayesift.files import FilePath
from bayesift.priors import MODEL_PRIORS, PRIORS, ModelPrior, Prior

_PRIORS = ", ".join(name for name in PRIORS if name != "reference")
_COLUMN = "A column, a call such as log(n), or in Python an array."


@dataclass(kw_only=True, repr=False, eq=False)  # An estimator has its own repr and equality.
class CommonOptions:
    """Of `select`, `regress`, `screen` and the estimators."""

    prior: Annotated[Prior | str, f"On the coefficients: {_PRIORS} or g=100."] = "adaptive"
    always: Annotated[Names, "Terms that every model holds, with a flat prior."] = ()
    errors: Annotated[
        str | None,
        "normal takes the family's variance at its word, robust allows any pattern of variance, "
        "and student-t also discounts wild outcomes. By default the residuals decide, unless a "
        "prior is named.",
    ] = None


@dataclass(kw_only=True)
class ModelOptions(CommonOptions):
    """Of `select`, `regress` and `screen`."""

    drop: Annotated[Names, "Columns to ignore."] = ()
    incomplete: Annotated[
        str, "What is done with a row that lacks a predictor: impute its gaps, or drop it."
    ] = "impute"
    family: Annotated[
        Family | str | None,
        f"One of {', '.join(FAMILIES)}. By default an outcome of two labels, or of 0 and 1, is "
        "binomial; one of more labels is multinomial, or ordinal if they have a declared order; "
        "Surv(time, event) is cox; and any other is gaussian.",
    ] = None
    weights: Annotated[Any, f"Of the rows; weight_type says what they mean. {_COLUMN}"] = None
    weight_type: Annotated[
        str | None,
        "precision (they multiply the log likelihood), frequency (they count rows) or sampling (a "
        "survey's, of any scale). By default precision for gaussian, and otherwise sampling.",
    ] = None
    offset: Annotated[Any, f"Added to the linear predictor. {_COLUMN}"] = None
    trials: Annotated[Any, f"Of a binomial outcome. {_COLUMN}"] = None
    cluster: Annotated[
        Any,
        "Labels of groups whose rows may depend on one another, such as schools or firms. A "
        "column, or in Python an array.",
    ] = None
    time: Annotated[
        Any,
        "Numbers or dates, in whose order Gaussian errors follow an AR(1), within each cluster if "
        "there are any. A column, or in Python an array.",
    ] = None


@dataclass(kw_only=True, repr=False, eq=False)
class SubsetOptions(CommonOptions):
    """Of `select` and the estimators."""

    model_prior: Annotated[
        ModelPrior | str, f"On which terms are in: {', '.join(MODEL_PRIORS)} or bernoulli=0.2."
    ] = "tapered"
    groups: Annotated[
        Mapping[str, Names] | None, '`{"name": [terms]}`: terms that enter and leave together.'
    ] = None
    max_size: Annotated[int | None, "The most terms in one model, beyond those always in."] = None
    method: Annotated[
        str, "exact, mcmc, or auto, which is exact if that takes no more than some seconds."
    ] = "auto"
    tolerance: Annotated[float, "Sampling stops when every inclusion error is below this."] = 0.005
    max_time: Annotated[
        float | None,
        "In seconds; inf, or in Python None, lifts the limit. Sampling then returns unconverged, "
        "with a warning, and an exact search that would take longer is refused.",
    ] = 600


@dataclass(kw_only=True)
class RunOptions:
    """None of these changes a result, so the printed call leaves them out."""

    threads: Annotated[int | None, "By default, every core."] = None
    executor: Annotated[Executor | None, "Any `concurrent.futures` executor to run on."] = None
    checkpoint: Annotated[
        FilePath | None, "A file in which an exact search keeps its progress, to resume from."
    ] = None
    progress: Annotated[
        bool | None, "Whether a long run shows a bar. By default it does in a terminal or notebook."
    ] = None


@dataclass(kw_only=True)
class FitOptions(ModelOptions):
    """Of `select` and `regress`."""

    treatment: Annotated[
        str | None,
        "A term whose effect is the question. Every model holds it, and the terms that may "
        "predict it.",
    ] = None


@dataclass(kw_only=True)
class SelectOptions(RunOptions, SubsetOptions, FitOptions):
    heredity: Annotated[bool, "Whether `a:b` needs `a` and `b`."] = True
    seed: Annotated[int, "For sampling."] = 0


@dataclass(kw_only=True)
class RegressOptions(FitOptions):
    prior: Annotated[
        Prior | str | None,
        f"On the coefficients: reference (least squares), {_PRIORS} or g=100. By default "
        "reference, with errors that suit the table.",
    ] = None  # type: ignore[assignment]


@dataclass(kw_only=True)
class ScreenOptions(ModelOptions):
    prior_inclusion: Annotated[
        float | None,
        "Each term's probability before the data. By default it is learned from the other terms.",
    ] = None
