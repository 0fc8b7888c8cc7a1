"""The floor under a group's spread, which keeps a window that is calm by chance from flagging."""

import math

import numpy as np

from polars_outliers.kernels.jit import Floats, Ints, helper, kernel, summing
from polars_outliers.kernels.quantiles.select import select_pair
from polars_outliers.kernels.windows.slide import Moving

# The mean absolute residual of normal data, times this, is its standard deviation.
_MEAN_TO_DEVIATION = math.sqrt(math.pi / 2)
# Residuals count for no more than this many times their median: three deviations of normal data.
_CAP = 4.448
# The median of a sample of this size lies within this share of the true one, but once in 10,000.
_SAMPLE, _BRACKET = 4096, 0.03


@kernel
def residuals(values: Floats, moving: Moving, rounding: float, out: Floats) -> int:
    """Give each value's distance from its median: 0 within `rounding`, and -1 if it has none.

    Returns the number of windows without spread.
    """
    flat = 0
    for i in range(len(values)):
        distance, size = abs(values[i] - moving.median[i]), abs(moving.median[i])
        distance = distance if distance > rounding * size else 0.0
        out[i] = distance if abs(values[i]) + size < np.inf else -1.0
        flat += moving.mad[i] <= rounding * size
    return flat


@kernel
def count_finite(values: Floats, starts: Ints, out: Ints) -> None:
    """Count each group's usable values."""
    for g in range(len(out)):
        group, size = values[starts[g] : starts[g + 1]], 0
        for i in range(len(group)):
            size += abs(group[i]) < np.inf
        out[g] = size


@helper
def _tally(residuals: Floats) -> tuple[int, int]:
    judged = positive = 0
    for i in range(len(residuals)):
        judged += residuals[i] >= 0
        positive += residuals[i] > 0
    return judged, positive


@summing
def _capped_sum(residuals: Floats, cap: float) -> float:
    total = 0.0
    for i in range(len(residuals)):
        residual = residuals[i] if residuals[i] > 0 else 0.0
        total += residual if residual < cap else cap
    return total


@kernel
def floors(residuals: Floats, starts: Ints, scratch: Floats, out: Floats) -> None:
    """Give each group's floor: its mean residual, with large ones capped, as a deviation."""
    for g in range(len(out)):
        group = residuals[starts[g] : starts[g + 1]]
        judged, positive = _tally(group)
        out[g] = 0.0 if judged else np.nan
        if positive:
            median = _positive_median(group, positive, scratch)
            out[g] = _MEAN_TO_DEVIATION * _capped_sum(group, _CAP * median) / judged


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
