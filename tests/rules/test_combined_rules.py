"""Lists of rules, where the tightest fences win, and dicts from column to rule."""

import itertools
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.core.support import RULES, B, column, each, groups, messy

LISTS = [*map(list, itertools.pairwise(RULES)), [po.IQR(1, "lower"), po.IQR(3, "upper")], RULES]


@pytest.mark.parametrize("rules", LISTS)
def test_a_list_flags_what_any_of_its_rules_flags(run_both, rules):
    frame = messy()
    alone = [run_both.flagged(frame, by="g", rule=rule) for rule in rules]
    assert run_both.flagged(frame, by="g", rule=rules) == sorted(set().union(*alone))
    bounds = [po.fit(frame, "x", by="g", rule=rule).bounds(frame) for rule in rules]
    tightest = pl.select(
        x_lower=pl.max_horizontal(part["x_lower"] for part in bounds),
        x_upper=pl.min_horizontal(part["x_upper"] for part in bounds),
    )
    together = run_both.fit(frame, "x", by="g", rule=rules).bounds(frame)
    assert_frame_equal(together["x_lower", "x_upper"], tightest)


def test_fences_of_a_list(run):
    frame, rules = groups(a=B, b=[1]), [po.IQR(), po.Range(9, 99)]
    fences = run(po.fences, frame, by="g", rule=rules)
    assert fences["g", "lower", "upper"].rows() == [("a", 9, 16), ("b", 9, 99)]
    assert fences["iqr"].struct["status"].to_list() == ["ok", "too_small"]
    assert run(po.clean, frame, "x", by="g", rule=rules, action="cap")["x"][-2:].to_list() == [
        16,
        9,
    ]


def test_fences_that_cross_leave_nothing_to_cap_to(run):
    result = run(po.clean, column(B), "x", rule=[po.IQR(), po.Range(20)], action="cap")
    assert result["x"].null_count() == 5


def test_a_dict_names_the_columns(run):
    frame = messy()
    rules = {"y": [po.MAD(), po.Range(0)], "x": po.RobustFit(on="t"), "t": po.Range(1, 9)}
    flags = run(po.flag, frame, by="g", rule=rules)
    assert flags.columns == [*frame.columns, "y_outlier", "x_outlier", "t_outlier"]
    for name, rule in rules.items():
        assert flags[f"{name}_outlier"].arg_true().to_list() == run.flagged(
            frame, name, by="g", rule=rule
        )
    kept = flags.filter(~pl.any_horizontal("^.*_outlier$")).select(frame.columns)
    assert_frame_equal(run(po.clean, frame, by="g", rule=rules, action="drop"), kept)
    assert run(po.fences, frame, rule=rules)["column"].to_list() == list(rules)


@pytest.mark.parametrize(
    ("dtype", "limit", "step"),
    [
        (pl.Date, date(2024, 1, 1), timedelta(1)),
        (pl.Datetime("ms"), datetime(2024, 1, 1, 12), timedelta(milliseconds=1)),
        (pl.Datetime("us"), datetime(2024, 1, 1), timedelta(microseconds=1)),
        (pl.Datetime("ns", "Asia/Tokyo"), datetime(2024, 1, 1, tzinfo=UTC), timedelta(seconds=1)),
        (pl.Duration("ns"), timedelta(hours=2), timedelta(microseconds=1)),
    ],
    ids=str,
)
@each("action", ["drop", "cap"])
def test_limits_on_times(run_both, dtype, limit, step, action):
    frame = column([limit - step, limit, limit + step], dtype)
    result = run_both(po.clean, frame, "x", rule=po.Range(upper=limit), action=action)
    assert_frame_equal(result, frame[[0, 1] if action == "drop" else [0, 1, 1]])
