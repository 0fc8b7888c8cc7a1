"""Patching text changes the cells that were judged, and no other byte."""

import gzip
import json
import os
import random
from pathlib import Path

import polars as pl
import pytest

from polars_outliers import read_table
from polars_outliers.io.text import numbers, patch, records

X = [10, 11, 12, 13, 14, 15, 16, 999]
CLEAN = "--columns x,y --rule range --upper 100"


@pytest.fixture(autouse=True, params=["numpy", "kernels"])
def route(request, monkeypatch):
    if request.param == "kernels":
        monkeypatch.setattr(patch, "KERNEL_BYTES", 0)
        monkeypatch.setattr(patch, "are_loaded", lambda: True)


@pytest.mark.parametrize("seed", range(60))
def test_agrees_with_editing_cell_by_cell(run, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(records, "BLOCK_BYTES", rng.choice([7, 200, 2**20]))
    action, separator = rng.choice(["drop", "cap", "null"]), rng.choice(",;\t|")
    ends = rng.choice([["\n"], ["\r\n"], ["\r"], ["\r\r\n"], ["\n", "\r\n", "\r"], ["\n", "\n\n"]])
    words = ["a", "é", '"b"', f'"c{separator}d"', '"e ""f"""']
    words += rng.sample(['"g\nh"', '"i\r\n\r\nj"', '"k\rl"', '5" disk', ' "m" ', '"n""\n""n"'], 2)
    words = [word for word in words if ends != ["\r\r\n"] or "k" not in word]
    given = expected = rng.choice(["", "\ufeff", "Title\n\n"]) + separator.join("xky") + ends[0]
    for _ in range(rng.choice([5, 40])):
        form, word, end = rng.choice(["{}", '"{}"']), rng.choice(words), rng.choice(ends)
        values = [rng.choice([1, 22, 22, 999]) for _ in "xy"]
        old = [form.format(value) for value in values]
        cap = form.format(100) if action == "cap" else ""
        new = [cap if value > 100 else cell for value, cell in zip(values, old, strict=True)]
        given += separator.join([old[0], word, old[1]]) + end
        is_dropped = action == "drop" and old != new
        kept = "\n" * (end == "\n\n")
        expected += kept if is_dropped else separator.join([new[0], word, new[1]]) + end
    Path("in.csv").write_bytes(given.encode())
    memory = rng.choice(["", "", "--memory 64MiB"])
    run(f"clean in.csv {CLEAN} --action {action} -o out.csv {memory} --separator", separator)
    assert Path("out.csv").read_bytes().decode() == expected


@pytest.mark.parametrize(("action", "new"), [("drop", None), ("cap", "100"), ("null", "null")])
@pytest.mark.parametrize(
    ("gap", "end"),
    [(" ", "\r\r\n"), ("\r", "\n"), (" ", "\r"), (" ", "\n \r\n"), ("\r", "\r\n"), (" ", "\n")],
)
@pytest.mark.parametrize("other", ['"a\u2028b\x85"', "NaN"])
def test_json_lines_with_any_line_ends(run, monkeypatch, action, new, gap, end, other):
    monkeypatch.setattr(records, "BLOCK_BYTES", 100)
    lines = [f'{{"x":{gap}{x}, "k": {other}, "y": {x}}}{end}' for x in [*X, 12]]
    Path("in.jsonl").write_bytes("".join(lines).encode())
    run(f"clean in.jsonl {CLEAN} --action {action} -o out.jsonl")
    lines[7] = lines[7].replace("999", new) if new else " \r\n" * (" " in end)
    assert Path("out.jsonl").read_bytes().decode() == "".join(lines)


@pytest.mark.parametrize("action", ["drop", "null"])
def test_the_last_line_may_have_no_end(run, action):
    for name in "ab":
        Path(f"{name}.csv").write_text("x,y\n1,1\n999,999")
    run(f"clean a.csv b.csv {CLEAN} --action {action} -o out.csv")
    assert Path("out.csv").read_text() == "x,y\n" + ("1,1\n" + "NA,NA\n" * (action == "null")) * 2


def test_missing_numbers_are_written_back_as_they_were(run):
    content = "x,y\n1.5,1\n-999.0,2\n-999,3\n"
    Path("in.csv").write_text(content)
    run(f"clean in.csv {CLEAN} --lower 0 --missing -999 --action cap -o out.csv")
    assert Path("out.csv").read_text() == content
    pl.read_csv("in.csv").write_parquet("in.parquet")
    run(f"clean in.parquet {CLEAN} --lower 0 --missing -999 --action cap -o out.parquet")
    assert pl.read_parquet("out.parquet")["x"].to_list() == [1.5, -999, -999]


def test_brackets_in_the_temporary_folder(read, tmp_path, monkeypatch):
    (folder := tmp_path / ("t[m]p" if os.name == "nt" else "t[m]p*")).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    assert read("Title\n\nk,x\ra,1\rb,2\r").height == 2
    assert read('{"x": NaN}\n{"x": 1}\n', "a.jsonl").height == 2


def test_only_noise_is_rounded_off():
    noisy = [6.6 + 1.5 * (6.6 - 3.4), 3.4 - 1.5 * (6.6 - 3.4), 0.1 + 0.2, 100.3 - 100.2]
    exact = [1 / 3, 0.1234567890123, 1e300, 5e-324, 0.0, float("inf"), None, 2.0**53 + 2]
    assert numbers.without_noise(pl.Series(noisy + exact)).to_list() == [
        11.4,
        -1.4,
        0.3,
        0.1,
        *exact,
    ]


@pytest.mark.parametrize("values", [[1, True], [1, [1, 2]], [{"a": 1}, 2], [[1], {"a": "b"}]])
def test_a_mixed_json_column_is_text(run, values):
    rows = ({"x": x, "y": 1, "m": values[x % 2]} for x in X)
    Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    run(f"clean in.jsonl {CLEAN} --action drop -o out.parquet")
    assert list(map(json.loads, read_table("out.parquet")["m"][:2])) == values


@pytest.mark.parametrize("output", ["out.jsonl", "out.parquet"])
def test_json_lines_with_unlike_line_ends_merge(run, output):
    for name, end in {"a": "\r", "b": "\n"}.items():
        Path(f"{name}.jsonl").write_text(f'{{"x": 1, "y": 2, "m": {{}}}}{end}' * 2)
    run(f"clean a.jsonl b.jsonl {CLEAN} --action drop -o {output}")
    assert read_table(output).rows() == [(1, 2, "{}")] * 4


@pytest.mark.parametrize(("action", "new"), [("drop", None), ("cap", b"100"), ("null", b"")])
@pytest.mark.parametrize(
    ("encoding", "letter"),
    [("cp932", b"\xfb\xfc\x83|"), ("cp950", b"\xa2\xcc"), ("euc_jp", b"\x8f\xa2\xb7\xa4\xa2")],
)
@pytest.mark.parametrize("names", ["a.csv", "a.csv b.csv.gz"])
def test_a_letter_with_two_spellings_keeps_its_own(
    run, monkeypatch, action, new, encoding, letter, names
):
    monkeypatch.setattr(records, "BLOCK_BYTES", 40)
    header, lines = b"%s|x|y\n" % letter, [b"%s|%d|1\n" % (letter, x) for x in [*X, 12]]
    Path("a.csv").write_bytes(content := header + b"".join(lines))
    Path("b.csv.gz").write_bytes(gzip.compress(content))
    run(f"clean {names} {CLEAN} --action {action} -o out.csv --encoding {encoding}")
    lines[7] = b"" if new is None else lines[7].replace(b"999", new)
    assert Path("out.csv").read_bytes() == header + b"".join(lines) * len(names.split())


@pytest.mark.parametrize("end", ["", "\n"])
def test_a_record_in_csv_has_the_old_cells_as_typed(run, end):
    Path("in/day=1").mkdir(parents=True)
    rows = "x;y;at;cost\n1;1;31.01.2024 8:00;1\n\n999,50;999;31.01.2024 9:05;-1.250,50"
    Path("in/day=1/a.csv").write_text(rows + end)
    run(f"clean in {CLEAN} --action null -o out/ --changes old.csv")
    old = pl.read_csv("old.csv", infer_schema=False).select("line", "x", "at", "cost", "day")
    assert old.rows() == [("4", "999,50", "31.01.2024 9:05", "-1.250,50", "1")] * 2
