"""CSV and TSV files: their separator, and where their rows lie. No column is parsed here."""

import re
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import islice, takewhile
from pathlib import Path

import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.io import limits
from polars_outliers.io.names import distinct
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.raw import Dialect, Progress, RawTable
from polars_outliers.io.text import footnotes, layout, numbers
from polars_outliers.io.text.columns import DelimitedColumns, scan_columns
from polars_outliers.io.text.decoding import Text, read_text
from polars_outliers.io.text.layout import Row
from polars_outliers.io.text.records import (
    Record,
    Records,
    TextBlock,
    lines_of,
    read_records,
    scan,
    split_lines,
    threads_for,
)

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "pipes"}
_SNIFFED_BYTES = 2**15
_SCORED_ROWS = 20
# The weight of a separator that splits the first line too. At 4/3, the comma of a title would
# outweigh the semicolon of a table with decimal commas.
_FIRST_LINE = 1.25
_QUOTED_CELL = re.compile(r'(?<![^,;\t|\r\n ])"[^"]*+(?:""[^"]*+)*+"')
_UNSPLIT = re.compile(r"[\t|;]|,(?! )")  # A comma before a space is prose.
_HEAD_CELLS = 200_000  # Fewer first rows are looked at in a very wide table.


def read_delimited(
    path: Path, format: str, options: ReadOptions, scratch: Path, progress: Progress
) -> RawTable:
    """Find the table in a delimited file, from its first and last rows and one pass over it."""
    return read_text(path, options, scratch, partial(_find_table, format, options, progress))


def _find_table(format: str, options: ReadOptions, progress: Progress, text: Text) -> RawTable:
    path, separator = text.path, options.separator or _detect_separator(text, format)
    head = _first_records(text, separator, options)
    rows = list(map(_as_row, head))
    if rows and re.fullmatch(r"sep=.\s*", head[0].lines[0]):
        rows[0] = Row(1, [])
    if (at := _short_header(head, separator)) is not None:
        rows[at] = Row(rows[at].line, ["", *rows[at].cells])
    header = layout.find_header(path, rows, options)
    top = [line for record in head if record.line < header.stop for line in record.lines]
    start = text.start + len("".join(top).encode())

    width = len(header.headings)
    named = width - len(list(takewhile(lambda name: not name, reversed(header.headings))))
    blocks, too_long = scan(text, start, len(top) + 1, separator, width, named or width, progress)
    body = [row for row in rows if row.line >= header.stop]
    is_short = sum(block.rows for block in blocks) <= sum(any(row.cells) for row in body)
    tail = body if is_short else _last_rows(text, blocks, separator, options)
    notes = footnotes.find_footnotes(path, body, tail, options)
    if too_long and not (notes and too_long >= notes[0].line):
        raise OutlierError(
            f"{path}, line {too_long}: there are more cells than column names, when split at "
            f"{separator!r}. Put quotes around a cell that holds it. If the separator or the "
            f"names' line is another, give it with {options.name('separator')} or "
            f"{options.name('header')}"
        )
    if notes:
        blocks = _above(notes[0].line, text, blocks, separator)
    stop = blocks[-1].stop if blocks else start

    dialect = Dialect(separator, distinct(header.headings), range(start, stop))
    columns = DelimitedColumns(
        text, dialect, [block for block in blocks if block.rows], dialect.headings
    )
    pairs = zip(dialect.headings, header.headings, strict=True)
    columns = _without_empty(columns, [name for name, heading in pairs if not heading])
    ends = TextBlock(text.start, start, 1), TextBlock(stop, text.size_bytes, 0)
    remarks = (
        text.guess or text.encoding + " with BOM" * text.has_bom,
        _SEPARATORS.get(separator, f"separator {separator!r}"),
        *header.notes,
        *footnotes.footnote_remarks(tail, notes, options),
    )
    return RawTable(
        path,
        format,
        scan_columns([columns], {}),
        remarks,
        text,
        dialect,
        [block for block in (ends[0], *blocks, ends[1]) if block.size_bytes],
        header.lines,
        len(notes),
        height=sum(block.rows for block in blocks),
    )


def _as_row(record: Record) -> Row:
    return Row(record.line, list(map(str.strip, record.cells)))


