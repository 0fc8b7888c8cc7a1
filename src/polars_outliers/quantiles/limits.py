"""Loops that hold values against their groups' limits, and add them up."""

import numpy as np

from polars_outliers.base.bits import prefetch
from polars_outliers.base.jit import Floats, Indices, kernel

# How many rows ahead to ask for a value, and for limits: enough to cover a trip to memory.
_VALUES_AHEAD, _LIMITS_AHEAD = 256, 32
# More limits than this leave the cache.
_CACHED_LIMITS = 1 << 15


@kernel
def find_beyond(values: Floats, codes: Indices, limits: Floats, rows: Indices) -> int:
    """List the rows beyond their group's limits, and count them. NaN fails both tests.

    A group's lower and upper limit lie side by side, where one cache miss fetches both.
    """
    size, last = 0, len(values) - 1
    for i in range(len(values)):
        prefetch(values, i + _VALUES_AHEAD)
        at = 2 * np.int64(codes[i]) if len(codes) else 0
        if len(limits) > _CACHED_LIMITS and len(codes):
            prefetch(limits, 2 * np.int64(codes[np.uintp(min(i + _LIMITS_AHEAD, last))]))
        rows[np.uintp(size)] = i
        size += (values[i] < limits[np.uintp(at)]) | (values[i] > limits[np.uintp(at + 1)])
    return size


@kernel
def add_up(values: Floats, codes: Indices, sums: Floats) -> None:
    """Add to each group's row of `sums` its finite values, and the count of those that aren't 0."""
    for i in range(len(values)):
        g = codes[i] if len(codes) else np.uint32(0)
        value = values[i] if abs(values[i]) < np.inf else 0.0
        sums[g, 0] += value
        sums[g, 1] += value != 0
