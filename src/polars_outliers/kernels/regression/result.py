"""The result of a fit on arrays."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from polars_outliers.base.errors import OutlierError
from polars_outliers.base.tolerance import EPSILON


class Line(NamedTuple):
    """The line of one round."""

    coef: NDArray[np.float64]
    intercept: float


@dataclass(frozen=True, eq=False)
class LineFit:
    """What `trim_fit` and `robust_fit` return. Per-row arrays have the input's length.

    Attributes
    ----------
    coef, intercept
        The final line.
    scale
        The spread of the residuals. It estimates the standard deviation of normal errors.
    residuals
        Each response less its fitted value. NaN where either is missing.
    kept
        The rows of the last refit.
    outliers
        The rows that `TrimFit` or `RobustFit` would flag.
    objective
        The sum of the h smallest squared residuals, before any reweighting.
    rounds, converged
        How many refits there were, and whether another would change nothing.
    history
        The line of each round, the plain fit first. For `robust_fit`: plain, raw and reweighted.
    status
        `"ok"`, or why no finite value is flagged: `"zero_spread"` or `"poor_fit"`.

    Examples
    --------
    >>> fit = po.trim_fit([0, 1, 2, 3, 4], [1, 3, 50, 7, 9], trim=0.2)
    >>> fit.predict([10]).round(6).tolist()
    [21.0]
    """

    coef: NDArray[np.float64]
    intercept: float
    scale: float
    residuals: NDArray[np.float64] = field(repr=False)
    kept: NDArray[np.bool_] = field(repr=False)
    outliers: NDArray[np.bool_] = field(repr=False)
    objective: float
    rounds: int
    converged: bool
    history: tuple[Line, ...] = field(repr=False)
    status: str

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        """Give the line's value for each row of `X`."""
        x = as_matrix(X)
        if x.shape[1] != len(self.coef):
            raise OutlierError(f"X has {x.shape[1]} columns, but the fit has {len(self.coef)}")
        with np.errstate(invalid="ignore"):
            return np.asarray(x @ self.coef + self.intercept, np.float64)

    def r_squared(self, X: ArrayLike, y: ArrayLike) -> float:
        """Give the share of the variance of `y` that the line explains, over the usable rows."""
        fitted = self.predict(X)
        actual = as_vector(y, len(fitted)).astype(np.float64)
        usable = np.isfinite(fitted) & np.isfinite(actual)
        fitted, actual = fitted[usable], actual[usable]
        if len(actual) < 2 or (actual == actual[0]).all():
            raise OutlierError("y doesn't vary among the usable rows, so R squared is undefined")
        return float(1 - ((actual - fitted) ** 2).sum() / ((actual - actual.mean()) ** 2).sum())


def as_matrix(values: ArrayLike) -> NDArray[Any]:
    """View `X` as rows by predictors."""
    x = _numbers(values, "X")
    if x.ndim not in (1, 2) or x.shape[1:] == (0,):
        raise OutlierError(f"X must have the shape (n,) or (n, p), not {x.shape}")
    return x[:, None] if x.ndim == 1 else x


def as_vector(values: ArrayLike, rows: int) -> NDArray[Any]:
    """View `y` as one value for each row."""
    y = _numbers(values, "y")
    if y.shape not in ((rows,), (rows, 1)):
        raise OutlierError(
            f"y must have one value for each of X's {rows} rows, not shape {y.shape}"
        )
    return y.reshape(rows)


def epsilon_of(values: NDArray[Any]) -> float:
    """Give the relative precision of an array's values, once they are read as Float64."""
    return max(float(np.finfo(values.dtype).eps), EPSILON) if values.dtype.kind == "f" else EPSILON


def _numbers(values: ArrayLike, name: str) -> NDArray[Any]:
    try:
        array = np.asarray(values)
        if array.dtype == object and not any(isinstance(item, str) for item in array.flat):
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise OutlierError(f"{name} must be an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise OutlierError(f"{name} must hold floats or integers, not {array.dtype}")
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, array)
    return array
