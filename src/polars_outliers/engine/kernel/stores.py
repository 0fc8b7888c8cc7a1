"""Learning from a table that is never held whole."""

import polars as pl

from polars_outliers.engine.kernel import bounded
from polars_outliers.engine.parameters import Measured, Parameters, learn
from polars_outliers.engine.task import Task
from polars_outliers.kernels.sources.disk import LocalStore
from polars_outliers.kernels.sources.partitions import Store
from polars_outliers.kernels.sources.scan import changed, fingerprint


def fit_store(store: Store, task: Task, memory: int) -> Parameters:
    """Learn within about `memory` bytes, from parts that have the task's `inputs`."""
    # Each measurement checks its own passes. This ties the groups' to the overall one after it.
    before = fingerprint(store, task.reads) if task.fallback else None

    def measure(grouped: bool) -> Measured:
        keys = task.keys if grouped else {}
        table = bounded.measure(store, keys, task.jobs, memory)
        if not grouped and fingerprint(store, task.reads) != before:
            raise changed()
        answers = {job: table[name].struct.unnest().to_dict() for job, name in task.jobs.items()}
        return Measured(table.select(list(keys)), answers)

    return learn(task, measure, for_others=True)


def fit_scan(frame: pl.LazyFrame, task: Task, memory: int) -> Parameters:
    """Learn from a lazy frame on this machine."""
    return fit_store(LocalStore(frame.with_columns(**task.inputs)), task, memory)
