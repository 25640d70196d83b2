"""Learn the factors' variances, and which factors are in, from a few likely models."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from bayesift.arrays import Floats, Ints
from bayesift.design.data import ModelData
from bayesift.design.levels.effects import Pilot, RowErrors
from bayesift.design.levels.equations import MOST_CROSSED_LEVELS
from bayesift.design.levels.nesting import is_same
from bayesift.design.rows import Rows
from bayesift.errors import BayesiftError, listing
from bayesift.families import Family
from bayesift.fitting.levels.stand_ins import stand_ins
from bayesift.marginal.hyperparameter import Estimate
from bayesift.marginal.levels.likelihood import LevelLikelihood
from bayesift.marginal.levels.subsets import Subset, SubsetSearch
from bayesift.marginal.levels.variance import VariancePrior, half_cauchy, inverse_gamma, scan
from bayesift.priors import ZellnerSiow
from bayesift.priors.models import log_choose

_PRIORS: dict[str, VariancePrior] = {"shrunk": inverse_gamma, "random": half_cauchy}
_MOST_PILOT_COLUMNS = 100
_LONE_REACH = 2.0  # in standard deviations of the other rows' residuals
_PLAUSIBLE = 20.0  # in log units below the best pilot model


def variance_priors(data: ModelData, rows: Rows) -> list[VariancePrior | None]:
    """One more for the clusters, if they are among the rows' levels."""
    assert rows.levels is not None
    priors = [_PRIORS.get(factor.coding) for factor in data.encoding.by_level.values()]
    return priors + [half_cauchy] * (rows.levels.shape[1] - len(priors))


def run_pilot(data: ModelData, family: Family, terms: Ints | None, errors: RowErrors) -> Pilot:
    layout, names = data.layout, list(data.encoding.by_level)
    optional = np.flatnonzero([name in layout.names for name in names])
    wanted = layout.names if terms is None else [layout.names[t] for t in terms]
    left_out = [j for j, name in enumerate(names) if name not in (*wanted, *layout.always)]
    rows = errors.applied_to(_pilot_rows(data, len(np.setdiff1d(optional, left_out)) > 0))
    rows = rows.times(_lone_row_factors(data, family))
    priors, none = variance_priors(data, rows), np.empty((1, 0), dtype=np.int64)
    likelihood = family.level_likelihood(data, rows, none[0], none[0])
    _check_size(likelihood.sizes, names)
    start = np.array([0.1 * likelihood.unit if p else likelihood.flat_variance for p in priors])
    start[left_out] = 0
    if terms is None:
        start = SubsetSearch(likelihood, priors, none, np.zeros(1)).settled(start).centre
    models, log_weights = pilot_models(data, family, likelihood, start, terms)
    columns, reference = np.unique(models[models >= 0]), models[0][models[0] >= 0]
    likelihood = family.level_likelihood(data, rows, columns, reference)
    tempering: Floats | float = 1.0
    for _ in range(3):  # The variances and any over-dispersion are learned in turn.
        search = SubsetSearch(likelihood, priors, models, log_weights)
        first = search.with_posterior(start)
        start, before = first.centre, tempering
        tempering = family.level_likelihood(data, rows, reference, reference).tempering(start)
        if np.allclose(tempering, before, rtol=0.1):
            tempering = before
            break
        likelihood = family.level_likelihood(data, rows.times(tempering), columns, reference)

    if terms is None:
        size = len(reference) + np.arange(len(optional) + 1)
        by_size = -log_choose(len(layout.columns) + len(optional), size)
        subsets = search.around(first, optional, by_size)
        held = [subset.holds[optional].sum() for subset in subsets]
        weights = softmax([search.log_total(subset) for subset in subsets] + by_size[held])
    else:  # The other is for the Bayes factor.
        subsets, weights = [first, search.without(first, optional)], np.array([1.0, 0.0])
    order = np.argsort(-weights, kind="stable")
    subsets, weights = [subsets[i] for i in order], weights[order]
    means = np.array([np.where(search.is_learned, subset.means, 0) for subset in subsets])
    return Pilot(
        search.likelihood.rows,
        tempering,
        reference,
        np.array([subset.centre for subset in subsets]),
        np.array([s.log_widths @ softmax(s.log_evidence + search.log_priors) for s in subsets]),
        np.where(search.is_learned, weights @ means, start),
        weights @ np.array([subset.holds for subset in subsets]),
        search.likelihood.design.overlaps,
        _spread_notes(data, search, subsets[0]),
    )


