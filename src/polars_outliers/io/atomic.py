"""Output that appears whole or not at all."""

import os
import stat
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from polars_outliers.io.buckets import Address, Place, place

_SYNC_SECONDS = 0.25


def staging(folder: Path | None) -> tempfile.TemporaryDirectory[str]:
    """Make a private folder for drafts. It is hidden, so what a kill leaves is never an input."""
    return tempfile.TemporaryDirectory(".partial", ".", folder, ignore_cleanup_errors=True)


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
    draft.replace(target)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a path to write to, which takes the place of `path` once the block succeeds."""
    target = place(path)
    if isinstance(target, Path):
        target = Path(os.path.realpath(target))
    with staging(target.parent if isinstance(target, Path) else None) as folder:
        yield (draft := Path(folder, "draft"))
        publish(draft, target)
