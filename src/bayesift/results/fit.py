"""What a selection and a single regression both do: summarise, predict, draw and be stored."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayesift import storage
from bayesift.design.new_rows import NewRows, encode_new
from bayesift.design.spec import SURVIVAL
from bayesift.errors import check_count, require
from bayesift.families import Family
from bayesift.files import FilePath
from bayesift.fitting.records import FitRecord
from bayesift.posterior.effects import tails
from bayesift.posterior.predictive import Predictive
from bayesift.results.pieces import in_pieces
from bayesift.summaries import prediction
from bayesift.summaries.coefficients import coefficient_draws, level_table
from bayesift.summaries.contrast import contrast
from bayesift.summaries.effect import confounder_table, effect
from bayesift.summaries.importance import importance
from bayesift.summaries.original_units import OriginalUnits
from bayesift.summaries.validation import cross_validate, score_on
from bayesift.views.repr_mixin import ReprMixin


@dataclass(frozen=True, repr=False, eq=False)
class Fit(ReprMixin):
    _record: FitRecord

    @property
    def n_rows(self) -> int:
        """How many rows were used, each counted by its frequency weight if it has one."""
        return self._record.data.n_rows

    @property
    def family(self) -> Family:
        """The family, with its dispersion if that was estimated."""
        return self._record.fitted_family

    @property
    def errors(self) -> str:
        """It is "normal" if the family was taken at its word, or else "robust" or "student-t"."""
        return self._record.data.errors

    @property
    def outcome(self) -> str:
        """The outcome's name."""
        return self._record.data.outcome.name

    @property
    def event(self) -> str | None:
        """For a binary outcome, the value whose probability is modelled."""
        return self._record.event

    @property
    def notes(self) -> list[str]:
        """What was done to the data, in words."""
        return list(self._record.notes)

    def draws(self, n: int = 4000, seed: int = 0) -> pd.DataFrame:
        """Posterior draws of the coefficients. Without a background, one whose term is out is 0.

        Those that the data cannot determine are wide, with a warning.
        """
        return coefficient_draws(self._record, n, seed)

    @in_pieces
    def predict(
        self, new: Any, *, offset: Any = None, trials: Any = None, original_units: bool = False
    ) -> Any:
        """The posterior mean of each row, on the outcome's scale, averaged over its gaps.

        That is a Series; for ordinal and multinomial fits a DataFrame with each class's chance; and
        for Cox fits the hazard relative to the average row. An offset and trials come from the same
        columns as in the fit, unless they are given. `original_units` gives y for a fit of log(y).
        """
        predictive = self._predictive(original_units)
        new = self._encode(new, offset=offset, trials=trials)
        name = "relative hazard" if self._record.data.outcome.has("exit") else self.outcome
        if original_units:
            name = name[name.index("(") + 1 : -1]
        return prediction.means(self._record, predictive, new, name)

    @in_pieces
    def predict_interval(
        self,
        new: Any,
        level: float = 0.95,
        kind: str | None = None,
        weights: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
        original_units: bool = False,
    ) -> pd.DataFrame:
        """The predictive `mean` and `sd` of each row, and the ends of its credible interval.

        `kind="mean"` leaves out the noise, and is the default for chances and hazards. For the
        others it is "observation". A row's precision is `weights`, or the fit's column of those,
        or 1. With three classes or more, each row has a line for each class.
        """
        noisy, ends = prediction.is_noisy(self._record, kind), tails(level)
        predictive, given = self._predictive(original_units), {"weights": weights} if noisy else {}
        new = self._encode(new, offset=offset, trials=trials, **given)
        return prediction.intervals(self._record, predictive, new, ends, noisy)

    @in_pieces
    def predict_survival(
        self, new: Any, times: Any, level: float | None = None, *, offset: Any = None
    ) -> pd.DataFrame:
        """For a Cox fit: each row's chance of no event up to each time, as rows × times.

        With a `level`, there is a line for each row and time, with `mean`, `lower` and `upper`.
        """
        new = self._encode(new, offset=offset, stratum=None)
        return prediction.survival(self._record, new, times, level)

    @in_pieces
    def log_score(
        self,
        new: Any,
        y: Any = None,
        *,
        weights: Any = None,
        offset: Any = None,
        trials: Any = None,
    ) -> pd.Series:
        """The log predictive density of each row's outcome, which is in `new` or else is `y`."""
        outcome = dict.fromkeys(SURVIVAL) | self.family.roles_of(y)
        new = self._encode(new, **outcome, weights=weights, offset=offset, trials=trials)
        self.family.check_response(self._record.data.outcome, new.rows)
        scores = prediction.log_scores(self._record, new.rows)
        return pd.Series(new.among_all(scores), index=new.index, name="log_score")

    def contrast(self, a: Any, b: Any, ratio: bool = False, level: float = 0.95) -> Any:
        """The expected outcome at row `a` minus that at row `b`, or their ratio.

        Rows are dicts, Series or tables of one row. They may leave out any column that cancels.
        It is a Series, or a DataFrame by class if the classes have a value each.
        """
        return contrast(self._record, a, b, ratio, tails(level))

    def effect(
        self, term: str | None = None, ratio: bool = False, level: float = 0.95
    ) -> pd.DataFrame:
        """What the term, by default the treatment, does to the outcome on its own scale.

        It is the difference, or the ratio, in the average of the fitted rows: for one more of a
        number, or for each level against the first. It passes through interactions and splines.
        """
        return effect(self._record, term, ratio, tails(level))

    def confounders(self) -> pd.DataFrame:
        """By term, the probabilities that it predicts the `treatment` and the `outcome`.

        Those that are `kept` are in every model. Terms that predict neither are not listed.
        """
        return confounder_table(self._record)

    def importance(self) -> pd.Series:
        """Each term's share of the variation that the fit explains, the largest first."""
        return importance(self._record)

    def cross_validate(self, folds: int = 5, seed: int = 0, *, test: Any = None) -> pd.DataFrame:
        """Held-out scores of the `fit`, and of the `base` model with only the terms always in.

        The whole fit is repeated in each fold. Clusters stay together, and time runs forwards.
        Given a `test` table, or `(X, y)`, the fit is scored on that instead.
        """
        if test is not None:
            return score_on(self._record, test)
        return cross_validate(self._record, folds, seed)

    def group_effects(self, factor: str, level: float = 0.95) -> pd.DataFrame:
        """By level: the `mean`, `sd`, `lower` and `upper` of its effect, against the average level.

        It serves `(1 | g)`, absorbed factors, and factors that have a scale of their own.
        """
        return level_table(self._record, factor, level)

    def save(self, path: FilePath) -> None:
        """Store the fit in one file, without the rows. `bayesift.load` reads it."""
        storage.write_fit(self._record, path)

    def to_arviz(self, draws: int = 1000, chains: int = 4, seed: int = 0) -> Any:
        """Independent draws of the coefficients, in ArviZ's own container."""
        arviz = require("arviz", "arviz", "to_arviz")
        table = self.draws(check_count("draws", draws) * check_count("chains", chains), seed)
        posterior = {"posterior": {"beta": table.to_numpy().reshape(chains, draws, -1)}}
        labels = {"coords": {"coefficient": list(table.columns)}, "dims": {"beta": ["coefficient"]}}
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**posterior, **labels)
        return arviz.from_dict(posterior, **labels)

    def _predictive(self, original_units: bool) -> Predictive:
        return OriginalUnits(self._record) if original_units else self._record.predictive

    def _encode(self, new: Any, **given: Any) -> NewRows:
        return encode_new(self._record.data, new, self._record.unused_terms, given)
