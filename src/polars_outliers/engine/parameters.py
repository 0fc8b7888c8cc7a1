"""What a fit learned, for each group and column."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.names import Schema
from polars_outliers.base.statistics import Job
from polars_outliers.engine import settle
from polars_outliers.engine.bounds import Bounds, Order, Route, View, bounds_of, meeting, parameter
from polars_outliers.engine.series import joined
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import POSITION
from polars_outliers.rules.base import code

_OF_NO_ROWS = {"n": 0, "status": status.TOO_SMALL}


class Measured(NamedTuple):
    """Each group's keys, and each job's answer: a Series or an array for each field."""

    keys: pl.DataFrame
    answers: Mapping[Job, Mapping[str, Any]]


# Measures a task's jobs in each group, or, given False, in all rows together.
Measure = Callable[[bool], Measured]


@dataclass(frozen=True, eq=False)
class Bundle:
    """Columns that share their formulas, and their parameters, one column after the other.

    `bounds` is that of the first column, and serves them all.
    """

    columns: list[str]
    bounds: Bounds
    table: pl.DataFrame
    _terms: dict[str, pl.Series] = field(default_factory=dict, repr=False)

    @property
    def slots(self) -> int:
        """The rows of the table that each column has."""
        return self.table.height // len(self.columns)

    def terms(self, route: Route) -> list[pl.Series]:
        """Give the terms that a route takes from the groups, and keep them for later batches."""
        if not self.bounds.is_constant:
            route = Route({n: e for n, e in route.of_groups.items() if n in self.table.columns}, {})
        return self.evaluate(route.of_groups)

    def evaluate(self, formulas: Mapping[str, pl.Expr]) -> list[pl.Series]:
        """Work out named formulas for each group of each column."""
        if new := {name: each for name, each in formulas.items() if name not in self._terms}:
            table = settle.run(self.table, [[each.alias(name) for name, each in new.items()]])
            self._terms.update({name: table.get_column(name).rechunk() for name in new})
        return [self._terms[name] for name in formulas]


@dataclass(frozen=True, eq=False)
class Parameters:
    """The `keys` of each group, and for each column a table with a row for each group.

    If `has_unseen`, the tables end with one more row, which holds for every other group.
    """

    task: Task
    keys: pl.DataFrame
    tables: Mapping[str, pl.DataFrame]
    has_unseen: bool
    # What is worked out from the parameters alone, for a model's later calls.
    kept: dict[Any, Any] = field(default_factory=dict, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "task": replace(self.task), "kept": {}}

    @property
    def slots(self) -> int:
        """The rows in each table."""
        return self.groups + self.has_unseen

    @property
    def groups(self) -> int:
        return self.keys.height if self.task.by else 1

    def only(self, columns: Sequence[str]) -> "Parameters":
        """Give the parameters for judging just these columns."""
        if (key := ("only", *columns)) not in self.kept:
            self.kept[key] = replace(self, task=self.task.only(columns), kept={})
        return self.kept[key]  # type: ignore[no-any-return]

    def show(self, view: View, *options: object) -> list[pl.LazyFrame]:
        """Give tables that have the keys, `POSITION` and a view of each group of each column."""
        tables = []
        for bundle in self.bundles(self.task.dtypes, {}):
            row = pl.int_range(len(bundle.columns) * self.groups, eager=True)
            column, group = row // max(self.groups, 1), row % max(self.groups, 1)
            positions = pl.Series(POSITION, map(self.task.positions.get, bundle.columns), pl.UInt32)
            table = bundle.table[column * self.slots + group] if self.has_unseen else bundle.table
            table = table.hstack([positions[column], *(key[group] for key in self.keys)])
            table = table.with_columns(settle.disclosing(bundle.bounds.checks))
            tables.append(
                table.lazy().select(*self.task.keys, POSITION, **view(bundle.bounds, *options))
            )
        return tables

    def bundles(
        self, schema: Schema, grains: Mapping[str, int], order: Order = None
    ) -> list[Bundle]:
        """Give the bundles that judge a frame with these types."""
        task = self.task
        key = (*(schema[name] for name in task.reads), *grains.items(), order)
        if key not in self.kept:
            split: list[list[str]] = []
            is_small = self.slots * len(task.columns) < settle.STREAMED_ROWS
            for names in task.bundles(task.columns, schema):
                kinds = {grains.get(name, 1) for name in names}
                split += [[name for name in names if grains.get(name, 1) == g] for g in kinds]
            self.kept[key] = [
                Bundle(
                    names,
                    bounds_of(
                        meeting(task.checks[names[0]], schema), "", grains.get(names[0], 1), order
                    ),
                    pl.concat([self.tables[name] for name in names], rechunk=is_small),
                )
                for names in split
            ]
        return self.kept[key]  # type: ignore[no-any-return]


def learn(task: Task, measure: Measure, for_others: bool) -> Parameters:
    """Learn parameters. Those `for_others` have sorted keys, and a row for unseen groups."""
    keys, answers = measure(True)
    overall = cache(lambda: measure(False).answers)
    groups, order = keys.height if task.by else 1, None
    if for_others and task.by:
        keys = keys.with_row_index(POSITION).sort(list(task.keys), nulls_last=True)
        order = keys.drop_in_place(POSITION).extend_constant(None, 1)
    slots = groups + (order is not None)
    tables: dict[str, pl.DataFrame] = {}
    for names in task.bundles(task.rules, task.dtypes):
        checks = task.checks[names[0]]
        table = settle.run(_statistics(task, names, answers, order), settle.settling(checks))
        statuses = [parameter("", i, "status") for i in range(len(checks))]
        if task.fallback and any((table[name] == status.TOO_SMALL).any() for name in statuses):
            lent = settle.run(_statistics(task, names, overall(), None), settle.settling(checks))
            lent = lent[pl.int_range(table.height, eager=True) // max(slots, 1)]
            beside = table.hstack(lent.rename(lambda name: name + settle.OVERALL))
            table = beside.with_columns(settle.falling_back(checks)).select(table.columns)
        if for_others:
            table = settle.run(table, [settle.disclosing(checks)])
        if order is not None:
            is_seen = pl.int_range(pl.len()) % slots < groups
            table = table.with_columns(
                pl.when(is_seen | (each != status.TOO_SMALL))
                .then(each)
                .otherwise(code(status.UNSEEN))
                for each in map(pl.col, statuses)
            )
        tables |= {name: table.slice(i * slots, slots) for i, name in enumerate(names)}
    return Parameters(task, keys, tables, order is not None)


def _statistics(
    task: Task, names: list[str], answers: Mapping[Job, Mapping[str, Any]], order: pl.Series | None
) -> pl.DataFrame:
    """Stack the statistics of some columns. A null in `order` stands for a group without rows."""
    parts: dict[tuple[int, str], list[Any]] = {}
    for name in names:
        for position, check in enumerate(task.checks[name]):
            for job, fields in check.requests:
                for statistic, answer in fields.items():
                    parts.setdefault((position, statistic), []).append(answers[job][answer])
    columns = []
    for (position, statistic), pieces in parts.items():
        if order is not None:
            pieces = [_joined([piece])[order] for piece in pieces]
        series = _joined(pieces).alias(parameter("", position, statistic))
        is_known = statistic not in _OF_NO_ROWS or not series.has_nulls()
        columns.append(series if is_known else series.fill_null(_OF_NO_ROWS[statistic]))
    return pl.DataFrame(columns)


def _joined(pieces: list[Any]) -> pl.Series:
    if len(pieces[0]) >= settle.STREAMED_ROWS:
        # A table that is streamed needn't be in one piece.
        return pl.concat([pl.Series(piece, nan_to_null=True) for piece in pieces], rechunk=False)
    if isinstance(pieces[0], pl.Series):
        return joined(pieces)
    import numpy as np

    return pl.Series(np.concatenate(pieces), nan_to_null=True)
