"""Lines and ellipsoids on NumPy arrays."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from polars_outliers.base import status
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.statistics import EllipsoidRequest, LineRequest, Recipe
from polars_outliers.base.tolerance import EPSILON
from polars_outliers.kernels.covariance import ellipsoid
from polars_outliers.kernels.covariance.fit import fit_ellipsoid_to_array
from polars_outliers.kernels.regression.columns import fit_line_to_arrays
from polars_outliers.kernels.regression.residuals import Line, level
from polars_outliers.kernels.trimming.factors import distance_limits
from polars_outliers.rules.mcd import check_columns, check_options
from polars_outliers.rules.regression import robust_recipe, trim_recipe


class RoundLine(NamedTuple):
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
    history: tuple[RoundLine, ...] = field(repr=False)
    status: str

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        """Give the line's value for each row of `X`."""
        x = _as_matrix(X)
        if x.shape[1] != len(self.coef):
            raise OutlierError(f"X has {x.shape[1]} columns, but the fit has {len(self.coef)}")
        with np.errstate(invalid="ignore"):
            return np.asarray(x @ self.coef + self.intercept, np.float64)

    def r_squared(self, X: ArrayLike, y: ArrayLike) -> float:
        """Give the share of the variance of `y` that the line explains, over the usable rows."""
        fitted = self.predict(X)
        actual = _as_vector(y, len(fitted)).astype(np.float64)
        usable = np.isfinite(fitted) & np.isfinite(actual)
        fitted, actual = fitted[usable], actual[usable]
        if len(actual) < 2 or (actual == actual[0]).all():
            raise OutlierError("y doesn't vary among the usable rows, so R squared is undefined")
        return float(1 - ((actual - fitted) ** 2).sum() / ((actual - actual.mean()) ** 2).sum())


@dataclass(frozen=True, eq=False)
class CovFit:
    """What `robust_cov` returns. Per-row arrays have the input's length.

    Attributes
    ----------
    center, cov
        The mean of the kept rows, and their covariance, widened to estimate that of normal data.
    distances
        Each row's Mahalanobis distance, not squared. NaN where a value is missing.
    kept
        The rows of the refit.
    outliers
        The rows whose squared distance passes the chi-square quantile that goes with `cutoff`.
    objective
        The log determinant of the covariance of the best subset, before any reweighting.
    status
        `"ok"`; `"poor_fit"` if the data is no ellipsoid, so that `outliers` holds good rows; or
        `"singular"` if most rows lie on a hyperplane, and then the numbers are NaN and no row is
        an outlier.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(10_000, 2)) * [1, 10] + [0, 50]
    >>> fit = po.robust_cov(X)
    >>> fit.status, np.sqrt(fit.cov.diagonal()).round().tolist()
    ('ok', [1.0, 10.0])
    """

    center: NDArray[np.float64]
    cov: NDArray[np.float64]
    distances: NDArray[np.float64] = field(repr=False)
    kept: NDArray[np.bool_] = field(repr=False)
    outliers: NDArray[np.bool_] = field(repr=False)
    objective: float
    status: str


def trim_fit(
    X: ArrayLike,
    y: ArrayLike,
    *,
    trim: float = 0.1,
    rounds: int | None = None,
    intercept: bool = True,
) -> LineFit:
    """Fit by least squares, then refit without the worst `trim` share of the rows.

    Each round ranks all rows, so a trimmed row may come back. Bad rows far out in `X` can steer
    the first fit and stay; `robust_fit` withstands them.

    Parameters
    ----------
    X
        The predictors, of shape (n,) or (n, p). A Float64 array is read in place.
    y
        The response. Rows with a value that isn't finite take no part.
    trim
        From 0, which is ordinary least squares, to 0.5. In a tie the earlier row is kept.
    rounds
        The most refits to make. None repeats until the fit stops improving, 100 times at most.
    intercept
        Whether the line has one.

    Examples
    --------
    >>> fit = po.trim_fit([0, 1, 2, 3, 4], [1, 3, 50, 7, 9], trim=0.2)
    >>> fit.coef.round(6).tolist(), fit.outliers.tolist()
    ([2.0], [False, False, True, False, False])
    """
    x, intercept = _as_matrix(X), bool(intercept)
    q = x.shape[1] + intercept
    return _fit_line(x, y, trim_recipe(q, trim, rounds, q, intercept), "a row for each coefficient")


def robust_fit(
    X: ArrayLike,
    y: ArrayLike,
    *,
    trim: float = 0.25,
    cutoff: float = 3.0,
    seed: int = 0,
    spread: Literal["auto", "constant"] = "auto",
    intercept: bool = True,
) -> LineFit:
    """Fit a line that outliers can't steer, and find out which rows they are.

    This is least trimmed squares from many starts (Rousseeuw and Van Driessen 2006), then a refit
    on the rows within 2.2414 scales of that line.

    Parameters
    ----------
    X, y, intercept
        As for `trim_fit`.
    trim
        The largest share of bad rows that the fit withstands, from 0 to 0.5.
    cutoff
        Rows more than this many scales from the final line are outliers.
    seed
        Seeds the search. The same seed gives the same result.
    spread
        With `"auto"`, the margin widens where the noise grows, and on a side where rows crowd it.

    Examples
    --------
    >>> fit = po.robust_fit([1, 2, 3, 4, 5, 6, 7, 8, 50, 51], [3, 5, 7, 9, 11, 13, 15, 17, 0, 0])
    >>> fit.coef.round(6).tolist(), fit.outliers.nonzero()[0].tolist()
    ([2.0], [8, 9])
    """
    x, intercept = _as_matrix(X), bool(intercept)
    q = x.shape[1] + intercept
    recipe = robust_recipe(q, trim, cutoff, seed, 2 * q + 1, intercept, spread)
    return _fit_line(x, y, recipe, "more than two rows for each coefficient")


