"""The posterior of x'β, a mixture of t distributions, for one x in each lane."""

from typing import NamedTuple

from bayesift.arrays import Floats, Ints
from bayesift.kernels.elementary import BLOCKED, exp, log, log1p
from bayesift.kernels.jit import helper, kernel
from bayesift.kernels.lanes import (
    Lanes,
    Strip,
    absolute,
    any_lane,
    interpolate,
    maximum,
    minimum,
    spread,
    sqrt,
    strip,
    where,
)

OCTAVES = 40
"""The tables of the t distribution reach to |t| = 2**OCTAVES."""
WEIGHT, SHRINKAGE, NOISE, DF, TABLE, LOG_CONSTANT, INFLATION = range(7)
MASS, MEAN, VARIANCE, CDF, LOG_DENSITY = range(5)


class PackedMixture(NamedTuple):
    """The `MixtureBlock`s of a posterior, end to end."""

    base: int  # how many of a fit's columns are not shrunk
    column_start: Ints  # (fits + 1,)
    columns: Ints
    theta: Floats
    root: Floats  # each fit's upper triangle, column by column
    component_start: Ints  # (fits + 1,)
    components: Floats  # (components, 7): WEIGHT ... INFLATION, which is variance over scale²
    draw_start: Ints  # (fits + 1,); a fit that is one normal has none
    draws: Floats  # each of its components' draws, end to end
    resolution: float  # of a quantile, in sds
    tail: Floats  # tables of P(T > |t|) and of the density, by 1 + |t|, from row TABLE on
    density: Floats


class Query(NamedTuple):
    """Arrays of shape (row blocks, ..., LANES). An empty middle axis asks for nothing."""

    x: Floats  # (row blocks, columns, LANES)
    noise: Floats  # (row blocks, LANES): how much of the noise variance is added
    cdf_at: Floats
    density_at: Floats
    probabilities: Floats
    normal_scores: Floats  # of the probabilities, to start from


class Output(NamedTuple):
    """Components in which x'β is exactly 0 are left out. MASS is the weight of the others."""

    statistics: Floats  # (row blocks, 5, LANES): MASS ... LOG_DENSITY
    quantiles: Floats  # (row blocks, probabilities, LANES)
    location: Floats  # (1 or row blocks, components, LANES)
    precision: Floats  # likewise: 1 / scale, or 0
    live: Ints  # the components that matter to any lane
    gathered: Floats  # (most columns of a fit, LANES)


class _Components(NamedTuple):
    """The t distributions of x'β."""

    live: Ints
    location: Strip
    precision: Strip


@kernel
def evaluate(mixture: PackedMixture, query: Query, out: Output) -> None:
    for block in range(len(query.x)):
        parts = _project(mixture, strip(query.x[block]), strip(query.noise)[block], block, out)
        live, location, precision = parts
        mass, mean = spread(1e-300), spread(0.0)
        for c in live:
            weight = where(precision[c] > 0, mixture.components[c, WEIGHT], 0.0)
            mass += weight
            mean += weight * location[c]
        mean /= mass
        between = within = squares = spread(0.0)
        for c in live:
            weight = where(precision[c] > 0, mixture.components[c, WEIGHT], 0.0)
            square = where(precision[c] > 0, weight / (precision[c] * precision[c]), 0.0)
            between += weight * (location[c] - mean) * (location[c] - mean)
            within += square * mixture.components[c, INFLATION]
            squares += square
        statistics = strip(out.statistics[block])
        statistics[MASS] = mass
        statistics[MEAN] = mean
        statistics[VARIANCE] = (between + within) / mass
        if query.cdf_at.shape[1]:
            cdf, _ = _cdf(mixture, parts, strip(query.cdf_at)[block])
            statistics[CDF] = cdf / mass
        if query.density_at.shape[1]:
            statistics[LOG_DENSITY] = _log_density(mixture, parts, strip(query.density_at)[block])
        width = sqrt((between + squares) / mass)
        for i in range(query.probabilities.shape[1]):
            start = mean + width * strip(query.normal_scores[block])[i]
            target = mass * strip(query.probabilities[block])[i]
            strip(out.quantiles[block])[i] = _quantile(mixture, parts, target, start, width)


