"""Polars' own reader on a regular delimited file, parsing the columns that are plainly numbers.

The first rows suggest the types. Every later cell must bear them out, or the file is read as text.
"""

import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import filterfalse, islice, zip_longest
from typing import NamedTuple

import polars as pl
import polars.selectors as cs

from polars_outliers.base.columns import col
from polars_outliers.io.names import fold
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.sheet import LINE, Dialect, line_numbers
from polars_outliers.io.text import numbers
from polars_outliers.io.text.decoding import Text
from polars_outliers.io.text.layout import Row
from polars_outliers.io.text.records import blocks

_PLAIN = {mark: re.compile(rf"(?:-?\d+(?:[{mark}]\d+)?(?:e[+-]?\d+)?)?") for mark in ".,"}
# A decimal mark that can't be a thousands separator.
_EVIDENT = {
    mark: re.compile(rf"-?(?:\d+[{mark}](?:\d\d?|\d{{4,}})|0[{mark}]\d+)(?:e[+-]?\d+)?")
    for mark in ".,"
}
_DOUBT = "<polars-outliers doubt>"
_MISFITS = (
    pl.exceptions.ComputeError,
    pl.exceptions.SchemaError,
    pl.exceptions.InvalidOperationError,
)


@dataclass(frozen=True)
class Types:
    """The columns to parse as numbers, their decimal mark, and their word for a missing value."""

    floats: tuple[str, ...] = ()
    integers: tuple[str, ...] = ()
    mark: str = "."
    missing: str | None = None


class Loaded(NamedTuple):
    """Cells that have all been parsed once, so that no later pass fails."""

    cells: pl.LazyFrame
    height: int


def evident_types(dialect: Dialect, body: Sequence[Row], options: ReadOptions) -> Types:
    """Pick the columns that Polars can read as numbers itself, going by their first cells."""
    word = _missing_word(body, options)
    as_text = set(map(fold, options.text))
    cells = zip_longest(*(row.cells for row in body), fillvalue="")
    columns = {
        name: [cell for cell in own if cell != word]
        for name, own in zip(dialect.headings, cells, strict=False)
        if fold(name) not in as_text
    }
    # Under a format such as %Y%m%d, digits may be a date.
    integers = () if "%" in (options.dates or "") else _integers(columns)
    for mark in options.decimal or ".,":
        floats = tuple(name for name, cells in columns.items() if _are_floats(cells, mark))
        if floats and mark != dialect.separator:
            return Types(floats, integers, mark, word)
    return Types((), integers, missing=word)


def _missing_word(body: Sequence[Row], options: ReadOptions) -> str | None:
    """Give the commonest word for a missing value, such as R's NA. Polars takes only one."""
    given = filterfalse(numbers.is_number, options.missing)  # A number must stay, to be written.
    words = {*numbers.MISSING, *given} - {"", *numbers.SIGNS}
    found = Counter(cell for row in body for cell in words.intersection(row.cells))
    # A row without a number would send `_read` back to the start.
    if found and all(any(map(numbers.is_number, row.cells)) for row in body):
        return found.most_common(1)[0][0]
    return None


def _integers(columns: dict[str, list[str]]) -> tuple[str, ...]:
    whole = re.compile(r"(?:0|-?[1-9][0-9]{0,17})?").fullmatch
    return tuple(name for name, cells in columns.items() if any(cells) and all(map(whole, cells)))


def _are_floats(cells: list[str], mark: str) -> bool:
    if not all(map(_PLAIN[mark].fullmatch, cells)):
        return False
    evident = sum(map(bool, map(_EVIDENT[mark].fullmatch, cells)))
    # One 1,23 among many like 1,234 may be a slip, which the other columns have a say in.
    return evident > 0 and (mark == "." or 2 * evident >= sum("," in cell for cell in cells))


def read_direct(text: Text, dialect: Dialect, types: Types, hold: bool) -> Loaded | None:
    """Load the cells with these types or else as text. Give None if the file isn't regular."""
    loaded = None
    with ThreadPoolExecutor(1) as pool:
        checking = pool.submit(_continued_lines, text, dialect)
        for attempt in [types, Types()] if types.floats or types.integers else [Types()]:
            with suppress(*_MISFITS):
                loaded = loaded or _read(text, dialect, attempt, hold)
        if (inside := checking.result()) is None or loaded is None:
            return None
    return Loaded(
        loaded.cells.with_columns(line_numbers(dialect.first_line, inside)), loaded.height
    )


def _continued_lines(text: Text, dialect: Dialect) -> list[int] | None:
    """List the lines that go on with a quoted cell. Give None if Polars would misread a quote."""
    inside: list[int] = []
    for block in blocks(text, dialect.separator) if text.has_quotes else ():
        if not block.is_regular:
            return None
        lines = block.line + 1 + (~block.ends_record).nonzero()[0]
        inside += lines[lines > dialect.first_line].tolist()
    return inside


def _read(text: Text, dialect: Dialect, types: Types, hold: bool) -> Loaded | None:
    floats, typed = set(types.floats), [*types.floats, *types.integers]
    has_commas = bool(floats) and types.mark == ","
    cells = pl.scan_csv(
        text.utf8,
        glob=False,
        has_header=False,
        separator=dialect.separator,
        skip_lines=dialect.first_line - 1,
        schema={name: pl.Float64 if name in floats else pl.String for name in dialect.headings},
        decimal_comma=has_commas,
        null_values=dict.fromkeys(typed, types.missing) if types.missing and typed else None,
        row_index_name=LINE,
    )
    # Polars would read 00501 as 501, so integers arrive as text, to be looked at on their way.
    doubts = [numbers.may_be_code(col(name)) for name in types.integers]
    if types.missing and typed:
        # A row whose only numbers were missing words would now pass for a blank one, or a note.
        doubts.append(pl.all_horizontal(cs.by_name(typed).is_null()))
    cells = cells.with_columns(
        cs.by_name(types.integers).cast(pl.Int64), pl.any_horizontal(False, *doubts).alias(_DOUBT)
    )
    dots = pl.sum_horizontal(0, cs.string().str.count_matches(".", literal=True))
    points = dots.cast(pl.Int64).sum() if has_commas else pl.lit(0)
    cells = cells.select(pl.exclude(LINE), LINE)
    doubt = pl.any_horizontal(pl.col(_DOUBT).any(), numbers.may_be_long(cs.float()).any())
    loaded, (in_doubt, in_text) = load(cells, hold, doubt, points)
    # Even with decimal commas Polars takes 1.250 for 1.25, so each point must be in a text cell.
    if in_doubt or (has_commas and in_text != _count_points(text, dialect.first_line)):
        return None
    return Loaded(loaded.cells.drop(_DOUBT), loaded.height)


def _count_points(text: Text, first_line: int) -> int:
    with text.utf8.open("rb") as file:
        for _ in islice(file, first_line - 1):
            pass
        return sum(b.count(b".") for b in iter(lambda: file.read(2**18), b"") if b"." in b)


def load(cells: pl.LazyFrame, hold: bool, *totals: pl.Expr) -> tuple[Loaded, list[int]]:
    """Parse every cell once, so that a fault shows now, and take some totals in that pass."""
    if hold:
        cells = cells.collect().lazy()
    wanted = (total.alias(f"{LINE}{i}") for i, total in enumerate([pl.len(), *totals]))
    height, *found = cells.select(*wanted, pl.exclude(LINE).null_count()).collect().row(0)
    return Loaded(cells, height), found[: len(totals)]
