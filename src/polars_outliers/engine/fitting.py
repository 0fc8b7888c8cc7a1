"""Fitting a table wherever it is: the fences, and then what drift is measured from."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.batches import Batches
from polars_outliers.engine.drift import MEASURED, QUANTILES, DriftMeter, Measurement, Reference
from polars_outliers.engine.formulas import lookup, parameter
from polars_outliers.engine.judging import BackendName, fit, judge_batches
from polars_outliers.engine.parameters import Parameters, find_model_rows
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import POSITION
from polars_outliers.rules.base import Scope


def fit_batches(table: Batches, task: Task, backend: BackendName = "auto") -> Parameters:
    """Learn parameters: in memory, or in passes if the table has a budget."""
    if table.max_bytes is None:
        return fit(table.frame if table.held is None else table.held, task, backend)
    from polars_outliers.engine.kernel.bounded import fit_in_passes

    return fit_in_passes(table, task)


def fit_model(table: Batches, task: Task, backend: BackendName = "auto") -> Parameters:
    """Learn all that a model holds: the fences, and what drift is measured from."""
    if table.max_bytes is None:
        table = Batches.of(table.collect(task.reads))
    parameters = fit_batches(table, task, backend)
    varying = [rule for rule in task.judged_by if rule.scope is not Scope.GROUP]
    # Only the kernels give residuals without working out every row's fences.
    backend = "numba" if varying else backend
    references = DriftMeter(parameters).references
    if names := [name for name, each in references.items() if each.of_residuals]:
        fields = {field: f"residual_{field}" for field in ("n", *QUANTILES, "unusable")}
        parameters = _store(parameters, DriftMeter(parameters.only(names)), table, backend, fields)
    if names := _with_flat_groups(parameters):
        meter = DriftMeter(parameters.only(names), only_departures=True)
        fields = {field: field for field in MEASURED["departure"]}
        parameters = _store(parameters, meter, table, backend, fields)
    return parameters


def _with_flat_groups(parameters: Parameters) -> list[str]:
    """Name the columns in which a judged group has no spread."""
    task, names = parameters.task, []
    for stack in parameters.stacks(task.dtypes, {}):
        numbers = Reference.of(task.bound_rules[stack.columns[0]]).numbers(
            tuple(stack.table.columns)
        )
        is_flat = stack.table.select(numbers["least_departure"].is_not_null())
        names += [stack.columns[i] for i in (is_flat[:, 0].arg_true() // stack.height).unique()]
    return names


def _store(
    parameters: Parameters,
    meter: DriftMeter,
    table: Batches,
    backend: BackendName,
    fields: Mapping[str, str],
) -> Parameters:
    """Add some `fields` of a measurement to the parameters, each under the name it maps to."""

    def measure(meter: DriftMeter) -> pl.DataFrame:
        measurement = Measurement(meter, table)
        if view := measurement.view:
            for taken in judge_batches(table, meter.parameters, view, backend):
                measurement.add(taken)
        measured = measurement.finish()
        assert measured is not None
        return measured

    task, chosen, stored = parameters.task, meter.parameters, dict(parameters.tables)
    own, overall = measure(meter), None
    model_rows = find_model_rows(own[list(task.keys)], parameters) if task.by else own[POSITION] * 0
    if task.fallback and not chosen.task.needs_neighbours:
        lent = {name: each.tail(1) for name, each in stored.items()}
        ungrouped = replace(chosen.task, by=(), fallback=False)
        lender = Parameters(ungrouped, pl.DataFrame(), lent, has_unseen=False)
        overall = measure(replace(meter, parameters=lender))
    # Columns that share their rules are judged from one table, so they all get the fields.
    kinds = {task.rules[name] for name in meter.references}
    for name in (name for name in task.columns if task.rules[name] in kinds):
        index, position = (
            Reference.of(task.bound_rules[name]).index,
            chosen.task.positions.get(name),
        )
        is_its, state, added = own[POSITION].eq_missing(position), lookup("", index)("status"), {}
        for field, stored_as in fields.items():
            found = own[field].clear(parameters.height)
            found.scatter(model_rows.filter(is_its), own[field].filter(is_its))
            added[parameter("", index, stored_as)] = (
                pl.when(state < status.FALLBACK)
                .then(found)
                .when(state == status.FALLBACK)
                .then(None if overall is None or position is None else overall[field][position])
            )
        stored[name] = stored[name].with_columns(**added)
    return replace(parameters, tables=stored)
