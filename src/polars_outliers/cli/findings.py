"""What a model finds in a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from polars_outliers.model import Model

COUNTS = ("rows", "missing", "unjudged", "below", "above")
_SUFFIX = "<polars-outliers flag>"


@dataclass(frozen=True)
class Findings:
    """The model's summary, how many rows hold an outlier, and the worst of its listing."""

    model: Model
    summary: pl.DataFrame
    outlier_rows: int
    worst: pl.DataFrame

    @cached_property
    def groups(self) -> pl.DataFrame:
        """The summary with its keys in a struct, so that no name of ours is displaced."""
        keys = self.summary[:, : len(self.model.by)]
        ours = self.summary[:, len(self.model.by) :]
        ours.columns = ["column", "status", *COUNTS]
        return ours.with_columns(keys=keys.to_struct() if keys.width else None)

    @cached_property
    def totals(self) -> pl.DataFrame:
        """The counts of each column, over all groups."""
        sums = self.groups.group_by(pl.col("column").cast(pl.String)).agg(pl.col(COUNTS).sum())
        columns = pl.DataFrame({"column": self.model.columns})
        return columns.join(sums, on="column", how="left", maintain_order="left").fill_null(0)

    @property
    def rows(self) -> int:
        """The table's height."""
        return int(self.totals["rows"][0])

    @property
    def outlier_share(self) -> float:
        """The share of rows that hold an outlier."""
        return self.outlier_rows / max(self.rows, 1)


def with_outliers(model: Model, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Keep the rows that hold an outlier."""
    flags = pl.selectors.ends_with(_SUFFIX)
    return model.flag(rows, suffix=_SUFFIX).filter(pl.any_horizontal(flags)).drop(flags)


def count_rows(rows: pl.LazyFrame) -> int:
    """Count a plan's rows."""
    return int(rows.select(pl.len()).collect().item())


def list_worst(model: Model, rows: pl.LazyFrame, labels: Sequence[str], top: int) -> pl.DataFrame:
    """List the `top` worst values."""
    listing = model.outliers(rows if top else rows.clear(), label=labels).head(top)
    return listing.collect()


def find(model: Model, rows: pl.LazyFrame, labels: Sequence[str], top: int) -> Findings:
    """Apply a model, in passes that each stream."""
    summary = model.summary(rows).collect()
    outlier_rows = count_rows(with_outliers(model, rows))
    return Findings(model, summary, outlier_rows, list_worst(model, rows, labels, top))
