import datetime as dt
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import polars_outliers as po
from tests.rules.windows import naive

ACTIONS = ["previous", "interpolate"]
LIMITS = po.Range(-100, 100)
pytestmark = pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")


@pytest.fixture(params=["numba", "polars", "plan", "streamed plan", "lazy model"])
def clean(request):
    def clean(frame, action, rule=LIMITS, **options):
        if request.param == "lazy model":
            model = po.fit(frame, "x", rule=rule, **options)
            return model.clean(frame.lazy(), action=action, backend="numba").collect()
        options |= {"action": action, "rule": rule}
        if request.param in ("numba", "polars"):
            return po.clean(frame, "x", backend=request.param, **options)
        plan = po.clean(frame.lazy(), "x", backend="polars", **options)
        return plan.collect(engine="in-memory" if request.param == "plan" else "streaming")

    return clean


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize("clock", [None, pl.Int8, pl.Float64, pl.Date, pl.String], ids=str)
def test_fills_match_the_twin(clean, action, by, clock):
    rng, size = np.random.default_rng(0), 200
    kinds = [None, np.nan, np.inf, 999.0, -999.0, 999.0]
    values = [rng.choice(kinds) if rng.random() < 0.5 else rng.normal() for _ in range(size)]
    times = pl.Series([None if i % 20 == 0 else rng.integers(-30, 30) * 4 for i in range(size)])
    frame = pl.DataFrame(
        {"g": rng.choice(["a", "b", None], size).tolist(), "t": times.cast(clock or pl.Int64)}
    ).with_columns(x=pl.Series(values, dtype=pl.Float64))
    options = {"by": by, "order_by": clock and "t"}
    flags = po.flag(frame, "x", rule=LIMITS, **options)["x_outlier"]
    order = frame["t"].to_physical().to_list() if clock else range(size)
    groups = frame["g"] if by else [0] * size
    expected = naive.filled(values, flags, groups, order, action, clock not in (None, pl.String))
    expected = frame.with_columns(x=pl.Series(expected, dtype=pl.Float64))
    assert_frame_equal(clean(frame, action, **options), expected)


@pytest.mark.parametrize(
    ("values", "dtype", "between"),
    [
        ([-100, 127, 127, 100], pl.Int8, [-33, 33]),
        ([9, 200, 200, 1], pl.UInt8, [6, 4]),
        ([1.0, 999.0, 999.0, 2.5], pl.Float32, [1.5, 2.0]),
        ([1, 999, 999, 2], pl.Decimal(6, 2), [Decimal("1.33"), Decimal("1.67")]),
    ],
)
def test_new_values_are_rounded_to_the_type(clean, values, dtype, between):
    frame = pl.DataFrame({"x": pl.Series(values).cast(dtype)})
    assert_series_equal(clean(frame, "interpolate")["x"][1:3], pl.Series("x", between, dtype))
    assert_series_equal(clean(frame, "previous")["x"], frame["x"][[0, 0, 0, 3]])


def test_previous_copies_large_integers_and_dates_exactly(clean):
    frame = pl.DataFrame({"x": [2**60 + 1, 0]})
    assert clean(frame, "previous", po.Range(lower=1))["x"].to_list() == [2**60 + 1] * 2
    days = pl.DataFrame({"x": [dt.date(2024, 1, 1), dt.date(1900, 1, 1), dt.date(2024, 1, 5)]})
    mended = clean(days, "interpolate", po.Range(lower=dt.date(2000, 1, 1)))
    assert mended["x"][1] == dt.date(2024, 1, 3)


def test_nanoseconds_count(clean):
    times = pl.Series([2**60 + 4, 2**60, 2**60 + 1]).cast(pl.Datetime("ns"))
    frame = pl.DataFrame({"t": times, "x": [8.0, 0.0, 999.0]})
    assert clean(frame, "interpolate", order_by="t")["x"].to_list() == [8, 0, 2]


@pytest.mark.parametrize("action", ACTIONS)
def test_nothing_to_fill_from_gives_null(clean, action):
    frame = pl.DataFrame({"g": [1, 2, 2], "x": [5.0, 999.0, 6.0]})
    assert clean(frame, action, by="g")["x"].to_list() == [5, None, 6]
    assert_frame_equal(clean(frame.clear(), action, by="g"), frame.clear())


def test_names_are_literal(clean):
    frame = pl.DataFrame({"^t$": [2.0, 0.0, 1.0], "*": 1, "x": [8.0, 0.0, 999.0]})
    assert clean(frame, "interpolate", by="*", order_by="^t$")["x"].to_list() == [8, 0, 4]


def test_ties_keep_row_order_in_a_long_table(clean):
    frame = pl.DataFrame({"x": np.arange(50_000.0) % 101 + 0.5, "t": np.arange(50_000) % 7})
    in_order = frame.with_row_index().sort("t", maintain_order=True)
    good = pl.when(pl.col("x") <= 100).then("x").forward_fill()
    expected = in_order.with_columns(good).sort("index").drop("index")
    assert_frame_equal(clean(frame, "previous", order_by="t"), expected)
