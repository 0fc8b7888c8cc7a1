"""Answering level requests for columns in memory."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from polars_outliers.base.statistics import LevelRequest
from polars_outliers.kernels.jit import Floats, Indices, Ints
from polars_outliers.kernels.quantiles.bins import Sample
from polars_outliers.kernels.quantiles.counting import Population, SearchLimits
from polars_outliers.kernels.quantiles.moments import plan_moments
from polars_outliers.kernels.quantiles.passes import pick_by_chance, run_plans
from polars_outliers.kernels.quantiles.search import (
    Search,
    groups_of,
    plan_quantiles,
    sample_chances,
)
from polars_outliers.kernels.quantiles.small import joined, measure_arranged
from polars_outliers.kernels.quantiles.wanted import (
    Answers,
    Found,
    Variable,
    Wanted,
    answers_of,
    wanted_of,
)
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import (
    BLOCK_ROWS,
    Block,
    Column,
    InMemory,
    take,
    thread_spans,
)
from polars_outliers.kernels.sources.grouping import Groups

# Bins beat moving the values from this many rows, and from this mean size of a group.
FEWEST_ROWS = 1 << 19
LARGE_GROUP = 320
# The smallest groups, up to this share of the rows, may lack a sample and be read again whole.
_POORLY_SAMPLED = 0.02
# Among small groups, one of this size is measured as a large one, which all threads can share.
_GIANT = FEWEST_ROWS


def measure_levels(
    columns: Mapping[str, Column], groups: Groups, requests: Mapping[str, LevelRequest]
) -> Answers:
    """Answer requests for every group of some columns in memory."""
    wanted, rows = wanted_of(requests), int(groups.sizes.sum())
    large = rows >= max(FEWEST_ROWS, LARGE_GROUP * len(groups.sizes))
    stay = {variable: own for variable, own in wanted.items() if large and not own.medcouple}
    found = _measure_large(columns, groups, stay) if stay else {}
    if rest := {variable: own for variable, own in wanted.items() if variable not in stay}:
        found |= _measure_small(columns, groups, rest)
    return answers_of(requests, found)


def _measure_large(
    columns: Mapping[str, Column], groups: Groups, wanted: Mapping[Variable, Wanted]
) -> dict[Variable, Found]:
    rows, sizes = int(groups.sizes.sum()), groups.sizes
    codes = groups.codes if len(sizes) > 1 else groups.codes[:0]
    limits = SearchLimits(max_gathered=rows, max_bins=rows, in_memory=True)

    def blocks(height: int) -> InMemory:
        return InMemory(columns, rows, codes, block_rows=height)

    def draw(block: Block) -> Indices:
        return pick_by_chance(block, chances) + np.uint32(block.first)

    if any(own.needs_bins for own in wanted.values()):
        # Brackets need a closer guess than bins: of n rows, n ** (2 / 3) cost least in all.
        chances = _affordable_chances(sizes) if len(sizes) > 1 else np.array([rows ** (-1 / 3)])
        sampled = np.concatenate(blocks(-(-rows // len(thread_spans(rows)))).each(draw))
        theirs = groups_of(codes[sampled] if len(codes) else codes, len(sampled), len(sizes))
        theirs.places  # noqa: B018 (once, before the threads need it)

    def measure(variable: Variable) -> Found:
        (name, log), found = variable, {}
        if wanted[variable].moments:
            # The blocks of a sum must not depend on the number of threads.
            source = blocks(max(BLOCK_ROWS, 32 * len(sizes)))
            [found] = run_plans(source, [plan_moments(name, len(sizes), log)], np.inf)
        if wanted[variable].needs_bins:
            sample = Sample(take(columns[name], sampled), theirs)
            search = Search(Population(name), sizes, limits, log)
            plan = plan_quantiles(search, wanted[variable], sample)
            # Each thread counts into a table of its own, which must repay its merge.
            threads = len(thread_spans(rows, max(pool.MIN_VALUES, 128 * len(sizes))))
            found |= run_plans(blocks(-(-rows // threads)), [plan], np.inf)[0]
        return found

    return dict(zip(wanted, pool.run_columns(measure, wanted, rows), strict=True))


def _affordable_chances(sizes: Ints) -> Floats:
    """Give `sample_chances`, but none so high that a few small groups make every row a draw."""
    ordered = np.sort(sizes)
    small = np.searchsorted(np.cumsum(ordered), _POORLY_SAMPLED * sizes.sum())
    return np.minimum(sample_chances(sizes), sample_chances(ordered[small : small + 1]))


def _measure_small(
    columns: Mapping[str, Column], groups: Groups, wanted: Mapping[Variable, Wanted]
) -> dict[Variable, Found]:
    variables, giants = list(wanted), np.flatnonzero(groups.sizes >= _GIANT).tolist()

    def measure(position: int, values: Floats) -> Found:
        return _measure_together(values, groups.starts, giants, wanted[variables[position]])

    found = groups.map_arranged(measure, [columns[name] for name, _ in variables])
    return dict(zip(variables, found, strict=True))


def _measure_together(values: Floats, starts: Ints, giants: list[int], wanted: Wanted) -> Found:
    """Measure groups that lie one after another, and any giant among them as a large one."""
    if wanted.medcouple or not giants:
        return measure_arranged(values, starts, wanted)

    def measure(first: int, stop: int) -> Found:
        if first not in giants:
            return measure_arranged(values, starts[first : stop + 1], wanted)
        giant, variable = values[starts[first] : starts[stop]], ("", wanted.log)
        return _measure_large({"": giant}, Groups.single(len(giant)), {variable: wanted})[variable]

    cuts = sorted({0, len(starts) - 1, *giants, *(g + 1 for g in giants)})
    return joined([measure(*run) for run in pairwise(cuts)])
