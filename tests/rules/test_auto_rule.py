"""`Auto`: gross errors are caught, and what is merely unusual stays."""

from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from tests.core.support import column, each, groups
from tests.rules.test_level_twins import assert_like_twin

AUTO = po.Auto()
CLEAN = {
    "normal": lambda rng, n: rng.normal(size=n),
    "normal near zero": lambda rng, n: rng.normal(2, 1, n),
    "normal far from zero": lambda rng, n: rng.normal(100, 15, n),
    "lognormal": lambda rng, n: rng.lognormal(0, 1, n),
    "wide lognormal": lambda rng, n: rng.lognormal(0, 2, n),
    "exponential": lambda rng, n: rng.exponential(size=n),
    "few counts": lambda rng, n: rng.poisson(1, n),
    "counts": lambda rng, n: rng.poisson(3, n),
    "many counts": lambda rng, n: rng.poisson(20, n),
}
SHAPES = {
    **CLEAN,
    "a price": lambda rng, n: rng.choice([1.25, 1.06, 2.5, 5.0], n, p=[0.8, 0.1, 0.07, 0.03]),
    "rain": lambda rng, n: (rng.exponential(size=n) * (rng.random(n) < 0.1)).round(2),
    "tips": lambda rng, n: rng.lognormal(size=n).round(1) * (rng.random(n) < 0.4),
    "debits": lambda rng, n: -rng.lognormal(3, 0.5, n).round(2),
}


def spoiled(seed):
    """A group of each shape and several sizes, with errors in up to a tenth of its rows."""
    rng, parts = np.random.default_rng(seed), []
    for shape in SHAPES.values():
        for n in (5, 9, 20, 60, 200, 900):
            x, wrong = shape(rng, n).astype(float), rng.random(n) < rng.choice([0, 0.01, 0.1])
            x[wrong] *= rng.choice([10, 100, 0.1, 0, -1], wrong.sum())
            parts.append(pl.DataFrame({"g": len(parts), "x": x}))
    return pl.concat(parts)


@pytest.mark.parametrize("seed", range(4))
def test_the_fences_are_those_of_the_plain_walk(run_both, seed):
    assert_like_twin(run_both, spoiled(seed), AUTO)


@pytest.mark.parametrize("unit", [25.4, 1 / 3, 1e-12, 1e15, -1, -0.1])
@each("dtype", [pl.Float64, pl.Float32])
def test_a_change_of_unit_changes_no_verdict(run_both, unit, dtype):
    frame = spoiled(5)
    scaled = frame.with_columns((pl.col("x") * unit).cast(dtype))
    flagged = run_both.flagged(frame, by="g", rule=AUTO)
    assert len(flagged) > 100
    assert run_both.flagged(scaled, by="g", rule=AUTO) == flagged


@pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")
@pytest.mark.parametrize(("size", "most"), [(5, 0.01), (20, 0.003), (50, 0.003), (500, 0.003)])
@pytest.mark.parametrize("shape", CLEAN)
def test_clean_values_stay(shape, size, most):
    x = CLEAN[shape](np.random.default_rng(size), 20_000)
    frame = pl.DataFrame({"g": np.arange(len(x)) // size, "x": x})
    assert po.flag(frame, "x", by="g", rule=AUTO)["x_outlier"].mean() <= most


def test_every_slip_in_an_amount_is_caught(run):
    good = np.random.default_rng(0).lognormal(np.log(50), 0.3, 2000)
    frame = column([500, 5000, 5, 9999, -999, 0, -50, *good])
    assert run.flagged(frame, rule=AUTO) == list(range(7))


def test_a_price_that_never_changes_may_be_four_times_larger_or_smaller(run):
    frame = column([950, 0.095, 0, 3.8, 0.2375, *[0.95] * 995])
    assert run.flagged(frame, rule=AUTO) == [0, 1, 2]
    shown = run(po.fences, frame, rule=AUTO).drop("column")
    assert shown.columns == ["n", "status", "median", "ratios", "lower", "upper"]
    assert shown.row(0) == pytest.approx((1000, "ok", 0.95, True, 0.2375, 3.8))


def test_codes_beyond_a_gap_do_not_widen_the_fences(run_both):
    good = np.random.default_rng(1).normal(5, 10, 820)
    frame = column([*[9999.0] * 90, *[-999.0] * 90, *good])
    assert run_both.flagged(frame, rule=AUTO) == list(range(180))
    assert not run_both(po.fences, frame, rule=AUTO)["ratios"].item()


def test_a_second_crowd_and_common_zeros_stay(run_both):
    rng = np.random.default_rng(2)
    frame = column([*rng.normal(10, 1, 850), *rng.normal(30, 2, 130), *[0.0] * 20])
    assert run_both.flagged(frame, rule=AUTO) == []


def test_rain_has_coarse_fences_that_stop_at_zero(run):
    rain = [9999, -0.5, *range(1, 41), *[0] * 400]
    frame = groups(a=rain, b=[-x for x in rain])
    assert run.fences(frame, by="g", rule=AUTO) == [("coarse", 0, 2050), ("coarse", -2050, 0)]
    assert run.flagged(frame, by="g", rule=AUTO) == [0, 1, 442, 443]


def test_one_tail(run_both):
    frame = column([1000, -1, *range(20, 60)])
    assert run_both.flagged(frame, rule=po.Auto(tail="upper")) == [0]
    assert run_both.flagged(frame, rule=po.Auto(tail="lower")) == [1]


@pytest.mark.parametrize(
    ("start", "step", "wrong", "ratios"),
    [
        (date(2024, 1, 1), timedelta(1), date(2042, 1, 5), False),
        (datetime(2024, 1, 1), timedelta(hours=1), datetime(1970, 1, 1), False),
        (timedelta(minutes=50), timedelta(minutes=1), timedelta(seconds=70), True),
        (Decimal("5.00"), Decimal("0.05"), Decimal("595.00"), True),
    ],
)
def test_times_and_decimals(run, start, step, wrong, ratios):
    frame = column([wrong, *(start + i * step for i in range(40))])
    assert run.flagged(frame, rule=AUTO) == [0]
    assert run(po.fences, frame, "x", rule=AUTO)["ratios"].item() == ratios
    capped = run(po.clean, frame, "x", rule=AUTO, action="cap")
    assert (capped.schema, capped["x"][0] != wrong) == (frame.schema, True)
    assert po.fit(frame, "x", rule=AUTO).outliers(capped).is_empty()


@pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")
def test_expressions_and_saved_and_bounded_models_agree(tmp_path):
    frame = spoiled(6)
    flags = po.flag(frame.lazy(), "x", by="g", rule=AUTO).collect()["x_outlier"]
    assert frame.select(po.is_outlier("x", AUTO).over("g"))["x"].equals(flags)
    po.fit(frame.lazy(), "x", by="g", rule=AUTO, memory="16MiB").save(tmp_path / "model")
    model = po.load(tmp_path / "model")
    assert model.flag(frame.lazy()).collect()["x_outlier"].equals(flags)
    assert model.drift(frame)["shift"].abs().max() == 0


@pytest.mark.parametrize("options", [{"k": 0}, {"tail": "up"}, {"min_rows": 0}])
def test_bad_options(options):
    with pytest.raises(po.OutlierError, match=next(iter(options))):
        po.Auto(**options)
