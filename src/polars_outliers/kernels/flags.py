"""Values against their groups' limits."""

from polars_outliers.kernels.jit import Floats, Indices, Mask, kernel


@kernel
def flag_levels(values: Floats, codes: Indices, lower: Floats, upper: Floats, out: Mask) -> None:
    """Flag the values beyond their group's limits. NaN fails both tests, so it never is."""
    if len(lower) == 1:
        low, high = lower[0], upper[0]
        for i in range(len(values)):
            out[i] = (values[i] < low) | (values[i] > high)
    else:
        for i in range(len(values)):
            out[i] = (values[i] < lower[codes[i]]) | (values[i] > upper[codes[i]])
