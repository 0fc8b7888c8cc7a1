"""Judging one batch. Its counts, its changes and their record come from the same verdicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from polars_outliers.base.columns import frame_of
from polars_outliers.engines.choice import Backend
from polars_outliers.engines.judged import Judged
from polars_outliers.engines.judging import judge
from polars_outliers.engines.parameters import Parameters
from polars_outliers.engines.task import Task
from polars_outliers.engines.verdicts import ROW
from polars_outliers.files.numbers import without_noise
from polars_outliers.files.sheet import FILE, LINE
from polars_outliers.job.changes import VALUE, Changes
from polars_outliers.job.findings import Findings
from polars_outliers.job.rows import KEPT, judged_name
from polars_outliers.views import cleaning, naming
from polars_outliers.views.cleaning import Action


class Result(NamedTuple):
    """What a batch gave. `heights` counts the rows of each file."""

    findings: Findings
    heights: dict[int, int]
    changed_rows: int = 0
    changes: Changes | None = None
    record: pl.DataFrame | None = None


@dataclass(frozen=True, kw_only=True)
class Judge:
    """All that a worker needs to judge a batch of `Rows`.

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
    """

    by: Task | Parameters
    backend: Backend
    inputs: Mapping[str, str]
    labels: Sequence[str]
    top: int | None
    action: Action | None
    as_text: bool
    records: bool

    def __call__(self, batch: pl.DataFrame) -> Result:
        frame = frame_of(batch[judged_name(ours)].alias(ours) for ours in self.inputs)
        if isinstance(self.by, Parameters):
            self.by.task.check_frame(frame.schema)
        verdicts = judge(frame, self.by, self.backend)
        findings = Findings.of(verdicts, batch[ROW], self.top, self.labels)
        runs = batch[FILE].rle().struct
        heights = dict(zip(runs["value"], runs["len"], strict=True))
        if self.action is None:
            return Result(findings, heights)

        spared = batch.get_column(KEPT, default=None)
        changed = (
            ~verdicts.select(cleaning.cleaned(verdicts, "drop", spared)).to_series()
        ).arg_true()
        places = batch.select(pl.selectors.by_name(ROW, LINE, require_all=False))
        new = self._new_values(verdicts, self.action, spared)
        if self.action == "drop":
            changes = Changes(places[changed], {})
        else:
            values = {
                self.inputs[name]: places[table[ROW]].with_columns(table["new"].alias(VALUE))
                for name, table in new.items()
            }
            changes = Changes(places.clear(), values)
        record = self._record(cleaning.changes(verdicts, new), batch) if self.records else None
        return Result(findings, heights, len(changed), changes, record)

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

    def _record(self, listed: pl.DataFrame, batch: pl.DataFrame) -> pl.DataFrame:
        """Put each change beside its place and its old row. The file is still a number."""
        old = batch.drop(KEPT, *map(judged_name, self.inputs), strict=False)[listed[ROW]]
        ours = listed.select(
            row=old[ROW],
            file=old[FILE],
            line=old[LINE] if LINE in old else pl.lit(None, pl.Int64),
            action=pl.lit(self.action),
            column=pl.col("column").replace(self.inputs),
        ).hstack(listed.drop(ROW, "column"))
        theirs = old.drop(FILE, LINE, strict=False)
        return ours.rename(naming.free_names(ours.columns, theirs.columns)).hstack(theirs)
