"""Bit tricks: random numbers from a counter, and a few processor instructions."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from polars_outliers.base.jit import Bytes, helper

_LOW = 0xFFFFFFFF


@helper
def random_bits(seed: int, counter: int) -> int:
    """Return 32 random bits that depend on nothing else. No product overflows 63 bits."""
    bits = ((counter & _LOW) * 0x61C88647 + (seed & _LOW) + (counter >> 32) * 0x2C1B3C6D) & _LOW
    bits = ((bits ^ (bits >> 16)) * 0x45D9F3B + (seed >> 32) + (seed & _LOW)) & _LOW
    bits = ((bits ^ (bits >> 16)) * 0x45D9F3B) & _LOW
    return bits ^ (bits >> 16)


@helper
def random_below(seed: int, counter: int, bound: int) -> int:
    """Return a random integer from 0 up to `bound`."""
    return int(random_bits(seed, counter) * 2.0**-32 * bound)


def lowest_bit(bits: int) -> int:
    """Return the position of the lowest bit that is set."""
    return (int(bits) & -int(bits)).bit_length() - 1


def bits_of(value: float) -> float:
    """Return the whole number that a float's bits spell, which rises like its logarithm."""
    return float(np.float64(value).view(np.int64))


def prefetch(values: NDArray[Any], index: int | np.integer) -> None:
    """Start to bring a value into the cache. An index out of bounds does no harm."""


def outside_bits(values: Bytes, start: int, first: int, last: int) -> int:
    """Return a bit for each of 64 bytes from `start` on: whether it is not in `first` to `last`."""
    return sum(1 << i for i in range(64) if not first <= values[start + i] <= last)


def _outside_bits(_: Any, values: Any, start: Any, first: Any, last: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        byte = ir.IntType(8)
        vector = ir.VectorType(byte, 64)

        def spread(number: Any) -> Any:
            zeros = ir.Constant(ir.VectorType(cgutils.int32_t, 64), None)
            one = builder.insert_element(vector(None), builder.trunc(number, byte), number.type(0))
            return builder.shuffle_vector(one, one, zeros)

        data = context.make_array(values)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
        low, high = map(spread, arguments[2:])
        offsets = builder.sub(builder.load(address, align=1), low)
        outside = builder.icmp_unsigned(">", offsets, builder.sub(high, low))
        return builder.bitcast(outside, ir.IntType(64))

    return types.int64(values, types.int64, types.int64, types.int64), generate


def _bits_of(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sitofp(builder.bitcast(arguments[0], ir.IntType(64)), ir.DoubleType())

    return types.float64(types.float64), generate


def _lowest_bit(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), generate


def _prefetch(_: Any, values: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(values)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # For reading, into the second-level cache, as data.
        builder.call(function, [address, *map(cgutils.int32_t, (0, 2, 1))])
        return context.get_dummy_value()

    return types.void(values, types.int64), generate


if not config.DISABLE_JIT:
    bits_of = intrinsic(_bits_of)
    lowest_bit = intrinsic(_lowest_bit)
    outside_bits = intrinsic(_outside_bits)
    prefetch = intrinsic(_prefetch)
