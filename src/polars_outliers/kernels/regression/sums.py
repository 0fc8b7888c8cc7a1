"""Sums of cross-products, which merge by adding.

They are taken around an earlier line, the origin: of the predictors less its centre, sheared by a
basis where they are nearly collinear, and of its residuals.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from polars_outliers.kernels.jit import Floats, Mask, helper, kernel
from polars_outliers.kernels.lanes import (
    LANES,
    fill,
    magnitude,
    marked,
    read,
    total,
    where,
    write,
)
from polars_outliers.kernels.regression.rows import Rows, Tile, find_offsets, load_tile
from polars_outliers.kernels.regression.terms import Line
from polars_outliers.kernels.trimming.products import BLOCK, TILE, add_products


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
    tile: Tile

    @classmethod
    def new(cls, basis: Floats) -> "Adder":
        return cls(Sums.zero(len(basis)), basis.copy(), Tile.new(len(basis)))


@helper
def add_tile(count: int, keep: Mask, origin: Line, adder: Adder) -> None:
    """Add the kept, finite rows of a tile that has its offsets from the origin. It is used up."""
    sums, basis, (data, residuals, weights) = adder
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
def add_rows(rows: Rows, start: int, count: int, keep: Mask, origin: Line, adder: Adder) -> None:
    """Add those of `count` rows that are kept and finite. `keep` has `LANES` marks to spare."""
    for done in range(0, count, TILE):
        size = min(count - done, TILE)
        load_tile(rows, start + done, size, len(origin) - 1, adder.tile.data)
        find_offsets(rows, start + done, size, origin, adder.tile)
        add_tile(size, keep[done:], origin, adder)
