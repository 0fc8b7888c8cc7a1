"""Two columns against each other, inside the fences of both."""

import altair as alt
import polars as pl

from polars_outliers.plot import text
from polars_outliers.plot.panel import POINTS, Panel, heading, styled
from polars_outliers.plot.source import Source
from polars_outliers.rules.base import SIDES

_WIDTH, _HEIGHT = 620, 420


def scatter_chart(source: Source, x: str, y: str) -> alt.LayerChart:
    """Draw the one panel."""
    columns = {"x": x, "y": y}
    rows = source.rows(**columns)
    rows = rows.with_columns(drawable=pl.col("x").is_not_null() & pl.col("y").is_not_null())
    totals: dict[str, pl.Expr] = {}
    for axis in columns:
        inlier = pl.when(~pl.col(f"{axis}_outlier"), pl.col(axis).is_finite()).then(axis)
        totals |= {f"{axis}_min": inlier.min(), f"{axis}_max": inlier.max()}
        totals |= {f"{axis}_{side}": pl.col(f"{axis}_{side}").max() for side in SIDES}
    groups = source.groups(rows, 1, totals)
    points = source.named(groups.points(rows, POINTS // 3, POINTS * 2 // 3))

    found = groups.shown.row(0, named=True)
    fences = {axis: [found[f"{axis}_{side}"] for side in SIDES] for axis in columns}
    scales = {
        axis: source.scale(
            column, [found[f"{axis}_min"], found[f"{axis}_max"]], [*fences[axis], *points[axis]]
        )
        for axis, column in columns.items()
    }
    panel = Panel(scales["x"], scales["y"], _WIDTH, _HEIGHT, ["other rows", "outliers", "fences"])
    for axis, scale in scales.items():
        lines = pl.DataFrame({axis: fences[axis]}, {axis: pl.Float64})
        lines = lines.filter(pl.col(axis).is_between(scale.low, scale.high))
        panel.add(lines, "rule", "fences", strokeWidth=1.5)
    panel.add_points(points, {"x_own": x, "y_own": y}, points.filter("outlier")["row"][:8])
    title = f"{text.caption([y])} against {text.caption([x])}"
    notes = groups.notes(points, pairs=True)
    return styled(panel.chart(heading(title, notes, panel.pinned)))
