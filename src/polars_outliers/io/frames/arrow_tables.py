"""Arrow tables."""

from collections.abc import Mapping
from typing import Any

import polars as pl
import pyarrow as pa

from polars_outliers.io.frames.foreign import UNCONVERTIBLE, ForeignAdapter, from_arrow, take_arrow


class ArrowAdapter(ForeignAdapter):
    """An Arrow Table."""

    def __init__(self, table: Any) -> None:
        super().__init__(table, table.column_names)

    def with_columns(self, columns: pl.DataFrame) -> Any:
        result = self.original
        for series in columns:
            result = result.append_column(series.name, series.to_arrow())
        return result

    def _scattered(self, patches: Mapping[str, tuple[pl.Series, pl.Series]]) -> Any:
        result = self.original
        for name, (rows, new) in patches.items():
            if not len(rows):
                continue
            position, values = self._positions[name], self._patched_arrow(name, rows, new)
            field = result.field(position)
            field = field.with_nullable(field.nullable or values.null_count > 0)
            result = result.set_column(position, field, values)
        return result

    def filter(self, mask: pl.Series) -> Any:
        rows = mask.arg_true().to_numpy()
        columns = [take_arrow(column, rows) for column in self.original.columns]
        return pa.Table.from_arrays(columns, schema=self.original.schema)

    def _read(self, position: int) -> pl.Series:
        column = self.original.column(position)
        self._types[position] = column.type
        try:
            return from_arrow(column)
        except UNCONVERTIBLE:
            return pl.Series(column.to_pylist(), dtype=pl.Object)

    def _assemble(self, table: pl.DataFrame, sources: dict[str, Any]) -> Any:
        ours = pl.DataFrame([series for series in table if series.name not in sources])
        result = ours.to_arrow()
        for name, rows in sources.items():
            values = take_arrow(self.original.column(name), rows)
            result = result.add_column(table.columns.index(name), self.original.field(name), values)
        return result
