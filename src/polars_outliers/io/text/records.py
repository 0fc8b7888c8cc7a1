"""Where a text's records and cells end. Parsing and patching both go by what is found here.

Each kind of byte becomes a mask with a bit for every byte, as in simdjson (Langdale and Lemire,
2019), so that NumPy looks at 64 bytes in one step. That is fast enough to need no compiler.
"""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_outliers.base.errors import OutlierError
from polars_outliers.base.executor import Local
from polars_outliers.io import limits
from polars_outliers.io.text.decoding import Text

Offsets = NDArray[np.intp]
Mask = NDArray[np.uint64]

# Polars parses blocks of this size as fast as a whole file, and those of 1 MiB at half the speed.
# Larger ones save a little more, but several are in memory for each thread.
BLOCK_BYTES = 6 * 2**20
_CACHED_BYTES = 2**20  # Compared at once, so that the flags stay in the cache.
_RECYCLED_BYTES = 2**24
_LINE_BYTES = 2**15  # Read at once when only a few lines may be needed.
_FEED, _RETURN, _QUOTE, _SPACE, _MINUS, _ZERO = b'\n\r" -0'
_WIDE_SPACE = bytes({*"\u00a0\u3000".encode()})  # No letter in use is made of these bytes alone.
_QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'
# A program that writes CRLF to a text file on Windows doubles the carriage return.
_LINE = re.compile(r"[^\r\n]*+(?:\r{0,2}\n|\r)|[^\r\n]+")
_ONE = np.uint64(1)


class TextBlock(NamedTuple):
    """Some whole records of a text."""

    start: int  # In bytes of the text.
    stop: int
    line: int  # The number of its first line, from 1.
    rows: int = 0  # Records of data. Titles, names, blank rows and footnotes don't count.
    is_plain: bool = False  # It is regular, and each of its lines is a row.

    @property
    def size_bytes(self) -> int:
        """How much of the text it takes up."""
        return self.stop - self.start


