"""Statistics of groups that are moved together in memory."""

import threading
from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from polars_outliers.base.jit import Floats, Ints
from polars_outliers.base.statistics import Deviation, Mean, Medcouple, Quantile, Statistic
from polars_outliers.quantiles import medcouple, select
from polars_outliers.quantiles.moments import moments
from polars_outliers.sources import pool
from polars_outliers.sources.blocks import Column, batches
from polars_outliers.sources.grouping import Groups

# A column's count of usable values in each group, and its statistics.
Found = tuple[Ints, dict[Statistic, Floats]]

# Groups are taken in runs of about this many rows, which stay in cache from kernel to kernel.
_RUN_ROWS = 1 << 17
# From this size NumPy's vectorised sort repays a call from Python.
_NUMPY_SORT = 128


def by_centre(statistics: Iterable[Statistic]) -> dict[Quantile | None, list[Quantile]]:
    """Sort quantiles by what they are taken around. The plain ones, with those centres, lead."""
    wanted = {found for found in statistics if isinstance(found, Quantile)}
    wanted |= {found.around for found in wanted if found.around}
    stages: dict[Quantile | None, list[Quantile]] = {}
    for quantile in sorted(wanted, key=lambda found: (found.around is not None, found.share)):
        stages.setdefault(quantile.around, []).append(quantile)
    return stages


def as_arrays(quantiles: list[Quantile]) -> tuple[Floats, Ints]:
    """Give the shares and methods of some quantiles, as kernels take them."""
    methods = [select.METHODS.index(quantile.interpolation) for quantile in quantiles]
    return np.array([quantile.share for quantile in quantiles]), np.array(methods, np.int64)


def deviations(squares: Floats, counts: Ints) -> Floats:
    """Give sample standard deviations from sums of squares."""
    return np.sqrt(squares / np.where(counts > 1, counts - 1, np.nan))


def measure_columns(
    columns: Mapping[str, Column], groups: Groups, wanted: Mapping[str, set[Statistic]]
) -> dict[str, Found]:
    """Measure every group of some columns."""
    # Fresh memory costs as much as the move into it, so a thread keeps its own for the next column.
    own = threading.local()
    groups.places  # noqa: B018 (once, before the threads need it)

    def measure(name: str) -> Found:
        if not hasattr(own, "values"):
            own.values = np.empty(groups.starts[-1])
        return _measure_column(columns[name], groups, wanted[name], own.values)

    return dict(zip(wanted, pool.run_outer(measure, wanted), strict=True))


def _measure_column(
    column: Column, groups: Groups, statistics: set[Statistic], values: Floats
) -> Found:
    groups.arrange(column, values)
    size = len(groups.sizes)
    counts, stages = np.empty(size, np.int64), by_centre(statistics)
    tables = {centre: np.empty((size, len(stage))) for centre, stage in stages.items()}
    found: dict[Statistic, Floats] = {
        quantile: tables[centre][:, t]
        for centre, stage in stages.items()
        for t, quantile in enumerate(stage)
    }
    found |= {statistic: np.empty(size) for statistic in statistics - found.keys()}
    arrays = {centre: as_arrays(stage) for centre, stage in stages.items()}

    def measure(run: slice) -> None:
        starts, n = groups.starts[run.start : run.stop + 1], counts[run]
        part, starts = values[starts[0] : starts[-1]], starts - starts[0]
        select.compact(part, starts, n)
        if Mean() in found or Deviation() in found:
            means, squares = np.empty((2, len(n)))
            moments(part, starts, n, means, squares)
            for statistic, result in ((Mean(), means), (Deviation(), deviations(squares, n))):
                if statistic in found:
                    found[statistic][run] = result
        for centre, table in tables.items():
            ranked = part
            if centre is not None:
                ranked = np.empty_like(part)
                select.distances(part, starts, n, found[centre][run].copy(), ranked)
            select.quantiles(ranked, starts, n, *arrays[centre], table[run])
        if Medcouple() in found:
            _medcouples(part, starts, n, found[Medcouple()][run])

    pool.run(measure, batches(groups.starts, _RUN_ROWS))
    return counts, found


def _medcouples(values: Floats, starts: Ints, counts: Ints, out: Floats) -> None:
    medcouple.sort_groups(values, starts, counts, _NUMPY_SORT)
    for g in np.flatnonzero(counts > _NUMPY_SORT):
        values[starts[g] : starts[g] + counts[g]].sort()
    room = int(counts.max()) + 64
    medcouple.medcouples(values, starts, counts, np.empty((3, room), np.int64), np.empty(room), out)


def medcouple_of(values: pl.Series) -> float:
    """Give the medcouple of a series, or NaN if it has no usable value."""
    _, found = measure_columns({"": values}, Groups.single(len(values)), {"": {Medcouple()}})[""]
    return float(found[Medcouple()][0])
