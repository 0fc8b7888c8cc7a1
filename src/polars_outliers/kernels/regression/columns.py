"""The entry points: a line for each group of some columns, and rows against those lines."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base import status
from polars_outliers.base.statistics import LineRequest
from polars_outliers.kernels.jit import Floats, Indices, Ints, Mask, kernel
from polars_outliers.kernels.regression.fit import LineFits, LineGroups, fit_lines
from polars_outliers.kernels.regression.large_group import LargeGroup
from polars_outliers.kernels.regression.passes import Passes, finish_block
from polars_outliers.kernels.regression.residuals import (
    MARGIN_FIELDS,
    Design,
    Lines,
    Margins,
    Residuals,
    Tile,
    margin_at,
    new_lines,
    new_margins,
)
from polars_outliers.kernels.regression.small_groups import SmallGroups, judge, one_group
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import (
    Column,
    Source,
    floats,
    group_runs,
    offsets,
    spans,
)
from polars_outliers.kernels.sources.grouping import Groups
from polars_outliers.kernels.sources.values import read_only
from polars_outliers.kernels.trimming.steps import PackedGroups

# Up to this size a group is fitted with all its rows at hand. Beyond it, rounds that touch only
# the rows near the cut repay the Python that drives them.
MAX_SMALL_ROWS = 1 << 16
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
_BLOCK_ROWS = 1 << 15

# A row is suspect a little short of its limit, which others may sum in another order.
_MARGIN_SHARE, _ERROR_SHARE = 1 - 1e-9, 0.5


def fit_groups(columns: Sequence[Column], groups: Groups, request: LineRequest) -> Fields:
    """Fit a line to each group. The columns are the request's inputs."""
    starts, large = groups.starts, np.flatnonzero(groups.sizes > MAX_SMALL_ROWS)
    data = np.empty((len(columns), starts[-1]))
    for column, row in zip(columns, data, strict=True):
        groups.arrange(column, row)
    cuts = {0, *_batch_ends(groups.sizes, request), *large.tolist(), *(large + 1).tolist()}
    runs = list(pairwise(sorted(cuts))) or [(0, 0)]

    def fit_small(run: tuple[int, int]) -> tuple[int, Fields]:
        own = starts[run[0] : run[1] + 1]
        packed = PackedGroups.of_usable(data[:, own[0] : own[-1]].copy(), own - own[0])
        return run[0], _answer(SmallGroups(packed, request))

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
    return [run.stop for run in group_runs(offsets(sizes), rows)]


def fit_source(source: Source, size: int, request: LineRequest, max_values: int) -> Fields:
    """Fit one group by passes, holding about `max_values`."""
    return _answer(LargeGroup(Passes(source, request, size, max_values)))


def fit_line_to_arrays(
    x: NDArray[Any], y: NDArray[Any], request: LineRequest
) -> tuple[LineFits, Residuals, Mask]:
    """Fit one group. Also give each row's residual and flag, and whether the refit kept it."""
    judged = Residuals(np.empty(len(y)), np.empty(len(y), np.bool_))
    kept = np.zeros(len(y), np.bool_)
    fit = (_fit_large if len(y) > MAX_SMALL_ROWS else _fit_small)(x, y, request, judged, kept)
    return fit, judged, kept


def _fit_small(
    x: NDArray[Any], y: NDArray[Any], request: LineRequest, out: Residuals, kept: Mask
) -> LineFits:
    data = np.ascontiguousarray(np.vstack([x.T, y], dtype=np.float64))
    group = SmallGroups(PackedGroups.of_usable(data.copy(), np.array([0, len(y)])), request)
    fit = fit_lines(group, remember=True)
    judge(one_group(Design.of_columns(data)), fit.lines, fit.margins, out)
    kept[np.isfinite(data).all(axis=0)] = group.kept
    return fit


def _fit_large(
    x: NDArray[Any], y: NDArray[Any], request: LineRequest, out: Residuals, kept: Mask
) -> LineFits:
    passes = Passes.of_arrays(x, y, request)
    group = LargeGroup(passes)
    fit = fit_lines(group, remember=True)

    def finish(rows: Design) -> None:
        span = slice(rows.first, rows.first + len(rows.y))
        own, scratch = (
            Residuals(out.residuals[span], out.flags[span]),
            Tile.new(len(request.inputs)),
        )
        finish_block(rows, fit.lines[0], fit.margins[0], group.gate, scratch, own, kept[span])

    passes.fold(finish, lambda _: None)
    return fit


