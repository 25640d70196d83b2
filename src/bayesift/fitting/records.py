"""All that is known about a fit. Summaries, views and storage take these records."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesift.arrays import Floats, Ints
from bayesift.design.baselines import Baseline, Smearing
from bayesift.design.data import ModelData
from bayesift.design.encoding import Encoding
from bayesift.design.rows import Rows
from bayesift.design.source import Matrix, columns_with_gaps, dense
from bayesift.design.spreads import Spreads, spreads_of
from bayesift.design.stacking import stacked_rows, with_blur
from bayesift.errors import BayesiftError, check_count
from bayesift.families import Family
from bayesift.fitting.averaging import Averages, LazyAverages
from bayesift.fitting.levels.inclusion import AveragesWithFactors
from bayesift.fitting.recipe import Recipe
from bayesift.fitting.smearing import learned_smearing, normal_smearing
from bayesift.marginal.hyperparameter import Estimate
from bayesift.posterior.background import with_intercept
from bayesift.posterior.comparison import Treatment
from bayesift.posterior.gaps import NewGaps
from bayesift.posterior.irregular import IrregularPredictive
from bayesift.posterior.joint_inclusion import JointInclusion
from bayesift.posterior.levels import LevelPosterior
from bayesift.posterior.mixture import Mixture
from bayesift.posterior.predictive import Eta, Predictive
from bayesift.priors import GPrior, ModelPrior, NormalInverseGamma, Prior, Reference
from bayesift.priors.g import IMPROPER
from bayesift.search.prior_inclusion import prior_inclusion
from bayesift.search.result import SearchOptions, SearchResult
from bayesift.search.space import ModelSpace

_SOME_ROWS = 1000
_REACH = 3.0  # times the gap from the lowest decile to the median, which no long upper tail widens


@dataclass(frozen=True, eq=False)
class FitRecord(ABC):
    data: ModelData
    family: Family  # as it was asked for, which is how a refit takes it
    estimates: dict[str, Estimate]  # of the parameters that it left open
    prior: Prior
    notes: tuple[str, ...]
    threads: int | None = field(default=None, kw_only=True)  # for whatever is worked out later
    treatment: Treatment | None = field(default=None, kw_only=True)
    recipe: Recipe | None = field(default=None, kw_only=True)  # while the table is at hand

    @property
    @abstractmethod
    def whitened_posterior(self) -> Mixture:
        """That of the rows which were fitted."""

    @property
    @abstractmethod
    def coefficient_inclusion(self) -> Floats: ...

    @property
    @abstractmethod
    def columns(self) -> Ints:
        """The coefficients that some model holds. Like the inclusion, they count no classes."""

    @cached_property
    def posterior(self) -> Mixture:
        levels = self.data.levels
        return self.whitened_posterior.widened(0 if levels is None else levels.intercept_variance)

    @cached_property
    def levels(self) -> LevelPosterior:
        assert self.data.levels is not None
        return LevelPosterior(self.data.levels, self.posterior, self.data.encoding)

    def filled(self, rows: Rows) -> Rows:
        """New rows, averaged over their gaps."""
        lacking = columns_with_gaps(rows.X)
        return self._new_gaps.filled(rows, lacking) if len(lacking) else rows

    @cached_property
    def _new_gaps(self) -> NewGaps:
        if (blocks := self.data.blocks()) is None:
            raise BayesiftError(
                "This fit was stored without what it takes to predict rows that have gaps. Leave "
                "those rows out, or fit the table again."
            )
        return NewGaps(blocks, self.columns, self.posterior, self.data.encoding, self.data.n_rows)

    @property
    def coefficients(self) -> Encoding:
        """Names and numbers those of the posterior. A multinomial has several for each column."""
        return self.data.encoding.stacked

    @property
    def carriers(self) -> Ints:
        """The columns that sum up any background, the best first. They count no classes."""
        if (background := self.posterior.background) is None:
            return np.empty(0, np.int64)
        return np.asarray(pd.unique(background.carriers // self.data.encoding.predictors))

    def centred(self, rows: Rows) -> Rows:
        """As a `Predictive` takes them."""
        if (classes := self.data.encoding.classes) is not None:
            rows = stacked_rows(rows, classes)
        centred = self.posterior.centred(rows, self.coefficients.intercept)
        centred = centred if rows.levels is None else self.levels.added_to(centred)
        if (background := self.posterior.background) is None:
            return centred
        sums = self._on_coefficients(rows)
        x, shift, variance = background.linear(sums)
        centred = replace(centred, X=centred.X + x, offset=centred.offset + shift)
        if classes is None:
            return replace(centred, doubt=centred.doubt + variance)
        return with_blur(centred, background.among_classes(dense(sums), len(classes.labels)))

    def doubt_between(self, a: Rows, b: Rows) -> Floats:
        """The covariance of what `centred` counts as the doubt of two single rows."""
        doubt = np.zeros((2, 2)) if self.data.levels is None else self.levels.covariance(a, b)
        if (background := self.posterior.background) is None or self.data.encoding.classes:
            return doubt
        sums = np.vstack([dense(self._on_coefficients(row)) for row in (a, b)])
        return doubt + background.covariance(sums)

    def _on_coefficients(self, rows: Rows) -> Matrix:
        """How each row's η rises with each coefficient, the levels' effects included."""
        sums = with_intercept(rows.X, self.coefficients.intercept)
        if rows.levels is None:
            return sums
        return dense(sums) - self.levels.slopes(self.levels.effects.of_rows(rows.levels))

    @cached_property
    def fitted_family(self) -> Family:
        family: Any = self.family
        medians = {name: estimate.median for name, estimate in self.estimates.items()}
        return replace(family, **medians) if medians else self.family

    @property
    def event(self) -> str | None:
        return self.family.event(self.data.outcome)

    @property
    def ratio(self) -> str | None:
        """What an effect is called once it is exponentiated, if that means anything."""
        return "ratio" if self._log_base else self.family.ratio

    @property
    def ratio_scale(self) -> float:
        """That ratio is exp(scale × effect)."""
        return float(np.log(self._log_base or np.e))

    @property
    def _log_base(self) -> float | None:
        return self.data.outcome.log_base if self.family.adds_noise else None

    @cached_property
    def baseline(self) -> Baseline | None:
        if self.data.baseline is not None or not self.family.has_baseline:
            return self.data.baseline
        rows, posterior = self.centred(self.data.observed.require_rows()), self.posterior
        return self.family.baseline(self.data, rows, posterior.mean[posterior.used])

    @cached_property
    def smearing(self) -> Smearing | None:
        if self.data.smearing is not None or not self._log_base:
            return self.data.smearing
        if self.data.observed.rows is None:
            return normal_smearing(self.posterior, self.ratio_scale)
        rows = self.centred(self.data.observed.require_rows())
        is_counted = self.data.outcome.weight_type == "frequency"
        counts = rows.given_weights if is_counted else np.ones(len(rows))
        return learned_smearing(self.posterior, self.ratio_scale, rows, counts)

    def log_means(self, centred: Rows) -> Floats:
        """At the coefficients' mean, under a log link or in the original units of a log."""
        logs = self.ratio_scale * Eta(self.posterior).mean(centred)
        if self.smearing is None:
            return logs
        return np.asarray(logs + self.smearing.level + centred.X @ self.smearing.slopes)

    @cached_property
    def ceiling(self) -> float | None:
        """The largest outcome; or if that is more, as far as the fitted means' bulk could reach."""
        is_ratio = self.data.adapts and (self.family.has_log_link or self._log_base)
        if self.data.ceiling is not None or not is_ratio or self.data.observed.rows is None:
            return self.data.ceiling
        rows, scale = self.data.observed.require_rows(), self.ratio_scale
        seen = rows.y if self._log_base else np.log(rows.y.clip(1e-300))
        some = rows[:: 1 + len(rows) // _SOME_ROWS]
        low, middle = np.quantile(
            self.log_means(self.centred(some)) - scale * some.offset, [0.1, 0.5]
        )
        return float(max(scale * (seen - rows.offset).max(), middle + _REACH * (middle - low)))

    @cached_property
    def spreads(self) -> Spreads:
        if self.data.spreads is not None:
            return self.data.spreads
        encoding, source = self.data.encoding, self.recipe.source if self.recipe else None
        first = int(encoding.intercept)
        likeliest = encoding.owners(first + np.argsort(-self.coefficient_inclusion[first:]))
        return spreads_of(encoding, self.data.observed.products, source, likeliest)

    @cached_property
    def predictive(self) -> Predictive:
        family, adjustment = self.family.averaged_over(self.estimates), self.data.adjustment
        if adjustment is not None and adjustment.overdispersion is not None:
            family = family.overdispersed(adjustment.overdispersion)
        predictive = family.predictive(self.posterior, self.baseline)
        if adjustment is None or adjustment.noise is None:
            return predictive
        noise = adjustment.noise.among(self.columns - self.data.encoding.intercept)
        return IrregularPredictive(predictive, self.posterior, noise)

    @cached_property
    def unused_terms(self) -> frozenset[str]:
        """Terms of the encoding whose columns new rows need not have."""
        return self.data.encoding.terms_without(self.columns)

    @property
    def _settled_data(self) -> ModelData:
        """With what would later be read from the rows."""
        data = replace(self.data, baseline=self.baseline, smearing=self.smearing)
        return replace(data, spreads=self.spreads, ceiling=self.ceiling)

    def without_rows(self) -> Self:
        return replace(self, data=self._settled_data.without_rows(), recipe=None)


class LogMarginals(NamedTuple):
    model: float
    base: float


@dataclass(frozen=True, eq=False)
class RegressionRecord(FitRecord):
    terms: Ints
    mixture: Mixture
    r2: float
    g: float | None
    shrinkage: float | None
    log_marginals: LogMarginals | None  # None under an improper prior

    @property
    def whitened_posterior(self) -> Mixture:
        return self.mixture

    @property
    def columns(self) -> Ints:
        return np.unique(self.mixture.used // self.data.encoding.predictors)

    @property
    def coefficient_inclusion(self) -> Floats:
        size = len(self.data.encoding.coefficients)
        return np.bincount(self.columns, minlength=size).astype(float)

    @property
    def log_bayes_factor(self) -> float:
        if self.log_marginals is None:
            raise BayesiftError(IMPROPER)
        return self.log_marginals.model - self.log_marginals.base


@dataclass(frozen=True)
class Priors:
    """Those of a selection."""

    prior: Prior
    model_prior: ModelPrior
    max_size: int | None = None

    def __post_init__(self) -> None:
        if self.max_size is not None:
            check_count("max_size", self.max_size, least=0)
        if isinstance(self.prior, Reference):
            raise BayesiftError(IMPROPER)
        if isinstance(self.prior, NormalInverseGamma):
            raise BayesiftError("NormalInverseGamma is a prior for one model. Use it with regress.")
        if isinstance(self.prior, GPrior) and self.prior.mean != 0:
            raise BayesiftError("A g-prior's mean is for regress. To select, use Normal(mean=...).")


@dataclass(frozen=True, eq=False)
class SelectionRecord(FitRecord):
    """Its `prior` is that within each model, so under global empirical Bayes g is settled."""

    priors: Priors
    options: SearchOptions
    space: ModelSpace
    result: SearchResult
    averages: Averages | LazyAverages | AveragesWithFactors
    call: str = ""  # the Python that makes this fit from a table called `table`
    score_offset: float = 0.0  # the marginal likelihood's, which `result` and `averages` lack too

    @property
    def whitened_posterior(self) -> Mixture:
        return self.averages.mixture

    @property
    def columns(self) -> Ints:
        return np.concatenate([self.data.layout.base, self.data.layout.columns])

    @property
    def coefficient_inclusion(self) -> Floats:
        layout, inclusion = self.data.layout, np.zeros(len(self.data.encoding.coefficients))
        inclusion[layout.base] = 1
        inclusion[layout.columns] = np.repeat(self.result.inclusion, layout.widths)
        if len(layout.shared):  # A term may be in without such a column.
            mass = self.posterior.column_mass[:: self.data.encoding.predictors]
            for term, column in zip(layout.overlap_table.term, layout.shared, strict=True):
                if whole := mass[layout.columns_of(term[None])].max():
                    inclusion[column] *= mass[column] / whole
        return inclusion

    @cached_property
    def prior_inclusion(self) -> Floats:
        return prior_inclusion(self.space)

    @cached_property
    def joint_inclusion(self) -> JointInclusion:
        return JointInclusion(self.result, self.averages.correlation)

    def guarded(self) -> Self:
        """Work out now whatever would later read an array that the caller may have changed."""
        data, averages = self.data.guarded(), self.averages
        reads_rows = self.family.needs_rows or not self.data.partialled.columns.has_gram_matrix
        if reads_rows and data.checksum is not None:
            averages = averages.settled()
        if data.checksum is not None:
            data = replace(data, baseline=self.baseline, smearing=self.smearing)
            data = replace(data, ceiling=self.ceiling)
        return replace(self, data=data, averages=averages)

    def without_rows(self) -> Self:
        return replace(super().without_rows(), averages=self.averages.settled())
