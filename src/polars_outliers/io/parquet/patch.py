"""Patching Parquet files: a column chunk that no edit touches is copied, and never decoded."""

import base64
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from polars_outliers.base.errors import OutlierError
from polars_outliers.engine.verdicts import ROW
from polars_outliers.io.arrow.output import OutputSchema, filtered, plan_output, series_of, staying
from polars_outliers.io.arrow.schemas import is_categorical
from polars_outliers.io.buckets import Place
from polars_outliers.io.parquet import chunks, structs
from polars_outliers.io.parquet.chunks import Chunk
from polars_outliers.io.parquet.footer import (
    ARROW_SCHEMA,
    MAGIC,
    Footer,
    Leaf,
    footer_bytes,
    leaves_of,
    naming_damage,
    read_footer,
)
from polars_outliers.io.parquet.structs import Converted, Repetition, Type
from polars_outliers.io.segments import VALUE, AllEdits, Edits
from polars_outliers.io.table import Part

# Chunks are decoded together up to this many values: enough to spread the cost of a call, and few
# enough to stay in the cache.
_MAX_VALUES = 2**19
# Below this, a row group costs more in calls, and in threads waiting for them, than in values.
_FEW_ROWS = 2**15
# Merged, so many files of so few rows would be as many tiny row groups. Where most of their
# columns are encoded anyway, row groups of the usual size are quicker both to write and to read.
_MANY_FILES = 100
# Until 1.2.9 this writer understated the length of a chunk, so a copy would be cut short.
_UNDERSTATES = re.compile(rb"parquet-mr( version (0\.|1\.[01]\.|1\.2\.[0-8]\b).*)?")
_DAY_NS, _JULIAN_1970 = 86_400 * 10**9, 2_440_588
_UNIT_NS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_UNIT_NS |= {"MILLIS": 10**6, "MICROS": 10**3, "NANOS": 1}


class RowGroup(NamedTuple):
    """A segment of a Parquet file."""

    file: int
    entry: Any  # Its `RowGroup` in the footer.
    first_row: int
    rows: int


Patch = tuple[Any, list[Chunk]] | None  # A row group's entry and its chunks, unless it is gone.


def patcher(
    parts: Sequence[Part], named: Place, format: str, edits: AllEdits
) -> "ParquetPatcher | None":
    """Give what writes these files as one Parquet file, unless their schemas differ."""
    if format != "parquet" or (output := plan_output(parts, format, edits)) is None:
        return None
    footer = read_footer(output.raw_tables[0].path, keep_unknown=True)
    if _UNDERSTATES.fullmatch(footer.meta.created_by or b""):
        return None
    is_mostly_encoded = edits.drops_rows or 2 * len(edits.new_values) > len(footer.leaves)
    if is_mostly_encoded and _is_better_regrouped(output, footer):
        return None
    made = ParquetPatcher(output, footer)
    return made if made.can_edit(list(edits.new_values)) else None


def _is_better_regrouped(output: OutputSchema, footer: Footer) -> bool:
    """Tell whether these are many small files, of which a conversion would lose nothing."""
    rows = sum(raw.height or 0 for raw in output.raw_tables)
    if len(output.raw_tables) < _MANY_FILES or rows > _FEW_ROWS * len(output.raw_tables):
        return False
    return not output.raw_tables[0].faults and not any(
        group.sorting_columns or any(entry.meta_data.bloom_filter_offset for entry in group.columns)
        for group in footer.meta.row_groups
    )


