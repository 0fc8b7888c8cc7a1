"""Whatever goes in, the output is the input with just the recorded changes, as they were counted.

The truth is a list of rows, saved without the package. INVARIANT_CASES=2000 tries more seeds.
"""

import csv
import gzip
import io
import json
import os
import random
import re
from datetime import date
from pathlib import Path
from typing import get_args

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from polars_outliers import read_table
from polars_outliers.engine.views.cleaning import Action

FORMATS = ["csv", "tsv", "csv.gz", "jsonl", "parquet", "parquet", "arrow", "xlsx"]
NESTING = {"jsonl", "parquet", "arrow"}
NOTES = ["plain", "Müller", 'a "b"', "a,b;c\td", "two\nlines", "=1+1", "a\u2028b", "007x", None]


def make_rows(draw, first, first_id, is_nested):
    """Give one file's rows, with the Arrow type of `x`."""
    type = draw.choice([pa.int64(), pa.int32(), pa.float64(), pa.float32()])
    rows = []
    for number in range(draw.randint(8, 12)):
        x = draw.choice([999, -500, None]) if number in (0, 5, 11) else 10 + number % 7
        if x is not None and pa.types.is_floating(type):
            x += 0.25
        row = {
            "id": first_id + first + number,
            "shop": "ab"[number % 2],
            "x": x,
            "note": draw.choice(NOTES) if number else "first",
            # One tells the day from the month, and the others could be either.
            "day": date(2024, 1 + number, 25 if number == 1 else 2),
        }
        if is_nested:
            row["more"] = {"tags": ["t"] * (number % 3), "inner": {"x": 999}}
        rows.append(row)
    return rows, type


def save(draw, path, format, rows, type):
    if format in ("parquet", "arrow"):
        table = pa.Table.from_pylist(rows)
        table = table.set_column(2, "x", table["x"].cast(type))
        if rows[0]["id"] < 2**50 and draw.random() < 0.3:
            table = table.set_column(0, "id", table["id"].cast(pa.float64()))
        if draw.random() < 0.3:
            table = table.select(draw.sample(table.column_names, table.num_columns))
        if format == "parquet":
            return pq.write_table(table, path, row_group_size=5)
        with draw.choice([pa.ipc.new_file, pa.ipc.new_stream])(path, table.schema) as writer:
            return writer.write_table(table, max_chunksize=5)
    if format == "xlsx":
        book = openpyxl.Workbook()
        for row in [rows[0].keys(), *(row.values() for row in rows)]:
            book.active.append(list(row))
        for cell in book.active["D"]:
            cell.data_type = "s"
        return book.save(path)
    end = draw.choice(["\n", "\r\n", "\r\r\n", "\r"][: 3 if format == "jsonl" else 4])
    if format == "jsonl":
        gaps = (draw.choice([",", ", ", ",\r"]), ":")
        lines = [json.dumps(row, default=str, separators=gaps) for row in rows]
    else:
        lines = delimited(draw, rows, "\t" if format == "tsv" else draw.choice(",;|"))
    if draw.random() < 0.3:
        lines.insert(-2, "")
    text = end.join(lines) + draw.choice([end, ""])
    content = text.encode(draw.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))
    return path.write_bytes(gzip.compress(content) if format == "csv.gz" else content)


def delimited(draw, rows, separator):
    days = draw.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y"])
    mark = "," if separator == ";" else "."
    quoting = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])

    def line(cells):
        csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerow(cells)
        return text.getvalue().removesuffix("\r\n")

    def spelled(row):
        x = "" if row["x"] is None else str(row["x"]).replace(".", mark)
        return row | {"x": x, "day": row["day"].strftime(days)}

    title = draw.choice([[], ["Sales of the year", ""]])
    return [*title, line(rows[0]), *(line(spelled(row).values()) for row in rows)]


def comparable(rows):
    """Text and sheets say less of types than Parquet does, so numbers and dates go by value."""
    for row in rows:
        yield row | {"day": str(row["day"])[:10], "id": int(row["id"])}


@pytest.mark.parametrize("seed", range(int(os.environ.get("INVARIANT_CASES", 40))))
def test_output_is_input_with_the_recorded_changes(run, seed):
    draw = random.Random(seed)
    formats = [draw.choice(FORMATS)] * draw.randint(1, 3)
    if draw.random() < 0.3:
        formats.append(draw.choice(FORMATS))
    target = draw.choice([None, None, formats[0], formats[0], *FORMATS])
    is_nested = {*formats, target or "jsonl"} <= NESTING and draw.random() < 0.6
    first_id = 1 if "xlsx" in (*formats, target) else draw.choice([1, 2**60])
    folder = draw.choice(["", "", "batch={}", "batch={}/raw"])
    truth, homes = [], []
    for index, format in enumerate(formats):
        path = Path("in", folder.format(index), f"{index}.{format}")
        path.parent.mkdir(parents=True, exist_ok=True)
        rows, type = make_rows(draw, len(truth), first_id, is_nested)
        save(draw, path, format, rows, type)
        truth += [row | ({"batch": index} if folder else {}) for row in rows]
        homes += [str(path)] * len(rows)

    action, output = draw.choice(get_args(Action)), f"out.{target}" if target else "out/"
    more = draw.choice([[], [], ["--by", "shop"], ["--memory", "64MiB"], ["--keep", "x < 0"]])
    words = f"clean in --columns x --action {action} -o {output} --changes record.parquet"
    printed = run(words, *more).out

    record = pq.read_table("record.parquet").to_pylist()
    changes = {change["row"]: change for change in record}
    expected = []
    for number, row in enumerate(comparable(truth)):
        if (change := changes.get(number)) is None:
            assert row["x"] is None or row["x"] < 100 or "--by" in more
            expected.append(row)
            continue
        assert next(comparable([{name: change[name] for name in row}])) == row
        assert (change["file"], change["value"]) == (homes[number], row["x"])
        assert not change["lower"] <= row["x"] <= change["upper"]
        assert row["x"] >= 0 or "--keep" not in more
        if action != "drop":
            expected.append(row | {"x": change["new_value"]})
    assert list(comparable(read_table(output).to_dicts())) == expected
    assert int(re.search(r"^[A-Z][a-z ]+ (\d+) rows?\b", printed, re.M)[1]) == len(record)
