"""Lazy plans: nothing is read early, native ones hold no Python, and later steps change nothing."""

import io
import os
import subprocess
import sys
from functools import partial

import polars as pl
import pytest
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal

import polars_outliers as po
from polars_outliers.engine import deferred
from tests.core.support import LEVEL_RULES, RULES, B, column, each, messy

pytestmark = pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")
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


def in_slices(frame):
    def source(columns, predicate, n_rows, batch_size):
        rows = frame.head(n_rows) if n_rows is not None else frame
        rows = rows if predicate is None else rows.filter(predicate)
        return rows.select(columns or frame.columns).iter_slices(170)

    return register_io_source(source, schema=frame.schema)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(deferred, "_BATCH_BYTES", 3000)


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


@each("backend", ["auto", "polars", "numba"])
@each("learns", [True, False])
def test_a_checked_column_whose_result_is_unused_is_not_read(backend, learns):
    model, options = po.fit(messy(), ["x", "y"], by="g"), {"columns": ["x", "y"], "by": "g"}
    flag, clean = (model.flag, model.clean)
    if learns:
        flag, clean = partial(po.flag, **options), partial(po.clean, **options)
    for call, used in [(flag, "y_outlier"), (partial(clean, action="cap"), "y")]:
        scan, reads = watched(messy())
        result = call(scan, backend=backend).select("id", used).collect()
        assert reads == [{"id", "g", "y"}]
        assert_frame_equal(result, call(messy().lazy()).collect().select("id", used))


def test_columns_that_are_judged_together_stay_together():
    plan = po.flag(messy().lazy(), ["x", "y"], rule=po.MCD())
    assert_frame_equal(plan.select("y_outlier").collect(), plan.collect().select("y_outlier"))


@each("action", ["drop", "cap"])
def test_a_filter_on_a_models_result_reaches_the_source(action):
    frame, tests = messy(), []

    def source(columns, predicate, n_rows, batch_size):
        tests.append(predicate.meta.root_names())
        yield frame.filter(predicate).select(columns or frame.columns)

    clean = partial(po.fit(frame, "x", by="g").clean, action=action)
    wanted = (pl.col("id") % 2 == 0) & (pl.col("x") > frame["x"].median())
    found = clean(register_io_source(source, schema=frame.schema)).filter(wanted).collect()
    assert_frame_equal(found, clean(frame.lazy()).collect().filter(wanted))
    assert [set(names) for names in tests] == [{"id", "x"} if action == "drop" else {"id"}]


@each("action", ["drop", "cap", "previous"])
def test_a_query_on_a_models_result_equals_that_query_on_its_rows(action, small_batches):
    frame = messy(1, 3000)
    model = po.fit(messy(), "x", by="g")
    plan = model.clean(in_slices(frame), action=action, keep=pl.col("id") < pl.col("id").median())
    whole, even = plan.collect(), pl.col("id") % 2 == 0
    for query in (
        lambda rows: rows.head(2000),
        lambda rows: rows.head(2000).filter(even),
        lambda rows: rows.filter(even).head(1000),
        lambda rows: rows.filter(even | pl.col("x").is_null()),
        lambda rows: rows.filter(pl.col("id") < 0),
        lambda rows: rows.select("t").tail(5),
        lambda rows: rows.select(pl.len()),
    ):
        assert_frame_equal(query(plan).collect(), query(whole))


@each("learns", [True, False])
def test_more_plans_at_once_than_polars_has_threads_for(learns, tmp_path):
    messy().write_parquet(tmp_path / "rows.parquet")
    code = f"""
import threading, polars as pl, polars_outliers as po
po.engine.deferred._STREAMS = threading.Semaphore(4)
po.base.streams._CROWD = 4
scan = lambda: pl.scan_parquet("rows.parquet")
flag = (lambda rows: po.flag(rows, "x")) if {learns} else po.fit(scan(), "x").flag
results = pl.collect_all([flag(scan()) for _ in range(30)])
assert pl.concat(results).equals(pl.concat([flag(scan().collect())] * 30))
"""
    environment = os.environ | {"POLARS_MAX_BLOCKING_THREAD_COUNT": "16"}
    command = [sys.executable, "-c", code]
    assert (
        subprocess.run(command, cwd=tmp_path, env=environment, timeout=120, check=False).returncode
        == 0
    )


def test_a_process_ends_well_while_a_batch_is_left_behind():
    code = """
import time, polars as pl, polars_outliers as po
from polars_outliers.base.streams import scan_batches
rows = pl.DataFrame({"x": [1, 2, 3]})
def read(request):
    yield rows
    for _ in range(500):
        time.sleep(0.001)
    yield rows
scan_batches(read, rows.schema).filter(pl.col("x") > 1).head(1).collect()
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=120, check=False).returncode == 0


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
def test_a_model_gives_the_same_in_any_batches(rule, small_batches):
    model, frame = po.fit(messy(), "x", by="g", rule=rule), messy(1, 3000)
    frame = frame.with_columns(pl.col("g").replace("b", "new"))
    scan = in_slices(frame)
    for method in [model.flag, model.summary, model.bounds, partial(model.outliers, label="id")]:
        twin = method(frame.lazy(), backend="polars").collect()
        assert_frame_equal(method(scan).collect(engine="streaming"), twin, check_exact=True)


@pytest.fixture
def nothing_is_small(monkeypatch, small_batches):
    monkeypatch.setattr(deferred, "_MAX_HELD_BYTES", 0)


def changing(*frames):
    """A source that gives the next frame at each reading, and the last one ever after."""
    readings = list(frames)

    def source(columns, predicate, n_rows, batch_size):
        frame = readings.pop(0) if len(readings) > 1 else readings[0]
        return frame.select(columns or frame.columns).iter_slices(170)

    return register_io_source(source, schema=frames[0].schema)


@each("rule", [*RULES, po.Hampel(), po.ESD()])
@each("action", ["drop", "cap", "interpolate"])
def test_a_large_source_is_streamed_and_gives_the_same(rule, action, nothing_is_small):
    frame = messy(1, 1500)
    options = {"by": "g", "rule": rule, "action": action, "keep": pl.col("id") % 5 == 0}
    found = po.clean(in_slices(frame), "x", fallback="overall", **options).collect()
    assert_frame_equal(found, po.clean(frame, "x", fallback="overall", **options))


def test_only_the_judged_columns_of_a_large_source_are_read_for_the_fit(nothing_is_small):
    scan, reads = watched(messy())
    po.flag(scan, "x", by="g").collect()
    assert reads[-2:] == [{"g", "x"}, set(messy().columns)]


def test_a_large_source_may_change_its_order(nothing_is_small):
    frame = messy(1, 1500)
    found = po.flag(changing(frame, frame, frame.reverse()), "x", by="g").collect()
    assert_frame_equal(found, po.flag(frame, "x", by="g").reverse())


@each("rule", [po.IQR(), po.Hampel()])
@pytest.mark.parametrize("change", ["value", "key", "shorter", "longer"])
def test_a_large_source_that_changes_its_rows_is_an_error(rule, change, nothing_is_small):
    frame, is_last = messy(1, 1500), pl.col("id") == 1499
    other = {
        "value": frame.with_columns(x=pl.when(is_last).then(3.25).otherwise("x")),
        "key": frame.with_columns(g=pl.when(is_last).then(pl.lit("z")).otherwise("g")),
        "shorter": frame.head(-1),
        "longer": pl.concat([frame, frame.head(1)]),
    }[change]
    with pytest.raises(po.OutlierError, match=r"read twice.*collect it"):
        po.flag(changing(frame, frame, other), "x", by="g", rule=rule).collect()
