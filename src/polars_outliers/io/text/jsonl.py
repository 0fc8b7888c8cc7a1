"""JSON Lines files."""

import glob
import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, compress
from pathlib import Path

import numpy as np
import polars as pl

from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.io import limits
from polars_outliers.io.agreement import any_float
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.sheet import LINE, Sheet, line_numbers
from polars_outliers.io.text import numbers
from polars_outliers.io.text.decoding import Text, decode, scratch_file
from polars_outliers.io.text.direct import load
from polars_outliers.io.text.records import blocks, lines_of

_CONSTANTS = {"NaN": None, "Infinity": "inf", "-Infinity": "-inf"}
_LONG_INTEGER = re.compile(rb"[:,\[]\s*-?\d{16,}\s*[,}\]]").search
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
# Polars' inference takes time by the square of the keys, so it is shown this many bytes at once.
_INFERRED = 2**15
_SPARE_FIELDS = 500_000  # Absent fields that any file may have. Polars spends 150 bytes on each.


def read_jsonl(path: Path, options: ReadOptions, scratch: Path, *, hold: bool) -> Sheet:
    """Read a file of one JSON object a line. With `hold` its rows are kept in memory."""
    text = decode(path, options, scratch)
    # In JSON a carriage return is a space, unless the file has no other line ends.
    text = replace(text, has_lone_returns=text.has_lone_returns and not text.has_feeds)
    lines = line_numbers(1, _blank_lines(path, text))

    def scan(source: Text, schema: pl.Schema | None) -> Sheet:
        literal = glob.escape(str(source.utf8))  # `scan_ndjson` takes every path for a pattern.
        schema = schema or _infer(source)
        rows = pl.scan_ndjson(literal, schema=schema, row_index_name=LINE)
        floats = [
            name for name, dtype in schema.items() if dtype == pl.Float64 or dtype.is_nested()
        ]
        tests = (any_float(col(name), schema[name], numbers.may_be_long) for name in floats)
        (cells, _), are_long = load(rows.select(pl.exclude(LINE), lines), hold, *tests)
        if any(are_long) and any(_LONG_INTEGER(block.data) for block in blocks(source)):
            return scan(
                source, pl.Schema(schema | dict.fromkeys(compress(floats, are_long), pl.String()))
            )
        return Sheet(path, "jsonl", cells, (text.guess or text.encoding,), text)

    with suppress(pl.exceptions.PolarsError):
        return scan(text, None)
    strict, flat = _make_strict(path, text, scratch)
    with suppress(pl.exceptions.PolarsError):
        return scan(strict, None)
    return scan(strict, flat)


def _blank_lines(path: Path, text: Text) -> list[int]:
    """List the lines that hold no row, and refuse those that Polars would skip or crash on."""
    blank = []
    for block in blocks(text):
        openers = np.diff(block.find(b"{[").searchsorted(block.starts))
        firsts = np.frombuffer(block.data, np.uint8)[block.starts[:-1]]
        at = np.flatnonzero((firsts != ord("{")) | (openers > limits.MAX_DEPTH))
        for line, typed in zip(
            (at + block.line).tolist(),
            map(bytes, block.cut(block.starts[at], block.starts[at + 1])),
            strict=True,
        ):
            if not typed.strip():
                blank.append(line)
            elif not typed.lstrip().startswith(b"{"):
                raise _not_an_object(path, line, typed.decode())
            steps = (
                1 if c in b"{[" else -1 for c in re.findall(rb"[][{}]", _STRING.sub(b"", typed))
            )
            if max(accumulate(steps), default=0) > limits.MAX_DEPTH:
                raise OutlierError(
                    f"{path}, line {line}: nesting passes the limit of {limits.MAX_DEPTH} levels"
                )
    return blank


def _infer(text: Text) -> pl.Schema:
    """Find the columns' types. Fail if nested objects have too few keys in common to be typed."""
    known, seen = pl.DataFrame(), set()
    size = rows = objects = fields = widest = 0
    for block in blocks(text, size=_INFERRED):
        size, rows = size + len(block.data), rows + len(block.starts) - 1
        objects += block.data.count(b"{")
        if len(block.data) > _INFERRED:
            widest = max(widest, len(set(re.findall(rb'"[^"]*+"\s*:', block.data))))
        if block.data.strip() and objects * widest <= _SPARE_FIELDS + 2 * size:
            found = pl.scan_ndjson(block.data, infer_schema_length=None).collect_schema()
            if (spelled := str(found)) not in seen:
                seen.add(spelled)
                known = pl.concat([known, found.to_frame()], how="diagonal_relaxed")
                widths = _widths(pl.Struct(known.schema))
                fields, widest = sum(widths), max(widths)
        if max(rows * fields, objects * widest) > _SPARE_FIELDS + 2 * size:
            break
    else:
        if 0 < known.width <= limits.MAX_COLUMNS and not (text.has_bom or text.has_lone_returns):
            # Parquet can't hold a struct without fields.
            types = known.schema.items()
            return pl.Schema((name, pl.String() if 0 in _widths(t) else t) for name, t in types)
    raise pl.exceptions.SchemaError


def _widths(dtype: object) -> list[int]:
    """Count the fields of each struct in a type."""
    if isinstance(dtype, pl.Struct):
        return [len(dtype.fields), *(n for field in dtype.fields for n in _widths(field.dtype))]
    return _widths(dtype.inner) if isinstance(dtype, pl.List) else []


def _make_strict(path: Path, text: Text, scratch: Path) -> tuple[Text, pl.Schema]:
    """Copy the file without Python's NaN and Infinity, or name the line that isn't JSON.

    In the schema that comes with the copy, nested and mixed columns are JSON text.
    """
    strict = scratch_file(scratch)
    kinds: dict[str, set[type]] = defaultdict(set)
    rows = filled = 0
    with strict.open("w", encoding="utf-8") as target:
        for number, line in enumerate(lines_of(text), 1):
            if line.strip():
                try:
                    row = json.loads(line, parse_constant=_CONSTANTS.get)
                except ValueError:
                    raise _not_an_object(path, number, line) from None
                for key, value in row.items():
                    is_huge = isinstance(value, int) and abs(value) >= 2**63
                    kinds[key].add(str if is_huge else type(value))
                rows, filled = rows + 1, filled + len(row)
                limits.check_shape(path, rows, len(kinds), filled)
                target.write(json.dumps(row) + "\n")
    if not kinds:
        raise OutlierError(f"{path} is empty")
    types: list[tuple[set[type], type[pl.DataType]]]
    types = [({int}, pl.Int64), ({int, float}, pl.Float64), ({bool}, pl.Boolean)]
    return Text(strict), pl.Schema(
        (key, next((dtype for own, dtype in types if found - {type(None)} <= own), pl.String))
        for key, found in kinds.items()
    )


def _not_an_object(path: Path, number: int, line: str) -> OutlierError:
    return OutlierError(
        f"{path}, line {number}: JSON Lines has one whole object on each line, "
        f"not {line.strip()[:40]!r}"
    )
