"""Learning within a memory budget."""

import polars as pl

from polars_outliers.fitting import bounded
from polars_outliers.fitting.disk import LocalStore
from polars_outliers.fitting.partitions import Store
from polars_outliers.plans.learn import Measure
from polars_outliers.plans.task import Task


def store_measurer(store: Store, task: Task, memory: int) -> Measure:
    """Return the way to measure a table that is never held whole."""

    def measure(grouped: bool) -> pl.LazyFrame:
        keys = dict(zip(task.keys, task.by, strict=True)) if grouped else {}
        return bounded.measure(store, keys, task.jobs, memory).lazy()

    return measure


def scan_measurer(frame: pl.LazyFrame, task: Task, memory: int) -> Measure:
    """Return the way to measure a lazy frame on this machine."""
    return store_measurer(LocalStore(frame), task, memory)
