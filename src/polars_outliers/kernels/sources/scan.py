"""A source that reads lazy frames anew for each pass, and notices if they change."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, TypeVar

import numpy as np
import polars as pl

from polars_outliers.base.columns import PREFIX, col
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.unstable import collect_batches
from polars_outliers.kernels.jit import Ints
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import BLOCK_ROWS, NO_CODES, Block, InMemory, chained
from polars_outliers.kernels.sources.digest import digest
from polars_outliers.kernels.sources.grouping import MOST_ROWS, Groups
from polars_outliers.kernels.sources.keys import KeyIndex

T = TypeVar("T")

CODE = f"{PREFIX}code"
SIZE = f"{PREFIX}size"


class Parts(Protocol):
    """A table in consecutive parts, wherever they are read."""

    @property
    def count(self) -> int:
        """How many parts there are."""

    def map(self, task: Callable[[pl.LazyFrame, int], T]) -> list[T]:
        """Run a task on each part and the number of its first row."""


def changed() -> OutlierError:
    """Give the error for a source that didn't stay the same."""
    return OutlierError(
        "the data changed between two passes over it: wait until it is written, or sink a "
        "query whose result varies to a file first"
    )


def count_groups(parts: Parts, keys: Mapping[str, str]) -> pl.DataFrame:
    """Give each group's keys and size. A group's position here is its code."""
    try:
        counts = pl.concat(parts.map(partial(_count, keys)))
    except pl.exceptions.ComputeError as error:
        if "maximum length" not in str(error):
            raise
        raise OutlierError(
            f"Polars counts up to {MOST_ROWS:,} rows, and this table has more: install "
            "'polars[rt64]', or fit on a part of the table and apply that model to the rest"
        ) from None
    if not keys:
        return counts.sum()
    return counts.group_by(list(keys)).agg(pl.col(SIZE).sum()).sort(list(keys))


def _count(keys: Mapping[str, str], frame: pl.LazyFrame, first: int) -> pl.DataFrame:
    size = pl.len().cast(pl.Int64).alias(SIZE)
    if not keys:
        return frame.select(size).collect(engine="streaming")
    grouped = frame.group_by(col(name).alias(key) for key, name in keys.items())
    return grouped.agg(size).collect(engine="streaming")


def fingerprint(parts: Parts, names: Sequence[str]) -> int:
    """Give a checksum of some columns' rows, in a pass of its own."""
    return sum(parts.map(partial(_fingerprint, names))) % 2**64


def _fingerprint(names: Sequence[str], frame: pl.LazyFrame, first: int) -> int:
    total = frame.select(pl.struct(map(col, names)).hash().sum())
    return int(total.collect(engine="streaming").item())


@dataclass(frozen=True)
class Reader:
    """Reads a part in batches, with each row's code. If `only`, just the rows of the one group.

    If `whole`, a part is read before its batches are worked on, so that one thread runs at a time.
    """

    keys: Mapping[str, str]
    groups: pl.DataFrame
    room: int
    whole: bool
    only: bool = False

    def batches(self, frame: pl.LazyFrame, first: int, names: Sequence[str]) -> Iterator[InMemory]:
        keys = {key: col(name) for key, name in self.keys.items()}
        frame = frame.select(*map(col, names), **keys)
        index = KeyIndex([self.groups[key] for key in keys]) if keys else None
        # Polars reads ahead by a few batches, so each takes a small part of the room.
        block = int(np.clip(self.room // (16 * (len(names) + 1)), 1024, BLOCK_ROWS))
        blocks = int(np.clip(self.room // (16 * (len(names) + 1) * block), 1, pool.size()))
        if self.whole:
            batches = frame.collect().iter_slices(block)
        else:
            batches = collect_batches(frame, block * blocks)
        for batch in batches:
            codes = index.codes([batch[key] for key in keys]) if index else NO_CODES
            if codes.max(initial=0) >= self.groups.height:
                if not self.only:
                    raise changed()
                batch = batch.filter(codes < self.groups.height)
            columns = {name: batch[name] for name in names}
            codes = codes if self.groups.height > 1 else NO_CODES
            yield InMemory(columns, batch.height, codes, first, block)
            first += batch.height

    def check_sizes(self, sizes: Ints) -> None:
        """Refuse a pass that found other groups than were counted."""
        if not np.array_equal(sizes, self.groups[SIZE]):
            raise changed()

    def sizes(self, batch: InMemory) -> Ints:
        """Count each group's rows in a batch."""
        if len(batch.codes):
            return Groups.of_codes(batch.codes, self.groups.height).sizes
        return np.array([batch.size])


@dataclass
class Scan:
    """A source over parts. Its first pass notes a checksum of every column in `names`."""

    parts: Parts
    reader: Reader
    names: Sequence[str]
    digests: dict[str, int] = field(default_factory=dict)

    def head(self, names: Sequence[str], step: Callable[[Block], T], rows: int) -> list[T]:
        """Run a step on the blocks of about so many rows, from the start of each part."""
        each = -(-rows // self.parts.count)
        return chained(self.parts.map(partial(_head, self.reader, names, step, each)))

    def fold(
        self, names: Sequence[str], step: Callable[[Block], T], merge: Callable[[list[T]], T]
    ) -> T:
        read = list(names if self.digests else self.names)
        results = self.parts.map(partial(_fold_part, self.reader, read, step, merge))
        self.reader.check_sizes(np.sum([sizes for _, _, sizes in results], axis=0))
        for name in read:
            total = sum(digests[name] for _, digests, _ in results) % 2**64
            if self.digests.setdefault(name, total) != total:
                raise changed()
        return merge([found for some, _, _ in results for found in some])


def _head(
    reader: Reader,
    names: Sequence[str],
    step: Callable[[Block], T],
    rows: int,
    frame: pl.LazyFrame,
    first: int,
) -> list[T]:
    return chained([batch.each(step) for batch in reader.batches(frame.head(rows), first, names)])


def _fold_part(
    reader: Reader,
    names: Sequence[str],
    step: Callable[[Block], T],
    merge: Callable[[list[T]], T],
    frame: pl.LazyFrame,
    first: int,
) -> tuple[list[T], Counter[str], Ints]:
    found: list[T] = []
    digests: Counter[str] = Counter()
    sizes = np.zeros(reader.groups.height, np.int64)

    def checked(block: Block) -> tuple[T, dict[str, int]]:
        values = {name: block.values(name) for name in names}
        sums = {name: int(digest(each, block.codes)) for name, each in values.items()}
        return step(Block(values, slice(0, block.size), block.codes, block.first)), sums

    for batch in reader.batches(frame, first, names):
        for result, sums in batch.each(checked):
            found.append(result)
            digests.update(sums)
        found = [merge(found)]
        sizes += reader.sizes(batch)
    return found, digests, sizes
