import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from tests.plot.reading import layers, notes, svg


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 10, (2, 200))
    y = 2 * x + 1 + rng.normal(size=200) + 15 * (x > 9)
    return pl.DataFrame({"x": x, "z": z, "y": y, "key": np.arange(200) % 10})


def line(panel, kind):
    ends = layers(panel, "line", kind)
    return np.polyfit(ends["x"], ends["y"], 1)


@pytest.mark.parametrize("rule", [po.RobustFit("x"), po.TrimFit("x", 0.15)])
def test_lines_margin_and_points_agree_with_the_fits(frame, rule):
    (panel,) = po.plot.fit(frame, "y", rule=rule).concat
    fitted = po.fences(frame, "y", rule=rule).row(0, named=True)
    assert line(panel, "plain line") == pytest.approx(np.polyfit(frame["x"], frame["y"], 1))
    assert line(panel, "refitted line") == pytest.approx([fitted["coef"]["x"], fitted["intercept"]])
    band, middle = layers(panel, "area", "margin"), layers(panel, "line", "refitted line")["y"]
    assert [*(middle - band["y"]), *(band["y2"] - middle)] == pytest.approx(
        [fitted["margin"]] * 2 * len(band)
    )
    flagged = layers(panel, "point", "outliers")["row"]
    assert set(flagged) == set(po.outliers(frame, "y", rule=rule)["row"])
    assert layers(panel, "point", "other rows").height == 200 - len(flagged)


def test_several_predictors_give_residuals_against_fitted_values(frame):
    chart = po.plot.fit(frame, "y", rule=po.RobustFit(["x", "z"]))
    fit = po.robust_fit(frame["x", "z"].to_numpy(), frame["y"].to_numpy())
    points = layers(chart.concat[0], "point", "other rows")
    assert points["y"].to_numpy() == pytest.approx(fit.residuals[points["row"]])
    assert (points["x"] + points["y"]).to_numpy() == pytest.approx(
        frame["y"][points["row"]].to_numpy()
    )
    assert ">fitted y<" in svg(chart)


def test_each_of_the_worst_groups_gets_its_own_line(frame):
    chart = po.plot.fit(frame, "y", rule=po.TrimFit("x", 0.2), by="key")
    assert "Shows 9 of 10 groups" in notes(chart)
    for panel in chart.concat:
        own = frame.filter(key=int(panel.title.text.split(":")[0]))
        assert line(panel, "plain line") == pytest.approx(np.polyfit(own["x"], own["y"], 1))


@pytest.mark.parametrize("on", ["x", ["x", "z"]])
@pytest.mark.parametrize("by", [None, "key"])
@pytest.mark.parametrize(("rows", "shown"), [(0, "in 0 rows"), (3, "too_small"), (200, "singular")])
def test_unjudged_groups_have_no_line(frame, on, by, rows, shown):
    frame = frame.head(rows).with_columns(x=0.1, key=0)
    chart = po.plot.fit(frame, "y", rule=po.RobustFit(on), by=by)
    assert all(layers(panel, "line", "refitted line").is_empty() for panel in chart.concat)
    assert shown in svg(chart)


def test_a_row_far_out_along_the_line_does_not_set_the_scale(frame):
    frame = pl.DataFrame({"x": [*frame["x"], 1e4]}).with_columns(y=2 * pl.col("x"))
    (panel,) = po.plot.fit(frame, "y", rule=po.RobustFit("x")).concat
    assert panel.layer[0].encoding.x["scale"]["domain"][1] < 15
    assert layers(panel, "point", "other rows").drop_nulls("shape")["row"].item() == 200


def test_dates_and_missing_values(frame):
    frame = frame.with_columns(x=(pl.col("x") * 100 + 19_000).cast(pl.Int32).cast(pl.Date))
    frame[0, "x"], frame[1, "y"], frame[2, "y"] = None, float("nan"), float("inf")
    chart = po.plot.fit(frame, "y", rule=[po.Range(0), po.RobustFit("x")])
    assert "for lack of a value: 2 rows." in notes(chart)
    assert ">2023<" in svg(chart)
    assert ">row 2: inf<" in svg(chart)


def test_misuse_names_the_mend(frame):
    with pytest.raises(po.OutlierError, match="needs a rule with a line"):
        po.plot.fit(frame, "y", rule=po.IQR())
    with pytest.raises(po.OutlierError, match="name of one column"):
        po.plot.fit(frame, ["y", "z"], rule=po.RobustFit("x"))


@pytest.mark.parametrize("on", ["x", ["x", "z"]])
def test_logarithms_get_log_axes(frame, on):
    frame = frame.with_columns(y=(pl.col("y") - 2 * pl.col("x")).exp().sqrt() * pl.col("x") ** 2)
    frame[0, "y"], frame[1, "x"] = -999.0, 0.0
    chart = po.plot.fit(frame, "y", rule=po.RobustFit(on, log=["x", "y"]))
    (panel,) = chart.concat
    axes = panel.layer[0].encoding
    assert (axes.x["scale"]["type"], axes.y["scale"]["type"]) == ("log", "log")
    assert layers(panel, "point", "outliers").filter(row=0)["shape"].item() == "triangle-down"
    assert "NaN" not in svg(chart)
    if on == "x":
        ends, usable = layers(panel, "line", "plain line"), frame[2:]
        plain, expected = (np.polyfit(t["x"].log(), t["y"].log(), 1) for t in (ends, usable))
        assert plain == pytest.approx(expected)


def test_a_margin_that_grows_is_drawn_as_it_judges():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 100, 5000)
    frame = pl.DataFrame({"x": x, "y": 3 * x * rng.normal(1, 0.1, 5000)})
    rule = po.RobustFit("x")
    band = layers(po.plot.fit(frame, "y", rule=rule).concat[0], "area", "margin")
    fences = po.fit(frame, "y", rule=rule).bounds(band.select("x", y=0.0))
    assert band["y", "y2"].to_numpy() == pytest.approx(fences["y_lower", "y_upper"].to_numpy())
