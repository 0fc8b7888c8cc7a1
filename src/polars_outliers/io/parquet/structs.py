"""The Thrift structures of Parquet's footer and indexes, by the names in parquet.thrift.

Apache Thrift decodes and encodes them. Its compiled half is far faster than its Python,
but passes over fields that are not declared here. So what is to be written again is first put to a
test: unless it encodes to the bytes that it came from, Python reads it, and keeps those fields.
"""

from enum import IntEnum
from typing import Any, ClassVar

from thrift.protocol.TBase import TFrozenBase
from thrift.protocol.TCompactProtocol import TCompactProtocol, TCompactProtocolAccelerated
from thrift.Thrift import TException, TType
from thrift.transport.TTransport import TMemoryBuffer

# Its two functions are those that Thrift's generated code calls, and None where it isn't built.
_COMPILED = TCompactProtocolAccelerated(None)

# As pyarrow names them. Hadoop's framing of LZ4 is deprecated, and is written as the plain one.
CODECS = {0: "none", 1: "snappy", 2: "gzip", 4: "brotli", 5: "lz4", 6: "zstd", 7: "lz4"}
Type = IntEnum("Type", "BOOLEAN INT32 INT64 INT96 FLOAT DOUBLE BYTE_ARRAY FIXED_LEN", start=0)


class Repetition(IntEnum):
    REQUIRED, OPTIONAL, REPEATED = range(3)


class Encoding(IntEnum):
    PLAIN, PLAIN_DICTIONARY, RLE, BIT_PACKED = 0, 2, 3, 4
    DELTA_BINARY_PACKED, DELTA_LENGTH_BYTE_ARRAY, DELTA_BYTE_ARRAY = 5, 6, 7
    RLE_DICTIONARY, BYTE_STREAM_SPLIT = 8, 9


class Converted(IntEnum):
    """Those annotations that matter here, in the older of their two spellings."""

    UTF8, ENUM, DECIMAL, DATE = 0, 4, 5, 6
    TIME_MILLIS, TIME_MICROS, TIMESTAMP_MILLIS, TIMESTAMP_MICROS = 7, 8, 9, 10
    UINT_8, UINT_16, UINT_32, UINT_64 = 11, 12, 13, 14
    JSON, INTERVAL = 19, 21


class MalformedError(ValueError):
    """Bytes are not the structure that they should be."""


class Struct(TFrozenBase):  # type: ignore[misc]
    """Fields are attributes, and None where they are absent.

    It is "frozen" only so that Thrift passes all fields to the constructor.
    """

    thrift_spec: ClassVar[tuple[Any, ...]]
    required: ClassVar[frozenset[str]]
    unknown: tuple[tuple[int, int, Any], ...] = ()  # Each with its number, type and bytes.
    is_extended = False  # Of an outermost structure: there may be unknown fields within it.

    def __init__(self, **fields: Any) -> None:
        if not fields.keys() >= self.required:
            raise MalformedError(f"a {type(self).__name__} lacks {min(self.required - {*fields})}")
        self.__dict__ = fields

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Struct) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"

    def replace(self, **fields: Any) -> Any:
        """Give a shallow copy with some other fields."""
        return type(self)(**vars(self) | fields)

    @classmethod
    def read(cls, wire: Any) -> "Struct":
        fields: dict[str, Any] = {}
        unknown = []
        wire.readStructBegin()
        while (head := wire.readFieldBegin())[1] != TType.STOP:
            _, kind, number = head
            declared = cls.thrift_spec[number] if 0 < number < len(cls.thrift_spec) else None
            if declared is None:
                unknown.append((number, kind, _read_raw(wire, kind)))
            elif declared[1] == kind:
                fields[declared[2]] = wire.readFieldByTType(kind, declared[3])
            else:  # A writer's own use of a number that the format has since given a meaning.
                wire.skip(kind)
            wire.readFieldEnd()
        wire.readStructEnd()
        return cls(**fields, unknown=tuple(unknown)) if unknown else cls(**fields)

    def write(self, wire: Any) -> None:
        wire.writeStructBegin("")
        for number, kind, name, detail, _ in filter(None, self.thrift_spec):
            if (value := getattr(self, name)) is not None:
                wire.writeFieldBegin(name, kind, number)
                wire.writeFieldByTType(kind, value, detail)
                wire.writeFieldEnd()
        for number, kind, value in self.unknown:
            wire.writeFieldBegin("", kind, number)
            (wire.writeBool if kind == TType.BOOL else wire.trans.write)(value)
            wire.writeFieldEnd()
        wire.writeFieldStop()
        wire.writeStructEnd()


