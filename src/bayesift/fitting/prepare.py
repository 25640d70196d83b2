"""From what the caller asked for to data that are ready to fit, and their family."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from bayesift.arrays import Ints
from bayesift.design.collinearity import prune
from bayesift.design.cross_products import CrossProducts
from bayesift.design.data import ModelData, products_of
from bayesift.design.dependences import NO_DEPENDENCES, find_dependences
from bayesift.design.encoding import Encoding
from bayesift.design.fingerprint import Fingerprint
from bayesift.design.layout import term_hierarchy
from bayesift.design.levels.nesting import without_held_factors
from bayesift.design.levels.whitening import without_absorbed
from bayesift.design.partialling import CentredDesign
from bayesift.design.rows import Rows
from bayesift.design.source import dense
from bayesift.design.spec import ModelSpec, Names, as_names
from bayesift.design.terms import Centring, Roles, is_named
from bayesift.design.weights import settle_weights
from bayesift.errors import BayesiftError, NeedsRows, notes_on, warn
from bayesift.families import Family, as_family
from bayesift.fitting.gaps.classes import impute_for_classes
from bayesift.fitting.gaps.impute import impute, impute_from_base
from bayesift.fitting.gaps.relations import with_exact_relations
from bayesift.fitting.options import FitOptions, ModelOptions, SelectOptions
from bayesift.fitting.response import coded_for
from bayesift.fitting.robust import check_errors
from bayesift.fitting.stream_errors import MOST_CELLS
from bayesift.marginal.clusters import Clusters
from bayesift.marginal.profile.likelihood import within_strata
from bayesift.marginal.residuals.streamed import gathered
from bayesift.moments import Coded, Moments

_CENTRED = (
    "Some factors or crossed numbers are centred, so that their coding does not sway the "
    "answer. The intercept and the main effects are then those at the average."
)
_NO_OWN_SCALE = (
    "Without the rows, factors of many levels cannot have a scale of their own, and may be missed: "
    "{}. Fit the table itself."
)


def prepare(
    spec: ModelSpec,
    options: ModelOptions,
    centring: Centring,
    groups: Mapping[str, Names] | None = None,
    heredity: bool = True,
    singly: bool = False,
) -> tuple[ModelData, Family]:
    """With `singly`, the terms will be tested one at a time."""
    if not isinstance(groups, Mapping | None):
        raise BayesiftError(f"groups must look like {{'name': ['a', 'b']}}, not {groups!r}.")
    check_errors(options.errors)
    family, always = as_family(options.family), as_names(options.always)
    products: CrossProducts
    blocks, imputed = None, 0
    roles = Roles(always, [name for names in (groups or {}).values() for name in as_names(names)])
    if isinstance(spec.data, Moments):
        coded, rows = _of_moments(spec, family, centring, roles)
        encoding, outcome, products, family, notes = coded
        standardised = spec.data.standardised
    else:
        design, family = coded_for(spec, family, centring, roles)
        encoding, outcome, notes = design.encoding, design.outcome, list(design.notes)
        rows, standardised = design.rows.copied_if_small(), False
        rows, weight_type = settle_weights(rows, spec.weight_type, family.default_weight_type)
        outcome = replace(outcome, weight_type=weight_type)
        if imputed := design.counts.imputed:
            if singly:
                rows = impute_from_base(rows, _columns_of(always, encoding), weight_type)
            elif encoding.classes is not None:
                rows, blocks, _ = impute_for_classes(rows, encoding.classes, family, weight_type)
            else:
                rows, blocks, gap_notes = impute(rows, encoding, family, weight_type)
                notes += gap_notes
            rows = with_exact_relations(rows, design.rows.X, encoding)
        products = products_of(rows, weight_type)
    if not np.isfinite(products.squares).all():
        raise BayesiftError("Some values are too large to square (beyond 1e150). Rescale them.")
    if rows is not None:
        encoding, rows, held = without_held_factors(encoding, rows)
        notes += held
    hierarchy = term_hierarchy(encoding, always, groups, heredity)
    demeaned, absorbed, strata = rows, 0, max(len(outcome.strata) - 1, 0)
    if rows is not None and any(f.coding == "absorbed" for f in encoding.by_level.values()):
        demeaned, absorbed = without_absorbed(rows, encoding)
    if demeaned is not None and strata:
        demeaned = _within_strata(demeaned)
    within = products
    if demeaned is not None and demeaned is not rows:
        within = products_of(demeaned, outcome.weight_type)
    columns = CentredDesign(within, encoding.intercept)
    layout, pruned = prune(hierarchy, encoding, columns, absorbed + strata)
    dependences = NO_DEPENDENCES
    if not singly:
        whole = CentredDesign(products, encoding.intercept) if absorbed else columns
        if strata:  # What they hold needs no coefficient.
            whole = columns = CentredDesign(products, encoding.intercept)
        spread = partial(_spread, family, rows, products)
        dependences = find_dependences(encoding, layout, whole, columns, spread)
    variables = (variable for term in encoding.terms for variable in term.variables)
    if any(variable.coding == "centred" or variable.centre for variable in variables):
        notes.append(_CENTRED)
    notes += [*hierarchy.notes, *pruned]
    fingerprint = Fingerprint.of(products, rows, outcome.weight_type == "frequency")
    data = ModelData(
        encoding,
        outcome,
        layout,
        products.n,
        tuple(notes),
        fingerprint,
        products,
        standardised,
        absorbed=absorbed,
        column_blocks=blocks,
        imputed=imputed,
        dependences=dependences,
        rows=rows,
        has_treatment=isinstance(options, FitOptions) and options.treatment is not None,
        spares_base=isinstance(options, SelectOptions) and options.treatment is not None,
        stream=spec.data.stream(encoding) if isinstance(spec.data, Moments) else None,
    )
    return data, family


def _within_strata(rows: Rows) -> Rows:
    assert rows.stratum is not None
    X = dense(rows.X)
    within = within_strata(Clusters(rows.stratum), X.T, rows.weights, keeps_mean=False).T
    return replace(rows, X=np.where(np.abs(within) > 1e-12 * np.abs(X), within, 0))


def _spread(family: Family, rows: Rows | None, products: CrossProducts) -> float:
    """The outcome's sd on the scale of η."""
    if rows is None:
        return float(np.sqrt(products.squares[-1] / products.weight))
    y, _ = family.working_response(rows, None)
    return float(np.sqrt(np.cov(y, aweights=rows.weights, ddof=0)))


def _columns_of(names: list[str], encoding: Encoding) -> Ints:
    named = [bool(names) and is_named(term.name, names) for term in encoding.terms]
    return np.flatnonzero(np.repeat(named, np.diff(encoding.edges)))


def _of_moments(
    spec: ModelSpec, family: Family | None, centring: Centring, roles: Roles
) -> tuple[Coded, Rows | None]:
    """Factors without columns need the rows, so those are read again if they can be held."""
    moments, plain = spec.data, centring._replace(absorbs=False, shrinks=False)
    coded = moments.coded(spec, family, centring if centring.shrinks else plain, roles)
    if not (factors := coded.encoding.by_level):
        return coded, None
    stream, width = moments.stream(coded.encoding), len(coded.encoding.coefficients)
    if stream is not None and coded.products.n * (width + len(factors) + 4) <= MOST_CELLS:
        with suppress(NeedsRows):
            return coded, gathered(stream)
    coded = moments.coded(spec, family, plain, roles)
    notes = notes_on(_NO_OWN_SCALE, [name for name, f in factors.items() if f.coding == "shrunk"])
    for note in notes:
        warn(note)
    return coded._replace(notes=coded.notes + notes), None
