"""Parsing some columns of a delimited file with Polars, a block at a time, on all threads.

The first rows suggest which columns are plainly numbers. Every later cell must bear that out, or
the columns are read as text, for `inference` to look at.
"""

import csv
import io
import math
import re
from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import filterfalse
from typing import cast

import numpy as np
import polars as pl

from polars_outliers.base import unstable
from polars_outliers.base.batches import source_changed
from polars_outliers.base.columns import col
from polars_outliers.base.executor import Local
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.raw import LINE, Dialect, Needs, RawTable
from polars_outliers.io.text import numbers
from polars_outliers.io.text.decoding import Text
from polars_outliers.io.text.records import (
    Records,
    TextBlock,
    read_records,
    split_lines,
    threads_for,
)

SAMPLE_ROWS = 400
_BRIEF_ROWS = 1000
_SAMPLE_CELLS = 100_000
# A job that needs every column holds them up to this size, and else parses them at each pass.
_MAX_WHOLE_BYTES = 2**30
_MAX_GROWTH = 4  # Of text into columns: a cell of three letters and its separator take 16 bytes.
# Doubting one cell takes as long as searching this many for codes, in their bytes.
_CELLS_PER_DOUBT = 4
# These keep Polars' threads busy between queries, which saves a fifth of the time on two cores.
_SPARE_THREADS = 2
_PLAIN = {
    decimal_mark: re.compile(rf"(?:-?\d+(?:[{decimal_mark}]\d+)?(?:e[+-]?\d+)?)?")
    for decimal_mark in ".,"
}
# A decimal mark that can't be a thousands separator.
_EVIDENT = {
    decimal_mark: re.compile(
        rf"-?(?:\d+[{decimal_mark}](?:\d\d?|\d{{4,}})|0[{decimal_mark}]\d+)(?:e[+-]?\d+)?"
    )
    for decimal_mark in ".,"
}
_WHOLE = re.compile(r"(?:0|-?[1-9][0-9]{0,17})?")


@dataclass(frozen=True)
class Types:
    """How columns are parsed. Those that aren't listed are text, as it was typed.

    Attributes
    ----------
    doubted
        The integers that may yet turn out to be codes, such as 00501.
    missing
        The word for a missing number.
    trimmed
        The text whose padding is taken off.
    coded
        The keys that are held as categories, in a quarter of the room.
    """

    floats: Collection[str] = ()
    integers: Collection[str] = ()
    doubted: Collection[str] = ()
    trimmed: Collection[str] = ()
    coded: Mapping[str, pl.Categorical] = field(default_factory=dict)
    decimal_mark: str = "."
    missing: str | None = None

    def of(self, name: str) -> pl.DataType:
        """Give a column's type."""
        if name in self.floats:
            return pl.Float64()
        return pl.Int64() if name in self.integers else pl.String()


class _Misfit(Exception):
    """A cell doesn't bear out its column's type."""


def parse_text(
    data: bytes, text: Text, dialect: Dialect, names: Sequence[str], is_regular: bool
) -> pl.DataFrame:
    """Give some columns of whole records, none of them blank, as they were typed."""
    return _parse(data, text, dialect, names, is_regular, Types())


