"""Clustered errors: against R's sandwich and exact tests, and by how often they mislead."""

import numpy as np
import pandas as pd
import pytest
from conftest import reference
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.special import expit, logit

import bayesift as bs
from bayesift.cli import main
from bayesift.sklearn import BayesianSelector, BMAClassifier, BMARegressor

R = reference("dependence")
TABLE = pd.DataFrame(R["table"])
FAMILIES = {"level": {}, "sick": {}, "visits": {"family": "poisson"}}


def grouped(rng, sizes, shared=2, own=1):
    """The real column is first, and then come those that are constant within clusters."""
    g = np.repeat(np.arange(len(sizes)), sizes)
    between, within = rng.normal(size=(len(sizes), shared))[g], rng.normal(size=(len(g), own + 1))
    X = np.c_[within[:, 0], between, within[:, 1:]]
    return X, 0.6 * X[:, 0] + rng.normal(size=len(sizes))[g], g


@pytest.mark.parametrize("y", FAMILIES)
def test_the_meat_is_that_of_r_and_the_errors_are_a_little_wider(y):
    theirs = R["clustered"][y]
    fit = bs.regress(f"{y} ~ a + b", TABLE, cluster="g", **FAMILIES[y])
    sandwich = fit.family.sandwich(fit._record.data)
    model = sandwich.reference
    new = np.column_stack([np.ones(len(TABLE)), TABLE[["a", "b"]]])
    to_coefficients, sd = np.linalg.lstsq(new, model.basis)[0], np.diag(theirs["CR2"]) ** 0.5

    def gap(kind, scores):
        influence = sandwich.clusters.sums(model.basis, scores) @ to_coefficients.T
        return np.abs((influence.T @ influence - theirs[kind]) / np.outer(sd, sd)).max()

    # For counts ours is at a posterior mode, and corrects Pearson's residuals, not the raw ones.
    assert gap("CR0", model.score) < (1e-8 if y == "level" else 0.01)
    assert gap("CR2", sandwich.scores.scores) < (1e-4 if y == "level" else 0.08)

    ours = fit.summary()
    assert_allclose((ours["mean"] - theirs["mean"]) / sd, 0, 0, 0.15)
    assert (ours["sd"] > sd).all()
    assert (ours["sd"] < 1.4 * np.diag(theirs["jackknife"]) ** 0.5).all()


def test_pairs_give_the_paired_t_test():
    rng = np.random.default_rng(0)
    pair, x = np.repeat(np.arange(100), 2), np.tile([0.0, 1], 100)
    y = 10 * rng.normal(size=100)[pair] + 0.5 * x + rng.normal(size=200)
    ends = bs.regress(x[:, None], y, cluster=pair).summary().loc["x0", ["lower", "upper"]]
    assert_allclose(ends, stats.ttest_rel(y[1::2], y[::2]).confidence_interval(), 0, 0.015)


@pytest.mark.parametrize("function", [bs.select, bs.screen])
@pytest.mark.parametrize("binary", [False, True])
def test_rows_that_repeat_their_cluster_give_the_evidence_of_one_row_each(function, binary):
    odds = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X, g = rng.normal(size=(80, 3)), np.repeat(np.arange(80), 30)
        y = 0.3 * X[:, 0] + rng.normal(size=80)
        y, noise = (y > 0, False) if binary else (y, rng.normal(0, 0.1, len(g)))
        repeated = function(X[g], y[g] + noise, cluster=g)
        odds.append([logit(fit.inclusion) for fit in (repeated, function(X, y))])
    # A prior that counted the rows would cost each column log(30) / 2 = 1.7 more.
    assert abs(np.mean([clustered[1:] - plain[1:] for clustered, plain in odds])) < 0.5


def test_clusters_that_start_alike_are_not_given_a_random_intercept():
    g, t = np.repeat(np.arange(60), 10), np.tile(np.arange(10.0), 60)
    fits = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        y = rng.normal(size=60)[g] * t + rng.normal(size=600)
        fits.append(bs.regress(t[:, None], y, cluster=g).summary()["sd"])
    # The truth is 0.076 and 0.13. A random intercept would give the first 0.6.
    assert (np.mean(fits, axis=0) > [0.076, 0.125]).all()
    assert (np.mean(fits, axis=0) < [0.3, 0.17]).all()


def few(rng):
    X, eta, g = grouped(rng, [60] * 5)
    return X, eta + rng.normal(size=len(g)), g


def unequal(rng):
    X, eta, g = grouped(rng, [300, 100, *[8] * 15])
    return X, eta + rng.normal(size=len(g)), g


def crowded(rng):
    X, eta, g = grouped(rng, [25] * 8, shared=9)
    return X, eta + rng.normal(size=len(g)), g


def one_treated(rng):
    X, eta, g = grouped(rng, [30] * 10, shared=0, own=2)
    late = np.arange(300) % 30 >= 15
    X[:, 1], X[:, 2] = late & (g == 0), g == 1
    return X, eta + 0.6 * late * rng.normal(size=10)[g] + rng.normal(size=300), g


def wild(rng):
    X, eta, g = grouped(rng, [15] * 15)
    return X, eta + np.r_[-999, rng.normal(size=224)], g


def binary(rng):
    X, eta, g = grouped(rng, [60] * 15)
    return X, rng.random(len(g)) < expit(eta), g


