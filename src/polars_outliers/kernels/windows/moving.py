"""Moving medians and MADs of a whole column, on all threads."""

from dataclasses import dataclass

import numpy as np

from polars_outliers.kernels.jit import Floats
from polars_outliers.kernels.lanes import LANES, aligned
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import read_only, spans
from polars_outliers.kernels.windows import bounds, slide
from polars_outliers.kernels.windows.order import Order
from polars_outliers.kernels.windows.slide import BUCKET, CURSORS, PADDING, Buckets, Moving, Windows

# Up to this width one sorted array is faster than buckets.
NARROW = 500
# Wide windows are taken in pieces of at most this many widths, so that buckets are well filled,
_WIDTHS = 4
# but not of fewer rows than this, which repay a call from Python.
_FEWEST_ROWS = 1 << 12


@dataclass(frozen=True)
class Reach:
    """How far a window reaches from its own row: in rows, or in steps of the order's times."""

    back: int
    ahead: int
    in_time: bool = False


def move(values: Floats, order: Order, reach: Reach, fewest: int) -> Moving:
    """Give the statistics of the window at each place. `values` are arranged in the order."""
    placed = int(order.starts[-1])
    out = Moving(np.empty(order.size), np.empty(order.size))
    out.median[placed:] = out.mad[placed:] = np.nan
    times = order.times if reach.in_time else None

    def work(span: slice) -> None:
        windows = Windows(*np.empty((2, span.stop - span.start), np.uint32))
        groups = order.groups_in(span)
        starts = order.starts[groups.start : groups.stop + 1]
        if times is None:
            back, ahead = min(reach.back, placed), min(reach.ahead, placed)
            bounds.by_rows(starts, span.start, back, ahead, windows)
        else:
            bounds.by_time(times, starts, span.start, reach.back, reach.ahead, windows)
        _slide(read_only(values), windows, fewest, out.part(span))

    # Each part pays for filling its first window, so there are only enough to keep threads busy.
    pool.run(work, spans(placed, max(placed // (4 * pool.size()) + 1, 4 * _FEWEST_ROWS)))
    return out


def _slide(values: Floats, windows: Windows, fewest: int, out: Moving) -> None:
    widths, rows = windows.stop - windows.first, len(windows.first)
    if (widest := int(widths.max())) <= NARROW:
        # Changes come in pairs of one out and one in, so a window never outgrows the widest.
        ranked = np.full(widest + PADDING, np.inf)
        slide.slide_narrow(values, windows, fewest, ranked, aligned(len(ranked), LANES), out)
    elif rows > max(_WIDTHS * widths.mean(), _FEWEST_ROWS):
        for half in (slice(rows // 2), slice(rows // 2, None)):
            own = Windows(windows.first[half], windows.stop[half])
            _slide(values, own, fewest, out.part(half))
    else:
        begin = windows.first[0]
        values = values[begin : windows.stop[-1]]
        own = Windows(windows.first - begin, windows.stop - begin)
        slide.slide_wide(values, own, fewest, _empty_buckets(values), out)


def _empty_buckets(values: Floats) -> Buckets:
    home = np.empty(len(values), np.uint32)
    # With a NaN among the values, NumPy would not use its vectorised sort.
    home[np.argsort(np.fmin(values, np.inf))] = np.arange(len(values), dtype=np.uint32) // BUCKET
    count = len(values) // BUCKET + 1
    return Buckets(
        home,
        ranked=np.full((count, BUCKET + PADDING), np.inf),
        sizes=np.zeros(count, np.int64),
        at=np.zeros(CURSORS, np.int64),
        before=np.zeros(CURSORS, np.int64),
    )
