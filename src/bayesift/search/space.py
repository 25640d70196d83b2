"""The models that are allowed, and their prior."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betaln, logsumexp

from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.layout import TermLayout
from bayesift.errors import BayesiftError
from bayesift.kernels.elementary import BLOCKED
from bayesift.kernels.model_prior import PriorTable, log_priors
from bayesift.marginal.base import MarginalLikelihood, Models
from bayesift.priors.models import (
    Bernoulli,
    BetaBinomial,
    Candidates,
    ModelPrior,
    Tapered,
    Uniform,
    log_choose,
)

_NO_MASS = -1e10
"""For each step from a size with prior mass: a chain can cross such a size, but never stays."""
_TABLE_CELLS = 20_000_000


@dataclass(frozen=True)
class ModelSpace:
    layout: TermLayout
    prior: ModelPrior
    max_size: int
    effective_n: float  # see `Candidates`

    def __len__(self) -> int:
        return len(self.layout)

    def searched(self) -> "ModelSpace":
        """Without the factors that have no columns, and with much the same prior for the rest."""
        if (layout := self.layout.searched()) is self.layout:
            return self
        probabilities, prior = self.prior.probabilities(self.candidates), self.prior
        if probabilities is not None:
            own = probabilities[self.layout.with_columns].tolist()
            prior = Bernoulli(dict(zip(layout.names, own, strict=True)))
        elif not isinstance(prior, Tapered | Uniform):  # It may not suit fewer terms.
            prior = BetaBinomial() if prior.is_projective(self.candidates) else Tapered()
        return ModelSpace(layout, prior, min(self.max_size, len(layout)), self.effective_n)

    @property
    def is_size_pinned(self) -> bool:
        """Some sizes are ruled out, so that even unrelated terms must change in pairs."""
        return self.max_size < len(self) or bool(self.prior_table.by_size[:, 0].min() < -1e9)

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates(self.layout.names, int((self.layout.stage == 0).sum()), self.effective_n)

    @cached_property
    def prior_table(self) -> PriorTable:
        layout, p = self.layout, len(self)
        pairs = [(child, parent) for child, own in layout.parents.items() for parent in own]
        child, parent = np.array(sorted(pairs), dtype=np.int64).reshape(-1, 2).T.copy()
        parent_counts = np.bincount(child, minlength=p)
        total = np.bincount(layout.stage, minlength=1)
        unconditional = np.bincount(layout.stage[parent_counts == 0], minlength=len(total))
        eligible = np.unique(np.concatenate(list(map(np.arange, unconditional, total + 1))))
        size_row = np.zeros(total.max() + 1, dtype=np.int64)
        size_row[eligible] = np.arange(len(eligible))
        sizes = min(self.max_size, total.max(), _TABLE_CELLS // len(eligible)) + 1
        probabilities = self.prior.probabilities(self.candidates)
        log_out = np.zeros(p) if probabilities is None else np.log1p(-probabilities)
        return PriorTable(
            layout.stage,
            unconditional,
            np.r_[0, np.cumsum(parent_counts)],
            parent,
            np.r_[0, np.cumsum(np.bincount(parent, minlength=p))],
            child[np.argsort(parent, kind="stable")],
            np.zeros(p) if probabilities is None else np.log(probabilities) - log_out,
            log_out,
            size_row,
            np.array([self._by_size(int(e), sizes) for e in eligible]),
            int(self.max_size),
        )

    def _by_size(self, eligible: int, sizes: int) -> Floats:
        possible = np.arange(min(sizes, eligible + 1))
        logs = self.prior.log_prior(self.candidates, eligible, possible)
        allowed = np.flatnonzero(logs > -np.inf)
        if not len(allowed):
            raise BayesiftError("The model prior gives no weight to any size that is allowed.")
        after = allowed[np.minimum(np.searchsorted(allowed, possible), len(allowed) - 1)]
        before = allowed[np.maximum(np.searchsorted(allowed, possible) - 1, 0)]
        steps = np.minimum(np.abs(after - possible), np.abs(possible - before))
        logs = np.where(steps > 0, _NO_MASS * steps, logs)
        return np.pad(logs, (0, sizes - len(logs)), constant_values=BLOCKED)

    @cached_property
    def has_children(self) -> Bools:
        return np.diff(self.prior_table.child_start) > 0

    @property
    def has_gaps(self) -> bool:
        """Do sizes without prior mass cut the space in parts? Under heredity, any might."""
        rows = [np.flatnonzero(row) for row in self.prior_table.by_size > _NO_MASS / 2]
        if self.layout.parents:
            return any(len(sizes) <= sizes[-1] for sizes in rows)
        return any(np.diff(sizes).max(initial=1) > 2 for sizes in rows)

    def stage_counts(self) -> Ints:
        return np.zeros((len(self.prior_table.unconditional), 2), dtype=np.int64)

    def log_priors(self, models: Models) -> Floats:
        """Up to a constant, and -inf where a model is not allowed."""
        logs = np.empty(len(models))
        present = np.zeros(len(self), dtype=bool)
        log_priors(
            self.prior_table, np.ascontiguousarray(models), present, self.stage_counts(), logs
        )
        return np.where(logs > _NO_MASS / 2, logs, -np.inf)

    def log_weights(self, marginal: MarginalLikelihood, models: Models) -> Floats:
        """The log of prior × Bayes factor."""
        logs = self.log_priors(models)
        allowed = logs > -np.inf
        logs[allowed] += marginal.score(models[allowed]).log_bayes_factor
        return logs

    def log_count(self, terms: Ints, max_size: int) -> float:
        """The log of the number of allowed subsets of `terms`; under heredity, an estimate.

        Parents are drawn with a shared uniform probability, and the childless terms are counted.
        """
        parents = self.layout.parents
        terms = terms[np.argsort(self.layout.stage[terms], kind="stable")]
        related = terms[self.has_children[terms] | np.isin(terms, list(parents))]
        trials = 2000 if len(related) else 1
        rng = np.random.default_rng(0)
        rate = (np.arange(trials) + 0.5) / trials
        present: dict[int, Ints] = {}
        offered, taken, free = np.zeros((3, trials), dtype=np.int64)
        for term in related.tolist():
            eligible = np.prod([present[t] for t in parents.get(term, ())], axis=0, dtype=int)
            if self.has_children[term]:
                present[term] = eligible * (rng.random(trials) < rate)
                offered += eligible
                taken += present[term]
            else:
                free += eligible
        free += len(terms) - len(related)
        more = np.arange(min(max_size, free.max(), 1000) + 1)[:, None]
        fits = (more <= free) & (more + taken <= max_size)
        ways = np.where(fits, log_choose(free, np.minimum(more, free)), -np.inf)
        return float(logsumexp(ways - betaln(taken + 1, offered - taken + 1)) - np.log(trials))
