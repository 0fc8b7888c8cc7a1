"""Long listings are sorted and hinted in their own way, and equal the native plan's."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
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
