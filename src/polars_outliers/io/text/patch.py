"""Copying text files with some rows edited, and every other byte as it was typed."""

import codecs
import gzip
import json
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import groupby
from typing import BinaryIO, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_outliers.base.batches import source_changed
from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.kernel_cache import are_loaded
from polars_outliers.engine.verdicts import ROW
from polars_outliers.io.buckets import Place
from polars_outliers.io.names import fold
from polars_outliers.io.paths import format_of, is_gzipped
from polars_outliers.io.raw import LINE
from polars_outliers.io.segments import VALUE, AllEdits, Edits
from polars_outliers.io.table import Part
from polars_outliers.io.text import numbers
from polars_outliers.io.text.columns import parse_text
from polars_outliers.io.text.decoding import Text, open_bytes
from polars_outliers.io.text.records import (
    Offsets,
    PlainRecords,
    Records,
    TextBlock,
    cut,
    lines_of,
    quote,
)

Words = NDArray[np.bytes_]

# A text of this size repays loading two more kernels, where those that judge are loaded.
KERNEL_BYTES = 2**25
_IS_BARE = np.isin(np.arange(256), list(b"0123456789.,-"))
_NONE = np.empty(0, np.intp)
_MAX_SPELLED = 2**16  # New values whose spelling is remembered, for each column.
_GZIP_LEVEL = 6  # As the gzip program has it.


class TextSegment(NamedTuple):
    """A block of one of the files."""

    file: int
    block: TextBlock

    @property
    def rows(self) -> int:
        """How many rows of data it has."""
        return self.block.rows

    @property
    def size_bytes(self) -> int:
        """How much of its file's text it takes up."""
        return self.block.size_bytes


class Splices(NamedTuple):
    """Ranges of a block's bytes, in order, and the text that takes the place of each."""

    starts: Offsets = _NONE
    stops: Offsets = _NONE
    new: Sequence[bytes] | Words = ()

    def apply(self, data: bytes, use_kernels: bool = False) -> bytes | memoryview:
        if not len(self.new):
            return data
        if use_kernels and isinstance(self.new, np.ndarray):
            from polars_outliers.kernels.text import splice

            sizes, codes = np.strings.str_len(self.new), np.frombuffer(data, np.uint8)
            out = np.empty(len(data) + (sizes + self.starts - self.stops).sum(), np.uint8)
            splice(codes, self.starts, self.stops, self.new[:, None].view(np.uint8), sizes, out)
            return out.data
        kept = cut(data, np.append(0, self.stops), np.append(self.starts, len(data)))
        pieces = [b""] * (2 * len(kept) - 1)
        pieces[::2], pieces[1::2] = kept, self.new
        return b"".join(pieces)


class Patch(NamedTuple):
    """A segment's new text in UTF-8, with the old one and its splices if that won't encode back."""

    file: int
    text: bytes | memoryview
    old: tuple[bytes, Splices] | None = None


def patcher(
    parts: Sequence[Part], named: Place, format: str, edits: AllEdits
) -> "TextPatcher | None":
    """Give a patcher if output in this format can be the files' own text, edited."""
    return TextPatcher(parts, named) if can_copy(parts, format) else None


def can_copy(parts: Sequence[Part], format: str) -> bool:
    """Tell whether the files' cells, as they were typed, make one file of this format."""
    raw_tables = [part.raw for part in parts]
    # Files that were read by different conventions would make one that no convention reads.
    dated = {
        (name, parser.spellings[part.raw.path])
        for part in parts
        for name, parser in part.parsers.items()
        if part.raw.path in parser.spellings
    }
    if format == "jsonl":
        is_odd = any(
            one.is_respelled or (one.text and one.text.ends_at_returns) for one in raw_tables
        )
        fits = all(part.raw.format == "jsonl" and not part.partition for part in parts)
        fits = fits and not (is_odd and len(parts) > 1)
    else:
        decimal_marks = {parser.decimal_mark for part in parts for parser in part.parsers.values()}
        separators = {raw.dialect and raw.dialect.separator for raw in raw_tables}
        fits = format in ("csv", "tsv") and None not in separators
        fits = fits and (len(separators) == 1 or "," not in decimal_marks)
    return fits and len(dated) == len(dict(dated))


