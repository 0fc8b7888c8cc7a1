"""A native plan stacks like columns. It gives what a frame in memory gives, and grows in step."""

from functools import partial

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from polars_outliers.engine.polars import native
from polars_outliers.engine.polars.statistics import ColumnRequest, aggregate_groups, merge_requests
from polars_outliers.engine.task import resolve_task
from tests.core.support import INF, NAN, each, messy
from tests.core.test_lazy import assert_native, watched

pytestmark = pytest.mark.filterwarnings(
    "ignore::polars_outliers.UnjudgedWarning", "ignore::polars_outliers.MovedWarning"
)
ACTIONS = ["drop", "cap", "null", "expected", "previous", "interpolate"]
VERBS = ["flag", "outliers", "summary", "fences", *ACTIONS]


def call(owner, verb, frame, **options):
    if verb in ACTIONS:
        verb, options["action"] = "clean", verb
    return getattr(owner, verb)(frame, backend="polars", **options)


def varied(seed, n=300):
    """Stacks of unequal depths, whose columns are interleaved. Two have no spread."""
    rng, rows = np.random.default_rng(seed), messy(seed, n)
    rain = np.where(rng.random(n) < 0.8, 0, rng.exponential(1, n))
    rain[:: n // 4] = 9999
    return rows.with_columns(
        a=rng.standard_t(2, n) * 100,
        day=pl.col("y").cast(pl.Date),
        rain=rain,
        logged=rng.lognormal(0, 1, n).round(1),
        b=pl.Series(rng.standard_t(2, n)).scatter([5, 6, 7], [NAN, INF, -INF]),
        z=pl.col("y").reverse(),
        also_logged=pl.Series(rain + 1),
        c=pl.col("x").reverse(),
        gone=pl.lit(None, pl.Float64),
    )


def rules_of(frame):
    rules = dict.fromkeys(frame.drop("id", "g", "t").columns, po.IQR())
    two = [po.MAD(log=True), po.IQR(3), po.Range(upper=50)]
    return rules | {"logged": two, "also_logged": two}


def assert_same(native, in_memory):
    for engine in ("in-memory", "streaming"):
        assert_frame_equal(native.collect(engine=engine), in_memory, check_exact=True)


@each("verb", VERBS)
@pytest.mark.parametrize(
    ("options", "few_columns"),
    [({}, 1), ({"by": "g"}, 16), ({"by": "g", "fallback": "overall"}, 1)],
    ids=["ungrouped", "grouped", "fallback"],
)
def test_stacks_learn_what_single_columns_do(verb, options, few_columns, monkeypatch):
    monkeypatch.setattr(native, "_FEW_COLUMNS", few_columns)
    frame = varied(0)
    options = options | {"rule": rules_of(frame)}
    options |= {"outliers": {"label": ["x", "id"]}, "interpolate": {"order_by": "t"}}.get(verb, {})
    assert_same(call(po, verb, frame.lazy(), **options), call(po, verb, frame, **options))


@each("verb", ["flag", "bounds", "outliers", "summary", "cap"])
@each("by", [None, "g"])
def test_a_models_stacks_may_predict_each_other(verb, by):
    frame = varied(0)
    lines = dict.fromkeys(["c", "a"], po.TrimFit(on="x", trim=0.1))
    model = po.fit(frame.filter(pl.col("g").ne_missing("b")), by=by, rule=rules_of(frame) | lines)
    batch = varied(1).cast({"g": pl.Categorical})
    assert_same(call(model, verb, batch.lazy()), call(model, verb, batch))


@each("verb", ["flag", "outliers", "summary", "fences", "drop"])
@each("by", [None, "g"])
def test_no_rows_stay_none(verb, by):
    frame = varied(0).clear()
    run = partial(call, po, verb, columns=["x", "y", "a", "b"], by=by)
    assert_same(run(frame.lazy()), run(frame))


@each("verb", VERBS)
@pytest.mark.parametrize("alike", [True, False], ids=["one rule", "a rule each"])
def test_a_plan_grows_no_faster_than_its_columns(verb, alike):
    def size(width):
        rules = {f"x{i:03}": po.IQR(1.5 if alike else 1 + i / 64) for i in range(width)}
        frame = pl.LazyFrame(schema={"g": pl.Int8} | dict.fromkeys(rules, pl.Float64))
        return len(call(po, verb, frame, by="g", rule=rules).explain())

    assert size(36) < 2.1 * size(18)


@each("verb", ["flag", "drop", "cap", "summary"])
@each("by", [None, "g"])
def test_a_source_may_give_its_rows_in_any_order(verb, by):
    frame = varied(0, 20_000)
    run = partial(call, po, verb, columns=["x", "rain", "a"], by=by)
    found = run(frame.lazy().unique("id")).collect()
    assert_frame_equal(found if verb == "summary" else found.sort("id"), run(frame))


def test_a_model_brings_over_a_thousand_terms_to_the_rows():
    values = np.random.default_rng(0).standard_t(2, (40, 260))
    frame = pl.DataFrame(values).with_columns(g=pl.int_range(40) % 2)
    model = po.fit(frame, frame.columns[:-1], by="g", backend="polars")
    assert_frame_equal(call(model, "cap", frame.lazy()).collect(), call(model, "cap", frame))


@each("verb", VERBS)
@each("by", [None, "g"])
def test_stacked_plans_serialise_and_read_their_source_once(verb, by, monkeypatch):
    monkeypatch.setattr(native, "_FEW_COLUMNS", 1)
    run = partial(call, po, verb, columns=["x", "y", "a", "rain"], by=by)
    assert_native(run(varied(0).lazy()))
    scan, reads = watched(varied(0))
    run(scan).collect()
    assert len(reads) == 1


def test_only_the_values_of_groups_without_spread_are_kept():
    rows = pl.LazyFrame({"x": [0.0] * 50 + list(range(5000)), "g": [0] * 50 + [1] * 5000})
    task = resolve_task(rows.collect_schema(), "x", "g", po.IQR())
    [merged] = merge_requests(task.requests).values()
    found = aggregate_groups(rows, [pl.col("g")], {"x": ColumnRequest(merged, "x", pl.Float64())})
    # Arrow counts the buffers, with whatever lies under a null.
    assert 50 * 8 <= found.collect().to_arrow().get_total_buffer_size() < 5000


@pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")
@pytest.mark.parametrize("fallback", [None, "overall"])
def test_a_wide_model_judges_unseen_groups(fallback):
    rng = np.random.default_rng(0)
    columns = {f"x{i}": rng.standard_t(2, 120) for i in range(105)}
    frame = pl.DataFrame({"key": ["a", "new", None] * 40, **columns})
    known = frame.filter(pl.col("key").ne_missing("new"))
    model = po.fit(known, list(columns), by="key", fallback=fallback)
    for verb in model.flag, model.summary, partial(model.clean, action="cap"):
        assert verb(frame.lazy(), backend="polars").collect().equals(verb(frame))
