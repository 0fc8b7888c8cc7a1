"""Windows' and macOS' ways with files. Where they are not at hand, their answers are acted out."""

import errno
import io
import os
import sys
import time
import tomllib
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import click.core
import polars as pl
import pytest

import polars_outliers as po
from polars_outliers.cli import main
from polars_outliers.io.arrow.scan import polars_path
from tests.core.support import ROOT

CLEAN = "clean sales.csv --columns price --action drop -o o.csv --changes c.csv --force"


def windows_error(kind, number, winerror):
    error = kind(number, os.strerror(number))
    error.winerror = winerror
    return error


def texts():
    return {path.name: path.read_text() for path in Path().iterdir() if path.name != "sales.csv"}


@pytest.fixture
def refuse(monkeypatch):
    """Make renames onto a file fail as they do on Windows while it is open."""
    monkeypatch.setattr(time, "sleep", lambda seconds: None)

    def refuse(name, when=lambda source: True, replace=os.replace):
        def picky(source, target):
            if Path(target).name == name and when(Path(source)):
                raise windows_error(PermissionError, errno.EACCES, 32)
            replace(source, target)

        monkeypatch.setattr(os, "replace", picky)

    return refuse


def test_no_argument_is_a_glob_but_the_inputs(sales, monkeypatch, capsys):
    Path("a.csv").write_text("price\n1\n")
    Path("sales.csv").write_text("price\n10\n11\n*\n12\n")
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(
        sys, "argv", ["", "check", "s*.csv", "--missing", "*", "--columns", "price"]
    )
    assert main() == 0
    assert "sales.csv: 4 rows" in capsys.readouterr().out


def test_a_glob_is_no_name(run, sales, monkeypatch):
    def picky(path, stat=Path.stat, **options):
        if "*" in str(path):
            raise windows_error(OSError, errno.EINVAL, 123)
        return stat(path, **options)

    monkeypatch.setattr(Path, "stat", picky)
    assert run("check *.csv --json").json["rows"] == 5
    assert "no such file" in run("check *.tsv", status=2).err


def test_zones_are_installed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert any(needed.startswith("tzdata") for needed in project["dependencies"])


@pytest.mark.parametrize("old", [{"o.csv": "old", "c.csv": "old"}, {"o.csv": "old"}])
@pytest.mark.parametrize("opened", ["before", "at the last moment"])
def test_an_output_that_is_open_leaves_its_record(run, sales, refuse, old, opened):
    for name, text in old.items():
        Path(name).write_text(text)
    refuse("o.csv", lambda source: opened == "before" or source.name != "o.csv")
    assert "can't write o.csv: it is open in another program" in run(CLEAN, status=2).err
    assert texts() == old


def test_a_record_stays_once_any_output_has_landed(run, sales, refuse):
    Path("more.csv").write_bytes(sales.read_bytes())
    refuse("sales.csv")
    words = "clean more.csv sales.csv --columns price --action drop -o out/ --changes c.csv"
    assert "sales.csv: it is open" in run(words, status=2).err
    assert (os.listdir("out"), pl.read_csv("c.csv").height) == (["more.csv"], 2)


def test_a_virus_scanner_is_waited_for(run, sales, refuse):
    busy = iter([True, True])
    refuse("o.csv", lambda source: next(busy, False))
    run(CLEAN)
    assert pl.read_csv("o.csv").height == 4


def test_a_model_that_is_open_is_named(run, refuse):
    refuse("m.parquet")
    with pytest.raises(PermissionError, match=r"open in another program.*m\.parquet"):
        po.fit(pl.DataFrame({"x": [1, 2]})).save("m.parquet")
    assert os.listdir() == []


@pytest.mark.skipif(os.name != "nt", reason="only Windows refuses to replace an open file")
def test_a_file_that_really_is_open(run, sales):
    for name in "o.csv", "c.csv":
        Path(name).write_text("old")
    with open("o.csv"):
        assert "can't write o.csv" in run(CLEAN, status=2).err
    assert texts() == {"o.csv": "old", "c.csv": "old"}


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet", "arrow"])
def test_no_file_stays_open_or_mapped(run, ending):
    psutil = pytest.importorskip("psutil")
    writer = {"jsonl": "ndjson", "arrow": "ipc"}.get(ending, ending)
    getattr(pl.DataFrame({"x": [10, 11, 12, 13, 50]}), f"write_{writer}")(f"a.{ending}")
    run(f"fit a.{ending} --columns x -o m.parquet")
    run(f"clean a.{ending} --model m.parquet --action cap -o o.{ending} --changes c.{ending}")
    table, model, process = po.read_table(f"o.{ending}"), po.load("m.parquet"), psutil.Process()
    if sys.platform == "linux":
        used = [file.path for file in (*process.open_files(), *process.memory_maps())]
        assert [path for path in used if path.startswith(os.getcwd())] == []
    model.save("m.parquet")
    run(f"clean a.{ending} --model m.parquet --action drop -o o.{ending} --force")
    assert table["x"].to_list() == [10, 11, 12, 13, 16]


def test_a_folder_that_refuses_is_asked_once(run, sales, monkeypatch):
    tries = []

    def picky(path, *mode, mkdir=os.mkdir):
        if Path(path).parent != Path.cwd():
            return mkdir(path, *mode)
        tries.append(path)
        raise windows_error(PermissionError, errno.EACCES, 5)

    monkeypatch.setattr(os, "mkdir", picky)
    assert "can't write o.csv: Permission denied" in run(CLEAN, status=2).err
    assert len(tries) == 1


def test_a_closed_pipe_is_an_invalid_argument(sales, monkeypatch):
    class Closed(io.TextIOWrapper):
        def write(self, text):
            if text:
                raise OSError(errno.EINVAL, "Invalid argument")

    with Closed(open("pipe", "wb")) as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        assert main(CLEAN.split()) == 0


@pytest.mark.parametrize(
    ("long", "plain"),
    [(r"\\?\C:\in\a.pq", r"C:\in\a.pq"), (r"\\?\UNC\host\in\a.pq", r"\\host\in\a.pq")],
)
def test_polars_is_given_no_prefix(long, plain):
    assert polars_path(SimpleNamespace(absolute=lambda: PureWindowsPath(long))) == plain


@pytest.mark.skipif(os.name != "nt", reason="only Windows has such paths")
@pytest.mark.parametrize("pattern", ["", r"\*\*.parquet"])
def test_paths_with_the_prefix_for_long_ones(run, pattern):
    for day in 1, 2:
        Path(f"in/day={day}").mkdir(parents=True)
        pl.DataFrame({"x": [day]}).write_parquet(f"in/day={day}/a.parquet")
    assert po.read_table(rf"\\?\{Path.cwd()}\in{pattern}").rows() == [(1, 1), (2, 2)]


@pytest.mark.parametrize(
    "names", [("a.csv", "A.csv"), ("caf\xe9/a.csv", "Cafe\u0301/a.csv")], ids=["case", "accent"]
)
def test_two_spellings_of_one_output(run, sales, monkeypatch, names):
    words = "clean sales.csv --columns price --action drop -o {} --changes {}".format(*names)
    with monkeypatch.context() as macos:
        # There, whatever folder is made for a trial answers to the other spelling too.
        exists = Path.exists
        macos.setattr(Path, "exists", lambda path: ".partial" in str(path) or exists(path))
        assert "two outputs" in run(words, status=2).err
    assert os.listdir() == ["sales.csv"]
    if sys.platform == "linux":
        run(words)
        assert [pl.read_csv(name).height for name in names] == [4, 1]
