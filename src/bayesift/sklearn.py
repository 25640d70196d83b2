"""`select` as scikit-learn estimators: a feature selector, a regressor and a classifier."""

from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from numpy.random import default_rng

from bayesift.api.arguments import model_spec
from bayesift.api.select import search_models
from bayesift.arrays import Bools, Floats, Ints
from bayesift.design.source import dense, is_sparse
from bayesift.design.spec import as_names
from bayesift.errors import BayesiftError, Noiseless, check_count, listing, require, warn
from bayesift.families import (
    FAMILIES,
    Binomial,
    Family,
    Gaussian,
    Multinomial,
    as_family,
    family_of_records,
)
from bayesift.fitting.options import SelectOptions, SubsetOptions
from bayesift.fitting.records import SelectionRecord
from bayesift.io import Table
from bayesift.parallel import Workers
from bayesift.priors import Normal
from bayesift.results.selection import Selection
from bayesift.signatures import documented, options_of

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
_ARRAY: dict[str, Any] = {"accept_sparse": ["csc", "csr"], "dtype": [np.float64, np.float32]}
_ARRAY |= {"ensure_all_finite": "allow-nan"}
_Dependence = dict[str, Any]  # `cluster` and `time`


@dataclass(kw_only=True, repr=False, eq=False)
class _Estimator(SubsetOptions, base.BaseEstimator):  # type: ignore[misc]
    tolerance: Annotated[float, "As in `select`, but looser, since fits are many."] = 0.02
    random_state: Annotated[Any, "The sampler's seed: an integer, a RandomState or None."] = 0
    n_jobs: Annotated[int | None, "The number of threads, as in scikit-learn."] = None

    @property
    def selection_(self) -> Selection:
        """The fit itself, without the training rows."""
        check_is_fitted(self)
        return self.selections_[0]

    def _rows(
        self, X: Any, y: Any, sample_weight: Any, dependence: _Dependence, **checks: Any
    ) -> tuple[Any, Any, Any, _Dependence]:
        """X, y, the weights, and the clusters and times if given, without weightless rows."""
        X, y = validate_data(self, X, y, ensure_min_samples=2, **_ARRAY, **checks)
        given = {role: _by_row(v, role, len(y)) for role, v in dependence.items() if v is not None}
        if sample_weight is None:
            return X, y, None, given
        weights = _check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)
        if not weights.any():
            raise BayesiftError("Every sample_weight is zero, so there is nothing to fit.")
        kept = weights > 0
        return X[kept], y[kept], weights[kept], {role: v[kept] for role, v in given.items()}

    def _named(self, X: Any) -> Any:
        """As a `Table`, which is taken as it is, so that every feature keeps its place."""
        if is_sparse(X) or not hasattr(self, "feature_names_in_"):
            return X
        frame = pd.DataFrame(X, columns=self.feature_names_in_, copy=False)
        return Table(frame.rename(columns={"Intercept": "Intercept (feature)"}))

    def _fit(
        self, X: Any, y: Floats, weights: Any, dependence: _Dependence, family: Family
    ) -> SelectionRecord:
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = utils.check_random_state(seed).randint(2**31 - 1)
        threads = effective_n_jobs(self.n_jobs)
        if self.n_jobs is not None and self.n_jobs < 0:
            threads = min(threads, Workers().count)  # In a joblib worker, its share of the cores.
        shared = {name: getattr(self, name) for name in options_of(SubsetOptions)}
        options = SelectOptions(**shared, **dependence, family=family, seed=seed, threads=threads)
        if weights is not None and (weights % 1).any():
            options.weights = weights / weights.mean()
            options.weight_type = family.default_weight_type
        elif weights is not None:
            options.weights, options.weight_type = weights, "frequency"
        fit = self._select(X, y, options).without_rows()
        self.selections_, self.inclusion_ = [Selection(fit)], fit.coefficient_inclusion[1:]
        return fit

    def _means(self) -> Floats:
        """For each linear predictor, the posterior means of the intercept and the coefficients."""
        means = self.selection_.summary()["mean"].to_numpy(copy=True)
        return means.reshape(1 + self.n_features_in_, -1).T

    def _select(self, X: Any, y: Floats, options: SelectOptions) -> SelectionRecord:
        """`select`, which here also takes the noise-free outcomes that toy data often have."""
        spec = model_spec(self._named(X), y, options, {})
        try:
            return search_models(spec, options)
        except Noiseless as error:
            exact = list(error.columns)
        options = replace(options, cluster=None, time=None)  # There are no errors to depend.
        spec = model_spec(self._named(X), y, options, {})
        always = list(dict.fromkeys([*as_names(self.always), *exact]))
        if exact and len(np.unique(y)) <= len(always) + 1:
            # Enough features fit a few distinct rows exactly, however often each is repeated.
            rows, copy_of = np.unique(np.column_stack([dense(X), y]), axis=0, return_inverse=True)
            n = options.weights.sum() if options.weight_type == "frequency" else len(y)
            if len(rows) <= len(always) + 1 < X.shape[1] and len(rows) < n:
                weights = np.bincount(copy_of.ravel(), options.weights)
                merged = replace(options, weights=weights, weight_type="precision")
                return self._select(rows[:, :-1], rows[:, -1], merged)
        # The priors go unused below, so try them on noise: bad ones are errors on any data.
        trial = search_models(replace(spec, outcome=default_rng(0).normal(size=len(y))), options)
        # As the noise vanishes, the posterior settles on the features that give y exactly.
        noise = _NOISE_FLOOR * float(y.std() if exact else abs(y[0]) or 1)
        known = replace(options, prior=Normal(sd=1, noise_sd=noise), model_prior="uniform")
        fit = search_models(spec, replace(known, always=always, max_size=0, errors=None))
        size = len(fit.data.layout.always) - len(trial.data.layout.always)
        found = f"y is an exact function of {listing(exact)}"
        advice = "On real data, look for a feature that was computed from y."
        if self.max_size is not None and size > self.max_size:
            raise BayesiftError(f"{found}, so max_size must be {size} or more. {advice}")
        if exact:
            warn(f"{found}, so no other feature is used. {advice}")
        else:
            warn("y is constant, so no feature is used.")
        return fit

    def _fit_classes(
        self, X: Any, y: Any, weights: Any, dependence: _Dependence, family: Family
    ) -> SelectionRecord:
        """The family is that for two classes. More are multinomial."""
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise BayesiftError(f"y has only one class, {classes.tolist()[0]!r}. Two are needed.")
        if not dependence:
            X, codes, weights = _in_fixed_form(X, codes, weights)
        family = family if len(classes) == 2 else Multinomial()
        fit = self._fit(X, codes.astype(float), weights, dependence, family)
        self.classes_ = classes
        return fit

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **_ARRAY)
        return X.toarray() if is_sparse(X) and hasattr(self, "feature_names_in_") else X

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "selections_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.target_tags.required = True
        return tags


