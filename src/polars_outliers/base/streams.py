"""Python functions as the sources of lazy queries."""

import atexit
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

import polars as pl

from polars_outliers.base.unstable import python_source

# So many sources may keep a thread of Polars waiting, and the others give theirs back this often.
_CROWD, _PAUSE_SECONDS = 64, 0.25
_EXIT_SECONDS = 2
# The threads of Polars that are in a source now.
_busy: set[int] = set()


class Pushdown(NamedTuple):
    """What a query wants of a source: some columns, of the rows that meet some conditions.

    No more than the first `limit` rows are of use.
    """

    names: list[str]
    conditions: list[pl.Expr]
    limit: int | None


def scan_batches(
    read: Callable[[Pushdown], Iterator[pl.DataFrame]],
    schema: pl.Schema,
    testable: Collection[str] = (),
) -> pl.LazyFrame:
    """Make a query of a function that streams rows. It applies conditions on what is `testable`."""

    def source(
        names: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        # A batch without columns would have no rows to count.
        names = schema.names() if names is None else names or schema.names()[:1]
        early, late = list[pl.Expr](), list[pl.Expr]()
        for test in [] if predicate is None else _conditions(predicate):
            reads = set(test.meta.root_names())
            (early if limit is None and reads and reads.issubset(testable) else late).append(test)
        for batch in _politely(read(Pushdown(names, early, limit)), schema):
            batch = batch if batch.columns == names else batch[names]
            if limit is not None:
                batch, limit = batch.head(limit), limit - batch.height
            yield batch.filter(late) if late else batch
            if limit is not None and limit <= 0:
                return

    return python_source(source, schema)


def _conditions(test: pl.Expr) -> list[pl.Expr]:
    parts = test.meta.pop()
    is_both = len(parts) == 2 and test.meta.eq(parts[1] & parts[0])
    return [each for part in parts for each in _conditions(part)] if is_both else [test]


def _politely(batches: Iterator[pl.DataFrame], schema: pl.Schema) -> Iterator[pl.DataFrame]:
    """Give the batches, and in a crowd also empty ones while another thread makes the next.

    Polars has 512 threads for its sources, and needs some of them to read a file. So as many
    sources that each wait for a query of their own would wait forever.
    """
    while True:
        if len(_busy) < _CROWD:
            _busy.add(own := threading.get_ident())
            try:
                batch = next(batches, None)
            finally:
                _busy.discard(own)
        else:
            with ThreadPoolExecutor(1) as thread:
                coming = thread.submit(next, batches, None)
                while not wait([coming], _PAUSE_SECONDS).done:
                    yield pl.DataFrame(schema=schema)
            batch = coming.result()
        if batch is None:
            return
        yield batch


@atexit.register
def _let_sources_finish() -> None:
    """Wait for a batch that a query has left behind. Python's end would abort on meeting it."""
    deadline, was_busy = time.monotonic() + _EXIT_SECONDS, bool(_busy)
    while was_busy and time.monotonic() < deadline:
        was_busy = bool(_busy)
        time.sleep(0.02)
