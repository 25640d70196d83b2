"""The posterior of one model."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from bayesift.arrays import Floats, Ints
from bayesift.design.collinearity import least_squares, unit_columns
from bayesift.design.cross_products import QRCrossProducts
from bayesift.design.partialling import DEPENDENT, CentredDesign
from bayesift.errors import BayesiftError, count, listing
from bayesift.families import CountFamily
from bayesift.marginal.base import MarginalLikelihood, as_models
from bayesift.marginal.conjugate import conjugate
from bayesift.parallel import Workers
from bayesift.posterior.fit import Fit
from bayesift.posterior.mixture import Mixture
from bayesift.posterior.noise import NoiseVariance
from bayesift.priors.base import Prior, spread_over
from bayesift.priors.g import IMPROPER, GPrior, Reference, SingleG
from bayesift.priors.normal import Normal, NormalInverseGamma
from bayesift.study import ModelData
from bayesift.views import summary as account

if TYPE_CHECKING:
    from bayesift.views.plots import RegressionPlots


class Marginals(NamedTuple):
    model: float
    base: float


@dataclass(frozen=True, repr=False, eq=False)
class Regression(Fit):
    """What `regress` and `Selection.model` return."""

    prior: Prior
    r2: float
    """The share of the base model's residual sum of squares, or deviance, that is explained."""
    g: float | None
    """g, where it is one number."""
    _study: ModelData
    _terms: Ints
    _posterior: Mixture
    _marginals: Marginals | None
    _notes: tuple[str, ...]
    _warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, study: ModelData, prior: Prior, terms: Ints) -> "Regression":
        layout, model = study.layout, as_models([terms])
        own = layout.columns_of(terms)
        if isinstance(prior, NormalInverseGamma) and not isinstance(study.family, CountFamily):
            r2 = float(1 - _least_squares(study, own)[2]) if study.partialled.rss else np.nan
            return cls(prior, r2, None, study, terms, *_conjugate(study, prior, own), study.notes)
        marginal = study.marginal(prior)
        bare = (
            study.base_alone().marginal(_without_slopes(prior))
            if study.family.estimates_dispersion
            else marginal
        )
        base, scores = bare.log_base_marginal(), marginal.score(model)
        if scores.log_bayes_factor[0] == -np.inf:
            raise _unfit(study, own, marginal)
        r2, prior_mean = float(scores.r2[0]), np.zeros(len(study.encoding.coefficients))
        if isinstance(prior, GPrior) and prior.mean != 0:
            prior_mean[own] = spread_over(
                prior.mean, [study.encoding.coefficients[c] for c in own], 0
            )
            marginal = _less(study, prior_mean[int(study.encoding.intercept) :]).marginal(prior)
            scores = marginal.score(model)
        marginals = Marginals(
            marginal.log_base_marginal() + float(scores.log_bayes_factor[0]), base
        )
        mixture = Mixture.of(marginal, model, np.ones(1), Workers(1))
        mixture = replace(mixture, origin=mixture.origin + prior_mean)
        study = study.settled_by(marginal)
        notes = (*study.notes, *marginal.notes, *marginal.warnings)
        g = None
        if isinstance(prior, SingleG) and len(own):
            g = float(np.squeeze(prior.value(marginal.dimensions, len(own), scores.fit)))
        return cls(
            prior,
            r2,
            g,
            study,
            terms,
            mixture,
            None if isinstance(prior, Reference) else marginals,
            notes,
            tuple(marginal.warnings),
        )

    @property
    def terms(self) -> list[str]:
        layout = self._study.layout
        held = {*layout.always, *(layout.names[t] for t in self._terms)}
        return [name for name in layout.reported if name in held]

    @property
    def notes(self) -> list[str]:
        """What was done to the data, in words."""
        return list(self._notes)

    def summary(self, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """By coefficient: `mean`, `sd`, `lower`, `upper` and `p_positive`."""
        table = self._summary(level, False, exponentiate)
        return table[table.pop("inclusion") > 0]

    def draws(self, n: int = 4000, seed: int = 0) -> pd.DataFrame:
        """Posterior draws of the coefficients."""
        return super().draws(n, seed).loc[:, self._coefficient_inclusion > 0]

    @property
    def sigma2(self) -> NoiseVariance:
        """The noise variance's posterior, with `mean()`, `std()` and `interval(level)`."""
        if isinstance(self.family, CountFamily):
            raise BayesiftError(f"The {self.family.name} family has no noise variance.")
        [block] = self._posterior.blocks
        return NoiseVariance(block.weight, block.noise, block.df)

    @property
    def shrinkage(self) -> float | None:
        """E[g / (1 + g)], the factor on the least-squares slopes; None under a normal prior."""
        [block] = self._posterior.blocks
        normal = isinstance(self.prior, Normal | NormalInverseGamma)
        return None if normal else float(block.weight @ block.shrinkage)

    @property
    def log_marginal_likelihood(self) -> float:
        """With all constants. A flat prior counts as the density 1, and σ²'s as 1/σ²."""
        if self._marginals is None:
            raise BayesiftError(IMPROPER)
        return self._marginals.model

    @property
    def log_bayes_factor(self) -> float:
        """Against the base model: the intercept and the `always` terms."""
        return self.log_marginal_likelihood - (self._marginals or Marginals(0, 0)).base

    @property
    def plot(self) -> "RegressionPlots":
        from bayesift.views.plots import RegressionPlots

        return RegressionPlots(self)

    def _account(self) -> account.Summary:
        return account.of_regression(self)

    @property
    def _mixture(self) -> Mixture:
        return self._posterior

    @property
    def _coefficient_inclusion(self) -> Floats:
        return np.bincount(self._posterior.used, minlength=len(self._posterior.centre)).astype(
            float
        )

    @property
    def _unused_terms(self) -> frozenset[str]:
        return self._study.encoding.terms_without(self._posterior.used)


def _without_slopes(prior: Prior) -> Prior:
    return replace(prior, mean=0, sd=None) if isinstance(prior, Normal) else prior


def _least_squares(study: ModelData, own: Ints) -> tuple[Floats, Floats, float]:
    partialled = study.partialled
    return least_squares(unit_columns(partialled, own), partialled.y / np.sqrt(partialled.rss or 1))


def _unfit(study: ModelData, own: Ints, marginal: MarginalLikelihood) -> BayesiftError:
    if len(own) > marginal.most_columns:
        return BayesiftError(
            f"{count(study.n_rows, 'row')} cannot determine {len(own) + len(study.layout.base)} "
            "coefficients. Drop terms, or let select choose among them."
        )
    inflation = _least_squares(study, own)[1]
    names = (
        study.encoding.coefficients[c]
        for c in own[inflation >= min(1 / DEPENDENT, inflation.max() / 100)]
    )
    return BayesiftError(
        f"{listing(names)} are copies or exact combinations of one another, so their coefficients "
        "cannot be told apart. Drop one of them."
    )


def _conjugate(study: ModelData, prior: NormalInverseGamma, own: Ints) -> tuple[Mixture, Marginals]:
    base, names = study.layout.base, study.encoding.coefficients
    vectors = CentredDesign(
        study.partialled.columns.products, study.encoding.intercept, centred=False
    )
    block, log_marginal = conjugate(prior, vectors, np.r_[base, own], names)
    mixture = Mixture((block,), len(base), vectors.centre, np.zeros(len(names)))
    return mixture, Marginals(log_marginal, conjugate(prior, vectors, base, names)[1])


def _less(study: ModelData, slopes: Floats) -> ModelData:
    """The study with X @ slopes taken off the outcome."""
    if isinstance(study.family, CountFamily) or not isinstance(study.products, QRCrossProducts):
        raise BayesiftError("A g-prior's mean needs a Gaussian outcome. Use Normal(mean=...).")
    recoding = np.eye(len(slopes) + 1)
    recoding[:-1, -1] = -slopes
    return replace(study, products=study.products @ recoding)
