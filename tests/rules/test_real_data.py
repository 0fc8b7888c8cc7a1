"""Published figures, and real tables with their ties and gaps."""

import json

import polars as pl
import pytest
from numpy.testing import assert_array_equal

import polars_outliers as po
from tests import naive
from tests.core.support import ROOT, each


def read(shared, file):
    return pl.read_csv(shared / file, infer_schema_length=None)


@pytest.fixture(scope="module")
def enron(shared):
    return read(shared, "published/enron.csv")


@pytest.fixture(scope="module")
def from_r(shared):
    """Each column or group that R has judged, as a frame, with R's figures."""
    expected = json.loads((shared / "fences_expected.json").read_text())
    cases = [
        (read(shared, case["file"]).select(x=case["column"]), case) for case in expected["columns"]
    ]
    for case in expected["grouped"]:
        for (key,), group in read(shared, case["file"]).group_by(case["by"]):
            cases.append((group.select(x=case["column"]), case["groups"][str(key)]))
    return cases


def test_boston(run, shared):
    expected = json.loads((shared / "published/expected.json").read_text())["boston"]
    frame = read(shared, "published/boston.csv")
    assert run.fences(frame, "RM")[0][1:] == pytest.approx((4.7785, 7.7305), rel=1e-14)
    assert run.flagged(frame, "RM") == expected["outlier_rows"]


def test_enron(run, enron):
    names = ["TOTAL", "SKILLING JEFFREY K", "LAY KENNETH L"]
    assert run(po.outliers, enron, "salary", label="name")["name"].to_list()[:3] == names
    left = run(po.clean, enron, "salary", action="drop", keep=pl.col("name").is_in(names[1:]))
    assert [name in left["name"] for name in names] == [False, True, True]


def test_only_enrons_total_gets_a_hint(run, enron):
    found = run(po.outliers, enron, ["salary", "bonus"], label="name").drop_nulls("hint")
    assert found["name", "hint"].rows() == [("TOTAL", "total")] * 2


@pytest.mark.parametrize("k", [1.5, 3])
@pytest.mark.parametrize(("kind", "method"), [("type7", "linear"), ("type1", "equiprobable")])
def test_fences_match_r(run_both, from_r, k, kind, method):
    for frame, figures in from_r:
        r = figures[kind][f"k{k}"]
        model = run_both.fit(frame, rule=po.IQR(k, interpolation=method, min_spread=0))
        assert model.fences["lower", "upper"].row(0) == pytest.approx((r["lower"], r["upper"]))
        if not r["n_on_fence"]:
            assert model.summary(frame)["below", "above"].row(0) == (r["n_below"], r["n_above"])


def test_the_medcouple_matches_r(from_r):
    for frame, figures in from_r:
        terms = naive.medcouple_terms(frame["x"].fill_nan(None).drop_nulls().to_numpy())
        low, high = terms[(len(terms) - 1) // 2], terms[len(terms) // 2]
        # R takes the lower of two middle values in some cases, and their mean in the others.
        r = figures["adjbox"]["mc"]
        assert pytest.approx(r, abs=1e-12) in (low, (low + high) / 2)
        found = po.fences(frame, rule=po.AdjustedIQR())["medcouple"].item()
        assert found == pytest.approx((low + high) / 2, abs=1e-12)


@each("by", [["carrier"], ["origin", "dest"]])
def test_flights_match_pandas(run_both, shared, by):
    columns = ["dep_delay", "arr_delay", "air_time"]
    frame = pl.read_parquet(shared / "real/flights.parquet", columns=[*by, *columns])
    table = frame.to_pandas()
    values, grouped = table[columns], table.groupby(by)[columns]
    q1, q3 = (grouped.transform("quantile", share) for share in (0.25, 0.75))
    beyond = (values < q1 - 1.5 * (q3 - q1)) | (values > q3 + 1.5 * (q3 - q1))
    expected = beyond & (q3 > q1) & (grouped.transform("count") >= 4)
    assert_array_equal(run_both(po.flag, frame, by=by)[:, -3:].to_numpy(), expected)


def test_weather(run_both):
    frame = pl.read_parquet(ROOT / "examples/weather.parquet")
    found = run_both(po.outliers, frame, by="origin")
    assert (found["column"][0], round(found["value"][0])) == ("wind_speed", 1048)
    assert "precip" not in found["column"]


def test_tied_taxi_data_is_safe(run_lines, shared):
    taxis, rule = pl.read_parquet(shared / "real/taxis.parquet"), po.RobustFit(on="distance")
    assert run_lines(po.clean, taxis, "tolls", rule=rule, action="drop").equals(taxis)
    airport = taxis.filter(pickup_zone="JFK Airport")
    assert len(run_lines.flagged(airport, "fare", rule=rule)) < 0.1 * airport.height
