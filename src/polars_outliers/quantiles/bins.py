"""Loops that sample rows and give them bins: a byte that tells roughly where each value lies.

A group's bins rise with its values, so their counts tell which one holds a rank, and only that
bin's values need to be read again. A *slot* is one bin of one group: `group << shift | bin`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base.bits import (
    bits_of,
    prefetch,
    random_below,
    random_bits,
)
from polars_outliers.base.jit import Bytes, Floats, Indices, helper, kernel

# The bins of values that aren't ranked. Negatives and zeros come here only on a log scale. Ranked
# values have the bins from FIRST on, and infinity has the last.
MISSING, MINUS_INFINITY, NEGATIVE, ZERO, FIRST = range(5)
# A tile of this many values stays in the first-level cache from one loop to the next.
TILE = 256
# A count waits for the last one in its slot, so rows take turns at copies of a small table.
COPIES, COPY_SLOTS = 4, 4096 + 64
_COPY = np.arange(TILE, dtype=np.uint32) % COPIES * COPY_SLOTS
# Most bins lie within `_INNER` IQRs of a group's middle, where the usual ranks are, even if a small
# sample misplaces them. The rest reach to `_OUTER`, past the usual fences, and the two outermost
# hold all that lies further.
_INNER, _OUTER, _INNER_SHARE = np.float32(1.15), np.float32(3), 0.7

# Each slot's count, in as few bits as hold it.
Table = NDArray[Any]


class Layout(NamedTuple):
    """Where each group's `1 << shift` bins lie.

    `lines` has two numbers for each group: its middle, and one over its IQR. With `log`, a value
    counts as its bits, which are nearly a logarithm.

    Where values crowd, each of `zooms` puts in `zoom_bins` more. It too has two numbers for each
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


class Tiles(NamedTuple):
    """Room for one tile's offsets, in both precisions, and for its slots."""

    wide: Floats
    narrow: NDArray[np.float32]
    slots: Indices

    @classmethod
    def new(cls) -> "Tiles":
        return cls(np.empty(TILE), np.empty(TILE, np.float32), np.empty(TILE, np.uint32))


@helper
def _offsets(values: Floats, codes: Indices, layout: Layout, out: Floats) -> None:
    """Give how many IQRs each value lies from its group's middle."""
    lines, log = layout.lines, layout.log
    if len(codes):
        # Looking up is left to a loop of its own: scalar loads beat gathers into vectors.
        for i in range(len(values)):
            at, key = 2 * np.int64(codes[i]), bits_of(values[i]) if log else values[i]
            out[i] = (key - lines[np.uintp(at)]) * lines[np.uintp(at + 1)]
    else:
        middle, scale = lines[0], lines[1]
        for i in range(len(values)):
            out[i] = ((bits_of(values[i]) if log else values[i]) - middle) * scale


@helper
def _clamp(value: np.float32, reach: np.float32) -> np.float32:
    value = value if value > -reach else -reach
    return value if value < reach else reach


@helper
def _bin(offsets: NDArray[np.float32], size: int, top: int, out: Bytes) -> bool:
    """Turn offsets into bins up to `top`, or MISSING, and tell whether any is infinite."""
    half, infinite = (top - FIRST + 0.5) / 2, False
    inner = np.float32(half * _INNER_SHARE / _INNER)
    outer = np.float32(half * (1 - _INNER_SHARE) / _OUTER)
    middle = np.float32((top + FIRST + 1) / 2)
    for i in range(size):
        near, far = _clamp(offsets[i], _INNER), _clamp(offsets[i], _OUTER)
        place = inner * near + outer * far + middle
        out[i] = np.int32(place if offsets[i] == offsets[i] else np.float32(MISSING))
        infinite |= abs(offsets[i]) == np.float32(np.inf)
    return infinite


@helper
def _set_aside(values: Floats, log: bool, top: int, out: Bytes) -> None:
    """Move the values that aren't ranked to the bins of their kinds."""
    floor = 0.0 if log else -np.inf
    for i in range(len(values)):
        own = np.int64(out[i]) if values[i] > floor else ZERO
        own = own if values[i] >= floor else NEGATIVE
        own = own if values[i] > -np.inf else MINUS_INFINITY
        own = own if values[i] < np.inf else top + 1
        out[i] = own if values[i] == values[i] else MISSING


@helper
def _zoom(
    values: Floats, codes: Indices, zoom: Floats, bins: int, tiles: Tiles, out: Bytes
) -> None:
    """Make room for more bins, by moving up all that lies from a pin on."""
    gaps, places, top = tiles.wide, tiles.narrow, np.float32(bins - 2)
    if len(codes):
        for i in range(len(values)):
            at = 2 * np.int64(codes[i])
            gaps[i] = gap = values[i] - zoom[np.uintp(at)]
            places[i] = gap * zoom[np.uintp(at + 1)]
    else:
        pin, scale = zoom[0], zoom[1]
        for i in range(len(values)):
            gaps[i], places[i] = values[i] - pin, (values[i] - pin) * scale
    for i in range(len(values)):
        place = places[i] if places[i] > 0 else np.float32(0)
        out[i] += np.int32(place if place < top else top) + (gaps[i] >= 0) + (gaps[i] > 0)


@helper
def _count(slot: np.uint32, counter: Counter, wraps: int) -> int:
    counter.counts[slot] += 1
    if counter.counts[slot] == 0:
        counter.wrapped[np.uintp(wraps)] = slot
        return wraps + 1
    return wraps


@kernel
def encode(
    values: Floats, codes: Indices, layout: Layout, tiles: Tiles, bins: Bytes, counter: Counter
) -> int:
    """Give each value its bin, count it, and return how many counts wrapped.

    Each step is a short loop over one tile, so that most run on vectors.
    """
    shift, copied = np.uint32(layout.shift), np.uint32(2**32 - 1 if counter.copied else 0)
    top, wraps = (1 << layout.shift) - 2 - layout.zoom_bins * len(layout.zooms), 0
    wide, narrow, slots = tiles.wide, tiles.narrow, tiles.slots
    for start in range(0, len(values), TILE):
        part, own, out = values[start : start + TILE], codes[start:], bins[start:]
        size = len(part)
        _offsets(part, own, layout, wide)
        # Rounding keeps the order, which is all that bins need, and doubles the lanes.
        for i in range(size):
            narrow[i] = wide[i]
        if _bin(narrow, size, top, out) or layout.log:
            _set_aside(part, layout.log, top, out)
        for z in range(len(layout.zooms)):
            _zoom(part, own, layout.zooms[z], layout.zoom_bins, tiles, out)
        if len(counter.counts):
            for i in range(size):
                group = own[i] if len(own) else np.uint32(0)
                slots[i] = np.uint32(group << shift) + out[i] + (_COPY[i] & copied)
            for first in range(0, size - 7, 8):
                # A later tile loads while this one is counted.
                prefetch(values, start + 4 * TILE + first)
                for i in range(8):
                    wraps = _count(slots[np.uintp(first + i)], counter, wraps)
            for i in range(size & ~7, size):
                wraps = _count(slots[np.uintp(i)], counter, wraps)
    return wraps
