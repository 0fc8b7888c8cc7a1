"""Rows, judged: what every view is made from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import polars as pl

from polars_outliers.base.arguments import Schema
from polars_outliers.base.columns import PREFIX
from polars_outliers.engine.formulas import View
from polars_outliers.engine.task import Task

# In a long table: the number of the frame's row, and the position of the column among the judged.
ROW, POSITION = f"{PREFIX}row", f"{PREFIX}position"
# In findings: the row of a table that has one for each group and column.
PLACE = f"{PREFIX}place"
COUNTS = ("rows", "missing", "unjudged", "below", "above")

# A value for each row: at hand, or as part of a plan.
Column = pl.Series | pl.Expr


class Compact(NamedTuple):
    """Findings, each with its `PLACE` in the table of the fields that its group has `shared`."""

    own: pl.DataFrame
    shared: pl.DataFrame

    @classmethod
    def of(cls, parts: Sequence["Compact"]) -> "Compact":
        """Put some together."""
        if len(parts) == 1:
            return parts[0]
        firsts = accumulate((part.shared.height for part in parts), initial=0)
        own = (
            part.own.with_columns(part.own[PLACE] + first)
            for part, first in zip(parts, firsts, strict=False)
        )
        shared = pl.concat((part.shared for part in parts), how="vertical_relaxed", rechunk=True)
        return cls(pl.concat(own, how="vertical_relaxed"), shared)

    def flat(self) -> pl.DataFrame:
        """Give every finding all its fields."""
        return self.own.hstack(self.shared[self.own[PLACE]])


class Verdicts(ABC):
    """The findings, one for each outlying value, and the counts of each group and column.

    A `View` says what to take of a finding, such as its fences or its score.
    """

    task: Task
    schema: Schema

    @abstractmethod
    def column(self, name: str) -> Column:
        """Give one of the frame's own columns."""

    @abstractmethod
    def flag(self, column: str) -> Column:
        """Tell for each row whether this column's value is an outlier."""

    @abstractmethod
    def new_values(self, view: View) -> dict[str, Column]:
        """Give the view's `new` value for each column's outliers, in the form that `put` takes."""

    @abstractmethod
    def put(self, new: Mapping[str, Column], spared: Column | None) -> dict[str, Column]:
        """Give columns with new values in the place of their outliers, but in the `spared` rows."""

    @abstractmethod
    def every_row(self, view: View) -> dict[str, Mapping[str, Column]]:
        """Give a view of each column's values, outlying or not."""

    @abstractmethod
    def findings(self, view: View, *options: object, carry: Sequence[str] = ()) -> pl.LazyFrame:
        """Give a row for each finding: `ROW`, `POSITION`, the view, and columns of the frame.

        Those are named as by `carried`.
        """

    @abstractmethod
    def counts(self) -> pl.LazyFrame:
        """Give a row for each group and column: the keys, `POSITION`, `status` and `COUNTS`."""

    @abstractmethod
    def totals(self) -> pl.LazyFrame:
        """Give the keys, `POSITION`, the usable values' `sum`, and its `parts` that aren't 0."""


def carried(index: int) -> str:
    """Name a column of the frame in a table of findings."""
    return f"{PREFIX}carried{index}"
