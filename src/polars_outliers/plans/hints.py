"""Evidence of what an outlier is."""

import polars as pl

from polars_outliers.base.columns import usable
from polars_outliers.base.tolerance import FENCE_EPSILONS, epsilon

# 99 is left out, as too common among real values. Weather records add decimals: 999.9, 9999.99.
_NINES = [float("9" * digits + end) for digits in range(3, 14) for end in ("", ".9", ".99")]
_PLACEHOLDERS = [-99.0, *_NINES, *(-nines for nines in _NINES)]

# Adding up many values costs more than one rounding, in an order that varies.
_SUM_ERROR = 1e-12


def totals(values: pl.Expr, dtype: pl.DataType) -> dict[str, pl.Expr]:
    """Give the aggregates of a group that `hint` needs."""
    numbers = usable(values, dtype)
    return {"sum": numbers.sum(), "parts": (numbers != 0).sum()}


def precision(dtype: pl.DataType) -> float:
    """Give the relative error within which a value equals a sum."""
    return max(FENCE_EPSILONS * epsilon(dtype), _SUM_ERROR)


def is_placeholder(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Tell whether a value is a code of all nines."""
    if not dtype.is_numeric():
        return pl.lit(False)
    codes = pl.Series(_PLACEHOLDERS)
    if dtype == pl.Float32:
        codes = codes.filter(codes.abs() < 1e7).cast(dtype).cast(pl.Float64)
        codes = codes.filter(codes % 10 != 0)
    return values.cast(pl.Float64).is_in(codes.implode())


def hint(
    value: pl.Expr, placeholder: pl.Expr, total: pl.Expr, parts: pl.Expr, error: pl.Expr
) -> pl.Expr:
    """Name the evidence, or give null. `total` and `parts` include the value itself."""
    # A value that equals just one other is a repeat, not a total.
    is_total = ((total - 2 * value).abs() <= error * total.abs()) & (parts > 2) & (value != 0)
    return (
        pl.when(value.is_infinite())
        .then(pl.lit("infinite"))
        .when(is_total)
        .then(pl.lit("total"))
        .when(placeholder)
        .then(pl.lit("placeholder"))
    )
