"""Splitting the values of a fit by group, into partitions that each fit in memory.

They travel as chunks: arrays of floats with a row for each column, and the groups' codes last. A
fit has many thousands of those, and a frame for each would take longer than the values do.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl

from polars_outliers.base.batches import SIZE, Piece, source_changed
from polars_outliers.kernels.jit import Floats, Indices
from polars_outliers.kernels.sources.blocks import BLOCK_ROWS, NO_CODES, Block, InMemory
from polars_outliers.kernels.sources.grouping import Groups
from polars_outliers.kernels.sources.scan import CODE, Reader

T = TypeVar("T")


@dataclass(frozen=True)
class Splitter:
    """Sends the columns `names` of each group to one of `count` partitions."""

    reader: Reader
    names: Sequence[str]
    partition_of: Indices
    count: int

    def split(self, piece: Piece) -> Iterator[list[Floats]]:
        """Give a chunk of every partition for each batch. Rows keep their order."""
        with piece.reading():
            for batch in self.reader.batches(piece.rows, piece.first_row, self.names):
                codes = batch.codes if len(batch.codes) else np.zeros(batch.size, np.uint32)
                groups = Groups.of_codes(self.partition_of[codes], self.count)
                columns = [*(batch.columns[name] for name in self.names), codes]
                data = np.empty((len(columns), batch.size))
                for column, row in zip(columns, data, strict=True):
                    groups.arrange(column, row)
                yield [chunk.copy() for chunk in np.split(data, groups.starts[1:-1], axis=1)]

    def frame(self, partition: int, chunks: Iterable[Floats]) -> pl.DataFrame:
        """Gather a whole partition, holding each value only once."""
        rows = self.reader.groups[SIZE].to_numpy()[self.partition_of == partition].sum()
        data, done = np.empty((len(self.names) + 1, rows)), 0
        for chunk in _exactly(rows, chunks):
            data[:, done : (done := done + chunk.shape[1])] = chunk
        columns = [pl.Series(name, row) for name, row in zip(self.names, data, strict=False)]
        return pl.DataFrame([*columns, pl.Series(CODE, data[-1].astype(np.uint32))])


@dataclass(frozen=True)
class ChunkSource:
    """A source over the chunks of one group, which has so many `rows`."""

    splitter: Splitter
    chunks: Iterable[Floats]
    rows: int

    def fold(
        self, names: Sequence[str], step: Callable[[Block], T], merge: Callable[[list[T]], T]
    ) -> T:
        own = self.splitter.names
        max_rows = int(np.clip(self.splitter.reader.max_values // (8 * len(own)), 4096, BLOCK_ROWS))
        found: list[T] = []
        first = 0
        for data in _joined(_exactly(self.rows, self.chunks), max_rows):
            columns = dict(zip(own, data, strict=False))
            batch = InMemory(columns, data.shape[1], NO_CODES, first, max_rows // 4)
            found = [merge([*found, *batch.each(step)])]
            first += batch.size
        return found[0]


def _exactly(rows: int, chunks: Iterable[Floats]) -> Iterator[Floats]:
    """Give the chunks, unless they have other rows than were counted."""
    for chunk in chunks:
        if (rows := rows - chunk.shape[1]) < 0:
            break
        yield chunk
    if rows:
        raise source_changed()


def _joined(chunks: Iterable[Floats], min_rows: int) -> Iterator[Floats]:
    run, rows = [], 0
    for chunk in chunks:
        run.append(chunk)
        if (rows := rows + chunk.shape[1]) >= min_rows:
            yield np.hstack(run)
            run, rows = [], 0
    if rows:
        yield np.hstack(run)
