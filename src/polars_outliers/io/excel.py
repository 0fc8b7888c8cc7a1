"""Workbooks in xlsx format."""

import math
import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import polars.selectors as cs

from polars_outliers.base.columns import is_measurable
from polars_outliers.base.errors import OutlierError, needs_extra
from polars_outliers.io import limits
from polars_outliers.io.names import distinct, matches
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.raw import LINE, RawTable
from polars_outliers.io.text import footnotes, layout, numbers

_MAX_ROWS, _MAX_COLUMNS, _MAX_TEXT = 1_048_575, 16_384, 32_767  # Excel's own, below a header.
_DIGITS = 15  # Excel keeps no more of a number.
_MISSING = frozenset(numbers.MISSING)
_ESCAPE = re.compile("_x(00[01][0-9A-F]|005F)_")
_FIGURE = re.compile(r"\W*\d[\d\W]*").fullmatch
_DECIMAL_COMMA = re.compile(r"^\W*[\d.\s]*,\d+\W*$|\d\.\d{3}\.\d").search
_SHOWN = {
    datetime: "yyyy-mm-dd hh:mm:ss",
    date: "yyyy-mm-dd",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}


class _Grid(NamedTuple):
    """A sheet's stored values from its first row on, and where a formula may lack one."""

    name: str
    columns: list[tuple[Any, ...]]
    unstored: set[str]
    first_column: int  # From 1.


def read_workbook(path: Path, options: ReadOptions) -> RawTable:
    """Find the table in a workbook's sheet."""
    with _opened(path, values=True) as book:
        grid, sheets = _choose_sheet(path, book, options), len(book.worksheets)
    commas = [any(_DECIMAL_COMMA(c) for c in own if isinstance(c, str)) for own in grid.columns]
    texts = pl.DataFrame(
        _as_text(column, has_commas, is_doubted=any(commas) or options.decimal == ",").alias(str(i))
        for i, (column, has_commas) in enumerate(zip(grid.columns, commas, strict=True))
    )

    reach = (options.header_lines() or (None, 0))[1] + layout.HEAD_ROWS
    numbered = pl.int_range(1, pl.len() + 1).alias(LINE)
    rows = layout.as_rows(texts.head(reach).with_columns(numbered))
    header = layout.find_header(path, rows, options)
    texts.columns = names = distinct(header.headings)
    cells = texts.with_columns(numbered).slice(header.stop - 1)
    is_filled = cells.select(pl.any_horizontal(cs.string().str.strip_chars() != "")).to_series()
    lines = cells[LINE].filter(is_filled).tail(footnotes.TAIL_ROWS + (options.footer or 0))
    tail = layout.as_rows(cells[lines[0] - header.stop :]) if len(lines) else []
    ending = footnotes.find_footnotes(path, rows[header.stop - 1 :], tail, options)
    last = ending[0].line - 1 if ending else None
    faults = dict(_unstored(path, grid, names, header.stop, last))
    table = cells.filter(is_filled & (cells[LINE] <= (texts.height if last is None else last)))
    mixed = {}
    for name, column in zip(names, grid.columns, strict=True):
        own = [column[line - 1] for line in table[LINE]]
        if any(isinstance(cell, str) and cell not in _MISSING for cell in own):
            pairs = zip(table[name], own, strict=True)
            mixed[name] = {text: cell for text, cell in pairs if not isinstance(cell, str)}
        table = table.with_columns(_typed(table[name], own, options))
    unnamed = [name for name, heading in zip(names, header.headings, strict=True) if not heading]
    empty = (n for n in unnamed if not any(str(c).strip() for c in table[n].drop_nulls()))
    kept = table.drop(cs.by_name(list(empty))).lazy()
    remarks = footnotes.footnote_remarks(tail, ending, options)
    notes = (f"sheet {grid.name!r}" + f" of {sheets}" * (sheets > 1), *header.notes, *remarks)
    sheet = RawTable(path, "xlsx", kept, notes, header=header.lines, footnotes=len(ending))
    skipped = slice(header.lines.stop - 1, header.stop - 1) if header.lines else slice(0)
    units = {name: column[skipped] for name, column in zip(names, grid.columns, strict=True)}
    return replace(sheet, mixed=mixed, faults=faults, units=units, height=table.height)


@contextmanager
def _opened(path: Path, values: bool) -> Iterator[Any]:
    """Open a workbook for its stored values, or else for its formulas."""
    with needs_extra("excel"):
        import openpyxl

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            _check_packing(path)
            yield openpyxl.load_workbook(file, read_only=True, data_only=values, keep_links=False)
        except (OutlierError, MemoryError):
            raise
        except Exception as error:  # openpyxl has no one error for a damaged file.
            cause = str(error).partition("\n")[0]
            raise OutlierError(f"{path} is not a readable xlsx workbook: {cause}") from None


