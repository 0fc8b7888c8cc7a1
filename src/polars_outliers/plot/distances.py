"""A joint rule's ellipsoids, and each row's distance from its group's centre."""

from typing import NamedTuple

import altair as alt
import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_outliers.base import wording
from polars_outliers.base.statistics import EllipsoidRequest
from polars_outliers.engine.formulas import parameter
from polars_outliers.engine.parameters import find_model_rows
from polars_outliers.plot.data import ChartData
from polars_outliers.plot.panel import POINTS, Panel, heading, styled, subheading
from polars_outliers.plot.scale import Scale, bulk_of
from polars_outliers.rules.base import Scope

_CORNERS = 120


class Ellipsoid(NamedTuple):
    """A group's centre and the Cholesky factor of its covariance, on the scale of the fit."""

    centre: NDArray[np.float64]
    root: NDArray[np.float64]
    logged: NDArray[np.bool_]

    def distances(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        """Give the rows' Mahalanobis distances. What has no logarithm is infinitely far."""
        with np.errstate(all="ignore"):
            offsets = np.where(self.logged, np.log(rows), rows) - self.centre
            found = np.linalg.norm(offsets @ np.linalg.inv(self.root).T, axis=1)
        return np.where(np.isnan(found), np.inf, found)

    def outline(self, radius: float) -> NDArray[np.float64]:
        """Give points all the way round an ellipse, in the columns' own units."""
        angles = np.linspace(0, 2 * np.pi, _CORNERS + 1)
        points = (
            self.centre + radius * np.column_stack([np.cos(angles), np.sin(angles)]) @ self.root.T
        )
        with np.errstate(over="ignore"):
            return np.asarray(np.where(self.logged, np.exp(points), points))


class LearnedEllipsoids:
    """Those that a column's first joint rule has learned for the columns `names`."""

    def __init__(self, data: ChartData, column: str) -> None:
        from polars_outliers.kernels.trimming.factors import distance_limits

        self._parameters = data.model.parameters
        bound = next(
            each
            for each in self._parameters.task.bound_rules[column]
            if each.rule.scope is Scope.JOINT
        )
        request = next(
            request for request, _ in bound.requests if isinstance(request, EllipsoidRequest)
        )
        self._rule, self.names = bound.rule, bound.partners
        self._logged = np.array(request.logged)
        self.limit = float(np.sqrt(distance_limits(len(self.names), request.cutoff)[-1]))

    def of_groups(self, keys: pl.DataFrame) -> list[Ellipsoid | None]:
        """Give the ellipsoid for each row of keys, or None where a group has no volume."""
        if not (names := list(self._parameters.task.keys)):
            return [self._at(0)]
        keys = keys.rename(dict(zip(keys.columns, names, strict=True)))
        return list(map(self._at, find_model_rows(keys, self._parameters)))

    def _at(self, slot: int) -> Ellipsoid | None:
        fields, rows = ["centre", *(f"cov{k}" for k in range(len(self.names)))], []
        for name in self.names:
            position = self._parameters.task.rules[name].index(self._rule)
            table = self._parameters.tables[name]
            rows.append([table[slot, parameter("", position, field)] for field in fields])
        numbers = np.array(rows, np.float64)
        if np.isnan(numbers).any():
            return None
        root = np.linalg.cholesky(numbers[:, 1:]).astype(np.float64)
        return Ellipsoid(numbers[:, 0], root, self._logged)


MAX_DISTANCE_PANELS = 6
_WIDTH = 620
_LEGEND = ["other rows", "outliers", "fences"]


def distance_chart(data: ChartData, column: str) -> alt.VConcatChart:
    """Draw a panel for each group, for the columns that are judged together with this one."""
    ellipsoids = LearnedEllipsoids(data, column)
    axes = {f"cell{j}": name for j, name in enumerate(ellipsoids.names)}
    clock, clock_name, clock_type = data.clock()
    rows = data.rows(clock, **axes)
    rows = rows.with_columns(drawable=pl.all_horizontal(pl.col("x", *axes).is_not_null()))
    groups = data.groups(rows, MAX_DISTANCE_PANELS, {})
    points = data.named(groups.points(rows, POINTS // 3, POINTS * 2 // 3))
    blamed = pl.concat_str(
        (pl.when(f"{axis}_outlier").then(pl.lit(wording.caption([n]))) for axis, n in axes.items()),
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

    caption = f"Distances in {wording.caption(ellipsoids.names)}"
    if data.model.by:
        caption += f", by {wording.caption(data.model.by)}"
    notes = [*groups.notes(points, pairs=True), "Blamed columns are in brackets."]
    return styled(alt.VConcatChart(vconcat=panels, title=heading(caption, notes, pinned)))
