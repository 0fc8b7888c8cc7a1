"""Groups: every type of key, null keys, and matching a model's keys by value."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import polars_outliers as po
from tests.core.support import KEYS, RULES, B, column, each, groups, messy, three_groups

TEXTS = [pl.String, pl.Categorical, pl.Enum(["z", "b", "a"])]


def test_a_null_key_is_a_group(run):
    frame = pl.DataFrame({"g": ["a"] * 5 + [None] * 5, "x": [*B, 100, 101, 102, 103, 500]})
    assert run.flagged(frame, by="g") == [4, 9]


@each("kind", KEYS)
def test_every_type_of_key(run_both, kind):
    frame = three_groups(KEYS[kind])
    assert run_both.flagged(frame, by="g") == [12, 13, 14]
    model = run_both.fit(frame.reverse(), "x", by="g")
    assert_series_equal(model.fences["g"], KEYS[kind])
    assert model.fences["upper"].to_list() == [16, 116, 216]
    assert run_both(model.outliers, frame)["row"].to_list() == [12, 13, 14]


def test_several_keys_with_nulls_in_each(run):
    pairs = [("a", 1), ("a", None), (None, 1), (None, None)]
    rows = [(*pair, x + 100 * i) for x in B for i, pair in enumerate(pairs)]
    frame = pl.DataFrame(rows, schema=["g", "h", "x"], orient="row")
    assert run(po.fences, frame.reverse(), by=["g", "h"]).select("g", "h").rows() == pairs
    assert run.flagged(frame, by=["g", "h"]) == [16, 17, 18, 19]


def test_float_keys_that_are_equal_are_one_group(run):
    nans = np.array([np.nan, -np.nan] * 3)[:5]
    frame = column(B * 2).with_columns(g=pl.Series([0.0, -0.0, 0.0, -0.0, 0.0, *nans]))
    assert run.flagged(frame, by="g") == [4, 9]


@each("learned", TEXTS)
@each("given", [*TEXTS, pl.Enum(["a", "b", "z"])])
def test_text_keys_match_by_value(run_both, learned, given):
    history = three_groups(pl.Series(["a", "b", None], dtype=learned))
    batch = pl.DataFrame({"g": pl.Series(["z", None, "b", "a"], dtype=given), "x": 12})
    result = run_both(run_both.fit(history, "x", by="g").bounds, batch)
    assert result["x_upper"].to_list() == [None, 216, 116, 16]
    assert_frame_equal(result.select("g", "x"), batch)


@pytest.mark.parametrize(
    ("learned", "given"),
    [
        (pl.Series([1], dtype=pl.Int8), pl.Series([1, 257])),
        (pl.Series([1]), pl.Series([1, 255], dtype=pl.UInt8)),
        (pl.Series([2**63 - 1]), pl.Series([2**63 - 1, 2**63], dtype=pl.UInt64)),
        (pl.Series([1], dtype=pl.UInt64), pl.Series([1, -1], dtype=pl.Int8)),
        (pl.Series([1]), pl.Series([1.0, 1.5])),
        (pl.Series([1.0]), pl.Series([1, 2])),
        (pl.Series(["a"], dtype=pl.Enum(["a"])), pl.Series(["a", "not in the enum"])),
        (pl.Series([date(2024, 1, 1)]), pl.Series([datetime(2024, 1, 1, h) for h in (0, 12)])),
        (pl.Series([1]).cast(pl.Datetime("ms")), pl.Series([1000, 1001]).cast(pl.Datetime("us"))),
        (pl.Series([1]).cast(pl.Duration("ms")), pl.Series([1000, 1]).cast(pl.Duration("us"))),
        (
            pl.Series([0]).cast(pl.Datetime("ms", "UTC")),
            pl.Series([0, 1]).cast(pl.Datetime("us", "Asia/Tokyo")),
        ),
        (pl.Series([1.5]).cast(pl.Decimal(2, 1)), pl.Series([1.5, 1.54]).cast(pl.Decimal(9, 2))),
    ],
    ids=lambda series: str(series.dtype),
)
def test_a_key_of_another_type_matches_only_its_own_value(run_both, learned, given):
    history = pl.DataFrame({"g": learned.extend_constant(None, 1).gather([0, 1] * 5)})
    history = history.with_columns(x=pl.Series(np.repeat(B, 2)))
    result = run_both(run_both.fit(history, "x", by="g").bounds, pl.DataFrame({"g": given, "x": 1}))
    assert result["x_upper"].to_list() == [16, None]


@pytest.mark.parametrize(("learned", "given"), [(1, "1"), ("1", 1), (date(1970, 1, 2), 1)])
def test_keys_that_cannot_match_raise(learned, given):
    model = po.fit(pl.DataFrame({"shop": learned, "x": B}), "x", by="shop")
    with pytest.raises(po.OutlierError, match="shop"):
        model.flag(pl.LazyFrame({"shop": given, "x": B}))


def test_a_batch_comes_back_in_its_own_order(run):
    history = pl.DataFrame({"g": np.repeat(range(50), 5), "x": B * 50})
    model = run.fit(history, "x", by="g")
    for keys in ([5, 1, 40, 3, 22, 0], np.random.default_rng(0).integers(0, 60, 250_000)):
        batch = pl.DataFrame({"g": keys, "x": 12}).with_row_index()
        assert_frame_equal(run(model.flag, batch).drop("x_outlier"), batch)
        assert_frame_equal(run(model.clean, batch, action="drop"), batch)


@each("rule", RULES)
def test_a_group_does_not_depend_on_the_others(run_both, rule):
    frame = messy()
    together = run_both(po.fences, frame, "x", by="g", rule=rule).filter(g="b")
    alone = run_both(po.fences, frame.filter(g="b"), "x", rule=rule)
    assert_frame_equal(together.drop("g"), alone, check_exact=True)


def test_fixed_limits_hold_for_small_and_unseen_groups(run):
    model = run.fit(groups(a=[1]), "x", by="g", rule=po.Range(0, 10))
    assert run(model.flag, groups(a=[11], z=[11, 10]))["x_outlier"].to_list() == [True, True, False]


def test_keys_whose_combinations_outnumber_any_integer(run_both):
    keys = np.random.default_rng(0).integers(0, 60_000, (3000, 7)).repeat(5, axis=0)
    frame = pl.DataFrame(keys).with_columns(x=np.tile(B, 3000) + keys[:, 0])
    assert run_both.flagged(frame, by=frame.columns[:7]) == list(range(4, 15_000, 5))