def _check_packing(path: Path) -> None:
    """Refuse a workbook that unpacks to far more than any real one of its size."""
    size, tags = path.stat().st_size, 0
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(part.file_size for part in archive.infolist())
        _check(path, unpacked, min(2**26 + 200 * size, limits.MAX_WORKBOOK_BYTES), "bytes")
        for part in archive.infolist():
            with archive.open(part) as file:
                while block := file.read(2**22):
                    tags += block.count(b"<")
                    _check(path, tags, 250_000 + 8 * size, "XML tags")


def _check(path: Path, found: int, limit: int, what: str) -> None:
    if found > limit:
        raise OutlierError(
            f"{path} unpacks to more than its limit of {limit:,} {what}: save as CSV"
        )


def _choose_sheet(path: Path, book: Any, options: ReadOptions) -> _Grid:
    """Load the sheet that is named, or else the first visible one that is more than notes."""
    if options.sheet is not None:
        for name in matches(options.sheet, [sheet.title for sheet in book.worksheets]):
            return _load(path, book[name])
        raise OutlierError(f"{path} has no sheet {options.sheet!r}, only {book.sheetnames}")
    grids = []
    for sheet in [s for s in book.worksheets if s.sheet_state == "visible"] or book.worksheets:
        grids.append(grid := _load(path, sheet))
        figures = (sum(bool(_FIGURE(str(cell)[:40])) for cell in each) for each in grid.columns)
        if any(count > 2 for count in figures):
            return grid
    return next((grid for grid in grids if grid.columns), grids[0])


def _load(path: Path, sheet: Any) -> _Grid:
    sheet.reset_dimensions()  # What a sheet says of its own size is often wrong.
    rows: list[list[Any]] = []
    unstored: set[str] = set()
    most_text = 2**25 + 500 * path.stat().st_size
    height = width = filled = seen = characters = 0
    for cells in sheet.iter_rows():
        rows.append(row := [cell.value for cell in cells])
        empty = row.count(None)
        if empty:
            stored = (cell for cell in cells if hasattr(cell, "row") and cell.data_type == "n")
            unstored.update(cell.coordinate for cell in stored if cell.value is None)
        while row and row[-1] is None:
            row.pop()
        seen, filled = seen + len(cells), filled + len(cells) - empty
        # A shared string is stored once, however many cells show it.
        characters += sum(len(cell) for cell in row if isinstance(cell, str))
        height, width = len(rows) if row else height, max(width, len(row))
        limits.check_shape(path, height, width, filled)
        _check(path, len(rows), _MAX_ROWS + 1, "rows")
        _check(path, seen, limits.MAX_SHEET_CELLS, "cells")
        _check(path, characters, most_text, "characters")
    columns = list(zip_longest(*rows[:height]))
    start = next((i for i, each in enumerate(columns) if each.count(None) < height), 0)
    return _Grid(sheet.title, columns[start:], unstored, start + 1)


def _unstored(
    path: Path, grid: _Grid, names: list[str], first: int, last: int | None
) -> Iterator[tuple[str, str]]:
    """Give the column of each formula that has no value, and what to say of it."""
    if not grid.unstored:
        return
    with _opened(path, values=False) as book:
        book[grid.name].reset_dimensions()
        for cell in chain.from_iterable(book[grid.name].iter_rows(first, last)):
            if cell.data_type == "f" and cell.coordinate in grid.unstored:
                yield (
                    dict(enumerate(names, grid.first_column)).get(cell.column, ""),
                    f"{path}, cell {cell.coordinate}: a formula has no stored value. Open the "
                    f"workbook in a spreadsheet program and save it, which stores the values",
                )


def _as_text(column: tuple[Any, ...], has_commas: bool, is_doubted: bool) -> pl.Series:
    """Spell stored values as text that reads back as them, so that a sheet is read as CSV is."""
    is_days = all(cell.time() == time() for cell in column if isinstance(cell, datetime))

    def spell(cell: Any) -> str | None:
        if not isinstance(cell, float):
            return _spell(cell.date() if is_days and isinstance(cell, datetime) else cell)
        # A stored 1.234 must not pass for thousands, nor clash with decimal commas beside it.
        digits = repr(cell).removesuffix(".0")
        if has_commas and (parts := re.fullmatch(r"(-?\d+)\.(\d+)(?:e(.*))?", digits)):
            return f"{parts[1]}{parts[2]}e{int(parts[3] or 0) - len(parts[2])}"
        return digits + "0" * (is_doubted and digits[-4:-3] == ".")

    return pl.Series(list(map(spell, column)), dtype=pl.String)


def _spell(cell: Any) -> str | None:
    if isinstance(cell, str):
        return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), cell) if "_x" in cell else cell
    if isinstance(cell, timedelta):
        hours, rest = divmod(abs(cell), timedelta(hours=1))
        return f"{'-' * (cell < timedelta())}{hours:02}{str(rest)[1:]}"
    return None if cell is None else str(cell).lower() if isinstance(cell, bool) else str(cell)


