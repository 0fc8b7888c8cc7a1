"""pandas frames and Arrow tables. Both reach Polars through Arrow, a column at a time."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_outliers.errors import OutlierError
from polars_outliers.frames import Host

try:
    import pyarrow as pa
    import pyarrow.compute as pc
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "pandas frames are converted by pyarrow, which is missing: pip install pyarrow",
        name=error.name,
    ) from error

_UNCONVERTIBLE = (
    pa.ArrowException,
    pl.exceptions.PolarsError,
    TypeError,
    ValueError,
    OverflowError,
)
_DAY = 86_400 * 10**9
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


class _ForeignHost(Host, ABC):
    """A frame with a Polars twin, in which a column that Polars can't hold is of type Object."""

    def __init__(self, original: Any, names: Sequence[str]) -> None:
        for name, count in Counter(names).items():
            if count > 1:
                raise OutlierError(f"the frame has {count} columns named {name!r}: rename them")
        # `_read` needs the original before `Host` is set up, which then replaces it.
        self.original = original
        self._positions = {name: i for i, name in enumerate(names)}
        super().__init__(pl.DataFrame({name: self._read(i) for i, name in enumerate(names)}))
        self.original = original

    def table(self, table: pl.DataFrame) -> Any:
        # A key gets its own type back by being copied from the first row that holds it.
        sources = {}
        for name in _theirs(table.columns):
            keys = self._twin(name).to_frame("key").lazy().with_row_index("row")
            found = table[name].to_frame("key").lazy()
            found = found.join(
                keys.group_by("key").agg(pl.col("row").min()),
                on="key",
                how="left",
                nulls_equal=True,
                maintain_order="left",
            )
            sources[name] = found.collect()["row"].to_numpy()
        return self._assemble(table, sources)

    def listing(self, table: pl.DataFrame) -> Any:
        rows = table.to_series().to_numpy()
        return self._assemble(table, dict.fromkeys(_theirs(table.columns[1:]), rows))

    def _twin(self, name: str) -> pl.Series:
        assert isinstance(self.frame, pl.DataFrame)
        return self.frame.to_series(self._positions[name])

    @abstractmethod
    def _read(self, position: int) -> pl.Series:
        """Convert one column."""

    @abstractmethod
    def _assemble(self, table: pl.DataFrame, sources: dict[str, Any]) -> Any:
        """Convert a table, taking the columns in `sources` from those rows of the original."""


class PandasHost(_ForeignHost):
    """A pandas DataFrame. Column names that are not text go by their `str`."""

    def __init__(self, frame: Any) -> None:
        if frame.columns.nlevels > 1:
            raise OutlierError(
                "the frame's columns are a MultiIndex: give each column one name, as with "
                "frame.set_axis(frame.columns.to_flat_index(), axis=1)"
            )
        self._types: dict[int, Any] = {}
        super().__init__(frame, [str(name) for name in frame.columns])

    def listing(self, table: pl.DataFrame) -> Any:
        return super().listing(table).set_axis(self.original.index[table.to_series().to_numpy()])

    def with_columns(self, columns: pl.DataFrame) -> Any:
        import pandas as pd

        # `assign` copies just as much as this version of pandas needs to keep the two apart.
        result = self.original.assign()
        for series in columns:
            if series.name in self._positions:
                result.isetitem(self._positions[series.name], self._patched(series))
        if added := [series for series in columns if series.name not in self._positions]:
            new = pl.DataFrame(added).to_pandas().set_axis(result.index)
            result = pd.concat([result, new], axis=1).rename_axis(columns=result.columns.name)
            result.attrs = self.original.attrs.copy()
        return result

    def filter(self, mask: pl.Series) -> Any:
        return self.original.take(mask.arg_true().to_numpy())

    def _read(self, position: int) -> pl.Series:
        import pandas as pd

        column = self._dense(position)
        try:
            if isinstance(column.dtype, pd.CategoricalDtype | pd.PeriodDtype | pd.IntervalDtype):
                return _categories(column.astype("category").cat)
            array = pa.array(column, from_pandas=True)
            self._types[position] = array.type
            return _from_arrow(array)
        except _UNCONVERTIBLE:
            return pl.Series(column.to_numpy(object, na_value=None).tolist(), dtype=pl.Object)

    def _dense(self, position: int) -> Any:
        import pandas as pd

        column = self.original.iloc[:, position]
        return column.sparse.to_dense() if isinstance(column.dtype, pd.SparseDtype) else column

    def _patched(self, new: pl.Series) -> Any:
        """Write the values that differ into a copy of the column, and leave the rest alone."""
        import pandas as pd

        position, old = self._positions[new.name], self._twin(new.name)
        original = self.original.iloc[:, position]
        changed = new.ne_missing(old)
        if not changed.any():
            return original
        column = self._dense(position).copy()
        emptied, moved = changed & new.is_null(), changed & new.is_not_null()
        if moved.any():
            values = _to_arrow(new.filter(moved), old.filter(moved), self._types[position])
            if column.dtype == object:
                column.iloc[moved.to_numpy()] = np.array(values.to_pylist(), dtype=object)
            else:
                mapper = pd.ArrowDtype if isinstance(column.dtype, pd.ArrowDtype) else None
                column.iloc[moved.to_numpy()] = values.to_pandas(types_mapper=mapper).array
        sparse = isinstance(original.dtype, pd.SparseDtype)
        if emptied.any():
            if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":
                column, sparse = column.convert_dtypes(), False
            column.iloc[emptied.to_numpy()] = None
        return column.astype(original.dtype) if sparse else column

    def _assemble(self, table: pl.DataFrame, sources: dict[str, Any]) -> Any:
        result = pl.DataFrame([series for series in table if series.name not in sources])
        frame = result.to_pandas()
        for name, rows in sources.items():
            position = self._positions[name]
            values = self.original.iloc[:, position].take(rows).set_axis(frame.index)
            frame.insert(table.columns.index(name), self.original.columns[position], values)
        return frame


