"""Numbered rows that are gathered in chunks and looked up by number."""

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import polars as pl

from polars_outliers.engine.verdicts import ROW
from polars_outliers.io.text.decoding import scratch_file

# Small, since a look-up decodes whole groups from every chunk that it overlaps.
_ROW_GROUP = 2**13


class _Chunk(NamedTuple):
    first: int
    last: int
    rows: pl.DataFrame | Path

    def scan(self) -> pl.LazyFrame:
        rows = self.rows
        return pl.scan_parquet(rows, glob=False) if isinstance(rows, Path) else rows.lazy()


def span_of(rows: pl.DataFrame, start: int, stop: int) -> pl.DataFrame:
    """Give those of some sorted rows that are numbered from `start` to before `stop`."""
    return rows[slice(*rows[ROW].to_numpy().searchsorted([start, stop]))]


class Spool:
    """Holds chunks in memory while they fit in `room` bytes, and the rest in `folder`."""

    def __init__(self, folder: Path, room: float) -> None:
        self._folder, self._room = folder, room
        self._chunks: list[_Chunk] = []
        self._empty = pl.DataFrame()

    def add(self, rows: pl.DataFrame) -> None:
        """Take rows that are sorted by `ROW`. Those of different chunks may interleave."""
        self._empty = pl.DataFrame(schema=rows.schema)
        if rows.is_empty():
            return
        self._room -= rows.estimated_size()
        path = scratch_file(self._folder) if self._room < 0 else None
        if path:
            rows.write_parquet(path, compression="lz4", row_group_size=_ROW_GROUP)
        self._chunks.append(_Chunk(rows[ROW][0], rows[ROW][-1], path or rows.rechunk()))

    def between(self, start: int, stop: int) -> pl.DataFrame:
        """Give the rows numbered from `start` to before `stop`, in order."""
        found = []
        for chunk in self._chunks:
            if chunk.last < start or chunk.first >= stop:
                continue
            if isinstance(rows := chunk.rows, Path):
                found.append(chunk.scan().filter(pl.col(ROW).is_between(start, stop - 1)).collect())
            else:
                found.append(span_of(rows, start, stop))
        if len(found) > 1:
            return pl.concat(found).sort(ROW, maintain_order=True)
        return found[0] if found else self._empty

    def scan(self, spans: Iterable[tuple[int, int]]) -> pl.LazyFrame:
        """Give all rows in order. Each of the `spans` of row numbers fits in memory."""
        chunks = self._chunks
        if any(one.last > other.first for one, other in pairwise(chunks)):
            ordered = Spool(self._folder, 0)
            for span in spans:
                ordered.add(self.between(*span))
            chunks = ordered._chunks
        return pl.concat([self._empty.lazy(), *(chunk.scan() for chunk in chunks)])