class ParquetPatcher:
    """The `Patcher` of Parquet files. The output's footer is the first file's, mended."""

    def __init__(self, output: OutputSchema, footer: Footer) -> None:
        self._output, self._footer = output, footer
        self._is_extended = False
        raw = output.raw_tables[0]
        self._names = [raw.names[leaf.column] for leaf in footer.leaves]
        self._positions = {name: at for at, name in enumerate(self._names)}
        self._schema = self._mended_schema()
        self._leaves = leaves_of(self._schema) if self._is_changed else footer.leaves
        self._orders = list(footer.meta.column_orders or [None] * len(footer.leaves))
        by_type = structs.ColumnOrder(TYPE_ORDER=structs.Empty())
        self._orders += [by_type] * len(output.added)
        for name in output.widened:
            self._orders[self._positions[name]] = by_type

    @property
    def _is_changed(self) -> bool:
        return bool(self._output.widened or self._output.made_nullable or self._output.added)

    def can_edit(self, names: list[str]) -> bool:
        """Tell whether these columns are plain ones, whose stored values can be worked out."""
        leaves = {name: self._footer.leaves[self._positions[name]] for name in names}
        if any(leaves[name].element.type == Type.INT96 for name in self._output.widened):
            return False
        return all(len(leaf.elements) == 1 and not leaf.is_repeated for leaf in leaves.values())

    def _mended_schema(self) -> list[Any]:
        output = self._output
        root, *elements = self._footer.meta.schema
        new: dict[int, Any] = {}
        for name in {*output.widened, *output.made_nullable}:
            leaf = self._footer.leaves[self._positions[name]]
            if name in output.widened:
                [new[id(leaf.element)]] = _elements_of([output.arrow.field(leaf.column)])
            else:
                new[id(leaf.element)] = leaf.element.replace(repetition_type=Repetition.OPTIONAL)
        elements = [new.get(id(element), element) for element in elements]
        if not output.added:
            return [root, *elements]
        added = _elements_of(list(output.arrow)[-len(output.added) :])
        return [root.replace(num_children=root.num_children + len(added)), *elements, *added]

    def segments(self, file: int) -> Iterator[RowGroup]:
        path, first_row = self._output.raw_tables[file].path, 0
        meta = (read_footer(path, keep_unknown=True) if file else self._footer).meta
        if meta.is_extended:
            self._is_extended = True
            _check_unknown_fields(path, meta)
        for group in meta.row_groups:
            yield RowGroup(file, group, first_row, group.num_rows)
            first_row += group.num_rows

    def patch(self, segment: RowGroup, edits: Edits) -> Patch:
        output, rows = self._output, segment.rows - len(edits.dropped)
        if not rows:
            return None
        path = output.raw_tables[segment.file].path
        with naming_damage(path):
            found = chunks.fetch(path, segment.entry.columns)
        edited = {self._positions[name] for name, new in edits.values.items() if new.height}
        stays = staying(segment.rows, edits.dropped) if rows < segment.rows else None
        retyped = [self._positions[name] for name in {*output.widened, *output.made_nullable}]
        touched = sorted({*edited, *retyped}) if stays is None else range(len(found))
        step = max(_MAX_VALUES // segment.rows, 1)
        for start in range(0, len(touched), step):
            some = touched[start : start + step]
            with self._naming(segment, some):
                table = self._edited(found, some, segment.rows, edits, stays)
                old, leaves = [found[at] for at in some], [self._leaves[at] for at in some]
                new = chunks.encode(table, old, leaves, [self._orders[at] for at in some])
            for at, chunk in zip(some, new, strict=True):
                found[at] = chunk
        if output.added:
            columns = output.added_values(segment.file, segment.first_row, segment.rows)
            columns = columns if stays is None else [filtered(each, stays) for each in columns]
            table = pa.Table.from_arrays(columns, list(output.added))
            found += chunks.encode_new(table, found[0])
        # Rows stay in order by the columns ahead of the first one whose values change.
        order = takewhile(
            lambda by: by.column_idx not in edited, segment.entry.sorting_columns or ()
        )
        return segment.entry.replace(num_rows=rows, sorting_columns=list(order) or None), found

    @contextmanager
    def _naming(self, segment: RowGroup, some: Sequence[int]) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, structs.MalformedError) as error:
            names = ", ".join(map(repr, dict.fromkeys(self._names[at] for at in some)))
            raise OutlierError(
                f"{self._output.raw_tables[segment.file].path} can't be read, in {names} from row "
                f"{segment.first_row:,}: {str(error).splitlines()[0]}"
            ) from None

    def _edited(
        self, found: list[Chunk], some: Sequence[int], rows: int, edits: Edits, stays: Any
    ) -> Any:
        """Decode the chunks at some positions, and give their values as they are to be stored."""
        output, leaves = self._output, self._footer.leaves
        raw = output.raw_tables[0]
        # Text is far quicker as codes. pandas' categories are part of their type, so all stay.
        categories = {at for at in some if is_categorical(raw.arrow.field(leaves[at].column))}
        coded = [
            number
            for number, at in enumerate(some)
            if leaves[at].element.type == Type.BYTE_ARRAY
            and len(leaves[at].elements) == 1
            and self._names[at] not in edits.values
            and self._names[at] not in output.widened
            and (at in categories or (rows >= _FEW_ROWS and chunks.is_all_coded(found[at])))
        ]
        table = chunks.decode([found[at] for at in some], [leaves[at] for at in some], rows, coded)
        for number, at in enumerate(some):
            name, field, values = self._names[at], table.field(number), table[number]
            new = edits.values.get(name)
            if name in output.widened:
                typed = chunks.decode_typed(found[at], leaves[at], rows)
                wide = pl.Series(typed.cast(raw.fields[name].type)).cast(output.widened[name])
                values = (wide if new is None else wide.scatter(new[ROW], new[VALUE])).to_arrow()
            elif new is not None and new.height:
                own = _cast(new[VALUE], raw.schema[name])
                stored = _as_stored(own, leaves[at], raw.fields[name].type, field.type)
                values = _scattered(values, new[ROW], stored)
            elif name not in output.made_nullable:
                continue
            is_optional = self._leaves[at].element.repetition_type == Repetition.OPTIONAL
            table = table.set_column(number, pa.field(field.name, values.type, is_optional), values)
        if stays is None:
            return table
        if rows < _FEW_ROWS:
            return table.filter(stays.to_arrow())
        pruned = {number for number in coded if some[number] not in categories}
        columns = [
            (_filtered_codes if number in pruned else filtered)(values, stays)
            for number, values in enumerate(table.columns)
        ]
        fields = (old.with_type(new.type) for old, new in zip(table.schema, columns, strict=True))
        return pa.Table.from_arrays(columns, schema=pa.schema(fields))

    def write(self, patches: Iterator[Patch], out: BinaryIO) -> None:
        writer = chunks.FileWriter(out)
        for group, found in filter(None, patches):
            writer.add(group, found)
        meta = self._footer.meta.replace(schema=self._schema, is_extended=self._is_extended)
        if meta.column_orders:
            meta.column_orders = self._orders
        if not self._output.arrow.equals(self._output.raw_tables[0].arrow, check_metadata=True):
            keys = self._mended_keys().items()
            meta.key_value_metadata = [structs.KeyValue(key=k, value=v) for k, v in keys] or None
        writer.finish(meta)

    def _mended_keys(self) -> dict[bytes, bytes]:
        """Give the output's metadata, with any copy of the Arrow schema brought up to date."""
        output = self._output
        keys = dict(output.arrow.metadata or {})
        if copy := self._footer.keys.get(ARROW_SCHEMA):
            # It can say more than the schema that pyarrow makes of it, such as whole seconds.
            fields = list(output.arrow)
            own = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(copy)))
            for at, (field, name) in enumerate(zip(own, output.raw_tables[0].fields, strict=False)):
                if name not in output.widened and field.name == fields[at].name:
                    fields[at] = field.with_nullable(fields[at].nullable)
            keys[ARROW_SCHEMA] = base64.b64encode(pa.schema(fields, keys).serialize())
        return keys


