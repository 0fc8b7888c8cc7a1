"""JSON Lines files."""

import glob
import json
from pathlib import Path

import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.files import limits
from polars_outliers.files.options import ReadOptions
from polars_outliers.files.sheet import LINE, Sheet
from polars_outliers.files.text import Text, decode, scratch_file

_CONSTANTS = {"NaN": None, "Infinity": "inf", "-Infinity": "-inf"}


def read_jsonl(path: Path, options: ReadOptions, scratch: Path, *, hold: bool) -> Sheet:
    """Read a file of one JSON object a line. With `hold` its rows are kept in memory."""
    text = decode(path, options, scratch)
    try:
        cells = _scan(path, text.utf8, hold)
    except pl.exceptions.PolarsError:
        cells = _scan(path, _make_strict(path, text, scratch), hold)
    return Sheet(path, "jsonl", cells, (text.encoding,), text)


def _scan(path: Path, utf8: Path, hold: bool) -> pl.LazyFrame:
    literal = glob.escape(str(utf8))  # `scan_ndjson` takes every path for a pattern.
    schema = pl.scan_ndjson(literal, infer_schema_length=None).collect_schema()
    limits.check_width(path, len(schema))
    rows = pl.scan_ndjson(literal, schema=schema)
    lines = (
        pl.scan_lines(utf8, glob=False, row_index_name=LINE, row_index_offset=1)
        .filter(pl.col("line").str.contains(r"\S"))
        .select(pl.col(LINE).cast(pl.Int64))
    )
    cells = pl.concat([rows, lines], how="horizontal")
    if hold:
        return cells.collect().lazy()
    cells.select(pl.all().null_count()).collect()  # A fault should show now.
    return cells


def _make_strict(path: Path, text: Text, scratch: Path) -> Path:
    """Copy the file without Python's NaN and Infinity, or name the line that isn't JSON."""
    strict = scratch_file(scratch)
    objects = 0
    with text.open() as file, strict.open("w", encoding="utf-8") as target:
        for number, line in enumerate(file, 1):
            if line.strip():
                try:
                    row = json.loads(line, parse_constant=_CONSTANTS.get)
                except (ValueError, RecursionError):
                    row = None
                if not isinstance(row, dict):
                    raise OutlierError(
                        f"{path}, line {number}: JSON Lines has one whole object on each line, "
                        f"not {line.strip()[:40]!r}"
                    )
                objects += 1
                target.write(json.dumps(row))
            target.write("\n")
    if not objects:
        raise OutlierError(f"{path} is empty")
    return strict
