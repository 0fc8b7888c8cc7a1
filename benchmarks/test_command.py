"""The `clean` command as a whole process, beside a short Polars script."""

import shutil
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.data import even_keys, measurements, size

COLUMNS = ["a", "b", "c", "d"]
ROWS = {("parquet", "large"): 20_000_000, ("csv", "large"): 3_000_000}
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
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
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


@pytest.mark.parametrize("action", ["drop", "cap", "null"])
@pytest.mark.parametrize("scale", ["small", "large"])
@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_command(row, folder, format, scale, action):
    rows = size(ROWS[format, scale]) if scale == "large" else SMALL_ROWS
    source = saved(folder, format, rows)
    ours, theirs, extra = (folder / f"{name}.{format}" for name in ("ours", "theirs", "extra"))
    variants = {}
    if (scale, action) == ("large", "drop"):
        guards = "--max-outliers=10%", "--max-unjudged=0", "--max-missing=0", "--json"
        record = f"--changes={folder / 'changes.parquet'}"
        variants[EXTRAS] = command(source, extra, action, record, *guards)
    peers = {"a Polars script": script(source, theirs, action)}
    row.race(command(source, ours, action), peers, same=same, variants=variants, fewest=1)


@pytest.mark.parametrize("output", ["file", "folder"])
def test_command_files(row, folder, output):
    rows, parts = size(5_000_000), folder / "parts"
    source = saved(folder, "parquet", rows)
    if not parts.exists():
        parts.mkdir()
        for i, part in enumerate(pl.read_parquet(source).iter_slices(rows // size(1000, toy=10))):
            part.write_parquet(parts / f"{i:04}.parquet")
    target = folder / ("ours.parquet" if output == "file" else "cleaned")
    peers = {"one file": command(source, folder / "theirs.parquet", "drop")}
    row.race(command(parts, target, "drop"), peers, same=same, fewest=1)
