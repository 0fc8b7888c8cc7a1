"""Many files as one table."""

import dataclasses
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.files import limits, paths
from polars_outliers.files.delimited import read_delimited
from polars_outliers.files.excel import read_workbook
from polars_outliers.files.jsonl import read_jsonl
from polars_outliers.files.names import fold, resolve
from polars_outliers.files.options import ReadOptions
from polars_outliers.files.readings import Needs, Reading, settle
from polars_outliers.files.sheet import FILE, LINE, Sheet


@dataclass(frozen=True)
class Part:
    """One file's share of a table."""

    sheet: Sheet
    rows: pl.LazyFrame  # Typed, with the partition's columns, `FILE` and any `LINE`.
    readings: dict[str, Reading]
    partition: dict[str, str | None]


@dataclass(frozen=True)
class Table:
    """The typed rows of some files, in order, and how they were read."""

    parts: list[Part]
    located: pl.LazyFrame  # With `FILE` and any `LINE`.

    @cached_property
    def frame(self) -> pl.LazyFrame:
        """The user's columns alone."""
        return self.located.drop(FILE, LINE, strict=False)

    @property
    def notes(self) -> list[str]:
        """How the files were read, each fact once."""
        notes: list[str | None] = []
        for part in self.parts:
            notes += part.sheet.format, *part.sheet.notes
            notes += (reading.note for reading in part.readings.values())
        return [note for note in dict.fromkeys(notes) if note]

    @property
    def left_out(self) -> dict[str, str]:
        """The columns that look like numbers but stay text, each with the reason."""
        readings = (item for part in self.parts for item in part.readings.items())
        return {name: reading.left_out for name, reading in readings if reading.left_out}

    @contextmanager
    def naming_unreadable(self) -> Iterator[None]:
        """If a query over the table fails, find the file that is at fault."""
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            for part in self.parts:
                with naming(part.sheet.path):
                    part.rows.sink_batches(lambda _: None)
            raise


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Say which file Polars failed on, and leave out its advice on arguments of its own."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise OutlierError(f"{path} can't be read: {cause}") from error


def open_sheets(
    files: Sequence[Path], options: ReadOptions, scratch: Path, *, hold: bool
) -> Iterator[Sheet]:
    """Open each file, spelling a column that they share as the first of them does."""
    spelled: dict[str, str] = {}
    for path in files:
        with naming(path):
            try:
                sheet = _open(path, options, scratch, hold)
            except UnicodeError as error:
                mend = options.mend("encoding", "latin-1")
                raise OutlierError(f"{path}: {error}. Name its encoding, as in {mend}") from None
            names = sheet.names
        limits.check_width(path, len(names))
        own = set(names)
        renames = {name: spelled.get(fold(name), name) for name in names}
        renames = {old: new for old, new in renames.items() if new not in own}
        if renames and len(set(renames.values())) == len(renames):
            dialect = sheet.dialect and dataclasses.replace(
                sheet.dialect, headings=[renames.get(name, name) for name in sheet.dialect.headings]
            )
            sheet = dataclasses.replace(sheet, cells=sheet.cells.rename(renames), dialect=dialect)
        spelled = {fold(name): name for name in names} | spelled
        yield sheet


def _open(path: Path, options: ReadOptions, scratch: Path, hold: bool) -> Sheet:
    by_suffix = {".json": "jsonl", ".xls": "xls", ".ods": "ods"}.get(path.suffix.lower(), "csv")
    format = options.format or paths.format_of(path) or by_suffix
    if not path.stat().st_size:
        raise OutlierError(f"{path} is empty")
    match format:
        case "parquet":
            # In full, since a Dask worker in another folder may run this plan.
            scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
            return Sheet(path, format, scan)
        case "ipc":
            return Sheet(path, format, pl.scan_ipc(path, glob=False, hive_partitioning=False))
        case "csv" | "tsv":
            return read_delimited(path, format, options, scratch, hold=hold)
        case "jsonl":
            return read_jsonl(path, options, scratch, hold=hold)
        case "xlsx":
            return read_workbook(path, options)
    known = ", ".join(dict.fromkeys(paths.FORMATS.values()))
    raise OutlierError(f"{path}: the format {format!r} is not one of {known}")


def names_in(sheets: Sequence[Sheet]) -> list[str]:
    """Return the columns of the table that these files make."""
    own = [name for sheet in sheets for name in sheet.names]
    keys = [key for sheet in sheets for key in paths.partition_of(sheet.path)]
    return list(dict.fromkeys(own + keys))


