"""Measuring a DataFrame in the kernels."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_outliers.base.jit import Floats
from polars_outliers.base.statistics import Job, LevelJob, LineJob, Quantile, Statistic
from polars_outliers.engines.answers import answer_fields
from polars_outliers.engines.kernel.flags import flag_levels
from polars_outliers.quantiles.levels import Found, measure_columns
from polars_outliers.quantiles.passes import measure_passes
from polars_outliers.regression.lines import fit_groups, flag_lines, lay_out
from polars_outliers.sources import pool
from polars_outliers.sources.blocks import BLOCK_ROWS, InMemory, floats, spans
from polars_outliers.sources.grouping import Groups, find_groups

# For each job, each field's value in each group. NaN stands for null.
Answers = dict[str, dict[str, NDArray[Any]]]

# From this mean size of a group, sifting in place beats moving every value to its group.
LARGE_GROUP = 16_384


def wanted_statistics(jobs: Mapping[str, Job]) -> dict[str, set[Statistic]]:
    """Gather what all level jobs want of each column."""
    wanted: dict[str, set[Statistic]] = defaultdict(set)
    for job in jobs.values():
        if isinstance(job, LevelJob):
            wanted[job.column].update(job.statistics.values())
    return dict(wanted)


def level_answers(jobs: Mapping[str, Job], found: Mapping[str, Found]) -> Answers:
    """Hand each level job its share of what was found."""
    answers: Answers = {}
    for name, job in jobs.items():
        if isinstance(job, LevelJob):
            counts, values = found[job.column]
            answers[name] = {"n": counts} | {f: values[s] for f, s in job.statistics.items()}
    return answers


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
        self.answers = level_answers(jobs, self._measure_levels())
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

        def flag(i: int) -> pl.Series:
            column, out = self._columns[self._jobs[names[i]].column], np.empty(self._rows, np.bool_)
            codes, limits = self._groups.codes, np.column_stack([lower[i], upper[i]]).ravel()
            pool.run(
                lambda s: flag_levels(floats(column, s), codes[s], limits, out[s]),
                spans(self._rows),
            )
            return pl.Series(out)

        return dict(zip(names, pool.run_outer(flag, range(len(names))), strict=True))

    def _measure_levels(self) -> dict[str, Found]:
        wanted, groups = wanted_statistics(self._jobs), self._groups
        found: dict[str, Found] = {}
        # Sums are left out, as their last bits would depend on where the blocks cut a group.
        ranked = {
            name: statistics
            for name, statistics in wanted.items()
            if statistics and all(isinstance(statistic, Quantile) for statistic in statistics)
        }
        if ranked and self._rows >= LARGE_GROUP * max(len(groups.sizes), 4):
            # Long blocks cost less Python, and ranks don't depend on where they are cut.
            rows = np.clip(self._rows // (4 * pool.size()) + 1, BLOCK_ROWS // 2, 4 * BLOCK_ROWS)
            source = InMemory(self._columns, self._rows, groups.codes, block_rows=int(rows))
            found = measure_passes(source, groups.sizes, ranked, room=max(2 * self._rows, 1 << 23))
        if rest := {name: statistics for name, statistics in wanted.items() if name not in found}:
            found |= measure_columns(self._columns, groups, rest)
        return found

    def _fit_lines(self, name: str, job: LineJob, groups: Groups, flag: bool) -> None:
        data = lay_out([self._columns[column] for column in job.inputs], groups)
        lines = fit_groups(data, groups.starts, job)
        self.answers[name] = line_answer(job, lines)
        if flag:
            self.line_flags[name] = pl.Series(flag_lines(data, groups, lines))
