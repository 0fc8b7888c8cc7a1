"""Column chunks: fetching them, decoding and encoding their values, and laying them out in a file.

Values are decoded as they are stored: as plain numbers or bytes, whatever they stand for. So rows
can be dropped from a column of any type, and it stays that type. pyarrow does the work on pages. It
is shown a file of just the chunks at hand, whose schema has lost all that it need not know.
"""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from polars_outliers.io.buckets import Address, Place
from polars_outliers.io.parquet import structs
from polars_outliers.io.parquet.footer import (
    MAGIC,
    Leaf,
    decimal_of,
    first_page,
    footer_bytes,
    foreign_type,
)
from polars_outliers.io.parquet.structs import (
    CODECS,
    Converted,
    Encoding,
    MalformedError,
    Repetition,
    SchemaElement,
    Type,
)

_DICTIONARY = {Encoding.PLAIN_DICTIONARY, Encoding.RLE_DICTIONARY}
_SPECIAL = [each for each in Encoding if each.name.startswith(("DELTA", "BYTE_STREAM"))]
_TEXT = {Converted.UTF8, Converted.ENUM, Converted.JSON}
_DICTIONARY_PAGE = 2
# Ranges this close are read as one, since a call costs more than such a gap does.
_GAP_BYTES = 2**16
_BATCH_BYTES = 2**18  # A quarter of a page. Text takes twice as long in pyarrow's 1,024 rows.
_BLOOM_HEADER_BYTES = 64  # It takes about 16.
_BLOOM_FALSE_POSITIVES, _BLOOM_BITS_PER_VALUE = 0.01, 10  # The one takes the other.


@dataclass
class Chunk:
    """One leaf's values in one row group. Its offsets are those of the file that it came from."""

    entry: Any  # Its `ColumnChunk` in the footer.
    pages: memoryview
    bloom_filter: memoryview | None = None
    column_index: bytes | None = None
    offset_index: Any = None

    @property
    def meta(self) -> Any:
        return self.entry.meta_data


def fetch(source: Place | memoryview, entries: Sequence[Any]) -> list[Chunk]:
    """Read chunks with their indexes and filters, from a file or from one that is in memory."""
    ranges: list[tuple[int, int]] = []
    for entry in entries:
        meta = entry.meta_data
        if meta.bloom_filter_offset and not meta.bloom_filter_length:
            meta.bloom_filter_length = _bloom_filter_length(source, meta.bloom_filter_offset)
        ranges += [
            (first_page(meta), meta.total_compressed_size),
            (meta.bloom_filter_offset, meta.bloom_filter_length),
            (entry.column_index_offset, entry.column_index_length),
            (entry.offset_index_offset, entry.offset_index_length),
        ]
    found = _read(source, [(start, size) for start, size in ranges if start and size])
    chunks = []
    for number, entry in enumerate(entries):
        pages, bloom, bounds, offsets = map(found.get, ranges[4 * number : 4 * number + 4])
        assert pages is not None
        chunks.append(chunk := Chunk(entry, pages, bloom))
        if offsets is not None:
            is_ours = isinstance(source, memoryview)
            index = structs.decode(structs.OffsetIndex, bytes(offsets), keep_unknown=not is_ours)
            start = first_page(entry.meta_data)
            # An index that points elsewhere would mislead the output's readers too.
            if all(start <= page.offset < start + len(pages) for page in index.page_locations):
                chunk.offset_index = index
        if bounds is not None and (chunk.offset_index or offsets is None):
            chunk.column_index = bytes(bounds)
    return chunks


def _bloom_filter_length(source: Place | memoryview, offset: int) -> int:
    """Older writers state it only in the filter's own header."""
    [start] = _read(source, [(offset, _BLOOM_HEADER_BYTES)]).values()
    header = structs.decode(structs.BloomFilterHeader, bytes(start), keep_unknown=True)
    if header.numBytes <= 0:
        raise MalformedError("a bloom filter is damaged")
    return len(structs.encode(header)) + int(header.numBytes)


