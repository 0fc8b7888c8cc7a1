"""A Dask cluster as the workers of a job."""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import polars as pl
from distributed import Client, Future, get_worker, wait, worker_client

from polars_outliers.base.errors import OutlierError
from polars_outliers.dask.store import ClusterStore, limit_threads, run_one, submit_all
from polars_outliers.job.request import Piece

T = TypeVar("T")

_CONNECT_SECONDS = 10
# The budget of a task where workers have no memory limit.
_MEMORY = 1 << 30


class DaskCluster:
    """Runs a job's tasks as futures."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def map(self, task: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
        # Enough to keep every thread busy, and so few that neither tasks nor results pile up.
        ahead = 2 * sum(self._client.nthreads().values())  # type: ignore[no-untyped-call]
        running: deque[Future[Any]] = deque()
        try:
            for item in items:
                running += submit_all(self._client, task, [item])
                if len(running) > ahead:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            # A task can't be stopped, and must not write once its drafts have been cleared away.
            wait(list(running))  # type: ignore[no-untyped-call]

    def shuffle(
        self,
        split: Callable[[Piece], list[pl.DataFrame]],
        pieces: Sequence[Piece],
        count: int,
        task: Callable[[list[pl.DataFrame]], T],
    ) -> Iterator[T]:
        splits = submit_all(self._client, split, pieces)
        shares = [self._client.map(operator.itemgetter(i), splits) for i in range(count)]
        # Without our references, Dask frees each share once it is used.
        del splits
        return self.map(task, (shares.pop() for _ in range(count)))

    def on_store(self, task: Callable[[Any], T], pieces: Sequence[Piece]) -> T:
        return run_one(self._client, partial(_on_store, task), list(pieces))

    def budget(self) -> int:
        return run_one(self._client, _budget, None)


def _on_store(task: Callable[[ClusterStore], T], pieces: list[Piece]) -> T:
    """Drive the passes from a worker, so that samples and candidates never reach the caller."""
    with worker_client() as client:
        return task(ClusterStore(client, pieces))


def _budget(_: None) -> int:
    worker = get_worker()
    limit = worker.memory_manager.memory_limit
    return limit // (4 * worker.state.nthreads) if limit else _MEMORY


@contextmanager
def connect(address: str) -> Iterator[DaskCluster]:
    """Connect to a scheduler."""
    try:
        client = Client(address, timeout=_CONNECT_SECONDS)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise OutlierError(f"--scheduler {address}: can't connect: {error}") from None
    with client:
        if not client.nthreads():  # type: ignore[no-untyped-call]
            raise OutlierError(f"--scheduler {address}: the cluster has no workers")
        limit_threads(client)
        yield DaskCluster(client)
