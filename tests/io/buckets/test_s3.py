"""Inputs, outputs, records and models in a bucket."""

import io
import os
import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client

import polars_outliers as po
from polars_outliers.io.opening import open_tables
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.paths import find_sources
from tests.io.buckets.conftest import SECRETS

BATCH = pl.DataFrame({"id": range(8), "x": [10, 11, 12, 13, 14, 15, 16, 999]})
DROP = "--columns x --action drop"


def has_secret(content):
    return any(secret in str(content) for secret in SECRETS.values())


def test_a_night_in_a_bucket(s3, run):
    days = ["day=1", "day=a%2Fb [2] é#+"]
    for day in days:
        s3.put(f"in/{day}/a.parquet", BATCH)
    for marker in "in/", "in/_SUCCESS", "in/old.parquet/", "in/old.parquet/_SUCCESS", "in2/b.pq":
        s3.put(marker, b"")
    run(f"fit {s3.url}/in --columns x --by day -o {s3.url}/m.parquet")
    judge = f"{s3.url}/in/ --model {s3.url}/m.parquet --action drop"
    run(f"clean {judge} -o {s3.url}/out/ --changes {s3.url}/changes.parquet")
    for day in days:
        assert s3.table(f"out/{day}/a.parquet").equals(BATCH.head(7))
    changes = s3.table("changes.parquet")
    assert changes["file"].to_list() == [f"{s3.url}/in/{day}/a.parquet" for day in days]
    assert changes["day"].to_list() == ["1", "a/b [2] é#+"]
    assert os.listdir() == []
    run(f"clean {judge} -o here.csv")
    run(f"clean here.csv {DROP} -o {s3.url}/there.parquet")
    assert s3.table("there.parquet").height == 14
    assert not any(has_secret(s3.get(name)) for name in s3.names())


def test_a_model_is_saved_and_loaded(s3):
    model = po.fit(BATCH, "x")
    model.save(f"{s3.url}/m.parquet")
    assert po.load(f"{s3.url}/m.parquet").fences.equals(model.fences)
    with pytest.raises(po.OutlierError, match=r"gone.parquet.*no such object"):
        po.load(f"{s3.url}/gone.parquet")


