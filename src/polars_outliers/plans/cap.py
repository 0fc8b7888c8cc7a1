"""Fences as values of a column's own type."""

import polars as pl

from polars_outliers.base.tolerance import epsilon
from polars_outliers.plans.fences import OUTWARD, ColumnFences
from polars_outliers.rules.base import Side

# The smallest step and the largest value of the narrow float types.
_FLOAT32 = (2.0**-149, (2 - 2.0**-23) * 2.0**127)
_FLOAT16 = (2.0**-24, 65504.0)


def capped(original: pl.Expr, fences: ColumnFences, grain: int = 1) -> pl.Expr:
    """Put the nearest value inside the fences in each outlier's place, or null if there is none.

    A time is a multiple of `grain` steps of its type.
    """
    if fences.dtype == pl.Null:
        return original
    result = original
    for side in fences.sides:
        value = _inward(fences, side, grain)
        tests = [value.is_finite()]
        for other in fences.sides:
            if other != side:
                tests.append(OUTWARD[other] * (value * fences.step - fences.limit(other)) <= 0)
        inside = to_type(pl.when(*tests).then(value), fences.dtype)
        result = pl.when(fences.beyond(side)).then(inside).otherwise(result)
    return result


def shown_fence(fences: ColumnFences, side: Side) -> pl.Expr:
    """Give a fence as results show it: a Float64, or a value of the temporal type."""
    if fences.dtype.is_temporal():
        return to_type(_inward(fences, side), fences.dtype)
    return fences.fence(side)


def to_type(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Cast a Float64 that is rounded already. What the type can't hold gives null."""
    if dtype.is_temporal():
        value = value.cast(pl.Int32 if dtype == pl.Date else pl.Int64, strict=False)
    elif isinstance(dtype, pl.Decimal):
        value = pl.when(value.abs() < 10.0 ** (dtype.precision - dtype.scale)).then(value)
    return value.cast(dtype, strict=False)


def _inward(fences: ColumnFences, side: Side, grain: int = 1) -> pl.Expr:
    """Round a fence to a value of the column's type that doesn't lie beyond it."""
    dtype, fence, out = fences.dtype, fences.fence(side), OUTWARD[side]
    if dtype == pl.Float64:
        return fence
    if dtype.is_float():
        smallest, largest = _FLOAT32 if dtype == pl.Float32 else _FLOAT16
        nearest = fence.clip(-largest, largest).cast(dtype).cast(pl.Float64)
        # 0.6 epsilons is from 0.6 to 1.2 steps of the type, which rounds to one step.
        step = (0.6 * epsilon(dtype) * nearest.abs()).clip(smallest)
        inner = (nearest - out * step).cast(dtype).cast(pl.Float64)
        return pl.when(out * (nearest - fence) > 0).then(inner).otherwise(nearest)
    digits = 10.0**dtype.scale if isinstance(dtype, pl.Decimal) else 1.0
    scale = out * digits / (fences.step * grain)
    # The next whole step outward still counts as on the fence if rounding error reaches it.
    outer, reached = (fence * scale).ceil(), (fences.limit(side) * scale).floor()
    return out * grain * outer.clip(upper_bound=reached) / digits
