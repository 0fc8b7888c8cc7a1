"""A lazy result that judges the rows when it is collected, and so can choose its backend.

It is a source of its own, which runs the user's query inside. So it knows which of its columns are
wanted, and holds only those that are judged. There are three ways to read the query:

- A model judges batch after batch, in one reading.
- A verb holds the rows, in one reading, unless the columns that it doesn't judge are large.
- If they are, it reads the judged columns first, and then streams them all.
"""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from polars_outliers.base import unstable
from polars_outliers.base.batches import checksum
from polars_outliers.base.columns import col, frame_of
from polars_outliers.base.errors import MovedWarning, OutlierError
from polars_outliers.base.streams import Pushdown, scan_batches
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.judging import BackendName, fit, judge, judge_nothing
from polars_outliers.engine.parameters import Basis, Parameters, task_of
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import Column
from polars_outliers.engine.views import notices
from polars_outliers.kernels.sources import pool

_Types = tuple[tuple[str, pl.DataType], ...]

# A batch of a stream has this many bytes for each thread, up to so many threads. That hides
# Python's cost for each batch, and larger ones were no faster.
_BATCH_BYTES, _MOST_THREADS = 4 << 20, 8
# Columns that aren't judged are held up to this size, which spares a source a second reading.
_MAX_HELD_BYTES = 200 << 20
# An open stream holds one of the 512 threads that Polars also needs to read files.
_STREAMS = threading.Semaphore(256)


