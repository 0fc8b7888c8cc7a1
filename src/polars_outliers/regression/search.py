"""The search for the least trimmed squares line (FAST-LTS, Rousseeuw and Van Driessen 2006).

Lines are compared by a score: the sum of the h smallest squared residuals, or, for an exact fit,
minus the number of rows on it. A row of `pool` holds a candidate line, with its score in SCALE.
"""

import math

import numpy as np

from polars_outliers.base.bits import random_below
from polars_outliers.base.jit import Floats, Mask, helper, kernel
from polars_outliers.regression.concentrate import Work, rank, refit
from polars_outliers.regression.line import (
    MARGIN,
    SCALE,
    TILE,
    copy,
    flag_rows,
    is_exact,
    residuals,
)

# The paper's sizes: five subsamples of 300 rows, of which the ten best lines each go on.
PARTS, PART_ROWS, BEST = 5, 300, 10
FINALISTS = PARTS * BEST
POOL = FINALISTS + BEST + 2
# The best ten are run to convergence on up to this many rows, and those that may win on all.
FINALIST_ROWS = 10_000
STEPS = 100
# A step that gains less than this share can't change which finalist wins by what matters.
_CLOSE = 1e-6
# Over the root of the rows, about four standard errors of the ratio of two lines' scores.
_SCORE_ERROR = 6.0
# Lines closer than this share of a typical residual end in the same place.
_APART = 0.2


@helper
def _count_starts(n: int, h: int, q: int) -> int:
    """Enough for five clean starts if all but h rows are bad, and more as h leaves more minima."""
    minima = 100.0 * q * max(1.0, 4.5 * (n - h) / h - 0.5)
    return int(min(max(minima, 5 / math.pow(h / n, q)), 5000.0))


@helper
def _swap(data: Floats, first: int, second: int) -> None:
    for j in range(len(data)):
        data[j, first], data[j, second] = data[j, second], data[j, first]


@helper
def _start(
    data: Floats, start: int, keep: Mask, seed: int, counter: int, line: Floats, work: Work
) -> bool:
    """Fit random rows, which it moves to the front: as few as give full rank."""
    n, size = len(keep), 0
    wanted = len(data) - 1 + work.intercept
    while size < n:
        while size < min(wanted, n):
            _swap(data, start + size, start + size + random_below(seed, counter + size, n - size))
            keep[size] = True
            size += 1
        if not np.isnan(refit(data, start, keep[:size], line, work)):
            return True
        wanted += 1 + size // 4
    return False


@helper
def descend(
    data: Floats,
    start: int,
    keep: Mask,
    h: int,
    steps: int,
    close: float,
    line: Floats,
    trial: Floats,
    work: Work,
) -> bool:
    """Run concentration steps on `line`, and score it. Tells whether it converged."""
    previous = np.inf
    for step in range(steps + 1):
        objective = rank(data, start, line, h, 0.0, work.spare, keep)[1]
        if is_exact(line, objective, h):
            line[MARGIN] = 0.0
            line[SCALE] = flag_rows(data, start, line, work.spare, keep) - len(keep) - 1
            return True
        line[SCALE] = objective
        if objective >= previous * (1 - close):
            return True
        if step == steps:
            break
        if np.isnan(refit(data, start, keep, trial, work)):
            line[SCALE] = np.inf
            break
        copy(trial, line)
        previous = objective
    return False


@helper
def _offer(line: Floats, best: Floats) -> None:
    """Put a line in the place of the worst, unless it is worse still or already there."""
    worst = 0
    for i in range(len(best)):
        if abs(best[i, SCALE] - line[SCALE]) <= 1e-12 * abs(line[SCALE]):
            return
        if best[i, SCALE] > best[worst, SCALE]:
            worst = i
    if line[SCALE] < best[worst, SCALE]:
        copy(line, best[worst])


@helper
def _keep_rivals(data: Floats, size: int, h: int, lines: Floats, spare: Floats) -> None:
    """Strike out the lines that can't win on more rows: the clearly worse, and near copies."""
    count = min(size, TILE)
    for j in range(len(lines)):
        for k in range(len(lines)):
            if j != k and lines[k, SCALE] <= lines[j, SCALE] < np.inf:
                residuals(data, 0, lines[j], spare[0, :count])
                residuals(data, 0, lines[k], spare[1, :count])
                typical, apart = math.sqrt(abs(lines[k, SCALE]) / h), 0.0
                for i in range(count):
                    apart += min(abs(spare[0, i] - spare[1, i]), typical)
                worse = lines[j, SCALE] > lines[k, SCALE] * (1 + _SCORE_ERROR / math.sqrt(size))
                if worse or apart < _APART * count * typical:
                    lines[j, SCALE] = np.inf


@helper
def _share(h: int, n: int, rows: int) -> int:
    return (rows * h + n - 1) // n


@kernel
def search(data: Floats, keep: Mask, h: int, seed: int, pool: Floats, work: Work) -> bool:
    """Find the best line for the first `len(keep)` rows, which it shuffles.

    The line is left in `pool[0]`, with an infinite score if every subset was singular. It and
    its close rivals also stand in `pool[FINALISTS:-2]`. Tells whether it converged.
    """
    n, q = len(keep), len(data) - 1 + work.intercept
    early, late = pool[:FINALISTS], pool[FINALISTS:-2]
    line, trial = pool[-2], pool[-1]
    pool[:, SCALE] = np.inf
    for i in range(n - 1):
        _swap(data, i, i + random_below(seed, i, n - i))
    starts, counter, found = _count_starts(n, h, q), n, False
    rows = merged = max(PART_ROWS, 10 * q)
    # Where a rare value leaves every subsample singular, larger ones are tried.
    while not found:
        parts = max(1, min(PARTS, n // rows))
        size = n // parts if parts < PARTS else rows
        merged = parts * size
        for part in range(parts):
            mask, best = keep[:size], early[part * BEST : (part + 1) * BEST]
            for _ in range(starts // parts):
                counter += size
                if not _start(data, part * size, mask, seed, counter, line, work):
                    break
                descend(data, part * size, mask, _share(h, n, size), 2, 0.0, line, trial, work)
                _offer(line, best)
                found |= line[SCALE] < np.inf
                if line[SCALE] < -size:
                    break
        if parts == 1:
            break
        rows *= 4
    sample = min(max(FINALIST_ROWS, merged), n)
    # The lines go on to more rows in stages: the merged subsamples, the finalists' sample, all.
    converged, line[SCALE] = False, np.inf
    for stage in range(3):
        size, lines = (merged, sample, n)[stage], late if stage else early
        steps, close = STEPS if stage else 2, _CLOSE if stage == 1 else 0.0
        for i in range(len(lines)):
            if lines[i, SCALE] == np.inf:
                continue
            still = descend(
                data, 0, keep[:size], _share(h, n, size), steps, close, lines[i], trial, work
            )
            if stage == 0:
                _offer(lines[i], late)
            elif stage == 2 and lines[i, SCALE] < line[SCALE]:
                copy(lines[i], line)
                converged = still
        if stage == 1:
            _keep_rivals(data, size, _share(h, n, size), late, work.spare)
    copy(line, pool[0])
    return converged
