"""Rows in memory, in the kernels."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from polars_outliers.base.statistics import Job
from polars_outliers.engine.kernel.jobs import answer_jobs
from polars_outliers.engine.parameters import Measured, Parameters
from polars_outliers.engine.rows import Marks, Rows
from polars_outliers.kernels.quantiles import marks
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.grouping import Groups, find_groups
from polars_outliers.rules import Rule
from polars_outliers.rules.base import Examination, ParametersOf
from polars_outliers.rules.subject import Subject


class KernelRows(Rows):
    """The rows are grouped once, for measuring and marking."""

    @cached_property
    def groups(self) -> Groups:
        return find_groups(self._own_keys, self.frame.height)

    @cached_property
    def answers(self) -> dict[Job, Any]:
        return {}

    @cached_property
    def keys(self) -> pl.DataFrame:
        return pl.DataFrame([key[self.groups.examples] for key in self._own_keys])

    @cached_property
    def codes(self) -> pl.Series:
        if len(self.groups.codes):
            return pl.Series(self.groups.codes)
        return pl.Series(np.zeros(self.frame.height, np.uint32))

    @cached_property
    def sizes(self) -> pl.Series:
        return pl.Series(self.groups.sizes)

    def measure(self, grouped: bool) -> Measured:
        frame = self.frame.with_columns(**self.task.inputs) if self.task.inputs else self.frame
        if not grouped:
            answers = answer_jobs(frame, Groups.single(frame.height), self.task.jobs)
            return Measured(pl.DataFrame(), answers)
        answers = answer_jobs(frame, self.groups, self.task.jobs)
        self.answers.update(answers)
        return Measured(self.keys, answers)

    def mark(self, columns: Sequence[pl.Series], lower: pl.Series, upper: pl.Series) -> Marks:
        low, high = (each.to_numpy().reshape(len(columns), -1) for each in (lower, upper))
        return _Marks(marks.Marks(columns, self.groups.codes, low, high))

    def totals(self, columns: Sequence[pl.Series]) -> pl.DataFrame:
        codes, size = self.groups.codes, self.group_count
        sums, parts = zip(
            *pool.run_outer(lambda c: marks.totals(c, codes, size), columns), strict=True
        )
        return pl.DataFrame({"sum": np.concatenate(sums), "parts": np.concatenate(parts)})

    def examine(
        self, rule: Rule, subjects: Sequence[Subject], parameters: ParametersOf
    ) -> list[Examination]:
        return rule.examine(self, subjects, parameters)

    def slots(self, parameters: Parameters) -> pl.Series:
        return parameters.key_match(tuple(self.keys.dtypes)).by_kernels(self.keys)

    @cached_property
    def _own_keys(self) -> list[pl.Series]:
        return [self.frame.get_column(name).alias(key) for key, name in self.task.keys.items()]


class _Marks(Marks):
    def __init__(self, found: marks.Marks) -> None:
        self._found = found

    @cached_property
    def flags(self) -> list[pl.Series]:
        return self._found.flags()

    @cached_property
    def rows(self) -> list[pl.Series]:
        return list(map(pl.Series, self._found.rows()))

    @cached_property
    def counts(self) -> pl.DataFrame:
        return pl.DataFrame({n: each.ravel() for n, each in self._found.counts()._asdict().items()})
