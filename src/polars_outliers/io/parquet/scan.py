"""Scanning Parquet files: by Polars, or by pyarrow where Polars would fail or miss rows."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from polars_outliers.base import unstable
from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.io.arrow.scan import (
    TypedTable,
    is_odd,
    polars_path,
    through_pyarrow,
    undecodable,
)
from polars_outliers.io.buckets import Address, Place, connect
from polars_outliers.io.parquet.footer import (
    ARROW_SCHEMA,
    MAGIC,
    Footer,
    footer_bytes,
    foreign_type,
    read_footer,
)
from polars_outliers.io.parquet.structs import CODECS, Converted, Encoding, Type
from polars_outliers.io.raw import FILE, RawTable


class _Kind(NamedTuple):
    """What files have in common whose footers differ only in their row groups."""

    arrow: Any
    schema: pl.Schema  # Empty if Polars can't read them.
    layout: object
    foreign: dict[str, str]  # The columns of a type that Polars lacks, with its name.
    is_time_utc: bool


def read_parquet(path: Place, known: dict[object, Any]) -> RawTable:
    """Open a Parquet file. `known` remembers each schema, which spares like files the work."""
    import pyarrow as pa

    footer = read_footer(path)
    rows = footer.meta.num_rows
    without_rows = MAGIC + footer_bytes(footer.meta.replace(row_groups=[], num_rows=0))
    if (kind := known.get(without_rows)) is None:
        try:
            kind = known[without_rows] = _kind_of(path, footer, without_rows)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            # Polars has types that pyarrow lacks, and will say so if the file is damaged.
            if footer.is_mended or any(map(foreign_type, footer.meta.schema)):
                raise OutlierError(f"{path} can't be read: {error}") from None
            own = (pair for pair in footer.keys.items() if pair[0] != ARROW_SCHEMA)
            keys = {
                key.decode(errors="replace"): text.decode(errors="replace") for key, text in own
            }
            return RawTable(path, "parquet", _scan(path), height=rows, metadata=keys)
    by_polars = bool(kind.schema) and not footer.is_mended and not _is_split(footer)

    def scan(arrow: Any, unit: str) -> pl.LazyFrame:
        if not by_polars:
            return through_pyarrow(path, arrow, partial(_batches, path.absolute(), unit))
        finer = (field for field, old in zip(arrow, kind.arrow, strict=True) if field != old)
        own = None if unit == "ns" else pl.Schema({**kind.schema, **pl.Schema(pa.schema(finer))})
        return _scan(path, own)

    arrow, unit = kind.arrow, "ns"
    if int96 := sum(leaf.element.type == Type.INT96 for leaf in footer.leaves):
        far = _arrow_schema(footer, without_rows, "us")
        if not _has_nanoseconds(path, scan, arrow, far):
            arrow, unit = far, "us"
    cells = scan(arrow, unit)
    is_direct = by_polars and not int96
    entries = (entry for group in footer.meta.row_groups for entry in group.columns)
    return TypedTable(
        path,
        "parquet",
        cells,
        height=rows,
        row_groups=[group.num_rows for group in footer.meta.row_groups] if by_polars else (),
        faults={name: undecodable(path, name, type) for name, type in kind.foreign.items()},
        arrow=arrow,
        schema=kind.schema if is_direct else cells.collect_schema(),
        batches=partial(_batches, path.absolute(), unit),
        layout=kind.layout,
        codec=next((CODECS.get(entry.meta_data.codec) for entry in entries), None),
        is_direct=is_direct,
        is_int96=bool(int96) and int96 == str(arrow.types).count("timestamp["),
        is_time_utc=kind.is_time_utc,
    ).with_index()


def _kind_of(path: Place, footer: Footer, without_rows: bytes) -> _Kind:
    meta, arrow = footer.meta, _arrow_schema(footer, without_rows, "ns")
    if len(set(arrow.names)) < len(arrow.names):
        twice = next(name for name in arrow.names if arrow.names.count(name) > 1)
        raise OutlierError(f"{path} has two columns named {twice!r}: rename one")
    foreign = {
        leaf.elements[0].name.decode(): type
        for leaf in footer.leaves
        for type in filter(None, map(foreign_type, leaf.elements))
    }
    try:
        schema = pl.Schema() if foreign or is_odd(arrow) else _scan(path).collect_schema()
    except pl.exceptions.ComputeError:  # It is stricter about footers than other readers are.
        schema = pl.Schema()
    # Where no sort orders are stated, readers go by the writer's name to trust statistics or not.
    writer = None if meta.column_orders else meta.created_by
    stored = repr((meta.schema[1:], meta.column_orders, writer))
    layout = stored, arrow.remove_metadata().serialize().to_pybytes()
    in_utc = {_is_in_utc(leaf.element) for leaf in footer.leaves} - {None}
    is_unknown = "unknown" in foreign.values()  # And so can't be compared with another file's.
    return _Kind(arrow, schema, None if is_unknown else layout, foreign, in_utc == {True})


def _is_in_utc(element: Any) -> bool | None:
    if element.logicalType and element.logicalType.TIME:
        return bool(element.logicalType.TIME.isAdjustedToUTC)
    return element.converted_type in (Converted.TIME_MILLIS, Converted.TIME_MICROS) or None


def _arrow_schema(footer: Footer, without_rows: bytes, int96_unit: str) -> Any:
    """Give a file's schema with all of its keys, of which pyarrow's own copy may lack some."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = pq.ParquetFile(pa.BufferReader(without_rows), coerce_int96_timestamp_unit=int96_unit)
    arrow = file.schema_arrow
    keys = {key: value for key, value in footer.keys.items() if key != ARROW_SCHEMA}
    return arrow.with_metadata((arrow.metadata or {}) | keys) if keys else arrow


