"""estimo's learners as scikit-learn estimators. After `fit`, `result_` is estimo's own result."""

from typing import Any, ClassVar, Self

import numpy as np

from estimo import learn
from estimo.errors import DataError
from estimo.inputs import Array
from estimo.learn.validation.data import take

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("estimo.sklearn needs scikit-learn 1.6 or later: pip install scikit-learn.") from error

__all__ = ["GaussianClassifier", "KNeighborsClassifier", "KNeighborsRegressor", "LeastSquares", "Ridge", "RidgeCV"]

# estimo finds values that are not finite in its own pass, and says where they are.
_CHECKS = {"ensure_all_finite": False}


def _as_weights(given: Any) -> Any:
    if given is None or np.isscalar(given):
        return given
    weights = check_array(given, ensure_2d=False, input_name="sample_weight")
    if weights.ndim > 1 or not weights.any():
        raise DataError("sample_weight must hold one weight for each row, and not all of them zero.")
    return weights


class _Adapter(BaseEstimator):  # type: ignore[misc]
    result_: Any
    """After `fit`, estimo's own result, with its table and its plot."""

    def _inputs(self, X: Any, reset: bool, least_rows: int = 1) -> Any:
        """A frame with names stays one, so that those and its categories reach estimo."""
        is_frame = any(isinstance(name, str) for name in getattr(X, "columns", ()))
        X = X.infer_objects() if hasattr(X, "infer_objects") else X
        return validate_data(self, X, reset=reset, skip_check_array=is_frame, ensure_min_samples=least_rows, **_CHECKS)

    def _training(self, X: Any, y: Any, least_rows: int = 1) -> tuple[Any, Array]:
        """y is paired with X by position, as everywhere in scikit-learn."""
        if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biuf" and np.isfinite(y).all()):
            y = validate_data(self, y=y, multi_output=isinstance(self, MultiOutputMixin))
        return self._inputs(X, True, least_rows), y

    def _queries(self, X: Any) -> Any:
        check_is_fitted(self, "result_")
        return self._inputs(X, False)

    def predict(self, X: Any) -> Array:
        """A prediction for each row of X. A frame needs the fitted columns, in their order."""
        X = self._queries(X)
        return self.result_.predict(X)


class _Linear(MultiOutputMixin, RegressorMixin, _Adapter):  # type: ignore[misc]
    """`coef_` has the coefficients of the terms in `result_.names`, and `stderr_` their standard errors."""

    def _options(self, sample_weight: Any) -> dict[str, Any]:
        bases = [] if self.basis is None else self.basis if isinstance(self.basis, list | tuple) else [self.basis]
        powers = [] if self.degree is None else [learn.Polynomial(self.degree)]
        return {
            "intercept": self.fit_intercept,
            "basis": [*powers, *bases] or None,
            "weights": _as_weights(sample_weight),
        }

    def _fit(self, X: Any, y: Any, ridge: float, sample_weight: Any) -> Self:
        X, y = self._training(X, y, 2)
        options = self._options(sample_weight)
        try:
            return self._keep(learn.least_squares(X, y, ridge=ridge, **options))
        except DataError:
            if ridge or sample_weight is not None:
                raise
            # As many rows as terms give the coefficients, and leave nothing to measure the noise with.
            self._keep(learn.least_squares(X, y, ridge=ridge, noise_sd=1.0, **options))
            self.stderr_[:] = np.nan
            return self

    def _keep(self, fit: Any) -> Self:
        first = int(bool(self.fit_intercept))
        self.result_, self.coef_, self.stderr_ = fit, np.array(fit.params[first:].T), np.array(fit.stderr[first:].T)
        self.intercept_ = fit.params[0].copy() if first else 0.0
        return self


class LeastSquares(_Linear):
    """`es.learn.least_squares`, on the columns of X, on a polynomial of some `degree` in them, or on a `basis`.

    Dependent columns are refused.
    """

    __metadata_request__fit: ClassVar = {"sample_weight": None}

    def __init__(self, *, fit_intercept: bool = True, degree: int | None = None, basis: Any = None) -> None:
        self.fit_intercept, self.degree, self.basis = fit_intercept, degree, basis

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Takes `sample_weight` as a keyword. Naming it would promise scikit-learn a fit to dependent columns."""
        if unknown := params.keys() - {"sample_weight"}:
            raise TypeError(f"fit() got an unexpected keyword argument {min(unknown)!r}")
        return self._fit(X, y, 0.0, params.get("sample_weight"))


class Ridge(_Linear):
    """The same with the penalty `alpha` on the squared coefficients, the intercept apart."""

    def __init__(
        self, alpha: float = 1.0, *, fit_intercept: bool = True, degree: int | None = None, basis: Any = None
    ) -> None:
        self.alpha, self.fit_intercept, self.degree, self.basis = alpha, fit_intercept, degree, basis

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`sample_weight` holds relative inverse variances, whose scale counts against `alpha`."""
        return self._fit(X, y, self.alpha, sample_weight)


