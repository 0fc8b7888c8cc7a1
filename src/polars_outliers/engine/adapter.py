"""The user's frame, as the engine takes rows from it and gives results back."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from polars_outliers.base.columns import frame_of
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.task import Task
from polars_outliers.engine.views.cleaning import Action, cleaned


class FrameAdapter:
    """A Polars frame. Other kinds are subclasses, which convert only the columns in use."""

    def __init__(self, frame: Any, schema: pl.Schema | None = None) -> None:
        self.original = frame
        self.schema: pl.Schema = frame.collect_schema() if schema is None else schema

    @property
    def frame(self) -> pl.DataFrame | pl.LazyFrame:
        """All columns, as Polars sees them."""
        return self.original  # type: ignore[no-any-return]

    @property
    def lazy(self) -> pl.LazyFrame | None:
        """The frame, if its rows are not at hand."""
        return self.original if isinstance(self.original, pl.LazyFrame) else None

    def take(self, task: Task, also: Iterable[str], extra: Mapping[str, pl.Expr]) -> pl.DataFrame:
        """Give a frame in memory with the columns that a task reads, others, and new ones."""
        assert isinstance(self.frame, pl.DataFrame)
        return self.frame.with_columns(**extra) if extra else self.frame

    def tick_multiples(self, names: Iterable[str]) -> dict[str, int]:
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
        return frame_of([*self.original, *columns])

    def with_new_values(
        self, verdicts: EagerVerdicts, action: Action, spared: pl.Series | None
    ) -> Any:
        """Return the frame with its outliers replaced, but in the `spared` rows."""
        return self.with_columns(verdicts.select(cleaned(verdicts, action, spared)))

    def filter(self, mask: pl.Series) -> Any:
        """Return the rows where `mask` is true."""
        return self.original.filter(mask)
