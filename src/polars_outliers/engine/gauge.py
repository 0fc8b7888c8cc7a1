"""Measuring where the bulk of each group lies: in a batch, and for residuals also in a fit.

The quantiles are measured as any fit measures its own, so they are exact however rows are split.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.columns import PREFIX, col
from polars_outliers.engine.batches import judge_scan
from polars_outliers.engine.choice import Backend
from polars_outliers.engine.formulas import lookup, meeting, parameter
from polars_outliers.engine.judged import Judged
from polars_outliers.engine.judging import fit, judge
from polars_outliers.engine.parameters import Parameters
from polars_outliers.engine.slots import find_slots
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import POSITION
from polars_outliers.rules.baseline import MARKS, Baseline, Marking

# What `Gauge.tally` counts: the values below and above each mark.
TALLIES = [f"{side} {mark}" for side in ("below", "above") for mark in MARKS]
# A value within this share of the spread from a mark counts as on it.
_NEAR = 0.01
_CODE = f"{PREFIX}key0"


@dataclass(frozen=True)
class Gauge:
    """Measures a model's columns, each by its first learned rule.

    A measurement has the keys, `POSITION`, the count `n` and the `MARKS` of each group and column.
    """

    parameters: Parameters
    backend: Backend = "auto"

    @cached_property
    def baselines(self) -> dict[str, Baseline]:
        """The columns that have a learned rule."""
        task = self.parameters.task
        found = {name: Baseline.of(task.checks[name]) for name in task.columns}
        return {name: each for name, each in found.items() if each.check.rule.learns}

    @property
    def has_residuals(self) -> bool:
        return any(baseline.of_residuals for baseline in self.baselines.values())

    def expected(self, groups: pl.DataFrame) -> pl.DataFrame:
        """Give `Baseline.numbers` for rows that have the keys and a `POSITION`."""
        parameters, task, tables = self.parameters, self.parameters.task, []
        for name in task.columns:
            table, baseline = parameters.tables[name], Baseline.of(task.checks[name])
            get, start = lookup("", baseline.index), parameter("", baseline.index, "")
            stored = [each.removeprefix(start) for each in table.columns if each.startswith(start)]
            is_judged = (get("status") <= status.FALLBACK) & (name in self.baselines)
            numbers = {
                n: pl.when(is_judged).then(e) for n, e in baseline.numbers(get, stored).items()
            }
            tables.append(table.select(**numbers, is_own=get("status") < status.FALLBACK))
        slots = find_slots(groups[list(task.keys)], parameters) if task.by else 0
        return pl.concat(tables)[groups[POSITION] * parameters.slots + slots]

    def measure(self, verdicts: Judged) -> pl.DataFrame:
        """Measure rows in memory, which hold whole groups."""
        rows, grouped = verdicts.rows, bool(verdicts.task.by)
        # The rows are grouped already, and codes are quicker to group again than keys.
        codes = [rows.codes.alias(_CODE)] if grouped else []
        values = pl.DataFrame([*codes, *self._values(verdicts)])
        table = self.long(fit(values, self.task(values.schema), self.backend))
        return rows.keys[table[_CODE]].hstack(table.drop(_CODE)) if grouped else table

    def measure_scan(self, frame: pl.LazyFrame, memory: int) -> pl.DataFrame:
        """Measure within about `memory` bytes."""
        batches = judge_scan(frame, self.parameters, self.backend, memory)
        if self.parameters.task.needs_neighbours:
            return pl.concat(map(self.measure, batches))
        if not self.has_residuals:
            return self.measure_values(self.values(frame), memory)
        # Working them out in every pass would take several times as long.
        with TemporaryDirectory(prefix="polars-outliers-") as folder:
            stored = [self.store(Path(folder), verdicts) for verdicts in batches]
            return self.measure_values(pl.concat(stored), memory)

    def measure_values(self, values: pl.LazyFrame, memory: int | None) -> pl.DataFrame:
        """Measure `values`: in passes, if there is a budget."""
        task = self.task(values.collect_schema())
        if memory is None:
            return self.long(fit(values, task, self.backend))
        from polars_outliers.engine.kernel.stores import fit_scan

        return self.long(fit_scan(values, task, memory))

    def store(self, folder: Path, verdicts: Judged) -> pl.LazyFrame:
        """Give the `values` of some rows, by way of a new file in a temporary folder."""
        path = folder / f"{uuid4().hex}.arrow"
        self._keyed(verdicts).write_ipc(path)
        return pl.scan_ipc(path, glob=False)

    def values(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Give the keys and the values to measure, for rules that need no neighbours."""
        task, schema = self.parameters.task, frame.collect_schema()
        if not self.has_residuals:
            return frame.select(*task.key_columns, **self._scaled(schema))
        types = {key: schema[name] for key, name in task.keys.items()}
        types |= dict.fromkeys(map(self._name, self.baselines), pl.Float64())
        return frame.select(map(col, task.reads)).map_batches(
            lambda rows: self._keyed(judge(rows, self.parameters, self.backend)),
            schema=types,
            streamable=True,
        )

    def task(self, schema: Mapping[str, pl.DataType]) -> Task:
        """Give the task of measuring `values` that have these types."""
        rules = {
            self._name(name): (Marking(tuple(baseline.quantiles.values())),)
            for name, baseline in self.baselines.items()
        }
        return Task(rules, tuple(name for name in schema if name not in rules), dict(schema))

    def long(self, measured: Parameters) -> pl.DataFrame:
        """Give the measurement in what was learned by that `task`."""
        positions, get = self.parameters.task.positions, lookup("", 0)
        return pl.concat(
            measured.tables[self._name(name)]
            .head(measured.groups)
            .select(
                *measured.keys,
                *(get(field).alias(field) for field in ("n", *MARKS)),
                pl.lit(positions[name], pl.UInt32).alias(POSITION),
            )
            for name in self.baselines
        )

    def tally(self, verdicts: Judged) -> pl.DataFrame:
        """Give the keys, `POSITION` and `TALLIES` of any rows. Those of batches add up."""
        rows, task, tables = verdicts.rows, verdicts.task, []
        for name, values in zip(self.baselines, self._values(verdicts), strict=True):
            position = pl.repeat(
                task.positions[name], rows.group_count, dtype=pl.UInt32, eager=True
            )
            groups = pl.DataFrame([*rows.keys, position.alias(POSITION)])
            near = pl.col("rounding") + _NEAR * (pl.col("high") - pl.col("low")).clip("floor")
            marks = self.expected(groups).select(*MARKS, near=near).fill_null(float("nan"))
            finite = values.set(values.is_infinite().fill_null(False), None)
            for mark in MARKS:
                ends = marks[mark] - marks["near"], marks[mark] + marks["near"]
                counts = rows.mark([finite], *ends).counts
                groups = groups.hstack([counts[s].alias(f"{s} {mark}") for s in ("below", "above")])
            tables.append(groups)
        return pl.concat(tables)

    def _name(self, name: str) -> str:
        return f"{PREFIX}value{self.parameters.task.positions[name]}"

    def _scaled(self, schema: Mapping[str, pl.DataType]) -> dict[str, pl.Expr]:
        return {
            self._name(name): meeting((baseline.check,), schema)[0].subject.scaled(name)
            for name, baseline in self.baselines.items()
            if not baseline.of_residuals
        }

    def _values(self, verdicts: Judged) -> list[pl.Series]:
        plain = verdicts.frame.select(**self._scaled(verdicts.schema))
        return [
            verdicts.residuals(name, baseline.check.rule).alias(self._name(name))
            if baseline.of_residuals
            else plain[self._name(name)]
            for name, baseline in self.baselines.items()
        ]

    def _keyed(self, verdicts: Judged) -> pl.DataFrame:
        return verdicts.frame.select(*verdicts.task.key_columns, *self._values(verdicts))
