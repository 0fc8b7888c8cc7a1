"""Loading the kernels while Polars reads, which leaves Python idle."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import polars as pl

from polars_outliers.base.cache import kernel_state
from polars_outliers.engines.judging import judge
from polars_outliers.engines.resolve import resolve
from polars_outliers.rules import IQR


@contextmanager
def warming(is_wanted: Callable[[], bool]) -> Iterator[None]:
    """Load the kernels during the block, if they are wanted and compiled."""
    with ThreadPoolExecutor(1) as thread:
        if kernel_state() == "cached" and is_wanted():
            thread.submit(_judge_a_little)
        yield


def _judge_a_little() -> None:
    frame = pl.DataFrame({"x": [0.0, 1.0, 2.0]})
    judge(frame, resolve(frame.schema, None, None, IQR()), "numba").flag("x")
