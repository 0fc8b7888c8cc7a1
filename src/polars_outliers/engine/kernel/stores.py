"""Learning from a table that is never held whole."""

import polars as pl

from polars_outliers.base.batches import Batches
from polars_outliers.engine.kernel.bounded import fit_in_passes
from polars_outliers.engine.parameters import Parameters
from polars_outliers.engine.task import Task


def fit_scan(frame: pl.LazyFrame, task: Task, memory: int) -> Parameters:
    """Learn from a lazy frame on this machine."""
    return fit_in_passes(Batches.of(frame, memory), task)
