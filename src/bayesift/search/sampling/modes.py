"""Look for the separate peaks of a posterior over models, so that chains can jump between them.

Single flips cannot find terms that matter only together, nor a rival set that explains the same
signal. Elimination from a large model finds the first, and banning each chosen term the second.
Where no model can hold all the columns, elimination also starts from promising sets of them.
"""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from bayesift.arrays import Floats, Ints, inverse_of
from bayesift.deadline import seconds_left
from bayesift.design.partialling import project_out
from bayesift.kernels import chain
from bayesift.kernels.elementary import BLOCKED
from bayesift.marginal.curves import read_curve
from bayesift.marginal.least_squares import LeastSquaresProblem
from bayesift.search.sampling.active_set import ActiveSetGram, TablesTooSmall, model_of
from bayesift.search.sampling.neighbours import Neighbourhoods
from bayesift.search.sampling.protocol import Model
from bayesift.search.sampling.relevance import relevant
from bayesift.search.space import ModelSpace

_SHORTLIST = 64
_SURVIVORS = 24
_MOST_BANS = 32
_LARGEST_START = 3000  # columns
_NEIGHBOURHOODS = 24  # that are tried beside each best model
_BETTER = 2.0  # in log weight: enough to look again beside the new best model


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

    def explore(self) -> tuple[dict[Model, float], list[Model]]:
        """Peaks with their log weights, and starts that would lead to them under a like prior.

        The first start is the best peak.
        """
        nothing: Model = frozenset()
        strongest = np.argsort(-self.entry_log_odds(nothing, alone=True), kind="stable")[:10]
        starts = [nothing, self._allowed(strongest), self._eliminate(None)]
        found = dict(self.climb(start) for start in starts)
        leads: list[Model] = []
        if not self._fits_all:
            neighbourhoods = Neighbourhoods(self.problem.partialled, self.layout.columns)
            before = BLOCKED / 2
            while max(found.values()) > before + _BETTER:
                before = max(found.values())
                leads = self._leads(_best(found), neighbourhoods)
                self._follow(leads, found)
        return found, [_best(found), *found, *leads]

    def modes(self, starts: Sequence[Model] = ()) -> list[Model]:
        """Local peaks, with and without bans: the best first. `starts` are from `explore`."""
        found = dict([self.climb(starts[0])]) if starts else self.explore()[0]
        self._follow(starts[1:], found)
        tried: set[int] = set()
        while len(tried) < _MOST_BANS and seconds_left() != 0:
            best = _best(found)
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
            model, log_weight = self._climb_within(gram, model, banned)
            if model == start or gram is self.whole:
                break
        return model, log_weight

    def _climb_within(
        self, gram: ActiveSetGram, model: Model, banned: Collection[int] = ()
    ) -> tuple[Model, float]:
        offsets = np.where(np.isin(gram.terms, list(banned)), BLOCKED, 0)
        # A large start will be pruned, so tables that only just hold it are enough.
        needed = int(self.layout.widths[list(model)].sum() + 2 * self.layout.widths.max())
        if min(needed, self.largest) > len(self.curves.by_size) - 2:
            self.curves = self.problem.curves(min(needed, self.largest))
        while True:
            target, state = gram.start(self.curves, model, offsets)
            log_weight = chain.climb(target, state)
            try:
                return model_of(state), log_weight
            except TablesTooSmall:
                self.grow()

    def _leads(self, best: Model, neighbourhoods: Neighbourhoods) -> list[Model]:
        """Models that are too large, but may hold terms which no climb from the best would add."""
        partialled, columns, owner = self.problem.partialled, self.layout.columns, self.layout.owner
        held = np.flatnonzero(np.isin(owner, list(best)))
        residuals = project_out(np.linalg.qr(partialled[columns[held]])[0], partialled.y)
        sets = [np.r_[held, near] for near in neighbourhoods.best(residuals, _NEIGHBOURHOODS)]
        sets.append(relevant(partialled, columns, held, residuals))
        return [self._allowed(owner[places]) for places in sets]

    def _follow(self, leads: Sequence[Model], found: dict[Model, float]) -> None:
        """Prune each, which takes no pass over the data, and climb on if it is still news."""
        seen = set(found)
        for lead in filter(None, dict.fromkeys(leads)):
            gram = ActiveSetGram(self.problem, self.space, np.array(sorted(lead)))
            pruned, _ = self._climb_within(gram, lead)
            if pruned not in seen and len(pruned ^ _best(found)) > 1:
                found.update([self.climb(pruned)])
            seen.add(pruned)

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

    @property
    def _fits_all(self) -> bool:
        return len(self.layout.columns) <= min(0.9 * self.problem.partialled.df, _LARGEST_START)

    @cached_property
    def _large_model(self) -> tuple[Ints, Floats, Floats, Floats]:
        """All columns if they can be fitted, or else the best alone: places, X'X, X'y, inverse."""
        partialled, columns = self.problem.partialled, self.layout.columns
        lengths = np.sqrt(partialled.squares[columns])
        y_length = np.sqrt(partialled.rss or 1) / self.problem.y_scale
        correlation = self._with_y / self.scale / lengths / y_length
        places = np.arange(len(columns))
        if not self._fits_all:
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


def _best(found: dict[Model, float]) -> Model:
    return max(found, key=found.__getitem__)
