"""Gaussian models with level effects, by dense matrices and a full grid over the variances."""

from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy.special import comb, logsumexp
from scipy.stats import halfcauchy, invgamma


def indicators(column):
    return pd.get_dummies(column).to_numpy(dtype=float)


def covariance(table, variances):
    V = np.eye(len(table))
    for name, variance in variances.items():
        V += variance * indicators(table[name]) @ indicators(table[name]).T
    return V


def variance_grid(kind, points):
    """Variances, and the logs of their prior masses."""
    edges = np.geomspace(1e-5 if kind == "random" else 5e-3, 200, points + 1)
    cdf = halfcauchy.cdf(np.sqrt(edges)) if kind == "random" else invgamma.cdf(edges, 0.5, 0, 1 / 8)
    return list(zip(np.sqrt(edges[1:] * edges[:-1]), np.log(np.diff(cdf)), strict=True))


def inclusion(table, numbers, shrunk=(), random=(), points=40):
    """Under Zellner–Siow on the whitened columns, and the beta-binomial model prior."""
    n, terms = len(table), [*numbers, *shrunk]
    g = np.geomspace(0.1, 1e8, 120)
    log_g = invgamma.logpdf(g, 0.5, 0, n / 2) + np.log(g * np.log(g[1] / g[0]))
    grids = [[(0, 0), *variance_grid("shrunk", points)] for _ in shrunk]
    grids += [variance_grid("random", points) for _ in random]
    models = [m for k in range(len(numbers) + 1) for m in combinations(range(len(numbers)), k)]
    data, logs, held = np.c_[np.ones(n), table[list(numbers)], table["y"]], [], []
    for node in product(*grids):
        variances = {f: v for f, (v, _) in zip([*shrunk, *random], node, strict=True)}
        lower = np.linalg.cholesky(covariance(table, variances))
        white = np.linalg.solve(lower, data)
        one = white[:, 0] / np.linalg.norm(white[:, 0])
        white, volume = white[:, 1:] - np.outer(one, one @ white[:, 1:]), white[:, 0] @ one
        total = white[:, -1] @ white[:, -1]
        base = -np.log(np.diag(lower)).sum() - np.log(volume) - (n - 1) / 2 * np.log(total)
        for model in models:
            k, X = len(model), white[:, list(model)]
            left = ((white[:, -1] - X @ np.linalg.lstsq(X, white[:, -1])[0]) ** 2).sum() / total
            gain = (n - 1 - k) / 2 * np.log1p(g) - (n - 1) / 2 * np.log1p(g * left)
            held.append(
                [j in model for j in range(len(numbers))] + [variances[f] > 0 for f in shrunk]
            )
            prior = sum(mass for _, mass in node) - np.log(comb(len(terms), sum(held[-1])))
            logs.append(base + prior + (logsumexp(gain + log_g) if k else 0))
    return pd.Series(np.exp(logs - logsumexp(logs)) @ np.array(held), terms)


def grouped_table(seed, n=120, levels=(12,), sds=(0.5,), between=0.3):
    """x varies within the levels of the first factor, and a and b only between them."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n)})
    y = 0.25 * table["x"] + rng.normal(size=n)
    for name, size, sd in zip("gh", levels, sds, strict=False):
        shares = rng.dirichlet(np.full(size, 2.0))
        codes = rng.permutation(np.r_[np.arange(size), rng.choice(size, n - size, p=shares)])
        table[name] = [f"{name}{code:02}" for code in codes]
        y += sd * rng.normal(size=size)[codes]
        if name == "g":
            table["a"], table["b"] = rng.normal(size=(2, size))[:, codes]
    return table.assign(y=y + between * table["a"])
