"""A robust line's margin: for rounding, for noise that grows, and with many bad rows."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import polars_outliers as po

each = pytest.mark.parametrize
# Enough rows for a group to be fitted by passes.
LARGE = 70_000


def flags(x, y, groups=1, rule=None):
    """Give each row's flag and each group's status. Rows are dealt to the groups in turn."""
    frame = pl.DataFrame({"g": np.arange(len(y)) % groups, "x": x, "y": y})
    model = po.fit(frame, "y", by="g", rule=rule or po.RobustFit("x"))
    return model.flag(frame)["y_outlier"].to_numpy(), model.fences.sort("g")["status"].to_numpy()


def rounded(n, noise, step=1.0, slope=2):
    rng = np.random.default_rng(0)
    a = rng.integers(0, 10, n)
    return a, np.round(slope * a + noise * rng.normal(size=n)) * step


def proportional(x):
    return x, 3 * x * (1 + 0.1 * np.random.default_rng(1).normal(size=len(x)))


@each("step", [1, 0.5, 0.01, 2.54, 1 / 60])
@each("noise", [0.1, 0.15, 0.2, 0.3, 0.44, 0.5, 0.6, 0.8, 1, 1.3, 2])
def test_rounding_is_no_error(step, noise):
    a, y = rounded(3000, noise, step)
    y[:5] += np.array([20, -20, 50.37, 1000, -9999]) * step
    line = po.robust_fit(a, y)
    assert line.status == "ok"
    assert line.outliers[:5].all()
    assert line.outliers[5:].mean() <= 0.01


@each("noise", [0.2, 0.3, 0.45, 0.7])
@each(("n", "groups", "slope"), [(3000, 100, 2), (3000, 1, 0.5), (3000, 1, 2.02), (LARGE, 1, 2)])
def test_rounding_in_groups_of_any_size_and_at_any_slope(n, groups, slope, noise):
    flagged, status = flags(*rounded(n, noise, slope=slope), groups)
    assert set(status) == {"ok"}
    assert flagged.mean() <= 0.01


@each("step", [5, 2.54, 0.01])
@each("slope", [2, 3])
def test_a_few_readings_that_the_line_skips_are_rounding(step, slope):
    assert not flags(*rounded(3000, 0.25, step, slope), 100)[0].any()


@each(("n", "groups"), [(3000, 100), (3000, 1), (LARGE, 1)])
@each("noise", [0.03, 0.06, 0.1])
@each(("step", "dtype"), [(1, np.int64), (0.01, np.float32)])
def test_rounding_is_no_error_on_a_log_scale(n, groups, noise, step, dtype):
    rng = np.random.default_rng(9)
    a = rng.integers(1, 10, n)
    y = np.round(2 * a * np.exp(noise * rng.normal(size=n))) * step
    y[:5] *= 10
    flagged, status = flags(a, y.astype(dtype), groups, po.RobustFit("x", log=["x", "y"]))
    assert (status == "ok").mean() > 0.95
    assert flagged[:5].all()
    assert flagged[5:].mean() <= 0.01


def test_an_exact_relation_of_logarithms_exposes_its_few_wrong_rows():
    x = np.arange(200) % 20 + 1
    y = 9.99 * (x + np.isin(np.arange(200), [3, 11, 17]))
    flagged = flags(x, y, rule=po.RobustFit("x", log=["x", "y"]))[0]
    assert np.flatnonzero(flagged).tolist() == [3, 11, 17]


@each("noise", [0.3, 0.5])
def test_rounding_in_float32_and_beside_values_that_were_not_rounded(noise):
    a, y = rounded(3000, noise, 0.01, slope=200)
    y[::100] += 0.00123
    line = po.robust_fit(a, y.astype(np.float32))
    assert line.status == "ok"
    assert line.outliers.mean() <= 0.011


@each("n", [30, 1000, LARGE])
@each(("slope", "error"), [(2, 2), (2, 0.5), (2, 0.01), (3, 7), (100, 100), (9.99, 9.99)])
def test_an_exact_relation_exposes_its_few_wrong_rows(n, slope, error):
    x = np.arange(n) % 20
    line = po.robust_fit(x, slope * x + 1 + error * np.isin(np.arange(n), [3, 11, 17]))
    assert (np.flatnonzero(line.outliers).tolist(), line.scale) == ([3, 11, 17], 0)


@each(("n", "groups"), [(9000, 30), (5000, 1), (LARGE, 1)])
@each("sizes", ["uniform", "skewed", "negative", "both signs"])
def test_the_margin_follows_noise_in_proportion(n, groups, sizes):
    rng = np.random.default_rng(0)
    low, high = {"negative": (-100, -1), "both signs": (-100, 100)}.get(sizes, (1, 100))
    x, y = proportional(rng.lognormal(size=n) if sizes == "skewed" else rng.uniform(low, high, n))
    wrong = np.flatnonzero(abs(x) > np.median(abs(x)))[:30]
    y[wrong] *= np.resize([10, -1, 0], 30)
    flagged, status = flags(x, y, groups)
    assert set(status) == {"ok"}
    assert flagged[wrong].all()
    assert np.delete(flagged, wrong).mean() <= 0.006
    constant = flags(x, y, groups, po.RobustFit("x", spread="constant"))[0]
    assert constant[flagged].all()
    assert constant.mean() > 0.02
    if groups == 1:
        assert_array_equal(flagged, po.robust_fit(x, y).outliers)


def test_a_growing_margin_is_saved_and_goes_on_beyond_the_data(tmp_path):
    x, y = proportional(np.linspace(1, 100, 9000))
    po.fit(pl.DataFrame({"x": x, "y": y}), "y", rule=po.RobustFit("x")).save(tmp_path / "m")
    batch = pl.DataFrame({"x": [1000.0] * 3, "y": [3500.0, 2600, 6000]})
    found = po.load(tmp_path / "m").outliers(batch)
    assert found["row"].to_list() == [2]
    assert found["upper"].item() == pytest.approx(3900, rel=0.05)
    ((lower, upper, score),) = found["lower", "upper", "score"].rows()
    assert score == pytest.approx((6000 - upper) / ((upper - lower) / 6))


@each(("n", "groups"), [(10_000, 100), (3000, 3)])
@each("bad", ["none", "tight cluster", "loose cluster", "end shifted", "predictor typos"])
def test_bad_rows_at_one_end_do_not_pass_for_noise(n, groups, bad):
    rng = np.random.default_rng(2)
    x, wrong = rng.uniform(10, 100, n), np.arange(n) < 0.15 * n
    y = 2 * x + rng.normal(size=n)
    if bad.endswith("cluster"):
        x[wrong] = rng.normal(150, 0.1 if bad == "tight cluster" else 10, wrong.sum())
    elif bad == "end shifted":
        y += 30 * (x > 87)
    elif bad == "predictor typos":
        x[wrong] *= 10
    constant = flags(x, y, groups, po.RobustFit("x", spread="constant"))[0]
    assert_array_equal(flags(x, y, groups)[0], constant)


def test_the_price_of_diamonds(shared):
    frame = pl.read_parquet(shared / "real/diamonds.parquet").select("carat", "price")
    typos = frame.with_columns(pl.col("price") * np.where(np.arange(frame.height) % 500, 1, 10))
    for log, most in [(False, 0.03), (["price", "carat"], 0.015)]:
        rule = po.RobustFit("carat", log=log)
        assert 0 < po.outliers(frame, "price", rule=rule).height <= most * frame.height
        assert po.flag(typos, "price", rule=rule)["price_outlier"][::500].all()


@each(("on", "by"), [("x", None), ("carat", "clarity")])
def test_a_growing_margin_takes_in_the_bend_of_a_curve(shared, on, by):
    frame = pl.read_parquet(shared / "real/diamonds.parquet")
    model = po.fit(frame, "price", by=by, rule=po.RobustFit(on))
    assert model.outliers(frame).height < 0.015 * frame.height
    assert model.flag(frame.with_columns(pl.col("price") * 10))["price_outlier"].mean() > 0.99


def test_an_unknown_spread_is_an_error():
    with pytest.raises(po.OutlierError, match="spread must be 'auto' or 'constant'"):
        po.RobustFit("x", spread="growing")


@each(("size", "groups"), [(20, 10), (100, 10), (LARGE, 1)])
@each("share", [0.26, 0.3, 0.45])
@each("bad", ["9999", "scattered", "shifted", "leverage", "pile", "exact"])
def test_more_bad_rows_than_the_fit_withstands_make_it_poor(size, groups, share, bad):
    rng = np.random.default_rng(3)
    x, wrong = rng.uniform(0, 100, size * groups), np.arange(size * groups) // groups < share * size
    y = 2 * x + rng.normal(size=len(x)) * (bad != "exact")
    if bad == "leverage":
        x[wrong] += 1000
    elif bad == "pile":
        x[wrong], y[wrong] = 0, -999
    else:
        values = {"scattered": rng.uniform(500, 9999, len(x)), "shifted": y + 100}
        y = np.where(wrong, values.get(bad, 9999), y)
    with pytest.warns(po.UnjudgedWarning, match="poor_fit"):
        assert set(flags(x, y, groups)[1]) == {"poor_fit"}


@pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")
@each(("size", "wrong", "shift"), [(15, 7, 100), (30, 8, 10), (30, 13, 10), (40, 18, 10)])
def test_few_rows_show_too_many_bad_ones(size, wrong, shift):
    rng = np.random.default_rng(10)
    x, noise = rng.normal(size=(2, 100 * size))
    y = x + noise + shift * (np.arange(len(x)) < 100 * wrong)
    flagged, status = flags(x, y, 100)
    caught = flagged.reshape(size, 100)[:wrong].sum(axis=0) >= wrong - 1
    assert (caught | (status == "poor_fit")).mean() >= 0.97
    assert (flags(x, x + noise, 100)[1] == "ok").mean() >= 0.97


@each("noise", ["standard_cauchy", "laplace", "exponential"])
def test_a_long_tail_is_no_contamination(noise):
    rng = np.random.default_rng(4)
    x = rng.normal(size=20_000)
    assert set(flags(x, x + getattr(rng, noise)(size=len(x)), 20)[1]) == {"ok"}


@each("n", [20_000, LARGE])
@each("shift", [50, 8])
def test_gross_errors_hide_no_smaller_ones(n, shift):
    rng = np.random.default_rng(5)
    x, noise = rng.uniform(0, 100, n), rng.normal(size=n)
    noise[: n // 5] += shift
    noise[-200:] = 4
    line = po.robust_fit(x, 2 * x + noise)
    assert line.scale == pytest.approx(1, rel=0.04)
    assert line.outliers[-200:].all()
    assert line.outliers[n // 5 : -200].mean() < 0.004


def test_gross_errors_do_not_widen_the_scale_of_small_groups():
    rng = np.random.default_rng(6)
    x, noise = rng.uniform(0, 100, 6000), rng.normal(size=6000) + 50 * (np.arange(6000) < 1200)
    frame = pl.DataFrame({"g": np.arange(6000) % 200, "x": x, "y": 2 * x + noise})
    scales = po.fences(frame, "y", by="g", rule=po.RobustFit("x"))["scale"]
    assert scales.mean() == pytest.approx(1, rel=0.08)


@each("n", [200, LARGE])
@each("rule", [po.RobustFit("x"), po.TrimFit("x", 0.02)], ids=["robust", "trimmed"])
def test_a_cap_invents_no_value_from_a_typo_in_a_predictor(n, rule):
    x = np.linspace(10, 20, n)
    y = 2 * x + np.random.default_rng(7).normal(size=n) / 10
    x[50], y[100] = 25, 999
    capped = po.clean(pl.DataFrame({"x": x, "y": y}), "y", rule=rule, action="cap")["y"]
    assert capped[50] is None
    assert capped[100] == pytest.approx(2 * x[100], abs=1)


def test_caps_of_diamonds_stay_among_their_weights(shared):
    frame = pl.read_parquet(shared / "real/diamonds.parquet")
    rule = po.RobustFit(["x", "y", "z"])
    kept = po.clean(frame, "carat", rule=rule, action="drop")["carat"]
    capped = po.clean(frame, "carat", rule=rule, action="cap")["carat"]

    def outside(values):
        return (values - values.clip(kept.min(), kept.max())).abs()

    assert (outside(capped) <= outside(frame["carat"])).all()
    assert 0 < capped.null_count() < 100 < (capped != frame["carat"]).sum()


def test_passes_over_a_scan_give_the_same_margin():
    x, y = proportional(np.random.default_rng(8).uniform(1, 100, 300_000))
    frame, rule = pl.DataFrame({"x": x, "y": y}), po.RobustFit("x")
    flagged = po.fit(frame.lazy(), "y", rule=rule, memory="1MiB").flag(frame)["y_outlier"]
    assert 0 < flagged.mean() <= 0.006


@each(
    ("table", "column", "on", "by"),
    [
        ("taxis", "total", ["fare", "tip", "tolls"], None),
        ("weather", "dewp", ["temp", "humid"], "origin"),
    ],
)
def test_a_margin_cuts_through_no_crowd_of_real_rows(shared, table, column, on, by):
    frame = pl.read_parquet(shared / f"real/{table}.parquet").drop_nulls([column, *on])
    values, kind = frame[column].to_numpy(), np.arange(frame.height) % 200
    spoiled = np.select([kind == 0, kind == 1], [100 * values, 9999], values)
    frame, wrong = frame.with_columns(pl.Series(column, spoiled)), spoiled != values
    flagged, textbook = (
        po.flag(frame, column, by=by, rule=po.RobustFit(on, spread=spread))[:, -1].to_numpy()
        for spread in ("auto", "constant")
    )
    assert flagged[wrong].all()
    assert flagged[~wrong].mean() < 0.012
    assert textbook[~wrong].mean() > 0.1


@each(("n", "memory"), [(2000, None), (LARGE, None), (300_000, "1MiB")])
def test_only_the_side_with_a_second_mode_widens(n, memory, tmp_path):
    x, noise = np.random.default_rng(11).normal(size=(2, n))
    noise[::8] += 5
    noise[1:40:8], noise[2:40:8] = -5, 30
    frame = pl.DataFrame({"x": x, "y": x + noise})
    po.fit(frame.lazy(), "y", rule=po.RobustFit("x"), memory=memory).save(tmp_path / "model")
    flagged = po.load(tmp_path / "model").flag(frame)["y_outlier"].to_numpy()
    assert flagged[1:40:8].all()
    assert flagged[2:40:8].all()
    assert flagged[40:].mean() < 0.012
    if memory is None:
        assert_array_equal(flagged, po.robust_fit(x, x + noise).outliers)


@each("cutoff", [2, 3])
def test_normal_rows_keep_the_textbook_s_flags(cutoff):
    x, noise = np.random.default_rng(12).normal(size=(2, 20_000))
    rules = (po.RobustFit("x", cutoff=cutoff, spread=spread) for spread in ("auto", "constant"))
    assert_array_equal(*(flags(x, x + noise, 20, rule)[0] for rule in rules))


@each("action", ["cap", "expected"])
def test_no_negative_amount_is_invented(action):
    x = np.linspace(10, 20, 200)
    y = 2 * x + np.random.default_rng(7).normal(size=200) / 10
    x[50], y[50] = -5, 9999
    frame = pl.DataFrame({"x": x, "y": y})
    assert po.clean(frame, "y", rule=po.RobustFit("x"), action=action)["y"][50] is None


@each("lazy", [False, True])
def test_values_whose_predictor_has_no_logarithm_are_warned_of(lazy):
    x, y = proportional(np.linspace(1, 100, 200))
    x[:3], y[:3] = 0, 9999
    frame, rule = pl.DataFrame({"x": x, "y": y}), po.RobustFit("x", log=["x", "y"])
    with pytest.warns(po.UnjudgedWarning, match="3 values.*has no logarithm"):
        po.flag(frame.lazy() if lazy else frame, "y", rule=rule).lazy().collect()


def test_a_margin_that_overflows_is_no_margin():
    x = np.r_[np.full(9, 1e-300), 1e153, 2e153, 3e153]
    frame = pl.DataFrame({"x": x, "y": x * np.r_[np.full(9, 0.01), 1, 1.001, 1]})
    fences = po.fences(frame, "y", rule=po.RobustFit("x", log=["x", "y"]))
    assert fences["status"].item() != "ok" or np.isfinite(fences["margin"].item())
