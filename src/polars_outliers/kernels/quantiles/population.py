"""The values that are ranked: a column, its distances from centres, or what lies in some bins."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polars_outliers.kernels.jit import Bytes, Floats, Indices, Mask
from polars_outliers.kernels.quantiles import transforms
from polars_outliers.kernels.quantiles.grid import Counts, Grid
from polars_outliers.kernels.sources import group
from polars_outliers.kernels.sources.blocks import Block, pieces, read_only
from polars_outliers.kernels.sources.stored import Stored, stored


class Distances(NamedTuple):
    """From each group's centre, as `transforms.distances` takes them. With `log`, of logarithms."""

    centres: Floats
    log: bool

    def of(self, values: Floats, codes: Indices) -> Floats:
        out = np.empty(len(values))
        if self.log:
            transforms.logarithms(read_only(values), out)
        transforms.distances(read_only(out if self.log else values), codes, self.centres, out)
        return read_only(out)


@dataclass(frozen=True)
class Population:
    """A column's values, or those in a `subset` of its rows, or the `distances` of either."""

    column: str
    subset: "Subset | None" = None
    distances: Distances | None = None

    def rows(self, block: Block) -> Block:
        """Give the rows that belong, with the codes of their groups."""
        return self.subset.of(block) if self.subset else block

    def pieces(self, rows: Block) -> Iterator[tuple[Floats, Indices]]:
        """Give all values of some `rows` with their codes, a block at a time."""
        for span in pieces(rows.columns[self.column], rows.span):
            part = rows.part(span)
            values = part.values(self.column)
            yield self.distances.of(values, part.codes) if self.distances else values, part.codes

    def stored(self, rows: Block) -> Iterator[Stored]:
        """Give those values without a copy, where that can be done."""
        if self.distances:
            return (Stored.of(values) for values, _ in self.pieces(rows))
        return stored(rows.columns[self.column], rows.span)

    def take(self, rows: Block, which: Indices) -> Floats:
        """Give a few values of some `rows`."""
        values = rows.sample(self.column, which)
        return self.distances.of(values, rows.codes_at(which)) if self.distances else values


class Picked(NamedTuple):
    """Values that were picked by their slots."""

    rows: Indices
    values: Floats
    slots: Indices


@dataclass(frozen=True)
class Binned:
    """A population on a grid. In memory, `kept` holds each row's bin once it is counted."""

    population: Population
    grid: Grid
    kept: Bytes | None = None

    def count(self, rows: Block) -> tuple[Bytes, Counts]:
        """Give the bins of some rows of the population, and each slot's count."""
        own = np.empty(rows.size, np.uint8) if self.kept is None else self.kept[rows.span]
        return own, self.grid.count(self.population.stored(rows), rows.codes, own)

    def bins_of(self, rows: Block) -> Bytes:
        """Give the bins of some rows that were counted before."""
        if self.kept is not None:
            return self.kept[rows.span]
        own = np.empty(rows.size, np.uint8)
        self.grid.encode(self.population.stored(rows), rows.codes, own)
        return own

    def pick(self, rows: Block, own: Bytes, wanted: Mask, most: int | None = None) -> Picked:
        """Read again the values whose bins, `own`, are in wanted slots: `most` at most."""
        which, slots = self.grid.pick(own, rows.codes, wanted, rows.size if most is None else most)
        return Picked(which, self.population.take(rows, which), slots)


@dataclass(frozen=True)
class Subset:
    """The `size` rows in `wanted` slots, in new groups: `codes` has the group of each such slot."""

    binned: Binned
    wanted: Mask
    codes: Indices
    size: int

    def of(self, block: Block) -> Block:
        """Give a block's share, which holds the parent population's values."""
        binned = self.binned
        rows = binned.population.rows(block)
        # Values that are read anew may have changed, which shows only when the pass ends.
        most = None if binned.kept is None else min(self.size, rows.size)
        _, values, slots = binned.pick(rows, binned.bins_of(rows), self.wanted, most)
        group.renumber(slots, self.codes)
        codes = slots.copy() if most is None else slots
        return Block({binned.population.column: values}, slice(0, len(values)), codes, block.first)
