"""What is settled once for a binary or count outcome: separation, dispersion, a warm start."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from bayesift.arrays import Floats, Ints
from bayesift.design.collinearity import forward_path
from bayesift.design.cross_products import cross_products
from bayesift.design.layout import TermLayout
from bayesift.design.partialling import CentredDesign, PartialledDesign, independent
from bayesift.errors import BayesiftError, listing
from bayesift.marginal.likelihood import Likelihood

_WIDEST_OFFSET = 50
_LARGEST_FULL_MODEL = 250  # columns


@dataclass(frozen=True)
class Groundwork:
    likelihood: Likelihood
    eta: Floats  # of a model that fits well
    separable: bool  # some models are, or the table is so crowded that some are likely to be
    notes: list[str]
    warnings: list[str]


def lay_groundwork(
    likelihood: Likelihood, layout: TermLayout, partialled: PartialledDesign, proper: bool
) -> Groundwork:
    """With a `proper` prior on the coefficients, only the base model needs a finite maximum."""
    own, base, family = layout.columns, layout.base, likelihood.family
    if np.ptp(likelihood.offset) > _WIDEST_OFFSET:
        raise BayesiftError(
            f"The offset spans {np.ptp(likelihood.offset):,.0f} on the link scale. Is it an "
            "exposure whose log is meant? Write offset='log(name)'."
        )
    if likelihood.smoothed().fit(base[None]).value[0] == -np.inf:
        raise BayesiftError("The model of the `always` terms alone cannot be fitted. Drop some.")
    full = len(own) <= min(partialled.df, _LARGEST_FULL_MODEL)
    crowded = len(own) > family.effective_n(likelihood.y, likelihood.trials) / 2
    if full:
        anchor = np.r_[base, own[independent(partialled[own], partialled.squares[own])]]
    else:
        anchor = _forward_model(likelihood.smoothed(), layout)

    # `steady` has a finite maximum in every model.
    notes, steady = [], likelihood if full else likelihood.smoothed()
    if separated := likelihood.diverges(anchor):
        proper = proper and not likelihood.diverges(base)
        culprits, columns = _separators(likelihood, layout, anchor)
        steady = _steadied(likelihood, columns, anchor, base)
        notes.append(
            f"Separation: {culprits} predicts some outcomes perfectly, so the data set no limit to "
            f"the effect. {'The prior keeps' if proper else 'Fractional rows keep'} it finite."
        )
    likelihood = likelihood if proper else steady
    if family.estimates_dispersion:
        roomy = 3 * (len(anchor) - len(base)) <= 2 * partialled.df
        dispersion = _dispersion(
            steady, anchor if roomy else _forward_model(steady.smoothed(), layout)
        )
        likelihood, steady = _dispersed(likelihood, dispersion), _dispersed(steady, dispersion)
        notes.append(f"The dispersion is estimated at {dispersion:.3g}, and is that in all models.")
    eta = steady.best_eta(anchor)
    warnings = _overdispersion(likelihood, eta, len(anchor))
    if full and (crowded or separated):  # The full model overfits, and is no guide to the others.
        eta = steady.best_eta(_forward_model(steady.smoothed(), layout))
    return Groundwork(likelihood, eta, separated or (crowded and not full), notes, warnings)


def _separators(likelihood: Likelihood, layout: TermLayout, anchor: Ints) -> tuple[str, Ints]:
    """The terms that separate the outcome, in words, and the columns to steady."""
    base = layout.base
    if likelihood.diverges(base):
        return listing(layout.always), base
    terms = np.unique(layout.owner[np.isin(layout.columns, anchor)])
    alone = terms[[likelihood.diverges(np.r_[base, layout.columns_of(t[None])]) for t in terms]]
    if len(alone):
        return listing(layout.names[t] for t in alone), np.r_[base, layout.columns_of(alone)]
    return "a combination of terms", base[:0]


def _steadied(likelihood: Likelihood, columns: Ints, anchor: Ints, base: Ints) -> Likelihood:
    """Add fractional rows where these columns separate, at what the other columns predict.

    The models that lack these columns then hardly feel them.
    """
    smoothed, family = likelihood.smoothed(), likelihood.family
    if not len(columns):
        return smoothed

    blameless = base[: int(likelihood.intercept)] if len(columns) == len(base) else base
    others = np.r_[blameless, np.setdiff1d(anchor, columns)]
    mean = smoothed.mean(smoothed.best_eta(blameless if likelihood.diverges(others) else others))
    extreme = likelihood.mean(likelihood.best_eta(columns, tolerance=1e-6))
    certain = family.variance(extreme, likelihood.trials) < 1e-5
    leverage = (np.linalg.qr(likelihood.design(columns).T)[0] ** 2).sum(axis=1)
    return smoothed.smoothed(leverage * certain, mean)


def working_residuals(likelihood: Likelihood, eta: Floats, base: Ints) -> PartialledDesign:
    products = cross_products(likelihood.X, *likelihood.working(eta))
    return PartialledDesign(CentredDesign(products, likelihood.intercept), base)


def _forward_model(likelihood: Likelihood, layout: TermLayout) -> Ints:
    """Forward selection on the base model's working response, cut where noise would begin."""
    base, n = layout.base, len(likelihood.y)
    partialled = working_residuals(likelihood, likelihood.best_eta(base), base)
    steps = int(np.clip(1e9 / n / len(layout.columns), 30, 150))  # Each is a pass over the data.
    path, _ = forward_path(partialled, layout.columns, min(partialled.df // 4, steps))
    sizes = np.unique(np.geomspace(1, len(path) + 1, 40).round().astype(int)) - 1
    nested = [np.r_[base, path[:k]] for k in sizes]
    cost = np.log(len(layout.columns)) + 1
    scores = [likelihood.fit(own[None]).value[0] - cost * len(own) for own in nested]
    return np.asarray(nested[int(np.argmax(scores))])


def _dispersed(likelihood: Likelihood, dispersion: float) -> Likelihood:
    return replace(likelihood, family=replace(likelihood.family, dispersion=dispersion))  # type: ignore[type-var]


def _dispersion(likelihood: Likelihood, columns: Ints) -> float:
    """Maximise the profile likelihood with Cox and Reid's allowance for the fitted coefficients."""
    from scipy.optimize import minimize_scalar

    def loss(log_dispersion: float) -> float:
        own = _dispersed(likelihood, np.exp(log_dispersion))
        fits = own.fit(columns[None])
        if fits.value[0] == -np.inf:
            return 1e300
        return float(
            np.log(np.diag(fits.factor[0])).sum() - own.value_at(own.eta(columns, fits.beta[0]))
        )

    return float(np.exp(minimize_scalar(loss, bounds=(-18, 8), options={"xatol": 1e-6}).x))


def _overdispersion(likelihood: Likelihood, eta: Floats, columns: int) -> list[str]:
    family, trials, df = likelihood.family, likelihood.trials, len(likelihood.y) - columns
    if df < 1 or (remedy := family.overdispersion_remedy(trials)) is None:
        return []
    mean = likelihood.mean(eta)
    variance = np.maximum(family.variance(mean, trials), 1e-3)
    pearson = float(likelihood.weights @ ((likelihood.y - mean) ** 2 / variance))
    if pearson < 1.3 * df or chdtrc(df, pearson) > 1e-3:
        return []
    return [
        f"Over-dispersion: the counts vary {pearson / df:.2g} times as much as the {family.name} "
        f"family allows, so noise will pass for signal. {remedy}"
    ]
