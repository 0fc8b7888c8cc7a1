"""Parsing some columns of a delimited file with Polars, a block at a time, on all threads.

The first rows suggest which columns are plainly numbers. Every later cell must bear that out, or
the columns are read as text, for `readings` to look at.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from typing import cast

import polars as pl

from polars_outliers.base import unstable
from polars_outliers.base.batches import source_changed
from polars_outliers.base.columns import col
from polars_outliers.base.executor import Local
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.sheet import LINE, Dialect, Needs, Sheet
from polars_outliers.io.text import numbers
from polars_outliers.io.text.decoding import Text
from polars_outliers.io.text.records import Block, Records, read_records, split_lines, threads_for

SAMPLE_ROWS = 400
_SAMPLE_CELLS = 100_000
# Up to this much text all columns are held, since each query over a small file has a fixed cost.
SMALL_BYTES = 2**24
_MAX_WHOLE_BYTES = 2**27  # The same for a job that needs all columns. They take up to 4 times this.
_PLAIN = {mark: re.compile(rf"(?:-?\d+(?:[{mark}]\d+)?(?:e[+-]?\d+)?)?") for mark in ".,"}
# A decimal mark that can't be a thousands separator.
_EVIDENT = {
    mark: re.compile(rf"-?(?:\d+[{mark}](?:\d\d?|\d{{4,}})|0[{mark}]\d+)(?:e[+-]?\d+)?")
    for mark in ".,"
}
_WHOLE = re.compile(r"(?:0|-?[1-9][0-9]{0,17})?")


@dataclass(frozen=True)
class Types:
    """How columns are parsed. Those that aren't listed are text, as it was typed.

    Attributes
    ----------
    codes
        The integers that may yet turn out to be codes, such as 00501.
    missing
        The word for a missing number.
    trimmed
        The text whose padding is taken off.
    repeated
        The trimmed text that has few distinct values. As codes it takes a quarter of the room.
    """

    floats: Collection[str] = ()
    integers: Collection[str] = ()
    codes: Collection[str] = ()
    trimmed: Collection[str] = ()
    repeated: Collection[str] = ()
    mark: str = "."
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
    has_commas = types.mark == "," and separator != "," and b"." not in data
    commas = [] if types.mark == "." or has_commas else [n for n in names if n in types.floats]
    codes = [name for name in names if name in types.codes]
    direct = {name: types.of(name) for name in names} | dict.fromkeys(commas + codes, pl.String())
    direct |= {name: pl.Categorical() for name in names if name in types.repeated}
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
    trimmed = [name for name in names if name in types.trimmed and name not in numeric]
    read += (_trimmed(col(name)) for name in trimmed if name not in types.repeated)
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
    return pl.DataFrame([_checked(each.rechunk()) for each in table.get_columns()])


def _trimmed(cells: pl.Expr) -> pl.Expr:
    return cells.str.strip_chars().replace("", None)


def _checked(values: pl.Series) -> pl.Series:
    """Trim categories, make NaN null, and refuse floats that may have been IDs."""
    if values.dtype == pl.Categorical:
        words = values.alias("").unique().cast(pl.String).to_list()
        if all(word is None or word == word.strip() != "" for word in words):
            return values
        return pl.select(_trimmed(pl.lit(values).cast(pl.String)).cast(pl.Categorical)).to_series()
    if values.dtype != pl.Float64:
        return values
    # The largest and the smallest clear nearly every column, and one is NaN if any value is.
    ends = cast(list[float | None], [values.alias("").nan_max(), values.min()])
    if all(abs(end or 0) < 2.0**53 for end in ends):
        return values
    if pl.select(numbers.may_be_long(pl.lit(values)).any()).item():
        raise _Misfit
    return pl.select(pl.lit(values).fill_nan(None)).to_series()


def line_numbers(block: Block, records: Records | None) -> pl.Series:
    """Give the line of each of a block's rows. A plain block needs no `records`."""
    if records is None:
        return pl.int_range(block.line, block.line + block.rows, eager=True).alias(LINE)
    return pl.Series(LINE, block.line + records.lines_above(records.filled), pl.Int64)


