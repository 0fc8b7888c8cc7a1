"""Reading Arrow files, and noting what an Arrow schema says that Polars leaves out."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import polars as pl

from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.streams import scan_batches
from polars_outliers.io.buckets import Place
from polars_outliers.io.raw import RawTable

# A zone such as +05:30, as pyarrow spells it. Polars knows offsets of whole hours only.
_ODD_OFFSET = re.compile(r"tz=[+-]\d\d:?(?!00)\d\d")
# Types that Polars lacks, and has nothing like.
_FOREIGN = re.compile(r"\b(month_\w*interval|day_time_interval|\w+_union<|run_end_encoded<)")
# Metadata that isn't the JSON that its key promises is carried over, and not acted on.
MALFORMED = (json.JSONDecodeError, UnicodeError, KeyError, TypeError, AttributeError)

# Gives some of a file's columns, by name, as pyarrow's record batches.
ArrowBatches = Callable[[list[str]], Iterator[Any]]


@dataclass(frozen=True, kw_only=True)
class TypedTable(RawTable):
    """A file that pyarrow knows the schema of."""

    arrow: Any  # With the file's metadata.
    schema: pl.Schema  # As Polars reads it.
    batches: ArrowBatches
    layout: object  # Files that have the same store their columns alike.
    codec: str | None = None  # Of a Parquet file's first column chunk.
    is_direct: bool = False  # `cells` is a bare scan of Parquet, which others like it can share.
    is_stream: bool = False
    is_int96: bool = False  # Every time is stored as Spark, Hive and Impala do it.
    is_time_utc: bool = False  # Times of day count from midnight in UTC.
    # A pandas index such as 100, 101, ... is stored as its ends. With a name it is a column here.
    index: dict[str, Any] | None = None

    @cached_property
    def names(self) -> list[str]:
        """The file's own columns."""
        return self.schema.names()

    @cached_property
    def fields(self) -> dict[str, Any]:
        """Each stored column's Arrow field, under the name that the table gives the column."""
        return dict(zip(self.names, self.arrow, strict=False))

    def renamed(self, names: dict[str, str]) -> "TypedTable":
        """Spell some columns otherwise."""
        cells = self.cells.rename(names)
        faults = {names.get(name, name): fault for name, fault in self.faults.items()}
        schema = cells.collect_schema()
        return replace(self, cells=cells, schema=schema, is_direct=False, faults=faults)

    def with_index(self) -> "TypedTable":
        """Add the column that pandas' metadata describes, if there is one."""
        stored = tuple(self.arrow.names)
        if not (index := _named_range((self.arrow.metadata or {}).get(b"pandas"), stored)):
            return self
        labels = col(index["name"]).cast(pl.Int64) * index["step"] + index["start"]
        cells = self.cells.with_row_index(index["name"]).select(*map(col, stored), labels)
        schema = pl.Schema({**self.schema, index["name"]: pl.Int64()})
        return replace(self, cells=cells, schema=schema, is_direct=False, index=index)


def read_arrow(path: Path) -> RawTable:
    """Open an Arrow file or stream."""
    import pyarrow as pa

    direct = pl.scan_ipc(polars_path(path), glob=False, hive_partitioning=False)
    try:
        reader = open_arrow(path)
    except pa.ArrowException:
        # Polars has types that pyarrow lacks, and will say so if the file is damaged.
        return RawTable(path, "ipc", direct)
    arrow, is_stream = reader.schema, isinstance(reader, pa.ipc.RecordBatchStreamReader)
    batches = partial(_batches, path.absolute())
    cells = through_pyarrow(path, arrow, batches) if is_stream or is_odd(arrow) else direct
    return TypedTable(
        path,
        "ipc",
        cells,
        faults={f.name: undecodable(path, f.name, f.type) for f in arrow if _is_foreign(f.type)},
        arrow=arrow,
        schema=cells.collect_schema(),
        batches=batches,
        layout=arrow.remove_metadata().serialize().to_pybytes(),
        is_stream=is_stream,
    ).with_index()


def polars_path(path: Place) -> str:
    """Spell a path in full, since a Dask worker in another folder may run the plan."""
    if re.search("[\ud800-\udfff]", whole := str(path.absolute())):
        raise OutlierError(f"{path}: Polars opens only paths that are UTF-8: rename it")
    # Windows' prefix for long paths is left to Polars, which would not give it back as it was.
    return re.sub(r"^\\\\\?\\(UNC\\)?", lambda prefix: "\\\\" if prefix[1] else "", whole)


