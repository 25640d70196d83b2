"""The default prior in wide tables, against dense algebra and the truth of simulations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, softmax

import bayesift as bs
from bayesift.fitting import background
from bayesift.marginal.background import columns
from bayesift.marginal.background.pilot import Sizes
from bayesift.posterior import background as posterior
from bayesift.priors.wide import wideness
from bayesift.sklearn import BayesianSelector

QUICK = {"max_size": 1}  # which makes the search exact


def all_weak(n=80, p=120, new=400, seed=0):
    """Columns that share a few factors, each with a small effect; and the rows' means."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n + new, p)) + rng.standard_normal((n + new, 12)) @ rng.normal(
        0, 0.4, (12, p)
    )
    eta = X @ rng.standard_normal(p)
    return X, 2 * eta / eta.std(), rng


def learned(fit):
    return [note for note in fit.notes if "learned from the table" in note]


@pytest.fixture
def known_sizes(monkeypatch):
    """In place of the pilot: each column's background has the variance 1.5, and g is n / 4."""

    def sizes(columns, spectrum, df, effective_n, n, wideness, mode):
        return Sizes(1.0, 1.5, n / 4, 1.0, np.zeros(len(columns.among)))

    monkeypatch.setattr(background, "learn_sizes", sizes)


def by_dense_algebra(base, X, y, weights):
    """Inclusion, and the mean and covariance of all coefficients, over models of at most one term.

    Given the model and g, the coefficients are jointly normal, and the base is flat.
    """
    (n, p), k0, roots = X.shape, base.shape[1], np.sqrt(weights)[:, None]
    base, X, y = base * roots, X * roots, y * roots[:, 0]
    free = np.linalg.svd(base)[0][:, k0:]
    Z, z, on_base = free.T @ X, free.T @ y, np.linalg.pinv(base)
    small = 1.5 / (Z**2).sum(axis=0)
    whitened_squares = (Z * np.linalg.solve(np.eye(n - k0) + Z * small @ Z.T, Z)).sum(axis=0)
    g = np.exp(np.arange(-1, 22, 0.5))
    log_density = np.log(n / 8 / g / np.pi) / 2 - n / 8 / g + np.log(0.5)
    cases = [
        (0, 0, 0),
        *((j, *pair) for j in range(p) for pair in zip(g, log_density, strict=True)),
    ]
    lift, logs, means, seconds = np.vstack([-on_base @ X, np.eye(p)]), [], [], []
    for j, own_g, log_weight in cases:
        prior = small + np.eye(p)[j] * own_g / whitened_squares[j]
        inverse = np.linalg.inv(np.eye(n - k0) + Z * prior @ Z.T)
        rss, gain = z @ inverse @ z, prior[:, None] * Z.T @ inverse
        logs.append(log_weight + np.linalg.slogdet(inverse)[1] / 2 - (n - k0) / 2 * np.log(rss))
        covariance = lift @ (np.diag(prior) - gain @ Z * prior) @ lift.T
        covariance[:k0, :k0] += on_base @ on_base.T
        means.append(np.r_[on_base @ y, np.zeros(p)] + lift @ gain @ z)
        seconds.append(covariance * rss / (n - k0 - 2) + np.outer(means[-1], means[-1]))
    shares = softmax(logs)
    mean = shares @ means
    covariance = np.tensordot(shares, seconds, 1) - np.outer(mean, mean)
    return shares[1:].reshape(p, -1).sum(axis=1), mean, covariance


