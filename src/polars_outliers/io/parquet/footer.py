"""A Parquet file's footer: reading it, checking it before anything trusts it, and writing it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from polars_outliers.base.errors import OutlierError
from polars_outliers.io import limits
from polars_outliers.io.buckets import Place
from polars_outliers.io.parquet.structs import (
    Converted,
    FileMetaData,
    MalformedError,
    Repetition,
    Type,
    decode,
    encode,
)

MAGIC = b"PAR1"
ARROW_SCHEMA = b"ARROW:schema"
# Half a million column chunks, which take about 1 GB once they are decoded.
MAX_FOOTER_BYTES = 64 * 2**20
# The end of a file is fetched in one piece, which holds most footers whole.
_TAIL_BYTES = 2**16


class Leaf(NamedTuple):
    """A field at the bottom of the schema. Each row group has one column chunk for it."""

    column: int  # The position of the table's column that it is part of.
    elements: tuple[Any, ...]  # From that column's `SchemaElement` down to its own.

    @property
    def element(self) -> Any:
        return self.elements[-1]

    @property
    def path(self) -> list[bytes]:
        return [element.name for element in self.elements]

    @property
    def is_repeated(self) -> bool:
        return any(element.repetition_type == Repetition.REPEATED for element in self.elements)


@dataclass(frozen=True)
class Footer:
    """A footer that is sound.

    Attributes
    ----------
    meta
        Its `FileMetaData`.
    is_mended
        Whether that differs from the file's, whose total of rows, order of chunks or offset
        of a dictionary was wrong.
    """

    meta: Any
    leaves: list[Leaf]
    is_mended: bool

    @property
    def keys(self) -> dict[bytes, bytes]:
        """The file's own keys and values."""
        return {each.key: each.value or b"" for each in self.meta.key_value_metadata or ()}


def read_footer(path: Place, *, keep_unknown: bool = False) -> Footer:
    """Read and check a file's footer. One that is to be written again must `keep_unknown`."""
    with naming_damage(path):
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - _TAIL_BYTES, 0))
            tail = file.read()
            if tail.endswith(b"PARE"):
                raise _encrypted(path)
            if not tail.endswith(MAGIC):
                raise MalformedError("it doesn't end with PAR1, so it is cut short or not Parquet")
            length = int.from_bytes(tail[-8:-4], "little")
            if (start := size - 8 - length) < len(MAGIC):
                raise MalformedError("its footer claims to be longer than the file")
            if length > MAX_FOOTER_BYTES:
                raise OutlierError(
                    f"{path} has a footer of {length:,} bytes, and the limit is "
                    f"{MAX_FOOTER_BYTES:,}: save it with larger row groups"
                )
            if length + 8 > len(tail):
                file.seek(start)
                tail = file.read()
        try:
            meta = decode(FileMetaData, tail[-8 - length : -8], keep_unknown=keep_unknown)
        except MalformedError as error:
            raise MalformedError(f"its footer is damaged: {error}") from None
        if meta.encryption_algorithm is not None:
            raise _encrypted(path)
        leaves = leaves_of(meta.schema)
        limits.check_width(path, meta.schema[0].num_children or 0)
        is_mended = _check_row_groups(meta, leaves, start)
    # Some writers leave the total at 0. Polars would believe it, and find no rows.
    stated, meta.num_rows = meta.num_rows, sum(group.num_rows for group in meta.row_groups)
    if stated > meta.num_rows:
        raise OutlierError(
            f"{path} can't be read: its footer counts {stated:,} rows, and its row groups hold "
            f"only {meta.num_rows:,}"
        )
    return Footer(meta, leaves, is_mended or stated != meta.num_rows)


@contextmanager
def naming_damage(path: Place) -> Iterator[None]:
    """Say which file is malformed."""
    try:
        yield
    except MalformedError as error:
        raise OutlierError(f"{path} can't be read: {error}") from None


def _encrypted(path: Place) -> OutlierError:
    return OutlierError(f"{path} is encrypted: decrypt it first")


