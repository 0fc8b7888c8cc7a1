"""How kernels are compiled and cached."""

import gc
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, serialize
from numpy.typing import NDArray

from polars_outliers.base import kernel_cache as disk

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
# Unsigned, so that indexing with them needs no test for negative positions.
Indices = NDArray[np.uint32]
Mask = NDArray[np.bool_]
Bytes = NDArray[np.uint8]

F = TypeVar("F", bound=Callable[..., Any])

# Kernels never allocate, so they do without reference counting, which costs more than a small fit.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_NOWHERE = "To keep them, name a writable folder in NUMBA_CACHE_DIR"


def kernel(function: F) -> F:
    """Compile a function that Python calls, and cache it where a folder is writable."""
    compiled: Any = _compile(function, fastmath=False)
    if compiled is not function:
        compiled._cache = _Cache(function)
        compiled.compile = _without_collecting()(compiled.compile)
    return cast(F, compiled)


def helper(function: F) -> F:
    """Compile a function that only kernels call."""
    return _compile(function, no_cpython_wrapper=True, fastmath=False)


def inlined(function: F) -> F:
    """Compile a helper that becomes part of its callers, so that lanes stay in their registers."""
    return _compile(function, no_cpython_wrapper=True, fastmath=False, forceinline=True)


def summing(function: F) -> F:
    """Compile a helper whose sums may be reordered, which lets them vectorise. NaN still works."""
    return _compile(function, no_cpython_wrapper=True, fastmath={"reassoc", "contract"})


def _compile(function: F, **options: object) -> F:
    compiled = numba.njit(**_OPTIONS, **options)(function)
    if resolve := getattr(compiled, "get_call_template", None):
        # Left alone, numba compiles a function again for each constant that it is called with.
        compiled.get_call_template = lambda args, named: resolve(
            tuple(map(numba.types.unliteral, args)), named
        )
    return cast(F, compiled)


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


class _Cache(caching.NullCache):  # type: ignore[misc]
    """Stands in for numba's own cache.

    That one misses edits to helpers, raises on a damaged file, can hand one processor another's
    code after a race on its index, and gets the whole compiler ready before it loads anything.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        disk.loaded_modules.add(self._function.__module__)
        if (content := disk.read(self._name(signature, context))) is None:
            _announce()
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:
            content = serialize.dumps(result._replace(type_annotation="")._reduce())
            disk.write(self._name(signature, result.target_context), content)

    def _name(self, signature: Any, context: Any) -> str:
        function, processor = self._function, context.codegen().magic_tuple()
        versions = numba.__version__, llvmlite.__version__, np.__version__, sys.version_info[:3]
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        target = function.__qualname__, cells, tuple(signature), processor, versions
        return disk.file_name(function.__module__, function.__name__, target)


@cache
def _announce() -> None:
    """Tell a person at a terminal, once, why the wait is long."""
    if sys.stderr and not sys.stderr.closed and sys.stderr.isatty():
        kept = "They are kept for later runs" if disk.cache_folder() else _NOWHERE
        print(f"polars-outliers: compiling kernels for this processor. {kept}.", file=sys.stderr)
