"""Copying text files with some rows edited, and every other byte as it was typed."""

import gzip
import io
import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_outliers.base.errors import OutlierError
from polars_outliers.io.buckets import Place
from polars_outliers.io.names import fold
from polars_outliers.io.paths import format_of, is_gzipped
from polars_outliers.io.sheet import LINE, Dialect
from polars_outliers.io.table import Part
from polars_outliers.io.text import numbers
from polars_outliers.io.text.records import Block, Offsets, blocks, lines_of, quote, read_records

# An edit has a line, the position of its column or `_DROP`, and the cell's new text as bytes.
_EDIT = np.dtype([("line", np.intp), ("position", np.intp), ("new", object)])
_Spelled = NDArray[np.void]
_DROP = -1
# Stands for a blanked cell until its whole record is known. No UTF-8 text holds this byte.
_BLANK = b"\xff"
_IS_BARE = np.isin(np.arange(256), list(b"0123456789.,-"))
T = TypeVar("T")


class Edits(NamedTuple):
    """A batch of changes to one file, in any order. A later batch has only later lines."""

    dropped: pl.Series  # The `LINE` of each row to drop.
    replaced: Mapping[str, pl.DataFrame]  # By column: `LINE` and "value", where null blanks a cell.


def can_rewrite(parts: Sequence[Part], format: str) -> bool:
    """Tell whether output in this format can be the files' own text, edited."""
    # Files that were read by different conventions would make one that no convention reads.
    dated = {
        (name, reading.spellings[part.sheet.path])
        for part in parts
        for name, reading in part.readings.items()
        if part.sheet.path in reading.spellings
    }
    if len(dated) > len(dict(dated)):
        return False
    if format == "jsonl":
        sheets = [part.sheet for part in parts if len(parts) > 1]
        if any(one.is_respelled or (one.text and one.text.has_lone_returns) for one in sheets):
            return False
        return all(part.sheet.format == "jsonl" and not part.partition for part in parts)
    marks = {reading.mark for part in parts for reading in part.readings.values()}
    dialects = {part.sheet.dialect and part.sheet.dialect.separator for part in parts}
    return (
        format in ("csv", "tsv")
        and None not in dialects
        and (len(dialects) == 1 or "," not in marks)
    )


def rewrite(
    parts: Sequence[Part], edits: Sequence[Iterable[Edits]], path: Path, named: Place
) -> None:
    """Write the files' rows to `path`, laid out as the first file. `named` is its final name."""
    first = parts[0].sheet
    assert first.text is not None
    encoding = first.text.encoding
    pieces = chain(["\ufeff".encode() * first.text.has_bom], _merged(parts, edits, named))
    if encoding != "utf-8":
        pieces = chain(piece.decode().encode(encoding) for piece in pieces)
    try:
        with (
            path.open("wb") as file,
            gzip.GzipFile("", "wb", 6, file, mtime=0) if is_gzipped(named) else file as target,
        ):
            target.writelines(_ahead(pieces))
    except UnicodeEncodeError as error:
        raise OutlierError(
            f"{named} takes the encoding of {first.path}, {encoding}, which has no "
            f"{error.object[error.start]!r}: write to a folder, for a file per input"
        ) from None


def _ahead(items: Iterator[T]) -> Iterator[T]:
    """Make each item on another thread, while the caller works on the one before."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(list, islice(items, 1))
        while ready := coming.result():
            coming = pool.submit(list, islice(items, 1))
            yield from ready


def _merged(
    parts: Sequence[Part], edits: Sequence[Iterable[Edits]], named: Place
) -> Iterator[bytes]:
    first = parts[0].sheet
    assert first.text is not None
    top = list(islice(lines_of(first.text), first.dialect.first_line - 1 if first.dialect else 0))
    newline = "".join(line[len(line.rstrip("\r\n")) :] for line in top[:1]) or "\n"
    dialects = [part.sheet.dialect for part in parts if part.sheet.dialect]
    separator = dialects[0].separator if dialects else ""
    if format_of(named) not in (None, first.format):
        separator = "\t" if format_of(named) == "tsv" else ","
    alike = all((d.separator, d.headings) == (separator, dialects[0].headings) for d in dialects)
    if not alike or any(part.partition for part in parts):
        names = list(dict.fromkeys(n for p in parts for n in [*p.sheet.names, *p.partition]))
        yield (separator.join(quote(name, separator) for name in names) + newline).encode()
        for part, own in zip(parts, edits, strict=True):
            for piece in _edited(part, own, only_rows=True):
                rows = _rearranged(part, piece, names, separator)
                yield "".join(row + newline for row in rows).encode()
    elif len(parts) == 1:
        yield from _edited(parts[0], edits[0], only_rows=False)
    else:
        bodies = (
            _edited(part, own, only_rows=True) for part, own in zip(parts, edits, strict=True)
        )
        for piece in filter(None, chain(["".join(top).encode()], chain.from_iterable(bodies))):
            yield piece if piece.endswith((b"\n", b"\r")) else piece + newline.encode()


def _rearranged(part: Part, piece: bytes, names: list[str], separator: str) -> Iterator[str]:
    """Give records with other columns, or another separator. Their cells stay as typed."""
    dialect = part.sheet.dialect
    assert dialect is not None
    lines = io.StringIO(piece.decode(), newline="")
    for record in read_records(part.sheet.path, lines, dialect.separator):
        if any(map(str.strip, record.cells)):
            cells = dict(zip(dialect.headings, record.cells, strict=False)) | part.partition
            yield separator.join(quote(cells.get(name) or "", separator) for name in names)


def _edited(part: Part, edits: Iterable[Edits], only_rows: bool) -> Iterator[bytes]:
    """Give a file's text in blocks with the edits made, with or without header and footnotes."""
    return (_spliced(part, *pair, only_rows) for pair in _ahead(_with_edits(part, edits)))


