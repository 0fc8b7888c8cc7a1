"""What a fit learned, for each group and column."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.arguments import Schema
from polars_outliers.base.columns import PREFIX, family, frame_of, joined
from polars_outliers.base.statistics import Request
from polars_outliers.engine import derive
from polars_outliers.engine.formulas import (
    Formulas,
    Order,
    Stages,
    View,
    formulas_of,
    in_frame,
    parameter,
)
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import POSITION
from polars_outliers.rules.fences import code

MODEL_ROW = f"{PREFIX}model row"
_OF_NO_ROWS = {"n": 0, "status": status.TOO_SMALL}


class Measured(NamedTuple):
    """Each group's keys, and each request's answer: a Series or an array for each field."""

    keys: pl.DataFrame
    answers: Mapping[Request, Mapping[str, Any]]


# Measures a task's requests in each group, or, given False, in all rows together.
Measure = Callable[[bool], Measured]


@dataclass(frozen=True, eq=False)
class Stack:
    """Columns that share their formulas, and their parameters, one column after the other.

    `formulas` is that of the first column, and serves them all.
    """

    columns: list[str]
    formulas: Formulas
    table: pl.DataFrame
    _terms: dict[str, pl.Series] = field(default_factory=dict, repr=False)

    @property
    def height(self) -> int:
        """The rows of the table that each column has."""
        return self.table.height // len(self.columns)

    def carried(self, stages: Stages) -> list[pl.Series]:
        """Give the columns that a view takes from the groups to the rows."""
        if self.formulas.is_constant:
            return self.evaluate(stages.per_group)
        return [self.table[name] for name in stages.per_group if name in self.table]

    def evaluate(self, terms: Mapping[str, pl.Expr]) -> list[pl.Series]:
        """Work out terms for each group of each column, and keep them for later batches."""
        if new := {name: each for name, each in terms.items() if name not in self._terms}:
            table = derive.run(self.table, [[each.alias(name) for name, each in new.items()]])
            self._terms.update({name: table.get_column(name).rechunk() for name in new})
        return [self._terms[name] for name in terms]


class KeyMatch:
    """Finds a model's groups by value, for keys that may have other types than it learned.

    Attributes
    ----------
    casts
        What the frame's keys need before they are compared.
    known
        The model's keys in those types, each with its `MODEL_ROW`.
    """

    def __init__(self, learned_keys: pl.DataFrame, dtypes: Sequence[pl.DataType]) -> None:
        self._unseen = learned_keys.height
        self.casts, known = list[pl.Expr](), learned_keys.with_row_index(MODEL_ROW)
        for (name, learned), dtype in zip(learned_keys.schema.items(), dtypes, strict=True):
            key = pl.col(name)
            if dtype == learned:
                continue
            if family(dtype) == "text" or dtype == pl.Null:
                common = learned if dtype == pl.Null else pl.String()
                self.casts.append(key.cast(common))
                known = known.with_columns(key.cast(common))
                continue
            # A learned key that the frame's type can't hold matches none of its rows.
            cast = key.cast(dtype, strict=False)
            if learned != pl.Null:
                known = known.filter(cast.cast(learned, strict=False).eq_missing(key))
            known = known.with_columns(cast)
        self.known = known

    def by_join(self, keys: pl.DataFrame) -> pl.Series:
        """Give the model's row for each row of `keys`. Its last row holds for unseen groups."""
        found = self._cast(keys).join(
            self.known, on=keys.columns, how="left", nulls_equal=True, maintain_order="left"
        )
        model_rows = found.get_column(MODEL_ROW)
        return model_rows.fill_null(self._unseen) if model_rows.has_nulls() else model_rows

    def by_kernels(self, keys: pl.DataFrame) -> pl.Series:
        """Give the same from an index that is built once, and so suits many batches."""
        index, model_rows = self._index
        return pl.Series(model_rows[index.codes(self._cast(keys).get_columns())])

    def _cast(self, keys: pl.DataFrame) -> pl.DataFrame:
        return keys.with_columns(self.casts) if self.casts else keys

    @cached_property
    def _index(self) -> tuple[Any, Any]:
        from polars_outliers.kernels.sources.keys import KeyIndex

        model_rows = self.known[MODEL_ROW].clone().extend_constant(self._unseen, 1).to_numpy()
        return KeyIndex(self.known.drop(MODEL_ROW).get_columns()), model_rows


