"""Results with a row for each group and column, or for each value."""

from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.columns import PREFIX

# The position of the column that a row is about.
POSITION = f"{PREFIX}position"

Fields = Mapping[str, "pl.Expr | Fields"]


def stack(frame: pl.LazyFrame, index: Sequence[str], columns: Sequence[Fields]) -> pl.LazyFrame:
    """Give each row once for each of `columns`, with its fields, and null for those it lacks."""
    positioned = [{POSITION: pl.lit(i, pl.UInt32), **fields} for i, fields in enumerate(columns)]
    structs = {f"{PREFIX}struct{i}": struct for i, struct in enumerate(_aligned(positioned))}
    names = {"variable_name": f"{PREFIX}variable", "value_name": f"{PREFIX}fields"}
    stacked = frame.select(*index, **structs).unpivot(list(structs), index=index, **names)
    return stacked.drop(names["variable_name"]).unnest(names["value_name"])


def _aligned(columns: Sequence[Fields]) -> list[pl.Expr]:
    """Build structs that all have the same fields."""
    rows: list[list[pl.Expr]] = [[] for _ in columns]
    for name in field_names(columns):
        given = [fields.get(name) for fields in columns]
        if any(isinstance(field, Mapping) for field in given):
            filled = _aligned([field if isinstance(field, Mapping) else {} for field in given])
        else:
            filled = [field if isinstance(field, pl.Expr) else pl.lit(None) for field in given]
        for row, field in zip(rows, filled, strict=True):
            row.append(field.alias(name))
    return [pl.struct(row) for row in rows]


def field_names(columns: Iterable[Fields]) -> list[str]:
    """List every field once, in the order of first appearance."""
    return list(dict.fromkeys(name for fields in columns for name in fields))


def by_position(values: Iterable[object]) -> pl.Expr:
    """Look up a value for the column that a stacked row is about."""
    return pl.col(POSITION).replace_strict(dict(enumerate(values)))


def status_name(codes: pl.Expr) -> pl.Expr:
    """Spell out status codes."""
    return codes.replace_strict(dict(enumerate(status.NAMES)), return_dtype=pl.String)


def is_mixed(dtypes: Iterable[pl.DataType]) -> bool:
    """Tell whether values of these types can share a column only as text."""
    return len({dtype if dtype.is_temporal() else None for dtype in dtypes}) > 1


def as_text(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Spell out a Float64, or a value of the temporal `dtype`."""
    return values.dt.to_string() if dtype.is_temporal() else values.cast(pl.String)


def named(ours: Mapping[str, pl.Expr], theirs: Iterable[str]) -> list[pl.Expr]:
    """Name our columns, with trailing underscores where the user's own have those names."""
    taken = set(theirs)
    expressions = []
    for name, expression in ours.items():
        while name in taken:
            name += "_"
        taken.add(name)
        expressions.append(expression.alias(name))
    return expressions
