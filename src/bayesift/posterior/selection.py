"""The posterior over models, and the averages that follow from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import logit

from bayesift.arrays import Floats, Ints
from bayesift.design.spec import Names, as_names
from bayesift.design.terms import find_term
from bayesift.errors import BayesiftError, check_count, check_number, choose, warn
from bayesift.files import FilePath
from bayesift.marginal.base import MarginalLikelihood
from bayesift.parallel import Workers
from bayesift.posterior.fit import Fit
from bayesift.posterior.joint_inclusion import JointInclusion, TermCorrelation
from bayesift.posterior.mixture import Mixture
from bayesift.posterior.regression import Regression
from bayesift.posterior.representatives import representatives
from bayesift.posterior.sensitivity import alternatives
from bayesift.priors import ModelPrior, Prior
from bayesift.search.context import Context
from bayesift.search.enumeration.sums import TOP_MODELS
from bayesift.search.prior_inclusion import prior_inclusion
from bayesift.search.result import SearchOptions
from bayesift.solve import Priors, Solution, solve
from bayesift.study import ModelData
from bayesift.views import summary as account

if TYPE_CHECKING:
    from bayesift.views.plots import SelectionPlots


@dataclass(frozen=True)
class Details:
    """All that is worked out from the data on first use, for a fit that must do without them."""

    mixture: Mixture
    likeness: TermCorrelation
    top: Floats  # (3, models): log Bayes factor, r2 and log prior


@dataclass(frozen=True, repr=False, eq=False)
class Selection(Fit):
    """What `select` returns."""

    _study: ModelData
    _beliefs: Priors
    _options: SearchOptions
    _solution: Solution
    _notes: tuple[str, ...]
    _call: str  # the Python that makes this fit from a table called `table`
    _details: Details | None = None
    _threads: int | None = None

    @property
    def prior(self) -> Prior:
        return self._beliefs.prior

    @property
    def model_prior(self) -> ModelPrior:
        return self._beliefs.model_prior

    @property
    def method(self) -> str:
        """Either "exact" or "mcmc"."""
        return self._solution.result.method

    @property
    def converged(self) -> bool:
        return self._solution.result.converged

    @property
    def notes(self) -> list[str]:
        """What was done to the data, in words."""
        return list(self._notes)

    @property
    def inclusion(self) -> pd.Series:
        """Each term's posterior probability of being in the model."""
        return self._by_term(self._solution.result.inclusion, 1, 0, "inclusion")

    @property
    def inclusion_error(self) -> pd.Series:
        """The Monte Carlo standard error of `inclusion`, which is 0 when it is exact."""
        return self._by_term(self._solution.result.error, 0, 0, "inclusion_error")

    @property
    def size_posterior(self) -> pd.Series:
        """The posterior of the number of terms, not counting those that are always in."""
        size = self._solution.result.size
        return pd.Series(size.copy(), pd.RangeIndex(len(size), name="size"), name="probability")

    def term_summary(self) -> pd.DataFrame:
        """By term: inclusion before and after the data, and the log Bayes factor between them.

        Where `is_bound`, the evidence is beyond what was resolved: it is at least that strong.
        """
        result, prior = self._solution.result, self._prior_inclusion
        with np.errstate(invalid="ignore"):
            log_bayes_factor = result.log_odds - logit(prior)
        columns = [
            self._by_term(prior, 1, 0, "prior_inclusion"),
            self.inclusion,
            self.inclusion_error,
            self._by_term(log_bayes_factor, np.nan, np.nan, "log_bayes_factor"),
            self._by_term(result.bounded, False, False, "is_bound").astype(bool),
        ]
        return pd.DataFrame(
            {column.name: column.to_numpy() for column in columns}, columns[0].index
        )

    def summary(
        self, level: float = 0.95, conditional: bool = False, exponentiate: bool = False
    ) -> pd.DataFrame:
        """By coefficient, averaged over all models with the zeros counted, or given inclusion.

        `exponentiate` gives odds or rate ratios.
        """
        return self._summary(level, conditional, exponentiate)

    def top_models(self, n: int = 10) -> pd.DataFrame:
        """The likeliest models, without the terms that are always in."""
        result, names = self._solution.result, self._study.layout.names
        log_bayes_factor, r2, log_prior = self._top(check_count("n", n))
        best = np.argsort(-(log_bayes_factor + log_prior), kind="stable")[:n]
        terms = [tuple(names[t] for t in row if t >= 0) for row in result.sample[result.top[best]]]
        probability = np.exp(np.minimum(log_bayes_factor + log_prior - result.log_total, 0))
        columns = {"probability": probability, "log_bayes_factor": log_bayes_factor, "r2": r2}
        sizes = list(map(len, terms))
        return pd.DataFrame(
            {"terms": terms, "size": sizes, **{k: v[best] for k, v in columns.items()}}
        )

    def selected(self, rule: str | None = None, *, fdr: float | None = None) -> list[str]:
        """The terms to keep, with those that are always in.

        By default this is the median model with stand-ins counted together, so that near-copies
        which share the credit give one term. "median" is inclusion above 0.5, and "best" the top
        model. `fdr` gives the longest list whose expected false discovery rate is at most that.
        """
        layout, inclusion = self._study.layout, self._solution.result.inclusion
        if fdr is not None:
            if rule is not None:
                raise BayesiftError("Give selected a rule or an fdr, not both.")
            order = np.argsort(-inclusion.round(12), kind="stable")
            rates = np.cumsum(1 - inclusion[order]) / np.arange(1, len(order) + 1)
            chosen = [layout.names[t] for t in order[rates <= check_number("fdr", fdr, 0, 1)]]
        elif rule is None:
            kept = (t for terms, median in self._company.stand_ins() for t in terms[:median])
            sure = np.setdiff1d(np.flatnonzero(inclusion > 0.5), self._company.likeness.terms)
            chosen = [layout.names[t] for t in layout.with_parents([*kept, *sure])]
        elif choose(rule, {"median": True, "best": False}, "rule"):
            chosen = [layout.names[t] for t in np.flatnonzero(inclusion > 0.5 + 1e-9)]
        else:
            chosen = list(self.top_models(1)["terms"][0])
        held = {*chosen, *layout.always}
        return [name for name in layout.reported if name in held]

    def model(self, terms: Names) -> Regression:
        """The posterior of the one model with these terms and those that are always in."""
        layout = self._study.layout
        asked = {find_term(name, dict.fromkeys(layout.reported)) for name in as_names(terms)}
        own = np.array([t for t, name in enumerate(layout.names) if name in asked], dtype=np.int64)
        return Regression.of(self._study, self._solution.prior, own)

    def credible_sets(self, level: float = 0.95, min_correlation: float = 0.7) -> pd.DataFrame:
        """Disjoint, minimal sets of correlated terms, each likely to hold one that matters."""
        check_number("level", level, 0, 1)
        check_number("min_correlation", min_correlation, -1e-9, 1 + 1e-9)
        names = self._study.layout.names
        sets = self._company.credible_sets(level, min_correlation - 1e-12)
        rows = [(tuple(names[t] for t in terms), len(terms), *rest) for terms, *rest in sets]
        return pd.DataFrame(rows, columns=["terms", "size", "probability", "min_correlation"])

    def jointness(self) -> pd.DataFrame:
        """The probability that two terms are in together, for up to 200 terms over 0.01."""
        terms, joint = self._company.joint(0.01, 200)
        names = [self._study.layout.names[t] for t in terms]
        return pd.DataFrame(joint, index=pd.Index(names, name="term"), columns=names)

    def sensitivity(self, priors: Any = None, model_priors: Any = None) -> pd.DataFrame:
        """Inclusion, terms by prior, from refitting. Each argument is a list or a dict."""
        columns = {}
        for name, beliefs in alternatives(
            self._beliefs, self._solution.space, priors, model_priors
        ).items():
            same, context = beliefs == self._beliefs, Context(Workers(self._threads))
            result = (
                self._solution if same else solve(self._study, beliefs, self._options, context)[1]
            ).result
            if not result.converged and not same:
                warn(f"Under {name}: {result.notes[0]}")
            columns[name] = self._by_term(result.inclusion, 1, 0, name)
        return pd.DataFrame(columns)

    def diagnostics(self) -> pd.DataFrame:
        """R-hat and effective sample size of the sampled models' size and of the likely terms."""
        from bayesift.posterior.diagnostics import diagnose

        return diagnose(self._solution.result, self._study.layout.names)

    @property
    def plot(self) -> "SelectionPlots":
        from bayesift.views.plots import SelectionPlots

        return SelectionPlots(self)

    def report(self, path: FilePath) -> None:
        """Write one self-contained HTML page about the fit, for a reader who is no statistician."""
        from bayesift.views.report import write_report

        write_report(self, path)

    def _account(self) -> account.Summary:
        return account.of_selection(self)

    def _settled(self, keep_rows: bool = False) -> "Selection":
        """The same fit, with everything worked out that needs the data."""
        details = self._details or Details(
            self._mixture, self._company.likeness, self._top(TOP_MODELS)
        )
        return replace(
            self, _details=details, _study=self._study if keep_rows else self._study.without_rows()
        )

    def _by_term(self, values: Any, always: float, left_out: float, name: str) -> pd.Series:
        index, candidates, forced = self._places
        full = np.full(len(index), float(left_out))
        full[candidates], full[forced] = values, always
        return pd.Series(full, index, name=name)

    @cached_property
    def _places(self) -> tuple[pd.Index, Ints, Ints]:
        layout = self._study.layout
        index = pd.Index(layout.reported, name="term")
        return (
            index,
            index.get_indexer(pd.Index(layout.names)),
            index.get_indexer(pd.Index(layout.always)),
        )

    @cached_property
    def _marginal(self) -> MarginalLikelihood:
        return self._study.marginal(self._solution.prior)

    @cached_property
    def _prior_inclusion(self) -> Floats:
        return prior_inclusion(self._solution.space)

    @cached_property
    def _mixture(self) -> Mixture:
        if self._details is not None:
            return self._details.mixture
        result = self._solution.result
        models, weights = representatives(self._marginal, self._solution.space, result)
        return Mixture.of(self._marginal, models, weights, Workers(self._threads), result.moments)

    @cached_property
    def _company(self) -> JointInclusion:
        result, details = self._solution.result, self._details
        return JointInclusion(
            result,
            details.likeness if details else TermCorrelation.of(self._marginal, result.inclusion),
        )

    def _top(self, n: int) -> Floats:
        if self._details is not None:
            return self._details.top
        # The search's own ranking can be slightly off, so score a few more.
        result = self._solution.result
        models = result.sample[result.top[: n + 20]]
        return np.array(
            [*self._marginal.score(models)[:2], self._solution.space.log_priors(models)]
        )

    @property
    def _coefficient_inclusion(self) -> Floats:
        layout, inclusion = self._study.layout, np.zeros(len(self._study.encoding.coefficients))
        inclusion[layout.base] = 1
        inclusion[layout.columns] = np.repeat(self._solution.result.inclusion, layout.widths)
        return inclusion

    @cached_property
    def _unused_terms(self) -> frozenset[str]:
        layout = self._study.layout
        return self._study.encoding.terms_without(np.r_[layout.base, layout.columns])
