"""The medcouple in O(n log n), by selection in the matrix of all pairs.

With a the distances of the values from the median upward and b those downward, it is the median of
(a - b) / (a + b) over all pairs. That rises with a / b, so the ratios are ranked instead, and the
pairs with a zero, whose results are -1, 0 or 1, are only counted.
"""

import numpy as np

from polars_outliers.base.bits import random_below
from polars_outliers.base.jit import Floats, Ints, helper, kernel
from polars_outliers.quantiles.select import select_pair

# Each round ranks up to this many random pairs, and leaves about one pair in 30.
SAMPLE = 16384


@helper
def _count_below(
    ups: Floats, downs: Floats, pivot: float, lows: Ints, highs: Ints, out: Ints
) -> int:
    """Count each row's ratios below the pivot. Both sides fall, so the counts rise row by row."""
    total = j = 0
    for i in range(len(ups)):
        j = max(j, lows[i])
        while j < highs[i] and ups[i] / downs[np.uintp(j)] < pivot:
            j += 1
        out[i] = j
        total += j
    return total


@helper
def _ratio(
    ups: Floats, downs: Floats, rank: int, bounds: Ints, pool: Floats
) -> tuple[float, float]:
    """Return the ratio of this rank, and the next one if it comes for free, else NaN."""
    rows = len(ups)
    lows, highs, trial = bounds[0, :rows], bounds[1, :rows], bounds[2, :rows]
    lows[:] = 0
    highs[:] = len(downs)
    # Invariant: the rank lies among the pairs from lows[i] to highs[i], and `below` come before.
    below, upto, seed = 0, rows * len(downs), 0
    while upto - below > len(pool):
        seed += 1
        stride = (upto - below) // min(SAMPLE, len(pool)) + 1
        size, ahead = 0, random_below(seed, 0, stride)
        for i in range(rows):
            while ahead < highs[i] - lows[i] and size < len(pool):
                pool[size] = ups[i] / downs[lows[i] + ahead]
                size += 1
                ahead += stride // 2 + 1 + random_below(seed, size, stride)
            ahead -= highs[i] - lows[i]
        centre, reach = int((rank - below) / (upto - below) * size), int(1.5 * np.sqrt(size)) + 1
        first = select_pair(pool[:size], max(centre - reach, 0))[0]
        last = select_pair(pool[:size], min(centre + reach, size - 1))[0]
        before = upto - below
        for attempt in range(4):
            # The last two pivots split off ties, and are needed only if the first two did little.
            if attempt == 2 and 2 * (upto - below) < before:
                break
            value = first if attempt % 2 == 0 else last
            pivot = value if attempt in (0, 3) else np.nextafter(value, np.inf)
            total = _count_below(ups, downs, pivot, lows, highs, trial)
            if total <= rank:
                below = total
                lows, trial = trial, lows
            else:
                upto = total
                highs, trial = trial, highs
        least, most = np.inf, 0.0
        for i in range(rows):
            if lows[i] < highs[i]:
                least = min(least, ups[i] / downs[lows[i]])
                most = max(most, ups[i] / downs[highs[i] - 1])
        if least == most:
            return least, least if rank + 1 < upto else np.nan
    size = 0
    for i in range(rows):
        for j in range(lows[i], highs[i]):
            pool[size] = ups[i] / downs[j]
            size += 1
    low, high = select_pair(pool[:size], rank - below)
    return low, high if rank + 1 < upto else np.nan


@helper
def _medcouple(values: Floats, bounds: Ints, pool: Floats) -> float:
    n = len(values)
    median = values[(n - 1) // 2] / 2 + values[n // 2] / 2
    under = over = 0
    for i in range(n):
        under += values[i] < median
        over += values[i] > median
        values[i] = abs(values[i] - median)
    downs, ups, ties = values[:under], values[n - over :], n - under - over
    for i in range(over // 2):
        ups[i], ups[over - 1 - i] = ups[over - 1 - i], ups[i]
    # Among the pairs of two ties, the diagonal gives 0, and the triangles beside it -1 and 1.
    minus = ties * under + ties * (ties - 1) // 2
    negative = 0
    if ties:
        bounds[0, :over] = 0
        bounds[1, :over] = under
        negative = _count_below(ups, downs, 1.0, bounds[0], bounds[1], bounds[2])
    pairs = (over + ties) * (under + ties)
    total, following = 0.0, np.nan
    for middle in range((pairs - 1) // 2, pairs // 2 + 1):
        rank = middle - minus
        if rank < 0:
            total -= 1.0
        elif rank >= over * under + ties:
            total += 1.0
        elif not negative <= rank < negative + ties:
            ratio = following
            if np.isnan(ratio):
                rank -= ties if rank >= negative else 0
                ratio, following = _ratio(ups, downs, rank, bounds, pool)
            total += 1.0 if ratio == np.inf else (ratio - 1) / (ratio + 1)
    return total / (2 - pairs % 2)


@kernel
def medcouples(
    values: Floats, starts: Ints, counts: Ints, bounds: Ints, pool: Floats, out: Floats
) -> None:
    """Give the medcouple of each group of sorted values, which it overwrites.

    `bounds` is room for 3 rows and `pool` for one, each as long as the largest group plus 64.
    """
    for g in range(len(counts)):
        group = values[starts[g] : starts[g] + counts[g]]
        out[g] = _medcouple(group, bounds, pool[: len(group) + 64]) if len(group) else np.nan


@helper
def _sink(values: Floats, root: int) -> None:
    value = values[root]
    while 2 * root + 1 < len(values):
        left, right = 2 * root + 1, min(2 * root + 2, len(values) - 1)
        child = right if values[right] > values[left] else left
        if values[child] <= value:
            break
        values[root] = values[child]
        root = child
    values[root] = value


@kernel
def sort_groups(values: Floats, starts: Ints, counts: Ints, largest: int) -> None:
    """Heapsort each group of up to `largest` values."""
    for g in range(len(counts)):
        if counts[g] <= largest:
            group = values[starts[g] : starts[g] + counts[g]]
            for root in range(len(group) // 2 - 1, -1, -1):
                _sink(group, root)
            for end in range(len(group) - 1, 0, -1):
                group[0], group[end] = group[end], group[0]
                _sink(group[:end], 0)
