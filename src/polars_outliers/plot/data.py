"""What a chart reads from verdicts: totals for each group, and a bounded number of rows.

A plot of a frame has the verdicts on all its rows. A report takes the totals from its tally, and a
`ReportRows` of the rows of the groups that it has room for.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import polars as pl

from polars_outliers.base import status, wording
from polars_outliers.base.batches import Batch
from polars_outliers.base.columns import PREFIX, as_float, col, frame_of, is_measurable, tick
from polars_outliers.base.unstable import join_small
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.formulas import Formulas
from polars_outliers.engine.parameters import Parameters
from polars_outliers.engine.verdicts import POSITION, ROW
from polars_outliers.job.tally import OUTLIERS, PRESENT, Tally
from polars_outliers.model import Model
from polars_outliers.plot.scale import Scale
from polars_outliers.rules.fences import SIDES, Side

Fields = dict[str, pl.Expr]

# How many outliers are drawn for being the worst. Many more would look like a cluster of their own.
_WORST = 25
# The values of a group that a box comes from. It is then off by less than a pixel, or for a report,
# which holds a sample for every chart at once, by about one.
_MAX_VALUES, _MAX_SAMPLED_VALUES = 100_000, 20_000
# How many rows of the table a row stands for.
_WEIGHT = f"{PREFIX}weight"


def lot(seed: int = 0) -> pl.Expr:
    """Give each row a number from 0 to 1 that looks random, and is the same in every run."""
    return pl.col("row").hash(seed) / 2.0**64


@dataclass(frozen=True)
class ShownGroups:
    """The groups that a chart has room for, in `shown`, and totals over `all` of them."""

    all: pl.DataFrame
    shown: pl.DataFrame
    keys: list[str]
    is_sampled: bool = False

    def names(self, length: int) -> list[str]:
        """Name the shown groups, with any status that is not `ok`."""
        names = []
        for group in self.shown.iter_rows(named=True):
            name = wording.caption((group[key] for key in self.keys), length)
            if group["status"] != status.OK:
                name += f" ({status.NAMES[group['status']]})"
            names.append(name.strip())
        return names

    def rows(self, rows: pl.LazyFrame, *fields: str) -> pl.LazyFrame:
        """Keep the rows of the shown groups, and add their `group` number and these fields."""
        table = self.shown.select(*self.keys, "group", *fields)
        if not self.keys:
            return rows.with_columns(pl.lit(s.first(), s.dtype).alias(s.name) for s in table)
        return join_small(rows, table.lazy(), self.keys, "inner")

    def points(self, rows: pl.LazyFrame, outliers: int, others: int = 0) -> pl.DataFrame:
        """Pick about this many drawable outliers and other rows, worst first.

        The outliers are the worst of all, the worst of each group, and a sample of the rest, so
        that no gap opens between a fence and the far ones.
        """
        rows = self.rows(rows.filter("drawable"), "outliers", "values", "worst")
        groups, flagged = max(self.shown.height, 1), pl.col("outlier")
        max_points = pl.when(flagged).then(outliers - _WORST).otherwise(others) / groups
        size = pl.when(flagged).then("outliers").otherwise(pl.col("values") - pl.col("outliers"))
        order, falling = ["badness", "row"], [True, False]
        worst = rows.filter(flagged, pl.col("badness") == pl.col("worst"))
        parts = [
            rows.filter(lot() * size < max_points),
            rows.filter(flagged).top_k(_WORST, by=order, reverse=[False, True]),
            worst.group_by("group").agg(pl.all().first()).select(rows.collect_schema().names()),
        ]
        if self.shown["outliers"].sum() <= outliers:
            parts = [rows.filter(flagged | (lot() * size < max_points))]
        found = pl.concat(part.collect() for part in parts).unique("row")
        return found.sort(order, descending=falling, nulls_last=True)

    def notes(self, points: pl.DataFrame, pairs: bool = False) -> list[str]:
        """Give the counts, and say what a chart of these `points` leaves out.

        A chart of `pairs` draws rows that are no outliers too, and needs two values of each.
        """
        rows, values, outliers, lacking = self.all.select(
            pl.sum("rows", "values", "outliers", "undrawable")
        ).row(0)
        whole = wording.count(rows, "row") if pairs else wording.count(values, "value")
        notes = [f"{wording.count(outliers, 'outlier')} in {whole}."]
        unjudged = self.all.filter(pl.col("status") > status.FALLBACK, pl.col("rows") > 0)
        if unjudged.height:
            reasons = ", ".join(status.NAMES[code] for code in sorted(set(unjudged["status"])))
            which = (
                f"{wording.count(unjudged.height, 'group')} ({reasons})" if self.keys else reasons
            )
            notes.append(f"Not judged: {which}.")
        if self.shown.height < self.all.height:
            which = "those with the worst outliers" if outliers else "the largest"
            notes.append(f"Shows {self.shown.height} of {self.all.height:,} groups: {which}.")
        if pairs and (missing := rows - values + lacking):
            among = f", with {wording.count(lacking, 'outlier')}" if lacking else ""
            notes.append(f"Not drawn, for lack of a value: {wording.count(missing, 'row')}{among}.")
        drawn = int(points["outlier"].sum())
        flagged = pl.col("outliers")
        drawable, others = self.shown.select(
            (flagged - pl.col("undrawable")).sum(), (pl.col("values") - flagged).sum()
        ).row(0)
        if drawn < drawable:
            notes.append(f"Draws {drawn:,} outliers: the worst, and a sample of the rest.")
        if pairs and points.height - drawn < others:
            notes.append(f"Draws {points.height - drawn:,} of {others:,} other rows.")
        if self.is_sampled:
            notes.append(
                f"Large groups are drawn from samples of about {_MAX_SAMPLED_VALUES:,} rows."
            )
        return notes


def _drawn(verdicts: EagerVerdicts, rows: pl.Series | None, column: str) -> pl.DataFrame:
    """Give what is drawn of the verdicts on a column: in some rows, or in all."""
    flags = verdicts.flag(column) if rows is None else verdicts.flag(column)[rows]
    fields = verdicts.at(column, rows, _placed).with_columns(outlier=flags)
    return fields.with_columns(badness=pl.when("outlier").then(pl.col("badness")))


def _placed(formulas: Formulas) -> Fields:
    fields: Fields = {side: formulas.term(Formulas.fence, side) for side in SIDES}
    fields |= {"status": formulas.term(Formulas.status), **_badness(formulas)}
    if any(bound.rule.predictors for bound in formulas.bound_rules):
        fields["fitted"] = formulas.term(_line_centre)
        fields |= {f"line_{side}": formulas.term(_line_fence, side) for side in SIDES}
    return fields


def _line(formulas: Formulas) -> Formulas:
    first = next(bound for bound in formulas.bound_rules if bound.rule.predictors)
    return formulas.only(first.__eq__)


def _line_centre(formulas: Formulas) -> pl.Expr:
    return _line(formulas).centre()


def _line_fence(formulas: Formulas, side: Side) -> pl.Expr:
    return _line(formulas).fence(side)


def _badness(formulas: Formulas) -> Fields:
    return {"badness": formulas.score().abs()}


def _spelled(objects: pl.Series) -> pl.Series:
    return pl.Series(map(wording.word, objects.to_list()), dtype=pl.String)


class ReportRows:
    """The rows behind a report's chart of some columns, gathered from each batch's verdicts.

    They are from the groups with the worst outliers, then the largest: a share of their outliers
    and one of their other rows, the worst, and those with the extreme ordinary values.
    """

    def __init__(self, tally: Tally, columns: Sequence[str], max_groups: int) -> None:
        assert tally.details is not None
        self._columns, self._labels, keys = columns, tally.details.labels, list(tally.task.keys)
        counts = tally.counts.filter(
            pl.col(POSITION).is_in([tally.task.positions[n] for n in columns])
        )
        counts = counts.join(
            tally.details.group_scores, [*keys, POSITION], "left", nulls_equal=True
        )
        totals = {
            "rows": pl.max("rows"),
            "values": PRESENT.min(),
            "outliers": OUTLIERS.sum(),
            "worst": pl.max("worst"),
            "status": pl.max("status"),
        }
        self._totals = counts.group_by(keys).agg(**totals) if keys else counts.select(**totals)
        self._shown = _worst_groups(self._totals, keys, max_groups)
        self._parts: list[tuple[pl.DataFrame, dict[str, pl.DataFrame]]] = []

    def add(self, verdicts: EagerVerdicts, batch: Batch) -> None:
        """Take a batch's part."""
        self._parameters = verdicts.parameters
        picked = self._pick(verdicts, batch)
        rows, names = picked["at"], dict.fromkeys([*verdicts.task.reads, *self._labels])
        own = [picked["row"].alias(ROW), picked["weight"].alias(_WEIGHT)]
        frame = frame_of([*own, *(verdicts.column(name)[rows] for name in names)])
        self._parts.append((frame, {name: _drawn(verdicts, rows, name) for name in self._columns}))

    def data(self) -> "ChartData":
        """Give what was gathered."""
        frame = pl.concat(frame for frame, _ in self._parts)
        drawn = {name: pl.concat(own[name] for _, own in self._parts) for name in self._columns}
        totals = self._totals.rename(lambda name: name.removeprefix(PREFIX)).drop("worst")
        return ChartData(self._parameters, frame, drawn.__getitem__, self._labels, totals)

    def _pick(self, verdicts: EagerVerdicts, batch: Batch) -> pl.DataFrame:
        """Give the chosen rows' positions `at`, their `row` numbers and their `weight`."""
        keys, codes, groups = verdicts.backend.keys, verdicts.backend.codes, self._shown
        if verdicts.task.by:
            groups = keys.join(
                groups, keys.columns, "left", nulls_equal=True, maintain_order="left"
            )
        at = groups["rows"].is_not_null()[codes].arg_true()
        cells = {f"x{i}": verdicts.column(name)[at] for i, name in enumerate(self._columns)}
        flags = [pl.lit(verdicts.flag(name)[at]) for name in self._columns]
        rows = pl.DataFrame({"at": at, "row": batch.numbers(at), "group": codes[at], **cells})
        rows = rows.with_columns(
            *(as_float(col(name), each.dtype).fill_nan(None) for name, each in cells.items()),
            outlier=pl.any_horizontal(flags),
        ).filter(pl.col("outlier") | pl.all_horizontal(pl.col(*cells).is_not_null()))
        values, outliers = (
            pl.lit(groups[n]).gather(pl.col("group")) for n in ("values", "outliers")
        )
        weight = (pl.when("outlier").then(outliers).otherwise(values) / _MAX_SAMPLED_VALUES).clip(1)
        found = [rows.with_columns(weight=weight).filter(lot() * pl.col("weight") < 1)]
        if found[0].height < rows.height:
            found += [rows.filter(pl.col("at").is_in(self._extremes(verdicts, rows).implode()))]
        picked = pl.concat(found, how="diagonal").select("at", "row", pl.col("weight").fill_null(1))
        return picked.unique("at", keep="first", maintain_order=True).sort("at")

    def _extremes(self, verdicts: EagerVerdicts, rows: pl.DataFrame) -> pl.Series:
        at, x = pl.col("at"), pl.col("x0")
        ordinary = rows.filter(~pl.col("outlier"), x.is_finite()).group_by("group")
        ends = ordinary.agg(low=at.get(x.arg_min()), high=at.get(x.arg_max()))
        found, flagged = [ends["low"], ends["high"]], rows.filter("outlier")
        for name in self._columns:
            own = flagged.filter(verdicts.flag(name)[flagged["at"]])
            own = own.hstack(verdicts.at(name, own["at"], _badness))
            worst = at.top_k_by(["badness", "at"], _WORST, reverse=[False, True])
            found.append(own.group_by("group").agg(worst)["at"].explode())
        return pl.concat(found)


