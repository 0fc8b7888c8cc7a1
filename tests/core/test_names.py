"""Column names are literal, and the user's names win over ours."""

import polars as pl
import pytest

import polars_outliers as po
from tests.core.support import B, each

ODD = ["*", "^x$", "^.*$", "", "a b.c", "größe"]
OURS = ["status", "column", "n", "lower", "q1", "row", "value", "score", "hint", "rows", "above"]


@each("name", [*ODD, "value", "n", "literal", "len"])
def test_any_name_for_a_column(run_both, name):
    frame = pl.DataFrame({"x": B[::-1], name: B, "g": "a"})
    assert run_both.flagged(frame, name, by="g") == [4]
    assert run_both(po.outliers, frame, name).select("row", "column").rows() == [(4, name)]
    assert run_both(po.summary, frame, by="g")["column"].to_list() == ["x", name]
    model = run_both.fit(frame, name, by="g")
    for action, last in [("cap", 16), ("null", None)]:
        assert run_both(model.clean, frame, action=action).row(4) == (10, last, "a")


@each("name", [*ODD, *OURS])
def test_any_name_for_a_key_or_label(run_both, name):
    frame = pl.DataFrame({name: "theirs", "x": B})
    plain = pl.DataFrame({"g": "theirs", "x": B})
    calls = [(po.fences, "by"), (po.summary, "by"), (po.outliers, "by"), (po.outliers, "label")]
    for verb, argument in calls:
        result = run_both(verb, frame, "x", **{argument: name})
        expected = verb(plain, "x", **{argument: "g"})
        assert result.rows() == expected.rows()
        assert result.columns == [{"g": name, name: f"{name}_"}.get(c, c) for c in expected.columns]
    assert run_both(run_both.fit(frame, "x", by=name).clean, frame, action="drop").height == 4


@each("name", [*ODD, "intercept", "n"])
def test_any_name_for_a_predictor(run_both, name):
    frame = pl.DataFrame({name: range(12), "x": [*range(0, 22, 2), 99]})
    rule = po.RobustFit(on=name)
    assert run_both(po.fences, frame, rule=rule)["coef"].item() == {name: pytest.approx(2)}
    assert run_both.flagged(frame, rule=rule) == [11]


def test_our_name_gains_underscores_until_it_is_free(run):
    frame = pl.DataFrame({"status": "a", "status_": "b", "x": B})
    summary = run(po.summary, frame, by=["status", "status_"])
    assert summary.select("status", "status_", "status__").row(0) == ("a", "b", "ok")


def test_a_label_may_be_a_key_or_a_checked_column(run):
    found = run(po.outliers, pl.DataFrame({"g": "a", "x": B}), "x", by="g", label=["g", "x"])
    assert found.select("g", "x", "value").rows() == [("a", 50, 50)]


def test_nothing_is_overwritten():
    frame = pl.DataFrame({"x": B, "x_outlier": "mine", "x_lower": "mine"})
    for suffix in ("_outlier", ""):
        with pytest.raises(po.OutlierError, match="suffix"):
            po.flag(frame.lazy(), "x", suffix=suffix)
    with pytest.raises(po.OutlierError, match="x_lower"):
        po.fit(frame, "x").bounds(frame)
