"""The reweighted minimum covariance determinant (Rousseeuw and Van Driessen 1999)."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base import status
from polars_outliers.base.statistics import EllipsoidRequest
from polars_outliers.base.tolerance import FENCE_EPSILONS
from polars_outliers.kernels.covariance import ellipsoid
from polars_outliers.kernels.covariance.blame import blamed, ellipsoids, explain, relative_distances
from polars_outliers.kernels.covariance.ellipsoid import CENTRE, WHITENING
from polars_outliers.kernels.covariance.groups import SAMPLE_ROWS, LargeGroup, SmallGroups
from polars_outliers.kernels.crowd import USUAL_CUTOFF, crowd_factors, largest_handful
from polars_outliers.kernels.jit import Floats, Indices, Ints, Mask
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import group_runs, offsets
from polars_outliers.kernels.sources.grouping import Groups
from polars_outliers.kernels.trimming.columns import Columns
from polars_outliers.kernels.trimming.factors import (
    ELLIPSOID_CURVES,
    REWEIGHTED_SHARE,
    consistency,
    distance_limits,
    reweighting_limit,
    small_sample,
    subset_sizes,
)
from polars_outliers.kernels.trimming.steps import PackedGroups, best_descent, max_flags

# The textbook's ellipsoid, which isn't widened, is poor if that would spare this share of the rows.
_SPARED_SHARE = 0.04

# Enough rows of a group to hold two neighbouring readings, if its rounding is coarse.
_DRAWN_ROWS = 128

# The rows of a batch: enough to hide the cost of Python, and few enough to copy.
_MIN_BATCH_ROWS, _MAX_BATCH_ROWS = 1 << 11, 1 << 15


class EllipsoidFits(NamedTuple):
    """By group. One that is too small or singular has NaN for its fit."""

    counts: Ints
    statuses: Ints
    objectives: Floats
    fits: Floats
    steps: Floats
    # By column, the range of the values in the rows that are no outliers.
    lowest: Floats
    highest: Floats

    @property
    def covariances(self) -> Floats:
        found = np.full_like(self.fits[:, WHITENING:], np.nan)
        solved = ~np.isnan(self.fits[:, CENTRE, 0])
        whitening = self.fits[solved, WHITENING:]
        # Without their units, the columns' sizes can't spoil the inverse.
        units = whitening.diagonal(axis1=1, axis2=2)
        roots = np.linalg.inv(whitening / units[:, None]) / units[:, :, None]
        found[solved] = np.einsum("gij,gkj->gik", roots, roots)
        return found


def fit_ellipsoids(rows: SmallGroups | LargeGroup, request: EllipsoidRequest) -> EllipsoidFits:
    """Fit every group. Afterwards the chosen rows are those of the refit."""
    p, n = len(request.inputs), np.maximum(rows.counts, 1)
    enough = rows.counts >= max(request.min_rows, 2 * p + 1)
    h, groups = subset_sizes(n, p, request.trim), np.flatnonzero(enough)
    fits, objectives = ellipsoid.new_fits(len(n), p), np.where(enough, -np.inf, np.nan)
    if len(groups):
        raw = best_descent(rows, rows.search(h, groups, request.seed), h).fits
        groups = np.flatnonzero(~rows.singular & _has_volume(raw, request))
    if len(groups):
        fits[groups], objectives[groups] = raw[groups], ellipsoid.log_determinants(raw[groups])
        widening = consistency(h / n, p) * small_sample(ELLIPSOID_CURVES, "raw", n, p, request.trim)
        kept = rows.refit_within(fits, groups, widening * reweighting_limit(p))
        widening = consistency([REWEIGHTED_SHARE], p)
        widening = widening * small_sample(ELLIPSOID_CURVES, "reweighted", n, p, request.trim)
        fits[:, WHITENING:] /= np.sqrt(np.where(kept < n, widening, 1.0))[:, None, None]
    solved = _has_volume(fits, request)
    fits[~solved], steps = np.nan, np.zeros((len(n), p))
    statuses = np.select([solved, enough], [status.OK, status.SINGULAR], status.TOO_SMALL)
    lowest, highest = np.full((2, len(n), p), np.nan)
    fitted = EllipsoidFits(rows.counts, statuses, objectives, fits, steps, lowest, highest)
    if len(groups := np.flatnonzero(solved)):
        _suit_rows(fitted, rows.sample, groups, request)
    return fitted


def _suit_rows(
    fitted: EllipsoidFits, rows: SmallGroups, groups: Ints, request: EllipsoidRequest
) -> None:
    """Widen the ellipsoids that cut through a crowd, and withdraw those that flag too many rows."""
    fits, size = fitted.fits, len(fitted.fits)
    if not request.textbook:
        fitted.steps[groups] = _rounding_steps(rows.packed, groups, request)
    rows.update_squares(fits, groups)
    distances, codes, judged = _flagged_rows(fitted, rows, groups, request)
    widening = crowd_factors(distances, codes, judged)[1]
    remaining = np.bincount(codes[distances > widening[codes]], minlength=size)
    poor = remaining > max_flags(judged, request.trim)
    if request.textbook:
        spared = np.bincount(codes, minlength=size) - remaining
        poor |= spared > _SPARED_SHARE * judged + largest_handful(judged)
        fitted.statuses[poor] = status.POOR_FIT
        return
    fitted.statuses[widening > 1], fitted.statuses[poor] = status.COARSE, status.POOR_FIT
    fits[:, WHITENING:] /= widening[:, None, None]
    limits = distance_limits(rows.columns, request.cutoff)[-1] * widening**2
    ellipsoid.find_ranges(
        rows.packed, groups[~poor[groups]], rows.squares, limits, fitted.lowest, fitted.highest
    )


def _flagged_rows(
    fitted: EllipsoidFits, rows: SmallGroups, groups: Ints, request: EllipsoidRequest
) -> tuple[Floats, Indices, Ints]:
    """Give the flagged rows' distances over their limit, their groups, and each group's size.

    Incomplete rows count too, as they may be of another kind than those that were learned from.
    """
    cutoff, size = max(request.cutoff, USUAL_CUTOFF), len(fitted.fits)
    shapes = ellipsoids(fitted.fits, fitted.steps, request.logged, cutoff, np.zeros(size, np.bool_))
    far = np.flatnonzero(rows.of_groups(groups) & (rows.squares > shapes.limits[-1]))
    data, codes = rows.packed.data[:, far], rows.codes[far].astype(np.uint32)
    distances, judged = np.sqrt(rows.squares[far] / shapes.limits[-1]), rows.counts
    if len(rows.incomplete.codes):
        own = relative_distances(*rows.incomplete, shapes)
        judged = judged + np.bincount(rows.incomplete.codes, minlength=size)
        data = np.hstack([data, rows.incomplete.data[:, own > 1]])
        codes = np.append(codes, rows.incomplete.codes[own > 1])
        distances = np.append(distances, own[own > 1])
    # Rounding alone can put a row far out, and then none of its cells is blamed.
    with np.errstate(invalid="ignore"):
        flagged = (blamed(data, explain(data, codes, shapes)) & np.isfinite(data)).any(axis=0)
    return distances[flagged], codes[flagged], judged


def _has_volume(fits: Floats, request: EllipsoidRequest) -> Mask:
    """Tell where each column varies, given the others, by more than its type rounds it."""
    weights = np.einsum("gij,gij->gj", fits[:, WHITENING:], fits[:, WHITENING:])
    with np.errstate(over="ignore"):
        sizes = np.abs(fits[:, CENTRE]) + np.array(request.logged)
        return np.asarray((np.sqrt(weights) * sizes * request.epsilons < 1).all(axis=1))


def _rounding_steps(packed: PackedGroups, groups: Ints, request: EllipsoidRequest) -> Floats:
    """Give each column's least gap in its middle half, which is tiny unless it is rounded."""
    steps, quarter = np.empty((len(groups), len(request.inputs))), _DRAWN_ROWS // 4
    for j, values in enumerate(_sorted(packed, groups)):
        error = 2 * FENCE_EPSILONS * request.epsilons[j]
        values = np.exp(values) if request.logged[j] else values
        below, above = values[:, :-1], values[:, 1:]
        middle = (above >= values[:, [quarter]]) & (below <= values[:, [-quarter]])
        with np.errstate(over="ignore"):
            gaps = above - below
        counted = middle & (gaps > error * np.abs(above))
        steps[:, j] = np.where(counted, gaps, np.inf).min(axis=1)
    return np.where(np.isfinite(steps), steps, 0.0)


