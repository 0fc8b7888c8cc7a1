"""A job's rows: held whole, streamed in batches, or read by a cluster's workers.

Each way runs the same task on every row once.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import TypeVar

import polars as pl

from polars_outliers.base import batches
from polars_outliers.base.columns import col
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.unstable import collect_batches, is_row_separable
from polars_outliers.io.names import resolve
from polars_outliers.io.sheet import FILE, LINE
from polars_outliers.io.table import naming
from polars_outliers.io.text.rewrite import can_rewrite
from polars_outliers.job import budget
from polars_outliers.job.batch import KEPT, Batch, judged_name
from polars_outliers.job.opening import Job
from polars_outliers.job.request import Piece
from polars_outliers.job.shares import Shares, group_sizes
from polars_outliers.job.spool import Spool
from polars_outliers.job.warming import warming

T = TypeVar("T")
Step = Callable[[Batch], T]

# Judging a batch has a fixed cost of some milliseconds, and beyond the upper size gains nothing.
_FEWEST_ROWS, _MOST_ROWS = 2**14, 2**21


class Rows:
    """The rows of a job, with the columns of a `Batch`.

    Attributes
    ----------
    held
        The rows, if they fit in memory and no budget was given.
    memory
        The budget, if they are not held.
    is_whole
        Whether they also have all of the table's columns, as those are stored.
    """

    def __init__(self, job: Job) -> None:
        self._job, self._cluster = job, job.request.cluster
        self.held: pl.DataFrame | None = None
        self.memory = job.request.memory
        self.is_whole = bool(job.cleaning and job.cleaning.record)
        if self._cluster is not None:
            self.memory = self.memory or self._cluster.budget()
        elif self.memory is None:
            self._hold()

    def _hold(self) -> None:
        """Read all columns if that spares the writer a pass, and else those that are needed."""
        for is_whole in dict.fromkeys([self.is_whole or self.feed_the_writer, self.is_whole]):
            self.is_whole = is_whole
            if self.height * self._row_bytes() < budget.available():
                with warming(self._job, self.height):
                    self.held = self._marked(self._scan().collect(), 0).rows
                return
        self.memory = budget.automatic()

    @cached_property
    def feed_the_writer(self) -> bool:
        """Whether the output is written from values, in the types that all files share."""
        cleaning, parts = self._job.cleaning, self._job.table.parts
        if cleaning is None:
            return False
        if cleaning.format:
            return not can_rewrite(parts, cleaning.format)
        first = None, parts[0].sheet.names, parts[0].schema
        return all((part.sheet.text, part.sheet.names, part.schema) == first for part in parts)

    @cached_property
    def height(self) -> int:
        """The number of rows. It may cost a pass over text."""
        if self._cluster is not None:
            return sum(self._heights)
        return _height(self._job.table.stacked([]))

    def _scan(self, files: Sequence[int] | None = None) -> pl.LazyFrame:
        table, inputs = self._job.table, self._job.inputs
        judged = [col(theirs).alias(judged_name(ours)) for ours, theirs in inputs.items()]
        seen = table.stacked(list(inputs.values()), files=files)
        if not self.is_whole:
            rows = seen.select(*judged, pl.selectors.by_name(FILE, LINE, require_all=False))
        else:
            rows = table.stacked(files=files, stored=True, or_text=not self.feed_the_writer)
            if table.hides:
                rows = pl.concat([rows, seen.select(judged)], how="horizontal")
            else:
                rows = rows.with_columns(judged)
        return rows if len(table.parts) > 1 else rows.drop(FILE)

    def _row_bytes(self) -> int:
        names = None if self.is_whole else list(self._job.inputs.values())
        return budget.row_bytes(self._job.table.stacked(names, or_text=True))

    def judged_columns(self, files: Sequence[int] | None = None) -> pl.LazyFrame:
        """Give the columns that judging reads, by the task's names."""
        inputs = self._job.inputs
        if self.held is not None:
            return self.held.lazy().select(col(judged_name(name)).alias(name) for name in inputs)
        rows = self._job.table.stacked(list(inputs.values()), files=files)
        return rows.select(col(theirs).alias(ours) for ours, theirs in inputs.items())

    @cached_property
    def table(self) -> batches.Batches:
        """The `judged_columns`, in batches."""
        if self._cluster is None:
            return batches.Batches.of(self.judged_columns(), self.memory)
        return self.on_cluster(self.pieces(self.judged_columns))

    def on_cluster(self, pieces: Sequence[Piece]) -> batches.Batches:
        assert self._cluster is not None
        named = [batches.Piece(p.rows, p.first, partial(naming, p.path)) for p in pieces]
        return batches.Batches(named, self.memory, self._cluster)

    def spans(self, start: int, stop: int) -> list[tuple[int, int]]:
        """Cut a range of row numbers into batches."""
        if self.held is not None:
            return [(start, stop)]
        starts = range(start, max(stop, start + 1), min(self._room, _MOST_ROWS))
        return list(pairwise([*starts, stop]))

    def map(self, step: Step[T]) -> Iterator[T]:
        """Run a step on batches of consecutive rows. There is at least one."""
        if self.held is not None:
            return map(step, [Batch(self.held)])
        if self._cluster is not None:
            return self._cluster.map(partial(_on_piece, step), self._marked_pieces)
        return map(step, self._batches())

    def map_groups(self, step: Step[T]) -> Iterator[T]:
        """Run a step on batches of whole groups, in each of which the rows keep their order."""
        if self.held is not None:
            return self.map(step)
        keys = list(map(judged_name, self._job.task.by))
        if (cluster := self._cluster) is not None:
            sizes = cluster.map(partial(_piece_sizes, keys), self._marked_pieces)
            shares = Shares.plan(pl.concat(sizes), self._room)
            split, merged = partial(_split, shares), partial(_on_all, step)
            return cluster.shuffle(split, self._marked_pieces, shares.count, merged)
        shares = Shares.plan(group_sizes(self._scan(), keys), self._room)
        spools, height = [Spool(self._job.scratch, 0) for _ in range(shares.count)], 0
        for batch in self._batches():
            height += batch.rows.height
            for spool, rows in zip(spools, shares.split(batch), strict=True):
                spool.add(rows)
        return (step(Batch(spool.between(0, height))) for spool in spools)

    def pieces(self, scan: Callable[[Sequence[int]], pl.LazyFrame]) -> list[Piece]:
        """Cut a scan of each file into batches, for the workers."""
        pieces: list[Piece] = []
        for index, first in enumerate(accumulate(self._heights[:-1], initial=0)):
            path, rows = self._job.table.parts[index].sheet.path, scan([index])
            spans = self.spans(0, self._heights[index])
            pieces += (Piece(path, rows.slice(at, end - at), first + at) for at, end in spans)
        return pieces

    @cached_property
    def _marked_pieces(self) -> list[Piece]:
        pieces = self.pieces(self._scan)
        if (kept := self._kept) is None:
            return pieces
        stops = [*(piece.first for piece in pieces[1:]), self.height]
        return [
            replace(piece, rows=piece.rows.with_columns(kept[piece.first : stop]))
            for piece, stop in zip(pieces, stops, strict=True)
        ]

    @cached_property
    def _heights(self) -> list[int]:
        assert self._cluster is not None
        files = (Piece(part.sheet.path, part.rows, 0) for part in self._job.table.parts)
        return list(self._cluster.map(_piece_height, files))

    def _batches(self) -> Iterator[Batch]:
        first = 0
        for batch in collect_batches(self._scan(), min(self._room, _MOST_ROWS)):
            yield self._marked(batch, first)
            first += batch.height
        if not first:
            yield self._marked(self._scan().clear().collect(), 0)

    def _marked(self, rows: pl.DataFrame, first: int) -> Batch:
        kept = [] if self._kept is None else [self._kept.slice(first, rows.height)]
        return Batch(rows.hstack(kept), first)

    @cached_property
    def _kept(self) -> pl.Series | None:
        """A bit for each row. A condition that aggregates must see all files at once."""
        keep = self._job.cleaning.keep if self._job.cleaning else None
        if keep is None:
            return None
        table = self._job.table
        names = {name: resolve(name, table.schema) for name in keep.meta.root_names()}

        def scan(files: Sequence[int] | None = None) -> pl.LazyFrame:
            rows = table.stacked(list(set(names.values())), files=files)
            rows = rows.with_columns(col(own).alias(typed) for typed, own in names.items())
            if (dtypes := rows.select(keep).collect_schema().dtypes()) != [pl.Boolean]:
                raise OutlierError(f"keep must be true or false for each row, not {dtypes[0]}")
            return rows.with_columns(keep.fill_null(False).alias(KEPT)).select(KEPT)

        if self._cluster is not None and is_row_separable(keep):
            step = partial(_on_piece, lambda batch: batch.rows[KEPT])
            return pl.concat(self._cluster.map(step, self.pieces(scan)))
        return scan().collect().to_series()

    @cached_property
    def _room(self) -> int:
        """The rows that fit in the budget."""
        assert self.memory is not None
        return max(self.memory // self._row_bytes(), _FEWEST_ROWS)


def _height(rows: pl.LazyFrame) -> int:
    return int(rows.select(pl.len()).collect().item())


def _piece_height(piece: Piece) -> int:
    with naming(piece.path):
        return _height(piece.rows)


def _piece_sizes(keys: Sequence[str], piece: Piece) -> pl.DataFrame:
    with naming(piece.path):
        return group_sizes(piece.rows, keys)


def _on_piece(step: Step[T], piece: Piece) -> T:
    with naming(piece.path):
        rows = piece.rows.collect()
    return step(Batch(rows, piece.first))


def _split(shares: Shares, piece: Piece) -> list[list[pl.DataFrame]]:
    return [_on_piece(shares.split, piece)]


def _on_all(step: Step[T], _: int, shares: Iterable[pl.DataFrame]) -> T:
    return step(Batch(pl.concat(shares)))
