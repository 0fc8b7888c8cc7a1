"""Responses that were rounded to a step.

Where the noise is about a step or less, most rows may lie exactly on a line and the rest one step
off. That is rounding, and no error. The step is found from the data, and matters only where it is
at least a third of the scale.
"""

import math
from typing import NamedTuple

import numpy as np

from polars_outliers.kernels.jit import Floats, helper, kernel
from polars_outliers.kernels.regression.group_kernels import GroupedRows

# A divisor is taken of this many responses, in this many tries, in case one holds an odd value.
WINDOW, _TRIES = 24, 3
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


class Clues(NamedTuple):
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
    groups: GroupedRows, clues: Clues, least: Floats, window: Floats, out: Floats
) -> None:
    """Find steps of at least `least`, as the greatest common divisor of the responses' gaps."""
    for g in groups.wanted:
        start, n, near, error = groups.starts[g], groups.counts[g], clues.near[g], clues.errors[g]
        y, residuals = groups.rows.y[start : start + n], clues.residuals[start:]
        for attempt in range(_TRIES if n > 2 * WINDOW else 1):
            size = 0
            for i in range(attempt, n, max(n // WINDOW, 1)):
                if size < WINDOW and abs(residuals[i]) <= near:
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
def find_steps_beside_exact(groups: GroupedRows, clues: Clues, out: Floats) -> None:
    """Find steps as the distance at which most rows lie beside an exact line.

    The rows on the line must be whole steps apart. A few rows are enough if the step is 1, or a
    whole fraction of 1 by which the rows on the line also differ, or if they are the readings that
    the line skips. Otherwise they must be common.
    """
    for g in groups.wanted:
        start, n, error = groups.starts[g], groups.counts[g], clues.errors[g]
        y, residuals = groups.rows.y[start : start + n], clues.residuals[start:]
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
def find_alignment(groups: GroupedRows, clues: Clues, steps: Floats, out: Floats) -> None:
    """Tell, from 0 to 1, how closely the near residuals themselves lie whole steps apart."""
    for g in groups.wanted:
        start, n = groups.starts[g], groups.counts[g]
        across = up = count = 0.0
        for i in range(start, start + n, n // _PAIRS | 1):
            if abs(clues.residuals[i]) <= clues.near[g]:
                angle = 2 * math.pi * clues.residuals[i] / steps[g]
                across, up, count = across + math.cos(angle), up + math.sin(angle), count + 1
        out[g] = math.sqrt(across * across + up * up) / count
