"""From the chains' batches to estimates, their errors, and the result of the search."""

import numpy as np
from scipy.special import logsumexp

from bayesift.arrays import Floats
from bayesift.marginal.base import as_models, stack_models
from bayesift.search.result import SearchOptions, SearchResult
from bayesift.search.sampling.protocol import ChainSegment, Model

_NEGLECTED = (
    "Sampling did not converge: the chains agree, but they kept away from a model that is known "
    "to be likely. Treat these probabilities as rough, and see the top models."
)


class Estimate:
    """Ratio estimates from batches, and their standard errors."""

    def __init__(self, batches: list[list[ChainSegment]], guess: Floats) -> None:
        self.chains = list(zip(*batches, strict=True))
        ins = np.array([[segment.mass_in for segment in chain] for chain in self.chains])
        outs = np.array([[segment.mass_out for segment in chain] for chain in self.chains])
        mass_in, mass_out = self.masses = np.sum([ins, outs], axis=(1, 2)).clip(min=0)
        unseen = mass_in + mass_out == 0
        mass_in[unseen], mass_out[unseen] = guess[unseen], 1 - guess[unseen]
        self.inclusion = mass_in / (mass_in + mass_out)
        errors = (ins * (1 - self.inclusion) - outs * self.inclusion) / (mass_in + mass_out)
        # Batches give a steady figure; whole chains also see what changes slowly.
        units = errors.reshape(-1, len(guess)), errors.sum(axis=1)
        spreads = [(unit**2).sum(axis=0) * len(unit) / (len(unit) - 1) for unit in units]
        self.error = np.sqrt(np.maximum(*spreads))
        self.error[unseen] = guess[unseen]

    @property
    def chains_agree(self) -> bool:
        """Has no chain seen far better models than another?"""
        logs = [np.concatenate([segment.log_weights for segment in chain]) for chain in self.chains]
        spread = np.median([own.std() for own in logs])
        return bool(np.ptp([own.max() for own in logs]) < 5 + 3 * spread)

    def result(
        self, modes: dict[Model, float], converged: bool, options: SearchOptions
    ) -> SearchResult:
        whole = [sum(chain[1:], chain[0]) for chain in self.chains]
        whole = [segment.thinned(min(len(other.draws) for other in whole)) for segment in whole]
        listed = stack_models([*(segment.draws for segment in whole), as_models(modes)])
        logs = np.concatenate([*(segment.log_weights for segment in whole), list(modes.values())])
        # As bytes, rows sort in the same order, and many times quicker.
        keys = (listed + 1).astype(">u4", order="C").view(f"V{4 * listed.shape[1]}").ravel()
        _, first, row = np.unique(keys, return_index=True, return_inverse=True)
        chains, logs = row[: -len(modes)].reshape(len(whole), -1), logs[first]
        # The models that half of the chains found have a known weight, and the other half says
        # what share of the posterior that is.
        found = np.union1d(chains[::2], row[-len(modes) :])
        share = max(np.isin(chains[1::2], found).mean(), 1 / chains.size)
        size = np.sum([segment.size for segment in whole], axis=0)
        floor = 1e-200 * self.masses.sum(axis=0)
        log_in, log_out = np.log(np.maximum(self.masses, floor))
        visits = np.bincount(chains.ravel(), minlength=len(first)) / chains.size
        log_total = max(float(logsumexp(logs[found]) - np.log(share)), float(logsumexp(logs)))
        notes: tuple[str, ...] = () if converged else (self._warning(options),)
        known = row[-len(modes) :]
        if converged and _neglected(np.exp(logs[known] - log_total), visits[known]):
            notes = (_NEGLECTED,)
        return SearchResult(
            "mcmc",
            self.inclusion,
            log_in - log_out,
            self.masses.min(axis=0) < floor,
            self.error,
            size / np.sum(size),
            listed[first],
            visits,
            np.argsort(-logs, kind="stable"),
            log_total,
            converged=not notes,
            chains=chains,
            notes=notes,
        )

    def _warning(self, options: SearchOptions) -> str:
        if self.error.max() >= options.tolerance:
            why = f"the error is up to {self.error.max():.2g}, not {options.tolerance:g}"
        else:
            why = "it was too short to be checked" if self.chains_agree else "the chains disagree"
        return (
            f"Sampling reached max_time ({options.max_time:g} s) before it converged: {why}. Treat "
            "these probabilities as rough. Raise max_time, or drop terms."
        )


def _neglected(probabilities: Floats, visits: Floats) -> bool:
    """Did modes that hold a twentieth of the posterior get under a fifth of their due?"""
    return bool(probabilities[visits < probabilities / 5].sum() > 0.05)