def _parse(
    data: bytes, text: Text, dialect: Dialect, names: Sequence[str], is_regular: bool, types: Types
) -> pl.DataFrame:
    separator = dialect.separator
    if not is_regular:
        records = read_records(text, split_lines(data), separator)
        csv.writer(regular := io.StringIO()).writerows(each.cells for each in records)
        data, separator = regular.getvalue().encode(), ","
    # Even with decimal commas Polars takes 1.250 for 1.25, and it takes 00501 for 501.
    has_commas = types.decimal_mark == "," and separator != "," and b"." not in data
    commas = (
        [] if types.decimal_mark == "." or has_commas else [n for n in names if n in types.floats]
    )
    codes = [name for name in names if name in types.doubted]
    if len(codes) * _CELLS_PER_DOUBT > len(dialect.headings):
        odd = Records(data, separator).columns_with_codes()
        codes = [name for at, name in enumerate(dialect.headings) if at in odd and name in codes]
    direct = {name: types.of(name) for name in names} | dict.fromkeys(commas + codes, pl.String())
    numeric = [name for name in names if types.of(name) != pl.String]
    # A header of our own also keeps Polars from taking the first bytes for a mark or a format.
    own = {name: str(position) for position, name in enumerate(dialect.headings)}
    missing = {own[name]: types.missing for name in numeric if types.missing}
    rows = pl.scan_csv(
        ('"' + f'"{separator}"'.join(own.values()) + '"\n').encode() + data,
        separator=separator,
        schema={own[name]: direct.get(name, pl.String) for name in own},
        decimal_comma=has_commas,
        null_values=missing or None,
        truncate_ragged_lines=True,
    ).select(pl.col(own[name]).alias(name) for name in names)
    doubts = [numbers.may_be_code(col(name)) for name in codes]
    doubts += (col(name).str.contains(".", literal=True) for name in commas)
    read = [col(name).replace("", None).cast(pl.Int64) for name in codes]
    read += (
        col(name).replace("", None).str.replace(",", ".", literal=True).cast(pl.Float64)
        for name in commas
    )
    words = [name for name in names if name not in numeric]
    read += (_trimmed(col(n)) for n in words if n in types.trimmed and n not in types.coded)
    if doubts:
        read.append(pl.any_horizontal(doubts).alias(LINE))
    try:
        table = (rows.with_columns(read) if read else rows).collect()
    except pl.exceptions.PolarsError:
        if numeric:
            raise _Misfit from None
        raise
    if doubts and table.drop_in_place(LINE).any():
        raise _Misfit
    # Within the query, the cast to categories takes twice as long.
    return pl.DataFrame(
        [
            each.cast(types.coded[each.name]) if each.name in types.coded else _checked(each)
            for each in table.get_columns()
        ]
    )


def _trimmed(cells: pl.Expr) -> pl.Expr:
    return cells.str.strip_chars().replace("", None)


def _checked(values: pl.Series) -> pl.Series:
    """Make NaN null, and refuse floats that may have been IDs."""
    if values.dtype != pl.Float64:
        return values
    # The largest and the smallest clear nearly every column, and the sum is NaN if any value is.
    ends = cast(list[float | None], [values.max(), values.min()])
    if all(abs(end or 0) < 2.0**53 for end in ends) and not math.isnan(values.sum()):
        return values
    if pl.select(numbers.may_be_long(pl.lit(values)).any()).item():
        raise _Misfit
    return pl.select(pl.lit(values).fill_nan(None)).to_series()


@dataclass(frozen=True)
class DelimitedColumns:
    """The columns of a delimited file, of which some may be held.

    Those that are held as categories have their trimmed `words`.
    """

    text: Text
    dialect: Dialect
    blocks: Sequence[TextBlock]
    names: Sequence[str]
    types: Types = field(default_factory=Types)
    held: Mapping[TextBlock, pl.DataFrame] = field(default_factory=dict)
    words: Mapping[str, pl.Series] = field(default_factory=dict)

    def read(self, block: TextBlock, names: Sequence[str]) -> pl.DataFrame:
        """Give some columns of a block, in any order. `LINE` may be one."""
        own = [name for name in names if name != LINE]
        held = self.held.get(block)
        is_held = held is not None and {*own} <= {*held.columns}
        data, records = b"", None
        if (own and not is_held) or (LINE in names and not block.is_plain):
            data = self.text.read(block.start, block.stop)
            records = None if block.is_plain else Records(data, self.dialect.separator)
        found = []
        if held is not None and is_held:
            found = [
                self.words[name].gather(held[name].to_physical())
                if name in self.words
                else held[name]
                for name in own
            ]
        elif own:
            data = records.pick(records.filled) if records else data
            is_regular = records is None or records.is_regular
            found = _parse(data, self.text, self.dialect, own, is_regular, self.types).get_columns()
            if len(found[0]) != block.rows:
                raise source_changed()
        if LINE in names:
            above = records.lines_above(records.filled) if records else np.arange(block.rows)
            found.append(pl.Series(LINE, block.line + above, pl.Int64))
        return pl.DataFrame(found)


@dataclass(frozen=True, kw_only=True)
class ParsedTable(RawTable):
    """A delimited file whose columns have been given their types."""

    columns: DelimitedColumns


