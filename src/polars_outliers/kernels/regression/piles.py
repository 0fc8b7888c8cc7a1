"""Piles of identical rows.

A pile, such as idle machines at (0, 0), fits any line through it and has no noise. So it must
neither shrink the scale of the other rows, nor hide that a line fits none of them.
"""

from polars_outliers.kernels.bits import random_below
from polars_outliers.kernels.jit import Ints, Mask, kernel
from polars_outliers.kernels.trimming.batch import Batch

# Fewer repeats happen by chance, and move the scale by under a tenth.
_PILE_ROWS, _PILE_SHARE = 4, 0.1
# This many random rows miss a pile of a fifth of the rows once in 7,500 times.
_PROBES = 40


@kernel
def mark_piles(batch: Batch, groups: Ints, trimmed: Mask, repeats: Mask) -> None:
    """Mark the repeats of each group's most common row that isn't trimmed, if they make a pile."""
    data = batch.data
    for g in groups:
        start, n = batch.starts[g], batch.counts[g]
        y, most, pile = (
            data[len(data) - 1, start:],
            max(_PILE_ROWS, int(_PILE_SHARE * n + 0.95)),
            -1,
        )
        # The last turn marks the pile that the others found.
        for probe in range(min(_PROBES, n) + 1):
            marking = probe == min(_PROBES, n)
            row = pile if marking else probe if n <= _PROBES else random_below(0, probe, n)
            if row < 0 or trimmed[start + row]:
                continue
            count, response = 0, y[row]
            for i in range(n):
                count += y[i] == response
            if count <= most and not marking:
                continue
            count = 0
            for i in range(n):
                j = len(data) - 1
                while j >= 0 and data[j, start + i] == data[j, start + row]:
                    j -= 1
                count += j < 0
                repeats[start + i] = marking and j < 0 and i != row
            if count > most:
                most, pile = count, row