class TextPatcher:
    """Writes files of delimited text or JSON Lines as one, laid out as the first."""

    def __init__(self, parts: Sequence[Part], named: Place) -> None:
        self._parts, self._named, first = parts, named, parts[0].raw
        self._texts = [part.raw.text for part in parts if part.raw.text]
        self._spelled: dict[object, dict[object, bytes]] = {}
        size_bytes = sum(text.size_bytes for text in self._texts)
        self._use_kernels = size_bytes >= KERNEL_BYTES and are_loaded()
        dialects = [part.raw.dialect for part in parts if part.raw.dialect]
        self._separator = dialects[0].separator if dialects else ""
        if dialects and format_of(named) not in (None, first.format):
            self._separator = "\t" if format_of(named) == "tsv" else ","
        is_alike = all(
            (each.separator, each.headings) == (self._separator, dialects[0].headings)
            for each in dialects
        )
        # The output's columns, if the cells must be rearranged for it.
        self._names: list[str] = []
        if not is_alike or any(part.partition for part in parts):
            self._names = [*dict.fromkeys(n for p in parts for n in [*p.raw.names, *p.partition])]
        self._newline = "\n"
        if dialects and (self._names or len(parts) > 1):
            line = next(lines_of(self._texts[0]))
            self._newline = line[len(line.rstrip("\r\n")) :] or "\n"

    def segments(self, file: int) -> list[TextSegment]:
        """Give a file's blocks, with those of its header and footnotes."""
        return [TextSegment(file, block) for block in self._parts[file].raw.blocks]

    def patch(self, segment: TextSegment, edits: Edits) -> Patch:
        """Edit a block."""
        file, block = segment
        data, splices = self._texts[file].read(block.start, block.stop), Splices()
        dialect = self._parts[file].raw.dialect
        if dialect and (len(self._parts) > 1 or self._names):
            # Of all headers and footnotes, only the first header stays, if it suits the output.
            is_first = not (file or self._names) and block.start < dialect.body.start
            if block.start not in dialect.body and not is_first:
                splices = Splices(np.array([0]), np.array([len(data)]), [b""])
        if len(edits.dropped):
            records = self._records(segment, data, needs_cells=False)
            at = records.filled[edits.dropped.to_numpy()]
            splices = Splices(records.edges[at], records.edges[at + 1], np.zeros(len(at), "S1"))
        elif any(each.height for each in edits.values.values()):
            splices = self._with_values(self._parts[file], self._records(segment, data), edits)
        new = splices.apply(data, self._use_kernels)
        if self._names:
            return Patch(file, self._rearranged(self._parts[file], bytes(new)))
        old = None if self._texts[file].encodes_back else (data, splices)
        return Patch(file, new, old)

    def write(self, patches: Iterator[Patch], out: BinaryIO) -> None:
        """Write the patches in the first file's encoding."""
        first, is_packed = self._texts[0], is_gzipped(self._named)
        try:
            with (
                gzip.GzipFile("", "wb", _GZIP_LEVEL, out, 0)
                if is_packed
                else nullcontext(out) as file
            ):
                file.writelines(self._encoded(patches))
        except UnicodeEncodeError as error:
            raise OutlierError(
                f"{self._named} takes the encoding of {first.path}, {first.encoding}, which has no "
                f"{error.object[error.start]!r}: write to a folder, for a file per input"
            ) from None

    def _encoded(self, patches: Iterator[Patch]) -> Iterator[bytes | memoryview]:
        first = self._texts[0]
        encode = codecs.getincrementalencoder(first.encoding)().encode
        header = self._separator.join(quote(name, self._separator) for name in self._names)
        yield encode("\ufeff" * first.has_bom + (header and header + self._newline))
        for file, own in groupby(patches, lambda patch: patch.file):
            text, last = self._texts[file], b"\n"
            needs_source = not text.encodes_back and text.encoding == first.encoding
            with open_bytes(text.path) if needs_source else nullcontext() as source:
                for _, new, old in own:
                    last = bytes(new[-1:]) or last
                    if source and old:
                        yield _from_source(source, text, *old)
                    else:
                        yield new if first.encoding == "utf-8" else encode(str(new, "utf-8"))
            if len(self._parts) > 1 and last not in b"\r\n":
                yield encode(self._newline)
        yield encode("", True)

    def _records(self, segment: TextSegment, data: bytes, needs_cells: bool = True) -> Records:
        dialect, text = self._parts[segment.file].raw.dialect, self._texts[segment.file]
        if dialect and segment.block.is_plain and (self._use_kernels or not needs_cells):
            records: Records = PlainRecords(data, dialect.separator)
        else:
            records = Records(data, dialect.separator if dialect else None, text.ends_at_returns)
        if len(records.filled) != segment.rows:
            raise source_changed()
        return records

    def _with_values(self, part: Part, records: Records, edits: Edits) -> Splices:
        dialect = part.raw.dialect
        names = dialect.headings if dialect else part.raw.names
        changed = {name: own for name, own in edits.values.items() if own.height}
        rows = np.concatenate([own[ROW].to_numpy() for own in changed.values()])
        positions = np.repeat([*map(names.index, changed)], [*map(len, changed.values())])
        spelled = [self._spell(part, name, own[VALUE]) for name, own in changed.items()]
        order = np.argsort(rows * len(names) + positions, kind="stable")
        at, positions = records.filled[rows[order]], positions[order]
        new = np.concatenate(spelled)[order]
        if dialect:
            return _cells(records, dialect.separator, at, positions, new)
        return _objects(records, names, at, positions, new.tolist())

    def _spell(self, part: Part, name: str, values: pl.Series) -> Words:
        """Write new values as their column does, and null as nothing."""
        if values.null_count() == len(values):
            return np.zeros(len(values), "S1")
        parser = part.parsers.get(name)
        way = (parser.spellings.get(part.raw.path) or parser.decimal_mark) if parser else "."
        # Caps are mostly a few fences, so each is spelled once.
        known, physical = self._spelled.get((name, way), {}), values.to_physical()
        if physical.dtype in (pl.Int64, pl.Float64) and not physical.has_nulls():
            _, firsts, places = np.unique(
                physical.to_numpy(), return_index=True, return_inverse=True
            )
        else:
            firsts = places = np.arange(len(values))
        keys = physical[firsts].to_list()
        if not known.keys() >= {*keys}:
            values = values[firsts]
            spelled = numbers.spell(values, way) if isinstance(way, str) else way.write(values)
            own = {key: (cell or "").encode() for key, cell in zip(keys, spelled, strict=True)}
            known = self._spelled[name, way] = own | known if len(known) < _MAX_SPELLED else own
        return np.array([known[key] for key in keys]).take(places)

    def _rearranged(self, part: Part, data: bytes) -> bytes:
        """Give records with other columns, or another separator."""
        assert part.raw.dialect is not None
        records = Records(data, part.raw.dialect.separator)
        rows = _as_typed(part, records, records.filled, self._names)
        text = rows.write_csv(
            include_header=False, separator=self._separator, line_terminator=self._newline
        )
        return text.encode()


