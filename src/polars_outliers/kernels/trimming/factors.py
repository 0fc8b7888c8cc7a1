"""Factors that make the variance of the nearest rows estimate that of normal data."""

from statistics import NormalDist
from typing import Any

import numpy as np

from polars_outliers.kernels.jit import Floats

# The refit that follows the search takes the rows within this quantile of the raw fit's distances.
REWEIGHTED_SHARE = 0.975

_NORMAL = NormalDist()


def reweighting_limit(dimensions: int) -> float:
    """Give the squared distance from the raw fit up to which a row enters the refit."""
    return float(_chi_square_quantiles(np.array([REWEIGHTED_SHARE]), dimensions)[0])


def consistency(shares: Any, dimensions: int) -> Floats:
    """Give the factor for the variance of the central `shares` of the rows."""
    shares = np.asarray(shares, np.float64)
    trimmed = (shares > 0) & (shares < 1)
    distinct, places = np.unique(shares[trimmed], return_inverse=True)
    limits = _chi_square_quantiles(distinct, dimensions)
    # The share of the variance that lies within a limit is chi-square with two more degrees.
    if dimensions == 1:
        inside = distinct - np.sqrt(2 * limits / np.pi) * np.exp(-limits / 2)
    else:
        from scipy.special import chdtr

        inside = chdtr(dimensions + 2, limits)
    factors: Floats = np.ones_like(shares)
    factors[trimmed] = (distinct / inside)[places]
    return factors


def _chi_square_quantiles(shares: Floats, degrees: int) -> Floats:
    if degrees == 1:
        return np.array([_NORMAL.inv_cdf((1 + share) / 2) ** 2 for share in shares.tolist()])
    from scipy.special import chdtri

    return np.asarray(chdtri(degrees, 1 - shares))


def power_law(n: Any, first: tuple[float, float], second: tuple[float, float]) -> Any:
    """Follow the straight line through two points (n, value) on logarithmic axes."""
    power = np.log(second[1] / first[1]) / np.log(second[0] / first[0])
    return first[1] * (n / first[0]) ** power


def small_sample(at_half: Any, at_most: Any, trim: float) -> Any:
    """Give the factor of Pison, Van Aelst and Willems (2002) for few rows.

    The arguments say by what share the estimate falls short when a half and when an eighth of the
    rows are trimmed.
    """
    if trim > 0.125:
        shortfall = at_most + (at_half - at_most) * (trim - 0.125) / 0.375
    else:
        shortfall = at_most * trim / 0.125
    # Far below the sizes that they were fitted to, the curves would leave nothing.
    return 1 / np.maximum(1 - shortfall, 0.05)