def _pilot_rows(data: ModelData, tests_factors: bool) -> Rows:
    """Sampling weights tell nothing of the noise, and clusters must not pass for a factor."""
    rows = data.require_rows()
    levels = rows.levels
    assert levels is not None
    if data.outcome.weight_type == "sampling":
        rows = replace(rows, weights=np.ones(len(rows)))
    clusters = rows.cluster if tests_factors and data.is_clustered else None
    if clusters is not None and not any(is_same(codes, clusters) for codes in levels.T):
        rows = replace(rows, levels=np.column_stack([levels, clusters]))
    return rows


def _lone_row_factors(data: ModelData, family: Family) -> Floats | float:
    """A level of one row cannot be told from a wild row, so it counts as only a little way out."""
    levels, factors = data.require_rows().levels, data.encoding.by_level.values()
    assert levels is not None
    if not family.adds_noise:
        return 1.0
    sandwich = family.sandwich(data)
    counts, is_lone = sandwich.frequencies, np.zeros(len(levels), dtype=bool)
    for factor, codes in zip(factors, levels.T, strict=True):
        if factor.coding == "shrunk":
            is_lone |= np.bincount(codes, counts)[codes] == 1
    if not is_lone.any() or is_lone.all():
        return 1.0
    squares = sandwich.reference.score**2 / sandwich.reference.information
    most = _LONE_REACH**2 * squares[~is_lone].sum() / counts[~is_lone].sum()
    return np.where(is_lone, most / np.maximum(squares, most), 1)


def _check_size(sizes: Ints, names: list[str]) -> None:
    if (others := sizes.sum() - sizes.max()) > MOST_CROSSED_LEVELS:
        clusters = " and the clusters" if len(sizes) > len(names) else ""
        raise BayesiftError(
            f"Apart from the largest of them, {listing(names)}{clusters} have {others:,} levels, "
            f"and the limit is {MOST_CROSSED_LEVELS:,}. Drop one, or merge its rare levels."
        )


def pilot_models(
    data: ModelData,
    family: Family,
    likelihood: LevelLikelihood,
    variances: Floats,
    terms: Ints | None,
) -> tuple[Ints, Floats]:
    """The plausible models along a forward path, the best first, and their log weights.

    The path is that of the whitened rows. Otherwise columns that vary only between the levels
    would soak up the levels' differences.
    """
    if terms is not None:
        return data.layout.bases_of(terms[None]), np.zeros(1)
    df, p = data.partialled.df, len(data.layout.columns)
    whitened = stand_ins(data, family, likelihood, variances)
    path = likelihood.forward_path(whitened, min(df // 3, _MOST_PILOT_COLUMNS))
    sizes = np.unique(np.geomspace(1, len(path) + 1, 30).round().astype(int)) - 1
    models = np.where(np.arange(len(path)) < sizes[:, None], path, -1)
    likelihood = family.level_likelihood(data, likelihood.rows, path, path)
    weigher = likelihood.under(ZellnerSiow())
    log_priors = -log_choose(p, sizes)
    logs = weigher.evaluate(weigher.reduce(variances), models).log_evidence + log_priors
    # Larger models may yet gain from smaller variances.
    kept = np.flatnonzero((logs > logs.max() - _PLAUSIBLE) | (sizes > sizes[logs.argmax()]))
    search = SubsetSearch(
        weigher, variance_priors(data, likelihood.rows), models[kept], log_priors[kept]
    )
    logs = search.settled(variances).log_evidence + log_priors[kept]
    order = np.argsort(-logs, kind="stable")[: np.count_nonzero(logs > logs.max() - _PLAUSIBLE)]
    return models[kept[order], : sizes[kept[order]].max()], logs[order]


def _spread_notes(data: ModelData, search: SubsetSearch, best: Subset) -> list[str]:
    notes, likelihood, sizes = [], search.likelihood, (search.models >= 0).sum(axis=1)
    for j, factor in enumerate(data.encoding.by_level.values()):
        if factor.coding == "random":
            posterior = scan(likelihood, search.models, best.centre, j, half_cauchy)
            noise = likelihood.noise_variance(posterior.misfits, sizes[:, None])
            sds, masses = np.sqrt(posterior.variances * noise), posterior.masses(search.log_priors)
            estimate = Estimate.of(sds.ravel(), masses.ravel())
            notes.append(estimate.note(f"sd between the levels of {factor.expression.name!r}"))
    return notes
