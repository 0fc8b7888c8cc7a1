"""Learning a table of parameters, on either back end."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

import polars as pl

from polars_outliers.base import arguments
from polars_outliers.base.columns import col
from polars_outliers.engines.answers import answer_schema
from polars_outliers.plans import native, settle
from polars_outliers.plans.task import Task

Backend = Literal["auto", "polars", "numba"]

# When "auto" takes the kernels, as benchmarks/test_startup.py measures it. Once numba is loaded
# they always win, but below this many values by less than it takes to load one more kernel.
KERNEL_VALUES = 200_000
# Loading numba takes as long as the kernels save on this many grouped values, or on three times
# as many without groups.
KERNEL_VALUES_COLD = 50_000_000
_values_seen = 0


@dataclass(frozen=True)
class Learned:
    """Parameters: a row for each group, with its keys and a struct for each check.

    `unseen` is the row for every other group. It is None while the parameters serve only the
    frame that they came from. If `beside`, a plan should work them out next to that frame's rows,
    which without keys is twice as fast as a join.
    """

    task: Task
    groups: pl.DataFrame | pl.LazyFrame
    unseen: pl.DataFrame | None = None
    beside: bool = False


# Measures a task's checks in each group, or, given False, in all rows together.
Measure = Callable[[bool], pl.LazyFrame]


def uses_kernels(frame: pl.DataFrame | pl.LazyFrame, task: Task, backend: Backend) -> bool:
    """Choose the back end."""
    arguments.one_of("backend", backend, get_args(Backend))
    if backend == "numba" or not native.is_native(task):
        return True
    if backend == "polars" or isinstance(frame, pl.LazyFrame):
        return False
    values = frame.height * len(task.checks)
    # Sums differ between back ends in the last bit, so their choice can't depend on earlier calls.
    if not native.is_ranked(task):
        return values >= KERNEL_VALUES_COLD
    if values < KERNEL_VALUES:
        return False
    # A process that keeps coming back repays the loading too, so all its calls count.
    global _values_seen
    _values_seen += values if task.by else values // 3
    return "polars_outliers.quantiles.select" in sys.modules or _values_seen >= KERNEL_VALUES_COLD


def measurer(frame: pl.DataFrame | pl.LazyFrame, task: Task, kernels: bool) -> Measure:
    """Return the way to measure this frame."""
    if kernels:
        return partial(_measure_in_kernels, frame, task)
    return partial(native.measure, frame.lazy(), task)


def _measure_in_kernels(
    frame: pl.DataFrame | pl.LazyFrame, task: Task, grouped: bool
) -> pl.LazyFrame:
    by = task.by if grouped else ()
    keys = dict(zip(task.keys, by, strict=False))

    def run(rows: pl.DataFrame) -> pl.DataFrame:
        from polars_outliers.engines.kernel.in_memory import measure

        return measure(rows, keys, task.jobs)

    if isinstance(frame, pl.DataFrame):
        return run(frame).lazy()
    schema = {key: task.dtypes[name] for key, name in keys.items()} | answer_schema(task.jobs)
    return frame.select(map(col, (*by, *task.inputs))).map_batches(run, schema=schema)


def learn(task: Task, measure: Measure, lazy: bool) -> Learned:
    """Learn parameters for use on the same frame."""
    groups = settle.settle_table(measure(True), task)
    if task.fallback:
        groups = settle.fall_back(groups, settle.settle_table(measure(False), task), task)
    return Learned(task, groups if lazy else collect(groups))


def learn_model(task: Task, measure: Measure) -> Learned:
    """Learn parameters for use on any frame."""
    groups = settle.settle_table(measure(True), task)
    overall = collect(settle.settle_table(measure(False), task)) if task.fallback else None
    if overall is not None:
        groups = settle.fall_back(groups, overall.lazy(), task)
    table = collect(groups.sort(task.keys, nulls_last=True) if task.keys else groups)
    return Learned(task, table, settle.for_unseen(table, overall, task))


def collect(plan: pl.LazyFrame) -> pl.DataFrame:
    """Run a plan whose input must be held whole anyway, on the engine that is faster at that."""
    return plan.collect(engine="in-memory")
