"""Finding the values that lie beyond their groups' limits."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from polars_outliers.base.jit import Floats, Indices, Ints, Mask
from polars_outliers.quantiles import bins
from polars_outliers.quantiles.limits import add_up, find_beyond
from polars_outliers.quantiles.population import Binned
from polars_outliers.sources import pool
from polars_outliers.sources.blocks import BLOCK_ROWS, NO_CODES, Block, Column, floats, spans

T = TypeVar("T")

_FEW_ROWS = 1 << 13


class Outliers(NamedTuple):
    """A column's outlying rows, ascending, and their values."""

    rows: Indices
    values: Floats


class Counts(NamedTuple):
    """Values of each kind, with a row for each column and a column for each group."""

    missing: Ints
    below: Ints
    above: Ints


class Marks:
    """Some columns against their limits: a row of `lower` and of `upper` for each.

    An outlier lies strictly beyond its group's limit, and NaN never does. Where a column was
    `binned` with the same `codes`, only the values in bins that reach a limit are read.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        codes: Indices,
        lower: Floats | Sequence[Floats],
        upper: Floats | Sequence[Floats],
        binned: Sequence[Binned | None] | None = None,
    ) -> None:
        self._columns, self._codes, self._lower, self._upper = columns, codes, lower, upper
        self._binned = binned or [None] * len(columns)
        self._rows = len(columns[0]) if columns else 0
        self._outliers: list[Outliers] | None = None

    def flags(self) -> list[pl.Series]:
        """Give each column's flags."""
        if self._rows <= _FEW_ROWS:
            # Making one series and slicing it spares Python.
            found = [
                np.uint32(i * self._rows) + self._rows_of(i) for i in range(len(self._columns))
            ]
            flags = _flags(len(found) * self._rows, np.concatenate([NO_CODES, *found]))
            return [flags.slice(i * self._rows, self._rows) for i in range(len(found))]

        def flag(i: int) -> pl.Series:
            if self._outliers is not None:
                return _flags(self._rows, self._outliers[i].rows)
            pieces = self._search(i, lambda span, rows, *_: _flags(span.stop - span.start, rows))
            return pl.concat(pieces, rechunk=True) if len(pieces) > 1 else pieces[0]

        return self._each(flag)

    def outliers(self) -> list[Outliers]:
        """Give each column's outliers."""

        def keep(span: slice, rows: Indices, values: Floats, which: Indices) -> Outliers:
            return Outliers(rows + np.uint32(span.start), values.take(which))

        def find(i: int) -> Outliers:
            pieces = self._search(i, keep)
            if len(pieces) == 1:
                return pieces[0]
            return Outliers(*map(np.concatenate, zip(*pieces, strict=True)))

        if self._outliers is None:
            self._outliers = self._each(find)
        return self._outliers

    def counts(self) -> Counts:
        """Count each group's missing values, and its outliers on each side."""
        outliers, groups = self.outliers(), len(self._lower[0]) if self._columns else 0
        counts = Counts(*np.zeros((3, len(outliers), groups), np.int64))

        def add(out: Ints, rows: Indices | Ints) -> None:
            if len(rows):
                np.add.at(out, self._codes_at(rows), 1)

        def count(i: int) -> None:
            rows, values = outliers[i]
            below = values < self._lower[i].take(self._codes_at(rows))
            add(counts.below[i], rows[below])
            add(counts.above[i], rows[~below])
            add(counts.missing[i], self._missing(i))

        self._each(count)
        return counts

    def _rows_of(self, i: int) -> Indices:
        if self._outliers is not None:
            return self._outliers[i].rows
        pieces: list[Indices] = self._search(i, lambda _, rows, *__: rows)
        return pieces[0]

    def _each(self, function: Callable[[int], T]) -> list[T]:
        return pool.run_columns(function, range(len(self._columns)), self._rows)

    def _codes_at(self, rows: Indices | Ints) -> Indices:
        return self._codes.take(rows) if len(self._codes) else np.zeros(len(rows), np.uint32)

    def _missing(self, i: int) -> Ints:
        column, binned = self._columns[i], self._binned[i]
        if isinstance(column, pl.Series) and not (column.dtype.is_float() or column.has_nulls()):
            return np.empty(0, np.int64)

        def find(span: slice) -> Ints:
            kept = binned.kept if binned else None
            gaps = np.isnan(floats(column, span)) if kept is None else kept[span] == bins.MISSING
            rows: Ints = np.flatnonzero(gaps) + span.start
            return rows

        return np.concatenate(pool.run(find, spans(self._rows) or [slice(0, 0)]))

    def _search(self, i: int, keep: Callable[[slice, Indices, Floats, Indices], T]) -> list[T]:
        """For each piece of a column, `keep` gets its span and the outlying rows within it.

        It also gets the values that were read, and which of those are the outliers.
        """
        column, binned = self._columns[i], self._binned[i]
        limits = np.empty((len(self._lower[i]), 2))
        limits[:, 0], limits[:, 1] = self._lower[i], self._upper[i]
        codes = self._codes if len(limits) > 1 else self._codes[:0]

        def beyond(values: Floats, codes: Indices) -> Indices:
            which = np.empty(len(values), np.uint32)
            return which[: find_beyond(values, codes, limits.ravel(), which)]

        def read_all(span: slice) -> T:
            values = floats(column, span)
            rows = beyond(values, codes[span])
            return keep(span, rows, values, rows)

        if binned is None:
            return pool.run(read_all, spans(self._rows) or [slice(0, 0)])
        suspects, shift = _suspects(binned, limits), np.uint32(binned.grid.shift)

        def read_suspects(span: slice) -> T:
            block = Block({binned.population.column: column}, span, codes[span], span.start)
            rows, values, slots = binned.pick(block, binned.bins(block), suspects)
            which = beyond(values, slots >> shift)
            return keep(span, rows.take(which), values, which)

        return pool.run(read_suspects, spans(self._rows, 2 * BLOCK_ROWS))


