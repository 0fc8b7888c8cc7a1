"""Workbooks in xlsx format."""

import math
import re
import tempfile
import zipfile
import zlib
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_outliers.base.errors import OutlierError, needs_extra
from polars_outliers.files import layout, limits, numbers
from polars_outliers.files.layout import Row
from polars_outliers.files.names import distinct, matches
from polars_outliers.files.options import ReadOptions
from polars_outliers.files.sheet import LINE, Sheet

if TYPE_CHECKING:
    from fastexcel import ExcelReader

# The address of a cell that isn't empty.
_ADDRESS = re.compile(
    rb"""[<:]c\s[^<>]{0,200}?\br=["']([A-Za-z]+)(\d{1,12})["'][^<>]{0,200}(?<!/)>"""
)
_MAX_ROWS, _MAX_COLUMNS, _MAX_TEXT = 1_048_575, 16_384, 32_767  # Excel's own, below a header.
_EXACT_INTEGERS = 10**15


def read_workbook(path: Path, options: ReadOptions) -> Sheet:
    """Find the table in a workbook's sheet."""
    with needs_extra("excel"):
        import fastexcel

    try:
        _check_size(path)
        book = fastexcel.read_excel(path)
        name, grid = _choose_sheet(path, book, options)
        grid = _with_exact_numbers(book, name, grid, options)
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise OutlierError(f"{path} is not a readable xlsx workbook: {cause}") from None

    reach = (options.header_lines() or range(0)).stop + layout.HEAD_ROWS
    rows = [
        Row(line, [(cell or "").strip() for cell in cells])
        for line, cells in enumerate(grid.head(reach).iter_rows(), 1)
    ]
    header = layout.find_header(path, rows, options)
    names = distinct(header.headings)
    cells = (
        grid.rename(dict(zip(grid.columns, names, strict=True)))
        .with_columns(pl.int_range(1, pl.len() + 1).alias(LINE))
        .slice(header.lines.stop - 1)
    )
    body = rows[header.lines.stop - 1 :]
    trimmed, _, remarks = layout.trim(cells.lazy(), cells.height, body, options)
    unnamed = [name for name, heading in zip(names, header.headings, strict=True) if not heading]
    others = f" of {len(book.sheet_names)}" if len(book.sheet_names) > 1 else ""
    notes = (f"sheet {name!r}{others}", *header.notes, *remarks)
    return Sheet(path, "xlsx", layout.drop_spacers(trimmed, unnamed), notes)


def _check_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if (size := sum(part.file_size for part in archive.infolist())) > limits.MAX_WORKBOOK_BYTES:
            raise OutlierError(
                f"{path} unpacks to {size / 2**20:,.0f} MiB, and the limit is "
                f"{limits.MAX_WORKBOOK_BYTES // 2**20:,} MiB: save it as CSV"
            )
        for part in archive.infolist():
            rows = columns = 0
            with archive.open(part) as file:
                block = b""
                while more := file.read(2**22):
                    block = block[-512:] + more
                    if found := _ADDRESS.findall(block):
                        letters, digits = map(set, zip(*found, strict=True))
                        rows = max(rows, *map(int, digits))
                        columns = max(columns, *map(_column_number, letters))
            if rows * columns > limits.MAX_SHEET_CELLS:
                raise OutlierError(
                    f"{path} has a sheet that spans {rows:,} rows by {columns:,} columns, and the "
                    f"limit is {limits.MAX_SHEET_CELLS:,} cells: clear stray cells, or save as CSV"
                )


def _column_number(letters: bytes) -> int:
    return sum((code - 64) * 26**place for place, code in enumerate(letters.upper()[:-9:-1]))


def _load(book: "ExcelReader", name: str, dtype: Any) -> pl.DataFrame:
    # With `skip_rows=0` empty rows at the top stay, so that line numbers are the sheet's own.
    return pl.DataFrame(book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype))


def _choose_sheet(
    path: Path, book: "ExcelReader", options: ReadOptions
) -> tuple[str, pl.DataFrame]:
    """Load the sheet that is named, or else the first that is more than a page of notes."""
    if options.sheet is not None:
        for name in matches(options.sheet, book.sheet_names):
            return name, _load(book, name, "string")
        raise OutlierError(f"{path} has no sheet {options.sheet!r}, only {book.sheet_names}")
    for name in book.sheet_names:
        grid = _load(book, name, "string")
        figures = grid.select(pl.all().str.contains(r"^\W*\d[\d\W]*$").sum())
        if grid.width and max(figures.row(0)) > 2:
            return name, grid
    return book.sheet_names[0], _load(book, book.sheet_names[0], "string")


