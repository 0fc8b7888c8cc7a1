"""Learning from a table that doesn't fit in memory: by passes, or split by group."""

import ctypes
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_outliers.base.batches import (
    SIZE,
    Batches,
    Piece,
    check_groups_fit,
    plan_partitions,
    source_changed,
)
from polars_outliers.base.executor import Executor
from polars_outliers.base.statistics import LevelRequest, Medcouple, Request, answer_types
from polars_outliers.engine.kernel.backend import answer_requests, answer_source
from polars_outliers.engine.parameters import Measured, Parameters, learn
from polars_outliers.engine.task import Task
from polars_outliers.kernels.jit import Floats
from polars_outliers.kernels.sources.blocks import BlockSource
from polars_outliers.kernels.sources.grouping import Groups
from polars_outliers.kernels.sources.keys import find_groups
from polars_outliers.kernels.sources.partitions import ChunkSource, Splitter
from polars_outliers.kernels.sources.scan import CODE, Reader, ScanSource

# However small the budget, a partition holds this many rows, and a fit this many values.
_MIN_ROWS, _MIN_VALUES = 1 << 16, 1 << 14
# What passes keep for each group.
_VALUES_PER_GROUP = 1 << 12
# The fraction of a budget that values may fill. The rest is for copies of them in passing, and for
# what Polars reads ahead.
_VALUES_FRACTION = 0.4


def fit_in_passes(table: Batches, task: Task) -> Parameters:
    """Learn within about the table's budget."""
    pieces = table.pipe(lambda rows: rows.with_columns(**task.inputs)).pieces
    # On a cluster, samples and candidates then go to a worker, and never reach the caller.
    return table.executor.drive(partial(_fit, task, pieces, table.max_bytes))


def measure_in_passes(
    table: Batches, keys: Mapping[str, str], requests: Mapping[Request, str]
) -> Measured:
    """Answer named requests within about the budget. `keys` maps new names to the table's."""
    return table.executor.drive(partial(_answer, keys, requests, table.pieces, table.max_bytes))


def _answer(
    keys: Mapping[str, str],
    requests: Mapping[Request, str],
    pieces: Iterable[Piece],
    max_bytes: int | None,
    executor: Executor,
) -> Measured:
    found = _measure(Batches(list(pieces), max_bytes, executor), keys, requests)
    answers = {request: found[name].struct.unnest().to_dict() for request, name in requests.items()}
    return Measured(found.select(list(keys)), answers)


def _fit(
    task: Task, pieces: Iterable[Piece], max_bytes: int | None, executor: Executor
) -> Parameters:
    table = Batches(list(pieces), max_bytes, executor)
    # Each measurement checks its own passes. This ties the groups' to the overall one after it.
    before = table.checksum(task.reads) if task.fallback else None

    def measure(grouped: bool) -> Measured:
        keys = task.keys if grouped else {}
        found = _answer(keys, task.requests, table.pieces, max_bytes, executor)
        if not grouped and table.checksum(task.reads) != before:
            raise source_changed()
        return found

    return learn(task, measure, for_others=True)


