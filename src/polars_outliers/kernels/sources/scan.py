"""A source that reads lazy frames anew for each pass, and notices if they change."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl

from polars_outliers.base.batches import SIZE, Batches, source_changed
from polars_outliers.base.columns import PREFIX, col
from polars_outliers.base.unstable import collect_batches
from polars_outliers.kernels.jit import Ints
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import BLOCK_ROWS, NO_CODES, Block, InMemory, chained
from polars_outliers.kernels.sources.grouping import Groups
from polars_outliers.kernels.sources.keys import KeyIndex
from polars_outliers.kernels.sources.values import digest

T = TypeVar("T")

CODE = f"{PREFIX}code"


@dataclass(frozen=True)
class Reader:
    """Reads a piece in batches, with each row's code: its group's position in `groups`.

    If `only`, just the rows of the one group. If `whole`, a piece is read before its batches are
    worked on, so that one thread runs at a time.
    """

    keys: Mapping[str, str]
    groups: pl.DataFrame
    max_values: int
    whole: bool
    only: bool = False

    def batches(self, frame: pl.LazyFrame, first: int, names: Sequence[str]) -> Iterator[InMemory]:
        keys = {key: col(name) for key, name in self.keys.items()}
        frame = frame.select(*map(col, names), **keys)
        index = KeyIndex([self.groups[key] for key in keys]) if keys else None
        # Polars reads ahead by a few batches, so each takes a small part of the budget.
        block = int(np.clip(self.max_values // (16 * (len(names) + 1)), 1024, BLOCK_ROWS))
        blocks = int(np.clip(self.max_values // (16 * (len(names) + 1) * block), 1, pool.size()))
        if self.whole:
            batches = frame.collect().iter_slices(block)
        else:
            batches = collect_batches(frame, block * blocks)
        for batch in batches:
            codes = index.codes([batch[key] for key in keys]) if index else NO_CODES
            if codes.max(initial=0) >= self.groups.height:
                if not self.only:
                    raise source_changed()
                batch = batch.filter(codes < self.groups.height)
            columns = {name: batch[name] for name in names}
            codes = codes if self.groups.height > 1 else NO_CODES
            yield InMemory(columns, batch.height, codes, first, block)
            first += batch.height

    def check_sizes(self, sizes: Ints) -> None:
        """Refuse a pass that found other groups than were counted."""
        if not np.array_equal(sizes, self.groups[SIZE]):
            raise source_changed()

    def sizes(self, batch: InMemory) -> Ints:
        """Count each group's rows in a batch."""
        if len(batch.codes):
            return Groups.of_codes(batch.codes, self.groups.height).sizes
        return np.array([batch.size])


@dataclass
class ScanSource:
    """A source over a table. Its first pass notes a checksum of every column in `names`."""

    table: Batches
    reader: Reader
    names: Sequence[str]
    digests: dict[str, int] = field(default_factory=dict)

    def head(self, names: Sequence[str], step: Callable[[Block], T], rows: int) -> list[T]:
        """Run a step on the blocks of about so many rows, from the start of each piece."""
        each = -(-rows // len(self.table.pieces))
        return chained(self.table.map_pieces(partial(_head, self.reader, names, step, each)))

    def fold(
        self, names: Sequence[str], step: Callable[[Block], T], merge: Callable[[list[T]], T]
    ) -> T:
        read = list(names if self.digests else self.names)
        results = self.table.map_pieces(partial(_fold_piece, self.reader, read, step, merge))
        self.reader.check_sizes(np.sum([sizes for _, _, sizes in results], axis=0))
        for name in read:
            total = sum(digests[name] for _, digests, _ in results) % 2**64
            if self.digests.setdefault(name, total) != total:
                raise source_changed()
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


def _fold_piece(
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
