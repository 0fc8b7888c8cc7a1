"""How far from its line a row may lie."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_outliers.kernels.jit import helper

# The margin at a fitted value is the largest of `margin` and two straight lines over the fitted
# value's height above the level, one for each end. NaN stands for no such line, or no margin.
MARGIN_FIELDS = ("margin", "low_margin", "low_slope", "high_margin", "high_slope")
MARGIN = np.dtype([(name, np.float64) for name in MARGIN_FIELDS], align=True)

# A record for each group.
Margins = NDArray[Any]


def new_margins(constant: Any) -> Margins:
    """Give margins that don't grow."""
    margins = np.full(len(constant), np.nan, MARGIN)
    margins["margin"] = constant
    return margins


@helper
def margin_at(margin: Any, height: float) -> float:
    """Give one group's margin at a fitted value this far above the level."""
    width = margin["margin"]
    low = margin["low_margin"] + margin["low_slope"] * height
    high = margin["high_margin"] + margin["high_slope"] * height
    width = low if low > width else width
    return high if high > width else width  # type: ignore[no-any-return]
