"""What is wanted of a column, sorted by how it is measured, and the form of what is found."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base.statistics import (
    Deviation,
    LevelRequest,
    Mean,
    Medcouple,
    OffMode,
    Quantile,
    Statistic,
)
from polars_outliers.kernels.jit import Floats, Ints
from polars_outliers.kernels.quantiles.select import METHODS

# Each group's statistics, and its counts under the names "n", "zeros" and "negatives".
Found = dict[Statistic | str, NDArray[Any]]
# For each request, each field's value in each group. NaN stands for null.
Answers = dict[str, dict[str, NDArray[Any]]]
# A column's name, and whether its logarithms are meant.
Variable = tuple[str, bool]


@dataclass(frozen=True)
class Quantiles:
    """Some quantiles of the same values, with their shares and methods as kernels take them."""

    members: list[Quantile]
    shares: Floats
    methods: Ints

    @classmethod
    def of(cls, quantiles: Iterable[Quantile]) -> "Quantiles":
        members = sorted(quantiles, key=lambda each: (each.share, each.interpolation))
        methods = np.array([METHODS.index(each.interpolation) for each in members], np.int64)
        return cls(members, np.array([each.share for each in members], np.float64), methods)


@dataclass(frozen=True, eq=False)
class Wanted:
    """Statistics of a column's values, or with `log` of their logarithms."""

    log: bool
    plain: Quantiles
    around: dict[Quantile, Quantiles]
    off_mode: list[OffMode]
    moments: bool
    medcouple: bool

    @property
    def needs_bins(self) -> bool:
        """Whether large groups are binned: for their quantiles, or else just to count them."""
        return bool(self.plain.members) or not self.moments


@lru_cache(maxsize=256)
def sort_out(statistics: frozenset[Statistic], log: bool) -> Wanted:
    """Sort statistics by kind, and add the quantiles that they rest on."""
    off_mode = [each for each in statistics if isinstance(each, OffMode)]
    quantiles = {each for each in statistics if isinstance(each, Quantile)}
    quantiles |= {quantile for each in off_mode for quantile in (each.common, each.edge)}
    centres = {each.around for each in quantiles if each.around}
    return Wanted(
        log,
        plain=Quantiles.of({each for each in quantiles if not each.around} | centres),
        around={c: Quantiles.of(each for each in quantiles if each.around == c) for c in centres},
        off_mode=off_mode,
        moments=bool(statistics & {Mean(), Deviation()}),
        medcouple=Medcouple() in statistics,
    )


def wanted_of(requests: Mapping[str, LevelRequest]) -> dict[Variable, Wanted]:
    """Gather what all requests want of each column."""
    statistics: dict[Variable, set[Statistic]] = defaultdict(set)
    for request in requests.values():
        statistics[request.column, request.log].update(request.statistics.values())
    return {variable: sort_out(frozenset(own), variable[1]) for variable, own in statistics.items()}


def answers_of(requests: Mapping[str, LevelRequest], found: Mapping[Variable, Found]) -> Answers:
    """Hand each request its share of what was found."""
    return {
        name: {
            f: found[request.column, request.log][request.statistics.get(f, f)]
            for f in request.fields
        }
        for name, request in requests.items()
    }
