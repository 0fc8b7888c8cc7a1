"""The regression rules in the verbs: groups, statuses, and kinds of predictor."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.core.support import LINE_RULES, TEMPORALS, beta, each, noisy_line

T = np.arange(20)


def lines(**parts):
    """A group for each pair of predictor and response."""
    return pl.concat(
        pl.DataFrame({"g": g, "t": t, "x": x}).cast({"t": pl.Float64, "x": pl.Float64})
        for g, (t, x) in parts.items()
    )


@each("rule", LINE_RULES)
def test_statuses(run_lines, rule):
    spike = 99 * (T == 9)
    frame = lines(
        constant=(0.1, T + spike),
        exact=(T, 2 * T + 1 + spike),
        flat=(T, 0.1 + spike),
        small=(T[:3], [1, 2, 900]),
    )
    fences = run_lines(po.fences, frame, "x", by="g", rule=rule)
    assert " ".join(fences.columns) == "g column n status intercept coef scale margin"
    assert fences["status"].to_list() == ["singular", "ok", "zero_spread", "too_small"]
    assert fences["margin"].to_list() == [None, 0, None, None]
    assert (fences["intercept"][1], fences["coef"][1]["t"]) == pytest.approx((1, 2))
    cleaned = run_lines(po.clean, frame, "x", by="g", rule=rule, action="drop")
    assert_frame_equal(cleaned, pl.concat([frame[:29], frame[30:]]))
    assert run_lines(po.outliers, frame, "x", by="g", rule=rule)["score"].item() == pytest.approx(
        99
    )


@pytest.mark.parametrize("kind", [po.RobustFit, po.TrimFit])
@each("dtype", [pl.Float64, pl.Float32])
def test_collinear_predictors_are_singular(kind, dtype):
    X, y = noisy_line(0, 200)
    frame = pl.DataFrame({"celsius": X[:, 0], "fahrenheit": X[:, 0] * 1.8 + 32, "x": y}).cast(dtype)
    rule = kind(on=["celsius", "fahrenheit"], trim=0.1)
    assert po.fences(frame, rule=rule)["status"].item() == "singular"


def test_a_fit_that_would_flag_too_many_is_poor(run_lines):
    t = np.arange(100)
    frame = lines(a=(t, t + np.where(t % 10 < 3, 40 + t % 7, 0)))
    found = [
        run_lines(po.summary, frame, rule=po.RobustFit("t", trim, cutoff)).select("status", "above")
        for trim, cutoff in [(0.5, 3), (0.25, 0.1)]
    ]
    assert pl.concat(found).rows() == [("ok", 30), ("poor_fit", 0)]


@pytest.mark.parametrize("name", ["trim", "robust"])
@pytest.mark.parametrize("sizes", [[15, 40, 41, 300, 2000] * 3, [30, 160_000, 700]], ids=len)
def test_each_group_gets_the_fit_of_its_arrays(name, sizes):
    X, y = noisy_line(1, sum(sizes), 2)
    keys = np.random.default_rng(1).permutation(np.repeat(np.arange(len(sizes)), sizes))
    frame = pl.DataFrame({"g": keys, "a": X[:, 0], "b": X[:, 1], "y": y + keys, "z": -y})
    frame = frame.with_columns(
        b=pl.when(pl.col("b") < 2.5).then("b"), z=pl.when(pl.col("a") < 2).then("z")
    )
    rule = {"trim": po.TrimFit, "robust": po.RobustFit}[name](["a", "b"], 0.2, min_rows=10)
    model = po.fit(frame, by="g", rule=rule)
    flags = model.flag(frame.lazy()).collect()
    for found in model.fences.iter_rows(named=True):
        group, response = flags.filter(g=found["g"]), found["column"]
        arrays = group["a", "b"].to_numpy(), group[response].to_numpy()
        line = getattr(po, f"{name}_fit")(*arrays, trim=0.2)
        assert found["status"] == line.status
        assert_array_equal(group[f"{response}_outlier"], line.outliers)
        if line.status == "ok":
            assert_allclose([found["intercept"], *found["coef"].values()], beta(line), 1e-9)
            assert found["scale"] == pytest.approx(line.scale)
            assert name == "trim" or found["margin"] == pytest.approx(3 * line.scale)


def test_trim_fit_leaves_exactly_its_share_outside_in_every_group():
    X, y = noisy_line(2, 50_000)
    frame = pl.DataFrame({"t": X[:, 0] + 1000, "x": y, "g": np.arange(50_000) % 500})
    counts = po.summary(frame, "x", by="g", rule=po.TrimFit("t", 0.29))
    assert set(counts["below"] + counts["above"]) == {29}


def test_rows_tied_at_the_margin_stay(run_lines):
    t = np.repeat(np.arange(10), 4)
    frame = lines(a=(t, 0.1 * t + np.tile([0, 0, 0.3, -0.3], 10)))
    twice = pl.concat([frame, lines(a=([4.0] * 5, 9))])
    assert run_lines.flagged(twice, rule=po.TrimFit("t", 0.1)) == []


@each("rule", LINE_RULES)
def test_fences_run_beside_the_line_and_beyond_the_data(run_lines, rule):
    X, y = noisy_line(3, 100)
    model = run_lines.fit(lines(a=(X[:, 0], y)), "x", rule=rule)
    intercept, coef, scale, margin = model.fences.row(0)[-4:]
    far = intercept + coef["t"] * 1000
    batch = lines(a=(1000, [far, far + margin + 2 * scale, far - margin - scale]))
    found = run_lines(model.outliers, batch)["row", "lower", "upper", "score"]
    assert_allclose(
        found, [[1, far - margin, far + margin, 2], [2, far - margin, far + margin, -1]]
    )


@each("rule", LINE_RULES)
@each("dtype", [*TEMPORALS, pl.UInt8, pl.Int128, pl.Float16, pl.Decimal(9, 3)])
def test_every_type_as_predictor_and_as_response(rule, dtype):
    exact = pl.DataFrame({"t": T, "x": 2 * T + 1}).cast(dtype)
    frame = pl.DataFrame({"t": T, "x": 2 * T + 1 + 99 * (T == 9)}).cast(dtype)
    assert_frame_equal(po.clean(frame, "x", rule=rule, action="cap"), exact)


@each("rule", LINE_RULES)
@each("unit", ["ms", "us", "ns"])
def test_a_timestamp_as_predictor_in_any_unit(run_lines, rule, unit):
    frame = pl.DataFrame({"t": (1_800_000_000 + T) * 1000, "x": 2 * T + 5 + 9 * (T == 3)})
    frame = frame.cast({"t": pl.Datetime("ms")})
    model = run_lines.fit(frame.cast({"t": pl.Datetime(unit)}), "x", rule=rule)
    assert run_lines(model.outliers, frame)["row"].to_list() == [3]


@each("rule", LINE_RULES)
def test_a_predictor_far_from_zero(run_lines, rule):
    frame = pl.DataFrame({"t": 1_800_000_000 + T[:10], "x": 2 * T[:10] + 5})
    assert run_lines(po.fences, frame, rule=rule)["coef"].item() == {"t": pytest.approx(2)}
    assert run_lines.flagged(frame, rule=rule) == []


def test_exact_lines_with_planted_rows(run_lines):
    rule = po.RobustFit(on="t")
    y = np.append(0.1 * T[:9] + 0.3, 40)
    scaled = {name: (T[:10], y * unit) for name, unit in [("a", 1), ("b", 1e-9), ("c", 1e9)]}
    frame = lines(**scaled, d=([*range(1, 9), 50, 51], [*range(3, 19, 2), 0, 0]))
    slopes = run_lines(po.fences, frame, by="g", rule=rule)["coef"].struct["t"]
    assert_allclose(slopes, [0.1, 1e-10, 1e8, 2])
    assert run_lines.flagged(frame, by="g", rule=rule) == [9, 19, 29, 38, 39]


def test_a_rare_boolean_predictor(run_lines):
    t = np.arange(200)
    dummy = np.isin(t, [20, 100, 180])
    frame = pl.DataFrame({"t": t, "d": dummy, "x": 1 + 2 * t + 30 * dummy + 500 * (t == 7)})
    assert run_lines.flagged(frame, rule=po.RobustFit(on=["t", "d"])) == [7]


@each("rule", LINE_RULES)
@each("dtype", [pl.Float64, pl.Float32])
def test_rounding_error_on_exact_lines_is_no_outlier(rule, dtype):
    rng = np.random.default_rng(4)
    keys = np.repeat(np.arange(400), 25)
    t = np.round(rng.lognormal(2, 1.5, len(keys)), 2)
    x = rng.normal(size=400)[keys] * t + rng.normal(0, 30, 400)[keys]
    frame = pl.DataFrame({"g": keys, "t": t, "x": x}).cast({"t": dtype, "x": dtype})
    assert po.outliers(frame, "x", by="g", rule=rule).is_empty()


@pytest.mark.parametrize("n", [40, 2000, 160_000])
@pytest.mark.parametrize("busy", [0.05, 0.2])
@pytest.mark.parametrize("idle", [0, 1])
def test_rows_piled_on_one_point_do_not_condemn_the_rest(n, busy, idle):
    # Any line through the pile and one other row fits most rows exactly.
    rng = np.random.default_rng(5)
    active = rng.permutation(n) < max(busy * n, 4)
    t = np.where(active, rng.uniform(2, 100, n), idle)
    frame = lines(a=(t, 9.99 * t + active * rng.normal(size=n)))
    assert (
        po.summary(frame, rule=po.RobustFit("t")).select(pl.col("below") + pl.col("above")).item()
        <= active.sum() / 4
    )


def test_the_row_that_sets_a_wide_margin_stays(run_lines):
    # The margin is far larger than a typical response, and so is its rounding error.
    rng = np.random.default_rng(6)
    t, g = rng.normal(size=200_000), np.arange(200_000) // 2000
    frame = pl.DataFrame({"g": g, "t": t, "x": t + rng.standard_cauchy(len(t))})
    assert run_lines.flagged(frame, by="g", rule=po.TrimFit("t", trim=0)) == []


def test_a_response_whose_square_no_float_holds_costs_no_other_row(run_lines):
    X, y = noisy_line(7, 50, bad=0)
    y[3] = -1.7e308
    frame = lines(a=(X[:, 0], y))
    assert run_lines(po.summary, frame, rule=po.TrimFit("t", 0.1))["unjudged"].item() == 50
    assert run_lines.flagged(frame, rule=po.RobustFit("t", cutoff=4)) == [3]


@pytest.mark.parametrize("n", [200, 160_000])
@pytest.mark.parametrize("other_slope", [0, 3])
@pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")
def test_a_slope_that_rests_on_one_row_condemns_no_others(n, other_slope):
    # The idle rows fit exactly whatever the slope of `load` is, and they all differ in `t`.
    rng = np.random.default_rng(5)
    active, t = rng.random(n) < 0.15, rng.normal(size=n)
    load = active * rng.uniform(1, 9, n)
    x = 2 * load + other_slope * t + active * rng.normal(size=n)
    frame = pl.DataFrame({"load": load, "t": t, "x": x})
    found = po.outliers(frame.lazy(), rule=po.RobustFit(["load", "t"])).collect()
    assert found.height <= active.sum() / 4


@pytest.mark.parametrize("others", [[], [po.IQR()], [po.RobustFit("x", cutoff=2)]])
@pytest.mark.parametrize("rule", [po.RobustFit("x"), po.TrimFit("x", 0.1)], ids=repr)
def test_every_view_agrees_with_the_fences_of_each_row(rule, others):
    rng = np.random.default_rng(0)
    x, y = rng.standard_t(2, (2, 2000))
    x[::31], y[::37], y[::41] = np.nan, np.nan, np.inf
    frame = pl.DataFrame({"g": np.arange(2000) % 10, "x": x, "y": x + y})
    model = po.fit(frame, "y", by="g", rule=[rule, *others])
    plain = model.flag(frame.lazy(), backend="polars").collect()["y_outlier"]
    assert model.flag(frame, backend="numba")["y_outlier"].equals(plain)
    assert sorted(model.outliers(frame, backend="numba")["row"]) == plain.arg_true().to_list()
    assert model.summary(frame, backend="numba").equals(model.summary(frame, backend="polars"))
