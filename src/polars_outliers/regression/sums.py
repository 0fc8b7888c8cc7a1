"""Sums of cross-products, which merge by adding.

They are taken around an earlier line, the origin: of the predictors less its centre, sheared by a
basis where they are nearly collinear, and of its residuals.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from polars_outliers.base.jit import Floats, Mask, kernel, summing
from polars_outliers.base.lanes import (
    LANES,
    fill,
    magnitude,
    marked,
    prefer_wide_vectors,
    read,
    where,
    write,
)
from polars_outliers.regression.rows import Offsets, Rows, find_offsets
from polars_outliers.regression.terms import Line
from polars_outliers.trimming.products import BLOCK, TILE, add_products


class Sums(NamedTuple):
    """By variable, with the response last."""

    products: Floats  # The lower triangle.
    totals: Floats  # Before shearing.
    squares: Floats  # Before shearing, and of the response itself rather than its residual.
    rows: Floats  # One number: how many rows were added.

    @classmethod
    def zero(cls, variables: int) -> "Sums":
        padded = -(-variables // BLOCK) * BLOCK
        totals, squares = np.zeros((2, variables))
        return cls(np.zeros((padded, padded)), totals, squares, np.zeros(1))

    @classmethod
    def merge(cls, parts: Sequence["Sums"]) -> "Sums":
        with np.errstate(invalid="ignore", over="ignore"):
            return cls(*(reduce(np.add, fields) for fields in zip(*parts, strict=True)))

    def less(self, other: "Sums") -> "Sums":
        return Sums(*(mine - theirs for mine, theirs in zip(self, other, strict=True)))


class Adder(NamedTuple):
    """Sums, their basis, and room for a tile of rows on its way into them."""

    sums: Sums
    basis: Floats
    offsets: Offsets

    @classmethod
    def new(cls, basis: Floats) -> "Adder":
        return cls(Sums.zero(len(basis)), basis.copy(), Offsets.new(copied=len(basis)))


@summing
def _total_and_squares(values: Floats, count: int) -> tuple[float, float]:
    prefer_wide_vectors()
    total = squares = 0.0
    for i in range(count):
        total += values[i]
        squares += values[i] * values[i]
    return total, squares


@kernel
def add_rows(rows: Rows, start: int, count: int, keep: Mask, origin: Line, adder: Adder) -> None:
    """Add those of `count` rows that are kept and finite. `keep` has `LANES` marks to spare."""
    sums, basis, (residuals, weights, tile) = adder
    p = len(origin) - 1
    for done in range(0, count, TILE):
        size = min(count - done, TILE)
        find_offsets(rows, start + done, size, origin, False, adder.offsets)
        size += -size % LANES
        for i in range(0, size, LANES):
            residual = read(residuals, i, 1, LANES)
            wanted = marked(keep, done + i) & (magnitude(residual) < np.inf)
            for j in range(p):
                offset = read(tile[j], i, 1, LANES) - origin[j]["centre"]
                write(where(wanted, offset, 0.0), tile[j], i)
            # The response and its residual change places.
            write(where(wanted, read(tile[p], i, 1, LANES), 0.0), residuals, i)
            write(where(wanted, residual, 0.0), tile[p], i)
            write(where(wanted, fill(1.0), 0.0), weights, i)
        for j in range(p + 1):
            total, squares = _total_and_squares(tile[j], size)
            sums.totals[j] += total
            sums.squares[j] += squares if j < p else _total_and_squares(residuals, size)[1]
        sums.rows[0] += _total_and_squares(weights, size)[0]
        for j in range(p - 1, 0, -1):
            for k in range(j):
                for i in range(0, size if basis[j, k] else 0, LANES):
                    shear = read(tile[k], i, 1, LANES) * basis[j, k]
                    write(read(tile[j], i, 1, LANES) + shear, tile[j], i)
        add_products(tile, size, sums.products)
