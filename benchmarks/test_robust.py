from functools import partial

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import HuberRegressor, RANSACRegressor

import polars_outliers as po
from benchmarks.data import read_arrays, read_frame, regression, size
from benchmarks.peers.lines import line_of, lts_in_r
from benchmarks.setting import robustbase_version

BAD = 0.2


@pytest.fixture
def lts(scratch):
    if not robustbase_version():
        pytest.skip("R's robustbase is not installed")
    return partial(lts_in_r, folder=scratch)


def test_robust_sklearn(row):
    X, y, coef = regression(size(1_000_000), 8, BAD)

    def error(line):
        return float(np.linalg.norm(line - [*coef, 3]))

    def peer(name, fit):
        return lambda: row.note({f"{name} error": error(line_of(fit()))})

    fits = {
        "RANSACRegressor": lambda: RANSACRegressor(random_state=0).fit(X, y).estimator_,
        "HuberRegressor": lambda: HuberRegressor().fit(X, y),
    }
    ours = row.race(
        lambda: po.robust_fit(X, y),
        {name: peer(name, fit) for name, fit in fits.items()},
        read=lambda: read_arrays(X, y),
    )
    row.note({"our error": error(np.append(ours.coef, ours.intercept))})
    # Nine coefficients of clean data are off by about 3 / sqrt(n) together.
    assert row.notes["our error"] < 10 / np.sqrt(len(y))


def test_robust_r(row, lts):
    X, y, _ = regression(size(100_000, toy=1000), 8, BAD)
    ours = row.race(lambda: po.robust_fit(X, y), read=lambda: read_arrays(X, y))
    row.seconds["ltsReg"], (theirs,) = lts(X, y, [len(y)])
    # The searches are random, so the lines agree to a standard error and not to the digit.
    line = np.append(ours.coef, ours.intercept)
    np.testing.assert_allclose(line, theirs, atol=1 / np.sqrt(len(y)))


def even(groups, rows):
    return np.full(size(groups, toy=3), rows)


# Each gives the groups' sizes, and the number of predictors.
GROUPED = {
    "small": lambda: (even(2000, 100), 2),
    "5_predictors": lambda: (even(200, 100), 5),
    "20_predictors": lambda: (even(20, 400), 20),
    "uneven": lambda: (30 + size(50_000, toy=500) // np.arange(1, size(300, toy=5) + 1), 2),
}


@pytest.mark.parametrize("shape", GROUPED)
def test_robust_r_groups(row, lts, shape):
    sizes, predictors = GROUPED[shape]()
    X, y, _ = regression(sizes.sum(), predictors, bad=0.1)
    keys = np.repeat(np.arange(len(sizes)), sizes)
    y += keys % 7
    frame = pl.DataFrame(X).with_columns(key=keys, y=y).sample(fraction=1, shuffle=True, seed=0)
    rule = po.RobustFit(on=frame.columns[:predictors])
    ours = row.race(
        lambda: po.fences(frame, "y", by="key", rule=rule), read=lambda: read_frame(frame)
    )
    row.seconds["ltsReg"], theirs = lts(X, y, sizes)
    lines = ours.sort("key")["coef", "intercept"].unnest("coef").to_numpy()
    # The searches are random, so most lines agree to a standard error and not to the digit.
    assert np.mean(np.abs(lines - theirs).max(axis=1) < 1 / np.sqrt(sizes)) >= 0.8
