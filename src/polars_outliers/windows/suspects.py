"""Finding the few values that a window may condemn."""

import numpy as np

from polars_outliers.base.jit import Floats, Ints, Mask, kernel
from polars_outliers.windows.slide import Moving


@kernel
def mark(
    values: Floats, moving: Moving, starts: Ints, mads: float, margins: Floats, out: Mask
) -> None:
    """Mark values that lie beyond both `mads` MADs and their group's margin, or are infinite.

    A group whose margin is NaN has no other suspects.
    """
    for g in range(len(margins)):
        begin, end, margin = starts[g], starts[g + 1], margins[g]
        group, medians, spreads = values[begin:end], moving.median[begin:end], moving.mad[begin:end]
        marks = out[begin:end]
        for i in range(len(group)):
            distance = abs(group[i] - medians[i])
            far = (distance > margin) & (distance >= mads * spreads[i])
            marks[i] = far | (abs(group[i]) == np.inf)


@kernel
def count_finite(values: Floats, starts: Ints, out: Ints) -> None:
    """Count each group's usable values."""
    for g in range(len(out)):
        group, size = values[starts[g] : starts[g + 1]], 0
        for i in range(len(group)):
            size += abs(group[i]) < np.inf
        out[g] = size
