"""The trimmed fit and the robust fit of lines, and their margins. Arrays are by group."""

import math
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base import status
from polars_outliers.base.statistics import LineRequest
from polars_outliers.base.tolerance import EPSILON, LINE_EPSILONS, ONE_STEP
from polars_outliers.kernels.crowd import CLUSTER_RATIO, USUAL_CUTOFF, largest_handful
from polars_outliers.kernels.jit import Floats, Ints, Mask
from polars_outliers.kernels.regression.noise import (
    STEP_WINDOW,
    NearRows,
    Noise,
    clear_crowds,
    find_alignment,
    find_steps,
    find_steps_beside_exact,
    grow,
    mark_piles,
)
from polars_outliers.kernels.regression.residuals import (
    MARGIN,
    Lines,
    Margins,
    copy_lines,
    is_exact,
    is_flat,
    level,
    new_lines,
    new_margins,
    slack,
)
from polars_outliers.kernels.regression.small_groups import (
    FlagCounts,
    GroupedRows,
    Refit,
    SmallGroups,
    judge,
)
from polars_outliers.kernels.sources.values import read_only
from polars_outliers.kernels.trimming.factors import (
    Reweighting,
    consistency,
    raw_scale,
    reweighted_scale,
    reweighting_limit,
    trimmed_scale,
)
from polars_outliers.kernels.trimming.steps import (
    MAX_ROUNDS,
    Descent,
    Refittable,
    best_descent,
    concentrate,
    kept_rows,
    max_flags,
)

# A row this many raw scales out is no normal tail, even where few rows make that scale too small.
_NO_TAIL = 6.0
# Noise count as lying on the steps from this alignment. Chance gives 1 / sqrt(rows).
_ALIGNED = 0.5

# The search for the best half only has to find its neighbourhood, and takes this share of the work.
_HALF_EFFORT = 0.04
# Few rows line up by chance, so the half's margin is widened by e to the power of this number of
# rows for each coefficient and the scale, over the spare rows. Of normal groups, 99.5% then pass.

_CHANCE_ROWS = 2.5
# A gap is sought between each two of these multiples of that margin.
_MULTIPLES = np.sqrt(2) ** np.arange(-1, 5)


class LineGroups(Refittable, Protocol):
    """Many small groups or one large one. `groups` lists those to work on, and is never empty."""

    request: LineRequest
    counts: Ints  # Of the usable rows.

    @property
    def sample(self) -> SmallGroups:
        """Each group's rows, or ten thousand of them."""

    def fit_all(self, groups: Ints) -> Refit:
        """Fit all usable rows."""

    def fit_within(self, lines: Lines, margins: Margins, groups: Ints) -> Refit:
        """Fit the rows within a constant margin of a line."""

    def starts(self, h: Ints, groups: Ints) -> list[tuple[Lines, Ints]]:
        """Search for the lines that may fit h rows best, and list the groups that have each."""

    def count_flags(self, lines: Lines, margins: Margins, groups: Ints) -> FlagCounts:
        """Count the flags."""

    def lone_rows(self, refit: Refit, margins: Margins, groups: Ints) -> Mask:
        """Tell where a coefficient rests on one row that isn't flagged."""


