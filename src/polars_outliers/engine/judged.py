"""Verdicts on rows in memory. The findings are sparse, so a view costs what the outliers cost."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import polars as pl

from polars_outliers.base.columns import col, frame_of, is_present
from polars_outliers.engine.findings import ORDER, THREADED_ROWS, Findings
from polars_outliers.engine.formulas import Formulas, View, parameter
from polars_outliers.engine.parameters import Parameters
from polars_outliers.engine.rows import Rows
from polars_outliers.engine.series import joined, spread
from polars_outliers.engine.verdicts import (
    PLACE,
    POSITION,
    ROW,
    Column,
    Compact,
    Verdicts,
    carried,
)
from polars_outliers.kernels.sources import pool
from polars_outliers.rules import Rule
from polars_outliers.rules.base import Examination

_NO_ROWS = pl.Series(dtype=pl.UInt32)


class Judged(Verdicts):
    """Rows in memory, judged. Each part of the work is done once, when a view first needs it."""

    def __init__(self, rows: Rows, parameters: Parameters, grains: Mapping[str, int]) -> None:
        self.rows, self.parameters = rows, parameters
        self.task, self.frame, self.schema = parameters.task, rows.frame, rows.frame.schema
        slots = rows.slots(parameters) if parameters.has_unseen else None
        # No part refers back to this object, so the frame is freed as soon as it is.
        self._examined = examined = _Examiner(rows, parameters, slots).examine
        timeless, order = _NO_ROWS, None
        if (name := self.task.order_by) is not None:
            gaps = self.frame.select(gap=~is_present(col(name), self.schema[name])).to_series()
            if gaps.any():
                timeless, order = gaps.arg_true(), (ORDER, self.schema[name])
        bundles = parameters.bundles(self.schema, grains, order)
        self._findings = [Findings(bundle, rows, slots, examined, timeless) for bundle in bundles]
        self._place = {n: (each, i) for each in self._findings for i, n in enumerate(each.columns)}

    def column(self, name: str) -> pl.Series:
        return self.frame.get_column(name)

    def flag(self, column: str) -> pl.Series:
        findings, position = self._place[column]
        return findings.flags[position]

    def outlier_rows(self, column: str) -> pl.Series:
        """Give the rows of a column's outliers, in rising order."""
        findings, position = self._place[column]
        return findings.outliers[position]

    def formulas(self, column: str) -> Formulas:
        """Give the formulas of a column's bundle."""
        return self._place[column][0].formulas

    def new_values(self, view: View) -> dict[str, Column]:
        new: dict[str, Column] = {}
        for each in self._findings:
            values = self.column(each.columns[0]).clear()
            # Building the view refuses one that the rules can't give, with or without outliers.
            if each.formulas.stages(view) and any(map(len, each.outliers.values())):
                values = each.at(each.outliers, view)["new"]
            parts = each.split(each.outliers, values)
            new.update(zip(each.columns, parts.values(), strict=True))
        return {name: new[name] for name in self.task.columns}

    def put(self, new: Mapping[str, Column], spared: Column | None) -> dict[str, Column]:
        def put(name: str) -> pl.Series:
            rows, values, old = self.outlier_rows(name), new[name], self.frame.get_column(name)
            assert isinstance(values, pl.Series)
            if isinstance(spared, pl.Series):
                changed = ~spared[rows]
                rows, values = rows.filter(changed), values.filter(changed)
            return old.scatter(rows, values) if len(rows) else old

        each = pool.run if self.frame.height >= THREADED_ROWS else map
        return dict(zip(new, each(put, new), strict=True))

    def every_row(self, view: View) -> dict[str, Mapping[str, Column]]:
        return {name: self._every_value(name, view).to_dict() for name in self.task.columns}

    def residuals(self, column: str, rule: Rule) -> pl.Series:
        """Give each value less its centre by the column's first learned `rule`, on its scale."""
        if (found := self._examined(rule)) and (own := found[column].residuals):
            return pl.Series(own())
        return self._every_value(column, _residuals).to_series()

    def _every_value(self, column: str, view: View) -> pl.DataFrame:
        findings, position = self._place[column]
        everyone = pl.int_range(self.frame.height, dtype=pl.UInt32, eager=True)
        return findings.at({position: everyone}, view)

    def select(self, columns: Mapping[str, Column]) -> pl.DataFrame:
        """Gather the columns of a view in a frame."""
        named = [each.alias(name) for name, each in columns.items()]
        ready = [each for each in named if isinstance(each, pl.Series)]
        return frame_of(ready) if len(ready) == len(named) else self.frame.select(named)

    def findings(self, view: View, *options: object, carry: Sequence[str] = ()) -> pl.LazyFrame:
        return self.compact(view, None, *options, carry=carry).flat().drop(PLACE).lazy()

    def compact(
        self, own: View, shared: View | None, *options: object, carry: Sequence[str] = ()
    ) -> Compact:
        """Give the `findings` of two views. One that groups have `shared` needs constant fences."""
        keys = {name: key for key, name in self.task.keys.items()}
        theirs = {carried(i): keys[name] for i, name in enumerate(carry) if name in keys}
        parts = []
        for each in self._findings:
            groups = self._of_groups(each, pl.DataFrame())
            groups = frame_of(
                [groups[POSITION], *(groups[key].alias(n) for n, key in theirs.items())]
            )
            groups = each.of_groups(groups, shared, *options) if shared else groups
            parts.append(Compact(each.at(each.outliers, own, *options, placed=True), groups))
        found, groups = Compact.of(parts)
        labels = {carried(i): name for i, name in enumerate(carry) if name not in keys}
        found = found.hstack([self.column(name)[found[ROW]].alias(n) for n, name in labels.items()])
        return Compact(found, groups)

    @property
    def is_constant(self) -> bool:
        """Whether all rows of a group have the same fences, in every column."""
        return all(each.formulas.is_constant for each in self._findings)

    def counts(self) -> pl.LazyFrame:
        return self.counted.lazy()

    @cached_property
    def counted(self) -> pl.DataFrame:
        """The `counts`, and as `learned` those of the outliers by learned fences."""
        return pl.concat([self._of_groups(each, each.counts) for each in self._findings])

    def totals(self) -> pl.LazyFrame:
        columns = (list(map(self.frame.get_column, each.columns)) for each in self._findings)
        totals = map(self.rows.totals, columns)
        return pl.concat(map(self._of_groups, self._findings, totals)).lazy()

    @cached_property
    def all_judged(self) -> bool:
        """Whether every value has fences, which is known without counting."""
        return all(each.all_judged for each in self._findings)

    def _of_groups(self, findings: Findings, table: pl.DataFrame) -> pl.DataFrame:
        count = len(findings.columns)
        keys = [joined([key] * count) for key in self.rows.keys]
        positions = [self.task.positions[name] for name in findings.columns]
        return frame_of(
            [*keys, spread(positions, [self.rows.group_count] * count).alias(POSITION), *table]
        )