def scan_columns(files: Sequence[DelimitedColumns], added: Mapping[str, pl.Series]) -> pl.LazyFrame:
    """Give a query over files that parses only the columns that are selected from it.

    The `added` columns have a value for each file. Polars is slow to stream a query for each.
    """
    schema = {name: file.types.of(name) for file in files for name in file.names}
    schema |= {LINE: pl.Int64()} | {name: values.dtype for name, values in added.items()}
    blocks = [(index, block) for index, file in enumerate(files) for block in file.blocks]

    def read(names: list[str], placed: tuple[int, TextBlock]) -> pl.DataFrame:
        index, block = placed
        own = {*files[index].names, LINE}
        rows = files[index].read(block, [name for name in names if name in own])

        def filler(name: str) -> pl.Series:
            if name in added:
                return added[name].alias(name).new_from_index(index, block.rows)
            return pl.Series(name, dtype=schema[name]).clear(block.rows)

        return pl.DataFrame([rows[name] if name in own else filler(name) for name in names])

    def batches(
        names: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        asked = set(schema if names is None else names)
        wanted = [name for name in schema if name in asked] or [LINE]
        # A few first rows repay no reading ahead.
        is_brief = limit is not None and limit <= _BRIEF_ROWS
        threads = Local() if is_brief else threads_for(blocks)
        done = 0
        for rows in threads.map(partial(read, wanted), blocks):
            rows = rows if limit is None else rows.head(limit - done)
            yield rows if predicate is None else rows.filter(predicate)
            if (done := done + rows.height) == limit:
                return

    return unstable.python_source(batches, pl.Schema(schema))


def held_column(files: Sequence[DelimitedColumns], name: str, coded: bool) -> pl.Series | None:
    """Join the blocks of a column, if all are held: numbers, or if `coded` the codes of a key."""
    frames = [rows for file in files for rows in file.held.values()]
    is_alike = all(file.words is files[0].words for file in files)
    if not (frames and is_alike and all(name in rows for rows in frames)):
        return None
    values = pl.concat([rows[name] for rows in frames], rechunk=False)
    if name not in files[0].words:
        return values if values.dtype.is_numeric() else None
    if not coded:
        return None
    return files[0].words[name].alias("").cast(pl.Categorical).gather(values.to_physical())


def parse_needed(
    raw_tables: Sequence[RawTable], options: ReadOptions, needs: Needs
) -> list[ParsedTable]:
    """Give delimited files of one kind with the columns that a job needs as plain numbers.

    Those are all parsed once, so that no later pass fails, and are held if they fit.
    """
    files = [
        DelimitedColumns(
            raw.text, raw.dialect, [each for each in raw.blocks if each.rows], raw.names
        )
        for raw in raw_tables
        if raw.text and raw.dialect
    ]
    named = {*needs.values, *needs.keys}
    names = [*dict.fromkeys(n for file in files for n in file.names)]
    sample = _sample(files, [name for name in names if name in named or not needs.only_named])
    types = _evident_types(sample, files[0].dialect.separator, options, needs)
    kept = _to_hold(files, sample, types, needs)
    repeated = [
        n for n in types.trimmed if n in kept and 2 * sample[n].alias("").n_unique() < sample.height
    ]
    try:
        files = _parsed(files, types, kept, repeated, needs)
    except _Misfit:
        files = _parsed(files, Types(trimmed=types.trimmed), kept, repeated, needs)
    return [_with_columns(*pair) for pair in zip(raw_tables, files, strict=True)]


def _with_columns(raw: RawTable, columns: DelimitedColumns) -> ParsedTable:
    own = {each.name: getattr(raw, each.name) for each in fields(RawTable)}
    own["cells"] = scan_columns([columns], {})
    return ParsedTable(**own, columns=columns)


def _sample(files: Sequence[DelimitedColumns], names: Sequence[str]) -> pl.DataFrame:
    height = min(SAMPLE_ROWS, max(_SAMPLE_CELLS // max(len(names), 1), 10))
    return scan_columns(files, {}).select(map(col, names)).head(height).collect()


def _to_hold(
    files: Sequence[DelimitedColumns], sample: pl.DataFrame, types: Types, needs: Needs
) -> set[str]:
    """Choose the columns to hold: all that may be needed, those that are judged, or none."""
    blocks, max_bytes = [each for file in files for each in file.blocks], needs.max_held_bytes
    if max_bytes is None:
        return {*sample.columns}
    size_bytes = _MAX_GROWTH * sum(block.size_bytes for block in blocks)
    if not needs.only_named and size_bytes <= min(max_bytes, _MAX_WHOLE_BYTES):
        return {*sample.columns}
    judged = {*needs.values, *needs.keys}
    judged.update([*types.floats, *types.integers] if needs.every_number else [])
    # A string takes 16 bytes beside its text.
    row_bytes = sum(
        16 + each.estimated_size() / max(len(each), 1) if types.of(each.name) == pl.String else 8
        for each in sample
        if each.name in judged
    )
    fits = row_bytes * sum(block.rows for block in blocks) <= max_bytes
    return judged.intersection(sample.columns) if fits else set()


def _parsed(
    files: Sequence[DelimitedColumns],
    types: Types,
    kept: Collection[str],
    repeated: Collection[str],
    needs: Needs,
) -> list[DelimitedColumns]:
    """Parse the columns of numbers, and hold the `kept` ones: `repeated` text as codes."""
    texts = [name for name in repeated if types.of(name) == pl.String]
    coded = {name: dtype for name in texts if (dtype := unstable.own_categorical()) is not None}
    coding = replace(types, coded=coded)

    def parse(placed: tuple[DelimitedColumns, TextBlock]) -> pl.DataFrame:
        file, block = placed
        own = [name for name in file.names if name in kept or types.of(name) != pl.String]
        rows = replace(file, types=coding).read(block, own)
        return pl.DataFrame([each for each in rows.get_columns() if each.name in kept])

    blocks = [(file, block) for file in files for block in file.blocks]
    frames = deque[pl.DataFrame]()
    for rows in threads_for(blocks, _SPARE_THREADS).map(parse, blocks):
        frames.append(rows)
        needs.progress(len(frames) / len(blocks))
    words = {
        name: pl.select(_trimmed(pl.lit(dtype.categories.to_series()))).to_series().alias(name)
        for name, dtype in coded.items()
    }
    return [
        replace(
            file, types=types, held={block: frames.popleft() for block in file.blocks}, words=words
        )
        for file in files
    ]


def _evident_types(
    sample: pl.DataFrame, separator: str, options: ReadOptions, needs: Needs
) -> Types:
    """Pick the columns that Polars can read as numbers itself, going by their first cells."""
    typed = {
        each.name: [(cell or "").strip() for cell in each.to_list()]
        for each in sample
        if each.name not in needs.text
    }
    word = _missing_word(typed.values(), options)
    columns = {name: [cell for cell in cells if cell != word] for name, cells in typed.items()}
    integers = {
        name
        for name, cells in columns.items()
        # Under a format such as %Y%m%d, digits may be a date.
        if any(cells) and all(map(_WHOLE.fullmatch, cells)) and "%" not in (options.dates or "")
    }
    keys = {*needs.keys} - {*needs.values}
    types = Types((), integers, integers - {*needs.values}, keys, missing=word)
    for decimal_mark in options.decimal or ".,":
        floats = {name for name, cells in columns.items() if _are_floats(cells, decimal_mark)}
        if floats and decimal_mark != separator:
            return replace(types, floats=floats, decimal_mark=decimal_mark)
    return types


def _missing_word(columns: Collection[list[str]], options: ReadOptions) -> str | None:
    """Give the commonest word for a missing value, such as R's NA. Polars takes only one."""
    given = filterfalse(numbers.is_number, options.missing)  # A number must stay, to be written.
    words = {*numbers.MISSING, *given} - {"", *numbers.SIGNS}
    found = Counter(cell for cells in columns for cell in cells if cell in words)
    return found.most_common(1)[0][0] if found else None


def _are_floats(cells: list[str], decimal_mark: str) -> bool:
    if not all(map(_PLAIN[decimal_mark].fullmatch, cells)):
        return False
    evident = sum(map(bool, map(_EVIDENT[decimal_mark].fullmatch, cells)))
    # One 1,23 among many like 1,234 may be a slip, which the other columns have a say in.
    return evident > 0 and (
        decimal_mark == "." or 2 * evident >= sum("," in cell for cell in cells)
    )
