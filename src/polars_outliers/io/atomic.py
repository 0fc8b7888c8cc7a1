"""Output that appears whole or not at all."""

import atexit
import io
import os
import shutil
import stat
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from polars_outliers.io.buckets import Address, Place, place

_SYNC_SECONDS = 0.25
# Linux caches a write in one stretch of memory of its size. A virtual machine hands its large free
# stretches back to its host, and writes of 1 MiB took five times as long to get them again.
_MAX_WRITE_BYTES = 2**18
# On Windows a virus scanner opens each new file for a moment, in which it can't be renamed.
_IN_USE_ERRORS = (5, 32)
_RETRY_SECONDS = (0.02, 0.1, 0.3, 1)


@contextmanager
def staging(folder: Path | None) -> Iterator[Path]:
    """Make a private folder for drafts. It is hidden, so what a kill leaves is never an input."""
    # Not `tempfile`'s: on Windows that tries name after name where it has no right to write, and
    # gives the folder an access list that its files would take along to their places.
    made = Path(folder or tempfile.gettempdir(), f".{os.urandom(8).hex()}.partial").absolute()
    made.mkdir(0o777 if os.name == "nt" else 0o700)
    # Also at the exit of a process that was ended while it waited, and never left the block.
    remove = atexit.register(partial(shutil.rmtree, made, ignore_errors=True))
    try:
        yield made
    finally:
        remove()
        atexit.unregister(remove)


def open_draft(draft: Path) -> BinaryIO:
    """Open a file for writing, in pieces of an even size."""
    return io.BufferedWriter(_InPieces(draft, "w"), _MAX_WRITE_BYTES)


class _InPieces(io.FileIO):
    def write(self, content: Any, /) -> int:
        return super().write(memoryview(content)[:_MAX_WRITE_BYTES])


@contextmanager
def syncing(draft: Place) -> Iterator[None]:
    """Send a draft to the disk as it is written, which leaves `publish` little to wait for."""
    done = threading.Event()

    def keep_syncing() -> None:
        while isinstance(draft, Path) and not done.wait(_SYNC_SECONDS):
            with suppress(FileNotFoundError):
                _sync(draft)

    with ThreadPoolExecutor(1) as thread:
        synced = thread.submit(keep_syncing)
        try:
            yield
        finally:
            done.set()
    # The system tells of a failed write just once.
    synced.result()


def _sync(path: Path) -> None:
    with path.open("rb" if os.name == "posix" else "rb+") as file:
        os.fsync(file.fileno())


def publish(draft: Path, target: Place, allowed: int = 0o777) -> None:
    """Put a finished draft in its place, with no permissions but those `allowed`.

    A rename is atomic only within one file system, so the draft must lie near a local target.
    """
    if isinstance(target, Address):
        target.upload(draft)
        return
    _sync(draft)
    own = stat.S_IMODE(draft.stat().st_mode)
    mode = (stat.S_IMODE(target.stat().st_mode) if target.is_file() else own) & allowed
    if mode != own:
        draft.chmod(mode)
    _replace(draft, target)


def check_replaceable(file: Path) -> None:
    """Raise what replacing a file would: Windows refuses while any program has it open."""
    _replace(file, file)


def _replace(draft: Path, target: Path) -> None:
    for seconds in (*_RETRY_SECONDS, None):
        try:
            return os.replace(draft, target)
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE_ERRORS:
                raise
            if seconds is None:
                cause = "it is open in another program, or read-only"
                raise PermissionError(error.errno, cause, str(target)) from error
            time.sleep(seconds)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a path to write to, which takes the place of `path` once the block succeeds."""
    target = place(path)
    if isinstance(target, Path):
        target = Path(os.path.realpath(target))
    with staging(target.parent if isinstance(target, Path) else None) as folder:
        yield (draft := folder / "draft")
        publish(draft, target)


def local_file(draft: Place) -> AbstractContextManager[Path]:
    """Give a path at which to write a draft. For an address, that is uploaded after the block."""
    return replacing(draft) if isinstance(draft, Address) else nullcontext(draft)
