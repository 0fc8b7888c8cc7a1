"""Means and sums of squares."""

import numpy as np

from polars_outliers.kernels.jit import Floats, Indices, Ints, kernel, summing


@summing
def _sums(values: Floats, origin: float) -> tuple[float, float]:
    first = second = 0.0
    for i in range(len(values)):
        offset = values[i] - origin
        first += offset
        second += offset * offset
    return first, second


@kernel
def moments(values: Floats, starts: Ints, counts: Ints, means: Floats, squares: Floats) -> None:
    """Give each group's mean, and its sum of squares around that mean."""
    for g in range(len(counts)):
        group = values[starts[g] : starts[g] + counts[g]]
        if len(group) == 0:
            means[g] = squares[g] = np.nan
            continue
        # The second pass, around a first estimate, loses nothing to a large mean.
        estimate = group[0] + _sums(group, group[0])[0] / len(group)
        first, second = _sums(group, estimate)
        means[g] = estimate + first / len(group)
        squares[g] = max(second - first * first / len(group), 0.0)


@kernel
def add_offsets(values: Floats, codes: Indices, sums: Floats) -> None:
    """Add finite values to their group's row: an origin, a count, the offsets and their squares.

    Where the origin is NaN, the group's first value becomes it.
    """
    for i in range(len(values)):
        if abs(values[i]) < np.inf:
            g = codes[i]
            if np.isnan(sums[g, 0]):
                sums[g, 0] = values[i]
            offset = values[i] - sums[g, 0]
            sums[g, 1] += 1
            sums[g, 2] += offset
            sums[g, 3] += offset * offset
