"""A step in a lazy plan that judges the rows when they arrive, and so can choose its engine."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial

import polars as pl

from polars_outliers.base.columns import PREFIX, col, frame_of
from polars_outliers.engines.judged import Judged
from polars_outliers.engines.judging import judge_nothing
from polars_outliers.engines.parameters import Parameters
from polars_outliers.engines.task import Task
from polars_outliers.engines.verdicts import Column

_RESULT = f"{PREFIX}result"
Judge = Callable[[pl.DataFrame, Task | Parameters], Judged]


class Deferred:
    """A lazy frame, read once. A model `streams` it, unless its groups must be held `whole`."""

    def __init__(
        self, frame: pl.LazyFrame, by: Task | Parameters, judge: Judge, whole: bool
    ) -> None:
        self._frame, self._by, self._judge = frame, by, judge
        self._task = by.task if isinstance(by, Parameters) else by
        self.streams = isinstance(by, Parameters) and not (whole or self._task.needs_neighbours)

    def table(
        self, view: Callable[..., pl.LazyFrame], *options: object, also: Iterable[str] = ()
    ) -> pl.LazyFrame:
        """Give a view that is a table: of each batch in a stream, or else of all rows."""
        types = self._types(also)
        schema = _result_types(self._task, types, _table, view, options)
        step = partial(_run, self._judge, self._by, _table, view, options)
        rows = self._frame.select(col(name) for name, _ in types)
        return rows.map_batches(step, schema=schema, streamable=self.streams)

    def beside(
        self, view: Callable[..., Mapping[str, Column]], *options: object, also: Iterable[str] = ()
    ) -> tuple[pl.LazyFrame, dict[str, pl.Expr]]:
        """Give the frame with a view that has a value for each row, and the way to its columns."""
        types = self._types(also)
        schema = _result_types(self._task, types, _columns, view, options)
        step = partial(_run, self._judge, self._by, _columns, view, options)
        names = [name for name, _ in types]
        result = pl.map_batches(
            list(map(col, names)),
            partial(_on_columns, step, names),
            pl.Struct({str(i): dtype for i, dtype in enumerate(schema.values())}),
            is_elementwise=self.streams,
        )
        rows = self._frame.with_columns(result.alias(_RESULT)).unnest(_RESULT, separator=" ")
        return rows, {name: pl.col(f"{_RESULT} {i}") for i, name in enumerate(schema)}

    def _types(self, also: Iterable[str]) -> tuple[tuple[str, pl.DataType], ...]:
        schema = self._frame.collect_schema()
        return tuple({name: schema[name] for name in (*self._task.reads, *also)}.items())


Take = Callable[..., pl.DataFrame]


def _table(verdicts: Judged, view: Callable[..., pl.LazyFrame], *options: object) -> pl.DataFrame:
    return view(verdicts, *options).collect(engine="in-memory")


def _columns(
    verdicts: Judged, view: Callable[..., Mapping[str, Column]], *options: object
) -> pl.DataFrame:
    return verdicts.select(view(verdicts, *options))


def _run(
    judge: Judge,
    by: Task | Parameters,
    take: Take,
    view: object,
    options: tuple[object, ...],
    frame: pl.DataFrame,
) -> pl.DataFrame:
    return take(judge(frame, by), view, *options)


def _on_columns(step: Take, names: list[str], columns: Sequence[pl.Series]) -> pl.Series:
    # Polars hands over a constant column as one value.
    height = max(map(len, columns)) if all(map(len, columns)) else 0
    full = (each if len(each) == height else each.new_from_index(0, height) for each in columns)
    result = step(frame_of(map(pl.Series.alias, full, names)))
    result.columns = list(map(str, range(result.width)))
    return result.to_struct()


@lru_cache(maxsize=16)
def _result_types(
    task: Task,
    types: tuple[tuple[str, pl.DataType], ...],
    take: Take,
    view: object,
    options: tuple[object, ...],
) -> pl.Schema:
    return take(judge_nothing(dict(types), task), view, *options).schema
