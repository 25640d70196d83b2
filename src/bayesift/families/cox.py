"""Times to an event, some of them censored: Cox's proportional hazards."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bayesift.arrays import Floats, Ints
from bayesift.design.baselines import Baseline, BaselineHazard
from bayesift.design.build import Design
from bayesift.design.data import ModelData
from bayesift.design.formula import label
from bayesift.design.outcome import Outcome
from bayesift.design.rows import Rows
from bayesift.design.separation import separation_notes
from bayesift.design.source import refuse
from bayesift.errors import BayesiftError, count, listing
from bayesift.families.cox_predictive import CoxPredictive, baseline_hazard
from bayesift.families.poisson import Poisson
from bayesift.families.risk_sets import RiskSets
from bayesift.families.smooth import ProfileFamily
from bayesift.kernels.profile import Structure
from bayesift.marginal.base import MarginalLikelihood
from bayesift.marginal.blurred import Blurred, blurred_glm
from bayesift.posterior.mixture import Mixture
from bayesift.posterior.predictive import Predictive
from bayesift.priors.base import Prior

_EVENTS = {"1", "yes", "y", "true", "event", "dead", "died", "death", "deceased", "failed"}
_CENSORED = {"0", "no", "n", "false", "censored", "censor", "alive", "living", "survived"}


@dataclass(frozen=True)
class Cox(ProfileFamily):
    """η is the log of the hazard, relative to a baseline of any shape."""

    name = "cox"
    ratio = "hazard ratio"
    has_level = False
    assumes: ClassVar[Mapping[str, str]] = {
        "proportional hazards": "Each term has the same effect on the hazard at all times.",
        "censoring": "Rows that were censored had the same prospects as like rows that went on.",
    }

    @classmethod
    def implied_by(cls, outcome: Outcome, y: Floats) -> list[str] | None:
        return [] if outcome.has("exit") else None

    def roles_of(self, y: Any) -> dict[str, Any]:
        """Columns for the time and the event, or for the start, the stop and the event.

        A structured array may have its event first, as those of scikit-survival do.
        """
        if isinstance(y, str) or y is None:
            return {"y": y}
        table = pd.DataFrame(y if np.ndim(y) == 2 else np.asarray(y))
        if table.shape[1] not in (2, 3):
            return {"y": y}
        columns = [column for _, column in table.items()]
        if columns[0].dtype == bool:
            columns = [*columns[1:], columns[0]]
        if not isinstance(y, pd.DataFrame):
            columns = [column.to_numpy() for column in columns]  # type: ignore[misc]
        return dict(zip(["entry", "exit", "y"][-len(columns) :], columns, strict=True))

    def coded(self, design: Design) -> Design:
        outcome, rows, notes = design.outcome, design.rows, []
        self.check_roles(outcome)
        values = np.unique(rows.y)
        labels = outcome.levels or tuple(map(label, values))
        if outcome.levels is not None or labels == ("1", "2"):
            levels = _censored_and_event(outcome.name, labels)
            rows = replace(
                rows, y=(np.array(labels) == levels[1])[values.searchsorted(rows.y)] * 1.0
            )
            outcome = replace(outcome, levels=levels)
            notes.append(f"The event is {levels[1]!r}, and the other rows are censored.")
        elif not np.isin(values, (0, 1)).all():
            raise _which_event(outcome.name, labels)
        if outcome.weight_type == "frequency":
            rows = replace(rows, trials=rows.weights)
        if not rows.y.any():
            raise BayesiftError(
                f"{outcome.name!r} has no events: every row is censored, so there is nothing to "
                "explain. The event must be 1 or true."
            )
        notes.append(f"There are {count(int(rows.y @ rows.trials), 'event')}.")
        return design._replace(outcome=outcome, rows=rows, notes=(*notes, *design.notes))

    def check_roles(self, outcome: Outcome) -> None:
        if not outcome.has("exit") or outcome.has("trials"):
            raise BayesiftError(
                "The cox family needs an outcome of the form Surv(time, event), or a y with those "
                "two columns, and no trials."
            )

    def check_response(self, outcome: Outcome, rows: Rows) -> None:
        assert rows.exit is not None
        refuse(~np.isin(rows.y, (0, 1)), outcome.name, rows.y, rows.index, "0 or 1")
        for role, times in ("entry", rows.entry), ("exit", rows.exit):
            if times is not None:
                refuse(times < 0, outcome.label(role), times, rows.index, "a time of 0 or more")
        if rows.entry is not None:
            need = f"later than the start, {outcome.label('entry')!r}"
            refuse(rows.exit <= rows.entry, outcome.label("exit"), rows.exit, rows.index, need)

    def subject(self, outcome: Outcome) -> str:
        return f"the time to the event in {outcome.name}"

    def legend(self, outcome: Outcome) -> str:
        return "Above 1, the event comes sooner."

    def is_constant(self, rows: Rows) -> bool:
        """Then no event has another row to be compared with."""
        sets = RiskSets(rows)
        return bool(
            self.derivatives(sets.structure, np.zeros(len(rows)))[0, 0] > sets.saturated - 1e-9
        )

    def structure(self, rows: Rows) -> Structure:
        return RiskSets(rows).structure

    def n(self, rows: Rows) -> float:
        return float(rows.weights @ rows.y)

    def effective_n(self, rows: Rows) -> float:
        return min(2 * self.n(rows), float(rows.weights.sum()))

    def information(self, rows: Rows, structure: Structure, eta: Floats) -> Floats:
        """The mean of a row's seen and expected events. The latter is near 0 for an early event."""
        return (rows.weights * rows.y + super().information(rows, structure, eta)) / 2

    def saturated(self, rows: Rows) -> float:
        return RiskSets(rows).saturated

    def blurred(self, rows: Rows, eta: Floats, variance: Floats, noise: float) -> Blurred:
        """Given the baseline hazard, the events are Poisson. That is found as under a frailty."""
        structure, frailty, variance = self.structure(rows), np.ones(len(rows)), variance.clip(0, 9)
        log_mean = eta + rows.offset + variance / 2
        for _ in range(4):
            expected = self.derivatives(structure, log_mean + np.log(frailty))[2]
            expected /= rows.weights * frailty
            frailty = (1 + variance * rows.y) / (1 + variance * expected)
        offset = np.log(expected + 1e-12) - eta - variance / 2
        counts = replace(rows, offset=offset, trials=np.ones(len(rows)))
        return blurred_glm(Poisson(), counts, eta, variance, noise)

    def check_models(self, data: ModelData, prior: Prior, columns: Ints) -> list[str]:
        edge = data.require_rows().y - 1
        return separation_notes(data.observed, np.r_[data.layout.base, columns], edge)

    def check_assumptions(self, data: ModelData, marginal: MarginalLikelihood) -> dict[str, str]:
        terms = self.terms_with_trends(data, marginal, _trends_in_time)
        finding = (
            f"The hazards are not proportional: the effect of {listing(terms)} changes over time, "
            "so the hazard ratio is an average. For a factor, strata() allows for that."
        )
        return {"proportional hazards": finding if terms else ""}

    def baseline(self, data: ModelData, rows: Rows, mean: Floats) -> Baseline:
        rows = replace(rows, offset=rows.offset + rows.doubt / 2)  # for the mean of each hazard
        design_effect = self.design_effect(data, rows, rows.offset + rows.X @ mean)
        return baseline_hazard(rows, mean, design_effect)

    def predictive(self, posterior: Mixture, baseline: Baseline | None = None) -> Predictive:
        assert isinstance(baseline, BaselineHazard)
        return CoxPredictive(posterior, baseline)


