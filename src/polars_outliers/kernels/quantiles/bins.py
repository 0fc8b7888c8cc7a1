"""Loops that sample rows and give them bins: a byte that tells roughly where each value lies.

A group's bins rise with its values, so their counts tell which one holds a rank, and only that
bin's values need to be read again. A *slot* is one bin of one group: `group << shift | bin`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_outliers.kernels.bits import random_below, random_bits
from polars_outliers.kernels.jit import Bytes, Floats, Indices, helper, kernel
from polars_outliers.kernels.lanes import (
    LANES,
    bits_of,
    double,
    look_up,
    magnitude,
    pack,
    read_within,
    single,
    tally,
    where,
    whole,
    write_within,
)
from polars_outliers.kernels.sources.stored import Stored, read_floats

# The bins of values that aren't ranked. Negatives and zeros come here only on a log scale. Ranked
# values have the bins from FIRST on, and infinity has the last.
MISSING, MINUS_INFINITY, NEGATIVE, ZERO, FIRST = range(5)
# So many values get their bins, and are then counted while the next ones load.
TILE = 64
# A count waits for the last one in its slot, so rows take turns at copies of a small table.
COPIES, COPY_SLOTS = 4, 4096 + 64
_COPY = np.arange(LANES, dtype=np.uint32) % COPIES * COPY_SLOTS
# Most bins lie within `_INNER` IQRs of a group's middle, where the usual ranks are, even if a small
# sample misplaces them. The rest reach to `_OUTER`, past the usual percentiles, and the two
# outermost hold all that lies further.
_INNER, _OUTER, _INNER_SHARE = 1.15, 3.0, 0.8

# Each slot's count, in as few bits as hold it.
Table = NDArray[Any]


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


class Counter(NamedTuple):
    """Each slot's count in one byte, which keeps the table in cache. It may be `copied`.

    `wrapped` lists a slot each time that it passes 255. Without `counts`, nothing is counted.
    """

    counts: Bytes
    copied: bool
    wrapped: Indices
    tile: Indices  # Room for a tile's slots.


@kernel
def sample_rows(
    size: int, codes: Indices, chances: Floats, stride: int, seed: int, rows: Indices
) -> int:
    """Draw a row from each `stride`, keep it by its group's chance, and count those kept."""
    count = 0
    for start in range(0, size, stride):
        row = np.uintp(start + random_below(seed, start, stride) if stride > 1 else start)
        if row < size:
            chance = chances[codes[row]] if len(codes) else chances[0]
            rows[np.uintp(count)] = row
            count += chance >= 1 or random_bits(~seed, start) < chance * 2.0**32
    return count


@helper
def _count(slot: np.uint32, counts: Bytes, wrapped: Indices, wraps: int) -> int:
    counts[slot] += 1
    if counts[slot] == 0:
        wrapped[np.uintp(wraps)] = slot
        return wraps + 1
    return wraps


@kernel
def encode(column: Stored, codes: Indices, layout: Layout, bins: Bytes, counter: Counter) -> int:
    """Give each value its bin, count it, and return how many counts wrapped.

    No product here meets a sum, so processors that fuse the two give the same bins as others.
    """
    shift, log, lines, zooms, zoom_bins = layout
    counts, copied, wrapped, slots = counter
    last, floor, wraps = (1 << shift) - 1, 0.0 if log else -np.inf, 0
    top = last - 1 - zoom_bins * len(zooms)
    half, middle = (top - FIRST + 0.5) / 2, (top + FIRST + 1) / 2
    inner, outer = half * _INNER_SHARE, half * (1 - _INNER_SHARE)
    copies = read_within(_COPY, 0, 0) * int(copied)
    for start in range(0, len(bins), TILE):
        size = TILE if start + TILE < len(bins) else len(bins) - start
        for row in range(start, start + size, LANES):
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
            write_within(read_within(codes, row, 0) * (last + 1) + own + copies, slots, row - start)
        if len(counts):
            # In steps that LLVM unrolls.
            for first in range(0, size - 7, 8):
                for i in range(8):
                    wraps = _count(slots[np.uintp(first + i)], counts, wrapped, wraps)
            for i in range(size & ~7, size):
                wraps = _count(slots[np.uintp(i)], counts, wrapped, wraps)
    return wraps
