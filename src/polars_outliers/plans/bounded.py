"""Learning within a memory budget."""

import polars as pl

from polars_outliers.engines.kernel import bounded
from polars_outliers.plans.learn import Measure
from polars_outliers.plans.task import Task
from polars_outliers.sources.disk import LocalStore
from polars_outliers.sources.partitions import Store
from polars_outliers.sources.scan import changed, fingerprint


def store_measurer(store: Store, task: Task, memory: int) -> Measure:
    """Return the way to measure a table that is never held whole."""
    # Each measurement checks its own passes. This ties the groups' to the overall one after it.
    before = fingerprint(store, list(task.dtypes)) if task.fallback else None

    def measure(grouped: bool) -> pl.LazyFrame:
        keys = dict(zip(task.keys, task.by, strict=True)) if grouped else {}
        table = bounded.measure(store, keys, task.jobs, memory)
        if not grouped and fingerprint(store, list(task.dtypes)) != before:
            raise changed()
        return table.lazy()

    return measure


def scan_measurer(frame: pl.LazyFrame, task: Task, memory: int) -> Measure:
    """Return the way to measure a lazy frame on this machine."""
    return store_measurer(LocalStore(frame), task, memory)
