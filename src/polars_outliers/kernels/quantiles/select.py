"""Order statistics by selection, in place. A *query* is one rank in one group."""

import math

import numpy as np

from polars_outliers.kernels.bits import count_bits, first_bits, random_bits
from polars_outliers.kernels.jit import Floats, Indices, Ints, helper, inlined, kernel
from polars_outliers.kernels.lanes import (
    LANES,
    SET_FIRST,
    fill,
    lane,
    magnitude,
    pack,
    permute,
    read,
    read_within,
    sort,
    write_within,
)

METHODS = ("linear", "lower", "higher", "nearest", "midpoint", "equiprobable")
_LINEAR, _LOWER, _HIGHER, _NEAREST, _MIDPOINT, _EQUIPROBABLE = range(len(METHODS))

# Up to so many values are sorted in vector registers.
SORTED = 2 * LANES
_HALF = LANES // 2


@inlined
def sort_small(values: Floats, out: Floats) -> None:
    """Sort up to `SORTED` values into `out`, which may be the same array, or a longer one."""
    if len(values) <= LANES:
        write_within(sort(read_within(values, 0, np.inf)), out, 0)
    else:
        write_within(sort(read_within(values, 0, np.inf, SORTED)), out, 0)


@helper
def _partition(values: Floats, pivot: float) -> int:
    """Move the values below the pivot to the front, and count them. There are over `SORTED`.

    Lanes are put in order and written to both ends, where just that end's share stays (Bramas
    2017). Holding the first and the last lanes in registers makes the room for that.
    """
    n = len(values)
    first, second = read_within(values, 0, 0, _HALF), read_within(values, _HALF, 0, _HALF)
    held = read_within(values, n - LANES, 0, _HALF), read_within(values, n - _HALF, 0, _HALF)
    # Invariant: from `low` to `start`, and from `stop` to `high`, there is room.
    low, start, stop, high = 0, LANES + n % LANES, n - LANES, n
    for i in range(LANES, start):
        values[np.uintp(low)] = values[np.uintp(high - 1)] = value = values[np.uintp(i)]
        low, high = low + (value < pivot), high - (value >= pivot)
    for _ in range(n // LANES):
        following = held
        if start < stop:
            taken = LANES * (start - low <= high - stop)
            start, stop = start + taken, stop - LANES + taken
            at = start - LANES if taken else stop
            following = read_within(values, at, 0, _HALF), read_within(values, at + _HALF, 0, _HALF)
        for lanes in (first, second):
            below = pack(lanes < pivot)
            ordered = permute(lanes, read_within(SET_FIRST, _HALF * below, 0, _HALF))
            write_within(ordered, values, low)
            write_within(ordered, values, high - _HALF)
            low, high = low + count_bits(below), high - _HALF + count_bits(below)
        first, second = following
    return low


@helper
def select_pair(values: Floats, rank: int) -> tuple[float, float]:
    """Return the values of this rank and the next, or the largest twice. NaN is not allowed.

    Afterwards no value up to position `rank` exceeds one behind it.
    """
    # Invariant: both ranks lie in `values`, which is what is left of the array.
    while len(values) > SORTED:
        # Of a sample, take a value a little nearer the middle than the rank, which cuts off most.
        n, step = len(values), len(values) // LANES
        sample = sort(read(values, random_bits(rank, n) * step >> 32, step, LANES))
        pivot = lane(sample, rank * LANES // n + (1 if 2 * rank < n else -1))
        size = _partition(values, pivot)
        if size == 0:
            # The pivot is the minimum. Splitting off its ties keeps repeated values linear.
            if pivot == np.inf:
                return pivot, pivot
            size = _partition(values, np.nextafter(pivot, np.inf))
            if rank + 1 < size or size == len(values):
                return pivot, pivot
        if size == rank + 1:
            low, high = values[0], values[size]
            for i in range(size):
                low = values[i] if values[i] > low else low
            for i in range(size, n):
                high = values[i] if values[i] < high else high
            return low, high
        if size > rank:
            values = values[:size]
        else:
            values = values[size:]
            rank -= size
    sort_small(values, values)
    return values[rank], values[rank + (rank + 1 < len(values))]


@helper
def position(n: int, share: float, method: int) -> tuple[int, float]:
    """Locate a quantile as Polars does: a rank, and the weight of the rank after it."""
    exact = (n - 1) * share
    rank = int(exact)
    weight = exact - rank
    if method == _LINEAR:
        return rank, weight
    if method == _MIDPOINT:
        return rank, 0.5 if weight > 0 else 0.0
    if method == _EQUIPROBABLE:
        return math.ceil(n * share) - (share > 0), 0.0
    up = (method == _HIGHER and weight > 0) or (method == _NEAREST and weight >= 0.5)
    return rank + up, 0.0


@helper
def blend(low: float, high: float, weight: float) -> float:
    """Interpolate between two neighbouring values."""
    return low if weight == 0 or low == high else weight * (high - low) + low


@helper
def interpolate(low: float, high: float, weight: float, method: int, log: bool) -> float:
    """Give the quantile between two neighbours, or between their logarithms, as Polars does."""
    if log:
        low, high = math.log(low), math.log(high)
    if method == _MIDPOINT and weight > 0 and low != high:
        return (low + high) / 2
    return blend(low, high, weight)


@inlined
def _count_finite(values: Floats, start: int, stop: int) -> int:
    size = 0
    for first in range(start, stop, LANES):
        finite = pack(magnitude(read_within(values, first, 0)) < np.inf)
        size += count_bits(finite & first_bits(stop - first, LANES))
    return size


@kernel
def compact(values: Floats, starts: Ints, counts: Ints) -> None:
    """Move each group's finite values to its front, in order, and count them. NaN follows."""
    # One long loop over many tiny groups is faster than a short one for each.
    whole = 64 * len(counts) > len(values) and _count_finite(values, 0, len(values)) == len(values)
    for g in range(len(counts)):
        start, stop = starts[g], starts[g + 1]
        counts[g] = size = stop - start if whole else _count_finite(values, start, stop)
        if size < stop - start:
            group, size = values[start:stop], 0
            for first in range(0, len(group), _HALF):
                own = read_within(group, first, np.nan, _HALF)
                finite = pack(magnitude(own) < np.inf)
                order = read_within(SET_FIRST, _HALF * finite, 0, _HALF)
                write_within(permute(own, order), group, size)
                size += count_bits(finite)
            for first in range(size, len(group), LANES):
                write_within(fill(np.nan), group, first)


@kernel
def quantiles(
    values: Floats,
    starts: Ints,
    counts: Ints,
    shares: Floats,
    methods: Ints,
    out: Floats,
    log: bool,
    ordered: Floats,
) -> None:
    """Fill `out[:, g]` with the quantiles of group g, or its logarithms. Rising `shares` are best.

    `ordered` is room for `SORTED` values.
    """
    for g in range(len(counts)):
        group = values[starts[g] : starts[g] + counts[g]]
        n, middle = len(group), (len(shares) - 1) // 2
        if n <= SORTED:
            sort_small(group, ordered)
        # From the middle share upward, and then downward, so that each has less to look through.
        # Invariant: the smallest values fill `group[:done]`, and likewise `group[:stop]`.
        done, stop = 0, n
        for turn in range(len(shares)):
            is_rising = middle + turn < len(shares)
            t = middle + turn if is_rising else len(shares) - 1 - turn
            rank, weight = position(n + (n == 0), shares[t], methods[t])
            if n <= SORTED:
                low, high = ordered[np.uintp(rank)], ordered[np.uintp(rank + (weight > 0))]
            else:
                start = done if is_rising and done <= rank else 0
                end = stop if not is_rising and rank + 1 < stop else n
                low, high = select_pair(group[start:end], rank - start)
                done, stop = rank + 1, stop if start else rank + 1
            out[t, g] = interpolate(low, high, weight, methods[t], log) if n else np.nan


@kernel
def distances(values: Floats, starts: Ints, counts: Ints, centres: Floats, out: Floats) -> None:
    """Give each value's distance from its group's centre."""
    for g in range(len(counts)):
        group, target = values[starts[g] : starts[g] + counts[g]], out[starts[g] :]
        centre = centres[g] if abs(centres[g]) < np.inf else 0.0
        for i in range(len(group)):
            target[i] = abs(group[i] - centre)


@kernel
def neighbours(counts: Ints, shares: Floats, methods: Ints, ranks: Ints, weights: Floats) -> None:
    """Give the two ranks between which each quantile lies, and the second's weight, by group."""
    for g in range(len(counts)):
        for t in range(len(shares)):
            rank, weights[g, t] = position(counts[g], shares[t], methods[t])
            ranks[g, 2 * t], ranks[g, 2 * t + 1] = rank, rank + (weights[g, t] > 0)


@kernel
def between(values: Floats, weights: Floats, methods: Ints, log: bool, out: Floats) -> None:
    """Give each quantile from the values at its `neighbours`, which come group after group."""
    for g in range(len(out)):
        for t in range(len(methods)):
            q = 2 * (g * len(methods) + t)
            out[g, t] = interpolate(values[q], values[q + 1], weights[g, t], methods[t], log)


@kernel
def select_ranks(
    values: Floats,
    starts: Ints,
    counts: Ints,
    groups: Indices,
    ranks: Ints,
    ordered: Floats,
    out: Floats,
) -> None:
    """Answer queries on groups that lie one after another. Rising ranks are the fastest.

    `ordered` is room for `SORTED` values.
    """
    group, last, own = -1, 0, values
    low = high = np.nan
    for q in range(len(ranks)):
        if groups[q] != group:
            group, last = int(groups[q]), -2
            own = values[starts[group] : starts[group] + counts[group]]
            if len(own) <= SORTED:
                sort_small(own, ordered)
        if len(own) <= SORTED:
            low, last = ordered[np.uintp(ranks[q])], ranks[q]
        elif not last <= ranks[q] <= last + 1:
            # Nothing up to position `last` exceeds a value behind it.
            done = last + 1 if 0 <= last < ranks[q] else 0
            (low, high), last = select_pair(own[done:], ranks[q] - done), ranks[q]
        out[q] = low if ranks[q] == last else high
