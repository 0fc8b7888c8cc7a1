"""The checked options of a line fit, for rules and arrays alike."""

import math

from polars_outliers.base import arguments
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.statistics import Recipe
from polars_outliers.base.tolerance import EPSILON

ROWS_PER_COEFFICIENT = 5


def trim_recipe(
    coefficients: int,
    trim: float,
    rounds: int | None,
    min_rows: int | None,
    intercept: bool = True,
) -> Recipe:
    """Check the options of a trimmed fit."""
    trim = arguments.number("trim", trim, 0, 0.5)
    if rounds is not None:
        rounds = arguments.whole("rounds", rounds, 1)
    if min_rows is None:
        # Enough to trim a row, and to leave more rows than any line passes through.
        min_rows = coefficients + 1
        if trim:
            nudged = trim * (1 + 4 * EPSILON)
            min_rows = max(min_rows, math.ceil(min(1 / nudged, 2**62)))
            while min_rows - int(nudged * min_rows) <= coefficients:
                min_rows += 1
    return Recipe(trim, arguments.whole("min_rows", min_rows, 1), rounds, intercept=intercept)


def robust_recipe(
    coefficients: int,
    trim: float,
    cutoff: float,
    seed: int,
    min_rows: int | None,
    intercept: bool = True,
    spread: str = "auto",
) -> Recipe:
    """Check the options of a robust fit."""
    if spread not in ("auto", "constant"):
        raise OutlierError(f"spread must be 'auto' or 'constant', not {spread!r}")
    if min_rows is None:
        min_rows = ROWS_PER_COEFFICIENT * coefficients
    return Recipe(
        trim=arguments.number("trim", trim, 0, 0.5),
        min_rows=arguments.whole("min_rows", min_rows, 1),
        cutoff=arguments.positive("cutoff", cutoff),
        seed=arguments.whole("seed", seed, 0),
        intercept=intercept,
        growing=spread == "auto",
    )
