"""Measuring where the bulk of each group lies: in a batch, and for residuals also in a fit.

The quantiles are measured as any fit measures its own, so they are exact however rows are split.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.columns import PREFIX, col
from polars_outliers.base.statistics import Quantile
from polars_outliers.engine.batches import judge_scan
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.formulas import in_frame, lookup, parameter
from polars_outliers.engine.judging import BackendName, fit, judge
from polars_outliers.engine.parameters import Parameters, find_model_rows
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import POSITION
from polars_outliers.rules.base import BoundRule
from polars_outliers.rules.baseline import DEPARTURES, MARKS, Baseline, Marking

# What `Gauge.tally` counts: the values below and above each mark.
TALLIES = [f"{side} {mark}" for side in ("below", "above") for mark in MARKS]
# And the departures that are further than the fitted one by some factor, and nearer by it.
DEPARTURE_TALLIES = ["further", "nearer"]
_CODE = f"{PREFIX}key0"


@dataclass(frozen=True)
class Gauge:
    """Measures a model's columns, each by its first learned rule.

    A measurement has the keys, `POSITION`, the count `n` and the `MARKS` of each group and column.
    Where they are needed it has the `DEPARTURES`, and counts the values that are `unusable`.
    With `learns_departures` it has no others.
    """

    parameters: Parameters
    backend: BackendName = "auto"
    learns_departures: bool = False

    @cached_property
    def baselines(self) -> dict[str, Baseline]:
        """The columns that have a learned rule."""
        task = self.parameters.task
        found = {name: Baseline.of(task.bound_rules[name]) for name in task.columns}
        return {name: each for name, each in found.items() if each.bound.rule.learns}

    @cached_property
    def _parts(self) -> list[tuple[str, str]]:
        """What is measured in each column: its `value`, `departure` and `unusable` ones."""
        if self.learns_departures:
            return [(name, "departure") for name in self.baselines]
        parts = []
        for name, baseline in self.baselines.items():
            parts += [(name, "value"), *[(name, "unusable")] * baseline.of_residuals]
            parts += [(name, "departure")] * bool(self.fitted(name)["departure"].count())
        return parts

    @property
    def needs_verdicts(self) -> bool:
        """Whether the values to measure depend on their group's parameters."""
        return any(part != "value" for _, part in self._parts)

    def fitted(self, name: str) -> pl.DataFrame:
        """Give `Baseline.numbers` for each of the model's groups in a column."""
        table, baseline = (
            self.parameters.tables[name],
            Baseline.of(self.parameters.task.bound_rules[name]),
        )
        get, start = lookup("", baseline.index), parameter("", baseline.index, "")
        stored = [each.removeprefix(start) for each in table.columns if each.startswith(start)]
        is_judged = (get("status") <= status.FALLBACK) & (name in self.baselines)
        numbers = {n: pl.when(is_judged).then(e) for n, e in baseline.numbers(get, stored).items()}
        return table.select(**numbers, is_own=get("status") < status.FALLBACK)

    def expected(self, groups: pl.DataFrame) -> pl.DataFrame:
        """Give `Baseline.numbers` for rows that have the keys and a `POSITION`."""
        parameters, task = self.parameters, self.parameters.task
        tables = map(self.fitted, task.columns)
        model_rows = find_model_rows(groups[list(task.keys)], parameters) if task.by else 0
        return pl.concat(tables)[groups[POSITION] * parameters.height + model_rows]

    def measure(self, verdicts: EagerVerdicts) -> pl.DataFrame:
        """Measure rows in memory, which hold whole groups."""
        rows, grouped = verdicts.backend, bool(verdicts.task.by)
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
        if not self.needs_verdicts:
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

    def store(self, folder: Path, verdicts: EagerVerdicts) -> pl.LazyFrame:
        """Give the `values` of some rows, by way of a new file in a temporary folder."""
        path = folder / f"{uuid4().hex}.arrow"
        self.keyed(verdicts).write_ipc(path)
        return pl.scan_ipc(path, glob=False)

    def values(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Give the keys and the values to measure, for rules that need no neighbours."""
        task, schema = self.parameters.task, frame.collect_schema()
        if not self.needs_verdicts:
            return frame.select(*task.key_columns, **self._scaled(schema))
        types = {key: schema[name] for key, name in task.keys.items()}
        types |= dict.fromkeys(starmap(self._name, self._parts), pl.Float64())
        return frame.select(map(col, task.reads)).map_batches(
            lambda rows: self.keyed(judge(rows, self.parameters, self.backend)),
            schema=types,
            streamable=True,
        )

    def task(self, schema: Mapping[str, pl.DataType]) -> Task:
        """Give the task of measuring `values` that have these types."""
        wanted: dict[str, dict[str, Quantile]] = {
            "departure": {"centre": Quantile(0.5)},
            "unusable": {},
        }
        rules = {
            self._name(name, part): (
                Marking(tuple(wanted.get(part, self.baselines[name].quantiles).items())),
            )
            for name, part in self._parts
        }
        return Task(rules, tuple(name for name in schema if name not in rules), dict(schema))

    def long(self, measured: Parameters) -> pl.DataFrame:
        """Give the measurement in what was learned by that `task`."""
        positions, get = self.parameters.task.positions, lookup("", 0)
        fields = {
            "value": {field: field for field in ("n", *MARKS)},
            "departure": dict(zip(DEPARTURES, ("n", "centre"), strict=True)),
            "unusable": {"unusable": "n"},
        }
        types = dict.fromkeys(("n", "departure_n", "unusable"), pl.Int64)
        types |= dict.fromkeys((*MARKS, "departure"), pl.Float64)
        tables = []
        for name in self.baselines:
            table = measured.keys.get_columns()
            for part in (part for column, part in self._parts if column == name):
                own = measured.tables[self._name(name, part)].head(measured.groups)
                table.extend(own.select(**{new: get(old) for new, old in fields[part].items()}))
            position = pl.lit(positions[name], pl.UInt32).alias(POSITION)
            tables.append(pl.DataFrame(table).with_columns(position))
        return pl.concat([*tables, pl.DataFrame(schema=types)], how="diagonal_relaxed")

    def tally(self, verdicts: EagerVerdicts, factor: float) -> pl.DataFrame:
        """Give the keys, `POSITION` and all tallies of any rows. Those of batches add up."""
        rows, tables = verdicts.backend, []
        for name in self.baselines:
            groups, values = self._groups(verdicts, name), self._value(verdicts, name)
            fitted = self.expected(groups).fill_null(float("nan"))
            finite = values.set(values.is_infinite().fill_null(False), None)
            for mark in MARKS:
                ends = fitted[mark] - fitted["near"], fitted[mark] + fitted["near"]
                counts = rows.mark([finite], *ends).counts
                groups = groups.hstack([counts[s].alias(f"{s} {mark}") for s in ("below", "above")])
            ends = fitted["departure"] / factor, fitted["departure"] * factor
            counts = rows.mark([self._departures(verdicts, name, values)], *ends).counts
            tables.append(groups.with_columns(further=counts["above"], nearer=counts["below"]))
        return pl.concat(tables)

    def _name(self, name: str, part: str = "value") -> str:
        return f"{PREFIX}{part}{self.parameters.task.positions[name]}"

    def _groups(self, verdicts: EagerVerdicts, name: str) -> pl.DataFrame:
        rows, position = verdicts.backend, verdicts.task.positions[name]
        positions = pl.repeat(position, rows.group_count, dtype=pl.UInt32, eager=True)
        return pl.DataFrame([*rows.keys, positions.alias(POSITION)])

    def _bound(self, name: str, schema: Mapping[str, pl.DataType]) -> BoundRule:
        return in_frame((self.baselines[name].bound,), schema)[0]

    def _scaled(self, schema: Mapping[str, pl.DataType]) -> dict[str, pl.Expr]:
        return {self._name(name): self._bound(name, schema).scaled(name) for name in self.baselines}

    def _value(self, verdicts: EagerVerdicts, name: str) -> pl.Series:
        if (baseline := self.baselines[name]).of_residuals:
            return verdicts.residuals(name, baseline.bound.rule)
        return verdicts.frame.select(self._bound(name, verdicts.schema).scaled(name)).to_series()

    def _departures(self, verdicts: EagerVerdicts, name: str, values: pl.Series) -> pl.Series:
        """Give the distances from the centre of the values that depart from it, and else null."""
        fitted = self.expected(self._groups(verdicts, name)).select("centre", "least_departure")
        distance = (pl.lit(values) - pl.col("centre")).abs()
        departs = distance.is_finite() & (distance > pl.col("least_departure"))
        return fitted[verdicts.backend.codes].select(pl.when(departs).then(distance)).to_series()

    def _unusable(self, verdicts: EagerVerdicts, name: str) -> pl.Series:
        """Give 0 for each value that is there, in a row that the rule can't use, and else null."""
        bound = self._bound(name, verdicts.schema)
        needed = {name, *bound.partners, *self.baselines[name].bound.rule.predictors}
        usable = pl.all_horizontal(bound.scaled(n).is_finite().fill_null(False) for n in needed)
        is_there = bound.number(name).is_not_nan()
        return verdicts.frame.select(pl.when(is_there, ~usable).then(0.0)).to_series()

    def _values(self, verdicts: EagerVerdicts) -> list[pl.Series]:
        values, found = {name: self._value(verdicts, name) for name in self.baselines}, []
        for name, part in self._parts:
            own = values[name]
            if part == "departure":
                own = self._departures(verdicts, name, own)
            elif part == "unusable":
                own = self._unusable(verdicts, name)
            found.append(own.alias(self._name(name, part)))
        return found

    def keyed(self, verdicts: EagerVerdicts) -> pl.DataFrame:
        """Give the `values` of rows that were judged."""
        return verdicts.frame.select(*verdicts.task.key_columns, *self._values(verdicts))
