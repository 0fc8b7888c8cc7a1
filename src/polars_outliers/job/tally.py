"""What was found in some rows, in a form that adds up over batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.batches import Batch
from polars_outliers.base.columns import col, struct, usable
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import COUNTS, POSITION, ROW
from polars_outliers.engine.views import cleaning, hints, listing, naming, tables
from polars_outliers.engine.views.listing import WORST_ROW, worst_first

OUTLIERS = pl.col("below") + pl.col("above")
PRESENT = pl.col("rows") - pl.col("missing")
# Of findings that are sorted worst first: a distinct value's place in its column, from 1.
_IS_FIRST = pl.col("number").is_first_distinct()
_DISTINCT_RANK = pl.when(_IS_FIRST).then(_IS_FIRST.cum_sum()).over(POSITION)
# A list of the worst values takes this many of a column before it turns to the others.
_RUN_LENGTH = 5
# In smaller groups the quartiles are so uncertain that IQR flags 2% or more of clean values.
SMALL_GROUP = 20
# A code of nines amid the other values may be a real price. At this share it hardly is.
_PLACEHOLDER_SHARE = 0.01


# The repeats of so many of a column's worst values are counted. Those of all could fill the memory.
_COUNTED_VALUES = 2000


@dataclass(frozen=True)
class Details:
    """What a person wants beyond the counts, and costs another look at the values in memory.

    Attributes
    ----------
    worst, totals
        The `top` findings, with as many distinct values of each column, and the groups' sums. From
        these `views.listing` makes its tables.
    repeats
        How many `times` each `number` of a column is an outlier, and its `worst` score.
    group_scores
        The keys, `POSITION` and `worst` score of each group and column that has outliers.
    unjudged
        The `least` and the `greatest` number in a column's groups of each `status` without fences.
    codes
        How many `values` of a `column` are a placeholder such as 9999, and no outlier. Each
        column's least and greatest `value` are there too, with a count of 0.
    """

    top: int
    labels: Sequence[str]
    worst: pl.DataFrame
    totals: pl.DataFrame
    repeats: pl.DataFrame
    group_scores: pl.DataFrame
    unjudged: pl.DataFrame
    codes: pl.DataFrame

    @classmethod
    def of(
        cls, verdicts: EagerVerdicts, batch: Batch, top: int, labels: Sequence[str]
    ) -> "Details":
        """Look at a batch."""
        cells, repeats, group_scores, names = {}, [], [], verdicts.task.columns
        for name in names:
            position = pl.lit(verdicts.task.positions[name], pl.UInt32).alias(POSITION)
            cells[name], values, groups = _in_brief(verdicts, name, top)
            repeats.append(values.select(position, "number", "worst", pl.col("times").cast(int)))
            keys = (key[groups["group"]] for key in verdicts.backend.keys)
            group_scores.append(pl.DataFrame([*keys, groups["worst"]]).with_columns(position))
        worst = listing.found_at(verdicts, cells, labels)
        worst = worst.with_columns(batch.numbers(worst[ROW]))
        codes = pl.concat(_codes(verdicts, name) for name in names)
        totals = verdicts.totals().collect()
        return cls(
            top,
            labels,
            worst,
            totals,
            pl.concat(repeats),
            pl.concat(group_scores),
            _unjudged(verdicts),
            codes,
        )

    def merge(self, other: "Details", task: Task) -> "Details":
        """Add those of other rows."""

        def both(field: str) -> pl.LazyFrame:
            parts: list[pl.DataFrame] = [getattr(self, field), getattr(other, field)]
            return pl.concat(parts).lazy()

        is_top = pl.int_range(pl.len()) < self.top
        repeats = both("repeats").group_by(POSITION, "number").agg(pl.max("worst"), pl.sum("times"))
        place = pl.col("worst").rank("ordinal", descending=True).over(POSITION)
        merged = pl.collect_all(
            [
                worst_first(both("worst")).filter(is_top | (self.top >= _DISTINCT_RANK)),
                listing.merge_totals(both("totals"), task),
                repeats.filter(place <= max(self.top, _COUNTED_VALUES)),
                both("group_scores")
                .group_by(*task.keys, POSITION)
                .max()
                .select(self.group_scores.columns),
                both("unjudged")
                .group_by(POSITION, "status")
                .agg(pl.min("least"), pl.max("greatest")),
                both("codes").group_by("column", "value").sum(),
            ]
        )
        return Details(self.top, self.labels, *merged)


def _in_brief(
    verdicts: EagerVerdicts, name: str, top: int
) -> tuple[pl.Series, pl.DataFrame, pl.DataFrame]:
    """Give a column's rows to list, its worst values with their counts, and each group's worst."""
    found, worst = listing.ranked(verdicts, name).lazy(), pl.col("worst")
    repeats = found.group_by("number").agg(worst.max(), times=pl.len())
    values, groups = pl.collect_all([repeats, found.group_by("group").agg(worst.max())])

    def among_worst(count: int) -> pl.Expr:
        return (worst >= pl.lit(values["worst"].top_k(count).min(), pl.Float64)).fill_null(True)

    # No finding that is listed is milder than the last of the distinct values that are.
    near = found.filter(among_worst(top)).collect()
    order: dict[str, Any] = {"by": ["worst", ROW], "reverse": [False, True]}
    distinct = near.group_by("number").agg(*WORST_ROW).top_k(top, **order)
    listed = pl.concat([near.top_k(top, **order)[ROW], distinct[ROW]]).unique()
    return listed, values.filter(among_worst(max(top, _COUNTED_VALUES))), groups


def _unjudged(verdicts: EagerVerdicts) -> pl.DataFrame:
    types = {POSITION: pl.UInt32, "status": pl.UInt8, "least": pl.Float64, "greatest": pl.Float64}
    found = [pl.DataFrame(schema=types)]
    for (position,), groups in verdicts.counted.group_by(POSITION):
        values = verdicts.column(verdicts.task.columns[position])
        if values.dtype.is_numeric() and (groups["status"] > status.FALLBACK).any():
            rows = pl.LazyFrame({"code": verdicts.backend.codes, "value": values})
            rows = rows.with_columns(status=pl.lit(groups["status"]).gather(pl.col("code")))
            value = usable(pl.col("value"), values.dtype)
            kinds = rows.filter(pl.col("status") > status.FALLBACK).group_by("status")
            ends = kinds.agg(least=value.min(), greatest=value.max()).collect(engine="streaming")
            found.append(ends.select(pl.lit(position, pl.UInt32).alias(POSITION), pl.all()))
    return pl.concat(found, how="vertical_relaxed")


def _codes(verdicts: EagerVerdicts, name: str) -> pl.DataFrame:
    values, value = verdicts.column(name), pl.col("value")
    # Hiding the outliers copies no value, as a filter would.
    inside = pl.select(value=pl.when(~verdicts.flag(name)).then(values))
    numbers = inside.lazy().select(value if values.dtype.is_numeric() else value.to_physical())
    ends = numbers.select(least=value.min(), greatest=value.max()).cast(pl.Float64).collect().row(0)
    rows = [(name, end, 0) for end in ends]
    codes: list[float] = []
    if values.dtype.is_numeric() and None not in ends:
        codes = [code for code in hints.placeholders(values.dtype) if ends[0] <= code <= ends[1]]
    if values.dtype.is_integer():
        codes = [int(code) for code in codes if code.is_integer()]
    else:
        numbers = numbers.cast(pl.Float64)
    if codes:
        counts = numbers.select((value == n).sum().alias(str(n)) for n in codes).collect().row(0)
        rows += ((name, code, count) for code, count in zip(codes, counts, strict=True) if count)
    return pl.DataFrame(rows, {"column": str, "value": float, "values": int}, orient="row")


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
        flagged = cleaning.count_outlier_rows(verdicts)
        details = None if top is None else Details.of(verdicts, batch, top, labels)
        return cls(verdicts.task, verdicts.counted, flagged, details)

    def merge(self, other: "Tally") -> "Tally":
        """Add the findings in other rows."""
        counts = tables.merge_counts(pl.concat([self.counts, other.counts]).lazy(), self.task)
        details = self.details and other.details and self.details.merge(other.details, self.task)
        return Tally(self.task, counts.collect(), self.outlier_rows + other.outlier_rows, details)

    @property
    def summary(self) -> pl.DataFrame:
        """The table that `po.summary` gives, with any values that were `accepted`."""
        return tables.finish(self.counts.lazy(), self.task, ["status", *self._counted]).collect()

    @property
    def _counted(self) -> list[str]:
        return [name for name in (*COUNTS, "accepted") if name in self.counts]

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
        column = naming.column_name(self.task).alias("column")
        sums = self.counts.group_by(POSITION).agg(pl.sum(*self._counted, "learned"))
        sums = sums.select(column, pl.exclude(POSITION))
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

    @property
    def names(self) -> list[str]:
        """The user's columns in `worst`."""
        return listing.theirs(self.task, self.details.labels if self.details else ())

    @property
    def worst(self) -> pl.DataFrame:
        """The first rows of `po.outliers`."""
        assert self.details is not None
        return self._listed(self.details.worst).head(self.details.top)

    def worst_values(self, first: int) -> pl.DataFrame:
        """Give such rows for distinct values, with the `times` of each.

        The `first` few are worst first, and no column has more than its share of them.
        """
        assert self.details is not None
        found = worst_first(self.details.worst.lazy()).with_columns(rank=_DISTINCT_RANK)
        found = found.drop_nulls("rank").join(
            self.details.repeats.lazy(), [POSITION, "number"], "left", maintain_order="left"
        )
        turn = (
            pl.when(pl.col("rank") > 1).then((pl.col("rank") - 1) // _RUN_LENGTH + 1).otherwise(0)
        )
        chosen = found.sort(turn, maintain_order=True).head(self.details.top).collect()
        parts = (worst_first(part.lazy()).collect() for part in (chosen[:first], chosen[first:]))
        times = naming.free_names(["times"], self.names)["times"]
        return pl.concat(self._listed(part).hstack([part["times"].alias(times)]) for part in parts)

    def _listed(self, found: pl.DataFrame) -> pl.DataFrame:
        assert self.details is not None
        totals, labels = self.details.totals.lazy(), self.details.labels
        return listing.finish(found.lazy(), totals, self.task, labels).collect()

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

    @property
    def unjudged_extremes(self) -> pl.DataFrame:
        """Each `column` whose largest `value` but for outliers is in a small or unseen group."""
        if self.details is None:
            return pl.DataFrame()
        is_mended = pl.col("status").is_in([status.TOO_SMALL, status.UNSEEN])
        ends = self.details.unjudged.filter(is_mended).unpivot(
            ["least", "greatest"], index=POSITION
        )
        ends = ends.select(naming.column_name(self.task).alias("column"), "value")
        size = pl.col("value").abs()
        largest = self.details.codes.filter(size.is_finite(), size == size.max().over("column"))
        partly = self.totals.filter(pl.col("unjudged") < PRESENT)
        found = ends.join(largest, ["column", "value"], "semi").join(partly, "column", "semi")
        return found.sort("column", "value").unique("column", keep="last", maintain_order=True)