def _with_edits(part: Part, edits: Iterable[Edits]) -> Iterator[tuple[Block, _Spelled]]:
    dialect = part.sheet.dialect
    assert part.sheet.text is not None
    batches = (_spelled(part, batch) for batch in edits)
    waiting = np.empty(0, _EDIT)
    for block in blocks(part.sheet.text, dialect.separator if dialect else None):
        stop = block.line + len(block.starts) - 1
        while not len(waiting) or waiting["line"][-1] < stop:
            if (batch := next(batches, None)) is None:
                break
            waiting = np.concatenate([waiting, batch]) if len(waiting) else batch
        own, waiting = np.split(waiting, [bisect_left(waiting["line"], stop)])
        yield block, own


def _spliced(part: Part, block: Block, edits: _Spelled, only_rows: bool) -> bytes:
    dialect, count = part.sheet.dialect, len(block.starts) - 1
    assert part.sheet.text is not None
    rows = last_rows = edits["line"] - block.line
    if not block.ends_record.all():
        ends = np.flatnonzero(block.ends_record)
        last_rows = ends[ends.searchsorted(rows)]
    starts, stops, new = block.starts[rows], block.starts[last_rows + 1], edits["new"]
    if len(at := np.flatnonzero(edits["position"] != _DROP)):
        if dialect:
            starts[at], stops[at], new[at] = _cells(
                block, dialect, edits[at], starts[at], stops[at]
            )
        else:
            starts[at], new[at] = _objects(block, part, edits[at], starts[at], stops[at])
    first, last = 0, count
    if only_rows and dialect:
        bounds = [dialect.first_line, dialect.footer_line or block.line + count]
        first, last = np.clip(np.array(bounds) - block.line, 0, count)
    pieces: list[bytes | memoryview] = [b""] * (2 * len(edits) + 1)
    pieces[::2] = block.cut(
        np.append(block.starts[first], stops), np.append(starts, block.starts[last])
    )
    pieces[1::2] = new.tolist()
    text = b"".join(pieces)
    if dialect and _BLANK in text:
        return _with_blanks(text, dialect.separator, part.sheet.text.has_lone_returns)
    return text


def _spelled(part: Part, batch: Edits) -> _Spelled:
    """Put edits in the file's order, with each value in its column's spelling."""
    names = part.sheet.dialect.headings if part.sheet.dialect else part.sheet.names
    dropped = batch.dropped.unique()
    tables = [np.array([(0, _DROP, b"")], _EDIT).repeat(len(dropped))]
    tables[0]["line"] = dropped
    for name, changes in batch.replaced.items():
        changes = (
            changes.filter(~changes[LINE].is_in(dropped.implode())) if len(dropped) else changes
        )
        # Caps are mostly a few fences, so each is spelled once.
        values, reading = changes["value"].unique().sort(), part.readings.get(name)
        if reading and reading.spellings:
            new = reading.spellings[part.sheet.path].write(values)
        else:
            new = numbers.spell(values, reading.mark if reading else ".")
        tables.append(table := np.empty(changes.height, _EDIT))
        table["line"], table["position"] = changes[LINE], names.index(name)
        spelled = np.array(new.cast(pl.Binary).fill_null(_BLANK).to_list(), object)
        table["new"] = spelled[values.search_sorted(changes["value"]).to_numpy()]
    edits = np.concatenate(tables)
    return edits[np.argsort(edits["line"] * len(names) + edits["position"].clip(0), kind="stable")]


