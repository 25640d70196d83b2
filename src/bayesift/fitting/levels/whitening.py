"""Learn the variances of the factors that have no columns, and whiten the rows with them.

All models are then fitted to the whitened rows, by whichever search and errors suit them.
"""

from dataclasses import replace

import numpy as np

from bayesift.arrays import Ints
from bayesift.design.data import ModelData
from bayesift.design.levels.effects import Pilot, RowErrors
from bayesift.errors import BayesiftError, listing, notes_on
from bayesift.families import Family
from bayesift.fitting.levels.pilot import pilot_models, run_pilot
from bayesift.fitting.levels.stand_ins import stand_ins
from bayesift.priors import Prior

_INDEPENDENT = RowErrors()
_SHRUNK = "Factors of many levels have a scale of their own, which shrinks their group_effects: {}."
_ABSORBED = "Absorbed as fixed effects, which group_effects gives: {}."


def with_levels(
    data: ModelData,
    family: Family,
    prior: Prior,
    terms: Ints | None = None,
    errors: RowErrors = _INDEPENDENT,
    pilot: Pilot | None = None,
) -> ModelData:
    """`terms` are the candidates of the one model that is wanted, if it is not a selection."""
    factors = data.encoding.by_level
    if not factors:
        return data
    if not prior.has_flat_base:
        raise BayesiftError(
            f"{listing(factors)} needs a flat prior on the intercept, which this "
            f"{type(prior).__name__} prior lacks."
        )
    rows = errors.applied_to(data.require_rows())
    notes: list[str] = []
    family.check_rows(data)
    codings = np.array([factor.coding for factor in factors.values()])
    if is_absorbed := (codings == "absorbed").all():
        reference = data.layout.columns[:0]
        likelihood = family.level_likelihood(data, rows, reference, reference)
        variances = np.full(len(factors), likelihood.flat_variance)
        if family.needs_rows:  # Then the whitening depends on where the likelihood is expanded.
            best = pilot_models(data, family, likelihood, variances, terms)[0][0]
            if len(reference := best[best >= 0]):
                likelihood = family.level_likelihood(data, rows, reference, reference)
        tempering = likelihood.tempering(variances)
    else:
        pilot = pilot or run_pilot(data, family, terms, errors)
        notes += pilot.notes
        variances, reference = pilot.variances[: len(factors)], pilot.reference
        tempering = pilot.tempering
    if not is_absorbed or np.any(tempering != 1):
        if not family.has_dispersion:  # Robust errors weigh the rows as the family does.
            tempering = np.exp((rows.weights * np.log(tempering)).sum() / rows.weights.sum())
        tempered = rows.times(tempering)
        likelihood = family.level_likelihood(data, tempered, reference, reference)
    names = np.array(list(factors))
    notes += notes_on(_SHRUNK, names[(codings == "shrunk") & (variances > 0)])
    notes += notes_on(_ABSORBED, names[codings == "absorbed"])
    whitened = stand_ins(data, family, likelihood, variances)
    return replace(whitened, notes=(*data.notes, *notes), pilot=pilot, original=data.guarded())
