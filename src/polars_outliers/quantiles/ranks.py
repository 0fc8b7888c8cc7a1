"""Loops between quantiles, ranks and values. A *query* is one rank in one group."""

import numpy as np

from polars_outliers.base.jit import Floats, Indices, Ints, kernel
from polars_outliers.quantiles.select import interpolate, position, select_pair


@kernel
def neighbours(counts: Ints, shares: Floats, methods: Ints, ranks: Ints) -> None:
    """Give the two ranks between which each quantile of each group lies."""
    for g in range(len(counts)):
        for t in range(len(shares)):
            rank, weight = position(max(counts[g], 1), shares[t], methods[t])
            ranks[g, t, 0], ranks[g, t, 1] = rank, rank + (weight > 0)


@kernel
def between(
    counts: Ints, shares: Floats, methods: Ints, log: bool, values: Floats, out: Floats
) -> None:
    """Give each quantile from the values at its `neighbours`."""
    for g in range(len(counts)):
        for t in range(len(shares)):
            weight = position(max(counts[g], 1), shares[t], methods[t])[1]
            out[t, g] = interpolate(values[g, t, 0], values[g, t, 1], weight, methods[t], log)


@kernel
def select_ranks(
    values: Floats, starts: Ints, counts: Ints, groups: Indices, ranks: Ints, out: Floats
) -> None:
    """Answer queries on groups that lie one after another. Rising ranks are the fastest."""
    group, last = -1, 0
    low = high = np.nan
    for q in range(len(ranks)):
        if groups[q] != group or ranks[q] < last:
            group, last = np.int64(groups[q]), -2
        if ranks[q] > last + 1:
            # Nothing up to position `last` exceeds a value behind it.
            done = max(last + 1, 0)
            rest = values[starts[group] + done : starts[group] + counts[group]]
            low, high = select_pair(rest, ranks[q] - done)
            last = ranks[q]
        out[q] = low if ranks[q] == last else high
