"""What was found in some rows, in a form that adds up over batches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from polars_outliers.base.batches import Batch
from polars_outliers.base.columns import col, struct
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import COUNTS, POSITION, ROW
from polars_outliers.engine.views import cleaning, hints, listing, naming, tables
from polars_outliers.engine.views.listing import worst_first

OUTLIERS = pl.col("below") + pl.col("above")
PRESENT = pl.col("rows") - pl.col("missing")
# In smaller groups the quartiles are so uncertain that IQR flags 2% or more of clean values.
SMALL_GROUP = 20
# A code of nines amid the other values may be a real price. At this share it hardly is.
_PLACEHOLDER_SHARE = 0.01


@dataclass(frozen=True)
class Details:
    """What a person wants beyond the counts, and costs another look at the values in memory.

    Attributes
    ----------
    worst, totals
        The `top` findings, and the groups' sums, from which `views.listing` makes its table.
    codes
        How many `values` of a `column` are a placeholder such as 9999, and no outlier. Each
        column's least and greatest `value` are there too, with a count of 0.
    """

    top: int
    labels: Sequence[str]
    worst: pl.DataFrame
    totals: pl.DataFrame
    codes: pl.DataFrame

    @classmethod
    def of(
        cls, verdicts: EagerVerdicts, batch: Batch, top: int, labels: Sequence[str]
    ) -> "Details":
        """Look at a batch."""
        worst = worst_first(listing.found(verdicts, labels)).head(top).collect()
        worst = worst.with_columns(batch.numbers(worst[ROW]))
        codes = pl.concat(_codes(verdicts, name) for name in verdicts.task.columns)
        return cls(top, labels, worst, verdicts.totals().collect(), codes.collect())

    def merge(self, other: "Details", task: Task) -> "Details":
        """Add those of other rows."""
        worst = worst_first(pl.concat([self.worst, other.worst]).lazy()).head(self.top)
        totals = listing.merge_totals(pl.concat([self.totals, other.totals]).lazy(), task)
        codes = pl.concat([self.codes, other.codes]).group_by("column", "value").sum()
        return replace(self, worst=worst.collect(), totals=totals.collect(), codes=codes)


def _codes(verdicts: EagerVerdicts, name: str) -> pl.LazyFrame:
    value, dtype = pl.col("value"), verdicts.schema[name]
    inside = pl.LazyFrame({"value": verdicts.frame[name], "flag": verdicts.flag(name)})
    inside = inside.filter(~pl.col("flag")).select(
        value if dtype.is_numeric() else value.to_physical()
    )
    found = inside.filter(hints.is_placeholder(value, dtype)).group_by("value").len("values")
    ends = (inside.select(end, values=0) for end in (value.min(), value.max()))
    table = pl.concat([found, *ends], how="vertical_relaxed")
    return table.select(value.cast(float), pl.col("values").cast(int), column=pl.lit(name)).select(
        "column", "value", "values"
    )


@dataclass(frozen=True)
class Tally:
    """The verdicts' `counts`, the rows that hold an outlier, and any `details`."""

    task: Task
    counts: pl.DataFrame
    outlier_rows: int
    details: Details | None

    @classmethod
    def of(
        cls, verdicts: EagerVerdicts, batch: Batch, top: int | None, labels: Sequence[str]
    ) -> "Tally":
        """Sum up a batch. A `top` asks for the details."""
        flagged = verdicts.select({"any": cleaning.any_outlier(verdicts)}).to_series()
        details = None if top is None else Details.of(verdicts, batch, top, labels)
        return cls(verdicts.task, verdicts.counted, int(flagged.sum()), details)

    def merge(self, other: "Tally") -> "Tally":
        """Add the findings in other rows."""
        counts = tables.merge_counts(pl.concat([self.counts, other.counts]).lazy(), self.task)
        details = self.details and other.details and self.details.merge(other.details, self.task)
        return Tally(self.task, counts.collect(), self.outlier_rows + other.outlier_rows, details)

    @property
    def summary(self) -> pl.DataFrame:
        """The table that `po.summary` gives."""
        return tables.summary(self.counts.lazy(), self.task).collect()

    @cached_property
    def groups(self) -> pl.DataFrame:
        """The summary with the `keys` in a struct, where they can't take a name of ours."""
        task = self.task
        keys = struct({name: col(key) for key, name in task.keys.items()}) if task.by else None
        return self.counts.sort(*task.keys, POSITION, nulls_last=True).select(
            pl.exclude(*task.keys, POSITION, "status"),
            keys=keys,
            column=naming.column_name(task).cast(pl.Enum(task.columns)),
            status=naming.status_name(pl.col("status")),
        )

    @cached_property
    def totals(self) -> pl.DataFrame:
        """The counts of each column, over all groups."""
        sums = self.groups.group_by(pl.col("column").cast(pl.String)).agg(pl.col(COUNTS).sum())
        columns = pl.DataFrame({"column": self.task.columns})
        return columns.join(sums, on="column", how="left", maintain_order="left").fill_null(0)

    @property
    def rows(self) -> int:
        """The table's height."""
        return int(self.totals["rows"][0])

    @property
    def outliers(self) -> int:
        """The number of outlying values."""
        return int(self.totals.select(OUTLIERS.sum()).item())

    @property
    def outlier_share(self) -> float:
        """The share of rows that hold an outlier."""
        return self.outlier_rows / max(self.rows, 1)

    @cached_property
    def affected(self) -> pl.DataFrame:
        """The groups with `outliers`, by their `share` of the `values`. Small ones come last."""
        found = self.groups.filter(OUTLIERS > 0).select(
            "keys", "column", outliers=OUTLIERS, values=PRESENT, share=OUTLIERS / PRESENT
        )
        order = pl.col("values") >= SMALL_GROUP, "share"
        return found.sort(order, descending=True, maintain_order=True)

    @property
    def names(self) -> list[str]:
        """The user's columns in `worst`."""
        return listing.theirs(self.task, self.details.labels if self.details else ())

    def ours(self, field: str) -> str:
        """Give the name in `worst` of one of our fields."""
        return naming.free_names([field], self.names)[field]

    @cached_property
    def worst(self) -> pl.DataFrame:
        """The first rows of `po.outliers`, or none without `details`."""
        if (details := self.details) is None:
            return pl.DataFrame()
        found, totals = details.worst.lazy(), details.totals.lazy()
        return listing.finish(found, totals, self.task, details.labels).collect()

    @cached_property
    def placeholders(self) -> pl.DataFrame:
        """The codes that no fence caught, if they repeat, and are common or end the range."""
        if self.details is None:
            return pl.DataFrame()
        value, values = pl.col("value"), pl.col("values")
        is_end = (value == value.min().over("column")) | (value == value.max().over("column"))
        codes = self.details.codes.join(self.totals.select("column", present=PRESENT), "column")
        stands_out = is_end | (values >= _PLACEHOLDER_SHARE * pl.col("present"))
        return codes.filter(stands_out & (values > 1)).drop("present").sort("column", "value")
