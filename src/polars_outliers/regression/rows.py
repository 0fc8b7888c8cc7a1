"""Rows where they lie in memory, and their residuals from a line."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base.bits import prefetch
from polars_outliers.base.jit import Floats, Indices, Mask, helper, kernel
from polars_outliers.base.lanes import LANES, aligned, fill, magnitude, read, root, write
from polars_outliers.regression.margins import margin_at
from polars_outliers.regression.terms import Line
from polars_outliers.sources.blocks import read_only
from polars_outliers.trimming.products import TILE, new_tile

# Memory is asked for this many values before they are used, and at least two steps of rows.
_AHEAD = 1024


class Rows(NamedTuple):
    """Predictor j of row i is `x[i * row_step + j * column_step]`, and one of the steps is 1."""

    x: Floats
    row_step: int
    column_step: int
    y: Floats
    first: int  # The number of the first row.

    @classmethod
    def of_matrix(cls, x: NDArray[Any], y: Floats, first: int = 0) -> "Rows":
        """View rows by predictors. A Float64 matrix in C or Fortran order is not copied."""
        in_place = x.dtype == np.float64 and x.flags.aligned and min(x.strides) > 0
        if not (in_place and 8 in x.strides and not any(stride % 8 for stride in x.strides)):
            x = np.array(x, np.float64, order="C")
        down, across = (stride // 8 for stride in x.strides)
        length = (len(x) - 1) * down + (x.shape[1] - 1) * across + 1 if len(x) else 0
        flat = np.lib.stride_tricks.as_strided(x, (length,), (8,))
        return cls(read_only(flat), down, across, read_only(y), first)

    @classmethod
    def of_columns(cls, data: Floats) -> "Rows":
        """View a contiguous `data[j, i]`, which holds the predictors and then the response."""
        return cls(read_only(data.reshape(-1)), 1, data.shape[1], read_only(data[-1]), 0)


class Offsets(NamedTuple):
    """Room for some rows' residuals, and for how far their fitted values could be off.

    A `tile` that isn't empty gets a copy of the rows, which is cheaper to read again than a matrix
    in C order.
    """

    residuals: Floats
    reaches: Floats
    tile: Floats

    @classmethod
    def new(cls, rows: int = TILE, copied: int = 0) -> "Offsets":
        residuals, reaches = aligned(2, (rows // LANES + 2) * LANES)
        return cls(residuals, reaches, new_tile(copied) if copied else np.empty((0, 0)))


@helper
def find_offsets(rows: Rows, start: int, count: int, line: Line, ball: bool, out: Offsets) -> None:
    """Give the residuals and reaches of `count` rows. A row's don't depend on its position.

    The reach is how far the fitted value moves if each slope is off by its error. With `ball`,
    the slopes' changes over their errors instead have a length of up to 1.
    """
    p, x, step = len(line) - 1, rows.x, rows.row_step
    ahead = max(_AHEAD // p, 2 * LANES) * step
    jump = rows.column_step if step == 1 else LANES
    for i in range(0, count, LANES):
        first, value = (start + i) * step, read(rows.y, start + i, 1, count - i)
        residual, reach = value - line[p]["centre"], fill(0.0)
        if len(out.tile):
            write(value, out.tile[p], i)
        for j in range(p):
            prefetch(x, first + ahead + j * jump)
            prefetch(x, first + ahead + j * jump + 8)
            term, value = line[j], read(x, first + j * rows.column_step, step, count - i)
            if len(out.tile):
                write(value, out.tile[j], i)
            offset = value - term["centre"]
            residual = residual - offset * term["coef"]
            moved = offset * term["error"]
            reach = reach + (moved * moved if ball else magnitude(moved))
        write(residual, out.residuals, i)
        write(root(reach) if ball else reach, out.reaches, i)


@helper
def flag_tile(rows: Rows, start: int, line: Line, margin: Any, found: Offsets, flags: Mask) -> None:
    """Flag the rows beyond a margin and its rounding error. An infinite response always is."""
    find_offsets(rows, start, len(flags), line, False, found)
    residuals, reaches, y, response = found.residuals, found.reaches, rows.y[start:], line[-1]
    limit = margin["margin"] + response["error"]
    if margin["low_slope"] < 0 or margin["high_slope"] > 0:
        limit = response["error"]
        for i in range(len(flags)):
            reaches[i] += margin_at(margin, y[i] - residuals[i] - response["centre"])
    for i in range(len(flags)):
        flags[i] = (abs(residuals[i]) > limit + reaches[i]) | (abs(y[i]) == np.inf)


@kernel
def take_rows(rows: Rows, start: int, picked: Indices, out: Floats, place: int) -> None:
    """Copy rows, counted from `start`, to `out[:, place:]`."""
    p = len(out) - 1
    for j in range(p + 1):
        step = rows.row_step if j < p else 1
        source = rows.x[start * step + j * rows.column_step :] if j < p else rows.y[start:]
        target = out[j, place:]
        for k in range(len(picked)):
            target[k] = source[np.uintp(picked[k] * step)]


@kernel
def fill_distances(rows: Rows, start: int, line: Line, room: Offsets, out: Floats) -> None:
    """Give the absolute residuals of `len(out)` rows."""
    for done in range(0, len(out), TILE):
        part = out[done : done + TILE]
        find_offsets(rows, start + done, len(part), line, False, room)
        for i in range(len(part)):
            part[i] = abs(room.residuals[i])
