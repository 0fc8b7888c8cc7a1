"""Rows against the ellipsoids of their groups."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from polars_outliers.base import status
from polars_outliers.kernels.covariance import ellipsoid
from polars_outliers.kernels.covariance.blame import Cells, blamed, explain
from polars_outliers.kernels.covariance.columns import Columns
from polars_outliers.kernels.covariance.ellipsoid import CENTRE, WHITENING
from polars_outliers.kernels.covariance.fit import ellipsoids
from polars_outliers.kernels.jit import Floats, Indices


class Examiner:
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
        blocks = columns.each(self._blame)
        # For each column: the rows of its blamed cells, and their terms.
        self.suspects = [np.concatenate([rows[j] for rows, _ in blocks]) for j in range(p)]
        self._terms = [np.hstack([terms[j] for _, terms in blocks]) for j in range(p)]

    def terms(self, column: int, rows: Indices) -> dict[str, Floats]:
        """Give the centre, spread and margin of a column's cells in some rows."""
        found, suspects = np.full((len(Cells._fields), len(rows)), np.nan), self.suspects[column]
        places = np.searchsorted(suspects, rows)
        known = np.append(suspects, -1)[places] == rows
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
        found = np.empty((len(self.suspects), self._columns.size))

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
            ellipsoid.measure(block, self._fits[0], squares)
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
