"""Which engine takes some rows."""

from functools import lru_cache
from typing import Literal, NamedTuple, get_args

from polars_outliers.base import arguments
from polars_outliers.base.kernel_cache import kernel_state
from polars_outliers.engine.polars.statistics import has_sums, is_native
from polars_outliers.engine.task import Task

Backend = Literal["auto", "polars", "numba"]

# The kernels save the time that they take to load, or to compile, on about this many values that
# are learned from in groups. benchmarks/test_startup.py measures it.
REPAYING = {"loaded": 0, "cached": 15_000_000, "uncompiled": 250_000_000}
# Polars takes this many times longer over a value whose fences vary by row.
_VARYING = 30
_values_seen = 0


class Work(NamedTuple):
    """What is asked of an engine."""

    learning: bool
    judging: bool


def check_backend(backend: Backend) -> Backend:
    """Refuse an unknown name."""
    return arguments.one_of("backend", backend, get_args(Backend))


@lru_cache(maxsize=64)
def needs_kernels(task: Task, work: Work) -> bool:
    """Tell whether Polars alone can't do the work."""
    if work.learning and not all(map(is_native, task.jobs)):
        return True
    return work.judging and any(rule.row_terms for rule in task.judged_by)


def uses_kernels(task: Task, rows: int, backend: Backend, work: Work) -> bool:
    """Choose the faster engine, counting the time that the kernels take to get ready."""
    if check_backend(backend) == "numba" or needs_kernels(task, work):
        return True
    if backend == "polars":
        return False
    values = rows * len(task.columns)
    # Sums differ between the engines in the last bit, and the same call must repeat exactly.
    if work.learning and any(map(has_sums, task.jobs)):
        return values >= REPAYING["cached"]
    # A process that keeps coming back repays the loading too, so all its calls count.
    global _values_seen
    if not all(rule.is_constant for rule in task.judged_by):
        values *= _VARYING
    _values_seen += values if task.by and work.learning else values // 3
    return _values_seen >= REPAYING[kernel_state()]
