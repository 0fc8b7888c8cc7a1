"""Numbers that Polars parses with the file are those that reading each cell as text gives."""

import random
from collections import Counter
from datetime import date
from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

from polars_outliers import OutlierError
from polars_outliers.io.read import read_table
from polars_outliers.io.text import columns, layout, records

STRAYS = [
    *("", " ", "NA", "NaN", "-", ".", "7", " 7", "7 ", "007", "-0", "-07", "+7", "+491234567890"),
    *("1.250", "1,250", "2.5", "2,5", "1.250,5", "1e3", "inf", "(3)", "5%", "word", "9" * 20),
    str(2**60),
    *('""', '"7"', '"NA"', '"a\nb"', "Source: our own survey of shops"),
]


def random_file(rng, separator, mark, kinds, word):
    def cell(kind):
        if word and rng.random() < 0.05:
            return word
        if kind == "float":
            return f"{rng.uniform(-50, 50):.2f}".replace(".", mark)
        return str(rng.randint(-5, 2000)) if kind == "integer" else rng.choice(["a", "St. B", "NA"])

    rows = [[str(i), *map(cell, kinds)] for i in range(rng.choice([5, 60]))]
    for _ in range(rng.choice([0, 1, 1, 2])):
        stray = rng.choice(STRAYS)
        row = rng.choice([rows[-1], rng.choice(rows)])
        for position in rng.choice([[rng.randrange(len(row))], range(len(row))]):
            row[position] = f'"{stray}"' if separator in stray else stray
    names = [f"c.{i}" for i in range(len(kinds) + 1)]
    return "".join(separator.join(row) + "\n" for row in [names, *rows])


def outcome(paths):
    try:
        return read_table(paths)
    except OutlierError as error:
        return str(error)


@pytest.mark.parametrize("seed", [*range(100), 251, 272, 306])
def test_agrees_with_reading_text(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    separator, mark = rng.choice([",.", ";,", ";.", "\t,"])
    kinds = rng.choices(["float", "float", "integer", "text"], k=rng.randint(1, 3))
    word = rng.choice([None, "NA", "-"])
    paths = [tmp_path / f"{i}.csv" for i in range(rng.randint(1, 2))]
    for path in paths:
        path.write_text(random_file(rng, separator, mark, kinds, word))
    monkeypatch.setattr(layout, "HEAD_ROWS", 12)
    monkeypatch.setattr(columns, "SAMPLE_ROWS", 11)
    monkeypatch.setattr(records, "BLOCK_BYTES", rng.choice([300, 2**20]))
    fast = outcome(paths)
    monkeypatch.setattr(columns, "_evident_types", lambda *_: columns.Types())
    slow = outcome(paths)
    if isinstance(slow, str):
        assert str(fast) == slow
    else:
        assert_frame_equal(fast, slow, check_exact=True)


@pytest.mark.parametrize(
    "words", ["check", "fit -o model.json", "clean --action cap -o out.csv --changes old.csv"]
)
@pytest.mark.parametrize(
    "row", ["a,{},2024-01-02,1.5,b\n", "St. A;{},5;01.02.2024;1;b\n", '"a","{}","b","1","c"\n']
)
def test_only_the_needed_columns_are_parsed_and_only_once(run, monkeypatch, words, row):
    header = "k,x,day,y,note\n".replace(",", ";" if ";" in row else ",")
    Path("in.csv").write_text(header + "".join(row.format(i % 9) for i in range(9000)))
    parsed, parse = Counter(), columns._parse

    def counting(data, text, dialect, names, *more):
        rows = parse(data, text, dialect, names, *more)
        parsed.update(dict.fromkeys(names, rows.height))
        return rows

    monkeypatch.setattr(columns, "_parse", counting)
    monkeypatch.setattr(records, "BLOCK_BYTES", 2**15)
    run(f"{words} in.csv --columns x --by k")
    assert {name: rows // 9000 for name, rows in parsed.items() if rows >= 9000} == {"k": 1, "x": 1}


def test_a_row_of_missing_words_is_a_row(read):
    table = read("n,x\n1,NA\n" + "1,2.5\n" * 500 + "NA,NA\n1,2.5\n")
    assert table[-2:].rows() == [(None, None), (1, 2.5)]


def test_a_column_that_another_file_makes_text_stays_as_typed(tmp_path):
    (tmp_path / "a.csv").write_text("version,x\n1.10,1\n1.1,2\n")
    (tmp_path / "b.csv").write_text("Version,x\n" + "beta,3\n" * 3)
    assert read_table(tmp_path)["version"].to_list() == ["1.10", "1.1", *["beta"] * 3]


def test_digits_are_dates_under_a_format(read):
    table = read("day,x\n" + "20240131,1234567890\n" * 3, dates="%Y%m%d")
    assert table["day"][-1] == date(2024, 1, 31)


@pytest.mark.parametrize(("day", "kept"), [("26/01/2024", True), ("01/26/2024", False)])
def test_merged_cells_are_copied_unless_their_dates_disagree(run, day, kept):
    Path("a.csv").write_text("x,day,cost\n1,25/01/2024,1.50\n")
    Path("b.csv").write_text(f"x,day,cost\n2,{day},2.50\n")
    run("clean a.csv b.csv --columns x --rule range --upper 9 --action drop -o out.csv")
    assert ("1.50" in Path("out.csv").read_text()) == kept
    assert read_table("out.csv")["day"].to_list() == [date(2024, 1, 25), date(2024, 1, 26)]
