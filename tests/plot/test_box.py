import datetime as dt
import html
import math
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from tests.plot.reading import NASTY, layers, notes, svg

B = [10, 11, 12, 13, 50]


def test_marks_agree_with_the_verbs(weather):
    options = {"by": "origin", "rule": po.IQR(k=2)}
    (panel,) = po.plot.box(weather, "pressure", **options).vconcat
    fences, listed = (verb(weather, "pressure", **options) for verb in (po.fences, po.outliers))
    assert layers(panel, "rect", "quartiles").select("x", "x2").rows() == fences["q1", "q3"].rows()
    assert list(layers(panel, "rule", "fences")["x"]) == [*fences["lower"], *fences["upper"]]
    points = layers(panel, "point", "outliers")
    assert sorted(points["row", "x"].rows()) == sorted(listed["row", "value"].rows())
    assert notes(panel) == f"{listed.height} outliers in 23,386 values."


def test_whiskers_end_at_the_last_inliers():
    (panel,) = po.plot.box(pl.DataFrame({"x": [*B, None, math.nan]}, strict=False)).vconcat
    assert layers(panel, "rule").drop_nulls("x2")["x", "x2"].rows() == [(10, 13)]
    assert layers(panel, "rule").drop_nulls("y2")["x"].item() == 12


def test_a_wild_value_is_pinned_and_named_and_leaves_the_boxes_legible(weather):
    chart = po.plot.box(weather, "wind_speed", by="origin", label="time_hour")
    (panel,) = chart.vconcat
    assert panel.layer[0].encoding.x["scale"]["domain"][1] < 60
    assert "Triangles lie off the scale." in notes(panel)
    assert "2013-02-12 08:00 UTC: 1,048.36<" in svg(chart)


def test_unjudged_and_null_groups_are_shown_as_such():
    keys = ["a"] * 5 + [None] * 5 + ["few"] * 3
    frame = pl.DataFrame({"key": keys, "x": [*B, *B, 1, 2, 10**9]})
    (panel,) = po.plot.box(frame, by="key").vconcat
    assert list(layers(panel, "text")["text"][:3]) == ["a", "few (too_small)", "(null)"]
    assert "Not judged: 1 group (too_small)." in notes(panel)
    assert panel.layer[0].encoding.x["scale"]["domain"][1] < 60


def test_many_groups_give_a_small_chart_with_the_worst():
    values = np.random.default_rng(0).standard_t(2, 200_000)
    values[123_456] = 1e9
    frame = pl.DataFrame({"key": np.arange(200_000) % 10_000, "x": values})
    chart = po.plot.box(frame.lazy(), by="key")
    assert "Shows 40 of 10,000 groups" in notes(chart.vconcat[0])
    assert 123_456 in layers(chart.vconcat[0], "point", "outliers")["row"]
    assert set(layers(chart.vconcat[0], "point", "outliers")["shape"]) <= {
        None,
        "triangle-left",
        "triangle-right",
    }
    assert len(chart.to_json()) < 200_000


def test_many_outliers_are_sampled_with_the_worst_of_every_group():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.standard_t(1, 300_000), B])
    frame = pl.DataFrame({"key": np.arange(x.size) >= 300_000, "x": x})
    chart = po.plot.box(frame, by="key")
    drawn = layers(chart.vconcat[0], "point", "outliers")["row"]
    listed = po.outliers(frame, by="key")["row"]
    assert {*listed[:25], x.size - 1} <= set(drawn) < set(listed)
    assert f"Draws {len(drawn):,} outliers" in notes(chart.vconcat[0])
    assert "samples of about 100,000" in notes(chart.vconcat[0])
    assert len(drawn) < 1500
    assert chart.to_json() == po.plot.box(frame.lazy(), by="key").to_json()


