"""Matching a frame's keys with a model's, by value."""

import polars as pl

from polars_outliers.engine.parameters import Parameters


def find_slots(keys: pl.DataFrame, parameters: Parameters) -> pl.Series:
    """Give the model's group for each row of `keys`, or the slot of the unseen."""
    return parameters.key_match(tuple(keys.dtypes)).by_join(keys)
