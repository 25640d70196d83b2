"""The posterior over models, and the averages that follow from it."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesift.design.spec import Names, as_names
from bayesift.design.terms import find_term
from bayesift.errors import check_number
from bayesift.files import FilePath
from bayesift.fitting.records import SelectionRecord
from bayesift.fitting.regression import one_model
from bayesift.priors import ModelPrior, Prior
from bayesift.results.fit import Fit
from bayesift.results.regression import Regression
from bayesift.summaries import terms as by_terms
from bayesift.summaries.coefficients import coefficient_table
from bayesift.summaries.influence import influence
from bayesift.summaries.sensitivity import sensitivity
from bayesift.views import summary as view
from bayesift.views.marked_table import MarkedTable
from bayesift.views.tables import Summary

if TYPE_CHECKING:
    from bayesift.views.plots import SelectionPlots


class Selection(Fit):
    """What `select` returns."""

    _record: SelectionRecord

    @property
    def prior(self) -> Prior:
        return self._record.priors.prior

    @property
    def model_prior(self) -> ModelPrior:
        return self._record.priors.model_prior

    @property
    def method(self) -> str:
        """Either "exact" or "mcmc"."""
        return self._record.result.method

    @property
    def converged(self) -> bool:
        return self._record.result.converged

    @property
    def inclusion(self) -> pd.Series:
        """Each term's posterior probability of being in the model."""
        fit = self._record
        return by_terms.by_term(fit.data.layout, fit.result.inclusion, "inclusion")

    @property
    def inclusion_error(self) -> pd.Series:
        """The Monte Carlo standard error of `inclusion`, which is 0 when it is exact."""
        fit = self._record
        return by_terms.by_term(fit.data.layout, fit.result.error, "inclusion_error", always=0)

    @property
    def size_posterior(self) -> pd.Series:
        """The posterior of the number of terms, not counting those that are always in."""
        size = self._record.result.size
        return pd.Series(size.copy(), pd.RangeIndex(len(size), name="size"), name="probability")

    def term_summary(self) -> pd.DataFrame:
        """By term: inclusion before and after the data, and the log Bayes factor between them.

        Where `is_bound`, the evidence is beyond what was resolved: it is at least that strong.
        """
        return by_terms.term_table(self._record)

    def summary(
        self, level: float = 0.95, conditional: bool = False, exponentiate: bool = False
    ) -> pd.DataFrame:
        """By coefficient, averaged over all models with the zeros counted, or given inclusion.

        `exponentiate` gives odds or rate ratios.
        """
        return coefficient_table(self._record, level, conditional, exponentiate)

    def top_models(self, n: int = 10) -> pd.DataFrame:
        """The likeliest models, without the terms that are always in."""
        return by_terms.top_models(self._record, n)

    def selected(self, rule: str | None = None, *, fdr: float | None = None) -> list[str]:
        """The terms to keep, with those that are always in.

        By default this is the median model with stand-ins counted together, so that near-copies
        which share the credit give one term. "median" is inclusion above 0.5, and "best" the top
        model. `fdr` gives the longest list of terms above 0.5 whose expected false discovery rate
        is at most that.
        """
        return self._record.data.layout.with_always(by_terms.selected(self._record, rule, fdr))

    def model(self, terms: Names) -> Regression:
        """The posterior of the one model with these terms and those that are always in."""
        fit, layout = self._record, self._record.data.layout
        asked = {find_term(name, dict.fromkeys(layout.reported)) for name in as_names(terms)}
        own = np.flatnonzero([name in asked for name in layout.names])
        return Regression(one_model(fit, own))

    def credible_sets(self, level: float = 0.95, min_correlation: float = 0.7) -> pd.DataFrame:
        """Disjoint, minimal sets of correlated terms, each likely to hold one that matters."""
        check_number("level", level, 0, 1)
        check_number("min_correlation", min_correlation, -1e-9, 1 + 1e-9)
        names = self._record.data.layout.names
        sets = self._record.joint_inclusion.credible_sets(level, min_correlation - 1e-12)
        rows = [(tuple(names[t] for t in terms), len(terms), *rest) for terms, *rest in sets]
        return pd.DataFrame(rows, columns=["terms", "size", "probability", "min_correlation"])

    def jointness(self) -> pd.DataFrame:
        """The probability that two terms are in together, for up to 200 terms over 0.01."""
        return by_terms.jointness(self._record)

    def sensitivity(self, priors: Any = None, model_priors: Any = None) -> pd.DataFrame:
        """Inclusion, terms by prior, from refitting. Each argument is a list or a dict.

        The likeliest terms come first. `attrs["flips"]` lists those that some prior takes to the
        other side of 0.5, and the print marks them.
        """
        return MarkedTable.of(sensitivity(self._record, priors, model_priors))

    def influence(self, n: int = 10, term: str | None = None) -> pd.DataFrame:
        """The rows, or clusters, whose absence would move an inclusion probability most.

        Each has that `term`, its `inclusion` and its `inclusion_without`. The leading ones are
        `refitted`, and the others estimated. Given a `term`, they are left out one after another,
        and not singly, until its verdict flips. Otherwise a fit with a treatment lists those that
        move its `effect` most, with the `effect_without` each.
        """
        return influence(self._record, n, term)

    def diagnostics(self) -> pd.DataFrame:
        """R-hat and effective sample size of the sampled models' size and of the likely terms."""
        from bayesift.summaries.diagnostics import diagnose

        return diagnose(self._record.result, self._record.data.layout.names)

    @property
    def plot(self) -> "SelectionPlots":
        from bayesift.views.plots import SelectionPlots

        return SelectionPlots(self._record)

    def report(self, path: FilePath) -> None:
        """Write one self-contained HTML page about the fit, for a reader who is no statistician."""
        from bayesift.views.report import write_report

        write_report(self._record, path)

    def _summary(self) -> Summary:
        return view.of_selection(self._record)
