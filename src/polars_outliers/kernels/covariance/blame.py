"""Which cells of a row are to blame, and what the good ones say of every cell.

Cells are set aside and put back by sweeping the inverse covariance (Goodnight's sweep operator).
Among the good cells, the swept matrix is the inverse of their own covariance. The row of a cell
that is aside holds, negated, its regression on the good cells and its variance given them.
"""

import math
from typing import NamedTuple

import numpy as np

from polars_outliers.base.tolerance import ONE_STEP
from polars_outliers.kernels.jit import Floats, Indices, Mask, helper, kernel

# A cell this many deviations out is set aside at once, so that no product overflows.
_HOPELESS = 1e100


class Ellipsoids(NamedTuple):
    """By group: centres, inverse covariances, and the steps to which each column is rounded.

    The step of a `logged` column is in its own units. `limits[k]` is the largest squared distance
    that k cells may have together. Where a group `shares_blame`, a cell is blamed along with any
    other whose fault would explain the row as well.
    """

    centres: Floats
    precisions: Floats
    steps: Floats
    logged: Mask
    limits: Floats
    shares_blame: Mask


class Cells(NamedTuple):
    """By column and row: the conditional mean and deviation, and how far the fences lie out.

    `in_doubt` is 1 for a blamed cell that may be good, as another explains the row too, or else 0.
    """

    expected: Floats
    spread: Floats
    margin: Floats
    in_doubt: Floats


class _Row(NamedTuple):
    """One row's offsets from the centre, its good cells, the swept matrix, and their product."""

    offsets: Floats
    good: Mask
    swept: Floats
    pulls: Floats

    @classmethod
    def new(cls, p: int) -> "_Row":
        return cls(np.empty(p), np.empty(p, np.bool_), np.empty((p, p)), np.empty(p))


def explain(data: Floats, codes: Indices, ellipsoids: Ellipsoids) -> Cells:
    """Give every cell its fences. Just the blamed cells lie outside theirs."""
    cells = Cells(*np.zeros((len(Cells._fields), *data.shape)))
    _explain(np.ascontiguousarray(data), codes, ellipsoids, _Row.new(len(data)), cells)
    return cells


def relative_distances(data: Floats, codes: Indices, ellipsoids: Ellipsoids) -> Floats:
    """Give each row's distance over its limit, both by the finite cells that it has."""
    out = np.empty(len(codes))
    _relative_distances(np.ascontiguousarray(data), codes, ellipsoids, _Row.new(len(data)), out)
    return out


def blamed(data: Floats, cells: Cells) -> Mask:
    """Tell which cells lie outside their fences."""
    return np.asarray(np.abs(data - cells.expected) > cells.margin)


@helper
def _toggle(row: _Row, cell: int) -> None:
    """Set a good cell aside, or put one back."""
    swept, inverse = row.swept, 1 / row.swept[cell, cell]
    own = swept[cell]
    for j in range(len(own)):
        if j != cell:
            other, ratio = swept[j], own[j] * inverse
            for k in range(len(own)):
                other[k] -= ratio * own[k]
    for j in range(len(own)):
        own[j] = swept[j, cell] = own[j] * abs(inverse)
    own[cell] = -inverse
    row.good[cell] = not row.good[cell]


@helper
def _distance(row: _Row) -> tuple[float, int]:
    """Update the pulls, and give the squared distance and the number of the good cells."""
    total, count = 0.0, 0
    row.pulls[:] = 0.0
    for j in range(len(row.good)):
        if row.good[j]:
            weights, offset = row.swept[j], row.offsets[j]
            for k in range(len(weights)):
                row.pulls[k] += weights[k] * offset
    for j in range(len(row.good)):
        if row.good[j]:
            total += row.pulls[j] * row.offsets[j]
            count += 1
    return total, count


@helper
def _given_others(row: _Row, cell: int) -> tuple[float, float]:
    """Give a cell's expected offset and its deviation, given the good cells other than itself."""
    pivot = row.swept[cell, cell]
    if row.good[cell]:
        return row.offsets[cell] - row.pulls[cell] / pivot, 1 / math.sqrt(pivot)
    return -row.pulls[cell], math.sqrt(-pivot)


@helper
def _share(row: _Row, cell: int) -> float:
    """Give what a cell adds to the squared distance of the other good cells."""
    expected, deviation = _given_others(row, cell)
    score = (row.offsets[cell] - expected) / deviation
    return float(score * score)


