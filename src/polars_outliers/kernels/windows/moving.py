"""The exact median and MAD of a window that moves along a column.

A window's usable values are kept sorted. The half of them that lies nearest the median is then a
run of neighbours, and the MAD is the distance to that run's far end. Infinity stands for "no
value": it pads a sorted array, and adding or removing it changes nothing.

A narrow window is one sorted array, and a wide one a row of sorted buckets. In a *regular stretch*
each window lies one row on from the last and no value is missing, so it is cut into pieces that
slide side by side in vector lanes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polars_outliers.kernels.jit import Floats, Indices, Ints, helper, kernel
from polars_outliers.kernels.lanes import LANES, Lanes, aligned, fill, load, read, store, where
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import spans
from polars_outliers.kernels.sources.values import read_only
from polars_outliers.kernels.windows.order import Order, Times, time_between

# Up to this width one sorted array is faster than buckets.
NARROW = 500
# Wide windows are taken in pieces of at most this many widths, so that buckets are well filled,
_WIDTHS = 4
# but not of fewer rows than this, which repay a call from Python.
_MIN_ROWS = 1 << 12

# How many consecutive ranks share a bucket in `_slide_wide`.
_BUCKET = 64
# A sorted array needs this many places of padding.
_PADDING = 2
# The three places at which a wide window is read: the median, and the two ends of the run.
_CURSORS = 3
_LOW, _MIDDLE, _HIGH = range(_CURSORS)

# The most rows in a piece. It is odd, so that the lanes' rows don't compete for one cache set.
_LONGEST = 1023
# Each lane first sorts its window, which costs the square of the width. Up to this width that
# beats sliding even for one row; a wider window needs a piece of half its width.
_SHORT = 17


@dataclass(frozen=True)
class Reach:
    """How far a window reaches from its own row: in rows, or in steps of the order's times."""

    back: int
    ahead: int
    in_time: bool = False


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


