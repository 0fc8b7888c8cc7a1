"""How ready the kernels for quantiles are, which can be told without loading numba."""

import sys
from typing import Literal


def kernel_state() -> Literal["loaded", "cached", "uncompiled"]:
    """Tell whether the kernels are in memory already."""
    return "loaded" if "polars_outliers.quantiles.marks" in sys.modules else "cached"
