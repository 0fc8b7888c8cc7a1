"""Answering level jobs: for columns in memory, or for any source within a budget."""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base.jit import Floats, Indices, Ints
from polars_outliers.base.statistics import LevelJob, Quantile, Statistic
from polars_outliers.quantiles.bins import MISSING
from polars_outliers.quantiles.grid import Sample
from polars_outliers.quantiles.large import plan_moments, plan_quantiles
from polars_outliers.quantiles.levels import joined, measure_arranged
from polars_outliers.quantiles.passes import Plan, pick_by_chance, run_plans
from polars_outliers.quantiles.population import Binned, Population
from polars_outliers.quantiles.search import Budget, Search, sample_chances, sample_of
from polars_outliers.quantiles.wanted import Found, Wanted, sort_out
from polars_outliers.sources import pool
from polars_outliers.sources.blocks import (
    BLOCK_ROWS,
    Block,
    Column,
    InMemory,
    Source,
    chained,
    offsets,
    shares,
    spans,
    take,
)
from polars_outliers.sources.grouping import Groups
from polars_outliers.sources.scan import Scan

# For each job, each field's value in each group. NaN stands for null.
Answers = dict[str, dict[str, NDArray[Any]]]
# A column's name, and whether its logarithms are meant.
_Scale = tuple[str, bool]

# Bins beat moving the values from this many rows, and from this mean size of a group.
FEWEST_ROWS = 1 << 15
LARGE_GROUP = 192
# Among small groups, one of this size is measured by bins, which all threads can share.
_GIANT = 1 << 18
_STACKED_VALUES = 1 << 16
# A source's sample: enough rows of each group for a first guess of its ranks, and of all.
_SAMPLE_PER_GROUP, _SAMPLE_ROWS = 512, 1 << 18
# A group with fewer rows in a sample has no bins to speak of.
_FEWEST_SAMPLED = 8


class Levels(NamedTuple):
    """The answers, and for some columns each row's bin, which spares `Marks` most values."""

    answers: Answers
    binned: dict[str, Binned]


def measure_levels(
    columns: Mapping[str, Column], groups: Groups, jobs: Mapping[str, LevelJob]
) -> Levels:
    """Answer jobs for every group of some columns in memory."""
    wanted, rows = _wanted(jobs), int(groups.sizes.sum())
    large = rows >= max(FEWEST_ROWS, LARGE_GROUP * len(groups.sizes))
    stay = {scale: own for scale, own in wanted.items() if large and not own.medcouple}
    found, binned = _measure_large(columns, groups, stay) if stay else ({}, {})
    if rest := {scale: own for scale, own in wanted.items() if scale not in stay}:
        found |= _measure_small(columns, groups, rest)
    return Levels(_answers(jobs, found), binned)


def _wanted(jobs: Mapping[str, LevelJob]) -> dict[_Scale, Wanted]:
    statistics: dict[_Scale, set[Statistic]] = defaultdict(set)
    for job in jobs.values():
        statistics[job.column, job.log].update(job.statistics.values())
    return {scale: sort_out(frozenset(own), scale[1]) for scale, own in statistics.items()}


def _answers(jobs: Mapping[str, LevelJob], found: Mapping[_Scale, Found]) -> Answers:
    return {
        name: {f: found[job.column, job.log][job.statistics.get(f, f)] for f in job.fields}
        for name, job in jobs.items()
    }


def _needs_bins(wanted: Wanted) -> bool:
    """Tell whether bins are needed: for quantiles, or else just to count."""
    return bool(wanted.plain.members) or not wanted.moments