def _worst_groups(totals: pl.DataFrame, keys: Sequence[str], count: int) -> pl.DataFrame:
    falling = [True, True, *[False] * len(keys)]
    return totals.sort("worst", "values", *keys, descending=falling, nulls_last=True).head(count)


class ChartData:
    """Some rows with their numbers, and what is `drawn` of each judged column's verdicts on them.

    If they are a sample, `totals` has the keys and the counts of all the groups.
    """

    def __init__(
        self,
        parameters: Parameters,
        frame: pl.DataFrame,
        drawn: Callable[[str], pl.DataFrame],
        labels: Sequence[str],
        totals: pl.DataFrame | None = None,
    ) -> None:
        self.model, self._task, self._schema = Model(parameters), parameters.task, frame.schema
        self._frame, self._drawn, self._totals = frame, drawn, totals
        self.max_values = _MAX_VALUES if totals is None else _MAX_SAMPLED_VALUES
        self._keys = {f"key{i}": col(name) for i, name in enumerate(self._task.by)}
        self._labels = {f"label{i}": self._label(name) for i, name in enumerate(labels)}

    @classmethod
    def of(cls, verdicts: EagerVerdicts, labels: Sequence[str]) -> "ChartData":
        """Take all rows."""
        frame = verdicts.frame.with_row_index(ROW).with_columns(pl.lit(1.0).alias(_WEIGHT))
        return cls(verdicts.parameters, frame, partial(_drawn, verdicts, None), labels)

    def dtype(self, column: str) -> pl.DataType:
        """Give the type in whose steps a column's values and fences count."""
        return self._task.dtypes[column]

    def is_logged(self, column: str, predictor: str | None = None) -> bool:
        """Tell whether a column's rules take its logarithm, or that of one of its predictors."""
        name = column if predictor is None else predictor
        return any(name in bound.logged for bound in self._task.bound_rules[column])

    def scale(
        self, column: str, bulk: Iterable[float | None], rest: Iterable[float | None]
    ) -> Scale:
        """Give the axis for a judged column."""
        return Scale.around(bulk, rest, column, self.dtype(column), log=self.is_logged(column))

    def along(self, name: str, axis: str = "x") -> Fields:
        """Put any column on an axis: as a Float64, and as its `_own` values."""
        own = self._schema[name]
        number = as_float(col(name), own).fill_nan(None)
        step = tick(own) / tick(self.dtype(name)) if own.is_temporal() else 1
        return {axis: number if step == 1 else number * step, f"{axis}_own": col(name)}

    def clock(self) -> tuple[Fields, str, pl.DataType]:
        """Put the order of the rows on the x axis, and give that axis' name and type."""
        name = self.model.order_by
        if name is None:
            return {"x": pl.col(ROW).cast(pl.Float64), "x_own": pl.col(ROW)}, "row", pl.Int64()
        if is_measurable(self._schema[name]):
            return self.along(name), name, self.dtype(name)
        ranks = col(name).rank("dense").cast(pl.Float64)
        return {"x": ranks, "x_own": col(name)}, f"{name} (in order)", pl.Int64()

    def rows(self, beside: Fields | None = None, /, **axes: str) -> pl.LazyFrame:
        """Put a judged column on each named axis, and other fields `beside` those.

        Axis `x` gives `x` (a Float64), `x_own` (the value itself), `x_lower`, `x_upper` and
        `x_outlier`, and under a regression rule `x_fitted`, `x_line_lower` and `x_line_upper`.
        Each row also has its number, `weight`, keys, labels, `status`, `outlier` and `badness` (the
        largest absolute score).
        """
        rows, fields = self._frame, {"weight": pl.col(_WEIGHT)}
        for axis, column in axes.items():
            drawn = self._drawn(column)
            rows = rows.hstack([each.alias(f"{PREFIX}{axis}_{each.name}") for each in drawn])
            fields |= {f"{axis}_{name}": pl.col(f"{PREFIX}{axis}_{name}") for name in drawn.columns}
        for axis, column in axes.items():
            fields |= self.along(column, axis)
        fields["outlier"] = pl.any_horizontal(fields[f"{axis}_outlier"] for axis in axes)
        for name in ("status", "badness"):
            fields[name] = pl.max_horizontal(fields.pop(f"{axis}_{name}") for axis in axes)
        return rows.lazy().select(
            row=pl.col(ROW), **self._keys, **self._labels, **fields, **beside or {}
        )

    def predictors(self, column: str) -> tuple[str, ...]:
        """Give the predictors of a column's first regression rule, if it has one."""
        return next((rule.predictors for rule in self.model.rules[column] if rule.predictors), ())

    def partners(self, column: str) -> tuple[str, ...]:
        """Give the columns of a column's first joint rule, if it has one."""
        bound_rules = (bound for bound in self._task.bound_rules[column])
        return next((bound.partners for bound in bound_rules if bound.partners), ())

    def groups(self, rows: pl.LazyFrame, most: int, fields: Fields) -> ShownGroups:
        """Total each group of `rows`, which say if they are `drawable`, and pick the worst."""
        keys, drawable, flagged = list(self._keys), pl.col("drawable"), pl.col("outlier")
        totals = {
            "rows": pl.len().cast(pl.Int64),
            "values": (drawable | flagged).sum().cast(pl.Int64),
            "outliers": flagged.sum().cast(pl.Int64),
            "undrawable": (flagged & ~drawable).sum().cast(pl.Int64),
            "worst": pl.col("badness").max(),
            "status": pl.col("status").min().fill_null(status.TOO_SMALL),
            **fields,
        }
        table = (rows.group_by(keys).agg(**totals) if keys else rows.select(**totals)).collect()
        shown = _worst_groups(table, keys, most).sort(keys, nulls_last=True) if keys else table
        if self._totals is None:
            return ShownGroups(table, shown.with_row_index("group"), keys)
        is_sampled = bool((self._totals["values"] > self.max_values).any())
        table, shown = self._exact(table, "left"), self._exact(shown, "right")
        return ShownGroups(table, shown.with_row_index("group"), keys, is_sampled)

    def _exact(self, sampled: pl.DataFrame, how: Literal["left", "right"]) -> pl.DataFrame:
        """Put the true counts in those of all groups (left), or of the sampled ones (right)."""
        assert self._totals is not None
        exact = self._totals.rename(lambda name: name if name in self._keys else f"all {name}")
        if keys := list(self._keys):
            table = exact.join(sampled, keys, how, nulls_equal=True, maintain_order=how)
        else:
            table = exact.hstack(sampled)
        is_whole = (pl.col("all values") <= self.max_values) & pl.col("values").is_not_null()
        return table.with_columns(
            *(
                pl.when(is_whole).then(n).otherwise(f"all {n}").alias(n)
                for n in ("values", "outliers")
            ),
            pl.col("undrawable").fill_null(0),
            rows="all rows",
            status=pl.coalesce("all status", "status"),
        )

    def named(self, points: pl.DataFrame) -> pl.DataFrame:
        """Add each point's `name`: its labels, or else its row number."""
        if self._labels:
            names = [wording.caption(labels) for labels in points.select(*self._labels).iter_rows()]
        else:
            names = [f"row {row}" for row in points["row"]]
        return points.with_columns(name=pl.Series(names, dtype=pl.String))

    def _label(self, name: str) -> pl.Expr:
        if self._schema[name] == pl.Object:
            return col(name).map_batches(_spelled, pl.String, is_elementwise=True)
        return col(name)
