import datetime as dt
import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import polars_outliers as po
from polars_outliers.kernels.crowd import crowd_factors
from tests.rules.windows import naive

SERIES = {"by": "origin", "order_by": "time_hour"}
unjudged_rows = pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")


def flagged(frame, column="x", **options):
    flags = po.flag(frame, column, **options).lazy().collect()[f"{column}_outlier"]
    return flags.arg_true().to_list()


def noise(size, seed=0):
    return np.random.default_rng(seed).normal(size=size)


@unjudged_rows
@pytest.mark.parametrize("case", range(4))
def test_weather_matches_the_reference(shared, case):
    expected = json.loads((shared / "hampel_expected.json").read_text())["cases"][case]
    window = expected["window"] if expected["by"] == "rows" else f"{expected['window']}h"
    weather = pl.read_parquet(shared / "real" / "weather.parquet").with_row_index("place")
    for frame in (weather, weather.sample(fraction=1, shuffle=True, seed=0)):
        for min_spread, key in ((0, "flagged"), (None, "flagged_capped_mean_floor")):
            rows = flagged(frame, "temp", rule=po.Hampel(window, min_spread=min_spread), **SERIES)
            assert sorted(frame["place"][rows]) == expected[key]
    mended = po.clean(
        weather, "temp", rule=po.Hampel(window, min_spread=0), action="expected", **SERIES
    )
    assert_allclose(mended["temp"][expected["flagged"]], expected["centre_at_flagged"])


def test_spikes_that_are_normal_for_the_year_are_found(shared):
    weather = pl.read_parquet(shared / "real" / "weather.parquet")
    spikes = set(range(50, weather.height, 100))
    faulty = weather.with_columns(pl.col("temp") + 15 * pl.int_range(pl.len()).is_in(spikes))
    by_level, by_window = (
        set(flagged(faulty, "temp", rule=rule, **SERIES)) for rule in (po.IQR(), po.Hampel())
    )
    assert len(by_level & spikes) < 0.02 * len(spikes)
    assert len(by_window & spikes) > 0.6 * len(spikes)
    assert len(by_window - spikes) < 0.002 * weather.height


