"""Loops that turn values into others: logarithms, and distances from a centre."""

import sys

import numpy as np

from polars_outliers.kernels.bits import prefetch
from polars_outliers.kernels.jit import Floats, Indices, Ints, kernel
from polars_outliers.kernels.lanes import (
    AHEAD,
    LANES,
    look_up,
    magnitude,
    read_within,
    where,
    write_within,
)

_LARGEST = sys.float_info.max


@kernel
def drop_nonpositive(values: Floats, starts: Ints, zeros: Ints, negatives: Ints) -> None:
    """Count each group's zeros and finite negatives, and put NaN in their place."""
    for g in range(len(zeros)):
        group = values[starts[g] : starts[g + 1]]
        zero = negative = 0
        for i in range(len(group)):
            zero += group[i] == 0
            negative += (group[i] < 0) & (group[i] > -np.inf)
            group[i] = group[i] if group[i] > 0 else np.nan
        zeros[g], negatives[g] = zero, negative


@kernel
def logarithms(values: Floats, out: Floats) -> None:
    """Take logarithms by the C library, as Polars does. NumPy's own may differ in the last bit."""
    for i in range(len(values)):
        out[i] = np.log(values[i])


@kernel
def distances(values: Floats, codes: Indices, centres: Floats, out: Floats) -> None:
    """Give each finite value's distance from its group's centre, and NaN for the others.

    A row of `centres` holds the centre, and a floor up to which distances are left out too.
    """
    for row in range(0, len(values), LANES):
        prefetch(values, row + AHEAD)
        prefetch(values, row + AHEAD + 8)
        own, (centre, floor) = read_within(values, row, 0), look_up(centres, codes, row)
        distance = magnitude(own - centre)
        distance = where(distance < _LARGEST, distance, _LARGEST)
        write_within(
            where((magnitude(own) < np.inf) & (distance > floor), distance, np.nan), out, row
        )
