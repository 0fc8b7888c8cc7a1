"""A job's batch against its model, and the guard on that."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import polars as pl

from polars_outliers.base.columns import col, frame_of, struct
from polars_outliers.base.errors import OutlierError
from polars_outliers.engine.gauge import Gauge
from polars_outliers.engine.judged import Judged
from polars_outliers.engine.judging import judge
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import POSITION
from polars_outliers.engine.views import chance, drift, naming
from polars_outliers.job.batch import Batch, judged_name
from polars_outliers.job.findings import SMALL_GROUP, Findings
from polars_outliers.job.opening import Job
from polars_outliers.job.rows import Rows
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


@dataclass(frozen=True)
class Comparison:
    """Measures drift with the least further reading. Batches may hold `whole` groups."""

    job: Job
    rows: Rows
    gauge: Gauge
    whole: bool

    @property
    def step(self) -> Callable[[Judged], object] | None:
        """What to take from each batch's verdicts: its measurement, or values to measure later."""
        gauge, job = self.gauge, self.job
        if not gauge.baselines:
            return None
        if self.whole:
            return gauge.measure
        is_text = any(part.sheet.text for part in job.table.parts)
        if job.request.cluster is None and (is_text or gauge.needs_verdicts):
            return partial(gauge.store, job.scratch)
        return None

    def finish(self, findings: Findings, taken: list[Any]) -> Drift:
        """Compare, given all that the `step` has taken."""
        gauge, rows = self.gauge, self.rows
        if gauge.baselines and not self.whole:
            if self.job.request.cluster:
                taken = [measure(self.job, rows, gauge)]
            else:
                values = pl.concat(taken) if taken else gauge.values(rows.judged_columns())
                # Rows that were one batch need no passes, nor the time to load their kernels.
                fits = len(rows.spans(0, findings.rows)) == 1
                taken = [gauge.measure_values(values, None if fits else rows.memory)]
        return Drift(gauge, drift.compare(gauge, findings.counts, taken))


def measure(job: Job, rows: Rows, gauge: Gauge) -> pl.DataFrame:
    """Give a gauge's measurement of all rows, in passes of its own."""
    if rows.held is not None or gauge.parameters.task.needs_neighbours:
        return pl.concat(rows.map_groups(partial(_on_batch, gauge, gauge.measure)))
    assert rows.memory is not None
    if (cluster := job.request.cluster) is None:
        return gauge.measure_scan(rows.judged_columns(), rows.memory)
    from polars_outliers.engine.kernel.stores import fit_store

    task = gauge.task(gauge.values(rows.judged_columns()).collect_schema())
    pieces = rows.pieces(rows.judged_columns)
    # The slice is taken first, so that a worker works out the residuals of its own rows only.
    pieces = [replace(piece, rows=gauge.values(piece.rows)) for piece in pieces]
    return gauge.long(cluster.on_store(partial(fit_store, task=task, memory=rows.memory), pieces))


def breaches(found: Drift, rows: Rows, limit: float) -> Iterator[str]:
    """Name the groups of each column that have drifted past the limit."""
    task, gauge = found.task, found.gauge
    if not gauge.baselines:
        raise OutlierError("--max-drift needs a learned rule, and the model has only fixed limits")

    def add(*parts: pl.DataFrame) -> pl.DataFrame:
        return pl.concat(parts).group_by(*task.keys, POSITION).sum().select(parts[0].columns)

    def tally() -> pl.DataFrame:
        step = partial(_on_batch, gauge, partial(gauge.tally, factor=limit))
        parts = rows.map_groups(step) if task.needs_neighbours else rows.map(step)
        return reduce(add, parts)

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

    drifted = chance.drifted(found.compared, gauge, limit, tally)
    for (position,), groups in drifted.group_by(POSITION, maintain_order=True):
        names = first_few(map(describe, groups.iter_rows(named=True)), groups.height)
        yield f"{task.columns[position]!r} has drifted in {names}, and --max-drift is {limit:g}"


def _on_batch(gauge: Gauge, step: Callable[[Judged], pl.DataFrame], batch: Batch) -> pl.DataFrame:
    frame = frame_of(
        batch.rows[judged_name(name)].alias(name) for name in gauge.parameters.task.reads
    )
    return step(judge(frame, gauge.parameters))
