"""Reading Parquet and Arrow files, and noting what their schemas say that Polars leaves out."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import polars as pl

from polars_outliers.base import unstable
from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.streams import scan_batches
from polars_outliers.io.buckets import Address, Place, connect
from polars_outliers.io.sheet import FILE, Sheet

# A zone such as +05:30, as pyarrow spells it. Polars knows offsets of whole hours only.
_ODD_OFFSET = re.compile(r"tz=[+-]\d\d:?(?!00)\d\d")
# Metadata that isn't the JSON that its key promises is carried over, and not acted on.
MALFORMED = (json.JSONDecodeError, UnicodeError, KeyError, TypeError, AttributeError)


@dataclass(frozen=True, kw_only=True)
class TypedSheet(Sheet):
    """A file that pyarrow knows the schema of."""

    arrow: Any  # With the file's metadata.
    schema: pl.Schema  # As Polars reads it.
    is_direct: bool  # `cells` is a bare scan of Parquet, which others like it can share.
    is_stream: bool = False
    is_int96: bool = False  # Every time is stored as Spark, Hive and Impala do it.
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

    def renamed(self, names: dict[str, str]) -> "TypedSheet":
        """Spell some columns otherwise."""
        cells = self.cells.rename(names)
        return replace(self, cells=cells, schema=cells.collect_schema(), is_direct=False)


def read_typed(path: Place, format: str, known: dict[object, pl.Schema]) -> Sheet:
    """Open Parquet, or an Arrow file or stream. `known` remembers how Polars reads each schema."""
    import pyarrow as pa

    if re.search("[\ud800-\udfff]", str(path.absolute())):
        raise OutlierError(f"{path}: Polars opens only paths that are UTF-8: rename it")
    try:
        reader = _open(path, format)
        arrow = reader.schema_arrow if format == "parquet" else reader.schema
    except pa.ArrowException:
        # Polars has types that pyarrow lacks, and will say so if the file is damaged.
        return Sheet(path, format, _scan(path, format))
    is_stream = isinstance(reader, pa.ipc.RecordBatchStreamReader)
    is_direct = is_int96 = False
    key = None
    described = " ".join(map(str, arrow.types))
    if is_stream or _ODD_OFFSET.search(described):
        in_utc = pa.schema(field.with_type(_in_utc(field.type)) for field in arrow)
        read = partial(_cast, path.absolute(), format, in_utc)
        cells = scan_batches(lambda request: read(request.names), pl.Schema(in_utc))
    else:
        cells = _scan(path, format)
        if is_direct := format == "parquet":
            has_nanoseconds = "timestamp[ns" in described
            if int96 := has_nanoseconds and sum(c.physical_type == "INT96" for c in reader.schema):
                is_int96 = int96 == described.count("timestamp[")
                cells, arrow = _with_far_times(path, cells, arrow)
            else:
                key = arrow.serialize().to_pybytes(), *(reader.metadata.metadata or {}).values()
    if index := _named_range((arrow.metadata or {}).get(b"pandas"), tuple(arrow.names)):
        labels = col(index["name"]).cast(pl.Int64) * index["step"] + index["start"]
        cells = cells.with_row_index(index["name"]).select(*map(col, arrow.names), labels)
    if key is None or (schema := known.get(key)) is None:
        schema = known[key] = cells.collect_schema()
    return TypedSheet(
        path,
        format,
        cells,
        arrow=arrow,
        schema=schema,
        is_direct=is_direct and not index,
        is_stream=is_stream,
        is_int96=is_int96,
        index=index,
    )


def scan_together(sheets: Sequence[TypedSheet], added: dict[str, pl.Series]) -> pl.LazyFrame:
    """Scan direct sheets of one schema at once, with `added` columns of a value for each file."""
    paths = [str(sheet.path.absolute()) for sheet in sheets]
    options = _storage_options(sheets[0].path)
    rows = unstable.scan_parquet_as(
        paths, sheets[0].schema, storage_options=options, include_file_paths=FILE
    )
    spelled = pl.Enum(path.replace(os.sep, "/") for path in paths)
    rows = rows.with_columns(pl.col(FILE).cast(spelled).to_physical())
    return rows.with_columns(pl.lit(added[name]).gather(pl.col(FILE)).alias(name) for name in added)


def _open(path: Place, format: str, **options: Any) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    if isinstance(path, Address):
        return pq.ParquetFile(path.open(), pre_buffer=False, **options)
    file = pa.OSFile(bytes(path))
    if format == "parquet":
        return pq.ParquetFile(file, **options)
    is_stream = file.read(6) != b"ARROW1"
    file.seek(0)
    return (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file)


def batches(path: Place, format: str, names: list[str]) -> Iterator[Any]:
    """Give some columns of a file, as pyarrow reads them."""
    reader = _open(path, format)
    if format == "parquet":
        reader = reader.iter_batches(columns=names, use_threads=False)
    elif hasattr(reader, "get_batch"):
        reader = map(reader.get_batch, range(reader.num_record_batches))
    return (batch.select(names) for batch in reader)


def _cast(path: Place, format: str, schema: Any, names: list[str]) -> Iterator[pl.DataFrame]:
    import pyarrow as pa

    wanted = pa.schema(map(schema.field, names))
    try:
        yield from (pl.DataFrame(batch.cast(wanted)) for batch in batches(path, format, names))
    except pa.ArrowException as error:
        raise OutlierError(f"{path} can't be read: {error}") from None


def _in_utc(type: Any) -> Any:
    import pyarrow as pa

    if not _ODD_OFFSET.search(str(type)):
        return type
    if pa.types.is_timestamp(type):
        return pa.timestamp(type.unit, "UTC")
    if pa.types.is_map(type):
        return pa.map_(_in_utc(type.key_type), _in_utc(type.item_type))
    if pa.types.is_struct(type):
        return pa.struct(field.with_type(_in_utc(field.type)) for field in type)
    return pa.large_list(_in_utc(type.value_type))


def _scan(path: Place, format: str, schema: pl.Schema | None = None) -> pl.LazyFrame:
    # In full, since a Dask worker in another folder may run this plan.
    whole = str(path.absolute())
    if format == "ipc":
        return pl.scan_ipc(whole, glob=False, hive_partitioning=False)
    return unstable.scan_parquet_as([whole], schema, storage_options=_storage_options(path))


def _storage_options(path: Place) -> dict[str, Any] | None:
    return connect(path.bucket).storage_options if isinstance(path, Address) else None


def _with_far_times(path: Place, fine: pl.LazyFrame, arrow: Any) -> tuple[pl.LazyFrame, Any]:
    """Read INT96 times in microseconds, which reach the year 9999, unless that loses digits."""
    import pyarrow as pa

    far = _open(path, "parquet", coerce_int96_timestamp_unit="us").schema_arrow
    times = pl.Schema(pa.schema(new for new, old in zip(far, arrow, strict=True) if new != old))
    own = fine.collect_schema()
    coarse = _scan(path, "parquet", pl.Schema(dict(own) | times))
    if b"org.apache.spark.version" in (arrow.metadata or {}):  # Spark has nothing finer.
        return coarse, far
    needs: dict[bool, str] = {}
    for name, dtype in times.items():
        both = [fine.select(fine=col(name)), coarse.select(coarse=col(name))]
        rounded = pl.col("fine").cast(dtype)
        is_near = rounded.eq_missing(pl.col("coarse"))
        has_nanoseconds = is_near & rounded.cast(own[name]).ne_missing(pl.col("fine"))
        found = pl.concat(both, how="horizontal").select(
            far=~is_near.all(), fine=has_nanoseconds.any()
        )
        is_far, is_fine = found.collect().row(0)
        needs |= dict.fromkeys([True] * is_fine + [False] * is_far, name)
    if len(needs) > 1:
        raise OutlierError(
            f"{path} has nanoseconds in {needs[True]!r}, and in {needs[False]!r} times outside "
            f"the years 1677 to 2262 that nanoseconds can count: save it in microseconds"
        )
    return (fine, arrow) if True in needs else (coarse, far)


@lru_cache(16)
def _named_range(pandas: bytes | None, names: tuple[str, ...]) -> dict[str, Any] | None:
    with suppress(*MALFORMED):
        match json.loads(pandas or "{}")["index_columns"]:
            case [{"kind": "range", "name": str(name)} as index] if name not in names:
                return dict(index)
    return None
