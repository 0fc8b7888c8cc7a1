import datetime as dt
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from polars_outliers.kernels.windows import moving
from polars_outliers.kernels.windows.moving import Reach
from polars_outliers.kernels.windows.order import find_order
from polars_outliers.kernels.windows.series import Series, Settings
from tests.rules.windows import naive

NO_CODES = np.empty(0, np.uint32)
PATTERNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "ties": lambda rng, n: rng.integers(0, 3, n).astype(float),
    "trend": lambda rng, n: np.arange(n) + rng.normal(size=n),
    "two levels by turns": lambda rng, n: np.arange(n) % 2 * 100 + rng.normal(size=n),
    "holes": lambda rng, n: np.where(
        rng.random(n) < 0.4, rng.choice([np.nan, np.inf, -np.inf], n), rng.normal(size=n)
    ),
}


def slide(values, order, reach, fewest):
    return Series.of(values, order, Settings(reach, fewest, k=2.0))


def at(series, rows):
    return tuple(each[series.order.places_of(rows)] for each in series.moving)


def assert_order(order, groups, times):
    expected = naive.in_order(groups, times)
    rows = order.rows_at(np.arange(order.size))
    for group in range(len(order.starts) - 1):
        found = rows[order.starts[group] : order.starts[group + 1]]
        assert found.tolist() == expected.get(group, [])
    assert_array_equal(order.places_of(rows), np.arange(order.size))


@pytest.mark.parametrize("narrow", [0, 12, moving.NARROW])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_windows_match_the_twin(pattern, narrow, monkeypatch):
    monkeypatch.setattr(moving, "NARROW", narrow)
    monkeypatch.setattr(moving, "_MIN_ROWS", 8)
    rng = np.random.default_rng(narrow)
    for _ in range(12):
        size, slots = int(rng.choice([0, 1, 2, 9, 60, 300])), int(rng.choice([1, 2, 7]))
        values, codes = PATTERNS[pattern](rng, size), rng.integers(0, slots, size, np.uint32)
        times = [None if rng.random() < 0.05 else int(t) for t in rng.integers(0, 150, size)]
        back = int(rng.choice([0, 1, 2, 5, 40, 1000]))
        reach = Reach(back, back * int(rng.integers(2)), bool(rng.integers(2)))
        fewest = int(rng.choice([1, 3]))
        order = find_order(size, codes, slots, pl.Series(times, dtype=pl.Int64))
        series = slide(values, order, reach, fewest)
        medians, mads = naive.moving(
            values, codes, times, reach.back, reach.ahead, reach.in_time, fewest
        )
        assert_array_equal(at(series, np.arange(size)), (medians, mads))
        assert_array_equal(series.unjudged(), np.flatnonzero(np.isnan(medians)))
        floors = [
            naive.floor(*(each[codes == g] for each in (values, medians, mads)))
            for g in range(slots)
        ]
        assert_allclose(series.learn()["floor"], floors, rtol=1e-12)
        distances = abs(values - medians)
        beyond = (distances > 2 * 1.4826 * mads) & (distances > 0.5) | np.isinf(values)
        margins = series.margins({"floor": np.full(slots, 0.25), "step": np.zeros(slots)})
        candidates = slide(values, order, reach, fewest).candidates(margins)
        assert set(np.flatnonzero(beyond)) <= set(candidates)
        assert not (distances[candidates] < 0.49).any()


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_long_series_with_wide_windows(pattern):
    rng, size, half = np.random.default_rng(0), 70_000, 5000
    values = PATTERNS[pattern](rng, size)
    series = slide(values, find_order(size, NO_CODES, 1), Reach(half, half), 3)
    for row in [0, size - 1, *rng.integers(0, size, 60)]:
        window = values[max(row - half, 0) : row + half + 1]
        median = np.median(window := window[np.isfinite(window)])
        assert at(series, row) == (median, np.median(abs(window - median)))
    assert_allclose(series.learn()["floor"], naive.floor(values, *series.moving))


