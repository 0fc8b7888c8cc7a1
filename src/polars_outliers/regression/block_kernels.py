"""Kernels for the passes over one block of a large group."""

from typing import Any, NamedTuple

import numpy as np

from polars_outliers.base.jit import Floats, Indices, Ints, Mask, helper, kernel
from polars_outliers.base.lanes import LANES, prefer_wide_vectors
from polars_outliers.regression.group_kernels import Judged
from polars_outliers.regression.rows import Offsets, Rows, find_offsets, flag_tile, take_rows
from polars_outliers.regression.sums import Adder, add_rows
from polars_outliers.regression.terms import Line
from polars_outliers.trimming.products import TILE

EVERY_ROW = 2**62


class Gate(NamedTuple):
    """Keeps the rows whose distance from a line, less their reach, is below `high`.

    One that equals it is kept if its number is up to `last`.
    """

    line: Line
    high: float
    last: int = EVERY_ROW


class Zone(NamedTuple):
    """The rows that could lie from `low` to `high` away, as a line's slopes move in their ball.

    The rows that stay within `low` are safe. The sums are of those, or of all the others.
    """

    line: Line
    low: float
    high: float
    sums_safe: bool


class Gathered(NamedTuple):
    """Copies of rows, `data[j, i]`, and their numbers."""

    data: Floats
    numbers: Ints


class Copies(NamedTuple):
    """Room whose tile gets a copy of some rows, a view of that copy, and room for its own use."""

    first: Offsets
    rows: Rows
    second: Offsets

    @classmethod
    def new(cls, variables: int) -> "Copies":
        first = Offsets.new(copied=variables)
        return cls(first, Rows.of_columns(first.tile[:variables]), Offsets.new())


class Sieve(NamedTuple):
    """Room for sorting a tile of rows, and for those that wait to be summed."""

    offsets: Offsets
    marks: Mask
    picked: Indices
    waiting: Floats
    waiting_rows: Rows
    everyone: Mask

    @classmethod
    def new(cls, variables: int) -> "Sieve":
        waiting, size = np.empty((variables, 2 * TILE + 8)), 2 * TILE + LANES
        lists = np.empty(TILE, np.bool_), np.empty(TILE, np.uint32)
        return cls(
            Offsets.new(), *lists, waiting, Rows.of_columns(waiting), np.ones(size, np.bool_)
        )


@helper
def _pass_gate(found: Offsets, gate: Gate, first: int, keep: Mask) -> None:
    """Mark the rows that pass, given their offsets from the gate's line and the first's number."""
    residuals, reaches, high, ties = found.residuals, found.reaches, gate.high, gate.last - first
    for i in range(len(keep)):
        distance = abs(residuals[i]) - reaches[i]
        keep[i] = (distance < high) | ((distance == high) & (i <= ties))


@kernel
def add_block(rows: Rows, gate: Gate, origin: Line, adder: Adder, room: Copies, keep: Mask) -> None:
    """Add the rows that pass a gate to the sums. `keep` is room for a tile's mask."""
    for start in range(0, len(rows.y), TILE):
        count = min(len(rows.y) - start, TILE)
        find_offsets(rows, start, count, gate.line, False, room.first)
        _pass_gate(room.first, gate, rows.first + start, keep[:count])
        add_rows(room.rows, 0, count, keep, origin, adder)


@kernel
def finish_block(
    rows: Rows, line: Line, margin: Any, gate: Gate, room: Copies, out: Judged, kept: Mask
) -> None:
    """Give each row's residual, its flag, and whether it passes the gate."""
    for start in range(0, len(rows.y), TILE):
        flags, residuals = out.flags[start : start + TILE], out.residuals[start:]
        flag_tile(rows, start, line, margin, room.first, flags)
        for i in range(len(flags)):
            residuals[i] = room.first.residuals[i]
        find_offsets(room.rows, 0, len(flags), gate.line, False, room.second)
        _pass_gate(room.second, gate, rows.first + start, kept[start : start + TILE])


@helper
def _list(marks: Mask, count: int, out: Indices) -> int:
    size = 0
    for i in range(count):
        out[np.uintp(size)] = i
        size += marks[i]
    return size


@kernel
def sift_block(
    rows: Rows, begin: int, zone: Zone, origin: Line, adder: Adder, sieve: Sieve, near: Gathered
) -> tuple[int, int]:
    """Gather the rows of a zone, and add to the sums, from row `begin` until `near` is full.

    Returns the row that was reached, and the number gathered.
    """
    prefer_wide_vectors()
    (residuals, reaches, _), marks, picked = sieve.offsets, sieve.marks, sieve.picked
    start, found, waiting, low, high = begin, 0, 0, zone.low, zone.high
    while start < len(rows.y) and found + TILE <= len(near.numbers):
        count = min(len(rows.y) - start, TILE)
        find_offsets(rows, start, count, zone.line, True, sieve.offsets)
        for i in range(count):
            marks[i] = (abs(residuals[i]) + reaches[i] < low) == zone.sums_safe
        size = _list(marks, count, picked)
        take_rows(rows, start, picked[:size], sieve.waiting, waiting)
        waiting += size
        if zone.sums_safe:
            for i in range(count):
                marks[i] = not marks[i]
            size = _list(marks, count, picked)
        close = 0
        for k in range(size):
            row = picked[k]
            picked[np.uintp(close)] = row
            near.numbers[found + close] = rows.first + start + int(row)
            close += abs(residuals[row]) - reaches[row] <= high
        take_rows(rows, start, picked[:close], near.data, found)
        found, start = found + close, start + count
        if waiting >= TILE - 2 * LANES:
            add_rows(sieve.waiting_rows, 0, waiting, sieve.everyone, origin, adder)
            waiting = 0
    add_rows(sieve.waiting_rows, 0, waiting, sieve.everyone, origin, adder)
    return start, found
