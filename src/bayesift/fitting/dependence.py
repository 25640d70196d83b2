"""What `cluster` and `time` need, what they do to the rows, and what is said about them."""

from dataclasses import dataclass, replace

import numpy as np

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.adjustment import Adjustment
from bayesift.design.data import ModelData
from bayesift.design.rows import Rows
from bayesift.errors import BayesiftError, count
from bayesift.families import Family
from bayesift.marginal.autoregression import Correlation, Timeline
from bayesift.marginal.residuals.checks import residual_df
from bayesift.marginal.residuals.discount import Discount
from bayesift.priors import Prior

_FEW_CLUSTERS = 10


def check_dependence(data: ModelData, family: Family, prior: Prior, errors: str | None) -> None:
    outcome = data.outcome
    if outcome.has("time"):
        if not family.adds_noise:
            raise BayesiftError(
                f"The {family.name} family cannot take time=, which is for a continuous outcome. "
                "Use cluster= with labels for the series, or for long stretches of time."
            )
        if outcome.weight_type != "precision" and (data.require_rows().weights != 1).any():
            raise BayesiftError(
                f"time= cannot take {outcome.weight_type} weights, only precisions."
            )
        prior.check_takes_robust_errors()
    elif outcome.has("cluster"):
        if errors == "normal":
            raise BayesiftError("cluster= needs robust errors. Leave out errors='normal'.")
        if not data.is_clustered:
            raise BayesiftError("cluster= needs two clusters or more, but all rows are in one.")


def cluster_note(data: ModelData) -> str:
    rows = data.require_rows()
    assert rows.cluster is not None
    sizes = np.bincount(rows.cluster, rows.weights)
    clusters, largest = count(len(sizes), "cluster"), sizes.max() / sizes.sum()
    note = f"The errors allow for dependence within the {clusters}{_of(data, 'cluster')}."
    few = (
        "So few"
        if len(sizes) < _FEW_CLUSTERS
        else f"One holds {largest:.0%} of the weight, so they"
    )
    if largest * _FEW_CLUSTERS > 2 or len(sizes) < _FEW_CLUSTERS:
        note += f" {few} show little of it, and the intervals are wider for that."
    return note


@dataclass(frozen=True)
class Whitening:
    data: ModelData  # with independent errors
    timeline: Timeline
    correlation: Correlation

    @classmethod
    def of(cls, data: ModelData, family: Family, kept: Bools, skipped: Bools) -> "Whitening":
        """The correlation is learned from the rows that are `kept`, and a model that fits well.

        Whitening carries each row into the next, but for those that are `skipped`.
        """
        rows = data.require_rows()
        timeline = Timeline.of(rows)
        some = rows if kept.all() else rows[np.flatnonzero(kept)]
        learned = timeline if kept.all() else Timeline.of(some, timeline.step)
        if skipped.any():
            timeline = Timeline.of(rows, timeline.step, skipped)
        sandwich = family.sandwich(data)
        columns = sandwich.reference.columns if sandwich.has_full_model else data.layout.base
        for _ in range(3):
            correlation = _correlation(data, some, learned, columns)
            whitened = timeline.whitened(data, correlation.estimate)
            if sandwich.has_full_model:
                break
            # Among dependent rows, forward selection would take noise for effects.
            before, columns = columns, family.sandwich(whitened).reference.columns
            if set(before) == set(columns):
                break
        return cls(whitened, timeline, correlation)

    def anchored(self, discount: Discount, before: ModelData) -> Discount:
        """With an intercept that fits the mean of the tame rows, as they were `before` whitening.

        Under a strong correlation it rests on a series' first row, whatever the others' level.
        """
        if (average := average_row(before, discount.tame)) is None:
            return discount
        sandwich = discount.sandwich(self.data)
        fit, centred = sandwich.reference, sandwich.columns
        coefficients = np.linalg.lstsq(fit.design, fit.eta)[0]
        fitted = coefficients @ centred.of_rows(average[None, 1:-1], fit.columns) + centred.y_centre
        return replace(discount, y=discount.y + average[-1] - fitted)

    def without_echoes(self, far: Floats) -> Floats:
        """Whitening leaves -ρ times a wild outcome in the next row, which is not wild itself."""
        far, timeline = far.copy(), self.timeline
        pairs = np.flatnonzero(far[timeline.later] * far[timeline.earlier])
        for later, earlier in zip(timeline.later[pairs], timeline.earlier[pairs], strict=True):
            if far[later] * far[earlier] * self.correlation.estimate < 0:
                far[later] = 0
        return far

    def adjustment(self, robust: Adjustment | None) -> Adjustment:
        """`robust` is that of the whitened rows, if they need one."""
        adjustment = robust or Adjustment(0, np.zeros(2), products=self.data.products)
        gaps = np.log(self.timeline.gaps)
        own = [self.correlation.estimate, len(gaps), gaps.sum()]
        # New rows have the errors themselves, whose shape is not that of the innovations.
        fingerprint = np.r_[adjustment.fingerprint, own]
        return replace(adjustment, fingerprint=fingerprint, correlation=self.correlation.estimate)

    @property
    def note(self) -> str:
        (estimate, lower, upper), data = self.correlation, self.data
        kinds = [data.encoding.column_types.get(name) for name in data.outcome.columns("time")]
        step = f"{self.timeline.step:.4g}"
        if kinds == ["date"]:
            step += " day" if step == "1" else " days"
        within = " within each cluster" if data.outcome.has("cluster") else ""
        return (
            f"The errors follow an AR(1) in the order{_of(data, 'time') or ' of time'}{within}. "
            f"Their correlation is {estimate:.3f} (95% interval {lower:.3f} to {upper:.3f}) "
            f"between rows {step} apart."
        )


def average_row(data: ModelData, tame: Floats | float) -> Floats | None:
    """As an `Adjustment` has it, but with the mean outcome in place of a model's η."""
    if not data.encoding.intercept:
        return None
    rows = data.require_rows()
    shares = rows.weights * tame / (rows.weights * tame).sum()
    return np.asarray(np.r_[1, shares @ rows.X, shares @ (rows.y - rows.offset)])


def _correlation(data: ModelData, rows: Rows, timeline: Timeline, columns: Ints) -> Correlation:
    centred = data.partialled.columns
    design = np.vstack([centred.of_rows(rows.X, columns), rows.y - rows.offset - centred.y_centre])
    df = residual_df(data, len(columns)) - (data.n_rows - len(rows))
    return timeline.correlation(rows, design.T, max(df, 1))


def _of(data: ModelData, role: str) -> str:
    return "".join(f" of {expression.name!r}" for expression in data.outcome.sources.get(role, ()))
