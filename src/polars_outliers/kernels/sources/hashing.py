"""A hash table that numbers whole numbers or text, in order of appearance.

A number is one 64-bit word. Text is two, Arrow's *view*: the length and the first bytes, and then
the rest of a short text, or else the buffer and the offset at which a long one lies.

A key's hash names a *bucket*, which is one cache line of slots, and gives it a *tag*. One vector
comparison finds the slot with that tag, so keys that share a bucket cost no branch. The hash also
names the slot that the key prefers, and in a table that is nearly empty, that one is tried alone.
"""

from typing import NamedTuple

import numpy as np

from polars_outliers.kernels.bits import (
    first_bits,
    lowest_bit,
    prefetch,
    prefetch_at,
    without_lowest,
    word_at,
)
from polars_outliers.kernels.jit import Indices, Ints, inlined, kernel
from polars_outliers.kernels.lanes import (
    LANES,
    aligned,
    bits_of,
    look_up,
    pack,
    prefer_wide_vectors,
    read_within,
    where,
    write_within,
)
from polars_outliers.kernels.sources.values import Stored, are_valid, is_null

# Text of up to this many bytes lies in its view.
_SHORT_BYTES = 12
_LOW_HALF = 2**32 - 1
_ODD = np.uint64(0x9E3779B97F4A7C15)
# With so many keys for each bucket, one in twenty finds its own full: cheaper than growing sooner.
_KEYS_PER_BUCKET = 14
# Below this many buckets a table stays in cache, and is kept nearly empty: a key to two buckets.
_CACHED_BUCKETS = 1 << 14
# Up to this many buckets a table grows fourfold, which spares work, and then twofold, for memory.
_FEW_BUCKETS = 1 << 16
# Keys take each step so many at a time, so that their trips to memory overlap.
_TILE = 256
_NO_BUFFERS = np.empty(0, np.int64)


class _Table(NamedTuple):
    """A slot has a key's tag in its high bits and its *entry* in the others, or else is 0.

    An entry is a code plus one, and the key's row of `words`. There, the second word of a long text
    is its address. Unless the table `reads_text`, a view is just two words.
    """

    slots: Indices
    words: Ints
    reads_text: bool


class _Tile(NamedTuple):
    """Room for some keys: their words, hashes and likely entries, and the words of those."""

    words: Ints
    hashes: Indices
    entries: Indices
    known: Ints

    @classmethod
    def new(cls) -> "_Tile":
        words, known = aligned(2, 2 * _TILE, dtype=np.int64)
        hashes, entries = aligned(2, _TILE, dtype=np.uint32)
        return cls(words, hashes, entries, known)


