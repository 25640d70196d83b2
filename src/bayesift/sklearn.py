"""`select` as scikit-learn estimators: a feature selector, a regressor and a classifier."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesift.api.select import select
from bayesift.arrays import Bools, Floats
from bayesift.design.source import dense, is_sparse
from bayesift.design.spec import Names, as_names
from bayesift.errors import BayesiftError, Noiseless, check_count, listing, require, warn
from bayesift.families import Binomial, Family, Gaussian, as_family
from bayesift.io import Table
from bayesift.io.limits import memory
from bayesift.parallel import Workers
from bayesift.priors import ModelPrior, Normal, Prior
from bayesift.results.selection import Selection

require("sklearn", "sklearn", "bayesift.sklearn")

from joblib import effective_n_jobs  # type: ignore[import-untyped]  # noqa: E402
from sklearn import base, feature_selection, utils  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import (  # noqa: E402
    _check_sample_weight,
    check_is_fitted,
    validate_data,
)

__all__ = ["BMAClassifier", "BMARegressor", "BayesianSelector"]

_NOISE_FLOOR = 1e-8  # of the outcome's scale, for an outcome that has no noise
_MOST_GUESSED_CLASSES = 10
_ARRAY = {"accept_sparse": ["csc", "csr"], "dtype": [np.float64, np.float32]}


class _Estimator(base.BaseEstimator):  # type: ignore[misc]
    selections_: list[Selection]

    def __init__(
        self,
        *,
        prior: Prior | str = "zellner-siow",
        model_prior: ModelPrior | str = "tapered",
        always: Names = (),
        groups: Mapping[str, Names] | None = None,
        max_size: int | None = None,
        method: str = "auto",
        tolerance: float = 0.02,
        max_time: float | None = 600,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.prior = prior
        self.model_prior = model_prior
        self.always = always
        self.groups = groups
        self.max_size = max_size
        self.method = method
        self.tolerance = tolerance
        self.max_time = max_time
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def selection_(self) -> Selection:
        """The fit itself, without the training rows."""
        check_is_fitted(self)
        if len(self.selections_) > 1:
            raise AttributeError("There is one fit for each class: see selections_.")
        return self.selections_[0]

    def _rows(self, X: Any, y: Any, sample_weight: Any, **checks: Any) -> tuple[Any, Any, Any]:
        """X, y and precision weights. Whole weights are counts, and any others are relative."""
        X, y = validate_data(self, X, y, ensure_min_samples=2, **_ARRAY, **checks)
        if sample_weight is None:
            return X, y, None
        weights = _check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)
        if not weights.any():
            raise BayesiftError("Every sample_weight is zero, so there is nothing to fit.")
        if (weights % 1).any():
            kept = weights > 0
            return X[kept], y[kept], weights[kept] / weights[kept].mean()
        if 8 * weights.sum() * (1 + X.size / len(y)) > memory() / 4:
            raise BayesiftError(
                f"Whole sample weights are counts, and {weights.sum():.3g} rows would not fit in "
                "memory. If the weights are only relative, divide them by their sum."
            )
        rows = np.repeat(np.arange(len(y)), weights.astype(int))
        return X[rows], y[rows], None

    def _named(self, X: Any) -> Any:
        """As a `Table`, which is taken as it is, so that every feature keeps its place."""
        if is_sparse(X) or not hasattr(self, "feature_names_in_"):
            return X
        frame = pd.DataFrame(X, columns=self.feature_names_in_, copy=False)
        return Table(frame.rename(columns={"Intercept": "Intercept (feature)"}))

    def _fit(self, X: Any, outcomes: list[Floats], weights: Any, family: Family) -> Floats:
        """Fit each outcome, and return the posterior means of its intercept and coefficients."""
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = utils.check_random_state(seed).randint(2**31 - 1)
        threads = effective_n_jobs(self.n_jobs)
        if self.n_jobs is not None and self.n_jobs < 0:
            threads = min(threads, Workers().count)  # In a joblib worker, its share of the cores.
        shared = "prior model_prior always groups max_size method tolerance max_time"
        options = {name: getattr(self, name) for name in shared.split()}
        options |= {"weights": weights, "family": family, "seed": seed, "threads": threads}
        records = [self._select(X, y, options)._record for y in outcomes]
        self.selections_ = [Selection(record.without_rows()) for record in records]
        tables = np.array([fit.summary()[["inclusion", "mean"]] for fit in self.selections_])
        self.inclusion_ = tables[:, 1:, 0].max(axis=0)
        return tables[:, :, 1]

    def _select(self, X: Any, y: Floats, options: dict[str, Any]) -> Selection:
        """`select`, which here also takes the noise-free outcomes that toy data often have."""
        try:
            return select(self._named(X), y, **options)
        except Noiseless as error:
            exact = list(error.columns)
        if exact and len(np.unique(y)) <= len(exact) + 1:
            # Enough features fit a few distinct rows exactly, however often each is repeated.
            rows, copy_of = np.unique(np.column_stack([dense(X), y]), axis=0, return_inverse=True)
            if len(rows) <= len(exact) + 1 < X.shape[1]:
                merged = {"weights": np.bincount(copy_of.ravel(), options["weights"])}
                return self._select(rows[:, :-1], rows[:, -1], options | merged)
        # As the noise vanishes, the posterior settles on the features that give y exactly.
        noise = _NOISE_FLOOR * float(y.std() if exact else abs(y[0]) or 1)
        always, prior = [*as_names(self.always), *exact], Normal(sd=1, noise_sd=noise)
        options = options | {"prior": prior, "always": always, "max_size": 0}
        fit = select(self._named(X), y, **options)
        warn(
            f"y is an exact function of {listing(exact)}, so no other feature is used. On real "
            "data, look for a feature that was computed from y."
            if exact
            else "y is constant, so no feature is used."
        )
        return fit

    def _fit_classes(self, X: Any, y: Any, weights: Any) -> Floats:
        """The second class against the first, or with more classes each against the rest."""
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise BayesiftError(f"y has only one class, {classes.tolist()[0]!r}. Two are needed.")
        # Rounding in the likelihood can steer the sampler, so give the rows a fixed order.
        order = np.lexsort((X @ np.cos(np.arange(X.shape[1])), codes))
        X, codes, weights = X[order], codes[order], None if weights is None else weights[order]
        events = [1] if len(classes) == 2 else range(len(classes))
        means = self._fit(X, [(codes == event) * 1.0 for event in events], weights, Binomial())
        self.classes_ = classes
        return means

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **_ARRAY)
        return X.toarray() if is_sparse(X) and hasattr(self, "feature_names_in_") else X

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "selections_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        return tags


class BayesianSelector(feature_selection.SelectorMixin, _Estimator):  # type: ignore[misc]
    """Keep the features that the posterior says are needed, and one of each set of near-copies.

    Parameters
    ----------
    rule, fdr
        Which features to keep, as in `Selection.selected`.
    min_features
        If fewer are selected, the likeliest others make up this number.
    family
        "gaussian", "binomial" (any number of classes), "poisson" or "negative-binomial". By
        default text, two values, or up to ten repeated integers are classes, and other numbers
        are Gaussian.
    prior, model_prior, always, groups, max_size, method, tolerance, max_time
        As in `bayesift.select`, but with a looser default tolerance.
    random_state, n_jobs
        The sampler's seed, and the number of threads, as in scikit-learn.

    Attributes
    ----------
    support_ : (n_features,)
        Which features are kept. With several classes, those that any class needs.
    inclusion_ : (n_features,)
        Posterior inclusion probabilities. With several classes, the largest over them.
    selection_, selections_
        The `Selection`, and a list that has one for each class if there are more than two.
    """

    def __init__(
        self,
        *,
        rule: str | None = None,
        fdr: float | None = None,
        min_features: int = 0,
        family: Family | str | None = None,
        prior: Prior | str = "zellner-siow",
        model_prior: ModelPrior | str = "tapered",
        always: Names = (),
        groups: Mapping[str, Names] | None = None,
        max_size: int | None = None,
        method: str = "auto",
        tolerance: float = 0.02,
        max_time: float | None = 600,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.rule = rule
        self.fdr = fdr
        self.min_features = min_features
        self.family = family
        super().__init__(
            prior=prior,
            model_prior=model_prior,
            always=always,
            groups=groups,
            max_size=max_size,
            method=method,
            tolerance=tolerance,
            max_time=max_time,
            random_state=random_state,
            n_jobs=n_jobs,
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        least = check_count("min_features", self.min_features, least=0)
        X, y, weights = self._rows(X, y, sample_weight)
        y = pd.Series(y).infer_objects().to_numpy()
        family = as_family(self.family) or (Binomial() if _are_classes(y) else Gaussian())
        if family.models_events:
            self._fit_classes(X, y.astype(str) if len(np.unique(y)) == 2 else y, weights)
        else:
            self._fit(X, [y], weights, family)
        support = np.any([self._kept(fit) for fit in self.selections_], axis=0)
        support[np.lexsort((-self.inclusion_.round(9), ~support))[:least]] = True
        self.support_: Bools = support
        return self

    def _kept(self, fit: Selection) -> Bools:
        layout, kept = fit._record.data.layout, set(fit.selected(self.rule, fdr=self.fdr))
        terms = np.flatnonzero([name in kept for name in layout.names])
        columns = np.r_[layout.base, layout.columns_of(terms)]
        return np.isin(1 + np.arange(self.n_features_in_), columns)  # 0 is the intercept.

    def _get_support_mask(self) -> Bools:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _are_classes(y: Any) -> bool:
    few = min(_MOST_GUESSED_CLASSES, len(y) / 2) if y.dtype.kind in "iu" else 0
    return y.dtype.kind not in "iuf" or 2 <= len(np.unique(y)) <= max(2, few)


class BMARegressor(base.RegressorMixin, _Estimator):  # type: ignore[misc]
    """Linear regression, averaged over all subsets of the features.

    Parameters
    ----------
    prior, model_prior, always, groups, max_size, method, tolerance, max_time
        As in `bayesift.select`, but with a looser default tolerance.
    random_state, n_jobs
        The sampler's seed, and the number of threads, as in scikit-learn.

    Attributes
    ----------
    coef_ : (n_features,), intercept_ : float
        Posterior means.
    inclusion_ : (n_features,)
        Posterior inclusion probabilities.
    selection_
        The `Selection`, for intervals, top models, plots and reports.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._rows(X, y, sample_weight, y_numeric=True)
        [means] = self._fit(X, [y], weights, Gaussian())
        self.intercept_, self.coef_ = float(means[0]), means[1:]
        return self

    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The predictive mean and, if asked for, its standard deviation with the noise."""
        X = self._new_rows(X)
        mean = np.asarray(X @ self.coef_ + self.intercept_)
        if not return_std:
            return mean
        return mean, self.selection_.predict_interval(X)["sd"].to_numpy(copy=True)


class BMAClassifier(base.ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Logistic regression, averaged over all subsets of the features; one class against the rest.

    The parameters are those of `BMARegressor`.

    Attributes
    ----------
    coef_ : (1, n_features), intercept_ : (1,)
        Posterior means on the scale of log odds. With more than two classes, a row for each.
    inclusion_ : (n_features,)
        Posterior inclusion probabilities. With more than two classes, the largest over them.
    selection_, selections_
        The `Selection`, and a list that has one for each class if there are more than two.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        means = self._fit_classes(*self._rows(X, y, sample_weight))
        self.intercept_, self.coef_ = means[:, 0], means[:, 1:]
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Posterior means of the probabilities, which are less extreme than `coef_` would give."""
        X = self._new_rows(X)
        chances = np.column_stack([fit.predict(X) for fit in self.selections_])
        if len(self.classes_) == 2:
            return np.column_stack([1 - chances, chances]).clip(0, 1)
        chances = np.maximum(chances, np.finfo(float).tiny)
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> Any:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]
