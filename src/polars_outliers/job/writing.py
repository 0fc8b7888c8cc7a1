"""Writing the cleaned table and the record, by applying a ledger's changes."""

import dataclasses
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path

import polars as pl

from polars_outliers.base.columns import col
from polars_outliers.engine.verdicts import ROW
from polars_outliers.engine.views.naming import free_names
from polars_outliers.io.buckets import Place
from polars_outliers.io.sheet import LINE
from polars_outliers.io.table import Part, naming
from polars_outliers.io.text.rewrite import Edits, can_rewrite, rewrite
from polars_outliers.io.write import output_format, write_table
from polars_outliers.job.changes import Changes, Ledger
from polars_outliers.job.opening import Job
from polars_outliers.job.request import WRITING
from polars_outliers.job.rows import Rows

# Gives the changes to the rows numbered from a start to before a stop.
Lookup = Callable[[int, int], Changes]


class Writer:
    """Writes a job's outputs. `heights` has the number of rows in each file."""

    def __init__(self, job: Job, rows: Rows, ledger: Ledger, heights: Sequence[int]) -> None:
        self._job, self._rows, self._ledger = job, rows, ledger
        self._parts = job.table.parts
        self._starts = list(accumulate(heights, initial=0))
        self._held = rows.held if rows.is_whole and rows.feed_the_writer else None

    def write_merged(self, draft: Place, named: Place, format: str) -> None:
        """Write all rows as one file."""
        if can_rewrite(self._parts, format):
            assert isinstance(draft, Path)
            rewrite(self._parts, [self._edits(i) for i in range(len(self._parts))], draft, named)
            return
        table = self._job.table
        stored = table.stacked(stored=True) if self._held is None else self._held.lazy()
        rows = self._cleaned(stored.select(map(col, table.schema)))
        write_table(rows, draft, format, named, like=self._parts)

    def write_each(self, drafts: Mapping[Place, Place]) -> None:
        """Write each file in its own format. Its partition stays in the folder's name."""
        request, targets = self._job.request, list(drafts.items())
        if request.cluster is not None:
            # A worker gets its own file's changes alone.
            orders = (
                partial(
                    _write_scanned, part, self._ledger.between(start, stop).between, start, *target
                )
                for part, (start, stop), target in zip(
                    self._parts, pairwise(self._starts), targets, strict=True
                )
            )
            list(request.cluster.map(operator.call, orders))
            return
        write = self._write_one if self._held is None else self._slice_writer()
        # Several at once, since small files mostly wait for the disk. A budget covers only one.
        threads = 1 if self._rows.held is None else 2 * pl.thread_pool_size()
        with ThreadPoolExecutor(threads) as pool:
            try:
                done = pool.map(write, range(len(targets)), drafts, drafts.values())
                for count, _ in enumerate(done, 1):
                    request.progress("Writing", WRITING + (1 - WRITING) * count / len(targets))
            finally:
                pool.shutdown(cancel_futures=True)

    def write_record(self, draft: Place, named: Place) -> None:
        """Write a row for each value that was altered, or that its row was dropped for."""
        record = self._ledger.record.scan(self._rows.spans(0, self._starts[-1])).drop(ROW)
        file = free_names(["file"], self._job.table.schema)["file"]
        # A name on disk may hold bytes that are no text.
        paths = (str(part.sheet.path).encode(errors="backslashreplace") for part in self._parts)
        names = pl.Series([path.decode() for path in paths])
        record = record.with_columns(pl.col(file).replace_strict(range(len(names)), names))
        write_table(record, draft, output_format(named), named, formula_safe=True)

    def _write_one(self, index: int, named: Place, draft: Place) -> None:
        part = self._parts[index]
        if part.sheet.text is None:
            _write_scanned(part, self._ledger.between, self._starts[index], named, draft)
        else:
            assert isinstance(draft, Path)
            rewrite([dataclasses.replace(part, partition={})], [self._edits(index)], draft, named)

    def _slice_writer(self) -> Callable[[int, Place, Place], None]:
        """Clean the rows in memory at once, since a query for each small file would cost more."""
        assert self._held is not None
        cleaned = self._cleaned(
            self._held.lazy().select(map(col, self._parts[0].sheet.names))
        ).collect()
        dropped, starts = self._ledger.between(0, self._starts[-1]).dropped, pl.Series(self._starts)
        starts = starts - dropped[ROW].search_sorted(starts)

        def write(index: int, named: Place, draft: Place) -> None:
            part, rows = self._parts[index], cleaned[starts[index] : starts[index + 1]]
            write_table(rows.lazy(), draft, part.sheet.format, named, like=[part])

        return write

    def _cleaned(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return _cleaned(rows, 0, self._ledger.between)

    def _edits(self, index: int) -> Iterator[Edits]:
        for start, stop in self._rows.spans(*self._starts[index : index + 2]):
            changes = self._ledger.between(start, stop)
            values = {name: new.drop(ROW) for name, new in changes.values.items()}
            yield Edits(changes.dropped[LINE], values)


def _write_scanned(part: Part, changes: Lookup, first: int, named: Place, draft: Place) -> None:
    with naming(part.sheet.path):
        rows = _cleaned(part.stored, first, changes).select(map(col, part.sheet.names))
        write_table(rows, draft, part.sheet.format, named, like=[part])


def _cleaned(rows: pl.LazyFrame, first: int, changes: Lookup) -> pl.LazyFrame:
    """Apply changes to a scan as it streams. Its first row has this number."""
    numbered = rows.with_row_index(ROW)
    return numbered.map_batches(partial(_clean_batch, first, changes), streamable=True).drop(ROW)


def _clean_batch(first: int, changes: Lookup, batch: pl.DataFrame) -> pl.DataFrame:
    start = first + (batch[ROW][0] if batch.height else 0)
    return changes(start, start + batch.height).apply(batch, start)
