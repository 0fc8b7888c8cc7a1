"""Passes and splits as futures."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import polars as pl
from distributed import Client, Future, WorkerPlugin

from polars_outliers.io.table import naming
from polars_outliers.job.request import Piece
from polars_outliers.kernels.jit import Floats
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.partitions import Splitter
from polars_outliers.kernels.sources.scan import Scan

T = TypeVar("T")


def submit_all(
    client: Client, task: Callable[[Any], object], items: Iterable[object]
) -> list["Future[Any]"]:
    """Start a task for each item. Each keeps to its one thread, as Dask fills the others."""
    return client.map(partial(_alone, task), list(items), pure=False)


def run_all(client: Client, task: Callable[[Any], T], items: Iterable[object]) -> list[T]:
    """Run a task for each item, and gather the results in order."""
    futures = submit_all(client, task, items)
    try:
        return client.gather(futures)  # type: ignore[no-untyped-call, no-any-return]
    finally:
        client.cancel(futures)  # type: ignore[no-untyped-call]


def run_one(client: Client, task: Callable[[Any], T], item: object) -> T:
    """Run one task on a worker."""
    return run_all(client, task, [item])[0]


def _alone(task: Callable[[Any], T], item: object) -> T:
    return pool.alone(lambda: task(item))


def _on_part(task: Callable[[pl.LazyFrame, int], T], piece: Piece) -> T:
    with naming(piece.path):
        return task(piece.rows, piece.first)


@dataclass(frozen=True)
class ClusterStore:
    """Parts of files, which any worker can read again if another is lost."""

    client: Client
    parts: list[Piece]
    small_parts = True

    @property
    def count(self) -> int:
        return len(self.parts)

    def map(self, task: Callable[[pl.LazyFrame, int], T]) -> list[T]:
        return run_all(self.client, partial(_on_part, task), self.parts)

    @contextmanager
    def split(self, splitter: Splitter) -> Iterator["_Shuffle"]:
        yield _Shuffle(self, splitter)


@dataclass(frozen=True)
class _Shuffle:
    """Small groups travel to one worker each. Giants stay in their files, read in passes."""

    store: ClusterStore
    splitter: Splitter

    def map_small(self, task: Callable[[pl.DataFrame], T]) -> list[T]:
        client, splitter = self.store.client, self.splitter
        if not splitter.small:
            return []
        split = submit_all(client, partial(_on_part, partial(_pieces, splitter)), self.store.parts)
        pieces = [client.map(operator.itemgetter(i), split) for i in range(splitter.small)]
        futures = submit_all(client, partial(_on_partition, splitter, task), pieces)
        # Without our references, Dask frees each piece once it is used.
        del split, pieces
        return client.gather(futures)  # type: ignore[no-untyped-call, no-any-return]

    def giant(self, index: int) -> Scan:
        reader = self.splitter.reader
        group = reader.groups.slice(self.splitter.giants[index], 1)
        return Scan(self.store, replace(reader, groups=group, only=True), self.splitter.names)


def _pieces(splitter: Splitter, frame: pl.LazyFrame, first: int) -> list[Floats]:
    piles = [[np.empty((len(splitter.names) + 1, 0))] for _ in range(splitter.small)]
    for pieces in splitter.split(frame, first):
        for pile, piece in zip(piles, pieces, strict=False):
            pile.append(piece.copy())
    return [np.hstack(pile) for pile in piles]


def _on_partition(splitter: Splitter, task: Callable[[pl.DataFrame], T], pieces: list[Floats]) -> T:
    return task(splitter.frame(np.hstack(pieces)))


class _ThreadLimit(WorkerPlugin):
    """Sizes Polars' own pool like its worker, where no query has started that pool yet."""

    idempotent = True

    def __init__(self) -> None:
        self._caller = os.getpid()

    def setup(self, worker: Any) -> None:
        if os.getpid() != self._caller:
            os.environ.setdefault("POLARS_MAX_THREADS", str(worker.state.nthreads))
            pl.Config.reload_env_vars()


def limit_threads(client: Client) -> None:
    """Keep Polars on each worker to that worker's threads."""
    client.register_plugin(_ThreadLimit(), name="polars-outliers-threads")
