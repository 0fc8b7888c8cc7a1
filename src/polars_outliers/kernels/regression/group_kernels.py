"""Kernels that take one step for each of some groups whose rows are all at hand.

A mask has a mark for each row, and `LANES` to spare. Other arrays have an entry for each group.
"""

from typing import NamedTuple

import numpy as np

from polars_outliers.kernels.jit import Floats, Ints, Mask, kernel, summing
from polars_outliers.kernels.regression.margins import Margins
from polars_outliers.kernels.regression.rows import Judged, Rows, Tile, fill_distances, flag_tile
from polars_outliers.kernels.regression.solve import AGAIN, PASSES, SOLVED, Solver, solve
from polars_outliers.kernels.regression.sums import Adder, add_rows
from polars_outliers.kernels.regression.terms import Lines
from polars_outliers.kernels.trimming.batch import keep_nearest
from polars_outliers.kernels.trimming.products import TILE

# Residuals this close, as a share of the cut, are tied: they differ by rounding alone.
_TIE = 2.0**-42


class GroupedRows(NamedTuple):
    """Group g is `counts[g]` of the rows from `starts[g]`. Only the `wanted` are worked on."""

    rows: Rows
    starts: Ints
    counts: Ints
    wanted: Ints


class Refit(NamedTuple):
    """Least squares fits. `squares` is the residual sum, or NaN where there is no fit."""

    lines: Lines
    squares: Floats
    counts: Ints
    whitenings: Floats  # See `Solver`.


class Nearest(NamedTuple):
    """A mask of the rows nearest each line, their largest distance, and their sum of squares."""

    chosen: Mask
    cuts: Floats
    squares: Floats
    changed: Mask  # Whether the marks of a group differ from those that the mask held before.


class Census(NamedTuple):
    """Of the usable rows: how many are flagged, and the range of the others' responses."""

    flagged: Ints
    lowest: Floats
    highest: Floats


@kernel
def refit_groups(groups: GroupedRows, keep: Mask, adder: Adder, solver: Solver, out: Refit) -> None:
    """Fit each group's kept rows."""
    rows, sums, p = groups.rows, adder.sums, len(adder.basis) - 1
    for g in groups.wanted:
        start, count, line = groups.starts[g], groups.counts[g], out.lines[g]
        # Around one of its rows, a constant predictor is exactly zero, and no trimmed row counts.
        first = start
        while first < start + count - 1 and not keep[first]:
            first += 1
        for j in range(p + 1):
            value = rows.x[first + j * rows.column_step] if j < p else rows.y[first]
            line[j]["centre"], line[j]["coef"] = value if solver.intercept else 0.0, 0.0
            for k in range(j):
                adder.basis[j, k] = 0.0
        verdict, squares = AGAIN, np.nan
        for _ in range(PASSES):
            for j in range(p + 1):
                sums.totals[j] = sums.squares[j] = sums.rows[0] = 0.0
                for k in range(j + 1):
                    sums.products[j, k] = 0.0
            add_rows(rows, start, count, keep[start:], line, adder)
            verdict, squares = solve(sums, line, adder.basis, solver)
            if verdict != AGAIN:
                break
        out.squares[g], out.counts[g] = squares if verdict == SOLVED else np.nan, sums.rows[0]
        for j in range(p):
            for k in range(j + 1):
                out.whitenings[g, j, k] = solver.whitening[j, k]


@summing
def _adopt(keep: Mask, distances: Floats, chosen: Mask) -> tuple[float, int]:
    squares, changes = 0.0, 0
    for i in range(len(keep)):
        distance = distances[i]
        squares += distance * distance if keep[i] else 0.0
        changes += keep[i] != chosen[i]
        chosen[i] = keep[i]
    return squares, changes


@kernel
def rank_groups(
    groups: GroupedRows, lines: Lines, h: Ints, tile: Tile, room: Floats, keep: Mask, out: Nearest
) -> None:
    """Choose the h rows nearest each line. `keep` and two rows of `room` hold any group."""
    distances, scratch = room[0], room[1]
    for g in groups.wanted:
        start, count = groups.starts[g], groups.counts[g]
        fill_distances(groups.rows, start, lines[g], tile, distances[:count])
        for i in range(count):
            distances[i] = distances[i] if distances[i] < np.inf else np.inf
        out.cuts[g] = keep_nearest(distances, h[g], _TIE, scratch, keep[:count])
        out.squares[g], changes = _adopt(keep[:count], distances, out.chosen[start:])
        out.changed[g] = changes > 0


@kernel
def judge_groups(
    groups: GroupedRows, lines: Lines, margins: Margins, tile: Tile, out: Judged, census: Census
) -> None:
    """Judge each group's rows by its line and margin."""
    for g in groups.wanted:
        flagged, lowest, highest = 0, np.inf, -np.inf
        stop = groups.starts[g] + groups.counts[g]
        for start in range(groups.starts[g], stop, TILE):
            end = min(start + TILE, stop)
            y, residuals, flags = (
                groups.rows.y[start:],
                out.residuals[start:end],
                out.flags[start:end],
            )
            flag_tile(groups.rows, start, lines[g], margins[g], tile, Judged(residuals, flags))
            for i in range(len(flags)):
                usable = abs(residuals[i]) < np.inf
                flagged += flags[i] & usable
                value = y[i] if usable & ~flags[i] else np.nan
                lowest = value if value < lowest else lowest
                highest = value if value > highest else highest
        census.flagged[g], census.lowest[g], census.highest[g] = flagged, lowest, highest


@kernel
def find_lone_rows(
    groups: GroupedRows, refit: Refit, intercept: bool, flags: Mask, out: Mask
) -> None:
    """Tell whether a row that isn't flagged has a leverage of 1, so that any line could fit it."""
    rows, p = groups.rows, refit.lines.shape[1] - 1
    for g in groups.wanted:
        for i in range(groups.starts[g], groups.starts[g] + groups.counts[g]):
            leverage = intercept / refit.counts[g]
            for j in range(p):
                offset = 0.0
                for k in range(j + 1):
                    value = rows.x[i * rows.row_step + k * rows.column_step]
                    offset += refit.whitenings[g, j, k] * (value - refit.lines[g, k]["centre"])
                leverage += offset * offset
            out[g] |= 1 - 1e-6 < leverage < np.inf and not flags[i] and abs(rows.y[i]) < np.inf