class RidgeCV(_Linear):
    """Ridge with the best of `alphas`, which is `alpha_`, under a `cost`. `selection_` has the risk of each.

    `cv` is None for leave-one-out, a number of consecutive folds, a splitter of either library, or pairs of rows.
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        cv: Any = None,
        cost: Any = None,
        fit_intercept: bool = True,
        degree: int | None = None,
        basis: Any = None,
    ) -> None:
        self.alphas, self.cv, self.cost = alphas, cv, cost
        self.fit_intercept, self.degree, self.basis = fit_intercept, degree, basis

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose `alpha_` and refit all the rows with it. Rows of one of the `groups` are held out together."""
        X, y = self._training(X, y, 2)
        is_runs = isinstance(self.cv, int | np.integer) and groups is None
        folds = "loo" if self.cv is None else learn.KFold(self.cv, shuffle=False) if is_runs else self.cv
        options = {"ridge": np.atleast_1d(self.alphas), "groups": groups, **self._options(sample_weight)}
        self.selection_ = chosen = learn.select(learn.least_squares, X, y, self.cost, folds, **options)
        self.alpha_, self.best_score_ = chosen.best["ridge"], -chosen.risk
        return self._keep(chosen.model)


class _Classifier(ClassifierMixin, _Adapter):  # type: ignore[misc]
    def fit(self, X: Any, y: Any) -> Self:
        """y holds a label for each row, and `classes_` gets the distinct ones in ascending order."""
        X, y = self._training(X, y, 2)
        if y.dtype.kind not in "biuSU":
            check_classification_targets(y)
        self.result_ = self._learn(X, y)
        self.classes_ = self.result_.classes
        return self

    def predict_proba(self, X: Any) -> Array:
        """A row for each row of X, and a column for each of `classes_`."""
        X = self._queries(X)
        return self.result_.predict_proba(X)


class _Neighbors(_Adapter):
    def __init__(self, n_neighbors: int = 5, *, weights: Any = "uniform", standardize: bool = False) -> None:
        self.n_neighbors, self.weights, self.standardize = n_neighbors, weights, standardize

    def _learn(self, X: Any, y: Any) -> Any:
        options = {"weights": self.weights, "standardize": self.standardize}
        return learn.nearest_neighbors(X, y, self.n_neighbors, classify=isinstance(self, _Classifier), **options)

    def kneighbors(self, X: Any, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """The distances to the nearest training rows, and their numbers."""
        X = self._queries(X)
        found = self.result_.neighbors(X, n_neighbors)
        return found if return_distance else found[1]


class KNeighborsRegressor(MultiOutputMixin, RegressorMixin, _Neighbors):  # type: ignore[misc]
    """`es.learn.nearest_neighbors`."""

    def fit(self, X: Any, y: Any) -> Self:
        """Store a copy of the rows. y may have a column for each target."""
        self.result_ = self._learn(*self._training(X, y, 2))
        return self


class KNeighborsClassifier(_Classifier, _Neighbors):
    """`es.learn.nearest_neighbors` with `classify=True`."""

    def predict_proba(self, X: Any) -> Array:
        """The shares of the vote. The winner of a tie is raised in the last digit, so that it has the largest."""
        shares = super().predict_proba(X)
        most = shares.max(axis=1)
        if len(tied := np.flatnonzero((shares >= most[:, None] * (1 - 1e-9)).sum(axis=1) > 1)):
            winners = np.searchsorted(self.classes_, self.result_.predict(take(self._queries(X), tied)))
            shares[tied, winners] = np.nextafter(most[tied], 1)
        return shares


class GaussianClassifier(_Classifier):
    """`es.learn.gaussian_classifier`: a quadratic discriminant, a linear one with `shared_cov`, or naive Bayes."""

    def __init__(
        self, *, shared_cov: bool = False, diagonal: bool = False, shrinkage: float = 0.0, priors: Any = None
    ) -> None:
        self.shared_cov, self.diagonal, self.shrinkage, self.priors = shared_cov, diagonal, shrinkage, priors

    def _learn(self, X: Any, y: Any) -> Any:
        return learn.gaussian_classifier(X, y, **self.get_params())
