"""Keys to codes, which number the groups from 0.

Whole numbers in a narrow range are their own codes. Other whole numbers, and text, go through a
hash table as they lie in memory. Polars hashes any other key, and the groups are then checked
against collisions. Several keys' codes are the digits of one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import count
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.base.unstable import arrow_views
from polars_outliers.kernels.jit import Indices
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import (
    CACHED_ROWS,
    Column,
    integers,
    pieces,
    spans,
    stored,
    thread_spans,
)
from polars_outliers.kernels.sources.grouping import MOST_ROWS, Groups, renumber
from polars_outliers.kernels.sources.hashing import KeyTable, add_digit, extremes
from polars_outliers.kernels.sources.values import Stored, read_only

# Keys index a table directly if it has no more slots than this, or than there are rows.
_DIRECT_SLOTS = 1 << 16
# The same for a `KeyIndex`, whose table is built once and serves many batches.
_INDEX_SLOTS = 1 << 20
# Keys whose hashes meet under this many seeds are the same key.
_SEEDS = 8
# Numbering the rows first, and then hashing one row of each number, repays from this many a key.
_ROWS_PER_KEY = 4
# With fewer bytes of long text than this for each row, there are over six rows to a view.
_SHARED_BYTES = 2
# So many keys show a wide range, at the cost of a call.
_GLANCE = 1 << 14
# Up to this many rows, a thread for each key beats sharing out the rows and merging the tables.
_SIDE_BY_SIDE_ROWS = 1 << 20


class _Numbered(NamedTuple):
    """Each row's code, which lies below `size`. Some codes may have no row."""

    codes: Indices
    size: int


def find_groups(keys: list[pl.Series], rows: int) -> Groups:
    """Number the distinct keys. Null is a key like any other."""
    if rows > MOST_ROWS:
        raise OutlierError(
            f"a table in memory may have {MOST_ROWS:,} rows, and this has {rows:,}: "
            "fit a scan with `memory=`, and apply the model to the scan"
        )
    if not keys:
        return Groups.single(rows)
    if len(keys) > 1 and (digits := Digits.of(keys)):
        numbered = _Numbered(digits.encode(keys), digits.size)
    elif len(keys) > 1 and rows <= _SIDE_BY_SIDE_ROWS:
        numbered = reduce(_combine, pool.run_columns(_number, keys, rows))
    else:
        numbered = reduce(_combine, map(_number, keys))
    found = Groups.of_codes(*numbered)
    if found.sizes.all():
        return found
    used = found.sizes > 0
    _renumber(found.codes, (np.cumsum(used) - used).astype(np.uint32))
    part_sizes = [sizes[used] for sizes in found.part_sizes]
    return Groups(found.codes, found.sizes[used], found.examples[used], part_sizes)


def _number(key: pl.Series) -> _Numbered:
    if digits := Digits.of([key]):
        return _Numbered(digits.encode([key]), digits.size)
    if key.dtype == pl.String:
        return _number_text(key)
    numbers = _whole_numbers(key)
    if numbers is None or numbers.dtype in (pl.Int128, pl.UInt128):
        return _number_by_hashes(key)
    words = numbers.cast(pl.Int64, wrap_numerical=True)

    def add(table: KeyTable, span: slice, codes: Indices) -> None:
        [piece] = stored(words, span)
        table.add(piece, codes)

    return _number_pieces(words, add, partial(KeyTable, 1, key.has_nulls()))


def _number_text(key: pl.Series) -> _Numbered:
    # The tables point into these arrays' buffers.
    held = []

    def add(table: KeyTable, span: slice, codes: Indices) -> None:
        held.append(array := arrow_views(key[span]))
        views, buffers = Stored.of_arrow(array, np.int64, words=2), array.buffers()[2:]
        addresses = np.array([each.address for each in buffers], np.int64)
        if 0 < sum(each.size for each in buffers) < _SHARED_BYTES * len(codes):
            # The rows share their long texts, so only one of each view is read.
            distinct = KeyTable(2, key.has_nulls(), reads_text=False)
            distinct.add(views, codes)
            renumber(codes, table.merge(distinct, addresses))
        else:
            table.add(views, codes, addresses)

    return _number_pieces(key, add, partial(KeyTable, 2, key.has_nulls()))


