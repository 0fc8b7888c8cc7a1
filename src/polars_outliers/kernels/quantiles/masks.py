"""Finding the values that lie beyond their groups' limits, and adding them up.

A row's verdict is two bits, in the words of two arrays. Its *flag* is set for an outlier. Its
*high* bit is set for an outlier above its limits, and without the flag for NaN.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_outliers.kernels.bits import (
    count_bits,
    first_bits,
    lowest_bit,
    prefetch,
    without_lowest,
)
from polars_outliers.kernels.jit import Floats, Indices, Ints, inlined, kernel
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
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import BLOCK_ROWS, Column, spans, stored, thread_spans
from polars_outliers.kernels.sources.values import Stored, read_floats

Words = NDArray[np.uint16]
_WORD = (1 << LANES) - 1
_EACH_LANE = np.arange(LANES, dtype=np.uint32)
# Bits are listed so many at a time, whether they are there or not, which spares a branch.
SPARE = 8


class Counts(NamedTuple):
    """Values of each kind, with a row for each column and a column for each group."""

    below: Ints
    above: Ints
    missing: Ints


class OutlierBits:
    """Some columns against their limits: a row of `lower` and of `upper` for each.

    An outlier lies strictly beyond its group's limit, and below comes first. NaN is no outlier,
    and as a limit it is none. The values are read once, and leave two bits each.
    """

    def __init__(
        self, columns: Sequence[Column], codes: Indices, lower: Floats, upper: Floats
    ) -> None:
        self.height, self._groups = rows, groups = len(columns[0]), lower.shape[1]
        self._codes = codes = codes if groups > 1 else codes[:0]
        shape = len(columns), -(-rows // 64)
        self._flags, self._high = np.zeros(shape, np.int64), np.zeros(shape, np.int64)

        def mark_column(i: int) -> None:
            limits = np.empty((groups, 2))
            limits[:, 0], limits[:, 1] = lower[i], upper[i]
            flags, high = self._flags[i].view(np.uint16), self._high[i].view(np.uint16)

            # No two threads share a word.
            def mark_words(words: slice) -> None:
                row = LANES * words.start
                for piece in stored(columns[i], slice(row, min(LANES * words.stop, rows))):
                    _compare(piece, codes[row : row + len(piece.values)], limits, row, flags, high)
                    row += len(piece.values)

            pool.run(mark_words, thread_spans(len(flags), pool.MIN_VALUES // LANES))

        pool.run_columns(mark_column, range(len(columns)), rows)

    def bits(self) -> Ints:
        """Give a row of words for each column, with a bit for each outlier, as Arrow lays them."""
        return self._flags

    def rows(self) -> list[Indices]:
        """Give each column's outlying rows, in rising order."""

        def listed(i: int) -> Indices:
            flags = self._flags[i]
            rows = np.empty(np.bitwise_count(flags.view(np.uint64)).sum() + SPARE, np.uint32)
            _list_rows(flags, rows)
            return rows[:-SPARE]

        return pool.run_columns(listed, range(len(self._flags)), self.height // 8)

    def counts(self) -> Counts:
        """Count each group's outliers on each side, and its missing values."""
        table = np.zeros((len(self._flags), len(Counts._fields), self._groups), np.int64)

        def count(i: int) -> None:
            _count_bits_by_group(self._flags[i], self._high[i], self._codes, table[i])

        pool.run_columns(count, range(len(table)), self.height // 8)
        return Counts(*table.swapaxes(0, 1))


def totals(column: Column, codes: Indices, groups: int) -> tuple[Floats, Ints]:
    """Give the sum of each group's finite values, and how many of them aren't zero."""
    codes = codes if groups > 1 else codes[:0]

    def add(span: slice) -> Floats:
        sums, row = np.zeros((groups if groups > 1 else LANES, 2)), span.start
        for piece in stored(column, span):
            _add_up(piece, codes[row : row + len(piece.values)], sums)
            row += len(piece.values)
        return sums

    sums = np.zeros((groups, 2))
    for part in pool.run(add, spans(len(column), max(4 * BLOCK_ROWS, 16 * groups))):
        with np.errstate(all="ignore"):
            sums += part if groups > 1 else part.sum(0)
    return sums[:, 0].copy(), sums[:, 1].astype(np.int64)


@kernel
def _compare(
    column: Stored, codes: Indices, limits: Floats, first: int, flags: Words, high: Words
) -> None:
    """Set the bits of some values, from bit `first` on. The bits behind that must be clear.

    A row of `limits` has a group's lower and upper limit, where one cache miss fetches both.
    """
    word, shift = np.uintp(first // LANES), first % LANES
    flagged, highs = np.int64(flags[word]), np.int64(high[word])
    for row in range(0, len(column.values), LANES):
        values, (lower, upper) = read_floats(column, row), look_up(limits, codes, row)
        below, above = pack(values < lower), pack(values > upper)
        present = first_bits(len(column.values) - row, LANES)
        flagged |= ((below | above) & present) << shift
        highs |= ((above & ~below | ~pack(values <= values)) & present) << shift
        flags[word], high[word] = flagged & _WORD, highs & _WORD
        word, flagged, highs = word + np.uintp(1), flagged >> LANES, highs >> LANES
    if flagged | highs:
        flags[word], high[word] = flagged, highs


@kernel
def _count_bits_by_group(flags: Ints, high: Ints, codes: Indices, counts: Ints) -> None:
    """Count each group's values that are below, above and NaN, in a row each, from words of 64."""
    for word in range(len(flags)):
        for line in range(0, 64 if len(codes) else 0, LANES):
            prefetch(codes, 64 * word + line + AHEAD)
        lows, highs = int(flags[word] ^ high[word]), int(high[word])
        bits = lows | highs
        while bits:
            bit = lowest_bit(bits)
            kind = (lows >> bit & 1) + 2 * (highs >> bit & 1) - 1
            counts[
                np.uintp(kind), codes[np.uintp(64 * word + bit)] if len(codes) else np.uint32(0)
            ] += 1
            bits = without_lowest(bits)


@inlined
def list_bits(bits: int, first: int, rows: Indices, size: int) -> int:
    """Append the rows of a word's set bits to `size` others, and count all. `SPARE` more follow."""
    stop = size + count_bits(bits)
    while True:
        for i in range(SPARE):
            rows[np.uintp(size + i)] = first + lowest_bit(bits)
            bits = without_lowest(bits)
        size += SPARE
        if size >= stop:
            return stop


@kernel
def _list_rows(flags: Ints, rows: Indices) -> None:
    """List the rows that are below or above."""
    size = 0
    for word in range(len(flags)):
        size = list_bits(flags[word], 64 * word, rows, size)


@kernel
def _add_up(column: Stored, codes: Indices, sums: Floats) -> None:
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