@helper
def _project(
    mixture: PackedMixture, x: Strip, noise: Lanes, block: int, out: Output
) -> _Components:
    """With v = root'x, the location is v'θ and the scale² is σ² (v'v + noise), shrunk by s."""
    place = block % len(out.location)
    location, precision = strip(out.location[place]), strip(out.precision[place])
    own = strip(out.gathered)
    count = entry = 0
    for fit in range(len(mixture.column_start) - 1):
        first, last = mixture.column_start[fit], mixture.column_start[fit + 1]
        base = base_square = rest = rest_square = spread(0.0)
        for a in range(last - first):
            own[a] = x[mixture.columns[first + a]]
            v = spread(0.0)
            for b in range(a + 1):
                v += mixture.root[entry + b] * own[b]
            entry += a + 1
            if a < mixture.base:
                base += v * mixture.theta[first + a]
                base_square += v * v
            else:
                rest += v * mixture.theta[first + a]
                rest_square += v * v
        matters = any_lane(base_square + rest_square + noise > 0)
        draw = mixture.draw_start[fit]
        for c in range(mixture.component_start[fit], mixture.component_start[fit + 1]):
            s = mixture.components[c, SHRINKAGE]
            variance = (base_square + s * rest_square + noise) * mixture.components[c, NOISE]
            location[c], precision[c] = base + s * rest, 0.0
            if matters:
                if draw < mixture.draw_start[fit + 1]:
                    drawn = location[c]
                    for a in range(last - first):
                        drawn += mixture.draws[draw + a] * own[a]
                    location[c] = drawn
                    draw += last - first
                precision[c] = where(variance > 0, 1 / sqrt(variance), 0.0)
                out.live[count] = c
                count += 1
    return _Components(out.live[:count], location, precision)


@helper
def _cdf(mixture: PackedMixture, parts: _Components, at: Lanes) -> tuple[Lanes, Lanes]:
    live, location, precision = parts
    cdf = density = spread(0.0)
    for c in live:
        t, table = (at - location[c]) * precision[c], mixture.components[c, TABLE]
        z = minimum(1 + absolute(t), 0.999 * 2.0**OCTAVES)
        tail = interpolate(mixture.tail, table, z)
        weight = where(precision[c] > 0, mixture.components[c, WEIGHT], 0.0)
        cdf += weight * where(t < 0, tail, 1 - tail)
        density += weight * precision[c] * interpolate(mixture.density, table, z)
    return cdf, density


@helper
def _quantile(
    mixture: PackedMixture, parts: _Components, target: Lanes, at: Lanes, width: Lanes
) -> Lanes:
    """Newton's method, kept within a bracket. A lane that has arrived stays where it is."""
    low, high = spread(-1e300), spread(1e300)
    moving = reach = width
    for _ in range(200):
        cdf, density = _cdf(mixture, parts, at)
        low, high = where(cdf < target, at, low), where(cdf < target, high, at)
        step = maximum(minimum((target - cdf) / maximum(density, 1e-300), reach), 0 - reach)
        inside = minimum(at + step - low, high - at - step)
        at = where(moving > 0, where(inside < 0, (low + high) / 2, at + step), at)
        # Near the root the error is about the square of the last miss.
        moving = where(absolute(target - cdf) < 1e-5 * minimum(target, 1 - target), 0.0, moving)
        moving = where(high - low < mixture.resolution * width, 0.0, moving)
        if not any_lane(moving > 0):
            break
        reach *= 2
    return at


@helper
def _log_density(mixture: PackedMixture, parts: _Components, at: Lanes) -> Lanes:
    """From the formula, since the tables know only the first 14 decimals of a far tail."""
    peak, density = spread(BLOCKED), spread(1e-300)
    for c in parts.live:
        t, df = (at - parts.location[c]) * parts.precision[c], mixture.components[c, DF]
        own = mixture.components[c, LOG_CONSTANT] - (df + 1) / 2 * log1p(t * t / df)
        higher, weight = maximum(own, peak), mixture.components[c, WEIGHT] * parts.precision[c]
        density = density * exp(peak - higher) + weight * exp(own - higher)
        peak = higher
    return peak + log(density)
