"""Linear models that resist outliers."""

import warnings
from abc import ABC, abstractmethod
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression
from sklearn.utils.validation import check_is_fitted, validate_data

from polars_outliers.arrays import LineFit, robust_fit, trim_fit
from polars_outliers.base import arguments
from polars_outliers.base.errors import OutlierError, UnjudgedWarning
from polars_outliers.rules.regression import robust_recipe, trim_recipe
from polars_outliers.sklearn.inputs import FLOATS, RandomState, seed_of

# A predictor adds nothing if less than this share of it is new. R's `lm` draws the line here too.
_ALIASED = 1e-7


class _LineRegressor(RegressorMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A linear model around one of the array fits."""

    fit_intercept: bool

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the line. A predictor that repeats earlier ones gets a coefficient of 0."""
        self._check_options()
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise OutlierError(f"fit_intercept must be True or False, not {self.fit_intercept!r}")
        rows, values = validate_data(self, X, y, dtype=FLOATS, y_numeric=True, ensure_min_samples=2)
        values = values.astype(values.dtype if values.dtype in FLOATS else np.float64, copy=False)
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
        rows = validate_data(self, X, reset=False, dtype=FLOATS)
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
    spread
        `"constant"` keeps the inliers' margin from widening for growing noise or a long tail.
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
        spread: Literal["auto", "constant"] = "auto",
        random_state: RandomState = 0,
        fit_intercept: bool = True,
    ) -> None:
        self.trim = trim
        self.cutoff = cutoff
        self.spread = spread
        self.random_state = random_state
        self.fit_intercept = fit_intercept

    def _check_options(self) -> None:
        robust_recipe(1, self.trim, self.cutoff, 0, None, spread=self.spread)
        if not isinstance(self.random_state, np.random.RandomState | None):
            arguments.whole("random_state", self.random_state, 0)

    def _fit_line(self, X: NDArray[Any], y: NDArray[Any]) -> LineFit:
        seed, intercept = seed_of(self.random_state), bool(self.fit_intercept)
        return robust_fit(
            X,
            y,
            trim=self.trim,
            cutoff=self.cutoff,
            seed=seed,
            spread=self.spread,
            intercept=intercept,
        )
