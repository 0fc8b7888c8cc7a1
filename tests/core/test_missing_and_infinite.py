"""Null and NaN are left alone. Infinity shapes no fence, and is an outlier on a checked tail."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.core.support import FLOATS, INF, LINE_RULES, NAN, RULES, B, column, each, groups, messy


@each("dtype", FLOATS)
def test_missing_values_shape_nothing_and_stay(run, dtype):
    frame = column([*B, NAN, NAN, None], dtype)
    assert run.fences(frame) == [("ok", 8, 16)]
    assert run.flagged(frame) == [4]
    for action, last in [("drop", []), ("cap", [16]), ("null", [None])]:
        expected = column([*B[:4], *last, NAN, NAN, None], dtype)
        assert_frame_equal(run(po.clean, frame, "x", action=action), expected, check_exact=True)


@each("dtype", FLOATS)
def test_infinities_shape_nothing_and_are_out(run, dtype):
    frame = column([*B, INF, INF, -INF], dtype)
    assert run.fences(frame) == [("ok", 8, 16)]
    assert run.flagged(frame) == [4, 5, 6, 7]
    assert run(po.clean, frame, "x", action="cap")["x"].to_list() == [*B[:4], 16, 16, 16, 8]


@each("rule", RULES)
def test_no_rule_learns_from_missing_or_infinite_values(run_both, rule):
    frame = messy()
    finite = frame.filter(pl.col("x").is_finite())
    assert_frame_equal(
        run_both(po.fences, frame, "x", rule=rule),
        run_both(po.fences, finite, "x", rule=rule),
        rel_tol=1e-12,
    )
    flags = run_both(po.flag, frame, "x", by="g", rule=rule)
    assert not flags.filter(pl.col("x").fill_nan(None).is_null())["x_outlier"].any()
    assert flags.filter(pl.col("x").is_infinite())["x_outlier"].all()


@pytest.mark.parametrize(("tail", "rows"), [("both", [0, 1]), ("lower", [0]), ("upper", [1])])
@pytest.mark.parametrize("rest", [[], [1], [7] * 9], ids=["alone", "too_small", "zero_spread"])
def test_infinity_is_out_whatever_the_status(run_both, tail, rows, rest):
    assert run_both.flagged(column([-INF, INF, *rest]), rule=po.IQR(tail=tail)) == rows


def test_infinity_is_out_in_an_unseen_group_and_has_no_fence_to_be_capped_at(run):
    model, batch = run.fit(groups(a=B), "x", by="g"), groups(z=[INF, 999])
    assert run(model.flag, batch)["x_outlier"].to_list() == [True, False]
    assert run(model.clean, batch, action="cap")["x"].to_list() == [None, 999]


@each("rule", LINE_RULES)
def test_a_row_without_a_usable_predictor_is_unjudged(run_lines, rule):
    t = [*map(float, range(20)), None, NAN, INF, -INF]
    frame = pl.DataFrame({"t": t, "x": [*range(0, 40, 2), 999, 999, 999, 999]})
    assert run_lines(po.fences, frame, "x", rule=rule)["n"].item() == 20
    assert run_lines(po.summary, frame, "x", rule=rule).row(0) == ("x", "ok", 24, 0, 4, 0, 0)
    for action in ("drop", "cap", "null"):
        assert_frame_equal(run_lines(po.clean, frame, "x", rule=rule, action=action), frame)


@each("dtype", [pl.Float64, pl.Int32, pl.Date, pl.Null])
def test_a_column_of_nulls_has_no_outliers(run, dtype):
    frame = column([None] * 6, dtype)
    assert run.fences(frame) == [("too_small", None, None)]
    assert run(po.summary, frame, "x").row(0) == ("x", "too_small", 6, 6, 0, 0, 0)
    assert run(po.outliers, frame, "x").is_empty()
    for action in ("drop", "cap", "null"):
        assert_frame_equal(run(po.clean, frame, "x", action=action), frame)


@each("rule", RULES)
@each("by", [None, "g", ["g", "id"]])
def test_an_empty_frame_gives_empty_results_of_the_usual_schema(run_both, rule, by):
    full = messy(n=60)
    for verb in (po.flag, po.outliers, po.fences, po.summary):
        result = run_both(verb, full.clear(), "x", by=by, rule=rule)
        assert result.schema == verb(full.lazy(), "x", by=by, rule=rule).collect_schema()
        assert result.height == (by is None and verb in (po.fences, po.summary))
    model = run_both.fit(full.clear(), "x", by=by, rule=rule)
    assert_frame_equal(run_both(model.clean, full.clear(), action="cap"), full.clear())
    assert run_both(model.flag, full).height == 60
