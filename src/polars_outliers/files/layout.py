"""Where the table lies among titles, blank rows and footnotes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import takewhile, zip_longest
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
_TIERS = 4  # Rows above the names that may complete them.
_YEAR = re.compile(r"(?<!\d)(?:1[89]|2[01])\d\d(?!\d)")
_CODE = re.compile(r"0\d{3,}")
_UNITS = re.compile(r"(?i)(?:units?|einheit|unités?|unidad|unità|eenheid)(?: of \w+)?:?$")
_TOTAL = re.compile("(?i)(?:grand )?totals?:?|summe?:?|(?:ins)?gesamt:?")
_NOTE = re.compile(
    r"(?i)(?:(?:foot)?notes?|sources?|quelle|stand|fuente|fonte|remarks?)\s*:"
    r"|[©†‡]|\*+\s*\w+ |[-_=`*]{3,}$|#\s"
)


class Body(NamedTuple):
    """The rows of data, the lines of the footnotes, and what the summary says of the end."""

    cells: pl.LazyFrame
    footer: list[int]
    notes: list[str]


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


def skipping(header: range, last: int, options: ReadOptions) -> str:
    """Spell the option that keeps these lines of names, and leaves out the others up to `last`."""
    end = header.stop - 1
    names = f"{header[0]}-{end}" if len(header) > 1 else end
    return options.mend("header", f"{names}+{last - end}" if last > end else names)


class _Kinds:
    """Which columns hold numbers, and which dates, going by most of their cells."""

    def __init__(self, rows: Sequence[Row], options: ReadOptions) -> None:
        self.missing = {*numbers.MISSING, *options.missing}
        self.numeric: set[int] = set()
        self.dated: set[int] = set()
        self.used: set[int] = set()
        self.coded: set[int] = set()
        self.keys: list[str] = []  # Cells of the first column.
        body = [row.cells[:_WIDEST] for row in rows if any(row.cells)]
        # Titles come first, so the later half is the likelier to be data.
        for position, cells in enumerate(zip_longest(*body[len(body) // 2 :], fillvalue="")):
            present = [cell for cell in cells if cell not in self.missing][:40]
            if present:
                self.used.add(position)
                self.keys = self.keys if position else present
                self.coded.update([position] if any(map(_CODE.fullmatch, present)) else [])
                if 2 * sum(map(numbers.is_number, present)) >= len(present):
                    self.numeric.add(position)
                elif 2 * sum(bool(dates.format_of(cell)) for cell in present) >= len(present):
                    self.dated.add(position)
        self.valued = self.numeric | self.dated

    def count(self, row: Row, as_names: bool = False) -> tuple[int, int]:
        """Count a row's values and its words, in the columns that hold values."""
        fit = [
            numbers.is_number(cell) if position in self.numeric else bool(dates.format_of(cell))
            for position, cell in enumerate(row.cells[:_WIDEST])
            if position in self.valued
            and (
                cell not in self.missing or (as_names and cell.isalpha() and cell in numbers.SIGNS)
            )
        ]
        return sum(fit), len(fit) - sum(fit)

    def is_data(self, row: Row) -> bool:
        values, words = self.count(row)
        return values > 0 and words == 0 and not row.cells[0].endswith(":")

    def is_labelled(self, row: Row) -> bool:
        """Tell whether a row starts with a word, where every row of data has figures."""
        first = row.cells[0] if row.cells else ""
        digit = re.compile(r"\d").search
        return (
            bool(self.keys)
            and all(map(digit, self.keys))
            and not digit(first)
            and first not in self.missing
        )

    def codes(self, row: Row) -> int:
        """Count the cells such as a series' ID, 000123, above columns of plain numbers."""
        plain = self.numeric - self.coded - {0}
        return sum(bool(_CODE.fullmatch(cell)) for i, cell in enumerate(row.cells) if i in plain)


