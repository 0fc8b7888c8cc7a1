"""Order statistics by selection, in place."""

import math

import numpy as np

from polars_outliers.base.bits import random_bits
from polars_outliers.base.jit import Floats, Ints, helper, kernel

METHODS = ("linear", "lower", "higher", "nearest", "midpoint", "equiprobable")
_LINEAR, _LOWER, _HIGHER, _NEAREST, _MIDPOINT, _EQUIPROBABLE = range(len(METHODS))

# Up to here a branch-free insertion sort beats another partition; 8 to 20 time alike.
_SMALL = 12
# A group of up to this size is sorted once for all its quantiles.
SORTED = 24


@helper
def sort_small(values: Floats) -> None:
    """Sort by insertion, with no branch to mispredict."""
    for i in range(1, len(values)):
        new = values[i]
        above = new
        for j in range(i, 0, -1):
            below = values[np.uintp(j - 1)]
            values[np.uintp(j)] = below if below > above else above
            above = below if below < new else new
        values[0] = above


@helper
def _partition(values: Floats, pivot: float) -> int:
    """Move the values below the pivot to the front, with no branch to mispredict."""
    size = 0
    for i in range(len(values)):
        value = values[i]
        values[i] = values[np.uintp(size)]
        values[np.uintp(size)] = value
        size += value < pivot
    return size


@helper
def _pivot(values: Floats, rank: int, step: int) -> float:
    """Of three random values, take the one that is likely to lie nearest the rank."""
    n = len(values)
    bits = random_bits(step, n)
    a = values[(bits & 1023) * n >> 10]
    b = values[(bits >> 10 & 1023) * n >> 10]
    c = values[(bits >> 20 & 1023) * n >> 10]
    low, high = min(a, b), max(a, b)
    pivot = max(low, min(high, c))
    pivot = min(low, c) if 5 * rank < n else pivot
    return float(max(high, c) if 5 * rank > 4 * n else pivot)


@helper
def select_pair(values: Floats, rank: int) -> tuple[float, float]:
    """Return the values of this rank and the next, or the largest twice. NaN is not allowed.

    Afterwards no value up to position `rank` exceeds one behind it.
    """
    step = 0
    # Invariant: both ranks lie in `values`, which is what is left of the array.
    while len(values) > _SMALL:
        step += 1
        pivot = _pivot(values, rank, step)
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
            for value in values[:size]:
                low = max(low, value)
            for value in values[size:]:
                high = min(high, value)
            return low, high
        if size > rank:
            values = values[:size]
        else:
            values = values[size:]
            rank -= size
    sort_small(values)
    return values[rank], values[min(rank + 1, len(values) - 1)]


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
        return max(math.ceil(n * share) - 1, 0), 0.0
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


@helper
def _count_finite(values: Floats) -> int:
    size = 0
    for i in range(len(values)):
        size += abs(values[i]) < np.inf
    return size


@kernel
def compact(values: Floats, starts: Ints, counts: Ints) -> None:
    """Move each group's finite values to its front, in order, and count them. NaN follows."""
    # One long loop over many tiny groups is far faster than a short one for each.
    whole = 64 * len(counts) > len(values) and _count_finite(values) == len(values)
    for g in range(len(counts)):
        group = values[starts[g] : starts[g + 1]]
        counts[g] = size = len(group) if whole else _count_finite(group)
        if size < len(group):
            size = 0
            for i in range(len(group)):
                value = group[i]
                group[np.uintp(size)] = value
                size += abs(value) < np.inf
            for i in range(size, len(group)):
                group[np.uintp(i)] = np.nan


@kernel
def quantiles(
    values: Floats,
    starts: Ints,
    counts: Ints,
    shares: Floats,
    methods: Ints,
    out: Floats,
    log: bool,
) -> None:
    """Fill `out[g]` with the quantiles of group g, or its logarithms. Rising `shares` are best."""
    for g in range(len(counts)):
        group = values[starts[g] : starts[g] + counts[g]]
        n, done = len(group), 0
        if n <= SORTED:
            sort_small(group)
        for t in range(len(shares)):
            rank, weight = position(n, shares[t], methods[t])
            if n == 0:
                low = high = np.nan
            elif n <= SORTED:
                low, high = group[rank], group[min(rank + 1, n - 1)]
            else:
                done = done if done <= rank else 0
                low, high = select_pair(group[done:], rank - done)
                done = rank + 1
            out[g, t] = interpolate(low, high, weight, methods[t], log)


@kernel
def distances(values: Floats, starts: Ints, counts: Ints, centres: Floats, out: Floats) -> None:
    """Give each value's distance from its group's centre."""
    for g in range(len(counts)):
        group, target = values[starts[g] : starts[g] + counts[g]], out[starts[g] :]
        centre = centres[g] if abs(centres[g]) < np.inf else 0.0
        for i in range(len(group)):
            target[i] = abs(group[i] - centre)
