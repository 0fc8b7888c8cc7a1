"""Where the table ends, and its footnotes start."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from polars_outliers.io.options import ReadOptions
from polars_outliers.io.text import numbers
from polars_outliers.io.text.layout import YEAR, ColumnKinds, Row, unclear, with_figures

TAIL_ROWS = 200
_FIRST_ROWS = 80  # The first half of these shows what the data is like.
_BLOCK_ROWS = 30  # More rows than this below a gap are no block of notes.
_SUMMARY_ROWS = 10  # A mean among this many last rows may be followed by other statistics.
_SENTENCE_WORDS = 6  # Few names are as long: the Bank of the West Indies has five.
_TOTAL = re.compile("(?i)(?:grand )?totals?:?|summe?:?|(?:ins)?gesamt:?")
_STATISTIC = re.compile(r"(?i)(?:mean|average|avg|median|mittelwert|moyenne|st\w*\.? ?dev\w*)\W*")
# These may be a state or a person, so they name a statistic only in the last row or below a gap.
_SHORT_STATISTIC = re.compile(r"(?i)(?:sd|min|max|minimum|maximum|count)\W*")
_DIGITS = re.compile(r"\d+")
_NOTE = re.compile(
    r"(?i)(?:(?:foot)?notes?|sources?|quelle|stand|fuente|fonte|remarks?)\s*:"
    r"|[©†‡]|\*+\s*\w+ |[-_=`*]{3,}$|#\s"
)


def find_footnotes(
    path: Path, head: Sequence[Row], tail: Sequence[Row], options: ReadOptions
) -> list[Row]:
    """Give the rows at the end that are notes, from the first and last rows below the header.

    A row that only lacks its values is data, so a note must show itself. A row with values is
    never taken for a note: if it is unlike the others, the user is asked.
    """
    filled = [row for row in tail if any(row.cells)]
    if options.footer is not None:
        return filled[max(len(filled) - options.footer, 0) :]
    sample = with_figures(head[:_FIRST_ROWS])
    columns = ColumnKinds(sample[: len(sample) // 2 + 1], options)
    gap = _gap(head, tail, columns)
    block = _block_of_figures(filled, gap, columns)
    # A note's label stands once, so one that several rows with values have is a key.
    labels = Counter(row.cells[0] for row in filled if row.cells[0] and columns.split(row)[0])
    repeated = {label for label, rows in labels.items() if rows > 1}
    verdicts: list[bool | None] = []
    for row in reversed(filled):
        verdict = _is_note(row, columns, is_apart=row.line > gap)
        if verdict is None and row.line < min(gap, block) and row.cells[0] in repeated:
            verdict = False
        if verdict is False and columns.split(row)[0] and row.line < block:
            break
        verdicts.insert(0, verdict)
    last = filled[len(filled) - len(verdicts) :]
    start = next((i for i, each in enumerate(verdicts) if each is not False), len(last))
    # Words without a key go on from the rows above them, as in "Checked", then "by", "me".
    while 0 < start < len(last) and last[start - 1].line > gap and not last[start].cells[0]:
        start -= 1
    doubts = [
        i
        for i in range(start, len(last))
        if not verdicts[i]
        and (_is_record(last[i], columns) or (verdicts[i] is None and not any(verdicts[start:i])))
    ]
    if doubts:
        evident = next((i for i in range(doubts[-1], len(last)) if verdicts[i]), len(last))
        offers = {
            f"notes start on line {last[start].line}": options.offer("footer", len(last) - start),
            "it is data": options.offer("footer", len(last) - evident),
        }
        raise unclear(path, last[doubts[0]], offers)
    return last[start:]


def _gap(head: Sequence[Row], tail: Sequence[Row], columns: ColumnKinds) -> float:
    """Give the line of a blank row or a note that sets the last rows apart, or else infinity."""
    first = next((row.line for row in head if columns.split(row)[0]), math.inf)
    breaks = [
        row.line
        for row in (*head, *tail)
        if row.line > first and (not any(row.cells) or _NOTE.match(row.cells[0]))
    ]
    # In a table that has gaps all along, or one above most of its rows, a gap says nothing.
    last = tail[-min(_BLOCK_ROWS, len(head) // 2 + 1) :]
    return min(breaks) if breaks and min(breaks) >= last[0].line else math.inf


def _block_of_figures(rows: Sequence[Row], gap: float, columns: ColumnKinds) -> float:
    """Give the line where notes with figures may start, though later ones look like data."""
    means = [row for row in rows[-_SUMMARY_ROWS:] if _STATISTIC.fullmatch(row.cells[0])]
    apart = [row for row in rows if row.line > gap and columns.split(row)[0]][:1]
    unclear_rows = (row for row in means + apart if _is_note(row, columns, row.line > gap) is None)
    return min((row.line for row in unclear_rows), default=math.inf)


def _is_record(row: Row, columns: ColumnKinds) -> bool:
    """Tell whether a row has values, or else only lacks them and has a key like the others."""
    values, words = columns.split(row)
    shapes = {_DIGITS.sub("0", key) for key in columns.keys}
    return bool(values) or (not words and _DIGITS.sub("0", row.cells[0]) in shapes)


def _is_note(row: Row, columns: ColumnKinds, is_apart: bool) -> bool | None:
    """Tell whether one of the last rows is a note. Give None if it may be either."""
    (values, words), key = columns.split(row), row.cells[0]
    text = next(filter(None, row.cells))
    has_years = all(YEAR.fullmatch(cell) for cell in values.values())
    # "Source: ours, 2024" splits into a word and a value, but so may a remark and its amount.
    is_cited = not values or (":" in text and (words or has_years))
    if _NOTE.match(text) and is_cited and not any(map(_NOTE.match, columns.keys)):
        return True
    if key in columns.keys or len(columns.cells) < 2:
        return False
    length, longest = len(key.split()), max((len(each.split()) for each in columns.keys), default=0)
    is_prose = length >= _SENTENCE_WORDS and length > 2 * longest
    is_short = len(row.cells) < min(columns.widths)
    has_label = columns.has_label(row)
    if values:
        is_pair = len(values) == 1 and not columns.has_key(row)
        is_total = bool(_TOTAL.fullmatch(key))
        is_odd = (
            _STATISTIC.fullmatch(key)
            or _SHORT_STATISTIC.fullmatch(key)
            or (is_apart and (has_label or is_pair or is_total or (longest and not key)))
            or (has_label and (columns.is_series or is_short or 0 in words) and not is_total)
            or (length > 2 * longest > 0 and length > 2 and (has_years or is_short))
        )
        return None if is_odd else False
    is_misfit = 0 in words and (length > 2 or (length > 1 and columns.is_series))
    is_long = length > max(longest, 2) and (is_short or length >= _SENTENCE_WORDS)
    if is_misfit or (is_apart and (is_long or (words and not key))):
        texts = columns.cells.keys() - columns.valued - {0}
        has_text = key and any("".join(row.cells[i : i + 1]) for i in texts)
        # A number may be the first value of a column that the first rows left empty.
        return None if has_text or any(map(numbers.is_number, row.cells[1:])) else True
    if length > 1 and len(row.cells) == 1 and min(columns.widths) > 1:
        return True if length > longest else None
    return None if is_prose or (is_apart and length > 1) else False


def footnote_remarks(tail: Sequence[Row], notes: Sequence[Row], options: ReadOptions) -> list[str]:
    """Say for the summary where the table ends."""
    remarks = [f"footnotes from line {row.line}" for row in notes[:1]]
    # A total is a finding, not a footnote. But in a group of its own no rule would find it.
    for line, cells in [row for row in tail if any(row.cells) and row not in notes][-1:]:
        if any(map(_TOTAL.fullmatch, cells)):
            offer = options.offer("footer", len(notes) + 1)
            remarks.append(f"a total on line {line} counted as data ({offer} leaves it out)")
    return remarks
