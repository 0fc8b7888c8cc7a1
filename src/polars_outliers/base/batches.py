"""A table that is worked on in batches: of consecutive rows, or of whole groups."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import polars as pl

from polars_outliers.base import memory
from polars_outliers.base.columns import PREFIX, col, frame_of
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.executor import Executor, Local
from polars_outliers.base.unstable import collect_batches

if TYPE_CHECKING:
    from numpy import int64
    from numpy.typing import NDArray

T = TypeVar("T")

SIZE = f"{PREFIX}size"
_NUMBER, _PARTITION = f"{PREFIX}number", f"{PREFIX}partition"
# Beyond this, a batch of consecutive rows takes more memory and no less time.
MAX_BATCH_ROWS = 2**19
# A group that is alone in its batch needs no sorting by key, so it may be this much larger.
_LONE_GROUP = 2


class Batch(NamedTuple):
    """Some rows in memory, in their order.

    In the whole table they follow each other from `first_row`, or else have `row_numbers`.
    """

    rows: pl.DataFrame
    first_row: int = 0
    row_numbers: pl.Series | None = None

    def numbers(self, at: pl.Series) -> pl.Series:
        """Give the numbers in the whole table of the rows at some positions, under their name."""
        if self.row_numbers is None:
            return at.cast(pl.Int64) + self.first_row if self.first_row else at.cast(pl.Int64)
        return self.row_numbers[at].alias(at.name)


def batches(rows: pl.LazyFrame, max_rows: int | None, first_row: int = 0) -> Iterator[Batch]:
    """Stream a query, by default as Polars cuts it. There is at least one batch."""
    done = 0
    for batch in collect_batches(rows, max_rows):
        yield Batch(batch, first_row + done)
        done += batch.height
    if not done:
        yield Batch(pl.DataFrame(schema=rows.collect_schema()), first_row)


@dataclass(frozen=True)
class Piece:
    """Consecutive rows that one task reads. `reading` may explain an error that this raises."""

    rows: pl.LazyFrame
    first_row: int = 0
    reading: Callable[[], AbstractContextManager[None]] = nullcontext


@dataclass(frozen=True)
class Batches:
    """A table, the memory that one batch of it may take, and where the work on it runs.

    Without `max_bytes` it is one batch. This machine streams its pieces. On a cluster,
    each piece is small enough to be a batch.
    """

    pieces: Sequence[Piece]
    max_bytes: int | None
    executor: Executor = Local()  # noqa: RUF009
    # The rows of a table that is in memory already. Even a query that does nothing may copy them.
    held: pl.DataFrame | None = None

    @classmethod
    def of(cls, frame: pl.DataFrame | pl.LazyFrame, max_bytes: int | None = None) -> "Batches":
        """Take a frame on this machine."""
        held = frame if max_bytes is None and isinstance(frame, pl.DataFrame) else None
        return cls([Piece(frame.lazy())], max_bytes, held=held)

    @cached_property
    def frame(self) -> pl.LazyFrame:
        """All rows as one query, for this machine to run."""
        return pl.concat([piece.rows for piece in self.pieces])

    @cached_property
    def max_rows(self) -> int:
        """How many rows fit in `max_bytes`."""
        assert self.max_bytes is not None
        with self.pieces[0].reading():
            return memory.rows_within(self.max_bytes, self.pieces[0].rows)

    def collect(self, names: Iterable[str]) -> pl.DataFrame:
        """Give some columns in memory."""
        if self.held is None:
            return self.frame.select(map(col, names)).collect()
        return frame_of(self.held.get_column(name) for name in names)

    def pipe(self, query: Callable[[pl.LazyFrame], pl.LazyFrame]) -> "Batches":
        """Give other columns for the same rows."""
        if self.held is not None:
            return Batches.of(query(self.held.lazy()).collect(engine="in-memory"))
        return replace(self, pieces=[replace(each, rows=query(each.rows)) for each in self.pieces])

    def map_pieces(self, task: Callable[[pl.LazyFrame, int], T]) -> list[T]:
        """Run a task on each piece's query and the number of its first row."""
        return list(self.executor.map(partial(_on_piece, task), self.pieces))

    def map(self, step: Callable[[Batch], T]) -> Iterator[T]:
        """Run a step on batches of consecutive rows, in order. There is at least one."""
        if self.held is not None:
            return map(step, [Batch(self.held)])
        if self._streams:
            return map(step, chain.from_iterable(map(self._reader, self.pieces)))
        return self.executor.map(partial(_on_whole, step), self.pieces)

    def map_groups(self, step: Callable[[Batch], T], by: Sequence[str]) -> Iterator[T]:
        """Run a step on batches of whole groups. There is at least one."""
        if self.max_bytes is None:
            return self.map(step)
        keys = {f"{PREFIX}key{i}": name for i, name in enumerate(by)}
        groups = self.group_sizes(keys)
        check_groups_fit(groups, _LONE_GROUP * self.max_rows, "Windows and fills need")
        partition_of, count = plan_partitions(groups[SIZE].to_numpy(), self.max_rows)
        if count <= 1 and len(self.pieces) == 1:
            return self.executor.map(partial(_on_whole, step), self.pieces)
        groups = groups.with_columns(pl.Series(_PARTITION, partition_of)).drop(SIZE)
        split = partial(_split, self._reader, keys, groups, max(count, 1))
        return self.executor.shuffle(split, self.pieces, max(count, 1), partial(_on_chunks, step))

    def checksum(self, names: Sequence[str]) -> int:
        """Give the `checksum` of some columns, in a pass of its own."""
        return sum(self.map_pieces(partial(_checksum, names))) % 2**64

    def group_sizes(self, keys: Mapping[str, str]) -> pl.DataFrame:
        """Give each group's keys, sorted, and its `SIZE`. `keys` maps new names to the table's."""
        try:
            counts = pl.concat(self.map_pieces(partial(_count, keys)))
        except pl.exceptions.ComputeError as error:
            if "maximum length" not in str(error):
                raise
            raise OutlierError(
                f"Polars counts up to {2**32 - 1:,} rows, and this table has more: install "
                "'polars[rt64]', or fit on a part of the table and apply that model to the rest"
            ) from None
        if not keys:
            return counts.sum()
        return counts.group_by(list(keys)).agg(pl.col(SIZE).sum()).sort(list(keys))

    @property
    def _streams(self) -> bool:
        return self.max_bytes is not None and not self.executor.is_cluster

    @property
    def _reader(self) -> Callable[[Piece], Iterator[Batch]]:
        return partial(_read, min(self.max_rows, MAX_BATCH_ROWS) if self._streams else None)


