"""Loops that find the slots of ranks, and the rows in some slots. `bins` says what a slot is."""

import numpy as np

from polars_outliers.kernels.bits import lowest_bit, prefetch
from polars_outliers.kernels.jit import Bytes, Floats, Indices, Ints, helper, kernel
from polars_outliers.kernels.lanes import pack, read_within
from polars_outliers.kernels.quantiles.bins import FIRST, Table

# Rows are picked in runs whose codes are still in cache when their slots are listed.
_RUN = 2048


@kernel
def locate(counts: Table, shift: int, groups: Indices, ranks: Ints, slots: Indices) -> None:
    """Find the slot that holds each rank of a group, and turn the rank into one within that slot.

    Ranks that rise within a group are the fastest.
    """
    group, slot, before = -1, 0, 0
    for q in range(len(ranks)):
        if groups[q] != group or ranks[q] < before:
            group, before = int(groups[q]), 0
            slot = (group << shift) + FIRST
        while before + int(counts[np.uintp(slot)]) <= ranks[q]:
            before += int(counts[np.uintp(slot)])
            slot += 1
        slots[q] = slot
        ranks[q] -= before


@helper
def _slot(bins: Bytes, codes: Indices, shift: int, row: int) -> np.uintp:
    return np.uintp((np.int64(codes[np.uintp(row)]) << shift) + np.int64(bins[np.uintp(row)]))


@kernel
def pick(
    bins: Bytes, codes: Indices, shift: int, wanted: Bytes, rows: Indices, slots: Indices
) -> int:
    """List the rows whose slots are wanted, with those slots, and count them.

    `rows` needs room for one more.
    """
    size = np.uintp(0)
    for start in range(0, len(bins), _RUN):
        stop, done = min(start + _RUN, len(bins)), size
        for first in range(start, stop, 16):
            prefetch(codes, first + _RUN)
            prefetch(bins, first + _RUN)
            if first + 16 <= stop:
                for i in range(16):
                    rows[size] = first + i
                    size += wanted[_slot(bins, codes, shift, first + i)]
        for i in range(stop & ~15, stop):
            rows[size] = i
            size += wanted[_slot(bins, codes, shift, i)]
        for j in range(done, size):
            slots[j] = _slot(bins, codes, shift, int(rows[j]))
    return int(size)


@kernel
def pick_alone(bins: Bytes, runs: Ints, rows: Indices, slots: Indices) -> int:
    """Do as `pick` for one group. A row of `runs` has the start and stop of some wanted bins."""
    size = 0
    for start in range(0, len(bins), 64):
        prefetch(bins, start + _RUN)
        own, bits = read_within(bins, start, 0, 64), 0
        for k in range(len(runs)):
            bits |= pack((runs[k, 0] <= own) & (own <= runs[k, 1] - 1))
        if start + 64 > len(bins):
            bits &= (1 << len(bins) - start) - 1
        while bits:
            row = np.uintp(start + lowest_bit(bits))
            rows[np.uintp(size)], slots[np.uintp(size)] = row, bins[row]
            size += 1
            bits &= bits - 1
    return size


@kernel
def keep(values: Floats, slots: Indices, wanted: Bytes, kept: Floats, their_slots: Indices) -> int:
    """Copy out the values of wanted slots, with their slots, and count them."""
    size = np.uintp(0)
    for i in range(len(values)):
        slot = slots[i]
        kept[size], their_slots[size] = values[i], slot
        size += wanted[slot]
    return int(size)
