"""Where the table lies among titles, blank rows and footnotes."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import polars as pl

from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.files import dates, numbers
from polars_outliers.files.options import ReadOptions
from polars_outliers.files.sheet import LINE

HEAD_ROWS = 400  # The header is sought among these, so titles may fill about half of them.
TAIL_ROWS = 200
_WIDEST = 200  # Columns enough to tell names from data.
_YEAR = re.compile(r"(?:1[89]|2[01])\d\d")
_TOTAL = re.compile("(?i)(?:grand )?totals?:?|summe?:?|(?:ins)?gesamt:?")
_NOTE = re.compile(
    r"(?i)(?:(?:foot)?notes?|sources?|quelle|stand|fuente|fonte|remarks?)\s*:"
    r"|[©†‡]|\*+\s*\w+ |[-_=`*]{3,}$|#\s"
)


class Body(NamedTuple):
    """The rows of data, where the footnotes start, and what the summary says of the end."""

    cells: pl.LazyFrame
    footer_line: int | None
    notes: list[str]


class Row(NamedTuple):
    """A record's cells without their padding, and the line on which it starts."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Header:
    """The column names, and the lines that they take up."""

    headings: list[str]
    lines: range

    @property
    def notes(self) -> list[str]:
        """What the summary says of it, unless it is simply the first line."""
        if not self.lines:
            return ["no header"]
        if len(self.lines) > 1:
            return [f"header on lines {self.lines[0]}-{self.lines[-1]}"]
        return [f"header on line {self.lines[0]}"] if self.lines[0] > 1 else []


