"""What theory says of a fit to the nearest rows. Arrays are by group.

Those rows spread less than all do, and few rows less than many. The factors here make up for both,
so that a line's scale and an ellipsoid's covariance estimate those of normal data. Only
ellipsoids need SciPy, so it is imported when they do.
"""

import math
from functools import cache
from statistics import NormalDist
from typing import Any, Literal, NamedTuple

import numpy as np

from polars_outliers.kernels.jit import Floats, Ints

# The refit that follows the search takes the rows within this quantile of the raw fit's distances.
REWEIGHTED_SHARE = 0.975

_NORMAL = NormalDist()

_erfc = np.vectorize(math.erfc, otypes=[np.float64])

Stage = Literal["raw", "reweighted"]


class _Curves(NamedTuple):
    """By what share an estimate from n rows falls short, with a half and with an eighth trimmed.

    They were fitted to simulations by Pison, Van Aelst and Willems (2002), and the constants are
    robustbase's. In the `fewest` dimensions a curve is exp(u) / n^v. In p beyond that, it is a
    power law through two points: at each n = `multiples` p^2, the shortfall is u / p^v.
    """

    fewest: int
    multiples: tuple[int, int]
    of_fewest: dict[Stage, tuple[tuple[float, ...], ...]]
    of_more: dict[Stage, tuple[tuple[float, ...], ...]]


LINE_CURVES = _Curves(
    fewest=1,
    multiples=(3, 5),
    of_fewest={
        "raw": ((0.630869217886906, 0.650789250442946), (0.565065391014791, 1.03044199012509)),
        "reweighted": ((1.58609654199605, 1.46340162526468), (0.391653958727332, 1.03167487483316)),
    },
    of_more={
        "raw": (
            (0.746945886714663, 0.56264937192689, 0.535478048924724, 0.543323462033445),
            (0.458580153984614, 1.12236071104403, 0.267178168108996, 1.1022478781154),
        ),
        "reweighted": (
            (0.773365715932083, 2.02013996406346, 0.337571678986723, 2.02037467454833),
            (0.474174840843602, 1.39681715704956, 0.276640353112907, 1.42543242287677),
        ),
    },
)
ELLIPSOID_CURVES = _Curves(
    fewest=2,
    multiples=(2, 3),
    of_fewest={
        "raw": ((0.673292623522027, 0.691365864961895), (0.446537815635445, 1.06690782995919)),
        "reweighted": ((3.11101712909049, 1.91401056721863), (0.79473550581058, 1.10081930350091)),
    },
    of_more={
        "raw": (
            (1.42764571687802, 1.26263336932151, 1.06141115981725, 1.28907991440387),
            (0.455179464070565, 1.11192541278794, 0.294241208320834, 1.09649329149811),
        ),
        "reweighted": (
            (1.02842572724793, 1.67659883081926, 0.26800273450853, 1.35968562893582),
            (0.544482443573914, 1.25994483222292, 0.343791072183285, 1.25159004257133),
        ),
    },
)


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


def small_sample(curves: _Curves, stage: Stage, n: Ints, p: int, trim: float) -> Any:
    """Give the factor that makes up for few rows: of a line's scale, or of a covariance."""

    def power_law(u: float, v: float, other_u: float, other_v: float) -> Any:
        rows, other_rows = (each * p * p for each in curves.multiples)
        shortfall, other = u / p**v, other_u / p**other_v
        return shortfall * (n / rows) ** (np.log(other / shortfall) / np.log(other_rows / rows))

    if p == curves.fewest:
        at_half, at_eighth = (math.exp(u) / n**v for u, v in curves.of_fewest[stage])
    else:
        at_half, at_eighth = (power_law(*each) for each in curves.of_more[stage])
    if trim > 0.125:
        shortfall = at_eighth + (at_half - at_eighth) * (trim - 0.125) / 0.375
    else:
        shortfall = at_eighth * trim / 0.125
    # Far below the sizes that they were fitted to, the curves would leave nothing.
    return 1 / np.maximum(1 - shortfall, 0.05)


def trimmed_scale(squares: Floats, h: Ints, n: Ints, coefficients: int) -> Floats:
    """Give the scale of a fit from its h smallest squared residuals."""
    return np.sqrt(squares / np.maximum(h - coefficients, 1) * consistency(h / n, 1))


def raw_scale(squares: Floats, h: Ints, n: Ints, p: int, trim: float) -> Floats:
    """Give the scale of a least trimmed squares fit on p predictors."""
    return np.asarray(
        trimmed_scale(squares, h, n, 0) * small_sample(LINE_CURVES, "raw", n, p, trim)
    )


class Reweighting(NamedTuple):
    """A refit to the rows within `limit` of the raw line. Of all n, `far` lie far beyond it."""

    squares: Floats
    limit: Floats
    kept: Ints
    far: Ints
    n: Ints


def reweighted_scale(refit: Reweighting, p: int, trim: float) -> Floats:
    """Give the scale of the refit.

    A factor makes up for the normal tails that the refit left out. R counts every row left out as
    such, so that gross errors widen the margin and hide smaller ones. Here far rows don't count,
    nor more rows than normal data would have beyond the limit, with three standard errors to spare.
    """
    squares, limit, kept, far, n = refit
    variance = squares / np.maximum(kept - 1, 1)
    outside = _erfc(limit / np.sqrt(2 * variance * consistency(REWEIGHTED_SHARE, 1)))
    expected = kept * outside / (1 - outside)
    tails = np.fmin(np.maximum(n - kept - far, 0), np.ceil(expected + 3 * np.sqrt(expected)) + p)
    for_few_rows = small_sample(LINE_CURVES, "reweighted", n, p, trim)
    factor = np.sqrt(consistency(kept / (kept + tails), 1)) * for_few_rows
    return np.asarray(np.sqrt(variance) * np.where(kept < n, factor, 1.0))


def subset_sizes(n: Ints, p: int, trim: float) -> Ints:
    """Give an ellipsoid's h: from about half of the n rows at a trim of 0.5, to all at 0."""
    half = (n + p + 1) // 2
    return np.floor(2 * half - n + 2 * (n - half) * (1 - trim)).astype(np.int64)


@cache
def distance_limits(p: int, cutoff: float) -> Floats:
    """For 0 to p cells, give the squared distance that leaves out as much as `cutoff` does."""
    from scipy.special import chdtri

    share = math.erfc(cutoff / math.sqrt(2))
    found = chdtri(np.arange(1, p + 1), share)
    # Beyond 37 deviations the share underflows, and the number of cells hardly matters.
    return np.append(0.0, found if share > 1e-300 else np.full(p, min(cutoff, 1e150) ** 2))
