"""How real noise differs from the even, normal noise that a textbook's margin assumes.

Rounding: where the noise is about a step or less, most rows may lie exactly on a line and the rest
one step off. The step is found from the data, and matters where it is a third of the scale or more.

Piles: identical rows, such as idle machines at (0, 0), fit any line through them and have no
noise. They must neither shrink the scale of the other rows, nor hide that a line fits none of them.

Growth: the rows are cut into tenths by their fitted values, and each tenth gets the spread of its
noise. Towards an end where those clearly rise, the margin is a straight line through them. A
tenth's spread is that of the rows near the line, and then of those near these, until no more join,
so that a cluster of bad rows never does.
"""

import math
from typing import NamedTuple

import numpy as np

from polars_outliers.kernels.bits import random_below
from polars_outliers.kernels.crowd import crowd_factors
from polars_outliers.kernels.jit import Floats, Ints, Mask, helper, kernel
from polars_outliers.kernels.regression.residuals import Margins, Residuals
from polars_outliers.kernels.regression.small_groups import GroupedRows
from polars_outliers.kernels.trimming.steps import PackedGroups

# A divisor is taken of this many responses, in this many tries, in case one holds an odd value.
STEP_WINDOW, _TRIES = 24, 3
# A step is checked on about this many pairs of rows, and must divide this share of their
# differences. A value that wasn't rounded spoils two.
_PAIRS, _ROUNDED_SHARE = 200, 0.8
# Beside an exact line, this many of the smallest distances are tried for the step.
_CANDIDATES = 8
# Rows that all lie equally far from an exact line show rounding, not errors, once they pass this
# share: three rows if they lie on both sides, and eight if on one.
_COMMON_SHARE, _BOTH_SIDES, _ONE_SIDE = 0.0075, 3, 8
# A line that takes every second or third multiple of a step skips the readings in between.
_FINE_SPACING = 3

# Fewer repeats happen by chance, and move the scale by under a tenth.
_PILE_ROWS, _PILE_SHARE = 4, 0.1
# This many random rows miss a pile of a fifth of the rows once in 7,500 times.
_PROBES = 40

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


class NearRows(NamedTuple):
    """By row, the residuals. By group, the rounding error, and the distance of the near rows."""

    residuals: Floats
    errors: Floats
    near: Floats


