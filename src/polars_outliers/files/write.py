"""Writing a typed table in any of the formats."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import polars as pl
import polars.selectors as cs

from polars_outliers.base.atomic import replacing
from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.buckets import Address, Place
from polars_outliers.files.agreement import as_text
from polars_outliers.files.excel import write_workbook
from polars_outliers.files.paths import FORMATS, format_of, is_gzipped
from polars_outliers.files.table import Part
from polars_outliers.files.typed import TypedSheet

# What a spreadsheet would run. Apostrophes count too, so that taking one off always undoes ours.
_FORMULA = r"^'*(?:[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20])"
_NUMBER = r"^[-+](?:[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)?$"


def output_format(path: Place, like: Sequence[Place] = ()) -> str:
    """Return the format that an output's name asks for. It may end `like` all the inputs."""
    format = format_of(path)
    if isinstance(path, Address) and format != "parquet":
        raise OutlierError(f"{path}: only Parquet is written to a bucket: end the name .parquet")
    if format is None and {one.suffix.lower() for one in like} == {path.suffix.lower()}:
        return "jsonl" if path.suffix.lower() == ".json" else "csv"
    if format is None or path.suffix.lower() == ".xlsm":
        endings = ", ".join(ending for ending in FORMATS if ending != ".xlsm")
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

    `formula_safe` is for people to read: in CSV and TSV, text can't then act as a formula.
    """
    if isinstance(draft, Address):
        with replacing(draft) as file:
            return write_table(rows, file, format, named, like)
    packing: Literal["gzip", "uncompressed"] = "gzip" if is_gzipped(named) else "uncompressed"
    typed = [part.sheet for part in like if part.sheet.is_typed]
    known = [sheet for sheet in typed if isinstance(sheet, TypedSheet)]
    if format in ("parquet", "ipc") and known and len(known) == len(typed):
        from polars_outliers.files.schemas import write_like

        write_like(rows, draft, format, known)
    elif format == "parquet":
        rows.sink_parquet(draft)
    elif format == "ipc":
        rows.sink_ipc(draft)
    elif format == "xlsx":
        write_workbook(_spelled(rows) if formula_safe else rows, draft)
    elif format == "jsonl":
        _check_json(rows, named)
        rows.sink_ndjson(draft, compression=packing, check_extension=False)
    else:
        rows = _without_formulas(_spelled(rows)) if formula_safe else rows
        if nested := rows.select(cs.nested() | cs.binary()).collect_schema().names():
            raise OutlierError(f"{named}: cells of text can't hold {nested[0]!r}: write Parquet")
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


def _check_json(rows: pl.LazyFrame, named: Place) -> None:
    """Refuse bytes, and infinities, in whose place Polars would write null."""

    def misfits(values: pl.Expr, dtype: Any) -> Iterator[pl.Expr]:
        if isinstance(dtype, pl.Struct):
            for field in dtype.fields:
                yield from misfits(values.struct.field(field.name), field.dtype)
        elif isinstance(dtype, pl.List | pl.Array):
            yield from misfits(values.explode(), dtype.inner)
        elif dtype == pl.Binary or dtype.is_float():
            yield values.is_infinite().any() if dtype.is_float() else pl.lit(True)

    columns = rows.collect_schema().items()
    tests = {name: [*misfits(col(name), dtype)] for name, dtype in columns}
    found = rows.select(pl.any_horizontal(False, *own).alias(name) for name, own in tests.items())
    for name in (column.name for column in found.collect() if column.item()):
        raise OutlierError(
            f"{named}: JSON can't hold the infinity or bytes in {name!r}: write Parquet"
        )


def _spelled(rows: pl.LazyFrame) -> pl.LazyFrame:
    wrapped = rows.select(cs.nested() | cs.binary()).collect_schema()
    return rows.with_columns(as_text(name, dtype) for name, dtype in wrapped.items())


def _without_formulas(rows: pl.LazyFrame) -> pl.LazyFrame:
    def inert(text: pl.Expr) -> pl.Expr:
        is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
        return pl.when(is_formula).then("'" + text).otherwise(text)

    texts = rows.select(cs.string(include_categorical=True) | cs.enum()).collect_schema()
    rows = rows.with_columns(inert(col(name).cast(pl.String)).alias(name) for name in texts)
    names = pl.DataFrame({"old": rows.collect_schema().names()})
    return rows.rename(dict(names.with_columns(new=inert(pl.col("old"))).iter_rows()))
