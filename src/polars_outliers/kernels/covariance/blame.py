"""Which cells of a row are to blame, and what the good ones say of every cell.

Cells are set aside and put back by sweeping the inverse covariance (Goodnight's sweep operator).
Among the good cells, the swept matrix is the inverse of their own covariance. The row of a cell
that is aside holds, negated, its regression on the good cells and its variance given them.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polars_outliers.base import status
from polars_outliers.base.tolerance import ONE_STEP
from polars_outliers.kernels.covariance import ellipsoid
from polars_outliers.kernels.covariance.ellipsoid import CENTRE, WHITENING
from polars_outliers.kernels.jit import Floats, Indices, Mask, helper, kernel
from polars_outliers.kernels.trimming.columns import Columns
from polars_outliers.kernels.trimming.factors import distance_limits

# A cell this many deviations out is set aside at once, so that no product overflows.
_HOPELESS = 1e100


class Ellipsoids(NamedTuple):
    """By group: centres, inverse covariances, and the steps to which each column is rounded.

    The step of a `logged` column is in its own units. `limits[k]` is the largest squared distance
    that k cells may have together. Where a group `shares_blame`, a cell is blamed along with any
    other whose fault would explain the row as well. `signs` has 1 or -1 for a column whose good
    rows all have that sign, and else 0.
    """

    centres: Floats
    precisions: Floats
    steps: Floats
    logged: Mask
    limits: Floats
    shares_blame: Mask
    signs: Floats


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


def ellipsoids(
    fits: Floats, steps: Floats, logged: Sequence[bool], cutoff: float, shares_blame: Mask
) -> Ellipsoids:
    """Give fits in the form that cells are blamed by."""
    centres, limits = fits[:, CENTRE].copy(), distance_limits(steps.shape[1], cutoff)
    precisions, signs = ellipsoid.precisions(fits), np.zeros_like(steps)
    return Ellipsoids(centres, precisions, steps, np.array(logged), limits, shares_blame, signs)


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
def _lacks_its_sign(value: float, sign: float) -> bool:
    return sign != 0 and sign * value <= 0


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
        # Zeros for sizes agree with each other, and would put the blame on the row's good cells.
        distance, count = _distance(row)
        for j in range(p if distance > limits[count] else 0):
            if row.good[j] and _lacks_its_sign(data[j, i], ellipsoids.signs[g, j]):
                _toggle(row, j)
        distance, count = _blame(row, limits)
        for j in range(p):
            fences = _fences(row, j, distance, count, g, ellipsoids)
            cells.expected[j, i], cells.spread[j, i], cells.margin[j, i] = fences
        for j in range(p if ellipsoids.shares_blame[g] else 0):
            is_blamed = abs(data[j, i] - cells.expected[j, i]) > cells.margin[j, i]
            if row.good[j] or not is_blamed or _is_hopeless(row, ellipsoids.precisions[g], j):
                continue
            if _lacks_its_sign(data[j, i], ellipsoids.signs[g, j]):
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


class CellBlame:
    """Columns, each row's group, and each column's parameters with a value for every group."""

    def __init__(
        self,
        columns: Columns,
        codes: Indices,
        parameters: Sequence[Mapping[str, Floats]],
        cutoff: float,
    ) -> None:
        self._columns, self._codes, p = columns, codes, len(parameters)
        self._fits = ellipsoid.new_fits(len(parameters[0]["status"]), p)
        for j, own in enumerate(parameters):
            self._fits[:, CENTRE, j] = own["centre"]
            self._fits[:, WHITENING + j] = np.stack([own[f"cov{k}"] for k in range(p)], axis=1)
        self._fits[np.min([own["status"] for own in parameters], axis=0) > status.FALLBACK] = np.nan
        ellipsoid.whiten(self._fits)
        self._judged = ~np.isnan(self._fits[:, CENTRE, 0])
        steps = np.stack([own["step"] for own in parameters], axis=1).astype(np.float64)
        shares_blame = parameters[0]["shares_blame"] == 1
        self._ellipsoids = ellipsoids(self._fits, steps, columns.logged, cutoff, shares_blame)
        for j, own in enumerate(parameters):
            if not columns.logged[j]:
                self._ellipsoids.signs[:, j] = 1.0 * (own["kept_min"] > 0) - (own["kept_max"] < 0)
        blocks = columns.each(self._blame)
        # For each column: the rows of its blamed cells, and their terms.
        self.candidates = [np.concatenate([rows[j] for rows, _ in blocks]) for j in range(p)]
        self._terms = [np.hstack([terms[j] for _, terms in blocks]) for j in range(p)]

    def terms(self, column: int, rows: Indices) -> dict[str, Floats]:
        """Give the centre, spread and margin of a column's cells in some rows."""
        found = np.full((len(Cells._fields), len(rows)), np.nan)
        candidates = self.candidates[column]
        places = np.searchsorted(candidates, rows)
        known = np.append(candidates, -1)[places] == rows
        found[:, known] = self._terms[column][:, places[known]]
        others = np.flatnonzero(~known & self._judged[self._codes_at(rows)])

        def step(block: Floats, span: slice) -> None:
            cells = explain(block, self._codes_at(rows[others[span]]), self._ellipsoids)
            found[:, others[span]] = [term[column] for term in cells]

        if len(others):
            self._columns.only(rows[others]).each(step)
        return dict(zip(Cells._fields, found, strict=True))

    @cached_property
    def residuals(self) -> Floats:
        """By column and row: each cell less its centre, or NaN where it has none."""
        found = np.empty((len(self.candidates), self._columns.size))

        def step(block: Floats, span: slice) -> None:
            codes = self._codes_at(np.arange(span.start, span.stop, dtype=np.uint32))
            with np.errstate(invalid="ignore"):
                found[:, span] = block - explain(block, codes, self._ellipsoids).expected
            found[:, span][:, ~self._judged[codes]] = np.nan

        self._columns.each(step)
        return found

    def _blame(self, block: Floats, span: slice) -> tuple[list[Indices], list[Floats]]:
        squares = np.empty(block.shape[1])
        if len(self._fits) == 1:
            ellipsoid.fill_squares(block, self._fits[0], squares)
        else:
            ellipsoid.mixed_distances(block, self._codes[span], self._fits, squares)
        far = np.flatnonzero(squares > self._ellipsoids.limits[-1]).astype(np.uint32)
        far = far[self._judged[self._codes_at(far + span.start)]]
        data, rows = block[:, far], far + span.start
        cells = explain(data, self._codes_at(rows), self._ellipsoids)
        marks = blamed(data, cells)
        terms = [np.array([term[j, own] for term in cells]) for j, own in enumerate(marks)]
        return [rows[own] for own in marks], terms

    def _codes_at(self, rows: Indices) -> Indices:
        return self._codes[rows] if len(self._codes) else np.zeros(len(rows), np.uint32)
