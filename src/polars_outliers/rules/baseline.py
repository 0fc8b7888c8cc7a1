"""Where the bulk of a group lay when it was fitted, for later batches to be compared with.

Every learned rule keeps three quantiles for that: of the values, or, where its fences vary from row
to row, of the residuals. Unlike a mean or a deviation, they bear up to skew and to outliers.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.statistics import LevelJob, Quantile
from polars_outliers.base.tolerance import FENCE_EPSILONS, epsilon
from polars_outliers.rules.base import Fences, Fields, Lookup, Request, Rule, code
from polars_outliers.rules.check import QUARTILES, Check
from polars_outliers.rules.subject import Subject

MARKS = ("low", "centre", "high")
# Half of a smooth series equals its moving median, so the quartiles of its residuals are both 0.
_OCTILES = (Quantile(0.125), Quantile(0.5), Quantile(0.875))
# Residuals that spread less than this share of the rule's noise are rounding, or a pile of zeros.
_FLAT = 0.25
# A fit leaves its own rows smaller residuals than new ones, so it takes this many to count as one.
_RESIDUALS_PER_VALUE = 4


def residual_name(mark: str) -> str:
    """Name the parameter that holds one of the `MARKS` of the residuals."""
    return f"residual_{mark}"


@dataclass(frozen=True)
class Baseline:
    """The `MARKS` of a column, by the `check` that has this `index` in its list."""

    check: Check
    index: int

    @classmethod
    def of(cls, checks: Sequence[Check]) -> "Baseline":
        """Take the first rule that learns, if any does."""
        index = next((i for i, check in enumerate(checks) if check.rule.learns), 0)
        return cls(checks[index], index)

    @property
    def of_residuals(self) -> bool:
        return not self.check.rule.is_constant

    @cached_property
    def quantiles(self) -> dict[str, Quantile]:
        """What each mark is."""
        if self.check.rule.needs_neighbours:
            return dict(zip(MARKS, _OCTILES, strict=True))
        found = (self._measured.get(name) or QUARTILES[name] for name in self._names)
        return dict(zip(MARKS, found, strict=True))

    @property
    def has_centre(self) -> bool:
        """If not, as in format 1, the midpoint of the other two marks stands in."""
        return self.of_residuals or not {"median", "mean"}.isdisjoint(self.check.statistics)

    def numbers(self, get: Lookup, stored: Collection[str]) -> dict[str, pl.Expr]:
        """Give a group's marks, and what else a comparison needs, from its `stored` parameters.

        A shift counts in `unit`s. No distance between the outer marks counts as less than `floor`.
        The marks are as certain as those of `fitted` values, and may be off by `rounding`.
        """
        rule, subject = self.check.rule, self.check.subject
        noise = get(rule.noise) if rule.noise else pl.lit(None, pl.Float64)
        names = map(residual_name, MARKS) if self.of_residuals else self._names
        own = [get(name) if name in stored else pl.lit(None, pl.Float64) for name in names]
        deviates = [
            NormalDist().inv_cdf(min(max(q.share, 1e-9), 1 - 1e-9)) for q in self.quantiles.values()
        ]
        # Marks that weren't measured are placed as for normal values.
        middle = get("mean") if "mean" in stored else pl.lit(0.0) if self.of_residuals else own[1]
        low, centre, high = (
            pl.coalesce(m, middle + z * noise) for m, z in zip(own, deviates, strict=True)
        )
        if "lower" in self._names and not self.of_residuals:
            # An unchecked tail has no fence, and so no mark, but the spread still reaches it.
            low, high = pl.coalesce(low, high - noise), pl.coalesce(high, low + noise)
        size = pl.max_horizontal(low.abs(), high.abs())
        rounding = FENCE_EPSILONS * epsilon(subject.dtype) * size
        if self.of_residuals:
            unit = (high - low) / (deviates[2] - deviates[0])
            floor = pl.when(unit < _FLAT * noise).then(noise)
            unit, fitted = pl.coalesce(floor, unit), get("n") // _RESIDUALS_PER_VALUE
        else:
            floor = pl.when(high - low <= rounding).then(noise)
            unit, fitted = noise, get("n")
        return {
            "low": low,
            "centre": centre if self.has_centre else (low + high) / 2,
            "high": high,
            "unit": unit,
            "floor": pl.max_horizontal(floor, getattr(rule, "min_spread", None) or 0.0),
            "fitted": fitted,
            "rounding": rounding,
        }

    @cached_property
    def _measured(self) -> dict[str, Quantile]:
        jobs = (job for job, _ in self.check.requests if isinstance(job, LevelJob))
        named = (item for job in jobs for item in job.statistics.items())
        return {name: each for name, each in named if isinstance(each, Quantile)}

    @property
    def _names(self) -> tuple[str, ...]:
        """The parameters that hold the marks. In format 1, `Percentile` has only its fences."""
        only_fences = "lower" in self._measured and "q1" not in self._measured
        return ("lower", "median", "upper") if only_fences else tuple(QUARTILES)


@dataclass(frozen=True)
class Marking(Rule):
    """Measures a batch's marks in whichever way a fit would, and judges nothing."""

    marks: tuple[Quantile, ...]

    learns = False

    def requests(self, subject: Subject) -> list[Request]:
        job = LevelJob(subject.column, dict(zip(MARKS, self.marks, strict=True)))
        return [Request(job, {name: name for name in job.fields})]

    def settle(self, get: Lookup, subject: Subject) -> list[dict[str, pl.Expr]]:
        return [{"status": code(status.OK)}]

    def fences(self, get: Lookup, subject: Subject) -> Fences:
        raise NotImplementedError

    def numbers(self, get: Lookup, subject: Subject, place: Callable[[pl.Expr], pl.Expr]) -> Fields:
        raise NotImplementedError
