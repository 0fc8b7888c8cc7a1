"""A regular stretch of windows, cut into pieces that slide side by side in vector lanes.

In a regular stretch each window lies one row on from the last, and no value is missing.
"""

import numpy as np

from polars_outliers.kernels.jit import Floats, Indices, helper
from polars_outliers.kernels.lanes import LANES, Lanes, fill, load, read, store, where

# The most rows in a piece. It is odd, so that the lanes' rows don't compete for one cache set.
_LONGEST = 1023
# Each lane first sorts its window, which costs the square of the width. Up to this width that
# beats sliding even for one row; a wider window needs a piece of half its width.
_SHORT = 17


@helper
def regular_rows(values: Floats, first: Indices, stop: Indices) -> int:
    """Count the windows, from the first on, that make a regular stretch of a useful length."""
    begin, end = int(first[0]), int(stop[0])
    for i in range(begin, end):
        if not abs(values[np.uintp(i)]) < np.inf:
            return 0
    most = min(len(first), LANES * _LONGEST)
    for row in range(1, most):
        moved = (first[np.uintp(row)] == begin + row) & (stop[np.uintp(row)] == end + row)
        if not (moved and abs(values[np.uintp(end + row - 1)]) < np.inf):
            return row
    return most


@helper
def piece_length(rows: int, width: int) -> int:
    """Give each lane's rows in such a stretch, or 0 if lanes would not repay."""
    length = rows // LANES
    return length if width <= _SHORT or 2 * length >= width else 0


@helper
def slide_pieces(
    values: Floats, width: int, length: int, ranked: Floats, out: tuple[Floats, Floats]
) -> None:
    """Give the medians and MADs of the pieces. `ranked` needs two more rows than the `width`."""
    store(fill(np.inf), ranked, 0)
    for size in range(width):
        store(fill(np.inf), ranked, size + 1)
        _replace(ranked, size + 1, fill(np.inf), read(values, size, length, LANES))
    half, (medians, mads) = (width + 1) >> 1, out
    for row in range(length):
        if row:
            old = read(values, row - 1, length, LANES)
            _replace(ranked, width, old, read(values, row - 1 + width, length, LANES))
        median = _midpoint(load(ranked, half - 1), load(ranked, width >> 1))
        mad = _reach(ranked, width, median, half)
        if width & 1 == 0:
            mad = _midpoint(mad, _reach(ranked, width, median, half + 1))
        _scatter(median, ranked, medians[row:], length)
        _scatter(mad, ranked, mads[row:], length)


@helper
def _replace(ranked: Floats, size: int, old: Lanes, new: Lanes) -> None:
    """Swap one value for another in each lane's sorted window, which infinity follows."""
    below, here = fill(-np.inf), load(ranked, 0)
    for rank in range(size):
        after = load(ranked, rank + 1)
        stays, raised = where(here < old, here, after), where(new < below, below, new)
        store(where(raised < stays, raised, stays), ranked, rank)
        below, here = stays, after


@helper
def _scatter(numbers: Lanes, ranked: Floats, out: Floats, step: int) -> None:
    spare = len(ranked) - 1
    store(numbers, ranked, spare)
    for lane in range(LANES):
        out[np.uintp(lane * step)] = ranked[np.uintp(spare), lane]


@helper
def _midpoint(low: Lanes, high: Lanes) -> Lanes:
    return where(low < high, low * 0.5 + high * 0.5, low)


@helper
def _reach(ranked: Floats, size: int, median: Lanes, count: int) -> Lanes:
    """Give the least distance from the median that takes in `count` values."""
    least = fill(np.inf)
    for start in range(size - count + 1):
        down, up = median - load(ranked, start), load(ranked, start + count - 1) - median
        far = where(up < down, down, up)
        least = where(far < least, far, least)
    return least
