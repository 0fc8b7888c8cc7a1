"""The level rules against SciPy and feature-engine."""

import numpy as np
import polars as pl
import pytest
from feature_engine.outliers import Winsorizer
from numpy.testing import assert_allclose
from scipy import stats

import polars_outliers as po

X = np.random.default_rng(0).standard_t(2, 1000)
FRAME = pl.DataFrame({"x": X})


def test_scipy(run):
    scores = {
        po.ZScore(): stats.zscore(X, ddof=1),
        po.MAD(): (X - np.median(X)) / stats.median_abs_deviation(X, scale=1 / 1.4826),
    }
    for rule, z in scores.items():
        found = run(po.outliers, FRAME, rule=rule).sort("row")
        assert found["row"].to_list() == np.flatnonzero(abs(z) > 3).tolist()
        assert_allclose(found["score"], (z - 3 * np.sign(z))[abs(z) > 3])
    assert run.fences(FRAME, rule=po.Percentile()) == [
        pytest.approx(("ok", *stats.scoreatpercentile(X, [1, 99])))
    ]


@pytest.mark.parametrize(
    ("rule", "method", "fold", "within"),
    [
        (po.IQR(), "iqr", 1.5, 1e-12),
        (po.Percentile(), "quantiles", 0.01, 1e-12),
        (po.MAD(), "mad", 3, 1e-5),  # It divides by 0.67449.
        (po.ZScore(), "gaussian", 3 * np.sqrt(1000 / 999), 1e-12),  # It divides by n.
    ],
)
def test_feature_engine(run_both, rule, method, fold, within):
    theirs = Winsorizer(method, tail="both", fold=fold).fit_transform(FRAME.to_pandas())
    assert_allclose(
        run_both(po.clean, FRAME, "x", rule=rule, action="cap")["x"], theirs["x"], within
    )
