"""Rows in blocks, and the one way to make a pass over them.

An algorithm is a `step` for each block and a `merge` of the results. Threads, a scan and a cluster
are three sources that run those.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_outliers.base.jit import Floats, Indices, Ints
from polars_outliers.sources import pool

T = TypeVar("T")

# Large enough to hide Python's cost for each block, and small enough to share out evenly.
BLOCK_ROWS = 1 << 18
NO_CODES: Indices = np.empty(0, np.uint32)

Column = pl.Series | NDArray[Any]


def spans(size: int, step: int = BLOCK_ROWS) -> list[slice]:
    """Cut rows into blocks. The cuts never depend on the thread count, so neither do sums."""
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def batches(starts: Ints, rows: int) -> list[slice]:
    """Cut groups, given where they start, into runs of about this many rows."""
    cuts = np.searchsorted(starts[:-1], np.arange(0, max(starts[-1], 1), rows))
    edges = np.unique(np.append(cuts, len(starts) - 1)).tolist()
    return list(map(slice, edges[:-1], edges[1:]))


def offsets(counts: NDArray[np.integer]) -> Ints:
    """Give where each of some consecutive runs starts, and where the last ends."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Mark a view read-only, as Polars' own are, so that each kernel is compiled once."""
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view


def floats(column: Column, span: slice) -> Floats:
    """Give part of a column as Float64 with NaN for null. It is copied only if it must be."""
    if isinstance(column, np.ndarray):
        return read_only(np.require(column[span], np.float64, ["C", "A"]))
    part = column.slice(span.start, span.stop - span.start)
    if part.dtype != pl.Float64:
        part = (part.to_physical() if part.dtype.is_temporal() else part).cast(pl.Float64)
    # Left to `to_numpy`, nulls take six times as long, and hold the GIL.
    return read_only((part.fill_null(np.nan) if part.has_nulls() else part).to_numpy())


@dataclass(frozen=True)
class Block:
    """The rows `span` of some columns. Their numbers start at `first`, and rise with the blocks."""

    columns: Mapping[str, Column]
    span: slice
    codes: Indices
    first: int

    @property
    def size(self) -> int:
        return int(self.span.stop - self.span.start)

    def values(self, name: str) -> Floats:
        return floats(self.columns[name], self.span)

    def sample(self, name: str, rows: Indices) -> Floats:
        """Give some of the values, without converting the others."""
        return floats(self.columns[name][self.span][rows], slice(0, len(rows)))


class Source(Protocol):
    """Rows that can be read many times. With more than one group, each block has `codes`."""

    def fold(
        self, names: Sequence[str], step: Callable[[Block], T], merge: Callable[[list[T]], T]
    ) -> T:
        """Run `step` on each block of these columns, and merge runs of results in their order."""


@dataclass(frozen=True)
class InMemory:
    """A source whose blocks are shared among the threads."""

    columns: Mapping[str, Column]
    size: int
    codes: Indices
    first: int = 0
    block_rows: int = BLOCK_ROWS

    def fold(
        self, names: Sequence[str], step: Callable[[Block], T], merge: Callable[[list[T]], T]
    ) -> T:
        return merge(self.each(step))

    def each(self, step: Callable[[Block], T]) -> list[T]:
        """Run a step on each block."""

        def run(span: slice) -> T:
            return step(Block(self.columns, span, self.codes[span], self.first + span.start))

        return pool.run(run, spans(self.size, self.block_rows) or [slice(0, 0)])


def chained(lists: list[list[T]]) -> list[T]:
    """Merge lists by joining them."""
    return [item for items in lists for item in items]
