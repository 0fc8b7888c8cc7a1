"""A line, its margin, and the residuals of rows from it, a tile of rows at a time.

A line is an array of records: a term for each predictor, and last one for the response. It passes
through the point of their `centre`s, so the response's centre is its level. A fitted value's
rounding error is the response's `error`, plus each predictor's times the distance from its centre.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_outliers.kernels.bits import count_bits, prefetch
from polars_outliers.kernels.jit import Floats, Indices, Ints, Mask, helper, inlined, kernel
from polars_outliers.kernels.lanes import (
    LANES,
    Lanes,
    fill,
    magnitude,
    pack,
    read,
    transpose,
    unpack,
    where,
    write,
    write_within,
)
from polars_outliers.kernels.sources.values import read_only
from polars_outliers.kernels.trimming.steps import PRODUCT_BLOCK, TILE, new_tile

_TERM_FIELDS = ("centre", "coef", "error")
TERM = np.dtype([(name, np.float64) for name in _TERM_FIELDS], align=True)

Line = NDArray[Any]
# With a first axis of groups.
Lines = NDArray[Any]

# The margin at a fitted value is the largest of `margin` and two straight lines over the fitted
# value's height above the level, one for each end. NaN stands for no such line, or no margin.
# Below and above the line, that margin is multiplied by the side's factor, unless that is NaN.
_GROWTH_FIELDS = ("low_margin", "low_slope", "high_margin", "high_slope")
MARGIN_FIELDS = ("margin", *_GROWTH_FIELDS, "lower_factor", "upper_factor")
MARGIN = np.dtype([(name, np.float64) for name in MARGIN_FIELDS], align=True)

# A record for each group.
Margins = NDArray[Any]

# So many values fill a cache line, and so many predictors in C order are transposed at a time.
_LINE = 8


def new_lines(count: int, variables: int, value: float = 0.0) -> Lines:
    """Give lines whose numbers are all the same."""
    return np.full((count, variables * len(_TERM_FIELDS)), value).view(TERM)


def copy_lines(lines: Lines, groups: Ints, out: Lines) -> None:
    """Copy some groups' lines, as plain numbers, which NumPy indexes far sooner than records."""
    out.view(np.float64)[groups] = lines.view(np.float64).take(groups, axis=0)


def level(lines: Lines) -> Floats:
    """Give the fitted value at the centre."""
    return lines["centre"][..., -1]


def slack(lines: Lines) -> Floats:
    """Give the rounding error of the level."""
    return lines["error"][..., -1]


def with_errors(line: Line, errors: Any) -> Line:
    """Copy a line, with other errors for its predictors and none for its level."""
    copy = line.copy()
    copy["error"][:-1], copy["error"][-1] = errors, 0.0
    return copy


def gap(line: Line, other: Line) -> tuple[float, Floats]:
    """Give how far `other` lies above a line at that line's centre, and how its slopes differ."""
    moved = other["centre"] - line["centre"]
    return float(moved[-1] - other["coef"][:-1] @ moved[:-1]), (other["coef"] - line["coef"])[:-1]


def is_exact(lines: Lines, squares: Any, rows: Any) -> Mask:
    """Tell whether a sum of squared residuals is no more than rounding error."""
    return np.asarray(squares <= rows * slack(lines) ** 2 / 4)


def is_flat(lines: Lines) -> Mask:
    """Tell whether every slope is no more than rounding error."""
    return np.asarray((np.abs(lines["coef"]) <= lines["error"])[..., :-1].all(axis=-1))


def new_margins(constant: Any) -> Margins:
    """Give margins that don't grow."""
    margins = np.full(len(constant) * len(MARGIN_FIELDS), np.nan).view(MARGIN)
    margins["margin"] = constant
    return margins


@helper
def margin_at(margin: Any, height: float, residual: float) -> float:
    """Give one group's margin at a fitted value this far above the level, on a residual's side."""
    width = margin["margin"]
    low = margin["low_margin"] + margin["low_slope"] * height
    high = margin["high_margin"] + margin["high_slope"] * height
    width = low if low > width else width
    width = high if high > width else width
    factor = margin["upper_factor"] if residual > 0 else margin["lower_factor"]
    return width * factor if factor > 1 else width  # type: ignore[no-any-return]


