"""The room that line kernels work in, and what a fit leaves behind."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from polars_outliers.base.jit import Floats, Mask
from polars_outliers.base.statistics import Recipe
from polars_outliers.regression.concentrate import Work
from polars_outliers.regression.gram import BLOCK
from polars_outliers.regression.line import TERMS, TILE
from polars_outliers.regression.sweep import Gate

MOST_ROUNDS = 100


@dataclass
class Trace:
    """One group's fit in full. Its kept rows are `kept`, or else those that pass `gate`."""

    line: Floats
    objective: float = np.nan
    converged: bool = False
    history: list[Floats] = field(default_factory=list)
    gate: Gate | None = None
    kept: Mask | None = None


def most_rounds(recipe: Recipe) -> int:
    """Return the number of rounds at which trimming stops in any case."""
    return recipe.rounds or MOST_ROUNDS


def new_lines(count: int, predictors: int) -> Floats:
    """Give lines that are all zero."""
    return np.zeros((count, TERMS + 3 * predictors))


def new_tile(rows: int) -> Floats:
    """Give room for a tile. Its rows start on cache lines, and not all in the same cache set."""
    width = TILE + 8
    room = np.zeros(rows * width + 8)
    skip = -room.ctypes.data % 64 // 8
    return room[skip : skip + rows * width].reshape(rows, width)


def new_work(epsilons: Sequence[float], intercept: bool, rows: int = 0) -> Work:
    """Give room for fits of up to this many rows."""
    m = len(epsilons)
    padded = -(-m // BLOCK) * BLOCK
    return Work(
        epsilons=np.array(epsilons),
        intercept=intercept,
        tile=new_tile(padded),
        moments=np.zeros((padded + 3, padded)),
        basis=np.zeros((m, m)),
        room=np.zeros((2 * m + 4, m)),
        spare=np.empty((2, max(rows, TILE))),
    )
