"""The entry points: a line for each group of some columns, and rows against those lines."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base import status
from polars_outliers.base.statistics import LineRequest
from polars_outliers.kernels.bits import count_bits, first_bits
from polars_outliers.kernels.jit import Bytes, Floats, Indices, Ints, Mask, kernel
from polars_outliers.kernels.lanes import (
    LANES,
    SET_FIRST,
    fill,
    look_up,
    magnitude,
    pack,
    read_within,
    write_within,
)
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
from polars_outliers.kernels.sources.blocks import BlockSource, Column, group_runs, offsets
from polars_outliers.kernels.sources.grouping import Groups
from polars_outliers.kernels.sources.values import read_only
from polars_outliers.kernels.trimming.columns import Columns
from polars_outliers.kernels.trimming.steps import PackedGroups

# Up to this size a group is fitted with all its rows at hand. Beyond it, rounds that touch only
# the rows near the cut repay the Python that drives them.
MAX_SMALL_ROWS = 1 << 16
# The rows in a batch of small groups: enough to hide its Python, and few enough to copy.
# The threads get equally many batches, and four or more. A robust fit is far more work a row.
_TRIMMED_BATCH, _ROBUST_BATCH, _LARGEST_BATCH = 1 << 15, 1 << 11, 1 << 18
# A search runs its starts on this many rows at most, and a row beyond is this many times cheaper.
_SEARCHED_ROWS, _CHEAPER = 300, 3

# Each field of `LineRequest.fields`, with a value for each group. NaN stands for null.
Fields = dict[str, NDArray[Any]]
# A term's numbers under their names among the fields: for a predictor, and for the response.
_PREDICTOR_FIELDS = {"centre": "centre", "coef": "coef", "drift": "error"}
_RESPONSE_FIELDS = {"level": "centre", "slack": "error"}
# What a row may be, other than within its margin.
_SUSPECT, _OUTLIER, _UNJUDGED = 1, 2, 3
# The rule's own formulas sum in another order, and so decide within this share of the margin, and
# for values so large that a fence may overflow.
_MARGIN_DOUBT, _HUGE = 1e-9, 1e300
_SET_FIRST = SET_FIRST.astype(np.uint32)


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
    share = -(-int(sizes.sum()) // pool.width())
    rows = max(-(-share // max(-(-share // _LARGEST_BATCH), 4)), fewest)
    return [run.stop for run in group_runs(offsets(sizes), rows)]


def fit_source(source: BlockSource, size: int, request: LineRequest, max_values: int) -> Fields:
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
        finish_block(rows, fit.lines[0], fit.margins, group.gate, scratch, own, kept[span])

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


class Listed(NamedTuple):
    """Rising row numbers. A row is in one list at most."""

    candidates: Indices
    outliers: Indices  # So far beyond their margin that no way of rounding brings them back.
    unjudged: Indices


@kernel
def _list_far_rows(
    block: Floats, codes: Indices, numbers: Floats, residuals: Floats, far: Indices
) -> int:
    """Give the residuals, and list and count the rows not well within their group's least margin.

    This reads every row, so it takes only the `numbers` that it needs, which stay in the cache.
    """
    p, size, count = len(block) - 1, len(residuals), 0
    for i in range(0, size, LANES):
        height = fill(0.0)
        for j in range(p):
            centre, coef = look_up(numbers[j], codes, i)
            height += coef * (read_within(block[j], i, 0) - centre)
        level, margin = look_up(numbers[p], codes, i)
        residual = read_within(block[p], i, 0) - (level + height)
        write_within(residual, residuals, i)
        bits = ~pack(magnitude(residual) <= margin) & first_bits(size - i, LANES)
        for half in range(2):
            byte = bits >> 8 * half & 255
            write_within(read_within(_SET_FIRST, 8 * byte, 0, 8) + (i + 8 * half), far, count)
            count += count_bits(byte)
    return count


@kernel
def _sort_rows(
    block: Floats, codes: Indices, lines: Lines, margins: Margins, rows: Indices, kinds: Bytes
) -> None:
    """Tell what kind each of some rows is."""
    p = len(block) - 1
    for k, i in enumerate(rows):
        g = codes[i] if len(codes) else np.uint32(0)
        height, error, value = 0.0, lines[g, p]["error"], block[p, i]
        for j in range(p):
            term = lines[g, j]
            offset = block[j, i] - term["centre"]
            height, error = height + term["coef"] * offset, error + term["error"] * abs(offset)
        expected = lines[g, p]["centre"] + height
        margin = margin_at(margins[g], height, value - expected)
        excess, doubt = abs(value - expected) - (margin + error), _MARGIN_DOUBT * margin + error / 2
        if abs(value) + abs(expected) + margin < _HUGE:
            kinds[k] = _OUTLIER if excess > doubt else _SUSPECT * (excess > -doubt)
        elif not (abs(expected) < np.inf or np.isnan(value)) and margins[g]["margin"] >= 0:
            kinds[k] = _UNJUDGED
        else:
            kinds[k] = _SUSPECT * (excess > -doubt or abs(value) == np.inf)


def find_candidates(
    columns: Sequence[Column], codes: Indices, fields: Mapping[str, NDArray[Any]]
) -> Listed:
    """Find the rows that are or may be outliers, and those that a predictor leaves without fences.

    The columns are the predictors and the response. Without codes there is one group. A missing
    response is in no list, and a group without a margin lists only infinite responses.
    """
    lines, margins = _lines(fields, len(columns) - 1), _margins(fields)
    numbers = _numbers(fields, len(columns) - 1)

    def step(block: Floats, span: slice) -> list[Indices]:
        own, far = read_only(codes[span]), np.empty(block.shape[1], np.uint32)
        far = far[: _list_far_rows(block, own, numbers, np.empty(len(far)), far)]
        _sort_rows(block, own, lines, margins, far, kinds := np.empty(len(far), np.uint8))
        return [far[kinds == kind] + span.start for kind in (_SUSPECT, _OUTLIER, _UNJUDGED)]

    return Listed(*map(np.concatenate, zip(*Columns.of(columns).each(step), strict=True)))


def find_residuals(
    columns: Sequence[Column], codes: Indices, fields: Mapping[str, NDArray[Any]]
) -> Floats:
    """Give each response less its fitted value. The arguments are those of `find_candidates`."""
    numbers, found = _numbers(fields, len(columns) - 1), np.empty(len(columns[0]))

    def step(block: Floats, span: slice) -> None:
        far = np.empty(block.shape[1], np.uint32)
        _list_far_rows(block, read_only(codes[span]), numbers, found[span], far)

    Columns.of(columns).each(step)
    return found


def _numbers(fields: Mapping[str, NDArray[Any]], predictors: int) -> Floats:
    """Give pairs by group: each predictor's centre and slope, the level and a lesser margin."""
    pairs = [(fields[f"centre{j}"], fields[f"coef{j}"]) for j in range(predictors)]
    pairs.append((fields["level"], (1 - _MARGIN_DOUBT) * fields["margin"]))
    return np.array(list(map(np.column_stack, pairs)), np.float64)


def _margins(fields: Mapping[str, NDArray[Any]]) -> Margins:
    margins = new_margins(fields["margin"])
    for name in MARGIN_FIELDS:
        margins[name] = fields.get(name, np.nan)
    return margins


def _lines(fields: Mapping[str, NDArray[Any]], predictors: int) -> Lines:
    lines = new_lines(len(fields["margin"]), predictors + 1)
    for name, part in _RESPONSE_FIELDS.items():
        lines[part][:, -1] = fields[name]
    for name, part in _PREDICTOR_FIELDS.items():
        for j in range(predictors):
            lines[part][:, j] = fields[f"{name}{j}"]
    return lines
