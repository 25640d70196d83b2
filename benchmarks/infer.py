"""Time `infer` on the four experiments of the one-predictor table, and check its errors.

python benchmarks/infer.py              seconds for the four experiments, 100,000 draws each
python benchmarks/infer.py --seeds 100  accuracy and coverage against exact answers
"""

import argparse
import itertools
import time

import numpy as np
from scipy.special import logsumexp
from scipy.stats import norm
from timing import processor

import bayesift as bs
from bayesift import ZeroInflated, infer


def time_experiments():
    table = bs.dataset("one_predictor")
    x = table["x"].to_numpy()
    total = 0.0
    for outcome, slope in itertools.product(
        ["y_signal", "y_noise"], [norm(), ZeroInflated(norm())]
    ):

        def log_likelihood(draws, y=table[outcome].to_numpy()):  # noqa: B008
            residuals = y - draws["b0"][:, None] - draws["b1"][:, None] * x
            return -0.5 * (residuals**2 + np.log(2 * np.pi)).sum(axis=1)

        start = time.perf_counter()
        fit = infer(log_likelihood, {"b0": norm(), "b1": slope})
        total += (seconds := time.perf_counter() - start)
        print(
            f"{outcome:9} inclusion {fit.inclusion['b1']:.4f}  "
            f"{fit.n_evaluations:,} evaluations  {seconds:.2f} s"
        )
    print(f"together {total:.2f} s")


def linear_problem(n, p, correlation):
    """A likelihood and priors whose inclusions are far from 0 and 1, with the exact answers."""
    rng = np.random.default_rng(1)
    shared, own = rng.normal(size=(n, 1)), rng.normal(size=(n, p))
    X = np.column_stack(
        [np.ones(n), np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own]
    )
    noise = rng.normal(size=n)
    noise -= X @ np.linalg.lstsq(X, noise)[0]
    effects = np.array([1, 1.5, -1, 0.8] + [0] * p)[:p] * np.sqrt(np.log(n) / n / (1 - correlation))
    y = X @ np.r_[0.2, effects] + noise
    xx, xy, yy = X.T @ X, X.T @ y, y @ y

    def log_likelihood(draws):
        b = np.column_stack(list(draws.values()))
        return b @ xy - 0.5 * (yy + ((b @ xx) * b).sum(axis=1))

    def log_evidence(model):
        precision = xx[np.ix_(model, model)] + np.eye(model.sum())
        fitted = xy[model] @ np.linalg.solve(precision, xy[model])
        return 0.5 * (fitted - yy - np.linalg.slogdet(precision)[1])

    models = np.array([(True, *rest) for rest in itertools.product([False, True], repeat=p)])
    joint = np.array([log_evidence(model) for model in models]) - p * np.log(2)
    priors = {"b0": norm()} | {f"b{j + 1}": ZeroInflated(norm()) for j in range(p)}
    return log_likelihood, priors, np.exp(joint - logsumexp(joint)) @ models, logsumexp(joint)


def check_errors(seeds):
    print("  rows  terms  correlation  worst miss  covered  evidence covered  evaluations")
    for n, (p, correlation) in itertools.product([100, 20_000], [(1, 0), (10, 0), (10, 0.9)]):
        log_likelihood, priors, inclusion, evidence = linear_problem(n, p, correlation)
        fits = (infer(log_likelihood, priors, seed=seed, threads=1) for seed in range(seeds))
        rows = []
        for fit in fits:
            miss = (fit.inclusion - inclusion).abs().iloc[1:]
            covered = miss <= 2 * fit.inclusion_error.iloc[1:]
            off = abs(fit.log_marginal_likelihood - evidence) / fit.log_marginal_likelihood_error
            rows.append([miss.max(), covered.mean(), off <= 2, fit.n_evaluations])
        worst, (_, covered, evidence_covered, evaluations) = max(rows)[0], np.mean(rows, axis=0)
        print(
            f"{n:6} {p:6} {correlation:12} {worst:11.4f} {covered:8.1%} "
            f"{evidence_covered:17.1%} {evaluations:12,.0f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, help="check accuracy over this many seeds instead")
    seeds = parser.parse_args().seeds
    print(processor())
    check_errors(seeds) if seeds else time_experiments()