@dataclass
class LineFits:
    """Each group's line. A group without one has NaN, and its status says why."""

    counts: Ints
    status: NDArray[np.uint8]
    lines: Lines
    scale: Floats
    margins: Margins
    objective: Floats
    converged: Mask
    steps: Floats  # To which the responses were rounded, before any logarithm. 0 if none matters.
    flag_counts: FlagCounts | None = None
    history: list[Lines] = field(default_factory=list)

    @classmethod
    def unfitted(cls, rows: LineGroups, large_enough: Mask) -> "LineFits":
        """Begin with every group too small or singular."""
        size = len(rows.counts)
        scale, margin, objective = np.full((3, size), np.nan)
        codes = np.where(large_enough, status.SINGULAR, status.TOO_SMALL).astype(np.uint8)
        lines, converged = (
            new_lines(size, len(rows.request.inputs), np.nan),
            np.zeros(size, np.bool_),
        )
        margins = new_margins(margin)
        return cls(rows.counts, codes, lines, scale, margins, objective, converged, np.zeros(size))

    @property
    def judging(self) -> Ints:
        """The groups that have a margin."""
        return np.flatnonzero(self.status == status.OK)

    def accept(
        self, groups: Ints, lines: Lines, scale: Floats, margin: Floats, exact: Mask
    ) -> None:
        """Take some groups' lines. An exact one has no margin, and if flat too, judges nothing."""
        exact, margin, self.status[groups] = exact[groups], margin[groups], status.OK
        copy_lines(lines, groups, self.lines)
        slack(self.lines)[groups] += LINE_EPSILONS * EPSILON * margin
        self.scale[groups] = np.where(exact, 0.0, scale[groups])
        self.margins["margin"][groups] = np.where(exact, 0.0, margin)
        self.withdraw(groups[exact][is_flat(lines[groups[exact]])], status.ZERO_SPREAD)

    def withdraw(self, groups: Ints, reason: int) -> None:
        """Take away some groups' margins, and leave their lines."""
        self.status[groups], self.margins[groups] = reason, np.nan


def fit_lines(rows: LineGroups, remember: bool = False) -> LineFits:
    """Fit groups as their request's recipe says."""
    # Groups without a line carry NaN through every step, and huge values may overflow an estimate.
    with np.errstate(all="ignore"):
        return (_fit_trimmed if rows.request.recipe.cutoff is None else _fit_robust)(rows, remember)


def _fit_trimmed(rows: LineGroups, remember: bool = False) -> LineFits:
    """Fit, trim and refit. With `remember`, the history holds the line of each round."""
    recipe, n = rows.request.recipe, rows.counts
    coefficients, h = len(rows.request.predictors) + recipe.intercept, kept_rows(n, recipe.trim)
    large_enough = (n >= recipe.min_rows) & (h >= coefficients)
    fit = LineFits.unfitted(rows, large_enough)
    if not large_enough.any():
        return fit
    plain = rows.fit_all(np.flatnonzero(large_enough))
    lines, groups = plain.lines, np.flatnonzero(plain.squares >= 0)

    def note() -> None:
        if remember:
            fit.history.append(lines.copy())

    note()
    end = concentrate(rows, lines, h, groups, recipe.rounds or MAX_ROUNDS, note)
    fit.accept(groups, lines, trimmed_scale(end.objective, h, n, coefficients), end.cut, end.exact)
    fit.objective, fit.converged = end.objective, end.converged
    return fit


def _fit_robust(rows: LineGroups, remember: bool = False) -> LineFits:
    """Fit robust lines. With `remember`, the history holds the plain, raw and final ones."""
    recipe, n, p = rows.request.recipe, rows.counts, len(rows.request.predictors)
    assert recipe.cutoff is not None
    coefficients = p + recipe.intercept
    large_enough = (n >= recipe.min_rows) & (n > 2 * coefficients)
    fit, groups = LineFits.unfitted(rows, large_enough), np.flatnonzero(large_enough)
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
    mark_piles(sample.packed, groups, trimmed, repeats)
    distinct = sample.without(repeats) if repeats.any() else sample
    piled = (sample.counts - distinct.counts) * n // np.maximum(sample.counts, 1)
    scale = raw_scale(raw.objective, *_less_pile(h, n, piled), p, recipe.trim)
    scale[raw.exact] = 0.0
    if rows.request.logged:
        fit.steps = _find_steps_of_logged(sample, raw, residuals, scale, nearest)
        # The fit allows for the step of a middling row, and the fences for each row's own.
        steps = np.where(fit.steps > 0, np.log1p(fit.steps / np.exp(level(raw.fits))), 0.0)
    else:
        near_rows = NearRows(residuals, slack(raw.fits).copy(), 2 * raw.cut)
        fit.steps = steps = _find_steps(sample.view(groups), raw.exact, near_rows, scale)

    limit = np.maximum(math.sqrt(reweighting_limit(1)) * scale, ONE_STEP * steps)
    refit = rows.fit_within(raw.fits, new_margins(limit), groups)
    far = sample.count_flags(
        raw.fits, new_margins(np.maximum(_NO_TAIL * scale, limit)), groups
    ).flagged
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
    poor |= _is_masked(fit, sample, distinct, steps)
    fit.withdraw(groups[poor[groups]], status.POOR_FIT)
    fit.withdraw(np.flatnonzero(np.isinf(fit.margins["margin"])), status.SINGULAR)
    return fit


