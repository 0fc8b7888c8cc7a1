"""What a chart reads from the verdicts: totals for each group, and a bounded number of rows.

A frame in memory is judged once. The report of a scan streams it instead, or takes it in shares
of whole groups.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.columns import PREFIX, as_float, col, is_measurable, tick
from polars_outliers.base.unstable import join_small
from polars_outliers.engine.deferred import Deferred, RowView
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.formulas import Formulas
from polars_outliers.engine.judging import judge
from polars_outliers.engine.verdicts import ROW, Column
from polars_outliers.model import Model
from polars_outliers.plot import text
from polars_outliers.plot.scale import Scale
from polars_outliers.plot.shares import Shares
from polars_outliers.rules.fences import SIDES, Side

Fields = dict[str, pl.Expr]

# How many outliers are drawn for being the worst. Many more would look like a cluster of their own.
_WORST = 25
_DRAWN = f"{PREFIX}drawn "


def lot(seed: int = 0) -> pl.Expr:
    """Give each row a number from 0 to 1 that looks random, and is the same in every run."""
    return pl.col("row").hash(seed) / 2.0**64


@dataclass(frozen=True)
class Groups:
    """The groups that a chart has room for, in `shown`, and totals over `all` of them."""

    all: pl.DataFrame
    shown: pl.DataFrame
    keys: list[str]

    def names(self, length: int) -> list[str]:
        """Name the shown groups, with any status that is not `ok`."""
        names = []
        for group in self.shown.iter_rows(named=True):
            name = text.caption((group[key] for key in self.keys), length)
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
        room = pl.when(flagged).then(outliers - _WORST).otherwise(others) / groups
        size = pl.when(flagged).then("outliers").otherwise(pl.col("values") - pl.col("outliers"))
        order, falling = ["badness", "row"], [True, False]
        worst = rows.filter(flagged, pl.col("badness") == pl.col("worst"))
        parts = [
            rows.filter(lot() * size < room),
            rows.filter(flagged).top_k(_WORST, by=order, reverse=[False, True]),
            worst.group_by("group").agg(pl.all().first()).select(rows.collect_schema().names()),
        ]
        if self.shown["outliers"].sum() <= outliers:
            parts = [rows.filter(flagged | (lot() * size < room))]
        found = pl.concat(part.collect() for part in parts).unique("row")
        return found.sort(order, descending=falling, nulls_last=True)

    def notes(self, points: pl.DataFrame, pairs: bool = False) -> list[str]:
        """Give the counts, and say what a chart of these `points` leaves out.

        A chart of `pairs` draws rows that are no outliers too, and needs two values of each.
        """
        rows, values, outliers, lacking = self.all.select(
            pl.sum("rows", "values", "outliers", "undrawable")
        ).row(0)
        whole = text.count(rows, "row") if pairs else text.count(values, "value")
        notes = [f"{text.count(outliers, 'outlier')} in {whole}."]
        unjudged = self.all.filter(pl.col("status") > status.FALLBACK, pl.col("rows") > 0)
        if unjudged.height:
            reasons = ", ".join(status.NAMES[code] for code in sorted(set(unjudged["status"])))
            which = f"{text.count(unjudged.height, 'group')} ({reasons})" if self.keys else reasons
            notes.append(f"Not judged: {which}.")
        if self.shown.height < self.all.height:
            which = "those with the worst outliers" if outliers else "the largest"
            notes.append(f"Shows {self.shown.height} of {self.all.height:,} groups: {which}.")
        if pairs and (missing := rows - values + lacking):
            among = f", with {text.count(lacking, 'outlier')}" if lacking else ""
            notes.append(f"Not drawn, for lack of a value: {text.count(missing, 'row')}{among}.")
        drawn = int(points["outlier"].sum())
        flagged = pl.col("outliers")
        drawable, others = self.shown.select(
            (flagged - pl.col("undrawable")).sum(), (pl.col("values") - flagged).sum()
        ).row(0)
        if drawn < drawable:
            notes.append(f"Draws {drawn:,} outliers: the worst, and a sample of the rest.")
        if pairs and points.height - drawn < others:
            notes.append(f"Draws {points.height - drawn:,} of {others:,} other rows.")
        return notes


def _drawn(verdicts: EagerVerdicts, axes: tuple[tuple[str, str], ...]) -> dict[str, Column]:
    """Give what is drawn of each row's verdict, for the column of each axis."""
    placed, scores = verdicts.every_row(_placed), verdicts.new_values(_badness)
    fields: dict[str, Column] = {}
    for axis, column in axes:
        badness = pl.Series(dtype=pl.Float64).clear(verdicts.frame.height)
        badness = badness.scatter(verdicts.outlier_rows(column), cast(pl.Series, scores[column]))
        own = dict(placed[column], outlier=verdicts.flag(column), badness=badness)
        fields |= {f"{_DRAWN}{axis}_{name}": each for name, each in own.items()}
    return fields


