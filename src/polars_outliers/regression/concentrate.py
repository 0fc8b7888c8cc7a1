"""The two halves of a round on rows that are all at hand: rank them, and refit the best."""

from typing import NamedTuple

import numpy as np

from polars_outliers.base.jit import Floats, Mask, helper, kernel, summing
from polars_outliers.base.tolerance import EPSILON
from polars_outliers.quantiles.select import select_pair
from polars_outliers.regression.gram import accumulate
from polars_outliers.regression.line import LEVEL, TERMS, TILE, copy, residuals
from polars_outliers.regression.solve import AGAIN, PASSES, SOLVED, solve

# Residuals this close, as a share of the cut, are tied: they differ by rounding alone.
TIE = 2.0**-42


class Work(NamedTuple):
    """The settings of a fit, and the room that it works in."""

    epsilons: Floats
    intercept: bool
    tile: Floats
    moments: Floats
    basis: Floats
    room: Floats
    spare: Floats  # Two rows, as long as the data.


@kernel
def kept_rows(n: int, trim: float) -> int:
    """Return n less floor(trim n), where 0.29 of 100 is 29."""
    return n - int(trim * (1 + 4 * EPSILON) * n)


@helper
def take_usable(data: Floats, start: int, stop: int, usable: Mask, out: Floats) -> int:
    """Copy the rows whose values are all finite, and count them."""
    usable[: stop - start] = True
    for j in range(len(data)):
        values = data[j, start:stop]
        for i in range(len(values)):
            usable[i] &= abs(values[i]) < np.inf
    n = 0
    for j in range(len(data)):
        values, target, n = data[j, start:stop], out[j], 0
        for i in range(len(values)):
            target[np.uintp(n)] = values[i]
            n += usable[i]
    return n


@kernel
def add_rows(data: Floats, start: int, keep: Mask, line: Floats, work: Work) -> None:
    """Add the kept ones of `len(keep)` rows to the sums."""
    for offset in range(0, len(keep), TILE):
        part = keep[offset : offset + TILE]
        errors = work.spare[1, : len(part)]
        residuals(data, start + offset, line, errors)
        accumulate(data, start + offset, errors, part, line, work.basis, work.tile, work.moments)


@kernel
def refit(data: Floats, start: int, keep: Mask, line: Floats, work: Work) -> float:
    """Fit `line` to the kept rows. Returns their sum of squared residuals, or NaN if singular."""
    p = len(data) - 1
    line[:] = 0.0
    work.basis[:] = 0.0
    # Around one of its own rows, a constant predictor is exactly zero, and no trimmed row counts.
    first = 0
    while first < len(keep) - 1 and not keep[first]:
        first += 1
    if work.intercept:
        for j in range(p):
            line[TERMS + j] = data[j, start + first]
        line[LEVEL] = data[p, start + first]
    for _ in range(PASSES):
        work.moments[:] = 0.0
        add_rows(data, start, keep, line, work)
        verdict, squares = solve(
            work.moments, work.epsilons, work.intercept, line, work.basis, work.room
        )
        if verdict != AGAIN:
            return squares if verdict == SOLVED else np.nan
    return np.nan


@summing
def _kept_squares(errors: Floats, keep: Mask) -> float:
    total = 0.0
    for i in range(len(keep)):
        error = errors[i]
        total += error * error if keep[i] else 0.0
    return total


@kernel
def rank(
    data: Floats, start: int, line: Floats, h: int, tie: float, spare: Floats, keep: Mask
) -> tuple[float, float]:
    """Keep the h rows nearest the line, and in a tie the earlier.

    Returns the largest distance among them and the sum of their squares. `spare[0]` gets every
    row's distance.
    """
    n = len(keep)
    errors, scratch = spare[0, :n], spare[1, :n]
    for offset in range(0, n, 8 * TILE):
        residuals(data, start + offset, line, errors[offset : offset + 8 * TILE])
    for i in range(n):
        error = abs(errors[i])
        errors[i] = error if error < np.inf else np.inf
    copy(errors, scratch)
    cut = select_pair(scratch, h - 1)[0]
    low, high, count = cut * (1 - tie), cut * (1 + tie), 0
    for i in range(n):
        keep[i] = errors[i] <= high
        count += errors[i] <= high
    while count > h:
        n -= 1
        if low <= errors[n] <= high:
            keep[n] = False
            count -= 1
    return cut, _kept_squares(errors, keep)
