"""What a job did, in tables and sentences for people."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.wording import count, number, percent
from polars_outliers.engine.drift import Drift
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import POSITION
from polars_outliers.io.buckets import Place
from polars_outliers.job import tables
from polars_outliers.job.plan import Plan
from polars_outliers.job.tally import PRESENT, SMALL_GROUP, Tally
from polars_outliers.model import Model
from polars_outliers.rules.codec import describe

# Values that are listed first, unless the job asks for another number.
TOP = 10
_DONE = {"drop": "Dropped", "cap": "Capped values in", "null": "Blanked values in"}
_JUDGED_OTHERWISE = {
    status.FALLBACK: "Judged by the fences of all rows",
    status.COARSE: "Mostly one value or long-tailed, so judged for gross errors only (coarse)",
}
# IQR flags 0.7% of normal values, and 4.8% of exponential ones. A few outliers make no tail.
_LONG_TAIL_SHARE, _LONG_TAIL_OUTLIERS = 0.05, 5


@dataclass(frozen=True)
class Outcome:
    """A job's result: the `model` of a fit, or else a `tally`.

    Attributes
    ----------
    max_bytes
        The budget, if the rows were not held.
    stopped
        A message for each guard that was passed.
    changed_rows
        How many rows hold an outlier and are not kept: those that `clean` drops or alters.
    changed_shares
        For each column of amounts, the share of its total that `clean` removed or changed.
    accepted_lines, unmatched_lines
        The lines of accepted values, and those of them that no outlier has matched.
    """

    plan: Plan
    max_bytes: int | None
    model: Model | None = None
    tally: Tally | None = None
    drift: Drift | None = None
    stopped: Sequence[str] = ()
    changed_rows: int = 0
    changed_shares: Mapping[str, float] = field(default_factory=dict)
    accepted_lines: int = 0
    unmatched_lines: int = 0
    written: Sequence[Place] = ()

    @cached_property
    def tables(self) -> list[tables.NamedTable]:
        """What was learned or found."""
        if self.tally is not None:
            return tables.of_batch(self.tally, self.drift, self.plan.spec.top or TOP)
        assert self.model is not None
        return tables.of_model(self.model)

    @property
    def notes(self) -> list[str]:
        """Say what was read and how, and by which rules it was judged."""
        plan, spec = self.plan, self.plan.spec
        source = (
            spec.sources[0].path if len(spec.sources) == 1 else count(len(spec.sources), "file")
        )
        notes = [f"{source}: {count(plan.rows, 'row')}, read as {', '.join(plan.table.notes)}"]
        notes += (
            f"Not judged: {name!r} holds {why}. Name it in --columns to judge it."
            for name, why in plan.left_out.items()
        )
        how = [describe_task(plan.task)]
        if spec.model_path:
            how.append(f"from {spec.model_path}")
        if spec.cluster:
            how.append("on a cluster")
        elif self.max_bytes:
            how.append(f"in passes within {self.max_bytes / 2**20:,.0f} MiB")
        return [*notes, ", ".join(how)]

    @property
    def doubts(self) -> list[str]:
        """Say where the counts may mislead, and what to do about it."""
        if self.tally is None:
            return []
        doubts = []
        if long_tails := self.long_tails:
            shares = ", ".join(
                f"{percent(share)} of {name!r}" for name, share in long_tails.items()
            )
            doubts.append(
                f"IQR flags {shares}. That is a long tail, whose values are unusual but seldom "
                f"wrong. For errors only, {'fit with' if self.plan.saved else 'try'} --rule auto"
            )
        for column, value, values in self.tally.placeholders.iter_rows():
            code = f"{value:.2f}".rstrip("0").removesuffix(".")
            doubts.append(
                f"{column!r} has {code} in {count(values, 'row')}, and no fence catches it. If "
                f"it stands for a missing value, pass --missing={code}"
            )
        for column, value in self.tally.unjudged_extremes.iter_rows():
            doubts.append(
                f"The largest value of {column!r} that is no outlier, {number(value)}, is in a "
                "small or new group, and has no fences. --fallback overall would give it some"
            )
        if small := self.small_group_outliers:
            doubts.append(
                f"Outliers in groups under {SMALL_GROUP} values: {small:,} of "
                f"{self.tally.outliers:,}. Fences from so few also flag good values."
            )
        return doubts

    @property
    def remarks(self) -> list[str]:
        """Name the columns that have groups with other fences than their rule's usual ones."""
        remarks, task = [], self.plan.task
        for code, words in _JUDGED_OTHERWISE.items():
            if self.tally and (groups := self.tally.counts.filter(status=code)).height:
                columns = ", ".join(task.columns[i] for i in groups[POSITION].unique().sort())
                where = task.by and f" in {count(groups.n_unique(list(task.keys)), 'group')}"
                remarks.append(f"{words}: {columns}{where or ''}")
        return remarks

    @property
    def results(self) -> list[str]:
        """Say how many rows hold an outlier, and what became or would become of them."""
        tally, cleaning = self.tally, self.plan.cleaning
        if tally is None:
            return []
        share = f" ({percent(tally.outlier_share)})" * bool(tally.outlier_rows)
        results = [f"Rows with an outlier: {tally.outlier_rows:,} of {tally.rows:,}{share}"]
        if self.plan.spec.accepted:
            values, lines = count(self.accepted_values, "value"), count(self.accepted_lines, "line")
            how = f"; {count(self.unmatched_lines, 'line')} matched nothing"
            how = how if self.accepted_lines else ". To accept a line, put x or yes under 'accept'"
            results.append(f"Accepted {values} by {lines}{how}")
        rows, spared = count(self.changed_rows, "row"), tally.outlier_rows - self.changed_rows
        keeps = self.plan.spec.keep is not None
        if cleaning is None:
            return results + [f"--keep spares {spared:,}, so clean would change {rows}"] * keeps
        if self.stopped:
            return results
        done = _DONE.get(cleaning.action, "Filled in values in")
        results.append(f"{done} {rows}" + f"; --keep spared {spared:,}" * keeps)
        verb = "removed" if cleaning.action in ("drop", "null") else "changed"
        shares = [f"{percent(s)} of {name!r}" for name, s in self.changed_shares.items() if s]
        return results + [f"Share of the total that was {verb}: {', '.join(shares)}"] * bool(shares)

    @property
    def accepted_values(self) -> int:
        """How many values would have been outliers, had they not been accepted."""
        assert self.tally is not None
        return int(self.tally.totals["accepted"].sum())

    @property
    def long_tails(self) -> dict[str, float]:
        """The share that IQR flags of each column in which that is a tail. More is a move."""
        if self.tally is None:
            return {}
        rules, share = self.plan.task.rules, pl.col("learned") / PRESENT
        totals = self.tally.totals.filter(
            pl.col("learned") >= _LONG_TAIL_OUTLIERS, share > _LONG_TAIL_SHARE, share <= 0.5
        )
        return {
            name: share
            for name, share in totals.select("column", share).iter_rows()
            if any(type(rule).__name__ == "IQR" for rule in rules[name])
        }

    @property
    def small_group_outliers(self) -> int:
        """The number of outliers by fences that this job learned from few values."""
        if self.tally is None or self.tally.details is None or self.plan.saved:
            return 0
        small = self.tally.counts.filter(PRESENT < SMALL_GROUP, pl.col("status") != status.FALLBACK)
        return int(small["learned"].sum())


def describe_task(task: Task) -> str:
    """Say by which rules, and in which groups and order, rows are judged."""
    rules = {name: " + ".join(map(describe, task.rules[name])) for name in task.columns}
    if len(set(rules.values())) > 1:
        rules = {name: f"{name}={rule}" for name, rule in rules.items()}
    how = ["Rule " + "; ".join(dict.fromkeys(rules.values()))]
    if task.by:
        how.append(f"by {', '.join(task.by)}")
    if task.order_by is not None:
        how.append(f"in order of {task.order_by}")
    return ", ".join(how)
