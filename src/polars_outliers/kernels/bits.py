"""Bit tricks: random numbers from a counter, and a few processor instructions.

`instructions` says how each function is compiled.
"""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LOW = 0xFFFFFFFF


def random_bits(seed: int, counter: int) -> int:
    """Return 32 random bits that depend on nothing else. No product overflows 63 bits."""
    bits = ((counter & _LOW) * 0x61C88647 + (seed & _LOW) + (counter >> 32) * 0x2C1B3C6D) & _LOW
    bits = ((bits ^ (bits >> 16)) * 0x45D9F3B + (seed >> 32) + (seed & _LOW)) & _LOW
    bits = ((bits ^ (bits >> 16)) * 0x45D9F3B) & _LOW
    return bits ^ (bits >> 16)


def random_below(seed: int, counter: int, bound: int) -> int:
    """Return a random integer from 0 up to `bound`."""
    return int(random_bits(seed, counter) * 2.0**-32 * bound)


def first_bits(count: int, most: int) -> int:
    """Return a number whose first `count` bits are set, but no more than `most`."""
    return (1 << (most if count > most else count if count > 0 else 0)) - 1


def lowest_bit(bits: int) -> int:
    """Return the position of the lowest bit that is set, or 64."""
    return (int(bits) & -int(bits) or 1 << 64).bit_length() - 1


def without_lowest(bits: int) -> int:
    """Clear the lowest bit that is set."""
    return int(bits) & int(bits) - 1 & (1 << 64) - 1


def count_bits(bits: int) -> int:
    """Return how many bits are set."""
    return (int(bits) % 2**64).bit_count()


def word_at(address: int) -> int:
    """Read eight bytes of memory as a signed integer."""
    return ctypes.c_int64.from_address(int(address)).value


def prefetch_at(address: int) -> None:
    """Start to bring a place in memory into the cache."""


def prefetch(values: NDArray[Any], index: int | np.integer) -> None:
    """Start to bring a value into the cache. An index out of bounds costs only time."""
