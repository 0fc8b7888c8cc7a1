"""Every call that Polars marks unstable, and may change in a minor release.

None has a stable form that is as fast. They are why pyproject.toml admits one minor release of
Polars at a time: run the tests on the next one, mend this file, and then widen the range.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import polars as pl
from polars.io.plugins import register_io_source


def join_small(
    rows: pl.LazyFrame,
    small: pl.LazyFrame,
    on: Sequence[str],
    how: Literal["left", "inner"] = "left",
) -> pl.LazyFrame:
    """Look rows up in a small table, which alone is held. Order stays, and null keys match."""
    return rows.join(
        small, on=on, how=how, nulls_equal=True, maintain_order="left", build_side="force_right"
    )


def pipe_with_dtype(values: pl.Expr, build: Callable[[pl.Expr, pl.DataType], pl.Expr]) -> pl.Expr:
    """Build an expression once the type of `values` is known."""
    return values.pipe_with_dtype(build)


def is_row_separable(values: pl.Expr) -> bool:
    """Tell whether an expression gives the same on a table's parts as on the whole."""
    return values.meta.is_row_separable()


def is_in_memory(rows: pl.LazyFrame) -> bool:
    """Tell whether a query is just a DataFrame, which costs nothing to collect."""
    return rows.explain(optimized=False).startswith("DF [")


def collect_batches(rows: pl.LazyFrame, chunk_size: int | None = None) -> Iterator[pl.DataFrame]:
    """Stream a query's result, in order."""
    return iter(rows.collect_batches(chunk_size=chunk_size, engine="streaming"))


def arrow_views(text: pl.Series) -> Any:
    """Give a chunk of text as pyarrow's array of the views that Polars holds."""
    return text.to_arrow(compat_level=pl.CompatLevel.newest())


def read_parquet_metadata(content: bytes) -> dict[str, str]:
    """Give the keys and values in a Parquet file's footer."""
    return pl.read_parquet_metadata(content)


def scan_lines(path: Path, number: str) -> pl.LazyFrame:
    """Give a file's lines as the column `line`, counted from 1 in the column `number`."""
    return pl.scan_lines(path, glob=False, row_index_name=number, row_index_offset=1)


def scan_parquet_as(paths: list[str], schema: pl.Schema | None, **options: Any) -> pl.LazyFrame:
    """Scan Parquet files, decoding their times in the units and zones of `schema`."""
    return pl.scan_parquet(paths, glob=False, hive_partitioning=False, schema=schema, **options)


def python_source(source: Callable[..., Iterator[pl.DataFrame]], schema: pl.Schema) -> pl.LazyFrame:
    """Make a query of a function that is told the columns, the predicate and the limit."""
    return register_io_source(source, schema=schema, is_pure=True, explain_name="polars-outliers")


def without_extensions(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Give columns of an extension type, such as Arrow's JSON, as the values that they wrap."""
    dtypes = rows.collect_schema().dtypes()
    wrapped = [at for at, dtype in enumerate(dtypes) if isinstance(dtype, pl.BaseExtension)]
    return rows.with_columns(pl.nth(wrapped).ext.storage()) if wrapped else rows


def sink_parquet_as(
    rows: pl.LazyFrame,
    target: Any,
    metadata: dict[str, str],
    arrow_schema: Any = None,
    codec: Any = "zstd",
) -> None:
    """Write Parquet with keys and values in its footer, and the fields of an Arrow schema."""
    rows.sink_parquet(target, compression=codec, metadata=metadata, arrow_schema=arrow_schema)
