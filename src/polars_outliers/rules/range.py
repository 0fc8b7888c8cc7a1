"""Fixed fences."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, time, timedelta

import polars as pl

from polars_outliers.base import arguments
from polars_outliers.base.columns import family, tick
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.statistics import Statistic
from polars_outliers.rules.base import BoundRule
from polars_outliers.rules.fences import Lookup, Side, given_sides
from polars_outliers.rules.level import Band, LevelRule

Limit = float | date | time | timedelta


@dataclass(frozen=True)
class Range(LevelRule):
    """Fixed limits, which hold for every group, seen or not. None leaves that tail unchecked.

    A temporal column takes dates, datetimes, times or timedeltas as limits.

    Examples
    --------
    >>> frame = pl.DataFrame({"age": [34, -1, 51, 999]})
    >>> po.clean(frame, "age", rule=po.Range(0, 120), action="null")["age"].to_list()
    [34, None, 51, None]
    """

    lower: Limit | None = None
    upper: Limit | None = None

    learns = False

    def __post_init__(self) -> None:
        for side, endless in (("lower", -math.inf), ("upper", math.inf)):
            limit = getattr(self, side)
            if not isinstance(limit, date | time | timedelta | None):
                self._set(**{side: None if limit == endless else arguments.number(side, limit)})
        if not self.sides:
            raise OutlierError("Range needs lower, upper or both")
        if self.lower is not None and self.upper is not None:
            dtype = pl.Series([self.lower]).dtype
            if _position(self.lower, dtype) > _position(self.upper, dtype):
                raise OutlierError(f"lower ({self.lower}) must not be above upper ({self.upper})")

    @property
    def sides(self) -> tuple[Side, ...]:
        return given_sides(self.lower, self.upper)

    @property
    def statistics(self) -> Mapping[str, Statistic]:
        return {}

    def validate(self, bound: BoundRule) -> None:
        try:
            self.band(pl.col, bound.dtype)
        except OutlierError as error:
            raise OutlierError(f"column {bound.column!r}: {error}") from None

    def band(self, get: Lookup, dtype: pl.DataType) -> Band:
        lower, upper = (
            pl.lit(None if limit is None else _position(limit, dtype), pl.Float64)
            for limit in (self.lower, self.upper)
        )
        return Band(lower, upper, upper - lower, lower.abs(), upper.abs(), pl.lit(False))


def _position(limit: Limit, dtype: pl.DataType) -> float:
    """Place a limit on the scale of a column's type."""
    series = pl.Series([limit])
    if dtype != pl.Null and family(series.dtype) != family(dtype):
        raise OutlierError(f"the Range limit {limit!r} can't be compared with {dtype} values")
    return float(series.to_physical().item() * tick(series.dtype) / tick(dtype))
