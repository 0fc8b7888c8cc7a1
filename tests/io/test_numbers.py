"""A number is read right, or the message says what settles it."""

import math

import polars as pl
import pytest

from polars_outliers import OutlierError, read_table


def table(*cells, separator=";"):
    return "".join(
        f"{key}{separator}{cell}\n" for key, cell in [("k", "x"), *(("a", c) for c in cells)]
    )


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["1,234", "0,125"], [1.234, 0.125]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["\u22125", "(6.5)", "7-", "+8"], [-5, -6.5, -7, 8]),
        (["$1,200.50", "-$3", "($4)"], [1200.5, -3, -4]),
        (["+ £2,400.00", "- £5", "£-6", "£ -7", "£(8)", "(£ 9)"], [2400, -5, -6, -7, -8, -9]),
        (["5,5 €-", "6- €", "(7 €)", "\u20138 €", "- 9 €", "(1) €"], [-5.5, -6, -7, -8, -9, -1]),
        (["R$ 1.200,50", "-R$ 3,00"], [1200.5, -3]),
        (["\uff11\uff12\uff0e\uff15", "\uff0d\uff13", "\uffe5\uff11\uff10"], [12.5, -3, 10]),
        (
            ["12", ":", "x", "X", "(D)", "[c]", "#DIV/0!", "#WERT!", "/", "13"],
            [12, *[None] * 8, 13],
        ),
        (["1", "X", "2", "1"], ["1", "X", "2", "1"]),
        (["12,5 %", "3%"], [12.5, 3]),
        (["1e3", "-inf", "2.5E-1"], [1000, -math.inf, 0.25]),
        (["1", "NA", "N/A", "NaN", "-", "..", " "], [1, *[None] * 6]),
        ([str(2**63 - 1), "1"], [2**63 - 1, 1]),
    ],
)
def test_spellings(read, cells, values):
    assert read(table(*cells))["x"].to_list() == values


@pytest.mark.parametrize("early", ["7", "7.5"])
@pytest.mark.parametrize(
    ("late", "value"),
    [("0.5", 0.5), ('"1,234.5"', 1234.5), ("NA", None), (" 8 ", 8), ("NaN", None)],
)
def test_a_late_cell_has_its_say(read, early, late, value):
    column = read(table(*[early] * 40_000, late, separator=","))["x"]
    assert (column[0], column[-1]) == (float(early), value)


def test_a_late_decimal_comma_settles_earlier_cells(read):
    assert read(table(*["1.250"] * 2000, "2,5"))["x"][0] == 1250


def test_numbers_that_start_late_are_found(read, refusal):
    assert read(table(*[""] * 2000, "3", "4"))["x"].sum() == 7
    assert "'pending' is not a number" in refusal(table(*["pending"] * 2000, *["3"] * 5000))


@pytest.mark.parametrize("code", ["00501", "12345678901234567890"])
def test_codes_stay_text(read, code):
    assert read(table(*["10001"] * 2000, code))["x"][-1] == code


@pytest.mark.parametrize(
    ("cell", "separator", "point", "comma"),
    [
        ("1,234", ";", 1234, 1.234),
        ('"1,234"', ",", 1234, 1.234),
        ("1.234", ";", 1.234, 1234),
        ("1.234", "\t", 1.234, 1234),
    ],
)
def test_ambiguous(read, cell, separator, point, comma):
    content = table("987", cell, separator=separator)
    with pytest.raises(OutlierError, match=r"line 3, column 'x': '1.234' may .* decimal='.' or"):
        read(content)
    assert read(content, decimal=".")["x"][1] == point
    assert read(content, decimal=",")["x"][1] == comma


@pytest.mark.parametrize("separator", [",", "\t"])
def test_three_decimals_as_programs_write_them(read, separator):
    assert read(table("1.234", "5.678", separator=separator))["x"].to_list() == [1.234, 5.678]


def test_another_column_settles_it(read):
    assert read("x;y\n1.234;0,5\n987;2\n").rows() == [(1234, 0.5), (987, 2)]
    assert read("x;y\n1,234;0.5\n987;2\n").rows() == [(1234, 0.5), (987, 2)]


def test_one_slip_does_not_turn_thousands_into_decimals(read):
    with pytest.raises(OutlierError, match="column 'x'"):
        read("x;y\n" + "1,234;0.5\n987;2\n" * 30 + "1,23;2\n")