@dataclass(frozen=True, eq=False)
class Parameters:
    """The `keys` of each group, and for each column a table with a row for each group.

    If `has_unseen`, the tables end with one more row, which holds for every other group.
    """

    task: Task
    keys: pl.DataFrame
    tables: Mapping[str, pl.DataFrame]
    has_unseen: bool
    # The tables of some columns in one piece, where they were learned so.
    stacked: dict[tuple[str, ...], pl.DataFrame] = field(init=False, default_factory=dict)
    # What a model works out once, and keeps for its later calls.
    _subsets: dict[tuple[str, ...], "Parameters"] = field(init=False, default_factory=dict)
    _stacks: dict[object, list[Stack]] = field(init=False, default_factory=dict)
    _matches: dict[object, KeyMatch] = field(init=False, default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return Parameters, (replace(self.task), self.keys, self.tables, self.has_unseen)

    @property
    def height(self) -> int:
        """The rows in each table."""
        return self.group_count + self.has_unseen

    @property
    def group_count(self) -> int:
        return self.keys.height if self.task.by else 1

    def only(self, columns: Sequence[str]) -> "Parameters":
        """Give the parameters for judging just these columns."""
        if (key := tuple(columns)) not in self._subsets:
            self._subsets[key] = replace(self, task=self.task.only(columns))
        return self._subsets[key]

    def key_match(self, dtypes: tuple[pl.DataType, ...]) -> KeyMatch:
        """Give the way to the model's groups from keys of these types."""
        if dtypes not in self._matches:
            self._matches[dtypes] = KeyMatch(self.keys, dtypes)
        return self._matches[dtypes]

    def show(self, view: View, *options: object) -> list[pl.LazyFrame]:
        """Give tables that have the keys, `POSITION` and a view of each group of each column."""
        tables = []
        for stack in self.stacks(self.task.dtypes, {}):
            row = pl.int_range(len(stack.columns) * self.group_count, eager=True)
            column, group = row // max(self.group_count, 1), row % max(self.group_count, 1)
            positions = pl.Series(POSITION, map(self.task.positions.get, stack.columns), pl.UInt32)
            table = stack.table[column * self.height + group] if self.has_unseen else stack.table
            table = table.hstack([positions[column], *(key[group] for key in self.keys)])
            table = table.with_columns(derive.redacting(stack.formulas.bound_rules))
            tables.append(
                table.lazy().select(*self.task.keys, POSITION, **view(stack.formulas, *options))
            )
        return tables

    def stacks(
        self, schema: Schema, tick_multiples: Mapping[str, int], order: Order = None
    ) -> list[Stack]:
        """Give the stacks that judge a frame with these types."""
        task = self.task
        key = (*(schema[name] for name in task.reads), *tick_multiples.items(), order)
        if key not in self._stacks:
            split: list[list[str]] = []
            is_small = self.height * len(task.columns) < derive.STREAMED_ROWS
            for names in task.stacks(task.columns, schema):
                kinds = {tick_multiples.get(name, 1) for name in names}
                split += [
                    [name for name in names if tick_multiples.get(name, 1) == kind]
                    for kind in kinds
                ]
            self._stacks[key] = [
                Stack(
                    names,
                    formulas_of(
                        in_frame(task.bound_rules[names[0]], schema),
                        "",
                        tick_multiples.get(names[0], 1),
                        order,
                    ),
                    self.stacked[tuple(names)]
                    if tuple(names) in self.stacked
                    else pl.concat([self.tables[name] for name in names], rechunk=is_small),
                )
                for names in split
            ]
        return self._stacks[key]


# What rows are judged by: a model's parameters, or a task to learn from those very rows.
Basis = Task | Parameters


def task_of(basis: Basis) -> Task:
    """Give the task, or the one that the parameters were learned for."""
    return basis.task if isinstance(basis, Parameters) else basis


def learn(task: Task, measure: Measure, for_others: bool) -> Parameters:
    """Learn parameters. Those `for_others` have sorted keys, and a row for unseen groups."""
    keys, answers = measure(True)
    overall = cache(lambda: measure(False).answers)
    groups, order = keys.height if task.by else 1, None
    if for_others and task.by:
        keys = keys.with_row_index(POSITION).sort(list(task.keys), nulls_last=True)
        order = keys.drop_in_place(POSITION).extend_constant(None, 1)
    height = groups + (order is not None)
    tables, stacked = dict[str, pl.DataFrame](), dict[tuple[str, ...], pl.DataFrame]()
    for names in task.stacks(task.rules, task.dtypes):
        bound_rules = task.bound_rules[names[0]]
        table = derive.run(_statistics(task, names, answers, order), derive.deriving(bound_rules))
        statuses = [parameter("", i, "status") for i in range(len(bound_rules))]
        if task.fallback and any((table[name] == status.TOO_SMALL).any() for name in statuses):
            lent = derive.run(
                _statistics(task, names, overall(), None), derive.deriving(bound_rules)
            )
            lent = lent[pl.int_range(table.height, eager=True) // max(height, 1)]
            beside = table.hstack(lent.rename(lambda name: name + derive.OVERALL))
            table = beside.with_columns(derive.falling_back(bound_rules)).select(table.columns)
        if for_others:
            table = derive.run(table, [derive.redacting(bound_rules)])
        if order is not None:
            is_seen = pl.int_range(pl.len()) % height < groups
            table = table.with_columns(
                pl.when(is_seen | (each != status.TOO_SMALL))
                .then(each)
                .otherwise(code(status.UNSEEN))
                for each in map(pl.col, statuses)
            )
        stacked[tuple(names)] = table
        tables |= {name: table.slice(i * height, height) for i, name in enumerate(names)}
    parameters = Parameters(task, keys, tables, order is not None)
    parameters.stacked.update(stacked)
    return parameters


def _statistics(
    task: Task,
    names: list[str],
    answers: Mapping[Request, Mapping[str, Any]],
    order: pl.Series | None,
) -> pl.DataFrame:
    """Stack the statistics of some columns. A null in `order` stands for a group without rows."""
    parts: dict[tuple[int, str], list[Any]] = {}
    for name in names:
        for position, bound in enumerate(task.bound_rules[name]):
            for request, fields in bound.requests:
                for statistic, answer in fields.items():
                    parts.setdefault((position, statistic), []).append(answers[request][answer])
    columns = []
    for (position, statistic), pieces in parts.items():
        if order is not None:
            pieces = [_joined([piece])[order] for piece in pieces]
        series = _joined(pieces).alias(parameter("", position, statistic))
        is_known = statistic not in _OF_NO_ROWS or not series.has_nulls()
        columns.append(series if is_known else series.fill_null(_OF_NO_ROWS[statistic]))
    return frame_of(columns)


def _joined(pieces: list[Any]) -> pl.Series:
    if len(pieces[0]) >= derive.STREAMED_ROWS:
        # A table that is streamed needn't be in one piece.
        return pl.concat([pl.Series(piece, nan_to_null=True) for piece in pieces], rechunk=False)
    if isinstance(pieces[0], pl.Series):
        return joined(pieces)
    import numpy as np

    return pl.Series(np.concatenate(pieces), nan_to_null=True)


def find_model_rows(keys: pl.DataFrame, parameters: Parameters) -> pl.Series:
    """Give the model's group for each row of `keys`, or the last row, for the unseen."""
    return parameters.key_match(tuple(keys.dtypes)).by_join(keys)
