"""Fitting and judging, on whichever engine suits."""

from collections.abc import Mapping
from functools import partial
from types import MappingProxyType

import polars as pl

from polars_outliers.base.columns import col
from polars_outliers.base.names import Schema
from polars_outliers.base.statistics import answer_types
from polars_outliers.engine.choice import Backend, Work, needs_kernels, uses_kernels
from polars_outliers.engine.judged import Judged
from polars_outliers.engine.parameters import Measured, Parameters, learn
from polars_outliers.engine.polars.rows import PolarsRows, measure
from polars_outliers.engine.rows import Rows
from polars_outliers.engine.task import Task

_NO_GRAINS: Mapping[str, int] = MappingProxyType({})


def fit(frame: pl.DataFrame | pl.LazyFrame, task: Task, backend: Backend = "auto") -> Parameters:
    """Learn parameters for any frame."""
    work = Work(learning=True, judging=False)
    if isinstance(frame, pl.LazyFrame):
        if backend == "polars" and not (task.fallback or needs_kernels(task, work)):
            return learn(task, partial(measure, frame, task), for_others=True)
        frame = frame.select(map(col, task.reads)).collect()
    return learn(task, _rows(frame, task, backend, work).measure, for_others=True)


def judge(
    frame: pl.DataFrame,
    by: Task | Parameters,
    backend: Backend = "auto",
    grains: Mapping[str, int] = _NO_GRAINS,
) -> Judged:
    """Judge rows by a model's parameters, or by what a task learns from these very rows."""
    if isinstance(by, Parameters):
        return Judged(_rows(frame, by.task, backend, Work(False, True)), by, grains)
    rows = _rows(frame, by, backend, Work(True, True))
    return Judged(rows, learn(by, rows.measure, for_others=False), grains)


def judge_nothing(schema: Schema, task: Task) -> Judged:
    """Give verdicts on no rows, which show the types of a view's result. No kernel is loaded."""
    return Judged(PolarsRows(pl.DataFrame(schema=schema), task), blank(task), _NO_GRAINS)


def blank(task: Task) -> Parameters:
    """Give the parameters of no rows."""

    def measure(grouped: bool) -> Measured:
        size = 0 if grouped and task.by else 1
        keys = pl.DataFrame(schema={key: task.dtypes[name] for key, name in task.keys.items()})
        tables = {job: pl.DataFrame(schema=answer_types(job)).clear(size) for job in task.jobs}
        return Measured(keys, {job: table.to_dict() for job, table in tables.items()})

    return learn(task, measure, for_others=False)


def _rows(frame: pl.DataFrame, task: Task, backend: Backend, work: Work) -> Rows:
    if not uses_kernels(task, frame.height, backend, work):
        return PolarsRows(frame, task)
    from polars_outliers.engine.kernel.rows import KernelRows

    return KernelRows(frame, task)
