"""Keys to numbers: as the digits of a code where they are small whole numbers, else by hashes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import numpy as np
import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.base.unstable import arrow_views
from polars_outliers.kernels.jit import Indices, Ints
from polars_outliers.kernels.sources import hashing, pool
from polars_outliers.kernels.sources.blocks import (
    CACHED_ROWS,
    integers,
    is_chunky,
    offsets,
    pieces,
    spans,
    thread_spans,
)
from polars_outliers.kernels.sources.grouping import MOST_ROWS, Groups, renumber
from polars_outliers.kernels.sources.values import read_only, values_of

# Keys index a table directly if it has no more slots than this, or than there are rows.
_DIRECT_SLOTS = 1 << 16
# The same for a `KeyIndex`, whose table is built once and serves many batches.
_INDEX_SLOTS = 1 << 20
# Keys whose hashes meet under this many seeds are the same key.
_SEEDS = 8

# Fewer rows don't repay a table, and more views than this would make it leave the cache.
_MIN_ROWS, _MOST_VIEWS = 1 << 15, 1 << 11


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
        digits = []
        for key in keys:
            if (numbers := _whole_numbers(key)) is None:
                return None
            lowest, highest = _range(numbers)
            if max(-lowest, highest) >= 2**62:
                return None
            values = highest - lowest + 1
            digits.append(_Digit(lowest, values, values + (2 if others else key.has_nulls())))
        size = math.prod(digit.base for digit in digits)
        most = max(len(keys[0]), _INDEX_SLOTS if others else _DIRECT_SLOTS)
        return cls(digits, size) if size <= most else None

    def encode(self, keys: list[pl.Series]) -> Indices:
        """Give each row's code."""
        codes = np.empty(len(keys[0]), np.uint32)
        columns = [numbers for key in keys if (numbers := _whole_numbers(key)) is not None]

        def encode(share: slice) -> None:
            for span in pieces(columns[0], share):
                codes[span] = 0
                for numbers, digit in zip(columns, self.digits, strict=True):
                    _add_digit(numbers.slice(span.start, len(codes[span])), digit, codes[span])

        pool.run(encode, thread_spans(len(codes)))
        return codes


def _range(numbers: pl.Series) -> tuple[int, int]:
    def ends(span: slice) -> list[int]:
        part = numbers.slice(span.start, span.stop - span.start)
        return [end for end in (part.min(), part.max()) if isinstance(end, int)]

    found = [end for pair in pool.run(ends, spans(len(numbers), 2 * CACHED_ROWS)) for end in pair]
    return min(found, default=0), max(found, default=0)


def _add_digit(numbers: pl.Series, digit: _Digit, codes: Indices) -> None:
    wide = numbers if numbers.dtype == pl.Int64 else numbers.cast(pl.Int64, strict=False)
    if not wide.has_nulls():
        hashing.add_digit(read_only(wide.to_numpy()), digit.lowest, digit.count, digit.base, codes)
        return
    # Null stands behind the known values. A key that is too large for Int64 is not among them.
    behind = digit.lowest + digit.count
    values = wide.fill_null(behind).to_numpy()
    if digit.base > digit.count + 1:
        other = (values == behind) & numbers.is_not_null().to_numpy()
        values = np.where(other, behind + 1, values)
    hashing.add_digit(read_only(values), digit.lowest, digit.count + 1, digit.base, codes)


class Hashes:
    """A table that numbers the 64-bit hashes of keys in order of appearance."""

    def __init__(self, seed: int) -> None:
        self.count = 0
        self._seed = seed
        self._table = np.zeros((1 << 12, 2), np.int64)

    def add(self, keys: list[pl.Series]) -> Indices:
        """Give each row's code, with new ones for new keys.

        All threads look rows up, and one adds those that weren't found. Each round takes four
        times the rows, so that most keys are known by then.
        """
        codes, start = np.empty(len(keys[0]), np.uint32), 0
        frame = _frame(keys)

        def look_up(span: slice) -> Ints | None:
            hashes = self._hashes(frame[span])
            return hashes if hashing.look_up(hashes, self._table, codes[span]) else None

        while start < len(codes):
            stop = min(max(4 * start, CACHED_ROWS), len(codes))
            parts = [
                slice(start + piece.start, start + piece.stop)
                for piece in spans(stop - start, CACHED_ROWS)
            ]
            for piece, hashes in zip(parts, pool.run(look_up, parts), strict=True):
                if hashes is not None:
                    self._insert(hashes, codes[piece])
            start = stop
        return codes

    def find(self, keys: list[pl.Series]) -> Indices:
        """Give each row's code, or `UNKNOWN`."""
        codes = np.empty(len(keys[0]), np.uint32)
        hashing.look_up(self._hashes(_frame(keys)), self._table, codes)
        return codes

    def _hashes(self, keys: pl.DataFrame) -> Ints:
        return read_only(keys.hash_rows(self._seed).to_numpy().view(np.int64))

    def _insert(self, hashes: Ints, codes: Indices) -> None:
        done = 0
        while True:
            done, self.count = hashing.number_hashes(hashes, done, self._table, self.count, codes)
            if done == len(hashes):
                return
            old, self._table = self._table, np.zeros((4 * len(self._table), 2), np.int64)
            hashing.move_hashes(old, self._table)


