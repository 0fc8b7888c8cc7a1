"""Making a table of open files: their parsers, their partitions and their agreed types."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.io import agreement
from polars_outliers.io.arrow.scan import TypedTable
from polars_outliers.io.names import resolve
from polars_outliers.io.opening import open_tables
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.parquet.scan import scan_together
from polars_outliers.io.paths import InputFile
from polars_outliers.io.raw import FILE, Needs, RawTable, doubting_encoding
from polars_outliers.io.table import Part, Table, naming
from polars_outliers.io.text.columns import ParsedTable, Types, parse_needed, scan_columns
from polars_outliers.io.text.inference import ColumnParser, infer_types


def open_table(
    sources: Sequence[InputFile], options: ReadOptions, scratch: Path, needs: Needs
) -> Table:
    """Open and `assemble` files in one step, where the `needs` don't depend on their columns."""
    raw_tables = list(open_tables(sources, options, scratch, hold=True))
    with doubting_encoding(raw_tables):
        return assemble(raw_tables, sources, options, needs)


def names_in(raw_tables: Sequence[RawTable], sources: Sequence[InputFile]) -> list[str]:
    """Return the columns of the table that these files make."""
    own = [name for raw in raw_tables for name in raw.names]
    return list(dict.fromkeys(own + [key for source in sources for key in source.partition]))


def assemble(
    raw_tables: Sequence[RawTable], sources: Sequence[InputFile], options: ReadOptions, needs: Needs
) -> Table:
    """Type the files' columns. Those that the job `needs` get one type in all files."""
    names = names_in(raw_tables, sources)
    as_text = {resolve(name, names) for name in options.text}
    needs = dataclasses.replace(needs, text=as_text)
    needed = list(dict.fromkeys([*needs.values, *needs.keys]))
    partitions = [
        {key: value for key, value in source.partition.items() if key not in raw.names}
        for raw, source in zip(raw_tables, sources, strict=True)
    ]
    keys = _typed_partitions(partitions, as_text)
    # Files of one kind are read alike, so what one shows of a column settles it for all.
    kinds: dict[object, list[int]] = defaultdict(list)
    for index, raw in enumerate(raw_tables):
        for name in needed:
            if name not in raw.names and name not in partitions[index]:
                raise OutlierError(f"{raw.path} has no column {name!r}, as other files do")
        for name, fault in raw.faults.items():
            # A typed file's other columns are copied, or else refused when they are converted.
            is_read = not raw.is_typed and (needs.to_workbook or not needs.only_named)
            if name in needed or is_read:
                raise OutlierError(fault)
        detail = _layout(raw) if raw.is_typed else raw.dialect and raw.dialect.separator
        kinds[raw.format, detail, getattr(raw.path, "bucket", None)].append(index)

    parts: dict[int, Part] = {}
    raw_tables = list(raw_tables)
    for members in kinds.values():
        with naming(raw_tables[members[0]].path):
            if raw_tables[members[0]].dialect:
                parsed = parse_needed([raw_tables[i] for i in members], options, needs)
                for index, raw in zip(members, parsed, strict=True):
                    raw_tables[index] = raw
            cells, parsers = _inferred(members, raw_tables, options, needs)
            schemas: dict[object, pl.Schema] = {}
            for index, rows in zip(members, cells, strict=True):
                raw, partition = raw_tables[index], partitions[index]
                if partition:
                    rows = rows.with_columns(
                        pl.lit(keys[key][index], keys[key].dtype).alias(key) for key in partition
                    )
                shape = (raw.is_typed or _layout(raw), *partition)
                if shape not in schemas:
                    draft = Part(raw, parsers, partition, rows, rows.collect_schema())
                    schemas[shape] = draft.rows.collect_schema()
                parts[index] = Part(raw, parsers, partition, rows, schemas[shape])
    return _with_agreed(Table([parts[index] for index in range(len(raw_tables))], keys), needed)


def _layout(raw: RawTable) -> tuple[tuple[str, pl.DataType], ...]:
    schema = raw.schema if isinstance(raw, TypedTable) else raw.cells.collect_schema()
    return tuple(schema.items())


def _inferred(
    members: list[int], raw_tables: list[RawTable], options: ReadOptions, needs: Needs
) -> tuple[list[pl.LazyFrame], dict[str, ColumnParser]]:
    """Give the cells of files of one kind, with `FILE`, and the parsers of their columns."""
    like = raw_tables[members[0]]
    cells = [raw_tables[i].cells.with_columns(pl.lit(i, pl.UInt32).alias(FILE)) for i in members]
    text = set(needs.text)
    if files := [one.columns for i in members if isinstance(one := raw_tables[i], ParsedTable)]:
        joint = scan_columns(files, {FILE: pl.Series(members, dtype=pl.UInt32)})
        return cells, infer_types(joint, raw_tables, like, options, needs, files[0].types)
    if like.is_typed:
        text = {name for name, dtype in _layout(like) if dtype == pl.String}
        if not (options.missing or (text and needs.every_number) or text & {*needs.values}):
            return cells, {}
        direct = [
            one for i in members if isinstance(one := raw_tables[i], TypedTable) and one.is_direct
        ]
        joint = pl.concat(cells)
        if len(direct) == len(members) > 1:
            joint = scan_together(direct, {FILE: pl.Series(members, dtype=pl.UInt32)})
        return cells, infer_types(joint, raw_tables, like, options, needs, Types())
    # A column that is text in one file, as in JSON it may be, is read from text in all.
    layouts = [_layout(raw_tables[index]) for index in members]
    text.update(name for layout in layouts for name, dtype in layout if dtype == pl.String)
    flat = []
    for position, layout in enumerate(layouts):
        nested = [name for name, dtype in layout if dtype.is_nested()]
        unlike = [name for name, dtype in layout if name in text and dtype != pl.String]
        if unlike := [name for name in unlike if name not in nested]:
            cells[position] = cells[position].cast(dict.fromkeys(unlike, pl.String))
        flat.append(cells[position].drop(pl.selectors.nested()) if nested else cells[position])
    joint = pl.concat(flat, how="diagonal_relaxed")
    return cells, infer_types(joint, raw_tables, like, options, needs, Types())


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
