"""Sizes past which a file is refused at once, rather than left to exhaust the machine."""

from pathlib import Path

from polars_outliers.base.errors import OutlierError

MAX_COLUMNS = 20_000  # A spreadsheet ends at 16,384.
MAX_LINE_BYTES = 16 * 2**20  # Over 800 bytes a cell at the widest table.
MAX_WORKBOOK_BYTES = 2 * 2**30  # Unpacked: about a million rows of 50 columns.
MAX_SHEET_CELLS = 50_000_000  # Empty ones too, since a sheet is read into a full rectangle.


def check_width(path: Path, columns: int) -> None:
    """Refuse a table with too many columns."""
    if columns > MAX_COLUMNS:
        raise OutlierError(f"{path} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}")
