"""Where the rows of a group are not those of an ellipsoid."""

from collections.abc import Iterator

import numpy as np

from polars_outliers.base.statistics import EllipsoidJob
from polars_outliers.base.tolerance import FENCE_EPSILONS
from polars_outliers.kernels.covariance.blame import Ellipsoids, blamed, explain
from polars_outliers.kernels.covariance.ellipsoid import log_determinants, new_fits
from polars_outliers.kernels.covariance.small import SmallGroups
from polars_outliers.kernels.jit import Floats, Ints, Mask
from polars_outliers.kernels.trimming.batch import Batch

# Enough rows of a group to hold two neighbouring readings, if its rounding is coarse.
_DRAWN_ROWS = 128
# A fit that flags this share of the rows or less is never poor. One that flags more than the
# second, or than `trim`, always is.
_FEW, _MANY = 0.05, 0.25
# Chance alone adds this many rows to the flags of a small group.
_CHANCE = 2
# In between, it is poor if the flagged rows only continue a heavy tail. Wrong rows lie well clear
# of the limit, so that is told by the rows from 0.7 deviations within it to 1 beyond it. Normal
# data has 2.4% of its rows there, and 0.3% beyond; skewed data has 6% to 12%, and 2% to 6%.
_WITHIN, _BEYOND, _CROWD, _CROWD_BEYOND = 0.7, 1.0, 0.055, 0.015
# A lower cutoff than this flags good rows on purpose, so the fit is tried at this one.
LEAST_CUTOFF = 3.0
# A value that this share of a column has makes the others look far out.
_PILE = 0.4
# A tail has ended at a distance if no more than this share of the rows lie from half of it up to
# it. Even one as long as Cauchy's then has no more than that beyond. These multiples of the limit
# are tried.
_THIN, _STRETCHES = 0.01, 2 ** np.arange(1, 7.1, 0.25)


def rounding_steps(batch: Batch, groups: Ints, job: EllipsoidJob) -> Floats:
    """Give each column's least gap in its middle half, which is tiny unless it is rounded."""
    steps, quarter = np.empty((len(groups), len(job.inputs))), _DRAWN_ROWS // 4
    for j, values in enumerate(_sorted(batch, groups)):
        error = 2 * FENCE_EPSILONS * job.epsilons[j]
        values = np.exp(values) if job.logged[j] else values
        below, above = values[:, :-1], values[:, 1:]
        middle = (above >= values[:, [quarter]]) & (below <= values[:, [-quarter]])
        with np.errstate(over="ignore"):
            gaps = above - below
        counted = middle & (gaps > error * np.abs(above))
        steps[:, j] = np.where(counted, gaps, np.inf).min(axis=1)
    return np.where(np.isfinite(steps), steps, 0.0)


def is_poor(rows: SmallGroups, groups: Ints, ellipsoids: Ellipsoids, trim: float) -> Mask:
    """Tell which of some groups would lose good rows. `rows` has the distances from their fits."""
    codes, limit, n = rows.codes, np.sqrt(ellipsoids.limits[-1]), rows.counts[groups]
    edge = rows.of_groups(groups) & (rows.squares > (limit - _WITHIN) ** 2)
    data, codes = rows.batch.data[:, edge], codes[edge].astype(np.uint32)
    fences = explain(data, codes, ellipsoids)
    cells = blamed(data, fences)

    def share(chosen: Mask) -> Floats:
        return np.asarray(np.bincount(codes[chosen], minlength=len(rows.counts))[groups] / n)

    flagged, near = np.asarray(cells.any(axis=0)), rows.squares[edge] < (limit + _BEYOND) ** 2
    # Rounding can put a row far out whose blamed cells have only just left their fences.
    wider = fences._replace(margin=fences.margin + _BEYOND * fences.spread)
    near |= flagged & ~blamed(data, wider).any(axis=0)
    # One row just beyond the limit says nothing, even in the smallest group.
    poor = (share(near) > _CROWD) & (share(near & flagged) > np.maximum(_CROWD_BEYOND, 1 / n))
    doubtful = share(flagged) > _FEW + _CHANCE / n
    poor = (poor & doubtful) | (share(flagged) > max(trim, _MANY))
    if (doubtful := doubtful & ~poor).any():
        poor[doubtful] = _logarithms_suit(rows, groups[doubtful], ellipsoids)
    for piled, own in zip(piles(rows.batch, groups), cells, strict=True):
        poor |= (share(own) > _FEW) & piled
    return np.asarray(poor)


def piles(batch: Batch, groups: Ints) -> list[Mask]:
    """For each column, tell in which of some groups many of its values are equal."""
    reach = int(_PILE * _DRAWN_ROWS)
    return [(each[:, reach:] == each[:, :-reach]).any(axis=1) for each in _sorted(batch, groups)]


def tail_ends(rows: SmallGroups, groups: Ints, limit: float) -> Floats:
    """Give the multiple of a distance, whose square is `limit`, at which each tail ends, or NaN."""
    outside = rows.of_groups(groups) & (rows.squares > limit)
    codes, distances = rows.codes[outside], np.sqrt(rows.squares[outside] / limit)
    ends = np.full(len(groups), np.nan)
    for stretch in _STRETCHES[::-1]:
        last = (distances > stretch / 2) & (distances <= stretch)
        counts = np.bincount(codes[last], minlength=len(rows.counts))[groups]
        ends[counts <= _THIN * rows.counts[groups]] = stretch
    return ends


def _logarithms_suit(rows: SmallGroups, groups: Ints, ellipsoids: Ellipsoids) -> Mask:
    """Tell where the logarithms fit the inliers better, and most of the other rows fit them too.

    The far end of a curve, such as that of weight against length, is as clear of the ellipsoid as
    errors are, so only this shows it up.
    """
    codes, limit, present = rows.codes, ellipsoids.limits[-1], rows.of_groups(groups)
    inliers, data = present & (rows.squares <= limit), rows.batch.data.copy()
    stretch = np.zeros(len(rows.counts))
    for j in np.flatnonzero(~ellipsoids.logged):
        taken = inliers & (positive := (rows.total(inliers & (data[j] <= 0)) == 0)[codes])
        with np.errstate(divide="ignore", invalid="ignore"):
            np.log(data[j], out=data[j], where=positive)
        stretch += rows.total(np.where(taken, data[j], 0.0))
    volumes = []
    for batch in rows.batch, rows.batch._replace(data=data):
        trial, fits = SmallGroups(batch), new_fits(len(rows.counts), len(data))
        trial.chosen = inliers
        trial.refit(fits, groups)
        volumes.append(log_determinants(fits[groups]))
    trial.measure(fits, groups)
    # The stretch of the logarithm makes the two volumes compare as the likelihoods do.
    better = volumes[1] + 2 * stretch[groups] / rows.total(inliers)[groups] < volumes[0]
    outside = present & ~inliers
    explained = rows.total(outside & (trial.squares <= limit))[groups]
    return np.asarray(better & (2 * explained > rows.total(outside)[groups]))


def _sorted(batch: Batch, groups: Ints) -> Iterator[Floats]:
    """Give some rows of each column, at uneven intervals, sorted within each group."""
    places = np.arange(_DRAWN_ROWS) + np.sqrt(2) * np.arange(_DRAWN_ROWS) ** 2 % 1
    spaced = (places * batch.counts[groups, None] / _DRAWN_ROWS).astype(np.int64)
    return (np.sort(column[batch.starts[groups, None] + spaced]) for column in batch.data)
