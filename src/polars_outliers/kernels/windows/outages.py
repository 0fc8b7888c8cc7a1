"""Outages: a value that a series sticks at, and that can't be a reading.

A moving median follows whatever fills half of its window, so these are found first, and kept out of
the windows. What sets them apart from a shift of level or a burst is that they repeat exactly.
"""

from typing import NamedTuple

import numpy as np

from polars_outliers.kernels.bits import count_bits, first_bits, lowest_bit, without_lowest
from polars_outliers.kernels.jit import Floats, Ints, Mask, helper, inlined, kernel
from polars_outliers.kernels.lanes import (
    LANES,
    Lanes,
    fill,
    lane,
    magnitude,
    pack,
    prefer_wide_vectors,
    read_within,
    sort,
    where,
)
from polars_outliers.kernels.quantiles.select import select_pair

# Rounded readings are exact multiples of each other. Ratios lie a little off the whole numbers, so
# that rounding errors decide nothing, and verdicts are the same in every unit.
OFF_WHOLE = 1.001
# The series jumps to an outage by this many of its usual changes: 16 deviations of normal noise.
_JUMP = 10 * OFF_WHOLE
# If it mostly rests, its few changes say less of how large an event can be.
_JUMP_FROM_REST = 100 * OFF_WHOLE
# A value of the other sign than the readings needs less: 5 deviations.
_JUMP_ACROSS_ZERO = 3 * OFF_WHOLE
# A value this many times the readings' size is of another order. So is 9999 among pressures.
OTHER_ORDER = 8 * OFF_WHOLE
# One in so many is rare.
_RARE = 10
# A value that could be a reading is a state, such as calm or off, if the series enters it more
# often than once in so many rows. Calm hours begin once in 30.
_ROWS_PER_RUN = 100
# The changes that show the rest of a series to be readings, where most of it is one value.
_FEWEST_CHANGES = 5
# Each value that is taken out costs passes over the group, and no logger has more codes than this.
_MOST_CODES = 4


class Limits(NamedTuple):
    """For each group, where a model knows that no reading lies. NaN looks for no outages."""

    lower: Floats
    upper: Floats


@kernel
def mark(
    values: Floats, starts: Ints, limits: Limits, scratch: Floats, counts: Ints, out: Mask
) -> None:
    """Mark each group's outages in `out`, which starts false, and count its other finite values.

    `scratch` has two rows, each one longer than the largest group.
    """
    for g in range(len(counts)):
        group, marks = values[starts[g] : starts[g + 1]], out[starts[g] : starts[g + 1]]
        counts[g], low, high = _survey(group)
        lower, upper, readings = limits.lower[g], limits.upper[g], group
        code = np.nan
        for _ in range(0 if np.isnan(lower) else _MOST_CODES):
            if counts[g] < len(readings) or not np.isnan(code):
                readings = scratch[0][: _without(readings, code, scratch[0])]
                _, low, high = _survey(readings)
            code = _find_code(readings, low, high, (lower, upper), scratch[1])
            if np.isnan(code):
                break
            for i in range(len(group)):
                marks[i] |= group[i] == code
                counts[g] -= group[i] == code


@helper
def _survey(values: Floats) -> tuple[int, float, float]:
    """Count the finite values. Of those that equal one of the next two, give the two extremes."""
    finite, low, high = 0, fill(np.inf), fill(-np.inf)
    for i in range(0, len(values), LANES):
        own, repeated = read_within(values, i, np.nan), fill(np.nan)
        finite += count_bits(pack(magnitude(own) < np.inf))
        for ahead in range(1, 3):
            other = read_within(values, i + ahead, np.nan)
            repeated = where(_equal(own, other), own, repeated)
        low, high = where(repeated < low, repeated, low), where(repeated > high, repeated, high)
    return finite, lane(sort(low), 0), lane(sort(high), LANES - 1)


@helper
def _without(values: Floats, code: float, out: Floats) -> int:
    """Copy and count the finite values that aren't `code`. They may lie in `out` already."""
    size = 0
    for i in range(len(values)):
        out[np.uintp(size)] = value = values[i]
        size += (abs(value) < np.inf) & (value != code)
    return size


@helper
def _find_code(
    values: Floats, low: float, high: float, limits: tuple[float, float], scratch: Floats
) -> float:
    """Give the lowest or the highest value that repeats, if it is an outage, or else NaN."""
    lower, upper = limits
    if low > high:
        return np.nan
    far, near = (low, high) if abs(low) > abs(high) else (high, low)
    if _is_outage(values, far, near, not lower <= far <= upper, scratch):
        return far
    if near != far and _is_outage(values, near, far, not lower <= near <= upper, scratch):
        return near
    return np.nan


