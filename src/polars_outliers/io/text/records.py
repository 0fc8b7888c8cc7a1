"""Where a text's lines and records end. The readers and the rewriter all go by `blocks`."""

import csv
import re
from collections.abc import Iterator
from functools import reduce
from itertools import chain
from operator import or_
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base.errors import OutlierError
from polars_outliers.io import limits
from polars_outliers.io.buckets import Place
from polars_outliers.io.text.decoding import FEED, RETURN, Text

Offsets = NDArray[np.intp]

BLOCK_BYTES = 2**21  # Stays in cache, yet repays the calls that are made for each block.
_QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'
_QUOTE = ord('"')


class Block(NamedTuple):
    """Some whole records of a text."""

    data: bytes
    line: int  # The number of its first line, from 1.
    starts: Offsets  # Of each line, and then the end of the data.
    unquoted: NDArray[np.bool_] | None  # For each byte, if any cell is quoted.
    is_regular: bool  # No quote is padded or stray, so that any CSV reader splits it alike.

    def find(self, characters: bytes, spans: Offsets | None = None) -> Offsets:
        """Return where any of these bytes stand outside quotes.

        To look only here and there, give `spans` that lie apart: rows of a start and a stop.
        """
        inside = (
            slice(None) if spans is None else _alternating(spans.ravel(), len(self.data), False)
        )
        codes = np.frombuffer(self.data, np.uint8)[inside]
        is_wanted = reduce(or_, (codes == character for character in characters))
        found = np.flatnonzero(
            is_wanted if self.unquoted is None else is_wanted & self.unquoted[inside]
        )
        if spans is None:
            return found
        ends = np.cumsum(spans[:, 1] - spans[:, 0])
        skipped: Offsets = (spans[:, 1] - ends).repeat(np.diff(found.searchsorted(ends), prepend=0))
        return found + skipped

    @property
    def ends_record(self) -> NDArray[np.bool_]:
        """For each line, whether its end lies outside quotes."""
        if self.unquoted is None:
            return np.ones(len(self.starts) - 1, bool)
        return self.unquoted[self.starts[1:] - 1]

    def cut(self, starts: Offsets, stops: Offsets) -> list[memoryview]:
        """Give pieces of the data, without copying them."""
        data = memoryview(self.data)
        return [data[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]


def blocks(text: Text, separator: str | None = None, size: int = 0) -> Iterator[Block]:
    """Split a text into lines. Given a `separator`, no block ends inside a quoted cell."""
    size = size or BLOCK_BYTES
    line, offset, length = 1, 3 * text.has_bom, text.utf8.stat().st_size
    with text.utf8.open("rb") as file:
        while file.seek(offset) < length and (data := file.read(size)):
            codes = np.frombuffer(data, np.uint8)
            is_end = codes == FEED
            if text.has_lone_returns:
                is_end[:-1] |= (codes[:-1] == RETURN) & ~is_end[1:]
            is_last = offset + len(data) >= length
            is_end[-1] |= is_last
            block = Block(data, line, np.append(0, np.flatnonzero(is_end) + 1), None, True)
            if separator and _QUOTE in data:
                block = _with_quotes(block, separator)
            if (ends := block.ends_record).any():
                starts = block.starts[: len(ends) - ends[::-1].argmax() + 1]
                unquoted = None if block.unquoted is None else block.unquoted[: starts[-1]]
                block = block._replace(data=data[: starts[-1]], starts=starts, unquoted=unquoted)
            elif is_last or size > 2 * limits.MAX_LINE_BYTES:
                # A quote never closes. Reading this block's records will say where.
                block = block._replace(is_regular=False)
            else:
                size *= 2
                continue
            yield block
            line, offset = line + len(block.starts) - 1, offset + len(block.data)


def _with_quotes(block: Block, separator: str) -> Block:
    codes = np.frombuffer(b"\n" + block.data + b"\n", np.uint8)
    quotes = np.flatnonzero(codes[1:] == _QUOTE)
    is_edge = np.zeros(256, bool)
    is_edge[[ord(separator), _QUOTE, RETURN, FEED]] = True
    outsides = codes.take(quotes[::2]), codes[2:].take(quotes[1::2])
    if not (is_regular := all(is_edge.take(each).all() for each in outsides)):
        # A quote that doesn't start its cell, as in 5" disk, is text.
        cell = rf'(?<![^{re.escape(separator)}\r\n]) *+("[^"]*+(?:""[^"]*+)*+)"?'
        spans = [match.span(1) for match in re.finditer(cell.encode(), block.data)]
        quotes = np.array(spans, np.intp).ravel()
    return block._replace(
        unquoted=_alternating(quotes, len(block.data), True), is_regular=is_regular
    )


def _alternating(turns: Offsets, size: int, first: bool) -> NDArray[np.bool_]:
    runs = np.diff(turns, prepend=0, append=size)
    return np.tile([first, not first], len(runs) // 2 + 1)[: len(runs)].repeat(runs)


def lines_of(text: Text) -> Iterator[str]:
    """Give each line with its end."""
    pieces = (each.cut(each.starts[:-1], each.starts[1:]) for each in blocks(text, size=2**15))
    return (str(line, "utf-8") for line in chain.from_iterable(pieces))


class Record(NamedTuple):
    """One record, which line breaks inside quotes may spread over several lines."""

    line: int
    cells: list[str]
    lines: list[str]


def read_records(
    path: Place, lines: Iterator[str], separator: str, start: int = 1
) -> Iterator[Record]:
    """Parse records, taking from `lines` only what those given so far need."""
    taken: list[str] = []

    def taking() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    other = f"[^{re.escape(separator)}]"
    cell = rf'(?: *+{_QUOTED} *|(?! *"){other}*+)'
    well_quoted = re.compile(rf"{cell}(?:{re.escape(separator)}{cell})*[\r\n]*")
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_BYTES))
    try:
        for cells in csv.reader(taking(), delimiter=separator, skipinitialspace=True):
            if '"' in taken[0] and not well_quoted.fullmatch(typed := "".join(taken)):
                # The csv module lets a stray quote swallow the rows after it, or drops it.
                if len(taken) > 1 or '\\"' in typed or cells[-1].endswith(("\n", "\r")):
                    raise csv.Error
                pieces = re.findall(f".((?: *{_QUOTED})?{other}*)", separator + typed.rstrip())
                if len(pieces) == len(cells):
                    pairs = zip(cells, pieces, strict=True)
                    cells = [read if re.fullmatch(cell, raw) else raw for read, raw in pairs]
            yield Record(start, cells, taken)
            start += len(taken)
            taken = []
    except csv.Error:
        cause = "a quotation mark opens a cell and is never closed: remove it, or close the cell"
        if '\\"' in "".join(taken[:1]):
            cause = 'a quotation mark is escaped with a backslash: replace each \\" with ""'
        raise OutlierError(f"{path}, line {start}: {cause}") from None


def quote(cell: str, separator: str) -> str:
    """Put a cell in quotes if it needs them."""
    if any(character in cell for character in (separator, '"', "\r", "\n")):
        return '"' + cell.replace('"', '""') + '"'
    return cell
