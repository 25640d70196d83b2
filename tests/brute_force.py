"""The definitions, computed slowly and with nothing from the package: one least-squares fit for
each model, and a dense grid over log g."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import betaln, logsumexp, softmax

LOG_G = np.arange(-40, 80, 0.1)


def g_atoms(prior, n, k, k0, r):
    """Values of g and their log masses."""
    g = np.exp(LOG_G)
    if isinstance(prior, float | int):
        return np.array([prior]), np.zeros(1)
    if prior == "eb-local":
        return np.array([max((1 - r) / k / (r / (n - k0 - k)) - 1, 0)]), np.zeros(1)
    if prior == "robust":
        c = (n + 1) / (k + k0)
        return g + c - 1, np.log(0.5 * np.sqrt(c) * (g + c) ** -1.5 * g * 0.1)
    density = {
        "zellner-siow": stats.invgamma(0.5, scale=n / 2).logpdf(g),
        "hyper-g": np.log(0.5) - 1.5 * np.log1p(g),
        "hyper-g-n": np.log(0.5 / n) - 1.5 * np.log1p(g / n),
    }[prior]
    return g, density + LOG_G + np.log(0.1)


def columns_of(table, term):
    """Treatment coding."""
    block = pd.DataFrame({"": np.ones(len(table))})
    for name in term.split(":"):
        column = table[name]
        if column.dtype.kind in "fi":
            own = {name: column.to_numpy(float)}
        else:
            own = {f"{name}[{v}]": (column == v).to_numpy(float) for v in sorted(set(column))[1:]}
        block = pd.DataFrame(
            {f"{a}:{b}".lstrip(":"): block[a] * own[b] for a in block for b in own}
        )
    return block


def beta_binomial(eligible, chosen):
    return betaln(1 + len(chosen), 1 + len(eligible) - len(chosen))


def uniform(eligible, chosen):
    return -len(eligible) * np.log(2)


def staged_prior(model, terms, always, rule):
    everything = [*always, *terms]
    parents = {t: [u for u in everything if {*u.split(":")} < {*t.split(":")}] for t in terms}
    stage = {t: t.count(":") * bool(parents[t]) for t in terms}
    eligible = [t for t in terms if all(u in model or u in always for u in parents[t])]
    if not {*model} <= {*eligible}:
        return -np.inf
    return sum(
        rule([t for t in eligible if stage[t] == s], [t for t in model if stage[t] == s])
        for s in {*stage.values()}
    )


@dataclass
class Truth:
    inclusion: pd.Series
    prior_inclusion: pd.Series
    models: pd.Series  # probabilities
    size: np.ndarray
    mean: pd.Series
    covariance: pd.DataFrame
    noise: float
    parts: list  # (weights, locations (atoms, coefficients), scale matrices, noise scales, df)

    @property
    def sd(self):
        return pd.Series(np.sqrt(np.diag(self.covariance)), self.mean.index)

    def cdf(self, x, at, noise=0.0):
        total = 0.0
        for weights, locations, scales, noises, df in self.parts:
            sd = np.sqrt(np.einsum("i,aij,j->a", x, scales, x) + noise * noises)
            t = (at - locations @ x) / np.maximum(sd, 1e-300)
            total += weights @ np.where(sd > 0, stats.t.cdf(t, df), at >= 0)
        return total


def brute_force(
    table,
    terms,
    prior="zellner-siow",
    rule=beta_binomial,
    always=(),
    weights=None,
    intercept=True,
    max_size=np.inf,
    groups=None,
    outcome="y",
):
    n = len(table)
    root = np.sqrt(table[weights].to_numpy()) if weights else np.ones(n)
    blocks = {
        t: pd.concat([columns_of(table, u) for u in (groups or {}).get(t, [t])], axis=1)
        for t in [*always, *terms]
    }
    ones = pd.DataFrame({"Intercept": np.ones(n)})
    design = pd.concat([ones] * intercept + list(blocks.values()), axis=1)
    X, y = design.to_numpy() * root[:, None], table[outcome].to_numpy() * root
    k0 = intercept + sum(blocks[t].shape[1] for t in always)
    df, base = n - k0, np.linalg.pinv(X[:, :k0])
    rss = np.sum((y - X[:, :k0] @ base @ y) ** 2)
    models, priors, logs, parts = [], [], [], []
    for chosen in product([False, True], repeat=len(terms)):
        model = tuple(t for t, held in zip(terms, chosen, strict=True) if held)
        log_prior = staged_prior(model, terms, always, rule)
        if log_prior == -np.inf or len(model) > max_size:
            continue
        models.append(model)
        priors.append(log_prior)
        own = [design.columns.get_loc(name) for t in model for name in blocks[t]]
        k, Z = len(own), X[:, own] - X[:, :k0] @ base @ X[:, own]
        if k > df - 1 or (k and np.linalg.matrix_rank(Z / np.linalg.norm(Z, axis=0), 1e-7) < k):
            logs.append(-np.inf)
            parts.append(None)
            continue
        inverse = np.linalg.pinv(Z)
        beta = inverse @ y
        r = np.sum((y - X[:, :k0] @ base @ y - Z @ beta) ** 2) / rss
        if prior in ("bic", "aic"):
            s, own_df = np.ones(1), df - k
            given_g = np.array([-n / 2 * np.log(r) - k * (np.log(n) / 2 if prior == "bic" else 1)])
        else:
            g, log_mass = g_atoms(prior, n, k, k0, r) if k else (np.ones(1), np.zeros(1))
            given_g = log_mass + (df - k) / 2 * np.log1p(g) - df / 2 * np.log1p(g * r)
            kept = given_g > given_g.max() - 35
            s, given_g, own_df = (g / (1 + g))[kept], given_g[kept], df
        lift = np.zeros((X.shape[1], k))
        lift[:k0], lift[own] = -base @ X[:, own], np.eye(k)
        fixed, centre = np.zeros((X.shape[1],) * 2), np.zeros(X.shape[1])
        fixed[:k0, :k0], centre[:k0] = base @ base.T, base @ y
        noises = rss * (1 - s * (1 - r)) / own_df
        spread = lift @ inverse @ inverse.T @ lift.T
        scales = noises[:, None, None] * (fixed + s[:, None, None] * spread)
        logs.append(log_prior + logsumexp(given_g))
        parts.append(
            (softmax(given_g), centre + s[:, None] * (lift @ beta), scales, noises, own_df)
        )

    probability = softmax(logs)
    parts = [(p * own[0], *own[1:]) for p, own in zip(probability, parts, strict=True) if p > 0]
    mean = sum(w @ locations for w, locations, *_ in parts)
    with np.errstate(divide="ignore", invalid="ignore"):
        covariance = sum(
            np.einsum("a,aij->ij", w, scales) * np.divide(df, df - 2)
            + ((locations - mean).T * w) @ (locations - mean)
            for w, locations, scales, _, df in parts
        )
        noise = sum(w @ noises * np.divide(df, df - 2) for w, _, _, noises, df in parts)
    holds = np.array([[t in model for t in terms] for model in models])
    return Truth(
        pd.Series(probability @ holds, terms),
        pd.Series(softmax(priors) @ holds, terms),
        pd.Series(probability, pd.Index(models, tupleize_cols=False)),
        np.bincount(holds.sum(axis=1), probability, len(terms) + 1),
        pd.Series(mean, design.columns),
        pd.DataFrame(covariance, design.columns, design.columns),
        noise,
        parts,
    )
