"""What cleaning does to a table, by row number. Writing applies these edits, and never judges."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import partial, reduce

import polars as pl

from polars_outliers.base.spill import Spill
from polars_outliers.base.streams import scan_batches
from polars_outliers.engine.verdicts import ROW
from polars_outliers.io.segments import VALUE, AllEdits, Edits

# Small, since a look-up on disk reads whole chunks: one or two for each batch that has its rows.
_CHUNK_ROWS = 2**13
# The fraction of a job's budget that edits and their record may take before they go to disk.
_HELD_FRACTION = 1 / 8


class NumberedRows:
    """Frames that are sorted by `ROW`, to be looked up by that. Their numbers may interleave."""

    def __init__(self, spill: Spill[pl.DataFrame], chunk_rows: int) -> None:
        self._spill, self._chunk_rows = spill, chunk_rows
        self._chunks: list[tuple[int, int, int]] = []  # First and last row, and place in the spill.
        self._empty = pl.DataFrame(schema={ROW: pl.Int64})

    def add(self, rows: pl.DataFrame) -> None:
        """Take the rows of one batch."""
        self._empty = rows.clear()
        for chunk in rows.rechunk().iter_slices(self._chunk_rows):
            self._chunks.append((chunk[ROW][0], chunk[ROW][-1], len(self._spill)))
            self._spill.append(chunk, chunk.estimated_size())

    def chunks(self, start: int, stop: int) -> Iterator[pl.DataFrame]:
        """Give the rows numbered from `start` to before `stop`, in no order."""
        for first, last, index in self._chunks:
            if first < stop and last >= start:
                chunk = self._spill[index]
                low, high = chunk[ROW].to_numpy().searchsorted([start, stop]).tolist()
                if high > low:
                    yield chunk.slice(low, high - low)

    def between(self, start: int, stop: int) -> pl.DataFrame:
        """Give those rows in order."""
        if len(found := list(self.chunks(start, stop))) <= 1:
            return found[0] if found else self._empty
        rows = reduce(pl.DataFrame.vstack, found).rechunk()
        return rows if rows[ROW].is_sorted() else rows.sort(ROW, maintain_order=True)

    def any(self, start: int, stop: int) -> bool:
        """Tell whether there are any such rows."""
        return next(self.chunks(start, stop), None) is not None

    def scan(self, start: int, stop: int) -> pl.LazyFrame:
        """Stream them, in no order."""
        return scan_batches(lambda _: self.chunks(start, stop), self._empty.schema)


class EditLog:
    """All of a job's edits, and the `record` of them. Under a budget, most lie on disk."""

    def __init__(self, max_bytes: int | None) -> None:
        spill = Spill[pl.DataFrame](math.inf if max_bytes is None else max_bytes * _HELD_FRACTION)
        numbered = partial(NumberedRows, spill, _CHUNK_ROWS if max_bytes else sys.maxsize)
        self._dropped, self.record = numbered(), numbered()
        self._values: dict[str, NumberedRows] = defaultdict(numbered)

    def add(self, edits: Edits) -> None:
        """Take the edits of one batch, numbered through the whole table."""
        self._dropped.add(edits.dropped.to_frame(ROW))
        for name, new in edits.values.items():
            self._values[name].add(new)

    def between(self, start: int, stop: int) -> Edits:
        """Give the edits of the rows from `start` to before `stop`, numbered from 0 again."""
        found = {name: new.between(start, stop) for name, new in self._values.items()}
        values = {
            name: (new[ROW] - start).to_frame().hstack([new[VALUE]])
            for name, new in found.items()
            if new.height
        }
        dropped = self._dropped.between(start, stop)[ROW]
        return Edits(dropped - start if len(dropped) else dropped, values)

    def summary(self, start: int, stop: int) -> AllEdits:
        """Say what the edits of those rows come to."""
        new_values = {
            name: partial(new.scan, start, stop)
            for name, new in self._values.items()
            if new.any(start, stop)
        }
        return AllEdits(self._dropped.any(start, stop), new_values)
