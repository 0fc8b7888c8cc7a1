"""The last step of fitting a model: noting how its residuals lie, for drift to be measured from."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.columns import col
from polars_outliers.engine.formulas import lookup, parameter
from polars_outliers.engine.gauge import Gauge
from polars_outliers.engine.judging import BackendName, fit, judge
from polars_outliers.engine.parameters import Parameters, find_model_rows
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import POSITION
from polars_outliers.rules.base import Scope
from polars_outliers.rules.baseline import DEPARTURES, MARKS, residual_name


def fit_model(
    frame: pl.DataFrame | pl.LazyFrame, task: Task, backend: BackendName, memory: int | None
) -> Parameters:
    """Learn all that a model holds, within `memory` bytes if that is given."""
    if memory is not None:
        from polars_outliers.engine.kernel.stores import fit_scan

        parameters = fit_scan(frame.lazy(), task, memory)
        return with_baselines(parameters, lambda gauge: gauge.measure_scan(frame.lazy(), memory))
    if not all(rule.scope is Scope.GROUP for rule in task.judged_by):
        frame = frame.lazy().select(map(col, task.reads)).collect()

    def measure(gauge: Gauge) -> pl.DataFrame:
        rows = frame.lazy().select(map(col, gauge.parameters.task.reads)).collect()
        return gauge.measure(judge(rows, gauge.parameters, gauge.backend))

    return with_baselines(fit(frame, task, backend), measure, backend)


def with_baselines(
    parameters: Parameters, measure: Callable[[Gauge], pl.DataFrame], backend: BackendName = "auto"
) -> Parameters:
    """Add what drift is measured from. `measure` runs a gauge over the rows that were fitted."""
    baselines = Gauge(parameters).baselines
    if names := [name for name, each in baselines.items() if each.of_residuals]:
        fields = {field: residual_name(field) for field in ("n", *MARKS, "unusable")}
        parameters = _add(parameters, Gauge(parameters.only(names), "numba"), measure, fields)
    gauge, tables = Gauge(parameters), dict(parameters.tables)
    for name, baseline in baselines.items():
        names = [parameter("", baseline.index, field) for field in DEPARTURES]
        nulls = pl.lit(None, pl.Int64), pl.lit(None, pl.Float64)
        tables[name] = tables[name].with_columns(map(pl.Expr.alias, nulls, names))
    parameters = replace(parameters, tables=tables)
    if names := [name for name in baselines if gauge.fitted(name)["least_departure"].count()]:
        chosen = parameters.only(names)
        backend = (
            backend if all(rule.scope is Scope.GROUP for rule in chosen.task.judged_by) else "numba"
        )
        gauge = Gauge(chosen, backend, learns_departures=True)
        parameters = _add(parameters, gauge, measure, {field: field for field in DEPARTURES})
    return parameters


def _add(
    parameters: Parameters,
    gauge: Gauge,
    measure: Callable[[Gauge], pl.DataFrame],
    fields: Mapping[str, str],
) -> Parameters:
    """Store some `fields` of a gauge's measurement, each under the name that it maps to."""
    task, chosen, tables = parameters.task, gauge.parameters, dict(parameters.tables)
    own, overall = measure(gauge), None
    model_rows = find_model_rows(own[list(task.keys)], parameters) if task.by else own[POSITION] * 0
    if task.fallback and not chosen.task.needs_neighbours:
        lent = {name: table.tail(1) for name, table in chosen.tables.items()}
        ungrouped = replace(chosen.task, by=(), fallback=False)
        lender = Parameters(ungrouped, pl.DataFrame(), lent, has_unseen=False)
        overall = measure(replace(gauge, parameters=lender))
    for position, (name, baseline) in enumerate(gauge.baselines.items()):
        is_its, state, added = own[POSITION] == position, lookup("", baseline.index)("status"), {}
        for field, stored in fields.items():
            found = pl.repeat(None, parameters.height, dtype=own[field].dtype, eager=True)
            found.scatter(model_rows.filter(is_its), own[field].filter(is_its))
            added[parameter("", baseline.index, stored)] = (
                pl.when(state < status.FALLBACK)
                .then(found)
                .when(state == status.FALLBACK)
                .then(None if overall is None else overall[field][position])
            )
        tables[name] = tables[name].with_columns(**added)
    return replace(parameters, tables=tables)
