"""An ellipsoid from sums over rows, and the distances of rows from it.

A fit is a matrix. Its row `CENTRE` is the mean, and the rows from `WHITENING` on are the lower
triangular W for which a row's squared Mahalanobis distance is that of W (row - mean) from zero.
"""

import math
from typing import NamedTuple

import numpy as np

from polars_outliers.kernels.jit import Floats, Indices, Ints, Mask, helper, kernel
from polars_outliers.kernels.trimming.steps import (
    TILE,
    PackedGroups,
    add_products,
    keep_nearest,
    new_tile,
)

CENTRE, WHITENING = 0, 1
# A column of which the earlier ones leave less than this share unexplained depends on them. What
# is left of a larger share keeps three digits.
_DEPENDENT = 1e-12
# Below this, a variance has lost digits to underflow.
_LEAST_VARIANCE = 1e-290

# A smaller gain from a swap is rounding error.
_GAINING = 1 - 1e-10


class Moments(NamedTuple):
    """The cross-products of rows less `origin`, each with a 1 appended, and space for a tile."""

    origin: Floats
    products: Floats
    tile: Floats

    @classmethod
    def around(cls, origin: Floats) -> "Moments":
        tile = new_tile(len(origin) + 1)
        return cls(origin.copy(), np.zeros((len(tile), len(tile))), tile)


def new_fits(groups: int, columns: int) -> Floats:
    """Give fits from which every distance is infinite."""
    return np.full((groups, WHITENING + columns, columns), np.nan)


def log_determinants(fits: Floats) -> Floats:
    """Give that of each fit's covariance."""
    return np.asarray(-2 * np.log(fits[:, WHITENING:].diagonal(axis1=1, axis2=2)).sum(axis=1))


def precisions(fits: Floats) -> Floats:
    """Give the inverse of each fit's covariance."""
    return np.asarray(np.einsum("gij,gik->gjk", fits[:, WHITENING:], fits[:, WHITENING:]))


@kernel
def add_rows(data: Floats, start: int, keep: Mask, sums: Moments) -> None:
    """Add the kept ones of `len(keep)` rows."""
    for first in range(0, len(keep), TILE):
        kept, ones = keep[first : first + TILE], sums.tile[len(data)]
        for j in range(len(data)):
            values, offsets, origin = data[j, start + first :], sums.tile[j], sums.origin[j]
            for i in range(len(kept)):
                offset = values[i] - origin
                offsets[i] = offset if kept[i] else 0.0
        for i in range(len(kept)):
            ones[i] = kept[i]
        add_products(sums.tile, len(kept), sums.products)


@helper
def _whiten(matrix: Floats) -> bool:
    """Replace a covariance's lower triangle with the inverse of its Cholesky factor, if any."""
    for j in range(len(matrix)):
        # Invariant: the rows above j are done. Row j of the factor is those times its covariances.
        variance = rest = matrix[j, j]
        for k in range(j - 1, -1, -1):
            factor = 0.0
            for i in range(k + 1):
                factor += matrix[k, i] * matrix[j, i]
            matrix[j, k], matrix[k, j] = factor, 0.0
            rest -= factor * factor
        if not max(_DEPENDENT * variance, _LEAST_VARIANCE) < rest < np.inf:
            return False
        matrix[j, j] = 1 / math.sqrt(rest)
        for k in range(j):
            weight = 0.0
            for i in range(k, j):
                weight -= matrix[j, i] * matrix[i, k]
            matrix[j, k] = weight * matrix[j, j]
    return True


@kernel
def whiten(fits: Floats) -> None:
    """Finish fits that hold a covariance in place of W. A singular one becomes NaN."""
    for g in range(len(fits)):
        if not _whiten(fits[g, WHITENING:]):
            fits[g] = np.nan


@kernel
def solve(sums: Moments, fit: Floats) -> bool:
    """Fit the sums' mean and sample covariance. If that is singular, the fit becomes NaN."""
    products, p = sums.products, len(sums.origin)
    count = products[p, p]
    for j in range(p):
        mean = products[p, j] / count
        fit[CENTRE, j] = sums.origin[j] + mean
        for k in range(j + 1):
            fit[WHITENING + j, k] = (products[j, k] - mean * products[p, k]) / (count - 1)
    if not _whiten(fit[WHITENING:]):
        fit[:] = np.nan
    return not np.isnan(fit[CENTRE, 0])


def fill_squares(data: Floats, fit: Floats, out: Floats) -> None:
    """Give the rows' squared distances. That of an incomplete row is infinite."""
    _distances(data, 0, fit, new_tile(len(data) + 1), out)


@kernel
def _distances(data: Floats, start: int, fit: Floats, tile: Floats, out: Floats) -> None:
    p = len(data)
    for first in range(0, len(out), TILE):
        total, whitened = out[first : first + TILE], tile[p]
        total[:] = 0.0
        for j in range(p):
            values, own = data[j, start + first :], tile[j]
            centre, weight = fit[CENTRE, j], fit[WHITENING + j, j]
            for i in range(len(total)):
                offset = values[i] - centre
                own[i], whitened[i] = offset, weight * offset
            for k in range(j):
                other, weight = tile[k], fit[WHITENING + j, k]
                for i in range(len(total)):
                    whitened[i] += weight * other[i]
            for i in range(len(total)):
                total[i] += whitened[i] * whitened[i]
        for i in range(len(total)):
            total[i] = total[i] if total[i] < np.inf else np.inf


