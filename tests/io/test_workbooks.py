"""What a sheet shows is what is read, and comes back in the workbook that is written."""

from datetime import datetime, time, timedelta
from decimal import Decimal

import openpyxl
import polars as pl
import pytest
import xlsxwriter

from polars_outliers import OutlierError, read_table
from polars_outliers.io.excel import write_workbook
from tests.io.test_formats import workbook

X = [10, 11, 12, 13, 14, 15, 16, 999]


def test_times_and_durations_come_back(run, tmp_path):
    others = [
        time(8, 30),
        timedelta(hours=41),
        timedelta(days=70, seconds=1),
        -timedelta(hours=1),
        datetime(2024, 1, 2, 3, 4, 5),
        True,
    ]
    rows = [["x", *"abcdef"], *([x, *others] for x in X)]
    rows[2][1] = None
    workbook(tmp_path / "in.xlsx", Data=rows)
    run("clean in.xlsx --columns x --action drop -o out.xlsx")
    assert list(map(list, openpyxl.load_workbook("out.xlsx").active.values)) == rows[:-1]


@pytest.mark.parametrize("more", ["-o out.xlsx", "-o out.xlsx --changes c.csv", "-o out/"])
def test_text_stays_text_and_values_stay_values(run, tmp_path, more):
    mixed = [1, "9X", 2.5, datetime(2024, 1, 2), True, "7", None, 3]
    rows = [
        ["x", *"abcd"],
        *([x, "1.10", "2024-01-02", " a ", m] for x, m in zip(X, mixed, strict=True)),
    ]
    workbook(tmp_path / "in.xlsx", Data=rows)
    [written, *_] = run(f"clean in.xlsx --columns x --action drop --json {more}").json["written"]
    assert list(map(list, openpyxl.load_workbook(written).active.values)) == rows[:-1]


def test_an_unstored_formula_stops_only_a_job_that_needs_it(run):
    book = openpyxl.Workbook()
    for row in [[None, "x", "f"], *([None, x, "=1+1"] for x in X)]:
        book.active.append(row)
    book.save("a.xlsx")
    assert run("check a.xlsx --columns x --json").json["outlier_rows"] == 1
    for words in (
        "check --columns f",
        "check",
        "clean --columns x --action drop -o o.xlsx",
        "clean --columns x --action drop -o o.csv",
    ):
        assert "no stored value" in run(f"{words} a.xlsx", status=2).err


def test_a_duration_can_be_judged(run, tmp_path):
    workbook(tmp_path / "in.xlsx", Data=[["x"], *([timedelta(hours=x)] for x in X), ["n/a"]])
    assert run("check in.xlsx --columns x --json").json["outlier_rows"] == 1


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(tmp_path, state):
    path = workbook(tmp_path / "a.xlsx", Old=[["y"], [1], [2], [3]], Data=[["x"], [4]])
    book = openpyxl.load_workbook(path)
    book["Old"].sheet_state, book.active = state, 1
    book.save(path)
    assert read_table(path).columns == ["x"]
    assert read_table(path, sheet="Old").columns == ["y"]


@pytest.mark.parametrize("last", [["=A2*2", 1], [1, "=A2*2"], ["=1", "=2"]])
def test_a_formula_without_a_value(tmp_path, last):
    path = workbook(tmp_path / "a.xlsx", Data=[["x", "y"], [1, 2], [3, 4], last])
    with pytest.raises(OutlierError, match=r"cell [AB]4: a formula has no stored value"):
        read_table(path)


def test_stored_results_and_errors(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["x", 1.5, 2.5, 3.5])
        sheet.write_formula(4, 0, "=A2*3", None, 4.5)
        sheet.write_blank(5, 0, None, book.add_format({"bold": True}))
    assert read_table(tmp_path / "a.xlsx")["x"].to_list() == [1.5, 2.5, 3.5, 4.5]
    book = openpyxl.load_workbook(tmp_path / "a.xlsx", data_only=True)
    for address, error in {"A3": "#SPILL!", "A4": "#CALC!"}.items():
        book.active[address] = error
        book.active[address].data_type = "e"
    book.save(tmp_path / "b.xlsx")
    assert read_table(tmp_path / "b.xlsx")["x"].to_list() == [1.5, None, None, 4.5]


def test_what_a_cell_would_round_is_kept(tmp_path):
    frame = pl.DataFrame(
        {
            "x": [0.1 + 0.2, None, 1e-300],
            "id": [2**60 + 1, None, 2],
            "at": [datetime(2024, 1, 2, 3, 4, 5, 678_901), None, datetime(1800, 1, 1)],
            "text": ["a\r\nb\x01", None, "_x0041_"],
        }
    )
    write_workbook(frame.lazy(), tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx").rows() == frame.rows()
    write_workbook(pl.LazyFrame({"x": [Decimal("0.12345678901234567890")]}), tmp_path / "b.xlsx")
    assert (
        openpyxl.load_workbook(tmp_path / "b.xlsx").active["A2"].value == "0.12345678901234567890"
    )
    with pytest.raises(OutlierError, match="can't hold 'x'"):
        write_workbook(pl.LazyFrame({"x": [[1]]}), tmp_path / "c.xlsx")


def test_stored_numbers_do_not_depend_on_the_decimal_mark(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Data=[["x", "k"], [1.234, 2.5], [980, "a"], [5.678, "b"]])
    assert read_table(path, decimal=",").rows() == [(1.234, "2.5"), (980, "a"), (5.678, "b")]


def test_a_missing_number_is_written_back(run, tmp_path):
    rows = [("x", "y"), *((x, 1.5) for x in X[:-1]), (-999, -999)]
    workbook(tmp_path / "in.xlsx", Data=rows)
    run("clean in.xlsx --columns x --missing -999 --action cap -o out.xlsx")
    assert list(openpyxl.load_workbook("out.xlsx").active.values) == rows
