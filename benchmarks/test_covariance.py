"""The minimum covariance determinant, and the ESD test."""

import subprocess
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.covariance import MinCovDet

import polars_outliers as po
from benchmarks.data import Shape, correlated, read_arrays, size
from benchmarks.row import wanted
from benchmarks.setting import robustbase_version
from tests.rules.covariance import naive


@pytest.fixture
def in_r(scratch):
    """Run covMcd on equal groups. Gives the seconds, each objective, and each row's flag."""
    if tuple(map(int, (robustbase_version() or "0").split("."))) < (0, 99):
        pytest.skip("R's robustbase 0.99 is not installed")

    def run(X, groups=1):
        X.tofile(scratch / "rows")
        script = Path(__file__).parent / "peers" / "mcd.R"
        command = ["Rscript", script, scratch, *map(str, (*X.shape, groups))]
        seconds = float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        flags = np.fromfile(scratch / "squares") > naive.limit(X.shape[1])
        return seconds, np.fromfile(scratch / "objectives"), flags

    return run


@pytest.mark.parametrize("columns", [5, 30])
def test_mcd_r(row, in_r, columns):
    X, _ = correlated(size(100_000, toy=1000), columns)
    ours = row.race(partial(po.robust_cov, X), read=partial(read_arrays, X))
    row.seconds["covMcd"], [objective], flags = in_r(X)
    # Both searches are random, and end in minima that differ by a few rows.
    assert ours.objective < objective + 20 / len(X)
    assert np.mean(ours.outliers != flags) < 0.003


def test_mcd_sklearn(row):
    X, _ = correlated(size(100_000, toy=600), 5)
    ours = row.race(partial(po.robust_cov, X))
    if wanted("MinCovDet"):
        start = time.perf_counter()
        theirs = MinCovDet(support_fraction=0.75, random_state=0).fit(X)
        row.seconds["MinCovDet"] = time.perf_counter() - start
        assert np.mean(ours.outliers != (theirs.dist_ > naive.limit(5))) < 0.005


@pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")
@pytest.mark.parametrize("groups", [100, 1000])
def test_mcd_r_groups(row, in_r, groups):
    groups = size(groups, toy=10)
    X, _ = correlated(100 * groups, 3)
    frame = pl.DataFrame(X).with_columns(key=pl.int_range(pl.len()) // 100)
    found = row.race(partial(po.outliers, frame, by="key", rule=po.MCD()))
    row.seconds["covMcd"], objectives, flags = in_r(X, groups)
    # By chance, a few groups this small look heavy-tailed, and are left unjudged.
    judged = (po.fences(frame, by="key", rule=po.MCD())["status"][::3] == "ok").to_numpy()
    differing = np.isin(np.arange(len(X)), found["row"]) != flags
    assert judged.mean() >= 0.97
    assert differing.reshape(groups, -1)[judged].mean() < 0.003
    ours = [po.robust_cov(part).objective for part in np.split(X, groups)[:100]]
    assert np.mean(ours < objectives[:100] + 1e-9) >= 0.9


def test_mcd_large(row):
    X, bad = correlated(size(10_000_000), 8)
    fit = row.race(partial(po.robust_cov, X), read=partial(read_arrays, X), fewest=2)
    assert fit.outliers[bad].all()
    assert fit.outliers[~bad].mean() < 0.006


@pytest.mark.parametrize("each", [10, 100, 1000])
def test_esd(row, each):
    frame = Shape(rows=2_000_000, width=4, groups=0).frame()
    keys = np.random.default_rng(0).permutation(frame.height) // each
    flag = partial(po.flag, frame.with_columns(key=keys), by="key")
    flagged = row.race(
        partial(flag, rule=po.ESD()), {"ZScore": partial(flag, rule=po.ZScore(min_rows=3))}
    )
    for key in range(min(20, keys.max() + 1)):
        own = flagged.filter(key=key)
        assert np.array_equal(own["x0_outlier"], naive.esd(own["x0"].to_numpy()))


def test_esd_growth(row):
    frame = Shape(rows=5_000_000, width=1, groups=0, noise="wild").frame()
    flag, tenth = partial(po.flag, rule=po.ESD()), frame.head(frame.height // 10)
    flagged = row.race(partial(flag, frame), variants={"a tenth of the rows": partial(flag, tenth)})
    assert flagged.filter(pl.col("x0").abs() > 30)["x0_outlier"].all()
