"""A robust centre and covariance of an array."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from polars_outliers.base import status
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.statistics import EllipsoidRequest
from polars_outliers.kernels.covariance import ellipsoid, factors
from polars_outliers.kernels.covariance.columns import Columns
from polars_outliers.kernels.covariance.fit import fit_groups
from polars_outliers.kernels.covariance.large import SAMPLE_ROWS, LargeGroup
from polars_outliers.kernels.covariance.options import check_columns, check_options
from polars_outliers.kernels.covariance.small import SmallGroups
from polars_outliers.kernels.jit import Floats
from polars_outliers.kernels.regression.result import as_matrix, epsilon_of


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
    x = as_matrix(X)
    n, p = x.shape
    check_columns(p, "robust_cov")
    epsilon = epsilon_of(x)
    names, options = tuple(map(str, range(p))), check_options(trim, cutoff, seed)
    request = EllipsoidRequest(
        names, (False,) * p, (epsilon,) * p, *options, min_rows=1, textbook=True
    )
    columns = Columns.of(list(x.T), request.logged)
    if n > SAMPLE_ROWS:
        rows: SmallGroups | LargeGroup = LargeGroup(columns, request.seed)
    else:
        rows = SmallGroups.of_rows(columns.read(), np.array([0, n]))
    fitted = fit_groups(rows, request)
    [count], [code], [fit] = fitted.counts, fitted.statuses, fitted.fits
    if code == status.TOO_SMALL:
        raise OutlierError(f"too few rows: {count} are complete, and {p} columns need {2 * p + 1}")
    kept, squares = np.zeros(n, np.bool_), rows.squares
    if isinstance(rows, LargeGroup):
        kept = rows.chosen
    else:
        kept[np.isfinite(x).all(axis=1)] = rows.chosen[:count]

    def measure(block: Floats, span: slice) -> None:
        ellipsoid.measure(block, fit, squares[span])
        if np.isinf(squares[span]).any():
            squares[span][np.isnan(block).any(axis=0) | (code == status.SINGULAR)] = np.nan

    columns.each(measure)
    return CovFit(
        center=fit[ellipsoid.CENTRE],
        cov=fitted.covariances[0],
        outliers=squares > factors.limits(p, request.cutoff)[p],
        distances=np.sqrt(squares, out=squares),
        kept=kept & (code != status.SINGULAR),
        objective=float(fitted.objectives[0]),
        status=status.NAMES[code],
    )
