"""Loops that hold values against their groups' limits, and add them up.

A row's verdict is two bits, in the words of two arrays. Only the low one is set for a value below
its limits, only the high one for a value above, and both are for NaN.
"""

import numpy as np
from numpy.typing import NDArray

from polars_outliers.kernels.bits import (
    count_bits,
    first_bits,
    lowest_bit,
    prefetch,
    without_lowest,
)
from polars_outliers.kernels.jit import Floats, Indices, Ints, kernel
from polars_outliers.kernels.lanes import (
    AHEAD,
    LANES,
    add_at,
    fill,
    look_up,
    magnitude,
    pack,
    where,
)
from polars_outliers.kernels.sources.stored import Stored, read_floats

Words = NDArray[np.uint16]
_WORD = (1 << LANES) - 1
_EACH_LANE = np.arange(LANES, dtype=np.uint32)
SPARE = 4


@kernel
def mark(
    column: Stored, codes: Indices, limits: Floats, first: int, low: Words, high: Words
) -> None:
    """Set the bits of some values, from bit `first` on. The bits behind that must be clear.

    A row of `limits` has a group's lower and upper limit, where one cache miss fetches both.
    """
    word, shift = np.uintp(first // LANES), first % LANES
    lows, highs = np.int64(low[word]), np.int64(high[word])
    for row in range(0, len(column.values), LANES):
        values, (lower, upper) = read_floats(column, row), look_up(limits, codes, row)
        below, missing = pack(values < lower), ~pack(values <= values)
        present = first_bits(len(column.values) - row, LANES)
        lows |= ((below | missing) & present) << shift
        highs |= ((pack(values > upper) & ~below | missing) & present) << shift
        low[word], high[word] = lows & _WORD, highs & _WORD
        word, lows, highs = word + np.uintp(1), lows >> LANES, highs >> LANES
    if lows | highs:
        low[word], high[word] = lows, highs


@kernel
def count_marks(low: Ints, high: Ints, codes: Indices, counts: Ints) -> None:
    """Count each group's values that are below, above and NaN, in a row each, from words of 64."""
    for word in range(len(low)):
        for line in range(0, 64 if len(codes) else 0, LANES):
            prefetch(codes, 64 * word + line + AHEAD)
        lows, highs = int(low[word]), int(high[word])
        bits = lows | highs
        while bits:
            bit = lowest_bit(bits)
            kind = (lows >> bit & 1) + 2 * (highs >> bit & 1) - 1
            counts[
                np.uintp(kind), codes[np.uintp(64 * word + bit)] if len(codes) else np.uint32(0)
            ] += 1
            bits = without_lowest(bits)


@kernel
def list_marks(low: Ints, high: Ints, rows: Indices) -> None:
    """List the rows that are below or above. `rows` needs room for `SPARE` more."""
    size = 0
    for word in range(len(low)):
        bits = low[word] ^ high[word]
        count, done = count_bits(bits), 0
        while True:
            # Writing a few without asking spares most words a mispredicted branch.
            for i in range(SPARE):
                rows[np.uintp(size + done + i)] = 64 * word + lowest_bit(bits)
                bits = without_lowest(bits)
            done += SPARE
            if done >= count:
                break
        size += count


@kernel
def add_up(column: Stored, codes: Indices, sums: Floats) -> None:
    """Add to each group's row of `sums` its finite values, and the count of those that aren't 0.

    Without codes each lane has a row, so that no sum waits for the last.
    """
    for row in range(0, len(column.values), LANES):
        values = read_floats(column, row)
        values = where(magnitude(values) < np.inf, values, 0.0)
        parts = where(magnitude(values) > 0, fill(1.0), 0.0)
        if len(codes):
            add_at(sums, codes, row, values, parts)
        else:
            add_at(sums, _EACH_LANE, 0, values, parts)
