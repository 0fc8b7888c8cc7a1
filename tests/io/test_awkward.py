"""Small files in the shapes that real exports have."""

import shutil
from pathlib import Path

import polars as pl
import pytest

from polars_outliers import read_table

FOLDER = Path(__file__).parents[1] / "data" / "awkward"
VALUES = [12.4, 12.9, 13.1, 12.2, 12.7, 95, 12.5, 13]


@pytest.fixture(autouse=True)
def files(tmp_path):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)


@pytest.mark.filterwarnings("ignore::UnicodeWarning")
@pytest.mark.parametrize(
    ("name", "column", "values"),
    [
        ("series_id_under_header.csv", "Ventes de vélos", VALUES),
        ("metadata_under_header.csv", "Ventes de vélos", VALUES),
        ("notes_below.xlsx", "yield", VALUES),
        ("cp1251.csv", "Сумма", VALUES),
        ("logger.dat", "v", VALUES),
        ("sign_space_currency.csv", "amount", [*VALUES, 2400]),
        ("excel_error_cell.csv", "v", [12.4, None, 12.9, 13.1, 12.2, 95]),
        ("word_and_number.csv", "remark", ['said "fine"', "7"]),
        ("code_with_letter.csv", "area", [*"1234567", "9X"]),
        ("yymmdd.csv", "date", [f"24/03/{day}" for day in range(10, 18)]),
    ],
)
def test_values(name, column, values):
    assert read_table(FOLDER / name)[column].to_list() == values


def test_three_header_rows():
    names = [
        f"{a} {b} {c}"
        for a in ("Äpfel", "Birnen")
        for b in ("Ernte", "Verkauf")
        for c in ("neu", "alt")
    ]
    for header in None, "1-3":
        table = read_table(FOLDER / "three_header_rows.csv", header=header)
        assert (table.columns, table.height) == (["Nr", "Bezirk", *names], 8)


@pytest.mark.parametrize(
    ("name", "mixed"), [("code_with_letter.csv", "area"), ("word_and_number.csv", "remark")]
)
def test_only_naming_a_mixed_column_is_an_error(run, name, mixed):
    assert list(run(f"check {name} --json").json["left_out"]) == [mixed]
    assert f"column '{mixed}'" in run(f"check {name} --columns {mixed}", status=2).err


def test_a_wrong_guess_of_the_encoding_is_shown(run):
    Path("a.csv").write_text("Město,x\n" + "Brno,1\n" * 7 + "Třebíč,9\n", "cp1250")
    printed = " ".join(run("check a.csv").out.split())
    assert "'Mìsto' is garbled, name the encoding with --encoding" in printed
    assert "'Mìsto'" in (message := run("check a.csv --by Město", status=2).err)
    assert "--encoding" in message
    assert "Třebíč" in run("check cp1250.csv --label Město --encoding cp1250").out


def test_thousands_beside_coordinates(run):
    assert "--decimal ," in run("check thousands_and_coords.csv", status=2).err
    table = read_table(FOLDER / "thousands_and_coords.csv", decimal=",")
    assert table.row(0) == ("Pueblo 0", 1250, 40.4)


def test_a_cap_has_no_float_noise(run):
    run("clean cap_digits.csv --columns gust --action cap -o out.csv --changes changes.csv")
    assert Path("out.csv").read_text() == Path("cap_digits.csv").read_text().replace("21.5", "11.4")
    assert pl.read_csv("changes.csv")["new_value"].to_list() == [11.4]


def test_an_unknown_ending_is_written_as_it_was_read(run):
    run("clean logger.dat --columns v --action drop -o out.dat")
    assert Path("out.dat").read_text() == Path("logger.dat").read_text().replace("5,95.0\n", "")
