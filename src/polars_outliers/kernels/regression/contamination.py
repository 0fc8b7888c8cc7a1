"""Groups with more bad rows than their fit withstands. Arrays have an entry for each group.

Such rows widen the scale until they look normal. But they lie far from the line that fits the best
half of the rows, beyond a gap.
"""

import numpy as np

from polars_outliers.base.tolerance import ONE_STEP
from polars_outliers.kernels.crowd import CLUSTER_RATIO, USUAL_CUTOFF, largest_handful
from polars_outliers.kernels.jit import Floats, Mask
from polars_outliers.kernels.regression.fit import Fit
from polars_outliers.kernels.regression.growth import Residuals, grow
from polars_outliers.kernels.regression.margins import MARGIN, new_margins
from polars_outliers.kernels.regression.scales import trimmed_scale
from polars_outliers.kernels.regression.small import SmallGroups, judge
from polars_outliers.kernels.regression.terms import level
from polars_outliers.kernels.trimming.batch import kept_rows
from polars_outliers.kernels.trimming.factors import reweighting_limit
from polars_outliers.kernels.trimming.steps import concentrate

# The search for the best half only has to find its neighbourhood, and takes this share of the work.
_HALF_EFFORT = 0.04
# Few rows line up by chance, so the half's margin is widened by e to the power of this number of
# rows for each coefficient and the scale, over the spare rows. Of normal groups, 99.5% then pass.

_CHANCE_ROWS = 2.5
# A gap is sought between each two of these multiples of that margin.
_MULTIPLES = np.sqrt(2) ** np.arange(-1, 5)


def is_swamped(fit: Fit, sample: SmallGroups, distinct: SmallGroups, steps: Floats) -> Mask:
    """Tell where more than `trim` of the rows lie beyond a gap, and the fit fails to flag them.

    The best half is taken of the `distinct` rows, which are the sample less any pile.
    """
    recipe, n, rest = sample.request.recipe, sample.counts, distinct.counts
    coefficients = len(sample.request.predictors) + recipe.intercept
    # A bare majority, unless that leaves so few rows that some line is bound to fit them.
    fewest = np.minimum(2 * coefficients + 2, (rest + coefficients + 1) // 2)
    half = np.maximum(rest // 2 + 1, fewest)
    groups = np.flatnonzero((fit.margins["margin"] > 0) & (half > coefficients) & (half < rest))
    halves = SmallGroups(distinct.batch, distinct.request)
    lines, groups = halves.starts(half, groups, _HALF_EFFORT)[0]
    squares = concentrate(halves, lines, half, groups, rounds=0).objective
    scale = np.maximum(trimmed_scale(squares, half, rest, coefficients), steps / 2)
    withstood, kept = n - kept_rows(n, recipe.trim), half.copy()
    # That scale takes the other half for normal tails, so the more are bad, the wider it is.
    for _ in range(2):
        near = new_margins(np.sqrt(reweighting_limit(1)) * scale)
        groups = np.flatnonzero(sample.census(lines, near, groups).flagged > withstood)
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
    grow(margins, noisy, Residuals(residuals, level(lines), scale, ONE_STEP * steps), widths)
    scaled = ((times * margins.view(np.float64)).view(MARGIN) for times in _MULTIPLES)
    beyond = np.array([sample.census(lines, each, groups).flagged for each in scaled])
    far, in_gap = beyond[1:], -np.diff(beyond, axis=0)
    flagged = sample.census(fit.lines, fit.margins, groups).flagged
    # A fit may miss a handful of those rows, but none of the farthest.
    missed = flagged < np.maximum(far - largest_handful(n), beyond[-1])
    return np.asarray(((far > withstood) & (far >= CLUSTER_RATIO * in_gap) & missed).any(axis=0))
