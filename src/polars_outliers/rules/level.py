"""Rules whose fences are the same for all rows of a group."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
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
        band = self.band(get, subject.dtype)._asdict()
        flat, without_spread = band.pop("flat"), code(status.ZERO_SPREAD)
        if self.ends:
            has_strays = pl.when(get("strays").is_not_null())
            without_spread = has_strays.then(code(status.COARSE)).otherwise(without_spread)
        band["status"] = (
            pl.when(get("n") < self.fewest_rows)
            .then(code(status.TOO_SMALL))
            .when(~band["spread"].is_finite().fill_null(False) if self.learns else False)
            .then(code(status.SINGULAR))
            .when(flat)
            .then(without_spread)
            .otherwise(code(status.OK))
        )
        is_ok = pl.when(get("status") == status.OK)
        final: dict[str, pl.Expr] = {side: is_ok.then(get(side)).otherwise(None) for side in SIDES}
        if self.ends:
            common, reach = get("common"), coarse_reach(get("strays"), subject.is_logged)
            size = common.abs() + reach
            coarse = Band(common - reach, common + reach, get("strays"), size, size, flat)._asdict()
            is_coarse = pl.when(get("status") == status.COARSE)
            for name in Band._fields[:-1]:
                final[name] = is_coarse.then(coarse[name]).otherwise(final.get(name, get(name)))
            band["common"] = get(self.ends[0])
        unchecked = {
            str(side): pl.lit(None, pl.Float64) for side in SIDES if side not in self.sides
        }
        return [band, final | unchecked, *self._withdraw_overflowed(get, subject)]

    def _withdraw_overflowed(self, get: Lookup, subject: Subject) -> list[dict[str, pl.Expr]]:
        """Leave a group unjudged if a fence lies beyond the largest float."""
        if not self.learns:
            return []
        largest = math.log(LARGEST) if subject.is_logged else LARGEST
        holds = pl.all_horizontal(get(side).abs() <= largest for side in self.sides)
        lost = pl.when(is_judged(get), ~holds.fill_null(False))
        fences = {str(side): pl.when(holds).then(get(side)) for side in self.sides}
        return [fences | {"status": lost.then(code(status.SINGULAR)).otherwise(get("status"))}]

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