def _read_raw(wire: Any, kind: int) -> Any:
    if kind == TType.BOOL:  # Its value is part of the field's header.
        return wire.readBool()
    buffer = wire.trans.cstringio_buf
    start = buffer.tell()
    wire.skip(kind)
    stop = buffer.tell()
    buffer.seek(start)
    return buffer.read(stop - start)


class _SlowProtocol(TCompactProtocol):  # type: ignore[misc]
    readString = TCompactProtocol.readBinary  # An unknown field need not be UTF-8.


def decode(kind: Any, data: bytes, *, keep_unknown: bool = False) -> Any:
    """Read the structure at the start of some bytes. To be written again, `keep_unknown`."""
    limits = {"string_length_limit": len(data), "container_length_limit": len(data)}
    try:
        try:
            if _COMPILED._fast_decode:
                wire = TCompactProtocol(TMemoryBuffer(data), **limits)
                found = _COMPILED._fast_decode(None, wire, [kind, kind.thrift_spec])
                if not keep_unknown or data.startswith(encode(found)):
                    return found
        except TypeError:
            pass  # Some writers mislabel the items of a list, which only the compiled half minds.
        found = kind.read(_SlowProtocol(TMemoryBuffer(data), **limits))
        found.is_extended = True
        encode(found)  # Numbers that overflow their type show only now.
    except EOFError:
        raise MalformedError("it ends too soon") from None
    except (TException, OverflowError, KeyError) as error:
        raise MalformedError(f"it is not Thrift: {error}") from None
    return found


def encode(struct: Struct) -> bytes:
    """Write a structure, with any unknown fields that it was read with."""
    if _COMPILED._fast_encode and not struct.is_extended:
        return bytes(_COMPILED._fast_encode(struct, [type(struct), struct.thrift_spec]))
    struct.write(TCompactProtocol(memory := TMemoryBuffer()))
    return bytes(memory.getvalue())


def _declare(name: str, required: str = "", /, **fields: Any) -> Any:
    """Make a structure of fields that are numbered from 1. One of None leaves out its number."""

    def described(kind: Any) -> tuple[int, Any]:
        if isinstance(kind, list):
            return TType.LIST, (*described(kind[0]), False)
        if isinstance(kind, type):
            return TType.STRUCT, [kind, kind.thrift_spec]  # type: ignore[attr-defined]
        return kind, "BINARY" if kind == TType.STRING else None

    spec: list[Any] = [None]
    for number, (field, kind) in enumerate(fields.items(), 1):
        wire_type, detail = described(kind)
        spec.append(kind and (number, wire_type, field, detail, None))
    own = {"thrift_spec": tuple(spec), "required": frozenset(required.split())}
    return type(name, (Struct,), dict.fromkeys(fields) | own | {"__module__": __name__})


BOOL, I8, I16, I32, I64 = TType.BOOL, TType.BYTE, TType.I16, TType.I32, TType.I64
BYTES = TType.STRING