def _check_unknown_fields(path: Place, meta: Any) -> None:
    """Damage can pass for a field that we don't know, so ask a reader that knows more of them."""
    try:
        pq.read_metadata(pa.BufferReader(MAGIC + footer_bytes(meta)))
    except (pa.ArrowException, OSError) as error:
        cause = str(error).splitlines()[0]
        raise OutlierError(f"{path} can't be read: its footer is damaged: {cause}") from None


def _elements_of(fields: list[Any]) -> list[Any]:
    """Give the `SchemaElement` by which pyarrow stores each field."""
    return chunks.write_chunks(pa.Table.from_batches([], pa.schema(fields)))[0]


def _as_stored(values: pl.Series, leaf: Leaf, own: Any, decoded: Any) -> pl.Series:
    """Turn values of a column whose Arrow type is `own` into what its chunks are `decoded` to."""
    element, dtype = leaf.element, values.dtype
    if pa.types.is_decimal(decoded) or dtype.is_integer() or dtype.is_float():
        return values
    if isinstance(dtype, pl.Decimal) and not pa.types.is_integer(decoded):
        digits = values.to_physical()
        spelled = (one if one is None else _big_endian(one, element) for one in digits)
        return pl.Series(spelled, dtype=pl.Binary)
    if not dtype.is_temporal():
        return values.to_physical()
    ticks = values.to_physical().cast(pl.Int64)
    tick_ns = _DAY_NS if dtype == pl.Date else _UNIT_NS[getattr(dtype, "time_unit", "ns")]
    if element.type == Type.INT96:
        return pl.Series((t if t is None else _int96(t * tick_ns) for t in ticks), dtype=pl.Binary)
    stored_ns = _stored_tick_ns(element, own)
    return (
        ticks // (stored_ns // tick_ns) if stored_ns > tick_ns else ticks * (tick_ns // stored_ns)
    )


