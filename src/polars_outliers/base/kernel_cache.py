"""Compiled kernels on disk, and how ready they are, which can be told without loading numba.

Each file holds one kernel for one processor and one version of the source, under a name that says
so. With no index to keep in step, any machines can share a folder. A checksum leads each file, so
one that is damaged, or still being written, counts as absent.
"""

import hashlib
import os
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from (polars_outliers[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Every job that learns quantiles in the kernels runs one of these modules'.
_QUANTILE_MODULES = (
    "polars_outliers.kernels.quantiles.select",
    "polars_outliers.kernels.quantiles.passes",
)

# The modules of which this process has a kernel in memory.
loaded_modules: set[str] = set()


def are_loaded() -> bool:
    """Tell whether the kernels for quantiles are in memory."""
    return not loaded_modules.isdisjoint(_QUANTILE_MODULES)


def can_keep() -> bool:
    """Tell whether later processes will find them on disk, if this one compiles them."""
    return are_on_disk() or cache_folder() is not None


@cache
def are_on_disk() -> bool:
    """Tell whether they have been compiled."""
    starts = tuple(map(_stem, _QUANTILE_MODULES))
    for folder in _folders():
        with suppress(OSError):
            if any(name.startswith(starts) for name in os.listdir(folder)):
                return True
    return False


def _folders() -> list[Path]:
    """List where kernels may lie. One that can't be written is still read."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "polars-outliers")]
    own = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folders = [_PACKAGE / "__pycache__" / "kernels", Path(own, "polars-outliers")]
    return [folder for folder in folders if folder.is_absolute()]


def cache_folder() -> Path | None:
    """Give the folder that new kernels go to, or None if none can be written."""
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            # Not `tempfile`, which on Windows tries name after name where it may not write.
            (trial := folder / os.urandom(8).hex()).touch()
            trial.unlink()
            return folder
    return None


def file_name(module: str, function: str, target: object) -> str:
    """Name a kernel's file. `target` has all else that its machine code depends on."""
    return f"{_stem(module)}-{function}-{_hash(repr(target))}.kernel"


def read(name: str) -> bytes | None:
    """Give what was written under a name, if it is whole."""
    for folder in _folders():
        with suppress(OSError):
            stored = (folder / name).read_bytes()
            content = stored[_CHECKSUM_BYTES:]
            if hashlib.sha256(content).digest() == stored[:_CHECKSUM_BYTES]:
                return content
    return None


def write(name: str, content: bytes) -> None:
    """Store a kernel in the first folder that takes it, if any does."""
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).unlink(missing_ok=True)
            with (folder / name).open("xb") as file:
                file.write(hashlib.sha256(content).digest() + content)
            return


def _stem(module: str) -> str:
    source = _digest(module) + _digest("polars_outliers.kernels.compiler")
    return f"{module.partition('.')[2]}-{_hash(source + sys.implementation.cache_tag)}"


@cache
def _digest(module: str) -> str:
    """Sum up a module's source and all that it imports from here, since kernels compile that in."""
    path = _PACKAGE.parent.joinpath(*module.split(".")).with_suffix(".py")
    source = path.read_text(encoding="utf-8") if path.is_file() else ""
    imported = [
        _digest(name)
        for package, names in _IMPORT.findall(source)
        for name in (package, *(f"{package}.{each}" for each in re.findall(r"\w+", names)))
    ]
    return _hash("".join([source, *imported]))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
