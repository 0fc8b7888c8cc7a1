import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from tests.plot.reading import layers, notes, svg


def test_both_columns_have_their_own_fences():
    frame = pl.DataFrame({"a": [10, 11, 12, 13, 18], "b": [-1, 2, 3, 4, 3]})
    chart = po.plot.scatter(frame, "a", "b", rule={"a": po.IQR(), "b": po.Range(0)})
    assert layers(chart, "rule", "fences").rows() == [(8, None), (16, None), (None, 0)]
    assert sorted(layers(chart, "point", "outliers")["x", "y"].rows()) == [(10, -1), (18, 3)]
    assert sorted(layers(chart, "point", "other rows")["row"]) == [1, 2, 3]


def test_the_worst_are_named_and_missing_rows_are_counted(shared):
    enron = pl.read_csv(shared / "published" / "enron.csv")
    chart = po.plot.scatter(enron, "salary", "bonus", label="name")
    picture = svg(chart)
    for name in ("TOTAL: 26,704,229 and 97,343,619", "LAY KENNETH L", "SKILLING JEFFREY K"):
        assert f">{name}<" in picture
    assert "for lack of a value: 64 rows, with 2 outliers." in notes(chart)


def test_a_large_frame_is_sampled_evenly():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"a": np.arange(200_000), "b": rng.standard_t(2, 200_000)})
    chart = po.plot.scatter(frame, "a", "b")
    sample = layers(chart, "point", "other rows")
    assert f"Draws {sample.height:,} of " in notes(chart)
    assert np.histogram(sample["x"], 4)[0] == pytest.approx([600] * 4, rel=0.2)
    assert po.outliers(frame)["row"][0] in layers(chart, "point", "outliers")["row"]
    assert len(chart.to_json()) < 2_000_000


@pytest.mark.parametrize("rows", [0, 1, 5])
def test_few_rows_and_one_column_twice(rows):
    chart = po.plot.scatter(pl.DataFrame({"a": range(rows)}), "a", "a")
    assert f"0 outliers in {rows} row" in svg(chart)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": ["temp"]}, "x must be the name of one column"),
        ({"y": "dew"}, "y names 'dew'"),
        ({"y": "origin"}, "'origin' is String"),
        ({"rule": {"temp": po.IQR()}}, "must name just 'temp' and 'dewp'"),
        ({"rule": po.RobustFit("humid")}, r"use plot\.fit"),
    ],
)
def test_misuse_names_the_mend(weather, arguments, message):
    with pytest.raises(po.OutlierError, match=message):
        po.plot.scatter(weather, **{"x": "temp", "y": "dewp"} | arguments)
