"""The passes from which a large group's line is fitted. Their results merge, on any source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base.columns import PREFIX
from polars_outliers.base.statistics import LineRequest
from polars_outliers.kernels.bits import count_bits, first_bits
from polars_outliers.kernels.jit import Bytes, Floats, Indices, Ints, Mask, helper, kernel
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
from polars_outliers.kernels.quantiles.bounded import select_rank
from polars_outliers.kernels.quantiles.passes import pick_rows
from polars_outliers.kernels.regression.least_squares import Accumulator, Sums, add_rows, add_tile
from polars_outliers.kernels.regression.residuals import (
    Design,
    Line,
    Lines,
    Margins,
    Residuals,
    Tile,
    fill_distances,
    find_ball_offsets,
    find_offsets,
    flag_tile,
    load_tile,
    new_margins,
    take_rows,
    with_errors,
)
from polars_outliers.kernels.regression.small_groups import (
    FlagCounts,
    Refit,
    find_lone_rows,
    judge,
    one_group,
)
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import (
    NO_CODES,
    Block,
    BlockSource,
    InMemory,
    chained,
    offsets,
)
from polars_outliers.kernels.trimming.steps import TILE

EVERY_ROW = 2**62

T = TypeVar("T")

# Under this name, a source of arrays holds all predictors as one matrix.
_MATRIX = f"{PREFIX}matrix"
# A block of arrays holds about this many values, whatever the number of predictors.
_BLOCK_VALUES = 1 << 21
# A row is picked for its leverage with this many times that chance.
_LEVERAGE_WEIGHT = 20
# A block's gathered rows come in pieces of this share of it, which is usually enough for all.
_PIECE_SHARE = 0.06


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
    """Space for sorting a tile of rows, and a mark for each that is always set."""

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
def add_block(rows: Design, gate: Gate, origin: Line, accumulator: Accumulator, keep: Mask) -> None:
    """Add the rows that pass a gate to the sums. `keep` is space for a tile's mask."""
    for start in range(0, len(rows.y), TILE):
        count = min(len(rows.y) - start, TILE)
        load_tile(rows, start, count, len(origin) - 1, accumulator.tile.data)
        find_offsets(rows, start, count, gate.line, accumulator.tile)
        _pass_gate(accumulator.tile, gate, rows.first + start, keep[:count])
        find_offsets(rows, start, count, origin, accumulator.tile)
        add_tile(count, keep, origin, accumulator)


@kernel
def finish_block(
    rows: Design, line: Line, margins: Margins, gate: Gate, tile: Tile, out: Residuals, kept: Mask
) -> None:
    """Give each row's residual, its flag, and whether it passes the gate."""
    for start in range(0, len(rows.y), TILE):
        own = Residuals(out.residuals[start : start + TILE], out.flags[start : start + TILE])
        flag_tile(rows, start, line, margins[0], tile, own)
        find_offsets(rows, start, len(own.flags), gate.line, tile)
        _pass_gate(tile, gate, rows.first + start, kept[start : start + TILE])


@helper
def _list(tile: Tile, count: int, low: float, safe: bool, out: Bytes) -> int:
    """List the rows that stay nearer than `low` whatever their reach, or else all the others."""
    size = 0
    for i in range(0, count, LANES):
        inside = low - magnitude(read(tile.residuals, i, 1, LANES))
        bits = pack((inside > 0) & (read(tile.reaches, i, 1, LANES) < inside * inside))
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
    rows: Design,
    begin: int,
    zone: Zone,
    origin: Line,
    accumulator: Accumulator,
    sieve: Sieve,
    near: Gathered,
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
        # Rows wait in the accumulator's tile until it is full.
        if waiting + size > TILE or count == 0:
            find_offsets(rows, start, waiting, origin, accumulator.tile)
            add_tile(waiting, everyone, origin, accumulator)
            waiting = 0
        if count == 0:
            return start, found
        _take(tile.data, picked[:size], variables, accumulator.tile.data, waiting)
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


