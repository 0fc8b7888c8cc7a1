"""Numbering groups, and moving each group's values together."""

import numpy as np

from polars_outliers.base.bits import prefetch
from polars_outliers.base.jit import Floats, Indices, Ints, kernel

# How many rows ahead a scatter asks for its target: enough to cover a trip to memory.
_AHEAD = 48


@kernel
def add_digit(keys: Ints, lowest: int, base: int, codes: Indices) -> None:
    """Extend each code by one key, as a digit from 0 up to `base`."""
    for i in range(len(keys)):
        codes[i] = int(codes[i]) * base + (keys[i] - lowest)


@kernel
def number_hashes(
    hashes: Ints, start: int, table: Ints, count: int, codes: Indices
) -> tuple[int, int]:
    """Number hashes in order of appearance, until the table is half full.

    A row of `table` holds a hash and its code plus one. Returns the position that was reached and
    the number of codes.
    """
    last = len(table) - 1
    for i in range(start, len(hashes)):
        slot = hashes[i] & last
        while table[slot, 0] != hashes[i] and table[slot, 1] != 0:
            slot = (slot + 1) & last
        if table[slot, 1] == 0:
            if 2 * count > last:
                return i, count
            count += 1
            table[slot, 0] = hashes[i]
            table[slot, 1] = count
        codes[i] = table[slot, 1] - 1
    return len(hashes), count


@kernel
def move_hashes(old: Ints, new: Ints) -> None:
    """Fill a larger table from a smaller one."""
    last = len(new) - 1
    for i in range(len(old)):
        if old[i, 1] != 0:
            slot = old[i, 0] & last
            while new[slot, 1] != 0:
                slot = (slot + 1) & last
            new[slot, 0] = old[i, 0]
            new[slot, 1] = old[i, 1]


@kernel
def count_codes(codes: Indices, counts: Indices, examples: Indices) -> None:
    """Count each code, and note one row that has it."""
    for i in range(len(codes)):
        counts[codes[i]] += 1
        examples[codes[i]] = i


@kernel
def renumber(codes: Indices, numbers: Indices) -> None:
    """Replace each code with its entry in `numbers`."""
    for i in range(len(codes)):
        codes[i] = numbers[codes[i]]


@kernel
def place(codes: Indices, cursors: Indices, places: Indices) -> None:
    """Give each row the next free place of its group, so that rows keep their order."""
    for i in range(len(codes)):
        places[i] = cursors[codes[i]]
        cursors[codes[i]] += 1


@kernel
def place_in_windows(codes: Indices, window: int, stops: Indices, places: Indices) -> None:
    """Place rows by group within each window. A row of `stops` gets where its groups end."""
    for w in range(len(stops)):
        part, cursors = codes[w * window : (w + 1) * window], stops[w]
        for i in range(len(part)):
            cursors[part[i]] += 1
        total = 0
        for g in range(len(cursors)):
            size = int(cursors[g])
            cursors[g] = total
            total += size
        place(part, cursors, places[w * window : (w + 1) * window])


@kernel
def scatter(values: Floats, places: Indices, out: Floats) -> None:
    """Move values to their places."""
    last = len(values) - 1
    for i in range(len(values)):
        prefetch(out, places[np.uintp(min(i + _AHEAD, last))])
        out[places[i]] = values[i]


@kernel
def deal(values: Floats, sizes: Indices, first: int, cursors: Ints, out: Floats) -> None:
    """Append consecutive runs of values to their piles. Each row of `sizes` has a run a pile.

    Only the piles from `first` on that have a cursor are dealt.
    """
    start = 0
    for w in range(len(sizes)):
        for pile in range(sizes.shape[1]):
            size = int(sizes[w, pile])
            if 0 <= pile - first < len(cursors):
                run, target = values[start : start + size], out[cursors[pile - first] :]
                for i in range(size):
                    target[i] = run[i]
                cursors[pile - first] += size
            start += size
