"""Look for the separate peaks of a posterior over models, so that chains can jump between them.

Single flips cannot find terms that matter only together, nor a rival set that explains the same
signal. Elimination from a large model finds the first, and banning each chosen term the second.
"""

from collections.abc import Collection
from functools import cached_property

import numpy as np

from bayesift.arrays import Floats, Ints, inverse_of
from bayesift.kernels import chain
from bayesift.kernels.elementary import BLOCKED
from bayesift.marginal.curves import read_curve
from bayesift.marginal.least_squares import LeastSquaresProblem
from bayesift.search.sampling.active_set import ActiveSetGram, TablesTooSmall, model_of
from bayesift.search.sampling.protocol import Model
from bayesift.search.space import ModelSpace

_SHORTLIST = 64
_SURVIVORS = 24
_MOST_BANS = 32
_LARGEST_START = 3000  # columns


class ModeFinder:
    def __init__(self, problem: LeastSquaresProblem, space: ModelSpace) -> None:
        self.problem, self.space, self.layout = problem, space, space.layout
        self.largest = int(min(problem.most_columns, len(self.layout.columns)))
        self.curves = problem.curves(min(self.largest, 40 + 2 * int(self.layout.widths.max())))
        self.scale = problem.scale[self.layout.columns]
        self.whole = ActiveSetGram.of_all(problem, space)
        self.rows: dict[int, Floats] = {}

    def grow(self) -> None:
        self.curves = self.problem.curves(min(self.largest, 2 * len(self.curves.by_size)))

    def modes(self) -> list[Model]:
        """Local peaks, with and without bans: the best first."""
        nothing: Model = frozenset()
        strongest = np.argsort(-self.entry_log_odds(nothing, alone=True), kind="stable")[:10]
        starts = [nothing, self._allowed(strongest), self._eliminate(None)]
        found = dict(self.climb(start) for start in starts)
        tried: set[int] = set()
        while len(tried) < _MOST_BANS:
            best = max(found, key=found.__getitem__)
            if not (untried := best - tried):
                break
            tried.add(ban := min(untried))
            banned = {ban, *(child for child in best if ban in self.layout.with_parents([child]))}
            for start in best, self._eliminate(ban):
                peak, log_weight = self.climb(start, banned)
                found.update([(peak, log_weight), self.climb(peak)])
        allowed = [model for model in found if found[model] > BLOCKED / 2]
        return sorted(allowed, key=lambda model: (-found[model], sorted(model)))

    def climb(self, model: Model, banned: Collection[int] = ()) -> tuple[Model, float]:
        """Among many terms, climb on a short list, and draw up a new one until nothing changes."""
        model = frozenset(t for t in model if self.layout.with_parents([t]).isdisjoint(banned))
        for _ in range(100):
            start = model
            gram = self.whole or self._shortlist(model)
            offsets = np.where(np.isin(gram.terms, list(banned)), BLOCKED, 0)
            target, state = gram.start(self.curves, model, offsets)
            log_weight = chain.climb(target, state)
            try:
                model = model_of(state)
            except TablesTooSmall:
                self.grow()
                continue
            if model == start or gram is self.whole:
                break
        return model, log_weight

    def _shortlist(self, model: Model) -> ActiveSetGram:
        more = min(_SHORTLIST + len(model) // 2, len(self.space) - 1)
        best = np.argpartition(-self.entry_log_odds(model), more)[:more]
        terms = self.layout.with_parents([*model, *best])
        return ActiveSetGram(self.problem, self.space, np.array(sorted(terms)))

    def entry_log_odds(self, model: Model, alone: bool = False) -> Floats:
        """Roughly, the log odds of adding each term to a model; -inf for those that are in.

        A term's missing parents count against it, unless it is taken `alone`.
        """
        problem, layout, prior = self.problem, self.layout, self.space.prior_table
        held = np.flatnonzero(np.isin(self.layout.owner, list(model)))
        ridge = 1.0 if self.curves.penalised else 1e-13
        rows, with_y = self._rows(held), self._with_y
        factor = np.linalg.cholesky(rows[:, held] + (ridge + 1e-10) * np.eye(len(held)))
        along = np.linalg.inv(factor) @ rows
        along_y = np.linalg.solve(factor, with_y[held])
        pivots = problem.partialled.squares[layout.columns] * self.scale**2 + ridge
        pivots = np.maximum(pivots - np.einsum("ij,ij->j", along, along), 1e-9)
        r = max(1 - along_y @ along_y, 1e-15)
        gains = np.add.reduceat((with_y - along_y @ along) ** 2 / pivots, layout.edges[:-1])
        x = 1 / np.maximum(r - gains, 1e-4 * r) - 1
        log_fit = read_curve(self.curves, len(held), np.array([1 / r - 1]))
        odds = problem.log_factor + prior.log_odds - log_fit
        odds += read_curve(self.curves, len(held) + layout.widths, x)
        if self.curves.penalised:
            odds -= np.add.reduceat(np.log(pivots), layout.edges[:-1]) / 2
        by_size = prior.by_size[prior.size_row[prior.unconditional[0]]]
        odds += np.clip(np.diff(by_size[len(model) : len(model) + 2]).sum(), -100, 100)
        odds[list(model)] = 0
        if not alone:
            child = np.repeat(np.arange(len(layout)), np.diff(prior.parent_start))
            odds += np.bincount(child, np.minimum(odds[prior.parents], 0), len(layout))
        odds[list(model)] = -np.inf
        return np.asarray(odds)

    @cached_property
    def _with_y(self) -> Floats:
        partialled = self.problem.partialled
        products = partialled.inner(partialled.y[:, None])[0, self.layout.columns]
        return np.asarray(products * self.scale / self.problem.y_scale)

    def _rows(self, places: Ints) -> Floats:
        """Rows of the Gram matrix. Each costs a pass over the data, so they are kept."""
        partialled, columns = self.problem.partialled, self.layout.columns
        if new := [place for place in places.tolist() if place not in self.rows]:
            rows = partialled.inner(partialled[columns[new]] * self.scale[new])[:, columns]
            self.rows.update(zip(new, rows * self.scale, strict=True))
        return np.array([self.rows[place] for place in places.tolist()]).reshape(-1, len(columns))

    @cached_property
    def _large_model(self) -> tuple[Ints, Floats, Floats, Floats]:
        """All columns if they can be fitted, or else the best alone: places, X'X, X'y, inverse."""
        partialled, columns = self.problem.partialled, self.layout.columns
        lengths = np.sqrt(partialled.squares[columns])
        y_length = np.sqrt(partialled.rss or 1) / self.problem.y_scale
        correlation = self._with_y / self.scale / lengths / y_length
        places = np.arange(len(columns))
        if len(columns) > min(0.9 * partialled.df, _LARGEST_START):
            most = np.clip(partialled.df // 2, 1, 300)
            places = np.argsort(-np.abs(correlation), kind="stable")[:most]
        unit = partialled[columns[places]] / lengths[places]
        gram = unit.T @ unit + 1e-10 * np.eye(len(places))
        return places, gram, correlation[places], inverse_of(gram)

    def _eliminate(self, ban: int | None) -> Model:
        """Halve the large model again and again, by t statistics; the climb does the fine work."""
        places, gram, with_y, inverse = self._large_model
        kept, beta, variance = np.arange(len(places)), inverse @ with_y, np.diag(inverse)
        if (out := self.layout.owner[places] == ban).any():
            transfer = np.linalg.solve(inverse[np.ix_(out, out)], inverse[out])
            beta = beta - beta[out] @ transfer
            variance = variance - (inverse[out] * transfer).sum(axis=0)
            kept, beta, variance = kept[~out], beta[~out], variance[~out]
        while True:
            df = max(1, self.problem.partialled.df - len(kept))
            noise = max(1 - float(beta @ with_y[kept]), 1e-12) / df
            squares = beta**2 / np.maximum(variance, 1e-300) / noise
            size = max(_SURVIVORS, len(kept) // 2, int((squares > 16).sum()))
            ranked = kept[np.argsort(-squares, kind="stable")]
            if size >= 0.9 * len(kept):
                return self._allowed(self.layout.owner[places[ranked]])
            kept = ranked[:size]
            inverse = inverse_of(gram[np.ix_(kept, kept)])
            beta, variance = inverse @ with_y[kept], np.diag(inverse)

    def _allowed(self, terms: Ints) -> Model:
        """The first of these terms, with their parents, as far as the limits on size allow."""
        model: set[int] = set()
        most = min(self.problem.most_columns, self.problem.partialled.df // 2)
        for term in terms.tolist():
            larger = model | self.layout.with_parents([term])
            columns = self.layout.widths[list(larger)].sum()
            if len(larger) <= self.space.max_size and columns <= most:
                model = larger
        return frozenset(model)
