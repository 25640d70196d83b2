"""Where Laplace's normal is a poor posterior, put draws from the real one in its place.

That is so for a cell with few events, a row far out in x, or an outcome that is nearly separated.
Each model keeps the weight that its marginal likelihood gave it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesift.arrays import Bools, Floats, Ints, inverse_of
from bayesift.kernels.derivatives import in_blocks
from bayesift.kernels.expansion import Observations
from bayesift.kernels.hamiltonian import Chains, LooseRows, Targets, run_chains
from bayesift.kernels.laplace import ColumnSet
from bayesift.kernels.normal_fit import (
    ALL,
    QUADRATIC,
    Normals,
    information_parts,
    misfit,
    row_memory,
)
from bayesift.marginal.base import MixtureBlock, stratify
from bayesift.marginal.glm.fitter import Fitter
from bayesift.marginal.glm.jeffreys import Jeffreys
from bayesift.marginal.glm.levels import level_moves
from bayesift.marginal.glm.likelihood import Likelihood, RowDistribution
from bayesift.marginal.glm.open_directions import (
    Components,
    fit_components,
    short_of_perfect,
    transformed,
    weak_prior,
)
from bayesift.marginal.glm.pilot import BaseFit

_ONSET = 1 / 3  # of the relative change in information over one sd: a cell with 9 events has this
_DRAWS = 8192
_DRAWS_FOR_A_COLUMN = 256  # however unlikely it is, for a summary given its inclusion
_MOST_FOR_COLUMNS = 16384
_MOST_ROWS = 2048  # in a chain's likelihood, unless the columns need more
_ROWS_PER_COLUMN = 64
_KERNEL_SD = 0.05  # around a draw: at most this in any row's η, and as a share of the normal's sd
_TRUST = 200  # how many draws Laplace's posterior of g is worth


class GPosterior(NamedTuple):
    """Laplace's, on one grid for models of equal width."""

    log_g: Floats  # (nodes,)
    log_prior: Floats
    probabilities: Floats  # (models, nodes)


class _Drawn(NamedTuple):
    """For some components."""

    place: Ints
    kernel: Floats  # the root of a narrow normal to put around each draw
    is_narrowed: Bools  # the prior is not the one that was asked for
    draws: Floats  # (draws, K), end to end
    penalty: Floats  # (draws,): ½ β'Pβ / g


