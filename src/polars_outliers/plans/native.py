"""Statistics as native Polars expressions: the definition that the kernels are held to."""

from collections.abc import Mapping

import polars as pl

from polars_outliers.base.columns import PREFIX, col, struct, usable
from polars_outliers.base.statistics import (
    Deviation,
    LevelJob,
    Mean,
    Medcouple,
    Quantile,
    Statistic,
)
from polars_outliers.plans.task import Task


def is_native(task: Task) -> bool:
    """Tell whether a task can be learned with no Python in the plan."""
    return all(
        isinstance(job, LevelJob) and Medcouple() not in job.statistics.values()
        for job in task.jobs.values()
    )


def is_ranked(task: Task) -> bool:
    """Tell whether a task needs only quantiles, which every back end gives bit for bit."""
    levels = [job for job in task.jobs.values() if isinstance(job, LevelJob)]
    return all(isinstance(each, Quantile) for job in levels for each in job.statistics.values())


def aggregate(statistic: Statistic, values: pl.Expr) -> pl.Expr:
    """Reduce finite Float64 values and nulls to one statistic."""
    match statistic:
        case Quantile(share, interpolation, around):
            if around is not None:
                values = (values - aggregate(around, values)).abs()
            return values.quantile(share, interpolation)
        # A grouped mean or std sums in an order that varies between runs, and a list's doesn't.
        case Mean():
            return values.drop_nulls().implode().list.mean()
        case Deviation():
            return values.drop_nulls().implode().list.std()
        case _:
            return values.map_batches(_medcouple, pl.Float64, returns_scalar=True)


def _medcouple(values: pl.Series) -> float:
    from polars_outliers.quantiles.levels import medcouple_of

    return medcouple_of(values)


def measure(frame: pl.LazyFrame, task: Task, grouped: bool) -> pl.LazyFrame:
    """Give a row for each group: the keys, and a struct of statistics for each check."""
    if not (grouped and task.by):
        for stage in _stages(task):
            frame = frame.select(**stage)
        return frame
    keys = dict(zip(task.keys, map(col, task.by), strict=True))
    names, masked = _masked(task)
    measured, structs = {}, {}
    for column, name in names.items():
        jobs = {check.name: _statistics(task, check.name) for check in task.checks_of[column]}
        wanted = {str(each): each for own in jobs.values() for each in own.values()}
        fields = {key: aggregate(each, pl.element()) for key, each in wanted.items()}
        # A quantile of each group's list takes half the time of a grouped quantile. The lists
        # stay within the aggregation, since the streaming engine copies those that leave it.
        measured[name] = (
            pl.col(name).implode().list.agg(struct({"n": pl.element().count()} | fields))
        )
        get = pl.col(name).struct.field
        for check, own in jobs.items():
            found = {field: get(str(each)) for field, each in own.items()}
            structs[check] = struct({"n": get("n").cast(pl.Int64)} | found)
    table = frame.select(**keys, **masked).group_by(task.keys).agg(**measured)
    return table.select(*keys, **structs)


def measure_beside(frame: pl.LazyFrame, task: Task) -> pl.LazyFrame:
    """Add the structs of a task without keys to every row, as constants."""
    for stage in _stages(task):
        frame = frame.with_columns(**stage)
    return frame


def _masked(task: Task) -> tuple[dict[str, str], dict[str, pl.Expr]]:
    """Give a working name for each column, and the usable values under those names."""
    names = {column: f"{PREFIX}value{i}" for i, column in enumerate(task.rules)}
    return names, {name: usable(col(column), task.dtypes[column]) for column, name in names.items()}


def _statistics(task: Task, check: str) -> Mapping[str, Statistic]:
    job = task.jobs[check]
    assert isinstance(job, LevelJob)
    return job.statistics


def _stages(task: Task) -> tuple[dict[str, pl.Expr], ...]:
    """Without keys: the usable values, their aggregates, and a struct of those for each check."""
    names, masked = _masked(task)
    steps: dict[str, pl.Expr] = {}
    structs = {
        check.name: struct(_fields(names[check.column], _statistics(task, check.name), steps))
        for check in task.checks
    }
    return masked, steps, structs


def _fields(
    name: str, statistics: Mapping[str, Statistic], steps: dict[str, pl.Expr]
) -> dict[str, pl.Expr]:
    """Refer to a column's statistics, adding to `steps` those that it doesn't hold yet."""
    values = pl.col(name)

    def step(key: object, expression: pl.Expr) -> pl.Expr:
        steps[f"{name} {key}"] = expression
        return pl.col(f"{name} {key}")

    fields = {"n": step("n", values.count()).cast(pl.Int64)}
    plain = [s for s in statistics.values() if isinstance(s, Quantile) and s.around is None]
    for field, statistic in statistics.items():
        if isinstance(statistic, Quantile) and len(plain) > 1 and statistic in plain:
            # Several quantiles cost little more than one, but Polars offers that only ungrouped.
            shares = [quantile.share for quantile in plain]
            found = step(plain, values.quantile(shares, statistic.interpolation))
            fields[field] = found.list.get(plain.index(statistic), null_on_oob=True)
        else:
            fields[field] = step(statistic, aggregate(statistic, values))
    return fields