@pytest.mark.usefixtures("known_sizes")
def test_the_whole_posterior_matches_dense_algebra():
    X, eta, rng = all_weak(30, 41, new=5)
    X, weights = X * rng.uniform(0.1, 9, 41) + 5, rng.uniform(0.5, 2, 30)
    y = (eta + X[:, 7] / X[:, 7].std() + rng.standard_normal(35))[:30]
    options = {"always": "x0", "weights": weights, "model_prior": "uniform", "errors": "normal"}
    fit = bs.select(X[:30], y, **options, **QUICK)
    rows = np.column_stack([np.ones(35), X])
    inclusion, mean, covariance = by_dense_algebra(rows[:30, :2], rows[:30, 2:], y, weights)
    sd, table, draws = np.sqrt(np.diag(covariance)), fit.summary(), fit.draws(20_000)
    assert_allclose(fit.inclusion[1:], inclusion, 0, 1e-4)
    assert_allclose((table["mean"] - mean) / sd, 0, 0, 1e-3)
    assert_allclose(table["sd"], sd, 0.06)
    assert_allclose((draws.mean() - mean) / sd, 0, 0, 0.04)
    assert_allclose((draws.cov() - covariance) / np.outer(sd, sd), 0, 0, 0.1)
    assert_allclose(
        (table[["lower", "upper"]].T - draws.quantile([0.025, 0.975]).values) / sd, 0, 0, 0.25
    )
    means = fit.predict_interval(X[25:], kind="mean")
    assert_allclose(means["mean"], rows[25:] @ mean, 0, 1e-3)
    assert_allclose(means["sd"] ** 2, np.diag(rows[25:] @ covariance @ rows[25:].T), 0.01)
    assert_allclose(fit.summary(conditional=True)[:2], table[:2])
    gap, contrast = rows[31] - rows[32], fit.contrast(X[31:32], X[32:33])
    assert_allclose(contrast[["mean", "sd"]], [gap @ mean, np.sqrt(gap @ covariance @ gap)], 0.01)


@pytest.mark.usefixtures("known_sizes")
def test_a_large_or_sparse_table_gives_the_same_numbers(monkeypatch):
    X, eta, rng = all_weak(30, 600, new=5)
    X[np.abs(X) < 2], y = 0, (eta + rng.standard_normal(35))[:30]
    whole = bs.select(X[:30], y, **QUICK)
    monkeypatch.setattr(columns, "_HELD_CELLS", 0)
    monkeypatch.setattr(columns, "_CELLS_AT_ONCE", 2000)
    monkeypatch.setattr(posterior, "_MOST_ENTRIES", 0)
    parts = bs.select(sparse.csc_array(X[:30]), y, **QUICK)
    assert_allclose(parts.inclusion, whole.inclusion, 1e-6)
    assert_allclose(parts.summary()["mean"], whole.summary()["mean"], 1e-6, 1e-12)
    rough, right = parts.predict_interval(sparse.csr_array(X[30:])), whole.predict_interval(X[30:])
    assert_allclose(rough["mean"], right["mean"], 1e-6)
    assert (rough["sd"] / right["sd"]).between(0.999, 1.05).all()


@pytest.mark.usefixtures("known_sizes")
def test_the_coding_of_a_term_does_not_matter():
    X, eta, rng = all_weak(40, 40, new=0)
    table = pd.DataFrame(X).add_prefix("x").assign(f=list("abcd") * 10)
    table["y"] = eta + rng.standard_normal(40)
    other = table.assign(f=table["f"].replace("a", "z"), x1=100 + 3 * table["x1"])
    fits = [(bs.select("y ~ . + f:x1", own, **QUICK), own) for own in (table, other)]
    assert_allclose(*(fit.inclusion for fit, _ in fits), 1e-6)
    assert_allclose(*(fit.predict_interval(own) for fit, own in fits), 0, 1e-4)


def test_the_prior_widens_gradually_and_only_by_default():
    assert wideness(41, 72) == wideness(10, 5) == 0
    assert np.abs(np.diff([wideness(p, 100) for p in range(300)])).max() < 0.02
    X, eta, rng = all_weak(100, 62, new=0)
    y, named = eta + rng.standard_normal(100), {"prior": "zellner-siow", "errors": "normal"}
    for p, gap in (60, 0), (61, 0.03):
        fits = [bs.select(X[:, :p], y, **own, **QUICK) for own in ({"errors": "normal"}, named)]
        assert_allclose(*(fit.inclusion for fit in fits), 0, gap)
        assert [len(learned(fit)) for fit in fits] == [p > 60, 0]


def test_many_weak_effects_are_predicted_as_by_the_best_ridge(tmp_path):
    X, eta, rng = all_weak()
    y = (eta + 3 * X[:, 5] + rng.standard_normal(len(eta)))[:80]
    truth, fit = (eta + 3 * X[:, 5])[80:], bs.select(X[:80], y, tolerance=0.02)
    assert (fit.selected(), fit.converged) == (["x5"], True)
    assert "A background of small effects in all columns gives" in str(fit)

    def ridge_error(penalty):  # It is told of the strong effect.
        centred, rest = X - X[:80].mean(axis=0), y - 3 * X[:80, 5]
        dual = np.linalg.solve(centred[:80] @ centred[:80].T + penalty * np.eye(80), rest)
        return np.mean((rest.mean() + centred[80:] @ centred[:80].T @ dual - eta[80:]) ** 2)

    means = fit.predict_interval(X[80:], kind="mean")
    assert 1 + np.mean((means["mean"] - truth) ** 2) < 1.1 * (
        1 + min(map(ridge_error, np.geomspace(1, 1e4, 20)))
    )
    assert 0.88 < ((means["lower"] < truth) & (truth < means["upper"])).mean() < 0.99
    fit.save(tmp_path / "wide.fit")
    assert_allclose(bs.load(tmp_path / "wide.fit").predict_interval(X[80:], kind="mean"), means)