class KeyTable:
    """Codes for keys of `width` words. If it is `nullable`, null has the code 0.

    It points to the long texts that it has seen, which must outlive it.
    """

    count: int
    _table: _Table

    def __init__(self, width: int = 1, nullable: bool = False, reads_text: bool = True) -> None:
        self._width, self._first_code, self._reads_text = width, int(nullable), reads_text
        self._tile = _Tile.new()
        self._clear(1 << 8)

    def add(self, keys: Stored, codes: Indices, buffers: Ints = _NO_BUFFERS) -> None:
        """Give each key its code, with new ones for new keys. Text has its buffers' addresses."""
        done = 0
        while done < len(codes):
            done, self.count = _number(
                keys, buffers, done, self._table, self._tile, self.count, True, codes
            )
            if done < len(codes):
                known, size = self._keys(), len(self._table.slots) // LANES
                self._clear(size * (4 if size < _FEW_BUCKETS else 2))
                self.add(known, np.empty(len(known.values) // self._width, np.uint32))

    def merge(self, other: "KeyTable", buffers: Ints = _NO_BUFFERS) -> Indices:
        """Add another table's keys, and give the new code for each of its own."""
        codes = np.zeros(other.count, np.uint32)
        self.add(other._keys(), codes[self._first_code :], buffers)
        return codes

    def find(self, keys: Stored) -> Indices:
        """Give each number's code, or the largest there is. Threads may do this side by side."""
        codes = np.empty(len(keys.values), np.uint32)
        _number(keys, _NO_BUFFERS, 0, self._table, _Tile.new(), self.count, False, codes)
        return codes

    def _keys(self) -> Stored:
        return Stored.of(self._table.words[self._first_code + 1 : self.count + 1].ravel())

    def _clear(self, size: int) -> None:
        self.count = self._first_code
        capacity = size // 2 if size < _CACHED_BUCKETS else _KEYS_PER_BUCKET * size
        words = np.empty((capacity, self._width), np.int64)
        # Entry 0 is no key. It must not look like a long text, which would be read.
        words[0] = 0
        self._table = _Table(aligned(size * LANES, dtype=np.uint32), words, self._reads_text)


@inlined
def _mix(word: int, other: int) -> int:
    product = np.uint64(word ^ word >> 29) * _ODD + np.uint64(other)
    return np.int64(product ^ product >> np.uint64(32))  # type: ignore[return-value]


@inlined
def _hash(low: int, high: int) -> np.uint64:
    return np.uint64(_mix(low, high)) * _ODD >> np.uint64(32)


@inlined
def _hash_text(address: int, size: int) -> int:
    """Hash a text of over eight bytes, whose last word overlaps the one before."""
    last = address + size - 8
    hashed = word_at(last)
    while address < last:
        hashed, address = _mix(hashed, word_at(address)), address + 8
    return hashed


@inlined
def _is_same_text(address: int, other: int, size: int) -> bool:
    last, start = size - 8, 0
    while start < last and word_at(address + start) == word_at(other + start):
        start += 8
    return start >= last and word_at(address + last) == word_at(other + last)


@inlined
def _is_long(low: int) -> bool:
    return low & _LOW_HALF > _SHORT_BYTES


@inlined
def _load_numbers(keys: Stored, first: int, size: int, tile: _Tile) -> None:
    numbers = keys.values[first:]
    for i in range(size):
        tile.words[i], tile.hashes[i] = numbers[i], _hash(numbers[i], 0)


@inlined
def _load_views(
    keys: Stored, buffers: Ints, first: int, size: int, tile: _Tile, reads_text: bool
) -> bool:
    """Fill a tile with some texts' words and hashes, and tell whether any is long.

    Without `buffers`, the view of a long text has its address already.
    """
    views, long_ones = keys.values[2 * first :], 0
    lows, highs = tile.words[:_TILE], tile.words[_TILE:]
    for i in range(size):
        low, high = views[np.uintp(2 * i)], views[np.uintp(2 * i + 1)]
        lows[i], highs[i], tile.hashes[i] = low, high, _hash(low, high)
        long_ones += _is_long(low)
    if not (reads_text and long_ones):
        return False
    for i in range(size):
        if is_null(keys, first + i):
            lows[i] = 0
        elif _is_long(lows[i]):
            if len(buffers):
                highs[i] = buffers[np.uintp(highs[i] & _LOW_HALF)] + (highs[i] >> 32 & _LOW_HALF)
            prefetch_at(highs[i])
            prefetch_at(highs[i] + (lows[i] & _LOW_HALF) - 1)
    for i in range(size):
        if _is_long(lows[i]):
            tile.hashes[i] = _hash(lows[i], _hash_text(highs[i], lows[i] & _LOW_HALF))
    return True


@inlined
def _entry_bits(slots: Indices) -> np.uint32:
    """Give the low bits, which hold an entry in a slot, and the preferred slot in a hash."""
    return np.uint32(min(len(slots) - 1, _LOW_HALF))


@inlined
def _tagged(slots: Indices, bucket: int, hashed: np.uint32) -> int:
    """Give a bit for each slot of a bucket that has a hash's tag."""
    bits = _entry_bits(slots)
    return pack(read_within(slots, bucket, 0) - (hashed & ~bits) <= bits)


@inlined
def _guess(keys: Stored, ahead: int, size: int, table: _Table, count: int, tile: _Tile) -> None:
    """Fetch the entry that each key most likely has, and the words of that."""
    slots, words, _ = table
    hashes, entries, known = tile.hashes, tile.entries, tile.known
    bits, width = _entry_bits(slots), words.shape[1]
    for start in range(0, size, 8):
        # Between other work, since many requests in a row would wait for each other.
        prefetch(keys.values, width * (ahead + start))
        prefetch(keys.values, width * (ahead + start + 4))
        if LANES * count < len(slots):
            for i in range(8):
                entries[np.uintp(start + i)] = slots[hashes[np.uintp(start + i)] & bits] & bits
        else:
            for i in range(8):
                hashed = hashes[np.uintp(start + i)]
                bucket = int(np.int64(hashed & bits)) & -LANES
                slot = bucket + lowest_bit(_tagged(slots, bucket, hashed) | 1 << LANES - 1)
                entries[np.uintp(start + i)] = slots[np.uintp(slot)] & bits
    if width == 1:
        for i in range(size):
            known[i] = words[entries[i], 0]
        return
    for row in range(0, size, LANES):
        lows, highs = look_up(words, entries, row)  # type: ignore[arg-type]
        write_within(bits_of(lows), known, row)
        write_within(bits_of(highs), known, _TILE + row)


@inlined
def _compare_texts(size: int, tile: _Tile) -> None:
    """Where a long text reads as its entry's does, give the two one address."""
    lows, highs, theirs = tile.words[:_TILE], tile.words[_TILE:], tile.known[_TILE:]
    for i in range(size):
        prefetch_at(theirs[i])
        prefetch_at(theirs[i] + (lows[i] & _LOW_HALF) - 1)
    for i in range(size):
        is_alike = _is_long(lows[i]) and lows[i] == tile.known[i]
        if is_alike and _is_same_text(highs[i], theirs[i], lows[i] & _LOW_HALF):
            theirs[i] = highs[i]


@inlined
def _search(
    table: _Table, low: int, high: int, hashed: np.uint32, is_long: bool
) -> tuple[int, int]:
    """Give a key's entry, or else 0 and the free slot that it would take."""
    slots, words, _ = table
    bits, bucket = _entry_bits(slots), int(np.int64(hashed))
    bucket, preferred = bucket & -LANES, bucket % LANES
    while True:
        bucket &= len(slots) - 1
        free = pack(read_within(slots, bucket, 0) <= 0)
        tagged = _tagged(slots, bucket, hashed) & ~free
        while tagged:
            entry = np.uintp(slots[np.uintp(bucket + lowest_bit(tagged))] & bits)
            other = words[entry, np.uintp(words.shape[1] - 1)]
            if words[entry, 0] == low and (
                other == high or (is_long and _is_same_text(high, other, low & _LOW_HALF))
            ):
                return np.int64(entry), 0  # type: ignore[return-value]
            tagged = without_lowest(tagged)
        if free:
            return 0, bucket + (preferred if free >> preferred & 1 else lowest_bit(free))
        bucket += LANES


@kernel
def _number(
    keys: Stored,
    buffers: Ints,
    start: int,
    table: _Table,
    tile: _Tile,
    count: int,
    adds: bool,
    codes: Indices,
) -> tuple[int, int]:
    """Number keys from row `start` on, until the table is full. Give the row reached and the count.

    A number is its own second word.
    """
    prefer_wide_vectors()
    slots, words, reads_text = table
    second = np.uintp(_TILE * (words.shape[1] - 1))
    for first in range(start, len(codes), _TILE):
        own, has_long = codes[first : first + _TILE], False
        if words.shape[1] == 1:
            _load_numbers(keys, first, len(own), tile)
        else:
            has_long = _load_views(keys, buffers, first, len(own), tile, reads_text)
        _guess(keys, first + 2 * _TILE, len(own), table, count, tile)
        if has_long:
            _compare_texts(len(own), tile)
        for row in range(0, len(own), LANES):
            entries = read_within(tile.entries, row, 0)
            missed = pack(entries <= 0)
            for word in (row, int(np.int64(second)) + row):
                ours, theirs = read_within(tile.words, word, 0), read_within(tile.known, word, 0)
                missed |= pack(ours < theirs) | pack(ours > theirs)
            if len(keys.valid):
                valid = are_valid(keys, first + row)
                entries, missed = where(valid, entries, 1), missed & pack(valid)
            write_within(entries - 1, own, row)
            missed &= first_bits(len(own) - row, LANES)
            while missed:
                i, missed = np.uintp(row + lowest_bit(missed)), without_lowest(missed)
                low, high, hashed = tile.words[i], tile.words[second + i], tile.hashes[i]
                entry, slot = _search(table, low, high, hashed, has_long and _is_long(low))
                if adds and not entry:
                    if count + 1 == len(words):
                        return first, count
                    entry = count = count + 1
                    words[entry, 0], words[entry, -1] = low, high
                    slots[np.uintp(slot)] = hashed & ~_entry_bits(slots) | entry
                own[i] = (entry - 1) & _LOW_HALF
    return len(codes), count


@kernel
def extremes(numbers: Ints) -> tuple[int, int]:
    """Give the lowest and the highest of one or more keys, in one reading."""
    prefer_wide_vectors()
    lowest = highest = numbers[0]
    for i in range(len(numbers)):
        lowest, highest = min(lowest, numbers[i]), max(highest, numbers[i])
    return int(lowest), int(highest)


@kernel
def add_digit(
    keys: Ints, lowest: int, count: int, base: int, is_first: bool, codes: Indices
) -> None:
    """Extend each code by a digit: which of `count` values from `lowest` on its key is.

    Any other key gets the last digit below `base`.
    """
    prefer_wide_vectors()
    for i in range(len(keys)):
        known = (keys[i] >= lowest) & (keys[i] < lowest + count)
        codes[i] = (0 if is_first else int(codes[i]) * base) + (
            keys[i] - lowest if known else base - 1
        )
