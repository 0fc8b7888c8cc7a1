"""Many files as one table."""

import dataclasses
import operator
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path

import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.buckets import Address, Place, cause_of, each
from polars_outliers.files import agreement, limits, paths
from polars_outliers.files.delimited import read_delimited
from polars_outliers.files.excel import read_workbook
from polars_outliers.files.jsonl import read_jsonl
from polars_outliers.files.names import fold, resolve
from polars_outliers.files.options import ReadOptions
from polars_outliers.files.paths import Source
from polars_outliers.files.readings import Needs, Reading, settle
from polars_outliers.files.sheet import FILE, LINE, Sheet
from polars_outliers.files.typed import TypedSheet, read_typed, scan_together

_UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)


@dataclass(frozen=True)
class Part:
    """One file's share of a table."""

    sheet: Sheet
    readings: dict[str, Reading]
    partition: dict[str, str | None]
    cells: pl.LazyFrame  # Ready for the readings, with the partition's columns and `FILE`.
    schema: pl.Schema  # Of `rows`.
    casts: Sequence[pl.Expr] = ()  # To the types that all files agree on.

    @cached_property
    def rows(self) -> pl.LazyFrame:
        """The values to judge, with the partition's columns, `FILE` and any `LINE`."""
        return self._read(self.readings)

    @cached_property
    def stored(self) -> pl.LazyFrame:
        """The values to write: `rows`, with those of a typed file that stand for missing ones."""
        return self._read([name for name, one in self.readings.items() if not one.only_hides])

    def _read(self, names: Collection[str]) -> pl.LazyFrame:
        rows = self.cells
        read = [self.readings[name].values.alias(name) for name in names if name in self.schema]
        for columns in filter(None, (read, self.casts)):
            rows = rows.with_columns(columns)
        return rows


@dataclass(frozen=True)
class Table:
    """The typed rows of some files, in order, and how they were read."""

    parts: list[Part]
    keys: dict[str, pl.Series]  # For each partition key, every file's value.
    _agreed: dict[str, pl.DataType] = field(default_factory=dict)

    @cached_property
    def schema(self) -> pl.Schema:
        """The user's columns. Where files differ, their values may yet call for another type."""
        names = (name for name in self._holders if name not in (FILE, LINE))
        return pl.Schema({name: agreement.candidates([*self._holders[name]])[0] for name in names})

    @property
    def frame(self) -> pl.LazyFrame:
        """The user's columns alone."""
        return self.stacked().drop(FILE, LINE, strict=False)

    def stacked(
        self,
        names: Iterable[str] | None = None,
        *,
        files: Iterable[int] | None = None,
        stored: bool = False,
        or_text: bool = False,
    ) -> pl.LazyFrame:
        """Give columns, then `FILE` and any `LINE`, each in a type that holds all files' values.

        A column with no such type is an error, or with `or_text` becomes text.
        """
        wanted: dict[str, pl.DataType | None] = {}
        for name in [*(self.schema if names is None else names), FILE, *{LINE} & {*self._holders}]:
            try:
                wanted[name] = self.agreed(name)
            except OutlierError:
                if not or_text:
                    raise
                wanted[name] = None
        selections: dict[int, list[pl.Expr]] = {}
        frames = []
        for part in self._runs if files is None else (self.parts[index] for index in files):
            # Like files share one schema, which spares a thousand of them most of the work.
            if (own := id(part.schema)) not in selections:
                selections[own] = [
                    agreement.conform(name, part.schema.get(name), dtype)
                    for name, dtype in wanted.items()
                ]
            frames.append((part.stored if stored else part.rows).select(selections[own]))
        return pl.concat(frames)

    @cached_property
    def _runs(self) -> list[Part]:
        """The parts, with like Parquet files as one: Polars is slow to stream many scans."""
        runs: list[Part] = []
        for _, alike in groupby(enumerate(self.parts), lambda pair: _run_key(*pair)):
            indices, parts = zip(*alike, strict=True)
            if len(parts) > 1:
                added = {key: self.keys[key].gather(list(indices)) for key in parts[0].partition}
                added[FILE] = pl.Series(indices, dtype=pl.UInt32)
                cells = scan_together([part.sheet for part in parts], added)
                runs.append(dataclasses.replace(parts[0], cells=cells))
            else:
                runs += parts
        return runs

    def agreed(self, name: str) -> pl.DataType:
        """Give the type that holds every file's values of a column."""
        if name not in self._agreed:
            holders = self._holders[name]
            if len(holders) == 1:
                return next(iter(holders))
            shares = [
                agreement.Share(dtype, [p.sheet.path for p in parts], [p.stored for p in parts])
                for dtype, parts in holders.items()
            ]
            with self.naming_unreadable():
                self._agreed[name] = agreement.agree(name, shares)
        return self._agreed[name]

    @cached_property
    def _holders(self) -> dict[str, dict[pl.DataType, list[Part]]]:
        """For each column, the parts that give it each type."""
        alike: dict[int, list[Part]] = defaultdict(list)
        for part in self.parts:
            alike[id(part.schema)].append(part)
        holders: dict[str, dict[pl.DataType, list[Part]]] = {}
        for parts in alike.values():
            for name, dtype in parts[0].schema.items():
                holders.setdefault(name, {}).setdefault(dtype, []).extend(parts)
        return holders

    @property
    def hides(self) -> bool:
        """Whether any part's `stored` values differ from its `rows`."""
        return any(one.only_hides for part in self.parts for one in part.readings.values())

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
        except _UNREADABLE as error:
            if isinstance(error, OSError) and error.errno:
                raise  # Not Polars', so it names its own file.
            for part in self.parts:
                with naming(part.sheet.path):
                    part.rows.select(pl.all().hash().max()).collect()
            if "://" in str(error):
                raise OutlierError(cause_of(error)) from None
            raise