@documented
@dataclass(kw_only=True, repr=False, eq=False)
class BayesianSelector(feature_selection.SelectorMixin, _Estimator):  # type: ignore[misc]
    """Keep the features that the posterior says are needed, and one of each set of near-copies.

    In a wide table, the default rule also keeps enough features to carry any background.

    Attributes
    ----------
    support_ : (n_features,)
        Which features are kept.
    inclusion_ : (n_features,)
        Posterior inclusion probabilities.
    selection_
        The `Selection`, for intervals, top models, plots and reports.
    """

    rule: Annotated[str | None, "Which features to keep, as in `Selection.selected`."] = None
    fdr: Annotated[float | None, "The false discovery rate to allow, in place of a rule."] = None
    min_features: Annotated[int, "If fewer are selected, the likeliest others make up this."] = 0
    family: Annotated[
        Family | str | None,
        f"One of {', '.join(FAMILIES)}. By default text, two values, or up to ten repeated "
        "integers are classes, and other numbers are gaussian. For cox, y has the times and the "
        "events as columns.",
    ] = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, cluster: Any = None, time: Any = None
    ) -> Self:
        """`cluster` and `time` have one value for each row, and mean what they do in `select`."""
        least = check_count("min_features", self.min_features, least=0)
        family = as_family(self.family) or family_of_records(y)
        given = {"cluster": cluster, "time": time}
        if is_survival := len(roles := family.roles_of(y) if family else {}) > 1:
            y = np.column_stack([np.asarray(values, dtype=float) for values in roles.values()])
        X, y, weights, given = self._rows(X, y, sample_weight, given, multi_output=is_survival)
        y = y if is_survival else pd.Series(y).infer_objects().to_numpy()
        family = family or (Binomial() if _are_classes(y) else Gaussian())
        if family.models_events:
            labels = y.astype(str) if len(np.unique(y)) == 2 else y
            support = self._kept(self._fit_classes(X, labels, weights, given, family))
        else:
            support = self._kept(self._fit(X, y, weights, given, family))
        support[np.lexsort((-self.inclusion_.round(9), ~support))[:least]] = True
        self.support_: Bools = support
        return self

    def _kept(self, fit: SelectionRecord) -> Bools:
        layout, kept = fit.data.layout, set(Selection(fit).selected(self.rule, fdr=self.fdr))
        terms = np.flatnonzero([name in kept for name in layout.names])
        columns = np.r_[layout.base, layout.columns_of(terms)]
        if self.rule is None and self.fdr is None:
            columns = np.r_[columns, fit.carriers]
        return np.isin(1 + np.arange(self.n_features_in_), columns)  # 0 is the intercept.

    def _get_support_mask(self) -> Bools:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _by_row(values: Any, role: str, rows: int) -> Any:
    """By position, as scikit-learn takes all its input."""
    if np.shape(values) != (rows,) or pd.isna(column := pd.Series(values).array).any():
        raise BayesiftError(f"{role} needs one value for each of the rows, and none missing.")
    return pd.Series(column)


