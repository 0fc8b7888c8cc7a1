"""Fences from a test with a stated error rate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, get_args

import polars as pl

from polars_outliers.base import arguments
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.statistics import Deviation, EsdRequest, Mean, Statistic
from polars_outliers.base.tolerance import FENCE_EPSILONS, epsilon
from polars_outliers.rules.base import BoundRule, LearnedRule, Log
from polars_outliers.rules.fences import Lookup, Requests
from polars_outliers.rules.level import Band, LevelRule, Tail

if TYPE_CHECKING:
    from polars_outliers.kernels.sources.grouping import Groups


class _KernelEsdRequest(EsdRequest):
    """The request, with the way to its kernels."""

    whole_groups_for = "ESD"

    @staticmethod
    def measure(
        requests: Sequence[EsdRequest], frame: pl.DataFrame, groups: "Groups"
    ) -> list[Mapping[str, Any]]:
        from polars_outliers.kernels.esd import measure

        return measure([frame.get_column(request.column) for request in requests], groups, requests)


@dataclass(frozen=True)
class ESD(LearnedRule, LevelRule):
    """Rosner's generalised extreme Studentised deviate test, the rule for small groups.

    The fences lie around the mean of the values that remain, with just the test's outliers
    outside. Equal values share their verdict.

    Parameters
    ----------
    alpha
        The share of clean normal groups in which something is flagged, above 0 and up to 0.5.
    max_outliers
        The most outliers to look for in a group, though always under half of it. 1 is Grubbs'
        test. None is a tenth of the group, and at least one; and beyond that, gross errors that
        lie apart from the rest.
    tail, min_rows, log
        As for `IQR`. The test needs three values.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": [10.1, 10.3, 9.9, 10.2, 14.0]})
    >>> po.outliers(frame, "x", rule=po.ESD())["value"].to_list()
    [14.0]
    """

    alpha: float = 0.05
    max_outliers: int | None = None
    tail: Tail = "both"
    min_rows: int | None = 3
    log: Log = False

    positions = ("mean",)
    centre = "mean"

    def __post_init__(self) -> None:
        self._set(alpha=arguments.positive("alpha", self.alpha))
        if self.alpha > 0.5:
            raise OutlierError(f"alpha is an error rate of up to 0.5, like 0.05, not {self.alpha}")
        if self.max_outliers is not None:
            self._set(max_outliers=arguments.whole("max_outliers", self.max_outliers, 1))
        arguments.one_of("tail", self.tail, get_args(Tail))
        self._set_min_rows(3)
        self._set_log()

    @property
    def fewest_rows(self) -> int:
        return max(self.min_rows or 0, 3)

    @property
    def statistics(self) -> Mapping[str, Statistic]:
        """Those of the values that remain."""
        return {"mean": Mean(), "std": Deviation()}

    @property
    def ends(self) -> tuple[str, str]:
        return "mean", "std"

    def requests(self, bound: BoundRule) -> Requests:
        options = self.alpha, self.max_outliers, self.tail, FENCE_EPSILONS * epsilon(bound.dtype)
        request = _KernelEsdRequest(bound.column, bound.is_logged, *options)
        return [(request, {name: name for name in request.fields})]

    def band(self, get: Lookup, dtype: pl.DataType) -> Band:
        low, high, spread = get("low"), get("high"), get("std")
        flat = spread <= FENCE_EPSILONS * epsilon(dtype) * get("mean").abs()
        return Band(low, high, spread, low.abs(), high.abs(), flat)
