"""However a table is saved, it reads as the clean file does."""

import csv
import gzip
import io
import random

import pytest

from polars_outliers import OutlierError

pytestmark = pytest.mark.filterwarnings("ignore::UnicodeWarning")
CLEAN = "city,zip,price,sold\nZürich,00501,1234.5,3\nSão Paulo,10001,0.8,\nOslo,20095,-7.25,12000\n"
ROWS = [
    ("Zürich", "00501", 1234.5, 3),
    ("São Paulo", "10001", 0.8, None),
    ("Oslo", "20095", -7.25, 12000),
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN.replace("0,8", ",8"),
    "thousands points": GERMAN.replace("1234", "1.234").replace("12000", "12.000"),
    "thousands spaces": GERMAN.replace("1234", "1\u00a0234").replace("12000", "12 000"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("12000", '"12,000"'),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "titles": 'Sales\n"Exported, by hand"\n\n' + CLEAN,
    "padded titles": "Sales,,,\nYear:,2024,,\n,,,\n" + CLEAN,
    "declared separator": "sep=;\n" + GERMAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on data": CLEAN.replace("\n", ",\n").replace("sold,", "sold"),
    "short rows": CLEAN.replace("0.8,", "0.8"),
    "footnotes": CLEAN + '\nSource: ours, 2024\n"Two\nlines"\n* not final, a, b, c, d, e\n',
    "padded cells": CLEAN.replace(",", " , "),
    "padded quotes": CLEAN.replace(",00501", ', "00501" '),
    "units": CLEAN.replace("sold\n", "sold\n,,(EUR),(pieces)\n"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_same_table(read, content):
    table = read(content)
    assert table.columns == ["city", "zip", "price", "sold"]
    assert table.rows() == ROWS


@pytest.mark.parametrize(
    ("top", "row", "cells"),
    [
        ("Sales, 2024\nBy shop, in euros\n\nk;x", "a;1,5", ("a", 1.5)),
        ("k;x, in euros", "a;1,5", ("a", 1.5)),
        ("k\tx", "Smith, John\t1,5", ("Smith, John", 1.5)),
        ("k,x", "a|b|c,1", ("a|b|c", 1)),
        ("k,x", "a;b,1", ("a;b", 1)),
        ("k|x", "a,b;c|1", ("a,b;c", 1)),
        ("k;x", '"a,b\nc,d";1', ("a,b\nc,d", 1)),
        ("A note, and more\n" * 150 + "k;x", "a;1", ("a", 1)),
    ],
)
def test_the_separator_among_other_marks(read, top, row, cells):
    assert read(f"{top}\n" + f"{row}\n" * 20).rows() == [cells] * 20


def test_gzip(read):
    assert read(gzip.compress(GERMAN.encode("cp1252")), "table.CSV.gz").rows() == ROWS
    with pytest.raises(OutlierError, match="not a whole gzip file"):
        read(gzip.compress(CLEAN.encode())[:-12], "cut.csv.gz")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_first_accent_on_the_last_line(read, encoding):
    table = read(("name,x\n" + "plain,1\n" * 100_000 + "café,2\n").encode(encoding))
    assert table.row(-1) == ("café", 2)


def test_overrides(read):
    content = "город:x\nЮг:1\n".encode("cp1251")  # noqa: RUF001
    assert read(content, encoding="cp1251", separator=":").to_dicts() == [{"город": "Юг", "x": 1}]
    with pytest.raises(OutlierError, match="Name its encoding"):
        read(content, encoding="utf-8")


def test_lone_column_with_decimal_commas(read):
    assert read("x\n1,5\n2\n3,25\n")["x"].to_list() == [1.5, 2, 3.25]


def test_inch_marks_are_text(read):
    assert read('size,x\n5" disk,1\nreel,2\n3" disk,3\n')["x"].to_list() == [1, 2, 3]


@pytest.mark.parametrize("later", ["c", '"c"', '"c'])
def test_unclosed_quote_swallows_no_rows(read, later):
    with pytest.raises(OutlierError, match=r"line 3: a quotation mark"):
        read(f'name,x\na,1\n"b,2\n{later},3\nd,4\n')


@pytest.mark.parametrize("rows", [2, 2000])
def test_unquoted_thousands_are_not_shifted_into_the_next_column(read, rows):
    with pytest.raises(OutlierError, match=f"line {rows + 2}: there are more cells"):
        read("x,y\n" + "900,5\n" * rows + "1,234,5\n800,5\n")


@pytest.mark.parametrize("seed", range(25))
def test_agrees_with_the_csv_module(read, seed):
    random_ = random.Random(seed)
    words = ["a", "b,c", "d;e", 'say "f"', "two\nlines", "é|ü", "it's", "t\tu"]
    rows = [
        (random_.choice(words), random_.randint(-99, 10**6), random_.uniform(-1e4, 1e4))
        for _ in range(random_.choice([8, 50, 1500]))
    ]
    text = io.StringIO()
    separator, quoting = random_.choice(",;\t|"), random_.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerows([("word", "whole", "real"), *rows])
    assert (
        read(text.getvalue().encode(random_.choice(["utf-8", "utf-16", "cp1252"]))).rows() == rows
    )


def test_unclosed_quote_on_the_last_line(read):
    with pytest.raises(OutlierError, match="line 4: a quotation mark"):
        read('name,x\na,1\nb,2\n"c,3\n')


@pytest.mark.parametrize("rows", [8, 2000])
@pytest.mark.parametrize("cell", [r'"12\" pipe"', r'"a \"b\" c"', r'"12\""', r'"a \"b, c\" d"'])
def test_backslash_escapes_are_named(read, cell, rows):
    with pytest.raises(OutlierError, match=f"line {rows - 6}: .* backslash"):
        read("item,x\n" + "bolt,1.5\n" * (rows - 8) + f"{cell},10.0\n" * 8)


@pytest.mark.parametrize("cell", ['"12" pipe"', '"Big" Joe', '"a "b" c"', "C:\\dir\\"])
def test_stray_quotes_stay_in_their_cell(read, cell):
    table = read("item,x\n" + "bolt,1\n" * 500 + f"{cell},2\n" * 8)
    assert table.rows()[500:] == [(cell, 2)] * 8


def test_a_backslash_may_end_a_quoted_cell(read):
    assert read("path,x\n" + '"C:\\dir\\",2\n' * 8).rows() == [("C:\\dir\\", 2)] * 8
