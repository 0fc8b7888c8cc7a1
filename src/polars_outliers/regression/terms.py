"""A line as an array of named records, and rows against it.

A line has a term for each predictor, and last one for the response. It passes through the point
of their `centre`s, so the response's centre is its level. A fitted value's rounding error is the
response's `error`, plus each predictor's `error` times the distance from its centre. Rows come as
`data[j, i]`, with the variables in the same order.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

TERM = np.dtype([("centre", np.float64), ("coef", np.float64), ("error", np.float64)])

# One line, or with a first axis of groups, one for each.
Line = Lines = NDArray[Any]


def new_lines(count: int, variables: int, value: float = 0.0) -> Lines:
    """Give lines whose numbers are all the same."""
    return np.full((count, variables * len(TERM)), value).view(TERM)