def move(values: Floats, order: Order, reach: Reach, min_rows: int) -> Moving:
    """Give the statistics of the window at each place. `values` are arranged in the order."""
    placed = int(order.starts[-1])
    out = Moving(np.empty(order.size), np.empty(order.size))
    out.median[placed:] = out.mad[placed:] = np.nan
    times = order.times if reach.in_time else None

    def work(span: slice) -> None:
        windows = Windows(*np.empty((2, span.stop - span.start), np.uint32))
        groups = order.groups_in(span)
        starts = order.starts[groups.start : groups.stop + 1]
        if times is None:
            back, ahead = min(reach.back, placed), min(reach.ahead, placed)
            _bound_by_rows(starts, span.start, back, ahead, windows)
        else:
            _bound_by_time(times, starts, span.start, reach.back, reach.ahead, windows)
        _slide(read_only(values), windows, min_rows, out.part(span))

    # Each part pays for filling its first window, so there are only enough to keep threads busy.
    pool.run(work, spans(placed, max(placed // (4 * pool.size()) + 1, 4 * _MIN_ROWS)))
    return out


def _slide(values: Floats, windows: Windows, min_rows: int, out: Moving) -> None:
    widths, rows = windows.stop - windows.first, len(windows.first)
    if (widest := int(widths.max())) <= NARROW:
        # Changes come in pairs of one out and one in, so a window never outgrows the widest.
        ranked = np.full(widest + _PADDING, np.inf)
        _slide_narrow(values, windows, min_rows, ranked, aligned(len(ranked), LANES), out)
    elif rows > max(_WIDTHS * widths.mean(), _MIN_ROWS):
        for half in (slice(rows // 2), slice(rows // 2, None)):
            own = Windows(windows.first[half], windows.stop[half])
            _slide(values, own, min_rows, out.part(half))
    else:
        begin = windows.first[0]
        values = values[begin : windows.stop[-1]]
        own = Windows(windows.first - begin, windows.stop - begin)
        _slide_wide(values, own, min_rows, _empty_buckets(values), out)


def _empty_buckets(values: Floats) -> Buckets:
    home = np.empty(len(values), np.uint32)
    # With a NaN among the values, NumPy would not use its vectorised sort.
    home[np.argsort(np.fmin(values, np.inf))] = np.arange(len(values), dtype=np.uint32) // _BUCKET
    count = len(values) // _BUCKET + 1
    return Buckets(
        home,
        ranked=np.full((count, _BUCKET + _PADDING), np.inf),
        sizes=np.zeros(count, np.int64),
        at=np.zeros(_CURSORS, np.int64),
        before=np.zeros(_CURSORS, np.int64),
    )


@kernel
def _bound_by_rows(starts: Ints, offset: int, back: int, ahead: int, out: Windows) -> None:
    """Bound the windows of the rows from `offset` on, which reach so many rows each way."""
    for g in range(len(starts) - 1):
        begin, end = starts[g], starts[g + 1]
        for row in range(max(begin, offset), min(end, offset + len(out.first))):
            out.first[np.uintp(row - offset)] = max(row - back, begin)
            out.stop[np.uintp(row - offset)] = min(row + ahead + 1, end)


@helper
def _gap(times: Times, earlier: int, later: int) -> np.uint64:
    return time_between(times[np.uintp(earlier)], times[np.uintp(later)])


@kernel
def _bound_by_time(
    times: Times, starts: Ints, offset: int, back: int, ahead: int, out: Windows
) -> None:
    """Do the same for windows that reach so many steps of time each way, both ends included."""
    for g in range(len(starts) - 1):
        begin, end = starts[g], starts[g + 1]
        first = stop = max(begin, offset)
        while begin < first <= stop < end and _gap(times, first - 1, stop) <= np.uint64(back):
            first -= 1
        for row in range(stop, min(end, offset + len(out.first))):
            while _gap(times, first, row) > np.uint64(back):
                first += 1
            while stop < end and _gap(times, row, stop) <= np.uint64(ahead):
                stop += 1
            out.first[np.uintp(row - offset)], out.stop[np.uintp(row - offset)] = first, stop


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
def _slide_narrow(
    values: Floats, windows: Windows, min_rows: int, ranked: Floats, lanes: Floats, out: Moving
) -> None:
    """Keep the window in one array, `ranked`, which starts as padding. A row costs its width.

    Regular stretches go faster in `lanes`.
    """
    left = entered = size = done = 0
    while done < len(windows.first):
        firsts, stops = windows.first[done:], windows.stop[done:]
        width, regular = int(stops[0]) - int(firsts[0]), _regular_rows(values, firsts, stops)
        length = _piece_length(regular, width) if width >= min_rows else 0
        if length > 0:
            own = out.median[done:], out.mad[done:]
            _slide_pieces(values[firsts[0] :], width, length, lanes, own)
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
            median, mad = _statistics(ranked, size) if size >= min_rows else (np.nan, np.nan)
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
    for cursor in range(_CURSORS):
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
def _slide_wide(
    values: Floats, windows: Windows, min_rows: int, buckets: Buckets, out: Moving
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
        if size >= min_rows:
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


@helper
def _regular_rows(values: Floats, first: Indices, stop: Indices) -> int:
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
def _piece_length(rows: int, width: int) -> int:
    """Give each lane's rows in such a stretch, or 0 if lanes would not repay."""
    length = rows // LANES
    return length if width <= _SHORT or 2 * length >= width else 0


@helper
def _slide_pieces(
    values: Floats, width: int, length: int, ranked: Floats, out: tuple[Floats, Floats]
) -> None:
    """Give the medians and MADs of the pieces. `ranked` needs two more rows than the `width`."""
    store(fill(np.inf), ranked, 0)
    for size in range(width):
        store(fill(np.inf), ranked, size + 1)
        _replace_in_lanes(ranked, size + 1, fill(np.inf), read(values, size, length, LANES))
    half, (medians, mads) = (width + 1) >> 1, out
    for row in range(length):
        if row:
            old = read(values, row - 1, length, LANES)
            _replace_in_lanes(ranked, width, old, read(values, row - 1 + width, length, LANES))
        median = _midpoints(load(ranked, half - 1), load(ranked, width >> 1))
        mad = _distance_holding(ranked, width, median, half)
        if width & 1 == 0:
            mad = _midpoints(mad, _distance_holding(ranked, width, median, half + 1))
        _scatter(median, ranked, medians[row:], length)
        _scatter(mad, ranked, mads[row:], length)


@helper
def _replace_in_lanes(ranked: Floats, size: int, old: Lanes, new: Lanes) -> None:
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
def _midpoints(low: Lanes, high: Lanes) -> Lanes:
    return where(low < high, low * 0.5 + high * 0.5, low)


@helper
def _distance_holding(ranked: Floats, size: int, median: Lanes, count: int) -> Lanes:
    """Give the least distance from the median that takes in `count` values."""
    least = fill(np.inf)
    for start in range(size - count + 1):
        down, up = median - load(ranked, start), load(ranked, start + count - 1) - median
        far = where(up < down, down, up)
        least = where(far < least, far, least)
    return least
