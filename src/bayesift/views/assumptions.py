"""What a fit assumes and what its checks found, in a line each. To add a line, list a function."""

from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from bayesift.fitting.records import FitRecord
from bayesift.views.wording import names, scale_of_effects


class Status(Enum):
    PASSED = "Checked"
    ALLOWED = "Not assumed"
    FAILED = "In doubt"
    UNCHECKED = "Not checked"


class Assumption(NamedTuple):
    statement: str
    status: Status
    detail: str = ""


def _additive(fit: FitRecord) -> Assumption:
    moved = scale_of_effects(fit)
    statement = f"Each term has a straight-line effect on {moved}, and the effects add up."
    detail = "A curve or an interaction is found only if it was offered as a term."
    return Assumption(statement, Status.UNCHECKED, detail)


def _variance(fit: FitRecord) -> Assumption | None:
    data = fit.data
    if fit.family.adds_noise:
        same = "follows the weights" if _has_precisions(fit) else "has the same size in every row"
        statement = f"The noise {same}, and no row is wild."
    elif fit.event is None and not fit.family.has_nuisance:
        statement = f"The outcome varies as much as the {fit.family.name} family says."
    else:
        return None  # The chance of an event or a class settles its variance.
    finding = data.checks.get("variance")
    if data.errors != "normal":
        return Assumption(statement, Status.ALLOWED, f"{finding or ''} {_remedy(fit)}".strip())
    if finding:
        return Assumption(statement, Status.FAILED, f"{finding} The fit does not allow for that.")
    if finding is not None:
        return Assumption(statement, Status.PASSED, "The residuals show nothing against it.")
    if fit.estimates:
        return Assumption(
            statement, Status.ALLOWED, "How much the outcome varies was learned from the data."
        )
    return Assumption(statement, Status.UNCHECKED)


def _has_precisions(fit: FitRecord) -> bool:
    return fit.data.outcome.has("weights") and fit.data.outcome.weight_type == "precision"


def _remedy(fit: FitRecord) -> str:
    if fit.data.errors == "student-t":
        return "Rows that are far out or very noisy count less."
    return "The probabilities and intervals rest on the variation that was seen."


def _independence(fit: FitRecord) -> Assumption:
    statement, outcome = "The rows are independent of one another.", fit.data.outcome
    allowed = []
    if outcome.has("cluster") and fit.data.errors != "normal":
        allowed.append("Rows of one cluster may be alike, but the clusters must be independent.")
    if outcome.has("time"):
        allowed.append("Rows that are near in time may be alike, and less so as the gap grows.")
    if allowed:
        return Assumption(statement, Status.ALLOWED, " ".join(allowed))
    if finding := fit.data.checks.get("independence"):
        return Assumption(statement, Status.FAILED, finding)
    if finding is not None:
        detail = "The residuals follow neither the order of the rows nor a column of groups."
        return Assumption(statement, Status.PASSED, f"{detail} Other ties would not show.")
    detail = "Repeated measurements, or rows that share a place or a period, often are not."
    return Assumption(statement, Status.UNCHECKED, detail)


def _levels(fit: FitRecord) -> Assumption | None:
    factors = fit.data.encoding.by_level.values()
    if not (pooled := [f.expression.name for f in factors if f.coding != "absorbed"]):
        return None
    statement = (
        f"The levels of {names(pooled, 6)} differ at random, in ways unrelated to the other terms."
    )
    detail = "If they are related, part of a level's effect is put down to those terms."
    return Assumption(statement, Status.UNCHECKED, detail)


def _gaps(fit: FitRecord) -> Assumption | None:
    if not fit.data.imputed:
        return None
    statement = "Whether a cell is missing does not depend on the value that it would have had."
    detail = "It may depend on the outcome and on the row's other cells. The data cannot show more."
    return Assumption(statement, Status.UNCHECKED, detail)


def _own(fit: FitRecord) -> Iterator[Assumption]:
    for check, statement in fit.family.assumes.items():
        if (finding := fit.data.checks.get(check)) is None:
            yield Assumption(statement, Status.UNCHECKED)
        elif finding:
            yield Assumption(statement, Status.FAILED, finding)
        else:
            yield Assumption(statement, Status.PASSED, "The residuals show nothing against it.")


def _sampling(fit: FitRecord) -> Assumption:
    if fit.data.outcome.weight_type == "sampling":
        statement = "With their weights, the rows stand for the population of interest."
    else:
        statement = "The rows stand for the population of interest."
    return Assumption(statement, Status.UNCHECKED, "The data cannot show that.")


_LINES = _variance, _independence, _levels, _gaps, _additive, _sampling


def assumptions(fit: FitRecord) -> list[Assumption]:
    return [*_own(fit), *(found for line in _LINES if (found := line(fit)) is not None)]
