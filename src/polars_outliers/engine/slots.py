"""Matching a frame's keys with a model's, by value."""

import polars as pl

from polars_outliers.base.columns import PREFIX, family
from polars_outliers.engine.parameters import Parameters

SLOT = f"{PREFIX}slot"


def find_slots(keys: pl.DataFrame, parameters: Parameters) -> pl.Series:
    """Give the model's group for each row of `keys`, or the slot of the unseen."""
    casts, known = matching(keys.schema, parameters)
    keys = keys.with_columns(casts) if casts else keys
    found = keys.join(known, on=keys.columns, how="left", nulls_equal=True, maintain_order="left")
    slots = found.get_column(SLOT)
    return slots.fill_null(parameters.groups) if slots.has_nulls() else slots


def matching(own: pl.Schema, parameters: Parameters) -> tuple[list[pl.Expr], pl.DataFrame]:
    """Give the casts of a frame's keys, and the model's keys in those types with their `SLOT`."""
    if (kept := ("keys", *own.values())) not in parameters.kept:
        casts, known = [], parameters.keys.with_row_index(SLOT)
        for name, dtype in own.items():
            key, learned = pl.col(name), known.schema[name]
            if dtype == learned:
                continue
            if family(dtype) == "text" or dtype == pl.Null:
                common = learned if dtype == pl.Null else pl.String()
                casts.append(key.cast(common))
                known = known.with_columns(key.cast(common))
                continue
            # A learned key that the frame's type can't hold matches none of its rows.
            cast = key.cast(dtype, strict=False)
            if learned != pl.Null:
                known = known.filter(cast.cast(learned, strict=False).eq_missing(key))
            known = known.with_columns(cast)
        parameters.kept[kept] = casts, known
    return parameters.kept[kept]  # type: ignore[no-any-return]
