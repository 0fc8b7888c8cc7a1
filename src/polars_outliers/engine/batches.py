"""Fitting and judging a table wherever it is: held, streamed within a budget, or on a cluster."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from polars_outliers.base.batches import Batch, Batches
from polars_outliers.base.columns import col
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.judging import BackendName, fit, judge
from polars_outliers.engine.parameters import Parameters
from polars_outliers.engine.task import Task

T = TypeVar("T")


def fit_batches(table: Batches, task: Task, backend: BackendName = "auto") -> Parameters:
    """Learn parameters: in memory, or in passes if the table has a budget."""
    if table.max_bytes is None:
        return fit(table.frame if table.held is None else table.held, task, backend)
    from polars_outliers.engine.kernel.bounded import fit_in_passes

    return fit_in_passes(table, task)


def judge_batches(
    table: Batches,
    parameters: Parameters,
    view: Callable[[EagerVerdicts], T],
    backend: BackendName = "auto",
) -> Iterator[T]:
    """Give a view of the verdicts on each batch. Windows get batches of whole groups."""
    task, step = parameters.task, partial(_view_batch, parameters, view, backend)
    table = table.pipe(lambda rows: rows.select(map(col, task.reads)))
    return table.map_groups(step, task.by) if task.needs_neighbours else table.map(step)


def _view_batch(
    parameters: Parameters, view: Callable[[EagerVerdicts], T], backend: BackendName, batch: Batch
) -> T:
    return view(judge(batch.rows, parameters, backend))
