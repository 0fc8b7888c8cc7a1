"""Groups of rows that are all at hand, and the choice of the rows nearest a fit."""

from typing import Any, NamedTuple

import numpy as np

from polars_outliers.base.tolerance import EPSILON
from polars_outliers.kernels.jit import Floats, Ints, Mask, helper, kernel
from polars_outliers.kernels.quantiles.select import select_pair

# A fit that flags more than this share, or than `trim`, has not found the shape of its group.
_POOR_SHARE = 0.25


class Batch(NamedTuple):
    """Variable j of group g is `data[j, starts[g] : starts[g] + counts[g]]`, and is finite."""

    data: Floats
    starts: Ints
    counts: Ints

    @classmethod
    def of_usable(cls, data: Floats, starts: Ints) -> "Batch":
        """Move each group's finite rows to its front, in place. `starts` ends with the total."""
        batch = cls(data, starts[:-1], np.diff(starts))
        finite = np.isfinite(data[:, starts[0] : starts[-1]])
        if not finite.all():
            batch.compact(np.logical_and.reduce(finite))
        return batch

    def compact(self, keep: Mask) -> None:
        """Drop rows in place. `keep` begins at the first group's start."""
        _compact(self, keep)


@kernel
def _compact(batch: Batch, keep: Mask) -> None:
    data, starts, counts = batch
    for g in range(len(counts)):
        size = 0
        for j in range(len(data)):
            size = 0
            for i in range(starts[g], starts[g] + counts[g]):
                data[j, starts[g] + size] = data[j, i]
                size += keep[i - starts[0]]
        counts[g] = size


def kept_rows(n: Any, trim: float) -> Any:
    """Return n less floor(trim n), where 0.29 of 100 is 29."""
    return n - (trim * (1 + 4 * EPSILON) * np.asarray(n)).astype(np.int64)


def most_flags(n: Ints, trim: float) -> Ints:
    """Give the number of flags beyond which a fit is poor."""
    return np.asarray(n - kept_rows(n, max(trim, _POOR_SHARE)))


@helper
def keep_nearest(distances: Floats, h: int, tie: float, scratch: Floats, keep: Mask) -> float:
    """Mark the h smallest distances, which aren't NaN, and return the largest of them.

    Distances within the share `tie` of that one are tied, and the earlier row is kept.
    """
    n = len(keep)
    for i in range(n):
        scratch[i] = distances[i]
    cut = select_pair(scratch[:n], h - 1)[0]
    low, high, count = cut * (1 - tie), cut * (1 + tie), 0
    for i in range(n):
        keep[i] = distances[i] <= high
        count += distances[i] <= high
    while count > h:
        n -= 1
        if low <= distances[n] <= high:
            keep[n] = False
            count -= 1
    return cut
