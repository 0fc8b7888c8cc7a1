from datetime import UTC, date, datetime
from pathlib import Path

import polars as pl
import pytest

from polars_outliers import read_table

DAYS = [date(2024, 1, 31), date(2024, 2, 1), date(2024, 9, 15)]


def table(cells):
    return "when;x\n" + "".join(f"{cell};1\n" for cell in cells)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%d-%m-%Y",
        "%d %b %Y",
        "%d-%b-%y",
        "%B %d, %Y",
    ],
)
def test_spellings(read, form):
    assert read(table(day.strftime(form) for day in DAYS))["when"].to_list() == DAYS


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        ("2024-01-31T13:05:07.25", datetime(2024, 1, 31, 13, 5, 7, 250_000)),
        ("1/31/2024 1:05 PM", datetime(2024, 1, 31, 13, 5)),
        ("31.01.2024 13:05", datetime(2024, 1, 31, 13, 5)),
        ("2024-01-31 13:05:00+01:00", datetime(2024, 1, 31, 12, 5, tzinfo=UTC)),
        ("2024-01-31T13:05:00Z", datetime(2024, 1, 31, 13, 5, tzinfo=UTC)),
    ],
)
def test_times(read, cell, moment):
    assert read(table([cell, "NA"]))["when"].to_list() == [moment, None]


def test_day_or_month_first_is_not_guessed(read):
    content = table(["01/02/2024", "03/02/2024"])
    assert read(content)["when"][0] == "01/02/2024"
    assert read(content, dates="day-first")["when"][0] == date(2024, 2, 1)
    assert read(content, dates="month-first")["when"][0] == date(2024, 1, 2)


def test_a_late_date_settles_the_order(read):
    assert read(table(["01/02/2024"] * 3000 + ["01/13/2024"]))["when"][0] == date(2024, 1, 2)


def test_a_given_format(read):
    assert read(table(["20240131"]), dates="%Y%m%d").row(0) == (DAYS[0], 1)


def test_text_that_is_not_all_dates_is_kept(read):
    cells = ["2024-01-31", "2024-02-01", "2024-02-30", "2024-03-01"]
    assert read(table(cells))["when"].to_list() == cells


@pytest.mark.parametrize("rows", [3, 1100])
def test_a_wide_table_takes_no_more_queries_than_a_narrow_one(read, monkeypatch, rows):
    def queries_over_the_table(repeats):
        cells = ["word", "2024-01-31", " 31/01/2024", "01/02/2024", "7"] * repeats
        lines = [[f"c{i}" for i in range(len(cells) + repeats)]]
        lines += [cells + [""] * repeats] * rows + [cells + ["2024-02-01"] * repeats]
        plans = []
        collect = pl.LazyFrame.collect
        with monkeypatch.context() as patch:
            patch.setattr(
                pl.LazyFrame, "collect", lambda s, **k: plans.append(s) or collect(s, **k)
            )
            table = read("".join(",".join(line) + "\n" for line in lines))
        assert table.dtypes[:5] == [pl.String, pl.Date, pl.Date, pl.String, pl.Int64]
        assert table.dtypes[-1] == pl.Date
        return len(plans)

    assert queries_over_the_table(8) == queries_over_the_table(1)


@pytest.mark.parametrize("mark", "/-.")
def test_a_short_year_may_come_first(read, mark):
    content = table(mark.join(["24", "03", day]) for day in ("10", "11", "17"))
    assert read(content)["when"].dtype == pl.String
    assert read(content, dates="year-first")["when"][0] == date(2024, 3, 10)
    assert read(content, dates="day-first")["when"][0] == date(2010, 3, 24)
    usual = table(mark.join([day, "03", "24"]) for day in ("10", "11", "17"))
    assert read(usual)["when"][0] == date(2024, 3, 10)


@pytest.mark.parametrize("output", ["out.csv", "out.tsv", "out/"])
@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("form", ["%d/%m/%Y", "%d.%m.%Y", "%Y-%m-%d"])
def test_files_keep_their_own_order_of_day_and_month(run, form, separator, output):
    days = [date(2024, 1, 2), date(2024, 1, 13), date(2024, 3, 4)]
    Path("a.csv").write_text("day,x\n" + "".join(f"{day:%m/%d/%Y},1\n" for day in days))
    Path("b.csv").write_text(
        table(day.strftime(form) for day in days).replace("when", "day").replace(";", separator)
    )
    run(f"clean a.csv b.csv --columns x --rule range --upper 5 --action drop -o {output}")
    assert read_table(output)["day"].to_list() == days * 2


def test_later_days_show_that_the_year_is_last(read):
    assert read(table(["13/01/24"] * 3000 + ["14/01/24"]))["when"][0] == date(2024, 1, 13)


@pytest.mark.parametrize("last", ["2024-02-29", "2024-02-30"])
def test_the_last_of_many_repeated_dates_is_tried_too(read, monkeypatch, last):
    monkeypatch.setattr("polars_outliers.io.text.dates._BATCH_CELLS", 1)
    days = read(table(["2024-01-31"] * 9000 + [last]))["when"]
    assert days[-1] == (date(2024, 2, 29) if last.endswith("29") else last)
