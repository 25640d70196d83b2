"""From what the caller asked for to data that are ready to fit, and their family."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bayesift.design.build import build
from bayesift.design.collinearity import prune
from bayesift.design.cross_products import CrossProducts
from bayesift.design.data import ModelData, products_of
from bayesift.design.fingerprint import Fingerprint
from bayesift.design.layout import term_hierarchy
from bayesift.design.levels.whitening import without_absorbed
from bayesift.design.partialling import CentredDesign
from bayesift.design.spec import ModelSpec, Names, as_names
from bayesift.design.terms import Centring
from bayesift.design.weights import settle_weights
from bayesift.errors import BayesiftError
from bayesift.families import Family, as_family, implied_family
from bayesift.fitting.options import ModelOptions
from bayesift.fitting.robust import check_errors
from bayesift.moments import Moments

_CENTRED = (
    "Some factors or crossed numbers are centred, so that their coding does not sway the "
    "answer. The intercept and the main effects are then those at the average."
)


def prepare(
    spec: ModelSpec,
    options: ModelOptions,
    centring: Centring,
    groups: Mapping[str, Names] | None = None,
    heredity: bool = True,
) -> tuple[ModelData, Family]:
    if not isinstance(groups, Mapping | None):
        raise BayesiftError(f"groups must look like {{'name': ['a', 'b']}}, not {groups!r}.")
    check_errors(options.errors)
    family, always = as_family(options.family), as_names(options.always)
    products: CrossProducts
    if isinstance(spec.data, Moments):
        encoding, outcome, products, family, notes = spec.data.coded(spec, family, centring)
        rows, standardised = None, spec.data.standardised
    else:
        grouped = [name for names in (groups or {}).values() for name in as_names(names)]
        design = build(spec, centring, always, grouped)
        encoding, outcome, notes = design.encoding, design.outcome, list(design.notes)
        rows, standardised = design.rows.copied_if_small(), False
        if family is None:
            family, choice = implied_family(outcome, rows.y)
            notes += choice
        family.check_response(outcome, rows)
        rows, weight_type = settle_weights(rows, spec.weight_type, family.default_weight_type)
        outcome = replace(outcome, weight_type=weight_type)
        products = products_of(rows, weight_type)
    if not np.isfinite(products.squares).all():
        raise BayesiftError("Some values are too large to square (beyond 1e150). Rescale them.")
    hierarchy = term_hierarchy(encoding, always, groups, heredity)
    within, absorbed = products, 0
    if rows is not None and any(f.coding == "absorbed" for f in encoding.by_level.values()):
        demeaned, absorbed = without_absorbed(rows, encoding)
        within = products_of(demeaned, outcome.weight_type)
    columns = CentredDesign(within, encoding.intercept)
    layout, pruned = prune(hierarchy, encoding, columns, absorbed)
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
        rows=rows,
        stream=spec.data.stream(encoding) if isinstance(spec.data, Moments) else None,
    )
    return data, family
