"""The exact median and MAD of windows that only move forward.

A window's usable values are kept sorted. The half of them that lies nearest the median is then a
run of neighbours, and the MAD is the distance to that run's far end. Infinity stands for "no
value": it pads a sorted array, and adding or removing it changes nothing.
"""

from typing import NamedTuple

import numpy as np

from polars_outliers.kernels.jit import Floats, Indices, Ints, helper, kernel
from polars_outliers.kernels.lanes import LANES
from polars_outliers.kernels.windows.stretches import piece_length, regular_rows, slide_pieces

# How many consecutive ranks share a bucket in `slide_wide`.
BUCKET = 64
# A sorted array needs this many places of padding.
PADDING = 2
# The three places at which a wide window is read: the median, and the two ends of the run.
CURSORS = 3
_LOW, _MIDDLE, _HIGH = range(CURSORS)


class Windows(NamedTuple):
    """Window i holds the values from `first[i]` up to `stop[i]`. Neither ever falls."""

    first: Indices
    stop: Indices


class Moving(NamedTuple):
    """Each window's median and MAD, or NaN where it has too few usable values."""

    median: Floats
    mad: Floats

    def part(self, span: slice) -> "Moving":
        return Moving(self.median[span], self.mad[span])


class Buckets(NamedTuple):
    """A sorted window in pieces. Value i belongs in row `home[i]` of `ranked`.

    Each cursor is `at` a bucket, and knows how many values lie in the buckets `before` it.
    """

    home: Indices
    ranked: Floats
    sizes: Ints
    at: Ints
    before: Ints


@helper
def _usable(value: float) -> float:
    return value if abs(value) < np.inf else np.inf


@helper
def _midpoint(low: float, high: float) -> float:
    return low if low == high else low / 2 + high / 2


@helper
def _replace(ranked: Floats, size: int, old: float, new: float) -> None:
    """Swap one value for another among `size` sorted ones, in a loop that vectorises."""
    below = -np.inf
    for j in range(size + 1):
        here, after = ranked[np.uintp(j)], ranked[np.uintp(j + 1)]
        stays = here if here < old else after
        raised = below if below > new else new
        ranked[np.uintp(j)] = raised if raised < stays else stays
        below = stays


@helper
def _statistics(ranked: Floats, size: int) -> tuple[float, float]:
    half = (size + 1) >> 1
    median = _midpoint(ranked[np.uintp(half - 1)], ranked[np.uintp(size >> 1)])
    start = 0
    for j in range(size - half):
        start += median - ranked[np.uintp(j)] > ranked[np.uintp(j + half)] - median
    mad = max(median - ranked[np.uintp(start)], ranked[np.uintp(start + half - 1)] - median)
    if size & 1 == 0:
        below = ranked[np.uintp(start - 1)] if start else -np.inf
        mad = _midpoint(mad, min(median - below, ranked[np.uintp(start + half)] - median))
    return median, mad


@kernel
def slide_narrow(
    values: Floats, windows: Windows, fewest: int, ranked: Floats, lanes: Floats, out: Moving
) -> None:
    """Keep the window in one array, `ranked`, which starts as padding. A row costs its width.

    Regular stretches go faster in `lanes`.
    """
    left = entered = size = done = 0
    while done < len(windows.first):
        firsts, stops = windows.first[done:], windows.stop[done:]
        width, regular = int(stops[0]) - int(firsts[0]), regular_rows(values, firsts, stops)
        length = piece_length(regular, width) if width >= fewest else 0
        if length > 0:
            own = out.median[done:], out.mad[done:]
            slide_pieces(values[firsts[0] :], width, length, lanes, own)
            done += LANES * length
            continue
        # Looking for a stretch costs a window's width, so it isn't done at every row.
        start, done = done, min(done + max(regular, LANES), len(windows.first))
        for i in range(start, done):
            first, stop = int(windows.first[np.uintp(i)]), int(windows.stop[np.uintp(i)])
            if first >= entered:
                ranked[:size] = np.inf
                left, entered, size = first, first, 0
            while left < first or entered < stop:
                old = new = np.inf
                if left < first:
                    old, left = _usable(values[np.uintp(left)]), left + 1
                if entered < stop:
                    new, entered = _usable(values[np.uintp(entered)]), entered + 1
                _replace(ranked, size, old, new)
                size += int(new < np.inf) - int(old < np.inf)
            median, mad = _statistics(ranked, size) if size >= fewest else (np.nan, np.nan)
            out.median[np.uintp(i)], out.mad[np.uintp(i)] = median, mad


@helper
def _move(buckets: Buckets, index: int, value: float, change: int) -> int:
    """Add a value to its bucket (`change` is 1) or take it out (-1). Give the change in size."""
    if not abs(value) < np.inf:
        return 0
    home = int(buckets.home[index])
    old, new = (np.inf, value) if change > 0 else (value, np.inf)
    _replace(buckets.ranked[home], buckets.sizes[home], old, new)
    buckets.sizes[home] += change
    for cursor in range(CURSORS):
        buckets.before[cursor] += change * (home < buckets.at[cursor])
    return change


@helper
def _nth(buckets: Buckets, cursor: int, rank: int) -> float:
    """Walk a cursor to the window's value of this rank."""
    at, before = buckets.at[cursor], buckets.before[cursor]
    while before > rank:
        at -= 1
        before -= buckets.sizes[np.uintp(at)]
    while before + buckets.sizes[np.uintp(at)] <= rank:
        before += buckets.sizes[np.uintp(at)]
        at += 1
    buckets.at[cursor], buckets.before[cursor] = at, before
    return float(buckets.ranked[np.uintp(at), np.uintp(rank - before)])


@helper
def _run_start(buckets: Buckets, size: int, median: float, guess: int) -> int:
    """Find where the run starts: by strides that double from the last row's, then by halving."""
    half = (size + 1) >> 1
    # Invariant: the run starts after `low`, and no later than `high`.
    low, high, stride = -1, size - half, 1
    probe = min(guess, high - 1)
    while high - low > 1:
        if not low < probe < high:
            probe = (low + high) >> 1
        if median - _nth(buckets, _LOW, probe) > _nth(buckets, _HIGH, probe + half) - median:
            low, probe = probe, probe + stride
        else:
            high, probe = probe, probe - stride
        stride = min(2 * stride, size)
    return high


@kernel
def slide_wide(
    values: Floats, windows: Windows, fewest: int, buckets: Buckets, out: Moving
) -> None:
    """Keep the window in buckets that start empty. A row costs much the same at any width."""
    left = entered = size = start = 0
    for i in range(len(windows.first)):
        while entered < windows.stop[i]:
            size += _move(buckets, entered, values[entered], 1)
            entered += 1
        while left < windows.first[i]:
            size += _move(buckets, left, values[left], -1)
            left += 1
        median = mad = np.nan
        if size >= fewest:
            half = (size + 1) >> 1
            median = _nth(buckets, _MIDDLE, half - 1)
            if size & 1 == 0:
                median = _midpoint(median, _nth(buckets, _MIDDLE, half))
            start = _run_start(buckets, size, median, start)
            low, high = _nth(buckets, _LOW, start), _nth(buckets, _HIGH, start + half - 1)
            mad = max(median - low, high - median)
            if size & 1 == 0:
                below = _nth(buckets, _LOW, start - 1) if start else -np.inf
                above = _nth(buckets, _HIGH, start + half) if start < half else np.inf
                mad = _midpoint(mad, min(median - below, above - median))
        out.median[i], out.mad[i] = median, mad
