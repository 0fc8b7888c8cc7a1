"""Records of a delimited file one at a time, with the text that each was typed as."""

import csv
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from polars_outliers.base.errors import OutlierError
from polars_outliers.files import limits

_QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'


class Record(NamedTuple):
    """One record, which line breaks inside quotes may spread over several lines."""

    line: int
    cells: list[str]
    lines: list[str]


def read_records(
    path: Path, lines: Iterator[str], separator: str, start: int = 1
) -> Iterator[Record]:
    """Parse records, taking from `lines` only what those given so far need."""
    taken: list[str] = []

    def taking() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_BYTES))
    unclosed = "a quotation mark opens a cell and is never closed: remove it, or close the cell"
    try:
        for cells in csv.reader(taking(), delimiter=separator, skipinitialspace=True):
            # The csv module lets a stray quote swallow the rows after it.
            is_broken = len(taken) > 1 or (bool(cells) and cells[-1].endswith(("\n", "\r")))
            if is_broken and not _is_well_quoted("".join(taken), separator):
                raise csv.Error
            yield Record(start, cells, taken)
            start += len(taken)
            taken = []
    except csv.Error:
        raise OutlierError(f"{path}, line {start}: {unclosed}") from None


@cache
def _cell_pattern(separator: str) -> re.Pattern[str]:
    other = f"[^{re.escape(separator)}]"
    gap = " +" if separator == " " else re.escape(separator)
    return re.compile(f"{gap}((?: *{_QUOTED})?{other}*)")


def split_as_typed(record: str, separator: str) -> list[str]:
    """Split a record without its line end into cells, keeping their quotes and padding."""
    if '"' not in record and separator != " ":
        return record.split(separator)
    # The leading separator spares the pattern a special case for an empty first cell.
    return _cell_pattern(separator).findall(separator + record.lstrip(" " * (separator == " ")))


def _is_well_quoted(record: str, separator: str) -> bool:
    cells = (cell.strip() for cell in split_as_typed(record.rstrip("\r\n"), separator))
    return all(re.fullmatch(_QUOTED, cell) for cell in cells if cell.startswith('"'))


def quote(cell: str, separator: str) -> str:
    """Put a cell in quotes if it needs them."""
    if any(character in cell for character in (separator, '"', "\r", "\n")):
        return '"' + cell.replace('"', '""') + '"'
    return cell
