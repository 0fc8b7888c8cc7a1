"""How far from its line a row may lie."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_outliers.kernels.jit import helper

# The margin at a fitted value is the largest of `margin` and two straight lines over the fitted
# value's height above the level, one for each end. NaN stands for no such line, or no margin.
# Below and above the line, that margin is multiplied by the side's factor, unless that is NaN.
_GROWTH_FIELDS = ("low_margin", "low_slope", "high_margin", "high_slope")
MARGIN_FIELDS = ("margin", *_GROWTH_FIELDS, "lower_factor", "upper_factor")
MARGIN = np.dtype([(name, np.float64) for name in MARGIN_FIELDS], align=True)

# A record for each group.
Margins = NDArray[Any]


def new_margins(constant: Any) -> Margins:
    """Give margins that don't grow."""
    margins = np.full(len(constant), np.nan, MARGIN)
    margins["margin"] = constant
    return margins


@helper
def margin_at(margin: Any, height: float, residual: float) -> float:
    """Give one group's margin at a fitted value this far above the level, on a residual's side."""
    width = margin["margin"]
    low = margin["low_margin"] + margin["low_slope"] * height
    high = margin["high_margin"] + margin["high_slope"] * height
    width = low if low > width else width
    width = high if high > width else width
    factor = margin["upper_factor"] if residual > 0 else margin["lower_factor"]
    return width * factor if factor > 1 else width  # type: ignore[no-any-return]


@helper
def is_constant(margin: Any) -> bool:
    """Tell whether one group's margin is the same all along its line, and on both sides."""
    grows = margin["low_slope"] < 0 or margin["high_slope"] > 0
    return not (grows or margin["lower_factor"] > 1 or margin["upper_factor"] > 1)
