"""One pool of threads for all kernels, sized like Polars' own.

The caller works too, and takes whatever no thread has started. So calls from many threads at once,
or from inside a task, never wait on a queue.
"""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import polars as pl

A = TypeVar("A")
T = TypeVar("T")

# A thread repays waking for this many values,
MIN_VALUES = 1 << 17
# if they come in columns of this many. Shorter ones spend their time waiting for the GIL.
_MIN_ROWS = 1 << 13

_local = threading.local()


@cache
def size() -> int:
    """Return the number of threads, which `POLARS_MAX_THREADS` limits."""
    return pl.thread_pool_size()


@cache
def _executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size() - 1, thread_name_prefix="polars-outliers")


if hasattr(os, "register_at_fork"):
    # A forked child has none of its parent's threads.
    os.register_at_fork(after_in_child=_executor.cache_clear)


def width() -> int:
    """Return the number of threads that the work at hand may spread over."""
    return getattr(_local, "width", 0) or size()


def alone(function: Callable[[], T]) -> T:
    """Call a function, and keep all its work on this thread."""
    return _within(1, function)


def _within(threads: int, function: Callable[[], T]) -> T:
    before = getattr(_local, "width", 0)
    _local.width = threads
    try:
        return function()
    finally:
        _local.width = before


def run(function: Callable[[A], T], items: Iterable[A]) -> list[T]:
    """Map a function over items on all threads. The results come in the items' order.

    Where the items are fewer than the threads, each gets a share of them for work of its own.
    """
    listed = list(items)
    if len(listed) <= 1 or (workers := min(len(listed), width())) == 1:
        return list(map(function, listed))
    queue, share = list(enumerate(listed))[::-1], width() // workers
    results: dict[int, T] = {}

    def work() -> None:
        try:
            while True:
                try:
                    index, item = queue.pop()
                except IndexError:
                    return
                results[index] = function(item)
        finally:
            queue.clear()

    others = [_executor().submit(_within, share, work) for _ in range(workers - 1)]
    try:
        _within(share, work)
    finally:
        started = [other for other in others if not other.cancel()]
        for other in started:
            other.exception()
    for other in started:
        other.result()
    return [results[index] for index in range(len(listed))]


def run_outer(function: Callable[[A], T], items: Iterable[A]) -> list[T]:
    """Map a function that runs on all threads itself: side by side only if that fills them."""
    listed = list(items)
    return run(function, listed) if len(listed) >= 2 * width() else list(map(function, listed))


def run_columns(function: Callable[[A], T], columns: Iterable[A], rows: int) -> list[T]:
    """Map a function over columns that take equally long, and that it can split by rows.

    A thread for each column needs no merging. Those that are left over share the threads.
    """
    listed = list(columns)
    if rows * len(listed) < MIN_VALUES or rows < _MIN_ROWS:
        return alone(lambda: list(map(function, listed)))
    even = len(listed) - len(listed) % width()
    return run(function, listed[:even]) + run(function, listed[even:])
