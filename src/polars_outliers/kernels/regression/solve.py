"""Least squares from cross-products, without the loss of accuracy that this is known for.

Normal equations lose digits to a far centre, to near collinearity, and to a line far from the
answer. Each loss shows as a small pivot. The solver then moves the centre, shears the predictors
to be orthogonal or improves the line, and asks for the sums again. That is repeated Cholesky QR
with iterative refinement, and ordinary data needs one pass.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base.tolerance import EPSILON, FENCE_EPSILONS, LINE_EPSILONS
from polars_outliers.kernels.jit import Floats, kernel
from polars_outliers.kernels.regression.sums import Sums
from polars_outliers.kernels.regression.terms import Line

SOLVED, AGAIN, SINGULAR = range(3)

# A pass gains up to 16 digits, so this many recover from any start whose squares are finite.
PASSES = 24
# The factor by which a pivot may fall below its sum of squares: three digits.
_LOSS = 1e3
# A pivot below this share of its sum of squares is noise.
_NOISE = 1e-13

# A variable's precision, root mean square, mean before and after shearing, and pivot.
_VARIABLE = np.dtype(
    [(name, np.float64) for name in ("epsilon", "size", "mean", "sheared", "pivot")], align=True
)


class Solver(NamedTuple):
    """The settings of a fit, and room for its factors.

    After a solution, `whitening` makes the centred predictors orthonormal.
    """

    intercept: bool
    variables: NDArray[Any]
    lower: Floats
    whitening: Floats

    @classmethod
    def new(cls, epsilons: Sequence[float], intercept: bool) -> "Solver":
        variables = np.zeros(len(epsilons), _VARIABLE)
        variables["epsilon"] = epsilons
        return cls(intercept, variables, *np.zeros((2, len(epsilons), len(epsilons))))


@kernel
def solve(sums: Sums, line: Line, basis: Floats, solver: Solver) -> tuple[int, float]:
    """Improve `line` and `basis`, around which the sums were taken.

    Returns the verdict and the residual sum of squares.
    """
    intercept, variables, lower, inverse = solver
    products, n, p = sums.products, sums.rows[0], len(line) - 1
    off_centre = collinear = False
    # Factor the centred sums as L D L'. Row j of `inverse` makes variable j orthogonal.
    for j in range(p + 1):
        if not products[j, j] + sums.squares[j] < np.inf or n == 0:
            return SINGULAR, np.nan
        own = variables[j]
        mean, square = sums.totals[j] / n if intercept else 0.0, sums.squares[j] / n
        if j < p:
            variance, middle = max(square - mean * mean, 0.0), line[j]["centre"] + mean
            off_centre |= square > _LOSS * variance
            square = middle * middle + variance
        own["mean"], own["size"] = mean, math.sqrt(square)
        for k in range(j):
            mean += basis[j, k] * variables[k]["mean"]
            inverse[j, k] = basis[j, k]
        own["sheared"], inverse[j, j] = mean, 1.0
        rest = noise = 0.0
        for k in range(j + 1):
            rest = products[j, k] - n * mean * variables[k]["sheared"]
            for i in range(k):
                rest -= lower[j, i] * lower[k, i] * variables[i]["pivot"]
            if k < j:
                pivot = variables[k]["pivot"]
                lower[j, k] = rest / pivot if pivot > 0 else 0.0
                for i in range(k + 1):
                    inverse[j, i] -= lower[j, k] * inverse[k, i]
        floor = _NOISE * products[j, j]
        own["pivot"] = rest if rest > floor else 0.0
        if j < p:
            for k in range(j + 1):
                noise += abs(inverse[j, k]) * variables[k]["epsilon"] * variables[k]["size"]
            noise *= FENCE_EPSILONS
            if max(rest, floor) <= n * noise * noise:
                return SINGULAR, np.nan
            collinear |= products[j, j] > _LOSS * own["pivot"]

    # A response of all zeros has no size for the refinement to stop at.
    response, varies = variables[p], variables[p]["size"] > 0
    rise, size, slack = response["mean"], response["size"], response["epsilon"] * response["size"]
    for j in range(p):
        term, own = line[j], variables[j]
        step = 0.0 if off_centre else -inverse[p, j]
        coef, moved = term["coef"] + step if varies else 0.0, term["centre"] + own["mean"]
        rise += coef * (moved - term["centre"]) - step * own["mean"]
        term["centre"], term["coef"] = moved, coef
        slack += own["epsilon"] * abs(coef) * own["size"]
        size += abs(coef) * own["size"]
    slack *= LINE_EPSILONS
    line[p]["centre"], line[p]["error"] = line[p]["centre"] + rise if varies else 0.0, slack
    if off_centre:
        return AGAIN, np.nan
    for k in range(p):
        variance = 0.0
        for j in range(k, p):
            if collinear and j > k:
                basis[j, k] = inverse[j, k]
            inverse[j, k] /= math.sqrt(variables[j]["pivot"])
            variance += inverse[j, k] * inverse[j, k]
        line[k]["error"] = 0.0 if collinear else slack * math.sqrt(n * variance)
    floor = LINE_EPSILONS * EPSILON * size
    rough = varies and products[p, p] > max(_LOSS * response["pivot"], n * floor * floor)
    return AGAIN if collinear or rough else SOLVED, response["pivot"] if varies else 0.0
