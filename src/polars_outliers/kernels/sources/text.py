"""Text keys to numbers, without reading the text of every row.

Polars holds a *view* of 16 bytes for each row: short text itself, or else where it lies. Within a
chunk, equal views are equal text. So where views repeat, only one row of each is hashed.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from polars_outliers.base.unstable import arrow_views
from polars_outliers.kernels.jit import Indices
from polars_outliers.kernels.sources import group, pool
from polars_outliers.kernels.sources.blocks import is_chunky, offsets, pieces
from polars_outliers.kernels.sources.buffers import values_of

# Fewer rows don't repay a table, and more views than this would make it leave the cache.
_FEWEST_ROWS, _MOST_VIEWS = 1 << 15, 1 << 11


def number_text(key: pl.Series, number_few: Callable[[pl.Series], Indices]) -> Indices | None:
    """Give each row the code that `number_few` gives its text, or None unless views repeat."""
    if key.dtype != pl.String or len(key) < _FEWEST_ROWS or key.has_nulls() or not is_chunky(key):
        return None
    spans, codes = pieces(key, slice(0, len(key))), np.empty(len(key), np.uint32)
    repeats = True

    def number(span: slice) -> Indices:
        nonlocal repeats
        examples = np.empty(_MOST_VIEWS, np.uint32)
        if not repeats:
            return examples
        array = arrow_views(key.slice(span.start, span.stop - span.start))
        views = values_of(array, np.uint64, words=2)
        table = np.zeros((1 << group.VIEW_TABLE_BITS, 3), np.uint64)
        if (count := group.number_views(views, table, codes[span], examples)) < 0:
            repeats = False
        return examples[:count] + np.uint32(span.start)

    found = pool.run(number, spans)
    if not repeats:
        return None
    own = np.split(
        number_few(key[np.concatenate(found)]), offsets(np.array(list(map(len, found))))[1:-1]
    )
    pool.run(lambda i: group.renumber(codes[spans[i]], own[i]), range(len(spans)))
    return codes
