"""A job's batch against its model, and the guard on that."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import polars as pl

from polars_outliers.base.batches import Batch, Batches
from polars_outliers.base.columns import col, struct
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.spill import Spill
from polars_outliers.engine.batches import fit_batches, judge_batches
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.gauge import Gauge
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import POSITION
from polars_outliers.engine.views import chance, drift, naming
from polars_outliers.job.tally import SMALL_GROUP, Tally
from polars_outliers.job.wording import first_few, group_name


@dataclass(frozen=True)
class Drift:
    """What `views.drift.compare` gave."""

    gauge: Gauge
    compared: pl.DataFrame

    @property
    def task(self) -> Task:
        return self.gauge.parameters.task

    @cached_property
    def table(self) -> pl.DataFrame:
        """The table that `Model.drift` gives."""
        return drift.table(self.compared, self.task).collect()

    @cached_property
    def groups(self) -> pl.DataFrame:
        """That table with the `keys` in a struct: the furthest first, but small groups last."""
        task = self.task
        keys = struct({name: col(key) for key, name in task.keys.items()}) if task.by else None
        order = pl.col("n").fill_null(0) >= SMALL_GROUP, chance.SIZE
        table = self.compared.sort(*task.keys, POSITION, nulls_last=True)
        return table.sort(order, descending=True, nulls_last=True, maintain_order=True).select(
            keys=keys,
            column=naming.column_name(task),
            status=naming.status_name(pl.col("status")),
            **{name: name for name in drift.FIELDS if name != "status"},
        )


class Comparison:
    """Measures drift with the least further reading. Batches may hold `whole` groups."""

    def __init__(self, table: Batches, gauge: Gauge, whole: bool) -> None:
        self._table, self._gauge, self._whole = table, gauge, whole
        self._taken = Spill[pl.DataFrame](math.inf if whole else 0)

    @property
    def view(self) -> Callable[[EagerVerdicts, Batch], pl.DataFrame] | None:
        """What to take from each batch's verdicts: its measurement, or values to measure later."""
        gauge = self._gauge
        if not gauge.baselines or (self._table.executor.is_cluster and not self._whole):
            return None
        return partial(_of_verdicts, gauge.measure if self._whole else gauge.keyed)

    def add(self, taken: pl.DataFrame) -> None:
        """Take what the `view` gave for a batch."""
        self._taken.append(taken)

    def finish(self, tally: Tally) -> Drift:
        """Compare, once every batch has been added."""
        gauge, table, taken = self._gauge, self._table, self._taken
        if self._whole or not gauge.baselines:
            measured = list(taken)
        elif table.executor.is_cluster:
            measured = [measure(table, gauge)]
        else:
            # Rows that were one batch need no passes, nor the time to load their kernels.
            max_bytes = table.max_bytes if len(taken) > 1 else None
            measured = [gauge.measure_values(taken.scan(), max_bytes)]
        return Drift(gauge, drift.compare(gauge, tally.counts, measured))


def measure(table: Batches, gauge: Gauge) -> pl.DataFrame:
    """Give a gauge's measurement of all rows, in passes of its own."""
    if table.max_bytes is None or gauge.parameters.task.needs_neighbours:
        return pl.concat(judge_batches(table, gauge.parameters, gauge.measure))
    if not table.executor.is_cluster:
        return gauge.measure_scan(table.frame, table.max_bytes)
    values = table.pipe(gauge.values)
    return gauge.long(fit_batches(values, gauge.task(values.frame.collect_schema())))


def breaches(found: Drift, table: Batches, limit: float) -> Iterator[str]:
    """Name the groups of each column that have drifted past the limit."""
    task, gauge = found.task, found.gauge
    if not gauge.baselines:
        raise OutlierError("--max-drift needs a learned rule, and the model has only fixed limits")

    def add(*parts: pl.DataFrame) -> pl.DataFrame:
        return pl.concat(parts).group_by(*task.keys, POSITION).sum().select(parts[0].columns)

    def tallies() -> pl.DataFrame:
        view = partial(gauge.tally, factor=limit)
        return reduce(add, judge_batches(table, gauge.parameters, view))

    def describe(group: dict[str, Any]) -> str:
        keys = {name: group[key] for key, name in task.keys.items()}
        shift, ratio, how = group["shift"], group["ratio"], []
        if group["sign"] == "unusable":
            how.append(f"{group['new_unusable']:,} of {group['values']:,} values can't be measured")
        elif abs(shift) > limit:
            how.append(f"{abs(shift):.3g} spreads {'up' if shift > 0 else 'down'}")
        if group["sign"] != "unusable" and ratio is not None and not 1 / limit <= ratio <= limit:
            how.append(f"{ratio:.3g} times the spread")
        return f"{group_name(keys) if keys else 'the table'} ({', '.join(how)})"

    drifted = chance.drifted(found.compared, gauge, limit, tallies)
    for (position,), groups in drifted.group_by(POSITION, maintain_order=True):
        names = first_few(map(describe, groups.iter_rows(named=True)), groups.height)
        yield f"{task.columns[position]!r} has drifted in {names}, and --max-drift is {limit:g}"


def _of_verdicts(
    view: Callable[[EagerVerdicts], pl.DataFrame], verdicts: EagerVerdicts, batch: Batch
) -> pl.DataFrame:
    return view(verdicts)
