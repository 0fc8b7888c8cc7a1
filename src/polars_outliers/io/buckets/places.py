"""Where a file is: at a path, or at an address in a bucket."""

import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

from polars_outliers.base.errors import OutlierError
from polars_outliers.io.buckets.connection import connect, requesting

T = TypeVar("T")
R = TypeVar("R")

# One slash will do, since `Path` makes one of the two.
_ADDRESS = re.compile(r"(s3|gs|az)://?([^/]*)/*(.*)", re.DOTALL)
_CREDENTIALS = re.compile(r"^\w+://?[^/]*:.*@|[?&](sig|signature|x-amz-\w+|x-goog-\w+)=", re.I)
# A request mostly waits, so many more run at once than there are cores.
_REQUESTS = 16
# Windows says this of a name that no file can have, such as one with a wildcard.
_INVALID_NAME = 123


class Stamp(NamedTuple):
    """What changes when a file does."""

    size: int
    version: object


@dataclass(frozen=True)
class Address:
    """An object, or a folder of them, with those methods of a `Path` that make sense for it."""

    bucket: str  # With its scheme, as in s3://sales.
    key: PurePosixPath

    def __str__(self) -> str:
        return "/".join(self.parts)

    __fspath__ = __str__

    def __truediv__(self, name: str | os.PathLike[str]) -> "Address":
        return Address(self.bucket, self.key / name)

    @property
    def parts(self) -> tuple[str, ...]:
        return self.bucket, *self.key.parts

    @property
    def parent(self) -> "Address":
        return Address(self.bucket, self.key.parent)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def suffix(self) -> str:
        return self.key.suffix

    def absolute(self) -> "Address":
        return self

    def exists(self) -> bool:
        return stamp_of(self) is not None

    def read_bytes(self) -> bytes:
        with requesting(self):
            return bytes(connect(self.bucket).store.get(str(self.key)).bytes())

    def open(self) -> io.RawIOBase:
        """Open the object for reading. Only what is read is fetched."""
        return _Reader(self)

    def upload(self, file: Path) -> None:
        """Give the object a file's content. It appears only once all of that has arrived."""
        with requesting(self):
            connect(self.bucket).store.put(str(self.key), file)

    def below(self) -> Iterator[tuple["Address", Stamp]]:
        """List the objects in this folder, at any depth. Pages are fetched as they are needed."""
        with requesting(self):
            for page in connect(self.bucket).store.list("/".join(self.key.parts) or None):
                for entry in page:
                    yield Address(self.bucket, PurePosixPath(entry["path"])), _stamp(entry)


class _Reader(io.RawIOBase):
    def __init__(self, address: Address) -> None:
        self._address, self._store, self._at = address, connect(address.bucket).store, 0
        with requesting(address):
            self._size: int = self._store.head(str(address.key))["size"]

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + {os.SEEK_CUR: self._at, os.SEEK_END: self._size}.get(whence, 0)
        return self._at

    def read(self, size: int = -1) -> bytes:
        start, self._at = self._at, self._size if size < 0 else min(self._at + size, self._size)
        if start >= self._at:
            return b""
        with requesting(self._address):
            return bytes(self._store.get_range(str(self._address.key), start=start, end=self._at))


Place = Path | Address


def place(name: str | os.PathLike[str], base: str | os.PathLike[str] | None = None) -> Place:
    """Read a path or an address. A relative path counts from `base`."""
    text = os.fspath(name)
    if "\0" in text:
        raise OutlierError(f"{text!r} holds a NUL character, which no path can")
    if "://" in text and not _ADDRESS.match(text) and (scheme := re.match(r"\w\w+://", text)):
        raise OutlierError(f"{scheme[0]} is not supported: use a path, s3://, gs:// or az://")
    if not (match := _ADDRESS.fullmatch(text)):
        path = Path(os.path.expanduser(text))
        return path if base is None else Path(base, path)
    if _CREDENTIALS.search(text):
        raise OutlierError("an address must not hold credentials: put them in the environment")
    address = Address(f"{match[1]}://{match[2]}", PurePosixPath(match[3]))
    if not re.fullmatch(r"[\w.-]+", match[2]) or ".." in address.parts:
        raise OutlierError(f"{text} is not an address such as {match[1]}://bucket/folder/name")
    return address


def stamp_of(file: Place) -> Stamp | None:
    """Take note of a file as it is now, or give None if it isn't there."""
    try:
        if isinstance(file, Path):
            status = file.stat()
            return Stamp(status.st_size, status.st_mtime_ns)
        with requesting(file):
            return _stamp(connect(file.bucket).store.head(str(file.key))) if file.name else None
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        if getattr(error, "winerror", None) == _INVALID_NAME:
            return None
        raise


def _stamp(entry: Any) -> Stamp:
    # Azure puts a tag in quotes for one object, and not in a listing.
    return Stamp(entry["size"], (entry["e_tag"] or "").strip('"'))


def each(action: Callable[[T], R], items: Sequence[T], waits: bool = False) -> Iterator[R]:
    """Map in order. Several run at once if the action `waits`, as it does for any address."""
    if len(items) > 1 and (waits or any(isinstance(item, Address) for item in items)):
        with ThreadPoolExecutor(_REQUESTS) as pool:
            yield from pool.map(action, items)
    else:
        yield from map(action, items)
