import html
import re
from collections import Counter

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from polars_outliers.base import memory
from polars_outliers.plot.report import render
from tests.plot.reading import NASTY, layers, notes, svg

X = [1.0, 3, 2, 4, 30, 5, 7, 6, 8]


def test_line_band_and_points_agree_with_the_verbs():
    frame = pl.DataFrame({"t": range(9), "x": X}).reverse()
    (panel,) = po.plot.series(frame, "x", order_by="t", rule=po.Hampel(5, k=2)).vconcat
    fences = po.fit(frame, "x", order_by="t", rule=po.Hampel(5, k=2)).bounds(frame).sort("t")
    assert layers(panel, "area", "between the fences").rows() == fences.drop("x").rows()
    assert layers(panel, "area", "values")["y"].to_list() == [*X[:4], *X[5:]]
    assert layers(panel, "point", "outliers")["row", "name"].rows() == [(4, "4")]


def test_each_group_has_a_panel_with_all_its_outliers(weather):
    options = {"by": "origin", "order_by": "time_hour"}
    chart = po.plot.series(weather.lazy(), "temp", **options)
    drawn = [row for panel in chart.vconcat for row in layers(panel, "point", "outliers")["row"]]
    assert sorted(drawn) == sorted(po.outliers(weather, "temp", rule=po.Hampel(), **options)["row"])
    assert [panel.title.text[:4] for panel in chart.vconcat] == ["EWR:", "JFK:", "LGA:"]


def test_a_long_series_gives_a_small_chart_that_keeps_its_extremes():
    rng, size = np.random.default_rng(0), 200_000
    frame = pl.DataFrame({"t": np.arange(size), "g": np.arange(size) % 8})
    frame = frame.with_columns(x=rng.standard_t(2, size))
    frame[0, "t"], frame[1, "t"] = -(10**12), None
    chart = po.plot.series(frame, "x", order_by="t", by="g")
    assert len(chart.to_json()) < 1_000_000
    assert "Shows 6 of 8 groups" in notes(chart)
    assert "for lack of a time: 1 value." in notes(chart)
    panel = chart.vconcat[-1]
    assert panel.layer[0].encoding.x["scale"]["domain"][0] > -size
    kept = po.clean(frame, "x", by="g", order_by="t", rule=po.Hampel(), action="drop")
    highest = kept.filter(g=int(panel.title.text[0]))["x"].max()
    assert layers(panel, "area", "values")["y2"].max() == highest


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({"order_by": None}, ">x over row<"),
        ({"order_by": "text"}, ">text (in order)<"),
        ({"order_by": "day", "rule": po.Hampel("7d", tail="upper")}, ">1970-01-05"),
        ({"order_by": "day", "rule": po.Hampel(log=True)}, ">10<"),
        ({"order_by": "day", "rule": po.IQR()}, "1 outlier in 9 values"),
        ({"order_by": "day", "by": "text"}, "too_small"),
    ],
)
def test_any_order_and_rule_can_be_drawn(options, shown):
    frame = pl.DataFrame({"x": X, "text": list("abcdefghi"), "day": pl.Series(range(9))})
    frame = frame.cast({"day": pl.Date})
    picture = svg(po.plot.series(frame, "x", **options))
    assert shown in picture
    assert "NaN" not in picture
    assert "0 outliers in 0 values" in svg(po.plot.series(frame.clear(), "x", **options))


@pytest.mark.parametrize("name", NASTY[:5])
def test_users_text_stays_text(name):
    chart = po.plot.series(pl.DataFrame({name: range(9), "x": X}), "x", order_by=name)
    assert "<!--" not in chart.to_html()
    assert f">x over {name}<" in html.unescape(svg(chart)).replace("\u2060", "")


def test_the_report_draws_a_series(weather):
    model = po.fit(weather, "temp", by="origin", order_by="time_hour", rule=po.Hampel())
    assert "temp over time_hour, by origin" in render(weather.lazy(), model)


@pytest.mark.parametrize("rule", [po.Hampel(), po.IQR(), po.RobustFit("dewp")], ids=repr)
def test_a_scan_in_batches_gives_the_same_report(weather, monkeypatch, rule):
    frame = weather.sample(fraction=1, shuffle=True, seed=0)
    order_by = "time_hour" if rule == po.Hampel() else None
    model = po.fit(frame, "temp", by="month", order_by=order_by, rule=rule)
    monkeypatch.setattr(memory, "default_budget", lambda: 1)
    whole, batched = (render(each, model, label="time_hour") for each in (frame, frame.lazy()))
    # Sums differ in their last digits, and those name and order the charts' data.
    pages = (re.sub(r"data-\w+|(?<=\.\d{3})\d+", "", page) for page in (whole, batched))
    assert Counter(re.findall(r"[-\w.]+", next(pages))) == Counter(
        re.findall(r"[-\w.]+", next(pages))
    )
