"""What cleaning does to a table, by row number. Every writer applies these, and none judges."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from polars_outliers.base.columns import frame_of
from polars_outliers.engine.verdicts import ROW
from polars_outliers.job.spool import Spool, span_of

VALUE = "value"


@dataclass(frozen=True)
class Changes:
    """The rows to drop, and each column's new values, of its own type.

    Each table is sorted by `ROW`, and has the `LINE` of rows that came from text.
    """

    dropped: pl.DataFrame
    values: Mapping[str, pl.DataFrame]

    def apply(self, rows: pl.DataFrame, first: int) -> pl.DataFrame:
        """Clean consecutive rows, the first of which has this number."""
        changed = (
            rows[name].scatter(new[ROW] - first, new[VALUE])
            for name, new in self.values.items()
            if new.height
        )
        cleaned = frame_of([*rows, *changed])
        if self.dropped.is_empty():
            return cleaned
        stays = pl.Series([True]).new_from_index(0, rows.height)
        return cleaned.filter(stays.scatter(self.dropped[ROW] - first, False))

    def between(self, start: int, stop: int) -> "Changes":
        """Give the changes to the rows numbered from `start` to before `stop`."""
        values = {name: span_of(new, start, stop) for name, new in self.values.items()}
        return Changes(span_of(self.dropped, start, stop), values)


class Ledger:
    """All of a job's changes, and their record. What exceeds a share of `memory` goes to disk."""

    def __init__(self, columns: Collection[str], folder: Path, memory: int | None) -> None:
        room = memory / 8 / (len(columns) + 2) if memory else math.inf
        self._dropped, self.record = Spool(folder, room), Spool(folder, room)
        self._values = {name: Spool(folder, room) for name in columns}

    def add(self, changes: Changes, record: pl.DataFrame | None) -> None:
        """Take what was decided for one batch."""
        self._dropped.add(changes.dropped)
        for name, new in changes.values.items():
            self._values[name].add(new)
        if record is not None:
            self.record.add(record)

    def between(self, start: int, stop: int) -> Changes:
        """Give the changes to the rows numbered from `start` to before `stop`."""
        values = {name: spool.between(start, stop) for name, spool in self._values.items()}
        return Changes(self._dropped.between(start, stop), values)
