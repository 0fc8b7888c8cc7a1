"""Gross errors in a column that is mostly one value."""

import polars as pl
import pytest

import polars_outliers as po
from tests.core.support import ROOT, column, each, groups

SPREAD_RULES = [po.IQR(), po.MAD(), po.AdjustedIQR(), po.Percentile(0.2, 0.8)]
# The median distance of the eleven others is 6.
RAIN = [0] * 200 + [*range(1, 11), 9999]


@each("rule", SPREAD_RULES)
def test_the_fences_lie_a_hundred_typical_distances_out(run, rule):
    frame = groups(a=RAIN, b=[x + 5 for x in RAIN])
    assert run.fences(frame, by="g", rule=rule) == [("coarse", -600, 600), ("coarse", -595, 605)]
    assert run.flagged(frame, by="g", rule=rule) == [210, 421]
    assert run(po.summary, frame, by="g", rule=rule)["unjudged"].to_list() == [0, 0]


def test_nine_other_values_are_too_few(run):
    assert run.fences(column(RAIN[:208] + RAIN[-1:])) == [("zero_spread", None, None)]


def test_expressions_and_bounded_fits_agree():
    frame = groups(a=RAIN, b=[*range(20)])
    assert frame.filter(po.is_outlier("x").over("g"))["x"].to_list() == [9999]
    assert column(RAIN).lazy().select(po.upper_fence("x")).collect().item() == 600
    bounded = po.fit(frame.lazy(), "x", by="g", memory="16MiB")
    assert bounded.fences.equals(po.fit(frame, "x", by="g").fences)


def test_a_small_group_borrows_coarse_fences(run):
    frame = groups(a=RAIN, b=[0, -999])
    assert run.fences(frame, by="g", fallback="overall")[1] == ("fallback", -650, 650)


@pytest.mark.parametrize("name", ["precip", "visib", "tolls"])
def test_planted_codes_are_caught_and_no_real_value(run_both, name, request):
    if name == "tolls":
        real = pl.read_parquet(request.getfixturevalue("shared") / "real" / "taxis.parquet")
    else:
        real = pl.read_parquet(ROOT / "examples" / "weather.parquet")
    frame = real[name].scatter([5, 500], [9999, -999]).to_frame()
    assert run_both.flagged(frame, name) == [5, 500]
