"""Copying text files with some rows edited, and every other byte as it was typed."""

import gzip
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import date
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

from polars_outliers.base.errors import OutlierError
from polars_outliers.files import numbers
from polars_outliers.files.names import fold
from polars_outliers.files.paths import format_of, is_gzipped
from polars_outliers.files.records import quote, read_records, split_as_typed
from polars_outliers.files.sheet import Dialect
from polars_outliers.files.table import Part
from polars_outliers.files.text import Text


class Edit(NamedTuple):
    """New values for the row that starts on a line, or None to drop the row."""

    line: int
    values: dict[str, object] | None


def can_rewrite(parts: Sequence[Part], format: str) -> bool:
    """Tell whether output in this format can be the files' own text, edited."""
    if format == "jsonl":
        return all(part.sheet.format == "jsonl" and not part.partition for part in parts)
    marks = {reading.mark for part in parts for reading in part.readings.values()}
    dialects = {part.sheet.dialect and part.sheet.dialect.separator for part in parts}
    # Files that were read by different conventions would make one that no convention reads.
    return (
        format in ("csv", "tsv")
        and None not in dialects
        and (len(dialects) == 1 or "," not in marks)
    )


def rewrite(
    parts: Sequence[Part], edits: Sequence[Iterable[Edit]], path: Path, named: Path
) -> None:
    """Write the files' rows to `path`, laid out as the first file. `named` is its final name."""
    first = parts[0].sheet
    assert first.text is not None
    try:
        with _writing(path, first.text, is_gzipped(named)) as target:
            if first.dialect is None:
                for part, own in zip(parts, edits, strict=True):
                    _write_lines(target, _ended(_edited(part, own, None), part is not parts[-1]))
            else:
                _write_delimited(parts, edits, target, format_of(named))
    except UnicodeEncodeError as error:
        raise OutlierError(
            f"{named} takes the encoding of {first.path}, {first.text.encoding}, which has no "
            f"{error.object[error.start]!r}: write to a folder, for a file per input"
        ) from None


@contextmanager
def _writing(path: Path, like: Text, gzipped: bool) -> Iterator[TextIO]:
    with ExitStack() as stack:
        file = stack.enter_context(path.open("wb"))
        packed = gzip.GzipFile("", "wb", 6, file, mtime=0) if gzipped else file
        target = stack.enter_context(io.TextIOWrapper(packed, like.encoding, newline=""))
        target.write("\ufeff" * like.has_bom)
        yield target


def _write_lines(target: TextIO, lines: Iterator[str]) -> None:
    # Encoding many lines in one call takes two thirds of the time of `writelines`.
    while joined := "".join(islice(lines, 256)):
        target.write(joined)


def _dialect(part: Part) -> Dialect:
    assert part.sheet.dialect is not None
    return part.sheet.dialect


def _lines(part: Part) -> TextIO:
    assert part.sheet.text is not None
    return part.sheet.text.open()


def _write_delimited(
    parts: Sequence[Part], edits: Sequence[Iterable[Edit]], target: TextIO, format: str | None
) -> None:
    first = _dialect(parts[0])
    separator = first.separator
    if format not in (None, parts[0].sheet.format):
        separator = "\t" if format == "tsv" else ","
    with _lines(parts[0]) as file:
        top = list(islice(file, first.first_line - 1))
    newline = _line_end(top[0] if top else "") or "\n"
    alike = all(
        (_dialect(part).separator, _dialect(part).headings) == (separator, first.headings)
        and not part.partition
        for part in parts
    )
    if alike and len(parts) == 1:
        _write_lines(target, _edited(parts[0], edits[0], None))
    elif alike:
        _write_lines(target, _ended(top, True, newline))
        for part, own in zip(parts, edits, strict=True):
            _write_lines(target, _ended(_edited(part, own, _dialect(part)), True, newline))
    else:
        names = list(dict.fromkeys(n for p in parts for n in [*p.sheet.names, *p.partition]))
        target.write(separator.join(quote(name, separator) for name in names) + newline)
        for part, own in zip(parts, edits, strict=True):
            dialect = _dialect(part)
            lines = _edited(part, own, dialect)
            for record in read_records(part.sheet.path, lines, dialect.separator):
                if any(map(str.strip, record.cells)):
                    cells = dict(zip(dialect.headings, record.cells, strict=False)) | part.partition
                    row = (quote(cells.get(name) or "", separator) for name in names)
                    target.write(separator.join(row) + newline)