def _suspects(binned: Binned, limits: Floats) -> Mask:
    """Mark the slots that may hold an outlier. Bins rise with the values, and with limits."""
    grid, lower, upper = binned.grid, limits[:, 0], limits[:, 1]
    # The nearest values that are outliers. A limit that is NaN has the bin of missing values.
    with np.errstate(over="ignore"):
        below = grid.bins_of(np.nextafter(lower, -np.inf))
        above = grid.bins_of(np.nextafter(np.where(np.isnan(upper), np.inf, upper), np.inf))
    own = np.arange(1 << grid.shift, dtype=np.uint8)
    suspects = (own <= below[:, None]) | (own >= above[:, None])
    suspects[:, bins.MISSING] = False
    return suspects.ravel()


def _flags(size: int, rows: Indices) -> pl.Series:
    flags = np.zeros(size, np.uint8)
    flags.put(rows, 1)
    # Polars packs bytes into bits without the GIL, and Booleans with it.
    return pl.Series(flags).cast(pl.Boolean)


def totals(column: Column, codes: Indices, groups: int) -> tuple[Floats, Ints]:
    """Give the sum of each group's finite values, and how many of them aren't zero."""

    def add(share: slice) -> Floats:
        sums = np.zeros((groups, 2))
        for start in range(share.start, share.stop, BLOCK_ROWS):
            span = slice(start, min(start + BLOCK_ROWS, share.stop))
            add_up(floats(column, span), codes[span], sums)
        return sums

    sums = np.zeros((groups, 2))
    with np.errstate(all="ignore"):
        for part in pool.run(add, spans(len(column), max(BLOCK_ROWS, 16 * groups))):
            sums += part
    return sums[:, 0].copy(), sums[:, 1].astype(np.int64)
