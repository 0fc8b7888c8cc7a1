"""Each row's fences, as expressions over its group's parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add, and_, or_

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.tolerance import FENCE_EPSILONS, LARGEST
from polars_outliers.rules.base import SIDES, Lookup, Rule, Side

OUTWARD: dict[Side, int] = {"lower": -1, "upper": 1}


@dataclass(frozen=True)
class RuleFences:
    """One rule's fences. `to_rows` carries a named term from the groups to their rows.

    Terms are carried only when they are asked for, since that is most of a plan's cost.
    """

    rule: Rule
    get: Lookup
    to_rows: Callable[[str, pl.Expr], pl.Expr]
    epsilon: float

    def fence(self, side: Side) -> pl.Expr:
        """The fence, or null."""
        return self.to_rows(side, self.get(side))

    def limit(self, side: Side) -> pl.Expr:
        """The fence widened by its rounding error. With none, only infinity lies beyond."""
        slack = OUTWARD[side] * FENCE_EPSILONS * self.epsilon * self.get(f"{side}_size")
        return self.to_rows(f"{side}_limit", _bounded(self.get(side) + slack, side))

    def unit(self) -> pl.Expr:
        """The unit of scores."""
        return self.to_rows("unit", _or_one(self.get("spread")))

    def status(self) -> pl.Expr:
        return self.to_rows("status", self.get("status"))

    def judged(self) -> pl.Expr:
        return self.status() <= status.FALLBACK


@dataclass(frozen=True)
class LineFences(RuleFences):
    """A line's fences. Here an epsilon is the imprecision that a column adds to the fit's own."""

    predictors: Sequence[pl.Expr]
    predictor_epsilons: Sequence[float]

    def fence(self, side: Side) -> pl.Expr:
        fence = self._fitted() + OUTWARD[side] * self._term("margin")
        return pl.when(fence.is_finite()).then(fence)

    def limit(self, side: Side) -> pl.Expr:
        terms = [self._term("margin"), self._term("slack")]
        terms += [self._term(f"drift{j}") * x.abs() for j, x in enumerate(self._offsets())]
        if self.epsilon:
            terms.append(self.epsilon * (self._fitted().abs() + self._term("margin")))
        for j, epsilon in enumerate(self.predictor_epsilons):
            if epsilon:
                terms.append(epsilon * (self._term(f"coef{j}") * self.predictors[j]).abs())
        limit = self._fitted() + OUTWARD[side] * reduce(add, terms)
        return _bounded(pl.when(limit.is_finite()).then(limit), side)

    def unit(self) -> pl.Expr:
        return self.to_rows("unit", _or_one(self.get("scale")))

    def judged(self) -> pl.Expr:
        return self.fence("upper").is_not_null()

    def _term(self, name: str) -> pl.Expr:
        return self.to_rows(name, self.get(name))

    def _offsets(self) -> list[pl.Expr]:
        return [x - self._term(f"centre{j}") for j, x in enumerate(self.predictors)]

    def _fitted(self) -> pl.Expr:
        slopes = (self._term(f"coef{j}") * x for j, x in enumerate(self._offsets()))
        return self._term("level") + reduce(add, slopes)


def _bounded(limit: pl.Expr, side: Side) -> pl.Expr:
    return limit.clip(-LARGEST, LARGEST).fill_null(OUTWARD[side] * LARGEST)


def _or_one(spread: pl.Expr) -> pl.Expr:
    return pl.when(spread > 0, spread.is_finite()).then(spread).otherwise(1.0)


@dataclass(frozen=True)
class ColumnFences:
    """A column's values against the tightest fences of its rules.

    `value` and the fences count in steps of the type that was learned from; one step of the
    column's own `dtype` is `step` of those.
    """

    value: pl.Expr
    dtype: pl.DataType
    rules: Sequence[RuleFences]
    step: float = 1.0

    @property
    def sides(self) -> list[Side]:
        return [side for side in SIDES if self._checking(side)]

    def fence(self, side: Side) -> pl.Expr:
        return _tightest([rule.fence(side) for rule in self._checking(side)], side)

    def limit(self, side: Side) -> pl.Expr:
        return _tightest([rule.limit(side) for rule in self._checking(side)], side)

    def flag(self) -> pl.Expr:
        """True for an outlier, and never null."""
        return self._present(reduce(or_, map(self._past, self.sides)))

    def beyond(self, side: Side) -> pl.Expr:
        """True for an outlier on this side. Where rules' fences cross, below comes first."""
        if side not in self.sides:
            return self.value.is_null() & False
        tests = [self._past(side)]
        if side == "upper" and "lower" in self.sides and len(self.rules) > 1:
            tests.append(~self._past("lower"))
        return self._present(reduce(and_, tests))

    def missing(self) -> pl.Expr:
        return self.value.is_nan().fill_null(True)

    def judged(self) -> pl.Expr:
        return reduce(or_, (rule.judged() for rule in self.rules))

    def status(self) -> pl.Expr:
        return pl.min_horizontal(rule.status() for rule in self.rules)

    def score(self) -> pl.Expr:
        """An outlier's signed distance beyond its fence, in the unit of the rule that set it."""
        # Polars divides by a constant this way, so doing it always gives the same bits everywhere.
        scores = [
            pl.when(self.beyond(side), rule.fence(side) == self.fence(side)).then(
                (self.value - rule.fence(side)) * (1 / rule.unit())
            )
            for side in self.sides
            for rule in self._checking(side)
        ]
        # Only infinity is an outlier where there is no fence.
        return pl.coalesce(*scores, self.value)

    def _checking(self, side: Side) -> list[RuleFences]:
        return [rule for rule in self.rules if side in rule.rule.sides]

    def _past(self, side: Side) -> pl.Expr:
        limit = self.limit(side)
        return self.value < limit if side == "lower" else self.value > limit

    def _present(self, test: pl.Expr) -> pl.Expr:
        # Polars puts NaN above every number.
        if self.dtype.is_float():
            test = test & self.value.is_not_nan()
        return test.fill_null(False)


def _tightest(fences: list[pl.Expr], side: Side) -> pl.Expr:
    if len(fences) <= 1:
        return fences[0] if fences else pl.lit(None, pl.Float64)
    return pl.max_horizontal(fences) if side == "lower" else pl.min_horizontal(fences)
