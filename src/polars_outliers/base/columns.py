"""Columns: by their literal names, as Float64, and one below the other."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import polars as pl
import polars.selectors as cs

# Plans name their working columns with this prefix, and refuse a frame that uses it.
PREFIX = "__outliers__"

_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6}


def col(name: str) -> pl.Expr:
    """Return the column of exactly this name, which `pl.col` may take for a pattern."""
    return cs.by_name(name).as_expr() if name == "*" or name.startswith("^") else pl.col(name)


def struct(fields: Mapping[str, pl.Expr]) -> pl.Expr:
    """Gather named expressions in a struct."""
    return pl.struct(field.alias(name) for name, field in fields.items())


def frame_of(columns: Iterable[pl.Series]) -> pl.DataFrame:
    """Gather columns in a frame. The constructor is slower, and would replace an empty name."""
    named = list({series.name: series for series in columns}.values())
    return named[0].to_frame().hstack(named[1:], in_place=True) if named else pl.DataFrame()


def is_measurable(dtype: pl.DataType) -> bool:
    """Tell whether a type has values on a number line. Null is a column with none of them."""
    return dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Null


def family(dtype: pl.DataType) -> str:
    """Name the kind of a type. Values of one kind can be compared."""
    if dtype.is_numeric():
        return "numbers"
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return "text"
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return "times with a zone"
    if dtype in (pl.Date, pl.Datetime):
        return "dates"
    return str(dtype.base_type() if dtype.is_temporal() else dtype)


def tick(dtype: pl.DataType) -> int:
    """Return the nanoseconds in one step of a temporal type, and 1 for any other."""
    if isinstance(dtype, pl.Datetime | pl.Duration):
        return _NANOSECONDS[dtype.time_unit]
    return 86_400 * 10**9 if dtype == pl.Date else 1


def as_float(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Read values as Float64. Temporal ones count in steps of their own type."""
    if dtype == pl.Float64:
        return values
    return (values.to_physical() if dtype.is_temporal() else values).cast(pl.Float64)


def is_present(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Tell whether each value is neither null nor NaN."""
    return values.is_not_nan().fill_null(False) if dtype.is_float() else values.is_not_null()


def usable(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Read values as Float64, with null for those that statistics leave out."""
    numbers = as_float(values, dtype)
    return pl.when(numbers.is_finite()).then(numbers) if dtype.is_float() else numbers


def joined(parts: Iterable[pl.Series]) -> pl.Series:
    """Put Series one after the other, in one piece of memory."""
    first, *others = parts
    whole = first.clone()
    for other in others:
        whole.append(other)
    return whole.rechunk(in_place=True)


def repeat_each(numbers: Sequence[int], lengths: Iterable[int]) -> pl.Series:
    """Repeat each number as often as its length says."""
    source = _numbers(*numbers)
    return joined(source.new_from_index(i, length) for i, length in enumerate(lengths))


@lru_cache(maxsize=256)
def _numbers(*numbers: int) -> pl.Series:
    # Building a Series takes longer than repeating its values for a small frame.
    return pl.Series(numbers, dtype=pl.UInt32)


def bincount(codes: pl.Series, size: int) -> pl.Series:
    """Count how often each number below `size` occurs."""
    counts = _numbers(0).cast(pl.Int64).new_from_index(0, size)
    return counts.scatter(*codes.alias("code").value_counts()) if len(codes) else counts
