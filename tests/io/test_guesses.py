"""A guess about a file's layout never loses a row or judges a note.

Either the rows are right, or the file is refused and an option in the message makes them right.
GUESS_CASES=5000 tries more seeds.
"""

import csv
import os
import random
import re
import sqlite3
from pathlib import Path

import duckdb
import openpyxl
import pytest

from polars_outliers import OutlierError, read_table
from tests.io.test_awkward import FOLDER
from tests.io.test_formats import workbook

NAMES = ["Oslo", "New York", "Peru", "Côte d'Ivoire", "Mali", "Sri Lanka", "Togo", "Fiji", "Chad"]
KEYS = {
    "codes": lambda i: f"A{i}",
    "counts": lambda i: str(i + 1),
    "dates": lambda i: f"2024-03-{i + 1:02}",
    "names": lambda i: NAMES[i % 9] + " East" * (i // 9),
    "banks": lambda i: f"Bank {i}",
}
TITLES = [
    [["Yields by plot"]],
    [["Yields by plot"], []],
    [["Exported:", "2024"], []],
    [["Report"], ["Rows", "12"], ["By", "me"], []],
    [["# a comment"], ["# another"]],
]
NOTES = [
    [["Source: our own survey"]],
    [["Source: ours", "2024"]],
    [["* provisional figures"], ["Released in May"]],
    [[], ["All of these figures are provisional"]],
    [["These figures were gathered by hand and may still be revised"]],
    [[], ["Mean", "21.4"], ["SD", "31.5"], ["N", "8"]],
    [["Mean", "21.4"], ["SD", "31.5"]],
    [[], ["Serial number", "481516"], ["Firmware", "2.6"]],
    [["Mean", "21.4"], ["SD", "31.5"], ["N", "8"]],
    [[], ["Min", "5.1"], ["Q1", "9.2"], ["95% CI", "3.3"]],
    [[], ["Serial number", "481516"], ["Sensor 2", "77"]],
    [["Notes:"], ["Operator", "17"]],
    [[], ["Mean", "21.4"], [], ["Source: ours"]],
]


def draw_table(draw):
    """Give a file's rows, its column names, and the keys of its data."""
    width, kind = draw.randint(1, 4), draw.choice(list(KEYS))
    years = [str(2020 + i) for i in range(width)]
    names = ["geo", *draw.choice([["mass", "size", "cost", "age"][:width], years])]
    body = [
        [KEYS[kind](i), *(f"{draw.uniform(5, 50):.1f}" for _ in years)]
        for i in range(draw.choice([8, 12, 17]))
    ]
    for _ in range(draw.choice([0, 1, 2])):
        row = body[draw.choice([0, 1, 2, -1])]
        odd = draw.choice(["12.1 p", "<0.5", "7*", "", "NA", ":", "error"])
        for position in draw.choice([[draw.randint(1, width)], range(1, width + 1)]):
            row[position] = odd
    if kind in ("names", "banks") and draw.random() < 0.3:
        body.append(["Bank of the West Indies", *[""] * width])
    wide = [["Survey", "north", "final", "checked", "public"][: width + 1]]
    units = [["", *["(kg)"] * width], ["Unit", *["kg"] * width], ["", *"abcd"[:width]]]
    above = draw.choice([[], [], wide, [*wide, []], *TITLES])
    below = [draw.choice(units)] * (draw.random() < 0.2)
    notes = draw.choice([[], [], [], *NOTES])
    return [*above, names, *below, *body, *notes], names, [row[0] for row in body]


def save(path, rows, is_padded=False):
    if path.suffix == ".xlsx":
        stored = [[float(c) if re.fullmatch(r"[\d.]+", c) else c or None for c in r] for r in rows]
        return workbook(path, Data=stored)
    width = max(map(len, rows)) * is_padded
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(row + [""] * (width - len(row)) for row in rows)
    return path


def readings(path, **options):
    """Give the table, or else every table that following the offers leads to."""
    try:
        return [read_table(path, **options)]
    except OutlierError as error:
        offers = re.findall(r"pass (header|footer)='?([-+\d]+)", str(error))
    offers = [{name: int(v) if v.isdigit() else v} for name, v in offers if name not in options]
    return [table for offer in offers for table in readings(path, **options, **offer)]


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_the_rows_are_right_or_an_offer_makes_them_so(tmp_path, ending):
    cases = int(os.environ.get("GUESS_CASES", 90)) // (3 if ending == "xlsx" else 1)
    wrong, guessed = [], 0
    for seed in range(cases):
        draw = random.Random(f"{ending}{seed}")
        rows, names, keys = draw_table(draw)
        tables = readings(save(tmp_path / f"{seed}.{ending}", rows, draw.random() < 0.5))
        found = [(table.columns, list(map(str, table[:, 0]))) for table in tables]
        guessed += len(found) == 1
        if (names, keys) not in found:
            wrong.append((seed, rows[:5], rows[-4:]))
    assert wrong == []
    assert guessed > cases / 3


@pytest.mark.parametrize(
    ("name", "names", "height", "ways"),
    [
        ("years_header.csv", ["geo", "2020", "2021"], 8, 1),
        ("footer_pairs_num.csv", ["time", "x", "y"], 8, 2),
        ("stats_footer.csv", ["sample", "x"], 8, 2),
        ("r_table.tsv", ["column_1", "site", "x"], 8, 1),
        ("r_table_norownames.txt", ["site", "x"], 8, 1),
        ("small_table_first.csv", ["time", "x", "y", "z"], 320, 1),
        ("usgs.tsv", ["agency", "day", "x"], 8, 3),
        ("units.xlsx", ["Sample", "Cells", "Size"], 8, 1),
    ],
)
def test_real_exports(name, names, height, ways):
    tables = readings(FOLDER / name)
    assert (tables[0].columns, tables[0].height, len(tables)) == (names, height, ways)


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("keys", "last", "heights"),
    [
        ("names", [["Mean", "21.4"], ["SD", "31.5"], ["N", "9"]], [9, 12]),
        ("names", [[], ["Min", "1", "2"], ["Max", "1", "2"], ["Count", "9", "9"]], [9, 12]),
        ("names", [[], ["", "9", "18"]], [9, 10]),
        ("codes", [[], ["Mean", "21.4"], ["95% CI", "3.3"]], [9, 11]),
        ("counts", [["Records", "9"]], [9, 10]),
        ("names", [[], ["New South Wales"]], [9, 10]),
        ("dates", [["not known", "", "", "red"]], [9, 10]),
        ("codes", [["Note: recalibrated"], ["A20"]], [9, 11]),
        ("codes", [["Note: recalibrated"], ["A20", "1", "2"]], [11]),
        ("names", [["SD", "1", "2"], ["TN", "1", "2"]], [11]),
    ],
)
def test_last_rows_that_may_be_either_are_asked_about(tmp_path, ending, keys, last, heights):
    rows = [["k", "x", "y", "colour"], *([KEYS[keys](i), "1", "2", "red"] for i in range(9)), *last]
    tables = readings(save(tmp_path / f"t.{ending}", rows, is_padded=True))
    assert [table.height for table in tables] == heights


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
@pytest.mark.parametrize("key", ["Bank {}", "Bank", "B"])
def test_a_long_name_without_values_is_a_row(tmp_path, ending, key):
    rows = [["name", "x"], *([key.format(i), str(i)] for i in range(20))]
    rows.append(["Bank of the West Indies", ""])
    assert read_table(save(tmp_path / f"a.{ending}", rows)).height == 21


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
@pytest.mark.parametrize("other", ["1", "b"])
def test_a_first_row_without_a_key_is_not_taken_for_units(tmp_path, ending, other):
    rows = [["k", "m", "x"], ["", "", "error"], *([f"a{i}", other, str(i)] for i in range(8))]
    assert readings(save(tmp_path / f"a.{ending}", rows))[-1].height == 9