class ArrowHost(_ForeignHost):
    """An Arrow Table."""

    def __init__(self, table: Any) -> None:
        super().__init__(table, table.column_names)

    def with_columns(self, columns: pl.DataFrame) -> Any:
        result = self.original
        for series in columns:
            if (position := self._positions.get(series.name)) is None:
                result = result.append_column(series.name, series.to_arrow())
                continue
            field = result.field(position)
            values = _to_arrow(series, self._twin(series.name), field.type)
            field = field.with_nullable(field.nullable or series.has_nulls())
            result = result.set_column(position, field, values)
        return result

    def filter(self, mask: pl.Series) -> Any:
        rows = mask.arg_true().to_numpy()
        columns = [_take(column, rows) for column in self.original.columns]
        return pa.Table.from_arrays(columns, schema=self.original.schema)

    def _read(self, position: int) -> pl.Series:
        column = self.original.column(position)
        try:
            return _from_arrow(column)
        except _UNCONVERTIBLE:
            return pl.Series(column.to_pylist(), dtype=pl.Object)

    def _assemble(self, table: pl.DataFrame, sources: dict[str, Any]) -> Any:
        ours = pl.DataFrame([series for series in table if series.name not in sources])
        result = ours.to_arrow()
        for name, rows in sources.items():
            values = _take(self.original.column(name), rows)
            result = result.add_column(table.columns.index(name), self.original.field(name), values)
        return result


def _theirs(names: list[str]) -> list[str]:
    """Pick a result's keys and labels: they come before `column`, which a clash may lengthen."""
    return names[: max(i for i, name in enumerate(names) if re.fullmatch("column_*", name))]


def _categories(column: Any) -> pl.Series:
    """Read categories as an Enum, which keeps their order and is never taken for a number."""
    names = pl.Series([str(category) for category in column.categories], dtype=pl.String)
    if names.is_duplicated().any():
        raise TypeError("two categories are spelled alike")
    codes = pl.Series(column.codes.to_numpy()).replace(-1, None)
    return names.cast(pl.Enum(names)).gather(codes)


def _from_arrow(array: Any) -> pl.Series:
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


def _to_arrow(new: pl.Series, old: pl.Series, kind: Any) -> Any:
    """Convert cleaned values to the Arrow type that they came from."""
    if pa.types.is_dictionary(kind):
        return pc.dictionary_encode(_to_arrow(new, old, kind.value_type)).cast(kind)
    if new.dtype.is_temporal() and new.dtype != pl.Date:
        # Polars lacks the coarser units, so a cap is rounded once more, away from the outlier.
        own = _DAY if pa.types.is_date64(kind) else _NANOSECONDS[kind.unit]
        step = own // _NANOSECONDS[getattr(new.dtype, "time_unit", "ns")]
        ticks = new.to_physical()
        raised = (ticks > old.to_physical()).cast(pl.Int64)
        new = ((ticks + raised * (step - 1)) // step * step).cast(new.dtype)
    return new.to_arrow().cast(kind)


def _take(column: Any, rows: Any) -> Any:
    try:
        return column.take(rows)
    except pa.ArrowNotImplementedError:
        # Arrow can't take from string views, which Polars and DuckDB export, but it can slice them.
        runs = np.split(rows, np.flatnonzero(np.diff(rows.astype(np.int64)) != 1) + 1)
        chunks = [
            chunk for run in runs if run.size for chunk in column[run[0] : run[-1] + 1].chunks
        ]
        return pa.chunked_array(chunks, column.type).combine_chunks()
