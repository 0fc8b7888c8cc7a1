"""Two columns of a real table, judged by route: whole processes, their times and their peaks."""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest

from benchmarks.data import TOY, size
from benchmarks.fresh import needs_linux
from benchmarks.goals import OURS
from benchmarks.peers.flights_polars import COLUMNS, KEYS
from benchmarks.row import wanted
from benchmarks.table import FLIGHTS
from tests.conftest import SHARED, shared  # noqa: F401

pytestmark = [needs_linux, pytest.mark.usefixtures("shared")]

HERE = Path(__file__).parent
PEERS = {"a script": "flights_polars.py", "DuckDB": "flights_duckdb.py"}
# A peer that takes longer, or that lags the other by more, runs only once.
SLOW_SECONDS, CLOSE = 4, 1.25
# The others then take turns for about this long, since single runs differ by a tenth.
TURNS_SECONDS = 10
# A process starts with its parent's peak, so a small one stands between.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak / 1024)
"""
LAZY = f"""
import sys, polars as pl, polars_outliers as po
source, target, action = sys.argv[1:]
po.clean(pl.scan_parquet(source), {COLUMNS}, by={KEYS}, action=action).sink_parquet(target)
"""


@pytest.fixture(scope="module")
def folder(scratch):
    (folder := scratch / "flights").mkdir()
    yield folder
    shutil.rmtree(folder)


@cache
def saved(folder, table):
    """Resample the flights. Routes with a handful of them, whose fences are not Tukey's, go."""
    path = folder / f"{table}.{'csv' if 'csv' in table else 'parquet'}"
    if table == "parquet":
        flights = pl.read_parquet(SHARED / "real" / "flights.parquet")
        flights = flights.filter(pl.len().over(KEYS) >= size(20, toy=3000))
        rows = flights.sample(size(10_000_000), with_replacement=True, shuffle=True, seed=0)
        rows.write_parquet(path)
        return path
    rows = pl.scan_parquet(saved(folder, "parquet"))
    if table == "wide":
        others = [name for name in rows.collect_schema() if name not in (*COLUMNS, *KEYS)]
        more = {f"more_{n}": pl.col(others[n % len(others)]) for n in range(41)}
        rows.with_columns(**more).sink_parquet(path)
    elif table == "pyarrow":
        pq.write_table(pq.read_table(saved(folder, "parquet")), path)
    else:
        rows.sink_csv(path, quote_style="non_numeric" if table == "quoted_csv" else "necessary")
    return path


def process(*arguments):
    """Give what a Python process printed, its seconds and its peak in MiB."""
    # An installed package has its bytecode on disk, as Polars has.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    words = [sys.executable, "-S", "-c", LAUNCHER, sys.executable, *map(str, arguments)]
    printed = subprocess.check_output(words, env=environment, text=True)
    printed, _, figures = printed.rstrip().rpartition("\n")
    return printed, *map(float, figures.split())


def ours(source, target, action, is_lazy):
    if is_lazy:
        return "-c", LAZY, source, target, action
    options = source, "--columns", ",".join(COLUMNS), "--by", ",".join(KEYS), "--rule", "iqr"
    if action == "check":
        return "-m", "polars_outliers.cli", "check", *options, "--json"
    return "-m", "polars_outliers.cli", "clean", *options, "--action", action, "-o", target


def digest(path):
    """Give sums of the rows' hashes: one that ignores their order, and one that minds it."""
    rows = pl.scan_csv(path) if path.suffix == ".csv" else pl.scan_parquet(path)
    rows = rows.select(own=pl.struct(pl.all()).hash()).with_row_index()
    placed = pl.struct("own", "index").hash()
    return (
        rows.select((pl.col("own") // 2**32).sum(), placed=(placed // 2**32).sum()).collect().row(0)
    )


@pytest.mark.parametrize("key", FLIGHTS)
def test_flights(row, folder, key):
    table, action = key.split("-")
    source = saved(folder, "parquet" if table == "lazy" else table)
    target, codec = folder / f"out{source.suffix}", "snappy" if table == "pyarrow" else "zstd"
    commands = {OURS: ours(source, target, action, table == "lazy")}
    for name in filter(wanted, PEERS):
        commands[name] = HERE / "peers" / PEERS[name], source, target, action, codec
    answers, peaks = {}, {}

    def run(name):
        printed, seconds, peak = process(*commands[name])
        row.seconds[name] = min(seconds, row.seconds.get(name, seconds))
        peaks[f"MiB, {name}"] = peak
        if name not in answers:
            answers[name] = printed if action == "check" else digest(target)
        target.unlink(missing_ok=True)

    def measure():
        for name in commands:
            run(name)
        best = min((row.seconds[name] for name in PEERS if name in commands), default=0)
        again = [name for name in commands if row.seconds[name] <= min(CLOSE * best, SLOW_SECONDS)]
        # Our first run may have compiled, which also sets its peak.
        names, start = [] if TOY else dict.fromkeys([OURS, *again]), time.perf_counter()
        while names and time.perf_counter() - start < TURNS_SECONDS:
            for name in names:
                run(name)
        return peaks

    row.once(measure)
    answer = answers.pop(OURS)
    for name, theirs in answers.items():
        if action == "check":
            counts = {
                each["column"]: each["below"] + each["above"]
                for each in json.loads(answer)["columns"]
            }
            assert [counts[column] for column in COLUMNS] == list(map(int, theirs.split()))
        else:
            assert answer[0] == theirs[0], name
            assert answer[1] == theirs[1] or name == "DuckDB"