def _sorted(packed: PackedGroups, groups: Ints) -> Iterator[Floats]:
    """Give some rows of each column, at uneven intervals, sorted within each group."""
    places = np.arange(_DRAWN_ROWS) + np.sqrt(2) * np.arange(_DRAWN_ROWS) ** 2 % 1
    spaced = (places * packed.counts[groups, None] / _DRAWN_ROWS).astype(np.int64)
    return (np.sort(column[packed.starts[groups, None] + spaced]) for column in packed.data)


def fit_groups(
    columns: Columns, groups: Groups, request: EllipsoidRequest
) -> dict[str, NDArray[Any]]:
    """Fit an ellipsoid to each group of some columns, and give the request's fields."""
    sizes, starts = groups.sizes, groups.starts
    if not len(sizes):
        return {field: np.empty(0, np.int64) for field in request.fields}
    order = None
    if len(sizes) > 1:
        order, columns = _ordered_rows(groups), columns.converted()
    small, large = np.flatnonzero(sizes <= SAMPLE_ROWS), np.flatnonzero(sizes > SAMPLE_ROWS)

    def fit_small(own: Ints) -> EllipsoidFits:
        ends = offsets(sizes[own])
        places = np.repeat(starts[own] - ends[:-1], sizes[own]) + np.arange(ends[-1])
        data = (columns if order is None else columns.only(order[places])).read()
        return fit_ellipsoids(SmallGroups.of_rows(data, ends), request)

    def fit_large(g: int) -> EllipsoidFits:
        own = columns if order is None else columns.only(order[starts[g] : starts[g + 1]])
        return fit_ellipsoids(LargeGroup(own.gathered(), request.seed), request)

    rows = int(np.clip(starts[-1] // (2 * pool.size()), _MIN_BATCH_ROWS, _MAX_BATCH_ROWS))
    runs = [small[run] for run in group_runs(offsets(sizes[small]), rows)] if len(small) else []
    parts = [*pool.run(fit_small, runs), *pool.run_outer(fit_large, large.tolist())]
    back = np.argsort(np.concatenate([small, large]))
    fitted = EllipsoidFits(*(np.concatenate(each)[back] for each in zip(*parts, strict=True)))
    answer: dict[str, NDArray[Any]] = {
        "n": fitted.counts,
        "status": fitted.statuses.astype(np.uint8),
        "shares_blame": np.ones(len(sizes)),
    }
    covariances = fitted.covariances
    for j in range(len(request.inputs)):
        answer |= {f"centre{j}": fitted.fits[:, CENTRE, j], f"step{j}": fitted.steps[:, j]}
        answer |= {f"kept_min{j}": fitted.lowest[:, j], f"kept_max{j}": fitted.highest[:, j]}
        answer |= {f"cov{j} {k}": covariances[:, j, k] for k in range(j + 1)}
    return answer


def fit_ellipsoid_to_array(
    x: NDArray[Any], request: EllipsoidRequest
) -> tuple[EllipsoidFits, Floats, Mask]:
    """Fit one group. Also give every row's squared distance, and whether the refit kept it."""
    columns = Columns.of(list(x.T), request.logged)
    if len(x) > SAMPLE_ROWS:
        rows: SmallGroups | LargeGroup = LargeGroup(columns, request.seed)
        fitted, kept = fit_ellipsoids(rows, request), rows.chosen
    else:
        rows = SmallGroups.of_rows(columns.read(), np.array([0, len(x)]))
        fitted, kept = fit_ellipsoids(rows, request), np.zeros(len(x), np.bool_)
        kept[np.isfinite(x).all(axis=1)] = rows.chosen[: rows.counts[0]]
    squares, is_singular = rows.squares, fitted.statuses[0] == status.SINGULAR

    def step(block: Floats, span: slice) -> None:
        ellipsoid.fill_squares(block, fitted.fits[0], squares[span])
        if np.isinf(squares[span]).any():
            squares[span][np.isnan(block).any(axis=0) | is_singular] = np.nan

    columns.each(step)
    return fitted, squares, kept & ~is_singular


def _ordered_rows(groups: Groups) -> Indices:
    """List the rows group after group."""
    order = np.empty_like(groups.places)
    order[groups.places] = np.arange(len(order), dtype=np.uint32)
    return order
