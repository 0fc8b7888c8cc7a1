"""The LLVM instructions behind `lanes` and `bits`, which say what each function means.

They work on any processor: LLVM picks what it has.
"""

import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_jitable, register_model, type_callable

from polars_outliers.kernels import bits, lanes
from polars_outliers.kernels.lanes import AHEAD, LANES

# Kernels never allocate, so they do without reference counting, which costs more than a small fit.
OPTIONS: dict[str, object] = {"error_model": "numpy", "fastmath": False, "_nrt": False}
OPTIONS |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


class LanesType(types.Type):  # type: ignore[misc]
    """What numba knows of a value in vector registers."""

    def __init__(self, dtype: Any, count: int = LANES) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


class Call:
    """A call that is being compiled."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.kinds, self.result = signature.args, signature.return_type

    def lanes(self, position: int, kind: Any) -> Any:
        """Give an argument as lanes of some type, converting it or repeating it as needed."""
        given, value, vector = self.kinds[position], self.values[position], self.vector(kind)
        if not isinstance(given, LanesType):
            return self.repeat(self.context.cast(self.builder, value, given, kind.dtype), vector)
        if value.type == vector:
            return value
        if given.dtype == types.boolean:
            return self.builder.zext(value, vector)
        widens = kind.dtype.bitwidth > given.dtype.bitwidth
        if isinstance(given.dtype, types.Integer):
            how = "sitofp" if _is_float(kind) else "zext" if widens else "trunc"
        else:
            how = "fptosi" if not _is_float(kind) else "fpext" if widens else "fptrunc"
        return getattr(self.builder, how)(value, vector)

    def repeat(self, number: Any, vector: Any) -> Any:
        first = self.builder.insert_element(vector(None), number, cgutils.int32_t(0))
        return self.builder.shuffle_vector(first, first, _positions([0] * vector.count))

    def vector(self, kind: Any) -> Any:
        return self.context.get_value_type(kind)

    def array(self, position: int) -> Any:
        make = self.context.make_array(self.kinds[position])
        return make(self.context, self.builder, self.values[position])

    def index(self, position: int) -> Any:
        given = self.values[position], self.kinds[position]
        return self.context.cast(self.builder, *given, types.intp)

    def address(self, position: int, indices: list[Any], target: Any) -> Any:
        """Point into the array at some position of the arguments."""
        kind, array = self.kinds[position], self.array(position)
        indices = [*indices, cgutils.intp_t(0)][: kind.ndim]
        first = cgutils.get_item_pointer(self.context, self.builder, kind, array, indices)
        return self.builder.bitcast(first, target.as_pointer())

    def intrinsic(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, values)

    def masked(self, access: str, vector: Any, address: Any, count: Any, other: Any) -> Any:
        """Load or store just the first lanes. `other` fills the rest, or is what is stored."""
        builder, numbers = self.builder, ir.VectorType(count.type, vector.count)
        lanes = numbers(list(range(vector.count)))
        where = (
            address,
            cgutils.int32_t(1),
            builder.icmp_signed("<", lanes, self.repeat(count, numbers)),
        )
        name = f"llvm.masked.{access}.v{vector.count}{vector.element.intrinsic_name}.p0"
        if access == "load":
            return self.intrinsic(name, vector, *where, other)
        return self.intrinsic(name, ir.VoidType(), other, *where)

    def either(self, test: Any, likely: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """Branch, and give the value of the way that is taken."""
        taken = []
        with self.builder.if_else(test, likely=True) as ways:
            for way, emit in zip(ways, (likely, otherwise), strict=True):
                with way:
                    taken.append((emit(), self.builder.block))
        if taken[0][0].type == ir.VoidType():
            return None
        value = self.builder.phi(taken[0][0].type)
        for each in taken:
            value.add_incoming(*each)
        return value

    def left(self, position: int, first: Any, wanted: int) -> tuple[Any, Any]:
        """Count an array's values from `first` on, and tell whether they are enough."""
        count = self.builder.sub(self.array(position).nitems, first)
        return count, self.builder.icmp_signed(">=", count, count.type(wanted))


