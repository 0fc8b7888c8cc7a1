"""A line as one array of floats, and rows against it.

The order is that of `LineJob.fields`: the six numbers below, then each predictor's centre, each
coefficient and each drift. Rows come as `data[j, i]`: the predictors, and the response last.
"""

import numpy as np

from polars_outliers.base import status
from polars_outliers.base.jit import Floats, Ints, Mask, helper, kernel
from polars_outliers.base.tolerance import EPSILON, LINE_EPSILONS

COUNT, STATUS, SCALE, MARGIN, LEVEL, SLACK, TERMS = range(7)

# Rows are handled this many at a time. Half as many cost more in loop overhead than they gain in
# the first cache.
TILE = 256


@helper
def copy(source: Floats, target: Floats) -> None:
    """Copy a vector. Slice assignment would do, but takes seconds to compile."""
    for i in range(len(source)):
        target[i] = source[i]


@helper
def residuals(data: Floats, start: int, line: Floats, out: Floats) -> None:
    """Give the residuals of `len(out)` rows. A row's result doesn't depend on its position."""
    p = len(data) - 1
    y, level = data[p, start:], line[LEVEL]
    for i in range(len(out)):
        out[i] = y[i] - level
    for j in range(p):
        x, centre, coef = data[j, start:], line[TERMS + j], line[TERMS + p + j]
        for i in range(len(out)):
            out[i] -= coef * (x[i] - centre)


@kernel
def fill_residuals(data: Floats, line: Floats, out: Floats) -> None:
    """Give the residuals of all rows."""
    for start in range(0, len(out), 8 * TILE):
        residuals(data, start, line, out[start : start + 8 * TILE])


@helper
def reaches(data: Floats, start: int, line: Floats, widths: Floats, out: Floats) -> None:
    """Give how far each row's fitted value can move if each coefficient is off by its width."""
    out[:] = 0.0
    for j in range(len(widths)):
        x, centre, width = data[j, start:], line[TERMS + j], widths[j]
        for i in range(len(out)):
            out[i] += width * abs(x[i] - centre)


@helper
def flag_tile(
    data: Floats, start: int, line: Floats, errors: Floats, spare: Floats, out: Mask
) -> None:
    """Flag the rows of one tile, given their residuals. An infinite response always is."""
    reaches(data, start, line, line[TERMS + 2 * (len(data) - 1) :], spare[: len(out)])
    y, limit = data[len(data) - 1, start:], line[MARGIN] + line[SLACK]
    for i in range(len(out)):
        out[i] = (abs(errors[i]) > limit + spare[i]) | (abs(y[i]) == np.inf)


@helper
def flag_rows(data: Floats, start: int, line: Floats, spare: Floats, out: Mask) -> int:
    """Flag `len(out)` rows, and count the flags. `spare` is room for two tiles' rows."""
    count = 0
    for offset in range(0, len(out), TILE):
        flags = out[offset : offset + TILE]
        residuals(data, start + offset, line, spare[0, : len(flags)])
        flag_tile(data, start + offset, line, spare[0], spare[1], flags)
        for i in range(len(flags)):
            count += flags[i]
    return count


@kernel
def flag_groups(data: Floats, starts: Ints, lines: Floats, spare: Floats, out: Mask) -> None:
    """Flag each group's rows by its own line."""
    for g in range(len(lines)):
        flag_rows(data, starts[g], lines[g], spare, out[starts[g] : starts[g + 1]])


@kernel
def is_exact(line: Floats, squares: float, rows: float) -> bool:
    """Tell whether a sum of squared residuals is no more than rounding error."""
    return bool(squares <= rows * line[SLACK] * line[SLACK] / 4)


@kernel
def refuse(line: Floats, n: int, reason: int) -> None:
    """Mark a group that has no line."""
    line[:] = np.nan
    line[COUNT], line[STATUS] = n, reason


@kernel
def conclude(line: Floats, n: int, scale: float, margin: float, exact: bool) -> None:
    """Complete a line. An exact one has no margin, and if it is flat as well, judges nothing."""
    p = (len(line) - TERMS) // 3
    flat = exact
    for j in range(p):
        flat &= abs(line[TERMS + p + j]) <= line[TERMS + 2 * p + j]
    line[COUNT] = n
    line[STATUS] = status.ZERO_SPREAD if flat else status.OK
    line[SCALE] = 0.0 if exact else scale
    line[SLACK] += LINE_EPSILONS * EPSILON * margin
    line[MARGIN] = np.nan if flat else 0.0 if exact else margin
