"""Output that appears whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str], folder: Path | None = None) -> Iterator[Path]:
    """Give a path to write to, which takes the place of `path` once the block succeeds."""
    target = Path(path).resolve()
    # Near the target, since a rename is atomic only within one file system. The name matches
    # no data glob, so what a kill leaves behind is never read as input.
    temporary = (folder or target.parent) / f".{uuid.uuid4().hex}.partial"
    try:
        if target.is_file():
            temporary.touch(mode=0o600)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