def leaves_of(schema: list[Any]) -> list[Leaf]:
    """Walk the tree of fields, which a footer lists depth first."""
    leaves, elements = [], iter(schema)

    def walk(column: int, above: tuple[Any, ...]) -> None:
        if (element := next(elements, None)) is None:
            raise MalformedError("its schema is damaged: it lacks fields")
        if len(above) >= limits.MAX_DEPTH:
            raise MalformedError(f"its fields are nested more than {limits.MAX_DEPTH} deep")
        if element.num_children:
            for _ in range(element.num_children):
                walk(column, (*above, element))
        elif element.type in range(len(Type)):
            leaves.append(Leaf(column, (*above, element)))
        elif element.type is not None:
            raise MalformedError("its schema is damaged: a field has no known type")

    root = next(elements, None)
    for column in range((root and root.num_children) or 0):
        walk(column, ())
    if root is None or next(elements, None):
        raise MalformedError("its schema is damaged: its fields make no tree")
    return leaves


def _check_row_groups(meta: Any, leaves: list[Leaf], data_bytes: int) -> bool:
    """Check that the chunks suit the schema and the file. Tell whether any had to be mended."""
    paths = [leaf.path for leaf in leaves]
    kinds = [(leaf.element.type, leaf.is_repeated) for leaf in leaves]
    is_mended, total_bytes = False, 0
    for number, group in enumerate(meta.row_groups):
        own = [chunk.meta_data.path_in_schema for chunk in group.columns]
        if own != paths and sorted(own) == sorted(paths):
            chunks = dict(zip(map(tuple, own), group.columns, strict=True))
            group.columns = [chunks[tuple(path)] for path in paths]
            group.sorting_columns, is_mended = None, True
        if len(own) != len(leaves) or group.num_rows < 0:
            raise MalformedError(f"its footer is damaged: row group {number} is unlike its schema")
        for chunk, (type, is_repeated) in zip(group.columns, kinds, strict=True):
            column = chunk.meta_data
            start, size = first_page(column), column.total_compressed_size
            total_bytes += size
            if chunk.file_path:
                raise MalformedError("it only lists other files: name those")
            if column.dictionary_page_offset not in (None, start) and group.num_rows:
                column.dictionary_page_offset, is_mended = None, True
            extras = (
                (column.bloom_filter_offset, column.bloom_filter_length),
                (chunk.column_index_offset, chunk.column_index_length),
                (chunk.offset_index_offset, chunk.offset_index_length),
            )
            if column.type != type:
                fault = "is not of its field's type"
            elif any(
                at and not 0 < at <= at + (length or 0) <= data_bytes for at, length in extras
            ):
                fault = "has an index or a filter outside the file"
            elif column.num_values < group.num_rows or (
                column.num_values > group.num_rows and not is_repeated
            ):
                fault = f"has {column.num_values:,} values for {group.num_rows:,} rows"
            elif group.num_rows and not len(MAGIC) <= start < start + size <= data_bytes:
                fault = "lies outside the file"
            elif total_bytes > data_bytes:
                fault = "overlaps another"
            else:
                continue
            name = b".".join(column.path_in_schema).decode(errors="replace")
            raise MalformedError(f"its footer is damaged: {name!r} in row group {number} {fault}")
    if meta.column_orders and len(meta.column_orders) != len(leaves):
        raise MalformedError("its footer is damaged: its sort orders are unlike its schema")
    return is_mended


def first_page(column: Any) -> int:
    """Give where a chunk starts. Without a dictionary, that page's offset may be absent or 0."""
    dictionary, data = column.dictionary_page_offset, column.data_page_offset
    return int(dictionary if dictionary and len(MAGIC) <= dictionary < data else data)


def footer_bytes(meta: Any) -> bytes:
    """Give all that follows the last page or index of a file."""
    encoded = encode(meta)
    return encoded + len(encoded).to_bytes(4, "little") + MAGIC


def foreign_type(element: Any) -> str | None:
    """Name a field's type, if it is one that Polars lacks."""
    logical = element.logicalType
    if element.converted_type == Converted.INTERVAL:
        return "INTERVAL"
    if (digits := decimal_of(element)) and digits[0] > 38:
        return f"DECIMAL({digits[0]}, {digits[1]})"
    if logical is None:
        return None
    known = vars(logical).keys() - {"unknown"}
    return min(known & {"VARIANT", "GEOMETRY", "GEOGRAPHY"}, default=None) if known else "unknown"


def decimal_of(element: Any) -> tuple[int, int] | None:
    """Give the precision and scale of a field of decimals."""
    if element.logicalType and (decimal := element.logicalType.DECIMAL):
        return decimal.precision, decimal.scale
    if element.converted_type == Converted.DECIMAL:
        return element.precision or 0, element.scale or 0
    return None
