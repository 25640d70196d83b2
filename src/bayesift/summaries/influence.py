"""The rows or clusters that move a treatment's effect, or an inclusion probability, most."""

from contextlib import suppress

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesift.arrays import Bools, Ints
from bayesift.design.formula import Factor
from bayesift.design.terms import find_term
from bayesift.errors import BayesiftError, Unidentified, check_count, quietly
from bayesift.fitting.recipe import Recipe
from bayesift.fitting.records import SelectionRecord
from bayesift.posterior.effects import tails
from bayesift.summaries.deletion import effect_pulls, log_odds_shifts
from bayesift.summaries.effect import effect, leading_scales
from bayesift.summaries.validation import recipe_of

_COLUMNS = ["term", "inclusion", "inclusion_without", "refitted"]
_BUDGET = 3.0  # fits
_FEW_UNITS, _FEW_TERMS = 100, 15  # up to which every unit may be refitted
_LOOSER_COST = 0.5  # of a refit that is sampled to fewer digits


def influence(fit: SelectionRecord, n: int, term: str | None) -> pd.DataFrame:
    check_count("n", n)
    recipe, names = recipe_of(fit, "influence"), fit.data.layout.names
    recipe = recipe.adjusted or recipe
    if term is not None:
        return _overturning(fit, recipe, n, _with_columns(fit, term))
    if fit.treatment is not None:
        return _on_effect(fit, recipe, n, fit.treatment.name)
    if not names:
        raise BayesiftError(
            "Every term is in every model, so no row can move an inclusion probability. To see "
            "what moves a term's effect, name it with treatment=."
        )
    return _one_at_a_time(fit, recipe, n)


def _on_effect(fit: SelectionRecord, recipe: Recipe, n: int, name: str) -> pd.DataFrame:
    """Each listed unit is refitted. Without one that holds all the evidence, there is no effect."""
    (units, labels), scale = _units(fit), (leading_scales(fit)[0], tails(0.95))
    with quietly():
        whole = effect(fit, name, *scale)
    screened = np.argsort(-effect_pulls(fit, units), kind="stable")[:n]
    without = np.full((len(screened), len(whole)), np.nan)
    for place, unit in enumerate(screened):
        if (refit := _refit(recipe, units != unit)) is not None:
            with quietly(), suppress(Unidentified):
                without[place] = _aligned(effect(refit, name, *scale), whole)
    moves = np.abs(without - whole["mean"].to_numpy()) / whole["sd"].to_numpy().clip(1e-300)
    moves[np.isnan(moves)] = np.inf
    most = moves.argmax(axis=1)
    table = pd.DataFrame(
        {
            "term": whole.index.to_flat_index()[most],
            "effect": whole["mean"].to_numpy()[most],
            "effect_without": without[range(len(most)), most],
        },
        labels[screened],
    )
    return table.iloc[np.argsort(-moves.max(axis=1), kind="stable")]


def _aligned(found: pd.DataFrame, whole: pd.DataFrame) -> "pd.Series[float]":
    """A time of survival may have moved a little. Against another level, nothing compares."""
    if found.attrs["reference"] != whole.attrs["reference"]:
        return whole["mean"] * np.nan
    return found["mean"] if len(found) == len(whole) else found["mean"].reindex(whole.index)


