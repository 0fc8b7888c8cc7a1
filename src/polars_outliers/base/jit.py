"""How kernels are compiled and cached."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
# Unsigned, so that indexing with them needs no test for negative positions.
Indices = NDArray[np.uint32]
Mask = NDArray[np.bool_]
Bytes = NDArray[np.uint8]

F = TypeVar("F", bound=Callable[..., Any])

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (polars_outliers[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)

# Kernels never allocate, so they do without reference counting, which costs more than a small fit.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """Compile a function that Python calls, and cache it where a folder is writable."""
    function.__qualname__ += f"_{_digest(function.__module__)}"
    try:
        return _compile(function, cache=True, fastmath=False)
    except RuntimeError:
        return _compile(function, fastmath=False)


def helper(function: F) -> F:
    """Compile a function that only kernels call."""
    return _compile(function, no_cpython_wrapper=True, fastmath=False)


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


@cache
def _digest(module: str) -> str:
    """Sum up a module's source and all that it imports from this package.

    numba watches only a kernel's own file, yet compiles in helpers and constants from others.
    """
    path = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    source = path.read_text(encoding="utf-8") if path.is_file() else ""
    imported = [
        _digest(name)
        for package, names in _IMPORT.findall(source)
        for name in (package, *(f"{package}.{each}" for each in re.findall(r"\w+", names)))
    ]
    return hashlib.sha256("".join([source, *imported]).encode()).hexdigest()[:12]