def _read(
    source: Place | memoryview, ranges: list[tuple[int, int]]
) -> dict[tuple[int, int], memoryview]:
    """Give the bytes at each pair of an offset and a length."""
    if isinstance(source, memoryview):
        return {(start, size): source[start : start + size] for start, size in ranges}
    found = (
        source.read_ranges(ranges) if isinstance(source, Address) else _read_file(source, ranges)
    )
    if [*map(len, found)] != [size for _, size in ranges]:
        raise MalformedError("it ends within a column chunk or a bloom filter")
    return dict(zip(ranges, found, strict=True))


def _read_file(path: Path, ranges: list[tuple[int, int]]) -> list[memoryview]:
    """Read ranges that adjoin, as a row group's chunks do, in one go."""
    runs: list[list[int]] = []  # Each a start and a stop.
    for start, size in sorted(ranges):
        if not runs or start > runs[-1][1] + _GAP_BYTES:
            runs.append([start, start])
        runs[-1][1] = max(runs[-1][1], start + size)
    # Into pyarrow's memory, which it uses again. Python's would be faulted in for each row group.
    with pa.OSFile(bytes(path)) as file:
        contents = {
            file.seek(start): memoryview(file.read_buffer(stop - start)).cast("B")
            for start, stop in runs
        }
    starts = list(contents)
    firsts = (starts[bisect(starts, start) - 1] for start, _ in ranges)
    return [
        contents[first][start - first : start - first + size]
        for first, (start, size) in zip(firsts, ranges, strict=True)
    ]


def decode(chunks: Sequence[Chunk], leaves: Sequence[Leaf], rows: int, coded: Sequence[int]) -> Any:
    """Give a table with the stored values of each chunk. Those `coded` are dictionary arrays."""
    fields = [_stored_fields(leaf, str(number)) for number, leaf in enumerate(leaves)]
    return _decode(chunks, fields, rows, coded)


def decode_typed(chunk: Chunk, leaf: Leaf, rows: int) -> Any:
    """Give the values of a column without nesting, as what they stand for."""
    return _decode([chunk], [[leaf.element]], rows, ())[0]


def _decode(
    chunks: Sequence[Chunk], fields: Sequence[list[Any]], rows: int, coded: Sequence[int]
) -> Any:
    entries, at = [], len(MAGIC)
    for chunk, own in zip(chunks, fields, strict=True):
        meta = chunk.meta
        bare = structs.ColumnMetaData(
            type=own[-1].type,
            encodings=meta.encodings,
            path_in_schema=[field.name for field in own],
            codec=meta.codec,
            num_values=meta.num_values,
            total_uncompressed_size=meta.total_uncompressed_size,
            total_compressed_size=len(chunk.pages),
            data_page_offset=at,
        )
        entries.append(structs.ColumnChunk(file_offset=0, meta_data=bare))
        at += len(chunk.pages)
    root = SchemaElement(name=b"", num_children=len(fields))
    footer = structs.FileMetaData(
        version=1,
        schema=[root, *(field for own in fields for field in own)],
        num_rows=rows,
        row_groups=[structs.RowGroup(columns=entries, total_byte_size=0, num_rows=rows)],
    )
    file = b"".join([MAGIC, *(chunk.pages for chunk in chunks), footer_bytes(footer)])
    reader = pq.ParquetReader()
    reader.open(pa.BufferReader(file), read_dictionary=coded, page_checksum_verification=True)
    table = reader.read_all(use_threads=False)
    if table.num_rows != rows:
        raise MalformedError(f"its pages hold {table.num_rows:,} rows where {rows:,} should be")
    return table


