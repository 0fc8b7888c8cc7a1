"""Measuring a table that doesn't fit in memory: by passes, or split by group."""

import ctypes
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.base.statistics import Job, LevelJob, Medcouple, answer_types
from polars_outliers.engine.kernel.jobs import answer_jobs, answer_source
from polars_outliers.kernels.jit import Ints
from polars_outliers.kernels.sources.grouping import Groups, find_groups
from polars_outliers.kernels.sources.partitions import Splitter, Store
from polars_outliers.kernels.sources.scan import CODE, SIZE, Reader, Scan, changed, count_groups

# However small the budget, a partition holds this many rows.
_FEWEST_ROWS = 1 << 16
# In values: the least room of a fit, and what passes need for each group.
_LEAST_ROOM, _ROOM_PER_GROUP = 1 << 14, 1 << 12
# The share of a budget that values may fill. The rest is for copies of them in passing, and for
# what Polars reads ahead.
_VALUES_SHARE = 0.4


def measure(
    store: Store, keys: Mapping[str, str], jobs: Mapping[Job, str], memory: int
) -> pl.DataFrame:
    """Give the keys and a struct for each named job, within about `memory` bytes."""
    room = max(int(memory * _VALUES_SHARE) // 8, _LEAST_ROOM)
    groups = count_groups(store, keys)
    sizes, reader = groups[SIZE].to_numpy(), Reader(keys, groups, room, store.small_parts)
    names = list(dict.fromkeys(name for job in jobs for name in job.inputs))
    if not sizes.any():
        empty = pl.DataFrame(schema=dict.fromkeys(names, pl.Float64))
        table = _as_table(jobs, answer_jobs(empty, Groups.single(0), jobs)).head(groups.height)
        return pl.DataFrame([*groups.drop(SIZE), *table])
    levels = [job for job in jobs if isinstance(job, LevelJob)]
    sorts = any(Medcouple() in job.statistics.values() for job in levels)
    whole = sorts or len(levels) < len(jobs)
    # Passes keep a little for every group, which pays only if the groups are few and large.
    if not whole and len(sizes) * _ROOM_PER_GROUP <= min(room, max(sizes.sum(), room // 16)):
        table = _as_table(jobs, answer_source(Scan(store, reader, names), sizes, jobs, room))
    else:
        rows = max(2 * room // (2 * len(names) + 5 + 4 * sorts), _FEWEST_ROWS)
        if sorts and sizes.max() > rows:
            raise OutlierError(
                f"AdjustedIQR must hold a whole group, but one has {sizes.max():,} rows and this "
                f"memory holds {rows:,}: allow more memory, or use IQR or MAD"
            )
        table = _measure_split(store, Splitter.plan(reader, names, sizes, rows), sizes, jobs)
    _return_memory()
    return pl.DataFrame([*groups.drop(SIZE), *table])


def _return_memory() -> None:
    """Have glibc give back what NumPy freed, which Polars' own allocator can't reuse."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _as_table(jobs: Mapping[Job, str], answers: Mapping[Job, Mapping[str, Any]]) -> pl.DataFrame:
    def struct(job: Job, name: str) -> pl.Series:
        fields = {field: answers[job][field] for field in job.fields}
        return pl.DataFrame(fields, answer_types(job), nan_to_null=True).to_struct(name)

    return pl.DataFrame([struct(job, name) for job, name in jobs.items()])


def _measure_split(
    store: Store, splitter: Splitter, sizes: Ints, jobs: Mapping[Job, str]
) -> pl.DataFrame:
    with store.split(splitter) as partitions:
        tables = partitions.map_small(partial(_measure_partition, jobs))
        for index, code in enumerate(splitter.giants):
            size = sizes[code : code + 1]
            answers = answer_source(partitions.giant(index), size, jobs, splitter.reader.room)
            table = _as_table(jobs, answers)
            tables.append(table.with_columns(pl.lit(code).alias(CODE), pl.Series(SIZE, size)))
    table = pl.concat(tables, how="diagonal_relaxed").sort(CODE)
    if not np.array_equal(table[SIZE], sizes):
        raise changed()
    return table.select(list(jobs.values()))


def _measure_partition(jobs: Mapping[Job, str], frame: pl.DataFrame) -> pl.DataFrame:
    groups = find_groups([frame[CODE]], frame.height)
    table = _as_table(jobs, answer_jobs(frame, groups, jobs))
    return table.with_columns(frame[CODE][groups.examples], pl.Series(SIZE, groups.sizes))
