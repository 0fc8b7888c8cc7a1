"""Rows in their own order, each against the line of its group."""

from typing import NamedTuple

import numpy as np

from polars_outliers.kernels.jit import Floats, Indices, Ints, kernel
from polars_outliers.kernels.regression.margins import Margins, margin_at
from polars_outliers.kernels.regression.terms import Lines

# A row is suspect a little short of its limit, which others may sum in another order.
_MARGIN_SHARE, _ERROR_SHARE = 1 - 1e-9, 0.5


class Fitted(NamedTuple):
    """For each row, the fitted value less the level, and the slopes' part of its rounding error."""

    heights: Floats
    errors: Floats


class Examined(NamedTuple):
    """Rising row numbers."""

    suspects: Ints
    unjudged: Ints


@kernel
def add_predictor(values: Floats, codes: Indices, lines: Lines, j: int, fitted: Fitted) -> None:
    """Add the term of predictor j. Without codes there is one group."""
    heights, errors = fitted
    for i in range(len(values)):
        term = lines[codes[i] if len(codes) else np.uint32(0), j]
        offset = values[i] - term["centre"]
        heights[i] += term["coef"] * offset
        errors[i] += term["error"] * abs(offset)


@kernel
def list_rows(
    values: Floats, codes: Indices, lines: Lines, margins: Margins, fitted: Fitted, out: Examined
) -> tuple[int, int]:
    """List the suspect and the unjudged responses, and count both."""
    suspects = unjudged = 0
    for i in range(len(values)):
        g = codes[i] if len(codes) else np.uint32(0)
        response, height = lines[g, lines.shape[1] - 1], fitted.heights[i]
        expected, value = response["centre"] + height, values[i]
        limit = _MARGIN_SHARE * margin_at(margins[g], height, value - expected)
        limit += _ERROR_SHARE * (response["error"] + fitted.errors[i])
        if abs(value - expected) > limit or abs(value) == np.inf:
            out.suspects[suspects] = i
            suspects += 1
        if not abs(expected) < np.inf and margins[g]["margin"] >= 0 and not np.isnan(value):
            out.unjudged[unjudged] = i
            unjudged += 1
    return suspects, unjudged
