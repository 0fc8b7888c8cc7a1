"""Lazy plans: nothing is read early, native ones hold no Python, and later steps change nothing."""

import io
from functools import partial

import polars as pl
import pytest
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.core.support import LEVEL_RULES, RULES, B, column, each, messy

VERBS = [po.fences, po.flag, po.outliers, po.summary, partial(po.clean, action="cap")]


def watched(frame):
    """A scan of the frame, and a list that gains the columns of each read."""
    reads = []

    def source(columns, predicate, n_rows, batch_size):
        reads.append(set(columns or frame.columns))
        rows = frame.head(n_rows) if n_rows is not None else frame
        rows = rows if predicate is None else rows.filter(predicate)
        yield rows.select(columns or frame.columns)

    return register_io_source(source, schema=frame.schema), reads


def assert_native(plan):
    assert not any(word in plan.explain().lower() for word in ("python", "opaque", "udf"))
    saved = plan.serialize()
    assert b"polars_outliers" not in saved
    assert_frame_equal(pl.LazyFrame.deserialize(io.BytesIO(saved)).collect(), plan.collect())


@each("rule", RULES)
@pytest.mark.parametrize("backend", ["auto", "numba"])
def test_no_rows_are_read_before_collect(rule, backend):
    scan, reads = watched(messy())
    plans = [
        verb(scan, "x", by="g", rule=rule, backend=backend, fallback="overall") for verb in VERBS
    ]
    schemas = [plan.collect_schema() for plan in plans]
    assert not reads
    assert [plan.collect().schema for plan in plans] == schemas


@pytest.mark.parametrize("backend", ["polars", "numba"])
@pytest.mark.parametrize("verb", VERBS)
def test_only_the_columns_in_use_are_read(backend, verb):
    scan, reads = watched(messy())
    plan = verb(scan, "x", by="g", backend=backend)
    plan.select(pl.exclude("id", "t", "y")).collect()
    assert set.union(*reads) == {"g", "x"}


@each("rule", LEVEL_RULES)
@each("by", [None, "g"])
def test_native_plans_serialise_and_hold_no_python(rule, by):
    for verb in VERBS:
        options = {"by": by, "rule": rule, "fallback": "overall", "backend": "polars"}
        assert_native(verb(messy().lazy(), ["x", "y"], **options))


@each("rule", RULES)
def test_a_model_is_applied_natively(rule):
    model = po.fit(messy(), "x", by="g", rule=rule)
    methods = [model.flag, model.outliers, model.summary, partial(model.clean, action="cap")]
    scan, reads = watched(messy(1))
    for method in [*methods, model.bounds]:
        assert_native(method(messy(1).lazy(), backend="polars"))
        assert isinstance(method(scan), pl.LazyFrame)
    assert not reads


def test_fit_reads_at_once_and_never_again():
    scan, reads = watched(messy())
    model = po.fit(scan, "x", by="g")
    assert reads
    reads.clear()
    assert model.fences.height == model.summary(messy()).height == 6
    assert not reads


@pytest.mark.parametrize("backend", ["polars", "numba"])
@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@each("by", [None, "g"])
def test_later_steps_do_not_move_ahead_of_the_fences(backend, engine, by):
    plan = po.flag(column(B).with_columns(g=1).lazy(), "x", by=by, backend=backend).drop("g")
    for later in (plan.filter(pl.col("x") > 12), plan.tail(2), plan.slice(3, 2)):
        assert later.collect(engine=engine).rows() == [(13, False), (50, True)]


@each("rule", [po.IQR(), po.RobustFit(on="t")])
@pytest.mark.parametrize("backend", ["polars", "numba"])
@pytest.mark.parametrize("verb", VERBS)
def test_a_query_on_a_plan_equals_that_query_on_its_result(rule, backend, verb):
    plan = verb(messy().lazy(), "x", by="g", rule=rule, backend=backend, fallback="overall")
    whole = plan.collect()
    for query in (
        lambda frame: frame.filter(pl.col("g").is_in(["a", "tiny"])),
        lambda frame: frame.head(3),
        lambda frame: frame.select(pl.len()),
        lambda frame: frame.select(pl.last()),
    ):
        assert_frame_equal(query(plan).collect(), query(whole))


@pytest.mark.parametrize("backend", ["polars", "numba"])
def test_a_source_without_a_fixed_order_gets_the_right_flags(backend):
    frame = messy(n=20_000)
    plan = po.flag(frame.lazy().unique("id"), "x", by="g", backend=backend)
    assert_frame_equal(plan.collect().sort("id"), po.flag(frame.lazy(), "x", by="g").collect())


@each("backend", ["auto", "polars", "numba"])
@each("engine", ["in-memory", "streaming"])
def test_a_random_source_is_drawn_once(backend, engine):
    frame = pl.DataFrame({"x": [float(i**3) for i in range(200)]})
    source = frame.lazy().filter(pl.int_range(pl.len()).shuffle() < 10)
    for _ in range(8):
        flagged = po.flag(source, backend=backend, rule=po.IQR(k=0.1)).collect(engine=engine)
        assert flagged.equals(po.flag(flagged.select("x"), rule=po.IQR(k=0.1)))


@each("backend", ["auto", "polars", "numba"])
def test_the_source_is_read_once(backend):
    model = po.fit(messy(), "x", by="g")
    learning = [partial(verb, columns="x", by="g", fallback="overall") for verb in VERBS]
    for call in [*learning, model.flag, model.outliers, model.summary]:
        scan, reads = watched(messy())
        call(scan, backend=backend).collect()
        assert len(reads) == 1


@each("rule", [po.IQR(), po.RobustFit(on="t")])
def test_a_model_gives_the_same_in_any_batches(rule):
    model, frame = po.fit(messy(), "x", by="g", rule=rule), messy(1, 3000)
    frame = frame.with_columns(pl.col("g").replace("b", "new"))
    scan = register_io_source(
        lambda columns, *_: frame.select(columns or frame.columns).iter_slices(170),
        schema=frame.schema,
    )
    for method in [model.flag, model.summary, model.bounds, partial(model.outliers, label="id")]:
        twin = method(frame.lazy(), backend="polars").collect()
        assert_frame_equal(method(scan).collect(engine="streaming"), twin, check_exact=True)
