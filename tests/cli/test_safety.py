"""Guards, and output that appears whole or not at all."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

CLEAN = "clean sales.csv --columns price --action drop"
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


def names():
    return sorted(path.name for path in Path().iterdir())


def test_januarys_fences_stop_at_july(run, weather):
    for month in 1, 7:
        pl.read_parquet(weather).filter(month=month).write_parquet(f"{month}.parquet")
    run("fit 1.parquet --columns temp --by origin -o m.parquet")
    words = "clean 7.parquet --model m.parquet --action drop -o o.csv --changes c.csv"
    assert "--max-outliers is 5%" in run(f"{words} --max-outliers 5%", status=1).err
    assert names() == ["1.parquet", "7.parquet", "m.parquet"]


def test_a_guard_allows_exactly_its_share(run, sales):
    run("check sales.csv --max-outliers 0.2 --max-unjudged 0")
    assert run("check sales.csv --max-outliers 19% --json", status=1).json["stopped"]
    assert "5 of 5 values" in run(f"{CLEAN} -o o.csv --by id --max-unjudged 0.5", status=1).err
    assert names() == ["sales.csv"]


@pytest.mark.parametrize(
    "words", ["-o sales.csv", "-o link.csv", "-o ./", "-o o.csv --changes sales.csv"]
)
def test_an_input_is_never_overwritten(run, sales, words):
    before = sales.read_bytes()
    os.link(sales, "link.csv")
    assert "is an input" in run(f"{CLEAN} --force {words}", status=2).err
    assert sales.read_bytes() == before


def test_nor_is_the_model(run, sales):
    run("fit sales.csv -o m.parquet")
    words = "clean sales.csv --model m.parquet --action cap -o m.parquet --force"
    assert "is an input" in run(words, status=2).err


def test_other_files_need_force(run, sales):
    Path("o.csv").write_text("mine")
    assert "--force" in run(f"{CLEAN} -o o.csv", status=2).err
    assert "two outputs" in run(f"{CLEAN} -o o.csv --changes ./o.csv --force", status=2).err
    assert Path("o.csv").read_text() == "mine"
    run(f"{CLEAN} -o o.csv --force")
    assert pl.read_csv("o.csv").height == 4


def once_a_draft_is_made(action):
    """Give code for `run_apart` that does something as the command begins to write."""
    return f"""
import signal, sys
def hook(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".partial") and "w" in str(arguments[1]):
        {action}
sys.addaudithook(hook)"""


def test_a_source_that_changes_is_an_error(sales):
    setup = once_a_draft_is_made("with open('sales.csv', 'a') as file: file.write('6,a,12\\n')")
    done = run_apart(setup, f"{CLEAN} -o o.csv")
    assert (done.returncode, "sales.csv changed during the run" in done.stderr) == (2, True)
    assert names() == ["sales.csv", "tmp"]


def run_apart(setup, words):
    Path("tmp").mkdir()
    script = f"{setup}\nfrom polars_outliers.cli import main\nraise SystemExit(main())"
    environment = os.environ | {"TMPDIR": os.path.abspath("tmp"), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", script, *words.split()]
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=60)


@posix
@pytest.mark.parametrize("kill", ["SIGTERM", "SIGKILL"])
def test_a_kill_leaves_the_old_output(sales, kill):
    Path("o.csv").write_text("old")
    setup = once_a_draft_is_made(f"signal.raise_signal(signal.{kill})")
    done = run_apart(setup, f"{CLEAN} -o o.csv --changes c.csv --force")
    assert done.returncode == {"SIGTERM": 128 + signal.SIGTERM, "SIGKILL": -signal.SIGKILL}[kill]
    assert Path("o.csv").read_text() == "old"
    assert not Path("c.csv").exists()
    if kill == "SIGTERM":
        assert (names(), os.listdir("tmp")) == (["o.csv", "sales.csv", "tmp"], [])


@posix
@pytest.mark.parametrize("ending", ["csv", "parquet", "xlsx"])
def test_a_full_disk_leaves_nothing(sales, ending):
    pl.select(price=pl.int_range(50_000).hash() % 10**9).write_csv(sales)
    setup = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"
    done = run_apart(setup, f"{CLEAN} -o o.{ending}")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert (names(), os.listdir("tmp")) == (["sales.csv", "tmp"], [])
