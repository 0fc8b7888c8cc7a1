"""Lines for groups that lie one after another in memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base.jit import Floats, Indices, Ints, Mask
from polars_outliers.base.statistics import LineJob
from polars_outliers.regression import search, terms
from polars_outliers.regression.concentrate import refit
from polars_outliers.regression.large import fit_large
from polars_outliers.regression.line import COUNT, TILE, flag_groups
from polars_outliers.regression.margins import MARGIN_FIELDS, new_margins
from polars_outliers.regression.robust import robust_groups
from polars_outliers.regression.suspects import Examined, Fitted, add_predictor, list_rows
from polars_outliers.regression.sweeps import Sweeper
from polars_outliers.regression.trim import trim_groups
from polars_outliers.regression.work import Trace, most_rounds, new_lines, new_work
from polars_outliers.sources import pool
from polars_outliers.sources.blocks import (
    Column,
    Source,
    batches,
    floats,
    offsets,
    read_only,
    spans,
)
from polars_outliers.sources.grouping import Groups

# Up to this size a group is fitted inside one kernel call. Beyond it, rounds that touch only the
# rows near the cut repay the Python that drives them.
KERNEL_ROWS = 1 << 16
# The rows in one call: a few milliseconds' work or more, and few enough to share out evenly.
_TRIM_RUN, _ROBUST_RUN = 1 << 16, 1 << 11


# Each field of `LineJob.fields`, with a value for each group. NaN stands for null.
Fields = dict[str, NDArray[Any]]
# A term's numbers under their names among the fields: for a predictor, and for the response.
_PREDICTOR_FIELDS = {"centre": "centre", "coef": "coef", "drift": "error"}
_RESPONSE_FIELDS = {"level": "centre", "slack": "error"}
# The fitted values of this many rows stay in the second-level cache.
_EXAMINED_ROWS = 1 << 15


def measure(columns: Sequence[Column], groups: Groups, job: LineJob) -> Fields:
    """Fit a line to each group. The columns are the job's inputs."""
    return _fields(job, fit_groups(lay_out(columns, groups), groups.starts, job))


def measure_source(source: Source, size: int, job: LineJob, room: int) -> Fields:
    """Fit one group by passes, holding about `room` values."""
    return _fields(job, fit_large(Sweeper(source, job, size, room)).line[None])


def _fields(job: LineJob, lines: Floats) -> Fields:
    found = dict.fromkeys(job.fields, np.full(len(lines), np.nan)) | dict(
        zip(job.fields, lines.T, strict=False)
    )
    return found | {"n": found["n"].astype(np.int64), "status": found["status"].astype(np.uint8)}


def examine(
    columns: Sequence[Column], codes: Indices, fields: Mapping[str, NDArray[Any]]
) -> Examined:
    """Find the rows that may be outliers, and those that a predictor leaves without a fitted value.

    The columns are the predictors and the response. Without codes there is one group. A missing
    response is in neither list, and a group without a margin lists only infinite responses.
    """
    *predictors, response = columns
    margins = new_margins(fields["margin"])
    for name in MARGIN_FIELDS:
        margins[name] = fields.get(name, np.nan)
    lines = terms.new_lines(len(margins), len(columns))
    for name, part in _RESPONSE_FIELDS.items():
        lines[part][:, -1] = fields[name]
    for name, part in _PREDICTOR_FIELDS.items():
        for j in range(len(predictors)):
            lines[part][:, j] = fields[f"{name}{j}"]

    def run(span: slice) -> Examined:
        size, own = span.stop - span.start, read_only(codes[span])
        fitted, rows = Fitted(*np.zeros((2, size))), Examined(*np.empty((2, size), np.int64))
        for j, column in enumerate(predictors):
            add_predictor(floats(column, span), own, lines, j, fitted)
        counts = list_rows(floats(response, span), own, lines, margins, fitted, rows)
        return Examined(*(each[:n] + span.start for each, n in zip(rows, counts, strict=True)))

    parts = pool.run(run, spans(len(response), _EXAMINED_ROWS) or [slice(0, 0)])
    return Examined(*map(np.concatenate, zip(*parts, strict=True)))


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
    return np.pad(lines, [(0, 0), (0, len(job.fields) - lines.shape[1])], constant_values=np.nan)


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
