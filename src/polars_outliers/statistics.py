"""What a rule asks to be measured in each group.

Rules describe their needs with these records. Native plans, kernels, passes over a scan and a
cluster each answer them in their own way, so a new rule needs no code in any of those.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Interpolation = Literal["linear", "lower", "higher", "nearest", "midpoint", "equiprobable"]


@dataclass(frozen=True)
class Quantile:
    """A quantile of the values, or of their distances from the quantile `around`."""

    share: float
    interpolation: Interpolation = "linear"
    around: "Quantile | None" = None


@dataclass(frozen=True)
class Mean:
    """The arithmetic mean."""


@dataclass(frozen=True)
class Deviation:
    """The sample standard deviation."""


@dataclass(frozen=True)
class Medcouple:
    """The robust skewness of Brys, Hubert and Struyf (2004)."""


Statistic = Quantile | Mean | Deviation | Medcouple


@dataclass(frozen=True)
class LevelJob:
    """Statistics of one column. The answer has a field for each, and the count `n`."""

    column: str
    statistics: Mapping[str, Statistic]

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def fields(self) -> tuple[str, ...]:
        return ("n", *self.statistics)


@dataclass(frozen=True)
class Recipe:
    """How to fit a line: by trimming, or by least trimmed squares if there is a `cutoff`."""

    trim: float
    min_rows: int
    rounds: int | None = None
    cutoff: float | None = None
    seed: int = 0
    intercept: bool = True


@dataclass(frozen=True)
class LineJob:
    """A line through one column. `epsilons` holds the precision of each of `inputs`.

    The answer puts a row's fitted value at `level + sum(coef * (x - centre))`, and its rounding
    error at `slack + sum(drift * abs(x - centre))`.
    """

    column: str
    predictors: tuple[str, ...]
    epsilons: tuple[float, ...]
    recipe: Recipe

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.predictors, self.column)

    @property
    def fields(self) -> tuple[str, ...]:
        indices = range(len(self.predictors))
        terms = [f"{term}{j}" for term in ("centre", "coef", "drift") for j in indices]
        return ("n", "status", "scale", "margin", "level", "slack", *terms)


Job = LevelJob | LineJob
