"""Least trimmed squares, the reweighted refit, and its margin. Arrays are by group."""

import math

import numpy as np

from polars_outliers.base import status
from polars_outliers.base.tolerance import ONE_STEP
from polars_outliers.kernels.crowd import USUAL_CUTOFF
from polars_outliers.kernels.jit import Floats, Ints, Mask
from polars_outliers.kernels.regression import rounding
from polars_outliers.kernels.regression.contamination import is_swamped
from polars_outliers.kernels.regression.fit import Fit, LineModel
from polars_outliers.kernels.regression.group_kernels import Census, GroupedRows, Refit
from polars_outliers.kernels.regression.growth import Residuals, clear_crowds, grow
from polars_outliers.kernels.regression.margins import new_margins
from polars_outliers.kernels.regression.piles import mark_piles
from polars_outliers.kernels.regression.rounding import Clues
from polars_outliers.kernels.regression.scales import Reweighting, raw_scale, reweighted_scale
from polars_outliers.kernels.regression.small import SmallGroups, judge
from polars_outliers.kernels.regression.terms import is_exact, level, slack
from polars_outliers.kernels.sources.blocks import read_only
from polars_outliers.kernels.trimming.batch import kept_rows, most_flags
from polars_outliers.kernels.trimming.factors import consistency, reweighting_limit
from polars_outliers.kernels.trimming.steps import Descent, best_descent

# A row this many raw scales out is no normal tail, even where few rows make that scale too small.
_NO_TAIL = 6.0
# Residuals count as lying on the steps from this alignment. Chance gives 1 / sqrt(rows).
_ALIGNED = 0.5