def _run_key(index: int, part: Part) -> object:
    is_direct = isinstance(part.sheet, TypedSheet) and part.sheet.is_direct
    return id(part.schema), is_direct or str(index)


@contextmanager
def naming(path: Place) -> Iterator[None]:
    """Say which file Polars failed on, and leave out its advice on arguments of its own."""
    try:
        yield
    except _UNREADABLE as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise OutlierError(f"{path} can't be read: {cause_of(error)}") from None


def open_sheets(
    sources: Sequence[Source], options: ReadOptions, scratch: Path, *, hold: bool
) -> Iterator[Sheet]:
    """Open each file, spelling a column that they share as the first of them does."""

    def opened(source: Source) -> Sheet:
        with naming(source.path):
            sheet = _open(source, options, scratch, hold, known)
            limits.check_width(source.path, len(sheet.names))
        return sheet

    known: dict[object, pl.Schema] = {}
    spelled: dict[str, str] = {}
    spellings: dict[tuple[str, ...], dict[str, str]] = {}
    is_far = any(isinstance(source.path, Address) for source in sources)
    for sheet in each(opened, sources, waits=is_far):
        if (names := tuple(sheet.names)) not in spellings:
            own = set(names)
            renames = {name: spelled.get(fold(name), name) for name in names}
            spellings[names] = {old: new for old, new in renames.items() if new not in own}
            spelled = {fold(name): name for name in names} | spelled
        renames = spellings[names]
        if not renames or len(set(renames.values())) < len(renames):
            yield sheet
        elif isinstance(sheet, TypedSheet):
            yield sheet.renamed(renames)
        else:
            dialect = sheet.dialect and dataclasses.replace(
                sheet.dialect, headings=[renames.get(name, name) for name in sheet.dialect.headings]
            )
            yield dataclasses.replace(sheet, cells=sheet.cells.rename(renames), dialect=dialect)


def _open(
    source: Source, options: ReadOptions, scratch: Path, hold: bool, known: dict[object, pl.Schema]
) -> Sheet:
    path = source.path
    by_suffix = {".json": "jsonl", ".xls": "xls", ".ods": "ods"}.get(path.suffix.lower(), "csv")
    format = options.format or paths.format_of(path) or by_suffix
    if not source.size:
        raise OutlierError(f"{path} is empty")
    if format == "parquet":
        return read_typed(path, format, known)
    if isinstance(path, Address):
        raise OutlierError(f"{path}: only Parquet is read from a bucket: copy the file here first")
    match format:
        case "ipc":
            return read_typed(path, format, known)
        case "csv" | "tsv":
            return read_delimited(path, format, options, scratch, hold=hold)
        case "jsonl":
            return read_jsonl(path, options, scratch, hold=hold)
        case "xlsx":
            return read_workbook(path, options)
    formats = ", ".join(dict.fromkeys(paths.FORMATS.values()))
    raise OutlierError(f"{path}: the format {format!r} is not one of {formats}")


def names_in(sheets: Sequence[Sheet], sources: Sequence[Source]) -> list[str]:
    """Return the columns of the table that these files make."""
    own = [name for sheet in sheets for name in sheet.names]
    return list(dict.fromkeys(own + [key for source in sources for key in source.partition]))