def plan_partitions(sizes: "NDArray[int64]", max_rows: int) -> "tuple[NDArray[int64], int]":
    """Give each group's partition, and their count. They hold up to `max_rows` of whole groups.

    A larger group has a partition to itself, and those come last.
    """
    import numpy as np

    is_large = sizes > max_rows
    ends = np.cumsum(np.where(is_large, 0, sizes))
    partition_of, start, count = np.zeros(len(sizes), np.int64), 0, 0
    while len(sizes) and (done := ends[start - 1] if start else 0) < ends[-1]:
        stop = int(np.searchsorted(ends, done + max_rows, side="right"))
        partition_of[start:stop], start, count = count, stop, count + 1
    partition_of[is_large] = count + np.arange(is_large.sum())
    return partition_of, count + int(is_large.sum())


def check_groups_fit(groups: pl.DataFrame, max_rows: int, who_needs: str) -> None:
    """Refuse to hold a group of the `group_sizes` that is beyond the budget."""
    for *keys, size in groups.filter(pl.col(SIZE) > max_rows).top_k(1, by=SIZE).iter_rows():
        name = "/".join("null" if key is None else f"{key!s:.40}" for key in keys)
        raise OutlierError(
            f"{f'the group {name}' if keys else 'the table'} has {size:,} rows, and the memory "
            f"budget holds {max_rows:,}. {who_needs} a whole group at once: raise the budget, or "
            "add a key that makes the groups smaller"
        )


def checksum(rows: pl.LazyFrame) -> int:
    """Sum the rows' hashes, in any order. A table's parts add up to its own, modulo 2**64."""
    # Streamed, since an eager select of this would copy the rows first.
    return int(rows.select(pl.struct(pl.all()).hash().sum()).collect(engine="streaming").item())


def source_changed() -> OutlierError:
    """Give the error for a table that didn't stay the same."""
    return OutlierError(
        "the data changed between two passes over it: wait until it is written, or sink a "
        "query whose result varies to a file first"
    )


def _on_piece(task: Callable[[pl.LazyFrame, int], T], piece: Piece) -> T:
    with piece.reading():
        return task(piece.rows, piece.first_row)


def _read(max_rows: int | None, piece: Piece) -> Iterator[Batch]:
    with piece.reading():
        if max_rows is None:
            yield Batch(piece.rows.collect(), piece.first_row)
        else:
            yield from batches(piece.rows, max_rows, piece.first_row)


def _on_whole(step: Callable[[Batch], T], piece: Piece) -> T:
    [batch] = _read(None, piece)
    return step(batch)


def _checksum(names: Sequence[str], rows: pl.LazyFrame, first_row: int) -> int:
    return checksum(rows.select(map(col, names)))


def _count(keys: Mapping[str, str], rows: pl.LazyFrame, first_row: int) -> pl.DataFrame:
    size = pl.len().cast(pl.Int64).alias(SIZE)
    if not keys:
        return rows.select(size).collect(engine="streaming")
    grouped = rows.group_by(col(name).alias(key) for key, name in keys.items())
    return grouped.agg(size).collect(engine="streaming")


def _split(
    read: Callable[[Piece], Iterator[Batch]],
    keys: Mapping[str, str],
    groups: pl.DataFrame,
    count: int,
    piece: Piece,
) -> Iterator[list[pl.DataFrame]]:
    """Give the numbered rows of each partition, batch after batch."""
    for rows, first_row, _ in read(piece):
        numbers = pl.int_range(first_row, first_row + rows.height, eager=True)
        rows = rows.hstack([numbers.alias(_NUMBER)])
        if count == 1:
            yield [rows]
            continue
        own = pl.DataFrame([rows[name].alias(key) for key, name in keys.items()])
        found = own.join(groups, list(keys), "left", nulls_equal=True, maintain_order="left")
        if found[_PARTITION].has_nulls():
            raise source_changed()
        members = dict(zip(*found.with_row_index().group_by(_PARTITION).agg("index"), strict=True))
        yield [rows[members[i]] if i in members else rows.clear() for i in range(count)]


def _on_chunks(step: Callable[[Batch], T], partition: int, chunks: Iterable[pl.DataFrame]) -> T:
    rows = pl.concat(chunks)
    numbers = rows.drop_in_place(_NUMBER)
    return step(Batch(rows, row_numbers=numbers))