def _measure(
    table: Batches, keys: Mapping[str, str], requests: Mapping[Request, str]
) -> pl.DataFrame:
    """Give the keys and a struct for each named request."""
    assert table.max_bytes is not None
    max_values = max(int(table.max_bytes * _VALUES_FRACTION) // 8, _MIN_VALUES)
    groups = table.group_sizes(keys)
    sizes = groups[SIZE].to_numpy()
    reader = Reader(keys, groups, max_values, whole=table.executor.is_cluster)
    names = list(dict.fromkeys(name for request in requests for name in request.inputs))
    if not sizes.any():
        empty = pl.DataFrame(schema=dict.fromkeys(names, pl.Float64))
        found = _as_table(requests, answer_requests(empty, Groups.single(0), requests))
        return pl.DataFrame([*groups.drop(SIZE), *found.head(groups.height)])
    levels = [request for request in requests if isinstance(request, LevelRequest)]
    sorts = any(Medcouple() in request.statistics.values() for request in levels)
    # Passes keep a little for every group, which pays only if the groups are few and large.
    are_few = len(sizes) * _VALUES_PER_GROUP <= min(max_values, max(sizes.sum(), max_values // 16))
    if are_few and not sorts and len(levels) == len(requests):
        source = ScanSource(table, reader, names)
        found = _as_table(requests, answer_source(source, sizes, requests, max_values))
    else:
        max_rows = max(2 * max_values // (2 * len(names) + 5 + 4 * sorts), _MIN_ROWS)
        holding = [getattr(request, "whole_groups_for", None) for request in requests]
        for rule in filter(None, ["AdjustedIQR" if sorts else None, *holding]):
            check_groups_fit(groups, max_rows, f"{rule} needs")
        found = _measure_split(table, reader, names, requests, max_rows)
    _return_memory()
    return pl.DataFrame([*groups.drop(SIZE), *found])


def _return_memory() -> None:
    """Have glibc give back what NumPy freed, which Polars' own allocator can't reuse."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _as_table(
    requests: Mapping[Request, str], answers: Mapping[Request, Mapping[str, Any]]
) -> pl.DataFrame:
    def struct(request: Request, name: str) -> pl.Series:
        fields = {field: answers[request][field] for field in request.fields}
        return pl.DataFrame(fields, answer_types(request), nan_to_null=True).to_struct(name)

    return pl.DataFrame([struct(request, name) for request, name in requests.items()])


def _measure_split(
    table: Batches, reader: Reader, names: list[str], requests: Mapping[Request, str], max_rows: int
) -> pl.DataFrame:
    """Measure partitions of whole groups in memory, and each larger group by passes."""
    sizes = reader.groups[SIZE].to_numpy()
    partition_of, count = plan_partitions(sizes, max_rows)
    splitter = Splitter(reader, names, partition_of.astype(np.uint32), count)
    large = {int(partition_of[code]): int(code) for code in np.flatnonzero(sizes > max_rows)}
    measure = partial(_measure_partition, splitter, requests, large)
    # Passes over a large group read its own chunks, or on a cluster the files, on all workers.
    scanned = list(large.values()) if table.executor.is_cluster else []
    shuffled = count - len(scanned)
    tables = list(table.executor.shuffle(splitter.split, table.pieces, shuffled, measure))
    for code in scanned:
        own = replace(reader, groups=reader.groups.slice(code, 1), only=True)
        tables.append(_measure_large(ScanSource(table, own, names), reader, requests, code))
    found = pl.concat(tables, how="diagonal_relaxed").sort(CODE)
    if not np.array_equal(found[SIZE], sizes):
        raise source_changed()
    return found.select(list(requests.values()))


def _measure_partition(
    splitter: Splitter,
    requests: Mapping[Request, str],
    large: Mapping[int, int],
    partition: int,
    chunks: Iterable[Floats],
) -> pl.DataFrame:
    if (code := large.get(partition)) is not None:
        source = ChunkSource(splitter, chunks, splitter.reader.groups[SIZE][code])
        return _measure_large(source, splitter.reader, requests, code)
    frame = splitter.frame(partition, chunks)
    groups = find_groups([frame[CODE]], frame.height)
    found = _as_table(requests, answer_requests(frame, groups, requests))
    return found.with_columns(frame[CODE][groups.examples], pl.Series(SIZE, groups.sizes))


def _measure_large(
    source: BlockSource, reader: Reader, requests: Mapping[Request, str], code: int
) -> pl.DataFrame:
    size = reader.groups[SIZE].slice(code, 1)
    found = _as_table(requests, answer_source(source, size.to_numpy(), requests, reader.max_values))
    return found.with_columns(pl.lit(code).alias(CODE), size)
