"""`log=`: learned from the positive values, and shown in the column's own units."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.core.support import INF, NAN, ROOT, column, each

KINDS = [po.IQR, po.MAD, po.ZScore, po.AdjustedIQR, po.Percentile]
# In powers of ten, the quartiles are 2 and 4 and the fences -1 and 7.
POWERS = [10.0, 100, 1000, 10_000, 1e9]


def prices(seed, n=900):
    rng = np.random.default_rng(seed)
    size = rng.lognormal(0, 0.5, n)
    price = 100 * size**2 * np.exp(0.2 * rng.standard_t(3, n))
    return pl.DataFrame({"g": rng.integers(0, 3, n), "size": size, "x": price})


@each("kind", KINDS)
@each("by", [None, "g"])
def test_it_equals_judging_the_logarithms(run, kind, by):
    frame = prices(1)
    ours = run(po.outliers, frame, "x", by=by, rule=kind(log=True))
    twin = run(po.outliers, frame.with_columns(pl.col("x").log()), "x", by=by, rule=kind())
    assert ours.height > 3
    assert_frame_equal(ours, twin.with_columns(pl.col("value", "lower", "upper").exp()))


@each("rule", [po.RobustFit, lambda on, **options: po.TrimFit(on, 0.05, **options)])
def test_a_line_may_take_the_logarithms_of_its_predictors(run_lines, rule):
    frame = prices(2)
    ours = run_lines(po.outliers, frame, "x", by="g", rule=rule("size", log=["x", "size"]))
    logs = frame.with_columns(pl.col("x", "size").log())
    twin = run_lines(po.outliers, logs, "x", by="g", rule=rule("size"))
    assert_frame_equal(ours, twin.with_columns(pl.col("value", "lower", "upper").exp()))


def test_fences_and_caps_are_in_the_columns_units(run):
    rule = po.IQR(log=True)
    fences = run(po.fences, column(POWERS), rule=rule).select("q1", "q3", "lower", "upper")
    assert fences.row(0) == pytest.approx((100, 10_000, 0.1, 1e7))
    capped = run(po.clean, column(POWERS, pl.Int64), "x", rule=rule, action="cap")
    assert capped["x"][-1] == 10**7


@each("rule", [po.IQR(log=True), po.MAD(log=True), po.RobustFit("size", log=["x", "size"])])
def test_rare_zeros_and_negatives_lie_below(run_both, rule):
    frame = prices(3).with_columns(prices(3)["x"].scatter(range(5), [0.0, -999, -INF, NAN, None]))
    flagged = run_both.flagged(frame, rule=rule)
    assert [row for row in flagged if row < 5] == [0, 1, 2]
    listed = run_both(po.outliers, frame, "x", rule=rule).head(3)
    assert listed.select("row", "score").rows() == [(row, -INF) for row in range(3)]


@each("rule", [po.IQR(log=True), po.RobustFit("size", log=["x", "size"])])
def test_common_zeros_belong_and_common_negatives_are_a_poor_fit(run_both, rule):
    frame = prices(4, 1000)
    for count, stays in ((4, False), (5, True)):
        zeros = frame.with_columns(frame["x"].scatter(range(count + 1), [-1] + [0] * count))
        flagged = run_both.flagged(zeros, rule=rule)
        assert (0 in flagged, 1 in flagged) == (True, not stays)
    negative = frame.with_columns(frame["x"].scatter(range(50), -1))
    summary = run_both(po.summary, negative, "x", rule=rule)
    assert summary.select("status", "unjudged").row(0) == ("poor_fit", 1000)


def test_calm_hours_stay(run_both):
    weather = pl.read_parquet(ROOT / "examples" / "weather.parquet")
    found = run_both(po.outliers, weather, "wind_speed", by="origin", rule=po.IQR(log=True))
    assert found["value"].min() > 0


def test_a_model_of_format_2_keeps_its_verdict_on_zeros(run):
    """Release 0.2.0 fitted it on groups with 4% and with 5% of zeros."""
    model = po.load(ROOT / "tests/data/models_v2/zeros.parquet")
    batch = pl.DataFrame({"g": ["rare", "common"], "x": 0})
    assert run(model.flag, batch)["x_outlier"].to_list() == [True, False]


def test_one_zero_is_never_common(run):
    assert run.flagged(column([0, 10, 11, 12, 13]), rule=po.IQR(log=True)) == [0]


def test_a_row_whose_logged_predictor_is_not_positive_is_unjudged(run_lines):
    frame = prices(5).with_columns(prices(5)["size"].scatter([0, 1], [0, -1]))
    rule = po.RobustFit("size", log=["x", "size"])
    assert run_lines(po.summary, frame, "x", rule=rule)["unjudged"].item() == 2


@each("kind", KINDS)
def test_expressions_models_and_bounded_fits_agree(kind, tmp_path):
    frame, rule = prices(6).with_columns(prices(6)["x"].scatter([0, 1], [0, -5])), kind(log=True)
    flags = po.flag(frame, "x", by="g", rule=rule)["x_outlier"]
    assert frame.select(po.is_outlier("x", rule).over("g"))["x"].equals(flags)
    po.fit(frame.lazy(), "x", by="g", rule=rule, memory="16MiB").save(tmp_path / "model")
    assert po.load(tmp_path / "model").flag(frame)["x_outlier"].equals(flags)


def test_names_pick_the_columns(run):
    frame = pl.DataFrame({"x": POWERS, "y": POWERS})
    upper = run(po.fences, frame, rule=po.IQR(log="x"))["upper"]
    assert upper.to_list() == pytest.approx([1e7, 24_850])


@pytest.mark.parametrize(
    "call",
    [
        lambda: po.IQR(log=1),
        lambda: po.flag(column(POWERS).with_columns(y=1).lazy(), "x", rule=po.IQR(log="y")),
        lambda: po.flag(column([date(2024, 1, 1)]).lazy(), "x", rule=po.MAD(log=True)),
        lambda: column(POWERS).select(po.is_outlier("x", po.IQR(log="y"))),
    ],
)
def test_misuse(call):
    with pytest.raises(po.OutlierError, match="log"):
        call()
