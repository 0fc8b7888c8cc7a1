"""Least trimmed squares and the reweighted refit, for many groups in one call."""

import numpy as np

from polars_outliers.base import status
from polars_outliers.base.bits import random_below
from polars_outliers.base.jit import Floats, Ints, Mask, kernel
from polars_outliers.regression.concentrate import Work, kept_rows, rank, refit, take_usable
from polars_outliers.regression.line import (
    MARGIN,
    SCALE,
    STATUS,
    TERMS,
    conclude,
    flag_rows,
    is_exact,
    refuse,
)
from polars_outliers.regression.scales import REWEIGHT_CUTOFF, raw_scale, reweighted_scale
from polars_outliers.regression.search import search

# A fit that flags more than this share, or than `trim`, has not found the group's one line.
POOR_SHARE = 0.25
# Fewer repeats happen by chance, and move the scale by under a tenth.
_PILE_ROWS, _PILE_SHARE = 4, 0.1
# This many random rows miss a pile of a fifth of the rows once in 7,500 times.
_PROBES = 40


@kernel
def robust_rows(n: int, q: int, trim: float) -> int:
    """Return h, the number of rows that the raw line is fitted to."""
    return max(kept_rows(n, trim), (n + q + 1) // 2)


@kernel
def piled_rows(data: Floats, keep: Mask) -> int:
    """Count the repeats of the most common kept row, if they make a pile.

    A pile, such as idle machines at (0, 0), fits any line through it and has no noise. So it must
    neither shrink the scale of the other rows, nor hide that a line fits none of them.
    """
    n, most = len(keep), 0
    for probe in range(min(_PROBES, n)):
        row, count = probe if n <= _PROBES else random_below(0, probe, n), -1
        for i in range(n if keep[row] else 0):
            j = len(data) - 1
            while j >= 0 and data[j, i] == data[j, row]:
                j -= 1
            count += j < 0
        most = max(most, count)
    return most if most >= max(_PILE_ROWS, _PILE_SHARE * n) else 0


@kernel
def has_lone_row(data: Floats, flags: Mask, line: Floats, whitening: Floats, base: float) -> bool:
    """Tell whether a row that isn't flagged has a leverage of 1, so that any line could fit it.

    A row's leverage is `base` plus the squared length of its whitened offsets.
    """
    for i in range(len(flags)):
        leverage = base
        for j in range(len(data) - 1):
            offset = 0.0
            for k in range(j + 1):
                offset += whitening[j, k] * (data[k, i] - line[TERMS + k])
            leverage += offset * offset
        if 1 - 1e-6 < leverage < np.inf and not flags[i] and abs(data[-1, i]) < np.inf:
            return True
    return False


@kernel
def reject_poor(line: Floats, flagged: int, n: int, trim: float, lone: bool) -> None:
    """Withdraw the margin of a line that flags too many rows, or is exact by a `lone` one."""
    if flagged > (0 if lone else n - kept_rows(n, max(trim, POOR_SHARE))):
        line[STATUS], line[MARGIN] = status.POOR_FIT, np.nan


@kernel
def robust_groups(
    data: Floats,
    starts: Ints,
    groups: Ints,
    trim: float,
    cutoff: float,
    seed: int,
    min_rows: int,
    work: Work,
    rows: Floats,
    masks: Mask,
    pool: Floats,
    lines: Floats,
) -> tuple[float, bool]:
    """Fit `lines[g]` for each g of `groups`.

    Returns the last group's raw objective, and whether its search converged. `masks[0]` then marks
    its usable rows, `masks[1]` the kept among those, and `pool[0]` is its raw line.
    """
    p = len(data) - 1
    q, raw = p + work.intercept, pool[0]
    objective, converged = np.nan, False
    for g in groups:
        line = lines[g]
        n = take_usable(data, starts[g], starts[g + 1], masks[0], rows)
        if n < min_rows or n <= 2 * q:
            refuse(line, n, status.TOO_SMALL)
            continue
        h, kept = robust_rows(n, q, trim), masks[1, :n]
        converged = search(rows, kept, h, seed, pool, work)
        squares, count, piled = np.nan, 0, 0
        if raw[SCALE] < np.inf:
            take_usable(data, starts[g], starts[g + 1], masks[0], rows)
            objective = rank(rows, 0, raw, h, 0.0, work.spare, kept)[1]
            piled, scale = piled_rows(rows, kept), 0.0
            if not is_exact(raw, objective, h):
                scale = raw_scale(objective, h, n, piled, p, trim)
            raw[MARGIN] = REWEIGHT_CUTOFF * scale
            count = n - flag_rows(rows, 0, raw, work.spare, kept)
            for i in range(n):
                kept[i] = not kept[i]
            squares = refit(rows, 0, kept, line, work)
        if np.isnan(squares):
            refuse(line, n, status.SINGULAR)
            continue
        scale = reweighted_scale(squares, count, n, piled, p, trim)
        conclude(line, n, scale, cutoff * scale, is_exact(line, squares, count))
        flagged = flag_rows(rows, 0, line, work.spare, masks[2, :n])
        base = work.intercept / count
        lone = line[MARGIN] == 0 and has_lone_row(rows, masks[2, :n], line, work.room, base)
        reject_poor(line, flagged, n - piled, trim, lone)
    return objective, converged
