"""Sizes past which a file is refused at once, rather than left to exhaust the machine."""

from pathlib import Path

from polars_outliers.base.errors import OutlierError
from polars_outliers.io.buckets import Place

MAX_COLUMNS = 20_000  # A spreadsheet ends at 16,384.
MAX_LINE_BYTES = 16 * 2**20  # Over 800 bytes a cell at the widest table.
MAX_DEPTH = 64  # Polars recurses through nested JSON, and overflows its stack at a few hundred.
MAX_WORKBOOK_BYTES = 2 * 2**30  # Unpacked: about a million rows of 50 columns.
MAX_SHEET_CELLS = 50_000_000


def check_width(path: Place, columns: int) -> None:
    """Refuse a table with too many columns."""
    if columns > MAX_COLUMNS:
        raise OutlierError(f"{path} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}")


def check_line(path: Place, size_bytes: int) -> None:
    """Refuse a line that is too long."""
    if size_bytes > MAX_LINE_BYTES:
        raise OutlierError(f"{path} has a line over the limit of {MAX_LINE_BYTES // 2**20} MiB")


def check_shape(path: Path, rows: int, columns: int, filled: int) -> None:
    """Refuse a table whose empty cells would take memory out of all proportion to its file."""
    check_width(path, columns)
    if rows * columns > (limit := 10_000_000 + 20 * filled):
        raise OutlierError(
            f"{path} spans {rows:,} rows by {columns:,} columns, nearly all empty, and the limit "
            f"for its {filled:,} values is {limit:,} cells: clear stray cells or keys"
        )
