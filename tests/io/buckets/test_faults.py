"""The right bucket and identity whatever the settings, and servers that misbehave."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import boto3
import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from polars_outliers.io.buckets import connect, connection, place, places
from tests.io.buckets.conftest import SECRETS
from tests.io.buckets.test_s3 import BATCH, DROP

VIRTUAL = "AWS_VIRTUAL_HOSTED_STYLE_REQUEST"
USUAL = {name: getattr(connection, name) for name in ("_RETRY_SECONDS", "_LISTING_ATTEMPTS")}


@pytest.mark.parametrize(
    ("settings", "url"),
    [
        ({}, "https://bbb.s3.eu-west-1.amazonaws.com"),
        ({VIRTUAL: "true"}, "https://bbb.s3.eu-west-1.amazonaws.com"),
        (
            {"AWS_USE_DUALSTACK_ENDPOINT": "true"},
            "https://bbb.s3.dualstack.eu-west-1.amazonaws.com",
        ),
        ({"AWS_ENDPOINT_URL": "https://store.test"}, "https://store.test/bbb"),
        ({"AWS_ENDPOINT": "https://bbb.test"}, "https://bbb.test/bbb"),
        ({"AWS_ENDPOINT_URL": "https://store.test", VIRTUAL: "1"}, "https://bbb.store.test"),
        ({"AWS_ENDPOINT_URL": "https://bbb.store.test", VIRTUAL: "1"}, "https://bbb.store.test"),
        ({"AWS_ENDPOINT_URL_S3": "https://bbb.store.test", VIRTUAL: "1"}, "https://bbb.store.test"),
        ({"AWS_ENDPOINT_URL": "https://store.test/bbb", VIRTUAL: "1"}, "https://store.test/bbb"),
    ],
)
def test_the_endpoint_always_names_the_bucket(s3, monkeypatch, settings, url):
    """Only the configuration is built. Nothing is sent."""
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    client = connection.s3_client(boto3.Session(), "bbb", "eu-west-1", attempts=1)
    options = connection.s3_options(client, "bbb")
    assert options["aws_endpoint"] == url
    assert options["aws_virtual_hosted_style_request"] == "true"


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT"])
@pytest.mark.parametrize("style", ["true", "false"])
def test_every_request_goes_to_the_bucket_that_was_named(s3, run, monkeypatch, variable, style):
    monkeypatch.setenv(variable, os.environ["AWS_ENDPOINT_URL"])
    monkeypatch.setenv(VIRTUAL, style)
    s3.put("in/a.parquet", BATCH)
    run(f"clean {s3.url}/in {DROP} -o {s3.url}/clean/o.parquet")
    assert s3.table("clean/o.parquet").height == 7
    assert all(request.split()[1].startswith(f"/{s3.bucket}") for request in s3.requests)


@pytest.mark.parametrize("change", ["keys", "profile", "file"])
def test_every_request_has_the_identity_of_the_moment(s3, run, monkeypatch, change):
    s3.put("in/a.parquet", BATCH)
    if change != "keys":
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(Path("credentials").absolute()))
        for name in SECRETS:
            monkeypatch.delenv(name)
    profile = "[{}]\naws_access_key_id = {}\naws_secret_access_key = made-up\n".format
    Path("credentials").write_text(profile("day", "day") + profile("night", "night"))
    for name in "day", "night", "day":
        if change == "file":
            Path("credentials").write_text(profile("default", name))
        else:
            monkeypatch.setenv("AWS_ACCESS_KEY_ID" if change == "keys" else "AWS_PROFILE", name)
        s3.signatures.clear()
        run(f"clean {s3.url}/in {DROP} -o {s3.url}/out.parquet --force")
        assert {re.search("Credential=(.*?)/", each)[1] for each in s3.signatures} == {name}


@pytest.mark.parametrize("bucket", ["gs://made-up", "az://made-up"])
def test_other_clouds_have_one_chain_of_credentials(monkeypatch, bucket):
    """Polars would turn to google-auth or azure-identity, unless it is told to use none."""
    before = connect(bucket).scan_options()
    assert before["credential_provider"] is None
    assert connect(bucket).credentials is None
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT" if "gs" in bucket else "AZURE_CLIENT_ID", "other")
    assert connect(bucket).scan_options() != before  # So Polars builds a new store.


def test_both_libraries_sign_alike_for_azure(s3, monkeypatch):
    """The server is no Azure, and refuses everything. A key that is given ends the search."""
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", os.environ["AWS_ENDPOINT_URL"])
    monkeypatch.setenv("AZURE_ALLOW_HTTP", "true")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", "bWFkZS11cA==")
    s3.refuses = lambda request: True
    for account in "day", "night":
        monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", account)
        scan = pl.scan_parquet("az://made-up/a.parquet", **connect("az://made-up").scan_options())
        for read in scan.collect, place("az://made-up/a.parquet").read_bytes:
            s3.signatures.clear()
            with pytest.raises(OSError, match="403"):
                read()
            assert {each.partition(":")[0] for each in s3.signatures} == {f"SharedKey {account}"}


def stall(s3, is_stalled):
    """Keep some requests waiting. Give the events of the first one's coming, and of letting go."""
    came, over = threading.Event(), threading.Event()

    def answer(request, environ):
        if is_stalled(request, environ):
            came.set()
            over.wait(60)

    s3.answers = answer
    return came, over


