"""The expressions agree with the verbs, in every context."""

import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.core.support import DTYPES, LEVEL_RULES, B, column, each, messy

NAMES = ["is_outlier", "cap", "lower_fence", "upper_fence"]
RULES = [*LEVEL_RULES, po.AdjustedIQR(), po.IQR(tail="upper"), [po.IQR(), po.Range(8)]]


@pytest.fixture(params=["in-memory", "streaming"])
def engine(request):
    return request.param


@each("rule", RULES)
@each("by", [None, "g"])
@pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")
def test_they_agree_with_the_verbs(engine, rule, by):
    frame = messy().lazy()
    model = po.fit(frame, ["x", "y"], by=by, rule=rule)
    expected = {
        po.is_outlier: model.flag(frame).select(x="x_outlier", y="y_outlier"),
        po.cap: model.clean(frame, action="cap").select("x", "y"),
        po.lower_fence: model.bounds(frame).select(x="x_lower", y="y_lower"),
        po.upper_fence: model.bounds(frame).select(x="x_upper", y="y_upper"),
    }
    for function, result in expected.items():
        expr = function(pl.col("x", "y"), rule)
        found = frame.with_columns(expr.over(by) if by else expr).select("x", "y")
        assert_frame_equal(found.collect(engine=engine), result.collect(), rel_tol=1e-12)


@each("rule", RULES)
def test_in_agg(engine, rule):
    frame = messy().lazy()
    found = frame.group_by("g").agg(
        lower=po.lower_fence("x", rule),
        upper=po.upper_fence("x", rule),
        out=po.is_outlier("x", rule).sum().cast(pl.Int64),
    )
    counts = po.summary(frame, "x", by="g", rule=rule).select(out=pl.col("below") + pl.col("above"))
    fences = po.fences(frame, "x", by="g", rule=rule).select("g", "lower", "upper")
    assert_frame_equal(
        found.sort("g", nulls_last=True).collect(engine=engine),
        fences.collect().hstack(counts.collect()),
    )


@each("rule", [po.IQR(), [po.MAD(log=True), po.Range(upper=20)]])
def test_a_result_can_be_aggregated_on_its_own(engine, rule):
    frame = messy().lazy()
    flagged = po.flag(frame, "x", by="g", rule=rule, backend="polars")
    capped = po.clean(frame, "x", by="g", rule=rule, action="cap", backend="polars")
    for query in (
        lambda rows, each: rows.group_by("g").agg(x=each.max()).sort("g"),
        lambda rows, each: rows.select(x=each.min().over("g")),
    ):
        for ours, rows, name in [(po.is_outlier, flagged, "x_outlier"), (po.cap, capped, "x")]:
            found = query(frame, ours("x", rule)).collect(engine=engine)
            assert_frame_equal(found, query(rows, pl.col(name)).collect())


def test_in_filters(engine):
    frame, out = column([*B, None]).lazy(), po.is_outlier("x")
    assert frame.filter(~out).collect(engine=engine)["x"].to_list() == [*B[:4], None]
    later = frame.with_columns(out=out).filter(pl.col("x") > 12)
    assert later.collect(engine=engine).rows() == [(13, False), (50, True)]


@each("dtype", DTYPES)
def test_every_type(dtype):
    frame = column(B, dtype)
    assert frame.select(po.is_outlier("x"))["x"].arg_true().to_list() == [4]
    assert_frame_equal(frame.select(po.cap("x")), column([*B[:4], 16], dtype), check_exact=True)
    assert frame.select(po.cap("x")).equals(frame.lazy().select(po.cap("x").over(1)).collect())


def test_selectors_computed_values_and_literal_names():
    frame = pl.DataFrame({"*": B, "^x$": B[::-1], "text": "a"})
    assert frame.select(po.is_outlier(cs.numeric()).arg_true()).rows() == [(4, 0)]
    assert frame.select(po.upper_fence("*")).to_dict(as_series=False) == {"*": [16]}
    assert frame.select(po.upper_fence(pl.first() * 2).name.suffix("!")).rows() == [(32,)]


def test_an_empty_frame():
    frame = column(B).clear()
    assert frame.select(po.is_outlier("x")).schema == {"x": pl.Boolean}
    assert frame.select(po.cap("x")).is_empty()
    assert frame.select(po.upper_fence("x")).rows() == [(None,)]


def test_text_is_refused_by_name():
    with pytest.raises(po.OutlierError, match="city"):
        pl.DataFrame({"city": ["a"]}).select(po.is_outlier("city"))


@each("name", NAMES)
def test_the_namespace_delegates(name):
    frame, rule = messy(), po.MAD(k=2)
    method, function = getattr(pl.col("x", "y").outliers, name), getattr(po, name)
    assert_frame_equal(frame.select(method()), frame.select(function(pl.col("x", "y"))))
    assert_frame_equal(frame.select(method(rule)), frame.select(function(pl.col("x", "y"), rule)))


def test_inside_lists_and_structs():
    lists = pl.DataFrame({"x": [B, B[::-1]]}).select(pl.col("x").list.eval(po.cap(pl.element())))
    assert lists["x"].to_list() == [[10, 11, 12, 13, 16], [16, 13, 12, 11, 10]]
    structs = column(B).select(pl.struct("x").struct.with_fields(x=po.cap(pl.field("x"))))
    assert structs.unnest("x")["x"].to_list() == [10, 11, 12, 13, 16]
