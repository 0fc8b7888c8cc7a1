import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from polars_outliers.plot.report import render
from tests.plot.reading import NASTY, layers, notes, svg
from tests.rules.covariance import naive


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    X = 20 + 3 * rng.normal(size=(300, 1)) + rng.normal(size=(300, 3)) / 2
    X[7, 1] += 8
    return pl.DataFrame(X, ["a", "b", "c"])


@pytest.mark.parametrize("log", [False, True])
def test_the_ellipse_lies_at_the_limit(frame, log):
    rule, scaled = po.MCD(log=log), np.log if log else np.asarray
    chart = po.plot.scatter(frame, "a", "b", rule={"b": rule, "a": [rule, po.Range(15)]})
    fences, fit = layers(chart, "rule", "fences"), po.robust_cov(scaled(frame["a", "b"].to_numpy()))
    assert fences.filter(pl.col("y").is_null())["x"].to_list() == [15]
    outline = scaled(fences.drop_nulls()["x", "y"].to_numpy())
    assert naive.squares(outline, fit.center, fit.cov) == pytest.approx([naive.limit(2)] * 120)
    assert ">row 7<" in svg(chart)


def test_distances_are_those_of_each_group_s_fit(frame):
    other = frame.with_columns(pl.all() * 10)
    parts = {"x": frame, None: other, "small": frame.head(3)}
    whole = pl.concat(each.with_columns(g=pl.lit(key, pl.String)) for key, each in parts.items())
    chart = po.plot.distances(whole, by="g")
    small, *panels = chart.vconcat
    assert "too_small" in small.title.text
    for panel in panels:
        points = pl.concat(layers(panel, "point", kind) for kind in ("outliers", "other rows"))
        assert points.sort("row")["y"].to_numpy() == pytest.approx(po.robust_cov(frame).distances)
    assert ">row 307 (b)<" in svg(chart)


@pytest.mark.parametrize("name", NASTY[:4])
def test_missing_and_infinite_cells_and_odd_names(frame, name):
    frame[0, "a"], frame[1, "b"] = None, np.inf
    chart = po.plot.distances(frame.rename({"b": name}))
    assert "for lack of a value: 1 row" in notes(chart)
    assert "Triangles" in svg(chart)


@pytest.mark.parametrize("rows", [0, 5])
def test_too_few_rows(frame, rows):
    assert "too_small" in svg(po.plot.scatter(frame.head(5), "a", "b", rule=po.MCD()))
    assert f"0 outliers in {rows} rows" in svg(po.plot.distances(frame.head(rows)))


def test_the_report_has_one_chart_for_the_columns(frame):
    model = po.fit(frame.with_columns(g=1), by="g", rule=po.MCD())
    page = render(frame.with_columns(g=pl.int_range(pl.len()) % 2), model)
    assert page.count("Distances in a, b, c") == 1


def test_each_plot_names_the_one_that_suits_the_rule(frame):
    with pytest.raises(po.OutlierError, match=r"use plot\.distances"):
        po.plot.box(frame, rule=po.MCD())
    with pytest.raises(po.OutlierError, match=r"use plot\.box"):
        po.plot.distances(frame, rule=po.IQR())