def define(
    function: Any, typer: Callable[..., Any], emit: Callable[[Call], Any], *patterns: Any
) -> None:
    """Teach numba a function: the type of its result, and its instructions."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = emit(Call(context, builder, signature, values))
        return context.get_dummy_value() if signature.return_type == types.void else result

    type_callable(function)(lambda _: typer)
    for pattern in patterns or [(types.VarArg(types.Any),)]:
        lower_builtin(function, *pattern)(lower)


def common(*kinds: Any) -> Any:
    """Give the type of the first that has lanes."""
    return next((kind for kind in kinds if isinstance(kind, LanesType)), None)


def define_operator(function: Any, name: str) -> None:
    """Teach numba an operator on lanes: a comparison, or the instruction for whole numbers."""
    compares = not name[0].isalpha()

    def typer(a: Any, b: Any) -> Any:
        kind = common(a, b)
        return LanesType(types.boolean, kind.count) if kind and compares else kind

    def emit(call: Call) -> Any:
        kind, builder = common(*call.kinds), call.builder
        a, b = call.lanes(0, kind), call.lanes(1, kind)
        if not compares:
            # "contract" lets a product and a sum become one instruction.
            flags = ("contract",) if _is_float(kind) else ()
            return getattr(builder, "f" * _is_float(kind) + name)(a, b, flags=flags)
        if _is_float(kind):
            return builder.fcmp_ordered(name, a, b)
        return (builder.icmp_signed if kind.dtype.signed else builder.icmp_unsigned)(name, a, b)

    patterns = (LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)
    define(function, typer, emit, *patterns)


def _is_float(kind: Any) -> bool:
    return isinstance(kind.dtype, types.Float)


def _positions(numbers: Iterable[int]) -> Any:
    listed = list(numbers)
    return ir.VectorType(cgutils.int32_t, len(listed))(listed)


def load(call: Call) -> Any:
    return call.builder.load(call.address(0, call.values[1:], call.vector(call.result)), align=4)


def store(call: Call) -> None:
    value, _, *indices = call.values
    call.builder.store(value, call.address(1, indices, value.type), align=4)


def read(call: Call) -> Any:
    builder, (_, first, step, count) = call.builder, call.values
    vector, origin = call.vector(call.result), call.address(0, [first], ir.DoubleType())
    missing, address = vector([np.nan] * LANES), builder.bitcast(origin, vector.as_pointer())

    # Single loads, since the gather instruction is several times slower on some processors.
    def insert(lanes: Any, lane: Any) -> Any:
        value = builder.load(builder.gep(origin, [builder.mul(lane, step)]))
        return builder.insert_element(lanes, value, lane)

    def few() -> Any:
        lanes = cgutils.alloca_once_value(builder, missing)
        with cgutils.for_range(builder, count) as loop:
            builder.store(insert(builder.load(lanes), loop.index), lanes)
        return builder.load(lanes)

    def apart() -> Any:
        is_full = builder.icmp_signed(">=", count, count.type(LANES))
        return call.either(
            is_full, lambda: reduce(insert, map(step.type, range(LANES)), missing), few
        )

    is_adjacent = builder.icmp_signed("==", step, step.type(1))
    return call.either(
        is_adjacent, lambda: call.masked("load", vector, address, count, missing), apart
    )


def transpose(call: Call) -> None:
    builder, (_, first, step, _, place), row = (
        call.builder,
        call.values,
        ir.VectorType(ir.DoubleType(), 8),
    )
    for half in (0, 8):
        starts = (builder.add(first, builder.mul(step, step.type(half + i))) for i in range(8))
        rows = [builder.load(call.address(0, [start], row), align=8) for start in starts]
        # Each round swaps the corners of squares, from those of two lanes to the whole.
        for size in (1, 2, 4):
            rows = [
                builder.shuffle_vector(
                    rows[i & ~size],
                    rows[i | size],
                    _positions((k & ~size | i & size) + 8 * bool(k & size) for k in range(8)),
                )
                for i in range(8)
            ]
        for j, column in enumerate(rows):
            builder.store(
                column,
                call.address(3, [step.type(j), builder.add(place, step.type(half))], row),
                align=8,
            )


def read_within(call: Call) -> Any:
    vector, first = call.vector(call.result), call.index(1)
    address, (left, is_enough) = call.address(0, [first], vector), call.left(0, first, vector.count)
    return call.either(
        is_enough,
        lambda: call.builder.load(address, align=1),
        lambda: call.masked("load", vector, address, left, call.lanes(2, call.result)),
    )


def write_within(call: Call) -> None:
    dtype = types.uint8 if call.kinds[1].dtype == types.boolean else call.kinds[1].dtype
    value, first = call.lanes(0, LanesType(dtype, call.kinds[0].count)), call.index(2)
    address = call.address(1, [first], value.type)
    left, is_enough = call.left(1, first, value.type.count)
    call.either(
        is_enough,
        lambda: call.builder.store(value, address, align=1),
        lambda: call.masked("store", value.type, address, left, value),
    )


def _codes(call: Call, first: Any) -> list[Any]:
    """Load codes one by one, with 0 for those beyond the end."""
    builder, zeros = call.builder, _positions([0] * LANES)
    own, (left, is_enough) = call.address(1, [first], zeros.type), call.left(1, first, LANES)
    _prefetch(call, builder.gep(own, [first.type(AHEAD // LANES)]))

    def padded() -> Any:
        return cgutils.alloca_once_value(builder, call.masked("load", zeros.type, own, left, zeros))

    start = builder.bitcast(
        call.either(is_enough, lambda: own, padded), cgutils.int32_t.as_pointer()
    )
    codes = (builder.load(builder.gep(start, [first.type(i)])) for i in range(LANES))
    return [builder.zext(code, first.type) for code in codes]


def look_up(call: Call) -> Any:
    builder, first, pair = call.builder, call.index(2), ir.VectorType(ir.DoubleType(), 2)
    table = call.address(0, [first.type(0)] * 2, pair)

    def each() -> Any:
        parts = [builder.load(builder.gep(table, [code]), align=8) for code in _codes(call, first)]
        while len(parts) > 1:
            both = _positions(range(2 * parts[0].type.count))
            parts = [
                builder.shuffle_vector(*parts[i : i + 2], both) for i in range(0, len(parts), 2)
            ]
        return parts[0]

    def alike() -> Any:
        only = builder.load(table, align=8)
        return builder.shuffle_vector(only, only, _positions([0, 1] * LANES))

    pairs = call.either(call.left(1, first, 1)[1], each, alike)
    halves = [
        builder.shuffle_vector(pairs, pairs, _positions(range(i, 2 * LANES, 2))) for i in (0, 1)
    ]
    return call.context.make_tuple(builder, call.result, halves)


def look_up_bytes(call: Call) -> Any:
    builder, vector, codes = call.builder, call.vector(call.result), call.lanes(2, call.result)
    page = call.address(0, [call.index(1)], vector)
    if "+avx512vbmi" in call.context.codegen().magic_tuple()[2].split(","):
        low, high = (builder.load(builder.gep(page, [cgutils.intp_t(i)]), align=1) for i in (0, 1))
        return call.intrinsic("llvm.x86.avx512.vpermi2var.qi.512", vector, low, codes, high)
    result, page = (
        cgutils.alloca_once_value(builder, codes),
        builder.bitcast(page, cgutils.voidptr_t),
    )
    with cgutils.for_range(builder, cgutils.intp_t(vector.count)) as loop:
        own = builder.gep(builder.bitcast(result, page.type), [loop.index])
        code = builder.and_(builder.load(own), vector.element(lanes.PAGE - 1))
        builder.store(builder.load(builder.gep(page, [code])), own)
    return builder.load(result)


def add_at(call: Call) -> None:
    builder, first, pair = call.builder, call.index(2), ir.VectorType(ir.DoubleType(), 2)
    table, codes = call.address(0, [first.type(0)] * 2, pair), _codes(call, first)
    for i, code in enumerate(codes):
        address = builder.gep(table, [code])
        both = builder.shuffle_vector(*call.values[3:], _positions([i, LANES + i]))
        builder.store(builder.fadd(builder.load(address, align=8), both), address, align=8)


def marked(call: Call) -> Any:
    vector = ir.VectorType(cgutils.int8_t, LANES)
    marks = call.builder.load(call.address(0, call.values[1:], vector), align=1)
    return call.builder.icmp_unsigned("!=", marks, vector(None))


def unary(name: str) -> Callable[[Call], Any]:
    def emit(call: Call) -> Any:
        vector = call.vector(call.result)
        full = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
        return call.intrinsic(full, vector, *call.values)

    return emit


def convert(call: Call) -> Any:
    return call.lanes(0, call.result)


def bits_of(call: Call) -> Any:
    return call.builder.bitcast(call.values[0], call.vector(call.result))


def where(call: Call) -> Any:
    return call.builder.select(call.values[0], *(call.lanes(i, call.result) for i in (1, 2)))


def tally(call: Call) -> Any:
    counts, test = call.values
    return call.builder.add(counts, call.builder.zext(test, counts.type))


def total(call: Call) -> Any:
    zero = ir.DoubleType()(-0.0)
    added = call.intrinsic(f"llvm.vector.reduce.fadd.v{LANES}f64", zero.type, zero, *call.values)
    added.fastmath.add("reassoc")
    return added


def pack(call: Call) -> Any:
    bits = call.builder.bitcast(call.values[0], ir.IntType(call.kinds[0].count))
    return call.builder.zext(bits, ir.IntType(64))


def unpack(call: Call) -> Any:
    bits = call.builder.trunc(call.values[0], ir.IntType(LANES))
    return call.builder.bitcast(bits, call.vector(call.result))


def permute(call: Call) -> Any:
    builder, (value, order), features = (
        call.builder,
        call.values,
        call.context.codegen().magic_tuple()[2],
    )
    # LLVM's portable form goes through memory, so x86 is given its own instructions by name.
    if "+avx512f" in features:
        wide = builder.zext(order, ir.VectorType(ir.IntType(64), 8))
        return call.intrinsic("llvm.x86.avx512.permvar.df.512", value.type, value, wide)
    if "+avx2" in features:
        return _permute_halves(call)
    result = value
    for lane in map(cgutils.int32_t, range(8)):
        picked = builder.extract_element(value, builder.extract_element(order, lane))
        result = builder.insert_element(result, picked, lane)
    return result


def _permute_halves(call: Call) -> Any:
    # AVX2 moves 32 bits at a time, within a register that holds half of the lanes.
    builder, (value, order), words = call.builder, call.values, _positions([0, 1] * 8)
    twice = builder.zext(
        builder.shuffle_vector(order, order, _positions(i // 2 for i in range(16))), words.type
    )
    sources, result = (
        [builder.shuffle_vector(each, each, _positions(range(i, i + 8))) for i in (0, 8)]
        for each in (
            builder.bitcast(value, words.type),
            builder.add(builder.add(twice, twice), words),
        )
    )
    for i, wanted in enumerate(result):
        moved = (
            call.intrinsic("llvm.x86.avx2.permd", wanted.type, each, wanted) for each in sources
        )
        result[i] = builder.select(builder.icmp_signed("<", wanted, _positions([8] * 8)), *moved)
    return builder.bitcast(builder.shuffle_vector(*result, _positions(range(16))), value.type)


def sort(call: Call) -> Any:
    # Batcher's bitonic network. In each step, lane i meets lane i ^ flip.
    builder, [value], count = call.builder, call.values, call.result.count
    for size in (2 << k for k in range(count.bit_length() - 1)):
        for flip in (size - 1, *(size >> k for k in range(2, size.bit_length()))):
            other = builder.shuffle_vector(value, value, _positions(i ^ flip for i in range(count)))
            low, high = (
                call.intrinsic(f"llvm.{end}num.v{count}f64", value.type, value, other)
                for end in ("min", "max")
            )
            low.fastmath.add("nnan")
            high.fastmath.add("nnan")
            sides = _positions(i + count * (i > i ^ flip) for i in range(count))
            value = builder.shuffle_vector(low, high, sides)
    return value


def without_lowest(call: Call) -> Any:
    bits = call.index(0)
    return call.builder.and_(bits, call.builder.sub(bits, bits.type(1)))


def word_at(call: Call) -> Any:
    address = call.builder.inttoptr(call.index(0), ir.IntType(64).as_pointer())
    return call.builder.load(address, align=1)


def prefetch_at(call: Call) -> None:
    _prefetch(call, call.builder.inttoptr(call.index(0), cgutils.voidptr_t))


def prefetch(call: Call) -> None:
    _prefetch(call, call.builder.gep(call.array(0).data, [call.index(1)]))


def _prefetch(call: Call, element: Any) -> None:
    address = call.builder.bitcast(element, cgutils.voidptr_t)
    # For reading, into the second-level cache, as data.
    call.intrinsic("llvm.prefetch.p0", ir.VoidType(), address, *map(cgutils.int32_t, (0, 2, 1)))


def prefer_wide_vectors(call: Call) -> None:
    # llvmlite's own `add` knows no attributes that have a value.
    set.add(call.builder.function.attributes, '"prefer-vector-width"="512"')


def _type_of_read(values: Any, first: Any, filler: Any, lanes: Any = None) -> Any:
    count = LANES if lanes is None else getattr(lanes, "literal_value", None)
    return count and LanesType(values.dtype, count)


_TESTS, _DOUBLES = LanesType(types.boolean), LanesType(types.float64)
for _name in ("add", "sub", "mul", "and_"):
    define_operator(getattr(operator, _name), _name)
define_operator(operator.iadd, "add")
define_operator(operator.isub, "sub")
define_operator(operator.truediv, "div")
define_operator(operator.lt, "<")
define_operator(operator.le, "<=")
define_operator(operator.gt, ">")
define_operator(operator.ge, ">=")
define(lanes.load, lambda array, i=None, j=None: LanesType(array.dtype), load)
define(lanes.store, lambda value, array, i=None, j=None: types.void, store)
define(lanes.read, lambda values, first, step, count: _DOUBLES, read)
define(lanes.write, lambda value, values, first: types.void, store)
define(lanes.transpose, lambda values, first, step, out, place: types.void, transpose)
define(lanes.read_within, _type_of_read, read_within)
define(lanes.write_within, lambda value, values, first: types.void, write_within)
define(lanes.look_up, lambda pairs, codes, first: types.UniTuple(_DOUBLES, 2), look_up)
define(lanes.look_up_bytes, lambda table, first, codes: LanesType(types.uint8, 64), look_up_bytes)
define(lanes.add_at, lambda pairs, codes, first, a, b: types.void, add_at)
define(lanes.marked, lambda mask, first: _TESTS, marked)
define(lanes.fill, lambda number: LanesType(types.unliteral(number)), convert)
define(lanes.single, lambda value: LanesType(types.float32), convert)
define(lanes.double, lambda value: _DOUBLES, convert)
define(lanes.whole, lambda value: LanesType(types.int32), convert)
define(lanes.bits_of, lambda value: LanesType(types.int64), bits_of)
define(lanes.where, lambda test, a, b: common(a, b), where)
define(lanes.root, lambda value: value, unary("sqrt"))
define(lanes.magnitude, lambda value: value, unary("fabs"))
define(lanes.pack, lambda test: types.int64, pack)
define(lanes.unpack, lambda bits: _TESTS, unpack)
define(
    lanes.lane, lambda value, position: value.dtype, lambda c: c.builder.extract_element(*c.values)
)
define(lanes.total, lambda value: value.dtype, total)
define(lanes.permute, lambda value, order: value, permute)
define(lanes.sort, lambda value: value, sort)
define(lanes.tally, lambda counts, test: counts, tally)
define(lanes.prefer_wide_vectors, lambda: types.void, prefer_wide_vectors, ())

for _function in (bits.random_bits, bits.random_below, bits.first_bits):
    register_jitable(**OPTIONS)(_function)
define(
    bits.lowest_bit,
    lambda bits: types.int64,
    lambda c: c.builder.cttz(c.index(0), cgutils.false_bit),
)
define(bits.without_lowest, lambda bits: types.int64, without_lowest)
define(bits.count_bits, lambda bits: types.int64, lambda c: c.builder.ctpop(c.index(0)))
define(bits.word_at, lambda address: types.int64, word_at)
define(bits.prefetch_at, lambda address: types.void, prefetch_at)
define(bits.prefetch, lambda values, index: types.void, prefetch)