def typed_rows(part: Part, block: TextBlock, at: pl.Series, names: Sequence[str]) -> pl.DataFrame:
    """Give some rows of a block of delimited text as they were typed, and then their `LINE`."""
    assert part.raw.text is not None
    assert part.raw.dialect is not None
    records = Records(part.raw.text.read(block.start, block.stop), part.raw.dialect.separator)
    chosen = records.filled[at.to_numpy()]
    lines = pl.Series(LINE, block.line + records.lines_above(chosen), pl.Int64)
    return _as_typed(part, records, chosen, names).hstack([lines])


def _as_typed(part: Part, records: Records, at: Offsets, names: Sequence[str]) -> pl.DataFrame:
    """Give the cells of some records. A column that their file lacks is its folder's, or null."""
    raw = part.raw
    if not len(at):
        return pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    assert raw.text is not None
    assert raw.dialect is not None
    rows = parse_text(records.pick(at), raw.text, raw.dialect, raw.names, records.is_regular)
    return rows.select(
        col(name).replace("", None)
        if name in rows
        else pl.lit(part.partition.get(name), pl.String).alias(name)
        for name in names
    )


def _cells(
    records: Records, separator: str, at: Offsets, positions: Offsets, words: Words
) -> Splices:
    """Find the edited cells of some records, and give each new value the old one's trimmings."""
    codes, (starts, stops) = records.codes, records.cells(at, positions)
    is_null = words == b""
    # An empty cell would be lost among spaces, and so would a row that is left blank.
    is_lost = is_null & (separator == " ")
    if is_null.any() and not (positions.all() and records.starts_with_content(records.edges[at])):
        blanked = np.bincount(at, records.count_content(starts, stops) * is_null)[at]
        is_lost |= blanked == records.count_content(records.edges[at], records.edges[at + 1])
    if not is_null.all():
        is_quoted = (
            ~is_null & (codes.take(starts) == ord('"')) & (codes.take(stops - 1) == ord('"'))
        )
        lefts, rights = starts + is_quoted, stops - is_quoted
        # Padding and symbols stand at a cell's ends, or just after its sign.
        ends = np.concatenate([lefts, np.minimum(lefts + 1, rights - 1), rights - 1])
        if _IS_BARE[codes.take(ends)].all() and separator.encode() not in words.tobytes():
            starts, stops = lefts, rights
        else:
            new = _with_trimmings(cut(records.data, starts, stops), words.tolist(), separator)
            for index in np.flatnonzero(is_lost).tolist():
                new[index] = b"NA"
            return Splices(starts, stops, new)
    return Splices(starts, stops, np.where(is_lost, b"NA", words))


