"""Evidence of what an outlier is."""

import polars as pl

from polars_outliers.base.columns import as_float
from polars_outliers.base.tolerance import FENCE_EPSILONS, epsilon

# 99 is left out, as too common among real values. Weather records add decimals: 999.9, 9999.99.
_NINES = [float("9" * digits + end) for digits in range(3, 14) for end in ("", ".9", ".99")]
_PLACEHOLDERS = [-99.0, *_NINES, *(-nines for nines in _NINES)]

# Adding up many values costs more than one rounding, in an order that varies.
_SUM_ERROR = 1e-12


def is_placeholder(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Tell whether a value is a code of all nines."""
    if not dtype.is_numeric():
        return pl.lit(False)
    codes = pl.Series(_PLACEHOLDERS)
    if dtype == pl.Float32:
        codes = codes.filter(codes.abs() < 1e7).cast(dtype).cast(pl.Float64)
        codes = codes.filter(codes % 10 != 0)
    return values.cast(pl.Float64).is_in(codes.implode())


def evidence(values: pl.Expr, dtype: pl.DataType) -> dict[str, pl.Expr]:
    """Give what `hint` needs to know of a finding."""
    error = max(FENCE_EPSILONS * epsilon(dtype), _SUM_ERROR)
    number, placeholder = as_float(values, dtype), is_placeholder(values, dtype)
    return {"number": number, "placeholder": placeholder, "error": pl.lit(error)}


def hint() -> pl.Expr:
    """Name the `evidence`, beside the `sum` and `parts` of the finding's group, or give null."""
    value, total = pl.col("number"), pl.col("sum")
    is_half = (total - 2 * value).abs() <= pl.col("error") * total.abs()
    return (
        pl.when(value.is_infinite())
        .then(pl.lit("infinite"))
        # A value that equals just one other is a repeat, not a total.
        .when(is_half, pl.col("parts") > 2, value != 0)
        .then(pl.lit("total"))
        .when("placeholder")
        .then(pl.lit("placeholder"))
    )
