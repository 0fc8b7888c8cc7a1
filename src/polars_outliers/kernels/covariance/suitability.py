"""How the rows of a group lie about its ellipsoid: their rounding, and their distances."""

from collections.abc import Iterator

import numpy as np

from polars_outliers.base.statistics import EllipsoidRequest
from polars_outliers.base.tolerance import FENCE_EPSILONS
from polars_outliers.kernels.jit import Floats, Ints
from polars_outliers.kernels.trimming.batch import Batch

# Enough rows of a group to hold two neighbouring readings, if its rounding is coarse.
_DRAWN_ROWS = 128


def rounding_steps(batch: Batch, groups: Ints, request: EllipsoidRequest) -> Floats:
    """Give each column's least gap in its middle half, which is tiny unless it is rounded."""
    steps, quarter = np.empty((len(groups), len(request.inputs))), _DRAWN_ROWS // 4
    for j, values in enumerate(_sorted(batch, groups)):
        error = 2 * FENCE_EPSILONS * request.epsilons[j]
        values = np.exp(values) if request.logged[j] else values
        below, above = values[:, :-1], values[:, 1:]
        middle = (above >= values[:, [quarter]]) & (below <= values[:, [-quarter]])
        with np.errstate(over="ignore"):
            gaps = above - below
        counted = middle & (gaps > error * np.abs(above))
        steps[:, j] = np.where(counted, gaps, np.inf).min(axis=1)
    return np.where(np.isfinite(steps), steps, 0.0)


def _sorted(batch: Batch, groups: Ints) -> Iterator[Floats]:
    """Give some rows of each column, at uneven intervals, sorted within each group."""
    places = np.arange(_DRAWN_ROWS) + np.sqrt(2) * np.arange(_DRAWN_ROWS) ** 2 % 1
    spaced = (places * batch.counts[groups, None] / _DRAWN_ROWS).astype(np.int64)
    return (np.sort(column[batch.starts[groups, None] + spaced]) for column in batch.data)