def nth_read(s3, number):
    return lambda *_: (
        sum(each.startswith("GET") and "a.parq" in each for each in s3.requests) > number
    )


@pytest.mark.parametrize("reads", [0, 1], ids=["ours", "Polars'"])
def test_a_stalled_read_is_an_error(s3, run, monkeypatch, reads):
    monkeypatch.setattr(connection, "_STALL_SECONDS", 1)
    s3.put("a.parquet", BATCH)
    is_late = nth_read(s3, reads)
    _, over = stall(s3, lambda request, _: request.startswith("GET") and is_late())
    try:
        assert "a.parquet" in run(f"clean {s3.url}/a.parquet {DROP} -o o.parquet", status=2).err
    finally:
        over.set()
    assert os.listdir() == []


@pytest.mark.skipif(os.name != "posix", reason="Windows has no polite kill")
def test_a_polite_kill_ends_a_stalled_job(s3, tmp_path):
    s3.put("a.parquet", BATCH)
    came, over = stall(s3, lambda *_: any(tmp_path.iterdir()) and any(tmp_path.glob(".*.partial")))
    words = f"-m polars_outliers.cli clean {s3.url}/a.parquet {DROP} -o o.parquet".split()
    with subprocess.Popen([sys.executable, *words], cwd=tmp_path) as job:
        try:
            assert came.wait(20)
            job.terminate()
            assert job.wait(15) == 128 + signal.SIGTERM
        finally:
            job.kill()
            over.set()
    assert list(tmp_path.iterdir()) == []


def test_seconds_of_throttling_are_waited_out(s3, monkeypatch, tmp_path):
    for name, value in USUAL.items():
        monkeypatch.setattr(connection, name, value)
    s3.put("in/a.parquet", BATCH)
    (file := tmp_path / "file").write_bytes(b"new")
    scan = pl.scan_parquet(f"{s3.url}/in/a.parquet", **connect(s3.url).scan_options())
    end = time.monotonic() + 4
    s3.answers = lambda *_: ("503 Slow Down", "SlowDown", {}) if time.monotonic() < end else None
    with ThreadPoolExecutor(3) as pool:  # A request by each library.
        listed = pool.submit(list, place(f"{s3.url}/in").below())
        scanned, sent = pool.submit(scan.collect), pool.submit(place(f"{s3.url}/b").upload, file)
    sent.result()
    assert (len(listed.result()), scanned.result().height, s3.get("b")) == (1, 8, b"new")
    assert time.monotonic() > end