def _less_pile(kept: Ints, n: Ints, piled: Ints) -> tuple[Ints, Ints]:
    piled = np.minimum(piled, kept - 1)
    return kept - piled, n - piled


def _flags_too_many(
    rows: LineGroups, fit: LineFits, refit: Refit, n: Ints, kept_share: Floats
) -> Mask:
    """Count the flags. Any flag is too many if the fit is exact only thanks to one row."""
    most = max_flags(n, rows.request.recipe.trim)
    fit.flag_counts = rows.count_flags(fit.lines, fit.margins, fit.judging)
    if len(crowded := np.flatnonzero(fit.flag_counts.flagged > most)):
        # With as many bad rows as the fit withstands, it is better to flag the worst than none.
        # So the margin gets the width that it would have if they were all normal tails.
        fit.margins["margin"][crowded] *= np.sqrt(consistency(kept_share[crowded], 1))
        fit.flag_counts = rows.count_flags(fit.lines, fit.margins, fit.judging)
    poor = fit.flag_counts.flagged > most
    if len(exact := np.flatnonzero((fit.margins["margin"] == 0) & (fit.flag_counts.flagged > 0))):
        poor |= rows.lone_rows(refit, fit.margins, exact)
    return np.asarray(poor)


def _find_steps(view: GroupedRows, is_exact: Mask, near_rows: NearRows, scale: Floats) -> Floats:
    """Give the step to which each group's responses were rounded, or 0 if none matters."""
    steps, groups, window = np.zeros(len(scale)), view.wanted, np.empty(STEP_WINDOW)
    if len(noisy := groups[~is_exact[groups]]):
        find_steps(view._replace(wanted=noisy), near_rows, scale / 3, window, steps)
    if len(exact := groups[is_exact[groups]]):
        find_steps_beside_exact(view._replace(wanted=exact), near_rows, steps)
    return steps


def _find_steps_of_logged(
    sample: SmallGroups, raw: Descent, residuals: Floats, scale: Floats, nearest: FlagCounts
) -> Floats:
    """Find them in the responses' own units. A step matters if it does to the smallest."""
    view = sample.view(np.flatnonzero(raw.objective < np.inf))
    values = np.exp(view.rows.y)
    # Beside an exact line, the distances themselves are the steps.
    exact = np.repeat(raw.exact, np.diff(view.starts, append=len(values)))
    residuals = np.where(exact, -values * np.expm1(-residuals), residuals)
    errors = (slack(raw.fits) + 2 * sample.request.epsilons[-1]) * np.exp(nearest.highest)
    view = view._replace(rows=view.rows._replace(y=read_only(values)))
    near_rows = NearRows(residuals, errors, 2 * raw.cut)
    return _find_steps(view, raw.exact, near_rows, scale * np.exp(nearest.lowest))


