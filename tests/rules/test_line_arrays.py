"""What `trim_fit` and `robust_fit` share: the arrays they take, and the LineFit they give."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polars_outliers as po
from tests import naive
from tests.core.support import INF, NAN, beta, noisy_line


@pytest.fixture(params=["trim_fit", "robust_fit"])
def fit(request):
    return getattr(po, request.param)


def mapped(array, folder):
    np.save(folder / f"{array.ndim}.npy", array)
    return np.load(folder / f"{array.ndim}.npy", mmap_mode="r")


LAYOUTS = {
    "fortran": lambda a, _: np.asfortranarray(a),
    "strided": lambda a, _: np.repeat(a, 2, axis=0)[::2],
    "backwards": lambda a, _: a[::-1].copy()[::-1],
    "int16": lambda a, _: a.astype(np.int16),
    "float32": lambda a, _: a.astype(np.float32),
    "big_endian": lambda a, _: a.astype(">f8"),
    "lists": lambda a, _: a.tolist(),
    "polars": lambda a, _: pl.DataFrame(a) if a.ndim == 2 else pl.Series(a),
    "mapped": mapped,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_fit(fit, layout, tmp_path):
    X, y = (np.round(100 * a) for a in noisy_line(0, 300, 3))
    given = [LAYOUTS[layout](a, tmp_path) for a in (X, y)]
    line, expected = fit(*given), fit(X.copy(), y.copy())
    assert_allclose(beta(line), beta(expected), 1e-12)
    assert_array_equal(line.outliers, expected.outliers)
    assert_array_equal(given[0], X)
    assert_array_equal(given[1], y)


@pytest.mark.parametrize("n", [200, 160_000])
def test_rows_with_gaps_are_left_out_and_keep_their_place(fit, n):
    X, y = noisy_line(1, n, 2)
    X[0, 1], X[5, 0], y[[6, 7, 9]] = NAN, INF, (NAN, INF, -INF)
    usable = np.isfinite(X.sum(axis=1) + y)
    line, expected = fit(X, y), fit(X[usable], y[usable])
    # A large robust search draws its sample by position, so gaps may change a few rows.
    rows = n // 10_000 if fit is po.robust_fit else 0
    assert_allclose(beta(line), beta(expected), 1e-9 + rows / n)
    assert (line.outliers[usable] != expected.outliers).sum() <= rows
    assert (line.kept[usable] != expected.kept).sum() <= rows
    assert not line.kept[~usable].any()
    assert line.outliers[~usable].tolist() == [False, False, False, True, True]
    assert np.isnan(line.residuals[[0, 6]]).all()


def test_masked_values_are_missing(fit):
    X, y = noisy_line(1, 200)
    hidden = np.arange(200) < 90
    line = fit(X, np.ma.array(np.where(hidden, -9999, y), mask=hidden))
    assert_allclose(beta(line), beta(fit(X[~hidden], y[~hidden])))


@pytest.mark.parametrize("intercept", [True, False])
def test_the_parts_of_a_line_fit_agree(fit, intercept):
    X, y = noisy_line(2, 300, 2)
    line = fit(X, y, intercept=intercept)
    assert isinstance(line, po.LineFit)
    refit = naive.least_squares(naive.design(X, intercept)[line.kept], y[line.kept])
    assert_allclose(beta(line), refit if intercept else [0, *refit])
    assert_allclose(line.predict(X), X @ line.coef + line.intercept)
    assert_allclose(line.residuals, y - line.predict(X), atol=1e-12)
    assert line.r_squared(X, y) == pytest.approx(1 - np.mean(line.residuals**2) / y.var())
    plain = naive.least_squares(naive.design(X, intercept), y)
    assert_allclose(beta(line.history[0])[-len(plain) :], plain)
    assert_allclose(beta(line.history[-1]), beta(line))


@pytest.mark.parametrize("trim", [0, 0.1, 0.5])
def test_the_scale_is_consistent_at_the_normal(fit, trim):
    X, y = noisy_line(3, 50_000, bad=0)
    assert fit(X[:, 0], 7 * y, trim=trim).scale == pytest.approx(7, rel=0.02)


@pytest.mark.parametrize("start", [1_800_000_000, 1_800_000_000_000, 10**15])
def test_a_predictor_far_from_zero(fit, start):
    i = np.arange(10)
    line = fit(start + i, 2 * i + 5)
    assert line.coef[0] == pytest.approx(2, rel=1e-12)
    assert not line.outliers.any()
    assert_allclose(line.predict(start + i), 2 * i + 5)


def test_units_and_offsets_do_not_change_the_verdict(fit):
    X, y = noisy_line(4, 500, 3)
    moved = fit(X * [1e-12, 1, -1e12] + [0, 1e6, 0], (y + 1e6) * 1e-20)
    assert_array_equal(moved.outliers, fit(X, y).outliers)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("n", "p"), [(12, 1), (60, 3), (3000, 8), (160_000, 2)])
def test_rounding_error_on_an_exact_line_is_no_outlier(fit, dtype, n, p):
    rng = np.random.default_rng(5)
    for _ in range(1 if n > 1000 else 50):
        X = rng.lognormal(0, 2, (n, p)) * 10.0 ** rng.integers(-2, 3, p)
        y = X @ rng.normal(size=p) + rng.normal()
        assert not fit(X.astype(dtype), y.astype(dtype)).outliers.any()


def test_a_flat_exact_fit_flags_nothing(fit):
    line = fit(np.arange(40), np.where(np.arange(40) == 20, 9.0, 0.1))
    assert (line.status, line.outliers.any()) == ("zero_spread", False)