def assemble(
    sheets: Sequence[Sheet], sources: Sequence[Source], options: ReadOptions, needs: Needs
) -> Table:
    """Type the files' columns. Those that the job `needs` get one type in all files."""
    names = names_in(sheets, sources)
    as_text = {resolve(name, names) for name in options.text}
    needs = dataclasses.replace(needs, text=as_text)
    needed = list(dict.fromkeys([*needs.values, *needs.spared]))
    partitions = [
        {key: value for key, value in source.partition.items() if key not in sheet.names}
        for sheet, source in zip(sheets, sources, strict=True)
    ]
    keys = _typed_partitions(partitions, as_text)
    # Files of one kind are read alike, so what one shows of a column settles it for all.
    kinds: dict[object, list[int]] = defaultdict(list)
    for index, sheet in enumerate(sheets):
        for name in needed:
            if name not in sheet.names and name not in partitions[index]:
                raise OutlierError(f"{sheet.path} has no column {name!r}, as other files do")
        detail = _layout(sheet) if sheet.is_typed else sheet.dialect and sheet.dialect.separator
        kinds[sheet.format, detail, getattr(sheet.path, "bucket", None)].append(index)

    parts: dict[int, Part] = {}
    sheets = list(sheets)
    for members in kinds.values():
        for index, sheet in zip(members, _agreeing([sheets[i] for i in members]), strict=True):
            sheets[index] = sheet
        with naming(sheets[members[0]].path):
            cells, readings = _settled(members, sheets, options, needs)
            schemas: dict[object, pl.Schema] = {}
            for index, rows in zip(members, cells, strict=True):
                sheet, partition = sheets[index], partitions[index]
                if partition:
                    rows = rows.with_columns(
                        pl.lit(keys[key][index], keys[key].dtype).alias(key) for key in partition
                    )
                shape = (sheet.is_typed or _layout(sheet), *partition)
                if shape not in schemas:
                    draft = Part(sheet, readings, partition, rows, rows.collect_schema())
                    schemas[shape] = draft.rows.collect_schema()
                parts[index] = Part(sheet, readings, partition, rows, schemas[shape])
    return _with_agreed(Table([parts[index] for index in range(len(sheets))], keys), needed)


def _layout(sheet: Sheet) -> tuple[tuple[str, pl.DataType], ...]:
    schema = sheet.schema if isinstance(sheet, TypedSheet) else sheet.cells.collect_schema()
    return tuple(schema.items())


def _settled(
    members: list[int], sheets: list[Sheet], options: ReadOptions, needs: Needs
) -> tuple[list[pl.LazyFrame], dict[str, Reading]]:
    """Give the cells of files of one kind, with `FILE`, and the readings of their columns."""
    kin = sheets[members[0]]
    cells = [sheets[i].cells.with_columns(pl.lit(i, pl.UInt32).alias(FILE)) for i in members]
    text = set(needs.text)
    if kin.is_typed:
        text = {name for name, dtype in _layout(kin) if dtype == pl.String}
        if not (options.missing or (text and needs.every_number) or text & {*needs.values}):
            return cells, {}
        direct = [
            one for i in members if isinstance(one := sheets[i], TypedSheet) and one.is_direct
        ]
        joint = pl.concat(cells)
        if len(direct) == len(members) > 1:
            joint = scan_together(direct, {FILE: pl.Series(members, dtype=pl.UInt32)})
        return cells, settle(joint, sheets, kin, options, needs, {})
    # A column that is text in one file, as in JSON it may be, is read from text in all.
    layouts = [_layout(sheets[index]) for index in members]
    text.update(name for layout in layouts for name, dtype in layout if dtype == pl.String)
    flat = []
    for position, layout in enumerate(layouts):
        nested = [name for name, dtype in layout if dtype.is_nested()]
        unlike = [name for name, dtype in layout if name in text and dtype != pl.String]
        if unlike := [name for name in unlike if name not in nested]:
            cells[position] = cells[position].cast(dict.fromkeys(unlike, pl.String))
        flat.append(cells[position].drop(pl.selectors.nested()) if nested else cells[position])
    marks = {name: mark for index in members for name, mark in sheets[index].marks.items()}
    joint = pl.concat(flat, how="diagonal_relaxed")
    return cells, settle(joint, sheets, kin, options, needs, marks)


def _with_agreed(table: Table, names: Sequence[str]) -> Table:
    """Give some columns their agreed types in every part, so that all are judged alike."""
    agreed = {name: table.agreed(name) for name in names}
    changes: dict[int, tuple[pl.Schema, list[pl.Expr]]] = {}
    parts = []
    for part in table.parts:
        if (own := id(part.schema)) not in changes:
            unlike = [name for name in agreed if part.schema[name] != agreed[name]]
            casts = [agreement.conform(name, part.schema[name], agreed[name]) for name in unlike]
            changes[own] = pl.Schema(dict(part.schema) | agreed), casts
        schema, casts = changes[own]
        parts.append(dataclasses.replace(part, schema=schema, casts=casts) if casts else part)
    return Table(parts, table.keys, agreed)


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


def _typed_partitions(
    partitions: list[dict[str, str | None]], as_text: set[str]
) -> dict[str, pl.Series]:
    """Give each file's value of each key, in the type that all have: integer, date or text."""
    keys = {}
    for key in {key for partition in partitions for key in partition}:
        values = text = pl.Series([one.get(key) for one in partitions], dtype=pl.String)
        for typed in text.cast(pl.Int64, strict=False), text.str.to_date("%F", strict=False):
            # month=01 is a number, where zip=00501 is not, nor is code=07 beside code=7.
            is_faithful = (typed.cast(pl.String) == text) | (text.str.len_bytes() == 2)
            is_whole = (typed.count(), typed.n_unique()) == (text.count(), text.n_unique())
            if key not in as_text and is_whole and is_faithful.all():
                values = typed
        keys[key] = values
    return keys
