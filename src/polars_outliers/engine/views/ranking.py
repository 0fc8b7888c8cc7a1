"""The order of findings, worst first."""

import polars as pl

from polars_outliers.engine.verdicts import PLACE, POSITION, ROW, Compact


def worst_first(found: pl.LazyFrame) -> pl.LazyFrame:
    """Sort findings by the size of their scores."""
    return found.sort(pl.col("score").abs(), ROW, POSITION, descending=[True, False, False])


def order_of(findings: Compact) -> pl.Series:
    """Give the order of `worst_first`. Sorting plain integers is several times faster than that."""
    import numpy as np

    # Each holds a score's leading bits without its sign, inverted, and then its number.
    own, shared = findings
    numbers = np.uint64((1 << own.height.bit_length()) - 1)
    packed = own["score"].to_numpy().view(np.uint64) | (numbers | np.uint64(1 << 63))
    packed ^= np.arange(own.height, dtype=np.uint32)
    np.invert(packed, out=packed)
    packed.sort()
    order = packed.astype(np.uint32) & np.uint32(numbers)
    packed |= numbers
    is_tied = np.append(packed[1:] == packed[:-1], False)
    is_tied[1:] |= is_tied[:-1].copy()
    tied = Compact(own["score", ROW, PLACE][order[is_tied]], shared[[POSITION]]).flat()
    tied = tied.with_columns(number=order[is_tied])
    order[is_tied] = worst_first(tied.lazy()).collect(engine="in-memory")["number"]
    return pl.Series(order)
