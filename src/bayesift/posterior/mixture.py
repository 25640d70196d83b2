"""A posterior on the coefficients as a finite mixture, and the distributions of x'β under it."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, ndtri, stdtr

from bayesift.arrays import Bools, Floats, Ints, chunks_of
from bayesift.design.rows import Rows
from bayesift.design.source import Matrix, dense
from bayesift.kernels import mixture as kernel
from bayesift.kernels.lanes import LANES, scratch, whole_lanes
from bayesift.kernels.tables import PANELS, sample_points, tabulate
from bayesift.marginal.base import MarginalLikelihood, MixtureBlock, Models
from bayesift.marginal.least_squares import ExactMoments
from bayesift.parallel import Workers
from bayesift.posterior.background import Background

_ATOMS = 4096  # components that the values of g or σ² add to those of the models
_NORMAL_DF = 1e15
_QUARTILES = np.array([0.25, 0.75])


class Linear(NamedTuple):
    """For each x, the distribution of x'β given that it is not exactly 0, which has `mass`."""

    mass: Floats
    mean: Floats
    variance: Floats
    cdf: Floats
    log_density: Floats
    quantiles: Floats  # (rows, probabilities)
    locations: Floats  # (rows, components), if asked for
    scales: Floats


@dataclass(frozen=True)
class Mixture:
    """The blocks describe coefficients w of the centred columns: η = x'origin + (x − centre)'w."""

    blocks: tuple[MixtureBlock, ...]
    base: int  # columns that come first in every block
    centre: Floats  # by coefficient
    origin: Floats
    exact: ExactMoments | None = None
    background: Background | None = None  # a further part of η, which these methods leave out

    @classmethod
    def of(
        cls,
        marginal: MarginalLikelihood,
        models: Models,
        weights: Floats,
        workers: Workers,
        exact: ExactMoments | None = None,
    ) -> "Mixture":
        atoms = np.ceil(weights * (_ATOMS if len(models) > 1 else 2.0**40))
        jobs = ((own, weights[rows], atoms[rows]) for rows, own in marginal.by_width(models))
        blocks = tuple(workers.map(lambda _, job: marginal.block(*job), None, jobs))
        base, centre = len(marginal.layout.base), marginal.columns.centre
        return cls(blocks, base, centre, marginal.origin, exact)

    def centred(self, rows: Rows, intercept: bool) -> Rows:
        """With X over the `used` columns, and with all of η that is certain in the offset."""
        own = self.used - intercept
        X = np.ones((len(rows), len(own)))
        X[:, own >= 0] = dense(rows.X[:, own[own >= 0]])
        offset = rows.offset + X @ self.origin[self.used]
        return replace(rows, X=X - self.centre[self.used], offset=offset)

    @cached_property
    def used(self) -> Ints:
        """The coefficients that are not always zero."""
        exact = [] if self.exact is None else [self.exact.columns]
        return np.unique(
            np.concatenate([*(block.columns.ravel() for block in self.blocks), *exact])
        )

    @cached_property
    def weights(self) -> Floats:
        return np.concatenate([block.weight for block in self.blocks])

    @property
    def column_mass(self) -> Floats:
        """By coefficient, the weight of the components that hold it."""
        mass = np.zeros(len(self.centre))
        for block in self.blocks:
            by_fit = np.bincount(block.fit, block.weight, len(block.columns))
            np.add.at(mass, block.columns, by_fit[:, None])
        return mass

    @cached_property
    def is_draw(self) -> Bools:
        """By component."""
        return np.concatenate([_is_draw(block) for block in self.blocks])

    @property
    def noise(self) -> float:
        """The typical noise variance, which is 1 for a family that has none."""
        return sum(float(block.weight @ block.noise) for block in self.blocks)

    @property
    def least_df(self) -> float:
        return min(block.df for block in self.blocks)

    @cached_property
    def mean(self) -> Floats:
        """E[w], by coefficient."""
        mean = np.zeros(len(self.centre))
        if self.exact is not None:
            mean[self.exact.columns] = self.exact.mean
            return mean
        for block in self.blocks:
            masses = (
                np.bincount(block.fit, w, len(block.columns))
                for w in (block.weight, block.weight * block.shrinkage)
            )
            theta = block.theta * np.where(
                self._in_base(block), *(mass[:, None] for mass in masses)
            )
            np.add.at(mean, block.columns, np.einsum("mij,mj->mi", block.root, theta))
            if block.draws is not None:
                np.add.at(mean, block.columns[block.fit], block.weight[:, None] * block.draws)
        return mean

    def _in_base(self, block: MixtureBlock) -> Bools:
        return np.arange(block.columns.shape[1]) < self.base

    def exact_variance(self, x: Floats, noise: Floats | float = 0) -> Floats:
        """Of x'w plus so much noise, for x over `used`. NaN if unknown or lost to rounding."""
        if self.exact is None:
            return np.full(len(x), np.nan)
        _, mean, second, noise_variance = self.exact
        x = x[:, np.searchsorted(self.used, self.exact.columns)]
        variance = np.einsum("ij,ij->i", x @ (second - np.outer(mean, mean)), x)
        size = (np.abs(x) @ np.sqrt(np.abs(np.diag(second)))) ** 2
        return np.where(variance > 1e-9 * size, variance + noise * noise_variance, np.nan)

    def through(self, row: Floats) -> "Mixture":
        """With the intercept moved, so that the mean of η at these columns is the last value."""
        x, origin = row[:-1], self.origin.copy()
        origin[0] += row[-1] - x @ self.origin - (x - self.centre) @ self.mean
        if self.background is not None:
            origin[0] -= x @ self.background.coefficients
        return replace(self, origin=origin)

    def widened(self, variance: float) -> "Mixture":
        """With so much more variance in the intercept alone, in units of the noise."""
        if not variance:
            return self
        blocks = []
        for block in self.blocks:
            root, theta = block.root.copy(), block.theta.copy()
            stretch = np.sqrt(1 + variance / root[:, 0, 0] ** 2)
            root[:, 0, 0] *= stretch
            theta[:, 0] /= stretch
            blocks.append(block._replace(root=root, theta=theta))
        return replace(self, blocks=tuple(blocks), exact=None)

    def thinned(self, components: int) -> "Mixture":
        return self.reweighted(*thin(self.weights, components))

    def reweighted(self, kept: Ints, weights: Floats) -> "Mixture":
        """Of these components alone."""
        new = np.zeros(len(self.weights))
        new[kept] = weights
        blocks, ends = [], np.cumsum([len(block.fit) for block in self.blocks])
        for block, own in zip(self.blocks, np.split(new, ends[:-1]), strict=True):
            if (live := own > 0).any():
                fits, fit = np.unique(block.fit[live], return_inverse=True)
                per_fit = block.columns[fits], block.root[fits], block.theta[fits]
                per_component = own[live], block.shrinkage[live], block.noise[live]
                draws = None if block.draws is None else block.draws[live]
                blocks.append(MixtureBlock(*per_fit, fit, *per_component, block.df, draws))
        thinner = replace(self, blocks=tuple(blocks))
        vars(thinner)["used"] = self.used
        return thinner

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        """w over `used`, of shape (n, used)."""
        picks = rng.choice(len(self.weights), n, p=self.weights / self.weights.sum())
        return self.draw_from(picks, rng)

    def draw_from(self, picks: Ints, rng: np.random.Generator) -> Floats:
        """One draw from each of these components."""
        draws, start = np.zeros((len(picks), len(self.used))), 0
        for block in self.blocks:
            size, df = block.columns.shape[1], min(block.df, _NORMAL_DF)
            rows = np.flatnonzero((picks >= start) & (picks < start + len(block.fit)))
            for part in chunks_of(rows, size**2):
                own = picks[part] - start
                fit = block.fit[own]
                s = np.where(self._in_base(block), 1, block.shrinkage[own, None])
                noise = block.noise[own] * df / rng.chisquare(df, len(own))
                errors = np.sqrt(s * noise[:, None]) * rng.standard_normal(s.shape)
                values = np.einsum("mij,mj->mi", block.root[fit], s * block.theta[fit] + errors)
                if block.draws is not None:
                    values += block.draws[own]
                draws[part[:, None], np.searchsorted(self.used, block.columns[fit])] = values
            start += len(block.fit)
        return draws

    def linear(
        self,
        x: Matrix,
        noise: Floats | float = 0,
        probabilities: Floats | None = None,
        cdf_at: Floats | float | None = None,
        density_at: Floats | None = None,
        components: bool = False,
    ) -> Linear:
        """The distributions of x'w, for x of shape (rows, used), with so much noise variance."""
        rows, blocks = len(x), whole_lanes(len(x))

        def in_lanes(values: Floats | float | None, width: int = 1) -> Floats:
            lanes = scratch(blocks, 0 if values is None else width)
            if values is not None:
                full = np.broadcast_to(
                    np.reshape(values, (-1, width)) if width else 0.0, (rows, width)
                )
                padded = (
                    np.pad(full, [(0, blocks * LANES - rows), (0, 0)], mode="edge")
                    if width
                    else full
                )
                lanes[:] = padded.reshape(blocks, LANES, width).transpose(0, 2, 1)
            return lanes

        wanted = 0 if probabilities is None else np.shape(probabilities)[-1]
        question = kernel.Query(
            in_lanes(dense(x), len(self.used)),
            in_lanes(noise)[:, 0],
            in_lanes(cdf_at),
            in_lanes(density_at),
            in_lanes(probabilities, wanted),
            in_lanes(None if probabilities is None else ndtri(probabilities), wanted),
        )
        count, widest = len(self.weights), max(block.columns.shape[1] for block in self.blocks)
        out = kernel.Output(
            scratch(blocks, 5),
            scratch(blocks, wanted),
            location=scratch(blocks if components else 1, count),
            precision=scratch(blocks if components else 1, count),
            live=np.zeros(count, dtype=np.int64),
            gathered=scratch(widest),
        )
        kernel.evaluate(self._packed, question, out)

        def by_row(lanes: Floats) -> Floats:
            return lanes.transpose(0, 2, 1).reshape(len(lanes) * LANES, lanes.shape[1])[:rows]

        mass, mean, variance, cdf, log_density = by_row(out.statistics).T
        variance = variance if self.least_df > 2 else np.where(mass > 1e-299, np.inf, 0)
        locations, precisions = (
            by_row(a if components else a[:, :0]) for a in (out.location, out.precision)
        )
        scales = np.divide(1, precisions, out=np.zeros(precisions.shape), where=precisions > 0)
        # A spike that is only rounding would swamp the variance of a very sharp estimate.
        mass = np.where(mass > 1 - 1e-13, 1, np.where(mass > 1e-299, mass, 0))
        return Linear(
            mass,
            mean,
            variance,
            np.clip(cdf, 0, 1),
            log_density,
            by_row(out.quantiles),
            locations,
            scales,
        )

    def density(self, x: Floats, grid: Floats, noise: float = 0) -> Floats:
        """Of x'w where it is not 0, up to a factor, on an even grid that spans its bulk."""
        if not self.is_draw.any():
            logs = self.linear(np.tile(x, (len(grid), 1)), noise, density_at=grid).log_density
            return np.asarray(np.exp(logs - logs.max()))
        # Draws are spikes, so their histogram is smoothed.
        step, [(low, high)] = grid[1] - grid[0], self.linear(x[None], 0, _QUARTILES).quantiles
        edges = np.append(grid, grid[-1] + step) - step / 2
        masses = np.diff(self.linear(np.tile(x, (len(edges), 1)), cdf_at=edges).cdf)
        width = max((high - low) / 7, step)
        return np.asarray(np.exp(-(((grid[:, None] - grid) / width) ** 2) / 2) @ masses.clip(0))

    @cached_property
    def _packed(self) -> kernel.PackedMixture:
        blocks = self.blocks
        dfs = sorted({min(block.df, _NORMAL_DF) for block in blocks})
        components, roots, draws, drawn = [], [], [np.empty(0)], []
        for block in blocks:
            df, (column, row) = min(block.df, _NORMAL_DF), np.tril_indices(block.columns.shape[1])
            shared = (
                df,
                dfs.index(df) * kernel.OCTAVES * PANELS,
                _log_constant(df),
                df / max(df - 2, 1e-9),
            )
            own = np.broadcast_arrays(block.weight, block.shrinkage, block.noise, *shared)
            components.append(np.column_stack(own))
            roots.append(block.root[:, row, column].ravel())
            is_draw, size = _is_draw(block), block.columns.shape[1]
            drawn.append(size * np.bincount(block.fit[is_draw], minlength=len(block.columns)))
            if block.draws is not None:
                draws.append(block.draws[is_draw].ravel())
        sizes = [np.full(len(block.columns), block.columns.shape[1]) for block in blocks]
        counts = [np.bincount(block.fit, minlength=len(block.columns)) for block in blocks]
        tail, density = np.concatenate([_t_tables(df) for df in dfs], axis=1)
        return kernel.PackedMixture(
            self.base,
            np.r_[0, np.cumsum(np.concatenate(sizes))],
            np.searchsorted(self.used, np.concatenate([block.columns.ravel() for block in blocks])),
            np.concatenate([block.theta.ravel() for block in blocks]),
            np.concatenate(roots),
            np.r_[0, np.cumsum(np.concatenate(counts))],
            np.concatenate(components),
            np.r_[0, np.cumsum(np.concatenate(drawn))],
            np.concatenate(draws),
            1e-5 if self.is_draw.any() else 1e-12,
            tail,
            density,
        )


