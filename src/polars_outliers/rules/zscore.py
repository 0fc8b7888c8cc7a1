"""Fences from the mean and the standard deviation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from polars_outliers.base.statistics import Deviation, Mean, Statistic
from polars_outliers.rules.base import Log
from polars_outliers.rules.fences import Lookup
from polars_outliers.rules.level import SpreadRule, Tail


@dataclass(frozen=True)
class ZScore(SpreadRule):
    """The mean plus and minus `k` sample standard deviations, with the options of `IQR`.

    `min_rows` defaults to the fewest rows among which any value can lie that far out.

    Examples
    --------
    >>> po.ZScore().min_rows
    11
    """

    k: float = 3.0
    tail: Tail = "both"
    min_rows: int | None = None
    min_spread: float | None = None
    log: Log = False

    positions = ("mean",)
    centre = "mean"

    def __post_init__(self) -> None:
        self._check_options()
        # No value of n lies more than (n - 1) / sqrt(n) deviations out: solve that for sqrt(n).
        root = (self.k + math.hypot(self.k, 2)) / 2
        self._set_min_rows(max(3, int(min(root, 2**31) ** 2) + 1))

    @property
    def fewest_rows(self) -> int:
        return max(super().fewest_rows, 2)

    @property
    def statistics(self) -> Mapping[str, Statistic]:
        return {"mean": Mean(), "std": Deviation()}

    def anchors(self, get: Lookup) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
        return get("mean"), get("mean"), get("std")
