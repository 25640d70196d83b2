"""Robust errors for a generalised linear model whose rows come in clusters."""

from dataclasses import replace

import numpy as np

from bayesift.arrays import Floats
from bayesift.design.adjustment import Adjustment
from bayesift.marginal.clustered_sandwich import ClusteredSandwich
from bayesift.marginal.clusters import ClusteredScores
from bayesift.marginal.glm.sandwich import GLMSandwich


class ClusteredGLMSandwich(ClusteredSandwich, GLMSandwich):
    least_floor = GLMSandwich.family_floor

    def decorrelated(self, scores: ClusteredScores, factor: float) -> Adjustment:
        """Shrink each cluster's means of the columns, and its total score by as much.

        Near the reference, that is the quasi-likelihood of exchangeable rows. The intercept's
        column must stay a constant, so the variance that it lacks is added afterwards.
        """
        fit, clusters, scale = self.reference, self.clusters, np.sqrt(scores.mean_shares)
        weights = fit.information * scale[clusters.codes] * self.columns.intercept

        def shrunk(values: Floats) -> Floats:
            centre = weights @ values / max(weights.sum(), 1e-300)
            return centre + clusters.with_means_scaled(values - centre, fit.information, scale)

        levels = self._levels(scale * clusters.sums(fit.score))
        offset = self.rows.offset + levels[clusters.codes] + fit.eta - shrunk(fit.eta)
        adjustment = self.tempered(np.full(len(self.rows), factor), 1)
        assert adjustment.rows is not None
        rows = replace(adjustment.rows, X=shrunk(self.dense_X), offset=offset)
        information = factor * clusters.sums(fit.information)
        lacking = 1 / (information @ scores.mean_shares) - 1 / information.sum()
        return replace(adjustment, rows=rows, intercept_variance=lacking * self.columns.intercept)

    def _levels(self, totals: Floats) -> Floats:
        """What each cluster must add to the reference's η, for its scores to have this total."""
        clusters, levels = self.clusters, np.zeros(len(totals))
        for most in 2 * 0.95 ** np.arange(100):  # A shrinking limit damps any oscillation.
            by_row = self.likelihood.derivatives(self.reference.eta + levels[clusters.codes])
            _, score, information = clusters.sums(by_row.T).T
            levels += (step := np.clip((score - totals) / (information + 1e-300), -most, most))
            if np.abs(step).max() < 1e-8:
                break
        return levels
