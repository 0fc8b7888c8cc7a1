"""Handing each job to the algorithm that answers it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from polars_outliers.base.statistics import GroupJob, Job, LevelJob
from polars_outliers.kernels.jit import Ints
from polars_outliers.kernels.quantiles.bounded import measure_source
from polars_outliers.kernels.quantiles.measure import measure_levels
from polars_outliers.kernels.sources.blocks import Source
from polars_outliers.kernels.sources.grouping import Groups

Answers = dict[Job, Mapping[str, Any]]


def answer_jobs(frame: pl.DataFrame, groups: Groups, jobs: Iterable[Job]) -> Answers:
    """Answer for rows in memory."""
    levels, others = _by_kind(jobs)
    found = measure_levels(frame.to_dict(), groups, levels)
    answers: Answers = {job: found[name] for name, job in levels.items()}
    for kind, own in others.items():
        answers.update(zip(own, kind.measure(own, frame, groups), strict=True))
    return answers


def answer_source(source: Source, sizes: Ints, jobs: Iterable[Job], room: int) -> Answers:
    """Answer by passes. Only level jobs can do that for more than one group."""
    levels, others = _by_kind(jobs)
    found = measure_source(source, sizes, levels, room) if levels else {}
    answers: Answers = {job: found[name] for name, job in levels.items()}
    for own in others.values():
        answers.update((job, job.measure_source(source, int(sizes[0]), room)) for job in own)
    return answers


def _by_kind(
    jobs: Iterable[Job],
) -> tuple[dict[str, LevelJob], dict[type[GroupJob], list[GroupJob]]]:
    kinds: dict[Any, list[Any]] = defaultdict(list)
    for job in jobs:
        kinds[type(job)].append(job)
    return {str(i): job for i, job in enumerate(kinds.pop(LevelJob, []))}, kinds
