"""Loops between quantiles, ranks and values. A *query* is one rank in one group."""

import numpy as np

from polars_outliers.kernels.jit import Floats, Indices, Ints, kernel
from polars_outliers.kernels.quantiles.select import (
    SORTED,
    interpolate,
    position,
    select_pair,
    sort_small,
)


@kernel
def neighbours(counts: Ints, shares: Floats, methods: Ints, ranks: Ints, weights: Floats) -> None:
    """Give the two ranks between which each quantile lies, and the second's weight, by group."""
    for g in range(len(counts)):
        for t in range(len(shares)):
            rank, weights[g, t] = position(counts[g], shares[t], methods[t])
            ranks[g, 2 * t], ranks[g, 2 * t + 1] = rank, rank + (weights[g, t] > 0)


@kernel
def between(values: Floats, weights: Floats, methods: Ints, log: bool, out: Floats) -> None:
    """Give each quantile from the values at its `neighbours`, which come group after group."""
    for g in range(len(out)):
        for t in range(len(methods)):
            q = 2 * (g * len(methods) + t)
            out[g, t] = interpolate(values[q], values[q + 1], weights[g, t], methods[t], log)


@kernel
def select_ranks(
    values: Floats,
    starts: Ints,
    counts: Ints,
    groups: Indices,
    ranks: Ints,
    ordered: Floats,
    out: Floats,
) -> None:
    """Answer queries on groups that lie one after another. Rising ranks are the fastest.

    `ordered` is room for `SORTED` values.
    """
    group, last, own = -1, 0, values
    low = high = np.nan
    for q in range(len(ranks)):
        if groups[q] != group:
            group, last = int(groups[q]), -2
            own = values[starts[group] : starts[group] + counts[group]]
            if len(own) <= SORTED:
                sort_small(own, ordered)
        if len(own) <= SORTED:
            low, last = ordered[np.uintp(ranks[q])], ranks[q]
        elif not last <= ranks[q] <= last + 1:
            # Nothing up to position `last` exceeds a value behind it.
            done = last + 1 if 0 <= last < ranks[q] else 0
            (low, high), last = select_pair(own[done:], ranks[q] - done), ranks[q]
        out[q] = low if ranks[q] == last else high