def _measure_large(
    columns: Mapping[str, Column], groups: Groups, wanted: Mapping[_Scale, Wanted]
) -> tuple[dict[_Scale, Found], dict[str, Binned]]:
    rows, sizes = int(groups.sizes.sum()), groups.sizes
    codes = groups.codes if len(sizes) > 1 else groups.codes[:0]
    budget = Budget(gathered=rows, slots=rows, in_memory=True)
    binned: dict[str, Binned] = {}

    def blocks(height: int) -> InMemory:
        return InMemory(columns, rows, codes, block_rows=height)

    def draw(block: Block) -> Indices:
        return pick_by_chance(block, chances) + np.uint32(block.first)

    if any(map(_needs_bins, wanted.values())):
        chances = sample_chances(sizes)
        sampled = np.concatenate(blocks(-(-rows // len(shares(rows)))).each(draw))
        empty = sample_of(
            np.empty(len(sampled)), codes[sampled] if len(codes) else codes, len(sizes)
        )
        empty.groups.route  # noqa: B018 (once, before the threads need it)

    def measure(scale: _Scale) -> Found:
        (name, log), found = scale, {}
        if wanted[scale].moments:
            # The blocks of a sum must not depend on the number of threads.
            source = blocks(max(BLOCK_ROWS, 32 * len(sizes)))
            [found] = run_plans(source, [plan_moments(name, len(sizes), log)], np.inf)
        if _needs_bins(wanted[scale]):
            sample = Sample(take(columns[name], sampled), empty.groups)
            plan = plan_quantiles(
                Search(Population(name), sizes, budget, log), wanted[scale], sample
            )
            # Each thread counts into a table of its own, which must repay its merge.
            threads = len(shares(rows, max(BLOCK_ROWS // 2, 64 * len(sizes))))
            [(ranked, counted)] = run_plans(blocks(-(-rows // threads)), [plan], np.inf)
            found |= ranked
            if not log or (name, False) not in wanted:
                binned[name] = replace(counted.binned, missing=counted.counts[:, MISSING].copy())
        return found

    return dict(zip(wanted, pool.run_columns(measure, wanted, rows), strict=True)), binned


def _measure_small(
    columns: Mapping[str, Column], groups: Groups, wanted: Mapping[_Scale, Wanted]
) -> dict[_Scale, Found]:
    rows, size = int(groups.starts[-1]), len(groups.sizes)
    # Fresh memory costs as much as the move into it, so a thread keeps its own for the next column.
    own = threading.local()
    if len(groups.codes):
        groups.route  # noqa: B018 (once, before the threads need it)

    def measure(stack: list[_Scale]) -> dict[_Scale, Found]:
        if not hasattr(own, "values"):
            own.values = np.empty((height, rows))
        for (name, _), out in zip(stack, own.values, strict=False):
            groups.arrange(columns[name], out)
        starts = groups.starts if len(stack) == 1 else offsets(np.tile(groups.sizes, len(stack)))
        found = _measure_together(own.values.ravel(), starts, wanted[stack[0]])
        return {
            scale: {key: each[i * size : (i + 1) * size] for key, each in found.items()}
            for i, scale in enumerate(stack)
        }

    # Short columns that want the same are measured as one, end to end, which spares Python.
    height, alike = max(1, min(_STACKED_VALUES // max(rows, 1), len(wanted))), defaultdict(list)
    for scale, statistics in wanted.items():
        alike[statistics].append(scale)
    stacks = [same[span] for same in alike.values() for span in spans(len(same), height)]
    # Every column at work takes a copy, so long ones run side by side only if they are many.
    long = rows > 4 * BLOCK_ROWS
    parts = (
        pool.run_outer(measure, stacks)
        if long
        else pool.run_columns(measure, stacks, rows * height)
    )
    return {scale: found for part in parts for scale, found in part.items()}


def _measure_together(values: Floats, starts: Ints, wanted: Wanted) -> Found:
    """Measure groups that lie one after another, and any giant among them by its bins."""
    if wanted.medcouple or starts[-1] < _GIANT:
        return measure_arranged(values, starts, wanted)
    giants = np.flatnonzero(np.diff(starts) >= _GIANT).tolist()

    def measure(first: int, stop: int) -> Found:
        if first not in giants:
            return measure_arranged(values, starts[first : stop + 1], wanted)
        giant, scale = values[starts[first] : starts[stop]], ("", wanted.log)
        return _measure_large({"": giant}, Groups.single(len(giant)), {scale: wanted})[0][scale]

    cuts = sorted({0, len(starts) - 1, *giants, *(g + 1 for g in giants)})
    return joined([measure(*run) for run in pairwise(cuts)])


def measure_source(source: Source, sizes: Ints, jobs: Mapping[str, LevelJob], room: int) -> Answers:
    """Answer jobs by passes, holding about `room` values. Medcouples can't be had this way."""
    wanted = _wanted(jobs)
    found: dict[_Scale, Found] = {}
    # Each column at work has a sample and a table of counts.
    for span in spans(len(wanted), max(1, room // (256 * len(sizes)))):
        found |= _measure_batch(source, sizes, dict(list(wanted.items())[span]), room)
    return _answers(jobs, found)


def select_rank(source: Source, rows: int, rank: int, n: int, room: int) -> float:
    """Give the rank-th smallest, from 1, of the n finite values in a source's column named ""."""
    job = LevelJob("", {"value": Quantile((rank - 0.5) / n, "equiprobable")})
    return float(measure_source(source, np.array([rows]), {"": job}, room)[""]["value"][0])


def _measure_batch(
    source: Source, sizes: Ints, wanted: Mapping[_Scale, Wanted], room: int
) -> dict[_Scale, Found]:
    plans: list[tuple[_Scale, Plan[Found]]] = [
        ((name, log), plan_moments(name, len(sizes), log))
        for (name, log), own in wanted.items()
        if own.moments
    ]
    if searched := [scale for scale, own in wanted.items() if _needs_bins(own)]:
        names, share = list(dict.fromkeys(name for name, _ in searched)), room // len(searched)
        rows = min(max(_SAMPLE_PER_GROUP * len(sizes), _SAMPLE_ROWS), share // 8)
        samples, from_heads = _sample_source(source, sizes, names, max(rows, 1))
        parts = source.parts.count if isinstance(source, Scan) else 1
        # From a cluster, values travel to one worker, which repays only a close guess.
        guessed = share // 2 if parts == 1 else min(share // 2, int(sizes.sum()) // 12)
        budget = Budget(
            gathered=room // 3,
            slots=share // (2 + parts),
            guessed=guessed,
            shuffled=from_heads and parts == 1,
        )
        for name, log in searched:
            search = Search(Population(name), sizes, budget, log)
            plan = plan_quantiles(search, wanted[name, log], samples[name])
            plans.append(((name, log), _only_found(plan)))
    found: dict[_Scale, Found] = {scale: {} for scale in wanted}
    for (scale, _), own in zip(plans, run_plans(source, [p for _, p in plans], room), strict=True):
        found[scale] |= own
    return found


def _only_found(plan: Plan[tuple[Found, Any]]) -> Plan[Found]:
    return (yield from plan)[0]


def _sample_source(
    source: Source, sizes: Ints, names: Sequence[str], rows: int
) -> tuple[dict[str, Sample], bool]:
    """Give about so many rows: a scan's first, if they show enough groups, or else from a pass."""

    def samples(blocks: list[list[NDArray[Any]]]) -> dict[str, Sample]:
        codes, *columns = map(np.concatenate, zip(*blocks, strict=True))
        groups = sample_of(columns[0], codes, len(sizes)).groups
        return {name: Sample(values, groups) for name, values in zip(names, columns, strict=True)}

    if isinstance(source, Scan):
        step = partial(_sample_block, names, np.ones(len(sizes)))
        if blocks := chained(source.head(names, step, rows)):
            found = samples(blocks)
            unsampled = found[names[0]].groups.sizes < np.minimum(sizes, _FEWEST_SAMPLED)
            if sizes[unsampled].sum() <= max(rows, sizes.sum() / 50):
                return found, True
    chances = np.maximum(sample_chances(sizes), min(rows / max(sizes.sum(), 1), 1))
    return samples(source.fold(names, partial(_sample_block, names, chances), chained)), False


def _sample_block(names: Sequence[str], chances: Floats, block: Block) -> list[list[NDArray[Any]]]:
    rows = pick_by_chance(block, chances)
    return [[block.codes_at(rows), *(block.sample(name, rows) for name in names)]]
