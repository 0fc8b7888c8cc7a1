"""Writing a typed table in any of the formats."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import polars as pl
import polars.selectors as cs

from polars_outliers.base import unstable
from polars_outliers.base.atomic import replacing
from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.buckets import Address, Place
from polars_outliers.files.agreement import as_text, has_bytes
from polars_outliers.files.excel import write_workbook
from polars_outliers.files.paths import FORMATS, format_of, is_gzipped
from polars_outliers.files.table import Part
from polars_outliers.files.typed import TypedSheet

_READ_ONLY = (".xlsm", ".arrows")
# What a spreadsheet would run. Apostrophes count too, so that taking one off always undoes ours.
_FORMULA = r"^'*(?:[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20])"
_NUMBER = r"^[-+](?:[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)?$"


def output_format(path: Place, like: Sequence[Place] = (), read_as: str | None = None) -> str:
    """Return the format that a name asks for, or if it ends `like` the inputs, theirs."""
    format = format_of(path)
    if isinstance(path, Address) and format != "parquet":
        raise OutlierError(f"{path}: only Parquet is written to a bucket: end the name .parquet")
    if format is None and {one.suffix.lower() for one in like} == {path.suffix.lower()}:
        return read_as or ("jsonl" if path.suffix.lower() == ".json" else "csv")
    if format is None or path.suffix.lower() in _READ_ONLY:
        endings = ", ".join(ending for ending in FORMATS if ending not in _READ_ONLY)
        raise OutlierError(f"{path}: end the name with one of {endings}, to choose the format")
    if is_gzipped(path) and format not in ("csv", "tsv", "jsonl"):
        raise OutlierError(f"{path}: only CSV, TSV and JSON Lines are gzipped")
    return format


def write_table(
    rows: pl.LazyFrame,
    draft: Place,
    format: str,
    named: Place,
    like: Sequence[Part] = (),
    formula_safe: bool = False,
) -> None:
    """Stream a table to `draft`, which will be `named`, with the schema of the parts it is `like`.

    `formula_safe` is for a record that people read. In CSV and TSV, text can't then act as a
    formula, and what a format of text can't hold is spelled out instead of refused.
    """
    if isinstance(draft, Address):
        with replacing(draft) as file:
            return write_table(rows, file, format, named, like)
    typed = [part.sheet for part in like if part.sheet.is_typed]
    known = [sheet for sheet in typed if isinstance(sheet, TypedSheet)]
    if format not in ("parquet", "ipc"):
        _write_text(unstable.without_extensions(rows), draft, format, named, formula_safe)
    elif known and len(known) == len(typed):
        from polars_outliers.files.schemas import write_like

        is_stream = format == "ipc" and known[0].is_stream and named.name == known[0].path.name
        write_like(rows, draft, "stream" if is_stream else format, known)
    elif format == "parquet":
        rows.sink_parquet(draft)
    else:
        rows.sink_ipc(draft)


def _write_text(
    rows: pl.LazyFrame, draft: Path, format: str, named: Place, is_record: bool
) -> None:
    unfit = {
        name: dtype
        for name, dtype in rows.collect_schema().items()
        if has_bytes(dtype) or (dtype.is_nested() and format != "jsonl")
    }
    if is_record:
        rows = rows.with_columns(as_text(name, dtype) for name, dtype in unfit.items())
    elif unfit:
        raise OutlierError(f"{named}: text can't hold {next(iter(unfit))!r}: write Parquet")
    packing: Literal["gzip", "uncompressed"] = "gzip" if is_gzipped(named) else "uncompressed"
    if format == "xlsx":
        write_workbook(rows, draft)
    elif format == "jsonl":
        _refuse_infinities(rows, named)
        rows.sink_ndjson(draft, compression=packing, check_extension=False)
    else:
        rows = _without_formulas(rows) if is_record else rows
        dtypes = rows.collect_schema().dtypes()
        # A lone null would make a blank line, which readers skip.
        lone_null = '""' if dtypes[0] in (pl.String, pl.Categorical, pl.Enum) else "NA"
        rows.with_columns(cs.duration().dt.to_string("iso")).sink_csv(
            draft,
            separator="\t" if format == "tsv" else ",",
            null_value=lone_null if len(dtypes) == 1 else "",
            compression=packing,
            check_extension=False,
        )


def _refuse_infinities(rows: pl.LazyFrame, named: Place) -> None:
    """JSON has none, and Polars would write null in their place."""

    def tests(values: pl.Expr, dtype: Any) -> Iterator[pl.Expr]:
        if isinstance(dtype, pl.Struct):
            for field in dtype.fields:
                yield from tests(values.struct.field(field.name), field.dtype)
        elif isinstance(dtype, pl.List | pl.Array):
            yield from tests(values.explode(), dtype.inner)
        elif dtype.is_float():
            yield values.is_infinite().any()

    found = rows.select(
        pl.any_horizontal(False, *tests(col(name), dtype)).alias(name)
        for name, dtype in rows.collect_schema().items()
    )
    for name in (column.name for column in found.collect() if column.item()):
        raise OutlierError(f"{named}: JSON can't hold the infinity in {name!r}: write Parquet")


def _without_formulas(rows: pl.LazyFrame) -> pl.LazyFrame:
    def inert(text: pl.Expr) -> pl.Expr:
        is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
        return pl.when(is_formula).then("'" + text).otherwise(text)

    texts = rows.select(cs.string(include_categorical=True) | cs.enum()).collect_schema()
    rows = rows.with_columns(inert(col(name).cast(pl.String)).alias(name) for name in texts)
    names = pl.DataFrame({"old": rows.collect_schema().names()})
    return rows.rename(dict(names.with_columns(new=inert(pl.col("old"))).iter_rows()))