def _with_trimmings(old: list[bytes], new: list[bytes], separator: str) -> list[bytes]:
    """Give new values the quotes and the symbols of the cells that they replace."""
    cells = pl.DataFrame({"old": old, "new": new}).cast(pl.String)
    cell = numbers.with_symbol(pl.col("new").replace("", None), pl.col("old").str.strip_chars('" '))
    is_quoted = pl.col("old").str.contains('^ *"') | cell.str.contains(separator, literal=True)
    cell = pl.when(is_quoted).then('"' + cell + '"').otherwise(cell)
    return cells.select(cell.fill_null("").cast(pl.Binary)).to_series().to_list()


def _objects(
    records: Records, names: Sequence[str], at: Offsets, positions: Offsets, new: list[bytes]
) -> Splices:
    """Find the edited members of some JSON objects."""
    changes: dict[int, dict[str, str]] = {}
    for record, position, value in zip(at.tolist(), positions.tolist(), new, strict=True):
        changes.setdefault(record, {})[names[position]] = value.decode()
    found = [
        (start + left, start + right, value)
        for record, values in changes.items()
        for start, stop in [records.edges[record : record + 2].tolist()]
        for left, right, value in _members(records.data[start:stop].decode(), names, values)
    ]
    starts, stops, values = zip(*found, strict=True)
    return Splices(np.array(starts), np.array(stops), values)


def _members(
    record: str, names: Sequence[str], values: dict[str, str]
) -> Iterator[tuple[int, int, bytes]]:
    """Give the range of bytes of some values of a JSON object, and the new text of each."""
    decode = json.JSONDecoder().raw_decode
    wanted = {fold(name): name for name in values}
    position = record.index("{") + 1
    while (position := record.find('"', position)) >= 0:
        key, position = decode(record, position)
        start = record.index(":", position) + 1
        while record[start].isspace():
            start += 1
        old, position = decode(record, start)
        if (name := key if key in names else wanted.get(fold(key))) in values:
            new = values[name] or None
            if isinstance(old, str) and new and numbers.has_symbol(old):
                new = pl.select(numbers.with_symbol(pl.lit(new), pl.lit(old.strip()))).item()
            new = new.replace(",", ".") if new and not isinstance(old, str) else json.dumps(new)
            yield len(record[:start].encode()), len(record[:position].encode()), new.encode()


def _from_source(source: BinaryIO, text: Text, data: bytes, splices: Splices) -> bytes:
    """Make splices in the file's own next bytes, for an encoding that spells a letter two ways."""

    def take(start: int, stop: int) -> bytes:
        piece = data[start:stop].decode()
        typed = source.read(len(piece.encode(text.encoding)))
        decode = codecs.getincrementaldecoder(text.encoding)().decode
        found = decode(typed)
        # The other spelling may be the longer one.
        while len(found) < len(piece) and (more := source.read(1)):
            typed, found = typed + more, found + decode(more)
        if found != piece:
            raise source_changed()
        return typed

    pieces: list[bytes] = []
    done = 0
    for start, stop, new in zip(*splices, strict=True):
        pieces += take(done, start), new.decode().encode(text.encoding)
        take(start, done := stop)
    return b"".join([*pieces, take(done, len(data))])
