"""The values that are ranked: a column, its distances from centres, or what lies in some bins."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polars_outliers.base.jit import Bytes, Floats, Indices, Mask
from polars_outliers.quantiles import bins, transforms
from polars_outliers.quantiles.grid import Grid
from polars_outliers.sources import group
from polars_outliers.sources.blocks import BLOCK_ROWS, Block, read_only, spans

# Values that must be converted first are taken in pieces that stay in cache.
_PIECE_ROWS = 1 << 16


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

    def values(self, rows: Block) -> Floats:
        """Give all values of some `rows`."""
        values = rows.values(self.column)
        return self.distances.of(values, rows.codes) if self.distances else values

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
    """A population on a grid. In memory, `kept` holds each row's bin once it was encoded."""

    population: Population
    grid: Grid
    kept: Bytes | None = None

    def encode(self, rows: Block) -> Bytes:
        """Give the bins of some rows of the population, from their values."""
        out = np.empty(rows.size, np.uint8) if self.kept is None else self.kept[rows.span]
        free = not (self.population.distances or len(self.grid.pins))
        free = free and rows.is_floats(self.population.column)
        for span in spans(rows.size, max(rows.size, 1) if free else _PIECE_ROWS):
            part = rows.part(span)
            self.grid.encode(self.population.values(part), part.codes, out[span])
        return out

    def pick(self, rows: Block, wanted: Mask, own: Bytes | None = None) -> Iterator[Picked]:
        """Read again the values in wanted slots, for piece after piece. `own` are their bins."""
        if own is None:
            own = self.encode(rows) if self.kept is None else self.kept[rows.span]
        found, slots = np.empty((2, min(rows.size, BLOCK_ROWS)), np.uint32)
        for span in spans(rows.size):
            size = bins.pick(own[span], rows.codes[span], self.grid.shift, wanted, found, slots)
            which = found[:size] + np.uint32(span.start)
            yield Picked(which, self.population.take(rows, which), slots[:size].copy())


@dataclass(frozen=True)
class Subset:
    """The rows in `wanted` slots, in new groups: `codes` has the group of each such slot."""

    binned: Binned
    wanted: Mask
    codes: Indices

    def of(self, block: Block) -> Block:
        """Give a block's share, which holds the parent population's values."""
        parent = self.binned.population
        picked = list(self.binned.pick(parent.rows(block), self.wanted))
        values = np.concatenate([np.empty(0), *(piece.values for piece in picked)])
        slots = np.concatenate([np.empty(0, np.uint32), *(piece.slots for piece in picked)])
        group.renumber(slots, self.codes)
        return Block({parent.column: values}, slice(0, len(values)), slots, block.first)
