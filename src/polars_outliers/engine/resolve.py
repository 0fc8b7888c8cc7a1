"""From a verb's arguments to a task, or to an error that names the mend."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Literal

import polars as pl

from polars_outliers.base import arguments
from polars_outliers.base.columns import is_measurable
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.names import Names, Schema, refuse_working_names, require, select
from polars_outliers.engine.task import Task
from polars_outliers.rules import Rule

Rules = Rule | Sequence[Rule] | Mapping[str, Rule | Sequence[Rule]]
Fallback = Literal["overall"] | None


def resolve(
    schema: Schema,
    columns: Names | None,
    by: Names | None,
    rule: Rules,
    fallback: Fallback = None,
    order_by: str | None = None,
    centred: bool = True,
) -> Task:
    """Check a verb's arguments against the frame's schema."""
    refuse_working_names(schema)
    arguments.one_of("fallback", fallback, (None, "overall"))
    keys, order = select(by, schema, "by"), select(order_by, schema, "order_by")
    if len(order) > 1:
        raise OutlierError(f"order_by takes one column, not {list(order)}")
    rules = _rules_by_column(schema, columns, rule, {*keys, *order})
    predictors = [require(name, schema, "on") for name in _predictors(rules)]
    dtypes = {name: schema[name] for name in (*keys, *rules, *predictors, *order)}
    named = columns is not None or isinstance(rule, Mapping)
    options = bool(fallback and keys), next(iter(order), None), named, centred
    return _task(tuple(rules.items()), keys, tuple(dtypes.items()), options)


def as_rules(rule: object) -> tuple[Rule, ...]:
    """Check for a rule or a list of rules."""
    rules = tuple(rule) if isinstance(rule, list | tuple) else (rule,)
    if not rules or not all(isinstance(entry, Rule) for entry in rules):
        raise OutlierError(f"rule must be a rule such as po.IQR(), or a list of them, not {rule!r}")
    return tuple(dict.fromkeys(rules))


def _rules_by_column(
    schema: Schema, columns: Names | None, rule: Rules, taken: set[str]
) -> dict[str, tuple[Rule, ...]]:
    if isinstance(rule, Mapping):
        rules = {require(name, schema, "rule"): as_rules(entry) for name, entry in rule.items()}
        if columns is not None and set(select(columns, schema, "columns")) != set(rules):
            raise OutlierError("a dict of rules names the columns itself: leave out columns")
    else:
        shared = as_rules(rule)
        taken |= set(_predictors({"": shared}))
        numbers = (name for name, dtype in schema.items() if dtype.is_numeric())
        wanted = [name for name in numbers if name not in taken] if columns is None else columns
        rules = dict.fromkeys(select(wanted, schema, "columns", taken), shared)
    if not rules:
        raise OutlierError("there is no column to check: name a numeric or temporal one in columns")
    return rules


def _predictors(rules: Mapping[str, Sequence[Rule]]) -> list[str]:
    return [name for own in rules.values() for rule in own for name in rule.predictors]


# A task holds its formulas, and building those costs more than judging a small frame.
@lru_cache(maxsize=32)
def _task(
    rules: tuple[tuple[str, tuple[Rule, ...]], ...],
    by: tuple[str, ...],
    dtypes: tuple[tuple[str, pl.DataType], ...],
    options: tuple[bool, str | None, bool, bool],
) -> Task:
    task = Task(dict(rules), by, dict(dtypes), *options)
    check_task(task)
    return task


def check_task(task: Task) -> None:
    """Refuse columns that can't play their parts."""
    dtypes = task.dtypes
    for name in task.predictors:
        if not is_measurable(dtypes[name]) and dtypes[name] != pl.Boolean:
            raise OutlierError(
                f"predictor {name!r} is {dtypes[name]}: on takes numbers and times, and "
                "categories belong in by"
            )
    for name in task.by:
        if name in task.rules or name in task.predictors or name == task.order_by:
            raise OutlierError(f"{name!r} is a key, so constant in each group: use it only in by")
        if dtypes[name] == pl.Object:
            raise OutlierError(f"key {name!r} holds Python objects: cast it to text or numbers")
    if (order := task.order_by) is not None and (
        dtypes[order].is_nested() or dtypes[order].is_object()
    ):
        raise OutlierError(f"order_by {order!r} is {dtypes[order]}: give numbers, times or text")
    for rule, columns in task.judged_by.items():
        used = {*columns, *rule.predictors}
        for name in rule.logged(columns):
            if name not in used:
                raise OutlierError(
                    f"log names {name!r}, which its rule doesn't use: {sorted(used)}"
                )
            if dtypes[name].is_temporal() and dtypes[name] != pl.Duration:
                raise OutlierError(f"log: {name!r} is {dtypes[name]}, which has no logarithm")
    for name, checks in task.checks.items():
        if not is_measurable(dtypes[name]):
            raise OutlierError(
                f"column {name!r} is {dtypes[name]}: only numbers and times have outliers, so cast "
                "it or leave it out"
            )
        for check in checks:
            if name in check.rule.predictors:
                raise OutlierError(
                    f"{name!r} can't predict itself: take it out of columns or of on"
                )
            check.rule.check(check.subject)
