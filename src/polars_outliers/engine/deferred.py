"""A lazy result that judges the rows when it is collected, and so can choose its engine.

It is a source of its own, which runs the user's query inside. So it knows which of its columns are
wanted, and takes rows in batches that are large enough to hide Python's cost for each.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache

import polars as pl

from polars_outliers.base import unstable
from polars_outliers.base.columns import col, frame_of
from polars_outliers.base.streams import Request, scan_batches
from polars_outliers.engine.judged import Judged
from polars_outliers.engine.judging import judge_nothing
from polars_outliers.engine.parameters import Parameters
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import Column
from polars_outliers.kernels.sources import pool

Judge = Callable[[pl.DataFrame, Task | Parameters], Judged]
_Types = tuple[tuple[str, pl.DataType], ...]

# A batch of a stream has this many bytes for each thread, up to so many threads.
_BATCH_BYTES, _MOST_THREADS = 4 << 20, 8
# An open stream holds one of the 512 threads that Polars also needs to read files.
_STREAMS = threading.Semaphore(256)


class Deferred:
    """A lazy frame, read once. A model streams it, unless its groups must be held `whole`."""

    def __init__(
        self, frame: pl.LazyFrame, by: Task | Parameters, judge: Judge, whole: bool
    ) -> None:
        self._frame, self._by, self._judge = frame, by, judge
        self._task = by.task if isinstance(by, Parameters) else by
        self._schema = frame.collect_schema()
        self._streams = isinstance(by, Parameters) and not (whole or self._task.needs_neighbours)

    def table(
        self, view: Callable[..., pl.DataFrame], *options: object, also: Iterable[str] = ()
    ) -> pl.LazyFrame:
        """Give the table that a view makes of the verdicts on all batches."""
        types = self._types(also)

        def read(request: Request) -> Iterator[pl.DataFrame]:
            batches = self._batches(self._frame.select(col(name) for name, _ in types))
            yield view((self._judge(batch, self._by) for batch in batches), *options)

        return scan_batches(read, _table_types(self._task, types, view, options))

    def rows(
        self,
        view: Callable[..., Mapping[str, Column]],
        *options: object,
        also: Iterable[str] = (),
        owners: Mapping[str, str] | None = None,
        filters: bool = False,
    ) -> pl.LazyFrame:
        """Give the frame with a view's columns in it, or if that `filters`, the rows that it keeps.

        `owners` names the judged column behind each of the view's, which spares those not in use.
        """
        made = {} if filters else _column_types(self._task, self._types(also), view, options)

        def read(request: Request) -> Iterator[pl.DataFrame]:
            frame = self._frame.filter(request.conditions) if request.conditions else self._frame
            if request.limit is not None and self._streams and not filters:
                frame = frame.head(request.limit)
            used = (
                {owners[n] for n in request.names if n in owners}
                if owners
                else set(self._task.columns)
            )
            if not used:
                yield from self._batches(frame.select(map(col, request.names)))
                return
            by, task = self._narrowed(used)
            needed = {*request.names, *task.reads, *also}
            for batch in self._batches(frame.select(col(n) for n in self._schema if n in needed)):
                verdicts = self._judge(batch, by)
                patch = verdicts.select(view(verdicts, *options))
                yield batch.filter(patch.to_series()) if filters else frame_of([*batch, *patch])

        # A model judges each row by itself, so a filter may come first.
        unchanged = {name for name in self._schema if self._streams and name not in made}
        return scan_batches(read, pl.Schema({**self._schema, **made}), unchanged)

    def _narrowed(self, used: set[str]) -> tuple[Task | Parameters, Task]:
        columns = [name for name in self._task.columns if name in used]
        if len(columns) == len(self._task.columns):
            return self._by, self._task
        if isinstance(self._by, Parameters):
            return (model := self._by.only(columns)), model.task
        return (task := self._by.narrowed(columns)), task

    def _batches(self, frame: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        """Give at least one batch."""
        if not self._streams:
            yield frame.collect()
            return
        parts, size = list[pl.DataFrame](), 0.0
        with _STREAMS:
            for part in unstable.collect_batches(frame):
                if size >= _BATCH_BYTES * min(pool.size(), _MOST_THREADS):
                    yield pl.concat(parts)
                    parts, size = [], 0.0
                parts.append(part)
                size += part.estimated_size()
        yield pl.concat(parts) if parts else pl.DataFrame(schema=frame.collect_schema())

    def _types(self, also: Iterable[str]) -> _Types:
        return tuple({name: self._schema[name] for name in (*self._task.reads, *also)}.items())


@lru_cache(maxsize=16)
def _table_types(
    task: Task, types: _Types, view: Callable[..., pl.DataFrame], options: tuple[object, ...]
) -> pl.Schema:
    return view([judge_nothing(dict(types), task)], *options).schema


@lru_cache(maxsize=16)
def _column_types(
    task: Task,
    types: _Types,
    view: Callable[..., Mapping[str, Column]],
    options: tuple[object, ...],
) -> Mapping[str, pl.DataType]:
    verdicts = judge_nothing(dict(types), task)
    return verdicts.select(view(verdicts, *options)).schema
