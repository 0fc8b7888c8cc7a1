"""The pass that counts bins. Where a pass is dear, it also keeps the likely bins' values.

What is counted is a *population*: a column, its distances from centres, or what lies in some bins.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from polars_outliers.kernels.jit import Bytes, Floats, Indices, Ints, Mask
from polars_outliers.kernels.quantiles import bins
from polars_outliers.kernels.quantiles.bins import Histogram, Sample, keep, locate
from polars_outliers.kernels.quantiles.passes import STANDARD_ERRORS, rank_margin
from polars_outliers.kernels.sources.blocks import Block, chained, pieces, stored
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
    """Values that were picked by their bins."""

    rows: Indices
    values: Floats
    bin_ids: Indices


@dataclass(frozen=True)
class Binned:
    """A population in a histogram. In memory, `kept` holds each row's bin once it is counted."""

    population: Population
    histogram: Histogram
    kept: Bytes | None = None

    def count(self, rows: Block) -> tuple[Bytes, bins.Table]:
        """Give the bins of some rows of the population, and each bin's count."""
        own = np.empty(rows.size, np.uint8) if self.kept is None else self.kept[rows.span]
        return own, self.histogram.count(self.population.stored(rows), rows.codes, own)

    def bins_of(self, rows: Block) -> Bytes:
        """Give the bins of some rows that were counted before."""
        if self.kept is not None:
            return self.kept[rows.span]
        own = np.empty(rows.size, np.uint8)
        self.histogram.encode(self.population.stored(rows), rows.codes, own)
        return own

    def pick(self, rows: Block, own: Bytes, wanted: Mask, most: int | None = None) -> Picked:
        """Read again the values whose bins, `own`, are wanted: `most` at most."""
        which, bin_ids = self.histogram.pick(
            own, rows.codes, wanted, rows.size if most is None else most
        )
        return Picked(which, self.population.take(rows, which), bin_ids)


@dataclass(frozen=True)
class Subset:
    """The `size` rows in `wanted` bins, in new groups: `codes` has the group of each such bin."""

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
        _, values, bin_ids = binned.pick(rows, binned.bins_of(rows), self.wanted, most)
        renumber(bin_ids, self.codes)
        codes = bin_ids.copy() if most is None else bin_ids
        return Block({binned.population.column: values}, slice(0, len(values)), codes, block.first)


@dataclass(frozen=True)
class SearchLimits:
    """What one search may hold: the values that it gathers, and a table of bins.

    In memory it keeps the rows' bins, and must be free to gather every value. Elsewhere a pass is
    dear, so the one that counts also keeps up to `max_guessed` likely values. It narrows them as it
    goes if the rows may be `shuffled`. A source's `parts` are counted apart.
    """

    max_gathered: int
    max_bins: int
    in_memory: bool = False
    max_guessed: int = 0
    shuffled: bool = False
    parts: int = 1


class Targets(NamedTuple):
    """Roughly where the wanted ranks lie: at some shares of some groups."""

    groups: Indices
    shares: Floats


@dataclass
class BinCounts:
    """The counts of some rows, and values that were kept, with their bin IDs."""

    counts: bins.Table
    rows: int
    pieces: Pieces = field(default_factory=list)


def ranked_counts(counts: bins.Table, histogram: Histogram) -> Ints:
    """Count each group's ranked values."""
    table = counts.reshape(histogram.groups, -1)
    return np.einsum("gb->g", table[:, bins.FIRST : -1]).astype(np.int64)  # type: ignore[no-any-return]


