"""Gross errors in a column that is mostly one value."""

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from tests import naive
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


@each("rule", [po.IQR(log=True), po.MAD(log=True), po.ESD(log=True)])
def test_on_logarithms_a_value_may_be_a_hundred_times_a_typical_stray(run_both, rule):
    frame = column([4.95] * 900 + [10.79] * 100 + [99999999.0])
    [(status, *fences)] = run_both.fences(frame, rule=rule)
    assert (status, fences) == ("coarse", pytest.approx([4.95**2 / 1079, 1079]))
    assert run_both(po.clean, frame, "x", rule=rule, action="cap")["x"][-1] == 4.95


@each("rule", [po.IQR(), po.MAD(), po.ESD()])
@pytest.mark.parametrize("codes", [[9999], [-999, 9999]], ids=str)
def test_a_code_cannot_hide_among_showers(run_both, rule, codes):
    weather = pl.read_parquet(ROOT / "examples" / "weather.parquet")
    wrong = np.arange(0, weather.height, 20)
    frame = weather.with_columns(weather["precip"].scatter(wrong, np.resize(codes, len(wrong))))
    flags = run_both(po.flag, frame, "precip", by=["origin", "month"], rule=rule)
    assert flags["precip_outlier"][wrong].all()


@each("rule", [po.IQR(), po.MAD(), po.ESD()])
@pytest.mark.parametrize("repeats", [1, 100, 300, 340, 360, 1500])
def test_a_code_is_caught_however_often_it_repeats(run_both, shared, rule, repeats):
    tolls = pl.read_parquet(shared / "real" / "taxis.parquet")["tolls"].to_list()
    for code in (-999.0, -9999.0):
        frame = column([code] * repeats + tolls)
        assert run_both.flagged(frame, rule=rule) == list(range(repeats))


@each("rule", [po.IQR(), po.MAD(), po.IQR(log=True), po.ESD()])
def test_one_other_value_is_held_to_the_size_of_the_common_one(run_both, rule):
    assert run_both.flagged(column([9999.0] * 10 + [5.0] * 990), rule=rule) == list(range(10))
    # This could as well be a column of two categories.
    assert run_both.fences(column([9999.0] * 10 + [1013.0] * 990), rule=rule) == [
        ("zero_spread", None, None)
    ]


def test_two_small_strays_make_no_code_of_the_others(run_both):
    assert run_both.flagged(column([4.95] * 90 + [4.96] * 2 + [10.79] * 12)) == []


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_codes_are_found_alike_on_every_route(seed, log):
    rng, parts = np.random.default_rng(seed), {}
    for name in range(60):
        events = rng.lognormal(0, rng.choice([0.1, 2]), rng.integers(30)).round(rng.integers(3))
        codes = rng.choice([1e-9, 999, 9999, 1e7][: rng.integers(1, 5)], rng.integers(60))
        parts[str(name)] = rng.choice([0.0, 5.0]) + np.r_[np.zeros(300), events, codes]
    frame, rule = groups(**parts), po.IQR(log=log)
    native = po.fences(frame, "x", by="g", rule=rule, backend="polars")
    assert native.equals(po.fences(frame, "x", by="g", rule=rule, backend="numba"))
    assert native.equals(po.fit(frame.lazy(), "x", by="g", rule=rule, memory="16MiB").fences)
    for name, upper in [] if log else native["g", "upper"].rows():
        twin = naive.level_fences(parts[name], rule)
        assert (upper or np.nan) == pytest.approx(twin.upper, nan_ok=True)


@each("dtype", [pl.Float64, pl.Float32, pl.Int16, pl.Decimal(8, 2)])
def test_a_cap_is_the_common_value_and_never_a_coarse_fence(run, dtype):
    frame = groups(a=[x + 5 for x in RAIN] + [-999], b=[5, 9999]).cast({"x": dtype})
    capped = run(po.clean, frame, "x", by="g", action="cap", fallback="overall")
    assert capped["x"].tail(4).to_list() == [5] * 4
    assert frame.select(po.cap("x"))["x"].tail(4).to_list() == [5] * 4


def test_a_cap_beside_a_coarse_fence_obeys_the_other_rules(run_both):
    frame = column([*RAIN, -999])
    for other, expected in ((po.Range(lower=-2), [0, -2]), (po.Range(lower=1), [None, 1])):
        capped = run_both(po.clean, frame, "x", rule=[po.IQR(), other], action="cap")
        assert capped["x"].tail(2).to_list() == expected