@kernel
def mixed_distances(data: Floats, codes: Indices, fits: Floats, out: Floats) -> None:
    """Do as `fill_squares`, for rows that each have the fit `fits[codes[i]]`."""
    for i in range(len(out)):
        fit, total = fits[codes[i]], 0.0
        for j in range(len(data)):
            whitened = 0.0
            for k in range(j + 1):
                whitened += fit[WHITENING + j, k] * (data[k, i] - fit[CENTRE, k])
            total += whitened * whitened
        out[i] = total if total < np.inf else np.inf


@kernel
def refit_groups(
    packed: PackedGroups, groups: Ints, chosen: Mask, sums: Moments, fits: Floats
) -> None:
    """Fit the chosen rows of some groups."""
    for g in groups:
        start = packed.starts[g]
        keep, first = chosen[start : start + packed.counts[g]], 0
        while first < len(keep) - 1 and not keep[first]:
            first += 1
        # Around one of the rows, a constant column is exactly zero, and no digits cancel.
        for j in range(len(packed.data)):
            sums.origin[j] = packed.data[j, start + first]
        sums.products[:] = 0.0
        add_rows(packed.data, start, keep, sums)
        solve(sums, fits[g])


@kernel
def group_distances(
    packed: PackedGroups, groups: Ints, fits: Floats, tile: Floats, out: Floats
) -> None:
    """Give the squared distances of some groups' rows, each in its row's place."""
    for g in groups:
        start = packed.starts[g]
        _distances(packed.data, start, fits[g], tile, out[start : start + packed.counts[g]])


@kernel
def choose_nearest(
    packed: PackedGroups, groups: Ints, h: Ints, squares: Floats, scratch: Floats, chosen: Mask
) -> None:
    """Mark the `h[g]` rows of each of some groups that have the least squared distances."""
    for g in groups:
        start, stop = packed.starts[g], packed.starts[g] + packed.counts[g]
        keep_nearest(squares[start:stop], h[g], 0.0, scratch, chosen[start:stop])


@kernel
def find_ranges(
    packed: PackedGroups,
    groups: Ints,
    squares: Floats,
    limits: Floats,
    lowest: Floats,
    highest: Floats,
) -> None:
    """Give each column's range among the rows whose squared distance is within their limit."""
    for g in groups:
        for j in range(len(packed.data)):
            low = high = np.nan
            for i in range(packed.starts[g], packed.starts[g] + packed.counts[g]):
                if squares[i] <= limits[g]:
                    value = packed.data[j, i]
                    low, high = low if low < value else value, high if high > value else value
            lowest[g, j], highest[g, j] = low, high


@helper
def _product(data: Floats, first: int, second: int, fit: Floats) -> float:
    """Multiply two whitened rows."""
    total = 0.0
    for j in range(len(data)):
        one = other = 0.0
        for k in range(j + 1):
            one += fit[WHITENING + j, k] * (data[k, first] - fit[CENTRE, k])
            other += fit[WHITENING + j, k] * (data[k, second] - fit[CENTRE, k])
        total += one * other
    return total


@helper
def _swap_best(
    data: Floats, start: int, h: int, fit: Floats, squares: Floats, chosen: Mask
) -> None:
    nearest = np.inf
    for i in range(len(chosen)):
        nearest = nearest if chosen[i] else min(nearest, squares[i])
    least, leaving, entering = _GAINING, -1, -1
    for i in range(len(chosen)):
        # Without c the factor is a lower bound, which rules out all but the rows near the cut.
        removal = 1 - (1 / h + squares[i] / (h - 1))
        if not (chosen[i] and removal * (1 + 1 / h + nearest / (h - 1)) < least):
            continue
        for j in range(len(chosen)):
            factor = removal * (1 + 1 / h + squares[j] / (h - 1))
            if not chosen[j] and factor < least:
                cross = 1 / h + _product(data, start + i, start + j, fit) / (h - 1)
                if factor + cross * cross < least:
                    least, leaving, entering = factor + cross * cross, i, j
    if leaving >= 0:
        chosen[leaving], chosen[entering] = False, True


@kernel
def swap_rows(
    packed: PackedGroups, groups: Ints, h: Ints, fits: Floats, squares: Floats, chosen: Mask
) -> None:
    """Make the best swap, if any gains, among the h chosen rows that each group was fitted to.

    Concentration steps stop at subsets that one swap can still improve, above all where there are
    few rows for each column. Swapping a row of leverage a for one of leverage b, with the
    cross-leverage c, multiplies the determinant by (1 - a)(1 + b) + c^2.
    """
    for g in groups:
        start, stop = packed.starts[g], packed.starts[g] + packed.counts[g]
        _swap_best(packed.data, start, h[g], fits[g], squares[start:stop], chosen[start:stop])
