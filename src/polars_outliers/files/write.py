"""Writing a typed table in any of the formats."""

from pathlib import Path
from typing import Literal

import polars as pl
import polars.selectors as cs

from polars_outliers.base.errors import OutlierError
from polars_outliers.files.excel import write_workbook
from polars_outliers.files.paths import FORMATS, format_of, is_gzipped


def output_format(path: Path) -> str:
    """Return the format that an output's name asks for."""
    format = format_of(path)
    if format is None or path.suffix.lower() == ".xlsm":
        endings = ", ".join(ending for ending in FORMATS if ending != ".xlsm")
        raise OutlierError(f"{path}: end the name with one of {endings}, to choose the format")
    if is_gzipped(path) and format not in ("csv", "tsv", "jsonl"):
        raise OutlierError(f"{path}: only CSV, TSV and JSON Lines are gzipped")
    return format


def write_table(frame: pl.LazyFrame, path: Path, format: str, named: Path) -> None:
    """Stream a table to `path`. `named` is the name that the file will have."""
    packing: Literal["gzip", "uncompressed"] = "gzip" if is_gzipped(named) else "uncompressed"
    if format == "parquet":
        frame.sink_parquet(path)
    elif format == "ipc":
        frame.sink_ipc(path)
    elif format == "xlsx":
        write_workbook(frame, path)
    elif format == "jsonl":
        # Polars would write null in its place.
        for infinite in frame.select(cs.float().is_infinite().any()).collect():
            if infinite.item():
                raise OutlierError(
                    f"{named}: JSON can't hold the infinity in {infinite.name!r}: write CSV"
                )
        frame.sink_ndjson(path, compression=packing, check_extension=False)
    else:
        if nested := frame.select(cs.nested() | cs.binary()).collect_schema().names():
            raise OutlierError(f"{named}: cells of text can't hold {nested[0]!r}: write Parquet")
        frame.with_columns(cs.duration().dt.to_string("iso")).sink_csv(
            path,
            separator="\t" if format == "tsv" else ",",
            compression=packing,
            check_extension=False,
        )
