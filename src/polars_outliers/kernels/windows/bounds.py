"""Which rows each window holds. Rows are in order, and `starts` says where each group begins."""

import numpy as np

from polars_outliers.kernels.jit import Ints, helper, kernel
from polars_outliers.kernels.windows.slide import Windows
from polars_outliers.kernels.windows.sorting import Times, time_between


@kernel
def by_rows(starts: Ints, offset: int, back: int, ahead: int, out: Windows) -> None:
    """Bound the windows of the rows from `offset` on, which reach so many rows each way."""
    for g in range(len(starts) - 1):
        begin, end = starts[g], starts[g + 1]
        for row in range(max(begin, offset), min(end, offset + len(out.first))):
            out.first[np.uintp(row - offset)] = max(row - back, begin)
            out.stop[np.uintp(row - offset)] = min(row + ahead + 1, end)


@helper
def _gap(times: Times, earlier: int, later: int) -> np.uint64:
    return time_between(times[np.uintp(earlier)], times[np.uintp(later)])


@kernel
def by_time(times: Times, starts: Ints, offset: int, back: int, ahead: int, out: Windows) -> None:
    """Do the same for windows that reach so many steps of time each way, both ends included."""
    for g in range(len(starts) - 1):
        begin, end = starts[g], starts[g + 1]
        first = stop = max(begin, offset)
        while begin < first <= stop < end and _gap(times, first - 1, stop) <= np.uint64(back):
            first -= 1
        for row in range(stop, min(end, offset + len(out.first))):
            while _gap(times, first, row) > np.uint64(back):
                first += 1
            while stop < end and _gap(times, row, stop) <= np.uint64(ahead):
                stop += 1
            out.first[np.uintp(row - offset)], out.stop[np.uintp(row - offset)] = first, stop
