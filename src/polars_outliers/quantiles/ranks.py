"""Loops between quantiles, ranks and values. A *query* is one rank in one group."""

import numpy as np

from polars_outliers.base.jit import Floats, Indices, Ints, kernel
from polars_outliers.quantiles.select import SORTED, interpolate, position, select_pair, sort_small


@kernel
def neighbours(counts: Ints, shares: Floats, methods: Ints, ranks: Ints, weights: Floats) -> None:
    """Give the two ranks between which each quantile of each group lies, and the second's weight.

    The results come group after group.
    """
    for q in range(len(weights)):
        g, t = q // len(shares), q % len(shares)
        rank, weights[q] = position(counts[g], shares[t], methods[t])
        ranks[2 * q], ranks[2 * q + 1] = rank, rank + (weights[q] > 0)


@kernel
def between(values: Floats, weights: Floats, methods: Ints, log: bool, out: Floats) -> None:
    """Give each quantile from the values at its `neighbours`."""
    for q in range(len(out)):
        low, high = values[2 * q], values[2 * q + 1]
        out[q] = interpolate(low, high, weights[q], methods[q % len(methods)], log)


@kernel
def select_ranks(
    values: Floats, starts: Ints, counts: Ints, groups: Indices, ranks: Ints, out: Floats
) -> None:
    """Answer queries on groups that lie one after another. Rising ranks are the fastest."""
    group, last = -1, 0
    low = high = np.nan
    for q in range(len(ranks)):
        if groups[q] != group or ranks[q] < last:
            if groups[q] != group and counts[groups[q]] <= SORTED:
                sort_small(values[starts[groups[q]] : starts[groups[q]] + counts[groups[q]]])
            group, last = int(groups[q]), -2
        if counts[group] <= SORTED:
            low, last = values[starts[group] + ranks[q]], ranks[q]
        elif ranks[q] > last + 1:
            # Nothing up to position `last` exceeds a value behind it.
            done = max(last + 1, 0)
            rest = values[starts[group] + done : starts[group] + counts[group]]
            low, high = select_pair(rest, ranks[q] - done)
            last = ranks[q]
        out[q] = low if ranks[q] == last else high
