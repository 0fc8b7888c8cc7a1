"""CSV and TSV files."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path

import polars as pl

from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.io import limits
from polars_outliers.io.names import distinct
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.sheet import LINE, Dialect, Sheet
from polars_outliers.io.text import direct, footnotes, layout, numbers
from polars_outliers.io.text.decoding import Text, decode, scratch_file
from polars_outliers.io.text.layout import Row
from polars_outliers.io.text.records import Record, lines_of, read_records

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "pipes"}
_SNIFFED = 2**14  # Characters shown to the dialect detector, whose time grows faster than they do.
_SNIFFED_LINES = 100
_HEAD_CELLS = 200_000  # Fewer first rows are looked at in a very wide table.
_SURPLUS = "<polars-outliers surplus>"


def read_delimited(
    path: Path, format: str, options: ReadOptions, scratch: Path, *, hold: bool
) -> Sheet:
    """Find the table in a delimited file. With `hold` its cells are kept in memory."""
    text = decode(path, options, scratch)
    separator = options.separator or _detect_separator(text, format)
    head = _first_records(path, text, separator, options)
    rows = [Row(record.line, list(map(str.strip, record.cells))) for record in head]
    if rows and re.fullmatch(r"sep=.\s*", head[0].lines[0]):
        rows[0] = Row(1, [])
    if (at := _short_header(head, separator)) is not None:
        rows[at] = Row(rows[at].line, ["", *rows[at].cells])
    header = layout.find_header(path, rows, options)
    names = distinct(header.headings)
    body = [row for row in rows if row.line >= header.stop]
    first_line = max((r.line + len(r.lines) for r in head if r.line < header.stop), default=1)

    dialect = Dialect(separator, names, first_line)
    types = direct.evident_types(dialect, body, options)
    unnamed = [name for name, heading in zip(names, header.headings, strict=True) if not heading]
    # Polars splits cells many times faster than the csv module, but only those of a regular file.
    seems_regular = body and not (text.has_lone_returns or separator == " ")

    def read(wanted: direct.Types) -> footnotes.Body:
        loaded = direct.read_direct(text, dialect, wanted, hold) if seems_regular else None
        if loaded is None:
            regular = _make_regular(path, text, separator, header.headings, first_line, scratch)
            schema = dict.fromkeys([*names, _SURPLUS], pl.String()) | {LINE: pl.Int64()}
            scan = pl.scan_csv(
                regular, has_header=False, schema=schema, raise_if_empty=False, glob=False
            )
            loaded, _ = direct.load(scan, hold)
        found = footnotes.trim(path, *loaded, body, options, _unseparated(text, separator))
        cells = _refuse_surplus(path, found.cells, separator, options)
        return found._replace(cells=footnotes.drop_spacers(cells, unnamed))

    found = read(types)
    encoding = text.guess or text.encoding + " with BOM" * text.has_bom
    split = _SEPARATORS.get(separator, f"separator {separator!r}")
    ended = replace(dialect, footer_line=min(found.footer, default=None), mark=types.mark)
    notes = (encoding, split, *header.notes, *found.notes)
    reread = (lambda: read(direct.Types()).cells) if types.floats or types.integers else None
    return Sheet(
        path, format, found.cells, notes, text, ended, reread, header.lines, len(found.footer)
    )


def _detect_separator(text: Text, format: str) -> str:
    with text.utf8.open(encoding="utf-8-sig") as file:
        lines = file.read(_SNIFFED).replace("\0", "").splitlines()
    if lines and (declared := re.fullmatch("sep=([ -~\t])", lines[0])):
        return declared[1]
    lines = lines[:-1][:_SNIFFED_LINES] if len(lines) > 2 else lines
    # In a lone column of numbers, commas belong to the numbers.
    if lines and "," not in lines[0] and not numbers.is_number(lines[0]):
        cells = [line.strip() for line in lines[1:] if line.strip() not in numbers.MISSING]
        if any("," in cell for cell in cells) and all(map(numbers.is_number, cells)):
            return ";"
    if lines and re.fullmatch(r'"[^"]*"(?: "[^"]*")+', lines[0]):
        return " "  # As R's `write.table` saves it.
    # Most files leave nothing to weigh, and the detector is slow to load.
    bare = re.sub('"[^"\n]*"', "", "\n".join(lines)).splitlines()
    counts = {each: {line.count(each) for line in bare} for each in _SEPARATORS}
    if len(steady := [each for each, n in counts.items() if len(n) == 1 and 0 not in n]) == 1:
        return steady[0]
    import clevercsv

    dialect = clevercsv.Detector().detect("\n".join(lines), delimiters=_SEPARATORS)
    return (dialect and dialect.delimiter) or ("\t" if format == "tsv" else ",")


def _short_header(head: list[Record], separator: str) -> int | None:
    """Find a header that has no cell above the row names, as R's `write.table` saves it."""
    at = next((i for i, each in enumerate(head) if not each.lines[0].startswith("#")), len(head))
    if len(records := head[at:]) < 2 or not all(each.lines[0][0] == '"' for each in records):
        return None
    names, *rows = (each.cells for each in records)
    keys = {cells[0] for cells in rows}
    is_wider = all(len(cells) == len(names) + 1 for cells in rows) and any(c[-1] for c in rows)
    # One more cell after a comma may be a number's decimals, unless the rows are plainly counted.
    is_plain = separator != "," or all(map(str.isdigit, keys))
    return (
        at
        if is_wider
        and is_plain
        and len(keys) == len(rows)
        and (len(names) > 1 or all(map(str.isdigit, keys)))
        else None
    )


def _first_records(path: Path, text: Text, separator: str, options: ReadOptions) -> list[Record]:
    skipped = (options.header_lines() or (None, 0))[1]
    head: list[Record] = []
    cells = 0
    for record in islice(read_records(path, lines_of(text), separator), skipped + layout.HEAD_ROWS):
        limits.check_width(path, len(record.cells))
        head.append(record)
        cells += len(record.cells)
        if cells > _HEAD_CELLS and record.line > skipped:
            break
    return head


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
    with regular.open("w", encoding="utf-8", newline="") as target:
        lines = islice(lines_of(text), first_line - 1, None)
        csv.writer(target).writerows(rows(read_records(path, lines, separator, first_line)))
    return regular


def _refuse_surplus(
    path: Path, cells: pl.LazyFrame, separator: str, options: ReadOptions
) -> pl.LazyFrame:
    if _SURPLUS not in cells.collect_schema():
        return cells
    for line in cells.filter(col(_SURPLUS).is_not_null()).head(1).collect()[LINE]:
        raise OutlierError(
            f"{path}, line {line}: there are more cells than column names, when split at "
            f"{separator!r}. Put quotes around a cell that holds it. If the separator or the "
            f"names' line is another, give it with {options.name('separator')} or "
            f"{options.name('header')}"
        )
    return cells.drop(_SURPLUS)


def _unseparated(text: Text, separator: str) -> set[str]:
    """Return the last lines that have no separator: as cells they look like sparse rows."""
    with text.utf8.open("rb") as file:
        file.seek(max(text.utf8.stat().st_size - _SNIFFED, 0))
        lines = file.read().decode(errors="ignore").splitlines()
    return {line.strip().strip('"') for line in lines if separator not in line}
