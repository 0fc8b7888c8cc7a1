"""Writing Parquet and Arrow with the schema and metadata of the files that the rows came from.

Polars writes faster, so pyarrow writes only what Polars would store otherwise than the source.
"""

import base64
import io
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from polars_outliers.base import unstable
from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.io import agreement
from polars_outliers.io.arrow.scan import MALFORMED, TypedTable

_GROUP_ROWS = 122_880  # In a row group, as Polars has it.
# Arrow types that are coarser than Polars' own, with how many of its steps make one of theirs.
_STEPS = {
    "time32[s]": 10**9,
    "time32[ms]": 10**6,
    "time64[us]": 10**3,
    "duration[s]": 10**3,
    "timestamp[s]": 10**3,
}
_DAY = 86_400_000
# Copies of the schema, which their readers trust over the file's own.
_COPIES = (b"org.apache.spark.sql.parquet.row.metadata", b"parquet.avro.schema", b"iceberg.schema")


def write_like(rows: pl.LazyFrame, path: Path, format: str, like: Sequence[TypedTable]) -> None:
    """Write rows with each column's field as it was, wherever the new values allow it."""
    if len(like) == 1 and (names := like[0].names) != (own := like[0].arrow.names):
        spelled = dict(zip(names, own, strict=False))
        rows, like = rows.rename(spelled), [like[0].renamed(spelled)]
    rows, schema = _restored(rows, like)
    is_int96 = all(raw.is_int96 for raw in like)
    categories = {
        each.name: _categories(each, rows, like) for each in schema if is_categorical(each)
    }
    codecs = {raw.codec for raw in like if raw.codec}
    codec = codecs.pop() if len(codecs) == 1 else "zstd"
    is_time_utc = all(raw.is_time_utc for raw in like)
    if format == "parquet" and not (is_int96 or is_time_utc or categories):
        dtypes = tuple(rows.collect_schema().items())
        if (options := _for_polars(dtypes, schema.serialize().to_pybytes())) is not None:
            unstable.sink_parquet_as(rows, path, *options, codec.replace("none", "uncompressed"))
            return
    for name, known in categories.items():
        field = schema.field(name)
        if len(known) > 2 ** (field.type.index_type.bit_width - 1):
            wider = pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered)
            schema = schema.set(schema.get_field_index(name), field.with_type(wider))
    with path.open("wb") as file:
        if format == "parquet":
            writer = pq.ParquetWriter(
                file,
                schema,
                compression=codec,
                use_deprecated_int96_timestamps=is_int96,
                write_time_adjusted_to_utc=is_time_utc,
            )
        else:
            writer = (pa.ipc.new_stream if format == "stream" else pa.ipc.new_file)(file, schema)
        with writer:
            for batch in unstable.collect_batches(rows, _GROUP_ROWS):
                columns = [
                    _as_arrow(values.to_arrow(), field.type, categories.get(field.name))
                    for values, field in zip(batch, schema, strict=True)
                ]
                writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=schema))


def _restored(rows: pl.LazyFrame, like: Sequence[TypedTable]) -> tuple[pl.LazyFrame, Any]:
    """Give the schema to write. Rows are looked at only for what it would not let them hold."""
    dtypes = rows.collect_schema()
    fields: dict[str, Any] = {}
    owns: dict[str, pl.DataType] = {}
    tests: dict[str, pl.Expr] = {}
    for name, dtype in dtypes.items():
        owners = [raw for raw in like if name in raw.fields]
        if not owners or any(s.fields[name].type != owners[0].fields[name].type for s in owners):
            continue
        fields[name], owns[name] = owners[0].fields[name].with_name(name), owners[0].schema[name]
        if (test := fit_test(name, dtype, owns[name], fields[name].type)) is not None:
            tests[f"fits {name}"] = test
        if not fields[name].nullable:
            tests[f"full {name}"] = ~col(name).has_nulls()
    if index := len(like) == 1 and like[0].index:
        height = len(range(index["start"], index["stop"], index["step"]))
        tests["every row"] = (pl.len() == height) & ~col(index["name"]).has_nulls()
    found = rows.select(**tests).collect() if tests else ()
    failed = {test.name for test in found if not test.item()}

    kept = {name for name in fields if f"fits {name}" not in failed}
    if unlike := [name for name in kept if owns[name] != dtypes[name]]:
        rows = rows.with_columns(agreement.conform(n, dtypes[n], owns[n]) for n in unlike)
    if index and "every row" not in failed:
        rows = rows.select(col(name) for name in dtypes if name != index["name"])
    written = []
    for plain in exported(tuple(rows.collect_schema().items())):
        field = fields.get(plain.name, plain)
        if field.name not in kept:
            field = with_type(field, plain)
        written.append(field.with_nullable(True) if f"full {field.name}" in failed else field)
    return rows, pa.schema(written, joint_metadata(like, pa.schema(written), kept))


def fit_test(name: str, dtype: pl.DataType, own: pl.DataType, type: Any) -> pl.Expr | None:
    """Give the test that values fit an Arrow type that Polars reads as `own`, or None if any do."""
    tests = [] if (test := agreement.survives(name, dtype, own)) is None else [test]
    if (step := _step(type, own)) > 1:
        tests.append((agreement.conform(name, dtype, own).to_physical() % step == 0).all())
    return pl.all_horizontal(tests) if tests else None


def with_type(field: Any, plain: Any) -> Any:
    """Give a field the type of another. Polars' notes on a dictionary would not suit that."""
    return plain if pa.types.is_dictionary(field.type) else field.with_type(plain.type)


