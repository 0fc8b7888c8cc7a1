"""Loops that give keys their numbers."""

import numpy as np
from numpy.typing import NDArray

from polars_outliers.kernels.bits import prefetch
from polars_outliers.kernels.jit import Indices, Ints, helper, kernel
from polars_outliers.kernels.sources.values import ROWS_AHEAD

_CACHED_SLOTS = 1 << 16
UNKNOWN = 2**32 - 1
VIEW_TABLE_BITS = 13
_ODD = np.uint64(0x9E3779B97F4A7C15)


@kernel
def add_digit(keys: Ints, lowest: int, count: int, base: int, codes: Indices) -> None:
    """Extend each code by a digit: which of `count` values from `lowest` on its key is.

    Any other key gets the last digit below `base`.
    """
    for i in range(len(keys)):
        known = (keys[i] >= lowest) & (keys[i] < lowest + count)
        codes[i] = int(codes[i]) * base + (keys[i] - lowest if known else base - 1)


@kernel
def number_views(
    views: NDArray[np.uint64], table: NDArray[np.uint64], codes: Indices, examples: Indices
) -> int:
    """Number the views in order of appearance and count them, or give -1 if they are too many.

    A row of `table` holds the two halves of a view and its code plus one, or zeros.
    """
    count, last = 0, np.uint64(len(table) - 1)
    for i in range(len(codes)):
        prefetch(views, 2 * i + 512)
        low, high = views[2 * i], views[2 * i + 1]
        mixed = (low ^ (low >> np.uint64(29))) * _ODD + high
        slot = (mixed ^ (mixed >> np.uint64(32))) * _ODD >> np.uint64(64 - VIEW_TABLE_BITS)
        while table[slot, 0] != low or table[slot, 1] != high or not table[slot, 2]:
            if not table[slot, 2]:
                if count == len(examples):
                    return -1
                examples[count], count = i, count + 1
                table[slot, 0], table[slot, 1], table[slot, 2] = low, high, count
            else:
                slot = (slot + np.uint64(1)) & last
        codes[i] = table[slot, 2] - np.uint64(1)
    return count


@helper
def _slot(table: Ints, hashed: int) -> int:
    last = len(table) - 1
    slot = hashed & last
    while table[np.uintp(slot), 0] != hashed and table[np.uintp(slot), 1] != 0:
        slot = (slot + 1) & last
    return slot


@kernel
def look_up(hashes: Ints, table: Ints, codes: Indices) -> int:
    """Give each hash its code, or `UNKNOWN`, and return how many are unknown.

    A row of `table` holds a hash and its code plus one, or zeros.
    """
    unknown = 0
    for i in range(len(hashes)):
        prefetch(table, 2 * (hashes[min(i + ROWS_AHEAD, len(hashes) - 1)] & (len(table) - 1)))
        code = table[np.uintp(_slot(table, hashes[i])), 1] - 1
        codes[i] = code & UNKNOWN
        unknown += code < 0
    return unknown


@kernel
def number_hashes(
    hashes: Ints, start: int, table: Ints, count: int, codes: Indices
) -> tuple[int, int]:
    """Number the hashes whose code is `UNKNOWN` in order of appearance, until the table is full.

    Returns the position that was reached and the number of codes.
    """
    # Collisions cost mispredicted branches, so a table that fits the cache stays nearly empty.
    most = len(table) // (2 if len(table) > _CACHED_SLOTS else 16)
    for i in range(start, len(hashes)):
        if codes[i] == UNKNOWN:
            prefetch(table, 2 * (hashes[min(i + ROWS_AHEAD, len(hashes) - 1)] & (len(table) - 1)))
            slot = _slot(table, hashes[i])
            if table[slot, 1] == 0:
                if count >= most:
                    return i, count
                count += 1
                table[slot, 0] = hashes[i]
                table[slot, 1] = count
            codes[i] = table[slot, 1] - 1
    return len(hashes), count


@kernel
def move_hashes(old: Ints, new: Ints) -> None:
    """Fill a larger table from a smaller one."""
    for i in range(len(old)):
        if old[i, 1] != 0:
            slot = _slot(new, old[i, 0])
            new[slot, 0] = old[i, 0]
            new[slot, 1] = old[i, 1]