def _stored_fields(leaf: Leaf, name: str) -> list[Any]:
    """Give a leaf as a column by itself, with the same levels of nulls and of repetition."""
    groups = [
        SchemaElement(name=name.encode(), repetition_type=group.repetition_type, num_children=1)
        for group in leaf.elements[:-1]
    ]
    own = leaf.element
    field = SchemaElement(
        name=name.encode(),
        type=own.type,
        type_length=own.type_length,
        repetition_type=own.repetition_type or Repetition.REQUIRED,
    )
    # What stays of the annotation is what decides the order of values, for the statistics.
    logical = own.logicalType or structs.LogicalType()
    if own.type == Type.INT96:
        field.type, field.type_length = Type.FIXED_LEN, 12
    elif own.type == Type.BYTE_ARRAY and (own.converted_type in _TEXT or logical.STRING):
        field.converted_type = Converted.UTF8
    elif logical.FLOAT16:
        field.logicalType = logical
    elif (decimal := decimal_of(own)) and _is_arrow_decimal(own, decimal[0]):
        # pyarrow writes as few bytes as the precision needs, so claim the most that they hold.
        digits = math.floor((8 * own.type_length - 1) * math.log10(2))
        field.converted_type = Converted.DECIMAL
        field.precision, field.scale = digits, min(decimal[1], digits)
    elif (logical.INTEGER and not logical.INTEGER.isSigned) or (
        Converted.UINT_8 <= (own.converted_type or 0) <= Converted.UINT_64
    ):
        field.converted_type = Converted.UINT_32 if own.type == Type.INT32 else Converted.UINT_64
    return [*groups, field]


def _is_arrow_decimal(element: Any, precision: int) -> bool:
    """Tell whether Arrow has a decimal of this width. Edits need one that Polars has too."""
    max_bytes = 32 if precision > 38 else 16
    return bool(element.type == Type.FIXED_LEN and 0 < (element.type_length or 0) <= max_bytes)


def is_all_coded(chunk: Chunk) -> bool:
    """Tell whether a chunk's values all come from its dictionary, as far as the footer says."""
    pages = [p for p in chunk.meta.encoding_stats or () if p.page_type != _DICTIONARY_PAGE]
    has_dictionary = not _DICTIONARY.isdisjoint(chunk.meta.encodings)
    return has_dictionary and all(page.encoding in _DICTIONARY for page in pages)