def test_many_columns_are_cut_and_the_title_says_so():
    chart = po.plot.box(pl.DataFrame({f"x{i}": B[:4] for i in range(13)}))
    assert (len(chart.vconcat), chart.title) == (12, "The first 12 of 13 columns")


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        (pl.Series(B).cast(pl.Date), "1970-02-20"),
        (pl.Series(B).cast(pl.Date).cast(pl.Datetime("ns", "Asia/Tokyo")), "x (UTC)"),
        ([dt.timedelta(minutes=n) for n in B], "x (minutes)"),
        ([dt.time(n // 3, n) for n in B], "x (hours)"),
        ([Decimal(n) / 4 for n in B], "row 4: 12.5"),
        ([n * 1e-12 for n in B], "row 4: 5e-11"),
        ([1.0, 2, 3, 4, math.inf, -1.7e308, 1.7e308, 2, 3, 2, 3], "row 4: inf"),
        ([math.inf], "row 0: inf"),
        ([7] * 5, "zero_spread"),
        (pl.Series([None, None], dtype=pl.Float64), "0 outliers in 0 values"),
        (pl.Series([None, None]), "0 outliers in 0 values"),
        (pl.Series([], dtype=pl.Int8), "0 outliers in 0 values"),
    ],
)
@pytest.mark.parametrize("by", [None, "key"])
def test_any_column_can_be_drawn(values, shown, by):
    frame = pl.DataFrame({"x": values}, strict=False).with_columns(key=pl.lit("a"))
    picture = svg(po.plot.box(frame, "x", by=by))
    assert shown in picture
    assert "NaN" not in picture


@pytest.mark.parametrize("name", NASTY)
def test_users_text_stays_text(name):
    frame = pl.DataFrame({name: B, "key": name, "who": name})
    chart = po.plot.box(frame, name, by="key", label="who")
    assert chart.to_html().count("</script") == po.plot.box(
        frame[name].alias("x").to_frame()
    ).to_html().count("</script")
    assert "<!--" not in chart.to_html()
    picture = html.unescape(svg(chart)).replace("\u2060", "")
    spelled = name.replace("\x00", r"\x00").replace("\n", r"\n")
    assert f">{spelled} by key<" in picture
    assert f'aria-label="{spelled}"' in picture


@pytest.mark.parametrize("name", ["row", "status", "x", "group", "name", "key0"])
def test_keys_and_labels_may_have_any_name(name):
    chart = po.plot.box(pl.DataFrame({name: "a", "v": B}), by=name, label=name)
    assert layers(chart.vconcat[0], "point", "outliers")["row", "name"].rows() == [(4, "a")]


def test_pandas_labels_may_be_any_objects():
    frame = pl.DataFrame({"x": B}).to_pandas().assign(who=[1, "a", None, 2.5, (1, 2)])
    chart = po.plot.box(frame, label="who")
    assert layers(chart.vconcat[0], "point", "outliers")["name"].item() == "(1, 2)"


@pytest.mark.parametrize(
    ("ending", "start"), [("png", b"\x89PNG"), ("svg", b"<svg"), ("html", b"<!D")]
)
def test_charts_save(tmp_path, ending, start):
    po.plot.box(pl.DataFrame({"x": B})).save(tmp_path / f"chart.{ending}")
    assert (tmp_path / f"chart.{ending}").read_bytes().startswith(start)


def test_misuse_names_the_mend(weather):
    with pytest.raises(po.OutlierError, match=r"use plot\.fit"):
        po.plot.box(weather, "temp", rule=po.RobustFit("dewp"))
    with pytest.raises(po.OutlierError, match="did you mean 'origin'"):
        po.plot.box(weather, "temp", label="orign")
    with pytest.raises(po.OutlierError, match=r"use plot\.series"):
        po.plot.box(weather, "temp", rule=po.Hampel("3h"))


@pytest.mark.parametrize("values", [[1, 10, 20, 30, 100, 1e7, 0, -999], [0] * 5, [5] * 5, []])
def test_a_log_rule_gets_a_log_axis(values):
    frame = pl.DataFrame({"x": values}, {"x": pl.Float64})
    chart = po.plot.box(frame, rule=po.IQR(log=True))
    assert chart.vconcat[0].layer[0].encoding.x["scale"]["type"] == "log"
    assert "NaN" not in svg(chart)
    assert (">row 7: -999<" in svg(chart)) or len(values) < 8
