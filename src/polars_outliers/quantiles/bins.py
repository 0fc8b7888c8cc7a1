"""Loops over bins: a byte for each value that tells roughly where it lies in its group.

A group's bins rise with its values, so their counts tell which one holds a rank, and only that
bin's values need to be read again. A *slot* is one bin of one group: `group << shift | bin`.
"""

import numpy as np

from polars_outliers.base.bits import prefetch, random_below, random_bits
from polars_outliers.base.jit import Bytes, Floats, Indices, Ints, Mask, helper, kernel

# The bins of values that aren't ranked. Negatives and zeros come here only on a log scale. Ranked
# values have the bins from FIRST on, and infinity has the last.
MISSING, MINUS_INFINITY, NEGATIVE, ZERO, FIRST = range(5)
# A tile of this many values stays in the first-level cache from one loop to the next.
TILE = 256
# A count waits for the last one in its slot, so with few groups, rows take turns at these copies.
COPIES = 4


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
def _bin(place: float, value: float, top: float, floor: float) -> np.int32:
    """Clamp a place on the line of bins. The choices become blends of vectors, not branches."""
    place = place if place > FIRST else float(FIRST)
    place = place if place < top else top
    place = place if value > floor else float(ZERO)
    place = place if value >= floor else float(NEGATIVE)
    place = place if value > -np.inf else float(MINUS_INFINITY)
    place = place if value < np.inf else top + 1
    return np.int32(place if value == value else float(MISSING))


@kernel
def encode(
    values: Floats, codes: Indices, lines: Floats, top: float, log: bool, tile: Floats, bins: Bytes
) -> None:
    """Give each value its bin, from FIRST to `top` if it is ranked.

    `lines` has two numbers for each group: the value at bin 0, and the bins in one unit. With
    `log`, a value counts as its bits, which are nearly a logarithm.
    """
    floor = 0.0 if log else -np.inf
    for start in range(0, len(values), TILE):
        part, own, out = values[start : start + TILE], codes[start:], bins[start:]
        for i in range(0, TILE, 8):
            prefetch(values, start + 4 * TILE + i)
        keys = part.view(np.int64)
        if len(codes):
            # Looking up is left to a loop of its own: scalar loads beat gathers into vectors.
            for i in range(len(part)):
                at, key = 2 * np.int64(own[i]), float(keys[i]) if log else part[i]
                tile[i] = (key - lines[np.uintp(at)]) * lines[np.uintp(at + 1)]
        else:
            origin, scale = lines[0], lines[1]
            for i in range(len(part)):
                tile[i] = ((float(keys[i]) if log else part[i]) - origin) * scale
        for i in range(len(part)):
            out[i] = _bin(tile[i], part[i], top, floor)


@kernel
def pin(values: Floats, codes: Indices, pinned: Floats, bins: Bytes) -> None:
    """Give one value of each group a bin to itself, by moving up what lies from there on."""
    if len(codes):
        for i in range(len(values)):
            common = pinned[codes[i]]
            bins[i] += np.uint8(values[i] >= common) + np.uint8(values[i] > common)
    else:
        common = pinned[0]
        for i in range(len(values)):
            bins[i] += np.uint8(values[i] >= common) + np.uint8(values[i] > common)


@kernel
def count(
    bins: Bytes, codes: Indices, shift: int, stride: int, counts: Bytes, wrapped: Indices
) -> int:
    """Count each slot in one byte, which keeps the table in cache. Copies lie `stride` apart.

    A slot is listed in `wrapped` each time that it passes 255. Returns the length of that list.
    """
    size = 0
    for i in range(len(bins)):
        group = np.int64(codes[i]) if len(codes) else 0
        slot = np.uintp((group << shift) + np.int64(bins[i]) + (i & (COPIES - 1)) * stride)
        counts[slot] = new = (np.int64(counts[slot]) + 1) & 255
        if new == 0:
            wrapped[np.uintp(size)] = slot
            size += 1
    return size


@kernel
def locate(counts: Indices, shift: int, groups: Indices, ranks: Ints, slots: Indices) -> None:
    """Find the slot that holds each rank of a group, and turn the rank into one within that slot.

    Ranks that rise within a group are the fastest.
    """
    group, slot, before = -1, 0, 0
    for q in range(len(ranks)):
        if groups[q] != group or ranks[q] < before:
            group, before = np.int64(groups[q]), 0
            slot = (group << shift) + FIRST
        while before + np.int64(counts[np.uintp(slot)]) <= ranks[q]:
            before += np.int64(counts[np.uintp(slot)])
            slot += 1
        slots[q] = slot
        ranks[q] -= before


@kernel
def pick(
    bins: Bytes, codes: Indices, shift: int, wanted: Mask, rows: Indices, slots: Indices
) -> int:
    """List the rows whose slots are wanted, with those slots, and count them."""
    size, chosen = np.uintp(0), wanted.view(np.uint8)
    if len(codes):
        for i in range(len(bins)):
            rows[size] = i
            size += chosen[np.uintp((np.int64(codes[i]) << shift) + np.int64(bins[i]))]
    else:
        for i in range(len(bins)):
            rows[size] = i
            size += chosen[bins[i]]
    for j in range(size):
        group = np.int64(codes[rows[j]]) if len(codes) else 0
        slots[j] = (group << shift) + np.int64(bins[rows[j]])
    return int(size)


@kernel
def keep(values: Floats, slots: Indices, wanted: Mask) -> int:
    """Move the values of wanted slots to the front, with their slots, and count them."""
    size = 0
    for i in range(len(values)):
        values[np.uintp(size)], slots[np.uintp(size)] = values[i], slots[i]
        size += wanted[slots[i]]
    return size
