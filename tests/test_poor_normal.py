"""Binary and count posteriors for which Laplace's normal is poor."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, log_expit, logsumexp, softmax

import bayesift as bs

ENDS = [0.025, 0.975]
TRIAL = pd.DataFrame({"arm": ["placebo", "vaccine"], "cases": [30, 0], "n": [15_000, 15_000]})


def describe(values, weights):
    """Mean, sd and interval of each column."""
    rows = []
    for column in np.reshape(values, (len(weights), -1)).T:
        order, mean = np.argsort(column), weights @ column
        ends = column[order][np.searchsorted(np.cumsum(weights[order]), ENDS)]
        rows.append([mean, np.sqrt(weights @ (column - mean) ** 2), *ends])
    return np.array(rows)


def misses(table, truth):
    """In posterior sds."""
    return np.abs(table[["mean", "sd", "lower", "upper"]].to_numpy() - truth) / truth[:, 1:2]


def importance_sample(log_density, size, draws=60_000):
    """Weighted draws, from a multivariate t that is fitted to earlier ones."""
    mean, covariance = np.zeros(size), 4 * np.eye(size)
    for seed, count in enumerate([4000] * 7 + [draws]):
        proposal = stats.multivariate_t(mean, covariance, df=4, seed=seed)
        beta = proposal.rvs(count)
        logs = log_density(beta) - proposal.logpdf(beta)
        weights = softmax(logs)
        if weights @ weights > 1 / 100:
            weights = softmax(logs / 3)
        mean = weights @ beta
        covariance = (beta - mean).T * weights @ (beta - mean)
    assert weights @ weights < 10 / draws
    return beta, weights, logsumexp(logs) - np.log(draws)


def zellner_siow_logistic(X, y):
    """Log likelihood plus log prior: flat on the intercept, and Cauchy on the slopes."""
    centred = X - X.mean(axis=0)
    shape = 4 * len(y) * np.linalg.inv(centred.T @ centred)  # p (1 − p) cancels
    prior = stats.multivariate_t(np.zeros(X.shape[1]), shape, df=1)

    def log_density(beta):
        eta = beta[:, :1] + beta[:, 1:] @ centred.T
        return log_expit(np.where(y, eta, -eta)).sum(axis=1) + prior.logpdf(beta[:, 1:])

    return log_density


@pytest.fixture(scope="module")
def nearly_separated():
    rng = np.random.default_rng(32)
    X = rng.normal(size=(60, 8))
    return X, rng.random(60) < expit(3 * (X[:, 0] + X[:, 1]))


def test_near_separation_one_model_agrees_with_importance_sampling(nearly_separated):
    X, y = nearly_separated
    beta, weights, _ = importance_sample(zellner_siow_logistic(X, y), 9)
    fit = bs.regress(X, y, prior="zellner-siow")
    gaps = misses(fit.summary()[1:], describe(beta[:, 1:], weights))
    assert gaps[:, :2].max() < 0.08
    assert gaps.max() < 0.25
    risks = expit(beta[:, :1] + beta[:, 1:] @ (X - X.mean(axis=0)).T)
    assert_allclose(fit.predict(X), weights @ risks, 0, 0.015)
    assert_allclose(np.exp(fit.log_score(X, y)), weights @ np.where(y, risks, 1 - risks), 0, 0.015)
    table = fit.predict_interval(X)
    assert_allclose(table[["lower", "upper"]], describe(risks, weights)[:, 2:], 0, 0.05)


def test_near_separation_the_average_agrees_with_importance_sampling(nearly_separated):
    X, y = nearly_separated[0][:, [0, 1, 4, 5]], nearly_separated[1]
    draws, masses = [], []
    for model in [0, 1], [0, 1, 2], [0, 1, 3], [0, 1, 2, 3]:  # The others have no mass.
        density = zellner_siow_logistic(X[:, model], y)
        beta, weights, log_marginal = importance_sample(density, len(model) + 1, 30_000)
        draws.append(beta[:, 1:] @ np.eye(4)[model])
        masses.append(np.log(weights + 1e-300) + log_marginal)
    truth = describe(np.concatenate(draws), softmax(np.concatenate(masses)))
    gaps = misses(bs.select(X, y, model_prior="uniform").summary()[1:], truth)
    assert gaps[:, :2].max() < 0.08
    assert gaps.max() < 0.25


def test_an_arm_without_cases_agrees_with_quadrature():
    # Given their total, the cases fall to the arms as in a coin toss. The prior is Cauchy(0, 4).
    effect = 4 * np.tan(np.pi * (np.arange(200_000) + 0.5) / 200_000 - np.pi / 2)
    weights = softmax(30 * log_expit(-effect))
    fit = bs.select("cases ~ arm", TRIAL, trials="n")
    assert_allclose(fit.predict(TRIAL), [30, 30 * weights @ expit(effect)], 0.01, 0.035)
    upper = np.exp(describe(effect, weights)[0, 3])
    ratios = fit.summary(exponentiate=True).loc["arm[vaccine]"]
    assert ratios["upper"] == pytest.approx(upper, rel=0.2)
    assert ratios["lower"] > 1e-25
    assert fit.contrast(TRIAL[1:], TRIAL[:1], ratio=True)["upper"] == pytest.approx(ratios["upper"])
    assert fit.contrast(TRIAL[1:], TRIAL[:1])["mean"] == pytest.approx(-29.7, abs=0.5)
    assert fit.draws(50_000)["arm[vaccine]"].max() < 0


@pytest.mark.parametrize("exposure", [1e-6, 1, 1e6])
def test_an_arm_without_cases_has_its_posterior_under_jeffreys_prior(exposure, monkeypatch):
    # With the usual draws, the far end of this long tail has a standard error of 0.16 sd.
    monkeypatch.setattr("bayesift.marginal.glm.correction._DRAWS", 65_536)
    effect = np.linspace(-120, 5, 50_001)
    truth = describe(effect, softmax(30.5 * log_expit(-effect) + 0.5 * log_expit(effect)))
    fit = bs.regress("cases ~ arm", TRIAL, family="poisson", offset=np.log([exposure] * 2))
    assert misses(fit.summary()[1:], truth).max() < 0.2
    assert fit.summary()["upper"].iloc[1] == pytest.approx(truth[0, 3], abs=0.4)


@pytest.mark.parametrize("events", [1, 2, 4, 6, 9, 30])
def test_a_cell_with_few_events_has_its_gamma_posterior(events):
    table = pd.DataFrame({"g": list("aabb"), "y": [200, 210, events, 0]})
    fit = bs.regress("y ~ g", table, family="poisson", errors="normal")
    shape = events + 0.5 * (events < 9)  # Only draws have Jeffreys's prior.
    exact = stats.gamma(shape, scale=0.5)
    row = fit.predict_interval(table[3:], kind="mean").iloc[0]
    # The normal's own miss is 0.17 sd at 9 events, where it takes over, and falls from there.
    assert abs(row["mean"] - exact.mean()) < (0.05 if events <= 4 else 0.18) * exact.std()
    if events <= 4:
        assert_allclose(row[["lower", "upper"]], exact.ppf(ENDS), 0, 0.2 * exact.std())
        counts = stats.nbinom(shape, 2 / 3)
        assert fit.log_score(table[3:], [3]).iloc[0] == pytest.approx(counts.logpmf(3), abs=0.1)
        assert_allclose(fit.predict_interval(table[3:])["upper"], counts.ppf(0.975), 0, 1)


@pytest.mark.parametrize("expected", [0.3, 1.2, 2.7])
@pytest.mark.parametrize("case", ["binomial", "poisson", "negative", "balanced", "always"])
def test_the_interval_of_a_rare_dummy_without_effect_covers_zero(case, expected):
    """The other rows have a rate of 0.1, and each number of events counts by its chance."""
    cell, coverage = round(10 * expected), 0
    family, events = {
        "poisson": ("poisson", stats.poisson(expected)),
        "negative": (bs.NegativeBinomial(0.5), stats.nbinom(2 * cell, 1 / 1.05)),
    }.get(case, ("binomial", stats.binom(cell, 0.1)))
    for count in range(int(events.ppf(0.98)) + 1):
        y = np.r_[np.arange(cell) < count, np.arange(300) % 10 == 0].astype(int)
        table = pd.DataFrame({"y": y, "d": (np.arange(len(y)) < cell).astype(int)})
        if case == "always":
            fit = bs.select("y ~ d + x", table.assign(x=np.cos(table.index)), always="d")
        else:
            weights = np.where(y, 5, 5 / 9) if case == "balanced" else None
            fit = bs.regress("y ~ d", table, family=family, weights=weights)
        row = fit.summary().loc["d"]
        coverage += events.pmf(count) * (row["lower"] < 0 < row["upper"])
    assert coverage > 0.89


def test_the_correction_sets_in_without_a_jump():
    def miss(events):
        table = pd.DataFrame({"g": list("aab"), "y": [200, 210, events]})
        mean = bs.regress("y ~ g", table, family="poisson").summary()["mean"].iloc[1]
        return (np.log(events / 205) - mean) * np.sqrt(events)

    gaps = np.array([miss(events) for events in range(3, 13)])
    assert np.abs(np.diff(gaps)).max() < 0.1
    assert_allclose(gaps[-2:], 0, 0, 1e-5)


@pytest.mark.parametrize(("rows", "far"), [(200, -150), (200, -600), (100_000, -150)])
def test_one_far_out_row_agrees_with_quadrature(rows, far):
    rng, slope = np.random.default_rng(0), 0.1 * np.sqrt(200 / rows)
    x = np.r_[rng.normal(size=rows), far * np.sqrt(rows / 200)]
    y = np.r_[rng.poisson(3 * np.exp(slope * x[:-1])), 0]
    grid = slope * np.linspace(-1, 4, 4001)
    # The intercept integrates out. A series serves for the sum over the ordinary rows.
    powers = [(x[:-1] ** k).sum() / np.prod(np.arange(1, k + 1.0)) for k in range(12)]
    total = np.polynomial.polynomial.polyval(grid, powers) + np.exp(grid * x[-1])
    weights = softmax(grid * (x @ y) - y.sum() * np.log(total))
    fit = bs.regress(x[:, None], y, family="poisson")
    assert misses(fit.summary()[1:], describe(grid, weights)).max() < 0.15
    right = weights @ (y.sum() / total * np.exp(grid * x[-1]))
    assert fit.predict(x[-1:, None]).iloc[0] == pytest.approx(right, abs=0.003 + right / 3)


def test_a_rare_cell_and_a_large_empty_one_among_many_rows():
    rng, group = np.random.default_rng(1), np.where(np.arange(100_000) % 2, "empty", "usual")
    group[:12:2] = "rare"
    y = rng.poisson(1.0, 100_000) * (group == "usual")
    y[0] = 2
    table = pd.DataFrame({"g": group, "x": rng.normal(size=100_000), "y": y})
    fit = bs.regress("y ~ g + x", table, family="poisson")
    rare, empty = fit.predict_interval(table[:2], kind="mean").itertuples(index=False)
    exact = stats.gamma(2.5, scale=1 / 6)
    assert_allclose(rare, [exact.mean(), exact.std(), *exact.ppf(ENDS)], 0, 0.2 * exact.std())
    assert 50_000 * empty.mean == pytest.approx(0.5, abs=0.095)


@pytest.mark.parametrize("family", ["binomial", "poisson", bs.NegativeBinomial(0.5)], ids=str)
@pytest.mark.parametrize("totals", [(0, 1, 4, 9), (9, 0, 1, 0)], ids=str)
def test_a_group_without_events_has_the_lowest_prediction(family, totals):
    y = np.concatenate([np.arange(12) < total for total in totals]).astype(int)
    table = pd.DataFrame({"g": np.repeat(list("abcd"), 12), "y": y})
    options = [{}, {"always": "g"}, {"prior": "bic"}, {"prior": "normal"}, {"prior": "hyper-g"}]
    fits = [bs.select("y ~ g", table, family=family, **own) for own in options]
    for fit in [*fits, bs.regress("y ~ g", table, family=family)]:
        means, empty = fit.predict(table[::12]).to_numpy(), np.equal(totals, 0)
        assert means[empty].max() < means[~empty].min()
        assert any(note.startswith("Separation: 'g'") for note in fit.notes)


def test_a_site_without_birds_under_an_open_dispersion():
    rng, site = np.random.default_rng(0), np.repeat(list("abc"), 30)
    table = pd.DataFrame({"site": site, "y": rng.poisson(rng.gamma(2, 15, 90)) * (site != "a")})
    means = bs.select("y ~ site", table, family="negative-binomial").predict(table[::30])
    assert_allclose(means, table.groupby("site")["y"].mean(), 0.05, 0.05)


def test_a_negative_binomial_mean_stays_inside_its_interval():
    """With so few rows, the posterior of the mean has no mean of its own."""
    table = pd.DataFrame({"g": list("aabbccdd"), "y": [0, 0, 1, 1, 0, 0, 0, 3]})
    fit = bs.regress("y ~ g", table, family="negative-binomial")
    rows = fit.predict_interval(table, kind="mean")
    assert rows["mean"].between(rows["lower"], rows["upper"]).all()
    assert (rows["sd"] < 2 * rows["upper"]).all()
    assert abs(fit.contrast(table[7:], table[:1])["mean"]) < rows["upper"].max()


@pytest.mark.parametrize("counts", [[3], [0, 7], [0, 0, 1, 40]], ids=str)
def test_a_heavy_tail_agrees_with_quadrature_under_the_prior_rows(counts):
    """The likelihood alone falls no faster than 1 / mean, which would give no posterior mean."""
    y, eta = np.r_[[10, 20, 5] * 10, counts], np.linspace(-30, 8, 8001)
    table = pd.DataFrame({"g": np.arange(len(y)) >= 30, "y": y})
    logs = stats.nbinom(1 / 4, 1 / (1 + 4 * np.exp(eta))).logpmf(np.c_[counts]).sum(axis=0)
    logs += (np.mean(counts) * eta - np.exp(eta)) / (1 + y.max())
    logs += log_expit(eta + np.log(4)) / 2  # Jeffreys's
    fit = bs.regress("y ~ g", table, family=bs.NegativeBinomial(4))
    row = fit.predict_interval(table[-1:], kind="mean")
    assert misses(row, describe(np.exp(eta), softmax(logs))).max() < 0.3


@pytest.mark.parametrize("seed", range(6))
def test_no_negative_binomial_prediction_is_wild(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"g": list("abcd") * 4, "x": rng.standard_t(3, 16)})
    table["z"] = rng.exponential(size=16)
    table["y"] = rng.poisson(rng.gamma(0.4, 8, 16)) * (table["g"] != "a")
    weights = rng.lognormal(size=16) if seed % 2 else None
    fit = bs.regress("y ~ .", table, family="negative-binomial", weights=weights)
    means = fit.predict_interval(table, kind="mean") / table["y"].max()
    assert means["mean"].max() < 3
    assert means["upper"].max() < 15


def test_no_prediction_is_wild_on_sparse_count_tables():
    for seed in range(14):
        rng = np.random.default_rng(seed)
        levels, each = rng.integers(3, 9), rng.integers(2, 9)
        rates = np.exp(rng.normal(0, 1.5, levels)) * (np.arange(levels) % 3 != seed % 3)
        table = pd.DataFrame({"g": np.repeat(list("abcdefgh")[:levels], each)})
        table["x"] = rng.standard_t(2, len(table))
        table["y"] = rng.poisson(np.repeat(rates, each)) + (table.index == 0)
        fit = (bs.select if seed % 2 else bs.regress)("y ~ g + x", table, family="poisson")
        means = fit.predict_interval(table, kind="mean")
        assert fit.predict_interval(table).max().max() < 2 * table["y"].max() + 10
        assert means["mean"].between(means["lower"], means["upper"] + 0.02).all()


def test_sixty_subjects_of_whom_some_have_no_events():
    rng = np.random.default_rng(2)
    rates = np.exp(rng.normal(0.5, 1.3, 60)) * (np.arange(60) % 20 > 0)
    table = pd.DataFrame(
        {"subject": np.repeat(np.arange(60), 4), "y": rng.poisson(rates.repeat(4))}
    )
    fit = bs.regress(
        "y ~ factor(subject)", table, family="poisson", prior="reference", errors="normal"
    )
    totals, rows = table.groupby("subject")["y"].sum().to_numpy(), table[::4]
    some, scale = totals > 0, totals.sum() / (totals + 0.5).sum() / 4
    exact = stats.gamma(totals[some] + 0.5, scale=scale)
    truth = np.column_stack([exact.mean(), exact.std(), exact.ppf(0.025), exact.ppf(0.975)])
    assert misses(fit.predict_interval(rows[some], kind="mean"), truth).max() < 0.35
    assert_allclose(fit.predict(rows[~some]), scale / 2, 0, 0.03)
    assert fit.predict(table).sum() == pytest.approx(totals.sum(), rel=0.01)


def test_draws_are_stored_and_do_not_depend_on_threads(nearly_separated, tmp_path):
    X, y = nearly_separated
    one, two = (bs.select(X, y, threads=threads) for threads in (1, 2))
    one.save(tmp_path / "fit")
    for other in two, bs.load(tmp_path / "fit"):
        assert other.summary().equals(one.summary())
        assert other.predict_interval(X).equals(one.predict_interval(X))
        assert other.draws(10).equals(one.draws(10))


def test_an_unlikely_term_keeps_a_summary_given_its_inclusion(nearly_separated):
    X, y = nearly_separated[0][:, [0, 1, 3]], nearly_separated[1]
    fit = bs.select(X, y, model_prior=bs.Bernoulli({"x2": 1e-6}))
    beta, weights, _ = importance_sample(zellner_siow_logistic(X, y), 4, 20_000)
    assert misses(fit.summary(conditional=True)[3:], describe(beta[:, 3], weights)).max() < 0.6


def test_the_picture_of_a_drawn_posterior_is_smooth():
    pytest.importorskip("matplotlib")
    ax = bs.select("cases ~ arm", TRIAL, trials="n").plot.posterior("arm[vaccine]")
    curve = max((line.get_ydata() for line in ax.lines), key=len)
    assert np.abs(np.diff(curve)).max() < 0.15 * np.ptp(curve)


@pytest.mark.parametrize("verb", [bs.select, bs.regress])
def test_complete_separation_is_finite_and_readable(verb):
    x = np.random.default_rng(3).normal(size=(100, 1))
    fit = verb(x, x[:, 0] > 0)
    # The near end of the profile likelihood's interval.
    slopes, cuts = np.geomspace(1, 1000, 300)[:, None, None], np.linspace(-0.2, 0.2, 81)[:, None]
    profile = log_expit(slopes * (x[:, 0] - cuts) * np.sign(x[:, 0])).sum(axis=2).max(axis=1)
    near = slopes.ravel()[np.argmax(profile > -1.92)]
    if verb is bs.regress:  # That of the posterior under Jeffreys's prior.
        eta = slopes * (x[:, 0] - cuts)
        w0, w1, w2 = ((expit(eta) * expit(-eta)) @ x[:, 0] ** k for k in range(3))
        density = expit(eta * np.sign(x[:, 0])).prod(axis=2) * np.sqrt(np.abs(w0 * w2 - w1**2))
        mass = density.sum(axis=1) * slopes.ravel() ** 2  # The grid's cells grow so.
        near = describe(slopes.ravel(), mass / mass.sum())[0, 2]
    assert near / 2 < fit.summary()["lower"]["x0"] < 3 * near
    assert ">1,000" in str(fit)
    assert "e+" not in str(fit)


@pytest.mark.parametrize(
    ("formula", "y", "named"),
    [
        ("y ~ x + a", lambda t: t["x"] > 0.3, "'x' predicts"),
        ("y ~ x + a * b", lambda t: t["coin"] & ((t["a"] != "p") | (t["b"] != "u")), "'a:b' pre"),
        ("y ~ x + a * b", lambda t: t["coin"] | (t["a"] == "p"), "'a' predicts"),
        ("y ~ a + b", lambda t: t["coin"] & (t["a"] != "r") & (t["b"] != "u"), "'a' and 'b' each"),
        ("y ~ x - 1", lambda t: t["x"] > 0.3, None),
        ("y ~ x + a * b", lambda t: t["coin"], None),
    ],
)
def test_the_note_names_the_simplest_terms_that_separate(formula, y, named):
    rng = np.random.default_rng(4)
    table = pd.DataFrame({"x": rng.normal(size=120), "a": list("pqr") * 40, "b": list("uv") * 60})
    table["coin"] = rng.random(120) < 0.5
    fit = bs.select(formula, table.assign(y=y(table)))
    notes = [note for note in fit.notes if note.startswith("Separation")]
    assert len(notes) == (named is not None)
    assert all(f"Separation: {named}" in note and "rests on the prior" in note for note in notes)


def test_frequency_weights_give_the_draws_of_repeated_rows_in_any_order(nearly_separated):
    X, y = nearly_separated[0][:30, :4], nearly_separated[1][:30]
    counts = np.arange(30) % 3 + 1
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(30), counts))
    weighted = bs.select(X, y, weights=counts, weight_type="frequency")
    assert_allclose(weighted.predict(X), bs.select(X[rows], y[rows]).predict(X), 0, 1e-6)
