"""The bounded path gives what the in-memory one does."""

from pathlib import Path
from types import SimpleNamespace

import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from polars_outliers.io.paths import find_sources
from polars_outliers.job import run as job
from polars_outliers.job.spec import Cleaning, FitSpec, JobSpec

WORDS = "--columns wind_speed,pressure --by origin"


@pytest.fixture(params=["parquet", "csv", "jsonl"])
def source(request, run, weather):
    path = f"in.{request.param}"
    getattr(pl.read_parquet(weather), f"write_{request.param.replace('jsonl', 'ndjson')}")(path)
    return path


def test_check(run, source):
    held = run(f"check {source} {WORDS} --json").json
    assert held["outlier_rows"] > 400
    assert run(f"check {source} {WORDS} --json --memory 64MiB").json == held


def test_clean(run, source):
    for name, more in {"held": "", "streamed": "--memory 64MiB"}.items():
        run(f"clean {source} {WORDS} --action cap -o {name}.csv --changes {name}.tsv {more}")
    for ending in "csv", "tsv":
        assert Path(f"held.{ending}").read_bytes() == Path(f"streamed.{ending}").read_bytes()


@pytest.fixture
def large(run):
    """A file whose judged columns are beyond the smallest budget that a job chooses itself."""
    x = pl.int_range(600_000).hash() % 1000
    pl.select(key=pl.lit("a long key " * 4), x=x * x * x).write_parquet("in.parquet")


def test_it_is_chosen_when_the_table_would_not_fit(run, large, monkeypatch):
    held = run("check in.parquet --by key").out
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2**20))
    streamed = run("check in.parquet --by key").out
    assert streamed.replace(", in passes within 128 MiB", "") == held != streamed


def test_a_model_streams(run, large):
    run("fit in.parquet --by key -o m.parquet")
    assert "within 128 MiB" in run("check in.parquet --model m.parquet --max-drift 2").out
    found = run("check in.parquet --model m.parquet --json").json
    assert found["summary"] == run("check in.parquet --by key --json").json["summary"]


def test_a_model_takes_a_few_row_groups_at_a_time(run):
    x = pl.int_range(50_000).hash() % 1000
    rows = pl.select(key=(x % 3).cast(pl.String), x=x * x * x * x)
    Path("in").mkdir()
    for name, own in {"a": rows, "b": rows.reverse()}.items():
        own.write_parquet(f"in/{name}.parquet", row_group_size=7000)
    run("fit in --by key --columns x -o m.parquet")
    for name, more in {"held": "", "streamed": "--memory 1MiB"}.items():
        words = f"-o {name}.parquet --changes {name}.csv --max-drift 2 {more}"
        run(f"clean in --model m.parquet --action null {words}")
    assert pl.read_parquet("held.parquet")["x"].null_count() > 1000
    assert_frame_equal(pl.read_parquet("streamed.parquet"), pl.read_parquet("held.parquet"))
    assert Path("held.csv").read_bytes() == Path("streamed.csv").read_bytes()


def test_messy_text_streams_too(run):
    rows = "".join(f"{i};1.{i % 7}00,5\n" for i in range(3000))
    Path("in.csv").write_text(f"Title\n\nid;x\n{rows}\n9;oops\n9;99.000\nSource: us; and; them\n")
    words = "check in.csv --columns x --memory 64MiB --json"
    assert "line 3005, column 'x'" in run(words, status=2).err
    found = run(f"{words} --missing oops").json
    assert (found["rows"], [value["value"] for value in found["worst"]]) == (3002, [99_000])


def test_a_model_has_the_types_of_the_files(run, source, weather):
    expected = po.fit(pl.read_parquet(weather), ["wind_speed", "pressure"], by="origin").fences
    for more in "", "--memory 64MiB":
        run(f"fit {source} {WORDS} -o m.parquet --force {more}")
        assert_frame_equal(po.load("m.parquet").fences, expected)


@pytest.mark.parametrize("output", ["o.arrow", "o.jsonl"])
def test_conversion_goes_through_row_groups_and_other_files(run, output):
    x = pl.int_range(700_000).hash() % 100
    frame = pl.select(id=pl.int_range(700_000), x=pl.when(x == 7).then(999).otherwise(x))
    frame = frame.cast(pl.Int64)
    frame[:650_000].write_parquet("1.parquet", row_group_size=200_000)
    frame.clear().write_parquet("2.parquet")
    frame[650_000:].write_csv("3.csv")
    run(
        f"clean 1.parquet 2.parquet 3.csv --columns x --action drop -o {output} --changes c.parquet"
    )
    cleaned = pl.read_ipc(output) if output == "o.arrow" else pl.read_ndjson(output)
    assert_frame_equal(cleaned, frame.filter(pl.col("x") < 999))
    assert_frame_equal(pl.read_parquet("c.parquet")["id", "x"], frame.filter(x=999))


@pytest.mark.parametrize("output", ["o.csv", "o.parquet", "out/"])
@pytest.mark.parametrize("memory", [None, 1])
def test_progress_counts_the_rows(run, output, memory):
    pl.select(x=pl.int_range(40_000)).write_parquet("a.parquet", row_group_size=10_000)
    told = []
    spec = JobSpec(
        sources=find_sources(["a.parquet"]),
        fit_spec=lambda names: FitSpec({"x": [po.IQR()]}),
        max_bytes=memory,
        progress=lambda doing, done: told.append((doing, done)),
    )
    job.clean(spec, Cleaning("null", Path(output), Path(output).suffix[1:] or None))
    counted = [(doing.split(), done) for doing, done in told if doing.endswith(" rows")]
    assert all(int(words[1].replace(",", "")) == 40_000 * done for words, done in counted)
    finished = {words[0] for words, done in counted if done == 1}
    assert finished == {"Judging", "Writing"} | (set() if memory else {"Reading"})
    assert output == "o.csv" or ("Writing 10,000 of 40,000 rows", 0.25) in told
