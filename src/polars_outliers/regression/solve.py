"""Least squares from cross-products, without the loss of accuracy that this is known for.

Normal equations lose digits to a far centre, to near collinearity, and to a line far from the
answer. Each loss shows as a small pivot. The solver then moves the centre, shears the predictors
to be orthogonal or improves the line, and asks for the sums again. That is repeated Cholesky QR
with iterative refinement, and ordinary data needs one pass.
"""

import math

import numpy as np

from polars_outliers.base.jit import Floats, helper, kernel
from polars_outliers.base.tolerance import EPSILON, FENCE_EPSILONS, LINE_EPSILONS
from polars_outliers.regression.gram import ROWS, SQUARES, SUMS
from polars_outliers.regression.line import LEVEL, SLACK, TERMS

SOLVED, AGAIN, SINGULAR = range(3)

# A pass gains up to 16 digits, so this many recover from any start whose squares are finite.
PASSES = 24
# The factor by which a pivot may fall below its sum of squares: three digits.
LOSS = 1e3
# A pivot below this share of its sum of squares is noise.
_NOISE = 1e-13


@helper
def _factor(moments: Floats, basis: Floats, lower: Floats, inverse: Floats, notes: Floats) -> None:
    """Factor the centred sums as L D L'. Row j of `inverse` makes variable j orthogonal."""
    m, n = len(basis), moments[ROWS, 0]
    means, sheared, pivots = notes[0], notes[1], notes[2]
    for j in range(m):
        sheared[j] = means[j]
        for k in range(j):
            sheared[j] += basis[j, k] * means[k]
            inverse[j, k] = basis[j, k]
        inverse[j, j] = 1.0
        for k in range(j + 1):
            rest = moments[j, k] - n * sheared[j] * sheared[k]
            for i in range(k):
                rest -= lower[j, i] * lower[k, i] * pivots[i]
            if k == j:
                pivots[j] = rest if rest > _NOISE * moments[j, j] else 0.0
            else:
                lower[j, k] = rest / pivots[k] if pivots[k] > 0 else 0.0
                for i in range(k + 1):
                    inverse[j, i] -= lower[j, k] * inverse[k, i]


@kernel
def solve(
    moments: Floats, epsilons: Floats, intercept: bool, line: Floats, basis: Floats, room: Floats
) -> tuple[int, float]:
    """Improve `line` and `basis`, around which the sums were taken.

    Returns the verdict and the residual sum of squares. `room` has 2 (p + 1) + 4 rows of p + 1,
    and its first p get the triangular transform that makes the centred predictors orthonormal.
    """
    m, n = len(basis), moments[ROWS, 0]
    p = m - 1
    inverse, lower, notes = room[:m], room[m : 2 * m], room[2 * m :]
    means, pivots, sizes = notes[0], notes[2], notes[3]
    centre, coef, drift = line[TERMS:], line[TERMS + p :], line[TERMS + 2 * p :]
    off_centre = False
    for j in range(m):
        if not moments[j, j] + moments[SQUARES, j] < np.inf or n == 0:
            return SINGULAR, np.nan
        means[j] = moments[SUMS, j] / n if intercept else 0.0
        square = moments[SQUARES, j] / n
        if j < p:
            variance = max(square - means[j] * means[j], 0.0)
            off_centre |= square > LOSS * variance
            square = (centre[j] + means[j]) * (centre[j] + means[j]) + variance
        sizes[j] = math.sqrt(square)
    _factor(moments, basis, lower, inverse, notes)

    collinear = False
    for j in range(p):
        noise = 0.0
        for k in range(j + 1):
            noise += FENCE_EPSILONS * abs(inverse[j, k]) * epsilons[k] * sizes[k]
        if max(pivots[j], _NOISE * moments[j, j]) <= n * noise * noise:
            return SINGULAR, np.nan
        collinear |= moments[j, j] > LOSS * pivots[j]

    level = means[p]
    slack, floor = epsilons[p] * sizes[p], EPSILON * sizes[p]
    for j in range(p):
        step = 0.0 if off_centre else -inverse[p, j]
        # A response of all zeros has no size for the refinement to stop at.
        coef[j] = coef[j] + step if sizes[p] > 0 else 0.0
        moved = centre[j] + means[j]
        level += coef[j] * (moved - centre[j]) - step * means[j]
        centre[j] = moved
        slack += epsilons[j] * abs(coef[j]) * sizes[j]
        floor += EPSILON * abs(coef[j]) * sizes[j]
    line[LEVEL] = line[LEVEL] + level if sizes[p] > 0 else 0.0
    line[SLACK] = LINE_EPSILONS * slack
    if collinear and not off_centre:
        for j in range(p):
            for k in range(j):
                basis[j, k] = inverse[j, k]
    if off_centre or collinear:
        return AGAIN, np.nan
    for k in range(p):
        variance = 0.0
        for j in range(k, p):
            inverse[j, k] /= math.sqrt(pivots[j])
            variance += inverse[j, k] * inverse[j, k]
        drift[k] = line[SLACK] * math.sqrt(n * variance)
    if sizes[p] == 0:
        return SOLVED, 0.0
    rough = moments[p, p] > max(LOSS * pivots[p], n * LINE_EPSILONS * floor * LINE_EPSILONS * floor)
    return AGAIN if rough else SOLVED, pivots[p]