@helper
def is_constant(margin: Any) -> bool:
    """Tell whether one group's margin is the same all along its line, and on both sides."""
    grows = margin["low_slope"] < 0 or margin["high_slope"] > 0
    return not (grows or margin["lower_factor"] > 1 or margin["upper_factor"] > 1)


class Design(NamedTuple):
    """A design matrix and its responses, where they lie in memory.

    Predictor j of row i is `x[i * row_step + j * column_step]`, and one of the steps is 1.
    """

    x: Floats
    row_step: int
    column_step: int
    y: Floats
    first: int  # The number of the first row.

    @classmethod
    def of_matrix(cls, x: NDArray[Any], y: Floats, first: int = 0) -> "Design":
        """View rows by predictors. A Float64 matrix in C or Fortran order is not copied."""
        in_place = x.dtype == np.float64 and x.flags.aligned and min(x.strides) > 0
        if not (in_place and 8 in x.strides and not any(stride % 8 for stride in x.strides)):
            x = np.array(x, np.float64, order="C")
        down, across = (stride // 8 for stride in x.strides)
        length = (len(x) - 1) * down + (x.shape[1] - 1) * across + 1 if len(x) else 0
        flat = np.lib.stride_tricks.as_strided(x, (length,), (8,))
        return cls(read_only(flat), down, across, read_only(y), first)

    @classmethod
    def of_columns(cls, data: Floats) -> "Design":
        """View a contiguous `data[j, i]`, which holds the predictors and then the response."""
        return cls(read_only(data.reshape(-1)), 1, data.shape[1], read_only(data[-1]), 0)


class Residuals(NamedTuple):
    """Each row's residual and flag."""

    residuals: Floats
    flags: Mask


class Tile(NamedTuple):
    """Space for a copy of some rows, `data[j, i]`, their residuals, and their reaches.

    The reach is how far a fitted value could be off.
    """

    data: Floats
    residuals: Floats
    reaches: Floats

    @classmethod
    def new(cls, variables: int) -> "Tile":
        scratch = new_tile(variables + 2 * PRODUCT_BLOCK)
        return cls(scratch[: -2 * PRODUCT_BLOCK], scratch[-2], scratch[-1])


@inlined
def _ask(rows: Design, row: int, j: int) -> None:
    """Start to load the j-th of the cache lines that eight rows' predictors fill."""
    prefetch(rows.x, row * rows.row_step + j * (rows.column_step if rows.row_step == 1 else _LINE))


@helper
def load_tile(rows: Design, start: int, count: int, p: int, data: Floats) -> None:
    """Copy rows, with NaN up to whole lanes. Half of the next tile is asked for meanwhile."""
    x, step, ahead = rows.x, rows.row_step, start + TILE
    turned = p - p % _LINE if step > 1 and count % LANES == 0 else 0
    for i in range(0, count if turned else 0, LANES):
        for j in range(0, turned, _LINE):
            for k in range(_LINE):
                _ask(rows, ahead + i // 2, j + k)
            transpose(x, (start + i) * step + j, step, data[j:], i)
    for j in range(turned, p):
        own, first = data[j], start * step + j * rows.column_step
        for i in range(0, count, LANES):
            _ask(rows, ahead + i // 2, j)
            write(read(x, first + i * step, step, count - i), own, i)
    for i in range(0, count, LANES):
        prefetch(rows.y, ahead + i)
        prefetch(rows.y, ahead + i + _LINE)
        write(read(rows.y, start + i, 1, count - i), data[p], i)


@inlined
def _offsets(rows: Design, start: int, count: int, line: Line, ball: bool, tile: Tile) -> None:
    (data, residuals, reaches), p = tile, len(line) - 1
    # Two sets of lanes at a time halve what the loop itself costs.
    for i in range(0, count, 2 * LANES):
        k, ahead = i + LANES, start + TILE + TILE // 2 + i // 2
        first, second = read(data[p], i, 1, LANES), read(data[p], k, 1, LANES)
        first, second = first - line[p]["centre"], second - line[p]["centre"]
        first_reach, second_reach = fill(0.0), fill(0.0)
        for j in range(p):
            _ask(rows, ahead, j)
            _ask(rows, ahead + _LINE, j)
            own, term = data[np.uintp(j)], line[np.uintp(j)]
            a, b = read(own, i, 1, LANES) - term["centre"], read(own, k, 1, LANES) - term["centre"]
            first, second = first - a * term["coef"], second - b * term["coef"]
            a, b = a * term["error"], b * term["error"]
            first_reach += a * a if ball else magnitude(a)
            second_reach += b * b if ball else magnitude(b)
        write(first, residuals, i)
        write(second, residuals, k)
        write(first_reach, reaches, i)
        write(second_reach, reaches, k)


@helper
def find_offsets(rows: Design, start: int, count: int, line: Line, tile: Tile) -> None:
    """Give the residuals and reaches of a loaded tile, and ask for the rest of the next.

    The reach is how far the fitted value moves if each slope is off by its error. A row's numbers
    don't depend on its position.
    """
    _offsets(rows, start, count, line, False, tile)


@helper
def find_ball_offsets(rows: Design, start: int, count: int, line: Line, tile: Tile) -> None:
    """Do the same with squared reaches, where the changes over the errors have a length up to 1."""
    _offsets(rows, start, count, line, True, tile)


@inlined
def flag_tile(
    rows: Design, start: int, line: Line, margin: Any, tile: Tile, out: Residuals
) -> tuple[int, Lanes, Lanes]:
    """Load a tile, and flag the rows beyond a margin and its rounding error, or infinite in y.

    Of the usable rows, gives how many are flagged, and each lane's range of the others' responses.
    """
    (data, residuals, reaches), p = tile, len(line) - 1
    count, y, response = len(out.flags), data[p], line[p]
    load_tile(rows, start, count, p, data)
    find_offsets(rows, start, count, line, tile)
    limit = margin["margin"] + response["error"]
    if not is_constant(margin):
        limit = response["error"]
        for i in range(count):
            reaches[i] += margin_at(margin, y[i] - residuals[i] - response["centre"], residuals[i])
    flagged, lowest, highest = 0, fill(np.inf), fill(-np.inf)
    for i in range(0, count, LANES):
        residual, value = read(residuals, i, 1, LANES), read(y, i, 1, LANES)
        flags = pack(magnitude(residual) > read(reaches, i, 1, LANES) + limit)
        flags |= pack(magnitude(value) >= np.inf)
        write_within(unpack(flags), out.flags, i)
        write_within(residual, out.residuals, i)
        usable = pack(magnitude(residual) < np.inf)
        flagged, others = flagged + count_bits(usable & flags), unpack(usable & ~flags)
        lowest = where(others & (value < lowest), value, lowest)
        highest = where(others & (value > highest), value, highest)
    return flagged, lowest, highest


@kernel
def take_rows(rows: Design, picked: Indices, out: Floats) -> None:
    """Copy some rows to `out[j, k]`."""
    p = len(out) - 1
    for j in range(p + 1):
        step = rows.row_step if j < p else 1
        source = rows.x[j * rows.column_step :] if j < p else rows.y
        target = out[j]
        for k in range(len(picked)):
            target[k] = source[np.uintp(picked[k] * step)]


@kernel
def fill_distances(rows: Design, start: int, line: Line, tile: Tile, out: Floats) -> None:
    """Give the absolute residuals of `len(out)` rows."""
    for done in range(0, len(out), TILE):
        count = min(len(out) - done, TILE)
        load_tile(rows, start + done, count, len(line) - 1, tile.data)
        find_offsets(rows, start + done, count, line, tile)
        for i in range(0, count, LANES):
            write_within(magnitude(read(tile.residuals, i, 1, LANES)), out, done + i)