def _frame(keys: list[pl.Series]) -> pl.DataFrame:
    if len(keys) == 1:
        return keys[0].to_frame()
    return pl.DataFrame([key.alias(str(i)) for i, key in enumerate(keys)])


def agree(examples: list[pl.Series], codes: Indices, keys: list[pl.Series]) -> bool:
    """Tell whether every row has the keys of its code's example, which proves the hashes."""

    def agrees(span: slice) -> bool:
        pairs = zip(examples, keys, strict=True)
        return all(example[codes[span]].equals(key[span]) for example, key in pairs)

    return all(pool.run(agrees, spans(len(codes), CACHED_ROWS)))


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
            self._hashes = Hashes(seed)
            self._hashes.add(self._keys)
            if self._hashes.count == self._unseen:
                return
        raise OutlierError("the table of groups lists one of them twice")

    def __reduce__(self) -> tuple[type["KeyIndex"], tuple[list[pl.Series]]]:
        # The numbers under a Categorical differ from process to process.
        return KeyIndex, (self._keys,)

    def codes(self, keys: list[pl.Series]) -> Indices:
        """Give each row's position in the table, or the table's length if it isn't there."""
        if self._digits:
            codes = self._digits.encode(keys)
            pool.run(lambda span: renumber(codes[span], self._codes), thread_spans(len(codes)))
            return codes
        found = number_text(keys[0], lambda few: self._hashed([few])) if len(keys) == 1 else None
        if found is not None:
            return found
        if len(keys[0]) <= 2 * CACHED_ROWS:
            return self._hashed(keys)
        parts = [[key[span] for key in keys] for span in spans(len(keys[0]), CACHED_ROWS)]
        return np.concatenate(pool.run(self._hashed, parts))

    def _hashed(self, keys: list[pl.Series]) -> Indices:
        codes = np.minimum(self._hashes.find(keys), np.uint32(self._unseen))
        if codes.max(initial=0) < self._unseen and agree(self._keys, codes, keys):
            return codes
        # An unseen key may have the hash of a known one.
        rows = np.flatnonzero(codes < self._unseen)
        for known, key in zip(self._keys, keys, strict=True):
            rows, before = rows[known[codes[rows]].eq_missing(key[rows]).to_numpy()], rows
            if len(rows) < len(before):
                codes[np.setdiff1d(before, rows)] = self._unseen
        return codes


def find_groups(keys: list[pl.Series], rows: int) -> Groups:
    """Number the distinct keys. Null is a key like any other."""
    if rows > MOST_ROWS:
        raise OutlierError(
            f"a table in memory may have {MOST_ROWS:,} rows, and this has {rows:,}: "
            "fit a scan with `memory=`, and apply the model to the scan"
        )
    if not keys:
        return Groups.single(rows)
    numbered = [number_text(key, lambda few: _hashed([few]).codes) for key in keys]
    if len(keys) == 1 and (codes := numbered[0]) is not None:
        return Groups.of_codes(codes, int(codes.max()) + 1)
    keys = [key if own is None else pl.Series(own) for key, own in zip(keys, numbered, strict=True)]
    if not (digits := Digits.of(keys)):
        return _hashed(keys)
    found = Groups.of_codes(digits.encode(keys), digits.size)
    if found.sizes.all():
        return found
    used = found.sizes > 0
    numbers: Indices = (np.cumsum(used) - used).astype(np.uint32)
    pool.run(lambda span: renumber(found.codes[span], numbers), thread_spans(rows))
    return Groups(found.codes, found.sizes[used], found.examples[used])


def _hashed(keys: list[pl.Series]) -> Groups:
    """Group by hashes, with another seed if two keys shared one."""
    for seed in count():
        hashes = Hashes(seed)
        found = Groups.of_codes(hashes.add(keys), hashes.count)
        if agree([key[found.examples].rechunk() for key in keys], found.codes, keys):
            return found
    raise AssertionError("unreachable")


def number_text(key: pl.Series, number_few: Callable[[pl.Series], Indices]) -> Indices | None:
    """Give each row the code that `number_few` gives its text, or None unless views repeat.

    Polars holds a *view* of 16 bytes for each row: short text itself, or else where it lies. Within
    a chunk, equal views are equal text. So where views repeat, only one row of each is hashed.
    """
    if key.dtype != pl.String or len(key) < _MIN_ROWS or key.has_nulls() or not is_chunky(key):
        return None
    spans, codes = pieces(key, slice(0, len(key))), np.empty(len(key), np.uint32)
    repeats = True

    def number(span: slice) -> Indices:
        nonlocal repeats
        examples = np.empty(_MOST_VIEWS, np.uint32)
        if not repeats:
            return examples
        array = arrow_views(key.slice(span.start, span.stop - span.start))
        views = values_of(array, np.uint64, words=2)
        table = np.zeros((1 << hashing.VIEW_TABLE_BITS, 3), np.uint64)
        if (count := hashing.number_views(views, table, codes[span], examples)) < 0:
            repeats = False
        return examples[:count] + np.uint32(span.start)

    found = pool.run(number, spans)
    if not repeats:
        return None
    own = np.split(
        number_few(key[np.concatenate(found)]), offsets(np.array(list(map(len, found))))[1:-1]
    )
    pool.run(lambda i: renumber(codes[spans[i]], own[i]), range(len(spans)))
    return codes
