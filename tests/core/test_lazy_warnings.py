"""A lazy result gives the warnings of an eager one when it is collected, unless it is native."""

import warnings
from functools import partial

import polars as pl
import pytest

import polars_outliers as po
from polars_outliers.engine import deferred
from tests.core.support import each, messy
from tests.core.test_lazy import in_slices


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(deferred, "_BATCH_BYTES", 3000)


def given(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call()
    return [(each.category, str(each.message)) for each in caught]


@each("engine", ["in-memory", "streaming"])
@each("held_bytes", [0, 10**9])
@each("rule", [po.IQR(), po.RobustFit("t")])
def test_they_are_those_of_the_whole_frame(engine, held_bytes, rule, monkeypatch):
    monkeypatch.setattr(deferred, "_MAX_HELD_BYTES", held_bytes)
    frame, model = messy(1, 1500), po.fit(messy(), "x", by="g", rule=rule)
    options = {"columns": "x", "by": "g", "rule": rule}
    verbs = [partial(verb, **options) for verb in (po.flag, po.outliers)]
    verbs += [partial(po.clean, action="drop", **options), model.flag, model.outliers]
    for verb in verbs:
        plan, expected = verb(in_slices(frame)), given(partial(verb, frame))
        assert [kind for kind, _ in expected] == [po.UnjudgedWarning]
        assert given(partial(plan.collect, engine=engine)) == expected


@each("action", ["drop", "null", "previous"])
def test_a_batch_that_has_moved_is_warned_of_whatever_its_groups_sizes(action):
    history = pl.DataFrame({"g": list(range(300)) * 10}).with_columns(x=pl.row_index() // 300)
    model = po.fit(history, "x", by="g")
    today = history.head(1500).with_columns(x=pl.col("x") + 1000)
    with pytest.warns(po.MovedWarning, match="1,500 of 1,500 rows"):
        model.clean(in_slices(today), action=action).collect()
    assert not given(model.clean(in_slices(history), action=action).collect)
    assert not given(model.clean(today.lazy(), action=action, backend="polars").collect)


def test_asking_for_the_far_values_is_no_sign_of_a_move():
    history = pl.DataFrame({"x": [*range(1000), *[10**6] * 30]})
    plan = po.fit(history, "x").clean(history.lazy(), action="drop").filter(pl.col("x") > 990)
    assert not given(plan.collect)


def test_a_warning_that_is_an_error_stops_the_query():
    with warnings.catch_warnings(action="error"), pytest.raises(po.UnjudgedWarning):
        po.flag(messy().lazy(), "x", by="g").collect()
