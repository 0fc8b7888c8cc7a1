"""What is written: who may read it, what it may replace, and what its cells can do."""

import csv
import os
import stat
import sys
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from polars_outliers import read_table
from polars_outliers.cli import main
from polars_outliers.io.outputs import Outputs
from tests.io.test_typed import ODD, PLAIN

X = [10, 11, 12, 13, 14, 15, 16, 999]
CLEAN = "clean --columns x --action drop"


def save(name, **columns):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame({"x": X} | columns).write_parquet(name)


def mode(name):
    return stat.S_IMODE(os.stat(name).st_mode)


@pytest.fixture
def umask():
    if os.name != "posix":
        pytest.skip("needs POSIX permissions")
    previous = os.umask(0o022)
    yield
    os.umask(previous)


@pytest.mark.parametrize(
    ("strictest", "expected"), [(0o600, 0o600), (0o400, 0o600), (0o640, 0o640), (0o666, 0o644)]
)
def test_no_output_is_easier_to_read_than_an_input(run, umask, strictest, expected):
    for name in "in/a.parquet", "in/b.parquet", "old.parquet":
        save(name)
    os.chmod("in/b.parquet", strictest)
    run(f"{CLEAN} in -o out/ --changes c.csv")
    run(f"{CLEAN} in -o old.parquet --force")
    run("fit in --columns x -o m.parquet")
    assert set(map(mode, ["out/a.parquet", "c.csv", "old.parquet", "m.parquet"])) == {expected}


@pytest.mark.parametrize("shared", [False, True])
def test_nor_is_a_draft(run, umask, shared):
    save("a.parquet")
    os.chmod("a.parquet", 0o600)
    with Outputs([Path("o")], [Path("a.parquet")], False).writing([], shared=shared) as drafts:
        drafts[Path("o")].write_text("private")
        assert mode(drafts[Path("o")].parent) == 0o700
    assert sorted(os.listdir()) == ["a.parquet", "o"]


def test_another_group_gains_nothing(run, umask):
    save("a.parquet")
    others = [4242] if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not others:
        pytest.skip("needs a second group")
    os.chown("a.parquet", -1, min(others))
    os.chmod("a.parquet", 0o640)
    run(f"{CLEAN} a.parquet -o o.parquet")
    assert mode("o.parquet") == 0o600


@pytest.mark.parametrize(
    "words", ["-o o.csv", "-o o.csv/", "-o o.csv/a.csv", "-o a.csv --changes o.csv"]
)
def test_an_output_that_is_a_link_to_itself(run, words, symlink):
    save("a.parquet")
    symlink("o.csv", "o.csv")
    assert "can't write o.csv" in run(f"{CLEAN} a.parquet --force {words}", status=2).err


def test_an_output_is_written_through_a_link_but_not_into_an_input(run, symlink):
    save("in/a.parquet")
    symlink("in", "same")
    assert "is an input" in run(f"{CLEAN} in -o same/ --force", status=2).err
    symlink("far/away.parquet", "o.parquet")
    run(f"{CLEAN} in -o o.parquet")
    assert (os.path.islink("o.parquet"), read_table("far").height) == (True, 7)


def test_a_failed_run_leaves_no_folder(run):
    save("in/day=1/a.parquet")
    run(f"{CLEAN} in -o out/ --keep x", status=2)
    assert os.listdir() == ["in"]


@pytest.mark.parametrize("ending", ["csv", "tsv"])
def test_text_in_a_record_is_no_formula(run, ending):
    active = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r1", " =1", "'=1", "\uff1d1"]
    texts = {f"={n}": text for n, text in enumerate(active)} | {"a": "-1.5", "b": "a=b", "c": -3}
    save("=a.parquet", **texts, kind=pl.Series(["=1"] * 8, dtype=pl.Categorical))
    run(f"{CLEAN} =a.parquet -o o.csv --changes c.{ending}")
    with open(f"c.{ending}", newline="", encoding="utf-8") as file:
        [row] = csv.DictReader(file, delimiter="\t" if ending == "tsv" else ",")
    assert [row[f"'={n}"] for n in range(len(active))] == ["'" + text for text in active]
    others = [row[name] for name in ("file", "kind", "a", "b", "c")]
    assert others == ["'=a.parquet", "'=1", "-1.5", "a=b", "-3"]
    assert pl.read_csv("o.csv")["=0"][0] == "=1+1"