def _step(type: Any, dtype: pl.DataType) -> int:
    if pa.types.is_date(type):
        return _DAY if dtype == pl.Datetime else 1
    return _STEPS.get(re.sub(", tz=.*]", "]", str(type)), 1)


@lru_cache(16)
def exported(dtypes: tuple[tuple[str, pl.DataType], ...]) -> Any:
    """Give the Arrow schema of Polars' columns."""
    return pl.DataFrame(schema=dict(dtypes)).to_arrow().schema


def joint_metadata(like: Sequence[TypedTable], schema: Any, kept: set[str]) -> dict[bytes, bytes]:
    """Keep what the files agree on, and mend what describes rows or columns that have changed."""
    values: dict[bytes, dict[bytes, TypedTable]] = {}
    for raw in like:
        for key, value in (raw.arrow.metadata or {}).items():
            values.setdefault(key, {}).setdefault(value, raw)
    metadata = {key: next(iter(found)) for key, found in values.items() if len(found) == 1}
    if len(values.get(b"geo", ())) > 1:
        with suppress(*MALFORMED):
            metadata[b"geo"] = _joint_geo(values[b"geo"])
    is_same = schema.equals(like[0].arrow)
    if b"pandas" in values:
        pandas, raw = next(iter(values[b"pandas"].items()))
        with suppress(*MALFORMED):
            metadata[b"pandas"] = pandas if is_same else _mended_pandas(pandas, raw, schema, kept)
    return {key: value for key, value in metadata.items() if is_same or key not in _COPIES}


def _mended_pandas(pandas: bytes, raw: TypedTable, schema: Any, kept: set[str]) -> bytes:
    """Forget the dtypes of columns that have another now, and name an index that is stored now."""
    described = json.loads(pandas)
    if raw.index and (name := raw.index["name"]) in schema.names:
        types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
        described["columns"].append({"name": name, "field_name": name, **types})
        described["index_columns"] = [name]
    wanted = [*kept, *described["index_columns"]]
    described["columns"] = [
        each for each in described["columns"] if each.get("field_name", each["name"]) in wanted
    ]
    return json.dumps(described).encode()


def _joint_geo(found: dict[bytes, TypedTable]) -> bytes:
    """Describe the geometry of several files, without what holds only for the rows of one."""
    joint: dict[str, Any] = {}
    for text, raw in found.items():
        geo = json.loads(text)
        for column in geo["columns"].values():
            column.pop("bbox", None)
            column["geometry_types"] = []
        joint = joint or geo
        for name, column in geo["columns"].items():
            if joint["columns"].setdefault(name, column) != column:
                raise OutlierError(
                    f"column {name!r} has one system of coordinates or encoding in "
                    f"{next(iter(found.values())).path}, and another in {raw.path}: write to a "
                    f"folder, for a file per input"
                )
    return json.dumps(joint).encode()


@lru_cache(16)
def _for_polars(
    dtypes: tuple[tuple[str, pl.DataType], ...], serialized: bytes
) -> tuple[dict[str, str], Any] | None:
    """Give what makes Polars store a schema as pyarrow would, if a trial without rows shows it."""
    wanted = pa.ipc.read_schema(pa.py_buffer(serialized))
    # Parquet has one type of text and one of list. The copy of the Arrow schema tells them apart.
    fields = pa.schema(
        field.with_type(plain.type) for field, plain in zip(wanted, exported(dtypes), strict=True)
    )
    if "duration[s]" in str(wanted.types):  # Polars stores milliseconds, under no unit at all.
        return None
    with suppress(pl.exceptions.PolarsError, pa.ArrowException, UnicodeError):
        metadata = {key.decode(): text.decode() for key, text in (wanted.metadata or {}).items()}
        metadata["ARROW:schema"] = base64.b64encode(serialized).decode()
        ours, theirs = io.BytesIO(), io.BytesIO()
        unstable.sink_parquet_as(pl.LazyFrame(schema=dict(dtypes)), ours, metadata, fields)
        pq.ParquetWriter(theirs, wanted).close()
        if pq.read_schema(ours).equals(pq.read_schema(theirs), check_metadata=True):
            return metadata, fields
    return None


def is_categorical(field: Any) -> bool:
    """Tell pandas' categories, whose order Polars forgets, from its own, which it keeps."""
    is_own = any(key.startswith(b"_PL_") for key in field.metadata or ())
    return bool(pa.types.is_dictionary(field.type)) and not is_own


def _categories(field: Any, rows: pl.LazyFrame, like: Sequence[TypedTable]) -> Any:
    """List the files' categories in their order, unused ones too, and then any others in use."""
    known = pa.nulls(0, field.type.value_type)
    for raw in like:
        if field.name in raw.fields:
            for batch in raw.batches([raw.fields[field.name].name]):
                known = pa.concat_arrays([known, batch[0].dictionary]).unique()
    used = rows.select(col(field.name).drop_nulls().unique().sort()).collect().to_series()
    return pa.concat_arrays([known, used.to_arrow().cast(known.type)]).unique()


def _as_arrow(values: Any, type: Any, categories: Any) -> Any:
    import pyarrow.compute as pc

    if categories is not None:
        codes = pc.index_in(values.cast(categories.type), categories).cast(type.index_type)
        return pa.DictionaryArray.from_arrays(codes, categories, ordered=type.ordered)
    if isinstance(type, pa.BaseExtensionType):
        stored = getattr(values, "storage", values).cast(type.storage_type)
        return pa.ExtensionArray.from_storage(type, stored)
    return pa.nulls(len(values)) if pa.types.is_null(type) else values.cast(type)
