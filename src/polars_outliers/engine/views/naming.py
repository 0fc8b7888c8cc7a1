"""How results name and spell things."""

from collections.abc import Iterable, Mapping

import polars as pl

from polars_outliers.base import status
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import POSITION


def column_name(task: Task) -> pl.Expr:
    """Name the column that a row of a long table is about."""
    return _spell(pl.col(POSITION), task.columns)


def status_name(codes: pl.Expr) -> pl.Expr:
    """Spell out status codes."""
    return _spell(codes, status.NAMES)


def _spell(codes: pl.Expr, names: tuple[str, ...]) -> pl.Expr:
    return codes.replace_strict(range(len(names)), names, return_dtype=pl.String)


def is_mixed(dtypes: Iterable[pl.DataType]) -> bool:
    """Tell whether values of these types can share a column only as text."""
    return len({dtype if dtype.is_temporal() else None for dtype in dtypes}) > 1


def as_text(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Spell out a Float64, or a value of the temporal `dtype`."""
    return values.dt.to_string() if dtype.is_temporal() else values.cast(pl.String)


def free_names(ours: Iterable[str], theirs: Iterable[str]) -> dict[str, str]:
    """Give our names trailing underscores where the user's own columns have them."""
    taken, names = set(theirs), {}
    for name in ours:
        free = name
        while free in taken:
            free += "_"
        taken.add(free)
        names[name] = free
    return names


def named(ours: Mapping[str, pl.Expr], theirs: Iterable[str]) -> list[pl.Expr]:
    """Give our columns their `free_names`."""
    return [ours[name].alias(free) for name, free in free_names(ours, theirs).items()]
