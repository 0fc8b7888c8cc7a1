"""Evidence of what an outlier is."""

import math
from functools import cache
from typing import Any

import polars as pl

from polars_outliers.base.tolerance import EPSILON, FENCE_EPSILONS, epsilon

# 99 is left out, as too common among real values. Weather records add decimals: 999.9, 9999.99.
_NINES = [float("9" * digits + end) for digits in range(3, 14) for end in ("", ".9", ".99")]
_PLACEHOLDERS = [-99.0, *_NINES, *(-nines for nines in _NINES)]

# Adding up many values costs more than one rounding, in an order that varies.
_SUM_ERROR = 1e-12
# Values that agree to Float32's precision share a bucket, or lie in neighbouring ones.
_IGNORED_BITS, _BUCKETS = 34, 1 << 17
# NumPy works on so many findings at a time, so that its temporary arrays stay in cache.
SLICE_ROWS = 1 << 17


# The kinds of column that differ in their evidence. Times have no placeholders.
_KINDS = (pl.Float64(), pl.Float32(), pl.Float16(), pl.Date())


def is_placeholder(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Tell whether a value is a code of all nines."""
    if not dtype.is_numeric():
        return pl.lit(False)
    return values.cast(pl.Float64).is_in(placeholders(dtype).implode())


@cache
def placeholders(dtype: pl.DataType) -> pl.Series:
    """Give the codes of all nines, as a column of this type holds them."""
    codes = pl.Series(_PLACEHOLDERS)
    if dtype != pl.Float32:
        return codes
    codes = codes.filter(codes.abs() < 1e7).cast(dtype).cast(pl.Float64)
    return codes.filter(codes % 10 != 0)


def kind(dtype: pl.DataType) -> pl.Expr:
    """Give what `hint` needs to know of a column's type."""
    own = pl.Date() if dtype.is_temporal() else dtype if dtype in _KINDS else _KINDS[0]
    return pl.lit(_KINDS.index(own), pl.UInt8)


@cache
def hint() -> pl.Expr:
    """Tell what a `number` of some `kind` is, beside the `sum` and `parts` of its group."""
    value, total, kind = pl.col("number"), pl.col("sum"), pl.col("kind")
    errors = [max(FENCE_EPSILONS * epsilon(dtype), _SUM_ERROR) for dtype in _KINDS]
    # Where the parts repeat, each addition may round the same way.
    error = kind.replace_strict(range(len(errors)), errors) + EPSILON * pl.col("parts")
    is_half = (total - 2 * value).abs() <= error * total.abs()
    is_code = (
        pl.when(kind == _KINDS.index(pl.Float32()))
        .then(is_placeholder(value, pl.Float32()))
        .otherwise(is_placeholder(value, pl.Float64()) & (kind != _KINDS.index(pl.Date())))
    )
    return (
        pl.when(value.is_infinite())
        .then(pl.lit("infinite"))
        # A value that equals just one other is a repeat, not a total.
        .when(is_half, pl.col("parts") > 2, value != 0)
        .then(pl.lit("total"))
        .when(is_code)
        .then(pl.lit("placeholder"))
    )


def suspects(numbers: pl.Series, places: pl.Series, sums: pl.Series) -> pl.Series:
    """List the numbers that are near half of the sum at their place, or may get another hint."""
    import numpy as np

    def buckets(values: pl.Series) -> "np.ndarray[Any, Any]":
        return values.to_numpy().view(np.int64) >> _IGNORED_BITS & _BUCKETS - 1

    table, totals, found = np.zeros(_BUCKETS, np.bool_), sums.to_numpy(), []
    codes = buckets(pl.Series([*_PLACEHOLDERS, math.inf, -math.inf]))
    table[(codes[:, None] + [-1, 0, 1]) % _BUCKETS] = True
    for start in range(0, len(numbers), SLICE_ROWS):
        own = numbers.slice(start, SLICE_ROWS)
        errors = totals.take(places.slice(start, SLICE_ROWS).to_numpy())
        is_unknown = ~np.isfinite(errors)
        with np.errstate(all="ignore"):
            errors /= own.to_numpy()
        errors -= 2
        is_half = np.abs(errors, out=errors) <= 4 * FENCE_EPSILONS * epsilon(pl.Float16())
        found.append(start + np.flatnonzero(is_half | is_unknown | table.take(buckets(own))))
    return pl.Series(np.concatenate(found), dtype=pl.UInt32)