@pytest.mark.parametrize("rising", ["times", "codes", "both", "neither"])
@pytest.mark.parametrize("slots", [1, 5])
def test_order_matches_the_twin(rising, slots):
    rng = np.random.default_rng(slots)
    # Times this far apart, and this close together, don't fit in one key with the row.
    times = rng.choice([-(2**63), 0, 2**63 - 10], 500) + rng.integers(0, 10, 500)
    codes = rng.integers(0, slots, 500, np.uint32)
    times = np.sort(times) if rising in ("times", "both") else times
    codes = np.sort(codes) if rising in ("codes", "both") else codes
    order = find_order(500, codes if slots > 1 else NO_CODES, slots + 1, pl.Series(times))
    assert_order(order, codes, times.tolist())
    assert order.rows is None or rising != "both"


@pytest.mark.parametrize(("coarse", "fine"), [(1, 1), (10**13 + 1, 1), (2**40, 3)])
def test_many_shuffled_rows_are_sorted(coarse, fine):
    rng = np.random.default_rng(0)
    times = rng.integers(0, 10**5, 600_000) * coarse + rng.integers(0, fine, 600_000)
    order = find_order(len(times), NO_CODES, 1, pl.Series(times))
    assert_array_equal(order.rows, np.argsort(times, kind="stable"))


@pytest.mark.parametrize(
    "times",
    [
        pl.Series([0.0, -0.0, -1.5, None, float("inf"), -2.0, 1e-300, float("nan")]),
        pl.Series([2**64 - 1, 2**63, None, 0], dtype=pl.UInt64),
        pl.Series([2**100, -(2**100), None, 0], dtype=pl.Int128),
        pl.Series([Decimal("1.5"), None, Decimal("-2.25")]),
        pl.Series(["b", None, "a", "b"]),
        pl.Series(["b", "a", None, "c"], dtype=pl.Categorical),
        pl.Series([True, None, False]),
        pl.Series([dt.date(2024, 1, 2), None, dt.date(1900, 1, 1)]),
        pl.Series([None, None]),
    ],
    ids=lambda times: str(times.dtype),
)
def test_any_type_that_sorts_gives_an_order(times):
    listed = [None if t != t else t for t in times]
    assert_order(find_order(len(times), NO_CODES, 1, times), [0] * len(times), listed)


def test_spans_are_exact_to_the_nanosecond():
    times = [-(2**63), 2**62, 2**62 + 1, 2**62 + 3, 2**63 - 1]
    order = find_order(5, NO_CODES, 1, pl.Series(times))
    series = slide(np.array([7.0, 1, 2, 4, 9]), order, Reach(1, 1, in_time=True), 1)
    assert series.moving.median.tolist() == [7, 1.5, 1.5, 4, 9]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_regular_stretches_match_the_twin_at_every_width(pattern):
    rng, size = np.random.default_rng(0), 700
    values, codes = PATTERNS[pattern](rng, size), (np.arange(size) >= 620).astype(np.uint32)
    values[70] = np.nan
    for width in (1, 2, 3, 4, 10, 11, 17, 18, 41, 50):
        ahead = int(rng.integers(width))
        series = slide(values, find_order(size, codes, 2), Reach(width - 1 - ahead, ahead), 2)
        expected = naive.moving(values, codes, range(size), width - 1 - ahead, ahead, fewest=2)
        assert_array_equal(series.moving, expected)


@pytest.mark.parametrize("width", [11, 101])
def test_a_long_regular_series(width):
    values, half = np.random.default_rng(0).normal(size=150_000), width // 2
    series = slide(values, find_order(len(values), NO_CODES, 1), Reach(half, half), 3)
    windows = np.lib.stride_tricks.sliding_window_view(values, width)[::37]
    medians = np.median(windows, axis=1)
    expected = medians, np.median(abs(windows - medians[:, None]), axis=1)
    assert_array_equal(series.moving.part(slice(half, -half, 37)), expected)
