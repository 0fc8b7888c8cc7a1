"""Writing a typed table in any of the formats."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import polars as pl
import polars.selectors as cs

from polars_outliers.base import unstable
from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.io.agreement import any_float, as_text, has_bytes
from polars_outliers.io.arrow.scan import TypedTable
from polars_outliers.io.buckets import Address, Place
from polars_outliers.io.excel import write_workbook
from polars_outliers.io.paths import FORMATS, format_of, is_gzipped
from polars_outliers.io.table import Part

_READ_ONLY = (".xlsm", ".arrows")
# What a spreadsheet would run. Apostrophes count too, so that taking one off always undoes ours.
_FORMULA = r"^'*(?:[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20])"
_NUMBER = r"^[-+](?:[0-9]+(?:[.,][0-9]+)*(?:[eE][-+]?[0-9]+)?)?$"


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
    draft: Path,
    format: str,
    named: Place,
    like: Sequence[Part] = (),
    formula_safe: bool = False,
) -> None:
    """Stream a table to `draft`, which will be `named`, with the schema of the parts it is `like`.

    `formula_safe` is for a record that people read. In CSV and TSV, text can't then act as a
    formula, and what a format of text can't hold is spelled out instead of refused.
    """
    typed = [part.raw for part in like if part.raw.is_typed]
    known = [raw for raw in typed if isinstance(raw, TypedTable)]
    if format not in ("parquet", "ipc"):
        _write_text(unstable.without_extensions(rows), draft, format, named, like, formula_safe)
    elif known and len(known) == len(typed):
        from polars_outliers.io.arrow.schemas import write_like

        is_stream = format == "ipc" and known[0].is_stream and named.name == known[0].path.name
        write_like(rows, draft, "stream" if is_stream else format, known)
    elif format == "parquet":
        pairs = {pair for raw in typed for pair in raw.metadata.items()}
        values = Counter(key for key, _ in pairs)
        agreed = {key: text for key, text in sorted(pairs) if values[key] == 1}
        unstable.sink_parquet_as(rows, draft, agreed or None)
    else:
        rows.sink_ipc(draft)


def _write_text(
    rows: pl.LazyFrame,
    draft: Path,
    format: str,
    named: Place,
    like: Sequence[Part],
    is_record: bool,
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
    if format == "xlsx":
        write_workbook(rows, draft, [part.raw for part in like])
    elif format == "jsonl":
        _refuse_infinities(rows, named)
        unstable.sink_text(rows.sink_ndjson, draft, is_gzipped(named))
    else:
        rows = _without_formulas(rows) if is_record else rows
        unstable.sink_text(
            _without_blanks(rows).with_columns(cs.duration().dt.to_string("iso")).sink_csv,
            draft,
            is_gzipped(named),
            separator="\t" if format == "tsv" else ",",
            null_value='""' if len(rows.collect_schema()) == 1 else "",
        )


def _without_blanks(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Put NA among the values of a row that has none, since readers skip a blank one."""
    values = rows.select(cs.numeric() | cs.temporal()).collect_schema()
    for name in sorted(values, key=lambda name: values[name].is_temporal())[:1]:
        spelled = col(name).dt.to_string("iso:strict") if values[name] == pl.Datetime else None
        spelled = as_text(name, values[name]) if spelled is None else spelled
        texts = cs.string(include_categorical=True) | cs.enum()
        is_empty = texts.cast(pl.String).str.strip_chars().fill_null("") == ""
        is_blank = pl.all_horizontal((~texts).is_null(), is_empty)
        return rows.with_columns(spelled.fill_null(pl.when(is_blank).then(pl.lit("NA"))))
    return rows


def _refuse_infinities(rows: pl.LazyFrame, named: Place) -> None:
    """JSON has none, and Polars would write null in their place."""
    found = rows.select(
        any_float(col(name), dtype, pl.Expr.is_infinite).alias(name)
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


def as_typed(cells: pl.DataFrame) -> pl.DataFrame:
    """Take off a table of text the apostrophes that `formula_safe` has put before formulas."""

    def bare(text: pl.Expr) -> pl.Expr:
        return pl.when(text.str.contains(_FORMULA)).then(text.str.strip_prefix("'")).otherwise(text)

    names = pl.DataFrame({"old": cells.columns}, {"old": pl.String})
    return cells.select(bare(pl.all())).rename(
        dict(names.with_columns(new=bare(pl.first())).rows())
    )
