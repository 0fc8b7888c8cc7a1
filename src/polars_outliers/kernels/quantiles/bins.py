"""Bins: a byte for each value that tells roughly where it lies in its group.

A sample lays out each group's bins. They rise with its values, so their counts tell which one holds
a rank, and only that bin's values need to be read again. A *bin ID* names one bin of one
group: `group << shift | bin`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_outliers.kernels import linking
from polars_outliers.kernels.bits import prefetch
from polars_outliers.kernels.jit import Bytes, Floats, Indices, Ints, Mask, kernel
from polars_outliers.kernels.lanes import (
    AHEAD,
    LANES,
    PAGE,
    aligned,
    bits_of,
    double,
    look_up,
    look_up_bytes,
    magnitude,
    pack,
    read_within,
    single,
    tally,
    where,
    whole,
    write_within,
)
from polars_outliers.kernels.quantiles import select
from polars_outliers.kernels.quantiles.masks import SPARE, list_bits
from polars_outliers.kernels.sources.grouping import Groups
from polars_outliers.kernels.sources.values import Stored, read_floats

# The bins of values that aren't ranked. Negatives and zeros come here only on a log scale. Ranked
# values have the bins from FIRST on, and infinity has the last.
MISSING, MINUS_INFINITY, NEGATIVE, ZERO, FIRST = range(5)
# A value is counted so many rows after it got its bin, which lets the two kinds of work overlap.
_LAG = 64
# A count waits for the last one in its bin, so rows take turns at copies of a small table.
COPIES, COPY_BINS = 4, 4096 + 64
_COPY = np.arange(LANES, dtype=np.uint32) % COPIES * COPY_BINS
# Most bins lie within `_INNER` IQRs of a group's middle, where the usual ranks are, even if a small
# sample misplaces them. The rest reach to `_OUTER`, past the usual percentiles, and the two
# outermost hold all that lies further.
_INNER, _OUTER, _INNER_SHARE = 1.15, 3.0, 0.8

# Each bin's count, in as few bits as hold it.
Table = NDArray[Any]

# A group has a bin for about this many rows. Finer bins leave the cache, and coarser ones leave
# more values to read again.
_ROWS_PER_BIN = 6
_FEWEST_BITS, _MOST_BITS = 5, 8
# A sample's quartiles, each with the values an eighth of the sample below and above it.
_EIGHTHS = np.arange(1, 8) / 8
_NEAREST = np.full(len(_EIGHTHS), select.METHODS.index("nearest"))
# Near the middle, a bin is about this many IQRs wide, over the number of bins.
_MIDDLE_WIDTH = 2.6
# A zoom reaches this far to each side, in distances to a quartile's nearer neighbour.
_ZOOM_REACH = 4
_SMALLEST, _LARGEST = np.finfo(np.float64).smallest_subnormal, np.finfo(np.float64).max

# Rows are picked in stretches whose bin IDs stay in the nearest cache.
_STRETCH = 2048
# Testing 64 rows against so many pages of runs takes as long as looking each row up.
_MOST_STEPS = 12


class Layout(NamedTuple):
    """Where each group's `1 << shift` bins lie.

    `lines` has a row for each group: its middle, and one over its IQR. With `log`, a value
    counts as its bits, which are nearly a logarithm.

    Where values crowd, each of `zooms` puts in `zoom_bins` more. It too has a row for each
    group: a *pin*, and the bins in one unit from there on. The pin gets a bin to itself, so a rank
    that falls there is known, however many values are tied.
    """

    shift: int
    log: bool
    lines: Floats
    zooms: Floats
    zoom_bins: int


@kernel
def _encode(
    column: Stored, codes: Indices, layout: Layout, bins: Bytes, counts: Table, bin_ids: Indices
) -> None:
    """Give each value its bin, and add it to any `counts`. `bin_ids` is room for `_LAG` values.

    No product here meets a sum, so processors that fuse the two give the same bins as others.
    """
    shift, log, lines, zooms, zoom_bins = layout
    last, floor = (1 << shift) - 1, 0.0 if log else -np.inf
    top = last - 1 - zoom_bins * len(zooms)
    half, middle = (top - FIRST + 0.5) / 2, (top + FIRST + 1) / 2
    inner, outer = half * _INNER_SHARE, half * (1 - _INNER_SHARE)
    copies = read_within(_COPY, 0, 0) * int(len(lines) << shift <= COPY_BINS)
    for row in range(0, len(bins), LANES):
        values = read_floats(column, row)
        origin, scale = look_up(lines, codes, row)
        # Rounding keeps the order, which is all that bins need, and halves the work.
        offsets = single(((double(bits_of(values)) if log else values) - origin) * scale)
        near, far = offsets * (inner / _INNER), offsets * (outer / _OUTER)
        near, far = where(near > -inner, near, -inner), where(far > -outer, far, -outer)
        near, far = where(near < inner, near, inner), where(far < outer, far, outer)
        own = whole(near + far + middle)
        for z in range(len(zooms)):
            # A zoom makes room for its bins by moving up all that lies from its pin on.
            pin, scale = look_up(zooms[z], codes, row)
            place = single((values - pin) * scale)
            place = where(place > 0, place, 0)
            place = where(place < zoom_bins - 2, place, zoom_bins - 2)
            own = tally(tally(own + whole(place), values >= pin), values > pin)
        if log or pack(magnitude(offsets) >= np.inf):
            own = where(values > floor, own, ZERO)
            own = where(values >= floor, own, NEGATIVE)
            own = where(values > -np.inf, own, MINUS_INFINITY)
            own = where(values < np.inf, own, last)
        own = where(values <= values, own, MISSING)
        write_within(own, bins, row)
        turn = row & _LAG - 1
        if len(counts) and row >= _LAG:
            for i in range(LANES):
                counts[bin_ids[np.uintp(turn + i)]] += 1
        write_within(read_within(codes, row, 0) * (last + 1) + own + copies, bin_ids, turn)
    for row in range(max((len(bins) + LANES - 1 & -LANES) - _LAG, 0), len(bins)):
        if len(counts):
            counts[bin_ids[row % _LAG]] += 1


class Sample(NamedTuple):
    """Some values and their groups."""

    values: Floats
    groups: Groups


class Zooming(NamedTuple):
    """A quartile near the wanted `shares` gets a zoom if values crowd it in groups of `rows`."""

    shares: Floats
    rows: float


@dataclass(frozen=True)
class Histogram:
    """The bins of every group, as `bins.Layout` describes them. No group has over `max_rows`."""

    layout: Layout
    max_rows: int

    @classmethod
    def of(
        cls, sample: Sample, sizes: Ints, zooming: Zooming | None, *, log: bool, max_bins: int
    ) -> "Histogram":
        """Lay out about `max_bins` bins at most. Without `zooming`, every quartile is pinned."""
        affordable = min(int(sizes.sum()) // _ROWS_PER_BIN, max_bins) // len(sizes)
        shift = min(max(affordable.bit_length() - 1, _FEWEST_BITS), _MOST_BITS)
        eighths, max_rows = _survey(sample, log), int(sizes.max())
        keys = eighths.view(np.int64).astype(np.float64) if log else eighths
        quartiles, (low, _, high) = eighths[1::2], keys[1::2]
        with np.errstate(all="ignore"):
            lines = _lines(low / 2 + high / 2, 1 / (high - low), 2.0**-52 if log else 1)
            if zooming is None:
                pins = _lines(quartiles, quartiles * 0, 1)
                return cls(Layout(shift, log, lines, pins, 2), max_rows)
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
        return cls(Layout(shift, log, lines, zooms, zoom_bins), max_rows)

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
    def size(self) -> int:
        return self.groups << self.shift

    def encode(self, pieces: Iterable[Stored], codes: Indices, out: Bytes) -> None:
        """Give the bins of values that come in pieces."""
        self._encode(pieces, codes, out, self._new_table(0))

    def count(self, pieces: Iterable[Stored], codes: Indices, out: Bytes) -> Table:
        """Do as `encode`, and count each bin."""
        is_copied = self.size <= COPY_BINS
        table = self._new_table(COPIES * COPY_BINS if is_copied else self.size)
        self._encode(pieces, codes, out, table)
        return table.reshape(COPIES, -1)[:, : self.size].sum(0, table.dtype) if is_copied else table

    def _new_table(self, size: int) -> Table:
        # Narrow counts keep the many bins of small groups in cache. No block overflows wide ones.
        return np.zeros(size, np.uint16 if self.max_rows < 2**16 else np.uint32)

    def _encode(self, pieces: Iterable[Stored], codes: Indices, out: Bytes, table: Table) -> None:
        bin_ids, done = aligned(_LAG, dtype=np.uint32), 0
        for piece in pieces:
            own = slice(done, done := done + len(piece.values))
            _encode(piece, codes[own], self.layout, out[own], table, bin_ids)

    def bins_of(self, values: Floats) -> Bytes:
        """Give the bin of one value for each group."""
        out = np.empty(self.groups, np.uint8)
        self.encode([Stored.of(values)], self._codes, out)
        return out

    def bin_ids_of(self, values: Floats) -> Indices:
        """Give the bin ID of one value for each group."""
        return self._codes << np.uint32(self.shift) | self.bins_of(values)

    def pick(self, own: Bytes, codes: Indices, wanted: Mask, most: int) -> tuple[Indices, Indices]:
        """Give the rows, `most` at most, that lie in wanted bins, and the IDs of those."""
        rows, bin_ids = np.empty(most + SPARE, np.uint32), np.empty(most, np.uint32)
        if (runs := self._runs(wanted)) is None:
            ids = aligned(_STRETCH, dtype=np.uint32)
            size = _pick(own, codes, self.shift, wanted.view(np.uint8), ids, rows, bin_ids)
        else:
            size = _pick_runs(own, codes, self.shift, runs, rows, bin_ids)
        return rows[:size], bin_ids[:size]

    def _runs(self, wanted: Mask) -> Bytes | None:
        """Give the wanted bins as `_pick_runs` takes them, if that is the faster way."""
        pages = -(-self.groups // PAGE)
        if self.groups > 1 and not (_looks_up_bytes() and 2 * pages <= _MOST_STEPS):
            return None
        # No group's first or last bin is ever wanted.
        starts, stops = np.flatnonzero(wanted[1:] != wanted[:-1]).reshape(-1, 2).T + 1
        groups = starts >> self.shift
        turns = np.arange(len(groups)) - groups.searchsorted(groups)
        runs = np.zeros((turns.max(initial=0) + 1, 2, pages * PAGE), np.uint8)
        runs[turns, 0, groups], runs[turns, 1, groups] = starts % (1 << self.shift), stops - starts
        return runs if self.groups == 1 or len(runs) * pages <= _MOST_STEPS else None

    @cached_property
    def _codes(self) -> Indices:
        return np.arange(self.groups, dtype=np.uint32)


@cache
def _looks_up_bytes() -> bool:
    return "+avx512vbmi" in linking.platform()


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
    eighths, room = np.empty((len(_EIGHTHS), len(counts))), np.empty(select.SORTED)
    select.quantiles(values, groups.starts, counts, _EIGHTHS, _NEAREST, eighths, False, room)
    if not counts.all():
        eighths[:, counts == 0] = _EIGHTHS[:, None]
    return eighths


@kernel
def locate(counts: Table, shift: int, groups: Indices, ranks: Ints, bin_ids: Indices) -> None:
    """Find the bin that holds each rank of a group, and turn the rank into one within that bin.

    Ranks that rise within a group are the fastest.
    """
    group, bin_id, before = -1, 0, 0
    for q in range(len(ranks)):
        if groups[q] != group or ranks[q] < before:
            group, before = int(groups[q]), 0
            bin_id = (group << shift) + FIRST
        while before + int(counts[np.uintp(bin_id)]) <= ranks[q]:
            before += int(counts[np.uintp(bin_id)])
            bin_id += 1
        bin_ids[q] = bin_id
        ranks[q] -= before


@kernel
def number_bins(bin_ids: Indices, counts: Table, chosen: Mask, codes: Indices, sizes: Ints) -> int:
    """Mark some bins as `chosen`, give each a code and its size, and count them.

    The IDs become those codes.
    """
    size = 0
    for q in range(len(bin_ids)):
        bin_id = bin_ids[q]
        is_new = not chosen[bin_id]
        bin_ids[q] = codes[bin_id] = size if is_new else codes[bin_id]
        chosen[bin_id], sizes[np.uintp(size)] = True, counts[bin_id]
        size += is_new
    return size


@kernel
def _pick(
    bins: Bytes,
    codes: Indices,
    shift: int,
    wanted: Bytes,
    ids: Indices,
    rows: Indices,
    bin_ids: Indices,
) -> int:
    """List the rows whose bins are wanted, with their IDs, and count them.

    `ids` is room for `_STRETCH` of those, and `rows` needs room for `SPARE` more.
    """
    size = 0
    for start in range(0, len(bins), _STRETCH):
        length, done = min(_STRETCH, len(bins) - start), size
        # IDs are worked out two steps before they are read, by when they have been stored.
        for first in range(-128, length, 64):
            ahead = first + 128
            if ahead < length:
                prefetch(bins, start + ahead + AHEAD)
                groups = read_within(codes, start + ahead, 0, 64)
                own = read_within(bins, start + ahead, MISSING, 64)
                write_within(groups * (1 << shift) + own, ids, ahead)
            if first >= 0:
                bits = 0
                for part in range(0, 64, LANES):
                    prefetch(codes, start + first + part + AHEAD)
                    some = 0
                    for i in range(LANES):
                        some = 2 * some + int(wanted[ids[np.uintp(first + part + LANES - 1 - i)]])
                    bits |= some << part
                size = list_bits(bits, start + first, rows, size)
        for j in range(done, size):
            bin_ids[np.uintp(j)] = ids[np.uintp(rows[np.uintp(j)] - start)]
    return size


@kernel
def _pick_runs(
    bins: Bytes, codes: Indices, shift: int, runs: Bytes, rows: Indices, bin_ids: Indices
) -> int:
    """Do as `_pick` for few groups, whose wanted bins fit in registers.

    Each of `runs` has a row with a first bin for each group, and a row with a count of bins.
    """
    size, done, width = 0, 0, runs.shape[2]
    for start in range(0, len(bins), 64):
        prefetch(bins, start + AHEAD)
        own, bits = read_within(bins, start, MISSING, 64), 0
        if len(codes):
            for part in range(0, 64, LANES):
                prefetch(codes, start + part + AHEAD)
            groups = read_within(codes, start, 0, 64)
            for page in range(0, width, PAGE):
                some = 0
                for k in range(len(runs)):
                    first = look_up_bytes(runs[k, 0], page, groups)
                    some |= pack(own - first < look_up_bytes(runs[k, 1], page, groups))
                bits |= some & pack(groups - np.uint32(page) < PAGE) if width > PAGE else some
        else:
            for k in range(len(runs)):
                bits |= pack(own - runs[k, 0, 0] < runs[k, 1, 0])
        size = list_bits(bits, start, rows, size)
        if (start + 64) % _STRETCH == 0 or start + 64 >= len(bins):
            for j in range(done, size):
                row = rows[np.uintp(j)]
                bin_ids[np.uintp(j)] = (int(codes[row]) << shift if len(codes) else 0) + int(
                    bins[row]
                )
            done = size
    return size


@kernel
def keep(values: Floats, bin_ids: Indices, wanted: Bytes, kept: Floats, their_ids: Indices) -> int:
    """Copy out the values of wanted bins, with their IDs, and count them."""
    size = np.uintp(0)
    for i in range(len(values)):
        bin_id = bin_ids[i]
        kept[size], their_ids[size] = values[i], bin_id
        size += wanted[bin_id]
    return int(size)
