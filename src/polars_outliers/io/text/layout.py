"""Where the table starts below its titles, and what its columns are called.

A row that fits the table is data. Any other is left out only if it can't be a record, and where
it could be either, the error offers the option for each reading.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile, zip_longest
from pathlib import Path
from typing import NamedTuple

import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.raw import LINE
from polars_outliers.io.text import dates, numbers

HEAD_ROWS = 400  # The header is sought among these, so titles may fill about half of them.
_WIDEST = 200  # Columns enough to tell names from data.
_SAMPLE_ROWS = 40  # Rows enough to tell what a column holds.
_TIERS = 4  # Rows above the names that may complete them.
_RUN = 3  # One or two rows of figures may be a title's. This many are a table.
YEAR = re.compile(r"(?<!\d)(?:1[89]|2[01])\d\d(?!\d)")
_DIGIT = re.compile(r"\d")
_FLAGGED = re.compile(r"[<>≤≥~] ?\S+|-?[\d.,]+(?:(?:[.,]\d+| )(?:[a-z]{1,2}|\(\w\))| ?\*+)")
_UNIT = re.compile(r"[(\[].*[)\]]|[°%µ$€£¥]\w{0,2}|\w{1,3}/\w{1,2}")
_UNITS = re.compile(r"(?i)(?:units?|einheit|unités?|unidad|unità|eenheid)(?: of \w+)?:?")
_ID = re.compile(r"0\d{3,}")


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
        skipped = range(self.lines.stop, self.stop)
        said = [f"header on {_spell(self.lines)}"] * (self.stop > 2)
        return said + [f"{_spell(skipped)} not read as data" for _ in skipped[:1]]


def _spell(lines: range) -> str:
    return f"lines {lines[0]}-{lines[-1]}" if len(lines) > 1 else f"line {lines[0]}"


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
    return options.offer("header", f"{names}+{last - end}" if last > end else names)


class ColumnKinds:
    """What a table's columns hold, going by most cells of some rows, and how a row compares."""

    def __init__(self, rows: Sequence[Row], options: ReadOptions) -> None:
        self.missing = {*numbers.MISSING, *options.missing}
        self.numeric: set[int] = set()
        self.dated: set[int] = set()
        self.cells: dict[int, list[str]] = {}  # Of each column that has any.
        sample = [row.cells for row in rows[:_SAMPLE_ROWS]]
        self.widths = set(map(len, sample))
        for position, cells in enumerate(zip_longest(*(c[:_WIDEST] for c in sample), fillvalue="")):
            if present := [cell for cell in cells if cell not in self.missing]:
                self.cells[position] = present
                if _most(_is_figure, present):
                    self.numeric.add(position)
                elif _most(dates.format_of, present):
                    self.dated.add(position)
        self.valued = self.numeric | self.dated
        self.keys = self.cells.get(0, [])
        self.has_coded_keys = _most(_DIGIT.search, self.keys)
        self.is_series = 0 in self.dated or _most(YEAR.search, self.keys)

    def split(self, row: Row) -> tuple[dict[int, str], dict[int, str]]:
        """Give a row's values and its words, by position, in the columns that hold values."""
        values, words = {}, {}
        for i, cell in enumerate(row.cells[:_WIDEST]):
            if i in self.valued and cell not in self.missing:
                if _is_figure(cell) if i in self.numeric else dates.format_of(cell):
                    values[i] = cell
                else:
                    words[i] = cell
        return values, words

    def fits(self, row: Row) -> bool:
        """Tell whether a row has values, and nothing that a record wouldn't have."""
        values, words = self.split(row)
        return bool(values) and not words and not row.cells[0].endswith(":")

    def is_lone(self, row: Row) -> bool:
        """Tell whether a row has only its first cell, in a table of several columns."""
        return len(self.cells) > 1 and not any(row.cells[1:])

    def has_key(self, row: Row) -> bool:
        """Tell whether a row starts as others do: with one of their keys, or a code like theirs."""
        first = row.cells[0]
        return first in self.keys or (self.has_coded_keys and bool(_DIGIT.search(first)))

    def has_label(self, row: Row) -> bool:
        """Tell whether a row starts with a word, where the others have a figure in their key."""
        return self.has_coded_keys and row.cells[0] not in self.missing and not self.has_key(row)

    def stands_out(self, position: int, cell: str) -> bool:
        """Tell whether no whole number in a column has as many digits as this cell."""
        return not any(len(each) == len(cell) and each.isdigit() for each in self.cells[position])


