import pickle
import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from brute_force import brute_force
from conftest import random_table
from joblib import Parallel, delayed, parallel_config
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import load_iris, make_regression
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import bayesift as bs
from bayesift.sklearn import BayesianSelector, BMAClassifier, BMARegressor

ESTIMATORS = [BayesianSelector, BMARegressor, BMAClassifier]


def problem(n=80, p=6, seed=0):
    """y needs the first and the third column."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.standard_normal((n, p))).add_prefix("c")
    return X, (1 + 2 * X["c0"] - 1.5 * X["c2"] + rng.standard_normal(n)).to_numpy()


# The size limit keeps the checks with 30 columns quick.
@estimator_checks.parametrize_with_checks([kind(max_size=2) for kind in ESTIMATORS])
@pytest.mark.filterwarnings("ignore::bayesift.BayesiftWarning", "ignore:No features were selected")
def test_scikit_learns_own_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    check(estimator)


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learns_checks_of_names(kind):
    checks = [estimator_checks.check_dataframe_column_names_consistency]
    if kind is BayesianSelector:
        checks += [
            estimator_checks.check_transformer_get_feature_names_out_pandas,
            estimator_checks.check_set_output_transform_pandas,
            estimator_checks.check_set_output_transform_polars,
        ]
    for check in checks:
        check(kind.__name__, kind(min_features=1) if kind is BayesianSelector else kind())


def test_the_regressor_against_brute_force():
    table = random_table(0, factors=()).drop(columns="w")
    X, truth = table.drop(columns="y"), brute_force(table, ["x0", "x1", "x2", "x3"])
    model = BMARegressor().fit(X, table["y"])
    np.testing.assert_allclose([model.intercept_, *model.coef_], truth.mean, rtol=1e-5)
    np.testing.assert_allclose(model.inclusion_, truth.inclusion, atol=1e-6)
    assert list(model.selection_.inclusion.index) == list(X)
    rows = np.column_stack([np.ones(len(X)), X])
    variance = np.einsum("ij,jk,ik->i", rows, truth.covariance, rows) + truth.noise
    mean, sd = model.predict(X, return_std=True)
    np.testing.assert_allclose([mean, sd], [rows @ truth.mean, np.sqrt(variance)], rtol=1e-4)


def test_the_regressor_treats_zeros_and_ones_as_numbers():
    X, y = problem()
    assert BMARegressor().fit(X, 1 * (y > 1)).selection_.family == bs.Gaussian()


def test_the_classifier_approaches_logistic_regression_on_the_true_features():
    X, _ = problem(n=3000)
    event = np.random.default_rng(1).random(3000) < expit(0.5 + X["c0"] - X["c2"])
    y = np.where(event, "well", "ill")
    model, true = BMAClassifier().fit(X, y), X[["c0", "c2"]]
    peer = LogisticRegression(C=1e6).fit(true, y)
    assert list(model.classes_) == ["ill", "well"]
    np.testing.assert_allclose(model.coef_[:, [0, 2]], peer.coef_, atol=0.01)
    np.testing.assert_allclose(model.intercept_, peer.intercept_, atol=0.01)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(true), atol=0.02)


def test_several_classes_are_one_multinomial_fit():
    X, y = load_iris(return_X_y=True)
    model, fit = BMAClassifier().fit(X, y), bs.select(X, y, family="multinomial")
    assert model.score(X, y) > 0.9
    assert model.coef_.shape == (3, 4)
    np.testing.assert_allclose(model.coef_.sum(axis=0), 0, atol=1e-9)
    np.testing.assert_allclose(model.inclusion_, fit.inclusion, atol=1e-6)
    assert ((X @ model.coef_.T + model.intercept_).argmax(axis=1) == y).mean() > 0.9


def test_the_order_of_the_rows_does_not_steer_a_sampled_classifier():
    X, y = problem(n=30)
    forward, backward = (
        BMAClassifier(method="mcmc", tolerance=0.1).fit(X[::step], y[::step] > 1)
        for step in (1, -1)
    )
    np.testing.assert_array_equal(forward.coef_, backward.coef_)


def test_the_selector_tells_classes_from_numbers():
    X, _ = problem(n=300)
    middle = np.where(X["c1"] + X["c5"] / 9 > 0.5, 1, np.where(X["c3"] > X["c4"], 0, 2))
    for y in middle, np.array(["a", "b", "c"], dtype=object)[middle]:
        assert BayesianSelector().fit(X, y).support_[[1, 3, 4]].all()
    assert not BayesianSelector(family="gaussian").fit(X, middle).support_[1]
    X, y = problem()
    for labels in (0, 1), (False, True), (-0.5, 2.5), ("no", "yes"):
        selector = BayesianSelector().fit(X, np.array(labels)[1 * (y > 1)])
        assert selector.selection_.family == bs.Binomial()
        assert list(selector.get_feature_names_out()) == bs.select(X, y > 1).selected()
    assert BayesianSelector().fit(X, (10 * y).astype(int)).selection_.family == bs.Gaussian()


def test_the_selectors_options():
    X, y = problem()

    def kept(X=X, y=y, **options):
        return list(BayesianSelector(**options).set_output(transform="pandas").fit_transform(X, y))

    assert kept(always="c4", groups={"pair": ["c2", "c5"]}) == ["c0", "c2", "c4", "c5"]
    assert kept(X.assign(twin=X["c0"])) == ["c0", "c2"]
    assert kept(X.assign(twin=X["c0"]), fdr=0.01) == ["c2"]
    likely = y + 0.4 * X["c1"] / X["c1"].std()  # A third feature has about four chances in five.
    assert kept(y=likely, fdr=0.01) == bs.select(X, likely).selected(fdr=0.01) != kept(y=likely)
    noise = np.random.default_rng(1).standard_normal(len(y))
    with pytest.warns(UserWarning, match="No features were selected"):
        assert kept(y=noise) == []
    assert kept(y=noise, min_features=1) == [bs.select(X, noise).inclusion.idxmax()]


def test_features_keep_their_places_whatever_they_are_called():
    X, y = problem()
    X["c1"] = 7.0
    names = ["Unnamed: 0", "Intercept", "y", "a:b", " A", "a"]
    named = X.set_axis(names, axis=1)
    model, plain = BMARegressor().fit(named, y), BMARegressor().fit(X.to_numpy(), y)
    np.testing.assert_allclose(model.predict(named, True), plain.predict(X.to_numpy(), True))
    assert model.coef_[1] == model.inclusion_[1] == 0
    assert list(BayesianSelector().fit(named, y).get_feature_names_out()) == ["Unnamed: 0", "y"]


@pytest.mark.parametrize("p", [6, 700])
def test_sparse_input_gives_the_dense_answer(p):
    X, y = problem(n=150, p=p)
    X = np.where(X.abs() > 0.7, X, 0)
    thin, full = (BMARegressor().fit(rows, y) for rows in (sparse.csr_array(X), X))
    np.testing.assert_allclose(thin.predict(sparse.coo_array(X), True), full.predict(X, True), 1e-6)


def test_noise_free_data_are_recovered_with_a_warning():
    X, y, coef = make_regression(60, 40, n_informative=4, bias=3, coef=True, random_state=0)
    with pytest.warns(bs.BayesiftWarning, match="exact function"):
        model, selector = BMARegressor().fit(X, y), BayesianSelector().fit(X, y)
    np.testing.assert_allclose([model.intercept_, *model.coef_], [3, *coef], atol=1e-9)
    np.testing.assert_array_equal(selector.support_, coef != 0)
    assert model.predict(X, return_std=True)[1].max() < 1e-4


@pytest.mark.parametrize("coef", [[1, 2, 3], [0, 0, 0]], ids=["exact", "constant"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "no-such-prior"}, "no-such-prior"),
        ({"prior": bs.Reference()}, "improper"),
        ({"prior": bs.Normal(sd={"c9": 1})}, "c9"),
        ({"model_prior": bs.Bernoulli({"c9": 0.2})}, "c9"),
        ({"model_prior": bs.BetaBinomial(expected_size=50)}, "expected_size"),
        ({"max_size": -5}, "max_size"),
        ({"method": "guess"}, "method"),
        ({"tolerance": 2}, "tolerance"),
        ({"max_time": -1}, "max_time"),
        ({"always": "c9"}, "c9"),
        ({"groups": {"g": ["c9"]}}, "c9"),
        ({"rule": "most"}, "rule"),
    ],
)
@pytest.mark.filterwarnings("ignore::bayesift.BayesiftWarning")
def test_bad_parameters_are_errors_without_noise_too(options, message, coef):
    X, _ = problem()
    with pytest.raises(ValueError, match=message):
        BayesianSelector(**options).fit(X, X.iloc[:, :3] @ np.array(coef, dtype=float))


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({}, 3),
        ({"always": "c0"}, 2),
        ({"always": ["c5"]}, 3),
        ({"always": ["c0", "c1", "c2", "c4"]}, 0),
        ({"groups": {"pair": ["c0", "c1"]}}, 2),
        ({"model_prior": bs.Bernoulli({"c0": 0.9})}, 3),
        ({"model_prior": bs.SizePrior([0, 1, 1, 1])}, 3),
    ],
)
def test_without_noise_max_size_is_obeyed_or_the_fit_refused(options, size):
    X, _ = problem()
    y = 4 + X.iloc[:, :3] @ [1, 2, 3]
    with pytest.warns(bs.BayesiftWarning, match="exact function"):
        model = BMARegressor(max_size=size, **options).fit(X, y)
    np.testing.assert_allclose([model.intercept_, *model.coef_], [4, 1, 2, 3, 0, 0, 0], atol=1e-9)
    held = {"c0", "c1", "c2", *np.atleast_1d(options.get("always", "c0"))}
    assert set(X.columns[model.inclusion_ > 0]) == held
    if size:
        with pytest.raises(ValueError, match=f"max_size must be {size} or more"):
            BMARegressor(max_size=size - 1, **options).fit(X, y)


def test_a_subclass_may_add_a_parameter():
    class Scaled(BMARegressor):
        def __init__(self, factor=1, max_size=None):
            super().__init__(max_size=max_size)
            self.factor = factor

    model = clone(Scaled(2, max_size=1)).fit(*problem())
    assert repr(model) == "Scaled(factor=2, max_size=1)"
    assert (model.tolerance, model.inclusion_.sum()) == (0.02, pytest.approx(1))
    assert repr(BayesianSelector(fdr=0.1)) == "BayesianSelector(fdr=0.1)"
    assert len({BMARegressor(), BMARegressor()}) == 2


@pytest.mark.parametrize("value", [0, 0.1, -3e9])
def test_a_constant_outcome_is_predicted(value):
    X, _ = problem()
    with pytest.warns(bs.BayesiftWarning, match="constant"):
        model = BMARegressor().fit(X, np.full(len(X), value))
    np.testing.assert_allclose(model.predict(X), value)
    assert not model.inclusion_.any()


def test_whole_weights_are_counts_and_others_are_relative():
    X, y = problem()
    counts = np.arange(len(y)) % 4
    counted = BMARegressor().fit(X, y, counts).inclusion_
    repeated = bs.select(X.to_numpy().repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(counted, repeated.inclusion)
    small, large = (BMARegressor().fit(X, y, counts * scale) for scale in (1e-3, 1000.5))
    np.testing.assert_allclose(small.predict(X, True), large.predict(X, True))
    table = X.assign(y=y, w=counts)[counts > 0]
    np.testing.assert_allclose(small.coef_, brute_force(table, list(X), weights="w").mean[1:], 1e-4)


@pytest.mark.parametrize(
    ("options", "weight", "message"),
    [
        ({"prior": "zelner-siow"}, 1, "zellner-siow"),
        ({"always": "c9"}, 1, "c9"),
        ({"rule": "most"}, 1, "rule"),
        ({"min_features": -1}, 1, "min_features"),
        ({"n_jobs": 0}, 1, "n_jobs"),
        ({}, -1, "Negative"),
        ({}, 1e16, "a whole number up to 1e15"),
    ],
)
def test_bad_input_is_named(options, weight, message):
    X, y = problem()
    with pytest.raises(ValueError, match=message):
        BayesianSelector(**options).fit(X, y, np.full(len(y), weight))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_pickle_holds_no_rows(kind):
    X, y = problem(n=20_000, p=3)
    model = kind().fit(X, y > 1)
    stored = pickle.dumps(model)
    assert len(stored) < len(y) * 8
    np.testing.assert_array_equal(pickle.loads(stored).selection_.inclusion, model.inclusion_)


def test_the_seed_alone_decides_a_sampled_fit():
    X, y = problem()

    def inclusion(**options):
        return list(BMARegressor(method="mcmc", **options).fit(X, y).inclusion_)

    direct = bs.select(X, y, method="mcmc", tolerance=0.02, seed=3).inclusion
    assert inclusion(random_state=3) == inclusion(random_state=3, n_jobs=2) == list(direct)
    first, second = (inclusion(random_state=np.random.RandomState(1)) for _ in range(2))
    assert first == second != inclusion(random_state=None)


def test_workers_of_joblib_keep_to_their_share_of_the_cores():
    X, y = problem()
    assert BMARegressor().fit(X, y).selection_._record.threads == 1
    pipeline = make_pipeline(BayesianSelector(n_jobs=-1), LinearRegression())
    with parallel_config("loky", n_jobs=2, inner_max_num_threads=1):
        fitted = Parallel()(delayed(clone(pipeline).fit)(X, y) for _ in range(2))
        search = GridSearchCV(pipeline, {"bayesianselector__max_size": [1, 2]}, cv=2).fit(X, y)
    assert [own[0].selection_._record.threads for own in fitted] == [1, 1]
    assert search.best_params_ == {"bayesianselector__max_size": 2}


def test_without_scikit_learn_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(bs.BayesiftError, match="'sklearn' extra"):
        runpy.run_path(sys.modules[BMARegressor.__module__].__file__)
