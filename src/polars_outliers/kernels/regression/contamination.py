"""Groups with more bad rows than their fit withstands. Arrays have an entry for each group.

Such rows widen the scale until they look normal. But they lie far from the line that fits the best
half of the rows, beyond a gap.
"""

import numpy as np

from polars_outliers.base.tolerance import ONE_STEP
from polars_outliers.kernels.jit import Floats, Ints, Mask
from polars_outliers.kernels.regression.fit import Fit
from polars_outliers.kernels.regression.growth import Residuals, grow
from polars_outliers.kernels.regression.margins import MARGIN, new_margins
from polars_outliers.kernels.regression.scales import trimmed_scale
from polars_outliers.kernels.regression.small import SmallGroups, judge
from polars_outliers.kernels.regression.terms import level
from polars_outliers.kernels.trimming.batch import kept_rows
from polars_outliers.kernels.trimming.steps import concentrate

# A fit that flags more than this share, or than `trim`, has not found the group's one line.
_POOR_SHARE = 0.25
# The search for the best half only has to find its neighbourhood, and takes this share of the work.
_HALF_EFFORT = 0.04
# The half's line is refitted to the rows within these many scales, one after the other.
_REACHES = (1.8, 2.6)
# Rows are far from that line at this many of its scales, and more where it has few rows for each
# coefficient, as those line up by chance. Normal groups of the least size pass 99 times in 100.
_FAR, _FEW, _FEW_EACH = 3.5, 3.5, 1.5
# From this share of that distance on, bad rows leave a gap: it holds under this share of their
# number. A long tail or a curve leaves none.
_GAP, _GAP_SHARE = 0.7, 0.12
# Good rows may fill that gap by chance, so it is also sought at these multiples of the distance.
_TRIED = (1.0, 1.5, 4.0)
# A fit may miss one far row, unless that is this many times as far.
_GROSS = 4.0


def most_flags(n: Ints, trim: float) -> Ints:
    """Give the number of flags beyond which a fit is poor."""
    return np.asarray(n - kept_rows(n, max(trim, _POOR_SHARE)))


def is_swamped(fit: Fit, sample: SmallGroups, distinct: SmallGroups, steps: Floats) -> Mask:
    """Tell where more than `trim` of the rows are bad, and the fit fails to flag them.

    The best half is taken of the `distinct` rows, which are the sample less any pile.
    """
    recipe, n, rest = sample.job.recipe, sample.counts, distinct.counts
    coefficients = len(sample.job.predictors) + recipe.intercept
    # A bare majority, unless that leaves so few rows that some line is bound to fit them.
    fewest = np.minimum(2 * coefficients + 2, (rest + coefficients + 1) // 2)
    half = np.maximum(rest // 2 + 1, fewest)
    groups = np.flatnonzero((fit.margins["margin"] > 0) & (half > coefficients) & (half < rest))
    halves = SmallGroups(distinct.batch, distinct.job)
    lines, groups = halves.starts(half, groups, _HALF_EFFORT)[0]
    squares = concentrate(halves, lines, half, groups, rounds=0).objective
    scale = np.maximum(trimmed_scale(squares, half, rest, coefficients), steps / 2)
    withstood, kept = n - kept_rows(n, recipe.trim), half.copy()
    # That scale takes the other half for normal tails, so the more are bad, the wider it is.
    for reach in _REACHES:
        near = new_margins(reach * scale)
        groups = np.flatnonzero(sample.census(lines, near, groups).flagged > withstood)
        if not len(groups):
            return np.zeros(len(n), np.bool_)
        refit = halves.fit_within(lines, near, groups)
        better = groups[(refit.squares[groups] >= 0) & (refit.counts[groups] >= half[groups])]
        lines[better], kept[better] = refit.lines[better], refit.counts[better]
        own = np.sqrt(refit.squares / (kept - coefficients))
        scale[better] = np.maximum(own, steps / 2)[better]
    widths = _FAR * np.exp((_FEW + _FEW_EACH * coefficients) / (kept - coefficients))
    margins = new_margins(widths * scale)

    def count_beyond(times: float) -> Ints:
        scaled = (times * margins.view(np.float64)).view(MARGIN)
        return sample.census(lines, scaled, groups).flagged

    if not len(groups := np.flatnonzero(count_beyond(1.0) > withstood)):
        return np.zeros(len(n), np.bool_)
    # Noise that grows is no contamination, even where the margin is to stay constant.
    residuals = judge(distinct.view(groups), lines, margins)[0].residuals
    found = Residuals(residuals, level(lines), scale, ONE_STEP * steps)
    grow(margins, distinct.view(groups[scale[groups] > 0]), found, widths)
    flagged, gross = sample.census(fit.lines, fit.margins, groups).flagged, count_beyond(_GROSS)
    swamped = np.zeros(len(n), np.bool_)
    for times in _TRIED:
        far = count_beyond(times)
        apart = count_beyond(_GAP * times) - far <= _GAP_SHARE * far
        # With little trimming, a few stray rows exceed `trim`. Then most must go unflagged.
        needed = np.where(far > most_flags(n, recipe.trim), np.maximum(far - 1, gross), far / 2)
        swamped |= (far > withstood) & apart & (flagged < needed)
    return swamped
