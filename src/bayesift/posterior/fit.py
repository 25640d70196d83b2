"""What a selection and a single regression both do: summarise, predict, draw and be stored."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesift.arrays import Floats
from bayesift.design.source import refuse
from bayesift.errors import BayesiftError, check_count, choose, require
from bayesift.families import Binomial, CountFamily, Family
from bayesift.files import FilePath
from bayesift.io.limits import check_fits
from bayesift.parallel import Workers
from bayesift.posterior.contrast import contrast
from bayesift.posterior.effects import describe_coefficients, exponentiated, tails
from bayesift.posterior.forecast import Forecaster
from bayesift.posterior.mixture import Mixture
from bayesift.posterior.new_rows import NewRows, encode_new
from bayesift.study import ModelData
from bayesift.views.repr_mixin import ReprMixin

_ROWS_AT_ONCE = 512


class Fit(ReprMixin):
    _study: ModelData
    _threads: int | None = None

    @property
    @abstractmethod
    def _mixture(self) -> Mixture: ...

    @property
    @abstractmethod
    def _coefficient_inclusion(self) -> Floats: ...

    @property
    @abstractmethod
    def _unused_terms(self) -> frozenset[str]:
        """Terms of the encoding whose columns new rows need not have."""

    @property
    def n_rows(self) -> int:
        """How many rows were used."""
        return self._study.n_rows

    @property
    def family(self) -> Family:
        """The family, with its dispersion if that was estimated."""
        return self._study.family

    @property
    def outcome(self) -> str:
        """The outcome's name."""
        return self._study.outcome.name

    @property
    def event(self) -> str | None:
        """For a binary outcome, the value whose probability is modelled."""
        outcome = self._study.outcome
        if not isinstance(self.family, Binomial) or outcome.has("trials"):
            return None
        return "1" if outcome.levels is None else outcome.levels[-1]

    def _summary(self, level: float, conditional: bool, exponentiate: bool) -> pd.DataFrame:
        if exponentiate:
            self._check_ratios()
        encoding = self._study.encoding
        tails(level)
        table = describe_coefficients(
            self._mixture, encoding.intercept, self._coefficient_inclusion, level, conditional
        )
        table.index = pd.Index(encoding.coefficients, name="coefficient")
        return exponentiated(table) if exponentiate else table

    def _check_ratios(self) -> None:
        if not isinstance(self.family, CountFamily):
            raise BayesiftError("Odds and rate ratios need a binary or count family, not gaussian.")

    def draws(self, n: int = 4000, seed: int = 0) -> pd.DataFrame:
        """Posterior draws of the coefficients. A coefficient whose term is out is exactly 0."""
        mixture, encoding = self._mixture, self._study.encoding
        check_fits(8 * check_count("n", n) * len(encoding.coefficients))
        draws = np.zeros((n, len(encoding.coefficients)))
        draws[:, mixture.used] = mixture.draw(
            n, np.random.default_rng(check_count("seed", seed, 0))
        )
        if encoding.intercept:
            draws[:, 0] -= draws[:, mixture.used] @ mixture.centre[mixture.used]
        draws += mixture.origin
        return pd.DataFrame(draws, columns=encoding.coefficients, copy=False)

    def predict(self, new: Any, *, offset: Any = None, trials: Any = None) -> pd.Series:
        """The posterior mean of each row, on the outcome's scale; NaN where a value is missing.

        An offset and trials come from the same columns as in the fit, unless they are given.
        """
        rows = self._encode(new, offset=offset, trials=trials)
        means = self._by_blocks(rows, self._forecaster.mean, ())
        return pd.Series(means, index=rows.index, name=self.outcome)

    def predict_interval(
        self,
        new: Any,
        level: float = 0.95,
        kind: str | None = None,
        weights: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
    ) -> pd.DataFrame:
        """The predictive `mean`, `sd`, `lower` and `upper` of each row.

        `kind="mean"` leaves out the noise, and is the default for a binary outcome. For the others
        it is "observation". A row's weight is `weights`, or the fit's column of weights, or 1.
        """
        kind = ("observation" if self.event is None else "mean") if kind is None else kind
        noisy, ends = choose(kind, {"mean": False, "observation": True}, "kind"), tails(level)
        rows = self._encode(
            new, offset=offset, trials=trials, **({"weights": weights} if noisy else {})
        )
        table = self._by_blocks(
            rows, partial(self._forecaster.interval, tails=ends, noisy=noisy), (4,)
        )
        return pd.DataFrame(table, index=rows.index, columns=["mean", "sd", "lower", "upper"])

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
        rows = self._encode(new, y=y, weights=weights, offset=offset, trials=trials)
        if isinstance(family := self.family, CountFamily):
            y, index = rows.roles["y"], rows.index[rows.complete]
            refuse(family.unsuited(y, rows.roles["trials"]), self.outcome, y, index, family.support)
        scores = self._by_blocks(rows, self._forecaster.log_score, ())
        return pd.Series(scores, index=rows.index, name="log_score")

    def contrast(self, a: Any, b: Any, ratio: bool = False, level: float = 0.95) -> pd.Series:
        """The expected outcome at row `a` minus that at row `b`, or their odds or rate ratio.

        Rows are dicts, Series or tables of one row. They may leave out any column that cancels.
        """
        if ratio:
            self._check_ratios()
        return contrast(self._study, self._mixture, self._unused_terms, (a, b), ratio, level)

    def save(self, path: FilePath) -> None:
        """Store the fit in one file, without the rows. `bayesift.load` reads it."""
        from bayesift.storage import save

        save(self, path)

    def to_arviz(self, draws: int = 1000, chains: int = 4, seed: int = 0) -> Any:
        """Independent draws of the coefficients, in ArviZ's own container."""
        arviz = require("arviz", "arviz", "to_arviz")
        table = self.draws(check_count("draws", draws) * check_count("chains", chains), seed)
        posterior = {"posterior": {"beta": table.to_numpy().reshape(chains, draws, -1)}}
        labels = {"coords": {"coefficient": list(table.columns)}, "dims": {"beta": ["coefficient"]}}
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**posterior, **labels)
        return arviz.from_dict(posterior, **labels)

    @cached_property
    def _forecaster(self) -> Forecaster:
        return Forecaster(self._mixture, self.family)

    def _encode(self, new: Any, **given: Any) -> NewRows:
        rows = encode_new(self._study, new, self._unused_terms, given)
        weights = rows.roles["weights"]
        refuse(weights <= 0, "weights", weights, rows.index[rows.complete], "above 0")
        return rows

    def _by_blocks(
        self, rows: NewRows, method: Callable[..., Floats], shape: tuple[int, ...]
    ) -> Floats:
        def one(_: None, block: slice) -> Floats:
            x, certain = rows.centred(self._mixture, self._study.encoding.intercept, block)
            return method(x, certain, {role: values[block] for role, values in rows.roles.items()})

        starts = range(0, int(rows.complete.sum()), _ROWS_AT_ONCE)
        blocks = [slice(start, start + _ROWS_AT_ONCE) for start in starts]
        # The first block runs here: it may compile, and it fills the caches that the rest share.
        parts = [one(None, block) for block in blocks[:1]]
        parts += Workers(self._threads).map(one, None, blocks[1:]) if blocks[1:] else []
        return rows.spread(np.concatenate([np.empty((0, *shape)), *parts]))
