"""Measuring a table that doesn't fit in memory: by passes, or split by group."""

import ctypes
import sys
from collections.abc import Mapping
from functools import partial

import numpy as np
import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.base.jit import Ints
from polars_outliers.base.statistics import Job, LevelJob, LineJob, Medcouple
from polars_outliers.engines.answers import answer_schema
from polars_outliers.engines.kernel import in_memory
from polars_outliers.engines.kernel.in_memory import as_table
from polars_outliers.quantiles import measure as quantiles
from polars_outliers.regression.lines import KERNEL_ROWS, measure_source
from polars_outliers.sources.blocks import Source
from polars_outliers.sources.partitions import Splitter, Store
from polars_outliers.sources.scan import CODE, SIZE, Reader, Scan, changed, count_groups

# The share of a budget that values may fill. The rest is for copies of them in passing, and for
# what Polars reads ahead.
_VALUES_SHARE = 0.4
_LEAST_ROOM = 1 << 14
_ROOM_PER_GROUP = 1 << 12


def measure(
    store: Store, keys: Mapping[str, str], jobs: Mapping[str, Job], memory: int
) -> pl.DataFrame:
    """Answer jobs for each group, as `in_memory.measure` does, within about `memory` bytes."""
    room = max(int(memory * _VALUES_SHARE) // 8, _LEAST_ROOM)
    groups = count_groups(store, keys)
    sizes, reader = groups[SIZE].to_numpy(), Reader(keys, groups, room, store.small_parts)
    names = list(dict.fromkeys(name for job in jobs.values() for name in job.inputs))
    if not sizes.any():
        empty = pl.DataFrame(schema=dict.fromkeys(names, pl.Float64))
        table = in_memory.measure(empty, {}, jobs).head(groups.height)
        return groups.drop(SIZE).hstack(table) if keys else table
    sorts = any(Medcouple() in job.statistics.values() for job in _levels(jobs).values())
    whole = sorts or any(isinstance(job, LineJob) for job in jobs.values())
    # Passes keep a little for every group, which pays only if the groups are few and large.
    if not whole and len(sizes) * _ROOM_PER_GROUP <= min(room, max(sizes.sum(), room // 16)):
        table = _measure_source(Scan(store, reader, names), sizes, jobs, room)
    else:
        rows = max(2 * room // (2 * len(names) + 5 + 4 * sorts), KERNEL_ROWS)
        if sorts and sizes.max() > rows:
            raise OutlierError(
                f"AdjustedIQR must hold a whole group, but one has {sizes.max():,} rows and this "
                f"memory holds {rows:,}: allow more memory, or use IQR or MAD"
            )
        table = _measure_split(store, Splitter.plan(reader, names, sizes, rows), sizes, jobs)
    _return_memory()
    return pl.DataFrame([*groups.drop(SIZE), *table])


def _levels(jobs: Mapping[str, Job]) -> dict[str, LevelJob]:
    return {name: job for name, job in jobs.items() if isinstance(job, LevelJob)}


def _return_memory() -> None:
    """Have glibc give back what NumPy freed, which Polars' own allocator can't reuse."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _measure_source(
    source: Source, sizes: Ints, jobs: Mapping[str, Job], room: int
) -> pl.DataFrame:
    answers = quantiles.measure_source(source, sizes, _levels(jobs), room)
    for name, job in jobs.items():
        if isinstance(job, LineJob):
            answers[name] = measure_source(source, int(sizes[0]), job, room)
    return as_table([], jobs, answers)


def _measure_split(
    store: Store, splitter: Splitter, sizes: Ints, jobs: Mapping[str, Job]
) -> pl.DataFrame:
    with store.split(splitter) as partitions:
        tables = partitions.map_small(partial(_measure_partition, jobs))
        for index, code in enumerate(splitter.giants):
            size = sizes[code : code + 1]
            table = _measure_source(partitions.giant(index), size, jobs, splitter.reader.room)
            tables.append(table.with_columns(pl.lit(code).alias(CODE), pl.Series(SIZE, size)))
    table = pl.concat(tables, how="diagonal_relaxed").sort(CODE)
    if not np.array_equal(table[SIZE], sizes):
        raise changed()
    return table.select(list(answer_schema(jobs)))


def _measure_partition(jobs: Mapping[str, Job], frame: pl.DataFrame) -> pl.DataFrame:
    measured = in_memory.Measurement(frame, {CODE: CODE}, jobs)
    return measured.table().with_columns(pl.Series(SIZE, measured.sizes))
