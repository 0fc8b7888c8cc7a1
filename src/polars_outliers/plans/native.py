"""Statistics as native Polars expressions: the definition that the kernels are held to."""

from collections.abc import Mapping

import polars as pl

from polars_outliers.columns import PREFIX, col, struct, usable
from polars_outliers.plans.task import Task
from polars_outliers.statistics import Deviation, LevelJob, Mean, Medcouple, Quantile, Statistic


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
        case Medcouple():
            return values.map_batches(_medcouple, pl.Float64, returns_scalar=True)


def _medcouple(values: pl.Series) -> float:
    from polars_outliers.fitting.levels import medcouple_of

    return medcouple_of(values)


def measure(frame: pl.LazyFrame, task: Task, grouped: bool) -> pl.LazyFrame:
    """Give a row for each group: the keys, and a struct of statistics for each check."""
    keys = {key: col(name) for key, name in zip(task.keys, task.by, strict=True) if grouped}
    masked, steps, structs = _stages(task, in_lists=bool(keys))
    table = frame.select(**keys, **masked)
    if keys:
        # A quantile of each group's list takes half the time of a grouped quantile.
        table = table.group_by(list(keys)).agg(list(masked))
    return table.select(*keys, **steps).select(*keys, **structs)


def measure_beside(frame: pl.LazyFrame, task: Task) -> pl.LazyFrame:
    """Add the structs of a task without keys to every row, as constants."""
    for stage in _stages(task, in_lists=False):
        frame = frame.with_columns(**stage)
    return frame


def _stages(task: Task, in_lists: bool) -> tuple[dict[str, pl.Expr], ...]:
    """Give the usable values, their aggregates, and those gathered in a struct for each check."""
    names = {column: f"{PREFIX}value{i}" for i, column in enumerate(task.rules)}
    masked = {name: usable(col(column), task.dtypes[column]) for column, name in names.items()}
    steps: dict[str, pl.Expr] = {}
    structs = {}
    for name, job in task.jobs.items():
        assert isinstance(job, LevelJob)
        structs[name] = struct(_fields(names[job.column], job.statistics, steps, in_lists))
    return masked, steps, structs


def _fields(
    name: str, statistics: Mapping[str, Statistic], steps: dict[str, pl.Expr], in_lists: bool
) -> dict[str, pl.Expr]:
    """Refer to a column's statistics, adding to `steps` those that it doesn't hold yet."""
    values = pl.element() if in_lists else pl.col(name)

    def step(key: object, expression: pl.Expr) -> pl.Expr:
        steps[f"{name} {key}"] = pl.col(name).list.agg(expression) if in_lists else expression
        return pl.col(f"{name} {key}")

    fields = {"n": step("n", values.count()).cast(pl.Int64)}
    plain = [s for s in statistics.values() if isinstance(s, Quantile) and s.around is None]
    for field, statistic in statistics.items():
        if (
            not in_lists
            and isinstance(statistic, Quantile)
            and len(plain) > 1
            and statistic in plain
        ):
            # Several quantiles cost little more than one, but Polars offers that only ungrouped.
            shares = [quantile.share for quantile in plain]
            found = step(plain, values.quantile(shares, statistic.interpolation))
            fields[field] = found.list.get(plain.index(statistic), null_on_oob=True)
        else:
            fields[field] = step(statistic, aggregate(statistic, values))
    return fields
