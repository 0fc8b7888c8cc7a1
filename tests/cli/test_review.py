"""`--findings` and `--accept`: the round trip through a person and their spreadsheet."""

import csv
import datetime as dt
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from distributed import Client

import polars_outliers as po

B = [10, 11, 12, 13] * 3
FORMATS = ["csv", "tsv", "csv.gz", "jsonl", "xlsx", "parquet", "arrow"]
CHECK = "check t.parquet --columns x --by g"


def table(keys, values=(*B, 50), dtype=None):
    groups = pl.Series("g", keys).to_frame()
    rows = groups.join(pl.Series("x", values, dtype, strict=False).to_frame(), how="cross")
    rows.write_parquet("t.parquet")
    return rows


def read_lines(path="f.csv"):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def accept_all(cell=str, encoding="utf-8", separator=","):
    """Mark every line of f.csv, and save it as a spreadsheet might."""
    names, *lines = read_lines()
    with Path("a.csv").open("w", newline="", encoding=encoding) as file:
        marked = ([*map(cell, line[:-1]), "x"] for line in lines)
        csv.writer(file, delimiter=separator).writerows([names, *marked])


def test_findings_are_distinct_and_worst_first(run):
    x = [*B * 2, 50, 99, 50, *B, 50]
    rows = pl.DataFrame({"g": ["a"] * 27 + ["b"] * 13, "x": x}).with_row_index("value")
    rows.write_parquet("t.parquet")
    run(f"{CHECK} --label value --findings f.csv --max-outliers 0", status=1)
    names, *lines = read_lines()
    assert ",".join(names) == "g,column,value,count,lower,upper,score,value_,accept"
    assert [(*line[:4], *line[-2:]) for line in lines] == [
        ("a", "x", "99.0", "1", "25", ""),
        ("a", "x", "50.0", "2", "24", ""),
        ("b", "x", "50.0", "1", "39", ""),
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_comes_back(run, format):
    keys = ["007", "7", "=1+1", "'=a", "NA", None, 'é;"', "-5"]
    table(keys, [*B, *B, 50.1, float("-inf")], pl.Float32)
    run(f"{CHECK} --findings f.{format}")
    assert "put x or yes" in run(f"{CHECK} --accept f.{format}").out
    if format == "xlsx":
        book = openpyxl.load_workbook("f.xlsx")
        assert {cell.data_type for cell in book.active["A"] if cell.value} == {"s"}
        for [cell] in book.active["H2:H17"]:
            cell.value = True
        book.save("a.xlsx")
    elif format in ("csv", "tsv", "csv.gz"):
        separator = "\t" if format == "tsv" else ","
        cells = pl.read_csv(f"f.{format}", separator=separator, infer_schema=False)
        assert {"'=1+1", "007"} < set(cells["g"])
        assert set(cells["value"]) == {"50.1", "'-inf"}
        packing = {"compression": "gzip"} if format == "csv.gz" else {}
        cells.with_columns(accept=1).write_csv(f"a.{format}", separator=separator, **packing)
    else:
        kind = {"jsonl": "ndjson", "arrow": "ipc"}.get(format, format)
        cells = getattr(pl, f"read_{kind}")(f"f.{format}")
        getattr(cells.drop("accept"), f"write_{kind}")(f"a.{format}")
    found = run(f"{CHECK} --accept a.{format} --json").json
    assert found["accepted"] == {"values": 16, "lines": 16, "unmatched_lines": 0}
    assert found["outlier_rows"] == 0


def american(cell):
    """What a spreadsheet makes of a cell of a CSV file."""
    try:
        return f"{float(cell):.10g}"
    except ValueError:
        pass
    try:
        time = dt.datetime.fromisoformat(cell)
    except ValueError:
        return cell.upper() if cell in ("true", "false") else cell
    if time.tzinfo:
        return cell
    return f"{time.month}/{time.day}/{time.year}" + f" {time.hour}:{time:%M}" * (len(cell) > 10)


def german(cell):
    cell = american(cell)
    if "/" not in cell:
        return cell if ":" in cell or cell[:1] == "P" else cell.replace(".", ",")
    month, day, rest = cell.split("/")
    return f"{day:0>2}.{month:0>2}.{rest}"


DAYS = [dt.date(2024, 1, 2), dt.date(2024, 3, 4)]
TIMES = [dt.datetime(2024, 1, 2, 8, 30), dt.datetime(2024, 3, 4)]
KEYS = {
    "codes": ["007", "0.50", "1e3", "Müller"],
    "integers": [7, -1, None],
    "floats": pl.Series([0.1, 2.0], dtype=pl.Float32),
    "truth": [True, False],
    "days": DAYS,
    "days as text": list(map(str, DAYS)),
    "times": TIMES,
    "zoned": pl.Series(TIMES).dt.replace_time_zone("Asia/Tokyo"),
}
VALUES = {
    "thirds": [each / 3 for each in (*B, 50)],
    "small": [each / 7000 for each in (*B, 50)],
    "decimals": pl.Series([Decimal(each) / 8 for each in (*B, 50)]),
    "days": [DAYS[0] + dt.timedelta(each) for each in (*B, 61)],
    "times": [TIMES[0] + dt.timedelta(hours=each) for each in (*B, 50)],
    "clocks": [dt.time(8, each) for each in (*B, 50)],
    "spans": [dt.timedelta(hours=each, seconds=1.5) for each in (*B, 50)],
}


@pytest.mark.parametrize(
    "style", [(str,), (american, "utf-8-sig"), (german, "cp1252", ";")], ids=["as is", "us", "de"]
)
@pytest.mark.parametrize(
    ("keys", "values"), [*((each, "thirds") for each in KEYS), *(("integers", v) for v in VALUES)]
)
def test_a_spreadsheet_may_respell_every_cell(run, keys, values, style):
    table(KEYS[keys], VALUES[values])
    run(f"{CHECK} --findings f.csv")
    accept_all(*style)
    found, count = run(f"{CHECK} --accept a.csv --json").json, len(KEYS[keys])
    assert found["accepted"] == {"values": count, "lines": count, "unmatched_lines": 0}


def test_dates_among_numbers_and_keys_with_our_names(run):
    rows = {"value": "a", "x": np.array([*B, 50.5]), "day": VALUES["days"]}
    pl.DataFrame(rows).write_parquet("t.parquet")
    run("check t.parquet --columns x,day --by value --findings f.csv")
    accept_all(german, "utf-8", ";")
    assert (
        "Accepted 2 values" in run("check t.parquet --columns x,day --by value --accept a.csv").out
    )


@pytest.mark.parametrize(
    ("text", "left", "unmatched"),
    [
        ("g,column,value\n7,x,50\n", ["007", "a"], 0),
        ("g,column,value\n007,x,50\n0007,x,50\n", ["7", "a"], 1),
        ("Column,VALUE\nX,50\ny,50\nx,50.001\nx,\nx,fifty\n", [], 4),
        ("g,column,value,accept\n7,x,50, Yes\n007,x,50,no\na,x,50,\n", ["007", "a"], 0),
        ("g,column,value,accept\n", ["007", "7", "a"], 0),
    ],
)
def test_only_what_a_line_names_is_accepted(run, text, left, unmatched):
    table(["007", "7", "a"])
    Path("a.csv").write_text(text)
    found = run(f"{CHECK} --accept a.csv --json").json
    assert sorted(each["g"] for each in found["worst"]) == left
    assert found["accepted"]["unmatched_lines"] == unmatched


def test_misuse(run):
    table(["a"])
    Path("a.csv").write_text("g,column,price\na,x,50\n")
    assert "a.csv has no column 'value'" in run(f"{CHECK} --accept a.csv", status=2).err
    assert "no such file" in run(f"{CHECK} --accept b.csv", status=2).err
    assert "is an input" in run(f"{CHECK} --accept a.csv --findings a.csv --force", status=2).err
    assert "--force" in run(f"{CHECK} --findings a.csv", status=2).err
    assert ".xlsx" in run(f"{CHECK} --findings f.doc", status=2).err


@pytest.mark.parametrize("format", FORMATS)
def test_no_findings_are_a_table_too(run, format):
    table(["a"], B)
    run(f"{CHECK} --findings f.{format}")
    assert run(f"{CHECK} --accept f.{format} --json").json["accepted"]["lines"] == 0


@pytest.mark.parametrize("rule", ["iqr", "hampel", "iqr --rule range:upper=40"])
@pytest.mark.parametrize("action", ["drop", "cap", "null", "expected", "previous", "interpolate"])
def test_no_action_guard_or_fill_takes_them_for_outliers(run, rule, action):
    table(["a"], [*B * 2, 50.0, 99, 50, *B * 2])
    Path("job").mkdir()
    Path("job/a.csv").write_text("column,value\nx,50\n")
    Path("job/job.toml").write_text('accept = "a.csv"\nmax-outliers = "2%"')
    clean = f"clean t.parquet --columns x --rule {rule} --action {action} -o o.parquet"
    run(f"{clean} --max-outliers 2%", status=1)
    found = run(f"{clean} --config job/job.toml --changes c.csv --json").json
    assert [(s["above"], s["accepted"], s["unjudged"]) for s in found["summary"]] == [(1, 2, 0)]
    assert pl.read_csv("c.csv")["row"].to_list() == [25]
    cleaned = pl.read_parquet("o.parquet")["x"]
    assert (cleaned == 50).sum() == 2 + (action in ("previous", "interpolate"))


def test_accepted_values_move_no_group(run):
    table(["a"])
    run("fit t.parquet --columns x --by g -o m.parquet")
    table(["a"], [50] * 30)
    Path("a.csv").write_text("column,value\nx,50\n")
    clean = "clean t.parquet --model m.parquet --action drop -o o.parquet"
    run(clean, status=1)
    assert "Dropped 0 rows" in run(f"{clean} --accept a.csv").out


def test_batches_and_a_cluster_agree_with_a_plain_join(run):
    rng = np.random.default_rng(0)
    size = 40_000
    rows = pl.DataFrame({"g": rng.integers(0, 9, size), "x": rng.standard_t(2, size).round(1)})
    rows = rows.with_row_index("id").cast({"g": pl.String})
    rows.write_parquet("t.parquet", row_group_size=15_000)
    outliers = po.outliers(rows, "x", by="g")
    distinct = outliers.group_by("g", "value").agg(id=pl.min("row"), count=pl.len())
    chosen = distinct.sort("g", "value").sample(fraction=0.5, seed=0)
    chosen.with_columns(column=pl.lit("x")).write_csv("a.csv")
    gone = outliers.join(chosen, ["g", "value"], "anti")["row"]
    local = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with Client(dashboard_address="127.0.0.1:0", **local) as client:
        for where in ("", "--memory 1MiB", f"--memory 1MiB --scheduler {client.scheduler.address}"):
            run(f"{CHECK} --label id --findings f.parquet --force {where}")
            found = pl.read_parquet("f.parquet")
            assert sorted(found.select(distinct.columns).rows()) == sorted(distinct.rows())
            assert found["score"].abs().is_sorted(descending=True)
            clean = "clean t.parquet --columns x --by g --action drop -o out/ --force"
            assert "0 lines matched nothing" in run(f"{clean} --accept a.csv {where}").out
            assert pl.read_parquet("out/t.parquet").equals(
                rows.filter(~pl.col("id").is_in(list(gone)))
            )


def test_check_shows_what_keep_spares(run):
    table(["a", "b"])
    Path("job.toml").write_text("keep = \"g = 'a'\"")
    assert "--keep spares 1, so clean would change 1 row" in run(f"{CHECK} --config job.toml").out
