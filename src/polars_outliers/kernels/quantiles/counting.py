"""The pass that counts bins. Where a pass is dear, it also keeps the likely bins' values.

What is counted is a *population*: a column, its distances from centres, or what lies in some bins.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from polars_outliers.kernels.jit import Bytes, Floats, Indices, Ints, Mask
from polars_outliers.kernels.quantiles import bins
from polars_outliers.kernels.quantiles.bins import Counts, Grid, Sample, keep, locate
from polars_outliers.kernels.quantiles.passes import STANDARD_ERRORS, rank_margin
from polars_outliers.kernels.sources.blocks import NO_CODES, Block, chained, pieces, stored
from polars_outliers.kernels.sources.grouping import renumber
from polars_outliers.kernels.sources.values import Stored, distances_from, logarithms, read_only

# The likely bins are narrowed each time that the rows seen have grown by this factor.
_GROWTH = 2

Pieces = list[tuple[Floats, Indices]]


class Distances(NamedTuple):
    """From each group's centre, as `distances_from` takes them. With `log`, of logarithms."""

    centres: Floats
    log: bool

    def of(self, values: Floats, codes: Indices) -> Floats:
        out = np.empty(len(values))
        if self.log:
            logarithms(read_only(values), out)
        distances_from(read_only(out if self.log else values), codes, self.centres, out)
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
        renumber(slots, self.codes)
        codes = slots.copy() if most is None else slots
        return Block({binned.population.column: values}, slice(0, len(values)), codes, block.first)


@dataclass(frozen=True)
class Budget:
    """What one search may hold: `gathered` values, and a table of `slots`.

    In memory it keeps the rows' bins, and must be free to gather every value. Elsewhere a pass is
    dear, so the one that counts also keeps up to `guessed` likely values. It narrows them as it
    goes if the rows may be `shuffled`. A source's `parts` are counted apart.
    """

    gathered: int
    slots: int
    in_memory: bool = False
    guessed: int = 0
    shuffled: bool = False
    parts: int = 1


class Targets(NamedTuple):
    """Roughly where the wanted ranks lie: at some shares of some groups."""

    groups: Indices
    shares: Floats


@dataclass
class Tally:
    """The counts of some rows, and values that were kept, with their slots."""

    counts: Counts
    rows: int
    pieces: Pieces = field(default_factory=list)


def ranked_counts(counts: bins.Table, grid: Grid) -> Ints:
    """Count each group's ranked values."""
    table = counts.reshape(grid.groups, -1)
    return np.einsum("gb->g", table[:, bins.FIRST : -1]).astype(np.int64)  # type: ignore[no-any-return]


@dataclass
class Tallier:
    """The step and the merge. `likely` marks the slots whose values are kept.

    A guess needs no proof: in the end, the counts show whether a slot was kept whole.
    """

    binned: Binned
    sizes: Ints
    targets: Targets
    budget: Budget
    likely: Mask | None = None
    narrow_at: float = np.inf

    def guess(self, sample: Sample) -> None:
        """Keep what a sample makes likely, if that fits.

        If the rows may be shuffled, those seen so far are an ever larger sample.
        """
        grid, codes = self.binned.grid, sample.groups.codes
        own = np.empty(len(sample.values), np.uint8)
        counts = self._added([grid.count([Stored.of(sample.values)], codes, own)])
        likely = self._likely(counts)
        if self.budget.shuffled:
            # Most is kept about halfway: half of a bin or two, and of the errors on both sides.
            sizes = self.sizes[self.targets.groups]
            expected = (
                1.5 * sizes / (1 << grid.shift) + 0.4 * STANDARD_ERRORS * np.sqrt(sizes)
            ).sum()
            self.narrow_at = _GROWTH * len(sample.values)
        else:
            sampled = (counts * likely).reshape(grid.groups, -1).sum(1)
            expected = self.sizes @ ((sampled + 1) / (sample.groups.sizes + 1))
        self.likely = likely if expected <= self.budget.guessed else None

    def step(self, block: Block) -> Tally:
        rows = self.binned.population.rows(block)
        own, counts = self.binned.count(rows)
        if (likely := self.likely) is None:
            return Tally(counts, rows.size)
        picked = self.binned.pick(rows, own, likely)
        return Tally(counts, rows.size, [(picked.values, picked.slots.copy())])

    def merge(self, parts: list[Tally]) -> Tally:
        counts = self._added([part.counts for part in parts])
        rows, pieces = sum(p.rows for p in parts), chained([p.pieces for p in parts])
        # All parts' values meet in the end, so none may keep much more than its share.
        share = max(rows / self.sizes.sum(), 1 / self.budget.parts)
        most = self.budget.guessed * min(2 * share, 1)
        full = self.budget.shuffled and _size(pieces) > most
        if self.likely is not None and (rows >= self.narrow_at or full):
            self.likely = self.likely & self._likely(counts)
            self.narrow_at = min(_GROWTH * rows, rows + self.sizes.sum() / 5)
            pieces = [kept(pieces, self.likely)]
        # Too little room to spare would mean narrowing again at every block.
        if _size(pieces) > most * (0.85 if full else 1):
            self.likely, pieces = None, []
        return Tally(Counts(counts, NO_CODES), rows, pieces)

    def _added(self, parts: list[Counts]) -> bins.Table:
        kind = np.uint32 if self.sizes.max() < 2**32 else np.int64
        table: bins.Table = parts[0].table.astype(kind, copy=False)
        for part in parts[1:]:
            table += part.table
        np.add.at(table, np.concatenate([part.wrapped for part in parts]), kind(256))
        return table

    def _likely(self, counts: bins.Table) -> Mask:
        """Mark the slots that may hold a target, if these are the counts of a random sample."""
        grid, (groups, shares) = self.binned.grid, self.targets
        table = counts.reshape(grid.groups, -1)
        seen = ranked_counts(counts, grid)[groups]
        unseen = np.maximum(1 - table.sum(1, np.int64) / np.maximum(self.sizes, 1), 0)[groups]
        reach = rank_margin(seen, shares, unseen)
        # Each run of likely slots adds 1 at its start and takes it away behind its end.
        steps = np.zeros(grid.slots, np.int32)
        for side, outermost in ((-1, bins.FIRST), (1, table.shape[1] - 2)):
            ranks = (seen * shares + side * reach).astype(np.int64)
            inside = (ranks > 0) & (ranks < seen)
            slots, located = (groups << grid.shift) + outermost, np.empty(inside.sum(), np.uint32)
            locate(counts, grid.shift, groups[inside], ranks[inside], located)
            slots[inside] = located
            np.add.at(steps, slots + (side > 0), np.int32(-side))
        likely: Mask = np.cumsum(steps, dtype=np.int32) > 0
        for pinned in grid.pins:
            likely[grid.slots_of(pinned)] = False
        return likely


def _size(pieces: Pieces) -> int:
    return sum(len(values) for values, _ in pieces)


def kept(pieces: Pieces, wanted: Mask) -> tuple[Floats, Indices]:
    """Join the values in wanted slots, and those slots. It empties `pieces`."""
    most, size = _size(pieces), 0
    values, slots = np.empty(most), np.empty(most, np.uint32)
    while pieces:
        piece, theirs = pieces.pop()
        chosen = wanted.view(np.uint8)
        size += keep(read_only(piece), theirs, chosen, values[size:], slots[size:])
    values.resize(size, refcheck=False)
    slots.resize(size, refcheck=False)
    return values, slots