def _trends_in_time(rows: Rows, eta: Floats, X: Floats) -> Floats:
    """Do a column's Schoenfeld residuals follow the rank of time (Grambsch and Therneau 1994)?

    Their own squares give the variance, so that a few far-out values raise no alarm.
    """
    sets = RiskSets(rows)
    weights, repeats = rows.weights[sets.event_rows], rows.trials[sets.event_rows]
    residuals = sets.schoenfeld(eta, X) * weights[:, None]
    squares = residuals**2 / repeats[:, None] + 1e-300
    _, time = np.unique(sets.times[sets.time_of_event], return_inverse=True)
    events = np.bincount(time, weights)
    ranks = (np.cumsum(events) - events / 2)[time]
    trend = ranks[:, None] - ranks @ squares / squares.sum(axis=0)
    return np.asarray(
        (trend * residuals).sum(axis=0) / np.sqrt((trend**2 * squares).sum(axis=0) + 1e-300)
    )


def _censored_and_event(name: str, labels: tuple[str, ...]) -> tuple[str, str]:
    """As in R, of 1 and 2 the event is 2. Words must say which they are."""
    if labels == ("1", "2"):
        return "1", "2"
    words = [text.casefold() for text in labels]
    events = [text for text, word in zip(labels, words, strict=True) if word in _EVENTS]
    censored = [text for text, word in zip(labels, words, strict=True) if word in _CENSORED]
    if len(labels) == 1 and (events or censored):
        return (censored or ["censored"])[0], (events or ["event"])[0]
    if len(labels) == 2 and len(events) == len(censored) == 1:
        return censored[0], events[0]
    raise _which_event(name, labels)


def _which_event(name: str, labels: tuple[str, ...]) -> BayesiftError:
    example = labels[-1] if labels[-1].isdigit() else repr(labels[-1])
    return BayesiftError(
        f"In {name!r}, the event has the values {listing(labels, 5)}. Say which of them is the "
        f"event, as in Surv(time, status == {example}). Rows with the others are then censored."
    )