@helper
def _blame(row: _Row, limits: Floats) -> tuple[float, int]:
    """Set the worst cells aside until the rest pass, then put back any that fits."""
    distance, count = _distance(row)
    while distance > limits[count]:
        worst, most = -1, 0.0
        for j in range(len(row.good)):
            if row.good[j] and (worst < 0 or _share(row, j) > most):
                worst, most = j, _share(row, j)
        _toggle(row, worst)
        distance, count = _distance(row)
    while count < len(row.good):
        best, least = -1, limits[count + 1] - distance
        for j in range(len(row.good)):
            if not row.good[j] and _share(row, j) <= least:
                best, least = j, _share(row, j)
        if best < 0:
            break
        _toggle(row, best)
        distance, count = _distance(row)
    return distance, count


@helper
def _load(values: Floats, g: int, ellipsoids: Ellipsoids, row: _Row) -> None:
    """Take up a row of group g, with its missing and hopeless cells aside."""
    centre, precision = ellipsoids.centres[g], ellipsoids.precisions[g]
    for j in range(len(values)):
        row.offsets[j], row.good[j] = values[j] - centre[j], True
        for k in range(len(values)):
            row.swept[j, k] = precision[j, k]
    for j in range(len(values)):
        if _is_hopeless(row, precision, j):
            _toggle(row, j)


@helper
def _is_hopeless(row: _Row, precision: Floats, cell: int) -> bool:
    return not abs(row.offsets[cell]) * math.sqrt(precision[cell, cell]) < _HOPELESS


@helper
def _fences(
    row: _Row, cell: int, distance: float, count: int, g: int, ellipsoids: Ellipsoids
) -> tuple[float, float, float]:
    """Give a cell's centre, deviation and margin, beside `count` good cells at some distance."""
    offset, deviation = _given_others(row, cell)
    expected, limits = ellipsoids.centres[g, cell] + offset, ellipsoids.limits
    # The fences lie where this cell would take the good ones to their limit.
    if row.good[cell]:
        spare = limits[count] - distance + _share(row, cell)
    else:
        spare = limits[count + 1] - distance
    step = ellipsoids.steps[g, cell]
    floor = ONE_STEP * step
    if step > 0 and ellipsoids.logged[cell]:
        # Take the wider of the two sides. No reading lies between zero and one step.
        level = math.exp(expected)
        floor = math.log(max(1 + floor / max(level, 1e-300), level / max(level - floor, step / 2)))
    return expected, deviation, max(deviation * math.sqrt(spare), floor)


@kernel
def _explain(data: Floats, codes: Indices, ellipsoids: Ellipsoids, row: _Row, cells: Cells) -> None:
    p, limits = len(data), ellipsoids.limits
    for i in range(len(codes)):
        g = codes[i]
        _load(data[:, i], g, ellipsoids, row)
        distance, count = _blame(row, limits)
        for j in range(p):
            fences = _fences(row, j, distance, count, g, ellipsoids)
            cells.expected[j, i], cells.spread[j, i], cells.margin[j, i] = fences
        for j in range(p if ellipsoids.shares_blame[g] else 0):
            is_blamed = abs(data[j, i] - cells.expected[j, i]) > cells.margin[j, i]
            if row.good[j] or not is_blamed or _is_hopeless(row, ellipsoids.precisions[g], j):
                continue
            # Put the cell back, and see whether the row passes without another one instead.
            _toggle(row, j)
            distance = _distance(row)[0]
            for k in range(p):
                if k != j and row.good[k] and distance - _share(row, k) < limits[count]:
                    fences = _fences(row, k, distance, count + 1, g, ellipsoids)
                    if abs(data[k, i] - fences[0]) > fences[2]:
                        cells.expected[k, i], cells.spread[k, i], cells.margin[k, i] = fences
                        cells.in_doubt[j, i] = cells.in_doubt[k, i] = 1.0
            _toggle(row, j)


@kernel
def _relative_distances(
    data: Floats, codes: Indices, ellipsoids: Ellipsoids, row: _Row, out: Floats
) -> None:
    for i in range(len(codes)):
        _load(data[:, i], codes[i], ellipsoids, row)
        distance, count = _distance(row)
        out[i] = math.sqrt(distance / ellipsoids.limits[count]) if count else 0.0
