"""Where the fences lie, and which values count as on them."""

from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from tests.core.support import DTYPES, FLOATS, B, column, each


def test_quartiles_are_interpolated(run):
    frame = column([0, 1, 5, 6, 7, 15])
    assert run.fences(frame) == [("ok", -5.125, 13.875)]
    assert run.flagged(frame) == [5]


@each("dtype", DTYPES)
def test_every_type_has_the_same_fences(run_both, dtype):
    frame = column([*B, None], dtype)
    fences = run_both(po.fences, frame, "x").select("q1", "q3", "lower", "upper")
    assert set(fences.dtypes) == {dtype if dtype.is_temporal() else pl.Float64}
    assert fences.select(pl.all().to_physical()).row(0) == (11, 13, 8, 16)
    assert run_both.flagged(frame) == [4]


@pytest.mark.parametrize(
    ("rule", "lower", "upper", "rows"),
    [
        (po.IQR(), 8, 16, [0, 7, 8]),
        (po.IQR(k=3), 5, 19, [0, 8]),
        (po.IQR(tail="lower"), 8, None, [0]),
        (po.IQR(tail="upper"), None, 16, [7, 8]),
        (po.IQR(min_spread=10), -4, 28, [0, 8]),
        (po.IQR(min_spread=1), 8, 16, [0, 7, 8]),
        (po.Range(8, 17), 8, 17, [0, 8]),
        (po.Range(upper=12), None, 12, [5, 6, 7, 8]),
        (po.Percentile(0.125, 0.875), 8, 17, [0, 8]),
        (po.Percentile(None, 0.75), None, 13, [7, 8]),
    ],
    ids=str,
)
def test_options(run_both, rule, lower, upper, rows):
    frame = column([-50, 8, 11, 12, 12, 13, 13, 17, 50])
    assert run_both.fences(frame, rule=rule) == [("ok", lower, upper)]
    assert run_both.flagged(frame, rule=rule) == rows


@each("dtype", [*FLOATS, pl.Decimal(5, 2)])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_value_on_the_fence_is_in(run, dtype, sign):
    values = [sign * Decimal(text) for text in ("0.80", "1.10", "1.20", "1.30", "5.00")]
    assert run.flagged(column(values, dtype)) == [4]


@each("dtype", [pl.Float64, pl.Float32, pl.Decimal(12, 2)])
@pytest.mark.parametrize("k", [1.5, 3])
def test_prices_on_a_fence_are_in_and_a_cent_beyond_is_out(run_both, dtype, k):
    rng = np.random.default_rng(0)
    q1, spread = rng.integers(-20_000, 20_000, 2000), 2 * rng.integers(1, 2000, 2000)
    q3, reach = q1 + spread, (k * spread).astype(int)
    cents = [q1 - reach - 1, q1 - reach, q1, q1, q1, q3, q3, q3 + reach, q3 + reach + 1]
    frame = column([Decimal(int(c)) / 100 for c in np.ravel(cents, "F")], dtype)
    frame = frame.with_columns(g=pl.int_range(pl.len()) // 9)
    expected = [row for row in range(frame.height) if row % 9 in (0, 8)]
    assert run_both.flagged(frame, by="g", rule=po.IQR(k=k)) == expected


@pytest.mark.parametrize("unit", [1e-150, 1e-9, 1e9, 1e150])
@each("rule", [po.IQR(), po.MAD(), po.AdjustedIQR(), po.ZScore(), po.Percentile(0, 0.95)])
def test_the_unit_does_not_matter(run_both, unit, rule):
    frame = column([x * unit for x in [10, 11, 12, 13] * 6 + [500]])
    assert run_both.flagged(frame, rule=rule) == [24]


@pytest.mark.parametrize("unit", [1e-300, 1e300])
def test_units_whose_squares_no_float_holds(run_both, unit):
    frame = column([x * unit for x in [10, 11, 12, 13] * 6 + [500]])
    for rule in (po.IQR(), po.MAD(), po.AdjustedIQR()):
        assert run_both.flagged(frame, rule=rule) == [24]
    assert run_both(po.summary, frame, rule=po.ZScore())["unjudged"].item() == 25


@pytest.mark.parametrize("offset", [10**9, 10**13])
@each("rule", [po.IQR(), po.MAD(), po.ZScore()])
def test_a_large_offset_does_not_hide_outliers(run_both, offset, rule):
    frame = column([x + offset for x in [10, 11, 12, 13] * 6 + [50]])
    assert run_both.flagged(frame, rule=rule) == [24]


def test_statistics_are_taken_in_float64(run):
    frame = column([0.1, 0.2, 0.7, 1.1, 1.3, 2.9], pl.Float32)
    expected = np.quantile(frame["x"].to_numpy().astype(float), [0.25, 0.75])
    assert run(po.fences, frame).select("q1", "q3").row(0) == pytest.approx(expected, rel=1e-15)


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        (pl.Int8, [-128, -120, 0, 120, 127]),
        (pl.UInt64, [0, 1, 2**63, 2**64 - 2, 2**64 - 1]),
        (pl.Float32, [-3e38, -2e38, 0, 2e38, 3e38]),
        (pl.Float64, [-1.7e308, -1e308, 0, 1e308, 1.7e308]),
    ],
    ids=str,
)
def test_fences_past_the_range_of_the_type_hold_nothing_back(run_both, dtype, values):
    frame = pl.Series("x", values, dtype).to_frame()
    assert run_both.flagged(frame) == []
    assert run_both(po.clean, frame, "x", action="cap").equals(frame)
