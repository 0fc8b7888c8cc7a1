"""The last step of fitting a model: noting how its residuals lie, for drift to be measured from."""

from collections.abc import Callable
from dataclasses import replace

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.columns import col
from polars_outliers.engine.choice import Backend
from polars_outliers.engine.formulas import lookup, parameter
from polars_outliers.engine.gauge import Gauge
from polars_outliers.engine.judging import fit, judge
from polars_outliers.engine.parameters import Parameters
from polars_outliers.engine.slots import find_slots
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import POSITION
from polars_outliers.rules.baseline import MARKS, residual_name


def fit_model(
    frame: pl.DataFrame | pl.LazyFrame, task: Task, backend: Backend, memory: int | None
) -> Parameters:
    """Learn all that a model holds, within `memory` bytes if that is given."""
    if memory is not None:
        from polars_outliers.engine.kernel.stores import fit_scan

        parameters = fit_scan(frame.lazy(), task, memory)
        return with_baselines(parameters, lambda gauge: gauge.measure_scan(frame.lazy(), memory))
    if all(rule.is_constant for rule in task.judged_by):
        return fit(frame, task, backend)
    rows = frame.lazy().select(map(col, task.reads)).collect()

    def measure(gauge: Gauge) -> pl.DataFrame:
        return gauge.measure(judge(rows, gauge.parameters, "numba"))

    return with_baselines(fit(rows, task, backend), measure)


def with_baselines(parameters: Parameters, measure: Callable[[Gauge], pl.DataFrame]) -> Parameters:
    """Add the marks of the residuals. `measure` runs a gauge over the rows that were fitted."""
    task, baselines = parameters.task, Gauge(parameters).baselines
    if not (names := [name for name, each in baselines.items() if each.of_residuals]):
        return parameters
    chosen, tables = parameters.only(names), dict(parameters.tables)
    own, overall = measure(Gauge(chosen)), None
    slots = find_slots(own[list(task.keys)], parameters) if task.by else own[POSITION] * 0
    if task.fallback and not chosen.task.needs_neighbours:
        lent = {name: table.tail(1) for name, table in tables.items()}
        ungrouped = replace(chosen.task, by=(), fallback=False)
        overall = measure(Gauge(Parameters(ungrouped, pl.DataFrame(), lent, has_unseen=False)))
    for position, name in enumerate(names):
        index, is_its = baselines[name].index, own[POSITION] == position
        state, added = lookup("", index)("status"), {}
        for mark in ("n", *MARKS):
            marks = pl.repeat(None, parameters.slots, dtype=own[mark].dtype, eager=True)
            marks.scatter(slots.filter(is_its), own[mark].filter(is_its))
            added[parameter("", index, residual_name(mark))] = (
                pl.when(state < status.FALLBACK)
                .then(marks)
                .when(state == status.FALLBACK)
                .then(None if overall is None else overall[mark][position])
            )
        tables[name] = tables[name].with_columns(**added)
    return replace(parameters, tables=tables)
