"""Loops over a column's values, which read them where they lie, in Arrow's memory or NumPy's."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from polars_outliers.base.tolerance import LARGEST
from polars_outliers.kernels.bits import prefetch
from polars_outliers.kernels.jit import Bytes, Floats, Indices, Ints, inlined, kernel
from polars_outliers.kernels.lanes import (
    AHEAD,
    LANES,
    Lanes,
    double,
    look_up,
    magnitude,
    prefer_wide_vectors,
    read_within,
    unpack,
    where,
    write_within,
)

# How many rows ahead a gather or scatter asks for its value: enough to cover a trip to memory.
ROWS_AHEAD = 48
_NO_NULLS = np.frombuffer(b"", np.uint8)

_MOST_UNITS, _MOST_PLACES = 2**53, 22

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Mark a view read-only, as Polars' own are, so that each kernel is compiled once."""
    if type(array) is np.ndarray and not array.flags.writeable:
        return array
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view


class Stored(NamedTuple):
    """Floats or integers of 32 or 64 bits. If any is null, `valid` has Arrow's bit for each."""

    values: NDArray[Any]
    valid: Bytes = _NO_NULLS
    first_bit: int = 0

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Stored":
        return cls(read_only(values))

    @classmethod
    def of_arrow(cls, array: Any, dtype: DTypeLike, words: int = 1) -> "Stored":
        """Take an Arrow array whose values have so many `words` each."""
        valid = np.frombuffer(array.buffers()[0], np.uint8) if array.null_count else _NO_NULLS
        return cls(values_of(array, dtype, words), read_only(valid), array.offset)


@inlined
def is_null(column: Stored, row: int) -> bool:
    """Tell whether a row's value is null."""
    bit = np.uintp(column.first_bit + row)
    return len(column.valid) > 0 and not column.valid[bit >> np.uintp(3)] >> (
        bit & np.uintp(7)
    ) & np.uintp(1)


@inlined
def read_float(column: Stored, row: int) -> float:
    """Read one value, with NaN for null."""
    return np.nan if is_null(column, row) else float(np.float64(column.values[np.uintp(row)]))


@inlined
def read_floats(column: Stored, first: int) -> Lanes:
    """Read lanes from row `first` on, with NaN for null. Those beyond the end are 0 or NaN."""
    prefetch(column.values, first + AHEAD)
    prefetch(column.values, first + AHEAD + LANES // 2)
    values = double(read_within(column.values, first, 0))
    return where(are_valid(column, first), values, np.nan) if len(column.valid) else values


@inlined
def are_valid(column: Stored, first: int) -> Lanes:
    """Tell which lanes from row `first` on aren't null, in a column that has nulls."""
    valid, bit, bits = column.valid, column.first_bit + first, np.int64(0)
    for i in range(3):
        byte = (bit >> 3) + i
        bits |= np.int64(valid[np.uintp(byte)]) << 8 * i if byte < len(valid) else 0
    return unpack(int(bits) >> (bit & 7))


@kernel
def gather(column: Stored, first: int, rows: Indices, out: Floats) -> int:
    """Fetch `rows` for as long as they lie among values from row `first` on, and count them."""
    for i in range(len(rows)):
        if not first <= rows[i] < first + len(column.values):
            return i
        if i + ROWS_AHEAD < len(rows):
            prefetch(column.values, rows[i + ROWS_AHEAD] - first)
        out[i] = read_float(column, rows[i] - first)
    return len(rows)


def values_of(array: Any, dtype: DTypeLike, words: int = 1) -> NDArray[Any]:
    """Give an Arrow array's values, read-only, as so many `words` each. A null may hold any."""
    whole = np.frombuffer(array.buffers()[1], dtype, words * (array.offset + len(array)))
    whole.flags.writeable = False
    return whole[words * array.offset :]


def decimals_as_floats(array: Any) -> Floats | None:
    """Convert an Arrow array of decimals, with NaN for null, or give None if it isn't exact.

    This is several times faster than Polars' cast, with the same result: a whole number up to 2**53
    and a power of ten up to 10**22 are exact floats, so one division of them rounds correctly.
    """
    if array.type.scale > _MOST_PLACES:
        return None
    words, out = values_of(array, np.int64, words=2), np.empty(len(array))
    if not _divide(words, float(10**array.type.scale), out):
        return None
    if array.null_count:
        out[np.flatnonzero(array.is_null())] = np.nan
    return out


@kernel
def _divide(words: Ints, divisor: float, out: Floats) -> bool:
    """Divide 128-bit integers, each a low and a high word, and tell whether all were small."""
    are_small = True
    for i in range(len(out)):
        low, high = words[2 * i], words[2 * i + 1]
        are_small &= (high == low >> 63) & (low >= -_MOST_UNITS) & (low <= _MOST_UNITS)
        out[i] = low / divisor
    return are_small


@kernel
def digest(values: Floats, codes: Indices) -> int:
    """Sum a hash of each value and its group, so that neither order nor blocks matter."""
    prefer_wide_vectors()
    bits, total = values.view(np.uint64), np.uint64(0)
    for i in range(len(bits)):
        mixed = (bits[i] ^ (bits[i] >> _HALF)) * _ODD
        if len(codes):
            mixed += codes[i]
        mixed = (mixed ^ (mixed >> _HALF)) * _ODD
        total += mixed ^ (mixed >> _HALF)
    return total  # type: ignore[return-value]


@kernel
def logarithms(values: Floats, out: Floats) -> None:
    """Take logarithms by the C library, as Polars does. NumPy's own may differ in the last bit."""
    for i in range(len(values)):
        out[i] = np.log(values[i])


@kernel
def distances_from(values: Floats, codes: Indices, centres: Floats, out: Floats) -> None:
    """Give each finite value's distance from its group's centre, and NaN for the others.

    A row of `centres` holds the centre, and a floor up to which distances are left out too.
    """
    for row in range(0, len(values), LANES):
        prefetch(values, row + AHEAD)
        prefetch(values, row + AHEAD + 8)
        own, (centre, floor) = read_within(values, row, 0), look_up(centres, codes, row)
        distance = magnitude(own - centre)
        distance = where(distance < LARGEST, distance, LARGEST)
        write_within(
            where((magnitude(own) < np.inf) & (distance > floor), distance, np.nan), out, row
        )
