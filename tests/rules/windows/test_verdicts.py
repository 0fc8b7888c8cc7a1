"""What `Hampel` learns beyond the textbook: outages, steps, events and crowds."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.core.support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")
RULE = po.Hampel()
ROWS = np.arange(400)


def flags(values, rule=RULE):
    return po.flag(pl.DataFrame({"x": values}), "x", rule=rule)["x_outlier"].to_numpy()


def noise(seed=0):
    """Noise that has no tails, so that good readings are seldom flagged by chance."""
    return np.random.default_rng(seed).uniform(-1, 1, len(ROWS))


@pytest.fixture(scope="module")
def weather():
    return pl.read_parquet(ROOT / "examples/weather.parquet").filter(origin="JFK")


READINGS = {
    "temperatures": 20 + 3 * np.sin(ROWS / 9) + noise(),
    "rounded": np.round(20 + 0.7 * noise()),
    "pressures": 1013 + 3 * noise(),
    "around zero": noise(),
    "a meter": 100 + 2 * ROWS + noise(),
    "two levels": np.where(ROWS < 150, 20, 500) + noise(),
}
OUTAGES = {
    "six rows": (ROWS >= 100) & (ROWS < 106),
    "several": ROWS % 100 // 20 == 2,
    "at the start": ROWS < 30,
    "the last three": ROWS >= 397,
    "70% in the middle": (ROWS >= 60) & (ROWS < 340),
    "70% at the end": ROWS >= 120,
    "95%": ROWS >= 20,
    "70% at random": noise(seed=1) < 0.4,
    "every other row": ROWS % 2 == 0,
}


@pytest.mark.parametrize("code", [-999, 9999])
@pytest.mark.parametrize("readings", READINGS)
def test_an_outage_is_caught_and_the_rest_is_judged_without_it(readings, code):
    for name, out in OUTAGES.items():
        values = READINGS[readings]
        found = flags(np.where(out, code, values))
        assert found[out].all(), name
        assert_array_equal(found[~out], flags(values[~out]), name)


@pytest.mark.parametrize("action", ["interpolate", "previous", "expected", "cap"])
@pytest.mark.parametrize(
    "rule", [RULE, po.Hampel("10h"), po.Hampel(10, center=False), po.Hampel(log=True)], ids=repr
)
def test_an_outage_is_never_a_fill(rule, action):
    values, out = 20 + noise(), (ROWS >= 60) & (ROWS < 340)
    hours = pl.from_epoch(pl.Series(ROWS * 3600))
    frame = pl.DataFrame({"t": hours, "x": np.where(out, -999, values)})
    shuffled = frame.sample(fraction=1, shuffle=True, seed=0)
    cleaned = po.clean(shuffled, "x", order_by="t", rule=rule, action=action).sort("t")["x"]
    assert_array_equal(cleaned.filter(~out), values[~out])
    assert cleaned.filter(out).is_between(16, 24).fill_null(False).all()


def test_outages_in_real_readings(weather):
    for name in ("temp", "pressure", "wind_speed", "precip", "visib"):
        values = weather[name].to_numpy().copy()
        values[500:506], values[2000:4000], values[-40:] = -999, 9999, -999
        values[2000:4000:3] = np.nan
        found, out = flags(values), np.isin(values, [-999, 9999])
        assert found[out].all(), name
        assert found[~out].mean() < 0.016, name


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("outage", ["six rows", "several", "at the start"])
def test_a_code_of_the_other_sign_needs_no_size(sign, outage):
    out, signal_strengths = OUTAGES[outage], -70 + 5 * noise()
    found = flags(sign * np.where(out, 99, signal_strengths))
    assert found[out].all()
    assert_array_equal(found[~out], flags(signal_strengths[~out]))


@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame])
def test_a_cap_in_a_dry_spell_is_neither_a_downpour_nor_negative(weather, kind):
    rain = weather["precip"].clone().scatter([20, 60], [-999, 9999])
    capped = po.clean(kind({"x": rain}), "x", rule=RULE, action="cap").lazy().collect()
    assert capped["x"].equals(weather["precip"])


def test_a_sensor_that_drops_to_zero_is_out_and_a_machine_that_is_off_is_not():
    values = 1013 + 3 * noise()
    assert flags(np.where(ROWS // 20 == 7, 0, values))[140:160].all()
    off = ROWS // 20 % 3 == 0
    assert not flags(np.where(off, 0, values))[off].any()


@pytest.mark.parametrize("codes", [[9999, 9999], [-999, -999], [9999, -999]])
def test_codes_in_a_constant_series(codes):
    values = np.full(2000, 20.0)
    values[50::100] = values[310:318] = codes[0]
    values[1210:1218] = codes[1]
    assert_array_equal(flags(values), values != 20)


@pytest.mark.parametrize(("error", "every"), [(9999, 5), (9999, 30), (0, 300), (115, 300)])
def test_an_error_that_repeats_is_no_step(error, every):
    values = np.full(3000, 100.0)
    values[2::every] = error
    assert_array_equal(flags(values), values != 100)


SHIFTS = {
    "a shift far outside the quartiles": np.where(ROWS < 370, 20, 900) + noise(),
    "a shift below zero": np.where(ROWS < 370, 20, -900) + noise(),
    "a shift in rounded readings": np.where(ROWS < 370, 20, 900) + np.round(0.7 * noise()),
    "a burst": np.where(ROWS // 20 == 7, 900, 20) + noise(),
    "a price": np.where(ROWS // 20 == 7, 10.79, 4.95),
    "a switch": (ROWS // 20 == 7) * 230.0,
    "a square wave": np.where(ROWS // 20 % 2, 1.0, -1.0),
    "an idle level": np.where(ROWS // 20 == 7, 900 + noise(), 20),
    "a constant with a dip": np.where(ROWS // 20 == 7, 0.2, 20),
    "a saturated sensor": np.minimum(80 + 30 * np.sin(ROWS / 20), 100),
    "a burst of counts": np.random.default_rng(0).poisson(np.where(ROWS // 20 == 7, 30, 0.05)),
}


@pytest.mark.parametrize("name", SHIFTS)
def test_shifts_and_bursts_are_no_outages(name):
    assert flags(SHIFTS[name]).sum() <= 2


def test_a_model_finds_outages_in_a_new_batch(weather, tmp_path):
    po.fit(weather, "temp", rule=RULE).save(tmp_path / "model.parquet")
    model = po.load(tmp_path / "model.parquet")
    for count in (6, 20, 23, 24):
        batch = weather["temp"].head(24).scatter(range(count), -999).to_frame()
        for frame in (batch, batch.lazy()):
            found = model.flag(frame).lazy().collect()["temp_outlier"]
            assert found.arg_true().to_list() == list(range(count))
    assert model.clean(batch.head(5), action="expected")["temp"].null_count() == 5
    # A later level is no outage, however far from the old ones it lies.
    assert not model.flag(weather.head(24).with_columns(pl.col("temp") + 5000))[
        "temp_outlier"
    ].any()


def test_groups_and_budgets_find_the_same_outages():
    frame = pl.concat(
        pl.DataFrame({"g": name, "t": ROWS, "x": np.where(out, -999, READINGS["temperatures"])})
        for name, out in OUTAGES.items()
    ).sample(fraction=1, shuffle=True, seed=0)
    options = {"by": "g", "order_by": "t", "rule": RULE}
    found = po.flag(frame, "x", **options)
    assert found.filter(x=-999)["x_outlier"].all()
    assert_frame_equal(po.fit(frame.lazy(), "x", memory="1MiB", **options).flag(frame), found)


def test_min_spread_gives_the_textbook_rule():
    assert not flags(np.where(ROWS // 20 == 7, -999, 20), po.Hampel(min_spread=0)).any()


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_no_verdict_depends_on_the_unit(seed, log, weather):
    rng, size = np.random.default_rng(seed), 1500
    columns = [
        rng.poisson(rng.choice([0.005, 0.05, 0.5, 3]), size),
        np.round(rng.integers(1, 40) + rng.uniform(0.1, 2) * rng.standard_t(3, size)),
        rng.choice([1, 2, 3, 6, 10, 12], size, p=[0.9, *[0.02] * 5]),
        weather[["precip", "visib", "temp"][seed % 3]].fill_null(0)[700 * seed :][:size],
    ]
    values = np.concatenate(columns)
    values[rng.integers(0, len(values), 20)] = rng.choice([9999, 100, -1, 0], 20)
    values[np.add.outer(rng.integers(0, 4 * size - 9, 2), range(9))] = rng.choice([-999, 80, 0])
    frame = pl.DataFrame({"g": np.arange(4 * size) // size, "1": values})
    frame = frame.with_columns(
        **{str(u): pl.col("1") * u for u in (6, 25.4, 0.1, 1 / 3, 1e-9, 1e9)}
    )
    names = frame.columns[1:]
    found = po.flag(frame, names, by="g", rule=po.Hampel(rng.choice([5, 11, 25]).item(), log=log))
    assert found["1_outlier"].any()
    for name in names:
        assert_array_equal(found[f"{name}_outlier"], found["1_outlier"], name)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(("step", "offset"), [(1, 0), (0.01, 0), (1.8, 32), (250, 0)])
@pytest.mark.parametrize("deviation", [0.2, 0.6])
def test_the_step_of_rounded_readings_is_found(deviation, step, offset, log):
    readings = np.round(20 + deviation * np.random.default_rng(0).normal(size=3000))
    readings[::500] += 40
    frame = pl.DataFrame({"x": readings * step + offset})
    assert po.fences(frame, rule=po.Hampel(log=log))["step"].item() == pytest.approx(step)


def test_a_series_that_is_mostly_zero_keeps_its_events(weather):
    counts = np.random.default_rng(0).poisson(0.05, 5000).astype(float)
    for values, error in ((weather["precip"].to_numpy().copy(), 9.0), (counts, 50)):
        assert not flags(values).any()
        values[100::1000] = error
        assert_array_equal(flags(values), values == error)


def test_saturdays_stay_and_errors_among_them_do_not(shared):
    flights = pl.read_parquet(shared / "real/flights.parquet", columns=["month", "day"])
    counts = flights.group_by("month", "day").len().sort("month", "day")["len"].to_numpy() * 1.0
    assert flags(counts).sum() <= 4
    counts[[30, 130, 230]] *= [10, 0.01, -1]
    assert flags(counts)[[30, 130, 230]].all()
