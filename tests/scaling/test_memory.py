import tempfile
from functools import partial

import numpy as np
import polars as pl
import pytest
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.scaling import cases


@pytest.fixture(scope="module", params=cases.SHAPES)
def case(request, tmp_path_factory):
    frame, folder = cases.table(request.param), tmp_path_factory.mktemp("scan")
    for i, part in enumerate([frame[:70_000], frame.clear(), frame[70_000:]]):
        part.write_parquet(folder / f"{i}.parquet")
    return partial(po.fit, pl.scan_parquet(folder), memory="2MiB"), frame


def test_quantile_fences_are_exact(case):
    cases.check_levels(*case)


@pytest.mark.parametrize("rule", [po.ZScore(), po.TrimFit("x", 0.1), po.TrimFit("x", 0.2, 2)])
def test_sums_agree(case, rule):
    cases.check_close(*case, rule)


def test_robust_objectives_agree(case):
    cases.check_robust(*case)


@pytest.mark.parametrize("memory", [1, "300kB", "1GiB"])
def test_any_budget_gives_the_same_fences(memory):
    frame = cases.table("drifting")
    cases.check_levels(partial(po.fit, frame.lazy(), memory=memory), frame)


def test_adjusted_fences_need_whole_groups():
    small = cases.table("tiny")
    cases.check_close(partial(po.fit, small, memory="2MiB"), small, po.AdjustedIQR())
    with pytest.raises(po.OutlierError, match=r"200,000 rows.*AdjustedIQR"):
        po.fit(small, "y", rule=po.AdjustedIQR(), memory="2MiB")


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize("rule", [po.IQR(), po.TrimFit("x", 0.1)])
@pytest.mark.parametrize("rows", [0, 3])
def test_next_to_no_rows(by, rule, rows):
    frame = cases.table("few").head(rows)
    found = po.fit(frame.lazy(), "y", by=by, rule=rule, memory="1MiB").fences
    assert_frame_equal(found, po.fences(frame, "y", by=by, rule=rule))


def changing(before, after, reads):
    """A lazy frame that gives `after` once it was read this many times."""
    seen = []

    def source(columns, predicate, rows, batch_size):
        frame = before if len(seen) < reads else after
        seen.append(frame)
        yield frame.select(columns) if columns else frame

    return register_io_source(source, schema=before.schema)


CHANGES = {
    "row added": lambda frame: pl.concat([frame, frame.head(1)]),
    "row lost": lambda frame: frame.head(-1),
    "new key": lambda frame: frame.with_columns(frame["g"].clone().scatter(5, "new")),
    "one value": lambda frame: frame.with_columns(frame["y"].clone().scatter(5, 0.5)),
    "keys swapped": lambda frame: frame.with_columns(pl.col("g").reverse()),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("shape", ["few", "mixed"])
@pytest.mark.parametrize("reads", [1, 2, 3])
@pytest.mark.parametrize("fallback", [None, "overall"])
def test_a_changing_source_is_never_a_wrong_answer(change, shape, reads, fallback):
    before = cases.table(shape)
    after = CHANGES[change](before)
    options = {"by": "g", "rule": po.MAD(min_rows=30), "fallback": fallback}
    try:
        found = po.fit(changing(before, after, reads), ["x", "y"], memory="2MiB", **options).fences
    except po.OutlierError as error:
        assert "changed between" in str(error)  # noqa: PT017
    else:
        assert any(found.equals(po.fences(f, ["x", "y"], **options)) for f in (before, after))


def test_a_changed_value_is_an_error():
    before = cases.table("few")
    # After the keys, the first rows and the medians, and before the distances from those.
    source = changing(before, CHANGES["one value"](before), 3)
    with pytest.raises(po.OutlierError, match="changed between"):
        po.fit(source, by="g", rule=po.MAD(), memory="2MiB")


def test_temporary_files_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    frame = cases.table("tiny")
    assert po.fit(frame, "y", by="g", memory="1MiB").fences["n"].sum() == frame.height
    with pytest.raises(po.OutlierError):
        po.fit(changing(frame, frame.head(-1), 1), "y", by="g", memory="1MiB")
    assert not list(tmp_path.iterdir())


def test_a_rare_dummy_is_found_among_many_rows():
    rng = np.random.default_rng(0)
    x, dummy = rng.normal(size=cases.ROWS), np.arange(cases.ROWS) % 50_000 == 7
    frame = pl.DataFrame({"x": x, "d": dummy, "y": x + 30 * dummy + rng.normal(size=len(x)) / 10})
    for memory in (None, "2MiB"):
        coef = po.fit(frame, "y", rule=po.RobustFit(["x", "d"]), memory=memory).fences["coef"][0]
        assert coef == pytest.approx({"x": 1, "d": 30}, rel=0.01)


@pytest.mark.parametrize("memory", ["lots", 0, -5, "1 parsec"])
def test_a_bad_budget_is_named(memory):
    with pytest.raises(po.OutlierError, match="memory must be a size"):
        po.fit(pl.DataFrame({"x": [1]}), memory=memory)


@pytest.mark.skipif(pl.get_index_type() != pl.UInt32, reason="this Polars counts further")
def test_more_rows_than_polars_counts(tmp_path):
    path = tmp_path / "ones.parquet"
    pl.select(x=pl.repeat(1, 2**22, dtype=pl.UInt8)).write_parquet(path, row_group_size=2**22)
    with pytest.raises(po.OutlierError, match=r"4,294,967,295 rows.*rt64"):
        po.fit(pl.scan_parquet([path] * 1025), memory="64MiB")
