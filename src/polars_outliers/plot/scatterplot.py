"""Two columns against each other, inside the fences of both or their ellipse."""

import altair as alt
import polars as pl

from polars_outliers.base import wording
from polars_outliers.engine.formulas import Formulas
from polars_outliers.plot.data import ChartData
from polars_outliers.plot.distances import LearnedEllipsoids
from polars_outliers.plot.panel import POINTS, Panel, heading, styled
from polars_outliers.rules.base import Scope
from polars_outliers.rules.fences import SIDES

_WIDTH, _HEIGHT = 620, 420


def scatter_chart(data: ChartData, x: str, y: str) -> alt.LayerChart:
    """Draw the one panel."""
    columns = {"x": x, "y": y}
    rows = data.rows(x=x, y=y)
    rows = rows.with_columns(drawable=pl.col("x").is_not_null() & pl.col("y").is_not_null())
    totals: dict[str, pl.Expr] = {}
    for axis in columns:
        inlier = pl.when(~pl.col(f"{axis}_outlier"), pl.col(axis).is_finite()).then(axis)
        totals |= {f"{axis}_min": inlier.min(), f"{axis}_max": inlier.max()}
    groups = data.groups(rows, 1, totals)
    points = data.named(groups.points(rows, POINTS // 3, POINTS * 2 // 3))

    found = groups.shown.row(0, named=True)
    fences = {axis: _level_fences(data, column) for axis, column in columns.items()}
    ellipse = _ellipse(data, x)
    scales = {
        axis: data.scale(
            column,
            [found[f"{axis}_min"], found[f"{axis}_max"]],
            [*fences[axis], *ellipse[axis], *points[axis]],
        )
        for axis, column in columns.items()
    }
    panel = Panel(scales["x"], scales["y"], _WIDTH, _HEIGHT, ["other rows", "outliers", "fences"])
    for axis, scale in scales.items():
        lines = pl.DataFrame({axis: fences[axis]}, {axis: pl.Float64})
        lines = lines.filter(pl.col(axis).is_between(scale.low, scale.high))
        panel.add(lines, "rule", "fences", strokeWidth=1.5)
    if ellipse.height:
        sides = ellipse.with_columns(x2=pl.col("x").shift(), y2=pl.col("y").shift())
        panel.add(sides, "rule", "fences", strokeWidth=1.5, strokeCap="round")
    panel.add_points(points, {"x_own": x, "y_own": y}, points.filter("outlier")["row"][:8])
    title = f"{wording.caption([y])} against {wording.caption([x])}"
    notes = groups.notes(points, pairs=True)
    return styled(panel.chart(heading(title, notes, panel.pinned)))


def _level_fences(data: ChartData, column: str) -> list[float | None]:
    [table] = data.model.parameters.only([column]).show(_of_constant_rules)
    return list(table.select(SIDES).collect().row(0))


def _of_constant_rules(formulas: Formulas) -> dict[str, pl.Expr]:
    constant = formulas.only(lambda bound: bound.rule.scope is Scope.GROUP)
    return {side: constant.fence(side) for side in SIDES}


def _ellipse(data: ChartData, x: str) -> pl.DataFrame:
    """Give the outline of a joint rule's ellipse, or no rows where there is none."""
    if data.partners(x):
        ellipsoids = LearnedEllipsoids(data, x)
        if shape := ellipsoids.of_groups(pl.DataFrame())[0]:
            axes = ["x" if name == x else "y" for name in ellipsoids.names]
            return pl.DataFrame(shape.outline(ellipsoids.limit), axes, orient="row")
    return pl.DataFrame(schema={"x": pl.Float64, "y": pl.Float64})
