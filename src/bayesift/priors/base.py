"""What all priors on coefficients share."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.terms import Centring, find_term
from bayesift.errors import BayesiftError, listing

ByCoefficient = float | Sequence[float] | Mapping[str, float]


class Prior:
    """A prior on the coefficients of a model."""

    adapts: ClassVar[bool] = False  # the model may be changed to suit the table

    @property
    def has_proper_noise(self) -> bool:
        """Does it say how large the noise is, instead of giving σ² the prior 1/σ²?"""
        return False

    @property
    def has_flat_base(self) -> bool:
        return True

    def check_takes_robust_errors(self) -> None:
        if self.has_proper_noise:
            raise BayesiftError(
                f"This {type(self).__name__} prior states the size of the noise, so it cannot take "
                "errors='robust' or 'student-t', or sampling weights, cluster= or time=. Those "
                "learn it from the rows."
            )

    def centring(self, selecting: bool, heredity: bool) -> Centring:
        """What must be centred, for this prior not to depend on the coding."""
        return Centring(
            factors_without_intercept=selecting,
            crossed_factors=not heredity,
            crossed_numbers=not heredity,
            absorbs=self.has_flat_base,
            shrinks=self.adapts,
            reads_codes=self.adapts,
        )

    def unsuited_to(self, family: str) -> BayesiftError:
        return BayesiftError(f"The {family} family cannot take the prior {self}.")


class Dimensions(NamedTuple):
    """The sizes that a prior may depend on."""

    n: float
    k0: int  # columns of the base model
    p: int  # candidate columns
    df: float  # n - k0; for a family with no noise variance to estimate, as good as infinite
    absorbed: int = 0  # more columns of the base model, which df has lost too


def freeze(owner: object, name: str, positive: bool = False) -> None:
    """Check a field that holds numbers, and keep it as a float, a dict or (nested) tuples."""
    given: Any = getattr(owner, name)
    if given is None:
        return
    keys = [str(key) for key in given.keys()] if hasattr(given, "keys") else None  # noqa: SIM118
    try:
        values = np.asarray(list(dict(given).values()) if keys is not None else given, dtype=float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if not np.isfinite(values).all() or (positive and (values <= 0).any()):
        need = "positive" if positive else "finite"
        raise BayesiftError(
            f"{type(owner).__name__}'s {name} must be {need} numbers, not {given!r}."
        )
    kept = _tuples(values.tolist())
    object.__setattr__(owner, name, kept if keys is None else dict(zip(keys, kept, strict=True)))


def _tuples(values: Any) -> Any:
    return tuple(map(_tuples, values)) if isinstance(values, list) else values


def spread_over(
    given: ByCoefficient | None,
    names: Sequence[str],
    default: float,
    terms: Mapping[str, Sequence[str]] | None = None,
) -> Floats:
    """One value for each name. A mapping may also name `terms`, for all their coefficients."""
    if not isinstance(given, Mapping):
        values = np.asarray(default if given is None else given, dtype=float)
        if values.shape not in ((), (len(names),)):
            raise BayesiftError(
                f"The prior needs one number, or one for each of {listing(names)}, not {given!r}."
            )
        return np.broadcast_to(values, len(names)).copy()
    members = {**(terms or {}), **{name: [name] for name in names}}
    chosen = dict.fromkeys(names, default)
    for key, value in given.items():
        chosen |= dict.fromkeys(members[find_term(key, members, "selectable term")], value)
    return np.array([chosen[name] for name in names], dtype=float)
