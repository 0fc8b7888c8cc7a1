"""JSON Lines files."""

import glob
import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, compress, pairwise
from pathlib import Path

import numpy as np
import polars as pl

from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.io import limits
from polars_outliers.io.agreement import any_float
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.raw import LINE, RawTable
from polars_outliers.io.text import numbers
from polars_outliers.io.text.decoding import Text, read_text, scratch_file
from polars_outliers.io.text.records import Records, TextBlock, cut, cuts, lines_of

_CONSTANTS = {"NaN": None, "Infinity": "inf", "-Infinity": "-inf"}
_LONG_INTEGER = re.compile(rb"[:,\[]\s*-?\d{16,}\s*[,}\]]").search
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
# Polars' inference takes time by the square of the keys, so it is shown this many bytes at once.
_INFERRED = 2**15
_SNIFFED_BYTES = 2**20
_SPARE_FIELDS = 500_000  # Absent fields that any file may have. Polars spends 150 bytes on each.


def read_jsonl(path: Path, options: ReadOptions, scratch: Path, *, hold: bool) -> RawTable:
    """Read a file of one JSON object a line. With `hold` its rows are kept in memory."""
    return read_text(path, options, scratch, partial(_read, scratch, hold))


def _read(scratch: Path, hold: bool, text: Text) -> RawTable:
    # In JSON a carriage return is a space, unless the file has no other line ends.
    start = text.read(0, min(_SNIFFED_BYTES, text.size_bytes))
    text = replace(text, ends_at_returns=b"\r" in start and b"\n" not in start)
    blocks, blank = _scan(text)
    above = pl.Series(blank, dtype=pl.Int64) - 1 - pl.int_range(len(blank), eager=True)
    row = pl.col(LINE).cast(pl.Int64)
    lines = row + 1 + (pl.lit(above).search_sorted(row, side="right") if blank else 0)

    def parsed(source: Text, schema: pl.Schema | None) -> RawTable:
        literal = glob.escape(str(source.utf8))  # `scan_ndjson` takes every path for a pattern.
        schema = schema or _infer(source)
        cells = pl.scan_ndjson(literal, schema=schema, row_index_name=LINE)
        cells = cells.select(pl.exclude(LINE), lines)
        cells = cells.collect().lazy() if hold else cells
        floats = [
            name for name, dtype in schema.items() if dtype == pl.Float64 or dtype.is_nested()
        ]
        tests = [any_float(col(name), schema[name], numbers.may_be_long) for name in floats]
        # Every cell is parsed once, so that a fault shows now.
        totals = (each.alias(f"{LINE}{i}") for i, each in enumerate([pl.len(), *tests]))
        height, *are_long = cells.select(*totals, pl.exclude(LINE).null_count()).collect().row(0)
        long = list(compress(floats, are_long))
        if long and any(_LONG_INTEGER(text.read(block.start, block.stop)) for block in blocks):
            return parsed(source, pl.Schema(schema | dict.fromkeys(long, pl.String())))
        notes = (text.guess or text.encoding,)
        return RawTable(text.path, "jsonl", cells, notes, text, blocks=blocks, height=height)

    with suppress(pl.exceptions.PolarsError):
        return parsed(text, None)
    strict, flat = _make_strict(text, scratch)
    with suppress(pl.exceptions.PolarsError):
        return parsed(strict, None)
    return parsed(strict, flat)


def _scan(text: Text) -> tuple[list[TextBlock], list[int]]:
    """Cut the text into blocks and list its blank lines. Refuse those that Polars would misread."""
    blocks, first = [], 1
    blank: list[int] = []
    for start, stop in pairwise(cuts(text, text.start)):
        records = Records(data := text.read(start, stop), None, text.ends_at_returns)
        if not data.isascii():
            data.decode()
        edges, known = records.edges, len(blank)
        # A square bracket differs from a curly one in one bit.
        openers = np.diff(np.flatnonzero(records.codes | 32 == ord("{")).searchsorted(edges))
        at = np.flatnonzero((records.codes[edges[:-1]] != ord("{")) | (openers > limits.MAX_DEPTH))
        pieces = cut(data, edges[at], edges[at + 1])
        for line, typed in zip((at + first).tolist(), pieces, strict=True):
            if not typed.strip():
                blank.append(line)
            elif not typed.lstrip().startswith(b"{"):
                raise _not_an_object(text.path, line, typed.decode())
            steps = (
                1 if c in b"{[" else -1 for c in re.findall(rb"[][{}]", _STRING.sub(b"", typed))
            )
            if max(accumulate(steps), default=0) > limits.MAX_DEPTH:
                raise OutlierError(
                    f"{text.path}, line {line}: nesting passes the limit of "
                    f"{limits.MAX_DEPTH} levels"
                )
        blocks.append(TextBlock(start, stop, first, len(edges) - 1 - len(blank) + known))
        first += len(edges) - 1
    return blocks, blank


def _infer(text: Text) -> pl.Schema:
    """Find the columns' types. Fail if nested objects have too few keys in common to be typed."""
    if text.has_bom or text.ends_at_returns:
        raise pl.exceptions.SchemaError
    known, seen = pl.DataFrame(), set()
    size = rows = objects = fields = widest = 0
    for span in pairwise(cuts(text, 0, _INFERRED)):
        data = text.read(*span)
        size, rows, objects = size + len(data), rows + data.count(b"\n"), objects + data.count(b"{")
        if len(data) > 2 * _INFERRED:
            widest = max(widest, len(set(re.findall(rb'"[^"]*+"\s*:', data))))
        if data.strip() and objects * widest <= _SPARE_FIELDS + 2 * size:
            found = pl.scan_ndjson(data, infer_schema_length=None).collect_schema()
            if (spelled := str(found)) not in seen:
                seen.add(spelled)
                known = pl.concat([known, found.to_frame()], how="diagonal_relaxed")
                widths = _widths(pl.Struct(known.schema))
                fields, widest = sum(widths), max(widths)
        if max(rows * fields, objects * widest) > _SPARE_FIELDS + 2 * size:
            raise pl.exceptions.SchemaError
    if not 0 < known.width <= limits.MAX_COLUMNS:
        raise pl.exceptions.SchemaError
    # Parquet can't hold a struct without fields.
    return pl.Schema(
        (name, pl.String() if 0 in _widths(t) else t) for name, t in known.schema.items()
    )


def _widths(dtype: object) -> list[int]:
    """Count the fields of each struct in a type."""
    if isinstance(dtype, pl.Struct):
        return [len(dtype.fields), *(n for field in dtype.fields for n in _widths(field.dtype))]
    return _widths(dtype.inner) if isinstance(dtype, pl.List) else []


def _make_strict(text: Text, scratch: Path) -> tuple[Text, pl.Schema]:
    """Copy the file without Python's NaN and Infinity, or name the line that isn't JSON.

    In the schema that comes with the copy, nested and mixed columns are JSON text.
    """
    path, strict = text.path, scratch_file(scratch)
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
    return Text(path, strict, strict.stat().st_size, ends_at_returns=False), pl.Schema(
        (key, next((dtype for own, dtype in types if found - {type(None)} <= own), pl.String))
        for key, found in kinds.items()
    )


def _not_an_object(path: Path, number: int, line: str) -> OutlierError:
    return OutlierError(
        f"{path}, line {number}: JSON Lines has one whole object on each line, "
        f"not {line.strip()[:40]!r}"
    )
