"""Swapping single rows of the best subset.

Concentration steps stop at subsets that one swap can still improve, above all where there are few
rows for each column. Swapping a row of leverage a for one of leverage b, with the cross-leverage c,
multiplies the determinant by (1 - a)(1 + b) + c^2.
"""

import numpy as np

from polars_outliers.kernels.covariance.ellipsoid import CENTRE, WHITENING
from polars_outliers.kernels.jit import Floats, Ints, Mask, helper, kernel
from polars_outliers.kernels.trimming.batch import Batch

# A smaller gain is rounding error.
_GAINING = 1 - 1e-10


@helper
def _product(data: Floats, first: int, second: int, fit: Floats) -> float:
    """Multiply two whitened rows."""
    total = 0.0
    for j in range(len(data)):
        one = other = 0.0
        for k in range(j + 1):
            one += fit[WHITENING + j, k] * (data[k, first] - fit[CENTRE, k])
            other += fit[WHITENING + j, k] * (data[k, second] - fit[CENTRE, k])
        total += one * other
    return total


@helper
def _swap_best(
    data: Floats, start: int, h: int, fit: Floats, squares: Floats, chosen: Mask
) -> None:
    nearest = np.inf
    for i in range(len(chosen)):
        nearest = nearest if chosen[i] else min(nearest, squares[i])
    least, leaving, entering = _GAINING, -1, -1
    for i in range(len(chosen)):
        # Without c the factor is a lower bound, which rules out all but the rows near the cut.
        removal = 1 - (1 / h + squares[i] / (h - 1))
        if not (chosen[i] and removal * (1 + 1 / h + nearest / (h - 1)) < least):
            continue
        for j in range(len(chosen)):
            factor = removal * (1 + 1 / h + squares[j] / (h - 1))
            if not chosen[j] and factor < least:
                cross = 1 / h + _product(data, start + i, start + j, fit) / (h - 1)
                if factor + cross * cross < least:
                    least, leaving, entering = factor + cross * cross, i, j
    if leaving >= 0:
        chosen[leaving], chosen[entering] = False, True


@kernel
def swap_rows(
    batch: Batch, groups: Ints, h: Ints, fits: Floats, squares: Floats, chosen: Mask
) -> None:
    """Make the best swap, if any gains, among the h chosen rows that each group was fitted to."""
    for g in groups:
        start, stop = batch.starts[g], batch.starts[g] + batch.counts[g]
        _swap_best(batch.data, start, h[g], fits[g], squares[start:stop], chosen[start:stop])
