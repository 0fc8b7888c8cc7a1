"""Factors that make a scale from the smallest residuals estimate the normal deviation."""

import math

from polars_outliers.base.jit import helper, kernel

# The normal quantile at 0.9875: rows within this many scales of the raw line enter the refit.
REWEIGHT_CUTOFF = 2.241402727604947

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


@helper
def _consistency(kept: int, n: int) -> float:
    if kept >= n:
        return 1.0
    # The kept share lies within z deviations. erf is concave, so Newton's steps rise to that z.
    z = 0.0
    for _ in range(60):
        density = math.exp(-z * z / 2) * math.sqrt(2 / math.pi)
        step = (kept / n - math.erf(z / math.sqrt(2.0))) / density
        if step < 1e-14:
            break
        z += step
    return 1 / math.sqrt(1 - n / kept * z * density)


@helper
def _shrinkage(n: int, p: int, curve: int) -> float:
    if p == 1:
        u, v = _ONE_PREDICTOR[curve]
        return 1 - math.exp(u) / math.pow(n, v)
    a3, b3, a5, b5 = _MORE_PREDICTORS[curve]
    at3, at5 = a3 / math.pow(p, b3), a5 / math.pow(p, b5)
    return 1 - at3 * math.pow(3 * p * p / n, math.log(at3 / at5) / math.log(5 / 3))


@helper
def _small_sample(n: int, p: int, trim: float, curve: int) -> float:
    half, most = _shrinkage(n, p, curve), _shrinkage(n, p, curve + 1)
    if trim > 0.125:
        shrinkage = most + (half - most) * (trim - 0.125) / 0.375
    else:
        shrinkage = 1 + (most - 1) * trim / 0.125
    # Far below the sizes that they were fitted to, the curves cross zero.
    return 1 / max(shrinkage, 0.05)


@kernel
def trimmed_scale(squares: float, h: int, n: int, q: int) -> float:
    """Give the scale of a fit with q coefficients from its h smallest squared residuals."""
    return math.sqrt(squares / max(h - q, 1)) * _consistency(h, n)


@kernel
def raw_scale(squares: float, h: int, n: int, piled: int, p: int, trim: float) -> float:
    """Give the scale of a least trimmed squares fit on p predictors. `piled` rows don't count."""
    piled = min(piled, h - 1)
    h, n = h - piled, n - piled
    return math.sqrt(squares / h) * _consistency(h, n) * _small_sample(n, p, trim, 0)


@kernel
def reweighted_scale(squares: float, kept: int, n: int, piled: int, p: int, trim: float) -> float:
    """Give the scale of the refit that follows it."""
    piled = min(piled, kept - 1)
    kept, n = kept - piled, n - piled
    factor = _consistency(kept, n) * _small_sample(n, p, trim, 2) if kept < n else 1.0
    return math.sqrt(squares / max(kept - 1, 1)) * factor