def _residuals(formulas: Formulas) -> dict[str, pl.Expr]:
    return {"residual": formulas.term(Formulas.residual)}


class _Examiner:
    """Runs the kernels of each rule once, for all its columns."""

    def __init__(self, rows: Rows, parameters: Parameters, slots: pl.Series | None) -> None:
        self._rows, self._parameters, self._slots = rows, parameters, slots
        self._found: dict[Rule, dict[str, Examination] | None] = {}

    def examine(self, rule: Rule) -> dict[str, Examination] | None:
        task, schema = self._parameters.task, self._rows.frame.schema

        def parameters_of(column: str) -> dict[str, Any]:
            start = parameter("", task.rules[column].index(rule), "")
            table = self._parameters.tables[column].select(pl.selectors.starts_with(start))
            table = table if self._slots is None else table[self._slots]
            return {each.name.removeprefix(start): each.to_numpy() for each in table}

        if rule not in self._found:
            names = [name for name in task.columns if rule in task.rules[name]]
            checks = (task.checks[name][task.rules[name].index(rule)] for name in names)
            subjects = [check.subject.meeting(schema) for check in checks]
            found = self._rows.examine(rule, subjects, parameters_of)
            self._found[rule] = None if found is None else dict(zip(names, found, strict=True))
        return self._found[rule]