def test_schema_and_metadata_are_kept(s3, run):
    frame = BATCH.to_pandas().astype({"id": "str"}).set_index("id")
    frame["size"] = pd.Categorical(["S"] * 8, ["L", "S"], ordered=True)
    frame["when"] = pd.Timestamp("2024-01-01", tz="+05:30")
    s3.put("a.parquet", frame.to_parquet())
    run(f"clean {s3.url}/a.parquet {DROP} -o {s3.url}/b.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(io.BytesIO(s3.get("b.parquet"))), frame[:7])


def test_a_listing_of_several_pages(s3):
    for number in range(1100):
        s3.put(f"in/{number:04}.parquet", BATCH if number in (99, 1099) else b"not read")
    assert len(find_sources([f"{s3.url}/in"])) == 1100
    assert any("continuation-token" in request for request in s3.requests)
    assert po.read_table(f"{s3.url}/in/?099.parquet").height == 16


def test_nothing_is_overwritten_unasked(s3, run):
    s3.put("in/a.parquet", BATCH)
    s3.put("mine.parquet", b"mine")
    clean = f"clean {s3.url}/in {DROP} -o {s3.url}"
    for output in "in/", "in/a.parquet":
        assert "is an input" in run(f"{clean}/{output} --force", status=2).err
    assert "--force" in run(f"{clean}/mine.parquet", status=2).err
    assert "only Parquet" in run(f"{clean}/a.csv", status=2).err
    assert (s3.table("in/a.parquet").equals(BATCH), s3.get("mine.parquet")) == (True, b"mine")
    run(f"{clean}/mine.parquet --force")
    assert s3.table("mine.parquet").height == 7


def test_what_cannot_be_read_is_named(s3, run):
    s3.put("t/_delta_log/0.json", b"{}")
    s3.put("t/day=1/a.parquet", BATCH)
    s3.put("a.csv", b"x\n1\n")
    s3.put("bad.parquet", b"not what the name says")
    causes = {"t/day=1": "Delta", "a.csv": "only Parquet", "bad.parquet": "read", "no": "no such"}
    for key, cause in causes.items():
        assert cause in run(f"check {s3.url}/{key}", status=2).err
    assert "s3://absent/in" in run("check s3://absent/in", status=2).err


def test_an_input_that_is_replaced_during_the_run(s3, run):
    s3.put("a.parquet", BATCH)
    s3.refuses = lambda request: "out.parquet" in request and s3.put("a.parquet", BATCH[::-1])
    error = run(f"clean {s3.url}/a.parquet {DROP} -o {s3.url}/out.parquet", status=2).err
    assert "changed during the run" in error
    assert s3.names() == ["a.parquet"]


def test_whichever_request_is_refused(s3, run):
    s3.put("in/a.parquet", BATCH)
    s3.put("out.parquet", b"old")
    clean = f"clean {s3.url}/in {DROP} --force -o {s3.url}"
    run(f"{clean}/first.parquet --changes {s3.url}/c.parquet")
    counted = [request for request in s3.requests if request.startswith("GET")]
    # Listings, footers by either library, rows, the record and the output.
    refusals = [lambda request: "PUT" in request, lambda request: "out.parquet" in request]
    refusals += [lambda request: "HEAD" in request and "a.parquet" in request]
    refusals += [
        lambda request, n=n: "GET" in request and sum("GET" in r for r in s3.requests) > n
        for n in {0, 1, *range(len(counted))[-6:-1]}
    ]
    for s3.refuses in refusals:
        s3.requests.clear()
        error = run(f"{clean}/out.parquet --changes {s3.url}/c.parquet", status=2).err
        assert s3.url in error
        assert "the server answered 403 Forbidden" in error
        assert not has_secret(error)
        assert s3.get("out.parquet") == b"old"


@pytest.mark.parametrize("pattern", ["team/in", "team/in/*.parquet"])
def test_a_bucket_that_opens_only_one_folder(s3, pattern):
    s3.put("team/in/a.parquet", BATCH)
    s3.refuses = lambda request: "team/in/" not in request or "*" in request
    assert po.read_table(f"{s3.url}/{pattern}").equals(BATCH)


def test_a_server_that_dies_while_it_is_read(s3, run):
    s3.put("a.parquet", BATCH)
    s3.dies_at = lambda _: sum(request.startswith("GET") for request in s3.requests) > 1
    assert "a.parquet" in run(f"clean {s3.url}/a.parquet {DROP} -o out.parquet", status=2).err
    assert (s3.is_dead, os.listdir()) == (True, [])


def test_a_server_that_dies_during_an_upload(s3, run):
    noise = np.random.default_rng(0).random(1_500_000)
    pl.DataFrame({"x": noise}).write_parquet("a.parquet")
    s3.put("out.parquet", b"old")
    s3.dies_at = lambda request: "partNumber=2" in request
    clean = "clean a.parquet --columns x --rule range:upper=0.999 --action drop --force"
    error = run(f"{clean} -o {s3.url}/out.parquet --changes {s3.url}/c.parquet", status=2).err
    assert "out.parquet" in error
    assert (s3.is_dead, s3.get("out.parquet")) == (True, b"old")
    assert s3.table("c.parquet").height == (noise > 0.999).sum()


def test_credentials_from_a_profile(s3, monkeypatch, tmp_path):
    lines = [f"{name.lower()} = {value}" for name, value in SECRETS.items()]
    (tmp_path / "credentials").write_text("\n".join(["[night]", *lines]))
    for name in SECRETS:
        monkeypatch.delenv(name)
    s3.put("a.parquet", BATCH)
    with pytest.raises(po.OutlierError, match="found no AWS credentials"):
        po.read_table(f"{s3.url}/a.parquet")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_PROFILE", "night")
    assert po.read_table(f"{s3.url}/a.parquet").equals(BATCH)


def test_dask(s3, run):
    for day in 1, 2:
        s3.put(f"in/day={day}/a.parquet", BATCH)
    local = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with Client(dashboard_address=None, **local) as client:
        model = po.dask.fit(client, f"{s3.url}/in", "x", by="day")
        clean = partial(po.dask.clean, client, f"{s3.url}/in/*/a.parquet", model, action="drop")
        assert clean(f"{s3.url}/out")["above"].to_list() == [1, 1]
        with pytest.raises(po.OutlierError, match="exists"):
            clean(f"{s3.url}/out")
        with pytest.raises(po.OutlierError, match="is an input"):
            clean(f"{s3.url}/in", overwrite=True)
        words = f"clean {s3.url}/in {DROP} --scheduler {client.scheduler.address}"
        run(f"{words} -o {s3.url}/again/ --changes {s3.url}/c.parquet")
        s3.refuses = lambda request: "PUT" in request
        with pytest.raises((po.OutlierError, OSError), match="403") as caught:
            clean(f"{s3.url}/refused")
        assert not has_secret(caught.value)
    written = [f"{folder}/day={day}/a.parquet" for folder in ("again", "out") for day in (1, 2)]
    assert [name for name in s3.names() if name[0] not in "ic"] == written
    assert all(s3.table(name).equals(BATCH.head(7)) for name in written)
    assert s3.table("c.parquet")["value"].to_list() == [999, 999]


def test_a_plan_for_a_worker_holds_no_secret(s3, tmp_path):
    s3.put("a.parquet", BATCH)
    [raw] = open_tables(find_sources([s3.url]), ReadOptions(), tmp_path, hold=False)
    assert raw.cells.collect().equals(BATCH)
    assert not has_secret(pickle.dumps(raw))