@pytest.mark.parametrize("draw", [few, unequal, crowded, one_treated, wild, binary])
def test_noise_stays_out_and_the_effect_is_found(draw):
    tables = [draw(np.random.default_rng(seed)) for seed in range(8)]
    for function, some in (bs.select, tables), (bs.screen, tables[:4]):
        found = np.array([function(X, y, cluster=g).inclusion for X, y, g in some])
        assert (found[:, 1:] > 0.75).mean() < 0.05
        assert (found[:, 0] > 0.5).mean() > 0.8


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_wide_table_keeps_noise_out_and_its_level_uncertain(family):
    for seed in range(2):
        rng = np.random.default_rng(seed)
        X, eta, g = grouped(rng, [12] * 12, shared=100, own=100)
        y = rng.poisson(np.exp(2 + eta)) if family == "poisson" else eta + rng.normal(0, 0.7, 144)
        fit = bs.select(
            sparse.csc_matrix(X) if seed else X, y, family=family, cluster=g, max_size=1
        )
        assert fit.selected() == ["x0"]
        assert 0.15 < fit.summary().loc["Intercept", "sd"] < 0.7  # The truth is 0.29 or more.


def test_prediction_intervals_hold_in_new_clusters():
    inside = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        (X, eta, g), (new, truth, _) = grouped(rng, [20] * 12, 4), grouped(rng, [1] * 200, 4)
        ends = bs.select(X, eta + rng.normal(0, 0.5, 240), cluster=g).predict_interval(new, 0.9)
        truth += rng.normal(0, 0.5, 200)
        inside.append(((ends["lower"] <= truth) & (truth <= ends["upper"])).mean())
    assert 0.87 < np.mean(inside) < 0.97


@pytest.mark.parametrize("y", FAMILIES)
def test_order_labels_and_frequencies_change_nothing(y):
    table = TABLE[:150].assign(copies=1 + np.arange(150) % 3)
    counted = {"weights": "copies", "weight_type": "frequency"}
    repeated = table.loc[table.index.repeat(table.copies)].sample(frac=1, random_state=0)
    labels = [f"school {-g}" for g in repeated.g]
    assert_allclose(
        bs.regress(f"{y} ~ a + b", table, cluster="g", **counted, **FAMILIES[y]).summary(),
        bs.regress(f"{y} ~ a + b", repeated, cluster=labels, **FAMILIES[y]).summary(),
        1e-3,
    )


def test_the_cluster_is_left_out_unless_it_is_named():
    table = TABLE.loc[TABLE.g <= 8, ["level", "a", "g"]]
    assert list(bs.select("level ~ .", table, cluster="g").inclusion.index) == ["a"]
    named, plain = (
        bs.regress("level ~ a + factor(g)", table, **options).predict_interval(table)["sd"]
        for options in ({"cluster": "g"}, {"errors": "normal"})
    )
    assert_allclose(named, plain, 0.2)  # The levels are known, so they add no noise.


def test_rows_without_a_label_are_left_out_with_a_note():
    table = TABLE.assign(g=TABLE.g.where(TABLE.index >= 5))
    fit = bs.regress("level ~ a", table, cluster="g")
    assert "missing values in 'g' (5)" in fit.notes[0]
    assert_allclose(fit.summary(), bs.regress("level ~ a", TABLE[5:], cluster="g").summary())


def test_the_call_stored_fits_and_the_command_line(tmp_path):
    fit = bs.select("level ~ a + b", TABLE, cluster="g")
    assert "60 clusters of 'g'" in fit.notes[0]
    assert_allclose(eval(fit._record.call, {"bs": bs, "table": TABLE}).summary(), fit.summary())
    TABLE.to_csv(csv := tmp_path / "table.csv", index=False)
    flags = ["--formula", "level ~ a + b", "--cluster", "g", "--save", str(tmp_path / "fit")]
    assert main(["select", str(csv), *flags]) == 0
    assert main(["select", str(csv), *flags, "--stream"]) == 2
    stored, new = bs.load(tmp_path / "fit"), TABLE[["a", "b"]]
    assert_allclose(stored.predict_interval(new), fit.predict_interval(new))
    assert_allclose(stored.sensitivity(["adaptive"]).squeeze()[fit.inclusion.index], fit.inclusion)


def test_only_models_with_the_same_errors_are_compared():
    fit = bs.select("level ~ a + b", TABLE, cluster="g")
    assert len(bs.compare({"a": fit.model("a"), "b": fit.model("b")})) == 2
    for options in {"cluster": TABLE.g // 2}, {"errors": "normal"}:
        other = bs.select("level ~ a + b", TABLE, **options)
        with pytest.raises(bs.BayesiftError, match="their errors"):
            bs.compare({"a": fit.model("a"), "b": other.model("a")})


@pytest.mark.parametrize(
    ("kind", "y"), [(BMARegressor, "level"), (BMAClassifier, "sick"), (BayesianSelector, "level")]
)
def test_estimators_take_clusters_as_routed_metadata(kind, y):
    from sklearn import config_context
    from sklearn.pipeline import make_pipeline

    X, expected = TABLE[["a", "b"]], bs.select(f"{y} ~ a + b", TABLE, cluster="g").inclusion
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(kind().set_fit_request(cluster=True))
        assert_allclose(pipeline.fit(X, TABLE[y], cluster=TABLE.g)[-1].inclusion_, expected)
    with pytest.raises(bs.BayesiftError, match="one value for each"):
        kind().fit(X, TABLE[y], cluster="g")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": np.zeros(len(TABLE))}, "two clusters or more"),
        ({"cluster": "g", "errors": "normal"}, "needs robust errors"),
        ({"cluster": "g", "prior": bs.Normal(noise_sd=1)}, "cluster="),
        ({"cluster": "gg"}, "Did you mean 'g'"),
    ],
)
def test_what_cannot_be_served_is_refused(options, message):
    with pytest.raises(bs.BayesiftError, match=message):
        bs.regress("level ~ a", TABLE, **options)
