"""The step to which a group's readings were rounded.

Rounding matters only where most of a window's values are equal, so that its MAD is zero. The
step is the usual distance of the other values from them, if that looks like rounding and not like
an error that repeats.
"""

import math

import numpy as np

from polars_outliers.kernels.jit import Floats, Ints, helper, kernel
from polars_outliers.kernels.quantiles.select import select_pair
from polars_outliers.kernels.windows.slide import Moving

# Distances this close are one step. Readings that were converted to other units were rounded again.
_ALIKE = 0.03
# A distance is common if this many of a group's values, and this share of them, lie that far off.
_COMMON_COUNT, _COMMON_SHARE = 5, 0.005
# A median that has moved by one distance this often did not do so by chance.
_MOVES = 3


@helper
def _alike(distance: float, step: float) -> bool:
    return abs(distance - step) <= _ALIKE * step


@helper
def _is_last_digit(step: float, level: float) -> bool:
    """Tell whether a step is 1, 0.5, 0.1, 0.05 and so on, and the level a multiple of it."""
    power = 10.0 ** min(round(math.log10(step) + 0.15), 0)
    unit = power if _alike(step, power) else power / 2
    return bool(_alike(step, unit) and abs(level / unit - np.rint(level / unit)) <= _ALIKE)


@helper
def _is_rounding(step: float, values: Floats, moving: Moving, rounding: float) -> bool:
    up = down = moves = 0
    level = last = math.nan
    for i in range(len(values)):
        median = moving.median[i]
        flat, offset = moving.mad[i] <= rounding * abs(median), values[i] - median
        up += flat & _alike(offset, step)
        down += flat & _alike(-offset, step)
        moves += flat & _alike(abs(median - last), step)
        level = median if flat & _alike(abs(offset), step) else level
        last = median if flat else last
    common = up + down >= max(_COMMON_COUNT, _COMMON_SHARE * len(values))
    # A code such as 9999, or a sensor that drops to zero, is common too: but far, and on one side.
    modest = (up > 0 and down > 0) or step < abs(level) / 2
    return (common and modest) or moves >= _MOVES or _is_last_digit(step, level)


@kernel
def steps(
    values: Floats, moving: Moving, starts: Ints, rounding: float, scratch: Floats, out: Floats
) -> None:
    """Give each group's step, or 0. A distance within `rounding` times its median is none."""
    for g in range(len(out)):
        begin, end = starts[g], starts[g + 1]
        group, own = values[begin:end], Moving(moving.median[begin:end], moving.mad[begin:end])
        size = 0
        for i in range(len(group)):
            error, distance = rounding * abs(own.median[i]), abs(group[i] - own.median[i])
            scratch[np.uintp(size)] = distance
            size += (own.mad[i] <= error) & (distance > error) & (distance < np.inf)
        step = select_pair(scratch[:size], size // 4)[0] if size else 0.0
        out[g] = step if size and _is_rounding(step, group, own, rounding) else 0.0