@dataclass
class BinCounter:
    """The step and the merge. `likely` marks the bins whose values are kept.

    A guess needs no proof: in the end, the counts show whether a bin was kept whole.
    """

    binned: Binned
    sizes: Ints
    targets: Targets
    limits: SearchLimits
    likely: Mask | None = None
    narrow_at: float = np.inf

    def guess(self, sample: Sample) -> None:
        """Keep what a sample makes likely, if that fits.

        If the rows may be shuffled, those seen so far are an ever larger sample.
        """
        histogram, codes = self.binned.histogram, sample.groups.codes
        own = np.empty(len(sample.values), np.uint8)
        counts = self._added([histogram.count([Stored.of(sample.values)], codes, own)])
        likely = self._likely(counts)
        if self.limits.shuffled:
            # Most is kept about halfway: half of a bin or two, and of the errors on both sides.
            sizes = self.sizes[self.targets.groups]
            expected = (
                1.5 * sizes / (1 << histogram.shift) + 0.4 * STANDARD_ERRORS * np.sqrt(sizes)
            ).sum()
            self.narrow_at = _GROWTH * len(sample.values)
        else:
            sampled = (counts * likely).reshape(histogram.groups, -1).sum(1)
            expected = self.sizes @ ((sampled + 1) / (sample.groups.sizes + 1))
        self.likely = likely if expected <= self.limits.max_guessed else None

    def step(self, block: Block) -> BinCounts:
        rows = self.binned.population.rows(block)
        own, counts = self.binned.count(rows)
        if (likely := self.likely) is None:
            return BinCounts(counts, rows.size)
        picked = self.binned.pick(rows, own, likely)
        return BinCounts(counts, rows.size, [(picked.values, picked.bin_ids.copy())])

    def merge(self, parts: list[BinCounts]) -> BinCounts:
        counts = self._added([part.counts for part in parts])
        rows, pieces = sum(p.rows for p in parts), chained([p.pieces for p in parts])
        # All parts' values meet in the end, so none may keep much more than its share.
        share = max(rows / self.sizes.sum(), 1 / self.limits.parts)
        most = self.limits.max_guessed * min(2 * share, 1)
        full = self.limits.shuffled and _size(pieces) > most
        if self.likely is not None and (rows >= self.narrow_at or full):
            self.likely = self.likely & self._likely(counts)
            self.narrow_at = min(_GROWTH * rows, rows + self.sizes.sum() / 5)
            pieces = [kept(pieces, self.likely)]
        # Too little room to spare would mean narrowing again at every block.
        if _size(pieces) > most * (0.85 if full else 1):
            self.likely, pieces = None, []
        return BinCounts(counts, rows, pieces)

    def _added(self, parts: list[bins.Table]) -> bins.Table:
        kind = parts[0].dtype if self.binned.histogram.max_rows < 2**32 else np.int64
        table: bins.Table = parts[0].astype(kind, copy=False)
        for part in parts[1:]:
            table += part
        return table

    def _likely(self, counts: bins.Table) -> Mask:
        """Mark the bins that may hold a target, if these are the counts of a random sample."""
        histogram, (groups, shares) = self.binned.histogram, self.targets
        table = counts.reshape(histogram.groups, -1)
        seen = ranked_counts(counts, histogram)[groups]
        unseen = np.maximum(1 - table.sum(1, np.int64) / np.maximum(self.sizes, 1), 0)[groups]
        reach = rank_margin(seen, shares, unseen)
        # Each run of likely bins adds 1 at its start and takes it away behind its end.
        steps = np.zeros(histogram.size, np.int32)
        for side, outermost in ((-1, bins.FIRST), (1, table.shape[1] - 2)):
            ranks = (seen * shares + side * reach).astype(np.int64)
            inside = (ranks > 0) & (ranks < seen)
            bin_ids, located = (
                (groups << histogram.shift) + outermost,
                np.empty(inside.sum(), np.uint32),
            )
            locate(counts, histogram.shift, groups[inside], ranks[inside], located)
            bin_ids[inside] = located
            np.add.at(steps, bin_ids + (side > 0), np.int32(-side))
        likely: Mask = np.cumsum(steps, dtype=np.int32) > 0
        for pinned in histogram.pins:
            likely[histogram.bin_ids_of(pinned)] = False
        return likely


def _size(pieces: Pieces) -> int:
    return sum(len(values) for values, _ in pieces)


def kept(pieces: Pieces, wanted: Mask) -> tuple[Floats, Indices]:
    """Join the values in wanted bins, and their IDs. It empties `pieces`."""
    most, size = _size(pieces), 0
    values, bin_ids = np.empty(most), np.empty(most, np.uint32)
    while pieces:
        piece, theirs = pieces.pop()
        chosen = wanted.view(np.uint8)
        size += keep(read_only(piece), theirs, chosen, values[size:], bin_ids[size:])
    values.resize(size, refcheck=False)
    bin_ids.resize(size, refcheck=False)
    return values, bin_ids
