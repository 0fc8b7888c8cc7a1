"""For scikit-learn: a transformer that caps outliers, and two regressors that resist them."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, Self

import narwhals as nw
import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from polars_outliers import verbs
from polars_outliers.arrays import robust_fit, trim_fit
from polars_outliers.base import arguments
from polars_outliers.base.errors import OutlierError, UnjudgedWarning, needs_extra
from polars_outliers.base.names import Names
from polars_outliers.engines.resolve import Fallback, Rules
from polars_outliers.regression.recipes import robust_recipe, trim_recipe
from polars_outliers.regression.result import LineFit
from polars_outliers.rules import IQR

with needs_extra("sklearn"):
    from sklearn import get_config
    from sklearn.base import BaseEstimator, OneToOneFeatureMixin, RegressorMixin, TransformerMixin
    from sklearn.linear_model import LinearRegression
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["OutlierCapper", "RobustRegressor", "TrimmedRegressor"]

_FLOATS = [np.float64, np.float32]
# A predictor adds nothing if less than this share of it is new. R's `lm` draws the line here too.
_ALIASED = 1e-7


class OutlierCapper(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Cap values at fences that are learned from the training rows alone.

    A frame comes back as its own kind with every column, keys included, and an array as an array
    of floats. Missing values pass through.

    Parameters
    ----------
    columns
        Names, positions or a Polars selector. None takes every numeric column that is neither a
        key nor a predictor. The columns of an array are named `x0`, `x1` and so on.
    by
        The keys, as names or positions. Each group gets its own fences.
    rule
        A rule, a list of rules or a dict of either by column. None is `po.IQR()`.
    fallback
        `"overall"` caps groups that are too small or unseen at the fences of all training rows.

    Attributes
    ----------
    model_
        The fitted `po.Model`. `model_.fences` shows the fences.

    Examples
    --------
    >>> capper = OutlierCapper().fit([[10], [11], [12], [13], [50]])
    >>> capper.transform([[0], [12], [99]]).ravel().tolist()
    [8.0, 12.0, 16.0]
    """

    def __init__(
        self,
        columns: Names | int | Iterable[int] | None = None,
        *,
        by: Names | int | Iterable[int] | None = None,
        rule: Rules | None = None,
        fallback: Fallback = None,
    ) -> None:
        self.columns = columns
        self.by = by
        self.rule = rule
        self.fallback = fallback

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn the fences. `y` is ignored."""
        frame = self._named(X, reset=True)
        rule = IQR() if self.rule is None else self.rule
        if isinstance(rule, Mapping):
            rule = {self._by_name(column, "rule"): entry for column, entry in rule.items()}
        self.model_ = verbs.fit(
            frame,
            self._by_name(self.columns, "columns"),
            by=self._by_name(self.by, "by"),
            rule=rule,
            fallback=self.fallback,
        )
        return self

    def transform(self, X: Any) -> Any:
        """Return `X` with its outliers capped."""
        check_is_fitted(self, "model_")
        capped = self.model_.clean(
            self._named(X, reset=False), action="cap", columns=self.model_.columns
        )
        if not _is_frame(X):
            return capped.to_numpy(writable=True)
        # scikit-learn would convert between libraries through one array, which loses the types.
        chosen = getattr(self, "_sklearn_output_config", {})
        library = chosen.get("transform", get_config()["transform_output"])
        if library in ("pandas", "polars"):
            result = nw.from_native(capped, eager_only=True)
            return result.to_pandas() if library == "pandas" else result.to_polars()
        names = nw.from_native(X).columns
        return capped if all(isinstance(name, str) for name in names) else _renamed(capped, names)

    def _named(self, X: Any, reset: bool) -> Any:
        """Check `X` as scikit-learn does, and give it as a frame with the names of the fit."""
        if isinstance(X, pl.LazyFrame):
            raise OutlierError("X is a LazyFrame: collect it, or use po.fit, which stays lazy")
        if _is_frame(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            X = validate_data(self, X, reset=reset, dtype=_FLOATS, ensure_all_finite=False)
            X = pl.from_numpy(X, orient="row")
        return _renamed(X, self._features())

    def _features(self) -> list[str]:
        unnamed = (f"x{i}" for i in range(self.n_features_in_))
        return list(getattr(self, "feature_names_in_", unnamed))

    def _by_name(self, columns: Any, argument: str) -> Any:
        """Replace positions by names."""
        if isinstance(columns, Integral) and not isinstance(columns, bool):
            if not -self.n_features_in_ <= int(columns) < self.n_features_in_:
                raise OutlierError(
                    f"{argument} names position {columns}, but X has {self.n_features_in_} columns"
                )
            return self._features()[int(columns)]
        if isinstance(columns, Iterable) and not isinstance(columns, str):
            return [self._by_name(column, argument) for column in columns]
        return columns

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _is_frame(X: Any) -> bool:
    return bool(nw.dependencies.is_into_dataframe(X))


def _renamed(frame: Any, names: Iterable[str]) -> Any:
    found = nw.from_native(frame)
    changes = {old: new for old, new in zip(found.columns, names, strict=True) if old != new}
    return found.rename(changes).to_native() if changes else frame


class _LineRegressor(RegressorMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A linear model around one of the array fits."""

    fit_intercept: bool

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the line. A predictor that repeats earlier ones gets a coefficient of 0."""
        self._check_options()
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise OutlierError(f"fit_intercept must be True or False, not {self.fit_intercept!r}")
        rows, values = validate_data(
            self, X, y, dtype=_FLOATS, y_numeric=True, ensure_min_samples=2
        )
        values = values.astype(values.dtype if values.dtype in _FLOATS else np.float64, copy=False)
        used = np.ones(rows.shape[1], dtype=bool)
        line = self._try_fit(rows, values)
        if isinstance(line, OutlierError):
            # One-hot columns are collinear with the intercept, and are too common to refuse.
            used = _independent(rows, self.fit_intercept)
            if 0 < used.sum() < min(len(used), len(values) - self.fit_intercept):
                line = self._try_fit(rows[:, used], values)
        self.coef_ = np.zeros(rows.shape[1])
        if isinstance(line, OutlierError):
            message = f"Left unjudged, and fitted by least squares on every row: {line}"
            warnings.warn(message, UnjudgedWarning, stacklevel=2)
            plain = LinearRegression(fit_intercept=self.fit_intercept).fit(rows, values)
            self.coef_[:], self.intercept_ = plain.coef_, float(plain.intercept_)
            self.inlier_mask_, self.scale_ = np.ones(len(values), dtype=bool), np.nan
        else:
            self.coef_[used], self.intercept_ = line.coef, line.intercept
            self.inlier_mask_, self.scale_ = ~line.outliers, line.scale
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the line's value at each row."""
        check_is_fitted(self, "intercept_")
        rows = validate_data(self, X, reset=False, dtype=_FLOATS)
        return np.asarray(rows @ self.coef_ + self.intercept_)

    def _try_fit(self, X: NDArray[Any], y: NDArray[Any]) -> LineFit | OutlierError:
        try:
            return self._fit_line(X, y)
        except OutlierError as error:
            return error

    @abstractmethod
    def _check_options(self) -> None:
        """Refuse bad options, so that a fit can fail only for its data."""

    @abstractmethod
    def _fit_line(self, X: NDArray[Any], y: NDArray[Any]) -> LineFit: ...