def _placed(formulas: Formulas) -> Fields:
    fields: Fields = {side: formulas.term(Formulas.fence, side) for side in SIDES}
    fields["status"] = formulas.term(Formulas.status)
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
    return {"new": formulas.score().abs()}


def _spelled(objects: pl.Series) -> pl.Series:
    return pl.Series(map(text.word, objects.to_list()), dtype=pl.String)


class ChartData:
    """A frame under a model's fences."""

    def __init__(
        self, frame: pl.DataFrame | pl.LazyFrame, model: Model, labels: Sequence[str]
    ) -> None:
        self.model, self._task = model, model.parameters.task
        self._schema = frame.collect_schema()
        self._task.check_frame(self._schema)
        self._rows: pl.DataFrame | pl.LazyFrame | Shares = frame.with_row_index(ROW)
        if isinstance(self._rows, pl.LazyFrame) and self._task.needs_neighbours:
            names = dict.fromkeys([ROW, *self._task.reads, *labels])
            self._rows = Shares(self._rows.select(map(col, names)), model.by)
        self._keys = {f"key{i}": col(name) for i, name in enumerate(model.by)}
        self._labels = {f"label{i}": self._label(name) for i, name in enumerate(labels)}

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
        """Judge a column for each named axis, and put other fields `beside` those.

        Axis `x` gives `x` (a Float64), `x_own` (the value itself), `x_lower`, `x_upper` and
        `x_outlier`, and under a regression rule `x_fitted`, `x_line_lower` and `x_line_upper`.
        Each row also has its number, keys, labels, `status`, `outlier` and `badness` (the largest
        absolute score).
        """
        parameters = self.model.parameters.only(list(dict.fromkeys(axes.values())))
        pairs = tuple(axes.items())

        def judged(frame: pl.DataFrame) -> pl.DataFrame:
            return frame.with_columns(**_drawn(judge(frame, parameters), pairs))

        if isinstance(self._rows, pl.LazyFrame):
            view = RowView(_drawn, (pairs,), {}, [])
            rows = Deferred(self._rows, parameters, "auto", False).rows(view, [])
        elif isinstance(self._rows, Shares):
            rows = self._rows.map(judged)
        else:
            rows = judged(self._rows).lazy()
        ours = (name for name in rows.collect_schema() if name.startswith(_DRAWN))
        fields = {name.removeprefix(_DRAWN): pl.col(name) for name in ours}
        for axis, column in axes.items():
            fields |= self.along(column, axis)
        fields["outlier"] = pl.any_horizontal(fields[f"{axis}_outlier"] for axis in axes)
        for name in ("status", "badness"):
            fields[name] = pl.max_horizontal(fields.pop(f"{axis}_{name}") for axis in axes)
        return rows.select(row=pl.col(ROW), **self._keys, **self._labels, **fields, **beside or {})

    def predictors(self, column: str) -> tuple[str, ...]:
        """Give the predictors of a column's first regression rule, if it has one."""
        return next((rule.predictors for rule in self.model.rules[column] if rule.predictors), ())

    def partners(self, column: str) -> tuple[str, ...]:
        """Give the columns of a column's first joint rule, if it has one."""
        bound_rules = (bound for bound in self._task.bound_rules[column])
        return next((bound.partners for bound in bound_rules if bound.partners), ())

    def groups(self, rows: pl.LazyFrame, most: int, fields: Fields) -> Groups:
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
        ranked = table.sort(
            "worst", "values", *keys, descending=[True, True, *[False] * len(keys)], nulls_last=True
        )
        shown = ranked.head(most).sort(keys, nulls_last=True) if keys else table
        return Groups(table, shown.with_row_index("group"), keys)

    def named(self, points: pl.DataFrame) -> pl.DataFrame:
        """Add each point's `name`: its labels, or else its row number."""
        if self._labels:
            names = [text.caption(labels) for labels in points.select(*self._labels).iter_rows()]
        else:
            names = [f"row {row}" for row in points["row"]]
        return points.with_columns(name=pl.Series(names, dtype=pl.String))

    def _label(self, name: str) -> pl.Expr:
        if self._schema[name] == pl.Object:
            return col(name).map_batches(_spelled, pl.String, is_elementwise=True)
        return col(name)