def _is_split(footer: Footer) -> bool:
    """Tell whether values of a fixed length have an encoding in which Polars can't read them."""
    fixed = [at for at, leaf in enumerate(footer.leaves) if leaf.element.type == Type.FIXED_LEN]
    chunks = (group.columns[at].meta_data for group in footer.meta.row_groups for at in fixed)
    unread = {Encoding.BYTE_STREAM_SPLIT, Encoding.DELTA_BYTE_ARRAY}
    return any(unread.intersection(chunk.encodings) for chunk in chunks)


def _batches(path: Place, int96_unit: str, names: list[str]) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    footer = read_footer(path)
    columns = footer.leaves
    wanted = [at for at, leaf in enumerate(columns) if leaf.path[0].decode() in names]
    reader = pq.ParquetReader()
    with pa.OSFile(bytes(path)) if isinstance(path, Path) else path.open() as file:
        mended = pq.read_metadata(pa.BufferReader(MAGIC + footer_bytes(footer.meta)))
        reader.open(
            file,
            metadata=mended,
            coerce_int96_timestamp_unit=int96_unit,
            arrow_extensions_enabled=True,
        )
        for number in range(len(footer.meta.row_groups)):
            for batch in reader.iter_batches(2**17, [number], wanted, use_threads=False):
                yield batch.select(names)


def _scan(path: Place, schema: pl.Schema | None = None) -> pl.LazyFrame:
    return unstable.scan_parquet_as([polars_path(path)], schema, **_scan_options(path))


def _scan_options(path: Place) -> dict[str, Any]:
    return connect(path.bucket).scan_options() if isinstance(path, Address) else {}


def scan_together(raw_tables: Sequence[TypedTable], added: dict[str, pl.Series]) -> pl.LazyFrame:
    """Scan direct files of one schema at once, with `added` columns of a value for each file."""
    paths = [polars_path(raw.path) for raw in raw_tables]
    options = _scan_options(raw_tables[0].path)
    rows = unstable.scan_parquet_as(paths, raw_tables[0].schema, include_file_paths=FILE, **options)
    spelled = pl.Enum(path.replace(os.sep, "/") for path in paths)
    rows = rows.with_columns(pl.col(FILE).cast(spelled).to_physical())
    return rows.with_columns(pl.lit(added[name]).gather(pl.col(FILE)).alias(name) for name in added)


def _has_nanoseconds(
    path: Place, scan: Callable[[Any, str], pl.LazyFrame], near: Any, far: Any
) -> bool:
    """Tell whether INT96 times would lose digits in microseconds, which reach the year 9999."""
    if b"org.apache.spark.version" in (near.metadata or {}):  # Spark has nothing finer.
        return False
    fine, coarse = scan(near, "ns"), scan(far, "us")
    own, dtypes = fine.collect_schema(), coarse.collect_schema()
    needs: dict[bool, str] = {}
    for name in (name for name in own if own[name] != dtypes[name]):
        both = [fine.select(fine=col(name)), coarse.select(coarse=col(name))]
        rounded = pl.col("fine").cast(dtypes[name])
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
    return True in needs
