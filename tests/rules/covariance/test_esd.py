import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_outliers as po
from tests.rules.covariance import naive

unjudged = pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")


def flags(frame, rule, by=None):
    found = np.zeros(frame.height, bool)
    found[po.outliers(frame, "x", by=by, rule=rule)["row"]] = True
    return found


@pytest.mark.parametrize("name", ["rosner", "grubbs"])
def test_published_examples(shared, name):
    case = json.loads((shared / "esd_expected.json").read_text())[name]
    frame, rule = pl.DataFrame({"x": case["values"]}), po.ESD(case["alpha"], case["max_outliers"])
    assert np.flatnonzero(flags(frame, rule)).tolist() == case["flagged"]
    rest = np.delete(case["values"], case["flagged"])
    assert po.fences(frame, rule=rule).select("mean", "std").row(0) == pytest.approx(
        (rest.mean(), rest.std(ddof=1))
    )


@pytest.mark.parametrize("n", [3, 4, 30, 2047, 2048, 2049, 100_000])
def test_a_new_value_is_beyond_the_fence_just_where_it_would_fail_grubbs_test(n):
    x = np.linspace(0, 1, n)
    upper = po.fences(pl.DataFrame({"x": x}), rule=po.ESD())["upper"].item()
    x, t = np.append(x, upper), stats.t.isf(0.025 / (n + 1), n - 1)
    critical = n * t / np.sqrt((n - 1 + t * t) * (n + 1))
    assert (upper - x.mean()) / x.std(ddof=1) == pytest.approx(critical, rel=1e-8)


def draw(rng, n):
    x = rng.normal(size=n)
    match rng.integers(7):
        case 0:
            x[: rng.integers(n // 3 + 1)] += rng.choice([-8, 4, 6, 1e12])
        case 1:
            x = rng.standard_cauchy(n)
        case 2:
            x = np.exp(4 * x) * rng.choice([-1, 1])
        case 3:
            x = np.round(20 * rng.standard_t(2, n)) + 1e9
        case 4:
            x = rng.choice([-1, 1], n) + x / 100
        case 5:
            x[: min(n // 8, 60)] = 3.0 ** np.arange(min(n // 8, 60))
    return x


@pytest.mark.parametrize("tail", ["both", "lower", "upper"])
@pytest.mark.parametrize("most", [None, 1, 3, 200])
def test_the_flags_are_those_of_the_plain_test(tail, most):
    rng = np.random.default_rng(most or 0)
    groups = [draw(rng, n) for n in [*rng.integers(4, 60, 80), *rng.integers(60, 400, 15), 2500]]
    keys = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    frame = pl.DataFrame({"g": keys, "x": np.concatenate(groups)})
    expected = np.concatenate([naive.esd(x, 0.1, most, tail) for x in groups])
    order = rng.permutation(len(keys))
    assert np.array_equal(flags(frame[order], po.ESD(0.1, most, tail), "g"), expected[order])


@pytest.mark.parametrize("n", [3, 5, 10, 20, 30, 100, 500])
def test_about_alpha_of_clean_groups_have_a_flag(n):
    x = np.random.default_rng(n).normal(size=4000 * n)
    found = flags(pl.DataFrame({"g": np.arange(len(x)) // n, "x": x}), po.ESD(), "g")
    assert 0.038 < found.reshape(-1, n).any(axis=1).mean() < 0.07


@pytest.mark.parametrize(("good", "bad"), [(10, 2), (7, 3), (40, 15), (700, 300), (6000, 4000)])
@pytest.mark.parametrize("centres", [[1000], [-999, 9999], [100, 1e4, 1e6]])
def test_gross_errors_cannot_mask_each_other(good, bad, centres):
    rng = np.random.default_rng(good)
    x = np.r_[rng.uniform(9, 11, good), np.resize(centres, bad) * rng.uniform(0.99, 1.01, bad)]
    assert flags(pl.DataFrame({"x": x}), po.ESD()).tolist() == [False] * good + [True] * bad


@pytest.mark.parametrize(("other", "flagged"), [(2.46, 0), (9999, 300)])
def test_a_second_price_is_no_cluster_of_errors(other, flagged):
    x = [1.25] * 600 + [1.06] * 100 + [other] * 300
    assert flags(pl.DataFrame({"x": x}), po.ESD()).sum() == flagged


@pytest.mark.parametrize("codes", [[9999.0], [-9999.9], [99998.0, 99999.0], [99999.0, -99999.0]])
@pytest.mark.parametrize("repeats", [30, 200, 400])
def test_codes_cannot_mask_each_other_beside_a_constant(codes, repeats):
    x = np.append(np.full(1000 - repeats, 5.0), np.resize(codes, repeats))
    assert (flags(pl.DataFrame({"x": x}), po.ESD()) == (x != 5)).all()


def test_a_long_tail_loses_no_more_than_a_tenth():
    x = np.random.default_rng(0).lognormal(0, 2, 1000)
    assert flags(pl.DataFrame({"x": x}), po.ESD()).sum() == 100


def test_equal_values_share_their_verdict():
    x = [*np.linspace(0, 1, 880), *[9999.0] * 120]
    assert flags(pl.DataFrame({"x": x}), po.ESD()).sum() == 120


@unjudged
@pytest.mark.parametrize(
    ("x", "status", "found"),
    [
        ([1.0, 900], "too_small", []),
        ([None, None, np.nan], "too_small", []),
        ([7.0] * 8, "zero_spread", []),
        ([7.0] * 8 + [8], "zero_spread", []),
        ([0.0] * 85 + [1] * 15, "coarse", []),
        ([0.0] * 85 + [9999] * 15, "zero_spread", []),
        ([0.0] * 91 + [1] * 8 + [9999], "zero_spread", []),
        ([1, 2, 3, 1e300], "singular", []),
        ([10, 11, None, 12, np.nan, 13, 50, -np.inf], "ok", [6, 7]),
    ],
)
def test_awkward_groups(x, status, found):
    frame = pl.DataFrame({"x": x}, {"x": pl.Float64})
    assert po.fences(frame, rule=po.ESD())["status"].item() == status
    assert np.flatnonzero(flags(frame, po.ESD())).tolist() == found


@pytest.mark.parametrize("strays", [10, 11, 60, 200, 300])
def test_a_column_that_is_mostly_one_value_gets_the_coarse_fences(strays):
    rng = np.random.default_rng(strays)
    x = np.r_[9999, 5 + rng.standard_t(5, strays - 1), np.full(1000, 5.0)]
    frame = pl.DataFrame({"x": rng.permutation(x)})
    ours, theirs = (po.fences(frame, rule=rule) for rule in (po.ESD(), po.MAD()))
    assert ours["status"].item() == "coarse"
    assert ours["lower", "upper"].row(0) == pytest.approx(theirs["lower", "upper"].row(0))
    assert po.outliers(frame, rule=po.ESD())["value"].to_list() == [9999]


def test_logarithms_and_the_centre():
    frame = pl.DataFrame({"x": [1.0, 10, 100, 1000, 10, 100, 1e15]})
    mended = po.clean(frame, "x", rule=po.ESD(log=True), action="expected")["x"]
    assert mended.to_list() == pytest.approx([1, 10, 100, 1000, 10, 100, 10**1.5])


@pytest.mark.parametrize(
    "options", [{"alpha": 0}, {"alpha": 5}, {"max_outliers": 0}, {"tail": "up"}, {"min_rows": 0}]
)
def test_bad_options(options):
    with pytest.raises(po.OutlierError, match=next(iter(options))):
        po.ESD(**options)
