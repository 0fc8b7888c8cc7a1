"""Finding the values that lie beyond their groups' limits."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from polars_outliers.kernels.jit import Floats, Indices, Ints
from polars_outliers.kernels.lanes import LANES
from polars_outliers.kernels.quantiles.limits import SPARE, add_up, count_marks, list_marks, mark
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import BLOCK_ROWS, Column, shares, spans
from polars_outliers.kernels.sources.stored import stored


class Counts(NamedTuple):
    """Values of each kind, with a row for each column and a column for each group."""

    below: Ints
    above: Ints
    missing: Ints


class Marks:
    """Some columns against their limits: a row of `lower` and of `upper` for each.

    An outlier lies strictly beyond its group's limit, and below comes first. NaN is no outlier,
    and as a limit it is none. The values are read once, and leave two bits each.
    """

    def __init__(
        self, columns: Sequence[Column], codes: Indices, lower: Floats, upper: Floats
    ) -> None:
        self._rows, self._groups = rows, groups = len(columns[0]), lower.shape[1]
        self._codes = codes = codes if groups > 1 else codes[:0]
        self._low, self._high = np.zeros((2, len(columns), -(-rows // 64)), np.int64)

        def mark_column(i: int) -> None:
            limits = np.empty((groups, 2))
            limits[:, 0], limits[:, 1] = lower[i], upper[i]
            low, high = self._low[i].view(np.uint16), self._high[i].view(np.uint16)

            # No two threads share a word.
            def mark_words(words: slice) -> None:
                row = LANES * words.start
                for piece in stored(columns[i], slice(row, min(LANES * words.stop, rows))):
                    mark(piece, codes[row : row + len(piece.values)], limits, row, low, high)
                    row += len(piece.values)

            pool.run(mark_words, shares(len(low), BLOCK_ROWS // 2 // LANES))

        pool.run_columns(mark_column, range(len(columns)), rows)

    def flags(self) -> list[pl.Series]:
        """Give each column's flags. The bits are laid out as Arrow's are, so none is converted."""
        bits = pa.allocate_buffer(self._low.nbytes)
        np.bitwise_xor(self._low.ravel(), self._high.ravel(), np.frombuffer(bits, np.int64))
        array = pa.Array.from_buffers(pa.bool_(), 8 * bits.size, [None, bits])
        # Given the array itself, Polars would take the time to load pyarrow.compute.
        flags = pl.Series(SimpleNamespace(__arrow_c_array__=array.__arrow_c_array__))
        return [flags.slice(i * 8 * words.nbytes, self._rows) for i, words in enumerate(self._low)]

    def rows(self) -> list[Indices]:
        """Give each column's outlying rows, in rising order."""

        def listed(i: int) -> Indices:
            low, high = self._low[i], self._high[i]
            rows = np.empty(np.bitwise_count((low ^ high).view(np.uint64)).sum() + SPARE, np.uint32)
            list_marks(low, high, rows)
            return rows[:-SPARE]

        return pool.run_columns(listed, range(len(self._low)), self._rows // 8)

    def counts(self) -> Counts:
        """Count each group's outliers on each side, and its missing values."""
        table = np.zeros((len(self._low), len(Counts._fields), self._groups), np.int64)

        def count(i: int) -> None:
            count_marks(self._low[i], self._high[i], self._codes, table[i])

        pool.run_columns(count, range(len(table)), self._rows // 8)
        return Counts(*table.swapaxes(0, 1))


def totals(column: Column, codes: Indices, groups: int) -> tuple[Floats, Ints]:
    """Give the sum of each group's finite values, and how many of them aren't zero."""
    codes = codes if groups > 1 else codes[:0]

    def add(span: slice) -> Floats:
        sums, row = np.zeros((groups if groups > 1 else LANES, 2)), span.start
        for piece in stored(column, span):
            add_up(piece, codes[row : row + len(piece.values)], sums)
            row += len(piece.values)
        return sums

    sums = np.zeros((groups, 2))
    for part in pool.run(add, spans(len(column), max(4 * BLOCK_ROWS, 16 * groups))):
        with np.errstate(all="ignore"):
            sums += part if groups > 1 else part.sum(0)
    return sums[:, 0].copy(), sums[:, 1].astype(np.int64)
