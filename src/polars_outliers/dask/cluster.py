"""A Dask cluster as the executor of a job."""

import operator
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import polars as pl
from distributed import Client, Future, WorkerPlugin, get_worker, wait, worker_client

from polars_outliers.base.errors import OutlierError
from polars_outliers.base.executor import Executor
from polars_outliers.kernels.sources import pool

A = TypeVar("A")
C = TypeVar("C")
T = TypeVar("T")

_CONNECT_SECONDS = 10
# The budget of a task where workers have no memory limit.
_DEFAULT_BYTES = 1 << 30


@dataclass(frozen=True)
class Cluster:
    """Runs tasks as futures. Each reads its own rows, so any worker can redo one that is lost."""

    client: Client
    is_on_worker: bool = False
    is_cluster = True

    def map(self, task: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
        # Enough to keep every thread busy, and so few that neither tasks nor results pile up.
        ahead = 2 * sum(self.client.nthreads().values())  # type: ignore[no-untyped-call]
        running: deque[Future[Any]] = deque()
        try:
            for item in items:
                running += self._submit(task, [item])
                if len(running) > ahead:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            # A task can't be stopped, and must not write once its drafts have been cleared away.
            wait(list(running))  # type: ignore[no-untyped-call]

    def shuffle(
        self,
        split: Callable[[A], Iterable[Sequence[C]]],
        items: Sequence[A],
        count: int,
        task: Callable[[int, Iterable[C]], T],
    ) -> Iterator[T]:
        if not count:
            return iter(())
        splits = self._submit(partial(_by_partition, split, count), items)
        partitions = deque(
            [i, self.client.map(operator.itemgetter(i), splits)] for i in range(count)
        )
        # Without our references, Dask frees each chunk once it is used.
        del splits
        return self.map(partial(_on_chunks, task), (partitions.popleft() for _ in range(count)))

    def drive(self, job: Callable[[Executor], T]) -> T:
        if self.is_on_worker:
            return job(self)
        [future] = self._submit(_drive, [job])
        result: T = future.result()
        return result

    def budget(self) -> int:
        """Give the bytes that one task may use: a quarter of its thread's part of a worker's."""
        [max_bytes] = self.map(_budget, [None])
        return max_bytes

    def _submit(self, task: Callable[[Any], object], items: Iterable[Any]) -> list["Future[Any]"]:
        return self.client.map(partial(_alone, task), list(items), pure=False)


def _alone(task: Callable[[A], T], item: A) -> T:
    """Keep a task to its one thread, as Dask fills the others."""
    return pool.alone(lambda: task(item))


def _by_partition(
    split: Callable[[A], Iterable[Sequence[C]]], count: int, item: A
) -> list[list[C]]:
    batches = [chunks[:count] for chunks in split(item)]
    return [[chunks[index] for chunks in batches] for index in range(count)]


def _on_chunks(task: Callable[[int, Iterable[C]], T], partition: list[Any]) -> T:
    index, chunks = partition
    return task(index, list(chain.from_iterable(chunks)))


def _drive(job: Callable[[Executor], T]) -> T:
    with worker_client() as client:
        return job(Cluster(client, is_on_worker=True))


def _budget(_: None) -> int:
    worker = get_worker()
    limit = worker.memory_manager.memory_limit
    return limit // (4 * worker.state.nthreads) if limit else _DEFAULT_BYTES


class _ThreadLimit(WorkerPlugin):
    """Sizes Polars' own pool like its worker, where no query has started that pool yet."""

    idempotent = True

    def __init__(self) -> None:
        self._caller = os.getpid()

    def setup(self, worker: Any) -> None:
        if os.getpid() != self._caller:
            os.environ.setdefault("POLARS_MAX_THREADS", str(worker.state.nthreads))
            pl.Config.reload_env_vars()


def cluster_of(client: Client) -> Cluster:
    """Take a client's workers, and keep Polars on each to that worker's threads."""
    client.register_plugin(_ThreadLimit(), name="polars-outliers-threads")
    return Cluster(client)


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """Connect to a scheduler."""
    try:
        client = Client(address, timeout=_CONNECT_SECONDS)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise OutlierError(f"--scheduler {address}: can't connect: {error}") from None
    with client:
        if not client.nthreads():  # type: ignore[no-untyped-call]
            raise OutlierError(f"--scheduler {address}: the cluster has no workers")
        yield cluster_of(client)