def _in_fixed_form(X: Any, codes: Ints, weights: Floats | None) -> tuple[Any, Ints, Floats]:
    """Sort the rows and count their copies, since rounding in the likelihood steers samplers."""
    key = X @ np.cos(np.arange(X.shape[1]))
    order = np.lexsort((key, codes))
    weights = np.ones(len(codes)) if weights is None else weights[order]
    is_new = np.ones(len(codes), dtype=bool)
    if not (weights % 1).any():
        key, labels = key[order], codes[order]
        alike = np.flatnonzero(np.isclose(key[1:], key[:-1]) & (labels[1:] == labels[:-1]))
        is_new[alike + 1] = np.ravel((X[order[alike + 1]] != X[order[alike]]).sum(axis=1)) > 0
    kept = order[is_new]
    return X[kept], codes[kept], np.add.reduceat(weights, np.flatnonzero(is_new))


def _are_classes(y: Any) -> bool:
    few = min(_MOST_GUESSED_CLASSES, len(y) / 2) if y.dtype.kind in "iu" else 0
    return y.dtype.kind not in "iuf" or 2 <= len(np.unique(y)) <= max(2, few)


@documented
@dataclass(kw_only=True, repr=False, eq=False)
class BMARegressor(base.RegressorMixin, _Estimator):  # type: ignore[misc]
    """A linear or log-linear regression, averaged over all subsets of the features.

    Attributes
    ----------
    coef_ : (n_features,), intercept_ : float
        Posterior means, on the scale of the link.
    inclusion_ : (n_features,)
        Posterior inclusion probabilities.
    selection_
        The `Selection`, for intervals, top models, plots and reports.
    """

    family: Annotated[Family | str, "gaussian, gamma, poisson or negative-binomial."] = "gaussian"

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, cluster: Any = None, time: Any = None
    ) -> Self:
        """`cluster` and `time` have one value for each row, and mean what they do in `select`."""
        family = as_family(self.family) or family_of_records(y) or Gaussian()
        given = {"cluster": cluster, "time": time}
        if family.models_events or family.has_nuisance:
            raise BayesiftError(
                f"BMARegressor predicts an amount, which the {family.name} family has not. Use "
                "BMAClassifier, BayesianSelector or select."
            )
        X, y, weights, given = self._rows(X, y, sample_weight, given, y_numeric=True)
        self._fit(X, y, weights, given, family)
        [means] = self._means()
        self.intercept_, self.coef_ = float(means[0]), means[1:]
        return self

    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The predictive mean and, if asked for, its standard deviation with the noise."""
        X = self._new_rows(X)
        mean = np.asarray(X @ self.coef_ + self.intercept_)
        fit = self.selection_._record
        is_linear = fit.family.adds_noise and not fit.data.encoding.missing_codes
        if (lacking := np.isnan(mean) | (not is_linear)).any():
            mean[lacking] = self.selection_.predict(X[lacking])
        if not return_std:
            return mean
        return mean, self.selection_.predict_interval(X)["sd"].to_numpy(copy=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with suppress(BayesiftError):  # A slip is for `fit` to report.
            tags.target_tags.positive_only = not (as_family(self.family) or Gaussian()).adds_noise
        return tags


@documented
class BMAClassifier(base.ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Logistic or multinomial regression, averaged over all subsets of the features.

    Attributes
    ----------
    coef_ : (1, n_features), intercept_ : (1,)
        Posterior means on the scale of log odds. More than two classes have a row each, and the
        rows sum to 0.
    inclusion_ : (n_features,)
        Posterior inclusion probabilities. A feature is in or out for all classes.
    selection_
        The `Selection`, for intervals, top models, plots and reports.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, cluster: Any = None) -> Self:
        """`cluster` has one label for each row, and means what it does in `select`."""
        self._fit_classes(*self._rows(X, y, sample_weight, {"cluster": cluster}), Binomial())
        if len(means := self._means()) > 1:
            means = np.pad(means, [(1, 0), (0, 0)]) - means.sum(axis=0) / len(self.classes_)
        self.intercept_, self.coef_ = means[:, 0], means[:, 1:]
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Posterior means of the probabilities, which are less extreme than `coef_` would give."""
        X = self._new_rows(X)
        chances: Floats = self.selection_.predict(X).to_numpy(copy=True)
        return chances if chances.ndim == 2 else np.column_stack([1 - chances, chances]).clip(0, 1)

    def predict(self, X: Any) -> Any:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]
