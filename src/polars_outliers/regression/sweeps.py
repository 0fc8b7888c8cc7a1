"""The passes from which a large group's line is fitted. Their results merge, on any source."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base.columns import PREFIX
from polars_outliers.base.jit import Floats, Indices, Ints, Mask
from polars_outliers.base.statistics import LineJob
from polars_outliers.quantiles.measure import select_rank
from polars_outliers.quantiles.passes import pick_rows
from polars_outliers.regression import sweep
from polars_outliers.regression.line import TERMS, TILE
from polars_outliers.regression.robust import has_lone_row
from polars_outliers.regression.split import STRETCH, split_block
from polars_outliers.regression.sweep import Gate, Rows
from polars_outliers.regression.work import new_tile, new_work
from polars_outliers.sources.blocks import NO_CODES, Block, InMemory, Source, chained, read_only

T = TypeVar("T")

NO_WIDTHS: Floats = np.empty(0)
NO_MARKS: Mask = np.empty(0, np.bool_)
EVERY_ROW = 2**62

# Under this name, a source of arrays holds all predictors as one matrix.
_MATRIX = f"{PREFIX}matrix"
# A block of arrays holds about this many values, whatever the number of predictors.
_BLOCK_VALUES = 1 << 21
# A row is picked for its leverage with this many times that chance.
_LEVERAGE_WEIGHT = 20


def open_gate(line: Floats) -> Gate:
    """Give the gate that every usable row passes."""
    return Gate(line, NO_WIDTHS, np.inf, -1)


def rows_of(block: Block, job: LineJob) -> Rows:
    """Show a block to the kernels. A Float64 matrix in C or Fortran order is not copied."""
    matrix = block.columns.get(_MATRIX)
    if isinstance(matrix, np.ndarray):
        x = matrix[block.span]
        in_place = x.dtype == np.float64 and x.flags.aligned and min(x.strides) > 0
        if not (in_place and 8 in x.strides and not any(stride % 8 for stride in x.strides)):
            x = np.array(x, np.float64, order="C")
    else:
        x = np.stack([block.values(name) for name in job.predictors]).T
    down, across = (stride // 8 for stride in x.strides)
    length = (len(x) - 1) * down + (x.shape[1] - 1) * across + 1 if len(x) else 0
    flat = np.lib.stride_tricks.as_strided(x, (length,), (8,))
    return Rows(read_only(flat), down, across, block.values(job.column), block.first)


@dataclass(frozen=True)
class Sweeper:
    """One group's rows. `room` is the number of values that may be held apart from the source."""

    source: Source
    job: LineJob
    size: int
    room: int

    @classmethod
    def of_arrays(cls, x: NDArray[Any], y: NDArray[Any], job: LineJob) -> "Sweeper":
        rows = max(_BLOCK_VALUES // (x.shape[1] + 3) // TILE, 1) * TILE
        source = InMemory({_MATRIX: x, job.column: y}, len(y), NO_CODES, block_rows=rows)
        return cls(source, job, len(y), max(2 * len(y), 1 << 20))

    def fold(self, step: Callable[[Rows], T], merge: Callable[[list[T]], T]) -> T:
        return self.source.fold(self.job.inputs, partial(_on_rows, self.job, step), merge)

    def sample(self, rows: int, seed: int) -> Floats:
        """Give about this many random rows, less those that aren't usable."""
        step = partial(_sample, self.job, max(1, self.size // rows), seed)
        pieces: list[Floats] = self.source.fold(self.job.inputs, step, chained)
        return _usable(np.hstack(pieces))

    def influential(self, line: Floats, whitening: Floats) -> Floats:
        """Give rows picked by their leverage, among which the rare values of predictors are."""
        pieces: list[Floats] = self.fold(partial(_influential, line, whitening), chained)
        return _usable(np.hstack(pieces))

    def sums(self, gate: Gate, line: Floats, basis: Floats) -> Floats:
        """Sum the cross-products of the rows that pass a gate."""
        return self.fold(partial(_sums, self.job, gate, line, basis), _add)

    def split(
        self, gate: Gate, low: float, unsafe: bool, origin: Floats, basis: Floats
    ) -> tuple[Floats, Floats, Ints]:
        """Give the sums, near rows and row numbers of `kernels.split.split_block`."""
        step = partial(_split, self.job, gate, low, unsafe, origin, basis)
        moments, near = self.fold(step, _add_splits)
        numbers = np.concatenate([numbers for _, numbers in near])
        rows, done = np.empty((len(self.job.inputs), len(numbers))), len(numbers)
        while near:
            piece = near.pop()[0]
            rows[:, done - piece.shape[1] : done] = piece
            done -= piece.shape[1]
        return moments, rows, numbers

    def count_flags(self, line: Floats) -> int:
        """Count the usable rows that a line flags."""
        return self.fold(partial(_count_flags, line), lambda counts: sum(counts))

    def has_lone_row(self, line: Floats, whitening: Floats, base: float) -> bool:
        """Run `kernels.robust.has_lone_row` on all rows."""
        return self.fold(partial(_has_lone_row, line, whitening, base), any)

    def exact_gate(self, line: Floats, h: int, n: int) -> Gate:
        """Find the gate that just the h nearest rows pass, however many are tied."""
        cut = self._select(partial(_distances, line), h, n)
        below, ties = self.fold(partial(_count_to, line, cut), _add).astype(int)
        if below + ties == h:
            return Gate(line, NO_WIDTHS, cut, EVERY_ROW)
        last = self._select(partial(_tied_rows, line, cut), h - below, ties)
        return Gate(line, NO_WIDTHS, cut, int(last))

    def _select(self, derive: Callable[[Rows], Floats], rank: int, n: int) -> float:
        """Give the rank-th smallest, from 1, of n values that rows give."""
        return select_rank(_Derived(self, derive), self.size, rank, n, self.room)


@dataclass(frozen=True)
class _Derived:
    """A source with one column, computed from a sweeper's rows."""

    sweeper: Sweeper
    derive: Callable[[Rows], Floats]

    def fold(
        self, names: Sequence[str], step: Callable[[Block], T], merge: Callable[[list[T]], T]
    ) -> T:
        return self.sweeper.fold(partial(_on_derived, self.derive, step), merge)


def _on_rows(job: LineJob, step: Callable[[Rows], T], block: Block) -> T:
    return step(rows_of(block, job))


def _on_derived(derive: Callable[[Rows], Floats], step: Callable[[Block], T], rows: Rows) -> T:
    return step(Block({"": derive(rows)}, slice(0, len(rows.y)), NO_CODES, rows.first))


def _usable(data: Floats) -> Floats:
    finite = np.isfinite(data).all(axis=0)
    return data if finite.all() else data.compress(finite, axis=1)


def _take(rows: Rows, picked: Indices, p: int) -> Floats:
    out = np.empty((p + 1, len(picked)))
    sweep.take_rows(rows, picked, out)
    return out


def _sample(job: LineJob, stride: int, seed: int, block: Block) -> list[Floats]:
    return [_take(rows_of(block, job), pick_rows(block, stride, seed), len(job.predictors))]


def _influential(line: Floats, whitening: Floats, rows: Rows) -> list[Floats]:
    p = len(whitening)
    data = _take(rows, np.arange(len(rows.y), dtype=np.uint32), p)
    with np.errstate(invalid="ignore"):
        leverage = ((whitening @ (data[:p] - line[TERMS : TERMS + p, None])) ** 2).sum(axis=0)
    chance = np.random.default_rng(rows.first).random(len(leverage))
    return [data[:, chance < _LEVERAGE_WEIGHT * leverage]]


def _sums(job: LineJob, gate: Gate, line: Floats, basis: Floats, rows: Rows) -> Floats:
    work = new_work(job.epsilons, job.recipe.intercept)._replace(basis=basis.copy())
    sweep.add_block(rows, gate, line, work, new_tile(len(basis)), np.empty(TILE, np.bool_))
    return work.moments


def _add(parts: list[Floats]) -> Floats:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.sum(parts, axis=0)  # type: ignore[no-any-return]


_Split = tuple[Floats, list[tuple[Floats, Ints]]]


def _split(
    job: LineJob, gate: Gate, low: float, unsafe: bool, origin: Floats, basis: Floats, rows: Rows
) -> _Split:
    work = new_work(job.epsilons, job.recipe.intercept)._replace(basis=basis.copy())
    m, most = len(basis), STRETCH + TILE + 8
    near, numbers = np.empty((len(rows.y), m)), np.empty(len(rows.y), np.int64)
    room = np.empty((m, most)), np.empty((2, STRETCH + 8))
    lists = np.empty((2, most), np.bool_), np.empty(most, np.uint32)
    size = split_block(rows, gate, low, unsafe, origin, work, *room, *lists, near, numbers)
    return work.moments, [(near[:size].T.copy(), numbers[:size].copy())]


def _add_splits(parts: list[_Split]) -> _Split:
    return _add([part[0] for part in parts]), chained([part[1] for part in parts])


def judge(
    rows: Rows,
    line: Floats,
    errors: Floats,
    flags: Mask = NO_MARKS,
    gate: Gate | None = None,
    kept: Mask = NO_MARKS,
) -> Floats:
    """Fill and return a block's residuals, and fill the masks that are given."""
    tile, spare = new_tile((len(line) - TERMS) // 3 + 1), np.empty((2, TILE))
    sweep.judge_block(rows, line, gate or open_gate(line), tile, spare, errors, flags, kept)
    return errors


def _count_flags(line: Floats, rows: Rows) -> int:
    flags = np.empty(len(rows.y), np.bool_)
    judge(rows, line, np.empty(len(flags)), flags)
    return int(np.count_nonzero(flags) - np.count_nonzero(np.abs(rows.y) == math.inf))


def _has_lone_row(line: Floats, whitening: Floats, base: float, rows: Rows) -> bool:
    flags = np.empty(len(rows.y), np.bool_)
    judge(rows, line, np.empty(len(flags)), flags)
    data = _take(rows, np.arange(len(flags), dtype=np.uint32), len(whitening))
    return has_lone_row(data, flags, line, whitening, base)


def _distances(line: Floats, rows: Rows) -> Floats:
    errors = judge(rows, line, np.empty(len(rows.y)))
    return np.abs(errors, out=errors)


def _count_to(line: Floats, cut: float, rows: Rows) -> Floats:
    distances = _distances(line, rows)
    return np.array([np.count_nonzero(distances < cut), np.count_nonzero(distances == cut)])


def _tied_rows(line: Floats, cut: float, rows: Rows) -> Floats:
    return np.where(_distances(line, rows) == cut, rows.first + np.arange(len(rows.y)), np.nan)
