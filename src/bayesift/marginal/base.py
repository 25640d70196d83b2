"""The seam between priors and families on one side, and searches and summaries on the other."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from bayesift.arrays import Floats, Ints, triangular_factor
from bayesift.design.layout import TermLayout
from bayesift.design.partialling import CentredDesign, PartialledDesign
from bayesift.marginal.glm.likelihood import Likelihood, RowDistribution
from bayesift.marginal.hyperparameter import Estimate, Hyperparameter
from bayesift.marginal.least_squares import LeastSquaresProblem
from bayesift.priors.base import Dimensions, Prior

Models = Ints
"""One model in each row: its candidate terms in rising order, and then -1s."""

_CELLS = 2**21  # in one stack of models' columns


def as_models(models: Iterable[Iterable[int]]) -> Models:
    rows = [sorted(model) for model in models]
    width = max([1, *map(len, rows)])
    return np.array([row + [-1] * (width - len(row)) for row in rows], dtype=np.int64).reshape(
        -1, width
    )


def stack_models(parts: Iterable[Models]) -> Models:
    parts = list(parts)
    models = np.full((sum(map(len, parts)), max(part.shape[1] for part in parts)), -1)
    for part, end in zip(parts, np.cumsum([len(part) for part in parts]), strict=True):
        models[end - len(part) : end, : part.shape[1]] = part
    return models[:, : max(1, (models >= 0).sum(axis=1).max(initial=0))]


class Scores(NamedTuple):
    log_bayes_factor: Floats  # -inf for a model with a redundant term or too many columns
    r2: Floats
    fit: Floats  # the x of a g-prior


class MixtureBlock(NamedTuple):
    """Part of a posterior on the coefficients: components that have the same number K of columns.

    A component is β = root (S θ + √(noise S) ε), with ε standard normal or Student's t, and S
    diagonal: 1 for the base columns and `shrinkage` for the others. It is a posterior given one
    model and one value of g or σ². Where no normal will do, a fit has many components instead:
    each adds one of the `draws` to a narrow normal around 0.
    """

    columns: Ints  # (fits, K), the base columns first
    root: Floats  # (fits, K, K), upper triangular
    theta: Floats  # (fits, K)
    fit: Ints  # (components,), in rising order
    weight: Floats  # (components,)
    shrinkage: Floats  # (components,)
    noise: Floats  # (components,): σ², or the square of the t distribution's scale
    df: float
    draws: Floats | None = None  # (components, K), with zeros for a component that is no draw

    @classmethod
    def joined(cls, blocks: Sequence["MixtureBlock"]) -> "MixtureBlock":
        """Of blocks with the same K and df, and with `draws`."""
        starts = np.cumsum([0, *(len(block.columns) for block in blocks)])
        moved = [b._replace(fit=b.fit + start) for b, start in zip(blocks, starts, strict=False)]
        *arrays, df, draws = zip(*moved, strict=True)
        return cls._make([*map(np.concatenate, arrays), df[0], np.concatenate(draws)])

    def with_wider_intercept(self, variance: float) -> "MixtureBlock":
        """With this variance more, in units of the noise, and the same mean."""
        if not variance:
            return self
        root, theta = self.root.copy(), self.theta.copy()
        root[:, 0, 0] = np.hypot(root[:, 0, 0], np.sqrt(variance))
        theta[:, 0] *= self.root[:, 0, 0] / root[:, 0, 0]
        return self._replace(root=root, theta=theta)


class Linearisation(NamedTuple):
    """Of a likelihood that is not normal."""

    likelihood: Likelihood
    base_eta: Floats
    family_at: Callable[[float], RowDistribution] | None = None  # if its dispersion is open


class MarginalLikelihood(ABC):
    """Scores models, and gives the posterior within each."""

    prior: Prior
    layout: TermLayout
    columns: CentredDesign  # says how the coefficients of `blocks` are centred
    partialled: PartialledDesign
    most_columns: int  # that a model may add to the base
    effective_n: float  # how many Gaussian rows the data are worth, for the default model prior
    dimensions: Dimensions  # only under a g-prior
    hyperparameter: "Hyperparameter[MarginalLikelihood] | None" = None
    scores_any_widths = False  # `score_alike` takes columns that are padded with -1
    takes_informed_moves = False  # it has the Laplace fits that `InformedSampler` works on
    least_batch_seconds = 0.004  # of work that makes a call of `score` worth its overhead
    least_residual_df = 3  # with fewer, an information criterion runs to a perfect fit
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def score(self, models: Models) -> Scores:
        scores = np.full((3, len(models)), [[-np.inf], [np.nan], [np.nan]])
        _, redundant = self.layout.aliased(models)
        fit = np.flatnonzero((self.layout.widths_of(models) <= self.most_columns) & ~redundant)
        for rows, columns in self.by_width(models[fit], self.scores_any_widths):
            scores[:, fit[rows]] = self.score_alike(columns)
        return Scores(*scores)

    @abstractmethod
    def score_alike(self, columns: Ints) -> Scores:
        """For models of equal width, each given as the base columns and then its own."""

    @abstractmethod
    def block(self, columns: Ints, weights: Floats, atoms: Floats) -> MixtureBlock:
        """The posterior within models of equal width, each in at most so many components."""

    @abstractmethod
    def log_base_marginal(self) -> float:
        """The log marginal likelihood of the base model, with all constants and `score_offset`."""

    def approximation(self) -> LeastSquaresProblem:
        """A least-squares problem with nearly the same evidence, to guide a search."""
        raise NotImplementedError("This prior is for one model.")

    def surrogate(self, models: Models) -> "MarginalLikelihood | None":
        """If scores are costly, a least-squares one that is close to them around these models."""
        return None

    def linearisation(self) -> Linearisation | None:
        """None for a likelihood that is a least-squares problem as it stands."""
        return None

    def bounds_without(self) -> Floats:
        """By term, a bound on the log Bayes factor of every model that lacks it."""
        return np.full(len(self.layout), np.inf)

    def least_squares(self) -> LeastSquaresProblem | None:
        """The least-squares problem with exactly this evidence, if there is one."""
        return None

    @property
    def is_least_squares_given_hyperparameter(self) -> bool:
        if (parameter := self.hyperparameter) is None:
            return False
        return parameter.given(parameter.start).least_squares() is not None

    def classical(self, models: Models, r2: Floats) -> tuple[Floats, Floats, Floats]:
        """From the r2 of `score`: that of the best fit, its F statistic, and the p value."""
        k = self.layout.widths_of(models)
        df = self.partialled.df - k
        f = r2 / k / np.maximum(1 - r2, 1e-300) * df
        return r2, f, np.asarray(fdtrc(k, df, f))

    def shrinkage(self, columns: Ints) -> float | None:
        """E[g / (1 + g)] in one model, if the prior has a g."""
        return None

    def estimates(self, models: Models, weights: Floats) -> dict[str, Estimate]:
        """Of the parameters that the family left open, averaged over these models."""
        return {}

    def seconds_per_model(self, k: float) -> float:
        """A rough cost of `score` on one core, from operation counts."""
        return 4e-6 + 5e-10 * len(self.columns.y) * (k + len(self.layout.base) + 4) ** 2

    def by_width(self, models: Models, padded: bool = False) -> Iterator[tuple[Ints, Ints]]:
        """Groups of models with equally many columns: their rows in `models`, and the columns.

        If `padded`, widths are mixed, and the narrower models' columns end in -1s.
        """
        layout, k0 = self.layout, len(self.layout.base)
        widths = layout.widths_of(models)
        for width in np.unique(widths)[-1 if padded else 0 :]:
            same = np.flatnonzero((widths == width) | padded)
            step = max(1, _CELLS // (self.stack_height * (width + k0 + 1)))
            for start in range(0, len(same), step):
                bases = layout.bases_of(models[rows := same[start : start + step]])
                columns = np.full((len(rows), k0 + width), -1)
                columns[:, :k0] = layout.base
                columns[:, k0 : k0 + bases.shape[1]] = bases
                yield rows, columns

    @property
    def score_offset(self) -> float:
        """What `score` leaves out of each log Bayes factor: 0, unless it would swamp the digits."""
        return 0.0

    @property
    def origin(self) -> Floats:
        """What `block` leaves out of each coefficient."""
        origin = np.zeros(len(self.columns.centre))
        origin[:1] = self.columns.y_centre
        return origin

    @property
    def stack_height(self) -> int:
        return len(self.columns.y)


def triangles(vectors: CentredDesign, columns: Ints) -> Floats:
    """The QR factor of (columns, y) for each model, of shape (models, K + 1, K + 1)."""
    used, places = np.unique(columns, return_inverse=True)
    both = np.vstack([vectors[used].T, vectors.y])
    places = np.column_stack([places.reshape(columns.shape), np.full(len(columns), len(used))])
    factor = triangular_factor(both[places].transpose(0, 2, 1))
    short = places.shape[1] - factor.shape[1]
    return np.pad(factor, [(0, 0), (0, short), (0, 0)]) if short else factor


def stratify(weights: Floats, atoms: Floats) -> tuple[Ints, Ints, Floats]:
    """Replace each row's distribution by that many of its quantiles, from a scattered start.

    Returns the rows and places of the atoms that remain, and their share of their row.
    """
    # At exactly a half, rounding would decide between two equal weights.
    start = (np.arange(len(weights)) * 0.6180339887498949 + 0.5 + 1e-9) % 1
    cumulative = np.cumsum(weights, axis=1)
    reached = np.floor(cumulative / cumulative[:, -1:] * atoms[:, None] + start[:, None])
    counts = np.diff(reached, axis=1, prepend=0)
    rows, places = np.nonzero(counts)
    return rows, places, counts[rows, places] / atoms[rows]
