from functools import partial

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from benchmarks.data import Shape, read_frame, size
from benchmarks.peers.fences import PEERS, assert_same_flags
from benchmarks.row import wanted
from benchmarks.table import NATIVE

SHAPES = {
    "100_groups": Shape(),
    "no_groups": Shape(groups=0),
    "10k_groups": Shape(groups=10_000),
    "500k_groups": Shape(groups=500_000),
    "text_keys": Shape(keys="text"),
    "two_keys": Shape(keys="two"),
    "zipf": Shape(groups=10_000, keys="zipf"),
    "nulls": Shape(nulls=0.1),
    "integers": Shape(integers=True),
    "wide": Shape(rows=200_000, width=500),
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_flag(row, shape):
    frame, columns, by = shape.frame(), shape.columns, shape.by

    def native(engine):
        return po.flag(frame.lazy(), columns, by=by, backend="polars").collect(engine=engine)

    row.race(
        lambda: po.flag(frame, columns, by=by),
        {name: prepare(frame, columns, by) for name, prepare in PEERS.items() if wanted(name)},
        same=assert_same_flags,
        read=lambda: read_frame(frame),
        variants={name: partial(native, engine) for engine, name in NATIVE.items()},
        fewest=29 if shape in (SHAPES["100_groups"], SHAPES["10k_groups"]) else 9,
    )


@pytest.mark.parametrize("by", [[], ["key"]], ids=["ungrouped", "grouped"])
def test_peers_treat_missing_and_infinite_values_as_we_do(by):
    values = [10, 11, 12, 13, 17, None, np.nan, np.nan, np.inf, np.inf, -np.inf]
    frame = pl.DataFrame({"key": 1, "x": pl.Series(values, dtype=pl.Float64)})
    for prepare in PEERS.values():
        assert_same_flags(po.flag(frame, "x", by=by), prepare(frame, ["x"], by)())


def test_medcouple(row):
    values = np.random.default_rng(0).lognormal(size=size(1_000_000))
    frame = pl.DataFrame({"x": values})
    fences = row.race(
        lambda: po.fences(frame, rule=po.AdjustedIQR()),
        {"one NumPy sort": lambda: np.sort(values), "one Polars sort": frame["x"].sort},
        read=lambda: read_frame(frame),
    )
    # By its definition, half of the pairs across the median are skewed by no more than it.
    skew = fences["medcouple"].item()
    below, above = np.split(np.sort(values) - np.median(values), 2)
    pairs = np.searchsorted(above, -below * (1 + skew) / (1 - skew)).sum()
    assert abs(pairs - len(below) * len(above) / 2) <= 2
