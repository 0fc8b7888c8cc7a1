"""Finding the values that lie beyond their groups' limits."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from polars_outliers.base.jit import Bytes, Floats, Indices, Ints, Mask
from polars_outliers.quantiles import bins
from polars_outliers.quantiles.limits import KINDS, add_up, classify, find_outside
from polars_outliers.quantiles.population import Binned
from polars_outliers.sources import pool
from polars_outliers.sources.blocks import BLOCK_ROWS, Block, Column, floats, pieces, spans

T = TypeVar("T")

# Columns with up to this many flags in all get one series, and a slice each, which spares Python.
_FEW_FLAGS = 1 << 20


class Outliers(NamedTuple):
    """A column's outlying rows, ascending, and their values."""

    rows: Indices
    values: Floats


class Counts(NamedTuple):
    """Values of each kind, with a row for each column and a column for each group."""

    missing: Ints
    below: Ints
    above: Ints


class _Found(NamedTuple):
    """The outliers of some rows, counted from the first of those, and `classify`'s kinds."""

    rows: Indices
    values: Floats
    kinds: Ints


class Marks:
    """Some columns against their limits: a row of `lower` and of `upper` for each.

    An outlier lies strictly beyond its group's limit. NaN never does, and as a limit it is none.
    Where a column was `binned` with the same `codes`, only bins that reach a limit are read.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        codes: Indices,
        lower: Floats | Sequence[Floats],
        upper: Floats | Sequence[Floats],
        binned: Sequence[Binned | None] | None = None,
    ) -> None:
        self._columns, self._lower, self._upper = columns, lower, upper
        self._binned = binned or [None] * len(columns)
        self._rows, self._groups = (len(columns[0]), len(lower[0])) if columns else (0, 0)
        self._codes = codes if self._groups > 1 else codes[:0]

    def flags(self) -> list[pl.Series]:
        """Give each column's flags. Unless the outliers are known, it keeps nothing else."""
        rows, count = self._rows, len(self._columns)
        if rows * count <= _FEW_FLAGS:
            table = np.zeros((count, rows), np.uint8)
            for own, found in zip(table, self._found, strict=True):
                own.put(found.rows, 1)
            flags = _packed(table.ravel())
            return [flags.slice(i * rows, rows) for i in range(count)]
        if "_found" in vars(self):
            return self._each(lambda i: _flags(slice(0, rows), self._found[i]))
        return self._each(lambda i: pl.concat(self._search(i, _flags), rechunk=True))

    def outliers(self) -> list[Outliers]:
        """Give each column's outliers."""
        return [Outliers(found.rows, found.values) for found in self._found]

    def counts(self) -> Counts:
        """Count each group's missing values, and its outliers on each side. Below comes first."""
        table, found = np.empty((KINDS, len(self._columns), self._groups), np.int64), self._found

        def count(i: int) -> None:
            counts = np.bincount(found[i].kinds, minlength=KINDS * self._groups)
            table[:, i] = counts.reshape(self._groups, KINDS).T
            if (binned := self._binned[i]) and binned.missing is not None:
                Counts(*table).missing[i] = binned.missing

        pool.run_columns(count, range(len(found)), self._groups + self._rows // 64)
        return Counts(*table)

    @cached_property
    def _found(self) -> list[_Found]:
        def placed(span: slice, found: _Found) -> _Found:
            return found._replace(rows=found.rows + np.uint32(span.start)) if span.start else found

        def find(i: int) -> _Found:
            parts = self._search(i, placed)
            if len(parts) == 1:
                return parts[0]
            return _Found(*map(np.concatenate, zip(*parts, strict=True)))

        return self._each(find)

    def _each(self, function: Callable[[int], T]) -> list[T]:
        return pool.run_columns(function, range(len(self._columns)), self._rows)

    def _search(self, i: int, keep: Callable[[slice, _Found], T]) -> list[T]:
        """Hand `keep` what is found in each piece of a column."""
        column, binned, codes = self._columns[i], self._binned[i], self._codes
        limits = np.empty(2 * self._groups)
        np.fmax(self._lower[i], -np.inf, out=limits[::2])
        np.fmin(self._upper[i], np.inf, out=limits[1::2])

        def read_all(span: slice) -> T:
            return keep(span, _judge(floats(column, span), codes[span], limits))

        if binned is None:
            return pool.run(read_all, pieces(column, slice(0, self._rows)) or [slice(0, 0)])
        suspects, shift = _suspects(binned, limits), np.uint32(binned.grid.shift)

        def read_suspects(span: slice) -> T:
            block = Block({binned.population.column: column}, span, codes[span], span.start)
            rows, values, slots = binned.pick(block, binned.bins_of(block), suspects)
            found = _judge(values, slots >> shift, limits)
            return keep(span, found._replace(rows=rows.take(found.rows)))

        return pool.run(read_suspects, spans(self._rows, 2 * BLOCK_ROWS))


def _judge(values: Floats, codes: Indices, limits: Floats) -> _Found:
    rows = np.empty(len(values), np.uint32)
    rows = rows[: find_outside(values, codes, limits, rows)].copy()
    kinds, outlying = np.empty(len(rows), np.int64), np.empty(len(rows))
    size = classify(values, codes, limits, rows, kinds, outlying)
    return _Found(rows[:size], outlying[:size], kinds)


def _suspects(binned: Binned, limits: Floats) -> Mask:
    """Mark the slots that may hold an outlier. Bins rise with the values, and with limits."""
    grid = binned.grid
    with np.errstate(over="ignore"):
        below = grid.bins_of(np.nextafter(limits[::2], -np.inf))
        above = grid.bins_of(np.nextafter(limits[1::2], np.inf))
    own = np.arange(1 << grid.shift, dtype=np.uint8)
    suspects = (own <= below[:, None]) | (own >= above[:, None])
    suspects[:, bins.MISSING] = False
    return suspects.ravel()


def _flags(span: slice, found: _Found) -> pl.Series:
    flags = np.zeros(span.stop - span.start, np.uint8)
    flags.put(found.rows, 1)
    return _packed(flags)


def _packed(flags: Bytes) -> pl.Series:
    # Polars packs bytes into bits without the GIL, and Booleans with it.
    return pl.Series(flags).cast(pl.Boolean)


def totals(column: Column, codes: Indices, groups: int) -> tuple[Floats, Ints]:
    """Give the sum of each group's finite values, and how many of them aren't zero."""

    def add(share: slice) -> Floats:
        sums = np.zeros((groups, 2))
        for span in pieces(column, share):
            add_up(floats(column, span), codes[span] if groups > 1 else codes[:0], sums)
        return sums

    sums = np.zeros((groups, 2))
    with np.errstate(all="ignore"):
        for part in pool.run(add, spans(len(column), max(BLOCK_ROWS, 16 * groups))):
            sums += part
    return sums[:, 0].copy(), sums[:, 1].astype(np.int64)
