"""Ordinal and multinomial outcomes, against R, importance sampling and known truths."""

import numpy as np
import pandas as pd
import pytest
from conftest import reference
from profile_truth import log_bayes_factor
from scipy.special import expit, log_softmax, softmax

import bayesift as bs
from bayesift.cli import main

R = reference("families")
TABLE = pd.DataFrame(R["table"])
OUTCOMES = {"ordinal": "grade", "multinomial": "kind"}
both = pytest.mark.parametrize("family", OUTCOMES)


def chances(family, eta):
    if family == "multinomial":
        return softmax(np.multiply.outer(eta, [0, 1, -0.7]), axis=-1)
    return np.diff(expit(np.array([-np.inf, -0.7, 0.8, np.inf]) - eta[..., None]))


def classes(family, seed, n=200, slopes=(1, 0, 0)):
    rng = np.random.default_rng(seed)
    X = 0.6 * rng.normal(size=(n, 1)) + 0.8 * rng.normal(size=(n, len(slopes)))
    y = (chances(family, X @ slopes).cumsum(axis=1) < rng.random((n, 1))).sum(axis=1)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


@both
def test_one_model_is_that_of_polr_or_multinom(family):
    fit = bs.regress(f"{OUTCOMES[family]} ~ a + b + g", TABLE, family=family)
    summary, theirs = fit.summary(), R["fits"][family]
    np.testing.assert_allclose(summary["mean"], theirs["mean"], atol=2e-5)
    np.testing.assert_allclose(summary["sd"], theirs["sd"], rtol=3e-3)
    np.testing.assert_allclose(fit.predict(TABLE[:4]), R["chances"][family], atol=0.005)
    np.testing.assert_allclose(fit.draws(20_000).std(), summary["sd"], rtol=0.03)
    assert fit.log_score(TABLE).sum() == pytest.approx(theirs["loglik"], abs=0.5)


def test_ordinal_bayes_factors_are_those_of_importance_sampling():
    for seed in range(3):
        table = classes("ordinal", seed, 50, (1, 0.3))
        X, y = (table[["x0", "x1"]] - table[["x0", "x1"]].mean()).to_numpy(), table["y"]

        def log_likelihood(theta):  # The gap's log has the flat prior.
            half, eta = np.exp(theta[:, 1:2]) / 2, theta[:, :1] + theta[:, 2:] @ X.T  # noqa: B023
            low, high = expit(-half - eta), expit(half - eta)
            return np.log(np.choose(y, [low, high - low, 1 - high]) + 1e-300).sum(axis=1)  # noqa: B023

        truth = log_bayes_factor(log_likelihood, np.zeros(2), X.T @ X / len(X) / 4)
        fit = bs.regress("y ~ .", table, family="ordinal", prior="zellner-siow")
        assert fit.log_bayes_factor == pytest.approx(truth, abs=0.08)


def test_multinomial_bayes_factors_are_those_of_importance_sampling():
    for seed in range(3):
        table = classes("multinomial", seed, 60, (0.8, 0.2))
        X, y = (table[["x0", "x1"]] - table[["x0", "x1"]].mean()).to_numpy(), np.eye(3)[table["y"]]

        def log_likelihood(theta):
            eta = theta[:, None, :2] + X @ theta[:, 2:].reshape(-1, 2, 2)  # noqa: B023
            return (y * log_softmax(np.pad(eta, [(0, 0), (0, 0), (1, 0)]), axis=2)).sum(axis=(1, 2))  # noqa: B023

        shares = y.mean(axis=0)
        information = (np.diag(shares) - np.outer(shares, shares))[1:, 1:]
        unit = np.kron(X.T @ X / len(X), information) / (1 - shares @ shares)
        truth = log_bayes_factor(log_likelihood, np.zeros(2), unit)
        fit = bs.regress("y ~ .", table, family="multinomial", prior="zellner-siow")
        assert fit.log_bayes_factor == pytest.approx(truth, abs=0.08)


@pytest.mark.parametrize(
    "options", [{}, {"prior": "normal"}, {"weights": "w"}, {"cluster": "family"}, {"always": "b"}]
)
def test_the_reference_class_does_not_matter(options):
    table = TABLE[:250].assign(a=TABLE["a"].mask(TABLE["o"] > 0.2) + 1e8)
    first, second = (
        bs.select(f"relevel(kind, '{label}') ~ a + b + g + o", table, **options) for label in "ux"
    )
    np.testing.assert_allclose(first.inclusion, second.inclusion, atol=0.003)
    chances = first.predict(table[:20])
    np.testing.assert_allclose(chances, second.predict(table[:20])[list(chances)], atol=0.01)