def _one_at_a_time(fit: SelectionRecord, recipe: Recipe, n: int) -> pd.DataFrame:
    """All are screened by an estimate, and the leading ones are left out in earnest."""
    (units, labels), inclusion = _units(fit), _inclusion(fit)
    # The choice of Student-t errors can turn on any row of a small table, which no estimate shows.
    is_fragile = fit.data.errors == "student-t"
    is_small = len(labels) <= _FEW_UNITS and len(inclusion) <= _FEW_TERMS
    screened, shifts = log_odds_shifts(fit, units, n)
    without = expit(fit.result.log_odds + shifts)
    order = np.argsort(-np.abs(without - fit.result.inclusion).max(axis=1), kind="stable")
    order = order if is_fragile and is_small else order[:n]
    screened, without = screened[order], without[order]
    refitted, spent = np.zeros(len(order), dtype=bool), 0.0
    data = fit.data.observed
    # Where rows depend on one another, the estimate ranks the units well but misses their figures.
    is_dependent = data.is_clustered or data.outcome.has("time") or data.encoding.by_level
    for place, unit in enumerate(screened):
        if spent >= _BUDGET and not (is_dependent or is_fragile):
            break
        if (refit := _refit(recipe, units != unit)) is not None:
            without[place] = _inclusion(refit).reindex(inclusion.index, fill_value=0.0)
        refitted[place], spent = refit is not None, spent + _cost(refit, fit)
    changes = np.abs(without - fit.result.inclusion)
    terms = changes.argmax(axis=1)
    moved = inclusion.index[terms], inclusion.to_numpy()[terms], without[range(len(terms)), terms]
    table = pd.DataFrame(dict(zip(_COLUMNS, [*moved, refitted], strict=True)))
    order = np.lexsort((-changes.max(axis=1), ~refitted))
    return table.set_axis(labels[screened]).iloc[order[:n]]


def _overturning(fit: SelectionRecord, recipe: Recipe, n: int, term: str) -> pd.DataFrame:
    """Rows can cover for one another, so each is sought once those before it are gone."""
    (units, labels), start = _units(fit), float(_inclusion(fit)[term])
    kept, side = np.ones(len(units), dtype=bool), 1 if start > 0.5 else -1
    gone, rows = [], []
    for count in range(1, n + 1):
        left, own = np.unique(units[kept], return_inverse=True)
        place = fit.data.layout.names.index(term)
        screened, shifts = log_odds_shifts(fit, own, 1, place)
        unit = left[screened[np.argmin(side * shifts[:, place])]]
        kept &= units != unit
        if (refit := _refit(recipe, kept)) is None:
            break
        fit, now = refit, float(_inclusion(refit).get(term, 0.0))
        gone.append(unit)
        rows.append((term, start, now, True, count))
        if side * (now - 0.5) <= 0 or term not in fit.data.layout.names:
            break
    return pd.DataFrame(rows, labels[gone], [*_COLUMNS, "left_out"])


def _with_columns(fit: SelectionRecord, term: str) -> str:
    layout = fit.data.layout
    found = find_term(term, dict.fromkeys(layout.names), "candidate term")
    if not layout.widths[layout.names.index(found)]:
        raise BayesiftError(
            f"{found!r} is a factor of many levels, whose evidence cannot be traced to rows. "
            "group_effects shows which levels stand out."
        )
    return found


def _inclusion(fit: SelectionRecord) -> "pd.Series[float]":
    return pd.Series(fit.result.inclusion, fit.data.layout.names)


def _refit(recipe: Recipe, kept: Bools) -> SelectionRecord | None:
    """None if these rows cannot be fitted, as when the others held the only event."""
    try:
        refit: SelectionRecord = recipe.refit(kept)
    except BayesiftError:
        return None
    return refit


def _cost(refit: SelectionRecord | None, fit: SelectionRecord) -> float:
    """In fits. It does not go by the clock, so that the table can be repeated."""
    if refit is None or fit.result.method == "exact":
        return 1.0
    is_looser = refit.options.tolerance > 2 * fit.options.tolerance
    return _LOOSER_COST if is_looser else 1.0


def _units(fit: SelectionRecord) -> tuple[Ints, pd.Index]:
    """Each row's unit, and the units' labels."""
    data, source = fit.data.observed, recipe_of(fit, "influence").source
    rows = data.require_rows()
    if not data.is_clustered or rows.cluster is None:
        return np.arange(len(rows)), rows.index.to_flat_index().rename(rows.index.name or "row")
    first = np.unique(rows.cluster, return_index=True)[1]
    if "cluster" in source.arrays:
        labels = source.arrays["cluster"].to_numpy()
    elif (expression := data.outcome.sources["cluster"][0]).name in source.frame:
        labels = source.frame[expression.name].to_numpy()
    else:
        value = data.encoding.evaluator(expression, source)
        labels = np.asarray(value.values) if isinstance(value, Factor) else value[:, 0]
    return rows.cluster, pd.Index(labels[first], name="cluster")
