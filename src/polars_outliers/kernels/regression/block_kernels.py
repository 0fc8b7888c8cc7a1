"""Kernels for the passes over one block of a large group."""

from typing import Any, NamedTuple

import numpy as np

from polars_outliers.kernels.bits import count_bits, first_bits
from polars_outliers.kernels.jit import Bytes, Floats, Ints, Mask, helper, kernel
from polars_outliers.kernels.lanes import (
    LANES,
    SET_FIRST,
    magnitude,
    pack,
    read,
    read_within,
    unpack,
    write_within,
)
from polars_outliers.kernels.regression.rows import (
    Judged,
    Rows,
    Tile,
    find_ball_offsets,
    find_offsets,
    flag_tile,
    load_tile,
)
from polars_outliers.kernels.regression.sums import Adder, add_tile
from polars_outliers.kernels.regression.terms import Line
from polars_outliers.kernels.trimming.products import TILE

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


class Sieve(NamedTuple):
    """Room for sorting a tile of rows, and a mark for each that is always set."""

    tile: Tile
    picked: Bytes
    everyone: Mask

    @classmethod
    def new(cls, variables: int) -> "Sieve":
        return cls(Tile.new(variables), np.empty(TILE, np.uint8), np.ones(TILE, np.bool_))


@helper
def _pass_gate(tile: Tile, gate: Gate, first: int, keep: Mask) -> None:
    """Mark the rows that pass, given their offsets from the gate's line and the first's number."""
    for i in range(0, len(keep), LANES):
        distance = magnitude(read(tile.residuals, i, 1, LANES)) - read(tile.reaches, i, 1, LANES)
        early = first_bits(gate.last - first - i + 1, LANES)
        write_within(
            unpack(pack(distance < gate.high) | pack(distance <= gate.high) & early), keep, i
        )


@kernel
def add_block(rows: Rows, gate: Gate, origin: Line, adder: Adder, keep: Mask) -> None:
    """Add the rows that pass a gate to the sums. `keep` is room for a tile's mask."""
    for start in range(0, len(rows.y), TILE):
        count = min(len(rows.y) - start, TILE)
        load_tile(rows, start, count, len(origin) - 1, adder.tile.data)
        find_offsets(rows, start, count, gate.line, adder.tile)
        _pass_gate(adder.tile, gate, rows.first + start, keep[:count])
        find_offsets(rows, start, count, origin, adder.tile)
        add_tile(count, keep, origin, adder)


@kernel
def finish_block(
    rows: Rows, line: Line, margin: Any, gate: Gate, tile: Tile, out: Judged, kept: Mask
) -> None:
    """Give each row's residual, its flag, and whether it passes the gate."""
    for start in range(0, len(rows.y), TILE):
        own = Judged(out.residuals[start : start + TILE], out.flags[start : start + TILE])
        flag_tile(rows, start, line, margin, tile, own)
        find_offsets(rows, start, len(own.flags), gate.line, tile)
        _pass_gate(tile, gate, rows.first + start, kept[start : start + TILE])


@helper
def _list(tile: Tile, count: int, low: float, safe: bool, out: Bytes) -> int:
    """List the rows that stay nearer than `low` whatever their reach, or else all the others."""
    size = 0
    for i in range(0, count, LANES):
        room = low - magnitude(read(tile.residuals, i, 1, LANES))
        bits = pack((room > 0) & (read(tile.reaches, i, 1, LANES) < room * room))
        bits = (bits if safe else ~bits) & first_bits(count - i, LANES)
        for half in range(2):
            byte = bits >> 8 * half & 255
            write_within(read_within(SET_FIRST, 8 * byte, 0, 8) + (i + 8 * half), out, size)
            size += count_bits(byte)
    return size


@helper
def _take(data: Floats, picked: Bytes, variables: int, out: Floats, place: int) -> None:
    for j in range(variables):
        source, target = data[j], out[j, place:]
        for k in range(len(picked)):
            target[k] = source[picked[k]]


@kernel
def sift_block(
    rows: Rows, begin: int, zone: Zone, origin: Line, adder: Adder, sieve: Sieve, near: Gathered
) -> tuple[int, int]:
    """Gather the rows of a zone, and add to the sums, from row `begin` until `near` is full.

    Returns the row that was reached, and the number gathered.
    """
    tile, picked, everyone = sieve
    start, found, waiting, variables = begin, 0, 0, len(origin)
    while True:
        count = min(len(rows.y) - start, TILE) if found + TILE <= len(near.numbers) else 0
        load_tile(rows, start, count, variables - 1, tile.data)
        find_ball_offsets(rows, start, count, zone.line, tile)
        size = _list(tile, count, zone.low, zone.sums_safe, picked)
        # Rows wait in the adder's tile until it is full.
        if waiting + size > TILE or count == 0:
            find_offsets(rows, start, waiting, origin, adder.tile)
            add_tile(waiting, everyone, origin, adder)
            waiting = 0
        if count == 0:
            return start, found
        _take(tile.data, picked[:size], variables, adder.tile.data, waiting)
        waiting, close = waiting + size, 0
        if zone.sums_safe:
            size = _list(tile, count, zone.low, False, picked)
        for k in range(size):
            picked[np.uintp(close)] = row = picked[k]
            near.numbers[np.uintp(found + close)] = rows.first + start + np.int64(row)
            beyond = abs(tile.residuals[row]) - zone.high
            close += (beyond <= 0) | ((beyond * beyond <= tile.reaches[row]) & (beyond < np.inf))
        _take(tile.data, picked[:close], variables, near.data, found)
        found, start = found + close, start + count