def _answer(rows: LineGroups) -> Fields:
    fit = fit_lines(rows)
    fields: Fields = {"n": fit.counts, "status": fit.status, "scale": fit.scale}
    fields |= {"step": fit.steps} if rows.request.logged else {}
    fields |= {name: fit.margins[name] for name in MARGIN_FIELDS}
    fields |= {name: fit.lines[part][:, -1] for name, part in _RESPONSE_FIELDS.items()}
    for name, part in _PREDICTOR_FIELDS.items():
        fields |= {f"{name}{j}": fit.lines[part][:, j] for j in range(len(rows.request.predictors))}
    lowest = highest = np.full(len(fit.counts), np.nan)
    if len(fit.judging):
        _, lowest, highest = fit.flag_counts or rows.count_flags(
            fit.lines, fit.margins, fit.judging
        )
    for name, end in (("kept_min", lowest), ("kept_max", highest)):
        fields[name] = np.where((fit.status == status.OK) & np.isfinite(end), end, np.nan)
    return fields


class FittedValues(NamedTuple):
    """For each row, the fitted value less the level, and the slopes' part of its rounding error."""

    heights: Floats
    errors: Floats


class Listed(NamedTuple):
    """Rising row numbers."""

    suspects: Ints
    unjudged: Ints


@kernel
def add_predictor(
    values: Floats, codes: Indices, lines: Lines, j: int, fitted: FittedValues
) -> None:
    """Add the term of predictor j. Without codes there is one group."""
    heights, errors = fitted
    for i in range(len(values)):
        term = lines[codes[i] if len(codes) else np.uint32(0), j]
        offset = values[i] - term["centre"]
        heights[i] += term["coef"] * offset
        errors[i] += term["error"] * abs(offset)


@kernel
def list_rows(
    values: Floats,
    codes: Indices,
    lines: Lines,
    margins: Margins,
    fitted: FittedValues,
    out: Listed,
) -> tuple[int, int]:
    """List the suspect and the unjudged responses, and count both."""
    suspects = unjudged = 0
    for i in range(len(values)):
        g = codes[i] if len(codes) else np.uint32(0)
        response, height = lines[g, lines.shape[1] - 1], fitted.heights[i]
        expected, value = response["centre"] + height, values[i]
        limit = _MARGIN_SHARE * margin_at(margins[g], height, value - expected)
        limit += _ERROR_SHARE * (response["error"] + fitted.errors[i])
        if abs(value - expected) > limit or abs(value) == np.inf:
            out.suspects[suspects] = i
            suspects += 1
        if not abs(expected) < np.inf and margins[g]["margin"] >= 0 and not np.isnan(value):
            out.unjudged[unjudged] = i
            unjudged += 1
    return suspects, unjudged


def find_candidates(
    columns: Sequence[Column], codes: Indices, fields: Mapping[str, NDArray[Any]]
) -> Listed:
    """Find the rows that may be outliers, and those that a predictor leaves without a fitted value.

    The columns are the predictors and the response. Without codes there is one group. A missing
    response is in neither list, and a group without a margin lists only infinite responses.
    """
    *predictors, response = columns
    margins = new_margins(fields["margin"])
    for name in MARGIN_FIELDS:
        margins[name] = fields.get(name, np.nan)
    lines = _lines(fields, len(predictors))

    def run(span: slice) -> Listed:
        size, own = span.stop - span.start, read_only(codes[span])
        fitted, rows = (
            _fitted(predictors, span, own, lines),
            Listed(*np.empty((2, size), np.int64)),
        )
        counts = list_rows(floats(response, span), own, lines, margins, fitted, rows)
        return Listed(*(each[:n] + span.start for each, n in zip(rows, counts, strict=True)))

    parts = pool.run(run, spans(len(response), _BLOCK_ROWS) or [slice(0, 0)])
    return Listed(*map(np.concatenate, zip(*parts, strict=True)))


def find_residuals(
    columns: Sequence[Column], codes: Indices, fields: Mapping[str, NDArray[Any]]
) -> Floats:
    """Give each response less its fitted value. The arguments are those of `find_candidates`."""
    *predictors, response = columns
    lines, found = _lines(fields, len(predictors)), np.empty(len(response))

    def run(span: slice) -> None:
        own = read_only(codes[span])
        heights = _fitted(predictors, span, own, lines).heights
        with np.errstate(all="ignore"):
            found[span] = floats(response, span) - (
                fields["level"][own if len(own) else 0] + heights
            )

    pool.run(run, spans(len(response), _BLOCK_ROWS))
    return found


def _lines(fields: Mapping[str, NDArray[Any]], predictors: int) -> Lines:
    lines = new_lines(len(fields["margin"]), predictors + 1)
    for name, part in _RESPONSE_FIELDS.items():
        lines[part][:, -1] = fields[name]
    for name, part in _PREDICTOR_FIELDS.items():
        for j in range(predictors):
            lines[part][:, j] = fields[f"{name}{j}"]
    return lines


def _fitted(
    predictors: Sequence[Column], span: slice, codes: Indices, lines: Lines
) -> FittedValues:
    fitted = FittedValues(*np.zeros((2, span.stop - span.start)))
    for j, column in enumerate(predictors):
        add_predictor(floats(column, span), codes, lines, j, fitted)
    return fitted