def test_a_slow_upload_is_no_stall(s3, monkeypatch, tmp_path):
    monkeypatch.setattr(connection, "_STALL_SECONDS", 1)
    (file := tmp_path / "large").write_bytes(content := np.random.default_rng(0).bytes(6 * 2**20))
    s3.answers = lambda request, _: time.sleep(1.5) if "partNumber" in request else None
    place(f"{s3.url}/large").upload(file)
    assert s3.get("large") == content
    assert sum("partNumber" in request for request in s3.requests) == 2


@pytest.mark.parametrize("size", [68 * 2**20, 60 * 2**30, 4 * 2**40])
def test_parts_suit_any_size_and_a_slow_line(monkeypatch, size):
    seen = {}

    def store(upload_seconds):
        return SimpleNamespace(put=lambda *_, **options: seen.update(options, wait=upload_seconds))

    monkeypatch.setattr(places, "connect", lambda bucket: SimpleNamespace(store=store))
    place("s3://b/a").upload(SimpleNamespace(stat=lambda: SimpleNamespace(st_size=size)))
    assert 5 * 2**20 <= seen["chunk_size"] <= 5 * 2**30
    assert size / seen["chunk_size"] <= 10_000
    assert seen["wait"] > seen["chunk_size"] * seen["max_concurrency"] / (12e6 / 8)


def test_the_right_that_is_lacking_is_named(s3, run):
    BATCH.write_parquet("a.parquet")
    s3.refuses = lambda request: not request.startswith("PUT")
    clean = f"clean a.parquet {DROP} -o {s3.url}/out.parquet"
    assert "s3:ListBucket" in run(clean, status=2).err
    run(f"{clean} --force")
    s3.refuses = lambda request: request.startswith("PUT")
    assert "s3:PutObject" in run(f"{clean} --force", status=2).err
    s3.refuses = lambda request: "list-type" in request
    assert "s3:ListBucket" in run(f"check {s3.url}/in/", status=2).err


def test_a_bucket_in_another_region(s3, run):
    moved = "301 Moved Permanently", "PermanentRedirect", {"x-amz-bucket-region": "eu-west-1"}
    s3.answers = lambda _, environ: (
        None if "/eu-west-1/" in environ["HTTP_AUTHORIZATION"] else moved
    )
    s3.put("in/a.parquet", BATCH)
    run(f"clean {s3.url}/in {DROP} -o {s3.url}/out.parquet")
    assert s3.table("out.parquet").height == 7


def test_a_redirection_that_leads_nowhere_names_the_region(s3, run):
    moved = "301 Moved Permanently", "PermanentRedirect", {"x-amz-bucket-region": "eu-west-1"}
    s3.answers = lambda *_: moved
    assert "eu-west-1" in run(f"check {s3.url}/a.parquet", status=2).err


def test_odd_keys(s3, run):
    for key in "metadata//x.json", "t.parquet/", "t.parquet/_tmp//b.parquet", "t.parquet/a/./b.pq":
        s3.put(key, b"")
    s3.put("t.parquet/day=1/deep/a.parquet", BATCH)
    s3.put("t.parquet", b"")
    for name in "", "/t.parquet", "/t.parquet/", "/*.parquet":
        assert po.read_table(s3.url + name).height == 8
    s3.put("in/p.parquet", BATCH)
    s3.put("in//p.parquet", pl.DataFrame({"x": [1]}))
    for words in "check {}/in//p.parquet", "clean {0}/in/p.parquet -o {0}/out//p.parquet " + DROP:
        assert "is not an address" in run(words.format(s3.url), status=2).err
    assert f"{s3.url}/in//p.parquet has an empty part" in run(f"check {s3.url}/in", status=2).err
    s3.put("metadata/v1.metadata.json", b"{}")
    assert "Iceberg" in run(f"check {s3.url}/t.parquet", status=2).err
