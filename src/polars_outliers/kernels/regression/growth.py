"""Margins that follow noise which grows towards an end of the line.

The rows are cut into tenths by their fitted values, and each tenth gets the spread of its noise.
Towards an end where those spreads clearly rise, the margin is a straight line through them, which
also goes on beyond the data.

Noise is told from bad rows by reaching the line without a gap: a tenth's spread is that of the rows
near the line, and then of those near these, until no more join. A cluster apart never joins.
"""

from typing import NamedTuple

import numpy as np

from polars_outliers.kernels.crowd import crowd_factors
from polars_outliers.kernels.jit import Floats, Ints, Mask
from polars_outliers.kernels.regression.group_kernels import GroupedRows
from polars_outliers.kernels.regression.margins import Margins
from polars_outliers.kernels.regression.rows import Judged

_TENTHS = np.arange(10)
# A group gives each tenth the largest of these numbers of rows that it can, so that groups of many
# sizes are measured together. With under 100 rows, no growth is clear.
_TENTH_ROWS = np.array([10, 14, 20, 28, 40, 56, 80, 120, 180, 270, 400, 600, 900])
# Rows within this many spreads of the others' median join them. The range can triple each time.
_NEAR, _WIDENINGS = 4.0, 6
_NORMAL_IQR = 1.3489795003921634
# The standard error of a spread's logarithm is this over the root of its rows, on normal noise.
_SPREAD_ERROR = 1.25
# A trend is clear at this many standard errors. Even noise gets there in under 1 group of 1,000.
_CLEAR = 3.7
# However many rows show it, noise counts as even unless it grows by this factor along the line, or
# by the second along half of it. Up to there a constant margin flags about 0.6% of normal rows.
_LEAST_RATIO, _LEAST_RATIO_OF_HALF = 1.75, 2.0
# Spreads are told apart down to this share of the scale.
_LEAST_SPREAD = 0.05


class Residuals(NamedTuple):
    """By row, the residuals. By group, the line's level and scale, and the least spread to tell."""

    values: Floats
    levels: Floats
    scales: Floats
    least: Floats


class Tenths(NamedTuple):
    """By group and tenth: the median fitted value less the level, spread, and if most joined."""

    heights: Floats
    spreads: Floats
    trusted: Mask


def grow(margins: Margins, groups: GroupedRows, residuals: Residuals, widths: Floats) -> None:
    """Let margins of `widths` spreads follow the noise, in the groups where it grows."""
    kinds = np.searchsorted(10 * _TENTH_ROWS, groups.counts[groups.wanted], side="right") - 1
    for kind in np.unique(kinds[kinds >= 0]):
        some, rows = groups.wanted[kinds == kind], int(_TENTH_ROWS[kind])
        measured, medians = _measure(groups._replace(wanted=some), residuals, rows)
        (heights, spreads, trusted), error = measured, _SPREAD_ERROR / np.sqrt(rows)
        # Where the rows bend away from the line, the margin must reach that much further.
        bends = np.fmax(np.abs(medians) - error * spreads, 0) / widths[some, None]
        for end, sign in (("low", -1), ("high", 1)):
            tenths = Tenths(sign * heights[:, ::sign], spreads[:, ::sign], trusted[:, ::sign])
            throughout = _rises(tenths, 0, error, _LEAST_RATIO)
            clear = np.flatnonzero(throughout | _rises(tenths, 4, error, _LEAST_RATIO_OF_HALF))
            if len(clear):
                # Noise that grows both ways from the middle turns within the fifth tenth.
                upper = tenths.trusted & (np.where(throughout, 4, 5)[:, None] <= _TENTHS)
                needed = tenths.spreads + bends[:, ::sign]
                base, slope = _fit(Tenths(tenths.heights[clear], needed[clear], upper[clear]))
                rising = some[clear][slope > 0]
                # A line through uncertain spreads is too low as often as not, which costs more.
                width = widths[rising] * (1 + error * error)
                margins[f"{end}_margin"][rising] = width * base[slope > 0]
                margins[f"{end}_slope"][rising] = width * sign * slope[slope > 0]


