from functools import partial

import pytest

import polars_outliers as po
from benchmarks.data import grouped_regression, read_arrays, read_frame, regression, size
from benchmarks.peers.fences import ENGINES, assert_same_flags
from benchmarks.peers.lines import (
    assert_same_line,
    trim_in_numpy,
    trim_in_polars_ds,
    trim_in_sklearn,
)

TRIM, ROUNDS = 0.1, 5
# With one predictor, C and Fortran order are the same.
SHAPES = {
    "5Mx1": (5_000_000, 1, "C"),
    "5Mx8_C": (5_000_000, 8, "C"),
    "5Mx8_F": (5_000_000, 8, "F"),
    "1Mx32_C": (1_000_000, 32, "C"),
    "1Mx32_F": (1_000_000, 32, "F"),
}


@pytest.mark.parametrize(("rows", "predictors", "order"), SHAPES.values(), ids=SHAPES)
def test_trim_fit(row, rows, predictors, order):
    X, y, _ = regression(size(rows), predictors, order=order)
    row.race(
        lambda: po.trim_fit(X, y, trim=TRIM, rounds=ROUNDS),
        {
            "tuned NumPy": lambda: trim_in_numpy(X, y, TRIM, ROUNDS),
            "scikit-learn": lambda: trim_in_sklearn(X, y, TRIM, ROUNDS),
        },
        same=assert_same_line,
        read=lambda: read_arrays(X, y),
    )


def test_trim_groups(row):
    frame = grouped_regression(size(20_000), 100)
    rule = po.TrimFit(on=["a", "b"], trim=TRIM, rounds=1)
    row.race(
        lambda: po.flag(frame, "y", by="key", rule=rule),
        {f"polars-ds ({e})": partial(trim_in_polars_ds, frame, TRIM, e) for e in ENGINES},
        same=assert_same_flags,
        read=lambda: read_frame(frame),
    )