def _widen(fit: LineFits, sample: SmallGroups, steps: Floats) -> None:
    """Widen the margins of noisy groups for rounding, for noise that grows, and for crowds."""
    margins, recipe = fit.margins, sample.request.recipe
    view = sample.view(np.flatnonzero(margins["margin"] > 0))
    judged = judge(view, fit.lines, margins)[0]
    residuals = judged.residuals
    if len(rounded := view.wanted[steps[view.wanted] > 0]):
        alignment, step = np.zeros(len(steps)), steps[rounded]
        near_rows = NearRows(residuals, slack(fit.lines).copy(), margins["margin"] + steps)
        find_alignment(sample.view(rounded), near_rows, steps, alignment)
        # Where residuals come in steps, one stands for all that lie within half a step of it.
        least = np.maximum(margins["margin"][rounded], step)
        margins["margin"][rounded] = least + (alignment[rounded] > _ALIGNED) * step / 2
    if recipe.growing:
        found = Noise(residuals, level(fit.lines), fit.scale, ONE_STEP * steps)
        grow(margins, view, found, np.full(len(margins), recipe.cutoff))
        assert recipe.cutoff is not None
        clear_crowds(margins, view, judged, level(fit.lines), max(USUAL_CUTOFF / recipe.cutoff, 1))


def _is_masked(fit: LineFits, sample: SmallGroups, distinct: SmallGroups, steps: Floats) -> Mask:
    """Tell where more than `trim` of the rows lie beyond a gap, and the fit fails to flag them.

    So many bad rows widen the scale until they mask each other, but not that of the best half.
    The best half is taken of the `distinct` rows, which are the sample less any pile.
    """
    recipe, n, rest = sample.request.recipe, sample.counts, distinct.counts
    coefficients = len(sample.request.predictors) + recipe.intercept
    # A bare majority, unless that leaves so few rows that some line is bound to fit them.
    fewest = np.minimum(2 * coefficients + 2, (rest + coefficients + 1) // 2)
    half = np.maximum(rest // 2 + 1, fewest)
    groups = np.flatnonzero((fit.margins["margin"] > 0) & (half > coefficients) & (half < rest))
    halves = SmallGroups(distinct.packed, distinct.request)
    lines, groups = halves.starts(half, groups, _HALF_EFFORT)[0]
    squares = concentrate(halves, lines, half, groups, rounds=0).objective
    scale = np.maximum(trimmed_scale(squares, half, rest, coefficients), steps / 2)
    withstood, kept = n - kept_rows(n, recipe.trim), half.copy()
    # That scale takes the other half for normal tails, so the more are bad, the wider it is.
    for _ in range(2):
        near = new_margins(np.sqrt(reweighting_limit(1)) * scale)
        groups = np.flatnonzero(sample.count_flags(lines, near, groups).flagged > withstood)
        if not len(groups):
            return np.zeros(len(n), np.bool_)
        refit = halves.fit_within(lines, near, groups)
        better = groups[(refit.squares[groups] >= 0) & (refit.counts[groups] >= half[groups])]
        lines[better], kept[better] = refit.lines[better], refit.counts[better]
        own = np.sqrt(refit.squares / (kept - coefficients))
        scale[better] = np.maximum(own, steps / 2)[better]
    widths = USUAL_CUTOFF * np.exp(_CHANCE_ROWS * (coefficients + 1) / (kept - coefficients))
    margins, noisy = new_margins(widths * scale), distinct.view(groups[scale[groups] > 0])
    # Noise that grows is no contamination, even where the margin is to stay constant.
    residuals = judge(noisy, lines, margins)[0].residuals
    grow(margins, noisy, Noise(residuals, level(lines), scale, ONE_STEP * steps), widths)
    scaled = ((times * margins.view(np.float64)).view(MARGIN) for times in _MULTIPLES)
    beyond = np.array([sample.count_flags(lines, each, groups).flagged for each in scaled])
    far, in_gap = beyond[1:], -np.diff(beyond, axis=0)
    flagged = sample.count_flags(fit.lines, fit.margins, groups).flagged
    # A fit may miss a handful of those rows, but none of the farthest.
    missed = flagged < np.maximum(far - largest_handful(n), beyond[-1])
    return np.asarray(((far > withstood) & (far >= CLUSTER_RATIO * in_gap) & missed).any(axis=0))