def _measure(groups: GroupedRows, residuals: Residuals, rows: int) -> tuple[Tenths, Floats]:
    """Give the tenths, and the median residual of each."""
    some = groups.wanted[:, None]
    picked = groups.starts[some] + np.arange(10 * rows) * groups.counts[some] // (10 * rows)
    values = residuals.values[picked]
    heights = groups.rows.y[picked] - values - residuals.levels[some]
    order = np.argsort(heights, axis=1)
    values = np.sort(np.take_along_axis(values, order, axis=1).reshape(-1, rows))
    scales = np.repeat(residuals.scales[some], 10)
    least = np.maximum(np.repeat(residuals.least[some], 10), _LEAST_SPREAD * scales)
    high = _NEAR * np.maximum(scales, least)
    low, spreads, counts = -high, least.copy(), np.zeros(len(values), np.int64)
    growing, medians = np.arange(len(values)), np.zeros(len(values))
    for _ in range(_WIDENINGS):
        own = values[growing]
        first = np.count_nonzero(own < low[growing, None], axis=1)
        count = np.count_nonzero(own <= high[growing, None], axis=1) - first
        lower, middle, upper = _quartiles(own, first, count)
        spread = np.fmax((upper - lower) / _NORMAL_IQR, least[growing])
        joined = (count > counts[growing]) & (count < rows)
        spreads[growing], counts[growing], medians[growing] = spread, count, middle
        low[growing] = np.minimum(low[growing], middle - _NEAR * spread)
        high[growing] = np.maximum(high[growing], middle + _NEAR * spread)
        if not len(growing := growing[joined]):
            break
    middles = np.take_along_axis(heights, order[:, rows // 2 :: rows], axis=1)
    trusted = (2 * counts > rows).reshape(-1, 10)
    return Tenths(middles, spreads.reshape(-1, 10), trusted), medians.reshape(-1, 10)


def _quartiles(ordered: Floats, first: Ints, count: Ints) -> Floats:
    """Give the three quartiles of a run of each sorted row, placed to be unbiased if normal."""
    places = np.maximum(np.array([[0.25], [0.5], [0.75]]) * (count + 0.25) - 0.625, 0)
    below, each = places.astype(np.int64), np.arange(len(ordered))
    low, high = (
        ordered[each, np.minimum(first + np.minimum(at, count - 1), ordered.shape[1] - 1)]
        for at in (below, below + 1)
    )
    return np.asarray(low + (places - below) * (high - low))


def _rises(tenths: Tenths, first: int, error: float, ratio: float) -> Mask:
    """Tell where the spreads from one tenth on clearly rise, and in all by some ratio."""
    used = tenths.trusted & (first <= _TENTHS)
    count = used.sum(axis=1)
    offsets = used * (_TENTHS - (used @ _TENTHS / count)[:, None])
    squares = (offsets**2).sum(axis=1)
    slope = (offsets * np.log(tenths.spreads)).sum(axis=1) / squares
    clear = slope * np.sqrt(squares) > _CLEAR * error
    return np.asarray(clear & (slope * (count - 1) > np.log(ratio)))


def _fit(tenths: Tenths) -> tuple[Floats, Floats]:
    """Fit a line to the trusted spreads, and give its value at the level and its slope."""
    heights, spreads, trusted = tenths
    heights = np.where(trusted, heights, 0.0)
    # A spread's error is in proportion to it: at first to its own value, then to the line's.
    expected = spreads
    for _ in range(3):
        weights = trusted * (spreads[:, :1] / expected) ** 2
        weights /= weights.sum(axis=1, keepdims=True)
        middle, mean = (weights * heights).sum(axis=1), (weights * spreads).sum(axis=1)
        offsets = heights - middle[:, None]
        slope = (weights * offsets * spreads).sum(axis=1) / (weights * offsets**2).sum(axis=1)
        expected = np.maximum(mean[:, None] + slope[:, None] * offsets, spreads / 2)
    return mean - slope * middle, slope


def clear_crowds(
    margins: Margins, groups: GroupedRows, judged: Judged, levels: Floats, stretch: float = 1.0
) -> None:
    """Set the factors by which the lower and upper margins, times `stretch`, clear any crowd.

    `judged` holds the rows' residuals, and flags at least those beyond the margins.
    """
    rows = np.flatnonzero(judged.flags)
    codes, residuals = groups.starts.searchsorted(rows, "right") - 1, judged.residuals[rows]
    own, heights = margins[codes], groups.rows.y[rows] - residuals - levels[codes]
    low, high = (own[f"{end}_margin"] + own[f"{end}_slope"] * heights for end in ("low", "high"))
    widths = stretch * np.fmax(own["margin"], np.fmax(low, high))
    factors = crowd_factors(residuals / widths, codes, groups.counts)
    margins["lower_factor"], margins["upper_factor"] = np.where(factors > 1, factors, np.nan)