@pytest.mark.parametrize("ending", ["csv", "tsv"])
def test_a_lone_null_keeps_its_row(run, ending):
    save("a.parquet")
    run(f"clean a.parquet --columns x --action null -o o.{ending}")
    assert read_table(f"o.{ending}")["x"].to_list() == [*X[:7], None]
    assert pd.read_csv(f"o.{ending}")["x"].isna().tolist() == [False] * 7 + [True]


@pytest.mark.parametrize("ending", ["csv", "tsv", "xlsx"])
@pytest.mark.parametrize("kind", [pl.Int64, pl.Float32, pl.Decimal(9, 0), pl.Date, pl.Datetime])
def test_a_row_without_values_keeps_its_place(convert, ending, kind):
    x = pl.Series([None, 1, None, None, 2, None]).cast(kind)
    rows = pl.DataFrame({"k": [None, "a", "", " ", None, None], "b": pl.Series([None] * 6), "x": x})
    back = read_table(convert(rows, f"a.{ending}"))
    assert back["x"].cast(kind).equals(x)
    assert back["k"].drop_nulls().to_list() == ["a"]


@pytest.mark.parametrize("value", [float("inf"), [[1.0, float("-inf")]], {"a": [b""]}, b"a"])
def test_json_refuses_what_it_would_lose(convert, value):
    error = convert(pl.DataFrame({"x": [1.5], "v": [value]}), "a.jsonl", status=2)
    assert "can't hold" in error
    assert "'v'" in error


@pytest.mark.parametrize("ending", ["csv", "jsonl", "xlsx"])
def test_every_type_fits_in_a_record(run, ending):
    columns = {name: values.take([0] * 8) for name, values in (PLAIN | ODD).items()}
    columns["nested bytes"] = pa.array([[b"\xff"]] * 8)
    pq.write_table(pa.table(columns | {"x": X}), "a.parquet")
    run(f"{CLEAN} a.parquet -o o.parquet --changes c.{ending}")
    assert pq.read_table("o.parquet").equals(pq.read_table("a.parquet")[:7])
    assert set(columns) < set(read_table(f"c.{ending}", header=1).columns)


@pytest.mark.parametrize("ending", ["csv", "jsonl", "xlsx", "arrow"])
def test_any_type_is_written_or_refused_by_name(run, capsys, ending):
    for name, values in ODD.items():
        pq.write_table(pa.table({name: values.take([0] * 8), "x": X}), "a.parquet")
        status = main(f"{CLEAN} a.parquet -o o.{ending} --force".split())
        error = capsys.readouterr().err
        assert status == 0 or (status == 2 and repr(name) in error), (name, error)


def test_each_file_keeps_its_own_types_and_names(run):
    save("in/a.parquet", id=2**60 + 1, x=pl.Series(X, dtype=pl.Int32))
    pl.DataFrame({"X": pl.Series(X, dtype=pl.Float32), "id": 0.5}).write_parquet("in/b.parquet")
    run(f"{CLEAN} in -o out/ --changes c.parquet")
    for name in "a.parquet", "b.parquet":
        assert pq.read_table(f"out/{name}").equals(pq.read_table(f"in/{name}")[:7])
    assert pl.read_parquet("c.parquet")["id"].to_list() == [str(2**60 + 1), "0.5"]
    error = run(f"{CLEAN} in -o o.parquet", status=2).err
    assert all(word in error for word in ("'id'", "a.parquet", "b.parquet"))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (2**60 + 1, 2.0**60),
        (Decimal("12345678901234567.89"), 0.5),
        (
            pl.Series([10**18 + 1] * 8).cast(pl.Datetime("ns")),
            pl.Series([10**12] * 8).cast(pl.Datetime("ms")),
        ),
    ],
)
def test_keys_whose_type_drifts_are_counted_as_they_are_cleaned(run, one, other):
    save("in/a.parquet", key=one)
    save("in/b.parquet", key=other, x=[value + 1000 for value in X])
    assert "Dropped 2 rows" in run(f"{CLEAN} in --by key -o o.parquet --changes c.csv").out
    assert read_table("c.csv")["value"].to_list() == [999, 1999]
    assert read_table("o.parquet")["key"].value_counts()["count"].to_list() == [7, 7]