def _independent(X: NDArray[Any], intercept: bool) -> NDArray[np.bool_]:
    """Mark the columns that the earlier ones and the intercept don't already explain."""
    # Shifting first makes a constant column exactly zero, which its rounded mean would not.
    shifted = X - X[0].astype(np.float64) if intercept else X.astype(np.float64)
    columns = np.asarray(np.linalg.qr(shifted - intercept * shifted.mean(axis=0), mode="r"))
    tolerance = max(_ALIASED, 10 * float(np.finfo(X.dtype).eps))
    used = np.zeros(X.shape[1], dtype=bool)
    for j, column in enumerate(columns.T):
        basis = np.linalg.qr(columns[:, used]).Q
        new = column - basis @ (basis.T @ column)
        used[j] = np.linalg.norm(new) > tolerance * np.linalg.norm(column)
    return used


class TrimmedRegressor(_LineRegressor):
    """Least squares on all but the worst share of the rows, as `po.trim_fit`.

    Parameters
    ----------
    trim
        The share to leave out, from 0 to 0.5.
    rounds
        How often to trim and refit. None repeats until the fit stops improving.
    fit_intercept
        False puts the line through the origin.

    Attributes
    ----------
    coef_, intercept_
        The line.
    inlier_mask_
        False for the training rows that are outliers.
    scale_
        The spread of the residuals, as a normal standard deviation.

    Examples
    --------
    >>> X, y = [[x] for x in range(10)], [0, 2, 4, 6, 80, 10, 12, 14, 16, 18]
    >>> line = TrimmedRegressor(trim=0.1).fit(X, y)
    >>> line.coef_.round(6).tolist(), line.inlier_mask_.tolist().index(False)
    ([2.0], 4)
    """

    def __init__(
        self, trim: float = 0.1, *, rounds: int | None = None, fit_intercept: bool = True
    ) -> None:
        self.trim = trim
        self.rounds = rounds
        self.fit_intercept = fit_intercept

    def _check_options(self) -> None:
        trim_recipe(1, self.trim, self.rounds, None)

    def _fit_line(self, X: NDArray[Any], y: NDArray[Any]) -> LineFit:
        intercept = bool(self.fit_intercept)
        return trim_fit(X, y, trim=self.trim, rounds=self.rounds, intercept=intercept)


