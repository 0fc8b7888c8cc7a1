"""Flags straight from the kernels, which spares a large DataFrame the join."""

from functools import cached_property

import numpy as np
import polars as pl

from polars_outliers.columns import PREFIX
from polars_outliers.fitting.in_memory import Measurement
from polars_outliers.plans import long, settle
from polars_outliers.plans.fences import OUTWARD, RuleFences
from polars_outliers.plans.learn import Learned, learn
from polars_outliers.plans.task import Task
from polars_outliers.rules.base import SIDES
from polars_outliers.tolerance import epsilon


class DirectFlags:
    """Learns from a frame with one rule for each column, and flags that same frame."""

    def __init__(self, frame: pl.DataFrame, task: Task) -> None:
        self.task = task
        keys = dict(zip(task.keys, task.by, strict=True))
        self._measured = measured = Measurement(frame, keys, task.jobs, flag_lines=True)
        flags = dict(measured.line_flags)
        statuses = {name: measured.answers[name]["status"] for name in flags}
        for (rule, dtype), names in settle.kinds(task).items():
            # One long table for all columns: Polars' cost for each expression would dominate.
            table = measured.long(names).lazy()
            for step in settle.steps(rule, dtype, pl.col):
                table = table.with_columns(**step)
            fences = RuleFences(rule, pl.col, lambda _, term: term, epsilon(dtype))
            limits = {
                side: fences.limit(side) if side in rule.sides else pl.lit(OUTWARD[side] * np.inf)
                for side in SIDES
            }
            codes, lower, upper = (
                series.to_numpy().reshape(len(names), -1)
                for series in table.select("status", **limits).collect(engine="streaming")
            )
            flags |= measured.flag_levels(names, lower, upper)
            statuses |= dict(zip(names, codes, strict=True))
        self._statuses = statuses
        self.flags = pl.DataFrame({check.column: flags[check.name] for check in task.checks})

    @cached_property
    def learned(self) -> Learned:
        return learn(self.task, lambda _: self._measured.table().lazy(), lazy=False)

    def flag(self, column: str) -> pl.Expr:
        return pl.col(f"{PREFIX}flag {column}")

    def attach(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Add the flags that `flag` refers to."""
        return frame.with_columns(flag.alias(f"{PREFIX}flag {flag.name}") for flag in self.flags)

    def tally(self) -> pl.LazyFrame:
        """Give the position, `status` and `n` of the groups and columns that aren't ok."""
        answers = self._measured.answers
        names = [check.name for check in self.task.checks]
        codes = [self._statuses[name] for name in names]
        failed = [np.flatnonzero(code) for code in codes]
        return pl.LazyFrame(
            {
                long.POSITION: np.repeat(np.arange(len(names)), [len(rows) for rows in failed]),
                "status": np.concatenate([c[rows] for c, rows in zip(codes, failed, strict=True)]),
                "n": np.concatenate(
                    [answers[n]["n"][r] for n, r in zip(names, failed, strict=True)]
                ),
            }
        )
