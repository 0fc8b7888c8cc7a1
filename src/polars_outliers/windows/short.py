"""Short windows of neighbouring rows, sorted side by side in vector lanes."""

import numpy as np

from polars_outliers.base.jit import Floats, Indices, helper
from polars_outliers.trimming.lanes import LANES, Lanes, fill, load, read, store, where, write

# Sorting costs the square of a window's width. Beyond this one, sliding is faster.
SHORT = 17


@helper
def are_alike(values: Floats, first: Indices, stop: Indices) -> bool:
    """Tell whether each lane has a short window, a row on from the last, with nothing missing."""
    begin, end = int(first[0]), int(stop[0])
    if len(first) < LANES or end - begin > SHORT:
        return False
    alike = True
    for lane in range(LANES):
        alike &= (first[lane] == begin + lane) & (stop[lane] == end + lane)
    if alike:
        for i in range(begin, end + LANES - 1):
            alike &= abs(values[np.uintp(i)]) < np.inf
    return alike


@helper
def sort_side_by_side(
    values: Floats, size: int, ranked: Floats, medians: Floats, mads: Floats
) -> None:
    """Give the statistics of such windows, the first of which is the first `size` of the values."""
    for count in range(size):
        new = read(values, count, 1, LANES)
        for rank in range(count):
            old = load(ranked, rank)
            store(where(new < old, new, old), ranked, rank)
            new = where(old < new, new, old)
        store(new, ranked, count)
    half = (size + 1) >> 1
    median = _midpoint(load(ranked, half - 1), load(ranked, size >> 1))
    mad = _reach(ranked, size, median, half)
    if size & 1 == 0:
        mad = _midpoint(mad, _reach(ranked, size, median, half + 1))
    write(median, medians, 0)
    write(mad, mads, 0)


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