class _Kinds:
    """Which columns hold numbers, and which dates, going by most of their cells."""

    def __init__(self, rows: Sequence[Row], options: ReadOptions) -> None:
        self.missing = {*numbers.MISSING, *options.missing}
        self.numeric: set[int] = set()
        self.dated: set[int] = set()
        self.used: set[int] = set()
        body = [row.cells[:_WIDEST] for row in rows if any(row.cells)]
        # Titles come first, so the later half is the likelier to be data.
        for position, cells in enumerate(zip_longest(*body[len(body) // 2 :], fillvalue="")):
            present = [cell for cell in cells if cell not in self.missing][:40]
            if present:
                self.used.add(position)
                if 2 * sum(map(numbers.is_number, present)) >= len(present):
                    self.numeric.add(position)
                elif 2 * sum(bool(dates.format_of(cell)) for cell in present) >= len(present):
                    self.dated.add(position)
        self.valued = self.numeric | self.dated

    def count(self, row: Row) -> tuple[int, int]:
        """Count a row's values and its words, in the columns that hold values."""
        fit = [
            numbers.is_number(cell) if position in self.numeric else bool(dates.format_of(cell))
            for position, cell in enumerate(row.cells[:_WIDEST])
            if position in self.valued and cell not in self.missing
        ]
        return sum(fit), len(fit) - sum(fit)

    def is_data(self, row: Row) -> bool:
        values, words = self.count(row)
        return values > 0 and words == 0 and not row.cells[0].endswith(":")


def find_header(path: Path, rows: Sequence[Row], options: ReadOptions) -> Header:
    """Find the column names among a file's first rows."""
    filled = [row for row in rows if any(row.cells)]
    if not filled:
        raise OutlierError(f"{path} is empty")
    if (lines := options.header_lines()) is not None:
        return _given_header(path, rows, lines)

    kinds = _Kinds(rows, options)
    is_data = [kinds.is_data(row) for row in filled]
    # One row of figures may be a title's; three in a row are the table.
    start = next((i for i in range(len(filled)) if all(is_data[i : i + 3])), len(filled))
    best = _likeliest_names(rows, filled[:start], kinds)
    # Years are names too, though they pass for data.
    for row in filled[: start + 1]:
        if (best is None or row.line > best.line) and _names_years(row, filled, kinds, best):
            best = row
            break
    if best is None:
        line = filled[min(start, len(filled) - 1)].line
        raise OutlierError(
            f"{path}, line {line}: there are values where column names should be. If they are "
            f"names, pass {options.mend('header', line)}; if the file has none, "
            f"{options.mend('header', 0)}"
        )

    position = rows.index(best)
    headings, first, last = best.cells, best.line, best.line
    if position and _is_upper_tier(above := rows[position - 1], best):
        headings = [_joined(*pair) for pair in zip_longest(above.cells, headings, fillvalue="")]
        first = above.line
    if position + 2 < len(rows) and _is_lower_tier(below := rows[position + 1], kinds):
        headings = [
            f"{name} {cell}" if dates.format_of(cell) else name or cell
            for name, cell in zip_longest(headings, below.cells, fillvalue="")
        ]
        last = below.line
    return Header([_tidy(name) for name in headings], range(first, last + 1))


def _given_header(path: Path, rows: Sequence[Row], lines: range) -> Header:
    if not lines:
        width = max(len(row.cells) for row in rows)
        return Header([""] * width, lines)
    tiers = [row.cells for row in rows if row.line in lines]
    if not any(map(any, tiers)):
        raise OutlierError(f"{path} has no column names on line {lines[0]}")
    headings = [_tidy(" ".join(parts).strip()) for parts in zip_longest(*tiers, fillvalue="")]
    return Header(headings, lines)


def _tidy(name: str) -> str:
    return " ".join(name.split())


def _likeliest_names(rows: Sequence[Row], above: Sequence[Row], kinds: _Kinds) -> Row | None:
    """Pick, of the rows above the data, the one that names the most columns."""
    blanks = [row.line for row in rows if not any(row.cells)]

    def merit(row: Row) -> tuple[int, ...]:
        named = {cell for cell in row.cells[:_WIDEST] if cell not in kinds.missing}
        named_used = {row.cells[i] for i in kinds.used if i < len(row.cells)} - {""}
        # Among equals: the block nearest to the data, and its first row, so that a data row
        # with a stray word is never taken for the header.
        block = sum(line < row.line for line in blanks) if kinds.valued else 0
        is_label = row.cells[0].endswith(":")
        return not is_label, kinds.count(row)[1], min(len(named), len(named_used)), block, -row.line

    def could_be(row: Row) -> bool:
        is_title = len(kinds.used) > 1 and bool(row.cells[0]) and not any(row.cells[1:])
        return not kinds.valued or (kinds.count(row)[1] > 0 and not is_title)

    return max(filter(could_be, above), key=merit, default=None)


def _names_years(row: Row, rows: Sequence[Row], kinds: _Kinds, rival: Row | None) -> bool:
    """Tell whether a row's figures are headings: a run of years, or 0, 1, 2 from pandas."""
    if rival is not None and 2 * kinds.count(rival)[1] >= len(kinds.valued):
        return False
    spots = [i for i, cell in enumerate(row.cells) if i in kinds.numeric and cell]
    cells = [row.cells[i] for i in spots]
    if rival is None and cells and cells == [str(i) for i in range(len(cells))]:
        return all(cell.isdigit() for cell in row.cells if cell)

    def are_years(other: Row) -> bool:
        years = [other.cells[i] for i in spots if i < len(other.cells)]
        return bool(years) and all(map(_YEAR.fullmatch, years))

    return are_years(row) and not any(are_years(each) for each in rows if each.line > row.line)


def _is_upper_tier(above: Row, header: Row) -> bool:
    """Tell whether the row above names columns too, rather than being a title."""
    pairs = list(zip_longest(above.cells, header.cells, fillvalue=""))
    completes = any(upper and _joined(upper, lower) != lower for upper, lower in pairs)
    return completes and any(above.cells[1:])


def _joined(upper: str, lower: str) -> str:
    # A bracket closed but not opened shows a name that runs over both rows.
    return f"{upper} {lower}" if lower.count(")") > lower.count("(") else lower or upper


def _is_lower_tier(below: Row, kinds: _Kinds) -> bool:
    """Tell whether the row below the names holds their units or dates, and no data."""
    values, words = kinds.count(below)
    if values or not words:
        return False
    if all(re.fullmatch(r"[(\[].*[)\]]", cell) for cell in below.cells if cell):
        return True
    others = kinds.used - kinds.numeric
    labelled = any(below.cells[i] for i in others if i < len(below.cells))
    return not labelled and (len(others) > 1 or (bool(others) and words == len(kinds.numeric)))


def count_footer(
    head: Sequence[Row], tail: Sequence[Row], options: ReadOptions, unseparated: Collection[str]
) -> int:
    """Count the rows at the end that are notes, and the blank ones among them.

    A row that only lacks its values is data, so a note must show itself: by a blank row above it,
    by its wording, or by being a line of `unseparated` text.
    """
    kinds = _Kinds(head[: len(head) - 1 or 1], options)
    longest = max((len(row.cells[0]) for row in head[: len(head) // 2 + 1] if row.cells), default=0)
    start = len(tail)
    for position in reversed(range(len(tail))):
        cells = [cell for cell in tail[position].cells if cell]
        values, words = kinds.count(tail[position])
        is_lone = len(cells) == 1 and len(kinds.used) > 1 and not values
        is_prose = bool(cells) and len(cells[0].split()) > 3 and len(cells[0]) > longest
        # "Source: ours, 2024" splits into a word and a value, but so may a remark and its amount.
        is_cited = bool(words) or all(_YEAR.fullmatch(c) for c in cells if numbers.is_number(c))
        if not cells or (_NOTE.match(cells[0]) and (not values or (":" in cells[0] and is_cited))):
            start = position
        elif values or not (is_lone or (is_prose and words)):
            break
        elif " " in tail[position].cells[0] and (is_prose or words or cells[0] in unseparated):
            start = position
    # Below a blank row, a bare word may still be a record that has only its key.
    notes = [row.cells for row in tail[start:] if any(row.cells)]
    if notes and not any(_NOTE.match(cell) or " " in cell for row in notes for cell in row):
        return 0
    return len(tail) - start


def trim(
    cells: pl.LazyFrame,
    height: int,
    head: Sequence[Row],
    options: ReadOptions,
    unseparated: Collection[str] = (),
) -> Body:
    """Take footnotes and blank rows off the rows below a header."""
    schema = cells.drop(LINE).collect_schema()
    reach = TAIL_ROWS + (options.footer or 0)
    last = cells.slice(max(height - reach, 0)).collect()
    typed = last.drop(LINE).cast(pl.String).rows()
    tail = [
        Row(line, [(cell or "").strip() for cell in row])
        for line, row in zip(last[LINE], typed, strict=True)
    ]
    if options.footer is None:
        footer = tail[len(tail) - count_footer(head, tail, options, unseparated) :]
        notes = [row for row in footer if any(row.cells)]
    else:
        notes = [row for row in tail if any(row.cells)][::-1][: options.footer][::-1]
    if notes:
        cells = cells.head(height - sum(row.line >= notes[0].line for row in tail))

    blank = [
        col(name).str.strip_chars().fill_null("") == ""
        if dtype == pl.String
        else col(name).is_null()
        for name, dtype in schema.items()
    ]
    # Testing one column is enough to clear most files.
    if cells.select(blank[0].any()).collect().item():
        cells = cells.filter(~pl.all_horizontal(blank))
    footer_line = notes[0].line if notes else None
    remarks = [f"footnotes from line {footer_line}"] if notes else []
    # A total is a finding, not a footnote. But in a group of its own no rule would find it.
    for line, texts in [row for row in tail if any(row.cells) and row not in notes][-1:]:
        if any(map(_TOTAL.fullmatch, texts)):
            mend = options.mend("footer", len(notes) + 1)
            remarks.append(f"a total on line {line} counted as data ({mend} leaves it out)")
    return Body(cells, footer_line, remarks)


def drop_spacers(cells: pl.LazyFrame, unnamed: list[str]) -> pl.LazyFrame:
    """Drop the columns that have neither a name nor a value, as a trailing separator leaves."""
    if not unnamed:
        return cells
    texts = pl.selectors.by_name(unnamed).cast(pl.String)
    used = cells.select((texts.str.strip_chars() != "").any()).collect().row(0, named=True)
    return cells.drop(pl.selectors.by_name([name for name in unnamed if not used[name]]))