@dataclass(frozen=True)
class Corrector:
    fitter: Fitter
    for_draws: Fitter  # the same, with the prior rows if it needs them
    jeffreys: Callable[[], Jeffreys | None]  # called only for draws
    base: BaseFit
    real: (
        Likelihood | None
    )  # if the fitter's rows are stand-ins; each model's level will suit these
    tolerance: float

    def block(self, columns: Ints, weights: Floats, g: GPosterior, atoms: Floats) -> MixtureBlock:
        fitter, for_draws, real, tolerance = self.fitter, self.for_draws, self.real, self.tolerance
        model, node, within = stratify(g.probabilities, atoms)
        places = np.arange(len(model))
        parts = fit_components(fitter, places, columns[model], g.log_g[node], tolerance)
        share = np.clip(2 * (self.poorness(parts) - 1), 0, 1)  # It sets in smoothly.
        counts = self.draw_counts(parts.columns, weights[model] * within, share)
        share[counts == 0] = 0
        good, poor = (parts.take(np.flatnonzero(kept)) for kept in (share < 1, share > 0))
        theta = np.einsum(
            "mij,mj->mi", inverse_of(good.root), good.beta + _moves(fitter, real, good)
        )
        pieces = [(good.place, good.root, theta, np.ones_like(good.place), 1 - share[good.place])]
        draws = np.zeros(theta.shape)
        if len(poor.place):
            if for_draws is not fitter:
                poor = fit_components(for_draws, poor.place, poor.columns, poor.log_g, tolerance)
            moves = np.zeros(parts.beta.shape)
            moves[poor.place] = _moves(for_draws, real, poor)
            if prior := self.jeffreys():
                seen, for_draws = real or for_draws.likelihood, prior.fitter
                poor = fit_components(for_draws, poor.place, poor.columns, poor.log_g, tolerance)
                moves[poor.place] += prior.level_moves(
                    seen, poor.columns, poor.beta + moves[poor.place]
                )
            drawn = self._draw_all(for_draws, poor, counts)
            place = drawn.place
            draws = np.concatenate([draws, drawn.draws + moves[np.repeat(place, counts[place])]])
            pieces.append((place, drawn.kernel, 0 * parts.beta[place], counts[place], share[place]))
            # The posterior of g came from rough modes, and from Laplace. Mend both.
            error = parts.log_marginal + g.log_prior[node] - np.log(g.probabilities[model, node])
            error += _missed_mass(
                columns.shape[1] - len(fitter.base), model, node, parts, counts, drawn
            )
            error -= np.bincount(model, within * error)[model]
            within = within * np.exp(share * error.clip(-5, 5))
            within /= np.bincount(model, within)[model]
        place, root, theta, counts, share = map(np.concatenate, zip(*pieces, strict=True))
        fit, own = np.repeat(np.arange(len(place)), counts), parts.columns[place]
        weight, ones = (
            (weights[model[place]] * within[place] * share / counts)[fit],
            np.ones(len(fit)),
        )
        scale = fitter.likelihood.scale[own]
        root, draws = root / scale[:, :, None], draws / scale[fit]
        return MixtureBlock(own, root, theta, fit, weight, ones, ones, np.inf, draws)

    def poorness(self, parts: Components) -> Floats:
        """Of each normal. Up to 1 it is good, and from 1.5 it is replaced."""
        fitter, family = self.for_draws, self.for_draws.likelihood.family
        change, poorness = np.zeros(parts.root.shape), np.zeros(len(parts.root))
        if not family.has_edge:  # The data then bound every effect on both sides.
            return poorness
        data, small = fitter.observations(), _harmless_sd(family) ** 2
        for some, columns, places in fitter.batches(parts.columns, 0, len(parts.columns)):
            normals = Normals(places, parts.beta[some], parts.root[some])
            memory = row_memory(columns.X.shape[1], places.shape[1])
            misfit(columns.X, data, normals, small, memory, change[some], poorness[some])
        return np.maximum(poorness, largest_change(transformed(change, parts.root)))

    def draw_counts(self, columns: Ints, weights: Floats, share: Floats) -> Ints:
        return np.asarray(np.rint(wanted_draws(columns, weights, share)).clip(1), dtype=np.int64)

    def most_rows(self, rows: int, size: int) -> int:
        """That a chain keeps in its likelihood."""
        return min(max(_MOST_ROWS, _ROWS_PER_COLUMN * size), rows)

    def targets(
        self, fitter: Fitter, columns: ColumnSet, normals: Normals, prior: Floats, pull: Floats
    ) -> tuple[Targets, Floats]:
        """From the prior's precision and gradient, in coordinates that whiten the normals.

        Also returns the precision that was added to it.
        """
        data, (count, size) = fitter.observations(), normals.models.shape
        small = 0.02**2 if self.most_rows(len(data.y), size) == len(data.y) else 0.2**2
        information, memory = np.empty((count, 4, size, size)), row_memory(len(data.y), size)
        information_parts(columns.X, data, normals, small, memory, information)
        information = transformed(information, normals.root[:, None])
        extra, extra_pull = weak_prior(prior, pull, information)
        whole, quadratic = (prior + extra + information[:, part] for part in (ALL, QUADRATIC))
        return whitened_targets(normals.root, whole, quadratic, extra_pull, small), extra

    def _draw_all(self, fitter: Fitter, poor: Components, counts: Ints) -> _Drawn:
        rng, groups = np.random.default_rng(poor.columns.shape[1]), []
        for parts, is_lowered in short_of_perfect(fitter, self.base, poor, self.tolerance):
            if len(parts.place):
                for some, columns, places in fitter.batches(parts.columns, 0, len(parts.place)):
                    own = parts.take(some)._replace(columns=places)
                    drawn = self._draw(fitter, columns, own, counts[own.place], rng)
                    drawn.is_narrowed[:] |= is_lowered
                    groups.append(drawn)
        return _Drawn._make(map(np.concatenate, zip(*groups, strict=True)))

    def _draw(
        self,
        fitter: Fitter,
        columns: ColumnSet,
        parts: Components,
        counts: Ints,
        rng: np.random.Generator,
    ) -> _Drawn:
        """The components' `columns` are places in the column set."""
        models, root, k0 = parts.columns, parts.root, columns.base
        prior, mean = (
            columns.precision[models[:, :, None], models[:, None, :]],
            columns.mean[models],
        )
        prior[:, k0:] *= np.exp(-parts.log_g)[:, None, None]
        pull = np.einsum("mij,mi->mj", root, np.einsum("mij,mj->mi", prior, mean - parts.beta))
        normals = Normals(models, parts.beta, root)
        targets, extra = self.targets(fitter, columns, normals, transformed(prior, root), pull)
        z = self._run(fitter.observations(), columns.X, normals, targets, counts, rng)
        draws = [beta + own @ r.T for beta, own, r in zip(parts.beta, z, targets.root, strict=True)]
        penalties = [
            (own[:, k0:] @ precision[k0:, k0:] * own[:, k0:]).sum(axis=1) / 2
            for own, precision in zip(draws, prior, strict=True)
        ]
        reach = np.einsum("mi,mij->mj", columns.reach[models], np.abs(targets.root))
        widest = np.linalg.norm(reach, axis=1)  # bounds the sd of every row's η
        kernel = targets.root * (_KERNEL_SD / np.maximum(widest, 1))[:, None, None]
        is_narrowed = np.trace(extra, axis1=1, axis2=2) > 1e-3
        return _Drawn(parts.place, kernel, is_narrowed, *map(np.concatenate, (draws, penalties)))

    def _run(
        self,
        data: Observations,
        X: Floats,
        normals: Normals,
        targets: Targets,
        counts: Ints,
        rng: np.random.Generator,
    ) -> list[Floats]:
        """Each chain's draws, in the coordinates of its target."""
        size, warm_up = normals.models.shape[1], 6 + np.minimum(counts // 4, 100)
        edges = np.r_[0, np.cumsum(warm_up + counts)]
        uniforms, momenta = rng.random((edges[-1], 3)), rng.standard_normal((edges[-1], size))
        chains, most = Chains(edges, warm_up, uniforms, momenta), self.most_rows(len(data.y), size)
        room = min(2 * most, len(data.y))
        y, trials, weights, offset = in_blocks(np.ones((4, room)))
        kept = data._replace(y=y, trials=trials, weights=weights, offset=offset)
        U = in_blocks(np.zeros((size, room)))
        loose = LooseRows(most, np.arange(size), U, kept, np.zeros((4, size)))
        run_chains(X, data, normals, targets, chains, row_memory(len(data.y), size), loose)
        return [chains.z[end - count : end] for end, count in zip(edges[1:], counts, strict=True)]


def largest_change(change: Floats) -> Floats:
    """From the relative changes in information over one sd to the poorness of their normals."""
    poorness = np.zeros(len(change))
    doubtful = np.linalg.norm(change, axis=(1, 2)) > _ONSET  # No eigenvalue exceeds the norm.
    poorness[doubtful] = np.linalg.eigvalsh(change[doubtful]).max(axis=1, initial=0) / _ONSET
    return poorness


def wanted_draws(columns: Ints, weights: Floats, share: Floats) -> Floats:
    column_weight = np.bincount(columns.ravel(), np.repeat(weights, columns.shape[1]))
    rarest = column_weight[columns].min(axis=1, initial=np.inf)
    given_rarest = share * weights / np.maximum(rarest, 1e-300)
    per_column = min(_DRAWS_FOR_A_COLUMN, _MOST_FOR_COLUMNS / max(given_rarest.sum(), 1))
    return np.asarray(np.maximum(_DRAWS * share * weights, per_column * given_rarest))


def whitened_targets(
    root: Floats, whole: Floats, quadratic: Floats, linear: Floats, small: float
) -> Targets:
    """`whole` is the posterior's curvature, and `quadratic` that which no loose row gives."""
    factor = np.linalg.cholesky(whole + 1e-3 * np.eye(whole.shape[1]))
    whiten = np.triu(inverse_of(np.asarray(factor, dtype=float).transpose(0, 2, 1)))
    linear = np.einsum("mij,mi->mj", whiten, linear)
    return Targets(root @ whiten, transformed(quadratic, whiten), linear, small)


def _moves(fitter: Fitter, real: Likelihood | None, parts: Components) -> Floats:
    if real is None or not parts.beta.size:
        return np.zeros(parts.beta.shape)
    return level_moves(real, fitter.likelihood, len(fitter.base), parts.columns, parts.beta)


def _harmless_sd(family: RowDistribution) -> float:
    """Of η: over it, the information of no row changes by as much as the onset."""
    eta, y = np.linspace(-4, 4, 33), np.array([[0.0], [1.0]])
    information = family.derivatives(y, np.ones(1), eta, family.log_dispersion)[2]
    slopes = np.diff(np.log(np.maximum(information, 1e-300))) / (eta[1] - eta[0])
    return float(np.arcsinh(_ONSET) / max(np.abs(slopes).max(), 1))


def _missed_mass(
    k: int, model: Ints, node: Ints, parts: Components, counts: Ints, drawn: _Drawn
) -> Floats:
    """Its log, up to a constant for each model: Laplace misses more, the larger g is.

    The marginal likelihood at one node over that at the next is the mean, over the draws at the
    next, of the ratio of the two priors. Its gap from Laplace's is pooled over the whole block.
    """
    is_narrowed = np.zeros(len(model), dtype=bool)
    is_narrowed[drawn.place] = drawn.is_narrowed
    usable = ~is_narrowed & np.r_[False, (np.diff(model) == 0) & (np.diff(node) == 1)]
    place = np.repeat(drawn.place, counts[drawn.place])
    penalty, at = drawn.penalty[usable[place]], place[usable[place]]
    step = parts.log_g[at] - parts.log_g[at - 1]
    laplace = parts.log_marginal[at - 1] - parts.log_marginal[at]
    gaps = np.exp(np.minimum(k * step / 2 - penalty * np.expm1(step) - laplace, 5))
    slope = -np.log((gaps.sum() + _TRUST) / (len(gaps) + _TRUST))
    last = np.zeros(model.max() + 1, dtype=np.int64)  # Beyond it, the draws cannot tell.
    np.maximum.at(last, model[~is_narrowed], node[~is_narrowed])
    return np.asarray(slope * np.minimum(node, last[model]))
