"""A hash table that numbers whole numbers or text, in order of appearance.

A number is one 64-bit word. Text is two, Arrow's *view*: the length and the first bytes, and then
the rest of a short text, or else the buffer and the offset at which a long one lies.
"""

from typing import NamedTuple

import numpy as np

from polars_outliers.kernels.bits import prefetch, prefetch_at, word_at
from polars_outliers.kernels.jit import Indices, Ints, inlined, kernel
from polars_outliers.kernels.lanes import (
    LANES,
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
# A table of up to this many slots stays in cache, and needs no prefetching. It is kept nearly
# empty, so that most keys lie in their first slot.
_CACHED_SLOTS = 1 << 16
# Up to this many slots a table grows fourfold, which spares work, and then twofold, for memory.
_SMALL_SLOTS = 1 << 20
# Keys are hashed so many at a time, which also covers a trip to memory for their slots.
_TILE = 256
_NO_BUFFERS = np.empty(0, np.int64)


class _Table(NamedTuple):
    """A row of `slots` has a key's code plus one and its words, or zeros.

    The second word of a long text is its hash there, and its address in `words`, which lists the
    keys by their codes. `tile` is scratch. Unless it `reads_text`, a view is just two words.
    """

    slots: Ints
    words: Ints
    tile: Ints
    reads_text: bool


class KeyTable:
    """Codes for keys of `width` words. If it is `nullable`, null has the code 0.

    It points to the long texts that it has seen, which must outlive it.
    """

    count: int
    _table: _Table

    def __init__(self, width: int = 1, nullable: bool = False, reads_text: bool = True) -> None:
        self._width, self._first_code, self._reads_text = width, int(nullable), reads_text
        self._clear(1 << 10)

    def add(self, keys: Stored, codes: Indices, buffers: Ints = _NO_BUFFERS) -> None:
        """Give each key its code, with new ones for new keys. Text has its buffers' addresses."""
        done = 0
        while done < len(codes):
            done, self.count = _number(keys, buffers, done, self._table, self.count, True, codes)
            if done < len(codes):
                known, size = self._keys(), len(self._table.slots)
                self._clear(size * (4 if size < _SMALL_SLOTS else 2))
                self.add(known, np.empty(len(known.values) // self._width, np.uint32))

    def merge(self, other: "KeyTable", buffers: Ints = _NO_BUFFERS) -> Indices:
        """Add another table's keys, and give the new code for each of its own."""
        codes = np.zeros(other.count, np.uint32)
        self.add(other._keys(), codes[self._first_code :], buffers)
        return codes

    def find(self, keys: Stored) -> Indices:
        """Give each number's code, or the largest there is. Threads may do this side by side."""
        codes = np.empty(len(keys.values), np.uint32)
        table = self._table._replace(tile=np.empty_like(self._table.tile))
        _number(keys, _NO_BUFFERS, 0, table, self.count, False, codes)
        return codes

    def _keys(self) -> Stored:
        words = self._table.words
        return Stored.of(words[self._width * self._first_code : self._width * self.count])

    def _clear(self, size: int) -> None:
        capacity = size // (2 if size > _CACHED_SLOTS else 16)
        self.count = self._first_code
        self._table = _Table(
            slots=np.zeros((size, 1 + self._width), np.int64),
            words=np.empty(self._width * capacity, np.int64),
            tile=np.empty((6, _TILE), np.int64),
            reads_text=self._reads_text,
        )


@inlined
def _mix(word: int, other: int) -> int:
    product = np.uint64(word ^ word >> 29) * _ODD + np.uint64(other)
    return np.int64(product ^ product >> np.uint64(32))  # type: ignore[return-value]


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
def _load_views(keys: Stored, buffers: Ints, first: int, size: int, table: _Table) -> bool:
    """Fill a tile with some texts' words, and tell whether any is long.

    Those get their addresses too, and the others 0. Without `buffers`, a view has the address.
    """
    views, tile, long_ones = keys.values[2 * first :], table.tile, 0
    lows, highs, addresses = tile[0], tile[1], tile[2]
    for i in range(size):
        lows[i], highs[i] = views[np.uintp(2 * i)], views[np.uintp(2 * i + 1)]
        long_ones += table.reads_text & (lows[i] & _LOW_HALF > _SHORT_BYTES)
    for i in range(size if long_ones else 0):
        addresses[i], length, place = 0, lows[i] & _LOW_HALF, highs[i]
        if length > _SHORT_BYTES and not is_null(keys, first + i):
            if len(buffers):
                place = buffers[np.uintp(place & _LOW_HALF)] + (place >> 32 & _LOW_HALF)
            addresses[i] = place
            prefetch_at(place)
            prefetch_at(place + length - 1)
    for i in range(size if long_ones else 0):
        if addresses[i]:
            highs[i] = _hash_text(addresses[i], lows[i] & _LOW_HALF)
    return long_ones > 0


@kernel
def _number(
    keys: Stored, buffers: Ints, start: int, table: _Table, count: int, adds: bool, codes: Indices
) -> tuple[int, int]:
    """Number keys from row `start` on, until the table is full. Give the row reached and the count.

    A number is its own second word.
    """
    prefer_wide_vectors()
    slots, words, tile, _ = table
    lows, highs, addresses, places, missed = tile[0], tile[1], tile[2], tile[3], tile[4]
    width, last = slots.shape[1] - 1, len(slots) - 1
    for first in range(start, len(codes), _TILE):
        own, misses = codes[first : first + _TILE], 0
        size = len(own)
        for i in range(0, width * size, 8):
            prefetch(keys.values, width * first + i + 4 * _TILE)
        has_long = width == 2 and _load_views(keys, buffers, first, size, table)
        for i in range(size if width == 1 else 0):
            lows[i] = highs[i] = keys.values[np.uintp(first + i)]
        for i in range(size):
            places[i] = np.int64(np.uint64(_mix(lows[i], highs[i])) * _ODD >> np.uint64(31)) & last
        for i in range(size if last >= _CACHED_SLOTS else 0):
            prefetch(slots, places[i] * (width + 1))
        # Most keys are in their first slot. Listing the others spares a mispredicted branch.
        for i in range(size):
            slot = slots[np.uintp(places[i])]
            own[i], missed[np.uintp(misses)] = (slot[0] - 1) & _LOW_HALF, i
            misses += (slot[0] == 0) | (slot[1] != lows[i]) | (slot[np.uintp(width)] != highs[i])
        if has_long:
            misses = _check_long_texts(words, own, tile, misses)
        for j in range(misses):
            i, place = missed[j], places[missed[j]]
            address = addresses[i] if has_long else 0
            while slots[place, 0] and not (
                slots[place, 1] == lows[i]
                and slots[place, width] == highs[i]
                and (
                    address == 0
                    or _is_same_text(address, words[2 * slots[place, 0] - 1], lows[i] & _LOW_HALF)
                )
            ):
                place = (place + 1) & last
            if adds and not slots[place, 0] and not is_null(keys, first + i):
                if width * count == len(words):
                    return first, count
                slots[place, 0], slots[place, 1], slots[place, width] = count + 1, lows[i], highs[i]
                words[width * count] = lows[i]
                words[width * count + width - 1] = address if address else highs[i]
                count += 1
            own[i] = (slots[place, 0] - 1) & _LOW_HALF
        for row in range(0, size if len(keys.valid) else 0, LANES):
            write_within(where(are_valid(keys, first + row), read_within(own, row, 0), 0), own, row)
    return len(codes), count


@inlined
def _check_long_texts(words: Ints, codes: Indices, tile: Ints, misses: int) -> int:
    """Read the long texts that were found by their hashes. If one differs, all count as missed."""
    lows, addresses, examples, missed = tile[0], tile[2], tile[5], tile[4]
    for i in range(len(codes)):
        examples[i] = words[np.uintp(2 * min(int(codes[i]), len(words) // 2 - 1) + 1)]
        prefetch_at(examples[i])
        prefetch_at(examples[i] + (lows[i] & _LOW_HALF) - 1)
    for j in range(misses):
        examples[missed[j]] = addresses[missed[j]]
    are_same = True
    for i in range(len(codes)):
        if addresses[i]:
            are_same &= _is_same_text(addresses[i], examples[i], lows[i] & _LOW_HALF)
    for i in range(0 if are_same else len(codes)):
        missed[i] = i
    return misses if are_same else len(codes)


@kernel
def add_digit(keys: Ints, lowest: int, count: int, base: int, codes: Indices) -> None:
    """Extend each code by a digit: which of `count` values from `lowest` on its key is.

    Any other key gets the last digit below `base`.
    """
    for i in range(len(keys)):
        known = (keys[i] >= lowest) & (keys[i] < lowest + count)
        codes[i] = int(codes[i]) * base + (keys[i] - lowest if known else base - 1)
