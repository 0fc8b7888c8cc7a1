"""pandas frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from polars_outliers.base.errors import OutlierError
from polars_outliers.frames.twin import UNCONVERTIBLE, ForeignHost, from_arrow, to_arrow


class PandasHost(ForeignHost):
    """A pandas DataFrame. Column names that are not text go by their `str`."""

    def __init__(self, frame: Any) -> None:
        if frame.columns.nlevels > 1:
            raise OutlierError(
                "the frame's columns are a MultiIndex: give each column one name, as with "
                "frame.set_axis(frame.columns.to_flat_index(), axis=1)"
            )
        super().__init__(frame, [str(name) for name in frame.columns])

    def listing(self, table: pl.DataFrame, row: str, theirs: Sequence[str]) -> Any:
        index = self.original.index[table[row].to_numpy()]
        return super().listing(table, row, theirs).set_axis(index)

    def with_columns(self, columns: pl.DataFrame) -> Any:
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
        return _rows(self.original, mask.arg_true().to_numpy())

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

    def _patched(self, new: pl.Series) -> Any:
        """Write the values that differ into a copy of the column, and leave the rest alone."""
        position, old = self._positions[new.name], self._twin(new.name)
        original = self.original.iloc[:, position]
        changed = new.ne_missing(old)
        if not changed.any():
            return original
        column = self._dense(position).copy()
        emptied, moved = changed & new.is_null(), changed & new.is_not_null()
        if moved.any():
            values = to_arrow(new.filter(moved), self._types[position])
            if column.dtype == object:
                column.iloc[moved.to_numpy()] = np.array(values.to_pylist(), dtype=object)
            else:
                mapper = pd.ArrowDtype if isinstance(column.dtype, pd.ArrowDtype) else None
                column.iloc[moved.to_numpy()] = values.to_pandas(types_mapper=mapper).array
        sparse = isinstance(original.dtype, pd.SparseDtype)
        if emptied.any():
            if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":
                column, sparse = _for_arrow(column).convert_dtypes(), False
            column.iloc[emptied.to_numpy()] = None
        return column.astype(original.dtype) if sparse else column

    def _assemble(self, table: pl.DataFrame, sources: dict[str, Any]) -> Any:
        result = pl.DataFrame([series for series in table if series.name not in sources])
        frame = result.to_pandas()
        for name, rows in sources.items():
            position = self._positions[name]
            values = _rows(self.original.iloc[:, [position]], rows).iloc[:, 0].set_axis(frame.index)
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
    native = (
        np.dtype(float) if column.dtype.type is np.longdouble else column.dtype.newbyteorder("=")
    )
    return column if native == column.dtype else column.astype(native)


def _rows(frame: Any, rows: Any) -> Any:
    # pandas can't take rows from big-endian columns, which FITS and netCDF readers give.
    swapped = {
        n: kind
        for n, kind in frame.dtypes.items()
        if isinstance(kind, np.dtype) and not kind.isnative
    }
    if not swapped:
        return frame.take(rows)
    native = {name: kind.newbyteorder("=") for name, kind in swapped.items()}
    return frame.astype(native).take(rows).astype(swapped)
