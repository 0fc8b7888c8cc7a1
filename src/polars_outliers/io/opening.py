"""Opening each file with the reader for its format."""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from polars_outliers.base.errors import OutlierError
from polars_outliers.io import limits, paths
from polars_outliers.io.arrow.scan import TypedTable, read_arrow
from polars_outliers.io.buckets import Address, each
from polars_outliers.io.excel import read_workbook
from polars_outliers.io.names import fold
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.parquet.scan import read_parquet
from polars_outliers.io.paths import InputFile
from polars_outliers.io.raw import Progress, RawTable, unwatched
from polars_outliers.io.table import naming
from polars_outliers.io.text.delimited import read_delimited
from polars_outliers.io.text.jsonl import read_jsonl

# Up to this much, JSON Lines are held, since each query over a small file has a fixed cost.
_SMALL_BYTES = 2**25


def open_tables(
    sources: Sequence[InputFile],
    options: ReadOptions,
    scratch: Path,
    *,
    hold: bool,
    progress: Progress = unwatched,
) -> Iterator[RawTable]:
    """Open each file, spelling a column that they share as the first of them does."""

    def show(source: InputFile, done: float) -> None:
        progress((opened_bytes + done * source.size) / size_bytes)

    def opened(source: InputFile) -> RawTable:
        with naming(source.path):
            raw = _open(source, options, scratch, hold, known, partial(show, source))
            limits.check_width(source.path, len(raw.names))
        return raw

    opened_bytes, size_bytes = 0, sum(source.size for source in sources)
    hold = hold or size_bytes <= _SMALL_BYTES
    known: dict[object, Any] = {}
    spelled: dict[str, str] = {}
    spellings: dict[tuple[str, ...], dict[str, str]] = {}
    is_far = any(isinstance(source.path, Address) for source in sources)
    for source, raw in zip(sources, each(opened, sources, waits=is_far), strict=True):
        opened_bytes += source.size
        show(source, 0)
        if (names := tuple(raw.names)) not in spellings:
            own = set(names)
            renames = {name: spelled.get(fold(name), name) for name in names}
            spellings[names] = {old: new for old, new in renames.items() if new not in own}
            spelled = {fold(name): name for name in names} | spelled
        renames = spellings[names]
        if not renames or len(set(renames.values())) < len(renames):
            yield raw
        elif isinstance(raw, TypedTable):
            yield raw.renamed(renames)
        else:
            dialect = raw.dialect and dataclasses.replace(
                raw.dialect, headings=[renames.get(name, name) for name in raw.dialect.headings]
            )
            cells = raw.cells.rename(renames)
            yield dataclasses.replace(raw, cells=cells, dialect=dialect, is_respelled=True)


def _open(
    source: InputFile,
    options: ReadOptions,
    scratch: Path,
    hold: bool,
    known: dict[object, Any],
    progress: Progress,
) -> RawTable:
    path = source.path
    by_suffix = {".json": "jsonl", ".xls": "xls", ".ods": "ods"}.get(path.suffix.lower(), "csv")
    format = options.format or paths.format_of(path) or by_suffix
    if not source.size:
        raise OutlierError(f"{path} is empty")
    if format == "parquet":
        return read_parquet(path, known)
    if isinstance(path, Address):
        raise OutlierError(f"{path}: only Parquet is read from a bucket: copy the file here first")
    match format:
        case "ipc":
            return read_arrow(path)
        case "csv" | "tsv":
            return read_delimited(path, format, options, scratch, progress)
        case "jsonl":
            return read_jsonl(path, options, scratch, hold=hold)
        case "xlsx":
            return read_workbook(path, options)
    formats = ", ".join(dict.fromkeys(paths.FORMATS.values()))
    raise OutlierError(f"{path}: the format {format!r} is not one of {formats}")
