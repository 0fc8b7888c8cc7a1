"""Each value less its moving median, for measuring drift."""

import numpy as np

from polars_outliers.kernels.jit import Floats, Ints
from polars_outliers.kernels.sources.blocks import offsets
from polars_outliers.kernels.windows.moving import Reach
from polars_outliers.kernels.windows.order import Order
from polars_outliers.kernels.windows.track import Track


def residuals(track: Track, reach: Reach) -> Floats:
    """Give each row's residual, or NaN where an end of its group cuts its window short.

    On a trend such a window's median lags, which would make a short batch look noisier.
    """
    with np.errstate(invalid="ignore"):
        found = track.values - track.moving.median
    found[_ends(track.order, reach)] = np.nan
    if track.order.rows is None:
        return found
    by_row = np.empty_like(found)
    by_row[track.order.rows] = found
    return by_row


def _ends(order: Order, reach: Reach) -> Ints:
    sizes = np.diff(order.starts)
    starts, sizes = order.starts[:-1][sizes > 0], sizes[sizes > 0]
    if reach.in_time:
        times = order.times[: order.starts[-1]]
        early = times - np.repeat(times[starts], sizes) < reach.back
        late = np.repeat(times[starts + sizes - 1], sizes) - times < reach.ahead
        return np.flatnonzero(early | late)
    back, ahead = (np.minimum(sizes, min(each, order.size)) for each in (reach.back, reach.ahead))
    firsts, counts = np.concatenate([starts, starts + sizes - ahead]), np.concatenate([back, ahead])
    return np.asarray(np.arange(counts.sum()) + np.repeat(firsts - offsets(counts)[:-1], counts))
