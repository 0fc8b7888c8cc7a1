"""Values against limits, read as they are stored."""

import sys

import numpy as np
import polars as pl
import pytest

from polars_outliers.kernels.quantiles.masks import OutlierBits, totals
from polars_outliers.kernels.sources.grouping import Groups
from tests.kernels.patterns import COMPILED, PATTERNS, SEEDS, draw

LARGEST = sys.float_info.max


def flags_of(found):
    bits = np.unpackbits(found.bits().view(np.uint8), axis=1, bitorder="little")
    return [pl.Series(each[: found.height] == 1) for each in bits]


def check(column, codes, groups, rng):
    values = column.to_physical().cast(pl.Float64).to_numpy()
    if column.dtype.is_decimal():
        values = column.cast(pl.Float64).to_numpy()
    # Limits on values, tied or not, crossed or not, and at the ends of the number line.
    some = [*rng.choice(values, 12), 0, -0.0, LARGEST, -LARGEST]
    lower, upper = np.sort(rng.choice(some, (2, 2, groups)), axis=0)
    lower[:, 1:2], upper[:, 2:3], upper[:, 3:4] = np.nan, np.inf, lower[:, 3:4] - 1
    found = OutlierBits([column, column], codes, lower, upper)
    flags, counts = flags_of(found), found.counts()
    for i in range(2):
        below = values < lower[i, codes]
        above = (values > upper[i, codes]) & ~below
        assert flags[i].equals(pl.Series(below | above))
        np.testing.assert_array_equal(found.rows()[i], np.flatnonzero(below | above))
        for counted, kind in zip(counts, (below, above, np.isnan(values)), strict=True):
            assert counted[i].tolist() == np.bincount(codes, kind, groups).tolist()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("groups", [1, 20])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_every_pattern(pattern, groups, seed):
    values, codes = draw(pattern, seed, 5000 + seed if COMPILED else 300, groups)
    check(pl.Series(values), codes, groups, np.random.default_rng(seed))


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Date, pl.UInt8])
@pytest.mark.parametrize("start", [0, 1, 7, 8, 21])
def test_nulls_in_a_slice(dtype, start):
    rng = np.random.default_rng(start)
    whole = pl.Series(rng.integers(0, 99, 200)).set(pl.Series(rng.random(200) < 0.3), None)
    for size in (1, 15, 16, 17, 64, 131, 200 - start):
        codes = rng.integers(0, 5, size, np.uint32)
        check(whole.cast(dtype).slice(start, size), codes, 5, rng)


@pytest.mark.skipif(not COMPILED, reason="takes many rows")
@pytest.mark.parametrize(
    "dtype", [pl.Float64, pl.Float32, pl.Int32, pl.Decimal(18, 2), pl.Date, pl.Duration("ms")]
)
def test_long_columns_in_chunks_with_nulls(dtype):
    values, codes = draw("random", 0, 600_000, 7)
    column = pl.Series((values * 10).astype(np.int32)).scatter([5, 300_000], None).cast(dtype)
    for own in (column, column.fill_null(strategy="forward")):
        for rows in (100_001, 5000):
            chunks = [own[start : start + rows] for start in range(0, len(own), rows)]
            check(pl.concat(chunks, rechunk=False), codes, 7, np.random.default_rng(0))


def test_no_rows():
    found = OutlierBits(
        [pl.Series([], dtype=pl.Float64)], np.empty(0, np.uint32), *np.empty((2, 1, 0))
    )
    assert flags_of(found)[0].equals(pl.Series([], dtype=pl.Boolean), check_dtypes=True)
    assert found.counts().below.shape == (1, 0)


def test_totals_leave_out_what_is_not_finite():
    column = pl.Series([1, 0, 2, None, np.inf, np.nan, -4], dtype=pl.Float64)
    sums, parts = totals(column, np.array([0, 0, 0, 0, 1, 1, 1], np.uint32), 3)
    assert (sums.tolist(), parts.tolist()) == ([3, -4, 0], [2, 1, 0])
    sums, parts = totals(column, np.empty(0, np.uint32), 1)
    assert (sums.tolist(), parts.tolist()) == ([-1], [3])


@pytest.mark.skipif(not COMPILED, reason="takes many rows")
def test_more_groups_than_the_cache_holds():
    rng, groups = np.random.default_rng(0), 40_000
    codes, values = rng.integers(0, groups, 600_003, np.uint32), rng.normal(size=600_003)
    found, out = Groups.of_codes(codes, groups), np.empty(len(values))
    found.arrange(pl.Series(values), out)
    np.testing.assert_array_equal(out, values[np.argsort(codes, kind="stable")])
    upper = rng.random((1, groups))
    [flags] = flags_of(OutlierBits([values], codes, -upper, upper))
    np.testing.assert_array_equal(flags, abs(values) > upper[0, codes])
