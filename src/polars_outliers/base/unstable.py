"""Every call that Polars marks unstable, and may change in a minor release.

pyproject.toml admits all of Polars 2, so any of them may be gone. What only saves time or memory
is then done without. Any other fails only its own feature, with an error that says so.
"""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Literal

import polars as pl

from polars_outliers.base.errors import OutlierError

# The newest minor release that the tests have passed on.
_TESTED = "2.2"


@contextmanager
def _needed_for(feature: str, *names: str) -> Iterator[None]:
    """Explain a failure for want of one of these modules, attributes or parameters."""
    try:
        yield
    except (ImportError, AttributeError, TypeError) as error:
        if not (gone := [name for name in names if name in re.findall(r"\w+", str(error))]):
            raise
        raise OutlierError(
            f"{feature} needs {gone[0]}, which Polars {pl.__version__} has changed or removed: "
            f'upgrade polars-outliers, or run: pip install "polars=={_TESTED}.*"'
        ) from error


@cache
def _takes(function: Callable[..., Any], parameter: str) -> bool:
    return parameter in inspect.signature(function).parameters


def _hints(function: Callable[..., Any], **hints: Any) -> dict[str, Any]:
    """Of arguments that change no result, give those that a function takes."""
    return {name: hint for name, hint in hints.items() if _takes(function, name)}


def _given(**options: Any) -> dict[str, Any]:
    """Leave out what is None, so that a call depends on no parameter that it has no use for."""
    return {name: option for name, option in options.items() if option is not None}


def join_small(
    rows: pl.LazyFrame,
    small: pl.LazyFrame,
    on: Sequence[str],
    how: Literal["left", "inner"] = "left",
) -> pl.LazyFrame:
    """Look rows up in a small table, which alone is held. Order stays, and null keys match."""
    hints = _hints(pl.LazyFrame.join, build_side="force_right")
    return rows.join(small, on=on, how=how, nulls_equal=True, maintain_order="left", **hints)


@_needed_for("an expression such as is_outlier", "pipe_with_dtype")
def pipe_with_dtype(values: pl.Expr, build: Callable[[pl.Expr, pl.DataType], pl.Expr]) -> pl.Expr:
    """Build an expression once the type of `values` is known."""
    return values.pipe_with_dtype(build)


def is_row_separable(values: pl.Expr) -> bool:
    """Tell whether an expression is known to give the same on a table's parts as on the whole."""
    return hasattr(values.meta, "is_row_separable") and values.meta.is_row_separable()


def is_in_memory(rows: pl.LazyFrame) -> bool:
    """Tell whether a query is known to be just a DataFrame, which costs nothing to collect."""
    return rows.explain(optimized=False).startswith("DF [")


def own_categorical() -> pl.Categorical | None:
    """Give a type whose categories no other column shares, if Polars can make one."""
    try:
        return pl.Categorical(pl.Categories.random())
    except AttributeError:
        return None


@_needed_for("reading in batches", "collect_batches", "chunk_size")
def collect_batches(rows: pl.LazyFrame, chunk_size: int | None = None) -> Iterator[pl.DataFrame]:
    """Stream a query's result, in order."""
    return iter(rows.collect_batches(chunk_size=chunk_size, engine="streaming"))


def arrow_views(text: pl.Series) -> Any:
    """Give a chunk of text as pyarrow's array of views, which is how Polars holds it."""
    try:
        return text.to_arrow(compat_level=pl.CompatLevel.newest())
    except (AttributeError, TypeError):
        return text.cast(pl.Binary).to_arrow().cast("binary_view")


@_needed_for("opening a model", "read_parquet_metadata")
def read_parquet_metadata(content: bytes) -> dict[str, str]:
    """Give the keys and values in a Parquet file's footer."""
    return pl.read_parquet_metadata(content)


@_needed_for("reading this Parquet", "schema", "credential_provider")
def scan_parquet_as(paths: list[str], schema: pl.Schema | None, **options: Any) -> pl.LazyFrame:
    """Scan Parquet files, decoding their times in the units and zones of `schema`."""
    options |= _given(schema=schema)
    return pl.scan_parquet(paths, glob=False, hive_partitioning=False, **options)


@_needed_for("streaming rows from Python", "register_io_source", "plugins")
def python_source(source: Callable[..., Iterator[pl.DataFrame]], schema: pl.Schema) -> pl.LazyFrame:
    """Make a query of a function that is told the columns, the predicate and the limit."""
    from polars.io.plugins import register_io_source

    hints = _hints(register_io_source, is_pure=True, explain_name="polars-outliers")
    return register_io_source(source, schema=schema, **hints)


@_needed_for("writing an extension type as text", "ext", "storage")
def without_extensions(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Give columns of an extension type, such as Arrow's JSON, as the values that they wrap."""
    dtypes, extension = rows.collect_schema().dtypes(), getattr(pl, "BaseExtension", ())
    wrapped = [at for at, dtype in enumerate(dtypes) if isinstance(dtype, extension)]
    return rows.with_columns(pl.nth(wrapped).ext.storage()) if wrapped else rows


@_needed_for("writing gzip", "compression", "check_extension")
def sink_text(sink: Callable[..., object], draft: Path, is_gzipped: bool, **options: Any) -> None:
    """Call a query's `sink_csv` or `sink_ndjson`. A draft's name doesn't tell its compression."""
    packing = {"compression": "gzip", "check_extension": False} if is_gzipped else {}
    sink(draft, **packing, **options)


@_needed_for("writing Parquet with its metadata", "metadata", "arrow_schema")
def sink_parquet_as(
    rows: pl.LazyFrame,
    target: Any,
    metadata: dict[str, str] | None,
    arrow_schema: Any = None,
    codec: Any = "zstd",
) -> None:
    """Write Parquet with keys and values in its footer, and the fields of an Arrow schema."""
    options = _given(metadata=metadata, arrow_schema=arrow_schema)
    rows.sink_parquet(target, compression=codec, **options)