class RowView(NamedTuple):
    """A view that has a value for each row: new columns or, if it `filters`, whether a row stays.

    `sources` names the judged column behind each new one, so that unused ones cost nothing.
    """

    function: Callable[..., Mapping[str, Column]]
    options: tuple[object, ...]
    sources: Mapping[str, str]
    warns: Collection[type[Warning]]
    filters: bool = False

    def of(self, verdicts: EagerVerdicts) -> pl.DataFrame:
        return verdicts.select(self.function(verdicts, *self.options))

    def applied(self, rows: pl.DataFrame, result: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(result.to_series()) if self.filters else frame_of([*rows, *result])


class Deferred:
    """A lazy frame and what judges it. `whole` says that a view needs all of a group at once."""

    def __init__(
        self, frame: pl.LazyFrame, basis: Basis, backend: BackendName, whole: bool
    ) -> None:
        self._frame, self._basis, self._backend = frame, basis, backend
        self._task = task_of(basis)
        self._schema = frame.collect_schema()
        self._whole = whole or self._task.needs_neighbours
        self._streams = isinstance(basis, Parameters) and not self._whole

    def table(
        self,
        view: Callable[..., pl.DataFrame],
        *options: object,
        also: Iterable[str] = (),
        warns: Collection[type[Warning]] = (),
    ) -> pl.LazyFrame:
        """Give the table that a view makes of the verdicts on all batches."""
        types = self._types(also)

        def read(_: Pushdown) -> Iterator[pl.DataFrame]:
            frame = self._frame.select(col(name) for name, _ in types)
            batches = _stream(frame) if self._streams else [frame.collect()]
            verdicts = (judge(batch, self._basis, self._backend) for batch in batches)
            yield view(notices.warned(verdicts, warns), *options)

        return scan_batches(read, _table_types(self._task, types, view, options))

    def rows(self, view: RowView, also: Sequence[str]) -> pl.LazyFrame:
        """Give the frame with a view applied, which reads the judged columns and some `also`."""
        types = self._types(also)
        made = {} if view.filters else _column_types(self._task, types, view.function, view.options)
        # A model judges each row by itself, so a filter may come first.
        unchanged = {name for name in self._schema if self._streams and name not in made}
        schema = pl.Schema({**self._schema, **made})
        return scan_batches(lambda wanted: self._read(view, also, wanted), schema, unchanged)

    def _read(self, view: RowView, also: Sequence[str], wanted: Pushdown) -> Iterator[pl.DataFrame]:
        frame = self._frame.filter(wanted.conditions) if wanted.conditions else self._frame
        if wanted.limit is not None and self._streams and not view.filters:
            frame = frame.head(wanted.limit)
        used = {view.sources[name] for name in wanted.names if name in view.sources}
        if view.sources and not used:
            yield from _stream(frame.select(map(col, wanted.names)))
            return
        basis, task = self._narrowed(used or set(self._task.columns))
        if any(name in task.reads for test in wanted.conditions for name in test.meta.root_names()):
            # Rows that were picked by their values say nothing of where the batch lies.
            view = view._replace(warns=[kind for kind in view.warns if kind is not MovedWarning])
        judged = list(dict.fromkeys([*task.reads, *also]))
        frame = frame.select(map(col, (n for n in self._schema if n in {*wanted.names, *judged})))
        if self._streams:
            yield from self._each_judged(_stream(frame), basis, view)
        elif (held := self._held(frame, judged)) is not None:
            yield from self._each_judged([held], basis, view)
        elif self._whole:
            yield from self._by_position(frame, judged, basis, view)
        else:
            yield from self._by_model(frame, task, view)

    def _held(self, frame: pl.LazyFrame, judged: Collection[str]) -> pl.DataFrame | None:
        """Give all the rows, or None once the columns that aren't judged prove too large."""
        others = [name for name in frame.collect_schema() if name not in judged]
        if not others or unstable.is_in_memory(self._frame):
            return frame.collect()
        parts, size = [], 0.0
        for batch in _stream(frame):
            parts.append(batch)
            if (size := size + batch[others].estimated_size()) > _MAX_HELD_BYTES:
                return None
        return pl.concat(parts)

    def _each_judged(
        self, batches: Iterable[pl.DataFrame], basis: Basis, view: RowView
    ) -> Iterator[pl.DataFrame]:
        verdicts = (judge(batch, basis, self._backend) for batch in batches)
        for each in notices.warned(verdicts, view.warns):
            yield view.applied(each.frame, view.of(each))

    def _by_model(self, frame: pl.LazyFrame, task: Task, view: RowView) -> Iterator[pl.DataFrame]:
        """Fit the judged columns, and stream the rows through that model, in any order."""
        judged = frame.select(map(col, task.reads)).collect()
        model, fitted = fit(judged, task, self._backend), checksum(judged.lazy())
        del judged

        def checked() -> Iterator[pl.DataFrame]:
            seen = 0
            for batch in _stream(frame):
                seen += checksum(batch[list(task.reads)].lazy())
                yield batch
            if seen % 2**64 != fitted:
                raise _read_twice("other rows")

        yield from self._each_judged(checked(), model, view)

    def _by_position(
        self, frame: pl.LazyFrame, names: list[str], basis: Basis, view: RowView
    ) -> Iterator[pl.DataFrame]:
        """Judge whole groups from the judged columns, and lay the results beside the rows."""
        judged = frame.select(map(col, names)).collect()
        verdicts = judge(judged, basis, self._backend)
        notices.warn_about(verdicts, view.warns)
        result, start = view.of(verdicts), 0
        del verdicts
        for batch in _stream(frame):
            if not batch[names].equals(judged.slice(start, batch.height)):
                raise _read_twice("other rows, or another order,")
            yield view.applied(batch, result.slice(start, batch.height))
            start += batch.height
        if start != judged.height:
            raise _read_twice("fewer rows")

    def _narrowed(self, used: set[str]) -> tuple[Basis, Task]:
        columns = [name for name in self._task.columns if name in used]
        if len(columns) == len(self._task.columns):
            return self._basis, self._task
        if isinstance(self._basis, Parameters):
            return (model := self._basis.only(columns)), model.task
        return (task := self._basis.narrowed(columns)), task

    def _types(self, also: Iterable[str]) -> _Types:
        return tuple({name: self._schema[name] for name in (*self._task.reads, *also)}.items())


def _stream(frame: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """Give a query's rows in at least one batch."""
    parts, size = list[pl.DataFrame](), 0.0
    with _STREAMS:
        for part in unstable.collect_batches(frame):
            if size >= _BATCH_BYTES * min(pool.size(), _MOST_THREADS):
                yield pl.concat(parts)
                parts, size = [], 0.0
            parts.append(part)
            size += part.estimated_size()
    yield pl.concat(parts) if parts else pl.DataFrame(schema=frame.collect_schema())


def _read_twice(difference: str) -> OutlierError:
    return OutlierError(
        f"this lazy frame is too large to hold, so it was read twice, but it gave {difference} "
        "the second time: collect it first, or sink it to a file and scan that"
    )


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