def _with_exact_numbers(
    book: "ExcelReader", name: str, grid: pl.DataFrame, options: ReadOptions
) -> pl.DataFrame:
    """Restore the digits that fastexcel rounds off when it turns a number into text."""
    if grid.is_empty():
        return grid
    # Only a cell that is stored as a number, not as text, can be read as a Boolean too.
    floats, stored = _load(book, name, "float"), _load(book, name, "boolean")
    text, number = pl.col("text"), pl.col("number")
    is_number = pl.col("stored").is_not_null() & text.cast(pl.Float64, strict=False).is_not_null()
    digits = number.cast(pl.String).str.strip_suffix(".0")
    # A stored 1.234 must not pass for thousands, nor clash with decimal commas typed beside it.
    parts = digits.str.extract_groups(r"^(-?\d+)\.(\d+)$").struct
    markless = pl.format("{}{}e-{}", parts[0], parts[1], parts[1].str.len_bytes())
    commas = grid.select(pl.all().str.contains(r"^\W*[\d.\s]*,\d+\W*$|\d\.\d{3}\.\d").any())
    is_numeric = text.str.contains(numbers.ROUGHLY).mean() > 1 / 3
    among_commas = is_numeric & (options.decimal == "," or any(commas.row(0)))
    is_date = text.str.contains(r"^\d{4}-\d\d-\d\d ")
    all_midnight = (text.str.ends_with(" 00:00:00") | ~is_date).all()
    exact = (
        pl.when(is_number & among_commas)
        .then(pl.coalesce(markless, digits))
        .when(is_number)
        .then(digits)
        .when(is_date & all_midnight)
        .then(text.str.head(10))
        .otherwise(text)
    )
    return pl.DataFrame(
        pl.DataFrame({"text": cells, "number": floats[cells.name], "stored": stored[cells.name]})
        .select(exact.alias(cells.name))
        .to_series()
        for cells in grid
    )


def write_workbook(frame: pl.LazyFrame, path: Path) -> None:
    """Write a table as one sheet, in which text is never a formula or a link."""
    with needs_extra("excel"):
        import xlsxwriter

    table = frame.head(_MAX_ROWS + 1).collect()
    if table.height > _MAX_ROWS or table.width > _MAX_COLUMNS:
        raise OutlierError("the table is too large for a worksheet: write Parquet or CSV")
    table = table.with_columns(pl.selectors.datetime(time_zone="*").dt.to_string("iso"))
    try:
        with (
            tempfile.TemporaryDirectory(prefix="polars-outliers-") as scratch,
            xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": scratch}) as book,
        ):
            sheet = book.add_worksheet()
            shown = {datetime: "yyyy-mm-dd hh:mm:ss", date: "yyyy-mm-dd", time: "hh:mm:ss"}
            styles = {kind: book.add_format({"num_format": code}) for kind, code in shown.items()}
            sheet.set_column(0, table.width - 1, 18)
            for row, values in enumerate(chain([table.columns], table.iter_rows())):
                for position, value in enumerate(values):
                    _write_cell(sheet, row, position, value, styles)
    except xlsxwriter.exceptions.FileCreateError as error:
        raise error.args[0] from None
    except xlsxwriter.exceptions.FileSizeError:
        raise OutlierError("the table is too large for a workbook: write Parquet or CSV") from None


def _write_cell(sheet: Any, row: int, position: int, value: Any, styles: dict[Any, Any]) -> None:
    if value is None:
        return
    if isinstance(value, bool):
        sheet.write_boolean(row, position, value)
    elif (isinstance(value, float) and math.isfinite(value)) or (
        isinstance(value, int | Decimal) and abs(float(value)) < _EXACT_INTEGERS
    ):
        sheet.write_number(row, position, value)
    elif type(value) in styles and getattr(value, "year", 1900) >= 1900:
        sheet.write_datetime(row, position, value, styles[type(value)])
    elif len(text := str(value)) > _MAX_TEXT:
        raise OutlierError(f"row {row - 1} has text too long for a cell: write Parquet or CSV")
    elif text.startswith("<r>") and text.endswith("</r>"):
        # xlsxwriter would take this for markup of its own, and copy it in unescaped.
        sheet.write_rich_string(row, position, text[:1], text[1:2], text[2:])
    else:
        sheet.write_string(row, position, text)
