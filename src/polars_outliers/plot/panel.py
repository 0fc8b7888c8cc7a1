"""One plotting area: the marks that every chart shares, and room for the points' names."""

import itertools
import json
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import altair as alt
import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_outliers.base import wording
from polars_outliers.plot.scale import Scale

# The hues are Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = {
    "other rows": "#8da2b5",
    "quartiles": "#a9cbe6",
    "fences": "#009e73",
    "plain line": "#30363d",
    "refitted line": "#0072b2",
    "margin": "#a9cbe6",
    "values": "#30363d",
    "between the fences": "#a9cbe6",
    "outliers": "#d55e00",
}
INK, FAINT = "#24292f", "#66707a"
# The points in one chart. With their names they come to about half a megabyte.
POINTS = 3600
# What fits in a line above a panel.
_NOTE_LETTERS = 118

_Chart = TypeVar("_Chart", alt.LayerChart, alt.VConcatChart, alt.ConcatChart)


class Panel:
    """Layers over two fixed scales. Their data holds `x`, `y` and perhaps `x2`, `y2`."""

    def __init__(self, x: Scale, y: Scale, width: int, height: int, legend: Sequence[str]) -> None:
        self.x, self.y, self._width, self._height = x, y, width, height
        self._colours = alt.Scale(domain=list(legend), range=[COLOURS[kind] for kind in legend])
        self._layers: list[alt.Chart] = []
        self.pinned, self.name_letters = False, 28
        # Spots besides the points that names should leave visible, as `x` and `y`.
        self.busy = pl.DataFrame(schema={"x": pl.Float64, "y": pl.Float64})

    def add(self, data: pl.DataFrame, mark: str, kind: str | None = None, **style: Any) -> None:
        """Draw a mark for each row of `data`. `kind` is its entry in the legend."""
        channels: dict[str, Any] = {}
        for axis, scale, ticks in (
            ("x", self.x, self._width // 75),
            ("y", self.y, self._height // 45),
        ):
            ends = [name for name in (axis, f"{axis}2") if name in data.columns]
            # Zero has no place on a log axis, so marks that reach it stop far outside.
            placed = pl.col(ends).clip(scale.low * 1e-30) if scale.log else pl.col(ends)
            data = data.with_columns(placed * scale.factor).drop_nulls(ends)
            channels |= {name: {"field": name} for name in ends}
            if axis in channels:
                channels[axis] |= scale.encoding(ticks)
        if kind:
            channels["color"] = alt.Color("kind:N", scale=self._colours, title=None)
        if "text" in data.columns:
            channels["text"] = alt.Text("text:N")
        if "shape" in data.columns:
            channels["shape"] = alt.Shape("shape:N", scale=None)
        if "name" in data.columns:
            channels["description"] = alt.Description("name:N")
        # Vega-Lite's own descriptions would paste axis titles, unescaped, into an expression.
        style = {"type": mark, "clip": mark != "text", "aria": "name" in data.columns, **style}
        layer = alt.Chart(data, mark=alt.MarkDef(**style)).encode(**channels)
        self._layers.append(layer.transform_calculate(kind=json.dumps(kind)) if kind else layer)

    def add_points(
        self, points: pl.DataFrame, values: Mapping[str, str], named: Sequence[int] | pl.Series
    ) -> None:
        """Draw points, and write the names of the rows in `named`, as far as there is room.

        `values` maps the fields that hovering shows, x first and y last, to their titles.
        """
        x, y = pl.col("x"), pl.col("y")
        shape = (
            pl.when(x > self.x.pinned(x))
            .then(pl.lit("triangle-right"))
            .when(x < self.x.pinned(x))
            .then(pl.lit("triangle-left"))
            .when(y > self.y.pinned(y))
            .then(pl.lit("triangle-up"))
            .when(y < self.y.pinned(y))
            .then(pl.lit("triangle-down"))
        )
        spelled = {
            f"v{i}": pl.Series(
                [wording.number(value, 12) for value in points[field]], dtype=pl.String
            )
            for i, field in enumerate(values)
        }
        names = points.filter(pl.col("row").is_in(list(named)))
        points = points.select(
            "name", "row", "outlier", x=self.x.pinned(x), y=self.y.pinned(y), shape=shape, **spelled
        )
        # Spaces keep columns' names apart from each other, and from keys that tooltips act on.
        titles = [wording.caption([name]) + " " * (i + 1) for i, name in enumerate(values.values())]
        lines = ", ".join(f"{json.dumps(title)}: datum.v{i}" for i, title in enumerate(titles))
        tooltip = {"expr": f'{{"title": datum.name, "row": "" + datum.row, {lines}}}'}
        self.pinned = points["shape"].count() > 0
        for kind, outlier, size in (("other rows", False, 22), ("outliers", True, 36)):
            chosen = points.filter(outlier=outlier).drop("outlier")
            style = {"filled": True, "tooltip": tooltip, "size": size}
            inside, beyond = chosen.filter(pl.col("shape").is_null()), chosen.drop_nulls("shape")
            if inside.height:
                self.add(inside.drop("shape").reverse(), "point", kind, opacity=0.65, **style)
            if beyond.height:
                self.add(beyond.reverse(), "point", kind, opacity=1, **style | {"size": 90})
        self._add_names(names, points, list(values))

    def _add_names(self, named: pl.DataFrame, drawn: pl.DataFrame, values: list[str]) -> None:
        spots = {"x": self.x.pinned(pl.col("x")), "y": self.y.pinned(pl.col("y"))}
        pixels = [self.x.share(spots["x"]) * self._width, self.y.share(spots["y"]) * self._height]
        taken = pl.concat([drawn.select(pixels), self.busy.select(pixels)])
        layout = NamePlacer(self._width, self._height, taken.to_numpy())
        named = named.with_columns(px=pixels[0], py=pixels[1], at_x=spots["x"], at_y=spots["y"])
        found = []
        for point in named.iter_rows(named=True):
            name = wording.clip(point["name"], self.name_letters)
            axes = (("x", values[0]), ("y", values[-1]))
            beyond = {
                field: point[field] for axis, field in axes if point[axis] != point[f"at_{axis}"]
            }
            if beyond:
                name += ": " + " and ".join(wording.number(value, 6) for value in beyond.values())
            if offset := layout.place(name, point["px"], point["py"]):
                dx, dy = offset
                x = self.x.at((point["px"] + dx) / self._width)
                y = self.y.at((point["py"] + dy) / self._height)
                found.append((x, y, point["at_x"], point["at_y"], name, dx > 0, dy != 0))
        schema = ["x", "y", "x2", "y2", "text", "after", "apart"]
        names = pl.DataFrame(found, schema, orient="row")
        if found and names["apart"].any():
            self.add(names.filter("apart").select(schema[:4]), "rule", color=FAINT, strokeWidth=0.6)
        for (after,), side in names.group_by("after", maintain_order=True):
            data = side.select("x", "y", "text")
            style: dict[str, Any] = {
                "align": "left" if after else "right",
                "dx": 2 if after else -2,
            }
            self.add(data, "text", stroke="white", strokeWidth=3, strokeJoin="round", **style)
            self.add(data, "text", color=INK, **style)

    def chart(self, title: alt.TitleParams | None = None) -> alt.LayerChart:
        """Stack the layers."""
        chart = alt.LayerChart(layer=self._layers, width=self._width, height=self._height)
        return chart.properties(title=title) if title else chart


def heading(title: str, notes: Sequence[str], pinned: bool) -> alt.TitleParams:
    """Give a title, with the notes under it in as few lines as they fit."""
    if pinned:
        notes = [*notes, "Triangles lie off the scale."]
    lines: list[str] = []
    for note in notes:
        if lines and len(lines[-1] + note) < _NOTE_LETTERS:
            lines[-1] += f" {note}"
        else:
            lines.append(note)
    return alt.TitleParams(title, subtitle=lines)


def subheading(name: str, group: Mapping[str, Any]) -> alt.TitleParams:
    """Give the title of one group's panel."""
    counts = f"{name}: {group['outliers']:,} of {group['values']:,}"
    return alt.TitleParams(counts, fontSize=12, fontWeight="normal", color=INK, offset=4)


def styled(chart: _Chart) -> _Chart:
    """Apply the look that all charts share."""
    font = "Helvetica Neue, Helvetica, Arial, Liberation Sans, sans-serif"
    axis: dict[str, Any] = {
        "gridColor": "#eceff2",
        "domain": False,
        "ticks": False,
        "labelPadding": 6,
    }
    axis |= {"labelColor": FAINT, "titleColor": INK, "labelFontSize": 11, "titleFontSize": 12}
    axis |= {"titleFontWeight": "normal", "labelOverlap": True, "labelSeparation": 6}
    title = {"anchor": "start", "frame": "group", "fontSize": 14, "color": INK, "offset": 8}
    title |= {"subtitleColor": FAINT, "subtitleFontSize": 11, "subtitleLineHeight": 15}
    chart.config = {
        "font": font,
        "background": "white",
        "padding": 12,
        "axis": axis,
        "title": title,
        "view": {"stroke": "#d0d7de"},
        "legend": {
            "orient": "bottom",
            "labelFontSize": 11,
            "symbolOpacity": 1,
            "symbolStrokeWidth": 0,
            "symbolType": "circle",
        },
    }
    return chart


# The size of a letter is generous, since the font is the reader's.
_LETTER, _LINE, _GAP = 6.2, 13, 7
_RISES = (0, 12, -12, 22, -22, 34, -34)
# A name may cover this many points, except that the first name always gets a place.
_MOST_HIDDEN = 1


def _breadth(letter: str) -> float:
    return 2 if unicodedata.east_asian_width(letter) in "WF" else 1.25 if letter.isupper() else 1


class NamePlacer:
    """A panel with `points`, as rows of x and y, that names should leave visible."""

    def __init__(self, width: int, height: int, points: NDArray[np.float64]) -> None:
        self._width, self._height = width, height
        self._xs, self._ys = points.T
        self._taken: list[tuple[float, float, float]] = []

    def place(self, name: str, x: float, y: float) -> tuple[int, int] | None:
        """Take the best place by a point, and give the offset to the near end of the name."""
        length = _LETTER * sum(map(_breadth, name))
        options = []
        for rise, gap in itertools.product(_RISES, (_GAP, -_GAP)):
            left, middle = x + gap - length * (gap < 0), y + rise
            if self._is_free(left, left + length, middle):
                under = np.abs(self._xs - left - length / 2) < length / 2
                hidden = int((under & (np.abs(self._ys - middle) < _LINE * 0.7)).sum())
                options.append((hidden, abs(rise), -gap, -rise, left))
        if not options:
            return None
        hidden, _, gap, rise, left = min(options)
        if hidden > _MOST_HIDDEN and self._taken:
            return None
        self._taken.append((left, left + length, y - rise))
        return -gap, -rise

    def _is_free(self, left: float, right: float, middle: float) -> bool:
        inside = left > 0 and right < self._width and 5 < middle < self._height - 5
        return inside and not any(
            left < end and start < right and abs(middle - other) < _LINE
            for start, end, other in self._taken
        )
