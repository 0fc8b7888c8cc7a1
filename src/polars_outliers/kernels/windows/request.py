"""What a rule asks of moving windows. The kernels are loaded only when it is answered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_outliers.base.columns import PREFIX, col, tick
from polars_outliers.base.errors import OutlierError

if TYPE_CHECKING:
    from polars_outliers.kernels.sources.grouping import Groups
    from polars_outliers.kernels.windows.order import Order
    from polars_outliers.kernels.windows.outages import Limits
    from polars_outliers.kernels.windows.series import Series

# Beside its fields, an answer holds the windows themselves, for judging the same rows.
SERIES = "series"
# What shapes a group's margins, and what else it learns.
MARGINS = ("floor", "step", "event_limit", "lower_factor", "upper_factor")
_OUTAGES = ("gross", "outage_below", "outage_above")
_CARRIED = f"{PREFIX}clock"
# The bits of NaN, which is what a missing number becomes on its way through a scan.
_NAN_BITS = 0x7FF8 << 48


@dataclass(frozen=True)
class Clock:
    """The column that orders the rows.

    A table that is split by group travels as Float64, which would blur nanoseconds. So integers
    travel as the floats that have the same bits.
    """

    name: str
    dtype: pl.DataType

    def carried(self) -> dict[str, pl.Expr]:
        """Give the column in the form in which it travels, if its type has one."""
        own, dtype = col(self.name), self.dtype
        if dtype.is_float():
            return {_CARRIED: own.cast(pl.Float64)}
        if dtype == pl.UInt64:
            own = (own.cast(pl.Int128) - 2**63).cast(pl.Int64)
        elif dtype in (pl.Int128, pl.UInt128) or not (dtype.is_integer() or dtype.is_temporal()):
            return {}
        return {_CARRIED: own.to_physical().cast(pl.Int64).reinterpret(dtype=pl.Float64)}

    def read(self, frame: pl.DataFrame) -> pl.Series:
        """Give the column, from a frame that has it or from one that has travelled."""
        if frame.schema.get(self.name) == self.dtype:
            return frame.get_column(self.name)
        if _CARRIED not in frame.columns:
            raise OutlierError(
                f"order_by {self.name!r} is {self.dtype}, but within a memory budget or on a "
                "cluster it must hold integers, floats or times: cast it"
            )
        if self.dtype.is_float():
            return frame.get_column(_CARRIED)
        bits = pl.col(_CARRIED).reinterpret(dtype=pl.Int64)
        return frame.select(pl.when(bits != _NAN_BITS).then(bits)).to_series()


@dataclass(frozen=True)
class WindowRequest:
    """Moving windows along one column, and what each group learns from their residuals.

    A window reaches `back` and `ahead` from its row: in rows, or `in_time`, in nanoseconds.
    `rounding` is the relative error of the values. If `logged`, the windows hold their
    logarithms. Fences lie `k` spreads from the median. A request that doesn't learn the `noise`
    only counts, and looks for no outages.
    """

    column: str
    clock: Clock | None
    back: int
    ahead: int
    in_time: bool
    min_rows: int
    rounding: float
    logged: bool
    k: float
    noise: bool
    whole_groups_for = "Hampel"

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.column, *(self.clock.carried() if self.clock else ()))

    @property
    def fields(self) -> tuple[str, ...]:
        if not self.noise:
            return ("n",)
        return ("n", *MARGINS, *_OUTAGES, *["negative_outages"] * self.logged)

    @staticmethod
    def measure(
        requests: Sequence["WindowRequest"], frame: pl.DataFrame, groups: "Groups"
    ) -> list[Mapping[str, Any]]:
        from polars_outliers.kernels.sources import pool

        # All requests of one task have the same clock.
        order = requests[0].order(frame, groups)

        def measure(request: WindowRequest) -> Mapping[str, Any]:
            series = request.series(frame.get_column(request.column), order)
            return {**(series.learn() if request.noise else {"n": series.counts}), SERIES: series}

        return pool.run_outer(measure, requests)

    def order(self, frame: pl.DataFrame, groups: "Groups") -> "Order":
        """Put a frame's rows in order."""
        from polars_outliers.kernels.windows.order import find_order

        times = self.clock.read(frame) if self.clock else None
        return find_order(frame.height, groups.codes, len(groups.sizes), times)

    def series(self, values: pl.Series, order: "Order", limits: "Limits | None" = None) -> "Series":
        """Slide the window along some values. A model gives its `limits` for outages."""
        from polars_outliers.kernels.sources.blocks import floats
        from polars_outliers.kernels.windows.moving import Reach
        from polars_outliers.kernels.windows.series import Series, Settings

        step = tick(self.clock.dtype) if self.clock and self.in_time else 1
        reach = Reach(self.back // step, self.ahead // step, self.in_time)
        settings = Settings(reach, self.min_rows, self.k, self.rounding, self.logged, self.noise)
        return Series.of(floats(values, slice(0, len(values))), order, settings, limits)
