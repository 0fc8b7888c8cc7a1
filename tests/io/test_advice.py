"""Following the option that a message offers gives the right table."""

import re
import shlex
from datetime import date
from pathlib import Path

import polars as pl
import pytest

X = [10, 11, 12, 13]
ROWS = "a,10\nb,11\nc,12\nd,13\n"
MONTHS = "2024-01,10\n2024-02,11\n2024-03,12\n2024-04,13\n"
SHORT = "k,x\na,24/03/10\nb,24/03/17\n"
# A file, and the column x that each option in its message gives, in the message's order.
CASES = {
    "series ID": ("k,x\nSeries,123456\nMonth,\n" + MONTHS, [X, [123456, None, *X]]),
    "padded ID": ("k,x\nSeries,000123\nShop,\n" + ROWS, [X, [123, None, *X]]),
    "scraps": ("k,x\n" + ROWS + "Checked,\nby,the lab\n", [X, [*X, None, None]]),
    "a word in a full row": ("k,y,x\na,1,oops\n" + ROWS.replace(",", ",1,"), [[None, *X]]),
    "statistics": ("k,x\n" + ROWS + "\nMean,11.5\n", [X, [*X, 11.5]]),
    "notes": ("k,x\n" + ROWS + "Checked,by me\nSource: us\n", [X, [*X, None]]),
    "words": ("k,x\na,9\nb,don't know\nc,-nil\n" + ROWS, [[9, None, None, *X]]),
    "shell": ("k,x\na,9\nb,$HOME\\\n" + ROWS, [[9, None, *X]]),
    "thousands": ("k;x\na;1.250\nb;980\n", [[1.25, 980], [1250, 980]]),
    "day or month": ("k,x\na,01/02/2024\n", [[date(2024, 2, 1)], [date(2024, 1, 2)]]),
    "day or year": (
        SHORT,
        [[date(y, 3, 24) for y in (2010, 2017)], [date(2024, 3, d) for d in (10, 17)]],
    ),
    "no date": (
        "k,x\na,2024-01-31\nb,open\nc,2024-01-31\n",
        [[date(2024, 1, 31), None, date(2024, 1, 31)]],
    ),
    "utf-16": (("k,x\n" + ROWS).encode("utf-16-le"), [X]),
    "utf-16 big-endian": (("k,x\n" + ROWS).encode("utf-16-be"), [X]),
}
CLEAN = "clean table.csv --rule range --action drop -o out.parquet --force"


def offered(message):
    """The options that come with a value, each as the words that a shell would make of it."""
    offers = re.findall(
        r"(?:[Pp]ass|or|is,) (--\w+ .+?)(?= or --|[.;] [A-Zi]| leaves|$)", message.strip()
    )
    return [shlex.split(offer) for offer in offers]


def cleaned(run, options, column="x", is_date=False):
    run(f"{CLEAN} --columns {column} --lower", "1900-01-01" if is_date else 0, *options)
    return pl.read_parquet("out.parquet")[column].to_list()


@pytest.mark.parametrize(("content", "results"), CASES.values(), ids=CASES)
def test_each_offer_works(run, refusal, content, results):
    is_date = isinstance(results[0][0], date)
    assert [cleaned(run, each, is_date=is_date) for each in offered(refusal(content))] == results


@pytest.mark.parametrize("title", ["", "Readings\n\n"])
def test_no_header(run, refusal, title):
    named, unnamed = offered(refusal(title + ROWS))
    assert cleaned(run, named, "10") == X[1:]
    assert cleaned(run, unnamed, "column_2") == X


@pytest.mark.parametrize("row", ["Revised,14/02/2024", "Weighed in,kg"])
def test_two_rows_that_could_be_the_names(run, refusal, row):
    skipping, second, as_data = offered(refusal(f"Title\n\nk,x\n{row}\n{ROWS}"))
    assert cleaned(run, skipping) == cleaned(run, second, row.split(",")[1]) == X
    assert cleaned(run, [*as_data, "--missing", row.split(",")[1]]) == [None, *X]


def test_a_total(run):
    Path("table.csv").write_text("k,x\n" + ROWS + "Total,46\nSource: us\n")
    notes = " ".join(run("check table.csv --json").json["read_as"])
    assert cleaned(run, re.search(r"\((--.*) leaves", notes)[1].split()) == X


@pytest.mark.parametrize("row", ["e,12 kg", "e,<0.5", "e,1,2"])
def test_nothing_is_offered_that_would_lose_a_value_or_invent_a_row(refusal, row):
    assert offered(refusal(f"k,x\n{ROWS}{row}\n{ROWS}")) == []


@pytest.mark.parametrize("cells", [("1", "oops"), ("1.5", "2,5"), ("1,234", "987"), ("$1", "€2")])
def test_an_unjudged_column_never_stops_the_job(run, cells):
    Path("table.csv").write_text("k;x\n" + "".join(f"{cells[x % 2]};{x}\n" for x in X))
    assert cleaned(run, []) == X
    assert pl.read_parquet("out.parquet")["k"].to_list() == list(cells) * 2


def test_a_repeated_header_is_not_called_missing(run):
    Path("table.csv").write_text(f"k,price\n{ROWS}" * 2)
    assert "line 6" in (message := run("check table.csv --columns price", status=2).err)
    assert offered(message) == []
