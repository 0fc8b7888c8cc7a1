"""What a rule asks to be measured in each group.

Rules describe their needs with these records. Native plans, kernels, passes over a scan and a
cluster each answer them in their own way, so a new rule needs no code in any of those.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import polars as pl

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


# Coarse fences lie this many times farther out than a typical off-mode value. The wettest hour of a
# year is 40 times a typical wet one.
COARSE_REACH = 100.0
# Fewer off-mode values than this give no fences, and fewer good ones than this expose no code.
MIN_OFF_MODE, FEWEST_WITNESSES = 10, 3
# Codes are sought among this many evenly spaced ranks of the off-mode values, so they may be 97% of
# them.
OFF_MODE_RANKS = 32
# More different values than this, such as 9999, -999 and a typo, are data and not codes.
MOST_CODES = 3


@dataclass(frozen=True)
class OffMode:
    """In a group without spread, the typical distance from `common` of the values that differ.

    The spread is `edge` less `common`, or `edge` itself if that is a quantile of distances. It
    is none, and a value doesn't differ, within `tolerance` times the size of `common`.

    The typical distance is the median, unless that would hide a code. A code is one of the
    farthest few distances, and lies beyond the coarse fences that the median of the nearer off-mode
    values gives. That median is then the answer. For the nearest ones, the size of `common` stands
    in.

    The answer is null for a group that has a spread, too few off-mode values, or ones that are all
    alike and no code, since those have nothing to be compared with. A distance of 1, as in a column
    of zeros and ones, needs no comparison.
    """

    common: Quantile
    edge: Quantile
    tolerance: float
    logged: bool = False


def coarse_reach(distance: pl.Expr, logged: bool) -> pl.Expr:
    """Give how far coarse fences lie from the common value, given an `OffMode` distance.

    Between logarithms, a fence is at most `COARSE_REACH` times a typical off-mode value, or that
    much less.
    """
    reach = COARSE_REACH * distance
    return reach.clip(upper_bound=distance + math.log(COARSE_REACH)) if logged else reach


Statistic = Quantile | Mean | Deviation | Medcouple | OffMode


@dataclass(frozen=True)
class LevelRequest:
    """Statistics of one column. The answer has a field for each, and the count `n`.

    With `log` they are those of the logarithms of the positive values, which `n` counts, and the
    answer also counts the `zeros` and the finite `negatives`.
    """

    column: str
    statistics: Mapping[str, Statistic]
    log: bool = False

    def __hash__(self) -> int:
        return hash((self.column, self.log, *self.statistics))

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def fields(self) -> tuple[str, ...]:
        return ("n", *(("zeros", "negatives") if self.log else ()), *self.statistics)


@dataclass(frozen=True)
class Recipe:
    """How to fit a line: by trimming, or by least trimmed squares if there is a `cutoff`."""

    trim: float
    min_rows: int
    rounds: int | None = None
    cutoff: float | None = None
    seed: int = 0
    intercept: bool = True
    growing: bool = False  # Whether the margin may widen for growing noise, and for crowds.


@dataclass(frozen=True)
class EllipsoidRequest:
    """The reweighted minimum covariance determinant of `inputs`, or of their logarithms.

    `epsilons` holds each one's precision. The answer has the centre and the covariances. Unless
    it is to be the `textbook`'s, it has the step to which each column is rounded and the range of
    its good values, and a crowd at the ellipsoid's edge widens the covariances.
    """

    inputs: tuple[str, ...]
    logged: tuple[bool, ...]
    epsilons: tuple[float, ...]
    trim: float
    cutoff: float
    seed: int
    min_rows: int
    textbook: bool = False

    @property
    def fields(self) -> tuple[str, ...]:
        indices = range(len(self.inputs))
        own = [f"{term}{j}" for term in ("centre", "step", "kept_min", "kept_max") for j in indices]
        covariances = [f"cov{j} {k}" for j in indices for k in range(j + 1)]
        return ("n", "status", "shares_blame", *own, *covariances)


@dataclass(frozen=True)
class EsdRequest:
    """The generalised ESD test of one column's `tail`. None for `most` is a tenth of the group.

    The answer has the `mean` and `std` of the values that remain, and the fences `low` and `high`.
    If those values are all the same, it has the `strays` of the others, as `OffMode` defines them.
    With None, a cluster of gross errors that masks itself is sought too, up to half the group.
    """

    column: str
    logged: bool
    alpha: float
    most: int | None
    tail: str
    tolerance: float

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def fields(self) -> tuple[str, ...]:
        return ("n", "mean", "std", "low", "high", "strays")


@dataclass(frozen=True)
class LineRequest:
    """A line through one column. `epsilons` holds the precision of each of `inputs`.

    The answer puts a row's fitted value at `level + sum(coef * (x - centre))`, and its rounding
    error at `slack + sum(drift * abs(x - centre))`. Where the noise grows, its margin is the
    largest of `margin`, `low_margin + low_slope * height` and `high_margin + high_slope * height`,
    with `height` the fitted value less `level`. On a side where it would cut through a crowd, it
    is multiplied by `lower_factor` or `upper_factor`. The responses that aren't outliers range from
    `kept_min` to `kept_max`. If the response is `logged`, `step` is that to which it was rounded
    before, or 0.
    """

    column: str
    predictors: tuple[str, ...]
    epsilons: tuple[float, ...]
    recipe: Recipe
    logged: bool = False

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.predictors, self.column)

    @property
    def fields(self) -> tuple[str, ...]:
        indices = range(len(self.predictors))
        terms = [f"{term}{j}" for term in ("centre", "coef", "drift") for j in indices]
        growth = ("low_margin", "low_slope", "high_margin", "high_slope")
        kept = ("kept_min", "kept_max", *["step"] * self.logged)
        margin = ("margin", *growth, "lower_factor", "upper_factor")
        return ("n", "status", "scale", "level", "slack", *terms, *margin, *kept)


class Request(Protocol):
    """Something to measure in each group. Equal requests are run once, so it must be hashable."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that it reads."""

    @property
    def fields(self) -> tuple[str, ...]:
        """The numbers in each group's answer."""


class GroupRequest(Request, Protocol):
    """Any request but a `LevelRequest`. It knows its own way to the kernels.

    One that can't be answered by passes has no `measure_source`. It names its rule in
    `whole_groups_for` instead.
    """

    @staticmethod
    def measure(
        requests: Sequence[Any], frame: pl.DataFrame, groups: Any
    ) -> list[Mapping[str, Any]]:
        """Answer some requests of this kind on rows in memory, with an array for each field."""

    def measure_source(self, source: Any, size: int, max_values: int) -> Mapping[str, Any]:
        """Answer for one group that is too large to hold."""


def answer_types(request: Request) -> dict[str, pl.DataType]:
    """Give the type of each field that answers a request."""
    counts = dict.fromkeys(("n", "zeros", "negatives"), pl.Int64())
    types: dict[str, pl.DataType] = {**counts, "status": pl.UInt8()}
    return {field: types.get(field, pl.Float64()) for field in request.fields}
