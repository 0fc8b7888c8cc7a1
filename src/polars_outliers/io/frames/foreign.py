"""What pandas frames and Arrow tables share: the conversion of columns to and from Polars."""

import itertools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from polars_outliers.base.columns import tick
from polars_outliers.base.errors import OutlierError
from polars_outliers.engine.adapter import FrameAdapter
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import ROW
from polars_outliers.engine.views.cleaning import Action, replacements

UNCONVERTIBLE = (
    pa.ArrowException,
    pl.exceptions.PolarsError,
    TypeError,
    ValueError,
    OverflowError,
)
_DAY = 86_400 * 10**9
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


class ForeignAdapter(FrameAdapter, ABC):
    """A frame of another library. A column that Polars can't hold is of type Object."""

    def __init__(self, original: Any, names: Sequence[str]) -> None:
        for name, count in Counter(names).items():
            if count > 1:
                raise OutlierError(f"the frame has {count} columns named {name!r}: rename them")
        self.original = original
        self._types: dict[int, Any] = {}  # The Arrow type of each column that was read and has one.
        self._positions = {name: i for i, name in enumerate(names)}
        self._columns: dict[str, pl.Series] = {}
        super().__init__(original, pl.Schema({name: self._dtype(name) for name in names}))

    @property
    def frame(self) -> pl.DataFrame:
        return pl.DataFrame({name: self._converted(name) for name in self._positions})

    def take(self, task: Task, also: Iterable[str], extra: Mapping[str, pl.Expr]) -> pl.DataFrame:
        exact = {*task.by, task.order_by}
        names = (*task.reads, *also)
        frame = pl.DataFrame(
            {n: self._converted(n) if n in exact else self._values(n) for n in names}
        )
        return (
            frame.hstack(self.frame.with_columns(**extra).select(list(extra))) if extra else frame
        )

    def tick_multiples(self, names: Iterable[str]) -> dict[str, int]:
        return {
            name: tick_multiple
            for name in names
            if (tick_multiple := self._tick_multiple(name)) > 1
        }

    def _tick_multiple(self, name: str) -> int:
        kind, dtype = self._types.get(self._positions[name]), self.schema[name]
        if kind is None or not dtype.is_temporal() or dtype == pl.Date:
            return 1
        # Polars lacks the coarser units of time.
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        return (_DAY if pa.types.is_date64(kind) else _NANOSECONDS[kind.unit]) // tick(dtype)

    def table(self, table: pl.DataFrame, keys: Sequence[str]) -> Any:
        # A key gets its own type back by being copied from the first row that holds it.
        sources = {}
        for name in itertools.filterfalse(self._converts_back, keys):
            rows = self._converted(name).to_frame("key").lazy().with_row_index("row")
            found = table[name].to_frame("key").lazy()
            found = found.join(
                rows.group_by("key").agg(pl.col("row").min()),
                on="key",
                how="left",
                nulls_equal=True,
                maintain_order="left",
            )
            sources[name] = found.collect()["row"].to_numpy()
        return self._assemble(table, sources)

    def listing(self, table: pl.DataFrame, row: str, theirs: Sequence[str]) -> Any:
        return self._assemble(table, dict.fromkeys(theirs, table[row].to_numpy()))

    def with_new_values(
        self, verdicts: EagerVerdicts, action: Action, spared: pl.Series | None
    ) -> Any:
        new = replacements(verdicts, action, spared)
        return self._scattered({name: (table[ROW], table["new"]) for name, table in new.items()})

    def _converted(self, name: str) -> pl.Series:
        if name not in self._columns:
            self._columns[name] = self._read(self._positions[name]).alias(name)
        return self._columns[name]

    def _patched_arrow(self, name: str, rows: pl.Series, new: pl.Series) -> Any:
        """Give a column with new values in some rows, in its own Arrow type."""
        values = self._converted(name).clone().scatter(rows, new)
        return to_arrow(values, self._types[self._positions[name]])

    def _dtype(self, name: str) -> pl.DataType:
        """Give a column's Polars type, without converting it if that can be done."""
        return self._converted(name).dtype

    def _values(self, name: str) -> pl.Series:
        """Give a converted column in which NaN may stand for null."""
        return self._converted(name)

    def _converts_back(self, name: str) -> bool:
        """Tell whether the converted values convert back to the column's own type."""
        return False

    @abstractmethod
    def _scattered(self, patches: Mapping[str, tuple[pl.Series, pl.Series]]) -> Any:
        """Return the frame with, in some rows of each named column, new values."""

    @abstractmethod
    def _read(self, position: int) -> pl.Series:
        """Convert one column."""

    @abstractmethod
    def _assemble(self, table: pl.DataFrame, sources: dict[str, Any]) -> Any:
        """Convert a table, taking the columns in `sources` from those rows of the original."""


def from_arrow(array: Any) -> pl.Series:
    kind = array.type
    if pa.types.is_timestamp(kind) and (kind.tz or "").startswith(("+", "-")):
        # Polars knows no offsets such as +05:30.
        array = array.cast(pa.timestamp(kind.unit, "UTC"))
    elif pa.types.is_decimal256(kind) and kind.precision <= 38:
        array = array.cast(pa.decimal128(kind.precision, kind.scale))
    elif "decimal256(" in str(kind):
        # Polars panics on these, nested or not, where other types raise.
        raise TypeError("too many digits for Polars")
    return pl.Series(array)


def take_arrow(column: Any, rows: Any) -> Any:
    """Give some rows of a chunked array."""
    try:
        return column.take(rows)
    except pa.ArrowNotImplementedError:
        # Arrow can't take from string views, which Polars and DuckDB export, but it can slice them.
        runs = np.split(rows, np.flatnonzero(np.diff(rows.astype(np.int64)) != 1) + 1)
        chunks = [
            chunk for run in runs if run.size for chunk in column[run[0] : run[-1] + 1].chunks
        ]
        return pa.chunked_array(chunks, column.type).combine_chunks()


def to_arrow(new: pl.Series, kind: Any) -> Any:
    """Convert cleaned values to the Arrow type that they came from."""
    if pa.types.is_dictionary(kind):
        return pc.dictionary_encode(to_arrow(new, kind.value_type)).cast(kind)
    return new.to_arrow().cast(kind)
