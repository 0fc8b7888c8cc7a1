"""Means and sums of squares."""

import numpy as np

from polars_outliers.base.jit import Floats, Ints, kernel, summing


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
