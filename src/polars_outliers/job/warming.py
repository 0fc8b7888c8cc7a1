"""Loading the kernels while Polars reads, which leaves Python idle."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import polars as pl

from polars_outliers.base.kernel_cache import kernel_state
from polars_outliers.engine.choice import Work, uses_kernels
from polars_outliers.engine.judging import judge
from polars_outliers.engine.resolve import resolve
from polars_outliers.job.opening import Job
from polars_outliers.rules import IQR

# Beside a read, loading costs so little that a table this many times smaller repays it.
_GAIN = 3


@contextmanager
def warming(job: Job, rows: int) -> Iterator[None]:
    """Load the kernels during the block, if they are compiled and this many rows repay that."""
    work = Work(learning=job.saved is None, judging=True)
    with ThreadPoolExecutor(1) as thread:
        if kernel_state() == "cached" and uses_kernels(job.task, _GAIN * rows, "auto", work):
            thread.submit(_judge_a_little)
        yield


def _judge_a_little() -> None:
    frame = pl.DataFrame({"x": [0.0, 1.0, 2.0]})
    judge(frame, resolve(frame.schema, None, None, IQR()), "numba").flag("x")
