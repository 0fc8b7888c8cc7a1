"""The memory budget: as people write it, as the machine allows it, and in rows."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import polars as pl

from polars_outliers.base.errors import OutlierError

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
# A budget that nobody gave lies between these.
MIN_DEFAULT_BYTES, _MAX_DEFAULT_BYTES = 2**27, 2**32
# Judging a batch costs some milliseconds whatever its size, so no budget holds fewer rows.
MIN_ROWS = 2**14
# Rows are in memory as they were read, read ahead, in groups and as findings.
_COPIES = 4
_SAMPLE_ROWS = 1000
_VIEW_BYTES = 16  # What Polars needs for a cell of text, beside its characters.
_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def parse_size(size: str | int) -> int:
    """Return the bytes in a size such as `"512MiB"`, `"2 GB"` or `1_000_000`."""
    if match := _SIZE.fullmatch(str(size)):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        if count := int(float(number) * (1024 if binary else 1000) ** power):
            return count
    raise OutlierError(f"memory must be a size such as '512MiB' or '2GB', not {size!r}")


def available_bytes() -> int:
    """Return what this process may use: the machine's free memory, or a lower limit on it."""
    import psutil

    return min([int(psutil.virtual_memory().available), *_cgroup_limits()])


def _cgroup_limits() -> Iterator[int]:
    """Give the limits on Linux's control groups, from this process's own up to the root.

    A container sets one at the root. Slurm and systemd set theirs on the way there.
    """
    lines = []
    with suppress(OSError):
        lines = _OWN_CGROUPS.read_text("utf-8", "surrogateescape").splitlines()
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers:  # Version 2 has one tree for all controllers.
            root, files = _CGROUPS, ["memory.max", "memory.high"]
        elif "memory" in controllers.split(","):
            root, files = _CGROUPS / "memory", ["memory.limit_in_bytes"]
        else:
            continue
        own = PurePosixPath(path.lstrip("/"))
        for limit in (root / group / file for group in (own, *own.parents) for file in files):
            with suppress(OSError, ValueError):  # No limit is spelled "max".
                yield int(limit.read_text())


def default_budget() -> int:
    """Return a budget for a table that doesn't fit, which leaves room for the scan of it."""
    return min(max(available_bytes() // 4, MIN_DEFAULT_BYTES), _MAX_DEFAULT_BYTES)


def row_bytes(rows: pl.LazyFrame) -> int:
    """Estimate the memory that judging takes for each row. Text is sized by the first rows."""
    dtypes = rows.collect_schema().dtypes()
    if not (varying := sum(not (d.is_numeric() or d.is_temporal()) for d in dtypes)):
        return _COPIES * 8 * max(len(dtypes), 1)
    sample = rows.head(_SAMPLE_ROWS).collect()
    return _COPIES * (int(sample.estimated_size()) // max(sample.height, 1) + _VIEW_BYTES * varying)


def rows_within(max_bytes: int, rows: pl.LazyFrame) -> int:
    """Return how many of these rows can be judged at once within a budget."""
    return max(max_bytes // row_bytes(rows), MIN_ROWS)
