"""The values that differ from the common one, in groups without spread. See `OffMode`."""

import math

import numpy as np

from polars_outliers.base.statistics import (
    COARSE_REACH,
    FEWEST_WITNESSES,
    MIN_OFF_MODE,
    MOST_CODES,
    OFF_MODE_RANKS,
    OffMode,
    Quantile,
)
from polars_outliers.kernels.jit import Floats, Ints, helper, kernel
from polars_outliers.kernels.quantiles.wanted import Found, Quantiles

# What is measured of the off-mode values' distances: evenly spaced ranks, and the median.
RANKS = Quantiles.of(
    [
        *(Quantile(step / OFF_MODE_RANKS, "lower") for step in range(1, OFF_MODE_RANKS + 1)),
        Quantile(0.5),
    ]
)
_MEDIAN = RANKS.members.index(Quantile(0.5))


def centres_of(off_mode: OffMode, found: Found) -> Floats | None:
    """Give `flat_centres` from the quantiles that show a lack of spread."""
    common, edge = found[off_mode.common], found[off_mode.edge]
    with np.errstate(invalid="ignore", over="ignore"):
        spread = np.abs(edge if off_mode.edge.around else edge - common)
    return flat_centres(common, spread, found["n"], off_mode.tolerance)


def flat_centres(common: Floats, spread: Floats, n: Ints, tolerance: float) -> Floats | None:
    """Give each group's common value and the distance that counts as none, for `distances`.

    Groups that have a spread get NaN, and None stands for all of them.
    """
    floors = tolerance * np.abs(common)
    flat = spread <= floors
    if not flat.any() or not (flat := flat & (n >= MIN_OFF_MODE)).any():
        return None
    return np.column_stack([common, np.where(flat, floors, np.nan)])


def typical(ranks: Floats, counts: Ints, common: Floats, logged: bool) -> Floats:
    """Give each group's typical distance, from a row of distances for each of `RANKS`."""
    sizes = np.full(len(counts), math.log(2)) if logged else np.abs(common)
    answer: Floats = ranks[_MEDIAN].copy()
    _look_past_codes(np.delete(ranks, _MEDIAN, axis=0), counts, sizes, logged, answer)
    return answer


@helper
def _reach(distance: float, logged: bool) -> float:
    reach = COARSE_REACH * distance
    return min(reach, distance + math.log(COARSE_REACH)) if logged else reach


@kernel
def _look_past_codes(
    ranks: Floats, counts: Ints, sizes: Floats, logged: bool, medians: Floats
) -> None:
    for g in range(len(counts)):
        median, own = medians[g], ranks[:, g]
        if counts[g] < MIN_OFF_MODE or own[0] == own[-1] != 1:
            medians[g] = np.nan
        different = 0
        # Inward from the farthest, so that the nearest code has the last word.
        for step in range(OFF_MODE_RANKS if counts[g] >= MIN_OFF_MODE else 0, 0, -1):
            different += step == OFF_MODE_RANKS or own[step - 1] != own[step]
            if different > MOST_CODES:
                break
            witnesses = (counts[g] - 1) * (step // 2) // OFF_MODE_RANKS + 1
            nearer = own[step // 2 - 1] if step > 1 else sizes[g]
            is_known = nearer > 0 and (step == 1 or witnesses >= FEWEST_WITNESSES)
            if is_known and _reach(nearer, logged) < own[step - 1] <= _reach(median, logged):
                medians[g] = nearer
