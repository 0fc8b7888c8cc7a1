"""Whether a table fits in memory, and how many of its rows do."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl
import psutil

from polars_outliers.io.paths import Source, is_gzipped

# Peak memory for each byte of input. A short cell of text takes 16 bytes, and then its number 8.
_PER_TEXT_BYTE = 8
_PER_GZIP_BYTE = 8 * _PER_TEXT_BYTE
# Rows in memory are held as they were read, in groups, as findings and as they are written.
_COPIES = 4
_SAMPLE_ROWS = 1000
_VIEW_BYTES = 16  # What Polars needs for a cell of text, beside its characters.
_SMALLEST_BUDGET, _LARGEST_BUDGET = 2**27, 2**32
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available() -> int:
    """Return the bytes that this process may use: a container sees its host's memory too."""
    limits = [int(psutil.virtual_memory().available)]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def automatic() -> int:
    """Return a budget for the passes, which leaves room for the scan that feeds them."""
    return min(max(available() // 4, _SMALLEST_BUDGET), _LARGEST_BUDGET)


def text_fits(sources: Sequence[Source]) -> bool:
    """Tell whether these files, if they are text, can be held as cells."""
    sizes = (s.size * (_PER_GZIP_BYTE if is_gzipped(s.path) else _PER_TEXT_BYTE) for s in sources)
    return sum(sizes) < available() // 2


def row_bytes(rows: pl.LazyFrame) -> int:
    """Estimate the memory that a job needs for each row, from the first ones."""
    dtypes = rows.collect_schema().dtypes()
    if not (varying := sum(not (d.is_numeric() or d.is_temporal()) for d in dtypes)):
        return _COPIES * 8 * len(dtypes)
    sample = rows.head(_SAMPLE_ROWS).collect()
    return _COPIES * (int(sample.estimated_size()) // max(sample.height, 1) + _VIEW_BYTES * varying)
