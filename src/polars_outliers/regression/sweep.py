"""Passes over a block of rows that lies in the caller's own memory, in any order.

Predictor j of row i is `x[i * row_step + j * column_step]`, and one of those steps is 1. A gate
says which rows a pass keeps: those whose distance from its line, less their reach, is below `high`,
or equals it in a row up to `last`.
"""

from typing import NamedTuple

import numpy as np

from polars_outliers.base.bits import prefetch
from polars_outliers.base.jit import Floats, Indices, Mask, helper, kernel
from polars_outliers.regression.concentrate import Work
from polars_outliers.regression.gram import accumulate
from polars_outliers.regression.line import TILE, flag_tile, reaches, residuals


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
    done = 0
    if step > 1:
        # Four predictors at a time, so that each visit to a row uses half a cache line.
        done = p - p % 4
        for j in range(0, done, 4):
            source = rows.x[start * step + j :]
            first, second, third, fourth = tile[j], tile[j + 1], tile[j + 2], tile[j + 3]
            for i in range(count):
                at = i * step
                prefetch(source, at + TILE * step)
                first[i], second[i] = source[np.uintp(at)], source[np.uintp(at + 1)]
                third[i], fourth[i] = source[np.uintp(at + 2)], source[np.uintp(at + 3)]
    for j in range(done, p + 1):
        target = tile[j]
        source = rows.x[start * step + j * rows.column_step :] if j < p else y
        if j == p or step == 1:
            for i in range(count):
                target[i] = source[i]
            for i in range(TILE, 2 * TILE, 8):
                prefetch(source, i)
        else:
            for i in range(count):
                target[i] = source[np.uintp(i * step)]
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
def add_block(rows: Rows, gate: Gate, line: Floats, work: Work, tile: Floats, marks: Mask) -> None:
    """Add the rows that pass the gate to the sums around `line`."""
    same = True
    for i in range(len(line)):
        same &= line[i] == gate.line[i]
    for start in range(0, len(rows.y), TILE):
        count = _load(rows, start, tile)
        keep, errors = marks[:count], work.spare[0, :count]
        _pass_gate(tile, rows.first + start, gate, work.spare, keep)
        if not same:
            residuals(tile, 0, line, errors)
        accumulate(tile, 0, errors, keep, line, work.basis, work.tile, work.moments)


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
