"""Where the bulk of a group lay when it was fitted, for later batches to be compared with.

Every learned rule keeps three quantiles for that, its marks: of the values or, where its fences
vary from row to row, of the residuals. Unlike a mean and a deviation, they bear skew and outliers.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.statistics import LevelRequest, Quantile
from polars_outliers.base.tolerance import FENCE_EPSILONS, epsilon
from polars_outliers.rules.base import QUARTILES, BoundRule, Rule, Scope
from polars_outliers.rules.fences import Fences, Fields, Lookup, Requests, code

MARKS = ("low", "centre", "high")
# Half of a smooth series equals its moving median, so the quartiles of its residuals are both 0.
_OCTILES = (Quantile(0.125), Quantile(0.5), Quantile(0.875))
# Residuals that spread less than this share of the rule's noise are rounding, or a pile of zeros.
_FLAT = 0.25
# A fit leaves its own rows smaller residuals than new ones, so it takes this many to count as one.
_RESIDUALS_PER_VALUE = 4
# A value within this share of the spread from a mark counts as on it.
_NEAR = 0.01
# Where the outer marks coincide, as in rain, the values that depart from the centre show the
# scale. These parameters hold their count and their median distance.
DEPARTURES = ("departure_n", "departure")


def residual_name(field: str) -> str:
    """Name the parameter that holds the residuals' `n`, `MARKS`, or values that were `unusable`."""
    return f"residual_{field}"


@dataclass(frozen=True)
class Baseline:
    """The `MARKS` of a column, by the `bound` that has this `index` in its list."""

    bound: BoundRule
    index: int

    @classmethod
    def of(cls, bound_rules: Sequence[BoundRule]) -> "Baseline":
        """Take the first rule that learns, if any does."""
        index = next((i for i, bound in enumerate(bound_rules) if bound.rule.learns), 0)
        return cls(bound_rules[index], index)

    @property
    def of_residuals(self) -> bool:
        return self.bound.rule.scope is not Scope.GROUP

    @property
    def has_centre(self) -> bool:
        """If not, as in format 1, the midpoint of the other two marks stands in."""
        return self.of_residuals or not {"median", "mean"}.isdisjoint(self.bound.statistics)

    @cached_property
    def quantiles(self) -> dict[str, Quantile]:
        """Which quantile each mark is."""
        if self.bound.rule.scope is Scope.WINDOW:
            return dict(zip(MARKS, _OCTILES, strict=True))
        found = (self._measured.get(name) or QUARTILES[name] for name in self._names)
        return dict(zip(MARKS, found, strict=True))

    def numbers(self, get: Lookup, stored: Collection[str]) -> dict[str, pl.Expr]:
        """Give a group's marks, and what else a comparison needs, from its `stored` parameters.

        A shift counts in `unit`s. No distance between the outer marks counts as less than `floor`.
        The marks are as certain as those of `fitted` values, and a value this `near` is on one.
        In a group without spread, a value departs from the centre by more than `least_departure`.
        The fit had so many `usable` and `unusable` values.
        """
        rule = self.bound.rule

        def known(name: str | None) -> pl.Expr:
            return get(name) if name and name in stored else pl.lit(None, pl.Float64)

        noise, count = known(rule.noise), known(residual_name("n"))
        if self.of_residuals:
            noise = pl.when(count.ne_missing(0)).then(noise)
            marks = [known(residual_name(mark)) for mark in MARKS]
            low, centre, high = self._completed(marks, pl.lit(0.0), noise)
        else:
            marks, middle = (
                list(map(known, self._names)),
                pl.coalesce(known("mean"), known("median")),
            )
            low, centre, high = self._completed(marks, middle, noise)
        size = pl.max_horizontal(low.abs(), high.abs())
        rounding = FENCE_EPSILONS * epsilon(self.bound.dtype) * size
        unit, fitted, is_flat = noise, get("n"), high - low <= rounding
        if self.of_residuals:
            deviation = (high - low) / (2 * _deviate(self.quantiles["high"]))
            is_flat = deviation < _FLAT * noise
            unit = pl.when(is_flat).then(noise).otherwise(deviation)
            fitted = count.fill_null(fitted).cast(pl.Int64) // _RESIDUALS_PER_VALUE
        given_floor = getattr(rule, "min_spread", None) or 0.0
        floor = pl.max_horizontal(pl.when(is_flat).then(noise), given_floor)
        near = rounding + _NEAR * (high - low).clip(floor)
        unusable = known(residual_name("unusable")), known("zeros") + known("negatives"), 0
        return {
            "low": low,
            "centre": centre if self.has_centre else (low + high) / 2,
            "high": high,
            "unit": unit,
            "floor": floor,
            "given_floor": pl.lit(given_floor),
            "fitted": fitted,
            "near": near,
            "least_departure": pl.when(is_flat).then(near if self.of_residuals else rounding),
            **{name: known(name).cast(pl.Float64) for name in DEPARTURES},
            "usable": get("n"),
            "unusable": pl.coalesce(unusable).cast(pl.Int64),
        }

    def _completed(self, marks: list[pl.Expr], middle: pl.Expr, noise: pl.Expr) -> list[pl.Expr]:
        """Place the marks that weren't measured: as for normal values, where there is a middle."""
        low, centre, high = marks
        if not self.has_centre:
            # A tail that `Percentile` doesn't check has no fence, but its spread ends there.
            return [pl.coalesce(low, high - noise), centre, pl.coalesce(high, low + noise)]
        guesses = (middle + _deviate(each) * noise for each in self.quantiles.values())
        return list(map(pl.coalesce, marks, guesses))

    @cached_property
    def _measured(self) -> dict[str, Quantile]:
        requests = (
            request for request, _ in self.bound.requests if isinstance(request, LevelRequest)
        )
        named = (item for request in requests for item in request.statistics.items())
        return {name: each for name, each in named if isinstance(each, Quantile)}

    @property
    def _names(self) -> tuple[str, ...]:
        """The parameters that hold the marks. In format 1, `Percentile` has only its fences."""
        only_fences = "lower" in self._measured and "q1" not in self._measured
        return ("lower", "median", "upper") if only_fences else tuple(QUARTILES)


def _deviate(quantile: Quantile) -> float:
    return NormalDist().inv_cdf(quantile.share)


@dataclass(frozen=True)
class Marking(Rule):
    """Has a batch's marks measured in whichever way a fit would be. It judges nothing."""

    scope = Scope.ROW
    marks: tuple[tuple[str, Quantile], ...]

    learns = False

    def requests(self, bound: BoundRule) -> Requests:
        request = LevelRequest(bound.column, dict(self.marks))
        return [(request, {name: name for name in request.fields})]

    def derive(self, get: Lookup, bound: BoundRule) -> list[dict[str, pl.Expr]]:
        return [{"status": code(status.OK)}]

    def fences(self, get: Lookup, bound: BoundRule) -> Fences:
        raise NotImplementedError

    def numbers(self, get: Lookup, bound: BoundRule, place: Callable[[pl.Expr], pl.Expr]) -> Fields:
        raise NotImplementedError
