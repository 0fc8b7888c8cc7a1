"""A hint appears where there is evidence, and nowhere else."""

import polars as pl
import pytest

import polars_outliers as po
from tests.core.support import INF, NAN, B, column, each, groups


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        (46, "total"),
        (47, None),
        (INF, "infinite"),
        (-INF, "infinite"),
        *[
            (code, "placeholder")
            for code in (999, -999, 9999, -99999, 999_999_999, -999.9, 9999.99)
        ],
        *[(value, None) for value in (998, 1999, 9990, 1000)],
    ],
)
def test_hints(run_both, value, hint):
    assert run_both(po.outliers, column([*B[:4], value]))["hint"].to_list() == [hint]


@each("dtype", [pl.Float64, pl.Float32, pl.Decimal(6, 2)])
def test_a_total_of_rounded_values_among_gaps(run_both, dtype):
    frame = column([10.1, 10.2, 10.3, 10.7, 11.1, None, NAN, 52.4]).cast(dtype, strict=False)
    assert run_both(po.outliers, frame)["hint"].to_list() == ["total"]


def test_a_total_is_that_of_its_own_group_and_column(run):
    frame = groups(a=[*B[:4], 46], b=[11, 12, 13, 14, 46]).with_columns(y=-pl.col("x"))
    found = run(po.outliers, frame, by="g").sort("g", "column")
    assert found["hint"].to_list() == ["total", "total", None, None]


def test_a_model_looks_for_totals_in_the_batch(run):
    model = run.fit(column(B))
    assert run(model.outliers, column([9, 10, 11, 30]))["hint"].to_list() == ["total"]


def test_a_sum_does_not_overflow_a_narrow_type(run_both):
    frame = column([100, 101, 102, 103, 150], pl.UInt8)  # The others add up to 256 + 150.
    assert run_both(po.outliers, frame)["hint"].to_list() == [None]


@each("dtype", [pl.Float64, pl.Decimal(38, 18)])
def test_a_total_of_a_million_equal_amounts(run_both, dtype):
    cents = pl.int_range(10**6, eager=True) % 1000
    cents = cents.set(cents > 20, 10)
    amounts = cents.append(pl.Series([cents.sum()])).cast(pl.Decimal(20, 2)) / 100
    frame = pl.DataFrame({"x": amounts.cast(dtype), "g": 1})
    frame = pl.concat([frame, frame.head(5).with_columns(g=2)])
    assert run_both(po.outliers, frame, "x", by="g", rule=po.Range(0, 1))["hint"][0] == "total"
