"""The reweighted minimum covariance determinant (Rousseeuw and Van Driessen 1999)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polars_outliers.base import status
from polars_outliers.base.statistics import EllipsoidRequest
from polars_outliers.kernels.covariance import ellipsoid, factors, suitability
from polars_outliers.kernels.covariance.blame import Ellipsoids, blamed, explain, relative_distances
from polars_outliers.kernels.covariance.ellipsoid import CENTRE, WHITENING
from polars_outliers.kernels.covariance.large import LargeGroup
from polars_outliers.kernels.covariance.small import SmallGroups
from polars_outliers.kernels.crowd import USUAL_CUTOFF, crowd_factors, largest_handful
from polars_outliers.kernels.jit import Floats, Indices, Ints, Mask
from polars_outliers.kernels.trimming.batch import most_flags
from polars_outliers.kernels.trimming.factors import (
    REWEIGHTED_SHARE,
    consistency,
    reweighting_limit,
)
from polars_outliers.kernels.trimming.steps import best_descent

# The textbook's ellipsoid, which isn't widened, is poor if that would spare this share of the rows.
_SPARED_SHARE = 0.04


class Fitted(NamedTuple):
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


def fit_groups(rows: SmallGroups | LargeGroup, request: EllipsoidRequest) -> Fitted:
    """Fit every group. Afterwards the chosen rows are those of the refit."""
    p, n = len(request.inputs), np.maximum(rows.counts, 1)
    enough = rows.counts >= max(request.min_rows, 2 * p + 1)
    h, groups = factors.subset_sizes(n, p, request.trim), np.flatnonzero(enough)
    fits, objectives = ellipsoid.new_fits(len(n), p), np.where(enough, -np.inf, np.nan)
    if len(groups):
        raw = best_descent(rows, rows.search(h, groups, request.seed), h).fits
        groups = np.flatnonzero(~rows.singular & _has_volume(raw, request))
    if len(groups):
        fits[groups], objectives[groups] = raw[groups], ellipsoid.log_determinants(raw[groups])
        widening = consistency(h / n, p) * factors.for_few_rows(n, p, request.trim, "raw")
        kept = rows.refit_within(fits, groups, widening * reweighting_limit(p))
        widening = consistency([REWEIGHTED_SHARE], p)
        widening = widening * factors.for_few_rows(n, p, request.trim, "reweighted")
        fits[:, WHITENING:] /= np.sqrt(np.where(kept < n, widening, 1.0))[:, None, None]
    solved = _has_volume(fits, request)
    fits[~solved], steps = np.nan, np.zeros((len(n), p))
    statuses = np.select([solved, enough], [status.OK, status.SINGULAR], status.TOO_SMALL)
    lowest, highest = np.full((2, len(n), p), np.nan)
    fitted = Fitted(rows.counts, statuses, objectives, fits, steps, lowest, highest)
    if len(groups := np.flatnonzero(solved)):
        _suit_rows(fitted, rows.sample, groups, request)
    return fitted


def _suit_rows(fitted: Fitted, rows: SmallGroups, groups: Ints, request: EllipsoidRequest) -> None:
    """Widen the ellipsoids that cut through a crowd, and withdraw those that flag too many rows."""
    fits, size = fitted.fits, len(fitted.fits)
    if not request.textbook:
        fitted.steps[groups] = suitability.rounding_steps(rows.batch, groups, request)
    rows.measure(fits, groups)
    distances, codes, judged = _flagged_rows(fitted, rows, groups, request)
    widening = crowd_factors(distances, codes, judged)[1]
    remaining = np.bincount(codes[distances > widening[codes]], minlength=size)
    poor = remaining > most_flags(judged, request.trim)
    if request.textbook:
        spared = np.bincount(codes, minlength=size) - remaining
        fitted.statuses[poor | (spared > _SPARED_SHARE * judged + largest_handful(judged))] = (
            status.POOR_FIT
        )
        return
    fitted.statuses[widening > 1], fitted.statuses[poor] = status.COARSE, status.POOR_FIT
    fits[:, WHITENING:] /= widening[:, None, None]
    limits = factors.limits(rows.columns, request.cutoff)[-1] * widening**2
    ellipsoid.find_ranges(
        rows.batch, groups[~poor[groups]], rows.squares, limits, fitted.lowest, fitted.highest
    )


def _flagged_rows(
    fitted: Fitted, rows: SmallGroups, groups: Ints, request: EllipsoidRequest
) -> tuple[Floats, Indices, Ints]:
    """Give the flagged rows' distances over their limit, their groups, and each group's size.

    Incomplete rows count too, as they may be of another kind than those that were learned from.
    """
    cutoff, size = max(request.cutoff, USUAL_CUTOFF), len(fitted.fits)
    shapes = ellipsoids(fitted.fits, fitted.steps, request.logged, cutoff, np.zeros(size, np.bool_))
    far = np.flatnonzero(rows.of_groups(groups) & (rows.squares > shapes.limits[-1]))
    data, codes = rows.batch.data[:, far], rows.codes[far].astype(np.uint32)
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


def ellipsoids(
    fits: Floats, steps: Floats, logged: Sequence[bool], cutoff: float, shares_blame: Mask
) -> Ellipsoids:
    """Give fits in the form that cells are blamed by."""
    centres, limits = fits[:, CENTRE].copy(), factors.limits(steps.shape[1], cutoff)
    precisions = ellipsoid.precisions(fits)
    return Ellipsoids(centres, precisions, steps, np.array(logged), limits, shares_blame)


def _has_volume(fits: Floats, request: EllipsoidRequest) -> Mask:
    """Tell where each column varies, given the others, by more than its type rounds it."""
    weights = np.einsum("gij,gij->gj", fits[:, WHITENING:], fits[:, WHITENING:])
    with np.errstate(over="ignore"):
        sizes = np.abs(fits[:, CENTRE]) + np.array(request.logged)
        return np.asarray((np.sqrt(weights) * sizes * request.epsilons < 1).all(axis=1))
