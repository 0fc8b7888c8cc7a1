"""Laying out each group's bins from a sample, and counting values into them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polars_outliers.base.jit import Bytes, Floats, Indices, Ints, Mask
from polars_outliers.quantiles import bins, ranks, select
from polars_outliers.sources.blocks import NO_CODES, read_only
from polars_outliers.sources.grouping import Groups

# A group has a bin for about this many rows. Finer bins leave the cache, and coarser ones leave
# more values to read again.
_ROWS_PER_BIN = 6
_FEWEST_BITS, _MOST_BITS = 5, 8
# Each quartile of a sample, and a rank a little further: if both have one value, it is common.
_SIXTEENTHS, _FURTHER = np.array([4, 5, 8, 9, 12, 13]), np.array([0, 1, 0, 1, 0, 1])
_NO_COUNTER = bins.Counter(np.empty(0, np.uint8), False, NO_CODES)


class Sample(NamedTuple):
    """Some values and their groups."""

    values: Floats
    groups: Groups


@dataclass
class Counts:
    """Each slot's count, to which every mention in `wrapped` adds 256."""

    table: bins.Table
    wrapped: Indices


@dataclass(frozen=True)
class Grid:
    """The bins of every group, as `bins.Layout` describes them."""

    layout: bins.Layout

    @classmethod
    def of(cls, sample: Sample, sizes: Ints, *, log: bool, slots: int, most_tied: float) -> "Grid":
        """Lay out about `slots` bins at most. Pin a quartile that `most_tied` rows may tie with."""
        affordable = min(int(sizes.sum()) // _ROWS_PER_BIN, slots) // len(sizes)
        shift = min(max(affordable.bit_length() - 1, _FEWEST_BITS), _MOST_BITS)
        quartiles, tied = _survey(sample, log)
        tied[1:] &= ~(tied[:-1] & (quartiles[1:] == quartiles[:-1]))
        low, _, high = quartiles.view(np.int64).astype(np.float64) if log else quartiles
        lines = np.empty((len(sizes), 2))
        with np.errstate(all="ignore"):
            lines[:, 0], lines[:, 1] = low / 2 + high / 2, 1 / (high - low)
        # Without a usable spread, any scale keeps the order.
        lines[~(np.isfinite(lines[:, 1]) & (lines[:, 1] > 0)), 1] = 2.0**-52 if log else 1
        return cls(bins.Layout(shift, log, lines.ravel(), quartiles[tied @ sizes > most_tied]))

    @property
    def shift(self) -> int:
        return self.layout.shift

    @property
    def pins(self) -> Floats:
        return self.layout.pins

    @property
    def groups(self) -> int:
        return len(self.layout.lines) // 2

    @property
    def slots(self) -> int:
        return self.groups << self.shift

    def encode(self, pieces: Iterable[tuple[Floats, Indices]], out: Bytes) -> None:
        """Give the bins of values that come in pieces, each with its codes."""
        self._encode(pieces, out, _NO_COUNTER)

    def count(self, pieces: Iterable[tuple[Floats, Indices]], out: Bytes) -> Counts:
        """Do as `encode`, and count each slot."""
        copied = self.slots <= bins.COPY_SLOTS
        table = np.zeros(bins.COPIES * bins.COPY_SLOTS if copied else self.slots, np.uint8)
        counter = bins.Counter(table, copied, np.empty(len(out) // 256, np.uint32))
        wrapped = counter.wrapped[: self._encode(pieces, out, counter)]
        if copied:
            copies = table.reshape(bins.COPIES, -1)[:, : self.slots]
            return Counts(copies.sum(0, np.uint32), wrapped % bins.COPY_SLOTS)
        return Counts(table, wrapped)

    def _encode(
        self, pieces: Iterable[tuple[Floats, Indices]], out: Bytes, counter: bins.Counter
    ) -> int:
        tiles, done, wraps = bins.Tiles.new(), 0, 0
        for values, codes in pieces:
            rest = bins.Counter(counter.counts, counter.copied, counter.wrapped[wraps:])
            wraps += bins.encode(read_only(values), codes, self.layout, tiles, out[done:], rest)
            done += len(values)
        return wraps

    def bins_of(self, values: Floats) -> Bytes:
        """Give the bin of one value for each group."""
        out = np.empty(self.groups, np.uint8)
        self.encode([(values, self._codes)], out)
        return out

    def slots_of(self, values: Floats) -> Indices:
        """Give the slot of one value for each group."""
        return self._codes << np.uint32(self.shift) | self.bins_of(values)

    def pick(self, own: Bytes, codes: Indices, wanted: Mask, most: int) -> tuple[Indices, Indices]:
        """Give the rows, `most` at most, whose bins are in wanted slots, and those slots."""
        rows, slots = np.empty(most + 1, np.uint32), np.empty(most + 1, np.uint32)
        if len(codes):
            size = bins.pick(own, codes, self.shift, wanted.view(np.uint8), rows, slots)
        else:
            padded = np.concatenate(([True], wanted, [True]))
            gaps = np.flatnonzero(padded[1:] != padded[:-1]).reshape(-1, 2)
            gaps[:, 1] -= 1
            size = bins.pick_alone(own, gaps, wanted, rows, slots)
        return rows[:size], slots[:size]

    @cached_property
    def _codes(self) -> Indices:
        return np.arange(self.groups, dtype=np.uint32)


def _survey(sample: Sample, log: bool) -> tuple[Floats, Mask]:
    """Give each group's three quartiles, and whether many values tie with each."""
    groups, values = sample.groups, np.empty(len(sample.values))
    groups.arrange(
        np.where(sample.values > 0, sample.values, np.nan) if log else sample.values, values
    )
    counts = np.empty(len(groups.sizes), np.int64)
    select.compact(values, groups.starts, counts)
    used = np.flatnonzero(counts).astype(np.uint32)
    n = counts[used, None]
    wanted = np.minimum(n * _SIXTEENTHS // 16 + _FURTHER, n - 1)
    selected = np.empty(wanted.shape)
    ranks.select_ranks(
        values, groups.starts, counts, np.repeat(used, 6), wanted.ravel(), selected.ravel()
    )
    # A pin must be a value that can be ranked, even where there is no sample.
    quartiles, tied = np.ones((3, len(counts))), np.zeros((3, len(counts)), np.bool_)
    quartiles[:, used] = selected[:, ::2].T
    tied[:, used] = (selected[:, ::2] == selected[:, 1::2]).T
    return quartiles, tied
