"""The shape that most rules share: fences `k` spreads out from two anchors."""

from abc import abstractmethod
from typing import Literal, get_args

import polars as pl

from polars_outliers.base import arguments
from polars_outliers.base.statistics import Interpolation
from polars_outliers.base.tolerance import FENCE_EPSILONS, epsilon
from polars_outliers.rules.base import SIDES, LearnedRule, Lookup, Side
from polars_outliers.rules.level import Band, LevelRule

Tail = Literal["both", "lower", "upper"]


def check_interpolation(interpolation: Interpolation) -> None:
    """Refuse a method that Polars' `quantile` doesn't have."""
    arguments.one_of("interpolation", interpolation, get_args(Interpolation))


class SpreadRule(LearnedRule, LevelRule):
    """A rule with the options `k`, `tail`, `min_rows`, `min_spread` and `log`."""

    k: float
    tail: Tail
    min_spread: float | None

    @abstractmethod
    def anchors(self, get: Lookup) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
        """Return the lower anchor, the upper anchor and the spread."""

    def reach(self, get: Lookup) -> tuple[pl.Expr | float, pl.Expr | float]:
        """Return how many spreads the lower and the upper fence lie from their anchors."""
        return self.k, self.k

    @property
    def fewest_rows(self) -> int:
        return self.min_rows or 0

    @property
    def sides(self) -> tuple[Side, ...]:
        return SIDES if self.tail == "both" else (self.tail,)

    def band(self, get: Lookup, dtype: pl.DataType) -> Band:
        low, high, spread = self.anchors(get)
        down, up = self.reach(get)
        size = pl.max_horizontal(low.abs(), high.abs())
        flat = spread <= FENCE_EPSILONS * epsilon(dtype) * size
        if self.min_spread is not None:
            spread = pl.when(flat).then(0.0).otherwise(spread).clip(self.min_spread)
            flat = pl.lit(False)
        # A spread is a difference of values as large as the anchors, and inherits their error.
        size = pl.max_horizontal(size, spread / 2)
        return Band(
            lower=low - down * spread,
            upper=high + up * spread,
            spread=spread,
            lower_size=(1 + 2 * down) * size,
            upper_size=(1 + 2 * up) * size,
            flat=flat,
        )

    def _check_options(self) -> None:
        self._set(k=arguments.positive("k", self.k))
        self._set_log()
        arguments.one_of("tail", self.tail, get_args(Tail))
        if self.min_spread is not None:
            self._set(min_spread=arguments.number("min_spread", self.min_spread, 0))
