"""Measuring a DataFrame in the kernels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_outliers.base.jit import Floats
from polars_outliers.base.statistics import Job, LevelJob, LineJob
from polars_outliers.engines.answers import answer_fields
from polars_outliers.quantiles.marks import Marks
from polars_outliers.quantiles.measure import measure_levels
from polars_outliers.regression.lines import fit_groups, flag_lines, lay_out
from polars_outliers.sources.grouping import Groups, find_groups

# For each job, each field's value in each group. NaN stands for null.
Answers = dict[str, dict[str, NDArray[Any]]]


def line_answer(job: LineJob, lines: Floats) -> dict[str, NDArray[Any]]:
    """Name the numbers of each group's line."""
    answer = dict(zip(job.fields, lines.T, strict=True))
    return answer | {"n": answer["n"].astype(np.int64), "status": answer["status"].astype(np.uint8)}


def as_table(keys: list[pl.Series], jobs: Mapping[str, Job], answers: Answers) -> pl.DataFrame:
    """Give the keys, and a struct for each job."""
    structs = [
        pl.DataFrame(answers[name], answer_fields(job), nan_to_null=True).to_struct(name)
        for name, job in jobs.items()
    ]
    return pl.DataFrame([*keys, *structs])


def measure(frame: pl.DataFrame, keys: Mapping[str, str], jobs: Mapping[str, Job]) -> pl.DataFrame:
    """Answer jobs for each group. `keys` maps names in the result to names in the frame."""
    return Measurement(frame, keys, jobs).table()


class Measurement:
    """The answers for one frame, with the grouping that flags can then reuse."""

    def __init__(
        self,
        frame: pl.DataFrame,
        keys: Mapping[str, str],
        jobs: Mapping[str, Job],
        flag_lines: bool = False,
    ) -> None:
        self._columns = {series.name: series for series in frame}
        self._rows, self._jobs = frame.height, jobs
        self._keys = [self._columns[name].alias(key) for key, name in keys.items()]
        self._groups = find_groups(self._keys, frame.height)
        self.sizes = self._groups.sizes
        levels = {name: job for name, job in jobs.items() if isinstance(job, LevelJob)}
        self.answers, self._binned = measure_levels(self._columns, self._groups, levels)
        self.line_flags: dict[str, pl.Series] = {}
        for name, job in jobs.items():
            if isinstance(job, LineJob):
                self._fit_lines(name, job, self._groups, flag_lines)

    def table(self) -> pl.DataFrame:
        """Give a row for each group."""
        keys = [key.gather(self._groups.examples) for key in self._keys]
        return as_table(keys, self._jobs, self.answers)

    def long(self, names: list[str]) -> pl.DataFrame:
        """Give a row for each group of each of some jobs that have the same fields."""
        fields = self.answers[names[0]]
        joined = {f: np.concatenate([self.answers[name][f] for name in names]) for f in fields}
        return pl.DataFrame(joined)

    def flag_levels(self, names: list[str], lower: Floats, upper: Floats) -> dict[str, pl.Series]:
        """Flag the columns of some jobs, given a row of limits for each."""
        own = [self._jobs[name].column for name in names]
        columns, binned = [self._columns[n] for n in own], [self._binned.get(n) for n in own]
        flags = Marks(columns, self._groups.codes, lower, upper, binned).flags()
        return dict(zip(names, flags, strict=True))

    def _fit_lines(self, name: str, job: LineJob, groups: Groups, flag: bool) -> None:
        data = lay_out([self._columns[column] for column in job.inputs], groups)
        lines = fit_groups(data, groups.starts, job)
        self.answers[name] = line_answer(job, lines)
        if flag:
            self.line_flags[name] = pl.Series(flag_lines(data, groups, lines))
