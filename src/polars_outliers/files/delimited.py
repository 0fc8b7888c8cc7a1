"""CSV and TSV files."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path

import polars as pl

from polars_outliers.columns import col
from polars_outliers.errors import OutlierError
from polars_outliers.files import layout, limits, numbers
from polars_outliers.files.layout import Row
from polars_outliers.files.names import distinct, fold
from polars_outliers.files.options import ReadOptions
from polars_outliers.files.records import Record, read_records
from polars_outliers.files.sheet import LINE, Dialect, Sheet
from polars_outliers.files.text import Text, decode, scratch_file

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "pipes"}
_SNIFFED = 2**14  # Characters shown to the dialect detector, whose time grows faster than they do.
_SNIFFED_LINES = 100
_LARGE = 2**22  # Bytes from which reading integers directly repays importing NumPy.
_HEAD_CELLS = 200_000  # Fewer first rows are looked at in a very wide table.
_SURPLUS = "<polars-outliers surplus>"
# A decimal point that can't be a thousands point.
_EVIDENT_FLOAT = re.compile(r"-?(?:\d+\.(?:\d{1,2}|\d{4,})|0\.\d+)(?:e[+-]?\d+)?")
_PLAIN_NUMBER = re.compile(r"(?:-?\d+(?:\.\d+)?(?:e[+-]?\d+)?)?")


def read_delimited(
    path: Path, format: str, options: ReadOptions, scratch: Path, *, hold: bool
) -> Sheet:
    """Find the table in a delimited file. With `hold` its cells are kept in memory."""
    text = decode(path, options, scratch)
    separator = options.separator or _detect_separator(text, format)
    head = _first_records(path, text, separator, options)
    rows = [Row(record.line, [cell.strip() for cell in record.cells]) for record in head]
    if rows and re.fullmatch(r"sep=.\s*", head[0].lines[0]):
        rows[0] = Row(1, [])
    header = layout.find_header(path, rows, options)
    names = distinct(header.headings)
    body = [row for row in rows if row.line >= header.lines.stop]
    first_line = max((r.line + len(r.lines) for r in head if r.line in header.lines), default=1)

    loaded = None
    # Polars splits cells many times faster than the csv module, but only those of a regular file.
    padded_quotes = any(f'{separator} "' in line for record in head for line in record.lines)
    if body and not (text.has_lone_returns or padded_quotes or separator == " "):
        evident = _evident_types(text, separator, names, body, options)
        for types in [evident, {}] if evident else [evident]:
            with suppress(pl.exceptions.ComputeError, pl.exceptions.SchemaError):
                loaded = _load(_scan(text, separator, names, first_line, types), hold)
                break
    if loaded is None:
        regular = _make_regular(path, text, separator, header.headings, first_line, scratch)
        schema = dict.fromkeys([*names, _SURPLUS], pl.String()) | {LINE: pl.Int64()}
        scan = pl.scan_csv(regular, has_header=False, schema=schema, raise_if_empty=False)
        loaded = _load(scan, hold)

    cells, footer_line, remarks = layout.trim(*loaded, body, options, _unseparated(text, separator))
    cells = _refuse_surplus(path, cells, options)
    unnamed = [name for name, heading in zip(names, header.headings, strict=True) if not heading]
    notes = (
        text.encoding + " with BOM" * text.has_bom,
        _SEPARATORS.get(separator, f"separator {separator!r}"),
        *header.notes,
        *remarks,
    )
    dialect = Dialect(separator, names, first_line, footer_line)
    return Sheet(path, format, layout.drop_spacers(cells, unnamed), notes, text, dialect)


def _detect_separator(text: Text, format: str) -> str:
    import clevercsv

    with text.open() as file:
        lines = file.read(_SNIFFED).replace("\0", "").splitlines()
    if lines and (declared := re.fullmatch("sep=([ -~\t])", lines[0])):
        return declared[1]
    lines = lines[:-1][:_SNIFFED_LINES] if len(lines) > 2 else lines
    # In a lone column of numbers, commas belong to the numbers.
    if lines and "," not in lines[0] and not numbers.is_number(lines[0]):
        cells = [line.strip() for line in lines[1:] if line.strip() not in numbers.MISSING]
        if any("," in cell for cell in cells) and all(map(numbers.is_number, cells)):
            return ";"
    dialect = clevercsv.Detector().detect("\n".join(lines), delimiters=_SEPARATORS)
    return (dialect and dialect.delimiter) or ("\t" if format == "tsv" else ",")


def _first_records(path: Path, text: Text, separator: str, options: ReadOptions) -> list[Record]:
    skipped = (options.header_lines() or range(0)).stop
    head: list[Record] = []
    cells = 0
    with text.open() as file:
        for record in islice(read_records(path, file, separator), skipped + layout.HEAD_ROWS):
            limits.check_width(path, len(record.cells))
            head.append(record)
            cells += len(record.cells)
            if cells > _HEAD_CELLS and record.line > skipped:
                break
    return head


def _evident_types(
    text: Text, separator: str, names: list[str], body: list[Row], options: ReadOptions
) -> dict[str, pl.DataType]:
    """Pick the columns that Polars can read as numbers itself, going by their first cells."""
    if options.decimal == "," or any(map(numbers.is_number, options.missing)):
        return {}
    as_text = set(map(fold, options.text))
    floats, integers = [], []
    for position, name in enumerate(names):
        cells = [row.cells[position] for row in body if position < len(row.cells)]
        if fold(name) in as_text or not all(map(_PLAIN_NUMBER.fullmatch, cells)):
            continue
        if any(map(_EVIDENT_FLOAT.fullmatch, cells)):
            floats.append(name)
        elif "".join(cells).replace("-", "").isdigit():
            integers.append(name)
    if integers and (text.utf8.stat().st_size < _LARGE or _has_leading_zeros(text, separator)):
        integers = []
    return dict.fromkeys(floats, pl.Float64()) | dict.fromkeys(integers, pl.Int64())


def _has_leading_zeros(text: Text, separator: str) -> bool:
    """Tell whether any cell may be like 00501, which Polars would read as 501."""
    import numpy as np

    block = b""
    with text.utf8.open("rb") as file:
        while more := file.read(2**17):
            block = block[-2:] + more
            codes = np.frombuffer(block, np.uint8)
            before, zero, after = codes[:-2], codes[1:-1], codes[2:]
            # Line ends, tabs, spaces and the quotation mark are the lowest codes.
            opens = (before == ord(separator)) | (before <= ord('"'))
            if (opens & (zero == ord("0")) & (after - ord("0") < 10)).any():
                return True
    return False


def _scan(
    text: Text, separator: str, names: list[str], first_line: int, types: dict[str, pl.DataType]
) -> pl.LazyFrame:
    cells = pl.scan_csv(
        text.utf8,
        glob=False,
        has_header=False,
        separator=separator,
        skip_lines=first_line - 1,
        schema={name: types.get(name, pl.String()) for name in names},
    )
    line = pl.col(LINE).cast(pl.Int64) + first_line
    if text.has_quotes and len(types) < len(names):
        breaks = pl.sum_horizontal(pl.selectors.string().str.count_matches("\n", literal=True))
        line = line + breaks.cum_sum() - breaks
    return cells.with_row_index(LINE).select(pl.exclude(LINE), line)


def _load(cells: pl.LazyFrame, hold: bool) -> tuple[pl.LazyFrame, int]:
    """Parse every cell once, so that a fault shows now. Return the cells and their height."""
    if hold:
        frame = cells.collect()
        return frame.lazy(), frame.height
    counts = cells.select(pl.exclude(LINE).null_count(), pl.len().alias(LINE)).collect()
    return cells, counts[LINE].item()


def _make_regular(
    path: Path, text: Text, separator: str, headings: list[str], first_line: int, scratch: Path
) -> Path:
    """Copy the records into a file that has the same number of cells in each."""
    width = len(headings)
    named = width - len(list(takewhile(lambda name: not name, reversed(headings)))) or width

    def rows(records: Iterator[Record]) -> Iterator[list[object]]:
        for line, cells, _ in records:
            surplus = "".join(cells[named:]).strip() if len(cells) > width else ""
            yield [*cells[:width], *[""] * (width - len(cells)), surplus, line]

    regular = scratch_file(scratch)
    with text.open() as file, regular.open("w", encoding="utf-8", newline="") as target:
        lines = islice(file, first_line - 1, None)
        csv.writer(target).writerows(rows(read_records(path, lines, separator, first_line)))
    return regular


def _refuse_surplus(path: Path, cells: pl.LazyFrame, options: ReadOptions) -> pl.LazyFrame:
    if _SURPLUS not in cells.collect_schema():
        return cells
    for line in cells.filter(col(_SURPLUS).is_not_null()).head(1).collect()[LINE]:
        raise OutlierError(
            f"{path}, line {line}: there are more cells than column names. Put quotes around a "
            f"cell that holds the separator, or name the right one, as in "
            f"{options.mend('separator', ';')}, or the names' line, as in "
            f"{options.mend('header', 2)}"
        )
    return cells.drop(_SURPLUS)


def _unseparated(text: Text, separator: str) -> set[str]:
    """Return the last lines that have no separator: as cells they look like sparse rows."""
    with text.utf8.open("rb") as file:
        file.seek(max(text.utf8.stat().st_size - _SNIFFED, 0))
        lines = file.read().decode(errors="ignore").splitlines()
    return {line.strip().strip('"') for line in lines if separator not in line}