@pytest.mark.parametrize("output", ["o.parquet", "out/"])
def test_so_are_values(run, output):
    save("in/a.parquet", x=pl.Series([0.0, 0.1], dtype=pl.Float32))
    save("in/b.parquet", x=[0.1, 0.2])
    printed = run(f"{CLEAN} in --rule range --upper 0.1 -o {output} --changes c.csv").out
    dropped = read_table("c.csv").height
    assert f"Dropped {dropped} row" in printed
    assert read_table(output).height == 4 - dropped


def test_a_code_for_missing_is_written_back(run):
    save("a.parquet", x=[-999.0, *X], y=-999)
    run(f"{CLEAN} a.parquet --missing -999 -o o.parquet")
    assert pl.read_parquet("o.parquet").equals(pl.read_parquet("a.parquet")[:8])


def test_a_cap_that_a_coarse_type_cannot_hold(run):
    seconds = pa.array([10, 11, 12, 13, 14, 15, 16, 999], pa.duration("s"))
    pq.write_table(pa.table({"x": seconds}), "a.parquet")
    run("clean a.parquet --columns x --action cap --k 1.1 -o o.parquet")
    assert pq.read_table("o.parquet")["x"][-1].as_py() == timedelta(seconds=19.1)


def test_a_stream_stays_one_under_its_own_name(run):
    pl.DataFrame({"x": X}).write_ipc_stream("a.arrow")
    run(f"{CLEAN} a.arrow -o out/")
    run(f"{CLEAN} a.arrow -o o.arrow")
    assert pl.read_ipc_stream("out/a.arrow").height == pl.read_ipc("o.arrow").height == 7


def test_metadata_that_is_not_what_its_key_says(run):
    metadata = {b"pandas": b"junk", b"geo": b"[]"}
    pq.write_table(pa.table({"x": X}, metadata=metadata), "a.parquet")
    run(f"{CLEAN} a.parquet -o o.parquet")
    assert pq.read_schema("o.parquet").metadata == metadata


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that takes any bytes")
def test_a_name_that_is_no_text(run):
    save("in/a.parquet")
    os.rename(b"in/a.parquet", b"in/\xff.parquet")
    assert "rename it" in run(f"{CLEAN} in -o out/", status=2).err


def test_an_unknown_ending_keeps_the_format_that_was_named(run):
    save("a.bin")
    run(f"{CLEAN} a.bin --format parquet -o o.bin")
    assert pl.read_parquet("o.bin").height == 7


@pytest.mark.parametrize("more", ["", "--memory 1MiB", "--changes c.csv --by day"])
def test_what_stands_for_missing_is_written_as_it_was(run, more):
    rows = [f"{i + 995},2024-01-02,{x},£{i + 1}.5\n" for i, x in enumerate([*X[:7], 500])]
    Path("a.csv").write_text("id,day,x,p\n" + "".join(rows) + "1,9999-12-31,999,999\n", "utf-8")
    missing = "--missing 999 --missing 9999-12-31"
    run(f"clean a.csv --columns x --action drop -o o.parquet {missing} {more}")
    assert pl.read_parquet("o.parquet").equals(read_table("a.csv").filter(pl.col("x") != 500))


@pytest.mark.parametrize("nest", ["[{}]", '{{"a": [{{"b": {}}}]}}'])
def test_long_ids_nested_beside_floats_keep_their_digits(run, nest):
    ids = [0.5, *range(2**60, 2**60 + 7)]
    lines = (f'{{"x": {x}, "v": {nest.format(id)}}}\n' for x, id in zip(X, ids, strict=True))
    Path("a.jsonl").write_text("".join(lines))
    run("clean a.jsonl --columns x --action drop -o o.parquet")
    assert str(2**60 + 1) in pl.read_parquet("o.parquet")["v"][2]
