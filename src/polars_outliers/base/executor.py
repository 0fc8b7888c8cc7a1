"""Where tasks run: on this machine, or on the workers of a cluster, which `dask` supplies."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from polars_outliers.base.memory import default_budget
from polars_outliers.base.spill import Spill

A = TypeVar("A")
C = TypeVar("C")
T = TypeVar("T")


class Executor(Protocol):
    """Runs tasks. For a cluster, those and their items must pickle."""

    @property
    def is_cluster(self) -> bool:
        """Whether the tasks run in other processes."""

    def map(self, task: Callable[[A], T], items: Iterable[A]) -> Iterator[T]:
        """Run a task on each item, a few ahead of the caller, and give the results in order."""

    def shuffle(
        self,
        split: Callable[[A], Iterable[Sequence[C]]],
        items: Sequence[A],
        count: int,
        task: Callable[[int, Iterable[C]], T],
    ) -> Iterator[T]:
        """Regroup items into `count` partitions, and run a task on each one's number and chunks.

        `split` gives a chunk for every partition, as often as it likes. A partition's chunks keep
        their order, and can be gone through more than once.
        """

    def drive(self, job: Callable[["Executor"], T]) -> T:
        """Run a job that starts tasks of its own, near to where their results are."""

    def budget(self) -> int:
        """Give the bytes that one task may use, where nobody has said."""


@dataclass(frozen=True)
class Local:
    """This process. One thread suits tasks that fill the memory budget, or start threads."""

    threads: int = 1
    is_cluster = False

    def map(self, task: Callable[[A], T], items: Iterable[A]) -> Iterator[T]:
        if self.threads == 1:
            yield from map(task, items)
            return
        running: deque[Future[T]] = deque()
        with ThreadPoolExecutor(self.threads) as pool:
            try:
                for item in items:
                    running.append(pool.submit(task, item))
                    if len(running) > self.threads:
                        yield running.popleft().result()
                while running:
                    yield running.popleft().result()
            finally:
                pool.shutdown(cancel_futures=True)

    def shuffle(
        self,
        split: Callable[[A], Iterable[Sequence[C]]],
        items: Sequence[A],
        count: int,
        task: Callable[[int, Iterable[C]], T],
    ) -> Iterator[T]:
        spill: Spill[C] = Spill()
        for item in items:
            for chunks in split(item):
                for chunk in chunks[:count]:
                    spill.append(chunk)
        return self.map(
            lambda i: task(i, _SpilledChunks(spill, range(i, len(spill), count))), range(count)
        )

    def drive(self, job: Callable[[Executor], T]) -> T:
        return job(self)

    def budget(self) -> int:
        return default_budget()


@dataclass(frozen=True)
class _SpilledChunks(Generic[T]):
    spill: Spill[T]
    indices: range

    def __iter__(self) -> Iterator[T]:
        return map(self.spill.__getitem__, self.indices)
