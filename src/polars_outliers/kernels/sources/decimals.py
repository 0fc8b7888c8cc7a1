"""Decimals as Float64, several times faster than Polars' cast and with the same result.

A whole number up to 2**53 and a power of ten up to 10**22 are exact floats, so one division of
them rounds correctly.
"""

from typing import Any

import numpy as np

from polars_outliers.kernels.jit import Floats, Ints, kernel
from polars_outliers.kernels.sources.buffers import values_of

_MOST_UNITS, _MOST_PLACES = 2**53, 22


def as_floats(array: Any) -> Floats | None:
    """Convert an Arrow array of decimals, with NaN for null, or give None if it isn't exact."""
    if array.type.scale > _MOST_PLACES:
        return None
    words, out = values_of(array, np.int64, words=2), np.empty(len(array))
    if not divide(words, float(10**array.type.scale), out):
        return None
    if array.null_count:
        out[np.flatnonzero(array.is_null())] = np.nan
    return out


@kernel
def divide(words: Ints, divisor: float, out: Floats) -> bool:
    """Divide 128-bit integers, each a low and a high word, and tell whether all were small."""
    are_small = True
    for i in range(len(out)):
        low, high = words[2 * i], words[2 * i + 1]
        are_small &= (high == low >> 63) & (low >= -_MOST_UNITS) & (low <= _MOST_UNITS)
        out[i] = low / divisor
    return are_small