@helper
def _is_outage(values: Floats, code: float, other: float, beyond: bool, scratch: Floats) -> bool:
    """Judge a value that repeats. It may lie `beyond` a model's limits. `other` repeats too."""
    stuck, edges = _list_neighbours(values, code, scratch)
    rest, is_rare = len(values) - stuck, _RARE * stuck < len(values)
    if rest == 0:
        return beyond
    if code == 0 and not is_rare:
        return False
    # The level is the median of those neighbours or, of two middle ones, the nearer.
    low, high = select_pair(scratch[:edges], (edges - 1) // 2)
    level = low if edges & 1 or abs(low - code) <= abs(high - code) else high
    jump = abs(code - level)
    # Codes are mostly negative, so a positive value that fills most of a series is no code.
    is_wrong_sign = code < 0 <= level or (level <= 0 < code and stuck <= rest)
    is_too_large = abs(code) > OTHER_ORDER * abs(level)
    if is_wrong_sign or is_too_large:
        opposite = alike = as_large = 0
        half, sign = abs(code) / 2 * OFF_WHOLE, np.sign(code)
        for i in range(len(values)):
            opposite += sign * values[i] < 0
            alike += (sign * values[i] > 0) & (values[i] != code)
            as_large += (abs(values[i]) > half) & (values[i] != code) & (values[i] != other)
        is_wrong_sign &= _RARE * alike < opposite
        is_too_large &= _RARE * as_large <= rest
    is_seldom = is_rare and edges // 2 <= 2 + len(values) // _ROWS_PER_RUN
    if not (is_wrong_sign or is_too_large or is_seldom):
        return False
    # A second code must not pass for the series' own changes.
    other = other if abs(other) > OTHER_ORDER * abs(level) > 0 else code
    readings = values if is_rare else scratch[: _without(values, code, scratch)]
    pairs, changes, small = _changes(readings, code, other, jump)
    is_noisy = 2 * changes > pairs
    enough = small[0] if is_wrong_sign else small[1] if is_noisy else small[2]
    # A series that hardly ever changes has only its own size to measure a jump by.
    is_constant = _RARE * changes <= pairs and level != 0
    is_gross = 4 * enough >= 3 * changes > 0 or (is_constant and jump > _JUMP * abs(level))
    # Otherwise the value may be the series, and the rest its errors.
    is_substantial = _RARE * rest >= len(values)
    rest_are_readings = (
        beyond
        or stuck <= rest
        or (changes >= _FEWEST_CHANGES and (is_substantial or 2 * edges <= rest))
        or (is_wrong_sign and is_substantial)
    )
    return is_gross and rest_are_readings and (is_wrong_sign or is_too_large or is_noisy)


@helper
def _list_neighbours(values: Floats, code: float, out: Floats) -> tuple[int, int]:
    """List the readings next to the runs of a code. Count the code's rows, and those readings."""
    stuck = size = 0
    for first in range(0, len(values), LANES):
        own = pack(_equal(read_within(values, first, np.nan), fill(code)))
        following = pack(_equal(read_within(values, first + 1, np.nan), fill(code)))
        stuck += count_bits(own)
        edges = (own ^ following) & first_bits(len(values) - 1 - first, LANES)
        while edges:
            i = lowest_bit(edges)
            out[np.uintp(size)] = values[np.uintp(first + i + (own >> i & 1))]
            size, edges = size + 1, without_lowest(edges)
    return stuck, size


@inlined
def _equal(first: Lanes, second: Lanes) -> Lanes:
    return (first <= second) & (first >= second)


@helper
def _changes(
    values: Floats, code: float, other: float, jump: float
) -> tuple[int, int, tuple[int, int, int]]:
    """Count the neighbours of which neither is a code, those that differ, and the small changes."""
    prefer_wide_vectors()
    pairs = changes = across_zero = usual = from_rest = 0
    sizes = jump / _JUMP_ACROSS_ZERO, jump / _JUMP, jump / _JUMP_FROM_REST
    for i in range(len(values) - 1):
        first, second = values[i], values[i + 1]
        counts = (first != code) & (second != code) & (first != other) & (second != other)
        change, differs = abs(second - first), counts & (first != second)
        pairs += counts
        changes += differs
        across_zero += differs & (change < sizes[0])
        usual += differs & (change < sizes[1])
        from_rest += differs & (change < sizes[2])
    return pairs, changes, (across_zero, usual, from_rest)
