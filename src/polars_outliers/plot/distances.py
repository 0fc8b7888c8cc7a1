"""Each row's distance from its group's centre, with the cells that are to blame."""

import altair as alt
import numpy as np
import polars as pl

from polars_outliers.plot import text
from polars_outliers.plot.ellipsoids import Ellipsoids
from polars_outliers.plot.panel import POINTS, Panel, heading, styled, subheading
from polars_outliers.plot.scale import Scale, bulk_of
from polars_outliers.plot.source import Source

MOST_GROUPS = 6
_WIDTH = 620
_LEGEND = ["other rows", "outliers", "fences"]


def distance_chart(source: Source, column: str) -> alt.VConcatChart:
    """Draw a panel for each group, for the columns that are judged together with this one."""
    ellipsoids = Ellipsoids(source, column)
    axes = {f"cell{j}": name for j, name in enumerate(ellipsoids.names)}
    clock, clock_name, clock_type = source.clock()
    rows = source.rows(clock, **axes)
    rows = rows.with_columns(drawable=pl.all_horizontal(pl.col("x", *axes).is_not_null()))
    groups = source.groups(rows, MOST_GROUPS, {})
    points = source.named(groups.points(rows, POINTS // 3, POINTS * 2 // 3))
    blamed = pl.concat_str(
        (pl.when(f"{axis}_outlier").then(pl.lit(text.caption([n]))) for axis, n in axes.items()),
        separator=", ",
        ignore_nulls=True,
    )
    named = pl.format("{} ({})", "name", blamed)
    points = points.with_columns(name=pl.when("outlier").then(named).otherwise("name"))

    height = max(360 // max(groups.shown.height, 1), 150)
    shapes = ellipsoids.of_groups(groups.shown.select(groups.keys))
    panels, pinned = [], False
    for name, group, shape in zip(
        groups.names(60), groups.shown.rows(named=True), shapes, strict=True
    ):
        own = points.filter(group=group["group"]).head(points.height if shape else 0)
        found = shape.distances(own.select(*axes).to_numpy()) if shape else np.empty(0)
        own = own.with_columns(y=pl.Series(found, dtype=pl.Float64))
        own = own.with_columns(distance=pl.col("y").round_sig_figs(3))
        up = Scale.around([0, ellipsoids.limit], own["y"], "robust distance", pl.Float64())
        across = Scale.around(bulk_of(own["x"]), own["x"], clock_name, clock_type)
        panel = Panel(across, up, _WIDTH, height, _LEGEND)
        panel.name_letters *= 2
        panel.add(pl.DataFrame({"y": [ellipsoids.limit]}), "rule", "fences", strokeWidth=1.5)
        worst = own.filter("outlier")["row"][: 3 if groups.keys else 8]
        panel.add_points(own, {"x_own": clock_name, "distance": "distance"}, worst)
        panels.append(panel.chart(subheading(name, group) if groups.keys else None))
        pinned |= panel.pinned

    caption = f"Distances in {text.caption(ellipsoids.names)}"
    if source.model.by:
        caption += f", by {text.caption(source.model.by)}"
    notes = [*groups.notes(points, pairs=True), "Blamed columns are in brackets."]
    return styled(alt.VConcatChart(vconcat=panels, title=heading(caption, notes, pinned)))
