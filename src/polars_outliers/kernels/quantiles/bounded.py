"""Answering level requests for any source, within a budget."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base.statistics import LevelRequest, Quantile
from polars_outliers.kernels.jit import Floats, Ints
from polars_outliers.kernels.quantiles.bins import Sample
from polars_outliers.kernels.quantiles.counting import Population, SearchLimits
from polars_outliers.kernels.quantiles.moments import plan_moments
from polars_outliers.kernels.quantiles.passes import PassPlan, pick_by_chance, run_plans
from polars_outliers.kernels.quantiles.search import (
    Search,
    groups_of,
    plan_quantiles,
    sample_chances,
)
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
    Block,
    BlockSource,
    chained,
    spans,
)
from polars_outliers.kernels.sources.scan import ScanSource

# A source's sample: enough rows of each group for a first guess of its ranks, and of all.
_SAMPLE_PER_GROUP, _SAMPLE_ROWS = 512, 1 << 18
# A group with fewer rows in a sample has no bins to speak of.
_FEWEST_SAMPLED = 8


def measure_source(
    source: BlockSource, sizes: Ints, requests: Mapping[str, LevelRequest], max_values: int
) -> Answers:
    """Answer requests by passes, holding about `max_values`. Medcouples can't be had this way."""
    wanted = wanted_of(requests)
    found: dict[Variable, Found] = {}
    # Each column at work has a sample and a table of counts.
    for span in spans(len(wanted), max(1, max_values // (256 * len(sizes)))):
        found |= _measure_batch(source, sizes, dict(list(wanted.items())[span]), max_values)
    return answers_of(requests, found)


def select_rank(source: BlockSource, rows: int, rank: int, n: int, max_values: int) -> float:
    """Give the rank-th smallest, from 1, of the n finite values in a source's column named ""."""
    request = LevelRequest("", {"value": Quantile((rank - 0.5) / n, "equiprobable")})
    return float(
        measure_source(source, np.array([rows]), {"": request}, max_values)[""]["value"][0]
    )


def _measure_batch(
    source: BlockSource, sizes: Ints, wanted: Mapping[Variable, Wanted], max_values: int
) -> dict[Variable, Found]:
    plans: list[tuple[Variable, PassPlan[Found]]] = [
        ((name, log), plan_moments(name, len(sizes), log))
        for (name, log), own in wanted.items()
        if own.moments
    ]
    if searched := [variable for variable, own in wanted.items() if own.needs_bins]:
        names, share = (
            list(dict.fromkeys(name for name, _ in searched)),
            max_values // len(searched),
        )
        rows = min(max(_SAMPLE_PER_GROUP * len(sizes), _SAMPLE_ROWS), share // 8)
        samples, from_heads = _sample_source(source, sizes, names, max(rows, 1))
        parts = len(source.table.pieces) if isinstance(source, ScanSource) else 1
        # From a cluster, values travel to one worker, which repays only a close guess.
        guessed = share // 2 if parts == 1 else min(share // 2, int(sizes.sum()) // 12)
        limits = SearchLimits(
            max_gathered=max_values // 3,
            # Each part, or each thread, counts into a table of half a value for each bin.
            max_bins=share // (2 + max(parts, pool.size() // 2)),
            max_guessed=guessed,
            shuffled=from_heads and parts == 1,
            parts=parts,
        )
        for name, log in searched:
            search = Search(Population(name), sizes, limits, log)
            plan = plan_quantiles(search, wanted[name, log], samples[name])
            plans.append(((name, log), plan))
    found: dict[Variable, Found] = {variable: {} for variable in wanted}
    for (variable, _), own in zip(
        plans, run_plans(source, [p for _, p in plans], max_values), strict=True
    ):
        found[variable] |= own
    return found


def _sample_source(
    source: BlockSource, sizes: Ints, names: Sequence[str], rows: int
) -> tuple[dict[str, Sample], bool]:
    """Give about so many rows: a scan's first, if they show enough groups, or else from a pass."""

    def samples(blocks: list[list[NDArray[Any]]]) -> dict[str, Sample]:
        codes, *columns = map(np.concatenate, zip(*blocks, strict=True))
        groups = groups_of(codes, len(columns[0]), len(sizes))
        return {name: Sample(values, groups) for name, values in zip(names, columns, strict=True)}

    if isinstance(source, ScanSource):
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