def fit_robust(rows: LineModel, remember: bool = False) -> Fit:
    """Fit robust lines. With `remember`, the history holds the plain, raw and final ones."""
    recipe, n, p = rows.request.recipe, rows.counts, len(rows.request.predictors)
    assert recipe.cutoff is not None
    coefficients = p + recipe.intercept
    large_enough = (n >= recipe.min_rows) & (n > 2 * coefficients)
    fit, groups = Fit.unfitted(rows, large_enough), np.flatnonzero(large_enough)
    if not len(groups):
        return fit
    if remember:
        plain = rows.fit_all(groups)
        plain.lines[np.isnan(plain.squares)] = np.nan
        fit.history.append(plain.lines)
    h = np.maximum(kept_rows(n, recipe.trim), (n + coefficients + 1) // 2)
    raw = best_descent(rows, rows.starts(h, groups), h)
    if not len(groups := np.flatnonzero(raw.objective < np.inf)):
        return fit

    sample = rows.sample
    (residuals, trimmed), nearest = judge(sample.view(groups), raw.fits, new_margins(raw.cut))
    repeats = np.zeros(len(residuals), np.bool_)
    mark_piles(sample.batch, groups, trimmed, repeats)
    distinct = sample.without(repeats) if repeats.any() else sample
    piled = (sample.counts - distinct.counts) * n // np.maximum(sample.counts, 1)
    scale = raw_scale(raw.objective, *_less_pile(h, n, piled), p, recipe.trim)
    scale[raw.exact] = 0.0
    if rows.request.logged:
        fit.steps = _find_steps_of_logged(sample, raw, residuals, scale, nearest)
        # The fit allows for the step of a middling row, and the fences for each row's own.
        steps = np.where(fit.steps > 0, np.log1p(fit.steps / np.exp(level(raw.fits))), 0.0)
    else:
        clues = Clues(residuals, slack(raw.fits).copy(), 2 * raw.cut)
        fit.steps = steps = _find_steps(sample.view(groups), raw.exact, clues, scale)

    limit = np.maximum(math.sqrt(reweighting_limit(1)) * scale, ONE_STEP * steps)
    refit = rows.fit_within(raw.fits, new_margins(limit), groups)
    far = sample.census(raw.fits, new_margins(np.maximum(_NO_TAIL * scale, limit)), groups).flagged
    if not len(groups := np.flatnonzero(refit.squares >= 0)):
        return fit
    # A sample can't count the far rows finely enough, and many rows do without that count.
    kept, others = _less_pile(refit.counts, n, piled)
    reweighting = Reweighting(refit.squares, limit, kept, far * (sample.counts == n), others)
    scale = reweighted_scale(reweighting, p, recipe.trim)
    exact = is_exact(refit.lines, refit.squares, refit.counts)
    fit.accept(groups, refit.lines, scale, recipe.cutoff * scale, exact)
    fit.objective, fit.converged = raw.objective, raw.converged
    fit.history += [raw.fits, fit.lines] if remember else []
    if not len(groups := fit.judging):
        return fit

    _widen(fit, distinct, steps)
    poor = _flags_too_many(rows, fit, refit, n - piled, kept / others)
    poor |= is_swamped(fit, sample, distinct, steps)
    fit.withdraw(groups[poor[groups]], status.POOR_FIT)
    fit.withdraw(np.flatnonzero(np.isinf(fit.margins["margin"])), status.SINGULAR)
    return fit


def _less_pile(kept: Ints, n: Ints, piled: Ints) -> tuple[Ints, Ints]:
    piled = np.minimum(piled, kept - 1)
    return kept - piled, n - piled


def _flags_too_many(rows: LineModel, fit: Fit, refit: Refit, n: Ints, kept_share: Floats) -> Mask:
    """Take the census. Any flag is too many if the fit is exact only thanks to one row."""
    most = most_flags(n, rows.request.recipe.trim)
    fit.census = rows.census(fit.lines, fit.margins, fit.judging)
    if len(crowded := np.flatnonzero(fit.census.flagged > most)):
        # With as many bad rows as the fit withstands, it is better to flag the worst than none.
        # So the margin gets the width that it would have if they were all normal tails.
        fit.margins["margin"][crowded] *= np.sqrt(consistency(kept_share[crowded], 1))
        fit.census = rows.census(fit.lines, fit.margins, fit.judging)
    poor = fit.census.flagged > most
    if len(exact := np.flatnonzero((fit.margins["margin"] == 0) & (fit.census.flagged > 0))):
        poor |= rows.lone_rows(refit, fit.margins, exact)
    return np.asarray(poor)


def _find_steps(view: GroupedRows, is_exact: Mask, clues: Clues, scale: Floats) -> Floats:
    """Give the step to which each group's responses were rounded, or 0 if none matters."""
    steps, groups, window = np.zeros(len(scale)), view.wanted, np.empty(rounding.WINDOW)
    if len(noisy := groups[~is_exact[groups]]):
        rounding.find_steps(view._replace(wanted=noisy), clues, scale / 3, window, steps)
    if len(exact := groups[is_exact[groups]]):
        rounding.find_steps_beside_exact(view._replace(wanted=exact), clues, steps)
    return steps


def _find_steps_of_logged(
    sample: SmallGroups, raw: Descent, residuals: Floats, scale: Floats, nearest: Census
) -> Floats:
    """Find them in the responses' own units. A step matters if it does to the smallest."""
    view = sample.view(np.flatnonzero(raw.objective < np.inf))
    values = np.exp(view.rows.y)
    # Beside an exact line, the distances themselves are the steps.
    exact = np.repeat(raw.exact, np.diff(view.starts, append=len(values)))
    residuals = np.where(exact, -values * np.expm1(-residuals), residuals)
    errors = (slack(raw.fits) + 2 * sample.request.epsilons[-1]) * np.exp(nearest.highest)
    view = view._replace(rows=view.rows._replace(y=read_only(values)))
    clues = Clues(residuals, errors, 2 * raw.cut)
    return _find_steps(view, raw.exact, clues, scale * np.exp(nearest.lowest))


def _widen(fit: Fit, sample: SmallGroups, steps: Floats) -> None:
    """Widen the margins of noisy groups for rounding, for noise that grows, and for crowds."""
    margins, recipe = fit.margins, sample.request.recipe
    view = sample.view(np.flatnonzero(margins["margin"] > 0))
    judged = judge(view, fit.lines, margins)[0]
    residuals = judged.residuals
    if len(rounded := view.wanted[steps[view.wanted] > 0]):
        alignment, step = np.zeros(len(steps)), steps[rounded]
        clues = Clues(residuals, slack(fit.lines).copy(), margins["margin"] + steps)
        rounding.find_alignment(sample.view(rounded), clues, steps, alignment)
        # Where residuals come in steps, one stands for all that lie within half a step of it.
        least = np.maximum(margins["margin"][rounded], step)
        margins["margin"][rounded] = least + (alignment[rounded] > _ALIGNED) * step / 2
    if recipe.growing:
        found = Residuals(residuals, level(fit.lines), fit.scale, ONE_STEP * steps)
        grow(margins, view, found, np.full(len(margins), recipe.cutoff))
        assert recipe.cutoff is not None
        clear_crowds(margins, view, judged, level(fit.lines), max(USUAL_CUTOFF / recipe.cutoff, 1))
