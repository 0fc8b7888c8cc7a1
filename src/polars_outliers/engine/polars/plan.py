"""Verdicts as one lazy plan with no Python in it."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import polars as pl

from polars_outliers.base.columns import PREFIX, col, struct
from polars_outliers.base.unstable import join_small
from polars_outliers.engine import derive
from polars_outliers.engine.formulas import (
    Formulas,
    View,
    formulas_of,
    in_frame,
    parameter,
    root_names,
)
from polars_outliers.engine.parameters import MODEL_ROW, Parameters
from polars_outliers.engine.polars.backend import addends_of
from polars_outliers.engine.polars.statistics import answer, measuring
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import COUNTS, POSITION, ROW, Column, Verdicts, carried
from polars_outliers.rules.fences import SIDES


class NativeVerdicts(Verdicts):
    """A lazy frame, judged by a model or else by what it learns from its own rows.

    The parameters of all columns lie side by side in one table, and reach the rows by one join.
    """

    def __init__(self, frame: pl.LazyFrame, task: Task, model: Parameters | None = None) -> None:
        self.task, self.schema, self._model = task, frame.collect_schema(), model
        # Both learning and judging read the rows, and a random source would give each its own.
        self.frame = frame if model else frame.cache()
        order = None if task.order_by is None else (task.order_by, self.schema[task.order_by])
        self._formulas = {
            name: formulas_of(in_frame(task.bound_rules[name], self.schema), str(i), order=order)
            for i, name in enumerate(task.columns)
        }

    def column(self, name: str) -> pl.Expr:
        return col(name)

    def flag(self, column: str) -> pl.Expr:
        return self._formulas[column].stages(_flag).results["flag"]

    def new_values(self, view: View) -> dict[str, Column]:
        return {name: fields["new"] for name, fields in self.every_row(view).items()}

    def put(self, new: Mapping[str, Column], spared: Column | None) -> dict[str, Column]:
        changed = {n: self.flag(n) if spared is None else self.flag(n) & ~spared for n in new}
        return {name: pl.when(changed[name]).then(new[name]).otherwise(col(name)) for name in new}

    def every_row(self, view: View) -> dict[str, Mapping[str, Column]]:
        return {name: formulas.stages(view).results for name, formulas in self._formulas.items()}

    def findings(self, view: View, *options: object, carry: Sequence[str] = ()) -> pl.LazyFrame:
        flags = {f"{_FLAG}{i}": self.flag(name) for i, name in enumerate(self._formulas)}
        theirs = {carried(i): col(name) for i, name in enumerate(carry)}
        rows = self.attach(self._shared.with_row_index(ROW), flags.values())
        rows = rows.select(ROW, *map(col, self.task.reads), **flags, **theirs)
        rows = rows.filter(pl.any_horizontal(*flags)).cache()

        def of_column(position: int, flag: str, formulas: Formulas) -> pl.LazyFrame:
            # All terms but the limits are brought to the outliers alone.
            results = formulas.stages(view, *options).results
            found = self.attach(rows.filter(flag), results.values())
            return found.select(
                ROW, pl.lit(position, pl.UInt32).alias(POSITION), *theirs, **results
            )

        return pl.concat(map(of_column, range(len(flags)), flags, self._formulas.values()))

    def counts(self) -> pl.LazyFrame:
        marks: dict[str, pl.Expr] = {}
        columns, size = [], f"{PREFIX}rows"
        for i, formulas in enumerate(self._formulas.values()):
            own = {
                f"{PREFIX}{name}{i}": mark for name, mark in formulas.stages(_marks).results.items()
            }
            marks |= own
            fields = dict(zip(formulas.stages(_marks).results, map(pl.col, own), strict=True))
            if formulas.is_constant:
                rest = pl.col(size) - fields["missing"] - fields["below"] - fields["above"]
                fields["unjudged"] = pl.when(formulas.term(Formulas.judged)).then(0).otherwise(rest)
            counts = {name: fields[name].cast(pl.Int64) for name in COUNTS if name != "rows"}
            columns.append({"status": formulas.term(Formulas.status), **counts})
        keys = [col(name) for name in self.task.by]
        marked = self.attach(self.frame, marks.values()).select(*keys, **marks)
        sums = [pl.len().alias(size), pl.col(list(marks)).sum()]
        counted = marked.group_by(keys).agg(sums) if keys else marked.select(sums)
        own_keys = [f"{key} own" for key in self.task.keys]
        counted = counted.with_columns(**dict(zip(own_keys, keys, strict=True)))
        counted = self.attach(counted, (each for own in columns for each in own.values()))
        long = to_long(counted, [*own_keys, size], columns).rename(
            dict(zip(own_keys, self.task.keys, strict=True))
        )
        return long.with_columns(rows=pl.col(size).cast(pl.Int64))

    def totals(self) -> pl.LazyFrame:
        addends: dict[str, pl.Expr] = {}
        columns = []
        for i, name in enumerate(self.task.columns):
            own = addends_of(col(name), self.schema[name])
            addends |= {f"{PREFIX}{field}{i}": each for field, each in own.items()}
            columns.append({field: pl.col(f"{PREFIX}{field}{i}") for field in own})
        keys, sums = list(self.task.keys), pl.col(list(addends)).sum()
        rows = self._shared.select(*self.task.key_columns, **addends)
        table = rows.group_by(keys).agg(sums) if keys else rows.select(sums)
        return to_long(table, keys, columns).cast({"parts": pl.Int64})

    def show(self, view: View, *options: object) -> list[pl.LazyFrame]:
        """Give what `Parameters.show` does."""
        stages = ([derive.redacting(b.bound_rules, b.tag)] for b in self._formulas.values())
        table = derive.run(self._table, derive.side_by_side(stages)).cache()
        of_groups = (formulas_of(b.bound_rules, b.tag) for b in self._formulas.values())
        return [
            table.select(*self.task.keys, pl.lit(i, pl.UInt32).alias(POSITION), **view(b, *options))
            for i, b in enumerate(of_groups)
        ]

    def attach(self, rows: pl.LazyFrame, results: Iterable[Column]) -> pl.LazyFrame:
        """Add the terms that some expressions use."""
        names = set(root_names(each for each in results if isinstance(each, pl.Expr)))
        per_group: dict[str, pl.Expr] = {}
        per_row: dict[str, pl.Expr] = {}
        for formulas in self._formulas.values():
            carried_terms, added_terms = formulas.carrying(names)
            per_group |= carried_terms
            per_row |= added_terms
        return self._carry(rows, per_group).with_columns(**per_row) if per_group else rows

    def _carry(self, rows: pl.LazyFrame, terms: Mapping[str, pl.Expr]) -> pl.LazyFrame:
        task, model = self.task, self._model
        if not task.by:
            if model is None:
                return rows.join(self._table.select(**terms), how="cross", maintain_order="left")
            return rows.with_columns(_constants(self._table.select(**terms).collect()))
        rows = rows.with_columns(task.key_columns)
        if model is None:
            return join_small(rows, self._table.select(*task.keys, **terms), list(task.keys))
        match = model.key_match(tuple(self.schema[name] for name in task.by))
        table = self._table.with_columns(**terms).select(list(terms)).collect()
        known = match.known.hstack(table[match.known[MODEL_ROW]])
        rows = join_small(rows.with_columns(match.casts), known.lazy(), list(task.keys))

        def or_unseen(term: pl.Series, unseen: pl.Expr) -> pl.Expr:
            if term.tail(1).has_nulls():
                return pl.col(term.name)
            if term.has_nulls():
                return pl.when(pl.col(MODEL_ROW).is_not_null()).then(term.name).otherwise(unseen)
            return pl.col(term.name).fill_null(unseen)

        return rows.with_columns(map(or_unseen, table, _constants(table.tail(1))))

    @cached_property
    def _shared(self) -> pl.LazyFrame:
        return self.frame.cache() if self._model else self.frame

    @cached_property
    def _table(self) -> pl.LazyFrame:
        """A row for each group, with the parameters of every column."""
        if self._model is None:
            table = self._learned(grouped=True)
            if not self.task.fallback:
                return table.cache()
            overall = self._learned(grouped=False).select(pl.all().name.suffix(derive.OVERALL))
            stages = ([derive.falling_back(b.bound_rules, b.tag)] for b in self._formulas.values())
            table = table.join(overall, how="cross")
            return derive.run(table, derive.side_by_side(stages)).cache()
        return pl.LazyFrame(
            series.alias(series.name.replace(PREFIX, PREFIX + formulas.tag, 1))
            for name, formulas in self._formulas.items()
            for series in self._model.tables[name]
        )

    def _learned(self, grouped: bool) -> pl.LazyFrame:
        task, keys = self.task, self.task.key_columns if grouped else []
        table = measuring(task.requests, task.dtypes, bool(keys)).of_groups(self.frame, keys)
        statistics = [
            pl.col(answer(task.requests[request], field)).alias(
                parameter(formulas.tag, position, name)
            )
            for formulas in self._formulas.values()
            for position, bound in enumerate(formulas.bound_rules)
            for request, fields in bound.requests
            for name, field in fields.items()
        ]
        stages = (
            derive.deriving(formulas.bound_rules, formulas.tag)
            for formulas in self._formulas.values()
        )
        table = table.select(*(task.keys if grouped else ()), *statistics)
        return derive.run(table, derive.side_by_side(stages))


_FLAG = f"{PREFIX}flag"


def _constants(row: pl.DataFrame) -> list[pl.Expr]:
    # By way of the number underneath, since Python's times end at microseconds.
    plain = (each.to_physical() if each.dtype.is_temporal() else each for each in row)
    pairs = zip(plain, row, strict=True)
    return [pl.lit(value.item()).cast(each.dtype).alias(each.name) for value, each in pairs]


def _flag(formulas: Formulas) -> dict[str, pl.Expr]:
    return {"flag": formulas.flag()}


def _marks(formulas: Formulas) -> dict[str, pl.Expr]:
    below, above = map(formulas.beyond, SIDES)
    marks = {"missing": formulas.missing(), "below": below, "above": above}
    return marks if formulas.is_constant else marks | {"unjudged": formulas.unjudged()}


def to_long(
    frame: pl.LazyFrame, index: Sequence[str], columns: Sequence[Mapping[str, pl.Expr]]
) -> pl.LazyFrame:
    """Give each row once for each of `columns`, which all have the same fields."""
    structs = {
        f"{PREFIX}struct{i}": struct({POSITION: pl.lit(i, pl.UInt32), **fields})
        for i, fields in enumerate(columns)
    }
    names = {"variable_name": f"{PREFIX}variable", "value_name": f"{PREFIX}fields"}
    stacked = frame.select(*index, **structs).unpivot(list(structs), index=index, **names)
    return stacked.drop(names["variable_name"]).unnest(names["value_name"])
