"""A scan on one machine, split through a temporary file."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, TypeVar

import numpy as np
import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.kernels.jit import Floats, Ints
from polars_outliers.kernels.sources.blocks import (
    BLOCK_ROWS,
    NO_CODES,
    Block,
    InMemory,
    batches,
    offsets,
)
from polars_outliers.kernels.sources.partitions import Splitter
from polars_outliers.kernels.sources.scan import changed

T = TypeVar("T")


@dataclass(frozen=True)
class LocalStore:
    """One lazy frame."""

    frame: pl.LazyFrame
    small_parts = False
    count = 1

    def map(self, task: Callable[[pl.LazyFrame, int], T]) -> list[T]:
        return [task(self.frame, 0)]

    @contextmanager
    def split(self, splitter: Splitter) -> Iterator["_Spill"]:
        # The file has no name, so the system frees it even if this process is killed.
        with tempfile.TemporaryFile() as file:
            sizes = [[0] * (splitter.small + len(splitter.giants))]
            for pieces in splitter.split(self.frame, 0):
                sizes.append([piece.shape[1] for piece in pieces])
                try:
                    file.writelines(np.ascontiguousarray(piece).data for piece in pieces)
                    file.flush()
                except OSError as error:
                    raise OutlierError(
                        f"can't write to {tempfile.gettempdir()}: {error.strerror}. Make room "
                        "there, or name another folder in TMPDIR"
                    ) from None
            table = np.array(sizes)
            yield _Spill(file, splitter, table, offsets(table.ravel())[:-1].reshape(table.shape))


@dataclass(frozen=True)
class _Spill:
    """Pieces in a file. `sizes` and `starts` count rows, for each batch and partition."""

    file: IO[bytes]
    splitter: Splitter
    sizes: Ints
    starts: Ints

    def map_small(self, task: Callable[[pl.DataFrame], T]) -> list[T]:
        everything = slice(len(self.sizes))
        return [
            task(self.splitter.frame(self.read(partition, everything)))
            for partition in range(self.splitter.small)
        ]

    def giant(self, index: int) -> "_Giant":
        partition = self.splitter.small + index
        expected = self.splitter.reader.groups.row(self.splitter.giants[index])[-1]
        if self.sizes[:, partition].sum() != expected:
            raise changed()
        return _Giant(self, partition)

    def read(self, partition: int, run: slice) -> Floats:
        width, sizes = len(self.splitter.names) + 1, self.sizes[run, partition]
        data, done = np.empty((width, sizes.sum())), 0
        for start, size in zip(self.starts[run, partition].tolist(), sizes.tolist(), strict=True):
            if size:
                self.file.seek(8 * width * start)
                piece = np.frombuffer(self.file.read(8 * width * size))
                data[:, done : done + size] = piece.reshape(width, size)
                done += size
        return data


@dataclass(frozen=True)
class _Giant:
    """A source over the pieces of one group."""

    spill: _Spill
    partition: int

    def fold(
        self, names: Sequence[str], step: Callable[[Block], T], merge: Callable[[list[T]], T]
    ) -> T:
        splitter, starts = self.spill.splitter, offsets(self.spill.sizes[:, self.partition])
        rows = int(np.clip(splitter.reader.room // (8 * len(splitter.names)), 4096, BLOCK_ROWS))
        found: list[T] = []
        for run in batches(starts, rows):
            data = self.spill.read(self.partition, run)
            columns = dict(zip(splitter.names, data, strict=False))
            batch = InMemory(columns, data.shape[1], NO_CODES, int(starts[run.start]), rows // 4)
            found = [merge([*found, *batch.each(step)])]
        return found[0]
