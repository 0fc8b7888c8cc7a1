"""Judging one batch. Its counts, its edits and their record come from the same verdicts."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from polars_outliers.base.batches import Batch, Batches
from polars_outliers.base.columns import frame_of
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.judging import judge
from polars_outliers.engine.parameters import Basis, Parameters, task_of
from polars_outliers.engine.verdicts import ROW
from polars_outliers.engine.views import cleaning
from polars_outliers.engine.views.cleaning import Action
from polars_outliers.io.segments import VALUE, Edits
from polars_outliers.io.text.numbers import without_noise
from polars_outliers.job.reading import KEPT
from polars_outliers.job.review import Accepted, distinct_findings
from polars_outliers.job.tally import Tally
from polars_outliers.kernels.sources import pool

# A copy of this many values stays in the processor's cache.
_CACHED_ROWS = 2**17
_NO_LINES = pl.Series(dtype=pl.UInt32)

JudgedBatch = tuple[EagerVerdicts, Batch]


class BatchResult(NamedTuple):
    """What a batch gave. Its rows are numbered through the whole table.

    Attributes
    ----------
    changed_rows
        How many rows hold an outlier and are not kept.
    views
        What each of the judge's `views` gave.
    record
        A row for each change, as `views.cleaning.changes` gives it.
    amounts
        For each column of numbers, the size of its values in total, and of their changes.
    matched_lines
        The lines of accepted values that an outlier has matched, each at least once.
    findings
        The `review.distinct_findings` of each batch, if they were asked for.
    """

    tally: Tally
    changed_rows: int
    views: dict[str, Any]
    edits: Edits | None = None
    record: pl.DataFrame | None = None
    amounts: Mapping[str, tuple[float, float]] = {}
    matched_lines: pl.Series = _NO_LINES
    findings: tuple[pl.DataFrame, ...] = ()

    def merge(self, other: "BatchResult") -> "BatchResult":
        """Add another batch's. The edits, the record and the views are not kept."""
        return BatchResult(
            self.tally.merge(other.tally),
            self.changed_rows + other.changed_rows,
            {},
            amounts={
                name: (a + other.amounts[name][0], b + other.amounts[name][1])
                for name, (a, b) in self.amounts.items()
            },
            matched_lines=pl.concat([self.matched_lines, other.matched_lines]),
            findings=self.findings + other.findings,
        )

    @property
    def changed_shares(self) -> dict[str, float]:
        """The share of each column's total that is changed."""
        return {name: changed / (total or 1) for name, (total, changed) in self.amounts.items()}


@dataclass(frozen=True, kw_only=True)
class Judge:
    """All that a worker needs to judge a batch.

    Attributes
    ----------
    basis
        The parameters, or the task if the batch is the whole table and they are to be learned.
    inputs, labels
        As in a `Plan`.
    top
        How many of the worst values to list, or None for no details at all.
    as_text
        Whether the new values will be written as text.
    views
        What else to take from the verdicts, by name, as for drift or a report.
    """

    basis: Basis
    inputs: Mapping[str, str]
    labels: Sequence[str]
    top: int | None = None
    action: Action | None = None
    as_text: bool = False
    records: bool = False
    accepted: Accepted | None = None
    lists_findings: bool = False
    views: Mapping[str, Callable[[EagerVerdicts], Any]] = field(default_factory=dict)

    def __call__(self, batch: Batch) -> BatchResult:
        verdicts, matched_lines = self._verdicts(batch)
        kept = batch.rows.get_column(KEPT, default=None)
        tally = Tally.of(verdicts, batch, self.top, self.labels)
        views = {name: view(verdicts) for name, view in self.views.items()}
        is_changed = ~verdicts.select(cleaning.cleaned(verdicts, "drop", kept)).to_series()
        result = BatchResult(tally, int(is_changed.sum()), views, matched_lines=matched_lines)
        if self.lists_findings:
            result = result._replace(findings=(distinct_findings(verdicts, batch, self.labels),))
        if self.action is None:
            return result
        new = self._new_values(verdicts, self.action, kept)
        values = {
            self.inputs[name]: frame_of([batch.numbers(table[ROW]), table["new"].alias(VALUE)])
            for name, table in new.items()
            if self.action != "drop"
        }
        dropped = (is_changed if self.action == "drop" else is_changed.clear()).arg_true()
        edits, record = Edits(batch.numbers(dropped), values), None
        if self.records:
            record = cleaning.changes(verdicts, new)
            record = record.with_columns(batch.numbers(record[ROW]))
        amounts = _amounts(verdicts, dropped, None if self.action == "drop" else new)
        return result._replace(edits=edits, record=record, amounts=amounts)

    def each(self, table: Batches) -> Iterator[JudgedBatch]:
        """Give the verdicts on each batch of a table, which this machine reads."""
        table = Batches.of(table.frame, table.max_bytes) if table.executor.is_cluster else table
        task = task_of(self.basis)

        def step(batch: Batch) -> JudgedBatch:
            return self._verdicts(batch)[0], batch

        return table.map_groups(step, task.by) if task.needs_neighbours else table.map(step)

    def _verdicts(self, batch: Batch) -> tuple[EagerVerdicts, pl.Series]:
        """Give the verdicts that everything else rests on, and the accepted lines that matched."""
        frame = frame_of(batch.rows[name] for name in self.inputs)
        if isinstance(self.basis, Parameters):
            self.basis.task.check_frame(frame.schema)
        verdicts = judge(frame, self.basis)
        return verdicts, self.accepted.apply(verdicts) if self.accepted else _NO_LINES

    def _new_values(
        self, verdicts: EagerVerdicts, action: Action, kept: pl.Series | None
    ) -> dict[str, pl.DataFrame]:
        if action == "drop" and not self.records:
            return {}
        new = cleaning.replacements(verdicts, action, kept)
        if not self.as_text:
            return new
        return {
            name: each.with_columns(new=without_noise(each["new"])) for name, each in new.items()
        }


def _amounts(
    verdicts: EagerVerdicts, dropped: pl.Series, new: Mapping[str, pl.DataFrame] | None
) -> dict[str, tuple[float, float]]:
    def amount(name: str) -> tuple[float, float]:
        values, rows = verdicts.column(name), dropped if new is None else new[name][ROW]

        def change(span: slice) -> pl.Series:
            old = values[rows[span]].cast(pl.Float64)
            return old if new is None else old - new[name]["new"][span].cast(float).fill_null(0)

        return _size(values.__getitem__, len(values)), _size(change, len(rows))

    names = [name for name in verdicts.task.columns if verdicts.schema[name].is_numeric()]
    return {name: amount(name) for name in names}


def _size(values_in: Callable[[slice], pl.Series], count: int) -> float:
    """Add up sizes, so that refunds don't cancel sales. Infinities are no part of a total."""

    def size(start: int) -> float:
        sizes = values_in(slice(start, start + _CACHED_ROWS)).cast(pl.Float64).abs()
        own = float(sizes.sum())
        return own if math.isfinite(own) else float(sizes.filter(sizes.is_finite()).sum())

    return sum(pool.run(size, range(0, count, _CACHED_ROWS)), 0.0)
