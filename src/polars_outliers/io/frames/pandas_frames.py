"""pandas frames."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from polars_outliers.base.columns import frame_of
from polars_outliers.base.errors import OutlierError
from polars_outliers.io.frames.foreign import (
    UNCONVERTIBLE,
    ForeignAdapter,
    from_arrow,
    take_arrow,
    to_arrow,
)
from polars_outliers.kernels.sources import pool

_PLAIN = {np.dtype(code): pl.Series(np.empty(0, code)).dtype for code in "?bhilqBHILQfd"}


class PandasAdapter(ForeignAdapter):
    """A pandas DataFrame. Column names that are not text go by their `str`."""

    def __init__(self, frame: Any) -> None:
        if frame.columns.nlevels > 1:
            raise OutlierError(
                "the frame's columns are a MultiIndex: give each column one name, as with "
                "frame.set_axis(frame.columns.to_flat_index(), axis=1)"
            )
        self._dtypes = list(frame.dtypes)
        super().__init__(frame, [str(name) for name in frame.columns])

    def listing(self, table: pl.DataFrame, row: str, theirs: Sequence[str]) -> Any:
        index = self.original.index[table[row].to_numpy()]
        return super().listing(table, row, theirs).set_axis(index)

    def with_columns(self, columns: pl.DataFrame) -> Any:
        frame = self.original
        new = columns.to_pandas().set_axis(frame.index)
        result = pd.concat([frame, new], axis=1).rename_axis(columns=frame.columns.name)
        result.attrs = frame.attrs.copy()
        return result

    def _scattered(self, patches: Mapping[str, tuple[pl.Series, pl.Series]]) -> Any:
        # `assign` copies just as much as this version of pandas needs to keep the two apart.
        result = self.original.assign()
        names = [name for name, (rows, _) in patches.items() if len(rows)]
        columns = pool.run_columns(lambda n: self._patched(n, *patches[n]), names, len(result))
        for name, column in zip(names, columns, strict=True):
            result.isetitem(self._positions[name], column)
        return result

    def filter(self, mask: pl.Series) -> Any:
        frame, rows = self.original, mask.arg_true().to_numpy().astype(np.intp)
        if type(frame) is not pd.DataFrame:
            return frame.take(rows)
        # pandas would take the rows on one thread.
        columns = [frame.iloc[:, position] for position in self._positions.values()]
        taken = pool.run_columns(lambda column: _take(column, rows), columns, len(frame))
        result = pd.DataFrame(dict(enumerate(taken)), copy=False)
        result.index, result.columns = frame.index.take(rows), frame.columns
        return result.__finalize__(frame)

    def _plain_type(self, name: str) -> pl.DataType | None:
        """Give the Polars type of a column that is an array of NumPy's ordinary numbers."""
        dtype = self._dtypes[self._positions[name]]
        return _PLAIN.get(dtype) if isinstance(dtype, np.dtype) else None

    def _array(self, name: str) -> Any:
        return self.original.iloc[:, self._positions[name]].to_numpy()

    def _dtype(self, name: str) -> pl.DataType:
        if isinstance(self._dtypes[self._positions[name]], pd.StringDtype):
            return pl.String()
        return self._plain_type(name) or super()._dtype(name)

    def _values(self, name: str) -> pl.Series:
        return (
            pl.Series(name, self._array(name)) if self._plain_type(name) else self._converted(name)
        )

    def _converts_back(self, name: str) -> bool:
        is_text = isinstance(self.original.columns[self._positions[name]], str)
        return is_text and self._plain_type(name) is not None

    def _read(self, position: int) -> pl.Series:
        column = self._dense(position)
        try:
            if isinstance(column.dtype, pd.CategoricalDtype | pd.PeriodDtype | pd.IntervalDtype):
                return _categories(column.astype("category").cat)
            array = pa.array(_for_arrow(column), from_pandas=True)
            self._types[position] = array.type
            return from_arrow(array)
        except UNCONVERTIBLE:
            return pl.Series(column.to_numpy(object, na_value=None).tolist(), dtype=pl.Object)

    def _dense(self, position: int) -> Any:
        column = self.original.iloc[:, position]
        return column.sparse.to_dense() if isinstance(column.dtype, pd.SparseDtype) else column

    def _patched(self, name: str, rows: pl.Series, new: pl.Series) -> Any:
        """Write new values into a copy of a column, and leave the rest alone."""
        position = self._positions[name]
        original = self.original.iloc[:, position]
        if self._plain_type(name) and (new.dtype.is_float() or not new.has_nulls()):
            array = original.to_numpy(copy=True)
            array[rows.to_numpy()] = new.to_numpy()
            return pd.Series(array, original.index, copy=False)
        if isinstance(original.dtype, pd.ArrowDtype):
            # pandas' own assignment fills the nulls of a dictionary array with other values.
            return pd.arrays.ArrowExtensionArray(self._patched_arrow(name, rows, new))
        column = self._dense(position).copy()
        emptied, moved = (rows.filter(own).to_numpy() for own in (new.is_null(), new.is_not_null()))
        if len(moved):
            self._converted(name)  # Reading it notes its Arrow type.
            values = to_arrow(new.drop_nulls(), self._types[position])
            if column.dtype == object:
                column.iloc[moved] = np.array(values.to_pylist(), dtype=object)
            else:
                column.iloc[moved] = values.to_pandas().array
        sparse = isinstance(original.dtype, pd.SparseDtype)
        if len(emptied):
            if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":
                column, sparse = _for_arrow(column).convert_dtypes(), False
            column.iloc[emptied] = None
        return column.astype(original.dtype) if sparse else column

    def _assemble(self, table: pl.DataFrame, sources: dict[str, Any]) -> Any:
        frame = frame_of(series for series in table if series.name not in sources).to_pandas()
        for name, rows in sources.items():
            position = self._positions[name]
            values = _take(self.original.iloc[:, position], rows)
            frame.insert(table.columns.index(name), self.original.columns[position], values)
        return frame


def _categories(column: Any) -> pl.Series:
    """Read categories as an Enum, which keeps their order and is never taken for a number."""
    names = pl.Series([str(category) for category in column.categories], dtype=pl.String)
    if names.is_duplicated().any():
        raise TypeError("two categories are spelled alike")
    codes = pl.Series(column.codes.to_numpy()).replace(-1, None)
    return names.cast(pl.Enum(names)).gather(codes)


def _for_arrow(column: Any) -> Any:
    """Give NumPy's numbers and times a type that Arrow has: native order, and 64 bits at most."""
    if not isinstance(column.dtype, np.dtype) or column.dtype.kind not in "iufmM":
        return column
    if column.dtype.type is np.longdouble:
        # On Windows and Apple Silicon it equals float64, so a cast alone leaves it as it is.
        return pd.Series(column.to_numpy(np.float64).view(np.float64), column.index)
    native = column.dtype.newbyteorder("=")
    return column if native == column.dtype else column.astype(native)


def _take(column: Any, rows: Any) -> Any:
    """Give some rows of a column, numbered from 0.

    pandas can't take them from string views, nor from the big-endian columns of FITS and netCDF.
    """
    if isinstance(column.dtype, pd.ArrowDtype):
        values = pd.arrays.ArrowExtensionArray(take_arrow(column.array.__arrow_array__(), rows))
    elif isinstance(column.dtype, np.dtype):
        values = column.to_numpy().take(rows, mode="clip")
    else:
        values = column.array.take(rows)
    return pd.Series(values, dtype=column.dtype, copy=False)
