"""What a group learns from its residuals, so that a window that is calm by chance flags nothing."""

import math
from typing import NamedTuple

import numpy as np

from polars_outliers.kernels.jit import Floats, Ints, helper, kernel, summing
from polars_outliers.kernels.quantiles.select import select_pair
from polars_outliers.kernels.windows.moving import Moving
from polars_outliers.kernels.windows.outages import OFF_WHOLE, OTHER_ORDER

# The mean absolute residual of normal data, times this, is its standard deviation.
_MEAN_TO_DEVIATION = math.sqrt(math.pi / 2)
# Residuals count for no more than this many times their median: three deviations of normal data.
_CAP = 4.448
# The median of a sample of this size lies within this share of the true one, but once in 10,000.
_SAMPLE, _BRACKET = 4096, 0.03
# A distance of up to this share of the level passes for rounding, however seldom it occurs.
_FINE = OFF_WHOLE / 16
# Events of up to this many times the median event are usual. The heaviest showers need the gap too.
_USUAL_EVENT = 10 * OFF_WHOLE
# An event is an outlier only beyond a gap of this ratio.
_GAP = 2 * OFF_WHOLE
# A series is intermittent if one in so many of its nonzero values lies in a window of zeros. For
# hourly rain it is one in 3 at the default window, and one in 6 at a window of 5.
_LONE_EVENTS = 10
# Stands for the residual of a value that has no window, and of one that says nothing of the noise.
_UNJUDGED, _GROSS = -1.0, -2.0
# The range of the moving medians is read from about this many of them.
_LEVELS = 32


class Noise(NamedTuple):
    """What each group learns. `floor` is NaN where no value has a window.

    `gross` counts the values that were left out, and the moving medians lie from about `lowest` to
    `highest`.
    """

    floor: Floats
    step: Floats
    event_limit: Floats
    gross: Floats
    lowest: Floats
    highest: Floats


@kernel
def residuals(values: Floats, moving: Moving, rounding: float, logged: bool, out: Floats) -> int:
    """Give each value's distance from its median, or 0 within `rounding`. Count the flat windows.

    In a flat window a value of another order is gross: it would be all the noise of a constant.
    """
    flat = 0
    for i in range(len(values)):
        distance, size = abs(values[i] - moving.median[i]), abs(moving.median[i])
        distance = distance if distance > rounding * size else 0.0
        is_flat = moving.mad[i] <= rounding * size
        far = math.log(OTHER_ORDER) if logged else OTHER_ORDER * size
        distance = _GROSS if is_flat & (distance > far) & (far > 0) else distance
        out[i] = distance if abs(values[i]) + size < np.inf else _UNJUDGED
        flat += is_flat
    return flat


@helper
def _tally(residuals: Floats) -> tuple[int, int, int]:
    judged = positive = gross = 0
    for i in range(len(residuals)):
        judged += residuals[i] != _UNJUDGED
        positive += residuals[i] > 0
        gross += residuals[i] == _GROSS
    return judged, positive, gross


@summing
def _capped_sum(residuals: Floats, cap: float) -> float:
    total = 0.0
    for i in range(len(residuals)):
        residual = residuals[i] if residuals[i] > 0 else 0.0
        total += residual if residual < cap else cap
    return total