def _line_end(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def _ended(lines: Iterable[str], needed: bool, newline: str = "\n") -> Iterator[str]:
    """Give the last line an end, if more is to follow it."""
    line = "\n"
    for line in lines:
        yield line
    if needed and not _line_end(line):
        yield newline


def _edited(part: Part, edits: Iterable[Edit], body: Dialect | None) -> Iterator[str]:
    """Give a file's lines with the edits made: all of them, or those of its `body` alone."""

    def runs() -> Iterator[Iterable[str]]:
        with _lines(part) as file:
            line = body.first_line if body else 1
            lines = islice(
                file, line - 1, body.footer_line - 1 if body and body.footer_line else None
            )
            for edit in edits:
                yield islice(lines, edit.line - line)
                taken = [next(lines)]
                if part.sheet.dialect and '"' in taken[0]:
                    separator = part.sheet.dialect.separator
                    rest = chain(taken, lines)
                    taken = next(read_records(part.sheet.path, rest, separator, edit.line)).lines
                line = edit.line + len(taken)
                if edit.values is not None:
                    record = "".join(taken)
                    change = _change_cells if part.sheet.dialect else _change_object
                    yield [change(part, record.rstrip("\r\n"), edit.values) + _line_end(record)]
            yield lines

    # Untouched lines, which are nearly all, pass through without a step of Python each.
    return chain.from_iterable(runs())


def _change_cells(part: Part, record: str, values: dict[str, object]) -> str:
    dialect = _dialect(part)
    cells = split_as_typed(record, dialect.separator)
    for name, value in values.items():
        position = dialect.headings.index(name)
        old = cells[position].strip()
        new = _spell(part, name, value, old.strip('" '))
        cells[position] = f'"{new}"' if new and old[:1] == '"' else quote(new, dialect.separator)
    changed = dialect.separator.join(cells)
    if changed.strip(dialect.separator + ' "') and (dialect.separator != " " or all(cells)):
        return changed
    # An emptied row would be skipped as blank by the next reader, and its place lost.
    for name, value in values.items():
        if value is None:
            cells[dialect.headings.index(name)] = "NA"
    return dialect.separator.join(cells)


def _spell(part: Part, name: str, value: object, old: str) -> str:
    reading = part.readings.get(name)
    if value is None:
        return ""
    if reading and reading.spelling and isinstance(value, date):
        return reading.spelling.write(value)
    return numbers.respell(value, old, reading.mark if reading else ".")


def _change_object(part: Part, record: str, values: dict[str, object]) -> str:
    """Replace values of a JSON object, leaving the text of its other members alone."""
    decoder = json.JSONDecoder()
    wanted = {fold(name): name for name in values}
    pieces: list[str] = []
    copied = 0
    position = record.index("{") + 1
    while (position := record.find('"', position)) >= 0:
        key, position = decoder.raw_decode(record, position)
        start = record.index(":", position) + 1
        start += len(record[start:]) - len(record[start:].lstrip())
        old, position = decoder.raw_decode(record, start)
        name = key if key in part.sheet.names else wanted.get(fold(key))
        if name in values:
            new = values[name]
            if isinstance(old, str) and new is not None:
                new = _spell(part, name, new, old)
            pieces += record[copied:start], json.dumps(new)
            copied = position
    return "".join([*pieces, record[copied:]])
