"""How kernels are declared, found in the cache and called.

numba takes longer to import than most jobs take to run, so it is imported only for a kernel that
the cache lacks. `compiler` makes machine code, and `linking` loads it.
"""

import pickle
import sys
import threading
from collections.abc import Callable
from functools import cache, cached_property, partial, update_wrapper
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base import kernel_cache as disk
from polars_outliers.kernels import linking

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
# Unsigned, so that indexing with them needs no test for negative positions.
Indices = NDArray[np.uint32]
Mask = NDArray[np.bool_]
Bytes = NDArray[np.uint8]

F = TypeVar("F", bound=Callable[..., Any])
_Variant = Callable[[tuple[Any, ...]], Any]

_NOWHERE = "To keep them, name a writable folder in NUMBA_CACHE_DIR"
_loading = threading.RLock()


def kernel(function: F) -> F:
    """Compile a function that Python calls, and cache it where a folder is writable.

    It takes arrays, numbers and tuples of them, by position, and gives numbers or None.
    """
    return cast(F, _Kernel(function))


def helper(function: F) -> F:
    """Compile a function that only kernels call."""
    return cast(F, _Helper(function))


def inlined(function: F) -> F:
    """Compile a helper that becomes part of its callers, so that lanes stay in their registers."""
    return cast(F, _Helper(function, forceinline=True))


def summing(function: F) -> F:
    """Compile a helper whose sums may be reordered, which lets them vectorise. NaN still works."""
    return cast(F, _Helper(function, fastmath={"reassoc", "contract"}))


class _Helper:
    """A function that becomes one of numba's when numba first meets it."""

    def __init__(self, function: Callable[..., Any], **options: object) -> None:
        self._function, self._options = function, options
        update_wrapper(self, function)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._function(*arguments, **named)

    def __reduce__(self) -> str:
        return self._function.__qualname__

    @cached_property
    def _dispatcher(self) -> Any:
        from polars_outliers.kernels import compiler

        return compiler.declare(self._function, **self._options)

    @property
    def _numba_type_(self) -> Any:
        return self._dispatcher._numba_type_


class _Kernel(_Helper):
    """A function with machine code for each set of argument types that it has been given."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.variants: dict[object, _Variant] = {}

    def __call__(self, *arguments: Any) -> Any:
        # A variant checks types itself, far sooner than Python could.
        for variant in self.variants.values():
            if (result := variant(arguments)) is not NotImplemented:
                return result
        classes, kinds = tuple(linking.classes(arguments)), linking.describe(arguments)
        with _loading:
            if (classes, kinds) not in self.variants:
                variant = partial(self._load(arguments), classes)
                # A new dictionary, since other threads may be going through the old one.
                self.variants = self.variants | {(classes, kinds): variant}
        if (result := self.variants[classes, kinds](arguments)) is NotImplemented:
            raise TypeError(f"{self._function.__name__} refused the types {kinds}")
        return result

    def _load(self, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        function = self._function
        disk.loaded_modules.add(function.__module__)
        target = linking.describe(arguments), linking.platform()
        name = disk.file_name(function.__module__, function.__name__, target)
        if (content := disk.read(name)) is None:
            from polars_outliers.kernels import compiler

            if compiler.is_off():
                return lambda _, given: function(*given)
            _announce()
            content = pickle.dumps(compiler.machine_code(self._dispatcher, arguments))
            disk.write(name, content)
        return linking.link(pickle.loads(content))


@cache
def _announce() -> None:
    """Tell a person at a terminal, once, why the wait is long."""
    if sys.stderr and not sys.stderr.closed and sys.stderr.isatty():
        kept = "They are kept for later runs" if disk.cache_folder() else _NOWHERE
        print(f"polars-outliers: compiling kernels for this processor. {kept}.", file=sys.stderr)