def test_a_row_of_words_below_a_gap_takes_no_rows_for_titles(tmp_path):
    rows = [["k", "x"], ["a", "1"], [], ["b", "pending"], *([k, "2"] for k in "cdefghij")]
    assert [table.height for table in readings(save(tmp_path / "a.csv", rows))] == [8, 10]


def test_a_late_first_value_is_no_note(tmp_path):
    rows = [["k", "x", "y"], *([f"a{i}", "1", ""] for i in range(500)), []]
    rows.append(["Bank of the West Indies", "", "7"])
    assert [table.height for table in readings(save(tmp_path / "a.csv", rows))] == [500, 501]


@pytest.mark.parametrize("separator", " \t,;")
def test_row_names_from_r_are_written_back(run, separator):
    content = (FOLDER / "r_table.tsv").read_text().replace("\t", separator)
    Path("in.txt").write_text(content)
    run("clean in.txt --columns x --action drop -o out.txt")
    assert Path("out.txt").read_text().splitlines() == content.splitlines()[:-1]


def test_units_stay_in_a_workbook(run):
    run("clean --columns Cells --action drop -o out.xlsx", str(FOLDER / "units.xlsx"))
    rows = list(openpyxl.load_workbook("out.xlsx").active.values)
    assert rows[1:3] == [(None, "/ml (x10^6)", "(microns)"), ("s0", 10.2, 5)]
    assert read_table("out.xlsx").height == 7


def test_keys_in_another_case_merge_into_one_column(run):
    for name, key in ("a", "x"), ("b", "X"):
        Path(f"{name}.jsonl").write_text("".join(f'{{"{key}": {x}}}\n' for x in (1, 2, 99)))
    run("clean a.jsonl b.jsonl --columns x --rule range --upper 9 --action cap -o out.jsonl")
    assert read_table("out.jsonl").to_dict(as_series=False) == {"x": [1, 2, 9] * 2}


@pytest.mark.parametrize(("form", "time"), [("25/12/{}", ""), ("25 Dec {} 10:30", "T10:30")])
@pytest.mark.parametrize("rows", [3, 1200])
def test_a_cap_in_another_century_reads_back(run, form, time, rows):
    lines = [f"{i},{form.format(70 + i % 29)}\n" for i in range(rows)]
    Path("in.csv").write_text("k,day\n" + "".join(lines[1:]) + lines[0])
    run(f"clean in.csv --columns day --rule range --upper 1965-12-25{time} --action cap -o out.csv")
    assert set(read_table("out.csv")["day"].dt.year()) == {1965}


def test_a_database_is_named_as_one(run):
    for name, connect in {"a.duckdb": duckdb.connect, "a.db": sqlite3.connect}.items():
        connection = connect(name)
        connection.execute("create table t (x int)")
        connection.close()
        message = run(f"check {name}", status=2).err
        assert "database: export" in message
        assert "--encoding" not in message
