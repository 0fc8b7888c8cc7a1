"""Passes over a block of rows that lies in the caller's own memory, in any order.

Predictor j of row i is `x[i * row_step + j * column_step]`. A gate says which rows a pass keeps:
those whose distance from its line, less their reach, is below `high`, or equals it in a row up to
`last`.
"""

from typing import NamedTuple

import numpy as np

from polars_outliers.kernels.bits import prefetch
from polars_outliers.kernels.concentrate import Work
from polars_outliers.kernels.gram import accumulate
from polars_outliers.kernels.jit import Floats, Indices, Mask, helper, kernel
from polars_outliers.kernels.line import TILE, flag_tile, reaches, residuals


class Rows(NamedTuple):
    """A block. `first` is the number of its first row."""

    x: Floats
    row_step: int
    column_step: int
    y: Floats
    first: int


class Gate(NamedTuple):
    """Which rows to keep. With no `widths`, no row has any reach."""

    line: Floats
    widths: Floats
    high: float
    last: int


@helper
def _load(rows: Rows, start: int, tile: Floats) -> int:
    """Copy up to a tile of rows, and ask for the next while these are worked on."""
    p, y = len(tile) - 1, rows.y[start : start + TILE]
    count, step = len(y), rows.row_step
    for j in range(p + 1):
        target = tile[j]
        source = rows.x[start * step + j * rows.column_step :] if j < p else y
        if j == p or step == 1:
            for i in range(count):
                target[i] = source[i]
            for i in range(2 * TILE, 3 * TILE, 8):
                prefetch(source, i)
        else:
            for i in range(count):
                target[i] = source[np.uintp(i * step)]
            for i in range(0, TILE, 8):
                prefetch(rows.x, (start + 2 * TILE) * step + j * TILE + i)
    return count


@helper
def _pass_gate(tile: Floats, first: int, gate: Gate, spare: Floats, keep: Mask) -> None:
    """Mark the rows that pass. `spare` gets their residuals and reaches."""
    count = len(keep)
    errors, reach = spare[0, :count], spare[1, :count]
    residuals(tile, 0, gate.line, errors)
    reaches(tile, 0, gate.line, gate.widths, reach)
    high, ties = gate.high, gate.last - first
    for i in range(count):
        distance = abs(errors[i]) - reach[i]
        keep[i] = (distance < high) | ((distance == high) & (i <= ties))


@kernel
def add_block(
    rows: Rows,
    gate: Gate,
    low: float,
    line: Floats,
    work: Work,
    tile: Floats,
    masks: Mask,
    near: Indices,
) -> int:
    """Add the rows that pass the gate to the sums around `line`.

    Given room in `near`, those that could come as far as `low` from the line are listed there
    instead. Returns their number.
    """
    size, same = 0, True
    for i in range(len(line)):
        same &= line[i] == gate.line[i]
    for start in range(0, len(rows.y), TILE):
        count = _load(rows, start, tile)
        keep, close = masks[0, :count], masks[1, :count]
        errors, reach = work.spare[0, :count], work.spare[1, :count]
        _pass_gate(tile, rows.first + start, gate, work.spare, keep)
        if len(near):
            for i in range(count):
                close[i] = keep[i] & (abs(errors[i]) + reach[i] >= low)
                keep[i] ^= close[i]
            for i in range(count):
                near[np.uintp(size)] = start + i
                size += close[i]
        if not same:
            residuals(tile, 0, line, errors)
        accumulate(tile, 0, errors, keep, line, work.basis, work.tile, work.moments)
    return size


@kernel
def take_rows(rows: Rows, picked: Indices, out: Floats) -> None:
    """Copy some rows."""
    p = len(out) - 1
    for i in range(len(picked)):
        row = int(picked[i])
        for j in range(p):
            out[j, i] = rows.x[row * rows.row_step + j * rows.column_step]
        out[p, i] = rows.y[row]


@kernel
def judge_block(
    rows: Rows,
    line: Floats,
    gate: Gate,
    tile: Floats,
    spare: Floats,
    errors: Floats,
    marks: Mask,
    kept: Mask,
) -> None:
    """Give each row's residual and, given room, its flag and whether it passes the gate."""
    for start in range(0, len(rows.y), TILE):
        stop = start + _load(rows, start, tile)
        residuals(tile, 0, line, errors[start:stop])
        if len(marks):
            flag_tile(tile, 0, line, errors[start:stop], spare[0], marks[start:stop])
        if len(kept):
            _pass_gate(tile, rows.first + start, gate, spare, kept[start:stop])