def test_odds_that_are_not_proportional_are_named():
    def share_named(spread, tables):
        named = 0
        for seed in range(tables):
            rng = np.random.default_rng(seed)
            table = pd.DataFrame(rng.normal(size=(400, 3)), columns=["shift", "spread", "noise"])
            latent = table["shift"] + np.exp(spread * table["spread"]) * rng.logistic(size=400)
            fit = bs.select(table, np.searchsorted([-2, -0.5, 0.5, 2], latent), family="ordinal")
            named += any("not proportional: the effect of 'spread'" in note for note in fit.notes)
        return named / tables

    assert share_named(0.3, 10) == 1
    assert share_named(0, 30) < 0.1


def test_reversing_the_scale_only_turns_the_signs():
    up, down = (bs.select(f"I({s}grade) ~ a + b + g", TABLE, family="ordinal") for s in "+-")
    np.testing.assert_allclose(up.inclusion, down.inclusion, atol=1e-6)
    np.testing.assert_allclose(up.summary()["mean"][4:], -down.summary()["mean"][4:], atol=1e-5)


def in_groups(seed, n=600, groups=25, sd=0.45):
    """x1 is noise that is constant within the groups. Also returns the effects and the chances."""
    rng, group = np.random.default_rng(seed), np.arange(n) * groups // n
    x, effects = rng.normal(size=n), rng.normal(0, sd, (groups, 3))
    truth = softmax(np.outer(x, [0, 0.5, -0.4]) + [0.6, 0, -0.4] + effects[group], axis=1)
    y = np.array(["a", "b", "c"])[(truth.cumsum(axis=1) < rng.random((n, 1))).sum(axis=1)]
    columns = {"x0": x, "x1": rng.normal(size=groups)[group], "g": pd.Categorical(group), "y": y}
    return pd.DataFrame(columns), effects, truth


def test_a_large_factor_with_small_effects_on_the_classes_is_found_and_covered():
    found, covered = [], []
    for seed in range(5):
        table, effects, truth = in_groups(seed)
        fit = bs.select("y ~ .", table)
        found.append(fit.inclusion)
        for ends, real in (
            (fit.group_effects("g"), effects[:, 1:] - effects[:, :1]),
            (fit.predict_interval(table[::24]), truth[::24]),
        ):
            covered.append(np.mean((ends["lower"] < real.ravel()) & (real.ravel() < ends["upper"])))
    assert pd.DataFrame(found)["g"].mean() > 0.9
    assert pd.DataFrame(found)["x1"].mean() < 0.2
    np.testing.assert_allclose(np.reshape(covered, (-1, 2)).mean(axis=0), 0.95, atol=0.04)


def test_crossed_effects_on_the_classes_are_those_of_dense_algebra():
    table = in_groups(0, 400, 12, 0.8)[0].assign(h=np.arange(400) % 5)
    fit = bs.regress("y ~ x0 + (1 | g) + (1 | h)", table)
    variances = np.repeat(fit._record.data.levels.variances, [36, 15])
    short = np.column_stack([np.ones(400), table["x0"]])
    Z = np.hstack([np.eye(12)[table["g"]], np.eye(5)[table["h"]]])
    design = np.concatenate(
        [np.kron(short[:, None], np.eye(3)[:, 1:]), np.kron(Z[:, None], np.eye(3))], axis=2
    )
    prior, theta = np.diag(np.r_[np.zeros(4), 1 / variances]), np.zeros(55)
    for _ in range(10):
        p = softmax(design @ theta, axis=1)
        centred = design - p[:, None] @ design
        precision = np.einsum("ik,ika,ikb->ab", p, centred, centred) + prior
        score = np.einsum("ik,ika->a", pd.get_dummies(table["y"]) - p, design)
        theta += np.linalg.solve(precision, score - prior @ theta)
    odds = np.eye(55)[2:4], np.kron(np.eye(12), np.eye(3)[1:] - np.eye(3)[0]) @ np.eye(55)[4:40]
    for ours, sums in zip((fit.summary()[2:], fit.group_effects("g")), odds, strict=True):
        sd = np.sqrt(np.diag(sums @ np.linalg.solve(precision, sums.T)))
        np.testing.assert_allclose(ours["mean"], sums @ theta, atol=0.02)
        np.testing.assert_allclose(ours["sd"], sd, rtol=0.06)


def test_two_classes_are_a_logistic_regression():
    fits = [bs.select("b ~ a + grade + g", TABLE, family=f) for f in ("binomial", "multinomial")]
    np.testing.assert_allclose(*(fit.inclusion for fit in fits), atol=1e-4)


@both
def test_sampling_agrees_with_enumeration(family):
    table = classes(family, 0, slopes=(0.5, 0.3, 0.25, 0, 0, 0))
    exact = bs.select("y ~ .", table, family=family)
    sampled = bs.select("y ~ .", table, family=family, method="mcmc", tolerance=0.01)
    np.testing.assert_allclose(sampled.inclusion, exact.inclusion, atol=0.03)


