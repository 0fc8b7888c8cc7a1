"""Small operations on Series, for tables that hold one column's rows after another's."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import polars as pl


def joined(parts: Iterable[pl.Series]) -> pl.Series:
    """Put Series one after the other, in one piece of memory."""
    first, *others = parts
    whole = first.clone()
    for other in others:
        whole.append(other)
    return whole.rechunk(in_place=True)


def spread(numbers: Sequence[int], lengths: Iterable[int]) -> pl.Series:
    """Repeat each number as often as its length says."""
    source = _numbers(*numbers)
    return joined(source.new_from_index(i, length) for i, length in enumerate(lengths))


@lru_cache(maxsize=256)
def _numbers(*numbers: int) -> pl.Series:
    # Building a Series takes longer than repeating its values for a small frame.
    return pl.Series(numbers, dtype=pl.UInt32)


def tally(codes: pl.Series, size: int) -> pl.Series:
    """Count how often each number below `size` occurs."""
    counts = _numbers(0).cast(pl.Int64).new_from_index(0, size)
    return counts.scatter(*codes.alias("code").value_counts()) if len(codes) else counts