def test_a_few_strong_effects_seldom_bring_a_background():
    rng, without = np.random.default_rng(1), 0
    for _ in range(6):
        X = rng.standard_normal((100, 150))
        fit = bs.select(X, X[:, :2].sum(axis=1) + rng.standard_normal(100), max_size=2)
        assert fit.selected() == ["x0", "x1"]
        if "no background" in learned(fit)[0]:
            assert (fit.summary()["sd"][3:] < 1e-3).all()
            without += 1
    assert without >= 4


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative-binomial"])
def test_other_families_gain_from_the_background(family):
    X, eta, rng = all_weak(150, 200)
    mean = expit(1.5 * eta) if family == "binomial" else np.exp(1 + eta / 3)
    y = 1.0 * (rng.random(len(eta)) < mean) if family == "binomial" else rng.poisson(mean)
    fit, named = (
        bs.select(X[:150], y[:150], family=family, prior=prior, errors="normal", **QUICK)
        for prior in ("adaptive", "zellner-siow")
    )
    errors = [np.mean((own.predict(X[150:]) - mean[150:]) ** 2) for own in (fit, named)]
    assert errors[0] < 0.6 * errors[1]
    ends = fit.predict_interval(X[150:], kind="mean")
    assert 0.85 < ((ends["lower"] < mean[150:]) & (mean[150:] < ends["upper"])).mean() < 0.995


@pytest.mark.parametrize("family", ["poisson", "negative-binomial"])
def test_the_background_is_not_counted_as_over_dispersion_too(family):
    X, eta, rng = all_weak(100, 120, new=200)
    y = rng.poisson(np.exp(3 + eta / 3))
    ends = bs.select(X[:100], y[:100], family=family, **QUICK).predict_interval(X[100:])
    assert 0.8 < np.mean(((y[100:] - ends["mean"]) / ends["sd"]) ** 2) ** 0.5 < 1.25


def test_classes_that_lie_apart_get_bold_chances():
    rng, y = np.random.default_rng(0), np.arange(240) % 2
    X = rng.standard_normal((240, 400)) + np.outer(y, rng.normal(0, 0.7, 400))
    fit = bs.select(X[:40], y[:40], **QUICK)
    ends = fit.predict_interval(X[40:])
    assert -np.log(np.where(y[40:], ends["mean"], 1 - ends["mean"])).mean() < 0.02
    assert ends["mean"].between(ends["lower"], ends["upper"]).all()
    assert abs(fit.summary()["mean"].iloc[0]) < 30


def test_a_strong_background_is_told_of_and_kept_by_the_selector():
    rng = np.random.default_rng(0)
    factor = rng.standard_normal(260)
    X = rng.standard_normal((260, 150)) + np.outer(factor, np.arange(150) < 100)
    y = 2 * factor + rng.standard_normal(260)
    selector = BayesianSelector(**QUICK).fit(X[:60], y[:60])
    kept, text = selector.transform(X), " ".join(str(selector.selection_).split())
    assert not selector.selection_.selected()
    assert 0 < kept.shape[1] < 25
    assert bs.regress(kept[:60], y[:60]).predict(kept[60:]) @ y[60:] > 0.55 * y[60:] @ y[60:]
    assert "very unlikely" not in text
    assert abs(float(text.split("whole R² is about ")[1][:4]) - 0.8) < 0.12


