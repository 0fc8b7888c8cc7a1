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
import struct
from datetime import date
from pathlib import Path
from typing import get_args

import duckdb
import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from polars_outliers import read_table
from polars_outliers.engine.views.cleaning import Action
from polars_outliers.io.parquet import patch
from tests.io import parquet_checks as checks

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


CODECS = ["none", "snappy", "gzip", "brotli", "lz4", "zstd"]
WRITERS = ["pyarrow", "pyarrow", "Polars", "DuckDB"]
GROUP_ROWS = 2048  # The least that DuckDB writes.


def many_rows(draw, first_id, count, type, is_required):
    """Give a table in which only some row groups have outliers, each with a value of its own."""
    ids = range(first_id, first_id + count)
    bad = {*draw.sample(ids[:GROUP_ROWS], 3), *draw.sample(ids, 1), ids[draw.choice([0, -1])]}

    def x(id):
        missing = id % 11 == 0 and not is_required
        return 987_654_321 + id if id in bad else None if missing else 100 + id % 17

    def more(id):
        tags = None if id % 5 == 0 else [f"t{id % 3}", None][: id % 3]
        return None if id % 7 == 0 else {"tags": tags, "n": id}

    inner = pa.struct([("tags", pa.list_(pa.string())), pa.field("n", pa.int64(), False)])
    columns = {
        pa.field("id", pa.int64(), False): ids,
        pa.field("note", pa.string()): [f"bad {id}" if id in bad else NOTES[id % 9] for id in ids],
        pa.field("x", type, not is_required): [*map(x, ids)],
        pa.field("more", inner): [*map(more, ids)],
        pa.field("is_even", pa.bool_()): [id % 2 == 0 for id in ids],
    }
    return pa.table([*map(list, columns.values())], pa.schema([*columns], {"owner": "me"}))


def parquet_writer(draw, writer, codec):
    """Give a function that saves tables, all in one way."""
    plain = codec.replace("none", "uncompressed")
    options = {
        "write_page_index": draw.random() < 0.7,
        "write_statistics": draw.random() < 0.9,
        "data_page_version": draw.choice(["1.0", "2.0"]),
        "use_dictionary": draw.random() < 0.7,
        "dictionary_pagesize_limit": draw.choice([64, None]),
        "store_schema": draw.random() < 0.7,
        "bloom_filter_options": {
            name: {"ndv": 2048} for name in draw.sample(["id", "x", "note"], 2)
        },
        "sorting_columns": [pq.SortingColumn(0), pq.SortingColumn(2)],
    }
    return {
        "pyarrow": lambda table, path: pq.write_table(
            table, path, GROUP_ROWS, compression=codec, max_rows_per_page=500, **options
        ),
        "Polars": lambda table, path: pl.DataFrame(table).write_parquet(
            path,
            compression=plain,
            row_group_size=GROUP_ROWS,
            data_page_size=2000,
            metadata={"a": "b"},
        ),
        "DuckDB": lambda table, path: duckdb.register("given", table).execute(
            f"copy given to '{path}' (format parquet, compression {plain}, "
            f"row_group_size {GROUP_ROWS}, parquet_version v{options['data_page_version'][0]})"
        ),
    }[writer]


@pytest.mark.parametrize("seed", range(int(os.environ.get("INVARIANT_CASES", 24))))
def test_patched_parquet_is_its_source_but_for_the_changed_chunks(run, monkeypatch, seed):
    draw = random.Random(seed)
    monkeypatch.setattr(patch, "_FEW_ROWS", draw.choice([1, 2**15]))
    save = parquet_writer(draw, WRITERS[seed // 6 % 4], CODECS[seed % 6])
    type, is_required = draw.choice([pa.int32(), pa.int64(), pa.float64()]), draw.random() < 0.4
    paths, truth = [Path(f"{name}.pq") for name in "ab"[: draw.randint(1, 2)]], []
    for path in paths:
        table = many_rows(draw, len(truth), 2 * GROUP_ROWS + 600, type, is_required)
        save(table, path)
        truth += table.to_pylist()

    action = draw.choice(["drop"] * 4 + [*get_args(Action)])
    more = draw.choice(["", "", "--memory 64MiB"])
    run(f"clean *.pq --columns x --action {action} -o out.parquet --changes record.parquet {more}")
    new = {one["id"]: one["new_value"] for one in pq.read_table("record.parquet").to_pylist()}
    removed = [row for row in truth if (row["x"] or 0) > 1000]
    assert [*new] == [row["id"] for row in removed]
    stay = (row for row in truth if action != "drop" or row["id"] not in new)
    expected = [row | {"x": new.get(row["id"], row["x"])} for row in stay]
    assert pq.read_table("out.parquet").to_pylist() == expected
    checks.check_layout("out.parquet")
    probes = [("x", removed[0]["x"]), ("x", new[removed[0]["id"]] or 116), ("note", "bad")]
    probes += [("note", removed[0]["note"]), ("id", draw.randrange(len(truth)))]
    checks.check_readers_agree("out.parquet", probes)

    old_groups = [group for path in paths for group in checks.chunks_of(path)]
    heights = [group[3] for path in paths for group in checks.footer_of(path)[4]]
    source, output = checks.footer_of(paths[0]), checks.footer_of("out.parquet")
    is_retyped, first = output[2] != source[2], 0
    assert is_retyped == (source[2][3][3] == 0 and action != "drop" and None in new.values())
    assert is_retyped or output.get(5) == source.get(5)
    assert (output[6], output.get(7)) == (source[6], source.get(7))
    for old, ours, height in zip(old_groups, checks.chunks_of("out.parquet"), heights, strict=True):
        is_edited = any(first <= id < first + height for id in new)
        first += height
        for name, chunk in old.items():
            if (is_edited and action == "drop") or (name == "x" and (is_edited or is_retyped)):
                assert ours[name]["codec"] == chunk["codec"]
                assert ours[name].keys() >= chunk.keys(), name
            else:
                assert ours[name] == chunk

    content = checks.plain_pages("out.parquet")
    spelling = {pa.int32(): "<i", pa.int64(): "<q", pa.float64(): "<d"}[type]
    for row in removed:
        assert struct.pack(spelling, row["x"]) not in content
        assert action != "drop" or row["note"].encode() not in content
