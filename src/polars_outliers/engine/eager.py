"""Verdicts on rows in memory. The findings are sparse, so a view costs what the outliers cost."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import polars as pl

from polars_outliers.base.columns import frame_of, joined, repeat_each
from polars_outliers.engine.backend import Backend
from polars_outliers.engine.findings import ORDER, THREADED_ROWS, Findings
from polars_outliers.engine.formulas import Formulas, View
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


class EagerVerdicts(Verdicts):
    """Rows in memory, judged. Each part of the work is done once, when a view first needs it."""

    def __init__(self, backend: Backend, tick_multiples: Mapping[str, int]) -> None:
        self.backend, self.parameters = backend, backend.parameters
        self.task, self.frame, self.schema = backend.task, backend.frame, backend.frame.schema
        order_by, has_gaps = self.task.order_by, len(backend.null_order_rows) > 0
        order = (ORDER, self.schema[order_by]) if order_by is not None and has_gaps else None
        stacks = self.parameters.stacks(self.schema, tick_multiples, order)
        # No part refers back to this object, so the frame is freed as soon as it is.
        self._findings = [Findings(stack, backend) for stack in stacks]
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
        """Give the formulas of a column's stack."""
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
        return {name: self.at(name, None, view).to_dict() for name in self.task.columns}

    def residuals(self, column: str, rule: Rule) -> pl.Series:
        """Give each value less its centre by the column's first learned `rule`, on its scale."""
        if (found := self.backend.candidates(rule)) and (own := found[column].residuals):
            return pl.Series(own())
        return self.at(column, None, _residuals).to_series()

    def at(self, column: str, rows: pl.Series | None, view: View, *options: object) -> pl.DataFrame:
        """Give a view of a column's values in some rows, or in all."""
        findings, position = self._place[column]
        if rows is None:
            rows = pl.int_range(self.frame.height, dtype=pl.UInt32, eager=True)
        return findings.at({position: rows}, view, *options)

    def accept(self, rows: Mapping[str, pl.Series]) -> None:
        """Count some outliers of some columns as `accepted` instead. Call it before any view."""
        for each in self._findings:
            cells = {
                i: rows.get(name, each.outliers[i].clear()) for i, name in enumerate(each.columns)
            }
            each.accept(cells)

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
        totals = map(self.backend.totals, columns)
        return pl.concat(map(self._of_groups, self._findings, totals)).lazy()

    @cached_property
    def all_judged(self) -> bool:
        """Whether every value has fences, which is known without counting."""
        return all(each.all_judged for each in self._findings)

    def _of_groups(self, findings: Findings, table: pl.DataFrame) -> pl.DataFrame:
        count = len(findings.columns)
        keys = [joined([key] * count) for key in self.backend.keys]
        positions = [self.task.positions[name] for name in findings.columns]
        position = repeat_each(positions, [self.backend.group_count] * count).alias(POSITION)
        return frame_of([*keys, position, *table])


def _residuals(formulas: Formulas) -> dict[str, pl.Expr]:
    return {"residual": formulas.term(Formulas.residual)}