def a_few_strong(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + 3
    return X, X[:, 0] - X[:, 1], rng


@pytest.mark.parametrize(("p", "family"), [(70, "gaussian"), (600, "gaussian"), (70, "binomial")])
def test_copies_of_rows_add_nothing(p, family):
    X, eta, rng = a_few_strong(45, p)
    y = eta + rng.standard_normal(45)
    y, counts = 1.0 * (y > 0) if family == "binomial" else y, rng.integers(1, 7, 40)
    rows = rng.permutation(np.repeat(np.arange(40), counts))
    once, copied = (bs.select(X[own], y[own], **QUICK) for own in (slice(40), rows))
    counted = bs.select(X[:40], y[:40], weights=counts, weight_type="frequency", **QUICK)
    for fit in copied, counted:
        assert_allclose(fit.inclusion, once.inclusion, 0, 0.03)
        assert_allclose(fit.predict_interval(X[40:]), once.predict_interval(X[40:]), 0.05, 0.05)
        assert fit.n_rows == len(rows)
        assert any(note.endswith("rows count as 40.") for note in fit.notes)


@pytest.mark.parametrize("shared", [0, 0.5, 0.99])
def test_replicates_count_as_far_as_their_noise_is_their_own(shared):
    X, eta, rng = a_few_strong(60, 150)
    units = np.repeat(np.arange(60), 3)
    noise = shared**0.5 * rng.standard_normal(60)[units]
    y = eta[units] + noise + (1 - shared) ** 0.5 * rng.standard_normal(180)
    fit = bs.select(X[units] + rng.normal(0, 0.05, (180, 150)), y, max_size=2)
    assert fit.selected() == ["x0", "x1"]
    worth = [float(note[:-1].split()[-1]) for note in fit.notes if "rows count as" in note]
    assert_allclose(worth or 180, 180 / (1 + 2 * shared), 0.3)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("patterns", ["dummies", "haplotypes"])
def test_rows_that_are_alike_by_chance_are_no_copies(family, patterns):
    rng = np.random.default_rng(0)
    for _ in range(3):
        X = 1.0 * (rng.random((300, 40)) < 0.03)
        if patterns == "haplotypes":
            X = 1.0 * (rng.random((40, 60)) < 0.3)[rng.integers(40, size=300)]
        X[:, 0] = rng.random(300) < 0.3
        y = 1.0 * (rng.random(300) < expit(2 * X[:, 0] - 3))
        fit = bs.select(X, y, family=family, **QUICK)
        assert not any("rows count as" in note for note in fit.notes)
        assert_allclose(fit.predict(X).mean(), y.mean(), 0.1)


def test_a_continuous_outcome_makes_no_copies_of_mostly_empty_rows():
    rng = np.random.default_rng(0)
    for _ in range(10):
        X = 1.0 * (rng.random((100, 60)) < 0.01)
        X[:, 0] = rng.random(100) < 0.35
        fit = bs.select(X[:, X.any(axis=0)], X[:, 0] + rng.standard_normal(100), max_size=1)
        assert not any("rows count as" in note for note in fit.notes)


def test_a_note_counts_the_rows_that_it_names():
    X, eta, rng = a_few_strong(60, 150)
    y = eta + rng.standard_normal(60)
    y[:2] += 50
    rows = np.r_[np.arange(60), 0, 1]
    notes = " ".join(bs.select(X[rows], y[rows], max_size=2).notes)
    assert "discount 4 rows" in notes


def classes_apart(size, gap, n=60, p=100, seed=0):
    rng, y = np.random.default_rng(seed), np.arange(n + 200) % size
    X = rng.standard_normal((len(y), p)) + gap * rng.standard_normal((size, p))[y]
    return X, np.array(list("abcdefg"))[y]


@pytest.mark.parametrize(("size", "gap", "loss"), [(3, 0.7, 0.03), (5, 0.8, 0.05), (3, 0.3, 0.65)])
def test_several_classes_get_fair_chances_whichever_is_the_reference(size, gap, loss):
    X, y = classes_apart(size, gap)
    labels = np.unique(y)
    first, other = (
        bs.select(X[:60], pd.Categorical(y[:60], order), **QUICK)
        for order in (labels, np.roll(labels, 1))
    )
    chances = first.predict(X[60:])
    assert -np.log(chances.to_numpy()[y[60:, None] == labels]).mean() < loss
    assert_allclose(other.predict(X[60:])[labels], chances, 0, 0.02)
    assert_allclose(other.inclusion, first.inclusion, 0, 0.002)


def test_copies_add_nothing_to_several_classes():
    (X, y), rows = classes_apart(3, 0.7), np.r_[0:60, 0:30]
    once, copied = (bs.select(X[own], y[own], **QUICK) for own in (slice(60), rows))
    assert_allclose(copied.predict(X[60:]), once.predict(X[60:]), 0, 0.02)


def test_a_background_of_classes_is_summed_up_by_columns():
    X, y = classes_apart(3, 0.9)
    X[:, :50] = np.random.default_rng(1).standard_normal((len(y), 50))
    selector = BayesianSelector(**QUICK).fit(X[:60], y[:60])
    kept, text = np.flatnonzero(selector.support_), " ".join(str(selector.selection_).split())
    assert len(kept) > 1
    assert (kept >= 50).mean() > 0.75  # The fit holds some of the noise columns too.
    assert any(f"summed up by x{column}" in text.replace("'", "") for column in kept)
    assert learned(selector.selection_)[0].startswith("With 100 columns for 60 rows")


@pytest.mark.parametrize(("columns", "factor"), [(150, 2.54), (150, 1e6), (30, 100)])
def test_a_row_in_the_wrong_units_is_left_aside(columns, factor):
    X, eta, rng = a_few_strong(60, 150)
    y = eta + rng.standard_normal(60)
    X[0, :columns] *= factor
    fit, without = (bs.select(X[k:], y[k:], max_size=2) for k in (0, 1))
    assert_allclose(fit.inclusion, without.inclusion, 0, 0.02)
    assert_allclose(fit.summary()["mean"][1:], without.summary()["mean"][1:], 0, 0.05)
    assert any("Are the units right?" in note for note in fit.notes)


@pytest.mark.parametrize(
    ("more", "options"),
    [
        ("", {"errors": "student-t"}),
        ("", {"weights": "w", "weight_type": "sampling"}),
        ("", {"cluster": "g"}),
        ("", {"time": "t"}),
        ("", {"always": "g"}),
        (" + (1 | g)", {}),
        (" - 1", {"drop": "g"}),
        ("", {}),
        (" - x0 + gaps", {}),
    ],
    ids=str,
)
def test_it_works_with_errors_and_levels(more, options):
    X, eta, rng = all_weak(100, 120, new=100)
    codes = np.arange(200) % 20
    table = pd.DataFrame(X).add_prefix("x").assign(g=[f"g{code}" for code in codes])
    table = table.assign(w=rng.uniform(1, 2, 200), t=np.arange(200.0))
    if "gaps" in more:
        table["gaps"] = table["x0"].where(codes % 3 > 0)
    table["y"] = eta + rng.normal(0, 0.5, 20)[codes] + rng.standard_normal(200)
    fit, named = (
        bs.select(f"y ~ . - w - t{more}", table[:100], prior=prior, **options, **QUICK)
        for prior in ("adaptive", "zellner-siow")
    )
    ends, y = fit.predict_interval(table[100:]), table["y"][100:]
    assert np.mean((ends["mean"] - y) ** 2) < 0.8 * np.mean((named.predict(table[100:]) - y) ** 2)
    assert ((ends["lower"] < y) & (y < ends["upper"])).mean() > 0.87
    if fit._record.data.levels is not None and "gaps" not in more:
        effects, means = fit.group_effects("g")["mean"], fit.summary()["mean"]
        parts = means.iloc[0] + X[100:] @ means.iloc[1:] + effects[table["g"][100:]].to_numpy()
        assert_allclose(ends["mean"], parts, 0, 1e-6)


def _apart(seed, shares, gap, copies):
    """60 rows of classes that differ a little in all 150 columns, and 300 new ones."""
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), 360, p=shares)
    X = rng.normal(size=(360, 150)) + gap * rng.normal(size=(len(shares), 150))[y]
    own = np.arange(60).repeat(copies)
    return X[own] + rng.normal(0, 0.15, (len(own), 150)), y[own], X[60:], y[60:]


@pytest.mark.parametrize(
    ("shares", "gap", "copies", "tables"),
    [((0.65, 0.25, 0.1), 0.35, 1, 2), ((0.5, 0.5), 0.15, 2, 4)],
)
def test_chances_are_calibrated_for_unequal_classes_and_near_copies(shares, gap, copies, tables):
    excess = []
    for seed in range(tables):
        X, y, new, truth = _apart(seed, shares, gap, copies)
        family = "multinomial" if len(shares) > 2 else None
        chances = bs.select(X, y, family=family, tolerance=0.2).predict(new).to_numpy()
        chances = chances if family else np.column_stack([1 - chances, chances])
        excess.append(chances.max(axis=1).mean() - (chances.argmax(axis=1) == truth).mean())
    assert -0.1 < np.mean(excess) < 0.05