def _number_by_hashes(key: pl.Series) -> _Numbered:
    """Number a key's hashes, with another seed if two values shared one."""

    def add(seed: int, table: KeyTable, span: slice, codes: Indices) -> None:
        table.add(_hashes([key[span]], seed), codes)

    for seed in count():
        found = _number_pieces(key, partial(add, seed))
        if _agree([key[Groups.of_codes(*found).examples].rechunk()], found.codes, [key]):
            return found
    raise AssertionError("unreachable")


def _number_pieces(
    key: Column,
    add: Callable[[KeyTable, slice, Indices], None],
    new_table: Callable[[], KeyTable] = KeyTable,
) -> _Numbered:
    """Number a key's pieces by `add`. Each thread fills a table, which the first then takes in."""
    codes, parts = np.empty(len(key), np.uint32), thread_spans(len(key))

    def fill(span: slice) -> KeyTable:
        table = new_table()
        for piece in pieces(key, span):
            add(table, piece, codes[piece])
        return table

    first, *others = pool.run(fill, parts)
    for span, table in zip(parts[1:], others, strict=True):
        _renumber(codes[span], first.merge(table))
    return _Numbered(codes, first.count)


def _combine(first: _Numbered, second: _Numbered) -> _Numbered:
    """Number the pairs of two keys' codes."""
    rows, size = len(first.codes), first.size * second.size
    if size <= max(rows, _DIRECT_SLOTS):

        def extend(span: slice) -> None:
            first.codes[span] *= second.size
            first.codes[span] += second.codes[span]

        pool.run(extend, spans(rows))
        return _Numbered(first.codes, size)

    def add(table: KeyTable, span: slice, codes: Indices) -> None:
        table.add(Stored.of(first.codes[span].astype(np.int64) << 32 | second.codes[span]), codes)

    return _number_pieces(first.codes, add)


def _renumber(codes: Indices, numbers: Indices) -> None:
    pool.run(lambda span: renumber(codes[span], numbers), thread_spans(len(codes)))


def _hashes(keys: list[pl.Series], seed: int) -> Stored:
    frame = pl.DataFrame([key.alias(str(i)) for i, key in enumerate(keys)])
    return Stored.of(frame.hash_rows(seed).to_numpy().view(np.int64))


def _agree(examples: list[pl.Series], codes: Indices, keys: list[pl.Series]) -> bool:
    """Tell whether every row has the keys of its code's example, which proves the hashes."""

    def agrees(span: slice) -> bool:
        pairs = zip(examples, keys, strict=True)
        return all(example[codes[span]].equals(key[span]) for example, key in pairs)

    return all(pool.run(agrees, spans(len(codes), CACHED_ROWS)))


def _whole_numbers(key: pl.Series) -> pl.Series | None:
    if key.dtype.is_integer():
        return key
    if key.dtype.is_temporal() or key.dtype == pl.Boolean:
        return integers(key)
    return key.to_physical() if key.dtype in (pl.Categorical, pl.Enum) else None


@dataclass(frozen=True)
class _Digit:
    """One key's part of a code: `count` values from `lowest` on, then null, then any other."""

    lowest: int
    count: int
    base: int


@dataclass(frozen=True)
class Digits:
    """Codes below `size` for keys that are whole numbers underneath, in narrow ranges."""

    digits: list[_Digit]
    size: int

    @classmethod
    def of(cls, keys: list[pl.Series], *, others: bool = False) -> "Digits | None":
        """Find the keys' ranges. With `others`, keep a digit for the values outside each."""
        digits, columns = [], [each for key in keys if (each := _whole_numbers(key)) is not None]
        if len(columns) < len(keys):
            return None
        most = max(len(keys[0]), _INDEX_SLOTS if others else _DIRECT_SLOTS)
        for key, numbers in zip(keys, columns, strict=True):
            lowest, highest = _range(numbers, most)
            if max(-lowest, highest) >= 2**62:
                return None
            values = highest - lowest + 1
            digits.append(_Digit(lowest, values, values + (2 if others else key.has_nulls())))
        size = math.prod(digit.base for digit in digits)
        return cls(digits, size) if size <= most else None

    def encode(self, keys: list[pl.Series]) -> Indices:
        """Give each row's code."""
        codes = np.empty(len(keys[0]), np.uint32)
        columns = [numbers for key in keys if (numbers := _whole_numbers(key)) is not None]

        def encode(share: slice) -> None:
            for span in pieces(columns[0], share):
                own = codes[span]
                for i, (numbers, digit) in enumerate(zip(columns, self.digits, strict=True)):
                    _add_digit(numbers.slice(span.start, len(own)), digit, i == 0, own)

        pool.run(encode, thread_spans(len(codes)))
        return codes


