"""What counts as rounding error."""

import sys

import polars as pl

EPSILON = sys.float_info.epsilon
LARGEST = sys.float_info.max

# Storing a term costs half an epsilon of its size, and so does each of the few operations on it.
FENCE_EPSILONS = 2.0
# A residual also carries the rounding of the fit itself.
LINE_EPSILONS = 4.0


def epsilon(dtype: pl.DataType) -> float:
    """Return the relative precision of a column's values, once they are read as Float64."""
    if dtype == pl.Float32:
        return 2.0**-23
    return 2.0**-10 if dtype == pl.Float16 else EPSILON


# A rounded reading next to the one nearest a centre lies within this many steps of it, and the
# reading after that doesn't.
ONE_STEP = 1.5
