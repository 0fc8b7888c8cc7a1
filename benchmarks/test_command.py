"""The `clean` command as a whole process, beside a short Polars script."""

import os
import shutil
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.data import TOY, even_keys, measurements, size
from benchmarks.goals import OURS

COLUMNS = ["a", "b", "c", "d"]
ROWS = {("parquet", "large"): 20_000_000, ("csv", "large"): 6_000_000}
SMALL_ROWS = 2_000
SCRIPT = Path(__file__).with_name("peers") / "clean.py"
EXTRAS = "with --changes and guards"


def table(rows):
    rng = np.random.default_rng(0)
    shops = pl.Series([f"shop-{i:02}" for i in range(20)]).gather(even_keys(rng, rows, 20))
    values = {name: (100 + 10 * measurements(rng, rows)).round(4) for name in COLUMNS}
    return pl.DataFrame({"id": np.arange(rows), "shop": shops, **values})


@pytest.fixture(scope="module")
def folder(scratch):
    (folder := scratch / "command").mkdir()
    yield folder
    shutil.rmtree(folder)


@cache
def saved(folder, format, rows):
    path = folder / f"{rows}.{format}"
    getattr(table(rows), f"write_{format}")(path)
    return path


def process(output, *arguments):
    # An installed package has its bytecode on disk, as Polars has.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    words = [sys.executable, *map(str, arguments)]
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL, env=environment)
    return output


def command(source, output, action, *more):
    options = ["--columns", ",".join(COLUMNS), "--by", "shop", "--action", action, "--force"]
    words = ["-m", "polars_outliers.cli", "clean", source, "-o", output, *options, *more]
    return partial(process, output, *words)


def script(source, output, action):
    return partial(process, output, SCRIPT, source, output, action, *COLUMNS)


def same(ours, theirs):
    read = pl.read_csv if ours.suffix == ".csv" else pl.read_parquet
    assert_frame_equal(read(ours), read(theirs), rel_tol=1e-9)


def race(row, calls, rounds, same=same):
    """Keep each one's best time, and compare the outputs. A long process varies little."""
    outputs = {}

    def measure():
        for name, call in [*calls.items()] * (1 if TOY else rounds):
            start = time.perf_counter()
            outputs[name] = call()
            seconds = time.perf_counter() - start
            row.seconds[name] = min(seconds, row.seconds.get(name, seconds))
        return {}

    row.once(measure)
    ours = outputs.pop(OURS)
    for theirs in outputs.values():
        same(ours, theirs)


@pytest.mark.parametrize("action", ["drop", "cap", "null"])
@pytest.mark.parametrize("scale", ["small", "large"])
@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_command(row, folder, format, scale, action):
    rows = size(ROWS[format, scale]) if scale == "large" else SMALL_ROWS
    source = saved(folder, format, rows)
    ours, theirs, extra = (folder / f"{name}.{format}" for name in ("ours", "theirs", "extra"))
    calls = {OURS: command(source, ours, action), "a script": script(source, theirs, action)}
    if (scale, action) == ("large", "drop"):
        guards = "--max-outliers=10%", "--max-unjudged=0", "--max-missing=0", "--json"
        record = f"--changes={folder / 'changes.parquet'}"
        calls[EXTRAS] = command(source, extra, action, record, *guards)
    race(row, calls, rounds=1 if scale == "large" else 3)


@pytest.mark.parametrize("output", ["file", "folder"])
def test_command_files(row, folder, output):
    rows, parts = size(5_000_000), folder / "parts"
    source = saved(folder, "parquet", rows)
    if not parts.exists():
        parts.mkdir()
        for i, part in enumerate(pl.read_parquet(source).iter_slices(rows // size(1000, toy=10))):
            part.write_parquet(parts / f"{i:04}.parquet")
    target = folder / ("ours.parquet" if output == "file" else "cleaned")
    one = command(source, folder / "theirs.parquet", "drop")
    race(row, {OURS: command(parts, target, "drop"), "one file": one}, rounds=1)


def test_command_accept(row, folder):
    source, lines = saved(folder, "parquet", size(ROWS["parquet", "large"])), size(100_000)
    ours, theirs, accepted = folder / "ours.parquet", folder / "theirs.parquet", folder / "a.csv"
    check = ["check", source, f"--columns={','.join(COLUMNS)}", "--by=shop", "--force"]
    process(None, "-m", "polars_outliers.cli", *check, f"--findings={accepted}")
    findings = pl.read_csv(accepted).sample(lines, seed=0)
    findings.with_columns(accept=pl.lit("x")).write_csv(accepted)

    def spares(ours, theirs):
        missing = [
            pl.read_parquet(each).null_count().sum_horizontal()[0] for each in (theirs, ours)
        ]
        assert missing[0] - missing[1] == findings["count"].sum()

    calls = {OURS: command(source, ours, "null", f"--accept={accepted}")}
    race(row, calls | {"none accepted": command(source, theirs, "null")}, rounds=3, same=spares)