@dataclass(frozen=True)
class Columns:
    """The columns of a delimited file, of which some may be held."""

    text: Text
    dialect: Dialect
    blocks: Sequence[Block]
    names: Sequence[str]
    types: Types = Types()
    held: Mapping[Block, pl.DataFrame] = field(default_factory=dict)

    def scan(self) -> pl.LazyFrame:
        """Give a query that parses only the columns that are selected from it."""
        return unstable.python_source(self._batches, self._schema)

    @property
    def _schema(self) -> pl.Schema:
        return pl.Schema({name: self.types.of(name) for name in self.names} | {LINE: pl.Int64()})

    def _batches(
        self, names: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        wanted = [name for name in self._schema if names is None or name in names] or [LINE]
        done = 0
        is_brief = limit is not None and any(limit <= first.rows for first in self.blocks[:1])
        for rows in self.read(wanted, is_brief):
            rows = pl.DataFrame([_as_text(each) for each in rows.get_columns()])
            rows = rows if limit is None else rows.head(limit - done)
            yield rows if predicate is None else rows.filter(predicate)
            if (done := done + rows.height) == limit:
                return

    def read(self, names: Sequence[str], is_brief: bool = False) -> Iterator[pl.DataFrame]:
        """Give some columns of each block in turn. `is_brief` spares the reading ahead."""
        threads = Local() if is_brief else threads_for(self.blocks)
        return threads.map(lambda block: self._read(block, names), self.blocks)

    def _read(self, block: Block, names: Sequence[str]) -> pl.DataFrame:
        own = [name for name in names if name != LINE]
        held = self.held.get(block, pl.DataFrame())
        is_held = all(name in held for name in own)
        data, records = b"", None
        if not is_held or (LINE in names and not block.is_plain):
            data = self.text.read(block.start, block.stop)
            records = None if block.is_plain else Records(data, self.dialect.separator)
        if is_held:
            rows = pl.DataFrame([held[name] for name in own])
        else:
            data = records.pick(records.filled) if records else data
            is_regular = records is None or records.is_regular
            rows = _parse(data, self.text, self.dialect, own, is_regular, self.types)
            if rows.height != block.rows:
                raise source_changed()
        if LINE in names:
            return pl.DataFrame([*rows.get_columns(), line_numbers(block, records)])
        return rows


def _as_text(values: pl.Series) -> pl.Series:
    return values.cast(pl.String) if values.dtype == pl.Categorical else values


def columns_of(sheet: Sheet) -> Columns:
    """Give a delimited file's columns, all as text."""
    assert sheet.text is not None
    assert sheet.dialect is not None
    return Columns(sheet.text, sheet.dialect, [b for b in sheet.blocks if b.rows], sheet.names)


def parse_needed(
    sheets: Sequence[Sheet], options: ReadOptions, needs: Needs
) -> tuple[list[Sheet], Types]:
    """Give delimited files of one kind with the columns that a job needs as plain numbers.

    They are all parsed once, so that no later pass fails, and are held if they fit.
    """
    files = [columns_of(sheet) for sheet in sheets]
    size_bytes = sum(block.size_bytes for file in files for block in file.blocks)
    first = next((file for file in files if file.blocks), None)
    if first is None:
        return list(sheets), Types()
    named = {*needs.values, *needs.spared}
    sample = _sample(first, [n for n in first.names if n in named or not needs.only_named])
    evident = _evident_types(sample, first.dialect.separator, options, needs)
    needed = named | {*evident.floats, *evident.integers}
    whole_bytes = SMALL_BYTES if needs.only_named else _MAX_WHOLE_BYTES
    is_whole = needs.max_held_bytes is None or size_bytes <= min(
        whole_bytes, needs.max_held_bytes / 4
    )
    # A string takes 16 bytes beside its text.
    row_bytes = sum(
        16 + each.estimated_size() / len(each) if evident.of(each.name) == pl.String else 8
        for each in sample
        if each.name in named or (needs.every_number and each.name in needed)
    )
    rows = sum(block.rows for file in files for block in file.blocks)
    fits = needs.max_held_bytes is None or rows * row_bytes <= needs.max_held_bytes
    kept = (needed if needs.every_number else named) if fits else set()

    if not is_whole:
        words = [sample[n] for n in evident.trimmed if n in sample and evident.of(n) == pl.String]
        repeated = {each.name for each in words if 2 * each.alias("").n_unique() < len(each)}
        evident = replace(evident, repeated=repeated)

    def parsed(sheet: Sheet, file: Columns, types: Types) -> Sheet:
        file = replace(file, types=types)
        if not file.blocks:
            return replace(sheet, cells=pl.LazyFrame(schema=file.scan().collect_schema()))
        own = [name for name in file.names if name in kept or types.of(name) != pl.String]
        frames = file.read([*file.names, LINE] if is_whole else own)
        if is_whole:
            return replace(sheet, cells=pl.concat(frames).lazy())
        held = {
            block: pl.DataFrame([each for each in frame if each.name in kept])
            for block, frame in zip(file.blocks, frames, strict=True)
        }
        return replace(sheet, cells=replace(file, held=held).scan())

    def all_parsed(types: Types) -> tuple[list[Sheet], Types]:
        return [parsed(*pair, types) for pair in zip(sheets, files, strict=True)], types

    with suppress(_Misfit):
        return all_parsed(evident)
    return all_parsed(Types(trimmed=evident.trimmed, repeated=evident.repeated))


def _sample(file: Columns, names: Sequence[str]) -> pl.DataFrame:
    height = min(SAMPLE_ROWS, max(_SAMPLE_CELLS // max(len(names), 1), 10))
    return file.scan().select(map(col, names)).head(height).collect() if names else pl.DataFrame()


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
    keys = {*needs.spared} - {*needs.values}
    types = Types((), integers, integers - {*needs.values}, keys, missing=word)
    for mark in options.decimal or ".,":
        floats = {name for name, cells in columns.items() if _are_floats(cells, mark)}
        if floats and mark != separator:
            return replace(types, floats=floats, mark=mark)
    return types


def _missing_word(columns: Collection[list[str]], options: ReadOptions) -> str | None:
    """Give the commonest word for a missing value, such as R's NA. Polars takes only one."""
    given = filterfalse(numbers.is_number, options.missing)  # A number must stay, to be written.
    words = {*numbers.MISSING, *given} - {"", *numbers.SIGNS}
    found = Counter(cell for cells in columns for cell in cells if cell in words)
    return found.most_common(1)[0][0] if found else None


def _are_floats(cells: list[str], mark: str) -> bool:
    if not all(map(_PLAIN[mark].fullmatch, cells)):
        return False
    evident = sum(map(bool, map(_EVIDENT[mark].fullmatch, cells)))
    # One 1,23 among many like 1,234 may be a slip, which the other columns have a say in.
    return evident > 0 and (mark == "." or 2 * evident >= sum("," in cell for cell in cells))