Empty = _declare("Empty")
TimeUnit = _declare("TimeUnit", MILLIS=Empty, MICROS=Empty, NANOS=Empty)
TimeType = _declare("TimeType", "isAdjustedToUTC unit", isAdjustedToUTC=BOOL, unit=TimeUnit)
DecimalType = _declare("DecimalType", "scale precision", scale=I32, precision=I32)
IntType = _declare("IntType", "bitWidth isSigned", bitWidth=I8, isSigned=BOOL)
VariantType = _declare("VariantType", specification_version=I8)
GeoType = _declare("GeoType", crs=BYTES, algorithm=I32)
LogicalType = _declare(
    "LogicalType",
    STRING=Empty,
    MAP=Empty,
    LIST=Empty,
    ENUM=Empty,
    DECIMAL=DecimalType,
    DATE=Empty,
    TIME=TimeType,
    TIMESTAMP=TimeType,
    reserved=None,
    INTEGER=IntType,
    UNKNOWN=Empty,
    JSON=Empty,
    BSON=Empty,
    UUID=Empty,
    FLOAT16=Empty,
    VARIANT=VariantType,
    GEOMETRY=GeoType,
    GEOGRAPHY=GeoType,
)
SchemaElement = _declare(
    "SchemaElement",
    "name",
    type=I32,
    type_length=I32,
    repetition_type=I32,
    name=BYTES,
    num_children=I32,
    converted_type=I32,
    scale=I32,
    precision=I32,
    field_id=I32,
    logicalType=LogicalType,
)
KeyValue = _declare("KeyValue", "key", key=BYTES, value=BYTES)
Statistics = _declare(
    "Statistics",
    max=BYTES,
    min=BYTES,
    null_count=I64,
    distinct_count=I64,
    max_value=BYTES,
    min_value=BYTES,
    is_max_value_exact=BOOL,
    is_min_value_exact=BOOL,
    nan_count=I64,
)
PageEncodingStats = _declare(
    "PageEncodingStats", "page_type encoding count", page_type=I32, encoding=I32, count=I32
)
SizeStatistics = _declare(
    "SizeStatistics",
    unencoded_byte_array_data_bytes=I64,
    repetition_level_histogram=[I64],
    definition_level_histogram=[I64],
)
BoundingBox = _declare(
    "BoundingBox", **{axis + end: TType.DOUBLE for axis in "xyzm" for end in ("min", "max")}
)
GeospatialStatistics = _declare("GeospatialStatistics", bbox=BoundingBox, geospatial_types=[I32])
ColumnMetaData = _declare(
    "ColumnMetaData",
    "type encodings path_in_schema codec num_values total_uncompressed_size "
    "total_compressed_size data_page_offset",
    type=I32,
    encodings=[I32],
    path_in_schema=[BYTES],
    codec=I32,
    num_values=I64,
    total_uncompressed_size=I64,
    total_compressed_size=I64,
    key_value_metadata=[KeyValue],
    data_page_offset=I64,
    index_page_offset=I64,
    dictionary_page_offset=I64,
    statistics=Statistics,
    encoding_stats=[PageEncodingStats],
    bloom_filter_offset=I64,
    bloom_filter_length=I32,
    size_statistics=SizeStatistics,
    geospatial_statistics=GeospatialStatistics,
)
ColumnChunk = _declare(
    "ColumnChunk",
    "file_offset meta_data",
    file_path=BYTES,
    file_offset=I64,
    meta_data=ColumnMetaData,
    offset_index_offset=I64,
    offset_index_length=I32,
    column_index_offset=I64,
    column_index_length=I32,
)
SortingColumn = _declare(
    "SortingColumn",
    "column_idx descending nulls_first",
    column_idx=I32,
    descending=BOOL,
    nulls_first=BOOL,
)
RowGroup = _declare(
    "RowGroup",
    "columns total_byte_size num_rows",
    columns=[ColumnChunk],
    total_byte_size=I64,
    num_rows=I64,
    sorting_columns=[SortingColumn],
    file_offset=I64,
    total_compressed_size=I64,
    ordinal=I16,
)
ColumnOrder = _declare("ColumnOrder", TYPE_ORDER=Empty, IEEE_754_TOTAL_ORDER=Empty)
FileMetaData = _declare(
    "FileMetaData",
    "version schema num_rows row_groups",
    version=I32,
    schema=[SchemaElement],
    num_rows=I64,
    row_groups=[RowGroup],
    key_value_metadata=[KeyValue],
    created_by=BYTES,
    column_orders=[ColumnOrder],
    encryption_algorithm=Empty,
)
PageLocation = _declare(
    "PageLocation",
    "offset compressed_page_size first_row_index",
    offset=I64,
    compressed_page_size=I32,
    first_row_index=I64,
)
OffsetIndex = _declare(
    "OffsetIndex",
    "page_locations",
    page_locations=[PageLocation],
    unencoded_byte_array_data_bytes=[I64],
)
OneOf = _declare("OneOf", first=Empty)
BloomFilterHeader = _declare(
    "BloomFilterHeader", "numBytes", numBytes=I32, algorithm=OneOf, hash=OneOf, compression=OneOf
)
