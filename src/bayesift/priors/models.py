"""Priors on which terms a model holds. They count terms, not columns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, gammaln

from bayesift.arrays import Floats, Ints
from bayesift.errors import BayesiftError, check_number
from bayesift.priors.base import freeze, spread_over


class Candidates(NamedTuple):
    """What a model prior may know about the problem."""

    names: Sequence[str]  # of the candidate terms
    main_effects: int  # how many of them have no parents
    effective_n: float  # how many terms of average width the rows could bear


class ModelPrior(ABC):
    """Under heredity, it applies first to the terms without parents, then order by order."""

    @abstractmethod
    def log_prior(self, candidates: Candidates, eligible: int, sizes: Ints) -> Floats:
        """The log probability of one particular choice of each size among `eligible` terms."""

    def probabilities(self, candidates: Candidates) -> Floats | None:
        """Independent probabilities for the terms, which multiply `log_prior`."""
        return None

    def is_projective(self, candidates: Candidates) -> bool:
        """Is the prior on a few terms the same however many others are eligible?"""
        return True


def log_choose(total: int | Ints, sizes: Ints) -> Floats:
    return np.asarray(gammaln(total + 1) - gammaln(sizes + 1) - gammaln(total - sizes + 1))


def _rate(expected_size: float, candidates: Candidates) -> float:
    if expected_size >= candidates.main_effects > 0:
        raise BayesiftError(
            f"expected_size is {expected_size:g}, but must be less than the "
            f"{candidates.main_effects} terms that are up for selection (interactions aside)."
        )
    return expected_size / candidates.main_effects if candidates.main_effects else 0.5


@dataclass(frozen=True)
class Uniform(ModelPrior):
    """Every model is as likely as any other."""

    def log_prior(self, candidates: Candidates, eligible: int, sizes: Ints) -> Floats:
        return np.full(len(sizes), -eligible * np.log(2))


@dataclass(frozen=True)
class Bernoulli(ModelPrior):
    """Each term is in independently.

    Give one probability, a dict by term (the others get 0.5), or `expected_size`.
    """

    probability: float | Mapping[str, float] = 0.5
    expected_size: float | None = None

    def __post_init__(self) -> None:
        freeze(self, "probability")
        given = self.probability
        for value in given.values() if isinstance(given, Mapping) else [given]:
            if value in (0, 1):
                raise BayesiftError("For a probability of 0 or 1, drop the term or use always.")
            check_number("A prior probability", value, 0, 1)
        if self.expected_size is not None:
            check_number("expected_size", self.expected_size)
            if given != 0.5:
                raise BayesiftError("Give Bernoulli a probability or an expected_size, not both.")

    def log_prior(self, candidates: Candidates, eligible: int, sizes: Ints) -> Floats:
        return np.zeros(len(sizes))

    def probabilities(self, candidates: Candidates) -> Floats:
        if self.expected_size is not None:
            return np.full(len(candidates.names), _rate(self.expected_size, candidates))
        return spread_over(self.probability, candidates.names, 0.5)


@dataclass(frozen=True)
class BetaBinomial(ModelPrior):
    """The terms share one unknown probability, which is Beta(a, b). `expected_size` sets b."""

    a: float = 1
    b: float = 1
    expected_size: float | None = None

    def __post_init__(self) -> None:
        check_number("a", self.a)
        check_number("b", self.b)
        if self.expected_size is not None:
            check_number("expected_size", self.expected_size)
            if self.b != 1:
                raise BayesiftError("Give BetaBinomial b or an expected_size, not both.")

    def log_prior(self, candidates: Candidates, eligible: int, sizes: Ints) -> Floats:
        a, expected = self.a, self.expected_size
        b = self.b if expected is None else a * (1 / _rate(expected, candidates) - 1)
        return np.asarray(betaln(a + sizes, b + eligible - sizes) - betaln(a, b))


class _BySize(ModelPrior):
    @abstractmethod
    def log_masses(self, candidates: Candidates, eligible: int) -> Floats:
        """The log mass of each size from 0, up to a constant. Sizes past the end have none."""

    def log_prior(self, candidates: Candidates, eligible: int, sizes: Ints) -> Floats:
        masses = self.log_masses(candidates, eligible)
        if masses.max() == -np.inf:  # Too few terms are eligible for any size on the list.
            masses = np.zeros(1)
        masses = np.append(masses - np.logaddexp.reduce(masses), -np.inf)
        return np.asarray(masses[np.minimum(sizes, len(masses) - 1)] - log_choose(eligible, sizes))


@dataclass(frozen=True)
class Tapered(_BySize):
    """Beta-binomial(1, 1), unless the table is wide: then large models get less. The default.

    With p terms and room for m, size j has the mass (j + 1)^(−a) · 2^(−max(0, j − j0)), where
    a = clip(4p/m − 2, 0, 2) and j0 = m / (2 max(1, log(p/m))).
    """

    def log_masses(self, candidates: Candidates, eligible: int) -> Floats:
        crowding = max(eligible, 1) / candidates.effective_n
        knee = candidates.effective_n / (2 * max(1, np.log(crowding)))
        sizes = np.arange(min(eligible, int(knee) + 1000) + 1)
        power = np.clip(4 * crowding - 2, 0, 2)
        return np.asarray(-power * np.log1p(sizes) - np.log(2) * np.maximum(0, sizes - knee))

    def is_projective(self, candidates: Candidates) -> bool:
        return (
            max(candidates.main_effects, len(candidates.names) - candidates.main_effects)
            <= candidates.effective_n / 2
        )


@dataclass(frozen=True)
class SizePrior(_BySize):
    """`weights[j]` is the mass of size j, shared equally among the models of that size."""

    weights: Sequence[float]

    def __post_init__(self) -> None:
        freeze(self, "weights")
        if np.ndim(self.weights) != 1 or min(self.weights, default=-1) < 0 or not any(self.weights):
            raise BayesiftError("SizePrior needs a list of weights, none negative and not all 0.")

    def log_masses(self, candidates: Candidates, eligible: int) -> Floats:
        if not any(self.weights[: candidates.main_effects + 1]):
            raise BayesiftError(
                f"SizePrior gives no weight to any size up to {candidates.main_effects}."
            )
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.weights[: eligible + 1]))

    def is_projective(self, candidates: Candidates) -> bool:
        return False
