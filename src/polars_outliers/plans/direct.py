"""Flags straight from the kernels, which spares a large DataFrame the join."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_outliers.base.columns import PREFIX
from polars_outliers.base.tolerance import epsilon
from polars_outliers.engines.kernel.in_memory import Measurement
from polars_outliers.plans import long, settle
from polars_outliers.plans.fences import OUTWARD, RuleFences
from polars_outliers.plans.learn import Learned, learn
from polars_outliers.plans.task import Task
from polars_outliers.rules.base import SIDES


class _Settled(NamedTuple):
    """Some level checks, with a row for each and a column for each group."""

    names: list[str]
    statuses: NDArray[np.uint8]
    lower: NDArray[np.float64]
    upper: NDArray[np.float64]


class DirectFlags:
    """Learns from a frame with one rule for each column, and flags that same frame on request."""

    def __init__(self, frame: pl.DataFrame, task: Task) -> None:
        self.task = task
        keys = dict(zip(task.keys, task.by, strict=True))
        self._measured = Measurement(frame, keys, task.jobs, flag_lines=True)

    @cached_property
    def learned(self) -> Learned:
        return learn(self.task, lambda _: self._measured.table().lazy(), lazy=False)

    @cached_property
    def flags(self) -> pl.DataFrame:
        flags = dict(self._measured.line_flags)
        for names, _, lower, upper in self._settled:
            flags |= self._measured.flag_levels(names, lower, upper)
        return pl.DataFrame({check.column: flags[check.name] for check in self.task.checks})

    @cached_property
    def _settled(self) -> list[_Settled]:
        found = []
        for (rule, dtype), names in settle.kinds(self.task).items():
            # One long table for all columns: Polars' cost for each expression would dominate.
            table = self._measured.long(names).lazy()
            for step in settle.steps(rule, dtype, pl.col):
                table = table.with_columns(**step)
            fences = RuleFences(rule, pl.col, lambda _, term: term, epsilon(dtype))
            limits = {
                side: fences.limit(side) if side in rule.sides else pl.lit(OUTWARD[side] * np.inf)
                for side in SIDES
            }
            columns = table.select("status", **limits).collect(engine="streaming")
            found.append(_Settled(names, *(c.to_numpy().reshape(len(names), -1) for c in columns)))
        return found

    def flag(self, column: str) -> pl.Expr:
        return pl.col(f"{PREFIX}flag {column}")

    def attach(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Add the flags that `flag` refers to."""
        return frame.with_columns(flag.alias(f"{PREFIX}flag {flag.name}") for flag in self.flags)

    def tally(self) -> pl.LazyFrame:
        """Give the position, `status` and `n` of the groups and columns that aren't ok."""
        answers = self._measured.answers
        names = [check.name for check in self.task.checks]
        statuses = {name: answers[name]["status"] for name in self._measured.line_flags}
        for settled in self._settled:
            statuses.update(zip(settled.names, settled.statuses, strict=True))
        codes = [statuses[name] for name in names]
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
