"""Where a file is: at a path, or at an address in a bucket."""

import io
import math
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
_ADDRESS = re.compile(r"(s3|gs|az)://?([^/]*)/?(.*)", re.DOTALL)
_CREDENTIALS = re.compile(r"^\w+://?[^/]*:.*@|[?&](sig|signature|x-amz-\w+|x-goog-\w+)=", re.I)
# A request mostly waits, so many more run at once than there are cores.
_REQUESTS = 16
# S3's limits on an upload in parts. obstore leaves it to its caller to stay within them.
_MAX_PARTS, _MIN_PART_BYTES = 10_000, 5 * 2**20
# Parts share the line, and get the time that they would all take at 1 Mbit/s.
_PARTS_AT_ONCE, _SLOWEST_BYTES_A_SECOND = 8, 125_000
_EMPTY_PART = "\0"  # Stands for the nothing between two slashes, which a path would forget.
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
        return "/".join(self.parts).replace(_EMPTY_PART, "")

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
        with requesting(self, "s3:GetObject"):
            return bytes(connect(self.bucket).store().get(self.checked_key).bytes())

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[memoryview]:
        """Fetch the bytes at each offset and length, several at a time, and near ones as one."""
        starts, lengths = zip(*ranges, strict=True)
        with requesting(self, "s3:GetObject"):
            store = connect(self.bucket).store()
            found = store.get_ranges(self.checked_key, starts=starts, lengths=lengths)
        return [memoryview(content) for content in found]

    def open(self, mode: str = "rb") -> io.RawIOBase:
        """Open the object for reading. Only what is read is fetched."""
        return _Reader(self)

    def upload(self, file: Path) -> None:
        """Give the object a file's content. It appears only once all of that has arrived."""
        size = file.stat().st_size
        part_bytes = max(math.ceil(size / _MAX_PARTS), _MIN_PART_BYTES)
        seconds = math.ceil(_PARTS_AT_ONCE * part_bytes / _SLOWEST_BYTES_A_SECOND)
        with requesting(self, "s3:PutObject"):
            store = connect(self.bucket).store(upload_seconds=seconds)
            store.put(self.checked_key, file, chunk_size=part_bytes, max_concurrency=_PARTS_AT_ONCE)

    def below(self) -> Iterator[tuple["Address", Stamp]]:
        """List the objects in this folder, at any depth. Pages are fetched as they are needed."""
        with requesting(self, "s3:ListBucket"):
            for key, stamp in _keys(self):
                # A key that ends in a slash marks a folder, and a dot hides what is below it.
                if not key.endswith("/") and not {".", ".."} & {*key.split("/")}:
                    parts = (part or _EMPTY_PART for part in key.split("/"))
                    yield Address(self.bucket, PurePosixPath(*parts)), stamp

    @property
    def checked_key(self) -> str:
        """The key for a request. The libraries would take `a//b` for `a/b`, another object."""
        if _EMPTY_PART in self.parts:
            raise OutlierError(f"{self} has an empty part, and can't be read: give it another key")
        return "/".join(self.key.parts)


def _keys(folder: Address) -> Iterator[tuple[str, Stamp]]:
    connection, key = connect(folder.bucket), "/".join(folder.key.parts)
    if connection.client is None:
        pages = connection.store().list(key or None)
        return ((entry["path"], _stamp(entry)) for page in pages for entry in page)
    pages = connection.client.get_paginator("list_objects_v2").paginate(
        Bucket=folder.bucket.removeprefix("s3://"),
        Prefix=key and f"{key}/".replace(_EMPTY_PART, ""),
    )
    entries = (entry for page in pages for entry in page.get("Contents", ()))
    return ((e["Key"], _stamp({"size": e["Size"], "e_tag": e.get("ETag")})) for e in entries)


class _Reader(io.RawIOBase):
    """obstore's own reader is no Python file, which pyarrow needs, and its errors echo replies."""

    def __init__(self, address: Address) -> None:
        self._address, self._at = address, 0
        with requesting(address, "s3:GetObject"):
            self._size: int = connect(address.bucket).store().head(address.checked_key)["size"]

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + {os.SEEK_CUR: self._at, os.SEEK_END: self._size}.get(whence, 0)
        return self._at

    def read(self, size: int = -1) -> bytes:
        start, self._at = self._at, self._size if size < 0 else min(self._at + size, self._size)
        if start >= self._at:
            return b""
        return bytes(self._address.read_ranges([(start, self._at - start)])[0])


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
    # To a bucket these are parts of a name like any other, but the libraries would drop them.
    is_odd = match[3] and {"", ".", ".."} & {*match[3].removesuffix("/").split("/")}
    if is_odd or not re.fullmatch(r"[\w.-]+", match[2]):
        raise OutlierError(f"{text} is not an address such as {match[1]}://bucket/folder/name")
    return address


def stamp_of(file: Place) -> Stamp | None:
    """Take note of a file as it is now, or give None if it isn't there."""
    try:
        if isinstance(file, Path):
            status = file.stat()
            return Stamp(status.st_size, status.st_mtime_ns)
        with requesting(file, "s3:GetObject, and s3:ListBucket to learn that it isn't there"):
            store = connect(file.bucket).store()
            return _stamp(store.head(file.checked_key)) if file.name else None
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
