"""A Polars frame, as the host of results."""

from typing import Any

import polars as pl


class Host:
    """A Polars frame. Results reach it as patches, so untouched columns are never converted."""

    def __init__(self, frame: pl.DataFrame | pl.LazyFrame) -> None:
        self.frame = frame
        self.schema = frame.collect_schema()
        self.original: Any = frame

    def grain(self, name: str) -> int:
        """Return how many steps of a column's Polars type make one of its own."""
        return 1

    def table(self, table: pl.DataFrame) -> Any:
        """Return a new table."""
        return table

    def listing(self, table: pl.DataFrame) -> Any:
        """Return a new table whose first column holds positions of the frame's rows."""
        return self.table(table)

    def with_columns(self, columns: pl.DataFrame) -> Any:
        """Return the frame with columns added or replaced."""
        found = {series.name: series for series in (*self.original, *columns)}
        return pl.DataFrame(list(found.values()))

    def filter(self, mask: pl.Series) -> Any:
        """Return the rows where `mask` is true."""
        return self.original.filter(mask)
