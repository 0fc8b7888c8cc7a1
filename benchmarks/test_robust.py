from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import HuberRegressor, RANSACRegressor

import polars_outliers as po
from benchmarks.data import grouped_regression, read_arrays, read_frame, regression, size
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
    row.seconds["ltsReg"], (theirs,) = lts(X, y, groups=1)
    # The searches are random, so the lines agree to a standard error and not to the digit.
    line = np.append(ours.coef, ours.intercept)
    np.testing.assert_allclose(line, theirs, atol=1 / np.sqrt(len(y)))


def test_robust_r_groups(row, lts):
    groups = size(2000, toy=10)
    frame = grouped_regression(groups, 100, bad=0.1)
    rule = po.RobustFit(on=["a", "b"])
    ours = row.race(
        lambda: po.fences(frame, "y", by="key", rule=rule), read=lambda: read_frame(frame)
    )
    rows = frame.sort("key", maintain_order=True)
    row.seconds["ltsReg"], theirs = lts(rows["a", "b"].to_numpy(), rows["y"].to_numpy(), groups)
    lines = ours["coef", "intercept"].unnest("coef").to_numpy()
    # A standard error is 0.1 here.
    assert np.mean(np.abs(lines - theirs).max(axis=1) < 0.1) >= 0.9
