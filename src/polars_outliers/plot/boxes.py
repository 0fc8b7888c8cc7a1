"""Boxes, fences and outliers for each group."""

from collections.abc import Sequence

import altair as alt
import polars as pl

from polars_outliers.base import status, wording
from polars_outliers.engine.drift import MIN_VALUES
from polars_outliers.plot.data import ChartData, ShownGroups, lot
from polars_outliers.plot.panel import FAINT, INK, POINTS, Panel, heading, styled
from polars_outliers.plot.scale import Scale
from polars_outliers.rules.base import Scope
from polars_outliers.rules.fences import SIDES

MAX_COLUMNS = 12
_MAX_GROUPS = 40
_WIDTH = 620


def box_chart(data: ChartData, columns: Sequence[str]) -> alt.VConcatChart:
    """Draw a panel for each column."""
    shown = columns[:MAX_COLUMNS]
    panels = [_panel(data, column, POINTS // max(len(shown), 3)) for column in shown]
    chart = alt.VConcatChart(vconcat=panels, spacing=28)
    if len(shown) < len(columns):
        chart.title = f"The first {len(shown)} of {len(columns):,} columns"
    return styled(chart)


def _panel(data: ChartData, column: str, max_points: int) -> alt.LayerChart:
    rows = data.rows(x=column).with_columns(drawable=pl.col("x").is_not_null())
    inlier = pl.when(~pl.col("outlier"), pl.col("x").is_finite()).then("x")
    # Fences that differ from row to row have no place beside a box.
    level = pl.when(all(rule.scope is Scope.GROUP for rule in data.model.rules[column]))
    fences: dict[str, pl.Expr] = {side: level.then(pl.col(f"x_{side}").max()) for side in SIDES}
    groups = data.groups(rows, _MAX_GROUPS, {"min": inlier.min(), "max": inlier.max(), **fences})
    boxes = _boxes(rows, groups, data.max_values).with_columns(y=-pl.col("group").cast(pl.Float64))
    points = data.named(groups.points(rows, max_points))
    # Spreading points across their row shows how many lie at one value.
    spread = (lot(1) - 0.5) * 0.5 * (pl.col("outliers") > 5) * (pl.col("badness") < pl.col("worst"))
    points = points.with_columns(y=spread - pl.col("group"))

    # A wild value in a group that could not be judged must not set the scale for the others.
    judged = boxes.filter(pl.col("status") <= status.FALLBACK)
    bulk = (judged if judged.height else boxes).select("min", "max").unpivot()["value"]
    rest = [*boxes.select("min", "max", *SIDES).unpivot()["value"], *points["x"]]
    lines = max(boxes.height, 1)
    panel = Panel(
        data.scale(column, bulk, rest),
        Scale(0.4 - lines, 0.6),
        _WIDTH,
        lines * min(max(300 // lines, 20), 60),
        ["quartiles", "fences", "outliers"],
    )
    _draw_boxes(panel, boxes, groups.names(32))
    named = points.unique("group", keep="first", maintain_order=True) if lines > 1 else points
    panel.add_points(points, {"x_own": column}, named["row"][:4])

    notes = groups.notes(points)
    if (boxes["values"] > data.max_values).any() and not groups.is_sampled:
        notes.append(f"Large boxes come from samples of about {data.max_values:,} values.")
    title = wording.caption([column])
    if data.model.by:
        title += f" by {wording.caption(data.model.by)}"
    return panel.chart(heading(title, notes, panel.pinned))


def _boxes(rows: pl.LazyFrame, groups: ShownGroups, max_values: int) -> pl.DataFrame:
    sample = groups.rows(rows.filter(pl.col("x").is_finite()), "values")
    sample = sample.filter(lot() * pl.col("values") < max_values)
    shares = {"q1": 0.25, "median": 0.5, "q3": 0.75}
    quartiles = {name: pl.col("x").quantile(share, "linear") for name, share in shares.items()}
    found = sample.select("group", "x").collect().group_by("group").agg(**quartiles)
    return groups.shown.join(found, on="group", how="left", maintain_order="left")


def _draw_boxes(panel: Panel, boxes: pl.DataFrame, names: list[str]) -> None:
    def at(name: str) -> pl.Expr:
        return panel.x.pinned(pl.col(name))

    def across(half: float) -> dict[str, pl.Expr]:
        return {"y": pl.col("y") - half, "y2": pl.col("y") + half}

    panel.add(boxes.select("y", x=at("min"), x2=at("max")), "rule", color=FAINT)
    # A box around a few outliers would hide them, and pass for their usual range.
    boxed = boxes.filter((pl.col("values") >= MIN_VALUES) | (pl.col("outliers") == 0))
    panel.add(boxed.select(x=at("q1"), x2=at("q3"), **across(0.27)), "rect", "quartiles")
    panel.add(boxed.select(x=at("median"), **across(0.27)), "rule", color=INK, strokeWidth=1.5)
    fences = pl.concat(boxes.select(x=side, **across(0.38)) for side in SIDES)
    fences = fences.filter(pl.col("x").is_between(panel.x.low, panel.x.high))
    panel.add(fences, "rule", "fences", strokeWidth=2)
    left = boxes.select("y", text=pl.Series(names, dtype=pl.String))
    panel.add(left, "text", x=-8, align="right", color=INK)
    counts = [f"{a:,} of {b:,}" for a, b in boxes.select("outliers", "values").iter_rows()]
    if boxes.height > 1:
        right = boxes.select("y", text=pl.Series(counts))
        panel.add(right, "text", x=_WIDTH + 8, align="left", color=FAINT)
