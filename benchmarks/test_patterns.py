"""Inputs that slow down a careless selection."""

from functools import partial

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from benchmarks.data import Shape, read_arrays, read_frame, regression, size
from benchmarks.peers.fences import assert_same_flags
from benchmarks.peers.lines import assert_same_line, trim_in_numpy
from benchmarks.table import FLAG_PATTERNS, PATTERNS

# A power of two, with which a sample at a fixed stride would fall in step.
PERIOD = 64


def arrange(values, pattern):
    match pattern:
        case "sorted":
            return np.sort(values)
        case "reversed":
            return np.sort(values)[::-1].copy()
        case "constant":
            return np.full_like(values, 7)
        case "few-valued":
            return np.clip(values.round(), -5, 5)
        case "two clusters":
            return values + 1e6 * np.random.default_rng(0).integers(0, 2, len(values))
        case "mostly zero":
            return np.where(abs(values) > 1.65, values, 0)
        case "periodic":
            return np.tile(values[:PERIOD], len(values) // PERIOD + 1)[: len(values)]


@pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")
@pytest.mark.parametrize(
    "shape", [Shape(width=4), Shape(width=4, groups=0)], ids=["grouped", "ungrouped"]
)
def test_patterns_flag(row, shape):
    random = shape.frame()
    flag = partial(po.flag, columns=shape.columns, by=shape.by)
    frames = {
        pattern: random.with_columns(
            pl.Series(name, arrange(random[name].to_numpy(), pattern)) for name in shape.columns
        )
        for pattern in FLAG_PATTERNS
    }
    row.race(
        partial(flag, random),
        variants={pattern: partial(flag, frame) for pattern, frame in frames.items()},
        read=lambda: read_frame(random),
        fewest=2,
    )
    for frame in frames.values():
        assert_same_flags(flag(frame, columns="x0"), flag(frame, columns="x0", backend="polars"))


def test_patterns_trim(row):
    X, y, _ = regression(size(5_000_000), 1)
    # The cut is selected among residuals, so they get the pattern, around a line that stays.
    line = X[:, 0] + 3
    responses = {pattern: line + arrange(y - line, pattern) for pattern in PATTERNS}
    fit = partial(po.trim_fit, X, trim=0.1, rounds=5)
    row.race(
        partial(fit, y),
        variants={pattern: partial(fit, response) for pattern, response in responses.items()},
        read=lambda: read_arrays(X, y),
    )
    for response in responses.values():
        assert_same_line(fit(response), trim_in_numpy(X, response, 0.1, 5))