@kernel
def floors(residuals: Floats, medians: Floats, starts: Ints, scratch: Floats, out: Noise) -> None:
    """Give each group's floor: its mean residual, with large ones capped, as a deviation."""
    for g in range(len(starts) - 1):
        group = residuals[starts[g] : starts[g + 1]]
        judged, positive, out.gross[g] = _tally(group)
        out.floor[g] = 0.0 if judged else np.nan
        if positive:
            median = _positive_median(group, positive, scratch)
            out.floor[g] = _MEAN_TO_DEVIATION * _capped_sum(group, _CAP * median) / judged
        low, high = np.inf, -np.inf
        for i in range(starts[g], starts[g + 1], len(group) // _LEVELS + 1):
            low = medians[i] if medians[i] < low else low
            high = medians[i] if medians[i] > high else high
        out.lowest[g], out.highest[g] = low, high


@kernel
def steps(
    residuals: Floats,
    values: Floats,
    moving: Moving,
    starts: Ints,
    handfuls: Floats,
    options: tuple[float, bool],
    scratch: Floats,
    out: Noise,
) -> None:
    """Give each group's resolution, from its flat windows, and the limit of its events.

    Values at the centre say nothing of the resolution, so it is the lower quartile of the other
    distances. Those are errors instead if they are only a handful, unless they are fine.
    """
    rounding, logged = options
    for g in range(len(starts) - 1):
        begin, end = np.uintp(starts[g]), np.uintp(starts[g + 1])
        size = positive = zeros = events = 0
        last = begin
        for i in range(begin, end):
            counts = (residuals[i] > 0) & (moving.mad[i] <= rounding * abs(moving.median[i]))
            scratch[np.uintp(size)] = residuals[i]
            if logged and counts:
                scratch[np.uintp(size)] = abs(math.exp(values[i]) - math.exp(moving.median[i]))
            size, last = size + counts, np.uintp(i) if counts else last
        for i in range(begin, end):
            positive += residuals[i] > 0
            zeros += values[i] == 0
            events += (residuals[i] > 0) & (moving.median[i] == 0) & (moving.mad[i] == 0)
        if size:
            step = select_pair(scratch[:size], size // 4)[0]
            level = math.exp(moving.median[last]) if logged else abs(moving.median[last])
            is_fine = 2 * size >= positive and step <= _FINE * level
            out.step[g] = step if size > handfuls[g] or is_fine else 0.0
        if events and not logged:
            out.event_limit[g] = _event_limit(values[begin:end], zeros, events, scratch)


@helper
def _event_limit(values: Floats, zeros: int, lone_events: int, scratch: Floats) -> float:
    """For a series that is mostly zero, find the first gap above its usual events. Else give 0."""
    size = 0
    for i in range(len(values)):
        scratch[np.uintp(size)] = abs(values[i])
        size += (abs(values[i]) > 0) & (abs(values[i]) < np.inf)
    if zeros <= size or _LONE_EVENTS * lone_events < size:
        return 0.0
    limit = _USUAL_EVENT * select_pair(scratch[:size], (size - 1) // 2)[0]
    while True:
        largest = 0.0
        for i in range(size):
            largest = scratch[i] if largest < scratch[i] <= limit else largest
        if not _GAP * largest > limit:
            return limit
        limit = _GAP * largest


@helper
def _positive_median(residuals: Floats, positive: int, scratch: Floats) -> float:
    rank, below, size = (positive - 1) // 2, 0, 0
    if positive > 8 * _SAMPLE:
        # A sample nearly always brackets the median, and leaves few values to select from.
        _, taken = _collect(residuals, len(residuals) // _SAMPLE, 0.0, np.inf, scratch)
        if taken:
            low, _ = select_pair(scratch[:taken], int(taken * (0.5 - _BRACKET)))
            high, _ = select_pair(scratch[:taken], int(taken * (0.5 + _BRACKET)))
            below, size = _collect(residuals, 1, np.nextafter(low, 0.0), high, scratch)
            below -= len(residuals) - positive
    if not below <= rank < below + size - 1:
        below, size = 0, _collect(residuals, 1, 0.0, np.inf, scratch)[1]
    low, high = select_pair(scratch[:size], rank - below)
    return low if positive & 1 else low / 2 + high / 2


@helper
def _collect(values: Floats, stride: int, low: float, high: float, out: Floats) -> tuple[int, int]:
    """Copy the values above `low` and up to `high`. Count those up to `low`, and those copied."""
    below = size = 0
    for i in range(len(values) // stride):
        value = values[np.uintp(i * stride)]
        out[np.uintp(size)] = value
        below += value <= low
        size += (value > low) & (value <= high)
    return below, size
