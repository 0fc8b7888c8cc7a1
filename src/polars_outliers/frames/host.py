"""A Polars frame, as the host of results."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl


class Host:
    """A Polars frame. Results reach it as patches, so untouched columns are never converted."""

    def __init__(self, frame: pl.DataFrame | pl.LazyFrame) -> None:
        self.frame = frame
        self.schema = frame.collect_schema()
        self.original: Any = frame

    @property
    def lazy(self) -> pl.LazyFrame | None:
        """The frame, if its rows are not at hand."""
        return self.frame if isinstance(self.frame, pl.LazyFrame) else None

    def take(self, names: Iterable[str], extra: Mapping[str, pl.Expr]) -> pl.DataFrame:
        """Give a frame in memory that has these columns, and the `extra` ones."""
        assert isinstance(self.frame, pl.DataFrame)
        return self.frame.with_columns(**extra) if extra else self.frame

    def grains(self, names: Iterable[str]) -> dict[str, int]:
        """Tell how many steps of a column's Polars type make one of its own, if more than one."""
        return {}

    def table(self, table: pl.DataFrame, keys: Sequence[str]) -> Any:
        """Return a new table, some of whose columns hold the frame's keys."""
        return table

    def listing(self, table: pl.DataFrame, row: str, theirs: Sequence[str]) -> Any:
        """Return a new table, with positions of the frame's rows and some columns of those."""
        return table

    def with_columns(self, columns: pl.DataFrame) -> Any:
        """Return the frame with columns added or replaced."""
        return pl.DataFrame(self.original.to_dict() | columns.to_dict())

    def filter(self, mask: pl.Series) -> Any:
        """Return the rows where `mask` is true."""
        return self.original.filter(mask)