@both
def test_gaps_in_a_strong_column_let_no_neighbour_in(family):
    table = classes(family, 1, 4000, (2, 0))
    lacking = table.assign(x0=table["x0"].mask(table.index % 5 < 2))
    fit, whole = (bs.select("y ~ .", own, family=family) for own in (lacking, table))
    assert fit.inclusion["x1"] < 0.5
    assert (np.abs(fit.summary() - whole.summary())["mean"] < 2 * fit.summary()["sd"] + 0.01).all()
    x0 = np.random.default_rng(0).normal(0.36, np.sqrt(1 - 0.36**2), 20_000)
    truth = chances(family, 2 * x0).mean(axis=0)
    np.testing.assert_allclose(fit.predict({"x0": np.nan, "x1": 1}), [truth], atol=0.035)


@both
@pytest.mark.parametrize("fitter", [bs.regress, bs.select])
def test_separated_classes_get_sane_chances(family, fitter):
    table = classes(family, 2, 90).assign(y=lambda t: np.searchsorted([-0.5, 0.5], t["x0"]))
    fit = fitter("y ~ .", table, family=family)
    assert np.isfinite(fit.summary()).all(axis=None)
    far = fit.predict({"x0": [-1.5, 0, 1.5], "x1": 0, "x2": 0})
    assert np.diag(far).min() > 0.9
    np.testing.assert_allclose(far.sum(axis=1), 1)
    assert any("Separation: 'x0'" in note for note in fit.notes)


@both
def test_intervals_and_contrasts_are_by_class(family):
    fit = bs.select(f"{OUTCOMES[family]} ~ a + b", TABLE, family=family)
    wide, long = fit.predict(TABLE[:2]), fit.predict_interval(TABLE[:2])
    np.testing.assert_allclose(long["mean"].unstack(), wide)
    assert ((long["lower"] < long["mean"]) & (long["mean"] < long["upper"])).all()
    difference = fit.contrast(TABLE[:1], TABLE[1:2])
    np.testing.assert_allclose(difference["mean"], wide.iloc[0] - wide.iloc[1], atol=0.003)
    ratios = fit.contrast({"b": 1}, {"b": 0}, ratio=True)["mean"]
    wanted = fit.summary(exponentiate=True).filter(regex="^b", axis=0)["mean"]
    np.testing.assert_allclose(ratios, wanted)
    with pytest.raises(bs.BayesiftError, match="only of kind='mean'"):
        fit.predict_interval(TABLE[:1], kind="observation")


def test_the_outcome_implies_the_family_and_an_unused_class_is_named():
    labels = ["poor", "fair", "fine", "good", "best", "never"]
    ordered = pd.Categorical.from_codes(TABLE["grade"], labels, ordered=True)
    fit = bs.select("y ~ a + b", TABLE.assign(y=ordered))
    assert (fit.family.name, list(fit.predict(TABLE[:1]))) == ("ordinal", labels[:5])
    assert any("No fitted row has the outcome 'never'" in note for note in fit.notes)
    text = TABLE.assign(y=ordered.astype(str))
    assert bs.select("y ~ a + b", text).family.name == "multinomial"
    same = bs.select('ordered(y, c("poor", "fair", "fine", "good", "best")) ~ a + b', text)
    pd.testing.assert_frame_equal(same.summary(), fit.summary())


def test_the_command_line_gives_a_column_for_each_class(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE[["kind", "a", "b", "g"]].to_csv("all.csv", index=False)
    main(["select", "all.csv", "--target", "kind", "--save", "a.fit", "--report", "a.html"])
    main(["predict", "a.fit", "all.csv", "--output", "out.csv"])
    wanted = bs.select("kind ~ a + b + g", TABLE).predict(TABLE)
    np.testing.assert_allclose(pd.read_csv("out.csv").filter(like="mean"), wanted, rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("kind ~ a", {"family": "ordinal"}, "order of the labels .* is unknown"),
        ("ordered(kind) ~ a", {}, "text needs its levels in order"),
        ("kind ~ a", {"family": "gaussian"}, "Use family='multinomial' or 'ordinal'"),
        ("b ~ a", {"family": "ordinal"}, "two values"),
        ("cost ~ a", {"family": "ordinal"}, "at most 50 classes"),
        ("kind ~ a + offset(o)", {}, "cannot take an offset"),
        ("kind ~ a", {"errors": "student-t"}, "cannot take errors='student-t'"),
        ("kind ~ a", {"prior": bs.Normal(intercept_sd=1)}, "prior on the intercept"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(formula, options, message):
    with pytest.raises(bs.BayesiftError, match=message):
        bs.select(formula, TABLE, **options)
