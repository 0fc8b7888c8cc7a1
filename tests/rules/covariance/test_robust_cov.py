import json

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from polars_outliers.kernels.covariance.ellipsoid import new_fits
from polars_outliers.kernels.covariance.groups import SmallGroups
from polars_outliers.kernels.trimming.factors import subset_sizes
from polars_outliers.kernels.trimming.steps import concentrate
from tests.rules.covariance import naive


def spoiled(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    X[: n // 10] += 8
    return X @ rng.normal(size=(p, p))


@pytest.mark.parametrize("index", range(12))
def test_the_results_of_robustbase(shared, index):
    case = json.loads((shared / "mcd" / "expected.json").read_text())["cases"][index]
    X = pl.read_csv(shared / "lts" / f"{case['data']}.csv")[case["columns"]].to_numpy()
    fit = po.robust_cov(X, trim=1 - case["alpha"])
    assert fit.objective <= case["logdet"] + 1e-9
    assert np.flatnonzero(fit.outliers).tolist() == case["flagged_9973"]
    assert fit.kept.sum() == case["n_kept_for_reweighting"]
    for ours, name in (fit.center, "center"), (fit.cov, "cov"), (fit.distances**2, "distance2"):
        assert ours == pytest.approx(np.array(case[name]), rel=1e-8)


@pytest.mark.parametrize(("n", "p", "trim"), [(10, 2, 0.5), (13, 3, 0.25), (12, 4, 0.3), (9, 2, 0)])
@pytest.mark.parametrize("seed", range(3))
def test_no_subset_has_a_smaller_determinant(n, p, trim, seed):
    X, h = spoiled(n, p, seed), subset_sizes(np.array(n), p, trim)
    assert po.robust_cov(X, trim=trim).objective == pytest.approx(naive.least_determinant(X, h))


@pytest.mark.parametrize(
    ("n", "trim"), [(15_000, 0.25), (50_000, 0.25), (30_000, 0.5), (30_000, 0)]
)
def test_many_rows_end_where_plain_steps_do(n, trim):
    X = spoiled(n, 3)
    X[::50, 1], X[7, 0] = np.nan, np.inf
    fit, complete = po.robust_cov(X, trim=trim), np.isfinite(X).all(axis=1)
    h = subset_sizes(complete.sum(), 3, trim)
    plain = naive.concentrate(X[complete], fit.center, fit.cov, h)
    assert fit.objective == pytest.approx(plain, abs=2e-4)
    assert fit.center == pytest.approx(X[fit.kept].mean(axis=0))
    assert fit.distances[complete] ** 2 == pytest.approx(
        naive.squares(X[complete], fit.center, fit.cov)
    )
    assert np.isnan(fit.distances[::50]).all()
    assert (fit.outliers[7], fit.outliers[::50].any(), fit.kept[~complete].any()) == (1, 0, 0)


@pytest.mark.parametrize("seed", range(4))
def test_no_swap_of_one_row_improves_the_subset(seed):
    X, h = spoiled(40, 6, seed) ** 3, np.array([23])
    rows = SmallGroups.of_rows(X.T.copy(), np.array([0, 40]))
    rows.chosen[:23], fits, only = True, new_fits(1, 6), np.array([0])
    rows.refit(fits, only)
    [objective] = concentrate(rows, fits, h, only).objective
    inside, outside = np.flatnonzero(rows.chosen), np.flatnonzero(~rows.chosen)
    assert objective == pytest.approx(naive.log_determinant(X[inside]))
    swapped = (X[[*np.delete(inside, i), j]] for i in range(23) for j in outside)
    assert min(map(naive.log_determinant, swapped)) > objective


@pytest.mark.parametrize("n", [200, 25_000])
def test_units_layout_and_huge_errors_change_nothing(n):
    X = spoiled(n, 3)
    fit, moved = po.robust_cov(X), np.asfortranarray(X * [1e-100, 1, 1e100] + [0, 1e6, 0])
    assert np.array_equal(po.robust_cov(moved).outliers, fit.outliers)
    X[0] = 1e308, -1e308, 1e200
    assert np.array_equal(po.robust_cov(X).outliers, fit.outliers)


@pytest.mark.parametrize("p", [2, 3, 5, 10])
@pytest.mark.parametrize("trim", [0.25, 0.5])
def test_the_fewest_rows_give_a_proper_covariance(p, trim):
    X = np.random.default_rng(p).normal(size=(2 * p + 1, p))
    assert np.linalg.eigvalsh(po.robust_cov(X, trim=trim).cov).min() > 0
    with pytest.raises(po.OutlierError, match="too few rows"):
        po.robust_cov(X[1:])


@pytest.mark.parametrize("n", [100, 25_000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_on_a_plane_are_singular(n, dtype):
    X = spoiled(n, 3) + 1000
    X[5:, 2] = X[5:, 0] + X[5:, 1]
    fit = po.robust_cov(X.astype(dtype))
    assert (fit.status, fit.objective, fit.outliers.any()) == ("singular", -np.inf, False)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.arange(9), {}, "2 to 50 columns together, not 1"),
        (np.ones((200, 51)), {}, "not 51"),
        (np.ones((0, 2)), {}, "too few rows"),
        (np.full((30_000, 2), np.nan), {}, "too few rows"),
        ([["a", "b"]], {}, "must hold"),
        (np.eye(9, 2), {"trim": 0.6}, "trim"),
        (np.eye(9, 2), {"cutoff": 0}, "cutoff"),
    ],
)
def test_misuse(X, options, message):
    with pytest.raises(po.OutlierError, match=message):
        po.robust_cov(X, **options)
