"""Rules whose fences are the same for all rows of a group."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import reduce
from operator import and_
from typing import ClassVar, NamedTuple

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.statistics import LevelJob, Quantile, Statistic, Strays, coarse_reach
from polars_outliers.base.tolerance import FENCE_EPSILONS, LARGEST, epsilon
from polars_outliers.rules.base import SIDES, Fences, Fields, Lookup, Request, Rule, code, is_judged
from polars_outliers.rules.subject import Subject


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

    is_constant = True
    noise = "spread"
    # The statistics that are points on the column's own scale, so dates for a date column.
    positions: ClassVar[tuple[str, ...]] = ()
    # The statistic that is the centre. A median is measured for that purpose if the rule has none.
    centre: ClassVar[str] = "median"

    @property
    @abstractmethod
    def fewest_rows(self) -> int:
        """The size below which a group is too small to judge."""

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

    def inputs(self, subject: Subject) -> dict[str, pl.Expr]:
        return {}

    def requests(self, subject: Subject) -> list[Request]:
        wanted = dict(self.statistics)
        if subject.centred and self.learns:
            wanted.setdefault(self.centre, Quantile(0.5))
        if self.ends:
            common, edge = (wanted[name] for name in self.ends)
            assert isinstance(common, Quantile)
            assert isinstance(edge, Quantile)
            tolerance = FENCE_EPSILONS * epsilon(subject.dtype)
            wanted["strays"] = Strays(common, edge, tolerance, subject.is_logged)
        job = LevelJob(subject.column, wanted, subject.is_logged)
        return [Request(job, {name: name for name in ("n", *wanted)})]

    def settle(self, get: Lookup, subject: Subject) -> list[dict[str, pl.Expr]]:
        own = self.band(get, subject.dtype)
        band, without_spread = own._asdict(), code(status.ZERO_SPREAD)
        del band["flat"]
        if self.ends:
            has_strays = pl.when(get("strays").is_not_null())
            without_spread = has_strays.then(code(status.COARSE)).otherwise(without_spread)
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
            common, reach = get("common"), coarse_reach(get("strays"), subject.is_logged)
            size = common.abs() + reach
            coarse = Band(common - reach, common + reach, get("strays"), size, size, own.flat)
            is_coarse = pl.when(get("status") == status.COARSE)
            pairs = zip(Band._fields[:-1], coarse, strict=False)
            steps.append({name: is_coarse.then(each).otherwise(get(name)) for name, each in pairs})
        return [*steps, self._held(get, subject)]

    def _held(self, get: Lookup, subject: Subject) -> dict[str, pl.Expr]:
        """Keep the checked fences of the judged groups. One that has overflowed judges nothing."""
        largest = math.log(LARGEST) if subject.is_logged else LARGEST
        holds = reduce(and_, (get(side).abs() <= largest for side in self.sides))
        kept, none = pl.when(is_judged(get), holds), pl.lit(None, pl.Float64)
        fences = {str(side): kept.then(get(side)) if side in self.sides else none for side in SIDES}
        stands = pl.when(holds | ~is_judged(get)).then(get("status"))
        return fences | {"status": stands.otherwise(code(status.SINGULAR))}

    def fences(self, get: Lookup, subject: Subject) -> Fences:
        error = FENCE_EPSILONS * max(epsilon(subject.dtype), epsilon(subject.own(subject.column)))
        has_centre = self.learns and (subject.centred or self.centre in self.statistics)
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

    def numbers(self, get: Lookup, subject: Subject, place: Callable[[pl.Expr], pl.Expr]) -> Fields:
        return {n: place(get(n)) if n in self.positions else get(n) for n in self.statistics}


def _is_coarse(get: Lookup) -> pl.Expr:
    """Tell whether a group's fences are coarse, be they its own or a fallback's."""
    return (get("status") != status.OK) & is_judged(get) & (get("spread") == get("strays"))
