"""A line as an array of named records.

A line has a term for each predictor, and last one for the response. It passes through the point
of their `centre`s, so the response's centre is its level. A fitted value's rounding error is the
response's `error`, plus each predictor's `error` times the distance from its centre.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_outliers.kernels.jit import Floats, Mask

TERM = np.dtype([(name, np.float64) for name in ("centre", "coef", "error")], align=True)

Line = NDArray[Any]
# With a first axis of groups.
Lines = NDArray[Any]


def new_lines(count: int, variables: int, value: float = 0.0) -> Lines:
    """Give lines whose numbers are all the same."""
    return np.full((count, variables), value, TERM)


def level(lines: Lines) -> Floats:
    """Give the fitted value at the centre."""
    return lines["centre"][..., -1]


def slack(lines: Lines) -> Floats:
    """Give the rounding error of the level."""
    return lines["error"][..., -1]


def with_errors(line: Line, errors: Any) -> Line:
    """Copy a line, with other errors for its predictors and none for its level."""
    copy = line.copy()
    copy["error"][:-1], copy["error"][-1] = errors, 0.0
    return copy


def gap(line: Line, other: Line) -> tuple[float, Floats]:
    """Give how far `other` lies above a line at that line's centre, and how its slopes differ."""
    moved = other["centre"] - line["centre"]
    return float(moved[-1] - other["coef"][:-1] @ moved[:-1]), (other["coef"] - line["coef"])[:-1]


def is_exact(lines: Lines, squares: Any, rows: Any) -> Mask:
    """Tell whether a sum of squared residuals is no more than rounding error."""
    return np.asarray(squares <= rows * slack(lines) ** 2 / 4)


def is_flat(lines: Lines) -> Mask:
    """Tell whether every slope is no more than rounding error."""
    return np.asarray((np.abs(lines["coef"]) <= lines["error"])[..., :-1].all(axis=-1))
