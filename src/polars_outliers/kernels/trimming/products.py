"""Cross-products of a tile of rows, which is small enough to stay in the cache."""

from polars_outliers.kernels.jit import Floats, helper, summing
from polars_outliers.kernels.lanes import aligned, prefer_wide_vectors

# The rows of a tile. Half as many cost more in loop overhead than they gain in the first cache.
# A row's place in it fits in a byte.
TILE = 256
# Products are taken for 3 x 3 variables at a time: nine sums and six loads fill 16 registers.
BLOCK = 3


def new_tile(variables: int) -> Floats:
    """Give zeros for `tile[j, i]`, with j padded to whole blocks, and i to vary cache sets."""
    return aligned(-(-variables // BLOCK) * BLOCK, TILE + 8)


@summing
def add_products(tile: Floats, count: int, sums: Floats) -> None:
    """Add the products over `count` rows to the lower triangle of `sums`, a square as wide."""
    prefer_wide_vectors()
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
            _add(sums[j, k:], s00, s01, s02)
            _add(sums[j + 1, k:], s10, s11, s12)
            _add(sums[j + 2, k:], s20, s21, s22)
        s00 = s10 = s11 = s20 = s21 = s22 = 0.0
        for i in range(count):
            s00 += a0[i] * a0[i]
            s10 += a1[i] * a0[i]
            s11 += a1[i] * a1[i]
            s20 += a2[i] * a0[i]
            s21 += a2[i] * a1[i]
            s22 += a2[i] * a2[i]
        _add(sums[j, j:], s00, 0.0, 0.0)
        _add(sums[j + 1, j:], s10, s11, 0.0)
        _add(sums[j + 2, j:], s20, s21, s22)


@helper
def _add(row: Floats, first: float, second: float, third: float) -> None:
    row[0] += first
    row[1] += second
    row[2] += third
