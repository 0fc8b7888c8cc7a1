"""Sixteen numbers as one value, which kernels hold in vector registers.

Lanes have `+`, `-`, `*`, `/`, `<`, `<=` and `|`, with lanes of their own type or with a number.
The functions here say in NumPy what they mean, and run so when compiling is turned off. The last
axis of an array that lanes are loaded from or stored in has the length `LANES`.
"""

import math
import operator
from collections.abc import Callable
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


def fill(number: Any) -> Lanes:
    """Put a number in every lane."""
    return np.full(LANES, number)


def where(test: Lanes, chosen: Lanes, otherwise: Lanes) -> Lanes:
    """Choose for each lane."""
    return np.where(test, chosen, otherwise)


def root(value: Lanes) -> Lanes:
    """Take square roots."""
    return np.sqrt(value)


def single(value: Lanes) -> Lanes:
    """Convert to Float32."""
    return value.astype(np.float32)


def double(value: Lanes) -> Lanes:
    """Convert to Float64."""
    return value.astype(np.float64)


def tally(counts: Lanes, test: Lanes) -> Lanes:
    """Add one to the integers in the lanes that pass a test."""
    return counts + test


class _LanesType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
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

    def address(self, position: int) -> Any:
        """Point to the lanes that an array and the indices after it name."""
        kind = self.kinds[position]
        array = self.context.make_array(kind)(self.context, self.builder, self.values[position])
        indices = [*self.values[position + 1 :], cgutils.intp_t(0)]
        first = cgutils.get_item_pointer(self.context, self.builder, kind, array, indices)
        return self.builder.bitcast(first, self.vector(_LanesType(kind.dtype)).as_pointer())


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


def _store(call: _Call) -> Any:
    call.builder.store(call.values[0], call.address(1), align=4)
    return call.context.get_dummy_value()


def _root(call: _Call) -> Any:
    vector = call.vector(call.result)
    name = f"llvm.sqrt.v{LANES}f{call.result.dtype.bitwidth}"
    kind = ir.FunctionType(vector, [vector])
    function = cgutils.get_or_insert_function(call.builder.module, kind, name)
    return call.builder.call(function, call.values)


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
_operator(operator.or_, lambda builder, a, b: builder.or_(a, b))
_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), _TESTS)
_operator(operator.le, lambda builder, a, b: builder.fcmp_ordered("<=", a, b), _TESTS)
_define(
    load,
    lambda array, i=None, j=None: _LanesType(array.dtype),
    lambda call: call.builder.load(call.address(0), align=4),
)
_define(store, lambda value, array, i=None, j=None: types.void, _store)
_define(fill, lambda number: _LanesType(types.unliteral(number)), _convert)
_define(single, lambda value: _LanesType(types.float32), _convert)
_define(double, lambda value: _LanesType(types.float64), _convert)
_define(where, lambda test, a, b: _common(a, b), _where)
_define(root, lambda value: value, _root)
_define(tally, lambda counts, test: counts, _tally)
