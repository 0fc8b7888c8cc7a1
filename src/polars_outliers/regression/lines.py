"""Lines for groups that lie one after another in memory."""

from collections.abc import Sequence

import numpy as np

from polars_outliers.base.jit import Floats, Ints, Mask
from polars_outliers.base.statistics import LineJob
from polars_outliers.regression import search
from polars_outliers.regression.concentrate import refit
from polars_outliers.regression.large import fit_large
from polars_outliers.regression.line import COUNT, TILE, flag_groups
from polars_outliers.regression.robust import robust_groups
from polars_outliers.regression.sweeps import Sweeper
from polars_outliers.regression.trim import trim_groups
from polars_outliers.regression.work import Trace, most_rounds, new_lines, new_work
from polars_outliers.sources import pool
from polars_outliers.sources.blocks import Column, batches, offsets
from polars_outliers.sources.grouping import Groups

# Up to this size a group is fitted inside one kernel call. Beyond it, rounds that touch only the
# rows near the cut repay the Python that drives them.
KERNEL_ROWS = 1 << 16
# The rows in one call: a few milliseconds' work or more, and few enough to share out evenly.
_TRIM_RUN, _ROBUST_RUN = 1 << 16, 1 << 11


def lay_out(columns: Sequence[Column], groups: Groups) -> Floats:
    """Copy columns into one array, group after group."""
    data = np.empty((len(columns), groups.starts[-1]))
    for column, row in zip(columns, data, strict=True):
        groups.arrange(column, row)
    return data


def fit_groups(data: Floats, starts: Ints, job: LineJob) -> Floats:
    """Fit a line to each group."""
    sizes = np.diff(starts)
    lines = new_lines(len(sizes), len(job.predictors))
    small = np.flatnonzero(sizes <= KERNEL_ROWS)
    run_rows = _TRIM_RUN if job.recipe.cutoff is None else _ROBUST_RUN
    pool.run(
        lambda run: _fit_small(data, starts, small[run], job, lines, remembered=1),
        batches(offsets(sizes[small]), run_rows),
    )

    def fit(g: int) -> None:
        rows = data[:, starts[g] : starts[g + 1]]
        lines[g] = fit_large(Sweeper.of_arrays(rows[:-1].T, rows[-1], job)).line

    pool.run_outer(fit, np.flatnonzero(sizes > KERNEL_ROWS).tolist())
    return lines


def fit_one(data: Floats, job: LineJob) -> Trace:
    """Fit one small group, and keep all that is known of the fit."""
    lines, starts = new_lines(1, len(job.predictors)), np.array([0, data.shape[1]])
    remembered = min(most_rounds(job.recipe), data.shape[1] + 1000) + 1
    trace, masks = _fit_small(data, starts, np.zeros(1, np.int64), job, lines, remembered)
    usable = masks[0, : data.shape[1]]
    trace.kept = np.zeros_like(usable)
    trace.kept[usable] = masks[1, : int(trace.line[COUNT])]
    if job.recipe.cutoff is not None and usable.any():
        plain = np.empty_like(trace.line)
        if np.isnan(refit(data, 0, usable, plain, new_work(job.epsilons, job.recipe.intercept))):
            plain[:] = np.nan
        trace.history = [plain, *trace.history, trace.line]
    return trace


def _fit_small(
    data: Floats, starts: Ints, groups: Ints, job: LineJob, lines: Floats, remembered: int
) -> tuple[Trace, Mask]:
    """Fit some groups in one call. Returns the last one's trace and masks."""
    recipe, p = job.recipe, len(job.predictors)
    most = int((starts[groups + 1] - starts[groups]).max()) + 1
    room = new_work(job.epsilons, recipe.intercept, most), np.empty((p + 1, most))
    masks = np.zeros((3, most), np.bool_)
    given = data, starts, groups, recipe.trim
    if recipe.cutoff is None:
        history = new_lines(remembered, p)
        objective, rounds, converged = trim_groups(
            *given, most_rounds(recipe), recipe.min_rows, *room, masks, history, lines
        )
    else:
        history, rounds = new_lines(search.POOL, p), 0
        objective, converged = robust_groups(
            *given, recipe.cutoff, recipe.seed, recipe.min_rows, *room, masks, history, lines
        )
    return Trace(lines[groups[-1]], objective, converged, list(history[: rounds + 1])), masks


def flag_lines(data: Floats, groups: Groups, lines: Floats) -> Mask:
    """Flag each row by its group's line, in the rows' original order."""
    starts, flags = groups.starts, np.empty(data.shape[1], np.bool_)
    pool.run(
        lambda run: flag_groups(data, starts[run.start :], lines[run], np.empty((2, TILE)), flags),
        batches(starts, _TRIM_RUN),
    )
    return flags[groups.places] if len(groups.codes) else flags
