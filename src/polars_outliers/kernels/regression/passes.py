"""The passes from which a large group's line is fitted. Their results merge, on any source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base.columns import PREFIX
from polars_outliers.base.statistics import LineRequest
from polars_outliers.kernels.jit import Floats, Indices, Ints
from polars_outliers.kernels.lanes import LANES
from polars_outliers.kernels.quantiles.bounded import select_rank
from polars_outliers.kernels.quantiles.passes import pick_rows
from polars_outliers.kernels.regression.block_kernels import (
    Gate,
    Gathered,
    Sieve,
    Zone,
    add_block,
    sift_block,
)
from polars_outliers.kernels.regression.group_kernels import Census, Refit
from polars_outliers.kernels.regression.margins import Margins, new_margins
from polars_outliers.kernels.regression.rows import Rows, Tile, fill_distances, take_rows
from polars_outliers.kernels.regression.small import find_lone_rows, judge, one_group
from polars_outliers.kernels.regression.sums import Adder, Sums, add_rows
from polars_outliers.kernels.regression.terms import Line, Lines, with_errors
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import (
    NO_CODES,
    Block,
    InMemory,
    Source,
    chained,
    offsets,
)
from polars_outliers.kernels.trimming.products import TILE

T = TypeVar("T")

# Under this name, a source of arrays holds all predictors as one matrix.
_MATRIX = f"{PREFIX}matrix"
# A block of arrays holds about this many values, whatever the number of predictors.
_BLOCK_VALUES = 1 << 21
# A row is picked for its leverage with this many times that chance.
_LEVERAGE_WEIGHT = 20
# A block's gathered rows come in pieces of this share of it, which is usually enough for all.
_PIECE_SHARE = 0.06


@dataclass(frozen=True)
class Passes:
    """One group's rows. `room` is the number of values that may be held apart from the source."""

    source: Source
    request: LineRequest
    size: int
    room: int

    @classmethod
    def of_arrays(cls, x: NDArray[Any], y: NDArray[Any], request: LineRequest) -> "Passes":
        rows = max(_BLOCK_VALUES // (x.shape[1] + 3) // TILE, 1) * TILE
        source = InMemory({_MATRIX: x, request.column: y}, len(y), NO_CODES, block_rows=rows)
        # Beside a wide matrix, an eighth of its size is little, and spares a pass.
        return cls(source, request, len(y), max(2 * len(y), x.size // 8, 1 << 20))

    def fold(self, step: Callable[[Rows], T], merge: Callable[[list[T]], T]) -> T:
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

    def census(self, lines: Lines, margins: Margins) -> Census:
        """Take the census of one line."""
        return self.fold(partial(_census, lines, margins), _merge_censuses)

    def has_lone_row(self, refit: Refit, margins: Margins) -> bool:
        """Tell whether a coefficient rests on one row that isn't flagged."""
        return self.fold(partial(_has_lone_row, refit, margins, self.request.recipe.intercept), any)

    def exact_gate(self, line: Line, h: int, n: int) -> Gate:
        """Find the gate that just the h nearest of n rows pass, however many are tied."""
        line = with_errors(line, 0.0)
        cut = select_rank(_Distances(self, line), self.size, h, n, self.room)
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


def residuals(rows: Rows, line: Line) -> Floats:
    """Give all rows' residuals."""
    return judge(one_group(rows), line[None], new_margins([np.nan]))[0].residuals


def _rows_of(block: Block, request: LineRequest) -> Rows:
    matrix = block.columns.get(_MATRIX)
    if isinstance(matrix, np.ndarray):
        x = matrix[block.span]
    else:
        x = np.stack([block.values(name) for name in request.predictors]).T
    return Rows.of_matrix(x, block.values(request.column), block.first)


def _on_rows(request: LineRequest, step: Callable[[Rows], T], block: Block) -> T:
    return step(_rows_of(block, request))


def _on_distances(line: Line, step: Callable[[Block], T], rows: Rows) -> T:
    return step(Block({"": _distances(line, rows)}, slice(0, len(rows.y)), NO_CODES, rows.first))


def _joined(pieces: list[Floats]) -> Floats:
    """Put pieces of rows side by side, on all threads."""
    starts = offsets(np.array([piece.shape[1] for piece in pieces]))
    out = np.empty((len(pieces[0]), starts[-1]))
    pool.run(lambda i: np.copyto(out[:, starts[i] : starts[i + 1]], pieces[i]), range(len(pieces)))
    return out


def _take_usable(rows: Rows, picked: Indices, variables: int) -> Floats:
    data = np.empty((variables, len(picked)))
    take_rows(rows, picked, data)
    finite = np.isfinite(data)
    return data if finite.all() else data.compress(finite.all(axis=0), axis=1)


def _sample(request: LineRequest, stride: int, seed: int, block: Block) -> list[Floats]:
    return [
        _take_usable(_rows_of(block, request), pick_rows(block, stride, seed), len(request.inputs))
    ]


def _influential(line: Line, whitening: Floats, rows: Rows) -> list[Floats]:
    data = _take_usable(rows, np.arange(len(rows.y), dtype=np.uint32), len(line))
    with np.errstate(invalid="ignore", over="ignore"):
        leverage = ((whitening @ (data[:-1] - line["centre"][:-1, None])) ** 2).sum(axis=0)
    chance = np.random.default_rng(rows.first).random(len(leverage))
    return [data[:, chance < _LEVERAGE_WEIGHT * leverage]]


def _sums(gate: Gate | None, origin: Line, basis: Floats, rows: Rows) -> Sums:
    adder = Adder.new(basis)
    if gate is None:
        add_rows(rows, 0, len(rows.y), np.ones(len(rows.y) + LANES, np.bool_), origin, adder)
    else:
        add_block(rows, gate, origin, adder, np.zeros(TILE, np.bool_))
    return adder.sums


_Sifted = tuple[Sums, list[Gathered]]


def _sift(zone: Zone, origin: Line, basis: Floats, rows: Rows) -> _Sifted:
    adder, sieve, done = Adder.new(basis), Sieve.new(len(basis)), 0
    size, pieces = int(_PIECE_SHARE * len(rows.y)) + 2 * TILE, list[Gathered]()
    while done < len(rows.y) or not pieces:
        near = Gathered(np.empty((len(basis), size)), np.empty(size, np.int64))
        done, found = sift_block(rows, done, zone, origin, adder, sieve, near)
        pieces.append(Gathered(near.data[:, :found].copy(), near.numbers[:found].copy()))
    return adder.sums, pieces


def _merge_sifted(parts: list[_Sifted]) -> _Sifted:
    return Sums.merge([sums for sums, _ in parts]), chained([pieces for _, pieces in parts])


def _census(lines: Lines, margins: Margins, rows: Rows) -> Census:
    return judge(one_group(rows), lines, margins)[1]


def _merge_censuses(parts: list[Census]) -> Census:
    flagged, lowest, highest = map(np.array, zip(*parts, strict=True))
    return Census(flagged.sum(axis=0), lowest.min(axis=0), highest.max(axis=0))


def _has_lone_row(refit: Refit, margins: Margins, intercept: bool, rows: Rows) -> bool:
    return bool(find_lone_rows(one_group(rows), refit, margins, intercept)[0])


def _distances(line: Line, rows: Rows) -> Floats:
    distances = np.empty(len(rows.y))
    fill_distances(rows, 0, line, Tile.new(len(line)), distances)
    return distances


def _count_to(line: Line, cut: float, rows: Rows) -> list[tuple[int, ...]]:
    """Give where the rows' numbers start and stop, and count those below the cut and on it."""
    distances = _distances(line, rows)
    below, ties = np.count_nonzero(distances < cut), np.count_nonzero(distances == cut)
    return [(rows.first, rows.first + len(distances), int(below), int(ties))]


def _tied_rows(line: Line, cut: float, start: int, stop: int, rows: Rows) -> Ints:
    """List the rows on the cut whose numbers lie from `start` to before `stop`."""
    if rows.first >= stop or rows.first + len(rows.y) <= start:
        return np.empty(0, np.int64)
    tied = rows.first + np.flatnonzero(_distances(line, rows) == cut)
    return tied[(start <= tied) & (tied < stop)]
