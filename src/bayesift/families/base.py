"""What a family provides: its response, its marginal likelihood and its predictions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from bayesift.arrays import Floats, Ints
from bayesift.design.adjustment import Overdispersion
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
    has_dispersion: ClassVar[bool] = False  # a parameter that takes up over-dispersion
    needs_rows: ClassVar[bool] = True  # or else their cross-products will do
    adds_noise: ClassVar[bool] = False  # the outcome is η plus noise, whose shape can be learned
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

    def check_response(self, outcome: Outcome, rows: Rows) -> None:
        """Refuse an outcome that the family cannot give, in fitted rows or in new ones."""
        name, levels = outcome.name, outcome.levels
        if levels is not None and len(levels) > 2:
            raise BayesiftError(
                f"The outcome {name!r} is text with {len(levels):,} labels: {listing(levels, 5)}. "
                "It must be numbers, or two labels."
            )
        if not self.models_events and (levels is not None or outcome.has("trials")):
            found = "trials" if levels is None else f"the labels {listing(levels)} of {name!r}"
            raise BayesiftError(
                f"The {self.name} family cannot take {found}. Use family='binomial'."
            )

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

    def averaged_over(self, estimates: Mapping[str, Estimate]) -> "Family":
        """The family of new rows, given the posterior of the parameters that it left open."""
        return self

    def overdispersed(self, overdispersion: Overdispersion) -> "Family":
        """For prediction intervals, with the noise that robust errors have found."""
        return self

    @abstractmethod
    def predictive(self, posterior: Mixture) -> Predictive: ...

    @abstractmethod
    def variance(self, mean: Floats, trials: Floats) -> Floats:
        """Of an outcome with this mean; in units of the noise variance, if there is one."""

    def noise_variance(self, posterior: Mixture) -> NoiseVariance | None:
        return None
