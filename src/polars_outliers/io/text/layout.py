"""Where the table lies below its titles, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import takewhile, zip_longest
from pathlib import Path
from typing import NamedTuple

import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.sheet import LINE
from polars_outliers.io.text import dates, numbers

HEAD_ROWS = 400  # The header is sought among these, so titles may fill about half of them.
_WIDEST = 200  # Columns enough to tell names from data.
_TIERS = 4  # Rows above the names that may complete them.
YEAR = re.compile(r"(?<!\d)(?:1[89]|2[01])\d\d(?!\d)")
_FIGURED = re.compile(rf"^\W*\d|{YEAR.pattern}").search  # A number or a period, not S1.
_DIGIT = re.compile(r"\d").search
_CODE = re.compile(r"0\d{3,}")
_UNITS = re.compile(r"(?i)(?:units?|einheit|unités?|unidad|unità|eenheid)(?: of \w+)?:?$")


class Row(NamedTuple):
    """A record's cells without their padding, and the line on which it starts."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Header:
    """The column names, their lines, and the first line that may hold data."""

    headings: list[str]
    lines: range
    stop: int

    @property
    def notes(self) -> list[str]:
        """What the summary says of it, unless it is simply the first line."""
        if not self.lines:
            return ["no header"]
        if self.stop - self.lines[0] > 1:
            return [f"header on lines {self.lines[0]}-{self.stop - 1}"]
        return [f"header on line {self.lines[0]}"] if self.lines[0] > 1 else []


def as_rows(cells: pl.DataFrame) -> list[Row]:
    """Give a table's rows, by its `LINE` column."""
    texts = cells.drop(LINE).cast(pl.String).rows()
    return [
        Row(line, [cell.strip() if cell else "" for cell in row])
        for line, row in zip(cells[LINE], texts, strict=True)
    ]


def skipping(header: range, last: int, options: ReadOptions) -> str:
    """Spell the option that keeps these lines of names, and leaves out the others up to `last`."""
    end = header.stop - 1
    names = f"{header[0]}-{end}" if len(header) > 1 else end
    return options.mend("header", f"{names}+{last - end}" if last > end else names)


