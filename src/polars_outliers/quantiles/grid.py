"""Where each group's bins lie, as set from a sample."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_outliers.base.jit import Bytes, Floats, Indices, Ints, Mask
from polars_outliers.quantiles import bins, ranks, select
from polars_outliers.sources.blocks import NO_CODES, read_only
from polars_outliers.sources.grouping import Groups

# The bins reach this many IQRs beyond a sample's quartiles: past the usual fences, even if a small
# sample understates the IQR. Values further out share the two outer bins.
_REACH = 2.25
# A group has a bin for about this many rows. Finer bins leave the cache, and coarser ones leave
# more values to read again.
_ROWS_PER_BIN = 6
_FEWEST_BITS, _MOST_BITS = 5, 8
# Each quartile of a sample, and a rank a little further: if both have one value, it is common.
_SIXTEENTHS, _FURTHER = np.array([4, 5, 8, 9, 12, 13]), np.array([0, 1, 0, 1, 0, 1])


@dataclass(frozen=True)
class Sample:
    """Some values and their groups."""

    values: Floats
    groups: Groups


@dataclass(frozen=True)
class Grid:
    """Each group's `1 << shift` bins, which `lines` sets evenly apart.

    Each row of `pins` gives one value of every group a bin to itself. A rank that falls there is
    known without reading a value again, however many are tied.
    """

    shift: int
    log: bool
    lines: Floats
    pins: Floats

    @classmethod
    def of(cls, sample: Sample, sizes: Ints, *, log: bool, slots: int, most_tied: float) -> "Grid":
        """Lay out about `slots` bins at most. Pin a quartile that `most_tied` rows may tie with."""
        affordable = min(int(sizes.sum()) // _ROWS_PER_BIN, slots) // len(sizes)
        shift = min(max(affordable.bit_length() - 1, _FEWEST_BITS), _MOST_BITS)
        quartiles, tied = _survey(sample, log)
        tied[1:] &= ~(tied[:-1] & (quartiles[1:] == quartiles[:-1]))
        pins = quartiles[tied @ sizes > most_tied]
        low, _, high = quartiles.view(np.int64).astype(np.float64) if log else quartiles
        ranked = (1 << shift) - bins.FIRST - 1 - 2 * len(pins)
        lines = np.empty((len(sizes), 2))
        with np.errstate(all="ignore"):
            width = (high - low) * ((1 + 2 * _REACH) / ranked)
            lines[:, 0] = low - _REACH * (high - low) - bins.FIRST * width
            lines[:, 1] = 1 / width
        # Without a usable spread, a group's values share one bin.
        lines[~np.isfinite(lines[:, 0] + lines[:, 1])] = 0
        return cls(shift, log, lines, pins)

    @property
    def groups(self) -> int:
        return len(self.lines)

    @property
    def slots(self) -> int:
        return self.groups << self.shift

    def encode(self, values: Floats, codes: Indices, out: Bytes | None = None) -> Bytes:
        """Give each value's bin."""
        out = np.empty(len(values), np.uint8) if out is None else out
        values, top = read_only(values), (1 << self.shift) - 2.0 - 2 * len(self.pins)
        bins.encode(values, codes, self.lines.ravel(), top, self.log, np.empty(bins.TILE), out)
        for pinned in self.pins:
            bins.pin(values, codes, pinned, out)
        return out

    def bins_of(self, values: Floats) -> Bytes:
        """Give the bin of one value for each group."""
        return self.encode(values, self._codes if self.groups > 1 else NO_CODES)

    def slots_of(self, values: Floats) -> Indices:
        """Give the slot of one value for each group."""
        return self._codes << np.uint32(self.shift) | self.bins_of(values)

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
