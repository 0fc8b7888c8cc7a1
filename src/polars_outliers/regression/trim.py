"""Fit, trim and refit, for many groups in one call."""

import numpy as np

from polars_outliers.base import status
from polars_outliers.base.jit import Floats, Ints, Mask, kernel
from polars_outliers.regression.concentrate import TIE, Work, kept_rows, rank, refit, take_usable
from polars_outliers.regression.line import conclude, copy, is_exact, refuse
from polars_outliers.regression.scales import trimmed_scale


@kernel
def trim_groups(
    data: Floats,
    starts: Ints,
    groups: Ints,
    trim: float,
    limit: int,
    min_rows: int,
    work: Work,
    rows: Floats,
    masks: Mask,
    history: Floats,
    lines: Floats,
) -> tuple[float, int, bool]:
    """Fit `lines[g]` for each g of `groups`, in up to `limit` rounds.

    Returns the last group's objective, rounds, and whether it converged. `masks[0]` then marks its
    usable rows, `masks[1]` the kept among those, and `history` holds the line of each round.
    """
    q = len(data) - 1 + work.intercept
    objective, rounds, converged = np.nan, 0, False
    for g in groups:
        line = lines[g]
        n = take_usable(data, starts[g], starts[g + 1], masks[0], rows)
        h = kept_rows(n, trim)
        if n < min_rows or h < q:
            refuse(line, n, status.TOO_SMALL)
            continue
        kept, best = masks[1, :n], masks[2, :n]
        kept[:] = True
        if np.isnan(refit(rows, 0, kept, line, work)):
            refuse(line, n, status.SINGULAR)
            continue
        rounds, previous = 0, np.inf
        while True:
            copy(line, history[rounds % len(history)])
            cut, objective = rank(rows, 0, line, h, TIE, work.spare, best)
            changed = 0
            for i in range(n):
                changed += kept[i] != best[i]
            exact = is_exact(line, objective, h)
            converged = changed == 0 or (rounds > 0 and (exact or objective >= previous))
            if converged or rounds == limit:
                break
            if np.isnan(refit(rows, 0, best, line, work)):
                # The best rows lack some predictor's rare values, so the last line stands.
                copy(history[rounds % len(history)], line)
                converged = exact
                break
            for i in range(n):
                kept[i] = best[i]
            rounds, previous = rounds + 1, objective
        conclude(line, n, trimmed_scale(objective, h, n, q), cut, exact)
    return objective, rounds, converged
