"""Loading a kernel's machine code with LLVM alone, and what that code assumes.

A kernel's entry is a C function of two Python tuples: the `classes` of the arguments that it was
loaded for, and the arguments of a call. It gives NotImplemented if those are of other types.
"""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import llvmlite
import numpy as np
from llvmlite import binding as llvm

ENTRY = "entry"
# NumPy's flags for C order, Fortran order and being writable.
C_ORDER, F_ORDER, WRITABLE = 0x1, 0x2, 0x400
# These change what numba makes of a kernel.
_SETTINGS = ("NUMBA_DISABLE_JIT", "NUMBA_ENABLE_AVX", "NUMBA_BOUNDSCHECK", "NUMBA_OPT")

_Entry = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.py_object)
# Machine code lives as long as its engine.
_engines: list[Any] = []


class MachineCode(NamedTuple):
    """The object files of a kernel and its entry, and the C names that they use."""

    objects: list[bytes]
    symbols: list[str]


def telling_flags(array: Any) -> int:
    """Give the flags that decide an array's type. One that is in both orders counts as C."""
    return WRITABLE | C_ORDER | (0 if array.flags.c_contiguous else F_ORDER)


def describe(value: Any) -> object:
    """Give all of a value that machine code for it depends on."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num & telling_flags(value)
    if isinstance(value, tuple):
        return type(value), getattr(value, "_fields", ()), *map(describe, value)
    return type(value)


def classes(value: Any) -> Iterator[object]:
    """List the class of a value, and then its dtype or the classes of its items."""
    yield type(value)
    if isinstance(value, np.ndarray):
        yield value.dtype
    elif isinstance(value, tuple):
        for item in value:
            yield from classes(item)


@cache
def platform() -> str:
    """Name the processor that numba compiles for, and the versions that the code is tied to."""
    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None and name != "generic":
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM can't tell on some systems, and numba then goes by the name.
            features = ""
    processor = llvm.get_process_triple(), name or llvm.get_host_cpu_name(), features
    settings = [os.environ.get(each) for each in _SETTINGS]
    versions = llvmlite.__version__, np.__version__, sys.version_info[:3], object.__basicsize__
    return repr((processor, settings, versions))


@cache
def address_of(symbol: str) -> int | None:
    """Find a name in Python's C API or the C library. numba has its own names for some."""
    # A process on Windows may hold several C libraries, whose logarithms differ in the last bit.
    for library in (ctypes.pythonapi, ctypes.CDLL("ucrtbase" if os.name == "nt" else None)):
        if function := getattr(library, symbol.removeprefix("numba_"), None):
            return ctypes.cast(function, ctypes.c_void_p).value
    return None


def link(code: MachineCode) -> Callable[..., Any]:
    """Load machine code, and give its entry. Each has its own engine, so names can't clash."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        opt=0, jit=True
    )
    names = llvm.parse_assembly("\n".join(f"@{name} = external global i8" for name in code.symbols))
    engine = llvm.create_mcjit_compiler(names, machine)
    # Not in LLVM's table for the process, where numba gives some of these names other meanings.
    for name in names.global_variables:
        engine.add_global_mapping(name, address_of(name.name))
    for content in code.objects:
        engine.add_object_file(llvm.ObjectFileRef.from_data(content))
    engine.finalize_object()
    _engines.append(engine)
    return _Entry(engine.get_function_address(ENTRY))