def _typed(texts: pl.Series, column: list[Any], options: ReadOptions) -> pl.Series:
    """Give a column of stored numbers, times of day or durations its type back."""
    kinds = {type(cell) for cell in column if cell is not None and cell not in _MISSING}
    # Under a format such as %Y%m%d, digits may be a date.
    if kinds and kinds <= {int, float} and "%" not in (options.dates or ""):
        whole, real = (
            texts.cast(pl.Int64, strict=False),
            texts.cast(pl.Float64, strict=False).fill_nan(None),
        )
        if whole.count() == real.count():
            return whole
        return texts if pl.select(numbers.may_be_long(pl.lit(real)).any()).item() else real
    clocks = {_spell(cell): cell for cell in column if isinstance(cell, time | timedelta)}
    if not clocks or not texts.is_in([*clocks, *numbers.MISSING]).all():
        return texts
    if any(isinstance(cell, timedelta) for cell in clocks.values()):
        times = {text: cell for text, cell in clocks.items() if isinstance(cell, time)}
        clocks |= {text: datetime.combine(date.min, t) - datetime.min for text, t in times.items()}
    return texts.replace_strict(clocks, default=None)


class _Exact(float):
    """A float that keeps its 17th digit, where xlsxwriter formats it to 16."""

    def __format__(self, _: str) -> str:
        return float.__repr__(self).upper().removesuffix(".0")


def write_workbook(frame: pl.LazyFrame, path: Path, like: Sequence[RawTable] = ()) -> None:
    """Write a table as one sheet, in which text is never a formula or a link.

    Values that were stored among the text of the sheets it is `like` become values again, and the
    first one's rows of units stay below the names.
    """
    with needs_extra("excel"):
        import xlsxwriter

    table = frame.head(_MAX_ROWS + 1).collect()
    units = list(zip_longest(*(like[0].units.get(n, ()) for n in table.columns))) if like else []
    units = [row for row in units if any(cell is not None for cell in row)]
    if table.height + len(units) > _MAX_ROWS or table.width > _MAX_COLUMNS:
        raise OutlierError("the table is too large for a worksheet: write Parquet or CSV")
    if nested := table.select(cs.nested() | cs.binary()).columns:
        raise OutlierError(f"a worksheet's cells can't hold {nested[0]!r}: write Parquet")
    # A cell has no time zone, and no less than a millisecond.
    finer = table.select(
        ((cs.datetime() | cs.time()).dt.nanosecond() % 10**6 != 0).any(),
        (cs.duration().cast(pl.Duration("ms")) != cs.duration()).any(),
    )
    as_text = cs.datetime(time_zone="*") | cs.by_name([each.name for each in finer if each.item()])
    table = table.with_columns(as_text.dt.to_string("iso"))
    # An empty row would be skipped as blank by the next reader.
    marked = next((i for i, dtype in enumerate(table.dtypes) if is_measurable(dtype)), 0)
    stored = [
        {text: cell for one in like for text, cell in one.mixed.get(name, {}).items()}
        for name in table.columns
    ]
    try:
        with (
            tempfile.TemporaryDirectory(prefix="polars-outliers-") as scratch,
            xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": scratch}) as book,
        ):
            sheet = book.add_worksheet()
            styles = {kind: book.add_format({"num_format": code}) for kind, code in _SHOWN.items()}
            sheet.set_column(0, table.width - 1, 18)
            for row, values in enumerate(chain([table.columns], units, table.iter_rows())):
                if all(v is None or (isinstance(v, str) and not v.strip()) for v in values):
                    sheet.write_string(row, marked, "NA")
                for position, value in enumerate(values):
                    cell = stored[position].get(value, value) if row else value
                    _write_cell(sheet, row, position, cell, styles)
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None
    except xlsxwriter.exceptions.FileSizeError:
        raise OutlierError("the table is too large for a workbook: write Parquet or CSV") from None


def _write_cell(sheet: Any, row: int, position: int, value: Any, styles: dict[Any, Any]) -> None:
    if value is None or value == "":
        return
    if isinstance(value, bool):
        sheet.write_boolean(row, position, value)
    elif (isinstance(value, float) and math.isfinite(value)) or (
        isinstance(value, int | Decimal) and len(Decimal(value).as_tuple().digits) <= _DIGITS
    ):
        sheet.write_number(row, position, _Exact(value))
    elif isinstance(value, timedelta):
        sheet.write_number(row, position, _Exact(value / timedelta(days=1)), styles[timedelta])
    elif isinstance(value, time) or (isinstance(value, date) and value.isoformat() >= "1900-03"):
        sheet.write_datetime(row, position, value, styles[type(value)])
    elif len(text := str(value)) > _MAX_TEXT:
        raise OutlierError(f"row {row - 1} has text too long for a cell: write Parquet or CSV")
    elif text.startswith("<r>") and text.endswith("</r>"):
        # xlsxwriter would take this for markup of its own, and copy it in unescaped.
        sheet.write_rich_string(row, position, text[:1], text[1:2], text[2:])
    else:
        sheet.write_string(row, position, text)
