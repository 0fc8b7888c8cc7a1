"""Sixteen numbers as one value, which kernels hold in vector registers.

Lanes have `+`, `-`, `*`, `/`, `<`, `<=`, `>`, `>=` and `&`, with lanes of their own type or with a
number. The functions here say in NumPy what they mean, and run so when compiling is turned off.
`instructions` says how each is compiled.
The last axis of an array that lanes are loaded from or stored in has the length `LANES`.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

LANES = 16
# Memory is asked for this many rows before they are read.
AHEAD = 1024
# So many bytes of a table fit in two of the widest registers.
PAGE = 128
Lanes = Any


def aligned(*shape: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Give zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    skip = -memory.__array_interface__["data"][0] % 64
    return memory[skip : skip + size].view(dtype).reshape(shape)


# For each pattern of eight bits, the positions of those that are set, and then of the others.
_ARE_CLEAR = ~np.arange(256)[:, None] >> np.arange(8) & 1
SET_FIRST = np.argsort(_ARE_CLEAR, kind="stable").astype(np.uint8).ravel()


def load(array: NDArray[Any], *index: int) -> Lanes:
    """Read `array[index]`."""
    return array[index].copy()


def store(value: Lanes, array: NDArray[Any], *index: int) -> None:
    """Write `array[index]`."""
    array[index] = value


def read(values: NDArray[np.float64], first: int, step: int, count: int) -> Lanes:
    """Read every `step`-th value of a vector. Lanes beyond `count` get NaN."""
    lanes = np.full(LANES, np.nan)
    lanes[:count] = values[first + step * np.arange(min(count, LANES))]
    return lanes


def transpose(
    values: NDArray[np.float64], first: int, step: int, out: NDArray[np.float64], place: int
) -> None:
    """Write to eight rows of `out` what `read` gives from `first` and the seven places after it."""
    out[:8, place : place + LANES] = values[first + np.arange(8)[:, None] + step * np.arange(LANES)]


def read_within(values: NDArray[Any], first: int, filler: float, lanes: int = LANES) -> Lanes:
    """Read part of a vector of any type. Lanes beyond its end get the filler."""
    part = values[first : first + lanes]
    return np.append(part, np.full(lanes - len(part), filler, values.dtype))


def write_within(value: Lanes, values: NDArray[Any], first: int) -> None:
    """Write part of a vector, in its type, and as far as it reaches."""
    part = values[first : first + len(value)]
    part[:] = value[: len(part)]


def look_up(pairs: NDArray[np.float64], codes: NDArray[np.uint32], first: int) -> Lanes:
    """Give the two numbers `pairs[code]` for codes from `first` on, which are 0 past their end."""
    return tuple(pairs[read_within(codes, first, 0)].T)


def look_up_bytes(table: NDArray[np.uint8], first: int, codes: Lanes) -> Lanes:
    """Give the byte of a page from `first` on that the low bits of each of 64 codes name.

    It is one instruction with AVX-512 VBMI, and slow without.
    """
    return table[first + codes % PAGE]


def add_at(
    pairs: NDArray[np.float64], codes: NDArray[np.uint32], first: int, a: Lanes, b: Lanes
) -> None:
    """Add two numbers for each lane to the pairs that `look_up` would give."""
    np.add.at(pairs, read_within(codes, first, 0), np.column_stack([a, b]))


def marked(mask: NDArray[np.bool_], first: int) -> Lanes:
    """Read part of a mask, which must be long enough."""
    return mask[first + np.arange(LANES)]


def write(value: Lanes, values: NDArray[np.float64], first: int) -> None:
    """Write part of a vector, which must be long enough."""
    values[first + np.arange(LANES)] = value


def fill(number: Any) -> Lanes:
    """Put a number in every lane."""
    return np.full(LANES, number)


def where(test: Lanes, chosen: Lanes, otherwise: Lanes) -> Lanes:
    """Choose for each lane."""
    return np.where(test, chosen, otherwise)


def root(value: Lanes) -> Lanes:
    """Take square roots."""
    return np.sqrt(value)


def magnitude(value: Lanes) -> Lanes:
    """Take absolute values of floats."""
    return np.abs(value)


def single(value: Lanes) -> Lanes:
    """Convert to Float32."""
    return value.astype(np.float32)


def double(value: Lanes) -> Lanes:
    """Convert to Float64."""
    return value.astype(np.float64)


def whole(value: Lanes) -> Lanes:
    """Convert to Int32, rounding towards zero."""
    return value.astype(np.int32)


def bits_of(value: Lanes) -> Lanes:
    """Give the whole numbers that Float64 lanes' bits spell, which rise like their logarithms."""
    return value.view(np.int64)


def pack(test: Lanes) -> int:
    """Give a bit for each lane. The first lane has the lowest."""
    return int.from_bytes(np.packbits(test, bitorder="little"), "little")


def unpack(bits: int) -> Lanes:
    """Undo `pack`."""
    return (bits >> np.arange(LANES)) & 1 == 1


def lane(value: Lanes, position: int) -> float:
    """Give one of the lanes."""
    return float(value[position])


def total(value: Lanes) -> float:
    """Add up Float64 lanes, in any order."""
    return float(value.sum())


def permute(value: Lanes, order: Lanes) -> Lanes:
    """Give `value[order]` for eight Float64 lanes."""
    return value[order]


def sort(value: Lanes) -> Lanes:
    """Sort floats. NaN is not allowed."""
    return np.sort(value)


def tally(counts: Lanes, test: Lanes) -> Lanes:
    """Add one to the integers in the lanes that pass a test."""
    return counts + test


def prefer_wide_vectors() -> None:
    """Let the calling function's loops use 512-bit registers, which LLVM avoids by default."""
