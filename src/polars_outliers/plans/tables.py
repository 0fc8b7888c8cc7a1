"""The tables with a row for each group and column: `fences` and `summary`."""

from collections.abc import Mapping

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.columns import PREFIX, col
from polars_outliers.base.tolerance import epsilon
from polars_outliers.plans import long
from polars_outliers.plans.attach import Attachment
from polars_outliers.plans.cap import shown_fence, to_type
from polars_outliers.plans.fences import ColumnFences, RuleFences
from polars_outliers.plans.learn import Learned
from polars_outliers.plans.task import Check, Task
from polars_outliers.rules.base import SIDES, LevelRule, LineRule


def fences_table(learned: Learned) -> pl.LazyFrame:
    """Show what was learned."""
    task = learned.task
    mixed = long.is_mixed(task.dtypes[column] for column in task.rules)
    columns = [_column_numbers(task, checks, mixed) for checks in task.checks_of.values()]
    names = long.field_names(columns)
    # Rules of several kinds each bring their own numbers, and the fences close the row.
    names.sort(key=lambda name: name in SIDES)
    stacked = long.stack(learned.groups.lazy(), task.keys, columns)
    return _finish(stacked, task, {name: pl.col(name) for name in names})


def _column_numbers(task: Task, checks: list[Check], mixed: bool) -> long.Fields:
    dtype = task.dtypes[checks[0].column]
    numbers = [_numbers(check, dtype, mixed) for check in checks]
    if len(checks) == 1:
        return numbers[0]
    fields: dict[str, pl.Expr | long.Fields] = {
        "n": pl.max_horizontal(pl.col(check.name).struct.field("n") for check in checks),
        "status": column_status(checks),
    }
    for check, own in zip(checks, numbers, strict=True):
        name = kind = type(check.rule).__name__.lower()
        repeat = 1
        while name in fields:
            repeat += 1
            name = f"{kind}_{repeat}"
        fields[name] = {**own, "status": long.status_name(pl.col(check.name).struct["status"])}
    levels = [check for check in checks if isinstance(check.rule, LevelRule)]
    return {**fields, **_level_fences(levels, dtype, mixed)} if levels else fields


def column_status(checks: list[Check]) -> pl.Expr:
    """Give the status of a column in a table of parameters: the best among its rules."""
    return pl.min_horizontal(pl.col(check.name).struct.field("status") for check in checks)


def _numbers(check: Check, dtype: pl.DataType, mixed: bool) -> long.Fields:
    rule, get = check.rule, pl.col(check.name).struct.field
    fields = {"n": get("n"), "status": get("status")}
    if isinstance(rule, LineRule):
        coef = {name: get(f"coef{j}") for j, name in enumerate(rule.predictors)}
        shift = sum(slope * get(f"centre{j}") for j, slope in enumerate(coef.values()))
        line = {"intercept": get("level") - shift, "coef": coef}
        return {**fields, **line, "scale": get("scale"), "margin": get("margin")}  # type: ignore[dict-item]
    for name in rule.statistics:
        fields[name] = get(name)
        if name in rule.positions and dtype.is_temporal():
            fields[name] = to_type(get(name).round(), dtype)
        if name in rule.positions and mixed:
            fields[name] = long.as_text(fields[name], dtype)
    return {**fields, **_level_fences([check], dtype, mixed)}


def _level_fences(checks: list[Check], dtype: pl.DataType, mixed: bool) -> dict[str, pl.Expr]:
    rules = [
        RuleFences(
            check.rule, pl.col(check.name).struct.field, lambda _, term: term, epsilon(dtype)
        )
        for check in checks
    ]
    fences = ColumnFences(pl.lit(None), dtype, rules)
    shown = {side: shown_fence(fences, side) for side in SIDES}
    return {side: long.as_text(fence, dtype) if mixed else fence for side, fence in shown.items()}


def summary_table(frame: pl.LazyFrame, attachment: Attachment) -> pl.LazyFrame:
    """Count what became of each group's values."""
    task = attachment.task
    marks, counts, columns = {}, {f"{PREFIX}rows": pl.len()}, []
    for i, column in enumerate(task.rules):
        fences = attachment.fences(column)
        tests = {
            "status": fences.status(),
            "missing": fences.missing(),
            "unjudged": ~(fences.missing() | fences.judged() | fences.flag()),
            "below": fences.beyond("lower"),
            "above": fences.beyond("upper"),
        }
        fields = {}
        for name, test in tests.items():
            mark = f"{PREFIX}{name}{i}"
            marks[mark] = test
            counts[mark] = pl.col(mark).min() if name == "status" else pl.col(mark).sum()
            fields[name] = pl.col(mark)
        columns.append(fields)
    keys = {key: col(name) for key, name in zip(task.keys, task.by, strict=True)}
    marked = attachment.attach(frame).select(**keys, **marks)
    counted = marked.group_by(task.keys).agg(**counts) if keys else marked.select(**counts)
    shown = {
        "status": pl.col("status").fill_null(status.TOO_SMALL),
        "rows": pl.col(f"{PREFIX}rows").cast(pl.Int64),
        **{name: pl.col(name).cast(pl.Int64) for name in columns[0] if name != "status"},
    }
    return _finish(long.stack(counted, [*task.keys, f"{PREFIX}rows"], columns), task, shown)


def _finish(stacked: pl.LazyFrame, task: Task, fields: Mapping[str, pl.Expr]) -> pl.LazyFrame:
    ours = {"column": long.by_position(task.rules), **fields}
    ours["status"] = long.status_name(ours["status"])
    keys = [pl.col(key).alias(name) for key, name in zip(task.keys, task.by, strict=True)]
    ordered = stacked.sort(*task.keys, long.POSITION, nulls_last=True)
    return ordered.select(*keys, *long.named(ours, task.by))
