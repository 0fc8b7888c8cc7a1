"""Least trimmed squares, on arrays: against exhaustive search, R, and planted faults."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polars_outliers as po
from tests import naive
from tests.core.support import beta, each, noisy_line

SETS = ["starsCYG", "stackloss", "hbk", "telef", "wood", "delivery", "heart", "condroz"]
SETS += ["NOxEmissions"]


def reference(shared, name):
    case = json.loads((shared / "lts/expected.json").read_text())["datasets"][name]
    data = pl.read_csv(shared / "lts" / case["file"], infer_schema_length=None).cast(pl.Float64)
    return data[case["predictors"]].to_numpy(), data[case["response"]].to_numpy(), case["fits"]


def rows(mask):
    return np.flatnonzero(mask).tolist()


@each("name", SETS)
def test_the_twin_reweights_as_r_does(shared, name):
    X, y, fits = reference(shared, name)
    for r in fits.values():
        raw = r["raw_coefficients"], r["h"], r["alpha"]
        twin = naive.reweight(naive.design(X), y, *raw, like_r=True)
        assert (twin.raw_scale, twin.scale) == pytest.approx((r["raw_scale"], r["scale"]))
        assert rows(~twin.kept) == r["raw_weight_zero_rows"]


@each("name", SETS)
def test_the_search_finds_what_r_finds(shared, name):
    X, y, fits = reference(shared, name)
    r = fits["0.5"]
    assert naive.lts_rows(len(y), X.shape[1] + 1, 0.5) == r["h"]
    for seed in range(10):
        line = po.robust_fit(X, y, trim=0.5, cutoff=2.2414, seed=seed, spread="constant")
        # Two-sided, since a smaller h than R's would show as a smaller objective.
        within = 0.005 if name == "hbk" else 0.001
        assert line.objective == pytest.approx(r["best_known_objective"], rel=within), seed
        if line.objective == pytest.approx(r["raw_objective"], rel=1e-10):
            assert rows(~line.kept) == r["raw_weight_zero_rows"]
            assert_allclose(beta(line), r["coefficients"], 1e-8)
            twin = naive.reweight(naive.design(X), y, r["raw_coefficients"], r["h"], 0.5)
            assert line.scale == pytest.approx(twin.scale)
            assert line.scale <= r["scale"] * (1 + 1e-9)
            assert set(r["lts_wt_zero_rows"]) <= set(rows(line.outliers))


@pytest.mark.parametrize("seed", range(30))
def test_tiny_inputs_against_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    X, y = noisy_line(seed, int(rng.integers(10, 15)), 1 + seed % 3, bad=0.2)
    X[0] += 10 * (seed % 2)
    trim = [0.5, 0.25][seed // 15]
    line, twin = po.robust_fit(X, y, trim=trim, seed=seed), naive.robust_fit(X, y, trim)
    assert line.objective == pytest.approx(twin.objective)
    assert_array_equal(line.kept, twin.kept)
    assert_allclose(beta(line), twin.beta, 1e-8)
    assert line.scale == pytest.approx(twin.scale)
    if line.status == "ok":
        assert_array_equal(line.outliers, twin.outliers)


def test_the_giant_stars(shared):
    line = po.robust_fit(*reference(shared, "starsCYG")[:2])
    assert rows(abs(line.residuals) > 6 * line.scale) == [10, 19, 29, 33]
    # Row 6 lies 3.16 scales out, by R's line and scale too.
    assert rows(line.outliers) == [6, 10, 19, 29, 33]


def test_bad_leverage_is_flagged_and_good_leverage_is_not(shared):
    assert rows(po.robust_fit(*reference(shared, "hbk")[:2]).outliers) == list(range(10))


def test_the_long_tail_of_the_soil_samples_stays(shared):
    X, y, _ = reference(shared, "condroz")
    textbook = po.robust_fit(X, y, spread="constant")
    scores = textbook.residuals / textbook.scale
    assert textbook.outliers.sum() == 28
    assert rows(po.robust_fit(X, y).outliers) == rows((scores > 6) | (scores < -3))


@each("name", [name for name in SETS if name != "condroz"])
def test_the_published_sets_keep_a_constant_margin(shared, name):
    X, y, _ = reference(shared, name)
    line = po.robust_fit(X, y)
    assert line.status == "ok"
    assert_array_equal(line.outliers, po.robust_fit(X, y, spread="constant").outliers)


def test_as_many_bad_rows_as_the_fit_withstands_are_flagged(shared):
    assert rows(po.robust_fit(*reference(shared, "telef")[:2]).outliers) == list(range(14, 20))


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9, 1e-100, 1e100])
def test_an_exact_line_with_one_bad_row(unit):
    y = 0.1 * np.arange(10) + 0.3
    y[-1] = 40
    line = po.robust_fit(np.arange(10), y * unit)
    assert_allclose(beta(line), [0.3 * unit, 0.1 * unit])
    assert (rows(line.outliers), line.status, line.scale) == ([9], "ok", 0)


def test_two_rows_with_leverage():
    line = po.robust_fit([*range(1, 9), 50, 51], [*range(3, 19, 2), 0, 0])
    assert_allclose(beta(line), [1, 2])
    assert rows(line.outliers) == [8, 9]


@pytest.mark.parametrize("n", [200, 5000, 200_000])
@pytest.mark.parametrize("seed", range(3))
def test_a_rare_dummy_keeps_its_coefficient(n, seed):
    x = np.arange(n)
    dummy = np.isin(x, [20, 100, 180])
    line = po.robust_fit(np.c_[x, dummy], 1 + 2 * x + 30 * dummy + 500 * (x == 7), seed=seed)
    assert_allclose(beta(line), [1, 2, 30], 1e-7)
    assert rows(line.outliers) == [7]


@pytest.mark.parametrize(("n", "p"), [(100, 1), (400, 3), (5000, 8), (160_000, 2)])
@pytest.mark.parametrize(("share", "trim"), [(0.2, 0.25), (0.4, 0.5)])
@pytest.mark.parametrize("fault", ["shifted", "far_out", "first", "last"])
def test_the_true_line_is_recovered(n, p, share, trim, fault):
    X, y = noisy_line(6, n, p, bad=0)
    bad = np.random.default_rng(6).permutation(n) < share * n
    if fault in ("first", "last"):
        order = np.argsort(X[:, 0])
        X, y, bad = X[order], y[order], np.sort(bad)[:: 1 if fault == "last" else -1]
    if fault == "far_out":
        X[bad] = 30 + X[bad] / 10
    else:
        y[bad] += 50
    line = po.robust_fit(X, y, trim=trim)
    assert_allclose(beta(line), np.arange(1, p + 2), atol=10 / np.sqrt(n))
    assert line.outliers[bad].all()
    assert line.outliers[~bad].mean() < 0.02


@pytest.mark.parametrize(("size", "most"), [(20, 0.02), (100, 0.006)])
@pytest.mark.parametrize("p", [1, 2, 3])
def test_clean_data_loses_few_rows(size, most, p):
    X, y = noisy_line(7, 40_000, p, bad=0)
    frame = pl.DataFrame(X).with_columns(y=y, g=np.arange(len(y)) // size)
    summary = po.summary(frame, "y", by="g", rule=po.RobustFit(on=frame.columns[:p]))
    assert 0 < (summary["below"] + summary["above"]).sum() <= most * len(y)
    assert (summary["status"] == "ok").mean() > 0.98


@pytest.mark.parametrize("huge", [1e18, -1e300])
@pytest.mark.parametrize("n", [50, 160_000])
def test_huge_values_do_no_harm(huge, n):
    X, y = noisy_line(8, n, 2, bad=0)
    X[0, 1] = y[1] = huge
    line = po.robust_fit(X, y)
    assert_allclose(beta(line), [1, 2, 3], atol=5 / np.sqrt(n))
    assert line.outliers[:2].all()
    assert line.outliers[2:].mean() < 0.03
