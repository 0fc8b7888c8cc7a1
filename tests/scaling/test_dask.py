import os
from functools import partial

import polars as pl
import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.scaling import cases


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def write(frame, folder):
    folder.mkdir(exist_ok=True)
    parts = [frame[:70_000], frame.clear(), frame[70_000:]]
    paths = [folder / f"{i}.parquet" for i in range(len(parts))]
    for part, path in zip(parts, paths, strict=True):
        part.write_parquet(path)
    return paths


@pytest.mark.parametrize("shape", cases.SHAPES)
def test_models_agree_with_those_from_memory(client, tmp_path, shape):
    frame = cases.table(shape)
    fit = partial(po.dask.fit, client, write(frame, tmp_path), memory="8MiB")
    cases.check_levels(fit, frame)
    cases.check_close(fit, frame, po.TrimFit("x", 0.1))
    if shape != "tiny":
        cases.check_robust(fit, frame)


def test_workers_run_polars_on_their_own_threads_only(client, tmp_path):
    po.dask.fit(client, write(cases.table("few"), tmp_path), "y")
    assert set(client.run(pl.thread_pool_size).values()) == {1}


@pytest.mark.parametrize("action", ["drop", "cap", "null"])
def test_clean_writes_a_file_for_each_input(client, tmp_path, action):
    frame = cases.table("nulls")
    paths, model = write(frame, tmp_path / "in"), po.fit(frame, ["y", "x"], by="g")
    summary = po.dask.clean(client, paths, model, tmp_path / "out", action=action)
    assert_frame_equal(summary, model.summary(frame))
    assert sorted(os.listdir(tmp_path / "out")) == [path.name for path in paths]
    assert_frame_equal(pl.read_parquet(tmp_path / "out"), model.clean(frame, action=action))


def test_clean_overwrites_only_when_told_and_never_an_input(client, tmp_path):
    frame = cases.table("few").head(100)
    paths, model = write(frame, tmp_path / "in"), po.fit(frame, "y")
    clean = partial(po.dask.clean, client, paths, model, action="drop")
    summary = clean(tmp_path / "out")
    with pytest.raises(po.OutlierError, match="exists"):
        clean(tmp_path / "out")
    assert clean(tmp_path / "out", overwrite=True).equals(summary)
    with pytest.raises(po.OutlierError, match="is an input"):
        clean(tmp_path / "in", overwrite=True)


def test_hive_folders_and_differing_widths(client, tmp_path):
    for key, dtype in (("a", pl.Int8), ("b", pl.Float64)):
        (tmp_path / "in" / f"g={key}").mkdir(parents=True)
        frame = pl.DataFrame({"x": [10, 11, 12, 13, 50]}).cast(dtype)
        frame.write_parquet(tmp_path / "in" / f"g={key}" / "0.parquet")
    model = po.dask.fit(client, tmp_path / "in", "x", by="g")
    assert model.fences.select("g", "upper").rows() == [("a", 16), ("b", 16)]
    po.dask.clean(client, tmp_path / "in", model, tmp_path / "out", action="cap")
    cleaned = pl.read_parquet(tmp_path / "out" / "g=a" / "0.parquet")
    assert_frame_equal(cleaned, pl.DataFrame({"x": [10, 11, 12, 13, 16]}).cast(pl.Int8))


def test_a_folder_gives_the_rows_that_read_table_finds(client, tmp_path):
    names = ["a.parquet", "b.pq", "C.PARQUET", "_k=1/d.parquet", "../elsewhere/e.parquet"]
    for position, name in enumerate([*names, "_temporary/f.parquet", ".g.parquet"]):
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        pl.DataFrame({"x": range(position, position + 5)}).write_parquet(path)
    (tmp_path / "in" / "linked").symlink_to(tmp_path / "elsewhere")
    table = po.read_table(tmp_path / "in")
    (tmp_path / "in" / "manifest.csv").write_text("x\n1\n")
    model = po.dask.fit(client, tmp_path / "in", "x")
    assert table.height == 25
    assert_frame_equal(model.fences, po.fences(table, "x"))
    po.dask.clean(client, tmp_path / "in", model, tmp_path / "out", action="drop")
    assert_frame_equal(po.read_table(tmp_path / "out"), table)


@pytest.mark.parametrize("paths", ["in", "in/*/*.parquet"])
def test_paths_mean_what_they_do_to_the_command(client, tmp_path, monkeypatch, paths):
    codes = ["007", "7", "AB1"]
    for level, code in enumerate(codes):
        (folder := tmp_path / "run=7" / "in" / f"zip={code}").mkdir(parents=True)
        frame = pl.DataFrame({"x": [10, 11, 12, 13, 50]}) + 100 * level
        frame.write_parquet(folder / "0.parquet")
    monkeypatch.chdir(tmp_path / "run=7")
    model = po.dask.fit(client, paths, by="zip")
    assert model.fences.select("zip", "upper").rows() == [("007", 16), ("7", 116), ("AB1", 216)]
    with pytest.raises(po.OutlierError, match="IDs are numbers too"):
        po.dask.clean(client, paths, model, "out", action="drop")
    keep = pl.col("x") == pl.col("x").max()
    po.dask.clean(client, paths, model, "out", action="drop", columns="x", keep=keep)
    expected = po.read_table("in").filter(~pl.col("x").is_in([50, 150]))
    assert_frame_equal(po.read_table("out"), expected)


@pytest.mark.parametrize("fault", ["absent", "cut", "garbled", "no column", "text"])
def test_an_unreadable_file_is_named(client, tmp_path, fault):
    frame = cases.table("few")
    paths, model = write(frame, tmp_path / "in"), po.fit(frame, "y", by="g")
    bad, content = paths[2], paths[2].read_bytes()
    if fault == "absent":
        bad.unlink()
    elif fault in ("cut", "garbled"):
        bad.write_bytes(content[:999] if fault == "cut" else b"PAR1" + b"\xff" * 99 + content[103:])
    else:
        (
            frame.drop("y") if fault == "no column" else frame.with_columns(y=pl.lit("a"))
        ).write_parquet(bad)
    with pytest.raises(po.OutlierError, match=r"2\.parquet"):
        po.dask.fit(client, paths, "y", by="g")
    with pytest.raises(po.OutlierError, match=r"2\.parquet"):
        po.dask.clean(client, paths, model, tmp_path / "out", action="drop")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("shape", "tasks"), [("few", 9), ("mixed", 12)])
def test_a_killed_worker_changes_no_result(client, tmp_path, shape, tasks):
    frame, log = cases.table(shape), tmp_path / "started"
    paths = write(frame, tmp_path / "in")

    class Killer(WorkerPlugin):
        """Ends whichever worker starts the job's n-th task."""

        def transition(self, key, start, finish, **_):
            if finish == "executing":
                with log.open("ab", buffering=0) as file:
                    file.write(b".")
                    if file.tell() == tasks:
                        os._exit(1)

    before = set(client.run(os.getpid).values())
    client.register_plugin(Killer(), name="killer")
    try:
        cases.check_levels(partial(po.dask.fit, client, paths, memory="8MiB"), frame)
    finally:
        client.wait_for_workers(2)
        client.unregister_worker_plugin("killer")
    assert set(client.run(os.getpid).values()) != before
