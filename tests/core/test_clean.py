"""Dropping, capping and nulling touch outliers and nothing else."""

from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.core.support import DTYPES, FLOATS, RULES, B, column, each, messy

ACTIONS = ["drop", "cap", "null"]


@each("dtype", DTYPES)
def test_types_come_back(run_both, dtype):
    for action, last in [("drop", []), ("cap", [16]), ("null", [None])]:
        result = run_both(po.clean, column(B, dtype), "x", action=action)
        assert_frame_equal(result, column([*B[:4], *last], dtype), check_exact=True)


@pytest.mark.parametrize("sign", [1, -1])
def test_integers_are_capped_inward(run, sign):
    inner = [20, 21, 22, 23, 24, 25]
    result = run(po.clean, column([sign * x for x in [1, *inner, 60]]), "x", action="cap")
    assert_frame_equal(result, column([sign * x for x in [16, *inner, 29]]))


@each("dtype", [*FLOATS[1:], pl.Decimal(9, 1), pl.Decimal(38, 4), pl.Int16])
def test_a_capped_value_is_the_last_of_its_type_inside_the_fence(run_both, dtype):
    rng = np.random.default_rng(0)
    values = rng.normal(0, 20, (300, 10)) + rng.normal(0, 100, (300, 1))
    values[:, :2] = -9000, 9000
    frame = column(values.ravel(), dtype).with_columns(g=pl.int_range(3000) // 10)
    model = run_both.fit(frame, "x", by="g", rule=po.IQR(k=1.37))
    capped = run_both(model.clean, frame, action="cap")["x"]
    for start, side, outward in [(0, "lower", -1), (1, "upper", 1)]:
        own, fence = capped[start::10], model.fences[side].to_numpy()
        if dtype.is_float():
            own = own.to_numpy()
            further = np.nextafter(own, own.dtype.type(outward * np.inf)).astype(float)
        else:
            own = own.cast(pl.Float64).to_numpy()
            further = own + outward * 10.0 ** -getattr(dtype, "scale", 0)
        assert (outward * (own - fence) <= 1e-12).all()
        assert (outward * (further - fence) > -1e-12).all()


@pytest.mark.parametrize(
    ("dtype", "rule"),
    [
        (pl.Int64, po.Range(1.2, 1.8)),
        (pl.Decimal(4, 1), po.Range(1.21, 1.28)),
        (pl.UInt8, po.Range(upper=-1)),
        (pl.Int8, po.Range(lower=200)),
        (pl.Decimal(3, 1), po.Range(lower=100)),
    ],
    ids=str,
)
def test_capping_gives_null_where_the_type_has_no_value_inside(run_both, dtype, rule):
    result = run_both(po.clean, column([0, 5], dtype), "x", rule=rule, action="cap")
    assert_frame_equal(result, column([None, None], dtype))


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize(
    "series",
    [
        pl.Series([2**62 + x * 2**40 + 1 for x in B]),
        pl.Series([x + Decimal("1e-25") for x in B], dtype=pl.Decimal(38, 25)),
        pl.Series([17 * 10**17 + x * 10**9 + 1 for x in B]).cast(pl.Datetime("ns")),
        pl.Series([-0.0, 5e-324, 0.1 + 0.2, 0.4, 50.0]),
    ],
    ids=lambda series: str(series.dtype),
)
def test_other_values_come_back_bit_for_bit(run_both, action, series):
    result = run_both(po.clean, series.to_frame("x"), "x", action=action)["x"]
    assert str(result.to_physical().to_list()[:4]) == str(series.to_physical().to_list()[:4])
    assert series.to_physical()[4] not in result.to_physical().to_list()


@each("rule", RULES)
def test_every_action_follows_the_flags(run_both, rule):
    frame = messy().with_columns(nested=pl.struct("g", pl.concat_list("id")))
    model = run_both.fit(frame, ["y", "x"], by="g", rule=rule)
    flags = run_both(model.flag, frame)
    out = {name: flags[f"{name}_outlier"] for name in "xy"}
    assert all(0 < flagged.sum() < 100 for flagged in out.values())
    blank = [pl.when(~flagged).then(name).alias(name) for name, flagged in out.items()]
    drop, cap, null = (run_both(model.clean, frame, action=action) for action in ACTIONS)
    assert_frame_equal(drop, frame.filter(~out["x"] & ~out["y"]), check_exact=True)
    assert_frame_equal(null, frame.with_columns(blank), check_exact=True)
    assert_frame_equal(cap.with_columns(blank), null, check_exact=True)
    assert run_both(model.outliers, cap).is_empty()


@pytest.mark.parametrize(("action", "end"), [("drop", []), ("cap", [23]), ("null", [None])])
def test_kept_rows_stay_and_shape_the_fences(run, action, end):
    values = [10, 11, 12, 13, 14, 15, 16, 50, 60]
    frame = column(values).with_columns(vip=pl.Series([False] * 7 + [True, None]))
    result = run(po.clean, frame, "x", action=action, keep=pl.col("vip"), rule=po.IQR(k=1.75))
    assert result["x"].to_list() == [*values[:8], *end]


@pytest.mark.parametrize("action", ACTIONS)
def test_keep_sees_the_whole_frame_as_it_came(run, action):
    frame = column(B).with_columns(y="x")
    for keep in (pl.col("x") == pl.col("y").max(), pl.sum_horizontal(pl.all()) == 100):
        assert_frame_equal(run(po.clean, frame, ["x", "y"], action=action, keep=keep), frame)