def find_header(path: Path, rows: Sequence[Row], options: ReadOptions) -> Header:
    """Find the column names among a file's first rows."""
    filled = [row for row in rows if any(row.cells)]
    if not filled:
        raise OutlierError(f"{path} is empty")
    if given := options.header_lines():
        return _given_header(path, rows, *given)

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
            f"names, pass {options.mend('header', line)}; if the file has none, pass "
            f"{skipping(range(1, 1), _above(filled, line, kinds), options)}"
        )

    position = rows.index(best)
    names, lines = _joined(rows[max(position - _TIERS, 0) : position], best, kinds.used)
    below = [row for row in filled if row.line > best.line]
    asides = _asides(below[:-1], kinds, _unnamed(names, kinds.numeric) > 0)
    for row in asides:
        if (joined := _completed(names, row.cells, is_below=True)) != names:
            names, lines = joined, range(lines.start, row.line + 1)
    # A word among dates may head a row of totals or of IDs, whose figures would be outliers.
    if 0 in kinds.dated or all(map(_YEAR.search, kinds.keys)):
        labelled = list(takewhile(kinds.is_labelled, below[len(asides) :]))
        if len(kinds.used) > 1 and (valued := [row for row in labelled if kinds.count(row)[0]]):
            raise OutlierError(
                f"{path}, line {valued[0].line}: {valued[0].cells[0]!r} is not a date like those "
                f"below it. If that row is not data, pass "
                f"{skipping(lines, labelled[-1].line, options)}; if it is, "
                f"{skipping(lines, [best, *asides][-1].line, options)}"
            )
    return Header([_tidy(name) for name in names], lines, [best, *asides][-1].line + 1)


def _above(rows: Sequence[Row], line: int, kinds: _Kinds) -> int:
    """Return the last line above this one that has no values, and so is a title's."""
    return max((row.line for row in rows if row.line < line and not kinds.count(row)[0]), default=0)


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


def _likeliest_names(rows: Sequence[Row], above: Sequence[Row], kinds: _Kinds) -> Row | None:
    """Pick, of the rows above the data, the one that names the most columns."""
    blanks = [row.line for row in rows if not any(row.cells)]

    def merit(row: Row) -> tuple[int, ...]:
        named = {
            cell
            for cell in row.cells[:_WIDEST]
            if cell not in kinds.missing or cell in numbers.SIGNS
        }
        named_used = {row.cells[i] for i in kinds.used if i < len(row.cells)} - {""}
        # Among equals: the block nearest to the data, and its first row, so that a data row
        # with a stray word is never taken for the header.
        block = sum(line < row.line for line in blanks) if kinds.valued else 0
        is_label = row.cells[0].endswith(":")
        words = kinds.count(row, as_names=True)[1]
        return (
            not is_label,
            words,
            min(len(named), len(named_used)),
            block,
            len(row.cells) == len(rows[-1].cells),
            -row.line,
        )

    def could_be(row: Row) -> bool:
        is_title = len(kinds.used) > 1 and bool(row.cells[0]) and not any(row.cells[1:])
        return not kinds.valued or (kinds.count(row, as_names=True)[1] > 0 and not is_title)

    return max(filter(could_be, above), key=merit, default=None)


def _names_years(row: Row, rows: Sequence[Row], kinds: _Kinds, rival: Row | None) -> bool:
    """Tell whether a row's figures are headings: a run of years, or 0, 1, 2 from pandas."""
    if rival is not None and 2 * kinds.count(rival, as_names=True)[1] >= len(kinds.valued):
        return False
    spots = [i for i, cell in enumerate(row.cells) if i in kinds.numeric and cell]
    cells = [row.cells[i] for i in spots]
    if rival is None and cells and cells == [str(i) for i in range(len(cells))]:
        return all(cell.isdigit() for cell in row.cells if cell)

    def are_years(other: Row) -> bool:
        years = [other.cells[i] for i in spots if i < len(other.cells)]
        return bool(years) and all(map(_YEAR.fullmatch, years))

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


def _asides(below: Sequence[Row], kinds: _Kinds, lacks_names: bool) -> list[Row]:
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
    # Below a blank row, scraps of text with words where the values belong are notes as well.
    for position in reversed(range(start)):
        if kinds.count(tail[position])[0] or all(tail[position].cells):
            break
        is_gap = not any(tail[position].cells)
        if is_gap and any(
            kinds.count(row._replace(cells=["", *row.cells[1:]]))[1] for row in tail[position:]
        ):
            return len(tail) - position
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
    remarks = [f"footnotes from line {notes[0].line}"] if notes else []
    # A total is a finding, not a footnote. But in a group of its own no rule would find it.
    for line, texts in [row for row in tail if any(row.cells) and row not in notes][-1:]:
        if any(map(_TOTAL.fullmatch, texts)):
            mend = options.mend("footer", len(notes) + 1)
            remarks.append(f"a total on line {line} counted as data ({mend} leaves it out)")
    return Body(cells, [row.line for row in notes], remarks)


def drop_spacers(cells: pl.LazyFrame, unnamed: list[str]) -> pl.LazyFrame:
    """Drop the columns that have neither a name nor a value, as a trailing separator leaves."""
    if not unnamed:
        return cells
    texts = pl.selectors.by_name(unnamed).cast(pl.String)
    used = cells.select((texts.str.strip_chars() != "").any()).collect().row(0, named=True)
    return cells.drop(pl.selectors.by_name([name for name in unnamed if not used[name]]))
