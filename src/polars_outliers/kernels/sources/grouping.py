"""Rows in groups, found once for all columns."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import TypeVar

import numpy as np

from polars_outliers.kernels.bits import prefetch
from polars_outliers.kernels.jit import Floats, Indices, Ints, kernel
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import (
    BLOCK_ROWS,
    NO_CODES,
    Column,
    even_spans,
    floats,
    offsets,
    pieces,
    stored,
    thread_spans,
)
from polars_outliers.kernels.sources.values import ROWS_AHEAD, Stored, read_float

T = TypeVar("T")

# Rows in memory are numbered in 32 bits.
MOST_ROWS = 2**32 - 1


@dataclass(frozen=True)
class Groups:
    """Each row's group, and each group's size and first row. Without keys there are no codes.

    Where threads shared the counting, `part_sizes` has the sizes in each part but the last.
    """

    codes: Indices
    sizes: Ints
    examples: Indices
    part_sizes: Sequence[Indices] = ()

    @classmethod
    def of_codes(cls, codes: Indices, group_count: int) -> "Groups":
        """Count the rows of each code. Some groups may be empty."""

        def count(span: slice) -> Indices:
            tally = np.zeros((group_count, 2), np.uint32)
            _count_codes(codes[span], span.start, tally)
            return tally

        # A thread must repay a table of its own.
        tallies = pool.run(count, thread_spans(len(codes), max(2 * group_count, pool.MIN_VALUES)))
        sizes, examples = np.zeros(group_count, np.int64), np.zeros(group_count, np.uint32)
        for tally in reversed(tallies):
            _add_earlier(tally, sizes, examples)
        return cls(codes, sizes, examples, [tally[:, 0] for tally in tallies[:-1]])

    @classmethod
    def single(cls, rows: int) -> "Groups":
        return cls(NO_CODES, np.array([rows]), np.zeros(1, np.uint32))

    @cached_property
    def starts(self) -> Ints:
        return offsets(self.sizes)

    @cached_property
    def places(self) -> Indices:
        """Where each row goes when the groups lie one after another."""
        if not len(self.codes):
            return np.arange(self.starts[-1], dtype=np.uint32)
        places = np.empty_like(self.codes)
        cursors = list(accumulate(self.part_sizes, initial=self.starts[:-1].astype(np.uint32)))
        parts = even_spans(len(places), len(cursors))
        pool.run(
            lambda i: _place(self.codes[parts[i]], cursors[i], places[parts[i]]), range(len(parts))
        )
        return places

    def arrange(self, column: Column, out: Floats) -> None:
        """Lay a column out group after group."""
        parts = pieces(column, slice(0, int(self.starts[-1])))
        if not len(self.codes):
            pool.run(lambda s: np.copyto(out[s], floats(column, s)), parts)
            return
        places = self.places

        def move(span: slice) -> None:
            row = span.start
            for piece in stored(column, span):
                _scatter(piece, places[row : (row := row + len(piece.values))], out)

        pool.run(move, parts)

    def map_arranged(
        self, function: Callable[[int, Floats], T], columns: Sequence[Column]
    ) -> list[T]:
        """Call a function with each column's position, and a copy laid out group after group."""
        rows, own = int(self.starts[-1]), threading.local()
        if len(self.codes):
            self.places  # noqa: B018 (once, before the threads need it)

        def call(position: int) -> T:
            # Fresh memory costs as much as the move into it, so a thread keeps its own.
            if not hasattr(own, "values"):
                own.values = np.empty(rows)
            self.arrange(columns[position], own.values)
            return function(position, own.values)

        # Every column at work takes a copy, so long ones run side by side only if they are many.
        if rows > 4 * BLOCK_ROWS:
            return pool.run_outer(call, range(len(columns)))
        return pool.run_columns(call, range(len(columns)), rows)


@kernel
def _count_codes(codes: Indices, first: int, tally: Indices) -> None:
    """Give each code a row of `tally`: its count, and its first row, counted from `first`."""
    for i in range(len(codes) - 1, -1, -1):
        code = codes[np.uintp(i)]
        tally[code, 0] += 1
        tally[code, 1] = first + i


@kernel
def _add_earlier(tally: Indices, sizes: Ints, examples: Indices) -> None:
    for g in range(len(sizes)):
        sizes[g] += tally[g, 0]
        examples[g] = tally[g, 1] if tally[g, 0] else examples[g]


@kernel
def renumber(codes: Indices, numbers: Indices) -> None:
    """Replace each code with its entry in `numbers`."""
    for i in range(len(codes)):
        codes[i] = numbers[codes[i]]


@kernel
def _place(codes: Indices, cursors: Indices, places: Indices) -> None:
    """Give each row the next free place of its group, so that rows keep their order."""
    for i in range(len(codes)):
        places[i] = cursors[codes[i]]
        cursors[codes[i]] += 1


@kernel
def _scatter(column: Stored, places: Indices, out: Floats) -> None:
    """Move values to their places."""
    for i in range(len(places)):
        if i + ROWS_AHEAD < len(places):
            prefetch(out, places[i + ROWS_AHEAD])
        out[places[i]] = read_float(column, i)


@kernel
def deal(values: Floats, codes: Indices, cursors: Ints, out: Floats) -> None:
    """Append each value to its group, whose cursor moves on."""
    for i in range(len(values)):
        if i + ROWS_AHEAD < len(values):
            prefetch(out, cursors[codes[i + ROWS_AHEAD]])
        out[np.uintp(cursors[codes[i]])] = values[i]
        cursors[codes[i]] += 1
