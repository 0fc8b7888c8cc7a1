"""What a format gives so that its files can be cleaned without decoding them whole.

A file is *scanned* through its `RawTable.cells`, a query that reads only the columns that are
selected from it. It is *patched* a segment at a time: a row group, or a block of lines. Rows are
numbered as that scan gives them, so titles, blank lines and footnotes have no number.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import BinaryIO, NamedTuple, Protocol, TypeVar

import polars as pl

from polars_outliers.engine.verdicts import ROW

VALUE = "value"


class Edits(NamedTuple):
    """Sparse changes to some consecutive rows, which are numbered from 0, as Int64.

    Attributes
    ----------
    dropped
        The rows to leave out, rising.
    values
        For each column that changes here, `ROW`, rising, and the new `VALUE`, which may be null.
        It has the type that the column was judged in, which need not be this file's own.
    """

    dropped: pl.Series
    values: Mapping[str, pl.DataFrame]

    def apply(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Edit decoded rows. Columns that they lack are passed over."""
        changed = [
            rows[name].scatter(new[ROW], new[VALUE])
            for name, new in self.values.items()
            if name in rows
        ]
        rows = rows.with_columns(changed) if changed else rows
        if self.dropped.is_empty():
            return rows
        stays = pl.Series([True]).new_from_index(0, rows.height)
        return rows.filter(stays.scatter(self.dropped, False))


class AllEdits(NamedTuple):
    """What an output's edits come to, for choosing its schema before any segment is patched."""

    drops_rows: bool
    # For each column that changes, what scans every new `VALUE`. Most outputs never ask.
    new_values: Mapping[str, Callable[[], pl.LazyFrame]]


class Segment(Protocol):
    """Consecutive rows of one file that can be patched by themselves."""

    @property
    def rows(self) -> int:
        """How many rows it has. It may have none, as a block of titles does."""


S = TypeVar("S", bound=Segment)
P = TypeVar("P")


class Patcher(Protocol[S, P]):
    """Writes one output from the files that it was made for, copying whatever no edit touches.

    A format's `patcher(parts, named, format, edits: AllEdits)` makes one, or gives None if these
    files can become the output `named` only by way of their values.
    """

    def segments(self, file: int) -> Iterable[S]:
        """Cut one of the files into segments, in order. Only a few are asked for ahead."""

    def patch(self, segment: S, edits: Edits) -> P:
        """Do the heavy work for a segment. Several threads call this at once."""

    def write(self, patches: Iterator[P], out: BinaryIO) -> None:
        """Write the whole output, given a patch for each segment of each file, in order."""
