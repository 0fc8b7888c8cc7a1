"""Sixteen numbers as one value, which kernels hold in vector registers.

Lanes have `+`, `-`, `*`, `/`, `<`, `<=` and `&`, with lanes of their own type or with a number.
The functions here say in NumPy what they mean, and run so when compiling is turned off. The last
axis of an array that lanes are loaded from or stored in has the length `LANES`.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

LANES = 16
Lanes = Any


def aligned(*shape: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Give zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    skip = -memory.ctypes.data % 64
    return memory[skip : skip + size].view(dtype).reshape(shape)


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
    """Take square roots of Float64 lanes."""
    return np.sqrt(value)


def magnitude(value: Lanes) -> Lanes:
    """Take absolute values of Float64 lanes."""
    return np.abs(value)


def single(value: Lanes) -> Lanes:
    """Convert to Float32."""
    return value.astype(np.float32)


def double(value: Lanes) -> Lanes:
    """Convert to Float64."""
    return value.astype(np.float64)


def tally(counts: Lanes, test: Lanes) -> Lanes:
    """Add one to the integers in the lanes that pass a test."""
    return counts + test


def prefer_wide_vectors() -> None:
    """Let the calling function's loops use 512-bit registers, which LLVM avoids by default."""


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


class _Call:
    """A call that is being compiled."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.kinds, self.result = signature.args, signature.return_type

    def lanes(self, position: int, kind: Any) -> Any:
        """Give an argument as lanes of some type, converting it or repeating it as needed."""
        given, value, vector = self.kinds[position], self.values[position], self.vector(kind)
        if given == kind:
            return value
        if not isinstance(given, _LanesType):
            number = self.context.cast(self.builder, value, given, kind.dtype)
            first = self.builder.insert_element(vector(None), number, cgutils.int32_t(0))
            everywhere = ir.VectorType(cgutils.int32_t, LANES)(None)
            return self.builder.shuffle_vector(first, first, everywhere)
        if isinstance(given.dtype, types.Integer):
            return self.builder.sitofp(value, vector)
        widens = kind.dtype.bitwidth > given.dtype.bitwidth
        return (self.builder.fpext if widens else self.builder.fptrunc)(value, vector)

    def vector(self, kind: Any) -> Any:
        return self.context.get_value_type(kind)

    def address(self, position: int, indices: list[Any], target: Any) -> Any:
        """Point into the array at some position of the arguments."""
        kind = self.kinds[position]
        array = self.context.make_array(kind)(self.context, self.builder, self.values[position])
        indices = [*indices, cgutils.intp_t(0)][: kind.ndim]
        first = cgutils.get_item_pointer(self.context, self.builder, kind, array, indices)
        return self.builder.bitcast(first, target.as_pointer())

    def intrinsic(self, name: str, *values: Any) -> Any:
        kind = ir.FunctionType(self.vector(self.result), [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, values)


def _define(
    function: Any, typer: Callable[..., Any], emit: Callable[[_Call], Any], *patterns: Any
) -> None:
    """Teach numba a function: the type of its result, and its instructions."""
    type_callable(function)(lambda _: typer)
    for pattern in patterns or [(types.VarArg(types.Any),)]:
        lower_builtin(function, *pattern)(lambda *given: emit(_Call(*given)))


def _common(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, _LanesType)), None)


def _operator(function: Any, emit: Callable[..., Any], result: Any = None) -> None:
    def apply(call: _Call) -> Any:
        kind = _common(*call.kinds)
        return emit(call.builder, call.lanes(0, kind), call.lanes(1, kind))

    patterns = (_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)
    _define(function, lambda a, b: _common(a, b) and (result or _common(a, b)), apply, *patterns)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    # "contract" lets a product and a sum become one instruction.
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",))


def _load(call: _Call) -> Any:
    return call.builder.load(call.address(0, call.values[1:], call.vector(call.result)), align=4)


def _store(call: _Call) -> Any:
    value, _, *indices = call.values
    call.builder.store(value, call.address(1, indices, value.type), align=4)
    return call.context.get_dummy_value()


def _read(call: _Call) -> Any:
    builder, (_, first, step, count) = call.builder, call.values
    vector, number = call.vector(call.result), ir.DoubleType()
    missing, result = vector([np.nan] * LANES), cgutils.alloca_once(builder, vector)
    origin = call.address(0, [first], number)
    with builder.if_else(builder.icmp_signed("==", step, step.type(1))) as (adjacent, apart):
        with adjacent:
            counts = call.lanes(3, _LanesType(types.intp))
            present = builder.icmp_signed("<", counts.type(list(range(LANES))), counts)
            name = f"llvm.masked.load.v{LANES}f64.p0"
            given = builder.bitcast(origin, vector.as_pointer()), cgutils.int32_t(8)
            builder.store(call.intrinsic(name, *given, present, missing), result)
        # Single loads, since the gather instruction is several times slower on some processors.
        with apart, builder.if_else(builder.icmp_signed("<", count, count.type(LANES))) as ways:

            def insert(lanes: Any, lane: Any) -> Any:
                value = builder.load(builder.gep(origin, [builder.mul(lane, step)]))
                return builder.insert_element(lanes, value, lane)

            with ways[0]:
                builder.store(missing, result)
                with cgutils.for_range(builder, count) as loop:
                    builder.store(insert(builder.load(result), loop.index), result)
            with ways[1]:
                builder.store(reduce(insert, map(step.type, range(LANES)), missing), result)
    return builder.load(result)


def _marked(call: _Call) -> Any:
    vector = ir.VectorType(cgutils.int8_t, LANES)
    marks = call.builder.load(call.address(0, call.values[1:], vector), align=1)
    return call.builder.icmp_unsigned("!=", marks, vector(None))


def _unary(name: str) -> Callable[[_Call], Any]:
    return lambda call: call.intrinsic(f"llvm.{name}.v{LANES}f64", *call.values)


def _prefer_wide_vectors(call: _Call) -> Any:
    # llvmlite's own `add` knows no attributes that have a value.
    set.add(call.builder.function.attributes, '"prefer-vector-width"="512"')
    return call.context.get_dummy_value()


def _where(call: _Call) -> Any:
    return call.builder.select(call.values[0], *(call.lanes(i, call.result) for i in (1, 2)))


def _tally(call: _Call) -> Any:
    counts, test = call.values
    return call.builder.add(counts, call.builder.zext(test, counts.type))


def _convert(call: _Call) -> Any:
    return call.lanes(0, call.result)


_TESTS = _LanesType(types.boolean)
_operator(operator.add, _arithmetic("fadd"))
_operator(operator.iadd, _arithmetic("fadd"))
_operator(operator.sub, _arithmetic("fsub"))
_operator(operator.isub, _arithmetic("fsub"))
_operator(operator.mul, _arithmetic("fmul"))
_operator(operator.truediv, _arithmetic("fdiv"))
_operator(operator.and_, lambda builder, a, b: builder.and_(a, b))
_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), _TESTS)
_operator(operator.le, lambda builder, a, b: builder.fcmp_ordered("<=", a, b), _TESTS)
_define(load, lambda array, i=None, j=None: _LanesType(array.dtype), _load)
_define(read, lambda values, first, step, count: _LanesType(types.float64), _read)
_define(marked, lambda mask, first: _TESTS, _marked)
_define(write, lambda value, values, first: types.void, _store)
_define(store, lambda value, array, i=None, j=None: types.void, _store)
_define(fill, lambda number: _LanesType(types.unliteral(number)), _convert)
_define(single, lambda value: _LanesType(types.float32), _convert)
_define(double, lambda value: _LanesType(types.float64), _convert)
_define(where, lambda test, a, b: _common(a, b), _where)
_define(root, lambda value: value, _unary("sqrt"))
_define(magnitude, lambda value: value, _unary("fabs"))
_define(prefer_wide_vectors, lambda: types.void, _prefer_wide_vectors, ())
_define(tally, lambda counts, test: counts, _tally)
