"""Verdicts as one lazy plan with no Python in it."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.columns import PREFIX, col
from polars_outliers.base.unstable import join_small
from polars_outliers.engines import settle
from polars_outliers.engines.bounds import Bounds, View, bounds_of, meeting, parameter, root_names
from polars_outliers.engines.parameters import Parameters
from polars_outliers.engines.polars.rows import total_columns
from polars_outliers.engines.polars.stack import stack
from polars_outliers.engines.polars.statistics import answer, measuring
from polars_outliers.engines.slots import SLOT, matching
from polars_outliers.engines.task import Task
from polars_outliers.engines.verdicts import COUNTS, POSITION, ROW, Column, Verdicts, carried
from polars_outliers.rules.base import SIDES


class Planned(Verdicts):
    """A lazy frame, judged by a model or else by what it learns from its own rows.

    The parameters of all columns lie side by side in one table, and reach the rows by one join.
    """

    def __init__(self, frame: pl.LazyFrame, task: Task, model: Parameters | None = None) -> None:
        self.task, self.schema, self._model = task, frame.collect_schema(), model
        # Both learning and judging read the rows, and a random source would give each its own.
        self.frame = frame if model else frame.cache()
        self._bounds = {
            name: bounds_of(meeting(task.checks[name], self.schema), str(i))
            for i, name in enumerate(task.columns)
        }

    def column(self, name: str) -> pl.Expr:
        return col(name)

    def flag(self, column: str) -> pl.Expr:
        return self._bounds[column].results(_flag)[0]["flag"]

    def new_values(self, view: View) -> dict[str, Column]:
        return {name: fields["new"] for name, fields in self.every_row(view).items()}

    def put(self, new: Mapping[str, Column], spared: Column | None) -> dict[str, Column]:
        changed = {n: self.flag(n) if spared is None else self.flag(n) & ~spared for n in new}
        return {name: pl.when(changed[name]).then(new[name]).otherwise(col(name)) for name in new}

    def every_row(self, view: View) -> dict[str, Mapping[str, Column]]:
        return {name: bounds.results(view)[0] for name, bounds in self._bounds.items()}

    def findings(self, view: View, *options: object, carry: Sequence[str] = ()) -> pl.LazyFrame:
        columns = {name: bounds.results(view, *options)[0] for name, bounds in self._bounds.items()}
        used = [*map(self.flag, columns), *(e for own in columns.values() for e in own.values())]
        flags = {name: self.flag(name).alias(f"{_FLAG}{i}") for i, name in enumerate(columns)}
        rows = self.attach(self._shared.with_row_index(ROW), used).with_columns(flags.values())
        theirs = {carried(i): col(name) for i, name in enumerate(carry)}
        rows = rows.filter(pl.any_horizontal(f"{_FLAG}{i}" for i in range(len(flags)))).cache()
        return pl.concat(
            rows.filter(f"{_FLAG}{i}").select(ROW, pl.lit(i, pl.UInt32).alias(POSITION), **own, **theirs)
            for i, own in enumerate(columns.values())
        )

    def counts(self) -> pl.LazyFrame:
        sums: dict[str, pl.Expr] = {f"{PREFIX}rows": pl.len()}
        marks, columns = {}, []
        for i, bounds in enumerate(self._bounds.values()):
            fields = {}
            for name, mark in bounds.results(_counted)[0].items():
                own = f"{PREFIX}{name}{i}"
                marks[own], fields[name] = mark, pl.col(own)
                sums[own] = pl.col(own).min() if name == "status" else pl.col(own).sum()
            columns.append(fields)
        marked = self.attach(self.frame, marks.values()).select(*self.task.key_columns, **marks)
        counted = stack(self._by_group(marked, sums), [*self.task.keys, f"{PREFIX}rows"], columns)
        return counted.rename({f"{PREFIX}rows": "rows"}).select(
            *self.task.keys,
            POSITION,
            pl.col("status").fill_null(status.TOO_SMALL),
            pl.col(COUNTS).cast(pl.Int64),
        )

    def totals(self) -> pl.LazyFrame:
        sums, columns = {}, []
        for i, name in enumerate(self.task.columns):
            totals = total_columns(col(name), self.schema[name])
            sums |= {f"{PREFIX}{field}{i}": total for field, total in totals.items()}
            columns.append({field: pl.col(f"{PREFIX}{field}{i}") for field in totals})
        table = self._by_group(self._shared.with_columns(self.task.key_columns), sums)
        return stack(table, list(self.task.keys), columns)

    def show(self, view: View, *options: object) -> list[pl.LazyFrame]:
        """Give what `Parameters.show` does."""
        stages = ([settle.disclosing(b.checks, b.tag)] for b in self._bounds.values())
        table = settle.run(self._table, settle.side_by_side(stages)).cache()
        return [
            table.select(*self.task.keys, pl.lit(i, pl.UInt32).alias(POSITION), **view(b, *options))
            for i, b in enumerate(self._bounds.values())
        ]

    def attach(self, rows: pl.LazyFrame, results: Iterable[Column]) -> pl.LazyFrame:
        """Add the terms that some expressions use."""
        of_groups: dict[str, pl.Expr] = {}
        of_rows: dict[str, pl.Expr] = {}
        tagged: dict[str, list[str]] = {}
        for name in root_names(each for each in results if isinstance(each, pl.Expr)):
            tagged.setdefault(name.partition(":")[0], []).append(name)
        for bounds in self._bounds.values():
            route = bounds.route(tagged.get(PREFIX + bounds.tag, ()))
            of_groups |= route.of_groups
            of_rows |= route.of_rows
        return self._carry(rows, of_groups).with_columns(**of_rows) if of_groups else rows

    def _carry(self, rows: pl.LazyFrame, terms: Mapping[str, pl.Expr]) -> pl.LazyFrame:
        task, model = self.task, self._model
        if not task.by:
            if model is None:
                return rows.join(self._table.select(**terms), how="cross", maintain_order="left")
            return rows.with_columns(_constants(self._table.select(**terms).collect()))
        rows = rows.with_columns(task.key_columns)
        if model is None:
            return join_small(rows, self._table.select(*task.keys, **terms), list(task.keys))
        own = pl.Schema({key: self.schema[name] for key, name in task.keys.items()})
        casts, known = matching(own, model)
        table = self._table.with_columns(**terms).select(list(terms)).collect()
        known = known.hstack(table[known[SLOT]])
        rows = join_small(rows.with_columns(casts), known.lazy(), list(task.keys))

        def or_unseen(term: pl.Series, unseen: pl.Expr) -> pl.Expr:
            if term.has_nulls():
                return pl.when(pl.col(SLOT).is_not_null()).then(term.name).otherwise(unseen)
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
                return table
            overall = self._learned(grouped=False).select(pl.all().name.suffix(settle.OVERALL))
            stages = ([settle.falling_back(b.checks, b.tag)] for b in self._bounds.values())
            return settle.run(table.join(overall, how="cross"), settle.side_by_side(stages))
        return pl.LazyFrame(
            series.alias(series.name.replace(PREFIX, PREFIX + bounds.tag, 1))
            for name, bounds in self._bounds.items()
            for series in self._model.tables[name]
        )

    def _learned(self, grouped: bool) -> pl.LazyFrame:
        task, keys = self.task, self.task.key_columns if grouped else []
        table = measuring(task.jobs, task.dtypes, bool(keys)).of_groups(self.frame, keys)
        statistics = [
            pl.col(answer(task.jobs[job], field)).alias(parameter(bounds.tag, position, name))
            for bounds in self._bounds.values()
            for position, check in enumerate(bounds.checks)
            for job, fields in check.requests
            for name, field in fields.items()
        ]
        stages = (settle.settling(bounds.checks, bounds.tag) for bounds in self._bounds.values())
        table = table.select(*(task.keys if grouped else ()), *statistics)
        return settle.run(table, settle.side_by_side(stages))

    def _by_group(self, rows: pl.LazyFrame, sums: Mapping[str, pl.Expr]) -> pl.LazyFrame:
        return (
            rows.group_by(list(self.task.keys)).agg(**sums) if self.task.by else rows.select(**sums)
        )


_FLAG = f"{PREFIX}flag"


def _constants(row: pl.DataFrame) -> list[pl.Expr]:
    # By way of the number underneath, since Python's times end at microseconds.
    plain = (each.to_physical() if each.dtype.is_temporal() else each for each in row)
    pairs = zip(plain, row, strict=True)
    return [pl.lit(value.item()).cast(each.dtype).alias(each.name) for value, each in pairs]


def _flag(bounds: Bounds) -> dict[str, pl.Expr]:
    return {"flag": bounds.flag()}


def _counted(bounds: Bounds) -> dict[str, pl.Expr]:
    below, above = map(bounds.beyond, SIDES)
    marks = {"missing": bounds.missing(), "unjudged": bounds.unjudged()}
    return {"status": bounds.term("status"), **marks, "below": below, "above": above}
