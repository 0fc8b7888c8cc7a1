"""The reweighted minimum covariance determinant (Rousseeuw and Van Driessen 1999)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polars_outliers.base import status
from polars_outliers.base.statistics import EllipsoidJob
from polars_outliers.kernels.covariance import ellipsoid, factors, suitability
from polars_outliers.kernels.covariance.blame import Ellipsoids
from polars_outliers.kernels.covariance.ellipsoid import CENTRE, WHITENING
from polars_outliers.kernels.covariance.large import LargeGroup
from polars_outliers.kernels.covariance.small import SmallGroups
from polars_outliers.kernels.jit import Floats, Ints, Mask
from polars_outliers.kernels.trimming.factors import (
    REWEIGHTED_SHARE,
    consistency,
    reweighting_limit,
)
from polars_outliers.kernels.trimming.steps import best_descent


class Fitted(NamedTuple):
    """By group. One that is too small or singular has NaN for its fit."""

    counts: Ints
    statuses: Ints
    objectives: Floats
    fits: Floats
    steps: Floats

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


def fit_groups(rows: SmallGroups | LargeGroup, job: EllipsoidJob) -> Fitted:
    """Fit every group. Afterwards the chosen rows are those of the refit."""
    p, n = len(job.inputs), np.maximum(rows.counts, 1)
    enough = rows.counts >= max(job.min_rows, 2 * p + 1)
    h, groups = factors.subset_sizes(n, p, job.trim), np.flatnonzero(enough)
    fits, objectives = ellipsoid.new_fits(len(n), p), np.where(enough, -np.inf, np.nan)
    if len(groups):
        raw = best_descent(rows, rows.search(h, groups, job.seed), h).fits
        groups = np.flatnonzero(~rows.singular & _has_volume(raw, job))
    if len(groups):
        fits[groups], objectives[groups] = raw[groups], ellipsoid.log_determinants(raw[groups])
        widening = consistency(h / n, p) * factors.for_few_rows(n, p, job.trim, "raw")
        kept = rows.refit_within(fits, groups, widening * reweighting_limit(p))
        widening = consistency([REWEIGHTED_SHARE], p)
        widening = widening * factors.for_few_rows(n, p, job.trim, "reweighted")
        fits[:, WHITENING:] /= np.sqrt(np.where(kept < n, widening, 1.0))[:, None, None]
    solved = _has_volume(fits, job)
    fits[~solved], steps = np.nan, np.zeros((len(n), p))
    statuses = np.select([solved, enough], [status.OK, status.SINGULAR], status.TOO_SMALL)
    if len(groups := np.flatnonzero(solved)):
        if not job.textbook:
            steps[groups] = suitability.rounding_steps(rows.sample.batch, groups, job)
        poor = _poor_groups(rows.sample, groups, fits, steps, job)
        statuses[poor] = status.POOR_FIT
        if len(poor) and not job.textbook:
            statuses[_widen(rows.sample, poor, fits, steps, job)] = status.COARSE
    return Fitted(rows.counts, statuses, objectives, fits, steps)


def _poor_groups(
    rows: SmallGroups, groups: Ints, fits: Floats, steps: Floats, job: EllipsoidJob
) -> Ints:
    """List the groups that their fits don't suit."""
    rows.measure(fits, groups)
    shapes = ellipsoids(fits, steps, job.logged, max(job.cutoff, suitability.LEAST_CUTOFF))
    return groups[suitability.is_poor(rows, groups, shapes, job.trim)]


def _widen(rows: SmallGroups, groups: Ints, fits: Floats, steps: Floats, job: EllipsoidJob) -> Ints:
    """Widen the ellipsoids that then leave out only gross errors, and list their groups."""
    limit = factors.limits(len(job.inputs), max(job.cutoff, suitability.LEAST_CUTOFF))[-1]
    # Beside a pile of zeros, the spread says nothing of how large the other values may be.
    groups, wider = groups[~np.any(suitability.piles(rows.batch, groups), axis=0)], fits.copy()
    wider[groups, WHITENING:] /= suitability.tail_ends(rows, groups, limit)[:, None, None]
    groups = groups[np.isfinite(wider[groups, WHITENING, 0])]
    if len(groups):
        groups = np.setdiff1d(groups, _poor_groups(rows, groups, wider, steps, job))
    fits[groups] = wider[groups]
    return groups


def ellipsoids(fits: Floats, steps: Floats, logged: Sequence[bool], cutoff: float) -> Ellipsoids:
    """Give fits in the form that cells are blamed by."""
    limits = factors.limits(steps.shape[1], cutoff)
    return Ellipsoids(
        fits[:, CENTRE].copy(), ellipsoid.precisions(fits), steps, np.array(logged), limits
    )


def _has_volume(fits: Floats, job: EllipsoidJob) -> Mask:
    """Tell where each column varies, given the others, by more than its type rounds it."""
    weights = np.einsum("gij,gij->gj", fits[:, WHITENING:], fits[:, WHITENING:])
    with np.errstate(over="ignore"):
        sizes = np.abs(fits[:, CENTRE]) + np.array(job.logged)
        return np.asarray((np.sqrt(weights) * sizes * job.epsilons < 1).all(axis=1))
