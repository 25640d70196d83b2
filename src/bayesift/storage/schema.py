"""Format 2. Every key of the file is spelled here, so no rename in the code can change it.

Priors and families go by their public names and arguments.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any, cast

from bayesift.archive import PLAIN, Codec, either, mapping, optional, plain, record, sequence
from bayesift.design.adjustment import Adjustment, Overdispersion
from bayesift.design.baselines import BaselineHazard, CutPoints, Smearing
from bayesift.design.cross_products import QRCrossProducts
from bayesift.design.data import ModelData
from bayesift.design.dependences import Dependences
from bayesift.design.encoding import Classes, Encoding, Term, Variable
from bayesift.design.fingerprint import Fingerprint
from bayesift.design.gaps.columns import Block
from bayesift.design.layout import TermLayout
from bayesift.design.levels.effects import LevelCovariance, LevelEffects
from bayesift.design.noise import Noise, SpreadEffect
from bayesift.design.outcome import Outcome
from bayesift.design.overlap import Overlap
from bayesift.design.spreads import Spreads
from bayesift.errors import BayesiftError, choose
from bayesift.families import FAMILIES
from bayesift.fitting.averaging import Averages
from bayesift.fitting.records import (
    FitRecord,
    LogMarginals,
    Priors,
    RegressionRecord,
    SelectionRecord,
)
from bayesift.io.dates import DateStyle
from bayesift.marginal.base import MixtureBlock
from bayesift.marginal.hyperparameter import Estimate
from bayesift.marginal.least_squares import ExactMoments
from bayesift.posterior.background import Background
from bayesift.posterior.comparison import Comparison, Treatment
from bayesift.posterior.joint_inclusion import TermCorrelation
from bayesift.posterior.mixture import Mixture
from bayesift.priors import prior_classes
from bayesift.search.result import SearchOptions, SearchResult
from bayesift.search.space import ModelSpace
from bayesift.storage.expressions import EVALUATOR, EXPRESSION

FORMAT = 2


def _public(what: str, classes: Callable[[], Mapping[str, type]]) -> Codec:
    """An object that the user can make, as its name and arguments."""

    def write(value: Any) -> Any:
        names = {kind: name for name, kind in classes().items()}
        if type(value) not in names:
            raise BayesiftError(f"A fit cannot hold a {type(value).__name__} of your own making.")
        arguments = {
            key: {"by name": list(item.items())} if isinstance(item, dict) else item
            for key, item in asdict(value).items()
        }
        return {"name": names[type(value)], "arguments": arguments}

    def read(content: Any) -> Any:
        arguments = {
            key: dict(item["by name"]) if isinstance(item, dict) else item
            for key, item in content["arguments"].items()
        }
        return choose(content["name"], classes(), what)(**arguments)

    return Codec(write, read)


_TUPLE = sequence()
_PRIOR = _public("prior", prior_classes)
_FAMILY = _public("family", lambda: FAMILIES)

_PART = record(
    Variable,
    {"expression": EXPRESSION, "levels": optional(_TUPLE), **plain("width", "coding")}
    | {"centre": optional(_TUPLE), "plain": PLAIN},
)
_TERM = record(Term, {"name": PLAIN, "parts": sequence(_PART), "plain": PLAIN})
_ENCODING = record(
    Encoding,
    {"terms": sequence(_TERM), "intercept": PLAIN, "kinds": mapping(), "evaluator": EVALUATOR}
    | {"array_width": PLAIN, "dates": mapping(record(DateStyle, plain("dayfirst", "first_year")))}
    | {"classes": optional(record(Classes, {"outcome": PLAIN, "labels": _TUPLE, "centre": PLAIN}))}
    | {"missing_codes": mapping(_TUPLE)},
)
_OUTCOME = record(
    Outcome,
    {"name": PLAIN, "levels": optional(_TUPLE), "sources": mapping(sequence(EXPRESSION))}
    | {"arrays": _TUPLE, "weight_type": PLAIN, "ordered": PLAIN, "strata": _TUPLE},
)
_LAYOUT = record(
    TermLayout,
    {"reported": _TUPLE, "always": _TUPLE, "base": PLAIN, "names": _TUPLE}
    | {**plain("edges", "columns"), "parents": mapping(_TUPLE), "stage": PLAIN}
    | {"overlap": record(Overlap, plain("columns", "vectors"))},
)
_PRODUCTS = record(QRCrossProducts, plain("n", "weight", "log_weights", "mean", "root"))
_OVERDISPERSION = optional(record(Overdispersion, plain("scale", "slope")))
_SPREAD = sequence(record(SpreadEffect, plain("column", "knots", "logs")))
_NOISE = record(
    Noise, {"strength": PLAIN, "spread": _SPREAD} | plain("weights", "locations", "scales")
)
_ADJUSTMENT = record(
    Adjustment,
    plain("strength", "fingerprint")
    | {"overdispersion": _OVERDISPERSION, "products": optional(_PRODUCTS)}
    | {"discount": PLAIN, "noise": optional(_NOISE), "design_effect": PLAIN},
)
_COVARIANCE = record(LevelCovariance, plain("diagonal", "values", "columns", "starts", "root"))
_LEVELS = record(
    LevelEffects,
    plain("edges", "variances", "is_absorbed", "shares", "means", "slopes")
    | {"covariance": _COVARIANCE, **plain("intercept_variance", "log_factor")},
)
_COLUMN_BLOCK = record(Block, plain("columns", "mean", "covariance"))
_DEPENDENCES = record(
    Dependences, plain("constants", "values", "columns", "centre", "step", "null", "spread")
)
_BASELINE = either(
    cut_points=(CutPoints, plain("levels", "slopes", "root")),
    hazard=(
        BaselineHazard,
        plain("edges", "times", "levels", "variances", "knots", "slopes", "ends", "average"),
    ),
)
_SPREADS = record(Spreads, plain("mean", "sd", "is_whole") | {"spans": mapping(_TUPLE)})
_DATA = record(
    ModelData,
    {"encoding": _ENCODING, "outcome": _OUTCOME, "layout": _LAYOUT}
    | {"n_rows": PLAIN, "notes": _TUPLE}
    | {"fingerprint": record(Fingerprint, plain("rows", "weights", "outcome", "shape", "order"))}
    | {"products": optional(_PRODUCTS), "standardised": PLAIN, "adjustment": optional(_ADJUSTMENT)}
    | {"absorbed": PLAIN, "levels": optional(_LEVELS), "checks": mapping()}
    | {"column_blocks": optional(sequence(_COLUMN_BLOCK)), "imputed": PLAIN}
    | {"dependences": _DEPENDENCES, "baseline": optional(_BASELINE)}
    | {"smearing": optional(record(Smearing, plain("level", "slopes", "variation")))}
    | {"spreads": optional(_SPREADS), "ceiling": PLAIN},
)

_MOMENTS = optional(record(ExactMoments, plain("columns", "mean", "second", "noise")))
_BLOCK = record(
    MixtureBlock,
    plain("columns", "root", "theta", "fit", "weight", "shrinkage", "noise", "df", "draws"),
)
_BACKGROUND = record(
    Background,
    plain("values", "columns", "starts", "mean", "directions", "pulls", "centre", "share")
    | plain("r2", "carriers"),
)
_MIXTURE = record(
    Mixture,
    {"blocks": sequence(_BLOCK), **plain("base", "centre", "origin"), "exact": _MOMENTS}
    | {"background": optional(_BACKGROUND)},
)
_RESULT = record(
    SearchResult,
    plain("method", "inclusion", "log_odds", "bounded", "error", "size", "sample", "weights")
    | {**plain("top", "log_total"), "moments": _MOMENTS, **plain("converged", "chains")}
    | {"notes": _TUPLE},
)
_CORRELATION = record(TermCorrelation, plain("terms", "correlation"))

_ESTIMATE = record(Estimate, plain("median", "lower", "upper", "nodes", "weights"))
_FIT = {
    "data": _DATA,
    "family": _FAMILY,
    "estimates": mapping(_ESTIMATE),
    "prior": _PRIOR,
    "notes": _TUPLE,
}
_REGRESSION = {
    "terms": PLAIN,
    "mixture": _MIXTURE,
    **plain("r2", "g", "shrinkage"),
    "log_marginals": optional(record(LogMarginals, plain("model", "base"))),
}
_SELECTION = {
    "priors": record(Priors, {"prior": _PRIOR, "model_prior": _PRIOR, "max_size": PLAIN}),
    "options": record(SearchOptions, plain("method", "tolerance", "max_time", "seed")),
    "space": record(
        ModelSpace, {"layout": _LAYOUT, "prior": _PRIOR, **plain("max_size", "effective_n")}
    ),
    "result": _RESULT,
    "averages": record(Averages, {"mixture": _MIXTURE, "correlation": _CORRELATION, "top": PLAIN}),
    **plain("call", "score_offset"),
}
_COMPARISON = record(
    Comparison,
    {"labels": _TUPLE, **plain("reference", "step", "x", "shift", "noise", "means", "time")},
)
_TREATMENT = record(
    Treatment,
    {"name": PLAIN, "comparison": _COMPARISON, "terms": _TUPLE}
    | plain("in_treatment", "in_outcome", "is_kept"),
)
_KINDS = either(
    regression=(RegressionRecord, _FIT | _REGRESSION),
    selection=(SelectionRecord, _FIT | _SELECTION),
)


def write(fit: FitRecord) -> Any:
    [(kind, content)] = _KINDS.write(fit).items()
    return {kind: content | {"treatment": optional(_TREATMENT).write(fit.treatment)}}


def read(content: Any) -> FitRecord:
    [own], fit = content.values(), cast(FitRecord, _KINDS.read(content))
    return replace(fit, treatment=optional(_TREATMENT).read(own.get("treatment")))
