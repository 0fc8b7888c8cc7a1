"""A row without a place in the order is unjudged, and a group of such rows is reported."""

import warnings

import polars as pl
import pytest

import polars_outliers as po

VALUES = [10.0, 11.0, 12.0, 13.0, 900.0, 11.0, 12.0, 10.0, 13.0, 12.0, 800.0, 11.0, 12.0, 13.0]
RULES = [po.IQR(), po.MAD(log=True), po.Range(0, 100), [po.Range(0, 100), po.Hampel(5)]]


def readings(gap=None):
    times = pl.int_range(len(VALUES), eager=True).cast(pl.Float64).scatter(4, gap)
    return pl.DataFrame({"t": times, "x": VALUES})


@pytest.mark.parametrize("gap", [None, float("nan")])
@pytest.mark.parametrize("rule", RULES, ids=["level", "log", "range", "window"])
def test_a_row_without_a_time_is_left_alone(run, rule, gap):
    frame, options = readings(gap), {"columns": "x", "rule": rule, "order_by": "t"}
    assert run(po.outliers, frame, **options)["row"].to_list() == [10]
    assert run(po.summary, frame, **options).select("unjudged", "above").row(0) == (1, 1)
    filled = run(po.clean, frame, action="interpolate", **options)
    assert filled["x"].to_list() == [*VALUES[:10], 11.5, *VALUES[11:]]


def test_a_row_without_a_time_has_no_fences_but_infinity_is_still_an_outlier():
    model = po.fit(readings(4.0), "x", order_by="t")
    batch = pl.DataFrame({"t": [1.0, None, None], "x": [900.0, 900.0, float("inf")]})
    assert model.bounds(batch)["x_upper"].is_null().to_list() == [False, True, True]
    assert model.flag(batch)["x_outlier"].to_list() == [True, False, True]


@pytest.mark.parametrize("name", ["t", "", "*", "^x$"])
def test_the_order_may_have_any_name_and_be_checked_too(run, name):
    flagged = run(po.flag, readings().rename({"t": name}), [name, "x"], order_by=name)
    assert [flags.sum() for flags in flagged.get_columns()[2:]] == [0, 1]


@pytest.mark.parametrize(
    ("rule", "batch", "reason"),
    [
        (po.Hampel(5), {"t": [1.0, 2.0]}, "too few neighbours"),
        ([po.Hampel(5), po.Range(0, 100)], {"t": [1.0, 2.0]}, "too few neighbours"),
        (po.IQR(), {"t": [None, None]}, "no 't'"),
    ],
)
def test_a_batch_of_which_nothing_can_be_judged_warns(rule, batch, reason):
    model = po.fit(readings(), "x", rule=rule, order_by="t")
    with pytest.warns(po.UnjudgedWarning, match=f"in 1 group \\({reason}"):
        model.flag(pl.DataFrame({**batch, "x": [11.0, 900.0]}))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.flag(readings())


def test_a_nested_key_without_a_name_is_not_taken_for_the_order():
    frame = pl.DataFrame({"": [[1]] * len(VALUES), "x": VALUES})
    assert po.flag(frame, "x", by="")["x_outlier"].sum() == 2
