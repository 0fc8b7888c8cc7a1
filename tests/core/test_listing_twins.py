"""Long listings are sorted and hinted in their own way, and equal the native plan's."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from polars_outliers.engine.judging import judge
from polars_outliers.engine.views import listing
from tests.core.support import INF, each


@each("dtype", [pl.Float64, pl.Float32, pl.Int32])
@pytest.mark.parametrize("seed", range(2))
def test_many_findings(dtype, seed):
    rng, n = np.random.default_rng(seed), 60_000
    values = rng.standard_t(1, (3, n)) * 10
    values[1] = np.round(values[1])
    values[2] = np.where(rng.random(n) < 0.2, 500 + rng.integers(0, 9, n) * 2.0**-43, values[2])
    values[:, rng.choice(n, 40)] = rng.choice([9999, -999, 999.9, INF, -INF], 40)
    frame = pl.DataFrame({"g": rng.integers(0, 7, n), **dict(zip("xyz", values, strict=True))})
    total = pl.DataFrame({"g": 9, **{name: [*range(1, 21), 210] for name in "xyz"}})
    frame = pl.concat([frame, total], how="vertical_relaxed").cast(
        dict.fromkeys("xyz", dtype), strict=False
    )
    twin = po.outliers(frame.lazy(), by="g", backend="polars").collect()
    assert twin.height > 20_000
    assert {"total", "placeholder"} <= set(twin["hint"])
    model = po.fit(frame, by="g")
    for ours in (
        po.outliers(frame, by="g", backend="numba"),
        model.outliers(frame.lazy()).collect(),
    ):
        assert_frame_equal(ours, twin, check_exact=True)
    batches = (judge(rows, model.parameters) for rows in frame.iter_slices(7001))
    assert_frame_equal(listing.outliers(batches, ()), twin, check_exact=True)


@each("rule", [po.IQR(), [po.IQR(), po.TrimFit("t", 0.1)]])
@each("groups", [3, 30_000])
def test_many_findings_with_labels_and_mixed_types(rule, groups):
    rng, n = np.random.default_rng(0), 150_000
    x, y = (rng.standard_t(1, (2, n)) * 1000).astype(np.int64)
    frame = pl.DataFrame({"g": rng.integers(0, groups, n), "t": rng.random(n), "x": x, "y": y})
    frame = frame.cast({"g": pl.String, "y": pl.Duration("ms")})
    model = po.fit(frame, ["x", "y"], by="g", rule=rule)
    twin = model.outliers(frame.lazy(), label="t", backend="polars").collect()
    assert twin.height > 20_000
    batches = (judge(rows, model.parameters) for rows in frame.iter_slices(70_000))
    assert_frame_equal(listing.outliers(batches, ("t",)), twin)


def test_many_findings_without_a_hint():
    frame = pl.DataFrame({"x": np.random.default_rng(0).standard_t(2, 300_000)})
    twin = po.outliers(frame.lazy(), backend="polars").collect()
    assert twin["hint"].null_count() == twin.height > 20_000
    assert_frame_equal(po.outliers(frame, backend="numba"), twin, check_exact=True)
