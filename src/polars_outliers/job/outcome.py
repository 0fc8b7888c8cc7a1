"""What a job did, for people and for schedulers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from polars_outliers.base.wording import count
from polars_outliers.engine.drift import Drift
from polars_outliers.engine.views.naming import free_names
from polars_outliers.io.buckets import Place
from polars_outliers.job.plan import Plan
from polars_outliers.job.tally import PRESENT, SMALL_GROUP, Tally
from polars_outliers.model import Model
from polars_outliers.rules.codec import describe


@dataclass(frozen=True)
class Outcome:
    """A job's result. `fit` judges nothing, so it has no `tally`.

    Attributes
    ----------
    model
        None where the fences were learned and applied in one step, and not kept.
    memory
        The budget, if the rows were not held.
    stopped
        A message for each guard that was passed.
    changed_rows
        How many rows were dropped or altered.
    """

    plan: Plan
    model: Model | None
    rows: int
    memory: int | None
    tally: Tally | None = None
    stopped: Sequence[str] = ()
    changed_rows: int = 0
    written: Sequence[Place] = ()
    report: Place | None = None
    drift: Drift | None = None

    @property
    def notes(self) -> list[str]:
        """Say what was read and how, and by which rules it was judged."""
        spec, task = self.plan.spec, self.plan.task
        sources = spec.sources
        source = str(sources[0].path) if len(sources) == 1 else count(len(sources), "file")
        notes = [f"{source}: {count(self.rows, 'row')}, read as {', '.join(self.plan.table.notes)}"]
        notes += (
            f"Not judged: {name!r} holds {why}. Name it in --columns to judge it."
            for name, why in self.plan.left_out.items()
        )
        rules = {name: " + ".join(map(describe, task.rules[name])) for name in task.columns}
        if len(set(rules.values())) > 1:
            rules = {name: f"{name}={rule}" for name, rule in rules.items()}
        how = ["Rule " + "; ".join(dict.fromkeys(rules.values()))]
        if task.by:
            how.append(f"by {', '.join(task.by)}")
        if task.order_by is not None:
            how.append(f"in order of {task.order_by}")
        if spec.model_path:
            how.append(f"from {spec.model_path}")
        if spec.cluster:
            how.append("on a cluster")
        elif self.memory:
            how.append(f"in passes within {self.memory / 2**20:,.0f} MiB")
        return [*notes, ", ".join(how)]

    @property
    def doubts(self) -> list[str]:
        """Say where the counts may mislead."""
        if self.tally is None:
            return []
        doubts = []
        for column, value, values in self.tally.placeholders.iter_rows():
            code = f"{value:.2f}".rstrip("0").removesuffix(".")
            doubts.append(
                f"{column!r} has {code} in {count(values, 'row')}, and no fence catches it. If "
                f"it stands for a missing value, pass --missing={code}"
            )
        if small := self.small_group_outliers:
            doubts.append(
                f"Outliers in groups under {SMALL_GROUP} values: {small:,} of "
                f"{self.tally.outliers:,}. Fences from so few also flag good values."
            )
        return doubts

    @property
    def small_group_outliers(self) -> int:
        """The number of outliers by fences that this job learned from few values."""
        if self.tally is None or self.tally.details is None or self.plan.saved:
            return 0
        small = self.tally.groups.filter(PRESENT < SMALL_GROUP, pl.col("status") != "fallback")
        return int(small["learned"].sum())

    @cached_property
    def statuses(self) -> dict[str, Counter[str]]:
        """For each column of the model, how many groups have each status."""
        assert self.model is not None
        column, status = free_names(["column", "status"], self.model.by).values()
        statuses: dict[str, Counter[str]] = {name: Counter() for name in self.model.columns}
        for name, each in self.model.fences.select(column, status).iter_rows():
            statuses[name][each] += 1
        return statuses
