"""A column against time, with the band between its fences."""

import altair as alt
import polars as pl

from polars_outliers.base import wording
from polars_outliers.plot.data import ChartData, ShownGroups
from polars_outliers.plot.panel import COLOURS, POINTS, Panel, heading, styled, subheading
from polars_outliers.plot.scale import Scale, bulk_of

MAX_SERIES_PANELS = 6
_WIDTH = 620
# The slices of time in one chart. A panel has at most one for each pixel.
_SLICES = 1800
# The ordinary rows that are sampled to find the range of time.
_SAMPLE = 1000
_LEGEND = ["values", "between the fences", "outliers"]


def series_chart(data: ChartData, column: str) -> alt.VConcatChart:
    """Draw a panel for each group, over one axis of time."""
    x, y = pl.col("x"), pl.col("y")
    clock, clock_name, clock_type = data.clock()
    rows = data.rows(clock, y=column)
    rows = rows.with_columns(drawable=x.is_finite().fill_null(False) & y.is_not_null())
    drawn = pl.when("drawable").then(x)
    totals = {"x_min": drawn.min(), "x_max": drawn.max()}
    totals["without_time"] = pl.col("weight").filter(y.is_not_null() & ~pl.col("drawable")).sum()
    groups = data.groups(rows, MAX_SERIES_PANELS, totals)
    points = groups.points(rows, POINTS // 3, _SAMPLE)
    ends = groups.shown.select("x_min", "x_max").unpivot()["value"]
    time = Scale.around(bulk_of(points["x"]), ends, clock_name, clock_type)
    count = min(_SLICES // max(groups.shown.height, 1), _WIDTH)
    slices = _slices(rows, groups, time, count)
    outliers = data.named(points.filter("outlier"))

    height = max(320 // max(groups.shown.height, 1), 140)
    panels, pinned = [], False
    for name, group in zip(groups.names(60), groups.shown.iter_rows(named=True), strict=True):
        line, own = slices.filter(group=group["group"]), outliers.filter(group=group["group"])
        fences = [end for side in ("lower", "upper") for end in bulk_of(line[side].drop_nulls())]
        scale = data.scale(column, [*line["min"], *line["max"]], [*fences, *own["y"]])
        panel = Panel(time, scale, _WIDTH, height, _LEGEND)
        _draw_line(panel, line)
        panel.add_points(own, {"x_own": clock_name, "y_own": column}, own["row"][:3])
        panels.append(panel.chart(subheading(name, group) if groups.keys else None))
        pinned |= panel.pinned

    notes = groups.notes(points)
    if without_time := groups.all["without_time"].sum():
        notes.append(f"Not drawn, for lack of a time: {wording.count(int(without_time), 'value')}.")
    if (groups.shown["values"] > count).any():
        notes.append(f"The line and the band show their extremes in {count} slices of time.")
    caption = f"{wording.caption([column])} over {wording.caption([clock_name])}"
    if data.model.by:
        caption += f", by {wording.caption(data.model.by)}"
    return styled(alt.VConcatChart(vconcat=panels, title=heading(caption, notes, pinned)))


def _slices(rows: pl.LazyFrame, groups: ShownGroups, time: Scale, count: int) -> pl.DataFrame:
    """Give the extremes in each slice of time. In a small group, each row is a slice."""
    x, y = pl.col("x"), pl.col("y")
    nth = (time.share(x) * count).floor().clip(-1, count)
    ordinary = pl.when(~pl.col("outlier"), y.is_finite()).then(y)
    return (
        groups.rows(rows.filter("drawable"), "values")
        .with_columns(y=ordinary, nth=pl.when(pl.col("values") > count).then(nth).otherwise("row"))
        .group_by("group", "nth")
        .agg(x.min(), min=y.min(), max=y.max(), lower=pl.min("y_lower"), upper=pl.max("y_upper"))
        .sort("x", "nth")
        .collect()
    )


def _draw_line(panel: Panel, line: pl.DataFrame) -> None:
    # A tail that isn't checked has no fence, so there the band runs off the panel.
    low, high = panel.y.at(-0.1), panel.y.at(1.1)
    band = line.filter(pl.any_horizontal(pl.col("lower", "upper").is_not_null())).select(
        "x",
        y=pl.col("lower").fill_null(low).clip(low, high),
        y2=pl.col("upper").fill_null(high).clip(low, high),
    )
    panel.add(band, "area", "between the fences", opacity=0.6)
    outline = {"stroke": COLOURS["values"], "strokeWidth": 1, "strokeJoin": "round"}
    panel.add(line.select("x", y="min", y2="max"), "area", "values", opacity=1, **outline)
    panel.busy = pl.concat(line.select("x", y=end) for end in ("min", "max")).drop_nulls()
