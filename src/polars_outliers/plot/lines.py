"""A regression: the rows with their lines, or residuals against fitted values."""

import altair as alt
import polars as pl

from polars_outliers.plot import text
from polars_outliers.plot.panel import INK, POINTS, Panel, heading, styled
from polars_outliers.plot.scale import Scale
from polars_outliers.plot.source import Groups, Source

MOST_GROUPS = 9
# A panel's width and height, by the number of panels in a row.
_SIZES = {1: (620, 400), 2: (340, 260), 3: (230, 190)}
# The fields from which the lines are worked out.
_LINED = ("x", "y", "y_fitted")
# Rows far out along a line are no outliers, so this share at each end may lie off the scale.
_TAIL = 0.01


def fit_chart(source: Source, column: str) -> alt.ConcatChart:
    """Draw a panel for each group."""
    predictors, dtype = source.predictors(column), source.dtype(column)
    residuals = len(predictors) > 1
    x, y, fitted = pl.col("x"), pl.col("y"), pl.col("y_fitted")
    rows = source.rows(y=column)
    if residuals:
        rows = rows.with_columns(
            x=fitted, y=y - fitted, y_fitted=pl.when(fitted.is_finite()).then(0.0)
        )
        x_name, x_type, y_name = f"fitted {column}", dtype, "residual"
        values = {"y_own": column}
    else:
        rows = rows.with_columns(x="y_on")
        x_name, x_type, y_name = predictors[0], source.dtype(predictors[0]), column
        values = {"y_on_own": x_name, "y_own": column}
    rows = rows.with_columns(
        drawable=x.is_not_null() & y.is_not_null(), usable=x.is_finite() & y.is_finite()
    )
    totals = {"margin": pl.col("y_margin").min()}
    totals |= {f"{name}_mean": pl.when("usable").then(name).mean() for name in _LINED}
    groups = source.groups(rows, MOST_GROUPS, totals)
    points = source.named(groups.points(rows, POINTS // 3, POINTS * 2 // 3))

    across = 1 if groups.shown.height <= 1 else 2 if groups.shown.height in (2, 4) else 3
    width, height = _SIZES[across]
    legend = [
        "other rows",
        "outliers",
        "refitted line",
        "margin",
        *["plain line"] * (not residuals),
    ]
    panels, pinned = [], False
    lines = _with_slopes(rows, groups).iter_rows(named=True)
    for name, line in zip(groups.names(28), lines, strict=True):
        own = points.filter(group=line["group"])
        margin = line["margin"] or 0.0
        through = line["x_mean"], line["y_fitted_mean"], line["y_fitted_slope"]
        x_bulk, y_bulk = _bulk(own, "x"), _bulk(own, "y")
        band = [end + side * margin for end in _line(x_bulk, *through)["y"] for side in (-1, 1)]
        panel = Panel(
            Scale.around(x_bulk, own["x"], x_name, x_type),
            Scale.around([*y_bulk, *band], own["y"], y_name, dtype, residuals),
            width,
            height,
            legend,
        )
        ends = [panel.x.low, panel.x.high]
        refitted = _line(ends, *through)
        panel.add(refitted.with_columns(y=y - margin, y2=y + margin), "area", "margin", opacity=0.4)
        panel.add_points(own, values, own.filter("outlier")["row"][: 6 // across])
        if not residuals:
            plain = _line(ends, line["x_mean"], line["y_mean"], line["y_slope"])
            panel.add(plain, "line", "plain line", strokeDash=[6, 4], strokeWidth=1.5)
        panel.add(refitted, "line", "refitted line", strokeWidth=2)
        counts = f"{name}: {line['outliers']:,} of {line['values']:,}"
        title = alt.TitleParams(counts, fontSize=12, fontWeight="normal", color=INK, offset=4)
        panels.append(panel.chart(title if groups.keys else None))
        pinned |= panel.pinned

    caption = f"{text.caption([column])} against {text.caption(predictors)}"
    if source.model.by:
        caption += f", by {text.caption(source.model.by)}"
    title = heading(caption, groups.notes(points, pairs=True), pinned)
    return styled(alt.ConcatChart(concat=panels, columns=across, title=title))


def _with_slopes(rows: pl.LazyFrame, groups: Groups) -> pl.DataFrame:
    """Add the least-squares slopes of the values and the fitted values, over all usable rows."""
    rows = groups.rows(rows.filter("usable"), *(f"{name}_mean" for name in _LINED))
    x, *ys = (pl.col(name) - pl.col(f"{name}_mean") for name in _LINED)
    slopes = (((y * x).sum() / (x * x).sum()).name.suffix("_slope") for y in ys)
    found = rows.group_by("group").agg(slopes).collect()
    return groups.shown.join(found, on="group", how="left", maintain_order="left")


def _bulk(points: pl.DataFrame, axis: str) -> list[float]:
    values = points.filter("usable", ~pl.col("outlier"))[axis].sort()
    cut = int(_TAIL * len(values))
    return [values[cut], values[-1 - cut]] if len(values) else []


def _line(at: list[float], x: float | None, y: float | None, slope: float | None) -> pl.DataFrame:
    """Give a line through a point at these places, or no rows where there is no line."""
    height = pl.lit(y, pl.Float64) + pl.lit(slope, pl.Float64) * (
        pl.col("x") - pl.lit(x, pl.Float64)
    )
    ends = pl.DataFrame({"x": at}, {"x": pl.Float64}).with_columns(y=height)
    return ends.filter(pl.col("y").is_finite().all(ignore_nulls=False))
