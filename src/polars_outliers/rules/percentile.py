"""Fences at two quantiles."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from polars_outliers.base import arguments
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.statistics import Interpolation, Quantile, Statistic
from polars_outliers.base.tolerance import FENCE_EPSILONS, epsilon
from polars_outliers.rules.base import LearnedRule, Log
from polars_outliers.rules.fences import Lookup, Side, given_sides
from polars_outliers.rules.level import Band, LevelRule, check_interpolation


@dataclass(frozen=True)
class Percentile(LearnedRule, LevelRule):
    """Fences at the quantiles `lower` and `upper`. None leaves that tail unchecked.

    `min_rows` defaults to the fewest rows of which the smaller tail holds one. `log` is as for
    `IQR`.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(101)})
    >>> po.outliers(frame, rule=po.Percentile(lower=None, upper=0.98))["value"].to_list()
    [100.0, 99.0]
    """

    lower: float | None = 0.01
    upper: float | None = 0.99
    interpolation: Interpolation = "linear"
    min_rows: int | None = None
    log: Log = False

    def __post_init__(self) -> None:
        if not self.sides:
            raise OutlierError("Percentile needs lower, upper or both")
        for side in self.sides:
            self._set(**{side: arguments.number(side, getattr(self, side), 0, 1)})
        lower, upper = self._shares
        if lower >= upper:
            raise OutlierError(f"lower ({lower:g}) must be below upper ({upper:g})")
        check_interpolation(self.interpolation)
        self._set_log()
        tail = min((share for share in (lower, 1 - upper) if share > 0), default=1)
        self._set_min_rows(math.ceil(round(min(1 / tail, 2**62), 6)))

    @property
    def _shares(self) -> tuple[float, float]:
        return self.lower or 0.0, 1.0 if self.upper is None else self.upper

    @property
    def ends(self) -> tuple[str, str]:
        return "lower", "upper"

    @property
    def sides(self) -> tuple[Side, ...]:
        return given_sides(self.lower, self.upper)

    @property
    def statistics(self) -> Mapping[str, Statistic]:
        lower, upper = (Quantile(share, self.interpolation) for share in self._shares)
        return {"lower": lower, "upper": upper}

    def band(self, get: Lookup, dtype: pl.DataType) -> Band:
        lower, upper = get("lower"), get("upper")
        size = pl.max_horizontal(lower.abs(), upper.abs())
        flat = upper - lower <= FENCE_EPSILONS * epsilon(dtype) * size
        return Band(lower, upper, upper - lower, lower.abs(), upper.abs(), flat)
