"""Where the table ends: footnotes, blank rows and empty columns."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import polars as pl

from polars_outliers.base.columns import col
from polars_outliers.io.options import ReadOptions
from polars_outliers.io.sheet import LINE
from polars_outliers.io.text import numbers
from polars_outliers.io.text.layout import YEAR, Kinds, Row, as_rows

TAIL_ROWS = 200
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


def count_footer(
    head: Sequence[Row], tail: Sequence[Row], options: ReadOptions, unseparated: Collection[str]
) -> int:
    """Count the rows at the end that are notes, and the blank ones among them.

    A row that only lacks its values is data, so a note must show itself: by a blank row above it,
    by its wording, or by being a line of `unseparated` text.
    """
    kinds = Kinds(head[: len(head) - 1 or 1], options)
    longest = max((len(row.cells[0]) for row in head[: len(head) // 2 + 1] if row.cells), default=0)
    start = len(tail)
    for position in reversed(range(len(tail))):
        cells = [cell for cell in tail[position].cells if cell]
        values, words = kinds.count(tail[position])
        is_lone = len(cells) == 1 and len(kinds.used) > 1 and not values
        is_prose = bool(cells) and len(cells[0].split()) > 3 and len(cells[0]) > 2 * longest
        # "Source: ours, 2024" splits into a word and a value, but so may a remark and its amount.
        is_cited = bool(words) or all(YEAR.fullmatch(c) for c in cells if numbers.is_number(c))
        if not cells or (_NOTE.match(cells[0]) and (not values or (":" in cells[0] and is_cited))):
            start = position
        elif values or not (is_lone or (is_prose and words)):
            break
        elif " " in tail[position].cells[0] and (is_prose or words or cells[0] in unseparated):
            start = position
    # Below a blank row, words that have no key and stand where values belong are notes as well.
    for position in reversed(range(start)):
        if kinds.count(tail[position])[0]:
            break
        scraps = (row for row in tail[position:] if not row.cells[0])
        if not any(tail[position].cells) and any(kinds.count(row)[1] for row in scraps):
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
    tail = as_rows(last)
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
