"""Sums of cross-products, which merge by adding.

They are taken around an earlier line: of the predictors less its centre, sheared by `basis` where
they are nearly collinear, and of its residuals. Rows 0 to p of `moments` hold the lower triangle;
the last three hold the sums, the sums of squares before shearing (for the response: its own) and
the count.
"""

from polars_outliers.base.jit import Floats, Mask, helper, summing
from polars_outliers.regression.line import TERMS

SUMS, SQUARES, ROWS = -3, -2, -1

# Products are taken for 3 x 3 variables at a time: nine sums and six loads fill 16 registers.
BLOCK = 3


@helper
def _kept_offset(value: float, centre: float, keep: bool) -> float:
    return value - centre if keep else 0.0


@summing
def _centre(values: Floats, centre: float, keep: Mask, out: Floats) -> tuple[float, float]:
    first = second = 0.0
    for i in range(len(keep)):
        offset = _kept_offset(values[i], centre, keep[i])
        out[i] = offset
        first += offset
        second += offset * offset
    return first, second


@summing
def _products(tile: Floats, count: int, moments: Floats) -> None:
    for j in range(0, len(tile), BLOCK):
        a0, a1, a2 = tile[j], tile[j + 1], tile[j + 2]
        for k in range(0, j, BLOCK):
            b0, b1, b2 = tile[k], tile[k + 1], tile[k + 2]
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
            for i in range(count):
                s00 += a0[i] * b0[i]
                s01 += a0[i] * b1[i]
                s02 += a0[i] * b2[i]
                s10 += a1[i] * b0[i]
                s11 += a1[i] * b1[i]
                s12 += a1[i] * b2[i]
                s20 += a2[i] * b0[i]
                s21 += a2[i] * b1[i]
                s22 += a2[i] * b2[i]
            _add(moments[j, k:], s00, s01, s02)
            _add(moments[j + 1, k:], s10, s11, s12)
            _add(moments[j + 2, k:], s20, s21, s22)
        s00 = s10 = s11 = s20 = s21 = s22 = 0.0
        for i in range(count):
            s00 += a0[i] * a0[i]
            s10 += a1[i] * a0[i]
            s11 += a1[i] * a1[i]
            s20 += a2[i] * a0[i]
            s21 += a2[i] * a1[i]
            s22 += a2[i] * a2[i]
        _add(moments[j, j:], s00, 0.0, 0.0)
        _add(moments[j + 1, j:], s10, s11, 0.0)
        _add(moments[j + 2, j:], s20, s21, s22)


@helper
def _add(row: Floats, first: float, second: float, third: float) -> None:
    row[0] += first
    row[1] += second
    row[2] += third


@helper
def accumulate(
    data: Floats,
    start: int,
    errors: Floats,
    keep: Mask,
    line: Floats,
    basis: Floats,
    tile: Floats,
    moments: Floats,
) -> None:
    """Add the kept rows of one tile, given their residuals from `line`."""
    p, count = len(data) - 1, len(keep)
    for j in range(p + 1):
        first, second = _centre(data[j, start:], line[TERMS + j] if j < p else 0.0, keep, tile[j])
        if j == p:
            first = _centre(errors, 0.0, keep, tile[p])[0]
        moments[SUMS, j] += first
        moments[SQUARES, j] += second
    kept = 0
    for i in range(count):
        kept += keep[i]
    moments[ROWS, 0] += kept
    for j in range(p - 1, 0, -1):
        for k in range(j):
            shear = basis[j, k]
            if shear != 0:
                target, source = tile[j], tile[k]
                for i in range(count):
                    target[i] += shear * source[i]
    _products(tile, count, moments)