def _cells(
    block: Block, dialect: Dialect, edits: _Spelled, starts: Offsets, stops: Offsets
) -> tuple[Offsets, Offsets, list[bytes]]:
    """Find the edited cells in the records from `starts` to `stops`, and give their new text."""
    codes = np.frombuffer(block.data, np.uint8)
    separator = dialect.separator.encode()
    records = np.column_stack([starts, stops])[np.diff(starts, prepend=-1) > 0]
    edges = block.find(separator + b"\n" + b"\r" * (b"\r" in block.data), records)
    if separator == b" ":  # A run of spaces separates once, and not at the start of a line.
        follows_gap = np.isin(codes[edges - 1], list(b" \r\n")) | (edges == 0)
        edges = edges[~(follows_gap & (codes[edges] == ord(" ")))]
    if not block.data.endswith(b"\n"):
        edges = np.append(edges, len(codes))
    index = edges.searchsorted(starts) + edits["position"]
    lefts, rights = np.where(edits["position"], edges[index - 1] + 1, starts), edges[index]
    new = edits["new"].tolist()
    # Quotes and symbols stand at a cell's ends, or just after its sign.
    ends = np.concatenate([lefts, np.minimum(lefts + 1, rights - 1), rights - 1])
    if not _IS_BARE[codes[ends]].all() or separator in b"".join(new):
        typed = {
            "old": list(map(bytes, block.cut(lefts, rights))),
            "new": [None if c == _BLANK else c for c in new],
        }
        cell = numbers.with_symbol(pl.col("new"), pl.col("old").str.strip_chars('" '))
        is_quoted = pl.col("old").str.contains('^ *"') | cell.str.contains(
            dialect.separator, literal=True
        )
        cell = pl.when(is_quoted).then('"' + cell + '"').otherwise(cell).cast(pl.Binary)
        cells = pl.DataFrame(typed, dict.fromkeys(typed, pl.Binary)).cast(pl.String)
        new = cells.select(cell.fill_null(_BLANK)).to_series().to_list()
    # A record that keeps a first cell with something in it can't become blank.
    if (
        separator != b" "
        and edits["position"].all()
        and not np.isin(codes[starts], list(separator + b'" \t')).any()
    ):
        new = [b"" if cell == _BLANK else cell for cell in new]
    return lefts, rights, new


def _with_blanks(text: bytes, separator: str, has_lone_returns: bool) -> bytes:
    """Leave blanked cells empty, except where the next reader would then lose a cell or a row."""
    end, blank = r"[\r\n]" if has_lone_returns else r"\n", rf'{re.escape(separator)}" \t'
    emptied = rf"{end}[{blank}]*+\xff[{blank}\xff]*+(?![^\r\n])".encode()
    text = re.sub(emptied, lambda row: row[0].replace(_BLANK, b"NA"), b"\n" + text)[1:]
    return text.replace(_BLANK, b"NA" * (separator == " "))


def _objects(
    block: Block, part: Part, edits: _Spelled, starts: Offsets, stops: Offsets
) -> tuple[Offsets, list[bytes]]:
    """Give each edited line anew, in place of its first edit. Its other edits take no room."""
    changed: dict[int, dict[str, str | None]] = {}
    for line, position, text in edits.tolist():
        changed.setdefault(line, {})[part.sheet.names[position]] = (
            None if text == _BLANK else text.decode()
        )
    is_first = np.diff(edits["line"], prepend=0) > 0
    new = [
        _change_object(part, str(record, "utf-8"), changed.pop(line)).encode()
        if line in changed
        else b""
        for line, record in zip(edits["line"].tolist(), block.cut(starts, stops), strict=True)
    ]
    return np.where(is_first, starts, stops), new


def _change_object(part: Part, record: str, values: dict[str, str | None]) -> str:
    """Replace values of a JSON object, leaving the text of its other members alone."""
    decoder = json.JSONDecoder()
    wanted = {fold(name): name for name in values}
    pieces: list[str] = []
    copied = 0
    position = record.index("{") + 1
    while (position := record.find('"', position)) >= 0:
        key, position = decoder.raw_decode(record, position)
        start = record.index(":", position) + 1
        while record[start].isspace():
            start += 1
        old, position = decoder.raw_decode(record, start)
        name = key if key in part.sheet.names else wanted.get(fold(key))
        if name in values:
            new = values[name]
            if isinstance(old, str) and new and numbers.has_symbol(old):
                new = pl.select(numbers.with_symbol(pl.lit(new), pl.lit(old.strip()))).item()
            new = new.replace(",", ".") if new and not isinstance(old, str) else json.dumps(new)
            pieces += record[copied:start], new
            copied = position
    return "".join([*pieces, record[copied:]])