def assemble(sheets: Sequence[Sheet], options: ReadOptions, needs: Needs) -> Table:
    """Type the files' columns and stack their rows."""
    names = names_in(sheets)
    as_text = {resolve(name, names) for name in options.text}
    needs = dataclasses.replace(needs, text=as_text)
    partitions = [_own_partition(sheet) for sheet in sheets]
    keys = _typed_partitions(partitions, as_text)
    for sheet, partition in zip(sheets, partitions, strict=True):
        present = {*sheet.names, *partition}
        for name in [*needs.values, *needs.spared]:
            if name not in present:
                raise OutlierError(f"{sheet.path} has no column {name!r}, as other files do")

    # Files of one kind are read alike, so what one shows of a column settles it for all.
    kinds: dict[object, list[int]] = {}
    for index, sheet in enumerate(sheets):
        kind = (sheet.format, sheet.dialect and sheet.dialect.separator)
        kinds.setdefault(kind, []).append(index)
    parts: dict[int, Part] = {}
    sheets = list(sheets)
    for members in kinds.values():
        agreed = _agreeing([sheets[i] for i in members])
        for index, sheet in zip(members, agreed, strict=True):
            sheets[index] = sheet
        marks = {name: mark for i in members for name, mark in sheets[i].marks.items()}
        cells = [sheets[i].cells.with_columns(pl.lit(i, pl.UInt32).alias(FILE)) for i in members]
        kin = sheets[members[0]]
        if kin.is_typed:
            _check_types([sheets[i].path for i in members], cells)
        with naming(kin.path):
            joint = pl.concat(cells, how="diagonal_relaxed")
            if not kin.is_typed:
                kept = pl.selectors.by_name(as_text, require_all=False)
                joint = joint.with_columns(kept.cast(pl.String))
            readings = settle(joint, sheets, kin, options, needs, marks)
            types = joint.collect_schema()
        for index, rows in zip(members, cells, strict=True):
            rows = _typed(rows, sheets[index], readings, types).with_columns(
                pl.lit(keys[key][index], keys[key].dtype).alias(key) for key in partitions[index]
            )
            parts[index] = Part(sheets[index], rows, readings, partitions[index])

    ordered = [parts[index] for index in range(len(sheets))]
    frames = [part.rows for part in ordered]
    if len(kinds) > 1:
        _check_types([sheet.path for sheet in sheets], frames)
    return Table(ordered, pl.concat(frames, how="diagonal_relaxed"))


def _agreeing(kin: list[Sheet]) -> list[Sheet]:
    """Take as text, in all files, a column that is text in one or has two decimal marks."""
    text: set[str] = set()
    marks: dict[str, set[str]] = defaultdict(set)
    for sheet in kin:
        if sheet.dialect:
            text.update(sheet.cells.select(pl.selectors.string()).collect_schema())
        for name, mark in sheet.marks.items():
            marks[name].add(mark)
    text.update(name for name, found in marks.items() if len(found) > 1)
    agreed = [sheet.with_text(text) for sheet in kin]
    # A file that is read again may give up on its other columns too.
    return kin if all(map(operator.is_, kin, agreed)) else _agreeing(agreed)


def _typed(
    cells: pl.LazyFrame, sheet: Sheet, readings: dict[str, Reading], joint: pl.Schema
) -> pl.LazyFrame:
    """Apply the readings, after giving a text file's columns the types of its kin."""
    schema = cells.collect_schema()
    unlike = [
        name
        for name, dtype in schema.items()
        if dtype != joint[name] and (name in readings or not (sheet.is_typed or dtype.is_nested()))
    ]
    cells = cells.with_columns(col(name).cast(joint[name]) for name in unlike)
    return cells.with_columns(
        readings[name].values.alias(name) for name in schema if name in readings
    )


def _own_partition(sheet: Sheet) -> dict[str, str | None]:
    partition = paths.partition_of(sheet.path)
    names = set(sheet.names) if partition else set()
    return {key: value for key, value in partition.items() if key not in names}


def _typed_partitions(
    partitions: list[dict[str, str | None]], as_text: set[str]
) -> dict[str, pl.Series]:
    """Give each folder key the type that all its values have: integer, date or text."""
    keys = {}
    for key in {key for partition in partitions for key in partition}:
        text = keys[key] = pl.Series([each.get(key) for each in partitions], dtype=pl.String)
        for typed in text.cast(pl.Int64, strict=False), text.str.to_date("%F", strict=False):
            # month=01 is a number, where zip=00501 is not.
            is_faithful = (typed.cast(pl.String) == text) | (text.str.len_bytes() == 2)
            if key not in as_text and typed.count() == text.count() and is_faithful.all():
                keys[key] = typed
    return keys


def _check_types(files: list[Path], frames: list[pl.LazyFrame]) -> None:
    """Refuse to stack a column whose types would only meet as text, or not at all."""

    def family(dtype: pl.DataType) -> object:
        if dtype.is_numeric():
            return "number"
        return "text" if dtype in (pl.Categorical, pl.Enum, pl.String) else dtype.base_type()

    first: dict[str, tuple[Path, pl.DataType]] = {}
    for path, frame in zip(files, frames, strict=True):
        for name, dtype in frame.collect_schema().items():
            if dtype != pl.Null:
                other, known = first.setdefault(name, (path, dtype))
                if family(known) != family(dtype):
                    raise OutlierError(
                        f"column {name!r} is {known} in {other} but {dtype} in {path}: give it "
                        f"one type, or read the files apart"
                    )
