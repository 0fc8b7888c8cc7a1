"""Means and standard deviations: of groups that lie together, or by a pass over blocks."""

from functools import partial

import numpy as np

from polars_outliers.base.statistics import Deviation, Mean
from polars_outliers.kernels.jit import Floats, Indices, Ints, kernel, summing
from polars_outliers.kernels.quantiles import select
from polars_outliers.kernels.quantiles.passes import Pass, PassPlan
from polars_outliers.kernels.quantiles.wanted import Found
from polars_outliers.kernels.sources.blocks import Block
from polars_outliers.kernels.sources.values import read_only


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
def _add_offsets(values: Floats, codes: Indices, sums: Floats) -> None:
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


def deviations(squares: Floats, counts: Ints) -> Floats:
    """Give sample standard deviations from sums of squares."""
    return np.sqrt(squares / np.where(counts > 1, counts - 1, np.nan))


def plan_moments(column: str, groups: int, log: bool) -> PassPlan[Found]:
    """Find a column's counts, means and standard deviations."""
    step = partial(_block_moments, column, groups, log)
    counts, means, squares, zeros, negatives = yield Pass(column, step, _pooled, 5 * groups)
    n = counts.astype(np.int64)
    found: Found = {"n": n, Mean(): np.where(n > 0, means, np.nan)}
    if log:
        found |= {"zeros": zeros.astype(np.int64), "negatives": negatives.astype(np.int64)}
    return found | {Deviation(): deviations(squares, n)}


def _block_moments(column: str, groups: int, log: bool, block: Block) -> Floats:
    """Give rows of each group's count, mean, sum of squares, zeros and negatives."""
    values, codes = block.values(column), block.codes
    result = n, means, squares, zeros, negatives = np.zeros((5, groups))
    if log:
        rows = np.flatnonzero(values <= 0)
        for out, kind in ((zeros, values[rows] == 0), (negatives, values[rows] > -np.inf)):
            out += np.bincount(codes[rows[kind]], minlength=groups) if len(codes) else kind.sum()
        negatives -= zeros
        with np.errstate(all="ignore"):
            values = read_only(np.log(values))
    if len(codes):
        sums = np.tile([np.nan, 0, 0, 0], (groups, 1))
        origins, counts, firsts, seconds = sums.T
        # The second pass, around a first estimate, loses nothing to a large mean.
        for _ in range(2):
            sums[:, 1:] = 0
            _add_offsets(values, codes, sums)
            with np.errstate(all="ignore"):
                origins += firsts / counts
                squares[:] = np.maximum(seconds - firsts * firsts / counts, 0)
        n[:], means[:] = counts, origins
    else:
        values, starts, count = values.copy(), np.array([0, block.size]), np.empty(1, np.int64)
        select.compact(values, starts, count)
        moments(values, starts, count, means[:1], squares[:1])
        n[:1] = count
    means[n == 0] = squares[n == 0] = 0
    return result


def _pooled(parts: list[Floats]) -> Floats:
    total = n, means, squares, *_ = parts[0].copy()
    with np.errstate(all="ignore"):
        for part in parts[1:]:
            more, other_means, other_squares = part[:3]
            gap, share = other_means - means, more / np.maximum(n + more, 1)
            squares += other_squares + gap * share * n * gap
            means += gap * share
            n += more
            total[3:] += part[3:]
    return total
