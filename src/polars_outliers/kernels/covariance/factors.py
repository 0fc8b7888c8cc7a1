"""The numbers that the reweighted minimum covariance determinant takes from theory."""

import math
from functools import cache
from typing import Any, Literal

import numpy as np
from scipy.special import chdtri

from polars_outliers.kernels.jit import Floats, Ints
from polars_outliers.kernels.trimming.factors import power_law, small_sample

# Curves fitted to simulations by Pison, Van Aelst and Willems (2002), with the constants that
# robustbase uses: for a trimmed half, and then for a trimmed eighth.
_TWO_COLUMNS = {
    "raw": ((0.673292623522027, 0.691365864961895), (0.446537815635445, 1.06690782995919)),
    "reweighted": ((3.11101712909049, 1.91401056721863), (0.79473550581058, 1.10081930350091)),
}
_MORE_COLUMNS = {
    "raw": (
        (1.42764571687802, 1.26263336932151, 1.06141115981725, 1.28907991440387),
        (0.455179464070565, 1.11192541278794, 0.294241208320834, 1.09649329149811),
    ),
    "reweighted": (
        (1.02842572724793, 1.67659883081926, 0.26800273450853, 1.35968562893582),
        (0.544482443573914, 1.25994483222292, 0.343791072183285, 1.25159004257133),
    ),
}


def subset_sizes(n: Ints, p: int, trim: float) -> Ints:
    """Give h, which runs from about a half of the n rows at a trim of 0.5 to all at 0."""
    half = (n + p + 1) // 2
    return np.floor(2 * half - n + 2 * (n - half) * (1 - trim)).astype(np.int64)


def for_few_rows(n: Ints, p: int, trim: float, stage: Literal["raw", "reweighted"]) -> Any:
    """Give the factor that makes up for the small covariance of a stage's fit to n rows."""
    if p == 2:
        at_half, at_most = (math.exp(a) / n**b for a, b in _TWO_COLUMNS[stage])
    else:
        at_half, at_most = (
            power_law(n, (2 * p * p, u2 / p**v2), (3 * p * p, u3 / p**v3))
            for u2, v2, u3, v3 in _MORE_COLUMNS[stage]
        )
    return small_sample(at_half, at_most, trim)


@cache
def limits(p: int, cutoff: float) -> Floats:
    """For 0 to p cells, give the squared distance that leaves out as much as `cutoff` does."""
    share = math.erfc(cutoff / math.sqrt(2))
    found = chdtri(np.arange(1, p + 1), share)
    # Beyond 37 deviations the share underflows, and the number of cells hardly matters.
    return np.append(0.0, found if share > 1e-300 else np.full(p, min(cutoff, 1e150) ** 2))