class RobustRegressor(_LineRegressor):
    """Least trimmed squares, refitted on the rows that agree with it, as `po.robust_fit`.

    Parameters
    ----------
    trim
        The largest share of bad rows that the fit withstands, from 0 to 0.5.
    cutoff
        How many scales from the line an inlier may lie.
    random_state
        Seeds the search. An integer is `robust_fit`'s `seed`, and gives the same line every time.
    fit_intercept
        False puts the line through the origin.

    Attributes
    ----------
    coef_, intercept_, inlier_mask_, scale_
        As in `TrimmedRegressor`.

    Examples
    --------
    >>> X, y = [[x] for x in (1, 2, 3, 4, 5, 6, 7, 8, 50, 51)], [3, 5, 7, 9, 11, 13, 15, 17, 0, 0]
    >>> RobustRegressor().fit(X, y).predict([[50]]).round(6).tolist()
    [101.0]
    """

    def __init__(
        self,
        trim: float = 0.25,
        *,
        cutoff: float = 3.0,
        random_state: int | np.random.RandomState | None = 0,
        fit_intercept: bool = True,
    ) -> None:
        self.trim = trim
        self.cutoff = cutoff
        self.random_state = random_state
        self.fit_intercept = fit_intercept

    def _check_options(self) -> None:
        robust_recipe(1, self.trim, self.cutoff, 0, None)
        if not isinstance(self.random_state, np.random.RandomState | None):
            arguments.whole("random_state", self.random_state, 0)

    def _fit_line(self, X: NDArray[Any], y: NDArray[Any]) -> LineFit:
        seed = self.random_state
        if isinstance(seed, np.random.RandomState | None):
            seed = int(check_random_state(seed).randint(2**31 - 1))
        intercept = bool(self.fit_intercept)
        return robust_fit(X, y, trim=self.trim, cutoff=self.cutoff, seed=seed, intercept=intercept)
