"""Laying out each group's bins from a sample, and counting values into them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polars_outliers.kernels.jit import Bytes, Floats, Indices, Ints, Mask
from polars_outliers.kernels.quantiles import bins, ranks, select
from polars_outliers.kernels.quantiles.slots import pick, pick_alone
from polars_outliers.kernels.sources.blocks import NO_CODES
from polars_outliers.kernels.sources.grouping import Groups
from polars_outliers.kernels.sources.stored import Stored

# A group has a bin for about this many rows. Finer bins leave the cache, and coarser ones leave
# more values to read again.
_ROWS_PER_BIN = 6
_FEWEST_BITS, _MOST_BITS = 5, 8
# A sample's quartiles, each with the values an eighth of the sample below and above it.
_EIGHTHS = np.arange(1, 8)
# Near the middle, a bin is about this many IQRs wide, over the number of bins.
_MIDDLE_WIDTH = 2.6
# A zoom reaches this far to each side, in distances to a quartile's nearer neighbour.
_ZOOM_REACH = 4
_SMALLEST, _LARGEST = np.finfo(np.float64).smallest_subnormal, np.finfo(np.float64).max


class Sample(NamedTuple):
    """Some values and their groups."""

    values: Floats
    groups: Groups


class Zooming(NamedTuple):
    """A quartile near the wanted `shares` gets a zoom if values crowd it in groups of `rows`."""

    shares: Floats
    rows: float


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
    def of(
        cls, sample: Sample, sizes: Ints, zooming: Zooming | None, *, log: bool, slots: int
    ) -> "Grid":
        """Lay out about `slots` bins at most. Without `zooming`, every quartile is pinned."""
        affordable = min(int(sizes.sum()) // _ROWS_PER_BIN, slots) // len(sizes)
        shift = min(max(affordable.bit_length() - 1, _FEWEST_BITS), _MOST_BITS)
        eighths = _survey(sample, log)
        keys = eighths.view(np.int64).astype(np.float64) if log else eighths
        quartiles, (low, _, high) = eighths[1::2], keys[1::2]
        with np.errstate(all="ignore"):
            lines = _lines(low / 2 + high / 2, 1 / (high - low), 2.0**-52 if log else 1)
            if zooming is None:
                return cls(bins.Layout(shift, log, lines, _lines(quartiles, quartiles * 0, 1), 2))
            shares, rows = zooming
            crowded = _nearer(keys) <= (high - low) * (_MIDDLE_WIDTH / 2 / (1 << shift))
            crowded[abs(shares[:, None] - [0.25, 0.5, 0.75]).min(0, initial=1) > 1 / 8] = False
            # One pin serves all quartiles that are tied with it.
            crowded[1:] &= ~(crowded[:-1] & (quartiles[1:] == quartiles[:-1]))
            chosen = crowded @ sizes > rows
            quartiles, reach = quartiles[chosen], _ZOOM_REACH * _nearer(eighths)[chosen]
            # A pin must be a value that can be ranked.
            pins = np.maximum(quartiles - reach, _SMALLEST if log else -_LARGEST)
            zoom_bins = (1 << shift) // 5 if reach[crowded[chosen]].any() else 2
            zooms = _lines(pins, zoom_bins / (quartiles + reach - pins), 1)
        return cls(bins.Layout(shift, log, lines, zooms, zoom_bins))

    @property
    def shift(self) -> int:
        return self.layout.shift

    @property
    def pins(self) -> Floats:
        return self.layout.zooms[..., 0].copy()

    @property
    def groups(self) -> int:
        return len(self.layout.lines)

    @property
    def slots(self) -> int:
        return self.groups << self.shift

    def encode(self, pieces: Iterable[Stored], codes: Indices, out: Bytes) -> None:
        """Give the bins of values that come in pieces."""
        self._encode(pieces, codes, out, np.empty(0, np.uint8), NO_CODES)

    def count(self, pieces: Iterable[Stored], codes: Indices, out: Bytes) -> Counts:
        """Do as `encode`, and count each slot."""
        table = np.zeros(bins.COPIES * bins.COPY_SLOTS if self._copied else self.slots, np.uint8)
        wrapped = np.empty(len(out) // 256, np.uint32)
        wrapped = wrapped[: self._encode(pieces, codes, out, table, wrapped)]
        if self._copied:
            copies = table.reshape(bins.COPIES, -1)[:, : self.slots]
            return Counts(copies.sum(0, np.uint32), wrapped % bins.COPY_SLOTS)
        return Counts(table, wrapped)

    def _encode(
        self, pieces: Iterable[Stored], codes: Indices, out: Bytes, table: Bytes, wrapped: Indices
    ) -> int:
        tile, copied, done, wraps = np.empty(bins.TILE, np.uint32), self._copied, 0, 0
        for piece in pieces:
            own = slice(done, done := done + len(piece.values))
            counter = bins.Counter(table, copied, wrapped[wraps:], tile)
            wraps += bins.encode(piece, codes[own], self.layout, out[own], counter)
        return wraps

    def bins_of(self, values: Floats) -> Bytes:
        """Give the bin of one value for each group."""
        out = np.empty(self.groups, np.uint8)
        self.encode([Stored.of(values)], self._codes, out)
        return out

    def slots_of(self, values: Floats) -> Indices:
        """Give the slot of one value for each group."""
        return self._codes << np.uint32(self.shift) | self.bins_of(values)

    def pick(self, own: Bytes, codes: Indices, wanted: Mask, most: int) -> tuple[Indices, Indices]:
        """Give the rows, `most` at most, whose bins are in wanted slots, and those slots."""
        rows, slots = np.empty(most + 1, np.uint32), np.empty(most + 1, np.uint32)
        if len(codes):
            size = pick(own, codes, self.shift, wanted.view(np.uint8), rows, slots)
        else:
            runs = np.flatnonzero(np.diff(wanted, prepend=False, append=False)).reshape(-1, 2)
            size = pick_alone(own, runs, rows, slots)
        return rows[:size], slots[:size]

    @property
    def _copied(self) -> bool:
        return self.slots <= bins.COPY_SLOTS

    @cached_property
    def _codes(self) -> Indices:
        return np.arange(self.groups, dtype=np.uint32)


def _lines(origins: Floats, scales: Floats, otherwise: float) -> Floats:
    """Pair origins with scales. Where one is of no use, any other keeps the order too."""
    lines = np.empty((*origins.shape, 2))
    lines[..., 0] = origins
    lines[..., 1] = np.where((scales > 0) & (scales < np.inf), scales, otherwise)
    return lines


def _nearer(eighths: Floats) -> Floats:
    """Give each quartile's distance from the nearer eighth."""
    gaps = eighths[1:] - eighths[:-1]
    nearer: Floats = np.minimum(gaps[::2], gaps[1::2])
    return nearer


def _survey(sample: Sample, log: bool) -> Floats:
    """Give a row for each of `_EIGHTHS`. A group without a sample gets any positive values."""
    groups, values = sample.groups, np.empty(len(sample.values))
    groups.arrange(sample.values, values)
    if log:
        values[values <= 0] = np.nan
    counts = np.empty(len(groups.sizes), np.int64)
    select.compact(values, groups.starts, counts)
    used = np.flatnonzero(counts).astype(np.uint32)
    wanted = counts[used, None] * _EIGHTHS // 8
    selected, owners = np.empty(wanted.shape), np.repeat(used, len(_EIGHTHS))
    ranks.select_ranks(
        values,
        groups.starts,
        counts,
        owners,
        wanted.ravel(),
        np.empty(select.SORTED),
        selected.ravel(),
    )
    eighths = np.repeat(_EIGHTHS[:, None].astype(np.float64), len(counts), axis=1)
    eighths[:, used] = selected.T
    return eighths
