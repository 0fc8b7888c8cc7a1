"""The ellipsoids of a joint rule, as charts need them."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_outliers.base.statistics import EllipsoidRequest
from polars_outliers.engine.formulas import parameter
from polars_outliers.engine.parameters import find_model_rows
from polars_outliers.plot.source import Source
from polars_outliers.rules.base import Scope

_CORNERS = 120


class Ellipsoid(NamedTuple):
    """A group's centre and the Cholesky factor of its covariance, on the scale of the fit."""

    centre: NDArray[np.float64]
    root: NDArray[np.float64]
    logged: NDArray[np.bool_]

    def distances(self, rows: NDArray[np.float64]) -> NDArray[np.float64]:
        """Give the rows' Mahalanobis distances. What has no logarithm is infinitely far."""
        with np.errstate(all="ignore"):
            offsets = np.where(self.logged, np.log(rows), rows) - self.centre
            found = np.linalg.norm(offsets @ np.linalg.inv(self.root).T, axis=1)
        return np.where(np.isnan(found), np.inf, found)

    def outline(self, radius: float) -> NDArray[np.float64]:
        """Give points all the way round an ellipse, in the columns' own units."""
        angles = np.linspace(0, 2 * np.pi, _CORNERS + 1)
        points = (
            self.centre + radius * np.column_stack([np.cos(angles), np.sin(angles)]) @ self.root.T
        )
        with np.errstate(over="ignore"):
            return np.asarray(np.where(self.logged, np.exp(points), points))


class Ellipsoids:
    """Those that a column's first joint rule has learned for the columns `names`."""

    def __init__(self, source: Source, column: str) -> None:
        from polars_outliers.kernels.trimming.factors import distance_limits

        self._parameters = source.model.parameters
        bound = next(
            each
            for each in self._parameters.task.bound_rules[column]
            if each.rule.scope is Scope.JOINT
        )
        request = next(
            request for request, _ in bound.requests if isinstance(request, EllipsoidRequest)
        )
        self._rule, self.names = bound.rule, bound.partners
        self._logged = np.array(request.logged)
        self.limit = float(np.sqrt(distance_limits(len(self.names), request.cutoff)[-1]))

    def of_groups(self, keys: pl.DataFrame) -> list[Ellipsoid | None]:
        """Give the ellipsoid for each row of keys, or None where a group has no volume."""
        if not (names := list(self._parameters.task.keys)):
            return [self._at(0)]
        keys = keys.rename(dict(zip(keys.columns, names, strict=True)))
        return list(map(self._at, find_model_rows(keys, self._parameters)))

    def _at(self, slot: int) -> Ellipsoid | None:
        fields, rows = ["centre", *(f"cov{k}" for k in range(len(self.names)))], []
        for name in self.names:
            position = self._parameters.task.rules[name].index(self._rule)
            table = self._parameters.tables[name]
            rows.append([table[slot, parameter("", position, field)] for field in fields])
        numbers = np.array(rows, np.float64)
        if np.isnan(numbers).any():
            return None
        root = np.linalg.cholesky(numbers[:, 1:]).astype(np.float64)
        return Ellipsoid(numbers[:, 0], root, self._logged)
