"""Compiling a kernel with numba, into machine code that runs without numba.

numba's own entry to a function calls into numba, so each kernel gets another: see `linking`.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import numba
import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

from polars_outliers.kernels import instructions, linking
from polars_outliers.kernels.linking import MachineCode

_POINTER, _INT, _SIZE = cgutils.voidptr_t, cgutils.int32_t, cgutils.intp_t
# Every Python object's header ends with its class. These fields of an array follow the header, in
# NumPy's stable ABI: data, ndim, shape, strides, base, dtype and flags.
_HEADER = ir.ArrayType(cgutils.int8_t, object.__basicsize__ - tuple.__itemsize__)
_OBJECT = [_HEADER, _POINTER]
_ARRAY = [*_OBJECT, _POINTER, _INT, *[_SIZE.as_pointer()] * 2, _POINTER, _POINTER, _INT]
_PY_EQ = 2


def is_off() -> bool:
    """Tell whether numba has been told not to compile."""
    return bool(numba.config.DISABLE_JIT)


def declare(function: Callable[..., Any], **options: object) -> Any:
    """Give numba's dispatcher for a function. It can be compiled, but not called from Python."""
    compiled = numba.njit(**instructions.OPTIONS | options)(function)
    resolve = compiled.get_call_template
    # Left alone, numba compiles a function again for each constant that it is called with.
    compiled.get_call_template = lambda args, named: resolve(
        tuple(map(types.unliteral, args)), named
    )
    return compiled


def machine_code(dispatcher: Any, arguments: tuple[Any, ...]) -> MachineCode:
    """Compile a function for the types of some arguments."""
    kinds = tuple(map(_type_of, arguments))
    with global_compiler_lock, _without_collecting():
        dispatcher.compile(kinds)
        result = dispatcher.overloads[kinds]
        library, entry = result.library, _Entry(result, arguments).module
        emitted = library.codegen._tm.emit_object(llvm.parse_assembly(str(entry)))
        names = {each.name for each in entry.global_values if _is_foreign(each)}
        names |= {each.name for each in library._final_module.functions if each.is_declaration}
    names.remove(result.fndesc.llvm_func_name)
    # An intrinsic such as llvm.log.f64 may become a call to the C function of that name.
    symbols = {name.split(".")[1] if name.startswith("llvm.") else name for name in names}
    found = sorted(filter(linking.address_of, symbols))
    missing = [name for name in names if name not in found and not name.startswith("llvm.")]
    if missing or library.has_dynamic_globals:
        raise TypeError(f"{dispatcher.__name__} can't run without numba: it needs {missing}")
    return MachineCode([library._get_compiled_object(), emitted], found)


def _type_of(value: Any) -> Any:
    if isinstance(value, tuple):
        return types.BaseTuple.from_types(list(map(_type_of, value)), type(value))
    # numba goes by a Python integer's size, but one variant serves them all.
    return types.int64 if type(value) is int else numba.typeof(value)


def _is_foreign(value: Any) -> bool:
    return value.is_declaration if isinstance(value, ir.Function) else value.initializer is None


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Pause the garbage collector, whose walks take a twelfth of a compiler's time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class _Entry:
    """Writes a kernel's entry: it checks and unpacks arguments, and calls without the GIL."""

    def __init__(self, result: Any, examples: tuple[Any, ...]) -> None:
        self.context = context = result.target_context
        self.module = context.create_module(linking.ENTRY)
        entry = ir.Function(self.module, ir.FunctionType(_POINTER, [_POINTER] * 2), linking.ENTRY)
        self.builder = builder = ir.IRBuilder(entry.append_basic_block())
        self.python = python = context.get_python_api(builder)
        (self.classes, given), self.places = entry.args, count(1)
        kinds, returned = result.signature.args, result.signature.return_type
        values = self.items(given, examples, kinds)
        callee = context.declare_function(self.module, result.fndesc)
        thread = python.save_thread()
        status, value = context.call_conv.call_function(builder, callee, returned, kinds, values)
        python.restore_thread(thread)
        with builder.if_then(status.is_error):
            error = builder.bitcast(
                python.get_c_object("PyExc_RuntimeError"), _POINTER.as_pointer()
            )
            python.err_set_string(builder.load(error), f"{result.fndesc.qualname} failed")
            builder.ret(_POINTER(None))
        builder.ret(python.from_native_value(returned, value))

    def require(self, test: Any) -> None:
        with self.builder.if_then(self.builder.not_(test)):
            refusal = self.python.get_c_object("_Py_NotImplementedStruct")
            self.python.incref(refusal)
            self.builder.ret(refusal)

    def require_equal(self, value: Any, number: int) -> None:
        self.require(self.builder.icmp_signed("==", value, value.type(number)))

    def next_class(self) -> Any:
        return self.python.tuple_getitem(self.classes, next(self.places))

    def fields(self, given: Any, layout: list[Any]) -> list[Any]:
        """Read what follows an object's `_HEADER`."""
        start = self.builder.bitcast(given, ir.LiteralStructType(layout).as_pointer())
        places = (cgutils.gep(self.builder, start, 0, i) for i in range(1, len(layout)))
        return list(map(self.builder.load, places))

    def items(self, given: Any, examples: tuple[Any, ...], kinds: Any) -> list[Any]:
        self.require_equal(self.python.tuple_size(given), len(examples))
        pairs = enumerate(zip(examples, kinds, strict=True))
        return [self.unpack(self.python.tuple_getitem(given, i), *pair) for i, pair in pairs]

    def unpack(self, given: Any, example: Any, kind: Any) -> Any:
        [own_class] = self.fields(given, _OBJECT)
        self.require(self.builder.icmp_unsigned("==", own_class, self.next_class()))
        if isinstance(example, np.ndarray):
            return self.array(given, example, kind)
        if isinstance(example, tuple):
            return self.context.make_tuple(self.builder, kind, self.items(given, example, kind))
        number = self.python.to_native_value(kind, given)
        with self.builder.if_then(number.is_error):
            self.builder.ret(_POINTER(None))
        return number.value

    def array(self, given: Any, example: Any, kind: Any) -> Any:
        builder, context, mask = self.builder, self.context, linking.telling_flags(example)
        _, data, ndim, shape, strides, _, dtype, flags = self.fields(given, _ARRAY)
        self.require_equal(ndim, example.ndim)
        self.require_equal(builder.and_(flags, _INT(mask)), example.flags.num & mask)
        compare = ir.FunctionType(_INT, [_POINTER, _POINTER, _INT])
        equal = cgutils.get_or_insert_function(self.module, compare, "PyObject_RichCompareBool")
        self.require_equal(builder.call(equal, [dtype, self.next_class(), _INT(_PY_EQ)]), 1)
        shape, strides = (
            [builder.load(builder.gep(each, [_SIZE(axis)])) for axis in range(example.ndim)]
            for each in (shape, strides)
        )
        array = context.make_array(kind)(context, builder)
        data = builder.bitcast(data, array.data.type)
        context.populate_array(
            array, data=data, shape=shape, strides=strides, itemsize=example.itemsize, meminfo=None
        )
        return array._getvalue()
