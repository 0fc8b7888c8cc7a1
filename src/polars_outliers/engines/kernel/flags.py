"""Values against their groups' limits."""

import numpy as np

from polars_outliers.base.bits import prefetch
from polars_outliers.base.jit import Floats, Indices, Mask, kernel

_AHEAD = 256


@kernel
def flag_levels(values: Floats, codes: Indices, limits: Floats, out: Mask) -> None:
    """Flag the values beyond their group's limits. NaN fails both tests, so it never is.

    A group's lower and upper limit lie side by side, where one cache miss fetches both.
    """
    if len(limits) == 2:
        low, high = limits[0], limits[1]
        for i in range(len(values)):
            out[i] = (values[i] < low) | (values[i] > high)
    else:
        for i in range(len(values)):
            # This also keeps the loop scalar, which beats gathering the limits into vectors.
            prefetch(values, i + _AHEAD)
            at = 2 * codes[i]
            out[i] = (values[i] < limits[np.uintp(at)]) | (values[i] > limits[np.uintp(at + 1)])
