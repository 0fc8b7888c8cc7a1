"""The pass that sorts a block's rows into safe, near the cut, and far beyond it.

It reads the rows where they lie, and copies out only the few that it must sum or keep. Here a
row's reach is the length of its offsets times the widths: the most that its fitted value moves
while the changes of the slopes, over their widths, have a length of up to 1.
"""

import math

import numpy as np

from polars_outliers.base.bits import prefetch
from polars_outliers.base.jit import Floats, Indices, Ints, Mask, helper, kernel, summing
from polars_outliers.regression.concentrate import Work, add_rows
from polars_outliers.regression.line import LEVEL, TERMS, TILE
from polars_outliers.regression.sweep import Gate, Rows

STRETCH = 2 * TILE
# How many values ahead of the sums memory is asked for.
_AHEAD = 512


@summing
def _by_column(rows: Rows, start: int, gate: Gate, errors: Floats, reach: Floats) -> None:
    p = len(gate.widths)
    for j in range(p):
        x = rows.x[start + j * rows.column_step :]
        centre, coef, width = gate.line[TERMS + j], gate.line[TERMS + p + j], gate.widths[j]
        for i in range(len(errors)):
            offset = _less(x[i], centre)
            errors[i] -= coef * offset
            reach[i] += (width * offset) * (width * offset)
        for i in range(STRETCH, 2 * STRETCH, 8):
            prefetch(x, i)


@summing
def _by_row(rows: Rows, start: int, gate: Gate, errors: Floats, reach: Floats) -> None:
    p = len(gate.widths)
    centre, coef, widths = gate.line[TERMS:], gate.line[TERMS + p :], gate.widths
    x, step = rows.x, rows.row_step
    for i in range(len(errors)):
        first = (start + i) * step
        fitted = moved = 0.0
        for ahead in range(first + _AHEAD, first + _AHEAD + p, 8):
            prefetch(x, ahead)
        for j in range(p):
            offset = _less(x[np.uintp(first + j)], centre[j])
            fitted += coef[j] * offset
            moved += (widths[j] * offset) * (widths[j] * offset)
        errors[i] -= fitted
        reach[i] = moved


@helper
def _less(value: float, centre: float) -> float:
    """Subtract, apart from the sums that may be reordered: centring must come first."""
    return value - centre


@helper
def _list(marks: Mask, out: Indices) -> int:
    size = 0
    for i in range(len(marks)):
        out[np.uintp(size)] = i
        size += marks[i]
    return size


@helper
def _take(rows: Rows, start: int, picked: Indices, out: Floats, column: int) -> None:
    p, step = len(out) - 1, rows.row_step
    for j in range(p):
        source, target = rows.x[start * step + j * rows.column_step :], out[j, column:]
        for k in range(len(picked)):
            target[k] = source[np.uintp(picked[k] * step)]
    source, target = rows.y[start:], out[p, column:]
    for k in range(len(picked)):
        target[k] = source[picked[k]]


@kernel
def split_block(
    rows: Rows,
    gate: Gate,
    low: float,
    unsafe: bool,
    origin: Floats,
    work: Work,
    waiting: Floats,
    room: Floats,
    marks: Mask,
    picked: Indices,
    near: Floats,
    numbers: Ints,
) -> int:
    """List the rows that pass the gate but could come as far as `low`, and count them.

    The rows that stay within `low` are added to the sums around `origin`; or, if `unsafe`, all the
    other usable rows. One of the steps of `rows` must be 1. `waiting` and `marks` are room for a
    tile and a stretch of rows, and `room` and `picked` for a stretch.
    """
    p, found, waits, high = len(gate.widths), 0, 0, gate.high
    for start in range(0, len(rows.y), STRETCH):
        y, level = rows.y[start : start + STRETCH], gate.line[LEVEL]
        errors, reach, chosen = room[0, : len(y)], room[1, : len(y)], marks[0, : len(y)]
        for i in range(len(y)):
            errors[i] = y[i] - level
            reach[i] = 0.0
        if rows.row_step == 1:
            _by_column(rows, start, gate, errors, reach)
        else:
            _by_row(rows, start, gate, errors, reach)
        for i in range(len(y)):
            reach[i] = math.sqrt(reach[i])
            farthest = abs(errors[i]) + reach[i]
            chosen[i] = (farthest >= low) & (farthest < np.inf)
        size = _list(chosen, picked)
        if unsafe:
            _take(rows, start, picked[:size], waiting, waits)
            waits += size
        close = 0
        for k in range(size):
            i = picked[k]
            picked[np.uintp(close)] = i
            close += abs(errors[i]) - reach[i] <= high
        for k in range(close):
            row, target = start + int(picked[k]), near[found + k]
            numbers[found + k] = rows.first + row
            for j in range(p):
                target[j] = rows.x[np.uintp(row * rows.row_step + j * rows.column_step)]
            target[p] = rows.y[row]
        found += close
        if not unsafe:
            for i in range(len(y)):
                chosen[i] = abs(errors[i]) + reach[i] < low
            size = _list(chosen, picked)
            _take(rows, start, picked[:size], waiting, waits)
            waits += size
        if waits >= TILE - TILE // 4 or start + STRETCH >= len(rows.y):
            everyone = marks[1, :waits]
            everyone[:] = True
            add_rows(waiting, 0, everyone, origin, work)
            waits = 0
    return found