def _most(test: Callable[[str], object], cells: Sequence[str]) -> bool:
    return 2 * sum(bool(test(cell)) for cell in cells) >= len(cells) > 0


def _is_figure(cell: str) -> bool:
    return numbers.is_number(cell) or bool(_FLAGGED.fullmatch(cell))


def with_figures(rows: Sequence[Row]) -> list[Row]:
    """Give the rows that hold a number or a date, or failing those, any that aren't blank."""
    found = [row for row in rows if any(_is_figure(c) or dates.format_of(c) for c in row.cells)]
    return found or [row for row in rows if any(row.cells)]


def find_header(path: Path, rows: Sequence[Row], options: ReadOptions) -> Header:
    """Find the column names among a file's first rows."""
    filled = [row for row in rows if any(row.cells)]
    if not filled:
        raise OutlierError(f"{path} is empty")
    if given := options.header_lines():
        return _given_header(path, rows, *given)

    # Titles come first and notes last, so the rows just past the middle are the likeliest data.
    sample = with_figures(filled)
    sample = sample[len(sample) // 2 : len(sample) - len(sample) // 6]
    columns = ColumnKinds(sample, options)
    if not columns.valued:
        line = next((row for row in filled if not columns.is_lone(row)), filled[0]).line
        return _given_header(path, rows, range(line, line + 1), line + 1)

    runs = (i for i in range(len(filled)) if all(map(columns.fits, filled[i : i + _RUN])))
    top = filled[: next(runs, len(filled)) + 1]
    rivals = _likeliest_names(top, filled, columns)
    if rivals and not any(rivals[0].cells[max(columns.valued) :]):
        # These may be the names of a smaller table, above the one that was sampled.
        top = [row for row in filled if row.line <= max(top[-1], sample[0]).line]
        rivals = _likeliest_names(top, filled, columns)
    if not rivals:
        titles = [row.line for row in takewhile(lambda r: not columns.split(r)[0], top[:-1])]
        first = top[len(titles)]
        later = _likeliest_names(filled[len(top) :], filled, columns)
        offers = {
            "they are names": options.offer("header", first.line),
            "the file has none": skipping(range(1, 1), max(titles, default=0), options),
        } | {f"line {row.line} has them": options.offer("header", row.line) for row in later[:1]}
        raise unclear(path, first, offers, "there are values where column names should be")

    blanks = {row.line for row in rows if not any(row.cells)}
    apart = [row for row in rivals if row.line - 1 in blanks and row.line + 1 not in blanks]
    best = apart[-1] if apart else rivals[0]
    position = rows.index(best)
    names, lines = _joined(rows[max(position - _TIERS, 0) : position], best, columns.cells)
    figures = [row for row in top if row.line < lines.start and columns.fits(row)]
    for row in figures:
        count = len(columns.split(row)[0])
        is_pair = count == 1 and not blanks.isdisjoint(range(row.line, best.line))
        is_full = 2 * count > len(columns.valued) and not is_pair
        if is_full or len(figures) >= _RUN or rivals[0].line < row.line:
            first = next(each for each in filled if not columns.is_lone(each))
            offers = {"the table starts below it": skipping(lines, best.line, options)}
            if len(first.cells) >= max(columns.cells) + 1:
                offers[f"line {first.line} has the names"] = options.offer("header", first.line)
            raise unclear(path, row, offers)
    rivals = [row for row in rivals if not _unnamed(row.cells, columns.valued)]
    below = [row for row in filled[:-1] if row.line > best.line]
    return _described(path, Header(names, lines, lines.stop), below, rivals, columns, options)


def unclear(path: Path, row: Row, offers: Mapping[str, str], cause: str = "") -> OutlierError:
    """Word the error for a row that can be read in several ways, with the option for each."""
    cause = cause or f"the row of {next(filter(None, row.cells))[:60]!r} may or may not be data"
    ways = "; if ".join(f"{case}, pass {option}" for case, option in offers.items())
    return OutlierError(f"{path}, line {row.line}: {cause}. If {ways}")


def _likeliest_names(among: Sequence[Row], rows: Sequence[Row], columns: ColumnKinds) -> list[Row]:
    """Give the rows that name the most columns of values, if any row names one."""
    ranks: dict[int, tuple[bool, int, bool]] = {}
    for row in among:
        # Below a possible header, a row with a key is a record, whatever else it holds.
        if not (ranks and columns.has_key(row)) and (count := _count_names(row, rows, columns)):
            is_label = row.cells[0].endswith(":")
            ranks[row.line] = not is_label, count, len(row.cells) <= max(columns.widths)
    return [row for row in among if ranks and ranks.get(row.line) == max(ranks.values())]


def _count_names(row: Row, rows: Sequence[Row], columns: ColumnKinds) -> int:
    """Count the columns of values that a row could name. Give 0 if it has as many numbers."""
    values, words = columns.split(row)
    if columns.is_lone(row):
        return 0
    if row == rows[0] and row.cells[not row.cells[0] :] == list(map(str, range(len(values)))):
        return len(values)  # As pandas numbers its columns.
    # As a name, x is no mark of a missing value.
    count = len(words) + sum(
        c in ("x", "X") for i, c in enumerate(row.cells) if i in columns.valued
    )
    if years := {i: cell for i, cell in values.items() if YEAR.fullmatch(cell)}:
        steps = {abs(int(b) - int(a)) for a, b in pairwise(years.values())}
        later = [each.cells for each in rows if each.line > row.line][:_SAMPLE_ROWS]
        alike = sum(all(YEAR.fullmatch("".join(c[i : i + 1])) for i in years) for c in later)
        is_axis = steps & {1, 5, 10} or all(columns.stands_out(*year) for year in years.items())
        if (is_axis or 0 in words) and 2 * alike < len(later):
            count, values = count + len(years), {i: c for i, c in values.items() if i not in years}
    return count if count > sum(map(numbers.is_number, values.values())) else 0


def _described(
    path: Path,
    header: Header,
    below: Sequence[Row],
    rivals: Sequence[Row],
    columns: ColumnKinds,
    options: ReadOptions,
) -> Header:
    """Add to a header the rows below it that complete its names, or describe their columns."""
    names, lines, last = header.headings, header.lines, header.stop - 1
    doubtful: list[Row] = []
    for row in below:
        (values, words), key = columns.split(row), row.cells[0]
        is_id = all(i and _ID.fullmatch(c) and columns.stands_out(i, c) for i, c in values.items())
        has_label = columns.has_label(row) and (columns.is_series or 0 in columns.numeric)
        is_rival = row in rivals
        if columns.has_key(row) or not (is_id or is_rival or (has_label and columns.is_series)):
            break
        is_tier = (
            not key and words and all("".join(row.cells[i : i + 1]) for i in columns.numeric if i)
        )
        has_units = any(map(_UNIT.fullmatch, words.values())) and (
            not key or columns.has_label(row) or _UNIT.fullmatch(key)
        )
        if doubtful or not is_id:
            is_heading = columns.is_lone(row) and not any(each in rivals for each in doubtful)
            if not (values or words or is_rival or columns.has_label(row) or is_heading):
                break
            doubtful.append(row)
        elif is_tier and (joined := _completed(names, row.cells, is_below=True)) != names:
            names, lines, last = joined, range(lines.start, row.line + 1), row.line
        elif (
            (words and (has_units or _UNITS.fullmatch(key)))
            or (
                has_label and any(row.cells[1:]) and (values or words.keys() - {0}) and not is_rival
            )
            or (last >= lines.stop and (has_label or not key))
        ):
            last = row.line
        elif values or is_rival or is_tier:
            doubtful.append(row)
        else:
            break
    if doubtful:
        end = doubtful[-1].line
        offers = {f"data starts after line {end}": skipping(lines, end, options)}
        for row in (row for row in doubtful if row in rivals):
            offers[f"line {row.line} has the names"] = skipping(
                range(row.line, row.line + 1), end, options
            )
        raise unclear(path, doubtful[0], offers | {"it is data": skipping(lines, last, options)})
    return Header([_tidy(name) for name in names], lines, last + 1)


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


def _joined(above: Sequence[Row], header: Row, used: Collection[int]) -> tuple[list[str], range]:
    """Complete the names from as few of the rows above them as tell the most columns apart."""
    tries = [(header.cells, header.line)]
    for row in takewhile(lambda row: any(row.cells[1:]), reversed(above)):
        names = tries[-1][0]
        tries.append((_completed(names, _spread(row.cells, names), is_below=False), row.line))
    names, first = min(tries, key=lambda each: _unnamed(each[0], used))
    return names, range(first, header.line + 1)
