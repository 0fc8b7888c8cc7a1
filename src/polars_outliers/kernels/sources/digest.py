"""A checksum that shows whether two passes saw the same values."""

import numpy as np

from polars_outliers.kernels.jit import Floats, Indices, kernel
from polars_outliers.kernels.lanes import prefer_wide_vectors

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


@kernel
def digest(values: Floats, codes: Indices) -> int:
    """Sum a hash of each value and its group, so that neither order nor blocks matter."""
    prefer_wide_vectors()
    bits, total = values.view(np.uint64), np.uint64(0)
    for i in range(len(bits)):
        mixed = (bits[i] ^ (bits[i] >> _HALF)) * _ODD
        if len(codes):
            mixed += codes[i]
        mixed = (mixed ^ (mixed >> _HALF)) * _ODD
        total += mixed ^ (mixed >> _HALF)
    return total  # type: ignore[return-value]
