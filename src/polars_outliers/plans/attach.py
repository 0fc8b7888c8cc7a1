"""Bringing each group's parameters to its rows, with one ordered join."""

from functools import partial

import polars as pl

from polars_outliers.base.columns import PREFIX, as_float, col, family, tick
from polars_outliers.base.tolerance import FENCE_EPSILONS, epsilon
from polars_outliers.plans.fences import ColumnFences, LineFences, RuleFences
from polars_outliers.plans.learn import Learned
from polars_outliers.plans.native import measure_beside
from polars_outliers.plans.settle import settle_table
from polars_outliers.plans.task import Check, Schema
from polars_outliers.rules.base import LineRule

_SEEN = f"{PREFIX}seen"


class Attachment:
    """Hands out each column's fences, and then attaches the terms that they turned out to need."""

    def __init__(self, learned: Learned, schema: Schema) -> None:
        self.learned = learned
        self.task = learned.task
        self.schema = schema
        self._terms: dict[str, pl.Expr] = {}

    def fences(self, column: str) -> ColumnFences:
        """Return expressions that hold on the result of a later `attach`."""
        rules = [self._rule_fences(check) for check in self.task.checks_of[column]]
        return ColumnFences(self._value(column), self.schema[column], rules, self._step(column))

    def flag(self, column: str) -> pl.Expr:
        return self.fences(column).flag()

    def attach(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Add the keys under their working names, and the terms."""
        task, groups, unseen = self.task, self.learned.groups, self.learned.unseen
        if not self._terms:
            return frame
        if not task.by:
            if isinstance(groups, pl.DataFrame):
                return frame.with_columns(**self._literals(groups))
            if self.learned.beside:
                return settle_table(measure_beside(frame, task), task).with_columns(**self._terms)
            return frame.join(groups.select(**self._terms), how="cross", maintain_order="left")
        table = groups.lazy().select(*task.keys, **self._terms)
        frame = with_keys(frame, self.learned)
        for key, name in zip(task.keys, task.by, strict=True):
            frame, table = _match(frame, table, key, self.schema[name], task.dtypes[name])
        if unseen is not None:
            table = table.with_columns(pl.lit(True).alias(_SEEN))
        frame = frame.join(
            table,
            on=task.keys,
            how="left",
            nulls_equal=True,
            maintain_order="left",
            build_side="force_right",
        )
        if unseen is None:
            return frame
        return frame.with_columns(
            pl.when(pl.col(_SEEN).is_not_null()).then(pl.col(name)).otherwise(other).alias(name)
            for name, other in self._literals(unseen).items()
        )

    def _literals(self, parameters: pl.DataFrame) -> dict[str, pl.Expr]:
        row = parameters.select(**self._terms)
        return {series.name: pl.lit(series.item(), series.dtype) for series in row}

    def _to_rows(self, check: str, name: str, term: pl.Expr) -> pl.Expr:
        self._terms[f"{check}_{name}"] = term
        return pl.col(f"{check}_{name}")

    def _rule_fences(self, check: Check) -> RuleFences:
        get, to_rows = pl.col(check.name).struct.field, partial(self._to_rows, check.name)
        if not isinstance(check.rule, LineRule):
            coarser = max(epsilon(types[check.column]) for types in (self.schema, self.task.dtypes))
            return RuleFences(check.rule, get, to_rows, coarser)
        names = check.rule.predictors
        return LineFences(
            check.rule,
            get,
            to_rows,
            epsilon=self._added_error(check.column),
            predictors=[self._value(name) for name in names],
            predictor_epsilons=[self._added_error(name) for name in names],
        )

    def _added_error(self, name: str) -> float:
        own = epsilon(self.schema[name])
        return FENCE_EPSILONS * own if own > epsilon(self.task.dtypes[name]) else 0.0

    def _step(self, name: str) -> float:
        own, learned = self.schema[name], self.task.dtypes[name]
        return tick(own) / tick(learned) if own.is_temporal() else 1.0

    def _value(self, name: str) -> pl.Expr:
        value, step = as_float(col(name), self.schema[name]), self._step(name)
        return value if step == 1 else value * step


def with_keys(frame: pl.LazyFrame, learned: Learned) -> pl.LazyFrame:
    """Add the keys under their working names."""
    task = learned.task
    return frame.with_columns(**dict(zip(task.keys, map(col, task.by), strict=True)))


def _match(
    frame: pl.LazyFrame, table: pl.LazyFrame, name: str, own: pl.DataType, learned: pl.DataType
) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """Give a key one type on both sides of the join, so that it matches by value."""
    key = pl.col(name)
    if own == learned:
        return frame, table
    if family(own) == "text":
        return frame.with_columns(key.cast(pl.String)), table.with_columns(key.cast(pl.String))
    if own == pl.Null:
        return frame.with_columns(key.cast(learned)), table
    # A learned key that the frame's type can't hold matches none of its rows.
    cast = key.cast(own, strict=False)
    if learned != pl.Null:
        table = table.filter(cast.cast(learned, strict=False).eq_missing(key))
    return frame, table.with_columns(cast)