def robust_cov(X: ArrayLike, *, trim: float = 0.25, cutoff: float = 3.0, seed: int = 0) -> CovFit:
    """Fit a centre and a covariance that outliers can't steer, and find out which rows they are.

    This is the minimum covariance determinant (Rousseeuw and Van Driessen 1999), then a refit on
    the rows within its 97.5% ellipsoid, with the factors of R's `robustbase::covMcd`.

    Parameters
    ----------
    X
        Of shape (n, p), with 2 to 50 columns and more than 2p complete rows. It is read in place.
        Rows with a value that isn't finite take no part.
    trim
        The largest share of bad rows that the fit withstands, from 0 to 0.5.
    cutoff
        Of normal data, as large a share is outlying as lies this many deviations from a mean.
    seed
        Seeds the search. The same seed gives the same result.

    Examples
    --------
    >>> height = np.arange(150.0, 190.0)
    >>> weight = height - 100 + np.tile([-2, 0, 2, 1, -1], 8)
    >>> weight[3] = 85  # Common enough, but not at 153 cm.
    >>> po.robust_cov(np.column_stack([height, weight])).outliers.nonzero()[0].tolist()
    [3]
    """
    x = _as_matrix(X)
    p = x.shape[1]
    check_columns(p, "robust_cov")
    epsilon = _epsilon_of(x)
    names, options = tuple(map(str, range(p))), check_options(trim, cutoff, seed)
    request = EllipsoidRequest(
        names, (False,) * p, (epsilon,) * p, *options, min_rows=1, textbook=True
    )
    fitted, squares, kept = fit_ellipsoid_to_array(x, request)
    [count], [code], [fit] = fitted.counts, fitted.statuses, fitted.fits
    if code == status.TOO_SMALL:
        raise OutlierError(f"too few rows: {count} are complete, and {p} columns need {2 * p + 1}")
    return CovFit(
        center=fit[ellipsoid.CENTRE],
        cov=fitted.covariances[0],
        outliers=squares > distance_limits(p, request.cutoff)[p],
        distances=np.sqrt(squares, out=squares),
        kept=kept,
        objective=float(fitted.objectives[0]),
        status=status.NAMES[code],
    )


def _fit_line(x: NDArray[Any], response: ArrayLike, recipe: Recipe, needs: str) -> LineFit:
    y, p = _as_vector(response, len(x)), x.shape[1]
    epsilons = (*[_epsilon_of(x)] * p, _epsilon_of(y))
    request = LineRequest("y", tuple(f"x{j}" for j in range(p)), epsilons, recipe)
    fit, judged, kept = fit_line_to_arrays(x, y, request)
    if fit.status[0] == status.TOO_SMALL:
        raise OutlierError(
            f"too few rows: {fit.counts[0]} are usable for {p + recipe.intercept} "
            f"coefficients, and the fit needs {needs} after trimming"
        )
    if fit.status[0] == status.SINGULAR:
        raise OutlierError(
            "X is singular: drop its constant or collinear columns, and scale values beyond 1e150"
        )
    return LineFit(
        *_public(fit.lines[0]),
        scale=float(fit.scale[0]),
        residuals=judged.residuals,
        kept=kept,
        outliers=judged.flags,
        objective=float(fit.objective[0]),
        rounds=len(fit.history) - 1,
        converged=bool(fit.converged[0]),
        history=tuple(_public(lines[0]) for lines in fit.history),
        status=status.NAMES[fit.status[0]],
    )


def _public(line: Line) -> RoundLine:
    coef = line["coef"][:-1].copy()
    return RoundLine(coef, float(level(line) - coef @ line["centre"][:-1]))


def _as_matrix(values: ArrayLike) -> NDArray[Any]:
    """View `X` as rows by predictors."""
    x = _numbers(values, "X")
    if x.ndim not in (1, 2) or x.shape[1:] == (0,):
        raise OutlierError(f"X must have the shape (n,) or (n, p), not {x.shape}")
    return x[:, None] if x.ndim == 1 else x


def _as_vector(values: ArrayLike, rows: int) -> NDArray[Any]:
    """View `y` as one value for each row."""
    y = _numbers(values, "y")
    if y.shape not in ((rows,), (rows, 1)):
        raise OutlierError(
            f"y must have one value for each of X's {rows} rows, not shape {y.shape}"
        )
    return y.reshape(rows)


def _epsilon_of(values: NDArray[Any]) -> float:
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