class Kinds:
    """Which columns hold numbers, and which dates, going by most of their cells."""

    def __init__(self, rows: Sequence[Row], options: ReadOptions) -> None:
        self.missing = {*numbers.MISSING, *options.missing}
        self.numeric: set[int] = set()
        self.dated: set[int] = set()
        self.used: set[int] = set()
        self.widths: dict[int, set[int]] = {}  # Of the cells that are all digits.
        self.keys: list[str] = []  # Cells of the first column.
        body = [row.cells[:_WIDEST] for row in rows if any(row.cells)]
        # Titles come first, so the later half is the likelier to be data.
        for position, cells in enumerate(zip_longest(*body[len(body) // 2 :], fillvalue="")):
            present = [cell for cell in cells if cell not in self.missing][:40]
            if present:
                self.used.add(position)
                self.keys = self.keys if position else present
                self.widths[position] = {len(cell) for cell in present if cell.isdigit()}
                if 2 * sum(map(numbers.is_number, present)) >= len(present):
                    self.numeric.add(position)
                elif 2 * sum(bool(dates.format_of(cell)) for cell in present) >= len(present):
                    self.dated.add(position)
        self.valued = self.numeric | self.dated
        self.has_figured_keys = bool(self.keys) and all(map(_FIGURED, self.keys))

    def count(self, row: Row, as_names: bool = False) -> tuple[int, int]:
        """Count a row's values and its words, in the columns that hold values."""
        names = ("x", "X") if as_names else ()
        fit = [
            numbers.is_number(cell) if position in self.numeric else bool(dates.format_of(cell))
            for position, cell in enumerate(row.cells[:_WIDEST])
            if position in self.valued and (cell not in self.missing or cell in names)
        ]
        return sum(fit), len(fit) - sum(fit)

    def is_data(self, row: Row) -> bool:
        values, words = self.count(row)
        return values > 0 and words == 0 and not row.cells[0].endswith(":")

    def is_labelled(self, row: Row) -> bool:
        """Tell whether a row starts with a word, where every row of data has figures."""
        first = row.cells[0]
        return self.has_figured_keys and not _DIGIT(first) and first not in self.missing

    def codes(self, row: Row) -> int:
        """Count the cells such as a series' ID, 000123, above numbers of other widths."""
        plain = self.numeric - {0} if not numbers.is_number(row.cells[0]) else ()
        return sum(
            bool(_CODE.fullmatch(cell)) and len(cell) not in self.widths[i]
            for i, cell in enumerate(row.cells)
            if i in plain
        )


def find_header(path: Path, rows: Sequence[Row], options: ReadOptions) -> Header:
    """Find the column names among a file's first rows."""
    filled = [row for row in rows if any(row.cells)]
    if not filled:
        raise OutlierError(f"{path} is empty")
    if given := options.header_lines():
        return _given_header(path, rows, *given)

    kinds = Kinds(rows, options)
    # One row of figures may be a title's; three in a row are the table.
    starts = (i for i in range(len(filled)) if all(map(kinds.is_data, filled[i : i + 3])))
    start = next(starts, len(filled))
    best = _likeliest_names(rows, filled[:start], kinds)
    # Years are names too, though they pass for data.
    for row in filled[: start + 1]:
        if (best is None or row.line > best.line) and _names_years(row, filled, kinds, best):
            best = row
            break
    if best is None:
        line = filled[min(start, len(filled) - 1)].line
        titles = [row.line for row in filled[:start] if not kinds.count(row)[0]]
        raise OutlierError(
            f"{path}, line {line}: there are values where column names should be. If they are "
            f"names, pass {options.mend('header', line)}; if the file has none, pass "
            f"{skipping(range(1, 1), max(titles, default=0), options)}"
        )

    position = rows.index(best)
    names, lines = _joined(rows[max(position - _TIERS, 0) : position], best, kinds.used)
    below = [row for row in filled if row.line > best.line]
    asides = _asides(below[:-1], kinds, _unnamed(names, kinds.numeric) > 0)
    for row in asides:
        if (joined := _completed(names, row.cells, is_below=True)) != names:
            names, lines = joined, range(lines.start, row.line + 1)
    last = [best, *asides][-1].line
    if doubtful := _doubtful(below[len(asides) : -1], kinds):
        raise OutlierError(
            f"{path}, line {doubtful[0].line}: the row of {doubtful[0].cells[0][:60]!r} is unlike "
            f"those below it. If data starts after line {doubtful[-1].line}, pass "
            f"{skipping(lines, doubtful[-1].line, options)}; if it is data, pass "
            f"{skipping(lines, last, options)}"
        )
    return Header([_tidy(name) for name in names], lines, last + 1)


def _doubtful(below: Sequence[Row], kinds: Kinds) -> list[Row]:
    """Return first rows whose figures may be totals or IDs, and as data would be outliers."""
    is_series = 0 in kinds.dated or all(map(YEAR.search, kinds.keys))

    def is_odd(row: Row) -> bool:
        return kinds.count(row)[0] == kinds.codes(row) or (is_series and kinds.is_labelled(row))

    odd = list(takewhile(is_odd, below))
    return odd if len(kinds.used) > 1 and any(kinds.count(row)[0] for row in odd) else []


def _given_header(path: Path, rows: Sequence[Row], lines: range, stop: int) -> Header:
    if not lines:
        width = max((len(row.cells) for row in rows if row.line >= stop), default=1)
        return Header([""] * width, lines, stop)
    tiers = [row.cells for row in rows if row.line in lines]
    if not any(map(any, tiers)):
        raise OutlierError(f"{path} has no column names on line {lines[0]}")

    def stacked(tiers: list[list[str]]) -> list[str]:
        return [_tidy(" ".join(parts)) for parts in zip_longest(*tiers, fillvalue="")]

    spread = [_spread(tier, tiers[-1]) for tier in tiers[:-1]]
    return Header(min(stacked(tiers), stacked([*spread, tiers[-1]]), key=_unnamed), lines, stop)


def _tidy(name: str) -> str:
    return " ".join(name.split())


def _likeliest_names(rows: Sequence[Row], above: Sequence[Row], kinds: Kinds) -> Row | None:
    """Pick, of the rows above the data, the one that names the most columns."""
    blanks = [row.line for row in rows if not any(row.cells)]

    def merit(row: Row) -> tuple[int, ...]:
        named = {*row.cells[:_WIDEST]} - kinds.missing.difference(numbers.SIGNS)
        named_used = {row.cells[i] for i in kinds.used if i < len(row.cells)} - {""}
        # Among equals: the block nearest to the data, and its first row, so that a data row
        # with a stray word is never taken for the header.
        block = sum(line < row.line for line in blanks) if kinds.valued else 0
        is_label = row.cells[0].endswith(":")
        words = kinds.count(row, as_names=True)[1]
        fits = len(row.cells) == len(rows[-1].cells)
        return not is_label, words, min(len(named), len(named_used)), block, fits, -row.line

    def could_be(row: Row) -> bool:
        is_title = len(kinds.used) > 1 and bool(row.cells[0]) and not any(row.cells[1:])
        return not kinds.valued or (kinds.count(row, as_names=True)[1] > 0 and not is_title)

    return max(filter(could_be, above), key=merit, default=None)


def _names_years(row: Row, rows: Sequence[Row], kinds: Kinds, rival: Row | None) -> bool:
    """Tell whether a row's figures are headings: a run of years, or 0, 1, 2 from pandas."""
    if rival is not None and 2 * kinds.count(rival, as_names=True)[1] >= len(kinds.valued):
        return False
    spots = [i for i, cell in enumerate(row.cells) if i in kinds.numeric and cell]
    cells = [row.cells[i] for i in spots]
    if rival is None and cells and cells == [str(i) for i in range(len(cells))]:
        return all(cell.isdigit() for cell in row.cells if cell)

    def are_years(other: Row) -> bool:
        years = [other.cells[i] for i in spots if i < len(other.cells)]
        return bool(years) and all(map(YEAR.fullmatch, years))

    return are_years(row) and not any(are_years(each) for each in rows if each.line > row.line)


def _unnamed(names: Sequence[str], among: Collection[int] | None = None) -> int:
    """Count the names that don't stand alone, of all columns or of some."""
    repeats = Counter(names)
    own = names if among is None else ["".join(names[i : i + 1]) for i in among]
    return sum(not name or _is_partial(name, repeats) for name in own)


def _is_partial(name: str, repeats: Counter[str]) -> bool:
    # A bracket closed but not opened shows a name that runs over two rows.
    return repeats[name] > 1 or name.count(")") > name.count("(")


def _spread(tier: list[str], lower: list[str]) -> list[str]:
    """Repeat a heading over the columns that it spans, as a merged cell does."""
    spread: list[str] = []
    for cell, name in zip_longest(tier, lower, fillvalue=""):
        spread.append(cell or (spread[-1] if spread and name else ""))
    return spread


def _completed(names: list[str], tier: list[str], is_below: bool) -> list[str]:
    """Add another row's cells to the names that don't stand alone."""
    repeats = Counter(names)

    def complete(name: str, cell: str) -> str:
        is_dated = is_below and "" in repeats and dates.format_of(cell)
        if name and not (_is_partial(name, repeats) or is_dated):
            return name
        return (f"{name} {cell}" if is_below else f"{cell} {name}").strip()

    return [complete(*pair) for pair in zip_longest(names, tier, fillvalue="")]


def _joined(above: Sequence[Row], header: Row, used: set[int]) -> tuple[list[str], range]:
    """Complete the names from as few of the rows above them as tell the most columns apart."""
    tries = [(header.cells, header.line)]
    for row in takewhile(lambda row: any(row.cells[1:]), reversed(above)):
        names = tries[-1][0]
        tries.append((_completed(names, _spread(row.cells, names), is_below=False), row.line))
    names, first = min(tries, key=lambda each: _unnamed(each[0], used))
    return names, range(first, header.line + 1)


def _asides(below: Sequence[Row], kinds: Kinds, lacks_names: bool) -> list[Row]:
    """Return the rows right below the names that describe the columns, and hold no data."""
    others = kinds.used - kinds.numeric
    found: list[Row] = []
    for position, row in enumerate(below):
        values, words = kinds.count(row)
        if values > kinds.codes(row):
            break
        cells = {i: cell for i, cell in enumerate(row.cells) if cell}
        is_full = kinds.count(row, as_names=True)[1] >= len(kinds.numeric) > 0
        is_unlabelled = others.isdisjoint(cells) and (len(others) > 1 or (others and is_full))
        if (
            (kinds.is_labelled(row) and (found or kinds.codes(row) or words > (0 in kinds.valued)))
            or (words and all(re.fullmatch(r"[(\[].*[)\]]", cell) for cell in cells.values()))
            or (words and (is_unlabelled or _UNITS.match(row.cells[0])))
            or (words and 0 not in cells and (found or (is_full and lacks_names)))
        ):
            found = list(below[: position + 1])
    return found
