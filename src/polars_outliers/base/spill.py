"""Keeping on disk what memory has no room for."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Generic, TypeVar

import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.base.streams import scan_batches

T = TypeVar("T")


class Spill(Generic[T]):
    """A list whose items lie on disk, but for the first `max_bytes` of them. Threads may share it.

    Its file has no name, so the system frees it even if this process is killed.
    """

    def __init__(self, max_bytes: float = 0) -> None:
        self._free_bytes = max_bytes
        self._held: list[T] = []
        self._starts: list[int] = []
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def append(self, item: T, size_bytes: float = 1) -> None:
        """Add an item that takes `size_bytes` in memory."""
        with self._lock:
            self._free_bytes -= size_bytes
            if self._free_bytes >= 0:
                self._held.append(item)
                return
            try:
                if self._file is None:
                    self._file = tempfile.TemporaryFile()  # noqa: SIM115
                    weakref.finalize(self, _discard, self._file)
                self._starts.append(self._file.seek(0, 2))
                pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()
            except OSError as error:
                raise OutlierError(
                    f"can't write to {tempfile.gettempdir()}: {error.strerror}. Make room "
                    "there, or name another folder in TMPDIR"
                ) from None

    def __len__(self) -> int:
        return len(self._held) + len(self._starts)

    def __getitem__(self, index: int) -> T:
        if index < len(self._held):
            return self._held[index]
        assert self._file is not None
        with self._lock:
            self._file.seek(self._starts[index - len(self._held)])
            item: T = pickle.load(self._file)
        return item

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(len(self)))

    def scan(self: "Spill[pl.DataFrame]") -> pl.LazyFrame:
        """Give one or more frames of one schema as a query, which keeps them alive."""
        if not self._starts:
            return pl.concat(self._held).lazy()
        return scan_batches(lambda _: iter(self), self[0].schema)


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # What a full disk refused is still in the buffer.
        file.close()
