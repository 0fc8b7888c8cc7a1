"""Statistics of groups that are moved together in memory: the way for small groups."""

import numpy as np

from polars_outliers.base.statistics import MIN_OFF_MODE, Deviation, Mean, Medcouple
from polars_outliers.kernels.jit import Floats, Ints, kernel
from polars_outliers.kernels.quantiles import medcouple, off_mode, select
from polars_outliers.kernels.quantiles.moments import deviations, moments
from polars_outliers.kernels.quantiles.wanted import Found, Quantiles, Wanted, sort_out
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import CACHED_ROWS, Column, floats, group_runs, offsets
from polars_outliers.kernels.sources.values import distances_from, logarithms, read_only

# From this size NumPy's vectorised sort repays a call from Python.
_NUMPY_SORT = 128
# Groups are measured in runs of up to so many rows. In short ones, threads wait for the GIL.
_MAX_RUN_ROWS = 1 << 19


def measure_arranged(values: Floats, starts: Ints, wanted: Wanted) -> Found:
    """Measure groups that lie one after another, from `starts[0]` on. It overwrites the values."""

    def measure(run: slice) -> Found:
        own = starts[run.start : run.stop + 1]
        return _measure_run(values[own[0] : own[-1]], own - own[0], wanted)

    rows_each = min(
        max(int(starts[-1] - starts[0]) // pool.width() + 1, CACHED_ROWS), _MAX_RUN_ROWS
    )
    first, *others = group_runs(starts - starts[0], rows_each) or [slice(0, 0)]
    if not others:
        return measure(first)
    # All in one array, which is large enough for huge pages. Counts take eight bytes too.
    kinds = measure(slice(0, 0))
    rows = np.empty((len(kinds), len(starts) - 1))
    found = {key: row.view(kinds[key].dtype) for key, row in zip(kinds, rows, strict=True)}

    def fill(run: slice) -> None:
        for key, each in measure(run).items():
            found[key][run] = each

    pool.run(fill, [first, *others])
    return found


def joined(parts: list[Found]) -> Found:
    """Join what was found for consecutive runs of groups."""
    if len(parts) == 1:
        return parts[0]
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def _measure_run(values: Floats, starts: Ints, wanted: Wanted) -> Found:
    size = len(starts) - 1
    counts = np.empty(size, np.int64)
    found: Found = {"n": counts}
    if wanted.log:
        found["zeros"], found["negatives"] = np.empty((2, size), np.int64)
        _drop_nonpositive(values, starts, found["zeros"], found["negatives"])
    select.compact(values, starts, counts)
    # Quantiles need only the logarithms of their neighbours.
    log = wanted.log and not (wanted.moments or wanted.around or wanted.medcouple)
    if wanted.log and not log:
        logarithms(read_only(values), values)
    if wanted.moments:
        found[Mean()], squares = np.empty((2, size))
        moments(values, starts, counts, found[Mean()], squares)
        found[Deviation()] = deviations(squares, counts)
    found |= _quantiles(values, starts, counts, wanted.plain, log)
    for centre, quantiles in wanted.around.items():
        distances = np.empty_like(values)
        select.distances(values, starts, counts, found[centre].copy(), distances)
        found |= _quantiles(distances, starts, counts, quantiles)
    for each in wanted.off_mode:
        centres = off_mode.centres_of(each, found)
        found[each] = measure_off_mode(values, starts, centres, wanted.log, take_logs=log)
    if wanted.medcouple:
        found[Medcouple()] = _medcouples(values, starts, counts)
    return found


def _quantiles(
    values: Floats, starts: Ints, counts: Ints, quantiles: Quantiles, log: bool = False
) -> Found:
    if not quantiles.members:
        return {}
    out = np.empty((len(quantiles.members), len(counts)))
    select.quantiles(
        values,
        starts,
        counts,
        quantiles.shares,
        quantiles.methods,
        out,
        log,
        np.empty(select.SORTED),
    )
    return dict(zip(quantiles.members, out, strict=True))


def measure_off_mode(
    values: Floats, starts: Ints, centres: Floats | None, logged: bool, take_logs: bool = False
) -> Floats:
    """Give the typical distance of each group's off-mode values, given `off_mode.flat_centres`."""
    answer = np.full(len(starts) - 1, np.nan)
    if centres is None:
        return answer
    flat, sizes = ~np.isnan(centres[:, 1]), np.diff(starts)
    values, sizes = values[np.repeat(flat, sizes)], sizes[flat]
    if take_logs:
        logarithms(read_only(values), values)
    codes = np.repeat(np.flatnonzero(flat).astype(np.uint32), sizes)
    distances_from(read_only(values), codes, centres, values)
    starts, counts = offsets(sizes), np.empty_like(sizes)
    select.compact(values, starts, counts)
    some = np.flatnonzero(counts >= MIN_OFF_MODE)
    found = _quantiles(values, starts[some], counts[some], off_mode.RANKS)
    rows = np.flatnonzero(flat)[some]
    answer[rows] = off_mode.typical(
        np.array([*found.values()]), counts[some], centres[rows, 0], logged
    )
    return answer


def _medcouples(values: Floats, starts: Ints, counts: Ints) -> Floats:
    medcouple.sort_groups(values, starts, counts, _NUMPY_SORT)
    for g in np.flatnonzero(counts > _NUMPY_SORT):
        values[starts[g] : starts[g] + counts[g]].sort()
    size, out = int(counts.max(initial=0)) + 64, np.empty(len(counts))
    medcouple.medcouples(values, starts, counts, np.empty((4, size), np.int64), np.empty(size), out)
    return out


def medcouple_of(column: Column) -> float:
    """Give the medcouple of a series, or NaN if it has no usable value."""
    values, wanted = floats(column, slice(0, len(column))).copy(), frozenset([Medcouple()])
    found = _measure_run(values, np.array([0, len(values)]), sort_out(wanted, False))
    return float(found[Medcouple()][0])


@kernel
def _drop_nonpositive(values: Floats, starts: Ints, zeros: Ints, negatives: Ints) -> None:
    """Count each group's zeros and finite negatives, and put NaN in their place."""
    for g in range(len(zeros)):
        group = values[starts[g] : starts[g + 1]]
        zero = negative = 0
        for i in range(len(group)):
            zero += group[i] == 0
            negative += (group[i] < 0) & (group[i] > -np.inf)
            group[i] = group[i] if group[i] > 0 else np.nan
        zeros[g], negatives[g] = zero, negative
