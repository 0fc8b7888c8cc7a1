"""An outlier detector on the minimum covariance determinant."""

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from polars_outliers.arrays import robust_cov
from polars_outliers.base import arguments
from polars_outliers.base.errors import UnjudgedWarning
from polars_outliers.kernels.covariance.ellipsoid import (
    CENTRE,
    WHITENING,
    fill_squares,
    new_fits,
    whiten,
)
from polars_outliers.kernels.trimming.columns import Columns
from polars_outliers.kernels.trimming.factors import distance_limits
from polars_outliers.rules.mcd import check_columns, check_options
from polars_outliers.sklearn.inputs import FLOATS, RandomState, seed_of


class MCDDetector(OutlierMixin, BaseEstimator):  # type: ignore[misc]
    """Tell outlying rows by their distance from the ellipsoid of `po.robust_cov`.

    Where no ellipsoid suits the training rows, `fit` warns and none of them is an outlier.

    Parameters
    ----------
    trim, cutoff
        As in `po.robust_cov`. The default trims half, as scikit-learn's own `MinCovDet` does.
    contamination
        The share of the training rows to call outliers, up to 0.5. `"auto"` goes by `cutoff`.
    random_state
        Seeds the search. An integer is `robust_cov`'s `seed`.

    Attributes
    ----------
    location_, covariance_
        The robust centre and covariance. NaN if the rows are too few, or singular.
    offset_
        The lowest score of an inlier. A score is minus the squared Mahalanobis distance.
    status_
        That of `po.CovFit`, or `"too_small"`.

    Examples
    --------
    >>> X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 200)
    >>> MCDDetector().fit(X).predict([[2, 2], [1, -1]]).tolist()
    [1, -1]
    """

    def __init__(
        self,
        trim: float = 0.5,
        *,
        cutoff: float = 3.0,
        contamination: float | str = "auto",
        random_state: RandomState = 0,
    ) -> None:
        self.trim = trim
        self.cutoff = cutoff
        self.contamination = contamination
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit the ellipsoid. `y` is ignored."""
        trim, cutoff, seed = check_options(self.trim, self.cutoff, seed_of(self.random_state))
        share = None
        if self.contamination != "auto":
            share = arguments.number("contamination", self.contamination, 0, 0.5)
        rows = validate_data(self, X, dtype=FLOATS, ensure_min_features=2)
        n, p = rows.shape
        check_columns(p, "MCDDetector")
        self.location_, self.covariance_ = np.full(p, np.nan), np.full((p, p), np.nan)
        self.status_, self.offset_ = "too_small", -float(distance_limits(p, cutoff)[p])
        if n > 2 * p:
            fit = robust_cov(rows, trim=trim, cutoff=cutoff, seed=seed)
            self.location_, self.covariance_, self.status_ = fit.center, fit.cov, fit.status
        if share is not None and self.status_ in ("ok", "poor_fit"):
            self.offset_ = float(np.quantile(self._scores(rows), share))
        elif self.status_ != "ok":
            self.offset_ = min(self.offset_, float(self._scores(rows).min()))
            message = f"Left unjudged ({self.status_}), so every training row is an inlier."
            if self.status_ == "poor_fit":
                message += " Take the logarithms of skewed columns, or set contamination."
            warnings.warn(message, UnjudgedWarning, stacklevel=2)
        return self

    def score_samples(self, X: ArrayLike) -> NDArray[np.float64]:
        """Give minus each row's squared distance, or zeros if there is no ellipsoid."""
        check_is_fitted(self, "offset_")
        return self._scores(validate_data(self, X, reset=False, dtype=FLOATS))

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """Give a number for each row that is negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> NDArray[np.int64]:
        """Give -1 for each outlier, and 1 for each other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _scores(self, rows: NDArray[np.floating]) -> NDArray[np.float64]:
        if np.isnan(self.location_).any():
            return np.zeros(len(rows))
        fits, squares = new_fits(1, rows.shape[1]), np.empty(len(rows))
        fits[0, CENTRE], fits[0, WHITENING:] = self.location_, self.covariance_
        whiten(fits)
        columns = Columns.of(list(rows.T))
        columns.each(lambda block, span: fill_squares(block, fits[0], squares[span]))
        return -squares
