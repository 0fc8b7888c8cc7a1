"""The good values on either side of sparse outliers."""

import numpy as np

from polars_outliers.base.jit import Ints, Mask, kernel


@kernel
def nearest_good(good: Mask, starts: Ints, places: Ints, before: Ints, after: Ints) -> None:
    """For rising `places`, none of them good, find the nearest good ones in their group, or -1."""
    g, low, high = 0, -1, -1
    for i in range(len(places)):
        place = places[i]
        before[i] = after[i] = -1
        if place >= starts[-1]:
            continue
        while starts[g + 1] <= place:
            g += 1
        # Places in one stretch without a good value share its ends, so it is walked only once.
        if place >= high:
            low = high = place
            while low >= starts[g] and not good[np.uintp(low)]:
                low -= 1
            while high < starts[g + 1] and not good[np.uintp(high)]:
                high += 1
        before[i] = low if low >= starts[g] else -1
        after[i] = high if high < starts[g + 1] else -1