def encode(table: Any, like: Sequence[Chunk], leaves: Sequence[Leaf], orders: Any) -> list[Chunk]:
    """Make a chunk of each column, with the codec, encoding, statistics and filter of an old one.

    `orders` has each leaf's `ColumnOrder`, or None.
    """
    options: dict[str, Any] = {"compression": {}, "column_encoding": {}, "bloom_filter_options": {}}
    options |= {"use_dictionary": [], "write_statistics": []}
    for field, old, leaf, order in zip(table.schema, like, leaves, orders, strict=True):
        path, type = _path_of(field)
        options["compression"][path] = CODECS[old.meta.codec]
        if is_all_coded(old) or pa.types.is_dictionary(type):
            options["use_dictionary"].append(path)
        elif old.meta.type == leaf.element.type:
            for encoding in (each for each in _SPECIAL if each in old.meta.encodings):
                options["column_encoding"][path] = encoding.name
        if old.meta.statistics and _sorts_alike(leaf.element, type, order):
            options["write_statistics"].append(path)
        if old.bloom_filter and not pa.types.is_boolean(type):
            distinct = max(8 * len(old.bloom_filter) // _BLOOM_BITS_PER_VALUE, 1)
            options["bloom_filter_options"][path] = {"ndv": distinct, "fpp": _BLOOM_FALSE_POSITIVES}
    # As many pages as before let an index skip as much. Batches are the steps that fill a page.
    pages = max(len(old.offset_index.page_locations) if old.offset_index else 0 for old in like)
    row_bytes = max(column.get_total_buffer_size() for column in table.columns) / table.num_rows
    options["max_rows_per_page"] = page_rows = math.ceil(table.num_rows / max(pages, 1))
    options["write_batch_size"] = min(math.ceil(_BATCH_BYTES / max(row_bytes, 1)), page_rows)
    _, chunks = write_chunks(table, write_page_index=bool(pages), **options)
    for new, old, leaf in zip(chunks, like, leaves, strict=True):
        new.meta.type, new.meta.path_in_schema = leaf.element.type, leaf.path
        new.meta.key_value_metadata = old.meta.key_value_metadata
    return chunks


def encode_new(table: Any, like: Chunk) -> list[Chunk]:
    """Make chunks for columns that the source lacks, with the codec of one that it has."""
    codec = CODECS.get(like.meta.codec, "zstd")
    return write_chunks(table, compression=codec, write_page_index=bool(like.offset_index))[1]


def write_chunks(table: Any, **options: Any) -> tuple[list[Any], list[Chunk]]:
    """Have pyarrow write a table as one row group. Give the fields that it chose, and chunks."""
    sink = pa.BufferOutputStream()
    # Every reader knows the first version of data pages, and one file may have both.
    options |= {"data_page_version": "1.0", "store_schema": False}
    with pq.ParquetWriter(sink, table.schema, **options) as writer:
        if table.num_rows:
            writer.write_table(table, row_group_size=table.num_rows)
    file = memoryview(sink.getvalue())
    length = int.from_bytes(file[-8:-4], "little")
    footer = structs.decode(structs.FileMetaData, bytes(file[-8 - length : -8]))
    if len(footer.row_groups) > 1:
        raise MalformedError(f"a row group of {table.num_rows:,} rows is too large to encode")
    entries = [entry for group in footer.row_groups for entry in group.columns]
    return footer.schema[1:], fetch(file, entries)


def _path_of(field: Any) -> tuple[str, Any]:
    """Give the name by which pyarrow's writer knows a column's one leaf, and that leaf's type."""
    path, type = field.name, field.type
    while type.num_fields:
        path += ".list.element" if pa.types.is_list(type) else f".{type.field(0).name}"
        type = type.field(0).type
    return path, type


def _sorts_alike(element: Any, decoded: Any, order: Any) -> bool:
    """Tell whether pyarrow finds the least and greatest values that the file's readers expect."""
    if (order and not order.TYPE_ORDER) or element.type == Type.INT96:
        return False
    if decimal_of(element):
        return bool(pa.types.is_decimal(decoded) or pa.types.is_integer(decoded))
    return foreign_type(element) is None


class FileWriter:
    """Lays out row groups, and mends every offset that points at them or into them."""

    def __init__(self, out: BinaryIO) -> None:
        self._out, self._at = out, 0
        self._groups: list[Any] = []
        # Page indexes wait for the end, where a reader fetches them all at once.
        self._column_indexes: list[tuple[Any, bytes]] = []
        self._offset_indexes: list[tuple[Any, bytes]] = []
        self._append(MAGIC)

    def _append(self, content: bytes | memoryview) -> int:
        self._at += self._out.write(content)
        return self._at - len(content)

    def add(self, group: Any, chunks: Sequence[Chunk]) -> None:
        """Write a row group. Its `RowGroup` and its chunks' entries become this file's."""
        group.file_offset = self._at
        for chunk in chunks:
            entry, meta = chunk.entry, chunk.meta
            start = first_page(meta)
            shift = self._append(chunk.pages) - start
            for name in "dictionary_page_offset", "data_page_offset", "index_page_offset":
                offset = getattr(meta, name) or 0
                setattr(meta, name, offset + shift if offset >= start else None)
            entry.file_offset = 0  # Deprecated, since writers never agreed on its meaning.
            entry.column_index_offset = entry.column_index_length = None
            entry.offset_index_offset = entry.offset_index_length = None
            if chunk.column_index:
                self._column_indexes.append((entry, chunk.column_index))
            if chunk.offset_index:
                for page in chunk.offset_index.page_locations:
                    page.offset += shift
                self._offset_indexes.append((entry, structs.encode(chunk.offset_index)))
        group.total_compressed_size = self._at - group.file_offset
        group.total_byte_size = sum(chunk.meta.total_uncompressed_size for chunk in chunks)
        group.columns = [chunk.entry for chunk in chunks]
        if group.ordinal is not None:
            group.ordinal = len(self._groups) if len(self._groups) < 2**15 else None
        for chunk in chunks:
            bloom = chunk.bloom_filter
            chunk.meta.bloom_filter_offset = self._append(bloom) if bloom else None
            chunk.meta.bloom_filter_length = len(bloom) if bloom else None
        self._groups.append(group)

    def finish(self, meta: Any) -> None:
        """Write the page indexes, and the footer `meta` with the row groups that were added."""
        for entry, index in self._column_indexes:
            entry.column_index_offset, entry.column_index_length = self._append(index), len(index)
        for entry, index in self._offset_indexes:
            entry.offset_index_offset, entry.offset_index_length = self._append(index), len(index)
        rows = sum(group.num_rows for group in self._groups)
        self._append(footer_bytes(meta.replace(row_groups=self._groups, num_rows=rows)))