@dataclass(frozen=True)
class Passes:
    """One group's rows. At most `max_values` may be held apart from the source."""

    source: BlockSource
    request: LineRequest
    size: int
    max_values: int

    @classmethod
    def of_arrays(cls, x: NDArray[Any], y: NDArray[Any], request: LineRequest) -> "Passes":
        rows = max(_BLOCK_VALUES // (x.shape[1] + 3) // TILE, 1) * TILE
        source = InMemory({_MATRIX: x, request.column: y}, len(y), NO_CODES, block_rows=rows)
        # Beside a wide matrix, an eighth of its size is little, and spares a pass.
        return cls(source, request, len(y), max(2 * len(y), x.size // 8, 1 << 20))

    def fold(self, step: Callable[[Design], T], merge: Callable[[list[T]], T]) -> T:
        return self.source.fold(self.request.inputs, partial(_on_rows, self.request, step), merge)

    def sample(self, rows: int, seed: int) -> Floats:
        """Give about this many random rows, less those that aren't usable."""
        step = partial(_sample, self.request, max(1, self.size // rows), seed)
        pieces: list[Floats] = self.source.fold(self.request.inputs, step, chained)
        return _joined(pieces)

    def influential(self, line: Line, whitening: Floats) -> Floats:
        """Give rows picked by their leverage, among which the rare values of predictors are."""
        pieces: list[Floats] = self.fold(partial(_influential, line, whitening), chained)
        return _joined(pieces)

    def sums(self, gate: Gate | None, origin: Line, basis: Floats) -> Sums:
        """Sum the cross-products of the rows that pass a gate, or of all usable rows."""
        return self.fold(partial(_sums, gate, origin, basis), Sums.merge)

    def sift(self, zone: Zone, origin: Line, basis: Floats) -> tuple[Sums, Gathered]:
        """Give the sums that a zone asks for, and its rows."""
        sums, pieces = self.fold(partial(_sift, zone, origin, basis), _merge_sifted)
        numbers = np.concatenate([piece.numbers for piece in pieces])
        return sums, Gathered(_joined([piece.data for piece in pieces]), numbers)

    def count_flags(self, lines: Lines, margins: Margins) -> FlagCounts:
        """Count the flags of one line."""
        return self.fold(partial(_count_flags, lines, margins), _merge_flag_counts)

    def has_lone_row(self, refit: Refit, margins: Margins) -> bool:
        """Tell whether a coefficient rests on one row that isn't flagged."""
        return self.fold(partial(_has_lone_row, refit, margins, self.request.recipe.intercept), any)

    def exact_gate(self, line: Line, h: int, n: int) -> Gate:
        """Find the gate that just the h nearest of n rows pass, however many are tied."""
        line = with_errors(line, 0.0)
        cut = select_rank(_Distances(self, line), self.size, h, n, self.max_values)
        blocks = np.array(self.fold(partial(_count_to, line, cut), chained))
        starts, stops, below, ties = blocks.T
        wanted, tied_before = h - below.sum(), offsets(ties)
        if wanted == tied_before[-1]:
            return Gate(line, cut)
        # The first of the tied rows pass. Only the block that has the last of those is looked at.
        last = int(tied_before.searchsorted(wanted)) - 1
        tied = self.fold(partial(_tied_rows, line, cut, starts[last], stops[last]), np.concatenate)
        # A scan that gives its rows in another order each time may have fewer there by now.
        return Gate(line, cut, int(tied[: wanted - tied_before[last]].max(initial=starts[last])))


@dataclass(frozen=True)
class _Distances:
    """A source with one column: the distances of a group's rows from a line."""

    passes: Passes
    line: Line

    def fold(
        self, names: Sequence[str], step: Callable[[Block], T], merge: Callable[[list[T]], T]
    ) -> T:
        return self.passes.fold(partial(_on_distances, self.line, step), merge)


def residuals(rows: Design, line: Line) -> Floats:
    """Give all rows' residuals."""
    return judge(one_group(rows), line[None], new_margins([np.nan]))[0].residuals


def _rows_of(block: Block, request: LineRequest) -> Design:
    matrix = block.columns.get(_MATRIX)
    if isinstance(matrix, np.ndarray):
        x = matrix[block.span]
    else:
        x = np.stack([block.values(name) for name in request.predictors]).T
    return Design.of_matrix(x, block.values(request.column), block.first)


def _on_rows(request: LineRequest, step: Callable[[Design], T], block: Block) -> T:
    return step(_rows_of(block, request))


def _on_distances(line: Line, step: Callable[[Block], T], rows: Design) -> T:
    return step(Block({"": _distances(line, rows)}, slice(0, len(rows.y)), NO_CODES, rows.first))


def _joined(pieces: list[Floats]) -> Floats:
    """Put pieces of rows side by side, on all threads."""
    starts = offsets(np.array([piece.shape[1] for piece in pieces]))
    out = np.empty((len(pieces[0]), starts[-1]))
    pool.run(lambda i: np.copyto(out[:, starts[i] : starts[i + 1]], pieces[i]), range(len(pieces)))
    return out


def _take_usable(rows: Design, picked: Indices, variables: int) -> Floats:
    data = np.empty((variables, len(picked)))
    take_rows(rows, picked, data)
    finite = np.isfinite(data)
    return data if finite.all() else data.compress(finite.all(axis=0), axis=1)


def _sample(request: LineRequest, stride: int, seed: int, block: Block) -> list[Floats]:
    return [
        _take_usable(_rows_of(block, request), pick_rows(block, stride, seed), len(request.inputs))
    ]


def _influential(line: Line, whitening: Floats, rows: Design) -> list[Floats]:
    data = _take_usable(rows, np.arange(len(rows.y), dtype=np.uint32), len(line))
    with np.errstate(invalid="ignore", over="ignore"):
        leverage = ((whitening @ (data[:-1] - line["centre"][:-1, None])) ** 2).sum(axis=0)
    chance = np.random.default_rng(rows.first).random(len(leverage))
    return [data[:, chance < _LEVERAGE_WEIGHT * leverage]]


def _sums(gate: Gate | None, origin: Line, basis: Floats, rows: Design) -> Sums:
    accumulator = Accumulator.new(basis)
    if gate is None:
        add_rows(rows, 0, len(rows.y), np.ones(len(rows.y) + LANES, np.bool_), origin, accumulator)
    else:
        add_block(rows, gate, origin, accumulator, np.zeros(TILE, np.bool_))
    return accumulator.sums


_Sifted = tuple[Sums, list[Gathered]]


def _sift(zone: Zone, origin: Line, basis: Floats, rows: Design) -> _Sifted:
    accumulator, sieve, done = Accumulator.new(basis), Sieve.new(len(basis)), 0
    size, pieces = int(_PIECE_SHARE * len(rows.y)) + 2 * TILE, list[Gathered]()
    while done < len(rows.y) or not pieces:
        near = Gathered(np.empty((len(basis), size)), np.empty(size, np.int64))
        done, found = sift_block(rows, done, zone, origin, accumulator, sieve, near)
        pieces.append(Gathered(near.data[:, :found].copy(), near.numbers[:found].copy()))
    return accumulator.sums, pieces


def _merge_sifted(parts: list[_Sifted]) -> _Sifted:
    return Sums.merge([sums for sums, _ in parts]), chained([pieces for _, pieces in parts])


def _count_flags(lines: Lines, margins: Margins, rows: Design) -> FlagCounts:
    return judge(one_group(rows), lines, margins)[1]


def _merge_flag_counts(parts: list[FlagCounts]) -> FlagCounts:
    flagged, lowest, highest = map(np.array, zip(*parts, strict=True))
    return FlagCounts(flagged.sum(axis=0), lowest.min(axis=0), highest.max(axis=0))


def _has_lone_row(refit: Refit, margins: Margins, intercept: bool, rows: Design) -> bool:
    return bool(find_lone_rows(one_group(rows), refit, margins, intercept)[0])


def _distances(line: Line, rows: Design) -> Floats:
    distances = np.empty(len(rows.y))
    fill_distances(rows, 0, line, Tile.new(len(line)), distances)
    return distances


def _count_to(line: Line, cut: float, rows: Design) -> list[tuple[int, ...]]:
    """Give where the rows' numbers start and stop, and count those below the cut and on it."""
    distances = _distances(line, rows)
    below, ties = np.count_nonzero(distances < cut), np.count_nonzero(distances == cut)
    return [(rows.first, rows.first + len(distances), int(below), int(ties))]


def _tied_rows(line: Line, cut: float, start: int, stop: int, rows: Design) -> Ints:
    """List the rows on the cut whose numbers lie from `start` to before `stop`."""
    if rows.first >= stop or rows.first + len(rows.y) <= start:
        return np.empty(0, np.int64)
    tied = rows.first + np.flatnonzero(_distances(line, rows) == cut)
    return tied[(start <= tied) & (tied < stop)]
