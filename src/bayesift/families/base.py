"""What a family provides: its response, its marginal likelihood and its predictions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from bayesift.arrays import Floats, Ints
from bayesift.design.adjustment import Overdispersion
from bayesift.design.baselines import Baseline
from bayesift.design.build import Design
from bayesift.design.data import ModelData
from bayesift.design.outcome import Outcome
from bayesift.design.rows import Rows
from bayesift.errors import BayesiftError, listing
from bayesift.marginal.base import MarginalLikelihood
from bayesift.marginal.blurred import Blurred
from bayesift.marginal.hyperparameter import Estimate
from bayesift.marginal.levels.likelihood import LevelLikelihood
from bayesift.marginal.sandwich import Sandwich
from bayesift.posterior.mixture import Mixture
from bayesift.posterior.noise import NoiseVariance
from bayesift.posterior.predictive import Predictive
from bayesift.priors.base import Prior

FAMILIES: dict[str, type["Family"]] = {}


class Family(ABC):
    """A subclass is a frozen dataclass, whose fields are its parameters. A `name` registers it."""

    name: ClassVar[str]
    ratio: ClassVar[str | None] = None  # what exp(coefficient) is called, if it means anything
    is_discrete: ClassVar[bool] = False  # the likelihood is a probability, and not a density
    models_events: ClassVar[bool] = False  # it takes two labels, or events out of trials
    has_log_link: ClassVar[bool] = False  # η is the log of the outcome's mean
    has_dispersion: ClassVar[bool] = False  # a parameter that takes up over-dispersion
    needs_rows: ClassVar[bool] = True  # or else their cross-products will do
    adds_noise: ClassVar[bool] = False  # the outcome is η plus noise, whose shape can be learned
    has_nuisance: ClassVar[bool] = False  # parameters that take the place of an intercept
    has_baseline: ClassVar[bool] = False  # its predictions need them
    has_level: ClassVar[bool] = True  # or else adding a constant to η changes nothing
    absorbs: ClassVar[bool] = True  # a large factor in `always`, which then has no columns
    assumes: ClassVar[Mapping[str, str]] = {}  # beyond what all do; by the name of its check
    default_weight_type: ClassVar[str] = "sampling"

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            FAMILIES[cls.name] = cls

    @classmethod
    def implied_by(cls, outcome: Outcome, y: Floats) -> list[str] | None:
        """Notes for the user if such an outcome calls for this family, and otherwise None.

        Of a stream, y is only the first 20 distinct values.
        """
        return None

    def roles_of(self, y: Any) -> dict[str, Any]:
        """An outcome that was given beside the table, by role. It may hold more than "y"."""
        return {"y": y}

    def coded(self, design: Design) -> Design:
        """With the fitted rows' outcome as the likelihood takes it."""
        return design

    def check_roles(self, outcome: Outcome) -> None:
        if outcome.has("exit"):
            raise BayesiftError(f"The {self.name} family cannot take Surv(). Use family='cox'.")
        if outcome.has("trials") and not self.models_events:
            raise BayesiftError(
                f"The {self.name} family cannot take trials. Use family='binomial'."
            )

    def check_weights(self, weight_type: str) -> None:
        """Refuse a type of weights that was named."""
        return

    def check_response(self, outcome: Outcome, rows: Rows) -> None:
        """Refuse an outcome that the family cannot give, in fitted rows or in new ones."""
        name, levels = outcome.name, outcome.levels
        self.check_roles(outcome)
        if levels is not None and len(levels) > 2:
            raise BayesiftError(
                f"The {self.name} family cannot take {name!r}, which is text with {len(levels):,} "
                f"labels: {listing(levels, 5)}. Use family='multinomial' or 'ordinal'."
            )
        if levels is not None and not self.models_events:
            raise BayesiftError(
                f"The {self.name} family cannot take the labels {listing(levels)} of {name!r}. "
                "Use family='binomial'."
            )

    def subject(self, outcome: Outcome) -> str:
        """Completes "What predicts ...?"."""
        event = self.event(outcome)
        return outcome.name if event is None else f"the chance that {outcome.name} is {event}"

    def legend(self, outcome: Outcome) -> str:
        """Under a table of ratios: how to read it."""
        return ""

    def event(self, outcome: Outcome) -> str | None:
        """For a binary outcome, the value whose probability is modelled."""
        return None

    @abstractmethod
    def marginal(self, data: ModelData, prior: Prior) -> MarginalLikelihood:
        """Scores models under this prior. What cannot be served is refused, before any work."""

    def sandwich(self, data: ModelData) -> Sandwich:
        """Gives robust errors, and says whether the residuals call for them."""
        raise BayesiftError(
            f"The {self.name} family cannot take errors='robust' or sampling weights."
        )

    def check_rows(self, data: ModelData) -> None:
        """Refuse an outcome that leaves nothing to explain."""
        return

    def level_likelihood(
        self, data: ModelData, rows: Rows, columns: Ints, reference: Ints
    ) -> LevelLikelihood:
        """For models of these columns, among which the `reference` model is a likely one."""
        raise BayesiftError(
            f"The {self.name} family cannot take (1 | g) or factors of many levels."
        )

    def checks_variance(self, data: ModelData) -> bool:
        """Is the sandwich asked for a misfit, when the caller has not named the errors?"""
        return False

    def effective_n(self, rows: Rows) -> float:
        """At most how many Gaussian rows these are worth."""
        return float("inf")

    def working_response(self, rows: Rows, eta: Floats | None) -> tuple[Floats, Floats]:
        """With its weights: least squares on it improves on η, or with None gives a start."""
        return rows.y - rows.offset, rows.weights

    def blurred(self, rows: Rows, eta: Floats, variance: Floats, noise: float) -> Blurred:
        """For rows whose η is normal with this variance, because they have gaps."""
        raise BayesiftError(f"The {self.name} family cannot impute. Use incomplete='drop'.")

    def check_models(self, data: ModelData, prior: Prior, columns: Ints) -> list[str]:
        """Refuse if some model of these columns has no proper posterior, and note near misses."""
        return []

    def check_assumptions(self, data: ModelData, marginal: MarginalLikelihood) -> dict[str, str]:
        """Its own, by name: what speaks against each, or "" if nothing does."""
        return {}

    def baseline(self, data: ModelData, rows: Rows, mean: Floats) -> Baseline | None:
        """From the fitted rows, as a `Predictive` takes them, and the coefficients' mean."""
        return None

    def averaged_over(self, estimates: Mapping[str, Estimate]) -> "Family":
        """The family of new rows, given the posterior of the parameters that it left open."""
        return self

    def overdispersed(self, overdispersion: Overdispersion) -> "Family":
        """For prediction intervals, with the noise that robust errors have found."""
        return self

    @abstractmethod
    def predictive(self, posterior: Mixture, baseline: Baseline | None = None) -> Predictive: ...

    def variance(self, mean: Floats, trials: Floats) -> Floats:
        """Of an outcome with this mean; in units of the noise variance, if there is one."""
        return np.ones_like(mean)

    def noise_variance(self, posterior: Mixture) -> NoiseVariance | None:
        return None