def open_arrow(path: Path, columns: list[int] | None = None) -> Any:
    """Give pyarrow's reader of a file or a stream, for all columns or those at some positions."""
    import pyarrow as pa

    file = pa.OSFile(bytes(path))
    is_stream = file.read(6) != b"ARROW1"
    file.seek(0)
    options = pa.ipc.IpcReadOptions(included_fields=columns)
    return (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file, options=options)


def record_batches(reader: Any) -> Iterator[Any]:
    """Go through a file or a stream."""
    if hasattr(reader, "get_batch"):
        return map(reader.get_batch, range(reader.num_record_batches))
    return (batch for batch in reader)


def _batches(path: Path, names: list[str]) -> Iterator[Any]:
    columns = [at for at, name in enumerate(open_arrow(path).schema.names) if name in names]
    return (batch.select(names) for batch in record_batches(open_arrow(path, columns)))


def undecodable(path: Place, name: str, type: object) -> str:
    """Give the error for whoever needs the values of a column whose type Polars lacks."""
    return (
        f"column {name!r} of {path} has the type {type}, which Polars can't decode: it can only be "
        f"copied, to a file of the same format and columns"
    )


def is_odd(arrow: Any) -> bool:
    """Tell whether Polars would misread some column of a schema, or panic."""
    return any(_is_foreign(type) or _readable(type) != type for type in arrow.types)


def _is_foreign(type: Any) -> bool:
    digits = re.findall(r"\bdecimal256\((\d+)", str(type))
    return bool(_FOREIGN.search(str(type))) or any(int(each) > 38 for each in digits)


def through_pyarrow(path: Place, arrow: Any, batches: ArrowBatches) -> pl.LazyFrame:
    """Scan a file that Polars can't, with the nearest types that it has."""
    import pyarrow as pa

    readable = pa.schema(field.with_type(_readable(field.type)) for field in arrow)
    read = partial(_cast, path, batches, arrow, readable)
    return scan_batches(lambda request: read(request.names), pl.Schema(readable))


def _cast(
    path: Place, batches: ArrowBatches, arrow: Any, readable: Any, names: list[str]
) -> Iterator[pl.DataFrame]:
    import pyarrow as pa

    wanted = pa.schema(map(readable.field, names))
    spelled = [name for name in names if _FOREIGN.search(str(arrow.field(name).type))]
    try:
        for batch in batches(names):
            for name in spelled:
                texts = [None if one is None else str(one) for one in batch[name].to_pylist()]
                values = pl.Series(texts, dtype=pl.String).to_arrow()
                batch = batch.set_column(names.index(name), name, values)
            yield pl.DataFrame(batch.cast(wanted))
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise OutlierError(f"{path} can't be read: {error}") from None


def _readable(type: Any) -> Any:
    import pyarrow as pa

    def nearest(plain: Any) -> Any:
        if pa.types.is_decimal256(plain):
            is_narrow = plain.precision <= 38
            return pa.decimal128(plain.precision, plain.scale) if is_narrow else pa.large_string()
        return pa.timestamp(plain.unit, "UTC") if _ODD_OFFSET.search(str(plain)) else plain

    if _FOREIGN.search(str(type)):
        return pa.large_string()
    return mapped(type, nearest) if re.search("decimal256|tz=[+-]", str(type)) else type


def mapped(type: Any, change: Callable[[Any], Any]) -> Any:
    """Change each type that is not nested, at any depth of one that may be."""
    import pyarrow as pa

    if pa.types.is_map(type):
        pair = [mapped(type.key_type, change), mapped(type.item_type, change)]
        return type if pair == [type.key_type, type.item_type] else pa.map_(*pair)
    if not type.num_fields:
        return type if isinstance(type, pa.BaseExtensionType | pa.DictionaryType) else change(type)
    own = [type.field(at) for at in range(type.num_fields)]
    if (fields := [field.with_type(mapped(field.type, change)) for field in own]) == own:
        return type
    return pa.struct(fields) if pa.types.is_struct(type) else pa.large_list(fields[0])


@lru_cache(16)
def _named_range(pandas: bytes | None, names: tuple[str, ...]) -> dict[str, Any] | None:
    with suppress(*MALFORMED):
        match json.loads(pandas or "{}")["index_columns"]:
            case [{"kind": "range", "name": str(name)} as index] if name not in names:
                return dict(index)
    return None
