"""A margin never cuts through a crowd.

Real residuals have long tails and second modes, and a margin that is taken from the spread of
their core cuts through those. So each side's fence moves outward while a crowd of rows lies
between it and twice its distance. Gross errors lie beyond a gap, where the fence stops.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Normal data has 0.27% of its rows beyond the usual margin, and so never makes a crowd of 1%.
_CROWD_SHARE = 0.01
# So few rows are no crowd in a group of any size: they are what small groups' errors look like.
_FEW_ROWS = 4
# A fence stands in a gap, before a cluster of errors, if this many times more rows lie from twice
# to four times its distance than before that. Second modes of real tables had up to three times.
CLUSTER_RATIO = 8
# A fence doubles in four steps, and so ends at most a fifth further out than it must.
_STEPS_TO_DOUBLE = 4
# A cutoff under this many deviations flags good rows on purpose. Crowds are then sought beyond
# the margin that this one gives, and the narrower margin is widened by the same factor.
USUAL_CUTOFF = 3.0


def crowd_factors(
    distances: NDArray[np.float64], codes: NDArray[Any] | None, sizes: NDArray[Any]
) -> NDArray[np.float64]:
    """Give the factors, of 1 or more, by which each group's lower and upper margins must widen.

    Parameters
    ----------
    distances
        Residuals over their margins, so that the fences are at -1 and 1. Rows within the fences,
        or with a distance that isn't finite, don't count and may be left out.
    codes
        The group of each distance, or None if there is one group.
    sizes
        Each group's number of judged rows, with those that were left out.

    Returns
    -------
    An array of shape (2, groups): the lower side's factors, then the upper side's.
    """
    outside = np.flatnonzero(np.abs(distances) > 1)
    sides = (distances[outside] > 0) * len(sizes) + (0 if codes is None else codes[outside])
    distances, sides = np.abs(distances[outside]), sides.astype(np.intp)
    # It takes more than chance can gather to show a crowd, and less to show that it goes on.
    max_rows, max_rows_later = np.tile([largest_handful(sizes), _CROWD_SHARE * sizes + 1], 2)
    factors, steps, fence = np.ones(len(max_rows)), 0, 1.0
    while len(sides):
        near, further = (
            np.bincount(sides[distances <= times * fence], minlength=len(factors))
            for times in (2, 4)
        )
        crowded = (near > max_rows) & (further - near <= CLUSTER_RATIO * near)
        max_rows = max_rows_later
        steps += 1
        factors[crowded] = fence = 2 ** (steps / _STEPS_TO_DOUBLE)
        remaining = crowded[sides] & (distances > fence)
        distances, sides = distances[remaining], sides[remaining]
    return factors.reshape(2, len(sizes))


def largest_handful(sizes: NDArray[Any]) -> NDArray[np.float64]:
    """Give the most rows that are no crowd: 1% of a group, two standard errors, and one row."""
    expected = _CROWD_SHARE * sizes
    return np.asarray(np.maximum(expected + 2 * np.sqrt(expected) + 1, _FEW_ROWS))