def _last_rows(
    text: Text, blocks: list[TextBlock], separator: str, options: ReadOptions
) -> list[Row]:
    """Give enough of the last rows to hold the footnotes, with the blank ones between them."""
    wanted = footnotes.TAIL_ROWS + (options.footer or 0)
    tail: list[Row] = []
    for block in reversed(blocks):
        if wanted > 0 and block.rows:
            records = Records(text.read(block.start, block.stop), separator)
            first = int(records.filled[-wanted]) if wanted <= block.rows else 0
            stop = records.edges[-1 if tail else records.filled[-1] + 1]
            lines = split_lines(records.data[records.edges[first] : stop])
            line = block.line + int(records.lines_above(first))
            tail[:0] = map(_as_row, read_records(text, lines, separator, line))
            wanted -= block.rows
    return tail


def _above(line: int, text: Text, blocks: list[TextBlock], separator: str) -> list[TextBlock]:
    """Cut blocks off at a line on which a record starts."""
    *whole, last = (block for block in blocks if block.line <= line)
    records = Records(text.read(last.start, last.stop), separator)
    rows = int(records.lines_above(records.filled).searchsorted(line - last.line))
    stop = last.start + int(records.edges[records.filled[rows]])
    return [*whole, last._replace(stop=stop, rows=rows)]


def _without_empty(columns: DelimitedColumns, unnamed: list[str]) -> DelimitedColumns:
    """Drop the columns that have neither a name nor a value, as a trailing separator leaves."""
    empty = set(unnamed)
    blocks = columns.blocks if unnamed else ()
    for rows in threads_for(blocks).map(partial(columns.read, names=unnamed), blocks):
        used = rows.select((pl.all().str.strip_chars() != "").any()).row(0, named=True)
        if not (empty := {name for name in empty if not used[name]}):
            break
    return replace(columns, names=[name for name in columns.names if name not in empty])


def _detect_separator(text: Text, format: str) -> str:
    start = text.read(text.start, text.start + _SNIFFED_BYTES).decode(errors="ignore")
    if declared := re.match(r"sep=([ -~\t])[\r\n]", start):
        return declared[1]
    if re.match(r'"[^"\r\n]*"(?: "[^"\r\n]*")+[\r\n]', start):
        return " "  # As R's `write.table` saves it.
    lines = re.split("[\r\n]+", _QUOTED_CELL.sub('""', start).strip("\r\n"))
    lines = lines[:-1] if text.size_bytes > _SNIFFED_BYTES and len(lines) > 2 else lines
    # In a lone column of numbers, commas belong to the numbers.
    if "," not in lines[0] and not numbers.is_number(lines[0]):
        cells = (line.strip() for line in lines[1:] if line.strip() not in numbers.MISSING)
        if any("," in line for line in lines) and all(map(numbers.is_number, cells)):
            return ";"
    usual = "\t" if format == "tsv" else ","
    found = [each for each in dict.fromkeys([usual, *_SEPARATORS]) if any(each in n for n in lines)]
    if found in ([], [usual]):
        return usual
    fits = {each: _separator_rank(each, lines) for each in found}
    best = max(fits, key=fits.__getitem__)
    return best if fits[best] > (False, len(lines)) else usual


def _separator_rank(separator: str, lines: list[str]) -> tuple[bool, float]:
    """Rank a separator: by whether it yields numbers, then by its rows of one width.

    A row counts up to twice if its cells come out clean, much as in CleverCSV (van den Burg,
    Nazábal and Sutton, 2019).
    """
    rows = [line.split(separator) for line in lines if separator in line]
    [(width, count)] = Counter(map(len, rows)).most_common(1)
    alike = [row for row in rows if len(row) == width][-_SCORED_ROWS:]
    cells = [cell.strip() for row in alike for cell in row]
    clean = sum(not _UNSPLIT.search(cell) or numbers.is_number(cell) for cell in cells)
    weight = _FIRST_LINE if lines[0].count(separator) + 1 == width else 1
    has_numbers = sum(map(numbers.is_number, cells)) > len(alike) // 2 and count > 1
    return has_numbers, count * (1 + clean / len(cells)) * weight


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


def _first_records(text: Text, separator: str, options: ReadOptions) -> list[Record]:
    skipped = (options.header_lines() or (None, 0))[1]
    head: list[Record] = []
    cells = 0
    for record in islice(read_records(text, lines_of(text), separator), skipped + layout.HEAD_ROWS):
        limits.check_width(text.path, len(record.cells))
        head.append(record)
        cells += len(record.cells)
        if cells > _HEAD_CELLS and record.line > skipped:
            break
    return head
