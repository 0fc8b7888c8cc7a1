"""Boxplot fences, plain and adjusted for skew."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from polars_outliers.base.statistics import Interpolation, Medcouple, Quantile, Statistic
from polars_outliers.rules.base import Log
from polars_outliers.rules.fences import Lookup
from polars_outliers.rules.level import SpreadRule, Tail, check_interpolation


@dataclass(frozen=True)
class IQR(SpreadRule):
    """Tukey's fences: Q1 - k IQR and Q3 + k IQR.

    Parameters
    ----------
    k
        How far out the fences lie. 3 finds extreme values only.
    tail
        `"both"`, or the one tail to check: `"lower"` or `"upper"`.
    interpolation
        As in Polars' `quantile`. The default matches NumPy, pandas and R.
    min_rows
        Groups with fewer usable rows are not judged.
    min_spread
        A floor under the IQR. Without it a group whose IQR is 0 gets coarse fences or none; with
        0, every value that differs from its quartiles is an outlier.
    log
        Learn from the logarithms of the positive values: True, or the columns to do so for.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": [10, 11, 12, 13, 50]})
    >>> po.fences(frame, rule=po.IQR(k=3)).select("lower", "upper").row(0)
    (5.0, 19.0)
    """

    k: float = 1.5
    tail: Tail = "both"
    interpolation: Interpolation = "linear"
    min_rows: int | None = 4
    min_spread: float | None = None
    log: Log = False

    positions = ("q1", "q3")

    def __post_init__(self) -> None:
        self._check_options()
        self._set_min_rows(4)
        check_interpolation(self.interpolation)

    @property
    def statistics(self) -> Mapping[str, Statistic]:
        return {"q1": Quantile(0.25, self.interpolation), "q3": Quantile(0.75, self.interpolation)}

    @property
    def ends(self) -> tuple[str, str] | None:
        return ("q1", "q3") if self.min_spread is None else None

    def anchors(self, get: Lookup) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
        return get("q1"), get("q3"), get("q3") - get("q1")


@dataclass(frozen=True)
class AdjustedIQR(IQR):
    """The skew-adjusted boxplot of Hubert and Vandervieren (2008), with the options of `IQR`.

    The medcouple, a robust skewness from -1 to 1, moves the long tail's fence out and the short
    tail's fence in.

    Examples
    --------
    >>> skewed = pl.DataFrame({"x": [1, 2, 2, 3, 4, 6, 9, 14, 40]})
    >>> po.outliers(skewed).height, po.outliers(skewed, rule=po.AdjustedIQR()).height
    (1, 0)
    """

    @property
    def statistics(self) -> Mapping[str, Statistic]:
        return {**super().statistics, "medcouple": Medcouple()}

    def reach(self, get: Lookup) -> tuple[pl.Expr, pl.Expr]:
        skew = get("medcouple")
        down = pl.when(skew >= 0).then(-4 * skew).otherwise(-3 * skew)
        up = pl.when(skew >= 0).then(3 * skew).otherwise(4 * skew)
        return self.k * down.exp(), self.k * up.exp()
