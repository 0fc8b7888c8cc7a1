"""A model cleans only what was named, notices a group that has moved, and gives no row away."""

import warnings

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from tests.core.support import B, column, each, groups

HISTORY = pl.DataFrame({"id": range(1, 101), "amount": [10, 11, 12, 13] * 25})
BATCH = pl.DataFrame({"id": [201, 202, 203], "amount": [11, 12, 99]})


def test_columns_that_nobody_named_are_not_cleaned(run, tmp_path):
    run.fit(HISTORY).save(tmp_path / "model")
    model = po.load(tmp_path / "model")
    with pytest.raises(po.OutlierError, match=r"columns.*\['id', 'amount'\]"):
        run(model.clean, BATCH, action="cap")
    capped = run(model.clean, BATCH, action="cap", columns="amount")
    assert capped.rows() == [(201, 11), (202, 12), (203, 14)]
    assert run(model.clean, BATCH.drop("id"), action="drop", columns="amount").height == 2


def test_columns_must_be_the_models():
    with pytest.raises(po.OutlierError, match="'id', which is not in the model"):
        po.fit(HISTORY, "amount").clean(BATCH, action="drop", columns="id")


def test_a_model_of_some_columns_is_saved_as_that(tmp_path):
    po.fit(HISTORY).only("amount").save(tmp_path / "model")
    assert po.load(tmp_path / "model").clean(BATCH, action="drop").height == 2


@each("backend", ["polars", "numba"])
def test_a_group_that_has_moved_gives_a_warning(backend):
    model = po.fit(groups(a=B * 4, b=B * 4), "x", by="g", rule=[po.IQR(), po.Range(lower=0)])

    def warned(values):
        with warnings.catch_warnings(record=True, action="always") as caught:
            model.clean(groups(a=[12] * 30, b=values), action="drop", backend=backend)
        return [str(each.message) for each in caught if each.category is po.MovedWarning]

    [message] = warned([720] * 11 + [12] * 9 + [None] * 9)
    assert "11 of 20 values of 'x' where g='b'" in message
    assert not warned([720] * 10 + [12] * 10)
    assert not warned([720] * 19)


def test_fixed_limits_do_not_make_a_group_moved():
    model = po.fit(column(list(range(-20, 20))), "x", rule=[po.IQR(), po.Range(lower=0)])
    with warnings.catch_warnings(action="error"):
        assert model.clean(column([-1] * 30), action="drop").is_empty()


@each("rule", [po.IQR(), po.MAD(min_rows=1), po.ZScore(), po.IQR(log=True), po.RobustFit("t")])
def test_no_statistic_is_stored_for_a_group_of_one_row(rule, tmp_path):
    frame = groups(a=[*range(1, 30)], lone=[123_456]).with_columns(t=pl.col("x") ** 2)
    po.fit(frame, "x", by="g", rule=rule).save(tmp_path / "model")
    stored = pl.read_parquet(tmp_path / "model").filter(key0="lone")["check0_0"].item()
    assert {name for name, value in stored.items() if value is not None} == {"n", "status"}


def test_a_range_does_not_hide_that_nothing_was_learned(run):
    frame, rule = column([0] * 8 + [0.1, 9999, -1]), [po.IQR(), po.Range(lower=0)]
    summary = run(po.summary, frame, rule=rule)
    assert summary.select("status", "unjudged", "below").row(0) == ("zero_spread", 10, 1)
    model = run.fit(groups(a=B), "x", by="g", rule=rule)
    summary = run(model.summary, groups(z=[5, -5]))
    assert summary.select("status", "unjudged", "below").row(0) == ("unseen", 1, 1)
    with pytest.warns(po.UnjudgedWarning, match="10 values"):
        po.flag(frame, rule=rule, backend=run.backend)


def test_nor_that_a_row_lacks_its_predictor(run_lines):
    x = np.arange(30.0)
    frame = pl.DataFrame({"t": [None, *x[1:]], "x": 2 * x + np.sin(x)})
    summary = run_lines(po.summary, frame, "x", rule=[po.RobustFit("t"), po.Range(lower=0)])
    assert summary.select("status", "unjudged").row(0) == ("ok", 1)


@pytest.mark.parametrize("gap", [None, float("nan")])
def test_a_group_that_has_moved_is_not_hidden_by_its_missing_values(gap):
    model = po.fit(pl.DataFrame({"x": [10.0, 11.0, 12.0, 13.0]}), "x")
    with pytest.warns(po.MovedWarning, match="30 of 30"):
        model.clean(pl.DataFrame({"x": [99.0] * 30 + [gap] * 300}), action="null")
