"""What the engines call: a line for each group, and rows against those lines."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base import status
from polars_outliers.base.statistics import LineRequest
from polars_outliers.kernels.jit import Floats, Indices, Ints
from polars_outliers.kernels.regression.fit import Fit, LineModel, fit_trimmed
from polars_outliers.kernels.regression.large import LargeGroup
from polars_outliers.kernels.regression.margins import MARGIN_FIELDS, new_margins
from polars_outliers.kernels.regression.passes import Passes
from polars_outliers.kernels.regression.robust import fit_robust
from polars_outliers.kernels.regression.small import SmallGroups
from polars_outliers.kernels.regression.suspects import Examined, Fitted, add_predictor, list_rows
from polars_outliers.kernels.regression.terms import Lines, new_lines
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import (
    Column,
    Source,
    batches,
    floats,
    offsets,
    read_only,
    spans,
)
from polars_outliers.kernels.sources.grouping import Groups
from polars_outliers.kernels.trimming.batch import Batch

# Up to this size a group is fitted with all its rows at hand. Beyond it, rounds that touch only
# the rows near the cut repay the Python that drives them.
KERNEL_ROWS = 1 << 16
# The rows in a batch of small groups: enough to hide its Python, and few enough to stay in the
# cache. Between those bounds each thread gets four batches. A robust fit is far more work a row.
_TRIMMED_BATCH, _ROBUST_BATCH, _LARGEST_BATCH = 1 << 15, 1 << 11, 1 << 16
# A search runs its starts on this many rows at most, and a row beyond is this many times cheaper.
_SEARCHED_ROWS, _CHEAPER = 300, 3

# Each field of `LineRequest.fields`, with a value for each group. NaN stands for null.
Fields = dict[str, NDArray[Any]]
# A term's numbers under their names among the fields: for a predictor, and for the response.
_PREDICTOR_FIELDS = {"centre": "centre", "coef": "coef", "drift": "error"}
_RESPONSE_FIELDS = {"level": "centre", "slack": "error"}
# The fitted values of this many rows stay in the second-level cache.
_EXAMINED_ROWS = 1 << 15


def fit_lines(rows: LineModel, remember: bool = False) -> Fit:
    """Fit groups as their request's recipe says."""
    # Groups without a line carry NaN through every step, and huge values may overflow an estimate.
    with np.errstate(all="ignore"):
        return (fit_trimmed if rows.request.recipe.cutoff is None else fit_robust)(rows, remember)


def measure(columns: Sequence[Column], groups: Groups, request: LineRequest) -> Fields:
    """Fit a line to each group. The columns are the request's inputs."""
    starts, large = groups.starts, np.flatnonzero(groups.sizes > KERNEL_ROWS)
    data = np.empty((len(columns), starts[-1]))
    for column, row in zip(columns, data, strict=True):
        groups.arrange(column, row)
    cuts = {0, *_batch_ends(groups.sizes, request), *large.tolist(), *(large + 1).tolist()}
    runs = list(pairwise(sorted(cuts))) or [(0, 0)]

    def fit_small(run: tuple[int, int]) -> tuple[int, Fields]:
        own = starts[run[0] : run[1] + 1]
        batch = Batch.of_usable(data[:, own[0] : own[-1]].copy(), own - own[0])
        return run[0], _answer(SmallGroups(batch, request))

    def fit_large(g: int) -> tuple[int, Fields]:
        rows = data[:, starts[g] : starts[g + 1]]
        return g, _answer(LargeGroup(Passes.of_arrays(rows[:-1].T, rows[-1], request)))

    found = dict(pool.run_outer(fit_large, large.tolist()))
    found.update(pool.run(fit_small, [run for run in runs if run[0] not in found]))
    return {
        name: np.concatenate([found[first][name] for first, _ in runs]) for name in request.fields
    }


def _batch_ends(sizes: Ints, request: LineRequest) -> list[int]:
    """Cut groups into batches of about equal work."""
    fewest = _TRIMMED_BATCH
    if request.recipe.cutoff is not None:
        fewest = max(_ROBUST_BATCH // len(request.predictors), 1)
        sizes = np.minimum(sizes, _SEARCHED_ROWS + (sizes - _SEARCHED_ROWS) // _CHEAPER)
    rows = int(np.clip(sizes.sum() // (4 * pool.width()), fewest, _LARGEST_BATCH))
    return [run.stop for run in batches(offsets(sizes), rows)]


def measure_source(source: Source, size: int, request: LineRequest, room: int) -> Fields:
    """Fit one group by passes, holding about `room` values."""
    return _answer(LargeGroup(Passes(source, request, size, room)))


def _answer(rows: LineModel) -> Fields:
    fit = fit_lines(rows)
    fields: Fields = {"n": fit.counts, "status": fit.status, "scale": fit.scale}
    fields |= {"step": fit.steps} if rows.request.logged else {}
    fields |= {name: fit.margins[name] for name in MARGIN_FIELDS}
    fields |= {name: fit.lines[part][:, -1] for name, part in _RESPONSE_FIELDS.items()}
    for name, part in _PREDICTOR_FIELDS.items():
        fields |= {f"{name}{j}": fit.lines[part][:, j] for j in range(len(rows.request.predictors))}
    lowest = highest = np.full(len(fit.counts), np.nan)
    if len(fit.judging):
        _, lowest, highest = fit.census or rows.census(fit.lines, fit.margins, fit.judging)
    for name, end in (("kept_min", lowest), ("kept_max", highest)):
        fields[name] = np.where((fit.status == status.OK) & np.isfinite(end), end, np.nan)
    return fields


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
    lines = _lines(fields, len(predictors))

    def run(span: slice) -> Examined:
        size, own = span.stop - span.start, read_only(codes[span])
        fitted, rows = (
            _fitted(predictors, span, own, lines),
            Examined(*np.empty((2, size), np.int64)),
        )
        counts = list_rows(floats(response, span), own, lines, margins, fitted, rows)
        return Examined(*(each[:n] + span.start for each, n in zip(rows, counts, strict=True)))

    parts = pool.run(run, spans(len(response), _EXAMINED_ROWS) or [slice(0, 0)])
    return Examined(*map(np.concatenate, zip(*parts, strict=True)))


def residuals(
    columns: Sequence[Column], codes: Indices, fields: Mapping[str, NDArray[Any]]
) -> Floats:
    """Give each response less its fitted value. The arguments are those of `examine`."""
    *predictors, response = columns
    lines, found = _lines(fields, len(predictors)), np.empty(len(response))

    def run(span: slice) -> None:
        own = read_only(codes[span])
        heights = _fitted(predictors, span, own, lines).heights
        with np.errstate(all="ignore"):
            found[span] = floats(response, span) - (
                fields["level"][own if len(own) else 0] + heights
            )

    pool.run(run, spans(len(response), _EXAMINED_ROWS))
    return found


def _lines(fields: Mapping[str, NDArray[Any]], predictors: int) -> Lines:
    lines = new_lines(len(fields["margin"]), predictors + 1)
    for name, part in _RESPONSE_FIELDS.items():
        lines[part][:, -1] = fields[name]
    for name, part in _PREDICTOR_FIELDS.items():
        for j in range(predictors):
            lines[part][:, j] = fields[f"{name}{j}"]
    return lines


def _fitted(predictors: Sequence[Column], span: slice, codes: Indices, lines: Lines) -> Fitted:
    fitted = Fitted(*np.zeros((2, span.stop - span.start)))
    for j, column in enumerate(predictors):
        add_predictor(floats(column, span), codes, lines, j, fitted)
    return fitted
