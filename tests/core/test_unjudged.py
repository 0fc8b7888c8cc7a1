"""A group that can't be judged stops nothing, loses no rows, and says why."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.core.support import LEVEL_RULES, RULES, B, column, each, groups, messy

SMALL = groups(a=[5], b=[1, 2, 1_000_000], c=[None, None], d=B)
VERBS = {"flag": {}, "outliers": {}, "clean": {"action": "drop"}}


def test_small_groups(run):
    assert run.fences(SMALL, by="g") == [("too_small", None, None)] * 3 + [("ok", 8, 16)]
    assert run.flagged(SMALL, by="g") == [10]
    assert run(po.summary, SMALL, by="g").drop("column").rows() == [
        ("a", "too_small", 1, 0, 1, 0, 0),
        ("b", "too_small", 3, 0, 3, 0, 0),
        ("c", "too_small", 2, 2, 0, 0, 0),
        ("d", "ok", 5, 0, 0, 0, 1),
    ]


@pytest.mark.parametrize(
    ("rule", "fewest"),
    [
        (po.IQR(), 4),
        (po.IQR(min_rows=7), 7),
        (po.ZScore(), 11),
        (po.Percentile(), 100),
        (po.TrimFit(on="t", trim=0.1), 10),
        (po.TrimFit(on="t", trim=0.03), 34),
        (po.RobustFit(on="t"), 10),
        (po.RobustFit(on=["t", "y"]), 15),
    ],
    ids=str,
)
def test_min_rows_counts_usable_rows(run_both, rule, fewest):
    usable = messy().drop_nulls().filter(pl.col("x").is_finite(), pl.col("g") != "flat")
    missing = usable.head(3).with_columns(x=pl.Series([None, float("nan"), float("inf")]))
    for rows, status in [(fewest - 1, "too_small"), (fewest, "ok")]:
        fences = run_both(po.fences, pl.concat([usable.head(rows), missing]), "x", rule=rule)
        assert fences.select("n", "status").row(0) == (rows, status)


@each("rule", [po.IQR, po.MAD, po.AdjustedIQR])
def test_zero_spread(run, rule):
    frame = column([7] * 7 + [8, 900])
    assert run.fences(frame, rule=rule()) == [("zero_spread", None, None)]
    assert_frame_equal(run(po.clean, frame, "x", rule=rule(), action="drop"), frame)
    assert run.flagged(frame, rule=rule(min_spread=0)) == [7, 8]
    assert run.flagged(frame, rule=rule(min_spread=1)) == [8]


@each("rule", [rule for rule in LEVEL_RULES if not isinstance(rule, po.Range | po.Auto)])
@pytest.mark.parametrize("values", [[0.1] * 3000, [0.3, 0.1 + 0.2] * 20], ids=["equal", "rounded"])
def test_a_spread_of_rounding_error_is_zero(run_both, rule, values):
    assert run_both.fences(column(values), rule=rule) == [("zero_spread", None, None)]


def test_an_unseen_group_is_kept_and_counted(run):
    model, batch = run.fit(groups(a=B), "x", by="g"), groups(z=[999], a=[999])
    assert run(model.clean, batch, action="drop").rows() == [("z", 999)]
    assert run(model.summary, batch).row(1) == ("z", "x", "unseen", 1, 0, 1, 0, 0)


@pytest.mark.parametrize("backend", ["polars", "numba"])
@pytest.mark.parametrize("verb", VERBS)
def test_eager_verbs_warn_once_with_the_counts(backend, verb):
    frame = pl.concat([SMALL, groups(e=[7] * 9)]).with_columns(y="x")
    with pytest.warns(po.UnjudgedWarning) as caught:
        getattr(po, verb)(frame, ["x", "y"], by="g", backend=backend, **VERBS[verb])
    [warning] = caught
    assert warning.filename == __file__
    assert "4 values in 2 groups (too_small)" in str(warning.message)
    assert "9 values in 1 group (zero_spread)" in str(warning.message)


@pytest.mark.parametrize("verb", VERBS)
def test_a_model_warns_about_the_batch_and_not_its_history(verb, recwarn):
    method = getattr(po.fit(SMALL, "x", by="g"), verb)
    method(groups(d=[1]), **VERBS[verb])
    assert not recwarn
    with pytest.warns(po.UnjudgedWarning, match=r"2 values in 1 group \(unseen\)"):
        method(groups(d=[1], z=[1, 2]), **VERBS[verb])


def test_tables_and_native_plans_do_not_warn(recwarn):
    po.fences(SMALL, by="g"), po.summary(SMALL, by="g")
    po.flag(SMALL.lazy(), by="g", backend="polars").collect()
    assert not recwarn


def test_the_fallback_serves_small_and_unseen_groups_only(run):
    frame = groups(a=[1, 1_000_000], b=B, c=[12] * 5)
    [(_, *overall)] = run.fences(frame)
    options = {"by": "g", "fallback": "overall"}
    expected = [("fallback", *overall), ("ok", 8, 16), ("zero_spread", None, None)]
    assert run.fences(frame, **options) == expected
    assert run.flagged(frame, **options) == [0, 1, 6]
    summary = run(run.fit(frame, "x", **options).summary, groups(z=[12, 999]))
    assert summary.row(0) == ("z", "x", "fallback", 2, 0, 0, 0, 1)


@each("rule", [rule for rule in RULES if not isinstance(rule, po.Range)])
def test_every_rule_falls_back_to_the_fences_of_all_rows(run_both, rule):
    frame = messy()
    batch = pl.DataFrame({"g": ["tiny", "new"], "t": 3.0, "x": 1.0})
    grouped = run_both.fit(frame, "x", by="g", rule=rule, fallback="overall")
    assert_frame_equal(grouped.bounds(batch), run_both.fit(frame, "x", rule=rule).bounds(batch))


def test_a_fallback_that_is_itself_unjudged_changes_nothing(run):
    frame = groups(a=[1], b=[900])
    assert run.fences(frame, by="g", fallback="overall") == [("too_small", None, None)] * 2
    assert run.flagged(frame, by="g", fallback="overall") == []


@pytest.mark.parametrize("backend", ["polars", "numba"])
def test_one_row_has_no_deviation(backend):
    found = po.fences(pl.DataFrame({"x": [1.0]}), rule=po.ZScore(min_rows=1), backend=backend)
    assert found["status"].item() == "too_small"


def test_the_warning_names_six_kinds_in_order_and_adds_up_the_rest():
    keys = ["flat"] * 5 + ["one", "two", "two"]
    frame = pl.DataFrame({"g": keys, **dict.fromkeys("abcd", [1.0] * 8)})
    with pytest.warns(po.UnjudgedWarning) as caught:
        po.flag(frame, by="g")
    kinds = "{0!r}: 3 values in 2 groups (too_small); {0!r}: 5 values in 1 group (zero_spread); "
    assert f"{''.join(map(kinds.format, 'abc'))}and 8 more values." in str(caught[0].message)
