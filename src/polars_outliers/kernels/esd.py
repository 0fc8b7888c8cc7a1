"""Rosner's (1983) test: remove the value farthest from the mean, again and again.

The outliers are all that were removed up to the last one whose deviate was significant. A round
sorts only the values that could be significant, and walks inward through them, updating the mean
and the sum of squares. Most groups need one round or two, and none is sorted whole.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from polars_outliers.base.statistics import MIN_OFF_MODE, EsdRequest
from polars_outliers.kernels.jit import Floats, Ints, helper, kernel, summing
from polars_outliers.kernels.quantiles.off_mode import flat_centres
from polars_outliers.kernels.quantiles.select import SORTED, compact, select_pair
from polars_outliers.kernels.quantiles.small import measure_off_mode
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import CACHED_ROWS, Column, group_runs
from polars_outliers.kernels.sources.grouping import Groups

# The error rate of the search for errors that mask themselves, which adds to that of the test.
_STRICT_ALPHA = 0.001

# Critical values are listed for every size up to this. Beyond it they are listed at this many
# sizes for each unit of the logarithm, between which a line is right to nine digits.
EXACT_SIZES, KNOTS = 2048, 1024
# A round lines up nothing nearer the mean than this many deviations, which is 13% of normal data.
_NEAREST = 1.5
# The largest tenth of normal squares starts here, so here the bound on their sum is tightest.
_TENTH = 2.7
# After this many rounds, selection lines up all that may yet be removed.
_ROUNDS = 4
# A sum of squares that has shrunk to this share has lost digits, and is taken afresh.
_SHRUNK = 1e-3
# Errors mask themselves by inflating the deviation, so that over half the values lie within this
# many deviations of their median. Of normal values, a quarter do.
_CROWDED = 1 / 3
# Such errors lie apart: more than this many times as far from the median as any other value.
_APART = 2.0
# Where a quartile is tied with the median, as among a product's prices, the deviation says little.
# Errors must then lie this many times as far as any other value, and as zero does.
_APART_FROM_TIES = 10.0


def measure(
    columns: Sequence[Column], groups: Groups, requests: Sequence[EsdRequest]
) -> list[Mapping[str, Any]]:
    """Answer a request for each column."""
    starts, sizes = groups.starts, groups.sizes
    largest = 1 << (int(sizes.max(initial=0)) + 1).bit_length()

    def answer(position: int, values: Floats) -> Mapping[str, Any]:
        request = requests[position]
        tails = 2 if request.tail == "both" else 1
        critical = _critical_values(request.alpha / tails, largest)
        strict = _critical_values(min(request.alpha, _STRICT_ALPHA) / tails, largest)
        test = EsdTest(
            critical,
            strict[:0] if request.most else strict,
            request.tail != "upper",
            request.tail != "lower",
        )
        counts, result = np.empty_like(sizes), EsdResult(*np.full((4, len(sizes)), np.nan))
        off_mode = np.empty(len(sizes))

        def run(span: slice) -> None:
            ends = starts[span.start : span.stop + 1] - starts[span.start]
            part, n = values[starts[span.start] : starts[span.stop]], counts[span]
            if request.logged:
                with np.errstate(divide="ignore", invalid="ignore"):
                    np.log(part, out=part)
            compact(part, ends, n)
            most = np.minimum(request.most or np.maximum(n // 10, 1), (n - 1) // 2)
            run_test(part, ends, n, most, test, EsdResult(*(field[span] for field in result)))
            centres = flat_centres(result.mean[span], result.std[span], n, request.tolerance)
            off_mode[span] = measure_off_mode(part, ends, centres, request.logged)

        pool.run(run, group_runs(starts, CACHED_ROWS))
        return {"n": counts, "strays": off_mode, **result._asdict()}

    return groups.map_arranged(answer, columns)


@lru_cache(maxsize=32)
def _critical_values(alpha: float, largest: int) -> Floats:
    """Give the t that the farthest of n values passes with a chance of `alpha`, by size."""
    knots = np.arange(1, math.log(largest / EXACT_SIZES) * KNOTS + 2) / KNOTS
    n = np.append(np.arange(EXACT_SIZES + 1).clip(3), EXACT_SIZES * np.exp(knots))
    return np.abs(stdtrit(n - 2, alpha / n))  # type: ignore[no-any-return]


class EsdTest(NamedTuple):
    """The critical values of Student's t by the size of the sample, and the tails to test.

    `strict` has those for a cluster that masks itself, or none if no such cluster is sought.
    """

    critical: Floats
    strict: Floats
    lower: bool
    upper: bool


class EsdResult(NamedTuple):
    """By group: the mean and deviation of the values that remain, and the fences."""

    mean: Floats
    std: Floats
    low: Floats
    high: Floats


@helper
def _student(table: Floats, n: int) -> float:
    if n <= EXACT_SIZES:
        return float(table[n])
    place = EXACT_SIZES + math.log(n / EXACT_SIZES) * KNOTS
    below, above = table[int(place)], table[int(place) + 1]
    return float(below + (above - below) * (place - int(place)))


@helper
def _critical(test: EsdTest, n: int) -> float:
    """Give the square of the largest deviate that n values may have."""
    t = _student(test.critical, n)
    return (n - 1) * (n - 1) / (n * (1 + (n - 2) / (t * t)))


@summing
def _sums(values: Floats, origin: float, threshold: float) -> tuple[float, float, float]:
    """Add up the offsets, their squares, and what those exceed a threshold by."""
    first = second = excess = 0.0
    for i in range(len(values)):
        offset = _less(values[i], origin)
        square = offset * offset
        first += offset
        second += square
        excess += square - threshold if square > threshold else 0.0
    return first, second, excess


@helper
def _less(value: float, origin: float) -> float:
    """Subtract, apart from the sums that may be reordered: centring must come first."""
    return value - origin


@helper
def _moments(values: Floats) -> tuple[float, float]:
    """Give the mean, and the sum of squares around it."""
    estimate = values[0] + _sums(values, values[0], 0.0)[0] / len(values)
    first, second, _ = _sums(values, estimate, 0.0)
    return estimate + first / len(values), max(second - first * first / len(values), 0.0)


@helper
def _safe_radius(values: Floats, mean: float, squares: float, steps: int, test: EsdTest) -> float:
    """Give a distance from the mean within which no value is significant in so many steps."""
    n, removed, lost = len(values), steps - 1, 0.0
    if removed:
        threshold = _TENTH * squares / n
        lost = removed * threshold + _sums(values, mean, threshold)[2]
    # The values that go hold at most `lost` of the squares, which also bounds the mean's shift.
    shift = math.sqrt(removed * lost) / (n - removed)
    least = max(squares - lost - (n - removed) * shift * shift, 0.0) / (n - 1)
    return math.sqrt(_critical(test, n - removed) * least) - shift


@helper
def _sort(values: Floats) -> None:
    """Sort in place, by splitting ever shorter runs at their middle."""
    half = 1
    while 2 * half < len(values):
        half *= 2
    while half:
        for start in range(0, len(values) - half, 2 * half):
            select_pair(values[start : start + 2 * half], half - 1)
        half //= 2


@helper
def _move_out(values: Floats, floor: float, ceiling: float) -> tuple[int, int]:
    """Move the values below a floor to the front, and those above a ceiling to the back."""
    front, back, i = 0, len(values), 0
    while i < back:
        value = values[np.uintp(i)]
        if value > ceiling:
            back -= 1
            values[i], values[back] = values[back], value
            continue
        if value < floor:
            values[i], values[front] = values[front], value
            front += 1
        i += 1
    return front, len(values) - back


@helper
def _remaining(
    values: Floats, most: int, mean: float, squares: float, test: EsdTest
) -> tuple[int, int]:
    """Reorder the values, given their moments, and give the span of those that are no outliers."""
    # Invariant: the values outside `start:stop` were removed, and are sorted.
    start, stop, found, steps, rounds = 0, len(values), (0, len(values)), most, 0
    while steps and 0 < squares < np.inf:
        rest, rounds = values[start:stop], rounds + 1
        safe = _safe_radius(rest, mean, squares, steps, test)
        radius = max(safe, _NEAREST * math.sqrt(squares / len(rest)) if steps > 1 else 0.0)
        floor = mean - radius if test.lower else -np.inf
        ceiling = mean + radius if test.upper else np.inf
        lows, highs = _move_out(rest, floor, ceiling)
        if lows + highs == 0 and radius == safe:
            break
        if lows + highs == 0 or rounds > _ROUNDS:
            lows = highs = steps
            select_pair(rest, steps - 1)
            select_pair(rest[steps:], len(rest) - 2 * steps - 1)
        _sort(rest[:lows])
        _sort(rest[len(rest) - highs :])
        least, before = _SHRUNK * squares, steps
        while steps and squares > least:
            below = mean - (values[start] if lows else floor) if test.lower else -np.inf
            above = (values[stop - 1] if highs else ceiling) - mean if test.upper else -np.inf
            is_high = above > below or (above == below and highs > 0)
            if not (highs if is_high else lows):
                break
            n, offset = stop - start, above if is_high else -below
            if is_high:
                stop, highs = stop - 1, highs - 1
            else:
                start, lows = start + 1, lows - 1
            if offset * offset > _critical(test, n) * (squares / (n - 1)):
                found = start, stop
            mean, squares = mean - offset / (n - 1), squares - offset * offset * (n / (n - 1))
            steps -= 1
        if not steps or (lows + highs == 0 and radius == safe):
            break
        # Where rounding kept a round from removing anything, the next one selects.
        rounds += _ROUNDS * (steps == before)
        mean, squares = _moments(values[start:stop])
    return found


@helper
def _keep_between(values: Floats, below: float, above: float) -> tuple[int, float, float]:
    """Move the values between two others to the front. Gives their number and range."""
    size, lowest, highest = 0, np.inf, -np.inf
    for i in range(len(values)):
        value = values[i]
        if below < value < above:
            values[i], values[np.uintp(size)] = values[np.uintp(size)], value
            size, lowest, highest = size + 1, min(lowest, value), max(highest, value)
    return size, lowest, highest


@helper
def _count_between(values: Floats, low: float, high: float) -> int:
    count = 0
    for i in range(len(values)):
        count += (low <= values[i]) & (values[i] <= high)
    return count


@helper
def _may_crowd(values: Floats, mean: float, reach: float, half: int) -> bool:
    """Tell by counts alone whether over `half` the values may lie within reach of their median."""
    # Unless the median is farther than this from the mean, a wider interval holds them all.
    near = 0.6 * reach
    return (
        2 * _count_between(values, -np.inf, mean - near) >= len(values)
        or 2 * _count_between(values, mean + near, np.inf) >= len(values)
        or _count_between(values, mean - near - reach, mean + near + reach) > half
    )


@helper
def _around(
    values: Floats, centre: float, radius: float, test: EsdTest
) -> tuple[int, float, float]:
    """Count what lies within a radius on the tested tails. Give its last distance, and the next."""
    count, inner, outer = 0, 0.0, np.inf
    for i in range(len(values)):
        offset = values[i] - centre
        distance = max(offset if test.upper else 0.0, -offset if test.lower else 0.0)
        count += distance <= radius
        inner = max(inner, distance if distance <= radius else 0.0)
        outer = min(outer, np.inf if distance <= radius else distance)
    return count, inner, outer


@helper
def _unmask(
    values: Floats, mean: float, squares: float, half: int, test: EsdTest
) -> tuple[float, float]:
    """Find errors that lie apart, and are too many for the test: give the nearest on each side.

    They are what lies beyond the first gap that has over `half` of the values inside it, and
    whose far side fails the strict test against those.
    """
    n = len(values)
    reach = _CROWDED * math.sqrt(squares / (n - 1))
    if n > SORTED and not _may_crowd(values, mean, reach, half):
        return -np.inf, np.inf
    median = select_pair(values, (n - 1) // 2)[0]
    if _count_between(values, median - reach, median + reach) <= half:
        return -np.inf, np.inf
    # No interval around the median that leaves out both quartiles holds half the values.
    radius = min(
        median - select_pair(values, n // 4)[0], select_pair(values, n - 1 - n // 4)[0] - median
    )
    is_tied, radius = radius == 0, radius if test.lower and test.upper else 0.0
    while True:
        count, inner, outer = _around(values, median, radius, test)
        if outer == np.inf:
            return -np.inf, np.inf
        gap = _APART_FROM_TIES * max(inner, abs(median)) if is_tied else _APART * inner
        if count > half and gap > 0 and outer > gap:
            cut = inner / 2 + outer / 2
            lows, highs = _move_out(
                values,
                median - cut if test.lower else -np.inf,
                median + cut if test.upper else np.inf,
            )
            below = select_pair(values[:lows], lows - 1)[0] if lows else -np.inf
            above = select_pair(values[n - highs :], 0)[0] if highs else np.inf
            mean, squares = _moments(values[lows : n - highs])
            limit = _student(test.strict, count + 1) * math.sqrt(
                squares / (count - 1) * (count + 1) / count
            )
            if min(mean - below, above - mean) > limit:
                return below, above
        # No gap starts before the last value within this radius.
        radius = max(_APART * inner, outer)


@helper
def _fence(natural: float, kept: float, outlier: float) -> float:
    """Hold an upper fence between the highest value that is kept and the lowest outlier above."""
    return max(natural if natural < outlier else kept / 2 + outlier / 2, kept)


@kernel
def run_test(
    values: Floats, starts: Ints, counts: Ints, most: Ints, test: EsdTest, out: EsdResult
) -> None:
    """EsdTest each group of three or more finite values for up to `most[g]` outliers."""
    for g in range(len(counts)):
        if counts[g] < 3:
            continue
        group, n = values[starts[g] : starts[g] + counts[g]], counts[g]
        mean, squares = _moments(group)
        start, stop = _remaining(group, most[g], mean, squares, test)
        below = group[start - 1] if start else -np.inf
        above = group[stop] if stop < n else np.inf
        lowest = highest = mean
        if stop - start < n:
            # No fence can part equal values, so those of an outlier go with it.
            n, lowest, highest = _keep_between(group[start:stop], below, above)
            mean, squares = _moments(group[start : start + max(n, 1)])
        if counts[g] - n >= max(most[g], MIN_OFF_MODE):
            # The test ran out of steps. If most values are one, it was only peeling off the others.
            rest = group[start : start + max(n, 1)]
            common = select_pair(rest, n // 2)[0]
            ties = _keep_between(rest, np.nextafter(common, -np.inf), np.nextafter(common, np.inf))[
                0
            ]
            if 2 * ties > counts[g]:
                n, mean, squares = ties, common, 0.0
        if len(test.strict) and 0 < squares < np.inf and n > counts[g] // 2 + 1:
            rest = group[start : start + n]
            low, high = _unmask(rest, mean, squares, counts[g] // 2, test)
            if low > -np.inf or high < np.inf:
                below, above = max(below, low), min(above, high)
                n, lowest, highest = _keep_between(rest, below, above)
                mean, squares = _moments(rest[:n])
        out.mean[g], out.std[g] = mean, math.sqrt(squares / max(n - 1, 1))
        # This far out, one more value would fail the test.
        reach = _student(test.critical, n + 1) * math.sqrt((n + 1) / n) * out.std[g]
        out.low[g] = -_fence(reach - mean, -lowest, -below)
        out.high[g] = _fence(mean + reach, highest, above)
