"""Loops that hold values against their groups' limits, and add them up."""

import numpy as np

from polars_outliers.base.bits import prefetch
from polars_outliers.base.jit import Floats, Indices, Ints, helper, kernel, summing

# The kinds of value that don't lie within their limits, and how many kinds those are.
MISSING, BELOW, ABOVE, KINDS = range(4)
# How many rows ahead to ask for a value, and for limits: enough to cover a trip to memory.
_VALUES_AHEAD, _LIMITS_AHEAD = 512, 32
# More limits than this leave the cache.
_CACHED_LIMITS = 1 << 16


@helper
def _is_outside(values: Floats, codes: Indices, limits: Floats, row: int) -> bool:
    at, value = 2 * int(codes[np.uintp(row)]) if len(codes) else 0, values[np.uintp(row)]
    return not (value >= limits[np.uintp(at)]) & (value <= limits[np.uintp(at + 1)])


@kernel
def find_outside(values: Floats, codes: Indices, limits: Floats, rows: Indices) -> int:
    """List the rows that are NaN or beyond their group's limits, and count them.

    A group's lower and upper limit lie side by side, where one cache miss fetches both.
    """
    size, whole = 0, len(values) & ~7
    far = len(values) - _LIMITS_AHEAD - 8 if len(limits) > _CACHED_LIMITS else 0
    for first in range(0, whole, 8):
        prefetch(values, first + _VALUES_AHEAD)
        if first < far:
            for i in range(8):
                prefetch(limits, 2 * int(codes[np.uintp(first + _LIMITS_AHEAD + i)]))
        for i in range(8):
            rows[np.uintp(size)] = first + i
            size += _is_outside(values, codes, limits, first + i)
    for row in range(whole, len(values)):
        rows[np.uintp(size)] = row
        size += _is_outside(values, codes, limits, row)
    return size


@kernel
def classify(
    values: Floats, codes: Indices, limits: Floats, rows: Indices, kinds: Ints, outlying: Floats
) -> int:
    """Give each listed row's group and kind as one number, and count the outliers among them.

    Their rows move to the front, and `outlying` gets their values.
    """
    size = 0
    for j in range(len(rows)):
        row = rows[j]
        group, value = int(codes[row]) if len(codes) else 0, values[row]
        kind = BELOW if value < limits[np.uintp(2 * group)] else ABOVE
        kinds[j] = KINDS * group + (kind if value == value else MISSING)
        rows[np.uintp(size)], outlying[np.uintp(size)] = row, value
        size += value == value
    return size


@summing
def _add_all(values: Floats) -> tuple[float, int]:
    total, parts = 0.0, 0
    for i in range(len(values)):
        value = values[i] if abs(values[i]) < np.inf else 0.0
        total += value
        parts += value != 0
    return total, parts


@kernel
def add_up(values: Floats, codes: Indices, sums: Floats) -> None:
    """Add to each group's row of `sums` its finite values, and the count of those that aren't 0."""
    if len(codes):
        for i in range(len(values)):
            prefetch(values, i + _VALUES_AHEAD)
            value = values[i] if abs(values[i]) < np.inf else 0.0
            sums[codes[i], 0] += value
            sums[codes[i], 1] += value != 0
    else:
        total, parts = _add_all(values)
        sums[0, 0] += total
        sums[0, 1] += parts
