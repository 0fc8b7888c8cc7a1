"""A saved model comes back exactly, and a file that isn't one gets a clear error."""

import json
import pickle
from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.core.support import DTYPES, KEYS, RULES, B, column, each, messy, three_groups


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.parquet"


@pytest.fixture
def saved(path):
    po.fit(column(B)).save(path)
    return path


def assert_round_trips(model, path, batch):
    model.save(path)
    loaded = po.load(str(path))
    assert (loaded.columns, loaded.by, loaded.rules) == (model.columns, model.by, model.rules)
    assert_frame_equal(loaded.fences, model.fences, check_exact=True)
    for verb in ("bounds", "outliers", "summary"):
        found, expected = (getattr(m, verb)(batch.lazy()).collect() for m in (loaded, model))
        assert_frame_equal(found, expected, check_exact=True)


@each("rule", [*RULES, RULES])
@pytest.mark.parametrize("options", [{}, {"by": "g"}, {"by": "g", "fallback": "overall"}], ids=str)
@pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")
def test_every_rule(path, rule, options):
    batch = messy(1).with_columns(pl.col("g").replace("a", "new"))
    assert_round_trips(po.fit(messy(), ["y", "x"], rule=rule, **options), path, batch)


@pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")
def test_every_option(path):
    rules = {
        "x": [po.IQR(1 / 3, "upper", "nearest", 7, 0.1), po.Percentile(None, np.float32(0.9))],
        "y": [po.TrimFit(["x", "t"], 0.29, np.int64(2)), po.RobustFit("t", 0.5, 2.5, 2**40, 12)],
    }
    assert_round_trips(po.fit(messy(), by="g", rule=rules), path, messy(1))


@each("kind", KEYS)
def test_every_type_of_key(path, kind):
    frame = three_groups(KEYS[kind])
    assert_round_trips(po.fit(frame, "x", by="g"), path, frame)


@each("dtype", [*DTYPES, pl.Null])
def test_every_type_of_column(path, dtype):
    frame = column([None] * 5 if dtype == pl.Null else B, dtype)
    assert_round_trips(po.fit(frame, "x"), path, frame)


@each("limit", [date(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC), time(1), timedelta(1, 2, 3)])
def test_limits_on_times(path, limit):
    assert_round_trips(po.fit(column([limit]), "x", rule=po.Range(limit)), path, column([limit]))


@pytest.mark.filterwarnings("ignore::polars_outliers.UnjudgedWarning")
def test_odd_names_and_no_groups(tmp_path):
    frame = pl.DataFrame({"*": B, "key0": "a", "^type0$": B, 'ü"': 1})
    for rows in (frame, frame.clear()):
        model = po.fit(rows, by=['ü"', "key0"])
        assert_round_trips(model, tmp_path / "model [1]*.parquet", frame)


def test_a_model_pickles_for_worker_processes():
    model = po.fit(messy(), "x", by="g", rule=RULES)
    assert pickle.loads(pickle.dumps(model)).bounds(messy()).equals(model.bounds(messy()))


def test_it_is_one_plain_parquet_file(saved):
    assert list(saved.parent.iterdir()) == [saved]
    assert json.loads(pl.read_parquet_metadata(saved)["polars_outliers"])["version"] == 3


def test_a_changed_or_missing_byte_is_noticed(saved):
    content = saved.read_bytes()
    for at in range(0, len(content), 7):
        flipped = content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]
        for damaged in (flipped, content[:at]):
            saved.write_bytes(damaged)
            with pytest.raises(po.OutlierError, match=r"model\.parquet"):
                po.load(saved)


@pytest.mark.parametrize(
    "make",
    [
        lambda path: None,
        lambda path: path.mkdir(),
        lambda path: path.write_text("x\n1\n"),
        lambda path: column(B).write_parquet(path),
        lambda path: column(B).write_parquet(path, metadata={"polars_outliers": "[]"}),
        lambda path: column(B).write_parquet(path, metadata={"polars_outliers": '{"version": 1}'}),
    ],
)
def test_a_foreign_file(path, make):
    make(path)
    with pytest.raises(po.OutlierError, match=r"model\.parquet"):
        po.load(path)


def test_a_newer_file(path):
    column(B).write_parquet(path, metadata={"polars_outliers": '{"version": 4}'})
    with pytest.raises(po.OutlierError, match=r"version 4.*upgrade"):
        po.load(path)


def test_a_failed_save_leaves_the_old_file(saved):
    class Mine(po.IQR):
        pass

    before = saved.read_bytes()
    with pytest.raises(po.OutlierError, match="Mine"):
        po.fit(column(B), rule=Mine()).save(saved)
    assert saved.read_bytes() == before
