"""Concentration steps: keep the h rows nearest a fit, sum their products, refit, and repeat.

No step raises the objective (Rousseeuw and Van Driessen 1999). The steps run on many groups at
once. `fits` is an array with a row for each group, and `groups` lists those to work on.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base.tolerance import EPSILON
from polars_outliers.kernels.jit import Floats, Ints, Mask, helper, kernel, summing
from polars_outliers.kernels.lanes import aligned, prefer_wide_vectors
from polars_outliers.kernels.quantiles.select import select_pair

# A fit that flags more than this share, or than `trim`, has not found the shape of its group.
_POOR_SHARE = 0.25

# The rows of a tile. Half as many cost more in loop overhead than they gain in the first cache.
# A row's place in it fits in a byte.
TILE = 256
# Products are taken for 3 x 3 variables at a time: nine sums and six loads fill 16 registers.
PRODUCT_BLOCK = 3

MAX_ROUNDS = 100


class PackedGroups(NamedTuple):
    """Variable j of group g is `data[j, starts[g] : starts[g] + counts[g]]`, and is finite."""

    data: Floats
    starts: Ints
    counts: Ints

    @classmethod
    def of_usable(cls, data: Floats, starts: Ints) -> "PackedGroups":
        """Move each group's finite rows to its front, in place. `starts` ends with the total."""
        packed = cls(data, starts[:-1], np.diff(starts))
        finite = np.isfinite(data[:, starts[0] : starts[-1]])
        if not finite.all():
            packed.compact(np.logical_and.reduce(finite))
        return packed

    @classmethod
    def single(cls, data: Floats) -> "PackedGroups":
        """View finite rows as one group."""
        return cls(data, np.zeros(1, np.int64), np.array([data.shape[1]]))

    def compact(self, keep: Mask) -> None:
        """Drop rows in place. `keep` begins at the first group's start."""
        _compact(self, keep)


@kernel
def _compact(packed: PackedGroups, keep: Mask) -> None:
    data, starts, counts = packed
    for g in range(len(counts)):
        size, marks = 0, keep[starts[g] - starts[0] :]
        for j in range(len(data)):
            size, values = 0, data[j, starts[g] : starts[g] + counts[g]]
            for i in range(len(values)):
                values[np.uintp(size)] = values[i]
                size += marks[i]
        counts[g] = size


def kept_rows(n: Any, trim: float) -> Any:
    """Return n less floor(trim n), where 0.29 of 100 is 29."""
    return n - (trim * (1 + 4 * EPSILON) * np.asarray(n)).astype(np.int64)


def max_flags(n: Ints, trim: float) -> Ints:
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


def new_tile(variables: int) -> Floats:
    """Give zeros for `tile[j, i]`, with j padded to whole blocks, and i to vary cache sets."""
    return aligned(-(-variables // PRODUCT_BLOCK) * PRODUCT_BLOCK, TILE + 8)


@summing
def add_products(tile: Floats, count: int, sums: Floats) -> None:
    """Add the products over `count` rows to the lower triangle of `sums`, a square as wide."""
    prefer_wide_vectors()
    for j in range(0, len(tile), PRODUCT_BLOCK):
        a0, a1, a2 = tile[j], tile[j + 1], tile[j + 2]
        for k in range(0, j, PRODUCT_BLOCK):
            b0, b1, b2 = tile[k], tile[k + 1], tile[k + 2]
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
            for i in range(count):
                s00 += a0[i] * b0[i]
                s01 += a0[i] * b1[i]
                s02 += a0[i] * b2[i]
                s10 += a1[i] * b0[i]
                s11 += a1[i] * b1[i]
                s12 += a1[i] * b2[i]
                s20 += a2[i] * b0[i]
                s21 += a2[i] * b1[i]
                s22 += a2[i] * b2[i]
            _add(sums[j, k:], s00, s01, s02)
            _add(sums[j + 1, k:], s10, s11, s12)
            _add(sums[j + 2, k:], s20, s21, s22)
        s00 = s10 = s11 = s20 = s21 = s22 = 0.0
        for i in range(count):
            s00 += a0[i] * a0[i]
            s10 += a1[i] * a0[i]
            s11 += a1[i] * a1[i]
            s20 += a2[i] * a0[i]
            s21 += a2[i] * a1[i]
            s22 += a2[i] * a2[i]
        _add(sums[j, j:], s00, 0.0, 0.0)
        _add(sums[j + 1, j:], s10, s11, 0.0)
        _add(sums[j + 2, j:], s20, s21, s22)


@helper
def _add(row: Floats, first: float, second: float, third: float) -> None:
    row[0] += first
    row[1] += second
    row[2] += third


class Ranking(NamedTuple):
    """For each of some groups, what its h nearest rows say of its fit."""

    objective: Floats
    cut: Floats  # The largest of their distances.
    settled: Mask  # They are the rows that it was fitted to.
    exact: Mask  # They lie on it.


class Refittable(Protocol):
    """Groups of rows, each of which remembers the rows that were last chosen."""

    def rank(self, fits: NDArray[Any], h: Ints, groups: Ints) -> Ranking:
        """Choose the `h[g]` rows nearest `fits[g]`."""

    def refit(self, fits: NDArray[Any], groups: Ints) -> Mask:
        """Fit the chosen rows, and tell where that worked. A singular group keeps its fit."""


@dataclass
class Descent:
    """Where the steps ended, for every group. One that took no part has an infinite objective."""

    fits: NDArray[Any]
    objective: Floats
    cut: Floats
    exact: Mask
    converged: Mask


def concentrate(
    model: Refittable,
    fits: NDArray[Any],
    h: Ints,
    groups: Ints,
    rounds: int = MAX_ROUNDS,
    after_refit: Callable[[], None] = lambda: None,
) -> Descent:
    """Improve `fits` in place, by up to `rounds` refits."""
    size = len(fits)
    end = Descent(fits, np.full(size, np.inf), np.zeros(size), *np.zeros((2, size), np.bool_))
    for done in range(rounds + 1):
        if not len(groups):
            break
        ranking = model.rank(fits, h, groups)
        stalled = ranking.exact | (ranking.objective >= end.objective[groups])
        converged = ranking.settled | (stalled & (done > 0))
        end.objective[groups], end.cut[groups] = ranking.objective, ranking.cut
        end.exact[groups], end.converged[groups] = ranking.exact, converged | ranking.exact
        groups = groups[~converged]
        if done < rounds and len(groups):
            groups = groups[model.refit(fits, groups)]
            if len(groups):
                after_refit()
    return end


def best_descent(
    model: Refittable, starts: Sequence[tuple[NDArray[Any], Ints]], h: Ints
) -> Descent:
    """Concentrate from each start, given as fits and the groups that have one. Keep the best."""
    best, *rivals = (concentrate(model, fits, h, groups) for fits, groups in starts)
    for rival in rivals:
        better = rival.objective < best.objective
        for name, values in vars(best).items():
            values[better] = getattr(rival, name)[better]
    return best
