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


def alone(function: Callable[[], T]) -> T:
    """Call a function, and keep all its work on this thread."""
    before = getattr(_local, "alone", False)
    _local.alone = True
    try:
        return function()
    finally:
        _local.alone = before


def run(function: Callable[[A], T], items: Iterable[A]) -> list[T]:
    """Map a function over items on all threads. The results come in the items' order."""
    queue = list(enumerate(items))[::-1]
    count = len(queue)
    if min(count, size()) <= 1 or getattr(_local, "alone", False):
        return [function(item) for _, item in reversed(queue)]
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

    others = [_executor().submit(alone, work) for _ in range(min(count, size()) - 1)]
    try:
        alone(work)
    finally:
        started = [other for other in others if not other.cancel()]
        for other in started:
            other.exception()
    for other in started:
        other.result()
    return [results[index] for index in range(count)]


def run_outer(function: Callable[[A], T], items: Iterable[A]) -> list[T]:
    """Map a function that runs on all threads itself: side by side only if that fills them."""
    listed = list(items)
    return run(function, listed) if len(listed) >= 2 * size() else list(map(function, listed))