def thin(weights: Floats, size: int) -> tuple[Ints, Floats]:
    """At most `size` places, and new weights that give the same sums on average.

    The heavy keep their weights, and the light are sampled systematically.
    """
    if np.count_nonzero(weights) <= size:
        return np.flatnonzero(weights), weights[weights > 0]
    descending = np.sort(weights)[::-1]
    bars = np.cumsum(descending[::-1])[::-1][:size] / np.arange(size, 0, -1)
    bar = bars[np.argmax(descending[:size] <= bars)]
    light = np.where(weights < bar, weights / bar, 0)
    kept = np.flatnonzero(
        (weights >= bar) | (np.diff(np.floor(np.cumsum(light) + 0.5), prepend=0) > 0)
    )
    new = np.maximum(weights[kept], bar)
    return kept, new / new.sum()


def _is_draw(block: MixtureBlock) -> Bools:
    if block.draws is None:
        return np.zeros(len(block.fit), dtype=bool)
    return np.asarray(block.draws.any(axis=1))


def _log_constant(df: float) -> float:
    return float(-betaln(0.5, df / 2) - np.log(df) / 2)


@lru_cache(maxsize=128)
def _t_tables(df: float) -> Floats:
    t = sample_points(0, kernel.OCTAVES) - 1
    density = np.exp(np.maximum(_log_constant(df) - (df + 1) / 2 * np.log1p(t**2 / df), -300))
    return np.stack([tabulate(np.maximum(stdtr(df, -t), 1e-130)), tabulate(density)])
