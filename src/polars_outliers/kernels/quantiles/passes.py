"""Plans that ask for passes over the rows, and running many of them in few passes.

A plan is a generator. It yields a `Pass`, is sent the merged result, and at last returns its
answer. So one algorithm serves threads, a scan and a cluster, and on the last two, the plans of all
columns share each read.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from polars_outliers.kernels.bits import random_below, random_bits
from polars_outliers.kernels.jit import Floats, Indices, kernel
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import NO_CODES, Block, BlockSource

T = TypeVar("T")

# On each side of a sampled rank. One guess in five million misses, which costs a pass.
STANDARD_ERRORS = 5.2


@dataclass(frozen=True)
class Pass:
    """A step for each block of a column, and a merge. The result `holds` so many values at most."""

    column: str
    step: Callable[[Block], Any]
    merge: Callable[[list[Any]], Any]
    holds: float


PassPlan = Generator[Pass, Any, T]


def run_plans(source: BlockSource, plans: Sequence[PassPlan[T]], max_values: float) -> list[T]:
    """Run plans to their ends. A pass serves as many as fit in `max_values` values together."""
    answers: dict[int, T] = {}
    waiting: dict[int, Pass] = {}
    results: dict[int, Any] = dict.fromkeys(range(len(plans)))

    def advance(index: int) -> None:
        try:
            waiting[index] = plans[index].send(results.pop(index))
        except StopIteration as stop:
            answers[index] = stop.value

    while True:
        pool.run(advance, list(results))
        if not waiting:
            return [answers[index] for index in range(len(plans))]
        bundle: dict[int, Pass] = {}
        for index in sorted(waiting):
            if not bundle or sum(p.holds for p in (*bundle.values(), waiting[index])) <= max_values:
                bundle[index] = waiting.pop(index)
        passes = list(bundle.values())
        columns = list(dict.fromkeys(each.column for each in passes))
        step, merge = partial(_steps, passes), partial(_merges, passes)
        results.update(zip(bundle, source.fold(columns, step, merge), strict=True))


def _steps(passes: list[Pass], block: Block) -> list[Any]:
    return [each.step(block) for each in passes]


def _merges(passes: list[Pass], parts: list[list[Any]]) -> list[Any]:
    return [each.merge([part[i] for part in parts]) for i, each in enumerate(passes)]


def rank_margin(sampled: Any, shares: Floats, unseen: Any = 1.0) -> Floats:
    """Give how far from its share of a sample a quantile may lie, in ranks.

    `unseen` is the share of all rows that the sample lacks.
    """
    return np.asarray(STANDARD_ERRORS * (np.sqrt(sampled * shares * (1 - shares) * unseen) + 1))


def pick_rows(block: Block, stride: int, seed: int = 0) -> Indices:
    """Pick one random row in each `stride`."""
    return _draw(block, NO_CODES, np.ones(1), stride, seed)


def pick_by_chance(block: Block, chances: Floats, seed: int = 0) -> Indices:
    """Pick rows at random, each by its group's chance."""
    stride = max(1, int(1 / chances.max()))
    return _draw(block, block.codes, chances * stride, stride, seed)


def _draw(block: Block, codes: Indices, chances: Floats, stride: int, seed: int) -> Indices:
    rows = np.empty(block.size // stride + 1, np.uint32)
    return rows[: sample_rows(block.size, codes, chances, stride, block.first ^ seed, rows)]


@kernel
def sample_rows(
    size: int, codes: Indices, chances: Floats, stride: int, seed: int, rows: Indices
) -> int:
    """Draw a row from each `stride`, keep it by its group's chance, and count those kept."""
    count = 0
    for start in range(0, size, stride):
        row = np.uintp(start + random_below(seed, start, stride) if stride > 1 else start)
        if row < size:
            chance = chances[codes[row]] if len(codes) else chances[0]
            rows[np.uintp(count)] = row
            count += chance >= 1 or random_bits(~seed, start) < chance * 2.0**32
    return count
