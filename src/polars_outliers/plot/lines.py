"""A regression: the rows with their lines, or residuals against fitted values."""

import altair as alt
import polars as pl

from polars_outliers.base import wording
from polars_outliers.plot.data import ChartData, ShownGroups
from polars_outliers.plot.panel import POINTS, Panel, heading, styled, subheading
from polars_outliers.plot.scale import Scale, bulk_of

MAX_LINE_PANELS = 9
# A panel's width and height, by the number of panels in a row.
_SIZES = {1: (620, 400), 2: (340, 260), 3: (230, 190)}
# A margin may bend, so it is drawn through about this many of the points.
_CORNERS = 40
_LINE = ("y_fitted", "y_line_lower", "y_line_upper")


def fit_chart(data: ChartData, column: str) -> alt.ConcatChart:
    """Draw a panel for each group."""
    predictors, y_log = data.predictors(column), data.is_logged(column)
    residuals = len(predictors) > 1
    x, y, fitted = pl.col("x"), pl.col("y"), pl.col("y_fitted")
    if residuals:
        heights = pl.col("y", *_LINE)
        rows = data.rows(y=column)
        rows = rows.with_columns(heights / fitted if y_log else heights - fitted, x=fitted)
        x_name, x_type, x_log = f"fitted {column}", data.dtype(column), y_log
        y_name, values = "ratio to fitted" if y_log else "residual", {"y_own": column}
    else:
        x_name, y_name = predictors[0], column
        rows = data.rows(data.along(x_name), y=column)
        x_type, x_log = data.dtype(x_name), data.is_logged(column, x_name)
        values = {"x_own": x_name, "y_own": column}
    # The plain line is straight in u and v, which are what the axes show.
    u, v = x.log() if x_log else x, y.log() if y_log else y
    rows = rows.with_columns(
        u=u, v=v, drawable=x.is_not_null() & y.is_not_null(), usable=u.is_finite() & v.is_finite()
    )
    weight = pl.when("usable").then("weight")
    means = {f"{name}_mean": (weight * pl.col(name)).sum() / weight.sum() for name in "uv"}
    groups = data.groups(rows, MAX_LINE_PANELS, means)
    points = data.named(groups.points(rows, POINTS // 3, POINTS * 2 // 3))

    across = 1 if groups.shown.height <= 1 else 2 if groups.shown.height in (2, 4) else 3
    legend = ["other rows", "outliers", "refitted line", "margin"]
    legend += ["plain line"] * (not residuals)
    panels, pinned = [], False
    lines = _with_slopes(rows, groups).iter_rows(named=True)
    for name, line in zip(groups.names(28), lines, strict=True):
        own = points.filter(group=line["group"])
        ordinary = own.filter("usable", ~pl.col("outlier"))
        x_bulk, band = bulk_of(ordinary["x"]), _band(own)
        inner = band.filter(x.is_between(x_bulk[0], x_bulk[1]) if x_bulk else False)
        y_bulk = [*bulk_of(ordinary["y"]), *inner["y_line_lower"], *inner["y_line_upper"]]
        panel = Panel(
            Scale.around(x_bulk, own["x"], x_name, x_type, log=x_log),
            Scale.around(y_bulk, own["y"], y_name, data.dtype(column), residuals, y_log),
            *_SIZES[across],
            legend,
        )
        margin = band.select("x", y="y_line_lower", y2="y_line_upper")
        panel.add(margin, "area", "margin", opacity=0.4)
        panel.add_points(own, values, own.filter("outlier")["row"][: 6 // across])
        if not residuals:
            plain = _plain_line(panel, line["u_mean"], line["v_mean"], line["slope"])
            panel.add(plain, "line", "plain line", strokeDash=[6, 4], strokeWidth=1.5)
        panel.add(band.select("x", y="y_fitted"), "line", "refitted line", strokeWidth=2)
        panels.append(panel.chart(subheading(name, line) if groups.keys else None))
        pinned |= panel.pinned

    caption = f"{wording.caption([column])} against {wording.caption(predictors)}"
    if data.model.by:
        caption += f", by {wording.caption(data.model.by)}"
    title = heading(caption, groups.notes(points, pairs=True), pinned)
    return styled(alt.ConcatChart(concat=panels, columns=across, title=title))


def _band(points: pl.DataFrame) -> pl.DataFrame:
    """Give the line and its margin, as the rule put them at some of the points and at both ends."""
    band = points.select("x", *_LINE).filter(pl.all_horizontal(pl.all().is_finite()))
    band, nth = band.unique("x", keep="first").sort("x"), pl.int_range(pl.len())
    return band.filter((nth % (band.height // _CORNERS + 1) == 0) | (nth == band.height - 1))


def _with_slopes(rows: pl.LazyFrame, groups: ShownGroups) -> pl.DataFrame:
    """Add the least-squares slope over all usable rows."""
    rows = groups.rows(rows.filter("usable"), "u_mean", "v_mean")
    u, v = (pl.col(name) - pl.col(f"{name}_mean") for name in "uv")
    weighted = pl.col("weight") * u
    found = rows.group_by("group").agg(slope=(weighted * v).sum() / (weighted * u).sum()).collect()
    return groups.shown.join(found, on="group", how="left", maintain_order="left")


def _plain_line(
    panel: Panel, u: float | None, v: float | None, slope: float | None
) -> pl.DataFrame:
    """Give a line through a point at the panel's ends, or no rows where there is no line."""
    u0, v0, rise = (pl.lit(number, pl.Float64) for number in (u, v, slope))
    height = v0 + rise * ((pl.col("x").log() if panel.x.log else pl.col("x")) - u0)
    ends = pl.DataFrame({"x": [panel.x.low, panel.x.high]})
    ends = ends.with_columns(y=height.exp() if panel.y.log else height)
    return ends.filter(pl.col("y").is_finite().all(ignore_nulls=False))