@helper
def _span(y: Floats, residuals: Floats, near: float, step: float, error: float) -> float:
    """Give the range of the near responses in steps, or -1 if they don't lie whole steps apart."""
    pairs = whole = 0
    previous, lowest, highest = np.nan, np.inf, -np.inf
    for i in range(0, len(y), len(y) // _PAIRS | 1):
        if abs(residuals[i]) <= near:
            steps = abs(y[i] - previous) / step
            pairs += steps >= 0
            whole += abs(steps - np.rint(steps)) * step <= (steps + 1) * error
            previous, lowest, highest = y[i], min(lowest, y[i]), max(highest, y[i])
    return (highest - lowest) / step if whole >= _ROUNDED_SHARE * pairs else -1.0


@kernel
def find_steps(
    groups: GroupedRows, near_rows: NearRows, least: Floats, window: Floats, out: Floats
) -> None:
    """Find steps of at least `least`, as the greatest common divisor of the responses' gaps."""
    for g in groups.wanted:
        start, n, near, error = (
            groups.starts[g],
            groups.counts[g],
            near_rows.near[g],
            near_rows.errors[g],
        )
        y, residuals = groups.rows.y[start : start + n], near_rows.residuals[start:]
        for attempt in range(_TRIES if n > 2 * STEP_WINDOW else 1):
            size = 0
            for i in range(attempt, n, max(n // STEP_WINDOW, 1)):
                if size < STEP_WINDOW and abs(residuals[i]) <= near:
                    place = size
                    while place and window[place - 1] > y[i]:
                        window[place] = window[place - 1]
                        place -= 1
                    window[place] = y[i]
                    size += 1
            # Euclid's algorithm, with the error that each number carries.
            step = doubt = 0.0
            for i in range(1, size):
                gap = window[i] - window[i - 1]
                if gap > error:
                    rest, rest_doubt, step, doubt = step, doubt, gap, error
                    while rest > rest_doubt and step >= least[g]:
                        times = np.rint(step / rest)
                        step, rest = rest, abs(step - times * rest)
                        doubt, rest_doubt = rest_doubt, doubt + times * rest_doubt
                    if not (step >= least[g] and 4 * doubt < step):
                        step = 0.0
                        break
                    times = np.rint(gap / step)
                    if error < times * doubt:
                        step, doubt = gap / times, error / times
            # Two values alone are no sign of rounding.
            if step > 0 and _span(y, residuals, near, step, doubt + error) > 1.5:
                out[g] = step
                break


@kernel
def find_steps_beside_exact(groups: GroupedRows, near_rows: NearRows, out: Floats) -> None:
    """Find steps as the distance at which most rows lie beside an exact line.

    The rows on the line must be whole steps apart. A few rows are enough if the step is 1, or a
    whole fraction of 1 by which the rows on the line also differ, or if they are the readings that
    the line skips. Otherwise they must be common.
    """
    for g in groups.wanted:
        start, n, error = groups.starts[g], groups.counts[g], near_rows.errors[g]
        y, residuals = groups.rows.y[start : start + n], near_rows.residuals[start:]
        step, most = 32 * error, 0
        for _ in range(_CANDIDATES):
            tried, step = step + 4 * error, np.inf
            for i in range(n):
                step = min(step, abs(residuals[i])) if abs(residuals[i]) > tried else step
            if step == np.inf:
                break
            above = below = 0
            for i in range(n):
                above += abs(residuals[i] - step) <= 4 * error
                below += abs(residuals[i] + step) <= 4 * error
            fewest = _BOTH_SIDES if above and below else _ONE_SIDE
            common = above + below >= max(fewest, _COMMON_SHARE * n)
            parts = np.rint(1 / step)
            usual = parts >= 1 and abs(step - 1 / parts) <= 4 * error
            span = _span(y, residuals, 4 * error, step, error)
            if span > 0.5:
                spacing = _spacing(y, residuals, step, error)
                halfway = 2 <= spacing <= _FINE_SPACING and above + below >= _COMMON_SHARE * n
                halfway = halfway and _is_multiple(y, residuals, step, error)
                rounded = common or halfway or (usual and (parts == 1 or spacing == 1))
            else:
                rounded = span >= 0 and usual and common and fewest == _BOTH_SIDES
            if rounded and above + below > most:
                out[g], most = step, above + below


@helper
def _is_multiple(y: Floats, residuals: Floats, step: float, error: float) -> bool:
    """Tell whether the first row on a line is a whole number of steps from zero."""
    for i in range(len(y)):
        if abs(residuals[i]) <= 4 * error:
            steps = abs(y[i]) / step
            return bool(abs(steps - np.rint(steps)) * step <= 4 * (steps + 1) * error)
    return False


@helper
def _spacing(y: Floats, residuals: Floats, step: float, error: float) -> int:
    """Give the largest number of steps that divides all gaps between the rows on a line."""
    divisor, previous = 0, np.nan
    for i in range(len(y)):
        if abs(residuals[i]) <= 4 * error:
            steps = np.rint(abs(y[i] - previous) / step)
            divisor, previous = math.gcd(divisor, int(steps) if steps < 1e15 else 0), y[i]
    return divisor


@kernel
def find_alignment(groups: GroupedRows, near_rows: NearRows, steps: Floats, out: Floats) -> None:
    """Tell, from 0 to 1, how closely the near residuals themselves lie whole steps apart."""
    for g in groups.wanted:
        start, n = groups.starts[g], groups.counts[g]
        across = up = count = 0.0
        for i in range(start, start + n, n // _PAIRS | 1):
            if abs(near_rows.residuals[i]) <= near_rows.near[g]:
                angle = 2 * math.pi * near_rows.residuals[i] / steps[g]
                across, up, count = across + math.cos(angle), up + math.sin(angle), count + 1
        out[g] = math.sqrt(across * across + up * up) / count


@kernel
def mark_piles(packed: PackedGroups, groups: Ints, trimmed: Mask, repeats: Mask) -> None:
    """Mark the repeats of each group's most common row that isn't trimmed, if they make a pile."""
    data = packed.data
    for g in groups:
        start, n = packed.starts[g], packed.counts[g]
        y, most, pile = (
            data[len(data) - 1, start:],
            max(_PILE_ROWS, int(_PILE_SHARE * n + 0.95)),
            -1,
        )
        # The last turn marks the pile that the others found.
        for probe in range(min(_PROBES, n) + 1):
            marking = probe == min(_PROBES, n)
            row = pile if marking else probe if n <= _PROBES else random_below(0, probe, n)
            if row < 0 or trimmed[start + row]:
                continue
            count, response = 0, y[row]
            for i in range(n):
                count += y[i] == response
            if count <= most and not marking:
                continue
            count = 0
            for i in range(n):
                j = len(data) - 1
                while j >= 0 and data[j, start + i] == data[j, start + row]:
                    j -= 1
                count += j < 0
                repeats[start + i] = marking and j < 0 and i != row
            if count > most:
                most, pile = count, row


class Noise(NamedTuple):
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


def grow(margins: Margins, groups: GroupedRows, noise: Noise, widths: Floats) -> None:
    """Let margins of `widths` spreads follow the noise, in the groups where it grows."""
    kinds = np.searchsorted(10 * _TENTH_ROWS, groups.counts[groups.wanted], side="right") - 1
    some, rows = groups.wanted[kinds >= 0], _TENTH_ROWS[kinds[kinds >= 0]]
    if not len(some):
        return
    heights, spreads, medians, joined = measured = np.empty((4, len(some), 10))
    for size in np.unique(rows).tolist():
        own = groups._replace(wanted=some[rows == size])
        measured[:, rows == size] = _measure_tenths(own, noise, size)
    trusted, errors = 2 * joined > rows[:, None], _SPREAD_ERROR / np.sqrt(rows)
    # Where the rows bend away from the line, the margin must reach that much further.
    bends = np.fmax(np.abs(medians) - errors[:, None] * spreads, 0) / widths[some, None]
    # A line through uncertain spreads is too low as often as not, which costs more.
    widths = widths[some] * (1 + errors * errors)
    for end, sign in (("low", -1), ("high", 1)):
        tenths = Tenths(sign * heights[:, ::sign], spreads[:, ::sign], trusted[:, ::sign])
        throughout = _rises(tenths, 0, errors, _LEAST_RATIO)
        clear = np.flatnonzero(throughout | _rises(tenths, 4, errors, _LEAST_RATIO_OF_HALF))
        if len(clear):
            # Noise that grows both ways from the middle turns within the fifth tenth.
            upper = tenths.trusted & (np.where(throughout, 4, 5)[:, None] <= _TENTHS)
            needed = tenths.spreads + bends[:, ::sign]
            base, slope = _fit_spreads(Tenths(tenths.heights[clear], needed[clear], upper[clear]))
            rising = clear[slope > 0]
            margins[f"{end}_margin"][some[rising]] = widths[rising] * base[slope > 0]
            margins[f"{end}_slope"][some[rising]] = widths[rising] * sign * slope[slope > 0]


def _measure_tenths(groups: GroupedRows, noise: Noise, rows: int) -> Floats:
    """Give by group and tenth: the height, the spread, the median residual, and the rows joined."""
    some = groups.wanted[:, None]
    picked = groups.starts[some] + np.arange(10 * rows) * groups.counts[some] // (10 * rows)
    values = noise.values[picked]
    heights = groups.rows.y[picked] - values - noise.levels[some]
    order = np.argsort(heights, axis=1) + 10 * rows * np.arange(len(some))[:, None]
    values = np.sort(values.ravel()[order].reshape(len(some), 10, rows))
    measured, scales = np.empty((4, len(some), 10)), noise.scales[groups.wanted]
    measured[0] = heights.ravel()[order[:, rows // 2 :: rows]]
    least = np.maximum(noise.least[groups.wanted], _LEAST_SPREAD * scales)
    _join_rows(values, np.maximum(scales, least), least, measured[1], measured[2], measured[3])
    return measured


@kernel
def _join_rows(
    ordered: Floats, scales: Floats, least: Floats, spreads: Floats, medians: Floats, joined: Floats
) -> None:
    """Take in each tenth's sorted residuals, from those near the line, until no more join."""
    for g in range(len(ordered)):
        for tenth in range(10):
            values, high, before = ordered[g, tenth], _NEAR * scales[g], 0
            low = -high
            for _ in range(_WIDENINGS):
                first = count = 0
                for i in range(len(values)):
                    first, count = first + (values[i] < low), count + (values[i] <= high)
                count -= first
                median = _quantile(values, first, count, 0.5)
                iqr = _quantile(values, first, count, 0.75) - _quantile(values, first, count, 0.25)
                spread = iqr / _NORMAL_IQR if iqr / _NORMAL_IQR > least[g] else least[g]
                spreads[g, tenth], medians[g, tenth], joined[g, tenth] = spread, median, count
                if not before < count < len(values):
                    break
                low, high = min(low, median - _NEAR * spread), max(high, median + _NEAR * spread)
                before = count


@helper
def _quantile(ordered: Floats, first: int, count: int, share: float) -> float:
    """Give a quantile of a run of sorted values, placed to be unbiased if they are normal."""
    place = max(share * (count + 0.25) - 0.625, 0.0)
    below = int(place)
    low, high = ordered[first + min(below, count - 1)], ordered[first + min(below + 1, count - 1)]
    return float(low + (place - below) * (high - low))


def _rises(tenths: Tenths, first: int, errors: Floats, ratio: float) -> Mask:
    """Tell where the spreads from one tenth on clearly rise, and in all by some ratio."""
    used = tenths.trusted & (first <= _TENTHS)
    count = used.sum(axis=1)
    offsets = used * (_TENTHS - (used @ _TENTHS / count)[:, None])
    squares = (offsets**2).sum(axis=1)
    slope = (offsets * np.log(tenths.spreads)).sum(axis=1) / squares
    clear = slope * np.sqrt(squares) > _CLEAR * errors
    return np.asarray(clear & (slope * (count - 1) > np.log(ratio)))


def _fit_spreads(tenths: Tenths) -> tuple[Floats, Floats]:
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
    margins: Margins, groups: GroupedRows, judged: Residuals, levels: Floats, stretch: float = 1.0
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
