"""Rows in blocks, and the one way to make a pass over them.

An algorithm is a `step` for each block and a `merge` of the results. Threads, a scan and a cluster
are three sources that run those.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Protocol, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_outliers.kernels.jit import Floats, Indices, Ints, Mask
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.values import (
    Stored,
    decimals_as_floats,
    gather,
    read_only,
)

T = TypeVar("T")

# Large enough to hide Python's cost for each block, and small enough to share out evenly.
BLOCK_ROWS = 1 << 18
# So many rows stay in a core's own cache from one kernel to the next.
CACHED_ROWS = 1 << 16
# Fewer rows take less time than a call into Polars.
_FEW_ROWS = 1 << 14
NO_CODES: Indices = np.empty(0, np.uint32)

# The types that kernels read without a copy.
_TYPES: dict[Any, Any] = {
    pl.Float64: np.float64,
    pl.Float32: np.float32,
    pl.Int64: np.int64,
    pl.Int32: np.int32,
}

Column = pl.Series | NDArray[Any]


def spans(size: int, step: int = BLOCK_ROWS) -> list[slice]:
    """Cut rows into blocks. The cuts never depend on the thread count, so neither do sums."""
    if 0 < size <= step:
        return [slice(0, size)]
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def thread_spans(size: int, min_rows: int = pool.MIN_VALUES) -> list[slice]:
    """Cut rows into a span for each thread, for work whose result doesn't depend on the cuts."""
    return even_spans(size, max(1, min(pool.width(), size // min_rows)))


def even_spans(size: int, count: int) -> list[slice]:
    """Cut rows into so many spans."""
    return [slice(size * i // count, size * (i + 1) // count) for i in range(count)]


def group_runs(starts: Ints, rows: int) -> list[slice]:
    """Cut groups, given where they start, into runs of about this many rows."""
    if len(starts) > 1 and starts[-1] <= rows:
        return [slice(0, len(starts) - 1)]
    cuts = np.searchsorted(starts[:-1], np.arange(0, max(starts[-1], 1), rows))
    edges = np.unique(np.append(cuts, len(starts) - 1)).tolist()
    return list(map(slice, edges[:-1], edges[1:]))


def offsets(counts: NDArray[np.integer]) -> Ints:
    """Give where each of some consecutive runs starts, and where the last ends."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def ranges(firsts: Ints, counts: Ints) -> Ints:
    """List so many consecutive numbers from each of `firsts` on."""
    return np.asarray(np.arange(counts.sum()) + np.repeat(firsts - offsets(counts)[:-1], counts))


def floats(column: Column, span: slice) -> Floats:
    """Give part of a column as Float64 with NaN for null. It is copied only if it must be."""
    if isinstance(column, np.ndarray):
        return read_only(np.require(column[span], np.float64, ["C", "A"]))
    size = span.stop - span.start
    part = column if size == len(column) else column.slice(span.start, size)
    if size > _FEW_ROWS and part.dtype == pl.Decimal:
        converted = decimals_as_floats(part.rechunk().to_arrow())
        if converted is not None:
            return read_only(converted)
    if part.dtype != pl.Float64:
        part = (integers(part) if part.dtype.is_temporal() else part).cast(pl.Float64)
    # Left to `to_numpy`, many nulls take four times as long, and hold the GIL.
    many = size > _FEW_ROWS and part.has_nulls()
    return read_only((part.fill_null(np.nan) if many else part).to_numpy())


def integers(column: pl.Series) -> pl.Series:
    """Give the whole numbers that a column is stored as, sooner than `to_physical` does."""
    return column.cast(pl.Int32 if column.dtype == pl.Date else pl.Int64)


def sort_keys(column: Column) -> tuple[Ints, Mask | None]:
    """Give integers that sort as the column does, and which rows lack a value, if any do."""
    column = pl.Series("key", column)
    dtype = column.dtype
    if dtype.is_float():
        column = column.fill_nan(None)
        # Adding zero turns -0.0 into 0.0. The bits of negative floats sort backwards.
        bits = (column.cast(pl.Float64).fill_null(0).to_numpy() + 0.0).view(np.int64)
        keys = np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)
    else:
        fits = dtype.is_integer() and dtype not in (pl.UInt64, pl.Int128, pl.UInt128)
        numbers = column.to_physical() if fits or dtype.is_temporal() else column.rank("dense")
        keys = numbers.cast(pl.Int64).fill_null(0).to_numpy()
    return read_only(keys), column.is_null().to_numpy() if column.has_nulls() else None


def pieces(column: Column, span: slice, whole: bool = False) -> list[slice]:
    """Cut some rows of a column for `floats`: into blocks, unless `whole`, and between its chunks.

    A piece within one chunk needs no copy. Chunks too short to repay a call each are joined.
    """
    edges = [span.start, span.stop]
    if isinstance(column, pl.Series) and column.n_chunks() > 1 and is_chunky(column):
        ends = accumulate(column.chunk_lengths())
        edges[1:1] = [end for end in ends if span.start < end < span.stop]
    step = max(span.stop, 1) if whole else BLOCK_ROWS
    return [
        slice(first, min(first + step, stop))
        for start, stop in pairwise(edges)
        for first in range(start, stop, step)
    ]


def take(column: Column, rows: Indices) -> Floats:
    """Give some values as `floats` does, without converting the others. Rising rows are best."""
    is_stored = isinstance(column, pl.Series) and column.dtype in _TYPES and is_chunky(column)
    if is_stored or is_floats(column):
        out, done, first = np.empty(len(rows)), 0, 0
        is_array, whole = isinstance(column, np.ndarray), slice(0, len(column))
        for piece in [Stored.of(floats(column, whole))] if is_array else stored(column, whole):
            done += gather(piece, first, rows[done:], out[done:])
            first += len(piece.values)
        if done == len(rows):
            return read_only(out)
    return floats(column[rows], slice(0, len(rows)))


def stored(column: Column, span: slice) -> Iterator[Stored]:
    """Give some rows of a column, piece after piece. Other types are converted by blocks."""
    if isinstance(column, pl.Series) and column.dtype.is_temporal():
        column = integers(column)
    if isinstance(column, np.ndarray) or column.dtype not in _TYPES:
        yield from (Stored.of(floats(column, piece)) for piece in pieces(column, span))
        return
    kind, size = _TYPES[column.dtype.base_type()], span.stop - span.start
    if size and column.has_nulls() and column.n_chunks() > 1 and is_chunky(column):
        # One call for all chunks takes half the time of a slice for each.
        import pyarrow as pa

        chunks = pa.chunked_array(column.slice(span.start, size)).chunks
        yield from (Stored.of_arrow(chunk, kind) for chunk in chunks if len(chunk))
        return
    for piece in pieces(column, span, whole=is_chunky(column)):
        size = piece.stop - piece.start
        part = column if size == len(column) else column.slice(piece.start, size)
        if part.has_nulls():
            yield Stored.of_arrow(part.to_arrow(), kind)
        else:
            yield Stored.of(part.to_numpy())


def is_floats(column: Column) -> bool:
    """Tell whether `floats` can give each of a column's `pieces` without a copy."""
    if isinstance(column, np.ndarray):
        return column.dtype == np.float64 and column.flags.c_contiguous and column.flags.aligned
    return is_chunky(column) and column.dtype == pl.Float64 and not column.has_nulls()


def is_chunky(column: pl.Series) -> bool:
    """Tell whether a column's chunks are long enough to repay a call each."""
    return column.n_chunks() <= max(len(column) // _FEW_ROWS, 1)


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

    def part(self, span: slice) -> "Block":
        """Give the rows `span` of the columns, which lie among these, as a block."""
        own = slice(span.start - self.span.start, span.stop - self.span.start)
        return Block(self.columns, span, self.codes[own], self.first + own.start)

    def values(self, name: str) -> Floats:
        return floats(self.columns[name], self.span)

    def codes_at(self, rows: Indices) -> Indices:
        return self.codes.take(rows) if len(self.codes) else NO_CODES

    def sample(self, name: str, rows: Indices) -> Floats:
        """Give some of the values, without converting the others."""
        column = self.columns[name]
        if isinstance(column, np.ndarray):
            return take(column[self.span], rows)
        return take(column.slice(self.span.start, self.size), rows)


class BlockSource(Protocol):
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
