"""Fit, trim and refit, on arrays."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import polars_outliers as po
from tests import naive
from tests.core.support import beta, each, noisy_line

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{i}" for i in range(1, 6)]


def assert_like_twin(X, y, **options):
    line, twin = po.trim_fit(X, y, **options), naive.trim_fit(X, y, **options)
    skip = 0 if options.get("intercept", True) else 1
    assert_allclose(beta(line)[skip:], twin.beta, 1e-8, 1e-10)
    assert_allclose(line.residuals, twin.residuals, 1e-8, 1e-8)
    assert_array_equal(line.kept, twin.kept)
    assert_array_equal(line.outliers, twin.outliers)
    assert line.objective == pytest.approx(twin.objective)
    for found, expected in zip(line.history, twin.history, strict=False):
        assert_allclose(beta(found)[skip:], expected, 1e-8, 1e-10)


@pytest.mark.parametrize("seed", range(40))
def test_against_the_twin(seed):
    rng = np.random.default_rng(seed)
    X, y = noisy_line(seed, int(rng.choice([30, 67, 257, 1025, 5000])), int(rng.integers(1, 10)))
    options = {"trim": rng.choice([0, 0.07, 0.29, 0.5]), "rounds": [1, 3, None][seed % 3]}
    assert_like_twin(X + rng.integers(0, 3), y, intercept=bool(seed % 4), **options)


@pytest.mark.parametrize("p", [1, 3])
@pytest.mark.parametrize("order", ["random", "by_y", "by_x", "bad_every_64th"])
def test_large_inputs_against_the_twin(p, order):
    X, y = noisy_line(1, 200_003, p)
    rows = {"by_y": np.argsort(y), "by_x": np.argsort(X[:, 0])}.get(order, slice(None))
    if order == "bad_every_64th":
        y[::64] += 1000
    assert_like_twin(X[rows], y[rows], trim=0.15, rounds=4)


@pytest.mark.parametrize("n", [40, 200_000])
def test_the_earlier_row_is_kept_in_a_tie(n):
    X, y = noisy_line(2, 8)
    rows = np.random.default_rng(2).integers(0, 8, n)
    line = po.trim_fit(X[rows], y[rows], trim=0.2, rounds=1)
    assert_array_equal(
        line.kept, naive.closest(naive.trim_fit(X[rows], y[rows], 0).residuals, n * 4 // 5)
    )


def test_rows_that_all_tie_end_and_repeat():
    x = np.repeat(np.arange(4), 2)
    first, second = (po.trim_fit(x, x + np.tile([1, -1], 4), trim=0.25) for _ in range(2))
    assert (first.kept.sum(), first.converged) == (6, True)
    assert_array_equal(first.kept, second.kept)
    assert_array_equal(beta(first), beta(second))


def test_the_share_is_read_as_a_decimal():
    X, y = noisy_line(3, 100)
    trimmed = [(~po.trim_fit(X, y, trim=i / 100, rounds=1).kept).sum() for i in range(51)]
    assert trimmed == list(range(51))


def test_rounds_improve_the_fit_and_never_compound():
    X, y = noisy_line(4, 500, 2, bad=0.2)
    line = po.trim_fit(X, y, trim=0.3)
    sums = [naive.objective(y - naive.design(X) @ beta(step), 350) for step in line.history]
    assert (line.converged, line.kept.sum(), len(line.history)) == (True, 350, line.rounds + 1)
    assert sums == sorted(sums, reverse=True)
    once = po.trim_fit(X, y, trim=0.3, rounds=1)
    assert (once.rounds, once.converged, len(once.history)) == (1, False, 2)
    assert (line.kept & ~once.kept).any()


@pytest.mark.parametrize("n", [100, 200_000])
@pytest.mark.parametrize("huge", [1e15, 1e18, -1e100, 1e150])
@pytest.mark.parametrize("row", [0, 50])
def test_a_huge_response_does_no_harm_once_trimmed(n, huge, row):
    X, y = noisy_line(5, n, 2, bad=0)
    y[row] = huge
    line = po.trim_fit(X, y, trim=0.05)
    assert line.outliers[row]
    assert line.outliers.sum() == n // 20
    assert_allclose(
        beta(line), naive.least_squares(naive.design(X)[line.kept], y[line.kept]), 1e-11
    )
    assert_allclose(beta(line), [1, 2, 3], atol=0.4)


def correct_digits(found, certified):
    return -np.log10(max(np.max(abs(found / certified - 1)), 1e-15))


@each("name", NIST)
def test_accuracy_on_the_nist_sets(shared, name):
    case = json.loads((shared / "nist/expected.json").read_text())[name]
    data = pl.read_csv(shared / "nist" / case["file"], infer_schema=False).cast(pl.Float64)
    terms = [term.partition("^") for term in case["terms"] if term != "1"]
    X = np.column_stack([data[x].to_numpy() ** int(power or 1) for x, _, power in terms])
    y, certified = data["y"].to_numpy(), np.array(case["coefficients"])
    line = po.trim_fit(X, y, trim=0, intercept=case["intercept"])
    peer = naive.least_squares(naive.design(X, case["intercept"]), y)
    found = beta(line)[-len(certified) :]
    assert correct_digits(found, certified) >= correct_digits(peer, certified) - 1
    assert not line.outliers.any()


def test_net_worth_on_age(shared):
    data = pl.read_csv(shared / "published/ages_net_worths.csv").with_row_index()
    expected = json.loads((shared / "published/expected.json").read_text())["ages_net_worths"]
    train, test = (data.filter(split=split) for split in ("train", "test"))
    plain, refit = (
        po.trim_fit(train["age"], train["net_worth"], trim=trim, rounds=1) for trim in (0, 0.1)
    )
    for line, name in [(plain, "first_fit"), (refit, "refit")]:
        r2 = line.r_squared(test["age"], test["net_worth"])
        found = {"slope": line.coef[0], "intercept": line.intercept, "test_r2": r2}
        assert found == pytest.approx(expected[name])
    assert refit.history[0].coef[0] == pytest.approx(5.0779, abs=5e-5)
    assert refit.kept.sum() == 81
    assert train["index"].filter(~refit.kept).to_list() == expected["dropped_rows"]


@pytest.mark.parametrize("n", [200, 160_000])
def test_a_round_that_would_lose_rank_is_no_singular_input(n):
    X, y = noisy_line(6, n, bad=0)
    y[:2] += 35, 25
    line = po.trim_fit(np.c_[X, np.arange(n) < 2], y)
    assert_allclose(line.coef, [2, 30], rtol=0.25)
