"""Exact quantiles from passes that count and gather: the steps for groups too large to move.

Each group has a bracket for each wanted quantile: `brackets[g, t]` is (low, high, the share of the
values strictly inside to gather). A pass fills `counts[g, t]` with the numbers of values below
low, up to low, below high and up to high. Those prove whether the bracket holds the rank.
"""

import math

import numpy as np

from polars_outliers.base.bits import lowest_bit, prefetch, random_below, random_bits
from polars_outliers.base.jit import Floats, Indices, Ints, helper, kernel
from polars_outliers.quantiles.select import blend, position, select_pair

# Standard errors on each side of a sample's quantile: one side in 300,000 misses.
WIDTH = 4.5
# What a window holds beyond its rows.
PADDING = 64


@kernel
def sample_rows(size: int, stride: int, seed: int, rows: Indices) -> int:
    """Pick a random row from each stretch of `stride` rows, and return how many there are."""
    count = 0
    for start in range(0, size, stride):
        row = start + random_below(seed, start, stride)
        if row < size:
            rows[count] = row
            count += 1
    return count


@helper
def _narrow(sample: Floats, share: float, bracket: Floats) -> float:
    """Narrow a bracket around a quantile of what it holds, and return the share left inside."""
    n = len(sample)
    reach = WIDTH * math.sqrt(n * share * (1 - share)) + WIDTH
    first, last = math.floor(n * share - reach), math.ceil(n * share + reach)
    if last < n:
        bracket[1] = select_pair(sample, last)[0]
    if first >= 0:
        bracket[0] = select_pair(sample[: last + 1], first)[0]
    return min(1.0, 2 * reach / max(n, 1))


@kernel
def from_sample(
    sample: Floats, starts: Ints, counts: Ints, shares: Floats, brackets: Floats, inside: Floats
) -> None:
    """Narrow open brackets by each group's sample. `inside` gets the share that each holds."""
    for g in range(len(counts)):
        for t in range(len(shares)):
            group = sample[starts[g] : starts[g] + counts[g]]
            inside[g, t] = _narrow(group, shares[t], brackets[g, t])


@helper
def _count(values: Floats, low: float, high: float, counts: Ints) -> None:
    below_low = upto_low = below_high = upto_high = 0
    for i in range(len(values)):
        below_low += values[i] < low
        upto_low += values[i] <= low
        below_high += values[i] < high
        upto_high += values[i] <= high
    counts[0] += below_low
    counts[1] += upto_low
    counts[2] += below_high
    counts[3] += upto_high


@helper
def _gather(values: Floats, count: int, low: float, high: float, out: Floats) -> int:
    """Copy out those of `count` values that lie strictly inside.

    Few do, so they are found as bits, 64 at a time. That reads up to 63 values past the count.
    """
    size = 0
    for start in range(0, count, 64):
        bits = 0
        for i in range(64):
            value = values[np.uintp(start + i)]
            bits |= int((value > low) & (value < high)) << i
        if count - start < 64:
            bits &= (1 << (count - start)) - 1
        while bits:
            out[np.uintp(size)] = values[np.uintp(start + lowest_bit(bits))]
            size += 1
            bits &= bits - 1
    return size


@helper
def _thin(values: Floats, share: float, seed: int, counter: int) -> int:
    size = 0
    for i in range(len(values)):
        values[size] = values[i]
        size += random_bits(seed, counter + i) < share * 2.0**32
    return size


@kernel
def sift(
    values: Floats,
    places: Indices,
    stops: Indices,
    centres: Floats,
    brackets: Floats,
    seed: int,
    window: Floats,
    usable: Ints,
    counts: Ints,
    sizes: Indices,
    out: Floats,
) -> int:
    """Count a block against the brackets and gather from inside them. Returns how many it took.

    Rows are grouped one cache-sized `window` at a time, by `places` and `stops`, so that the tests
    run on vectors. With `centres`, values count as their distances from those. `out` gets a run for
    each window, group and bracket, and `sizes` their lengths.
    """
    total, width = 0, len(window) - PADDING
    for w in range(len(stops)):
        part = values[w * width : (w + 1) * width]
        if len(places):
            targets = places[w * width :]
            for i in range(len(part)):
                window[targets[i]] = part[i]
        else:
            for i in range(len(part)):
                window[i] = part[i]
        start = 0
        for g in range(stops.shape[1]):
            group, padded = window[start : stops[w, g]], window[start:]
            # The next window loads while this one is tested.
            for i in range(0, len(group), 8):
                prefetch(values, (w + 1) * width + start + i)
            start = int(stops[w, g])
            finite = 0
            for i in range(len(group)):
                finite += abs(group[i]) < np.inf
            usable[g] += finite
            if finite < len(group):
                for i in range(len(group)):
                    group[i] += group[i] - group[i]
            if len(centres):
                centre = centres[g]
                for i in range(len(group)):
                    group[i] = abs(group[i] - centre)
            for t in range(brackets.shape[1]):
                low, high, share = brackets[g, t, 0], brackets[g, t, 1], brackets[g, t, 2]
                if share > 0:
                    _count(group, low, high, counts[g, t])
                    size = _gather(padded, len(group), low, high, out[total:])
                    if share < 1:
                        size = _thin(out[total : total + size], share, seed, total + w)
                    sizes[w, g, t] = size
                    total += size
    return total


@helper
def _at(rank: int, bracket: Floats, counts: Ints, inside: float) -> float:
    return float(bracket[0] if rank < counts[1] else inside if rank < counts[2] else bracket[1])


@kernel
def resolve(
    gathered: Floats,
    starts: Ints,
    usable: Ints,
    counts: Ints,
    shares: Floats,
    methods: Ints,
    brackets: Floats,
    proven: Floats,
    expected: Floats,
    out: Floats,
) -> None:
    """Read quantiles off the brackets that held, and mend the others for another pass.

    `proven[g, t]` is the narrowest bracket known to hold. `expected[g, t]` gets how many values the
    next pass will find inside: 0 once the quantile is known.
    """
    for g in range(len(usable)):
        for t in range(len(shares)):
            bracket, count, known = brackets[g, t], counts[g, t], proven[g, t]
            expected[g, t] = 0
            if bracket[2] == 0 or usable[g] == 0:
                continue
            pile = gathered[starts[g * len(shares) + t] : starts[g * len(shares) + t + 1]]
            rank, weight = position(usable[g], shares[t], methods[t])
            after = rank + (weight > 0)
            if rank < count[0] or after >= count[3]:
                # A miss: widen on that side. Nothing is lost but a pass.
                expected[g, t] = count[3] if rank < count[0] else usable[g] - count[0]
                bracket[0] = known[0] if rank < count[0] else bracket[0]
                bracket[1] = known[1] if after >= count[3] else bracket[1]
                continue
            known[0], known[1] = bracket[0], bracket[1]
            inside = count[2] - count[1]
            low = high = np.nan
            if inside > 0 and after >= count[1] and rank < count[2]:
                if len(pile) < inside:
                    share = max(rank - count[1], 0) / inside
                    expected[g, t] = inside * _narrow(pile, share, bracket)
                    continue
                low, high = select_pair(pile, max(rank - count[1], 0))
                high = high if rank >= count[1] else low
            out[g, t] = blend(
                _at(rank, bracket, count, low), _at(after, bracket, count, high), weight
            )