class Records:
    """The records and cells in some bytes, which start with a record.

    Without a `separator`, each line is a record.

    Attributes
    ----------
    edges
        Where each record starts, and then where the last one stops. Bytes beyond it belong to a
        quoted cell that goes on.
    is_regular
        Whether Polars would split the bytes alike: no line ends with a lone carriage return, no
        quote is padded or stray, and the separator isn't a run of spaces.
    """

    def __init__(self, data: bytes, separator: str | None, ends_at_returns: bool = True) -> None:
        self.data, self.separator = data, separator
        self.codes = np.frombuffer(data, np.uint8)
        self.is_regular, self.has_odd_quotes = separator != " ", False
        self._breaks = feeds = self._mask(_FEED)
        is_end = feeds.copy()
        if ends_at_returns and _RETURN in data:
            self._breaks = feeds | (returns := self._mask(_RETURN))
            if (lone := returns & ~_before(feeds)).any():
                self.is_regular = False
                is_end |= lone & ~_before(returns & _before(feeds))
        self._last = np.zeros_like(feeds)
        self._last.view(np.uint8)[(len(data) - 1) >> 3] = bool(data) << ((len(data) - 1) & 7)
        self._line_ends = ends = _offsets(is_end | self._last)
        self._quotes = self._quoted = None
        if separator and _QUOTE in data:
            self._quotes = self._mask(_QUOTE)
            self._quoted = self._find_quoted(self._quotes, separator)
            ends = ends[_at(self._quoted, ends) == 0]
        self.edges: Offsets = np.concatenate([[0], ends + 1])

    def _mask(self, byte: int, test: np.ufunc = np.equal) -> Mask:
        mask = np.zeros(len(self.data) // 64 + 1, np.uint64)  # With a bit beyond the last byte.
        for start in range(0, len(self.data), _CACHED_BYTES):
            flags = test(self.codes[start : start + _CACHED_BYTES], byte)
            bits = np.packbits(flags, bitorder="little")
            mask.view(np.uint8)[start // 8 : start // 8 + len(bits)] = bits
        return mask

    @cached_property
    def _separator_bytes(self) -> Mask:
        assert self.separator is not None
        return self._mask(ord(self.separator))

    def _find_quoted(self, quotes: Mask, separator: str) -> Mask:
        """Mark the bytes from each opening quote up to its closing one."""
        quoted = _between(quotes)
        borders = self._separator_bytes | self._breaks | quotes
        may_open, may_close = _after(borders, first=1), _before(borders) | self._last
        if not (quotes & ((quoted & ~may_open) | ~(quoted | may_close))).any():
            return quoted
        # A quote that doesn't start its cell, as in 5" disk, is text.
        self.is_regular, self.has_odd_quotes = False, True
        cell = rf'(?<![^{re.escape(separator)}\r\n]) *+("[^"]*+(?:""[^"]*+)*+)"?'
        spans = [match.span(1) for match in re.finditer(cell.encode(), self.data)]
        turns, at = np.zeros_like(quotes), np.array(spans, np.uint64).ravel()
        np.bitwise_or.at(turns, at >> 6, _ONE << (at & 63))
        return _between(turns)

    @cached_property
    def _separators(self) -> "_Counter":
        found = self._separator_bytes
        if self.separator == " ":  # A run of spaces separates once, and not at a line's start.
            found = found & ~_after(found | self._breaks, first=1)
        return _Counter(found if self._quoted is None else found & ~self._quoted)

    @cached_property
    def _content(self) -> "_Counter":
        found = self._mask(_SPACE, np.greater)
        if self.separator:
            found &= ~self._separators.mask
        if self._quotes is not None:
            found &= ~self._quotes
        for byte in _WIDE_SPACE * (not self.data.isascii()):
            found &= ~self._mask(byte)
        return _Counter(found)

    def count_content(self, starts: Offsets, stops: Offsets) -> Offsets:
        """Count the bytes in some ranges that aren't spaces, quotes or separators."""
        return self._content.before(stops) - self._content.before(starts)

    def starts_with_content(self, starts: Offsets) -> bool:
        """Tell at a glance, and only if it is certain, that none of these records is blank."""
        firsts = self.codes.take(starts)
        if self.separator and (is_quoted := firsts == _QUOTE).any():
            firsts = self.codes.take(starts + is_quoted, mode="clip")
        is_text = (firsts > _QUOTE) & (firsts < 128) & (firsts != ord(self.separator or " "))
        return bool(is_text.all())

    @cached_property
    def filled(self) -> Offsets:
        """The number of each record that isn't blank."""
        if self.starts_with_content(self.edges[:-1]):
            return np.arange(len(self.edges) - 1)
        return np.flatnonzero(np.diff(self._content.before(self.edges)))

    def lines_above(self, records: Offsets | int) -> Offsets:
        """Count the lines above some records."""
        return np.asarray(self._line_ends.searchsorted(self.edges[records]))

    def _without_line_end(self, records: Offsets) -> Offsets:
        starts, stops = self.edges[records], self.edges[records + 1]
        for byte in _FEED, _RETURN, _RETURN:
            stops = stops - ((self.codes.take(stops - 1) == byte) & (stops > starts))
        return stops

    def cells(self, records: Offsets, positions: Offsets) -> tuple[Offsets, Offsets]:
        """Give where a cell starts and stops in each of some records, which must have it."""
        separators, starts = self._separators, self.edges[records]
        following = separators.before(starts) + positions
        lefts = np.where(positions, separators.find(following - 1) + 1, starts)
        is_last = following >= separators.before(self.edges[records + 1])
        return lefts, np.where(is_last, self._without_line_end(records), separators.find(following))

    def first_too_long(self, width: int, named: int) -> int | None:
        """Find a record of over `width` cells, of which any beyond the first `named` is filled."""
        counts = np.diff(self._separators.before(self.edges))
        if not len(long := np.flatnonzero(counts >= width)):
            return None
        surplus, _ = self.cells(long, np.full(len(long), named))
        found = long[self.count_content(surplus, self.edges[long + 1]) > 0]
        return int(found[0]) if len(found) else None

    def columns_with_codes(self) -> set[int]:
        """Give the positions at which a cell may start as +49, -0 and 00501 do, or with padding."""
        borders = self._separator_bytes | self._breaks
        if self._quotes is not None:
            borders = borders | self._quotes
        above_zero, zeros = self._mask(_ZERO, np.greater) & ~borders, self._mask(_ZERO)
        odd = self._mask(_MINUS, np.less) | self._mask(_MINUS) & ~_before(above_zero)
        odd |= zeros & _before(zeros | above_zero)
        at = _offsets(odd & _after(borders, first=1) & ~borders)
        starts = self.edges[self.edges.searchsorted(at, "right") - 1]
        positions = self._separators.before(at) - self._separators.before(starts)
        return set(np.flatnonzero(np.bincount(positions)).tolist())

    def pick(self, records: Offsets) -> bytes:
        """Give the text of some records."""
        starts, stops = self.edges[records], self.edges[records + 1]
        is_apart = np.flatnonzero(starts[1:] != stops[:-1])
        starts, stops = np.append(starts[:1], starts[is_apart + 1]), stops[is_apart]
        pieces = cut(self.data, starts, np.append(stops, self.edges[records[-1:] + 1]))
        if self.data.endswith(b"\n"):
            return b"".join(pieces)
        # The last record may have no line end, and be picked twice.
        return b"".join(each.rstrip(b"\r\n") + b"\n" for each in pieces)


class PlainRecords(Records):
    """Records that `scan` has found to be plain, so that only their lines need finding again."""

    def __init__(self, data: bytes, separator: str) -> None:
        super().__init__(data, None, ends_at_returns=False)
        self.separator = separator
        self.filled = np.arange(len(self.edges) - 1)

    @cached_property
    def _content(self) -> "_Counter":
        return Records(self.data, self.separator)._content

    def cells(self, records: Offsets, positions: Offsets) -> tuple[Offsets, Offsets]:
        """Walk through just these records, in a kernel."""
        from polars_outliers.kernels.text import narrow_to_cells

        assert self.separator is not None
        starts, stops = self.edges[records], self._without_line_end(records)
        narrow_to_cells(self.codes, ord(self.separator), positions, starts, stops)
        return starts, stops


def cut(data: bytes, starts: Offsets, stops: Offsets) -> list[bytes]:
    """Give pieces of some bytes. Short ones are faster to copy than to view."""
    return [data[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]


def _offsets(mask: Mask) -> Offsets:
    """List a mask's marks."""
    eights = mask.view(np.uint8)
    at = np.flatnonzero(eights != 0)
    bits = eights.take(at)
    if (bits & (bits - 1)).any():
        return np.flatnonzero(np.unpackbits(eights, bitorder="little").view(bool))
    # Where no two marks are near each other, it is enough to look at every eighth offset.
    offsets: Offsets = (at << 3) + np.bitwise_count(bits - 1)
    return offsets


def _at(mask: Mask, offsets: Offsets) -> NDArray[np.integer]:
    return mask.view(np.uint8).take(offsets >> 3) >> (offsets & 7).astype(np.uint8) & 1


def _after(mask: Mask, first: int) -> Mask:
    """Mark the bytes that follow marked ones."""
    moved = mask << _ONE
    moved[1:] |= mask[:-1] >> 63
    moved[0] |= first
    return moved


def _before(mask: Mask) -> Mask:
    """Mark the bytes that marked ones follow."""
    moved = mask >> _ONE
    moved[:-1] |= mask[1:] << 63
    return moved


def _between(turns: Mask) -> Mask:
    """Mark the bytes that have an odd number of turns at or before them."""
    mask = turns.copy()
    for shift in 1, 2, 4, 8, 16, 32:
        mask ^= mask << shift
    mask[1:] ^= np.bitwise_xor.accumulate(-(mask[:-1] >> 63))
    return mask


class _Counter:
    """Counts and finds a mask's marks, without listing them."""

    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        self._counts = np.zeros(len(mask) + 1, np.intp)  # Of the marks before each word.
        np.cumsum(np.bitwise_count(mask), dtype=np.intp, out=self._counts[1:])

    def before(self, offsets: Offsets) -> Offsets:
        """Count the marks before each offset."""
        words, lower = offsets >> 6, (_ONE << (offsets & 63).view(np.uint64)) - _ONE
        counts: Offsets = self._counts.take(words) + np.bitwise_count(self.mask.take(words) & lower)
        return counts

    def find(self, numbers: Offsets) -> Offsets:
        """Give the offsets of marks by their numbers, from 0. One that is none gives any offset."""
        words = (self._counts.searchsorted(numbers, "right") - 1).clip(0, len(self.mask) - 1)
        bits, wanted = self.mask.take(words), numbers - self._counts.take(words)
        found = np.zeros(len(numbers), np.uint64)
        for step in map(np.uint64, (32, 16, 8, 4, 2, 1)):
            found += step * (np.bitwise_count(bits & (_ONE << found + step) - _ONE) <= wanted)
        offsets: Offsets = (words << 6) + found.view(np.intp)
        return offsets


def cuts(text: Text, start: int, size: int = 0) -> Iterator[int]:
    """Give offsets at which a line starts, about `size` bytes apart, from `start` to the end."""
    size = size or BLOCK_BYTES
    yield start
    for stop in range(start + size, text.size_bytes, size):
        for reach in min(size, 2**12), size:
            data = text.read(stop - reach, stop)
            end = data.rfind(b"\n")
            if end < 0 and text.ends_at_returns:
                end = data.rstrip(b"\r").rfind(b"\r")
            if end >= 0:
                yield (start := stop - reach + end + 1)
                break
        limits.check_line(text.path, stop - start)
    if start < text.size_bytes:
        yield text.size_bytes


class _Scanned(NamedTuple):
    block: TextBlock  # Without its line.
    lines: int
    lines_above_long: int | None


def scan(
    text: Text,
    start: int,
    line: int,
    separator: str,
    width: int,
    named: int,
    progress: Callable[[float], None],
) -> tuple[list[TextBlock], int | None]:
    """Cut a delimited text into blocks from `start`, which is on `line`, and check its bytes.

    With them comes the line of the first record that is too long: see `Records.first_too_long`.
    """

    def look(span: tuple[int, int], line: int | None = None) -> _Scanned | None:
        data = text.read(*span)
        if not data.isascii():
            data.decode()
        records = Records(data, separator)
        size = int(records.edges[-1])
        is_open = size < len(data) and (
            span[1] == text.size_bytes or len(data) - size > limits.MAX_LINE_BYTES
        )
        if is_open or records.has_odd_quotes:
            if line is None:
                return None
            # This names the line on which a quote goes wrong, if one does.
            typed = split_lines(data if is_open else data[:size])
            deque(read_records(text, typed, separator, line), maxlen=0)
            if is_open:
                raise _unclosed(text, line + int(records.lines_above(-1)), "")
        rows, lines = len(records.filled), int(records.lines_above(-1))
        long = records.first_too_long(width, named)
        block = TextBlock(span[0], span[0] + size, 0, rows, records.is_regular and rows == lines)
        return _Scanned(block, lines, None if long is None else int(records.lines_above(long)))

    # Once it has freed a large array, glibc keeps freed memory of up to that size. Else it may give
    # each block's arrays back to the system, and faulting them in again doubles the time.
    np.empty(_RECYCLED_BYTES * (text.size_bytes > BLOCK_BYTES), np.uint8)
    # Threads look ahead as if no cut lay inside a quoted cell. Where one does, look again.
    spans = list(pairwise(cuts(text, start)))
    blocks, too_long = [], None
    for (_, stop), found in zip(spans, threads_for(spans).map(look, spans), strict=True):
        if found is None or found.block.start != start:
            found = look((start, stop), line)
            assert found is not None
        if too_long is None and found.lines_above_long is not None:
            too_long = line + found.lines_above_long
        if found.block.size_bytes:
            blocks.append(found.block._replace(line=line))
        start, line = found.block.stop, line + found.lines
        progress(start / text.size_bytes)
    return blocks, too_long


def threads_for(blocks: Sequence[object], spare: int = 0) -> Local:
    """Give all threads to a text of several blocks."""
    return Local(pl.thread_pool_size() + spare if len(blocks) > 1 else 1)


def split_lines(data: bytes) -> Iterator[str]:
    """Give each line with its end."""
    return iter(_LINE.findall(data.decode()))


def lines_of(text: Text) -> Iterator[str]:
    """Give a text's lines, reading no further than they are asked for."""
    for span in pairwise(cuts(text, text.start, _LINE_BYTES)):
        data = text.read(*span)
        yield from (
            split_lines(data) if text.ends_at_returns else re.findall(".*\n|.+", data.decode())
        )


class Record(NamedTuple):
    """One record, which line breaks inside quotes may spread over several lines."""

    line: int
    cells: list[str]
    lines: list[str]


def read_records(
    text: Text, lines: Iterator[str], separator: str, start: int = 1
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
                pieces = re.findall(
                    f".((?: *{_QUOTED})?{other}*)", separator + typed.rstrip("\r\n")
                )
                if len(pieces) == len(cells):
                    pairs = zip(cells, pieces, strict=True)
                    cells = [read if re.fullmatch(cell, raw) else raw for read, raw in pairs]
            yield Record(start, cells, taken)
            start += len(taken)
            taken = []
    except csv.Error:
        raise _unclosed(text, start, "".join(taken[:1])) from None


def _unclosed(text: Text, line: int, typed: str) -> OutlierError:
    cause = "a quotation mark opens a cell and is never closed: remove it, or close the cell"
    if '\\"' in typed:
        cause = 'a quotation mark is escaped with a backslash: replace each \\" with ""'
    return OutlierError(f"{text.path}, line {line}: {cause}")


def quote(cell: str, separator: str) -> str:
    """Put a cell in quotes if it needs them."""
    if any(character in cell for character in (separator, '"', "\r", "\n")):
        return '"' + cell.replace('"', '""') + '"'
    return cell
