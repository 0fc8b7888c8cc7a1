"""Rules whose fences are the same for all rows of a group, such as `k` spreads from two anchors."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import reduce
from operator import and_
from typing import ClassVar, Literal, NamedTuple, get_args

import polars as pl

from polars_outliers.base import arguments, status
from polars_outliers.base.statistics import (
    Interpolation,
    LevelRequest,
    OffMode,
    Quantile,
    Statistic,
    coarse_reach,
)
from polars_outliers.base.tolerance import FENCE_EPSILONS, LARGEST, epsilon
from polars_outliers.rules.base import BoundRule, LearnedRule, Rule, Scope
from polars_outliers.rules.fences import (
    SIDES,
    Fences,
    Fields,
    Lookup,
    Requests,
    Side,
    code,
    is_judged,
)

Tail = Literal["both", "lower", "upper"]


class Band(NamedTuple):
    """A group's fences, as expressions over its statistics."""

    lower: pl.Expr
    upper: pl.Expr
    spread: pl.Expr  # The unit of scores.
    lower_size: pl.Expr  # How large the fence's terms are, which sets its rounding error.
    upper_size: pl.Expr
    flat: pl.Expr  # True where the group has no spread to judge by.


class LevelRule(Rule):
    """A rule that names its `statistics`, and turns them into a `band`."""

    scope = Scope.GROUP
    spread_parameter = "spread"
    # The statistics that are points on the column's own scale, so dates for a date column.
    positions: ClassVar[tuple[str, ...]] = ()
    # The statistic that is the centre. A median is measured for that purpose if the rule has none.
    centre: ClassVar[str] = "median"

    tail: Tail = "both"
    min_rows: int | None = None

    @property
    def fewest_rows(self) -> int:
        """The size below which a group is too small to judge."""
        return self.min_rows or 0

    @property
    def sides(self) -> tuple[Side, ...]:
        return SIDES if self.tail == "both" else (self.tail,)

    @property
    @abstractmethod
    def statistics(self) -> Mapping[str, Statistic]:
        """What to measure in each group, under the names that `fences` shows."""

    @property
    def ends(self) -> tuple[str, str] | None:
        """The two statistics that show a lack of spread, if coarse fences may stand in then."""
        return None

    @abstractmethod
    def band(self, get: Lookup, dtype: pl.DataType) -> Band:
        """Turn the statistics of a column of this type into fences."""

    def inputs(self, bound: BoundRule) -> dict[str, pl.Expr]:
        return {}

    def requests(self, bound: BoundRule) -> Requests:
        wanted = dict(self.statistics)
        if bound.centred and self.learns:
            wanted.setdefault(self.centre, Quantile(0.5))
        if self.ends:
            common, edge = (wanted[name] for name in self.ends)
            assert isinstance(common, Quantile)
            assert isinstance(edge, Quantile)
            tolerance = FENCE_EPSILONS * epsilon(bound.dtype)
            wanted["strays"] = OffMode(common, edge, tolerance, bound.is_logged)
        request = LevelRequest(bound.column, wanted, bound.is_logged)
        return [(request, {name: name for name in ("n", *wanted)})]

    def derive(self, get: Lookup, bound: BoundRule) -> list[dict[str, pl.Expr]]:
        own = self.band(get, bound.dtype)
        band, without_spread = own._asdict(), code(status.ZERO_SPREAD)
        del band["flat"]
        if self.ends:
            has_off_mode = pl.when(get("strays").is_not_null())
            without_spread = has_off_mode.then(code(status.COARSE)).otherwise(without_spread)
        band["status"] = (
            pl.when(get("n") < self.fewest_rows)
            .then(code(status.TOO_SMALL))
            .when(~own.spread.is_finite().fill_null(False) if self.learns else False)
            .then(code(status.SINGULAR))
            .when(own.flat)
            .then(without_spread)
            .otherwise(code(status.OK))
        )
        steps = [band]
        if self.ends:
            band["common"] = get(self.ends[0])
            common, reach = get("common"), coarse_reach(get("strays"), bound.is_logged)
            size = common.abs() + reach
            coarse = Band(common - reach, common + reach, get("strays"), size, size, own.flat)
            is_coarse = pl.when(get("status") == status.COARSE)
            pairs = zip(Band._fields[:-1], coarse, strict=False)
            steps.append({name: is_coarse.then(each).otherwise(get(name)) for name, each in pairs})
        return [*steps, self._held(get, bound)]

    def _held(self, get: Lookup, bound: BoundRule) -> dict[str, pl.Expr]:
        """Keep the checked fences of the judged groups. One that has overflowed judges nothing."""
        largest = math.log(LARGEST) if bound.is_logged else LARGEST
        holds = reduce(and_, (get(side).abs() <= largest for side in self.sides))
        kept, none = pl.when(is_judged(get), holds), pl.lit(None, pl.Float64)
        fences = {str(side): kept.then(get(side)) if side in self.sides else none for side in SIDES}
        stands = pl.when(holds | ~is_judged(get)).then(get("status"))
        return fences | {"status": stands.otherwise(code(status.SINGULAR))}

    def fences(self, get: Lookup, bound: BoundRule) -> Fences:
        error = FENCE_EPSILONS * max(epsilon(bound.dtype), epsilon(bound.own(bound.column)))
        has_centre = self.learns and (bound.centred or self.centre in self.statistics)
        return Fences(
            lower=get("lower"),
            upper=get("upper"),
            lower_slack=error * get("lower_size"),
            upper_slack=error * get("upper_size"),
            unit=get("spread"),
            judged=is_judged(get),
            centre=pl.when(is_judged(get)).then(get(self.centre)) if has_centre else None,
            common=pl.when(_is_coarse(get)).then(get("common")) if self.ends else None,
        )

    def numbers(self, get: Lookup, bound: BoundRule, place: Callable[[pl.Expr], pl.Expr]) -> Fields:
        return {n: place(get(n)) if n in self.positions else get(n) for n in self.statistics}


def _is_coarse(get: Lookup) -> pl.Expr:
    """Tell whether a group's fences are coarse, be they its own or a fallback's."""
    return (get("status") != status.OK) & is_judged(get) & (get("spread") == get("strays"))


def check_interpolation(interpolation: Interpolation) -> None:
    """Refuse a method that Polars' `quantile` doesn't have."""
    arguments.one_of("interpolation", interpolation, get_args(Interpolation))


class SpreadRule(LearnedRule, LevelRule):
    """A rule with the options `k`, `tail`, `min_rows`, `min_spread` and `log`."""

    k: float
    min_spread: float | None

    @abstractmethod
    def anchors(self, get: Lookup) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
        """Return the lower anchor, the upper anchor and the spread."""

    def reach(self, get: Lookup) -> tuple[pl.Expr | float, pl.Expr | float]:
        """Return how many spreads the lower and the upper fence lie from their anchors."""
        return self.k, self.k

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