@unjudged_rows
@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("window", [7, 999, "6h", "1d"])
def test_flags_match_the_twin_across_a_change_of_clocks(window, center, log):
    rng, size = np.random.default_rng(1), 400
    start = int(dt.datetime(2024, 11, 1, tzinfo=dt.UTC).timestamp())
    times = [None if i % 50 == 0 else start + 1800 * int(rng.integers(200)) for i in range(size)]
    values = np.exp(rng.standard_t(3, size) / 4)
    values[rng.random(size) < 0.1] = np.nan
    keys = rng.choice(["a", "b", None], size).tolist()
    frame = pl.DataFrame({"key": keys, "t": times, "x": values}).with_columns(
        pl.from_epoch("t").dt.convert_time_zone("America/New_York")
    )
    scaled, in_time = np.log(values) if log else values, isinstance(window, str)
    width = {"6h": 6 * 3600, "1d": 86_400}.get(window) or window - 1
    reach = (width // 2, width // 2) if center else (width, 0)
    medians, mads = naive.moving(scaled, keys, times, *reach, in_time, 3)
    expected = []
    for key in set(keys):
        rows = np.flatnonzero((np.array(keys) == key) & np.isfinite(scaled + medians))
        floor = naive.floor(scaled[rows], medians[rows], mads[rows])
        distances = (scaled - medians)[rows] / (3 * np.maximum(1.4826 * mads[rows], floor))
        factors = crowd_factors(distances / 1.001, None, np.array([len(rows)]))
        lower, upper = np.where(factors > 1, 1.001 * factors, 1)
        expected = sorted([*expected, *rows[(distances < -lower) | (distances > upper)]])
    options = {"by": "key", "order_by": "t", "rule": po.Hampel(window, center=center, log=log)}
    assert expected
    assert flagged(frame, **options) == flagged(frame.lazy(), **options) == expected
    unjudged = po.summary(frame, "x", **options)["unjudged"].sum()
    assert unjudged == (np.isnan(medians) & ~np.isnan(values)).sum()


@unjudged_rows
@pytest.mark.parametrize("rule", [po.Hampel(), po.Hampel(25), po.Hampel(10, center=False)])
@pytest.mark.parametrize("step", [None, 1, 0.01, 1.8])
def test_clean_data_is_hardly_flagged_and_spikes_are(rule, step):
    deviations = np.repeat([0.2, 0.3, 0.5, 0.6, 0.7, 1, 2], 4000)
    values = 50 + deviations * noise(len(deviations))
    values[250::500] += 25
    values = values if step is None else np.round(values) * step + 32
    frame = po.flag(pl.DataFrame({"g": deviations, "x": values}), "x", by="g", rule=rule)
    assert frame["x_outlier"][250::500].all()
    shares = frame.group_by("g").agg(pl.mean("x_outlier") - 1 / 500)["x_outlier"]
    assert shares.max() < 0.01


@unjudged_rows
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("deviation", [1.2, 1.5, 2])
def test_rounding_adds_no_flags_in_a_short_window(deviation, center):
    frame = pl.DataFrame({"x": np.round(50 + deviation * noise(20_000))})
    assert len(flagged(frame, rule=po.Hampel(5, center=center))) < 0.01 * frame.height


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("dtype", [pl.Int8, pl.Float32, pl.Decimal(5, 1)], ids=str)
def test_one_step_is_no_outlier_and_two_are(dtype, log):
    values = pl.Series([27] * 200).scatter([20, 50, 80, 110, 140], [28, 26, 28, 29, 25])
    values = values.cast(dtype)
    frame = pl.DataFrame({"x": values})
    assert flagged(frame, rule=po.Hampel(log=log)) == [110, 140]
    assert flagged(frame, rule=po.Hampel(log=log, min_spread=0)) == [20, 50, 80, 110, 140]


def test_tails_infinities_and_missing_values():
    values = pl.Series(noise(60) / 4).scatter([9, 19, 29, 39, 49], [9.0, -9, np.inf, np.nan, None])
    frame = pl.DataFrame({"x": values})
    found = [flagged(frame, rule=po.Hampel(tail=tail)) for tail in ("both", "lower", "upper")]
    assert found == [[9, 19, 29], [19], [9, 29]]
    assert flagged(frame, rule=po.Hampel(min_spread=4)) == [29]


def test_values_without_a_logarithm_lie_below_unless_zeros_are_common():
    values = pl.Series(np.exp(noise(100) / 4)).scatter([10, 30, 50], [0.0, -999.0, 90.0])
    assert flagged(pl.DataFrame({"x": values}), rule=po.Hampel(log=True)) == [10, 30, 50]
    dry = pl.DataFrame({"x": values.scatter(range(60, 100, 5), 0.0)})
    assert flagged(dry, rule=po.Hampel(log=True)) == [30, 50]


def test_groups_that_cannot_be_judged_keep_their_rows():
    frame = pl.DataFrame({"g": [*"aa", *"bbbbb"], "x": [1, 900, 5, 5, 5, 5, 5]})
    with pytest.warns(po.UnjudgedWarning):
        assert_frame_equal(po.clean(frame, "x", by="g", rule=po.Hampel(), action="drop"), frame)
    summary = po.summary(frame, "x", by="g", rule=po.Hampel())
    assert summary["status"].to_list() == ["too_small", "zero_spread"]
    assert flagged(frame.clear(), by="g", rule=po.Hampel()) == []


@pytest.fixture(scope="module")
def readings():
    size = 3000
    return pl.DataFrame(
        {
            "t": pl.from_epoch(pl.int_range(size, eager=True) * 60),
            "g": np.arange(size) % 3,
            "x": pl.Series(noise(size) + np.where(np.arange(size) % 100 == 50, 20, 0)),
            "y": noise(size, 1).cumsum(),
        }
    ).sample(fraction=1, shuffle=True, seed=0)


OPTIONS = {"by": "g", "order_by": "t", "rule": [po.Hampel("1h"), po.Range(upper=15)]}


@pytest.mark.parametrize("action", ["drop", "cap", "null", "expected", "previous", "interpolate"])
def test_a_saved_model_on_a_scan_of_many_files_gives_the_same(readings, action, tmp_path):
    expected = po.clean(readings, ["x", "y"], action=action, **OPTIONS)
    assert not expected.equals(readings)
    for i, part in enumerate(readings.iter_slices(700)):
        part.write_parquet(tmp_path / f"part{i}.parquet", row_group_size=50)
    scan = pl.scan_parquet(tmp_path / "part*.parquet")
    po.fit(scan, ["x", "y"], **OPTIONS).save(tmp_path / "model.parquet")
    plan = po.load(tmp_path / "model.parquet").clean(scan, action=action)
    for engine in ("streaming", "in-memory"):
        assert_frame_equal(plan.collect(engine=engine), expected)
    # A later step must not take rows out of the windows.
    late = pl.col("t").dt.minute() > 45
    assert_frame_equal(plan.filter(late).collect(), expected.filter(late))
    assert_frame_equal(plan.head(40).collect(), expected.head(40))


def test_a_model_brings_its_floor_to_times_in_another_unit(readings):
    model = po.fit(readings, "x", **OPTIONS)
    other = readings.with_columns(pl.col("t").dt.cast_time_unit("ns"))
    assert model.flag(other)["x_outlier"].equals(model.flag(readings)["x_outlier"])
    calm = readings.with_columns(pl.col("x") / 100)
    assert not model.flag(calm)["x_outlier"].any()
    assert model.summary(readings.head(2).with_columns(x=9.0))["unjudged"].sum() == 2


@unjudged_rows
@pytest.mark.parametrize("dtype", [pl.Datetime("ns"), pl.Int64, pl.UInt64, pl.Float32], ids=str)
def test_a_budget_gives_the_same_model(readings, dtype):
    ticks = pl.col("t").dt.epoch("s") // 60 + {pl.Int64: -1500, pl.Float32: 0}.get(dtype, 2**62)
    frame = readings.with_columns(t=pl.when(pl.col("x") < 2).then(ticks).cast(dtype))
    rules = [po.Hampel(), po.Hampel("30ns" if dtype.is_temporal() else 7, log=True), po.IQR()]
    options = {"by": "g", "order_by": "t", "rule": rules}
    frame = frame.with_columns(pl.col("x") + 10)
    bounded = po.fit(frame.lazy(), "x", memory="1MiB", **options)
    assert_frame_equal(bounded.fences, po.fit(frame, "x", **options).fences, check_exact=True)


def test_a_budget_says_what_it_cannot_do(readings):
    with pytest.raises(po.OutlierError, match="Hampel needs a whole group"):
        po.fit(pl.LazyFrame({"x": noise(200_000)}), rule=po.Hampel(), memory="1MiB")
    text = readings.lazy().cast({"t": pl.String})
    with pytest.raises(po.OutlierError, match="'t' is String"):
        po.fit(text, "x", order_by="t", rule=po.Hampel(), memory="1MiB")


def test_pandas_gives_the_same(readings):
    options = {"action": "interpolate", **OPTIONS}
    cleaned = po.clean(readings.to_pandas(), "x", **options)
    assert_frame_equal(pl.from_pandas(cleaned), po.clean(readings, "x", **options))


def test_a_timedelta_is_a_span():
    assert po.Hampel(dt.timedelta(days=1, minutes=90)) == po.Hampel("1d1h30m")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 10}, "window=11"),
        ({"window": 1}, "min_rows"),
        ({"window": 0}, "window"),
        ({"window": 2.5}, "window"),
        ({"window": "1mo"}, "count days"),
        ({"window": "-3h"}, "24h"),
        ({"window": "11"}, "24h"),
        ({"window": dt.timedelta(hours=-1)}, "window"),
        ({"center": "no"}, "center"),
        ({"k": 0}, "k must"),
        ({"tail": "left"}, "tail"),
        ({"min_spread": -1}, "min_spread"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(po.OutlierError, match=message):
        po.Hampel(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rule": po.Hampel("1h")}, "order_by.*there is none"),
        ({"rule": po.Hampel("1h"), "order_by": "y"}, "'y' is Float64"),
        ({"rule": po.Hampel(), "order_by": "when"}, "when"),
        ({"rule": po.Hampel(log="y")}, "'y'"),
    ],
)
def test_misuse_is_refused_at_the_call(readings, options, message):
    with pytest.raises(po.OutlierError, match=message):
        po.flag(readings.lazy(), "x", **options)
