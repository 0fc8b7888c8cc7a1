"""Judging one batch. Its counts, its changes and their record come from the same verdicts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from polars_outliers.base.columns import frame_of
from polars_outliers.engine.judged import Judged
from polars_outliers.engine.judging import judge
from polars_outliers.engine.parameters import Parameters
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import ROW
from polars_outliers.engine.views import cleaning, naming
from polars_outliers.engine.views.cleaning import Action
from polars_outliers.io.sheet import FILE, LINE
from polars_outliers.io.text.numbers import without_noise
from polars_outliers.job.batch import KEPT, Batch, judged_name
from polars_outliers.job.changes import VALUE, Changes
from polars_outliers.job.findings import Findings


class Result(NamedTuple):
    """What a batch gave. `heights` counts the rows of each file."""

    findings: Findings
    heights: dict[int, int]
    taken: list[object]
    changed_rows: int = 0
    changes: Changes | None = None
    record: pl.DataFrame | None = None


@dataclass(frozen=True, kw_only=True)
class Judge:
    """All that a worker needs to judge a batch.

    Attributes
    ----------
    by
        The parameters, or the task if the batch is the whole table and they are to be learned.
    inputs, labels
        As in a `Job`.
    top
        How many of the worst values to list, or None for no details at all.
    as_text
        Whether the new values will be written as text.
    take
        What else to take from the verdicts, for measuring drift.
    """

    by: Task | Parameters
    inputs: Mapping[str, str]
    labels: Sequence[str]
    top: int | None
    action: Action | None
    as_text: bool
    records: bool
    take: Callable[[Judged], object] | None

    def __call__(self, batch: Batch) -> Result:
        rows = batch.rows
        frame = frame_of(rows[judged_name(ours)].alias(ours) for ours in self.inputs)
        if isinstance(self.by, Parameters):
            self.by.task.check_frame(frame.schema)
        verdicts = judge(frame, self.by)
        findings = Findings.of(verdicts, batch, self.top, self.labels)
        taken = [self.take(verdicts)] if self.take else []
        if self.action is None:
            return Result(findings, batch.heights(), taken)

        def places(at: pl.Series) -> pl.DataFrame:
            lines = [rows[LINE][at]] if LINE in rows else []
            return pl.DataFrame([batch.numbers(at), *lines])

        spared = rows.get_column(KEPT, default=None)
        is_changed = ~verdicts.select(cleaning.cleaned(verdicts, "drop", spared)).to_series()
        changed, new = is_changed.arg_true(), self._new_values(verdicts, self.action, spared)
        values = {
            self.inputs[name]: places(table[ROW]).hstack([table["new"].alias(VALUE)])
            for name, table in new.items()
            if self.action != "drop"
        }
        changes = Changes(places(changed if self.action == "drop" else changed.clear()), values)
        record = None
        if self.records:
            listed = cleaning.changes(verdicts, new)
            # A filter first, since gathering from many chunks would copy every column whole.
            old = self._stored(rows).filter(is_changed)[changed.search_sorted(listed[ROW])]
            record = self._record(listed, batch.numbers(listed[ROW]), old)
        return Result(findings, batch.heights(), taken, len(changed), changes, record)

    def _stored(self, rows: pl.DataFrame) -> pl.DataFrame:
        working = {ROW, KEPT, *map(judged_name, self.inputs)}
        return frame_of(column for column in rows if column.name not in working)

    def _new_values(
        self, verdicts: Judged, action: Action, spared: pl.Series | None
    ) -> dict[str, pl.DataFrame]:
        if action == "drop" and not self.records:
            return {}
        new = cleaning.replacements(verdicts, action, spared)
        if not self.as_text:
            return new
        return {
            name: each.with_columns(new=without_noise(each["new"])) for name, each in new.items()
        }

    def _record(self, listed: pl.DataFrame, numbers: pl.Series, old: pl.DataFrame) -> pl.DataFrame:
        """Put each change beside its place and its old row. The file is still a number."""
        ours = listed.select(
            row=numbers,
            file=old[FILE] if FILE in old else pl.lit(0, pl.UInt32),
            line=old[LINE] if LINE in old else pl.lit(None, pl.Int64),
            action=pl.lit(self.action),
            column=pl.col("column").replace(self.inputs),
        ).hstack(listed.drop(ROW, "column"))
        theirs = old.drop(FILE, LINE, strict=False)
        ours = ours.rename(naming.free_names(ours.columns, theirs.columns))
        return ours.hstack([*theirs, numbers])
