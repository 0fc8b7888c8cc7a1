"""The medcouple, by selection in the matrix of all pairs, in a few merges of its sorted sides.

With a the distances of the values from the median upward and b those downward, it is the median of
(a - b) / (a + b) over all pairs. That rises with a / b, so the ratios are ranked instead, and the
pairs with a zero, whose results are -1, 0 or 1, are only counted.
"""

import numpy as np

from polars_outliers.kernels.jit import Floats, Ints, helper, kernel
from polars_outliers.kernels.quantiles.select import SORTED, select_pair, sort_small

# A guess by interpolation is off by about this, times the square of the range that is left.
_CURVATURE = 0.04
# Results closer than this differ only by rounding.
_ROUNDING = 2.0**-50


@helper
def _skew(ratio: float) -> float:
    return 1.0 if ratio == np.inf else (ratio - 1) / (ratio + 1)


@helper
def _count_below(ups: Floats, downs: Floats, skews: tuple[float, float], a: Ints, b: Ints) -> None:
    """Count each row's pairs below two skews, into `a` and `b`.

    Both sides fall, so each count is a merge. Those have no branch to mispredict, but each step
    waits for the last, so two side by side take as long as one.
    """
    first, second = (1 + skews[0]) / (1 - skews[0]), (1 + skews[1]) / (1 - skews[1])
    rows, columns, i, k = len(ups), len(downs), 0, 0
    for step in range(rows + columns):
        j, m = step - i, step - k
        if i < rows:
            a[np.uintp(i)] = j
            i += 1 if j == columns else ups[np.uintp(i)] >= first * downs[np.uintp(j)]
        if k < rows:
            b[np.uintp(k)] = m
            k += 1 if m == columns else ups[np.uintp(k)] >= second * downs[np.uintp(m)]


@helper
def _total(counts: Ints) -> int:
    total = 0
    for i in range(len(counts)):
        total += counts[i]
    return total


@helper
def _middle(
    ups: Floats, downs: Floats, rank: int, bounds: Ints, pool: Floats
) -> tuple[float, float]:
    """Return the skew of this rank, and the next one if it comes for free, else NaN."""
    rows = len(ups)
    lows, highs, a, b = bounds[0, :rows], bounds[1, :rows], bounds[2, :rows], bounds[3, :rows]
    for i in range(rows):
        lows[i], highs[i] = 0, len(downs)
    # Invariant: the rank lies among the pairs from lows[i] to highs[i], and `below` come before.
    # Their skews lie from `least` to `most`.
    below, upto, stalled = 0, rows * len(downs), False
    least: float = np.float64(-1)
    most: float = np.float64(1)
    while upto - below > len(pool):
        left = upto - below
        share = (rank + 0.5 - below) / left
        reach = max(_CURVATURE * (most - least), 0.45 * len(pool) / left)
        if stalled or most - least <= _ROUNDING:
            # Ties defeat interpolation. Close in on the pairs that are left, and cut in thirds.
            lowest, highest, share, reach = np.inf, 0.0, 0.5, 1 / 6
            for i in range(rows):
                if lows[i] < highs[i]:
                    lowest = min(lowest, ups[i] / downs[lows[i]])
                    highest = max(highest, ups[i] / downs[highs[i] - 1])
            least, most = max(least, _skew(lowest)), min(most, _skew(highest))
            if most - least <= _ROUNDING:
                return _skew(lowest), _skew(lowest) if rank + 1 < upto else np.nan
        first = least + max(share - reach, 0.0) * (most - least)
        second = least + min(share + reach, 1.0) * (most - least)
        _count_below(ups, downs, (first, second), a, b)
        below_first, below_second = _total(a), _total(b)
        if below_second <= rank:
            least, below, lows, b = second, below_second, b, lows
        elif below_first > rank:
            most, upto, highs, a = first, below_first, a, highs
        else:
            least, below, lows, a = first, below_first, a, lows
            most, upto, highs, b = second, below_second, b, highs
        stalled = 4 * (upto - below) > 3 * left
    size = 0
    for i in range(rows):
        for j in range(lows[i], highs[i]):
            pool[size] = ups[i] / downs[j]
            size += 1
    low, high = select_pair(pool[:size], rank - below)
    return _skew(low), _skew(high) if rank + 1 < upto else np.nan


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
        _count_below(ups, downs, (0.0, 0.0), bounds[0], bounds[1])
        negative = _total(bounds[0, :over])
    pairs = (over + ties) * (under + ties)
    total, following = 0.0, np.nan
    for middle in range((pairs - 1) // 2, pairs // 2 + 1):
        rank = middle - minus
        if rank < 0:
            total -= 1.0
        elif rank >= over * under + ties:
            total += 1.0
        elif not negative <= rank < negative + ties:
            skew = following
            if np.isnan(skew):
                rank -= ties if rank >= negative else 0
                skew, following = _middle(ups, downs, rank, bounds, pool)
            total += skew
    return total / (2 - pairs % 2)


@kernel
def medcouples(
    values: Floats, starts: Ints, counts: Ints, bounds: Ints, pool: Floats, out: Floats
) -> None:
    """Give the medcouple of each group of sorted values, which it overwrites.

    `bounds` is room for 4 rows and `pool` for one, each as long as the largest group plus 64.
    """
    for g in range(len(counts)):
        group = values[starts[g] : starts[g] + counts[g]]
        out[g] = _medcouple(group, bounds, pool[: len(group) + 64]) if len(group) else np.nan


@kernel
def sort_groups(values: Floats, starts: Ints, counts: Ints, largest: int) -> None:
    """Sort each group of up to `largest` values."""
    for g in range(len(counts)):
        rest = values[starts[g] : starts[g] + counts[g] * (counts[g] <= largest)]
        while len(rest) > SORTED:
            select_pair(rest, SORTED - 1)
            sort_small(rest[:SORTED], rest[:SORTED])
            rest = rest[SORTED:]
        sort_small(rest, rest)
