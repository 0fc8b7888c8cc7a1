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
    that k cells may have together.
    """

    centres: Floats
    precisions: Floats
    steps: Floats
    logged: Mask
    limits: Floats


class Cells(NamedTuple):
    """By column and row: the conditional mean and deviation, and how far the fences lie out."""

    expected: Floats
    spread: Floats
    margin: Floats


class _Row(NamedTuple):
    """One row's offsets from the centre, its good cells, the swept matrix, and their product."""

    offsets: Floats
    good: Mask
    swept: Floats
    pulls: Floats


def explain(data: Floats, codes: Indices, ellipsoids: Ellipsoids) -> Cells:
    """Give every cell its fences. Just the blamed cells lie outside theirs."""
    p, cells = len(data), Cells(*np.empty((3, *data.shape)))
    row = _Row(np.empty(p), np.empty(p, np.bool_), np.empty((p, p)), np.empty(p))
    _explain(np.ascontiguousarray(data), codes, ellipsoids, row, cells)
    return cells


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


@kernel
def _explain(data: Floats, codes: Indices, ellipsoids: Ellipsoids, row: _Row, cells: Cells) -> None:
    p, limits = len(data), ellipsoids.limits
    for i in range(len(codes)):
        centre, precision = ellipsoids.centres[codes[i]], ellipsoids.precisions[codes[i]]
        for j in range(p):
            row.offsets[j], row.good[j] = data[j, i] - centre[j], True
            for k in range(p):
                row.swept[j, k] = precision[j, k]
        for j in range(p):
            if not abs(row.offsets[j]) * math.sqrt(precision[j, j]) < _HOPELESS:
                _toggle(row, j)
        distance, count = _blame(row, limits)
        for j in range(p):
            expected, deviation = _given_others(row, j)
            # The fences lie where this cell would take the good ones to their limit.
            if row.good[j]:
                room = limits[count] - distance + _share(row, j)
            else:
                room = limits[count + 1] - distance
            step = ellipsoids.steps[codes[i], j]
            floor = ONE_STEP * step
            if step > 0 and ellipsoids.logged[j]:
                # Take the wider of the two sides. No reading lies between zero and one step.
                level = math.exp(centre[j] + expected)
                floor = math.log(
                    max(1 + floor / max(level, 1e-300), level / max(level - floor, step / 2))
                )
            cells.expected[j, i], cells.spread[j, i] = centre[j] + expected, deviation
            cells.margin[j, i] = max(deviation * math.sqrt(room), floor)
