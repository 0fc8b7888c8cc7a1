"""Calls from Python into machine code, which checks and unpacks its own arguments."""

import math
import pickle
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest

from polars_outliers.kernels.jit import kernel


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    """The cache doesn't notice edits to this file."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))


class Scaled(NamedTuple):
    values: np.ndarray
    factor: float


@kernel
def corner(scaled, row):
    return scaled.values[row, 1] * scaled.factor, len(scaled.values), row > 0


def test_each_type_gets_its_own_code():
    table = np.arange(12.0).reshape(3, 4)
    tables = [
        table,
        table.T,
        table[::-1, ::2],
        table.astype(np.int32),
        np.broadcast_to(7.0, (3, 3)),
    ]
    calls = [(Scaled(each, 0.5), 2) for each in tables] + [(Scaled(table, 3), np.uint8(0))]
    for scaled, row in calls * 2:
        expected = scaled.values[row, 1] * scaled.factor, len(scaled.values), row > 0
        assert corner(scaled, row) == expected
    # An equal dtype that is another object, and an array that is in both orders.
    assert corner(Scaled(pickle.loads(pickle.dumps(table)), 1.0), 1) == (5, 3, True)
    assert corner(Scaled(table[:1], 1.0), 0) == (1, 1, False)
    assert len(corner.variants) == len(calls)


def test_a_call_keeps_no_references():
    scaled = Scaled(np.ones((2, 2)), 1.5)
    corner(scaled, 0)
    before = list(map(sys.getrefcount, (scaled, *scaled)))
    results = [corner(scaled, 1) for _ in range(100)]
    assert list(map(sys.getrefcount, (scaled, *scaled))) == before
    assert sys.getrefcount(results.pop()) == sys.getrefcount((results, None))


def test_failures_are_raised():
    @kernel
    def total(step):
        return len(range(0, 10, step))

    assert total(2) == 5
    with pytest.raises(OverflowError):
        total(2**70)
    with pytest.raises(RuntimeError, match="total failed"):
        total(0)
    # A program's own use of numba is not disturbed.
    with pytest.raises(ValueError, match="must not be zero"):
        numba.njit(lambda step: len(range(0, 10, step)))(0)
    with pytest.raises(RuntimeError, match="total failed"):
        total(0)


def test_the_c_library_is_pythons():
    @kernel
    def apply(values, out):
        for i in range(len(values)):
            out[i] = np.nextafter(np.log(values[i]), 0.0)

    values, out = np.random.default_rng(0).lognormal(size=(2, 2000))
    assert apply(values, out) is None
    assert out.tolist() == [math.nextafter(math.log(value), 0) for value in values]


def test_code_that_needs_numba_is_refused():
    @kernel
    def flatten(table):
        return table.reshape(4)[0]

    with pytest.raises(TypeError, match="can't run without numba"):
        flatten(np.ones((2, 2)))


def test_kernels_are_pickled_by_name():
    assert pickle.loads(pickle.dumps(corner)) is corner