@pytest.mark.parametrize("cells", [("1.5", "2.5", "3,5"), ("$1", "$2", "€3")])
def test_mixed_conventions_are_not_judged(read, refusal, cells):
    assert read(table(*cells))["x"].to_list() == list(cells)
    assert "line 4, column 'x'" in refusal(table(*cells))
    assert "--missing" not in refusal(table(*cells))


@pytest.mark.parametrize("position", [0, 3, 1500, 2000])
def test_stray_word(read, refusal, position):
    cells = ["1.5"] * 2000
    cells.insert(position, "oops")
    assert f"line {position + 2}, column 'x': 'oops'" in refusal(table(*cells))
    assert read(table(*cells))["x"].to_list() == cells
    assert read(table(*cells), missing="oops")["x"].null_count() == 1
    assert read(table(*cells), text="X")["x"].dtype == pl.String


def test_line_numbers_count_titles_and_breaks_in_cells(refusal):
    assert "line 9," in refusal('Title\n\nk,x\n"a\nb",1\n\nc,2\nd,3\ne,oops\nf,4\n')


def test_words_for_missing_stay_in_text(read):
    assert read("country,x\nNA,1\nDE,2\n")["country"].to_list() == ["NA", "DE"]


@pytest.mark.parametrize(
    ("late", "value"), [("00501", "00501"), ('"007"', "007"), ("0.5", 0.5), ("0", 0)]
)
def test_a_late_cell_among_integers(read, late, value):
    assert read("k,x\n" + "abcdefghijklm,10001\n" * 2000 + f"a,{late}\n")["x"][-1] == value


@pytest.mark.parametrize(("late", "value"), [("1.250", 1250), ("NaN", None), ("7", 7)])
def test_a_late_cell_among_decimal_commas(read, late, value):
    assert read(table(*["2,5"] * 2000, late))["x"].gather([0, -1]).to_list() == [2.5, value]


def test_a_mix_with_many_words_is_text(read):
    tickets = [f"PC {i}" if i % 4 == 1 else str(1000 + i) for i in range(200)]
    assert read(table(*tickets))["x"].to_list() == tickets


@pytest.mark.parametrize(
    ("separator", "group", "other"),
    [(";", ".", "40.41"), ("\t", ".", "40.41"), (",", ".", "40.41"), (";", ",", "40,41")],
)
def test_another_columns_decimals_do_not_settle_thousands(read, separator, group, other):
    rows = [("x", "lat"), (f"1{group}250", other), ("980", other), (f"1{group}311", other)]
    content = "".join(separator.join(row) + "\n" for row in rows)
    with pytest.raises(OutlierError, match="decimal="):
        read(content)
    found = read(content, decimal="," if group == "." else ".")
    assert found.rows() == [(1250, 40.41), (980, 40.41), (1311, 40.41)]


@pytest.mark.parametrize("rows", [3, 1500])
@pytest.mark.parametrize("word", ["-999", "-999.0", "-9.99e2"])
@pytest.mark.parametrize("cells", [("1.5", "-999.0"), ("1,5", "-999,00"), ("1.5", "-999")])
def test_a_missing_number_in_any_spelling(read, cells, word, rows):
    assert read(table(*cells * rows), missing=word)["x"].to_list() == [1.5, None] * rows


@pytest.mark.parametrize(
    ("dtype", "word"),
    [
        (pl.Int16, "-999"),
        (pl.Int64, "-999.0"),
        (pl.Float32, "-999.9"),
        (pl.Decimal(9, 2), "-999.9"),
    ],
)
@pytest.mark.parametrize("ending", ["parquet", "ndjson"])
def test_a_missing_number_in_a_typed_file(tmp_path, dtype, word, ending):
    frame = pl.DataFrame(
        {"x": [1, float(word)], "small": pl.Series([1, 2], dtype=pl.UInt8)}, strict=False
    )
    getattr(frame.cast({"x": dtype}), f"write_{ending}")(path := tmp_path / f"a.{ending}")
    assert read_table(path, missing=word).rows() == [(1, 1), (None, 2)]


@pytest.mark.parametrize("early", [["1.5"] * 2000, ["1.5"], []])
def test_long_ids_among_decimals_stay_distinct(read, early):
    cells = [*early, str(2**60), str(2**60 + 1), "2.5"]
    assert read(table(*cells))["x"].to_list() == cells
    assert read("".join(f'{{"x": {c}}}\n' for c in cells), "a.jsonl")["x"].to_list() == cells