def _range(numbers: pl.Series, most: int) -> tuple[int, int]:
    """Give the lowest and the highest number, or any two that lie over `most` apart."""

    def ends(span: slice) -> list[int]:
        part = numbers.slice(span.start, span.stop - span.start)
        if part.dtype != pl.Int64 or part.has_nulls():
            return [end for end in (part.min(), part.max()) if isinstance(end, int)]
        return [
            end for piece in stored(part, slice(0, len(part))) for end in extremes(piece.values)
        ]

    found = ends(slice(0, _GLANCE))
    if len(numbers) > _GLANCE and max(found, default=0) - min(found, default=0) <= most:
        found = [end for pair in pool.run(ends, thread_spans(len(numbers))) for end in pair]
    return min(found, default=0), max(found, default=0)


def _add_digit(numbers: pl.Series, digit: _Digit, is_first: bool, codes: Indices) -> None:
    wide = numbers if numbers.dtype == pl.Int64 else numbers.cast(pl.Int64, strict=False)
    if not wide.has_nulls():
        values = read_only(wide.to_numpy())
        add_digit(values, digit.lowest, digit.count, digit.base, is_first, codes)
        return
    # Null stands behind the known values. A key that is too large for Int64 is not among them.
    behind = digit.lowest + digit.count
    values = wide.fill_null(behind).to_numpy()
    if digit.base > digit.count + 1:
        other = (values == behind) & numbers.is_not_null().to_numpy()
        values = np.where(other, behind + 1, values)
    add_digit(read_only(values), digit.lowest, digit.count + 1, digit.base, is_first, codes)


class KeyIndex:
    """Finds rows in a table of distinct keys. Null is a key like any other."""

    def __init__(self, keys: list[pl.Series]) -> None:
        self._keys = [key.rechunk() for key in keys]
        self._unseen = len(keys[0])
        self._digits = Digits.of(self._keys, others=True)
        if self._digits:
            self._codes = np.full(self._digits.size, self._unseen, np.uint32)
            self._codes[self._digits.encode(self._keys)] = np.arange(self._unseen)
            return
        for seed in range(_SEEDS):
            self._seed, self._table = seed, KeyTable()
            self._table.add(_hashes(self._keys, seed), np.empty(self._unseen, np.uint32))
            if self._table.count == self._unseen:
                return
        raise OutlierError("the table of groups lists one of them twice")

    def __reduce__(self) -> tuple[type["KeyIndex"], tuple[list[pl.Series]]]:
        # The numbers under a Categorical differ from process to process.
        return KeyIndex, (self._keys,)

    def codes(self, keys: list[pl.Series]) -> Indices:
        """Give each row's position in the table, or the table's length if it isn't there."""
        if self._digits:
            codes = self._digits.encode(keys)
            _renumber(codes, self._codes)
            return codes
        if len(keys[0]) >= max(CACHED_ROWS, _ROWS_PER_KEY * self._unseen):
            groups = find_groups(keys, len(keys[0]))
            _renumber(groups.codes, self._hashed([key[groups.examples] for key in keys]))
            return groups.codes
        if len(keys[0]) <= 2 * CACHED_ROWS:
            return self._hashed(keys)
        parts = [[key[span] for key in keys] for span in spans(len(keys[0]), CACHED_ROWS)]
        return np.concatenate(pool.run(self._hashed, parts))

    def _hashed(self, keys: list[pl.Series]) -> Indices:
        codes = np.minimum(self._table.find(_hashes(keys, self._seed)), np.uint32(self._unseen))
        if codes.max(initial=0) < self._unseen and _agree(self._keys, codes, keys):
            return codes
        # An unseen key may have the hash of a known one.
        rows = np.flatnonzero(codes < self._unseen)
        for known, key in zip(self._keys, keys, strict=True):
            rows, before = rows[known[codes[rows]].eq_missing(key[rows]).to_numpy()], rows
            if len(rows) < len(before):
                codes[np.setdiff1d(before, rows)] = self._unseen
        return codes
