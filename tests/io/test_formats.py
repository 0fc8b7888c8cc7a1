"""Typed formats, workbooks, and many files as one table."""

import math
from datetime import date

import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from polars_outliers import OutlierError
from polars_outliers.io import limits
from polars_outliers.io.read import read_table

FRAME = pl.DataFrame(
    {
        "zip": ["00501", "10001", None],
        "day": [date(2024, 1, 31), None, date(2024, 3, 1)],
        "x": [1.234, 1.23456789012e-11, -5e20],
        "n": [1, None, 3],
        "ok": [True, False, None],
    }
)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "ending", ["parquet", "arrow", "csv", "tsv.gz", "jsonl", "jsonl.gz", "xlsx"]
)
def test_round_trip(convert, ending):
    path = convert(FRAME, f"a [1].{ending}")
    assert_frame_equal(read_table(path), FRAME, check_exact=True)


def test_text_is_never_a_formula(convert):
    texts = ["=1+1", "{=A1}", "https://example.com", "<r><t>x</t></r>"]
    path = convert(pl.DataFrame({"=name": texts, "x": 1}), "out.xlsx")
    cells = openpyxl.load_workbook(path).active["A"]
    assert [(c.value, c.data_type, c.hyperlink) for c in cells] == [
        (t, "s", None) for t in ["=name", *texts]
    ]


def test_sheets(tmp_path):
    data = [[], [None, "Title"], [None, "k", "x"], *[[None, "a", n] for n in (1, 2, 3)]]
    path = workbook(tmp_path / "a.xlsx", Notes=[["Read me"]], Data=data, More=[["y"], [9]])
    assert read_table(path).to_dict(as_series=False) == {"k": ["a"] * 3, "x": [1, 2, 3]}
    assert read_table(path, sheet="more")["y"].to_list() == [9]
    with pytest.raises(OutlierError, match="no sheet 'Less'"):
        read_table(path, sheet="Less")


def test_stored_numbers_beside_typed_ones(tmp_path):
    path = workbook(
        tmp_path / "a.xlsx", Data=[["x", "y"], [1.234, 1.234], ["2,5", 2], ["1.000,5", 3]]
    )
    assert read_table(path).rows() == [(1.234, 1.234), (2.5, 2), (1000.5, 3)]


def test_stray_word_in_a_sheet_has_the_sheets_row(tmp_path, run):
    path = workbook(
        tmp_path / "a.xlsx", Data=[[], ["k", "x"], ["a", 1], ["b", "oops"], ["c", 2], ["d", 3]]
    )
    assert "line 4, column 'x'" in run("check --columns x", path, status=2).err


def test_json_lines_as_python_writes_them(read):
    content = '{"x": NaN}\n\n{"x": Infinity}\n{"x": "2.5", "late": 1}\n'
    assert read(content, "a.jsonl").rows() == [(None, None), (math.inf, None), (2.5, 1)]
    with pytest.raises(OutlierError, match="line 2: JSON Lines"):
        read('{"x": 1}\n{"x": \n', "a.jsonl")


@pytest.mark.parametrize("ending", ["parquet", "arrow", "xlsx", "jsonl"])
def test_a_damaged_file_is_named(read, ending):
    with pytest.raises(OutlierError, match=f"bad.{ending}"):
        read("not what the name says", f"bad.{ending}")


def test_hive_folder(tmp_path):
    for folder, x in [
        ("year=2023/shop=a%2Fb", 1),
        ("year=2024/shop=__HIVE_DEFAULT_PARTITION__", 2),
    ]:
        (tmp_path / folder).mkdir(parents=True)
        pl.DataFrame({"x": [x]}).write_parquet(tmp_path / folder / "0.parquet")
    (tmp_path / "_ignored.csv").write_text("x\n3\n")
    rows = [(1, 2023, "a/b"), (2, 2024, None)]
    assert read_table(tmp_path).rows() == read_table(f"{tmp_path}/**/*.parquet").rows() == rows


def test_files_settle_each_other(tmp_path):
    (tmp_path / "1.csv").write_text("zip;x\n10001;1.234\n")
    (tmp_path / "2.csv").write_text("X;ZIP\n0,5;00501\n")
    (tmp_path / "3.csv").write_text("zip;x\n")
    assert read_table([tmp_path, tmp_path / "1.csv"]).rows() == [("10001", 1234), ("00501", 0.5)]


def test_types_that_clash_name_both_files(tmp_path):
    pl.DataFrame({"x": [1]}).write_parquet(tmp_path / "1.parquet")
    pl.DataFrame({"x": ["a"]}).write_parquet(tmp_path / "2.parquet")
    with pytest.raises(OutlierError, match=r"Int64 in .*1.parquet but String in .*2.parquet"):
        read_table(tmp_path)


def test_limits(read, tmp_path, monkeypatch):
    with pytest.raises(OutlierError, match="20,001 columns"):
        read("x," * limits.MAX_COLUMNS + "x\n")
    with pytest.raises(OutlierError, match="line over the limit"):
        read("x\n" + "1" * (limits.MAX_LINE_BYTES + 2**19))
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1000000"] = 1
    book.save(tmp_path / "sparse.xlsx")
    with pytest.raises(OutlierError, match="1,000,000 rows by 16,384 columns"):
        read_table(tmp_path / "sparse.xlsx")
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(OutlierError, match="unpacks to"):
        read_table(tmp_path / "sparse.xlsx")