def _stored_tick_ns(element: Any, own: Any) -> int:
    logical = element.logicalType or structs.LogicalType()
    if time := logical.TIME or logical.TIMESTAMP:
        return _UNIT_NS[next(iter(vars(time.unit)))]
    if logical.DATE or element.converted_type == Converted.DATE:
        return _DAY_NS
    if element.converted_type in range(Converted.TIME_MILLIS, Converted.TIMESTAMP_MICROS + 1):
        return _UNIT_NS[Converted(element.converted_type).name.partition("_")[2]]
    return _UNIT_NS[own.unit]  # A duration is a plain number, with its unit in the Arrow schema.


def _int96(nanoseconds: int) -> bytes:
    days, rest = divmod(nanoseconds, _DAY_NS)
    return rest.to_bytes(8, "little") + (days + _JULIAN_1970).to_bytes(4, "little", signed=True)


def _big_endian(number: int, element: Any) -> bytes:
    is_fixed = element.type == Type.FIXED_LEN
    size = element.type_length if is_fixed else number.bit_length() // 8 + 1
    return number.to_bytes(size, "big", signed=True)


def _scattered(old: Any, rows: pl.Series, new: pl.Series) -> Any:
    values = series_of(old)
    edited = values.scatter(rows, _cast(new, values.dtype)).to_arrow()
    return edited if edited.type == old.type else edited.cast(old.type)


def _cast(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Spare small files the query that Polars runs even for a cast to the same type."""
    return values if values.dtype == dtype else values.cast(dtype)


def _filtered_codes(column: Any, stays: pl.Series) -> Any:
    """Keep some rows of a dictionary array, and only those of its values that they have."""
    kept, first_row = [], 0
    for part in column.chunks:
        codes = series_of(part.indices).filter(stays[first_row : first_row + len(part)])
        first_row += len(part)
        is_used = np.zeros(len(part.dictionary), bool)
        is_used[(codes.drop_nulls() if codes.has_nulls() else codes).to_numpy()] = True
        values = series_of(part.dictionary.view(pa.binary()))
        if not is_used.all():
            codes = pl.Series(is_used.cumsum(dtype=np.int32) - 1).gather(codes)
            values = values.filter(pl.Series(is_used))
        kept.append(pa.DictionaryArray.from_arrays(codes.to_arrow(), values.to_arrow(), safe=False))
    return pa.chunked_array(kept)
