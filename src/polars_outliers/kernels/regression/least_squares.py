"""Least squares from cross-products, without the loss of accuracy that this is known for.

The sums merge by adding. They are taken around an earlier line, the origin: of the predictors less
its centre, sheared by a basis where they are nearly collinear, and of its residuals.

Normal equations lose digits to a far centre, to near collinearity, and to a line far from the
answer. Each loss shows as a small pivot. The solver then moves the centre, shears the predictors
to be orthogonal or improves the line, and asks for the sums again. That is repeated Cholesky QR
with iterative refinement, and ordinary data needs one pass.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base.tolerance import EPSILON, FENCE_EPSILONS, LINE_EPSILONS
from polars_outliers.kernels.jit import Floats, Mask, helper, kernel
from polars_outliers.kernels.lanes import LANES, fill, magnitude, marked, read, total, where, write
from polars_outliers.kernels.regression.residuals import Design, Line, Tile, find_offsets, load_tile
from polars_outliers.kernels.trimming.steps import PRODUCT_BLOCK, TILE, add_products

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


class Sums(NamedTuple):
    """By variable, with the response last."""

    products: Floats  # The lower triangle.
    totals: Floats  # Before shearing.
    squares: Floats  # Before shearing, and of the response itself rather than its residual.
    rows: Floats  # One number: how many rows were added.

    @classmethod
    def zero(cls, variables: int) -> "Sums":
        padded = -(-variables // PRODUCT_BLOCK) * PRODUCT_BLOCK
        totals, squares = np.zeros((2, variables))
        return cls(np.zeros((padded, padded)), totals, squares, np.zeros(1))

    @classmethod
    def merge(cls, parts: Sequence["Sums"]) -> "Sums":
        with np.errstate(invalid="ignore", over="ignore"):
            return cls(*(reduce(np.add, fields) for fields in zip(*parts, strict=True)))

    def less(self, other: "Sums") -> "Sums":
        return Sums(*(mine - theirs for mine, theirs in zip(self, other, strict=True)))


class Accumulator(NamedTuple):
    """Sums, their basis, and space for a tile of rows on its way into them."""

    sums: Sums
    basis: Floats
    tile: Tile

    @classmethod
    def new(cls, basis: Floats) -> "Accumulator":
        return cls(Sums.zero(len(basis)), basis.copy(), Tile.new(len(basis)))


@helper
def add_tile(count: int, keep: Mask, origin: Line, accumulator: Accumulator) -> None:
    """Add the kept, finite rows of a tile that has its offsets from the origin. It is used up."""
    sums, basis, (data, residuals, weights) = accumulator
    p, size = len(origin) - 1, count + -count % LANES
    rows, squares = fill(0.0), fill(0.0)
    for i in range(0, size, LANES):
        residual = read(residuals, i, 1, count - i)
        wanted = marked(keep, i) & (magnitude(residual) < np.inf)
        response, weight = (
            where(wanted, read(data[p], i, 1, LANES), 0.0),
            where(wanted, fill(1.0), 0.0),
        )
        rows, squares = rows + weight, squares + response * response
        write(weight, weights, i)
        write(residual, data[p], i)
    sums.rows[0] += total(rows)
    sums.squares[p] += total(squares)
    for j in range(p + 1):
        own, centre = data[j], origin[j]["centre"] if j < p else 0.0
        totals, squares = fill(0.0), fill(0.0)
        for i in range(0, size, LANES):
            offset = where(read(weights, i, 1, LANES) > 0, read(own, i, 1, LANES) - centre, 0.0)
            totals, squares = totals + offset, squares + offset * offset
            write(offset, own, i)
        sums.totals[j] += total(totals)
        sums.squares[j] += total(squares) if j < p else 0.0
    for j in range(p - 1, 0, -1):
        for k in range(j):
            for i in range(0, size if basis[j, k] else 0, LANES):
                shear = read(data[k], i, 1, LANES) * basis[j, k]
                write(read(data[j], i, 1, LANES) + shear, data[j], i)
    add_products(data, size, sums.products)


@kernel
def add_rows(
    rows: Design, start: int, count: int, keep: Mask, origin: Line, accumulator: Accumulator
) -> None:
    """Add those of `count` rows that are kept and finite. `keep` has `LANES` marks to spare."""
    for done in range(0, count, TILE):
        size = min(count - done, TILE)
        load_tile(rows, start + done, size, len(origin) - 1, accumulator.tile.data)
        find_offsets(rows, start + done, size, origin, accumulator.tile)
        add_tile(size, keep[done:], origin, accumulator)


class Solver(NamedTuple):
    """The settings of a fit, and space for its factors.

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
