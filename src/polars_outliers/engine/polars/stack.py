"""A plan's columns, one below the other."""

from collections.abc import Mapping, Sequence

import polars as pl

from polars_outliers.base.columns import PREFIX, struct
from polars_outliers.engine.verdicts import POSITION


def stack(
    frame: pl.LazyFrame, index: Sequence[str], columns: Sequence[Mapping[str, pl.Expr]]
) -> pl.LazyFrame:
    """Give each row once for each of `columns`, which all have the same fields."""
    structs = {
        f"{PREFIX}struct{i}": struct({POSITION: pl.lit(i, pl.UInt32), **fields})
        for i, fields in enumerate(columns)
    }
    names = {"variable_name": f"{PREFIX}variable", "value_name": f"{PREFIX}fields"}
    stacked = frame.select(*index, **structs).unpivot(list(structs), index=index, **names)
    return stacked.drop(names["variable_name"]).unnest(names["value_name"])
