"""Scales from the smallest residuals, which estimate the normal deviation. Arrays are by group."""

import math
from typing import Any, NamedTuple

import numpy as np

from polars_outliers.kernels.jit import Floats, Ints
from polars_outliers.kernels.trimming.factors import (
    REWEIGHTED_SHARE,
    consistency,
    power_law,
    small_sample,
)

# Curves fitted to simulations by Pison, Van Aelst and Willems (2002), with the constants that
# robustbase uses. In order: raw at alpha 0.5 and 0.875, then reweighted at those.
_ONE_PREDICTOR = (
    (0.630869217886906, 0.650789250442946),
    (0.565065391014791, 1.03044199012509),
    (1.58609654199605, 1.46340162526468),
    (0.391653958727332, 1.03167487483316),
)
_MORE_PREDICTORS = (
    (0.746945886714663, 0.56264937192689, 0.535478048924724, 0.543323462033445),
    (0.458580153984614, 1.12236071104403, 0.267178168108996, 1.1022478781154),
    (0.773365715932083, 2.02013996406346, 0.337571678986723, 2.02037467454833),
    (0.474174840843602, 1.39681715704956, 0.276640353112907, 1.42543242287677),
)
_RAW, _REWEIGHTED = 0, 2

_erfc = np.vectorize(math.erfc, otypes=[np.float64])


def _shortfall(n: Ints, p: int, curve: int) -> Any:
    if p == 1:
        u, v = _ONE_PREDICTOR[curve]
        return math.exp(u) / n**v
    a3, b3, a5, b5 = _MORE_PREDICTORS[curve]
    return power_law(n, (3 * p * p, a3 / p**b3), (5 * p * p, a5 / p**b5))


def _small_sample(n: Ints, p: int, trim: float, stage: int) -> Any:
    return small_sample(_shortfall(n, p, stage), _shortfall(n, p, stage + 1), trim)


def trimmed_scale(squares: Floats, h: Ints, n: Ints, coefficients: int) -> Floats:
    """Give the scale of a fit from its h smallest squared residuals."""
    return np.sqrt(squares / np.maximum(h - coefficients, 1) * consistency(h / n, 1))


def raw_scale(squares: Floats, h: Ints, n: Ints, p: int, trim: float) -> Floats:
    """Give the scale of a least trimmed squares fit on p predictors."""
    return np.asarray(trimmed_scale(squares, h, n, 0) * _small_sample(n, p, trim, _RAW))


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
    factor = np.sqrt(consistency(kept / (kept + tails), 1)) * _small_sample(n, p, trim, _REWEIGHTED)
    return np.asarray(np.sqrt(variance) * np.where(kept < n, factor, 1.0))
