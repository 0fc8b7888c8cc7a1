"""Columns that are read a block of rows at a time, so that no copy of them all is needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from polars_outliers.kernels.jit import Floats, Indices, kernel
from polars_outliers.kernels.lanes import LANES, write_within
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import Column, floats, is_floats, spans, stored, take
from polars_outliers.kernels.sources.values import Stored, read_floats

T = TypeVar("T")

# Blocks half as large stay in the second cache, but lose a quarter to Python and its lock.
_BLOCK_VALUES = 1 << 18
# Each thread may hold a copy of 32 MiB.
_MAX_GATHERED_VALUES = 1 << 22


@kernel
def _copy(column: Stored, out: Floats) -> None:
    for i in range(0, len(out), LANES):
        write_within(read_floats(column, i), out, i)


@dataclass(frozen=True)
class Columns:
    """Some columns, or their `rows`. Those that are `logged` are read as logarithms."""

    columns: Sequence[Column]
    logged: Sequence[bool]
    rows: Indices | None = None

    @classmethod
    def of(cls, columns: Sequence[Column], logged: Sequence[bool] = ()) -> "Columns":
        """View as an array each column that can be, which makes its blocks cheaper."""
        whole = slice(0, len(columns[0]))
        viewed = [floats(each, whole) if is_floats(each) else each for each in columns]
        return cls(viewed, logged or [False] * len(columns))

    @property
    def size(self) -> int:
        return len(self.columns[0] if self.rows is None else self.rows)

    def only(self, rows: Indices) -> "Columns":
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def converted(self) -> "Columns":
        """Copy as Float64 the columns that are not, from which scattered rows come far slower."""

        def convert(column: Column) -> Column:
            return column if is_floats(column) else floats(column, slice(0, len(column)))

        return replace(self, columns=pool.run(convert, self.columns))

    def gathered(self) -> "Columns":
        """Copy scattered rows that will be read many times, unless that takes too much memory."""
        if self.rows is None or self.size * len(self.columns) > _MAX_GATHERED_VALUES:
            return self
        return Columns.of(list(self.read()))

    def read(self, span: slice | None = None) -> Floats:
        """Give `values[column, row]`. What is missing, or has no logarithm, is not finite."""
        span = span or slice(0, self.size)
        block = np.empty((len(self.columns), span.stop - span.start))
        for column, logged, out in zip(self.columns, self.logged, block, strict=True):
            if self.rows is None:
                row = 0
                for piece in stored(column, span):
                    _copy(piece, out[row : (row := row + len(piece.values))])
            else:
                out[:] = take(column, self.rows[span])
            if logged:
                with np.errstate(divide="ignore", invalid="ignore"):
                    np.log(out, out=out)
        return block

    def each(self, step: Callable[[Floats, slice], T]) -> list[T]:
        """Run a step on every block and its span, on all threads."""
        cuts = spans(self.size, _BLOCK_VALUES // len(self.columns)) or [slice(0, 0)]
        return pool.run(lambda span: step(self.read(span), span), cuts)
