"""Float64 numbers as values of a column's own type."""

from typing import NamedTuple

import polars as pl

from polars_outliers.base.tolerance import epsilon
from polars_outliers.rules.fences import OUTWARD, Side

# The smallest step and the largest value of the narrow float types.
_FLOAT32 = (2.0**-149, (2 - 2.0**-23) * 2.0**127)
_FLOAT16 = (2.0**-24, 65504.0)
# Every decimal number of this many digits survives a trip through a Float64.
_FLOAT_DIGITS = 15


class Rounding(NamedTuple):
    """The values that a column can hold.

    One step of `dtype` is `step` steps of the numbers that are given. A time is a multiple of
    `tick_multiple` steps of its type, where the user's frame has a coarser unit than Polars.
    """

    dtype: pl.DataType
    step: float = 1.0
    tick_multiple: int = 1

    def nearest(self, number: pl.Expr) -> pl.Expr:
        """Give the nearest value, or null if the type has none near."""
        if not self.dtype.is_float():
            digits = self._steps_per_unit(number)
            number = (
                (number * digits / (self.step * self.tick_multiple)).round()
                * self.tick_multiple
                / digits
            )
        typed = self.cast(number)
        return pl.when(typed.is_finite()).then(typed) if self.dtype.is_float() else typed

    def inward(self, fence: pl.Expr, limit: pl.Expr, side: Side) -> pl.Expr:
        """Round a fence to a value that doesn't lie beyond it, and leave that for `cast`."""
        dtype, out = self.dtype, OUTWARD[side]
        if dtype == pl.Float64:
            return fence
        if dtype.is_float():
            smallest, largest = _FLOAT32 if dtype == pl.Float32 else _FLOAT16
            nearest = fence.clip(-largest, largest).cast(dtype).cast(pl.Float64)
            # 0.6 epsilons is from 0.6 to 1.2 steps of the type, which rounds to one step.
            step = (0.6 * epsilon(dtype) * nearest.abs()).clip(smallest)
            inner = (nearest - out * step).cast(dtype).cast(pl.Float64)
            return pl.when(out * (nearest - fence) > 0).then(inner).otherwise(nearest)
        digits = self._steps_per_unit(fence)
        scale = out * digits / (self.step * self.tick_multiple)
        # The next whole step outward still counts as on the fence if rounding error reaches it.
        outer, reached = (fence * scale).ceil(), (limit * scale).floor()
        return out * self.tick_multiple * outer.clip(upper_bound=reached) / digits

    def cast(self, rounded: pl.Expr) -> pl.Expr:
        """Cast a Float64 that is rounded already. What the type can't hold gives null."""
        dtype = self.dtype
        if dtype.is_temporal():
            rounded = rounded.cast(pl.Int32 if dtype == pl.Date else pl.Int64, strict=False)
        elif isinstance(dtype, pl.Decimal):
            rounded = pl.when(rounded.abs() < 10.0 ** (dtype.precision - dtype.scale)).then(rounded)
            # A float's shortest spelling has none of the noise that its further digits have.
            rounded = rounded.cast(pl.String) if dtype.precision > _FLOAT_DIGITS else rounded
        return rounded.cast(dtype, strict=False)

    def _steps_per_unit(self, number: pl.Expr) -> pl.Expr | float:
        """Count a Decimal's steps from 0 to 1, but none finer than a Float64 tells apart there."""
        if not isinstance(self.dtype, pl.Decimal):
            return 1.0
        steps = 10.0**self.dtype.scale
        if self.dtype.precision <= _FLOAT_DIGITS:
            return steps
        places = (_FLOAT_DIGITS - 1 - number.abs().log10().floor()).clip(0)
        return pl.when(number.abs() * steps < 2.0**53).then(steps).otherwise(10.0**places)
