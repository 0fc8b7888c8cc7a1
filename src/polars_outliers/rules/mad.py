"""Fences from the median and the median absolute deviation."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from polars_outliers.base.statistics import Interpolation, Quantile, Statistic
from polars_outliers.rules.base import Log
from polars_outliers.rules.fences import Lookup
from polars_outliers.rules.level import SpreadRule, Tail, check_interpolation

# Makes the MAD of normal data estimate its standard deviation.
NORMAL_CONSISTENCY = 1.4826


@dataclass(frozen=True)
class MAD(SpreadRule):
    """The median plus and minus `k` times 1.4826 MAD, with the options of `IQR`.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": [10, 11, 12, 13, 50]})
    >>> po.fences(frame, rule=po.MAD()).select("median", "mad").row(0)
    (12.0, 1.0)
    """

    k: float = 3.0
    tail: Tail = "both"
    interpolation: Interpolation = "linear"
    min_rows: int | None = 4
    min_spread: float | None = None
    log: Log = False

    positions = ("median",)

    def __post_init__(self) -> None:
        self._check_options()
        self._set_min_rows(4)
        check_interpolation(self.interpolation)

    @property
    def statistics(self) -> Mapping[str, Statistic]:
        median = Quantile(0.5, self.interpolation)
        return {"median": median, "mad": Quantile(0.5, self.interpolation, around=median)}

    @property
    def ends(self) -> tuple[str, str] | None:
        return ("median", "mad") if self.min_spread is None else None

    def anchors(self, get: Lookup) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
        return get("median"), get("median"), NORMAL_CONSISTENCY * get("mad")
