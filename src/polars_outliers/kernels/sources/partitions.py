"""Splitting rows by group into partitions that each fit in memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
import polars as pl

from polars_outliers.kernels.jit import Floats, Indices, Ints
from polars_outliers.kernels.sources.blocks import Source
from polars_outliers.kernels.sources.grouping import Groups
from polars_outliers.kernels.sources.scan import CODE, Parts, Reader

T = TypeVar("T")


@dataclass(frozen=True)
class Splitter:
    """Sends each group to a partition: the first `small` hold whole groups, the rest a giant each.

    A piece of a partition has a row for each of `names`, and the codes last.
    """

    reader: Reader
    names: Sequence[str]
    partition_of: Indices
    small: int
    giants: list[int]

    @classmethod
    def plan(cls, reader: Reader, names: Sequence[str], sizes: Ints, rows: int) -> "Splitter":
        """Fill partitions of up to this many rows."""
        giant = sizes > rows
        ends = np.cumsum(np.where(giant, 0, sizes))
        partition_of, start, small = np.empty(len(sizes), np.uint32), 0, 0
        while (done := ends[start - 1] if start else 0) < ends[-1]:
            stop = int(np.searchsorted(ends, done + rows, side="right"))
            partition_of[start:stop], start, small = small, stop, small + 1
        partition_of[giant] = small + np.arange(giant.sum())
        return cls(reader, names, partition_of, small, np.flatnonzero(giant).tolist())

    def split(self, frame: pl.LazyFrame, first: int) -> Iterator[list[Floats]]:
        """Give a piece of every partition for each batch. Rows keep their order."""
        for batch in self.reader.batches(frame, first, self.names):
            codes = batch.codes if len(batch.codes) else np.zeros(batch.size, np.uint32)
            groups = Groups.of_codes(self.partition_of[codes], self.small + len(self.giants))
            data = np.empty((len(self.names) + 1, batch.size))
            for column, row in zip([*map(batch.columns.get, self.names), codes], data, strict=True):
                groups.arrange(column, row)  # type: ignore[arg-type]
            yield np.split(data, groups.starts[1:-1], axis=1)

    def frame(self, data: Floats) -> pl.DataFrame:
        """Show a whole partition as a frame, without copying its values."""
        columns = [pl.Series(name, row) for name, row in zip(self.names, data, strict=False)]
        return pl.DataFrame([*columns, pl.Series(CODE, data[-1].astype(np.uint32))])


class Partitions(Protocol):
    """Rows after the split."""

    def map_small(self, task: Callable[[pl.DataFrame], T]) -> list[T]:
        """Run a task on each partition of whole groups."""

    def giant(self, index: int) -> Source:
        """Give the rows of the group `giants[index]`."""


class Store(Parts, Protocol):
    """A table in parts that can also be split by group: on one machine, or on a cluster."""

    @property
    def small_parts(self) -> bool:
        """Whether each part fits in memory."""

    def split(self, splitter: Splitter) -> AbstractContextManager[Partitions]:
        """Split the rows, and clear them away afterwards."""
