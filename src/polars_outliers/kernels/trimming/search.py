"""The search for the h rows that fit best (FAST-MCD and FAST-LTS, Rousseeuw and Van Driessen).

The last variables are responses, judged given the others: one for a line, and all for an
ellipsoid. The best rows are those whose residuals have the least determinant. Random starts take
two steps on subsamples, the best of them two more on the merged subsamples, and the finalists run
until they stop improving. The search only names rows; the caller fits them at full accuracy.

Sixteen fits take each step at once, one in each vector lane. There, a row holds a 1 for the
intercept, the predictors, and then the responses, in units of their spread. A fit has a vector of
weights for each response, and a row's distance is the sum of the squares of its products with
those: the squared residual of a line, or the squared Mahalanobis distance.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_outliers.kernels.bits import random_below
from polars_outliers.kernels.jit import Floats, Ints, Mask, helper, inlined, kernel
from polars_outliers.kernels.lanes import (
    LANES,
    Lanes,
    aligned,
    double,
    fill,
    load,
    magnitude,
    pack,
    read,
    root,
    single,
    store,
    tally,
    where,
    write,
)
from polars_outliers.kernels.quantiles.select import select_pair
from polars_outliers.kernels.trimming.steps import PackedGroups

# Rows and pairs of variables go four at a time, which gives the processor eight sums to overlap.
_UNROLLED = 4
# The products of this many rows are taken while those stay in the first cache.
_CHUNK = 64
# A row at up to the first distance lies on its fit. None counts as farther than the second.
_NEAREST, _FARTHEST = 1e-12, 1e24
# A variable of which the earlier ones leave less than this share unexplained depends on them.
_DEPENDENT = 1e-13

# The papers' sizes: up to five subsamples of 300 rows.
_PARTS, _PART_ROWS = 5, 300
# A subsample hands on sixteen fits, so it is worth having for this many starts.
_PART_STARTS = 4 * LANES
# The finalists run on up to this many rows.
FINALIST_ROWS = 10_000
_FINAL_STEPS = 100
# A finalist runs on while this many more steps like its last could make it the best.
_HOPE = 20.0
# These many halvings place a cut within 4%, which is about a row in a hundred, and within 0.01%.
_ROUGH, _FINE = 11, 20
# A gain below this share of the score, over the number of rows, changes no winner. On a sample,
# the finalists need only be told apart.
_SMALL_GAIN, _SMALL_GAIN_OF_SAMPLE = 0.1, 5.0
# On a sample of n rows, scores whose ratio is within this over the root of n (about four standard
# errors) could come in either order on all rows.
_SCORE_ERROR = 6.0
# Finalists that disagree on less than this share of the rows end in the same place.
_ALIKE = 0.05
# Values are clipped at this many spreads, so that their products stay finite.
_FAR = 1e60


class _LaneFits(NamedTuple):
    """Sixteen fits, and what a step computes on the way. The last axis is the lane."""

    weights: Floats  # By response and variable.
    scores: Floats  # The determinant, or for an exact fit minus the rows on it. Lower is better.
    singular: Floats  # 1 where the rows don't determine the fit.
    cuts: Floats  # The distance within which rows were kept.
    distances: NDArray[np.float32]  # By row.
    shares: Floats  # By row of a chunk: how much of it is kept.
    products: Floats  # By a few pairs of variables, and last by row of a chunk.
    drawn: Floats  # By variable: a random row.
    sums: Floats  # By `_pair` of variables: their cross-products.
    factor: Floats  # Those as L D L', with D on the diagonal and D L' above it.


def _new_lane_fits(rows: int, variables: int, responses: int) -> _LaneFits:
    """Make space for steps on up to this many rows."""
    scores, singular, cuts = aligned(3, LANES)
    return _LaneFits(
        weights=aligned(responses, variables, LANES),
        scores=scores,
        singular=singular,
        cuts=cuts,
        distances=aligned(rows + _UNROLLED, LANES, dtype=np.float32),
        shares=aligned(_CHUNK, LANES),
        products=aligned(_UNROLLED, _CHUNK),
        drawn=aligned(variables, LANES),
        sums=aligned(-(-_pair(variables, 0) // _UNROLLED) * _UNROLLED, LANES),
        factor=aligned(variables, variables, LANES),
    )


@inlined
def _pair(j: int, k: int) -> int:
    """Number the places of a lower triangle, row after row."""
    return j * (j + 1) // 2 + k


@helper
def _solve(fits: _LaneFits) -> None:
    """Turn the sums into weights and scores."""
    sums, factor, weights = fits.sums, fits.factor, fits.weights
    responses, variables = len(weights), len(factor)
    singular, score = fill(0.0), fill(1.0)
    for j in range(variables):
        pivot = load(sums, _pair(j, j))
        least = pivot * _DEPENDENT + 1e-100
        for k in range(j):
            rest = load(sums, _pair(j, k))
            for i in range(k):
                rest -= load(factor, i, j) * load(factor, k, i)
            ratio = rest / load(factor, k, k)
            store(rest, factor, k, j)
            store(ratio, factor, j, k)
            pivot -= rest * ratio
        # A line may pass through all its rows, whereas an ellipsoid needs a volume.
        if j < variables - 1 or responses > 1:
            singular = where(least < pivot, singular, 1.0)
        pivot = where(least < pivot, pivot, least)
        store(pivot, factor, j, j)
        response = j - (variables - responses)
        if response >= 0:
            score = score * pivot
            store(1.0 / root(pivot) if responses > 1 else fill(1.0), weights, response, j)
            for k in range(j - 1, -1, -1):
                weight = fill(0.0)
                for i in range(k + 1, j + 1):
                    weight -= load(weights, response, i) * load(factor, i, k)
                store(weight, weights, response, k)
    store(singular, fits.singular)
    store(score, fits.scores)


@helper
def _start_lanes(
    values: Floats, first: int, n: int, seed: int, counter: int, fits: _LaneFits
) -> bool:
    """Fit random ones of n rows: as few as give full rank. Tells whether any lane got there."""
    sums, terms, singular = fits.sums, fits.drawn, fits.singular
    variables = len(values)
    store(fill(1.0), singular)
    drawn, wanted, lacking = 0, variables - (len(fits.weights) == 1), LANES
    # Drawing with replacement, this many draws find a row that is the only one of its kind.
    while lacking and drawn < 4 * n:
        while drawn < wanted:
            for lane in range(LANES):
                row = first + random_below(seed, (counter << 32) + drawn * LANES + lane, n)
                for j in range(variables):
                    terms[j, lane] = values[j, np.uintp(row)] * singular[lane]
            for j in range(variables):
                for k in range(j + 1):
                    before = load(sums, _pair(j, k)) if drawn else fill(0.0)
                    store(before + load(terms, j) * load(terms, k), sums, _pair(j, k))
            drawn += 1
        _solve(fits)
        wanted += 1 + drawn // 4
        lacking = 0
        for lane in range(LANES):
            lacking += singular[lane] > 0
    return lacking < LANES


@helper
def _measure(values: Floats, first: int, n: int, fits: _LaneFits) -> None:
    """Give the distances of n rows from each lane's fit, and a few infinite ones after them."""
    weights, distances = fits.weights, fits.distances
    responses, variables = len(weights), len(values)
    for i in range(0, n, _UNROLLED):
        d0 = d1 = d2 = d3 = fill(0.0)
        for response in range(responses):
            r0 = r1 = r2 = r3 = fill(0.0)
            for j in range(variables - responses + response + 1):
                weight, own, row = load(weights, response, j), values[np.uintp(j)], first + i
                r0 = r0 + weight * own[np.uintp(row)]
                r1 = r1 + weight * own[np.uintp(row + 1)]
                r2 = r2 + weight * own[np.uintp(row + 2)]
                r3 = r3 + weight * own[np.uintp(row + 3)]
            d0, d1, d2, d3 = d0 + r0 * r0, d1 + r1 * r1, d2 + r2 * r2, d3 + r3 * r3
        store(single(where(d0 < _FARTHEST, d0, _FARTHEST)), distances, i)
        store(single(where(d1 < _FARTHEST, d1, _FARTHEST)), distances, i + 1)
        store(single(where(d2 < _FARTHEST, d2, _FARTHEST)), distances, i + 2)
        store(single(where(d3 < _FARTHEST, d3, _FARTHEST)), distances, i + 3)
    for i in range(n, n + _UNROLLED):
        store(single(fill(np.inf)), distances, i)


@inlined
def _count_within(distances: NDArray[np.float32], n: int, limit: Lanes) -> Lanes:
    c0 = c1 = c2 = c3 = fill(np.int32(0))
    for i in range(0, n, _UNROLLED):
        c0 = tally(c0, load(distances, i) <= limit)
        c1 = tally(c1, load(distances, i + 1) <= limit)
        c2 = tally(c2, load(distances, i + 2) <= limit)
        c3 = tally(c3, load(distances, i + 3) <= limit)
    return double(c0) + double(c1) + double(c2) + double(c3)


@inlined
def _add_chunk(values: Floats, first: int, count: int, fits: _LaneFits) -> None:
    """Add the products of a chunk's rows, each times its shares, to the sums."""
    shares, products, sums = fits.shares, fits.products, fits.sums
    j = k = 0
    for pair in range(0, len(sums), _UNROLLED):
        for place in range(_UNROLLED):
            for i in range(0, count, LANES):
                a, b = read(values[j], first + i, 1, LANES), read(values[k], first + i, 1, LANES)
                write(a * b, products[place], i)
            j, k = (j, k + 1) if k < j else (min(j + 1, len(values) - 1), 0)
        s0, s1 = load(sums, pair), load(sums, pair + 1)
        s2, s3 = load(sums, pair + 2), load(sums, pair + 3)
        for i in range(count):
            share = load(shares, i)
            s0, s1 = s0 + share * products[0, i], s1 + share * products[1, i]
            s2, s3 = s2 + share * products[2, i], s3 + share * products[3, i]
        store(s0, sums, pair)
        store(s1, sums, pair + 1)
        store(s2, sums, pair + 2)
        store(s3, sums, pair + 3)


@helper
def _step_lanes(values: Floats, first: int, n: int, h: int, halvings: int, fits: _LaneFits) -> None:
    """Refit each lane to the h nearest of n rows.

    The cut is not selected but bracketed, by halving its logarithm's range. The rows within the
    last bracket each count in part, so that the shares add up to h.
    """
    distances, shares = fits.distances, fits.shares
    _measure(values, first, n, fits)
    # Invariant: `within_low` < h rows lie within `low`, and `within_high` >= h within `high`.
    low, high = fill(_NEAREST), fill(_FARTHEST)
    within_low, within_high = fill(0.0), fill(float(n))
    for _ in range(halvings):
        middle = root(low * high)
        within = _count_within(distances, n, single(middle))
        few = within < h
        low, within_low = where(few, middle, low), where(few, within, within_low)
        high, within_high = where(few, high, middle), where(few, within_high, within)
    exact = low <= _NEAREST
    inner, outer = single(where(exact, -1.0, low)), single(high)
    # Shares that add up to 1 keep the determinant of many responses in range.
    whole, part = fill(1 / h), (h - within_low) / ((within_high - within_low) * h)
    for pair in range(len(fits.sums)):
        store(fill(0.0), fits.sums, pair)
    for done in range(0, n, _CHUNK):
        count = min(n - done, _CHUNK)
        for i in range(count):
            distance = load(distances, done + i)
            store(where(distance <= inner, whole, where(distance <= outer, part, 0.0)), shares, i)
        _add_chunk(values, first + done, count, fits)
    _solve(fits)
    score = where(exact, 0.0 - within_high, load(fits.scores))
    if len(fits.weights) == 1:
        score = where(load(fits.singular) < 1.0, score, np.inf)
    store(score, fits.scores)
    store(double(outer), fits.cuts)


class Goal(NamedTuple):
    """What to search for. An `effort` below 1 takes fewer starts, steps and rows."""

    responses: int
    intercept: bool
    seed: int
    effort: float = 1.0
    sampled: bool = False  # The rows are themselves a sample, so rivals are wanted.


class _Plan(NamedTuple):
    """For each group: the rows to keep, and the numbers of starts, subsamples and rows."""

    h: Ints
    starts: Ints
    parts: Ints
    part_rows: Ints
    final_rows: Ints


class _Sample(NamedTuple):
    """A group's rows in random order: positions, values by variable, and a spare column."""

    positions: Ints
    values: Floats
    column: Floats


class _Pools(NamedTuple):
    """The sixteen best fits of each subsample, and last the finalists."""

    weights: Floats
    scores: Floats


def best_subsets(packed: PackedGroups, h: Ints, groups: Ints, goal: Goal) -> list[Mask]:
    """Mark the best rows of some groups, in a mask over all of the packed data.

    They are h rows, and any that tie. For a group beyond `FINALIST_ROWS` they are that share of a
    sample, and further masks mark the rivals that could win on all rows. A group whose subsets are
    all singular has no row marked.
    """
    n, variables = np.maximum(packed.counts, 1), len(packed.data) + goal.intercept
    wanted = goal.effort * _count_starts(n, np.maximum(h, 1), variables - 1, goal.responses)
    starts = np.ceil(wanted).astype(np.int64)
    marks, size = np.zeros(packed.data.shape[1], np.uint16), max(_PART_ROWS, 10 * variables)
    while len(groups):
        parts = np.clip(n // size, 1, _PARTS)
        part_rows = np.where(parts < _PARTS, n // parts, size)
        final_rows = np.clip(int(min(goal.effort, 1) * FINALIST_ROWS), parts * part_rows, n)
        used = np.minimum(parts, -(-starts // _PART_STARTS))
        plan = _Plan(h, starts, used, part_rows, final_rows)
        most, found = int(final_rows[groups].max()), np.zeros(len(n), np.bool_)
        values = np.zeros((variables, most + LANES))
        sample = _Sample(np.empty(n[groups].max(), np.int64), values, np.empty(most))
        fits = _new_lane_fits(most, variables, goal.responses)
        pools = _Pools(np.zeros((_PARTS + 1, *fits.weights.shape)), np.empty((_PARTS + 1, LANES)))
        _search(packed, groups, goal, plan, sample, fits, pools, marks, found)
        # Where a rare value left every subsample singular, larger ones are tried.
        groups, size = groups[~found[groups] & (parts[groups] > 1)], 4 * size
    subsets = max(int(marks.max(initial=0)).bit_length(), 1)
    return [(marks & (1 << place)) > 0 for place in range(subsets)]


def _count_starts(n: Ints, h: Ints, drawn: int, responses: int) -> Floats:
    """Enough for five clean starts if all but h rows are bad, and more as h leaves more minima."""
    # A line with one or two slopes has few minima: more starts gain it 0.001% on random groups.
    each = 24.0 * drawn if responses == 1 and drawn < 4 else 100.0
    minima = each * drawn * np.maximum(1.0, 4.5 * (n - h) / h - 0.5)
    clean = np.maximum(np.minimum(h / n, 1) ** drawn, 1e-3)
    return np.asarray(np.minimum(np.maximum(minima, 5 / clean), 5000.0))


@helper
def _draw(data: Floats, first: int, n: int, size: int, goal: Goal, sample: _Sample) -> None:
    """Take `size` random ones of n rows, less their median and over their median deviation."""
    positions, values, column = sample
    for i in range(n):
        positions[i] = first + i
    for i in range(size):
        other = i + random_below(goal.seed, i, n - i)
        positions[i], positions[other] = positions[other], positions[i]
        values[0, i] = 1.0
    some = min(size, _PARTS * _PART_ROWS)
    for j in range(len(data)):
        for i in range(some):
            column[i] = data[j, positions[i]]
        centre = select_pair(column[:some], some // 2)[0] if goal.intercept else 0.0
        ties = 0
        for i in range(some):
            column[i] = abs(column[i] - centre)
            ties += column[i] == 0
        rank = some // 2 if 2 * ties < some else min((some + ties) // 2, some - 1)
        spread = select_pair(column[:some], rank)[0]
        unit = 1 / spread if 1e-300 < spread < np.inf else 1.0
        for i in range(size):
            value = (data[j, positions[i]] - centre) * unit
            values[j + goal.intercept, i] = min(max(value, -_FAR), _FAR)


@helper
def _copy_lane(source: Floats, lane: int, target: Floats, place: int) -> None:
    for response in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[response, j, place] = source[response, j, lane]


@helper
def _offer(fits: _LaneFits, pools: _Pools, pool: int) -> float:
    """Let each fit replace a pool's worst, unless it is there already. Gives the best score."""
    scores, best = pools.scores[pool], np.inf
    for lane in range(LANES):
        score, held = fits.scores[lane], load(scores)
        if pack(held > score) and not pack(magnitude(held - score) <= 1e-9 * abs(score)):
            worst, highest = 0, scores[0]
            for place in range(1, LANES):
                worst, highest = (
                    place if scores[place] > highest else worst,
                    max(highest, scores[place]),
                )
            scores[worst], best = score, min(best, score)
            _copy_lane(fits.weights, lane, pools.weights[pool], worst)
    return best


@helper
def _resume(pools: _Pools, pool: int, fits: _LaneFits) -> bool:
    """Put a pool's fits in the lanes, and tell whether it has any. The first fills any gaps."""
    for lane in range(LANES):
        place = lane if pools.scores[pool, lane] < np.inf else 0
        _copy_lane(pools.weights[pool], place, fits.weights, lane)
    return bool(pools.scores[pool, 0] < np.inf)


@helper
def _mark(fits: _LaneFits, positions: Ints, rivals: bool, marks: NDArray[np.uint16]) -> bool:
    """Set bit 0 of the best finalist's rows, and a further bit for each of its rivals."""
    scores, distances, cuts, size = fits.scores, fits.distances, fits.cuts, len(positions)
    bit, limit = 1, np.inf
    while bit == 1 or rivals:
        best = 0
        for lane in range(LANES):
            best = lane if scores[lane] < scores[best] else best
        if not scores[best] < limit:
            break
        limit = min(limit, scores[best] * (1 + _SCORE_ERROR * math.sqrt(len(fits.weights) / size)))
        for i in range(size):
            marks[positions[i]] |= bit * int(distances[i, best] <= cuts[best])
        for lane in range(LANES if rivals else 0):
            differing = 0
            for i in range(size):
                differing += (distances[i, lane] <= cuts[lane]) != (
                    distances[i, best] <= cuts[best]
                )
            if differing < _ALIKE * size:
                scores[lane] = np.inf
        bit *= 2
    return bit > 1


@kernel
def _search(
    packed: PackedGroups,
    groups: Ints,
    goal: Goal,
    plan: _Plan,
    sample: _Sample,
    fits: _LaneFits,
    pools: _Pools,
    marks: NDArray[np.uint16],
    found: Mask,
) -> None:
    thorough, values = goal.effort >= 1, sample.values
    for g in groups:
        n, h, parts, size = packed.counts[g], plan.h[g], plan.parts[g], plan.part_rows[g]
        _draw(packed.data, packed.starts[g], n, plan.final_rows[g], goal, sample)
        for pool in range(_PARTS + 1):
            for lane in range(LANES):
                pools.scores[pool, lane] = np.inf
        for part in range(parts):
            for first in range(part * LANES, plan.starts[g], parts * LANES):
                if not _start_lanes(values, part * size, size, goal.seed, first + 1, fits):
                    break
                for _ in range(2):
                    _step_lanes(values, part * size, size, -(-size * h // n), _ROUGH, fits)
                if _offer(fits, pools, part if parts > 1 else _PARTS) == -size:
                    break
        size *= parts
        for part in range(parts):
            if _resume(pools, part, fits):
                for _ in range(2):
                    _step_lanes(values, 0, size, -(-size * h // n), _ROUGH, fits)
                _offer(fits, pools, _PARTS)
        if not _resume(pools, _PARTS, fits):
            continue
        size, previous = plan.final_rows[g], pools.scores[_PARTS]
        sampled = size < n or goal.sampled
        small = (_SMALL_GAIN_OF_SAMPLE if sampled else _SMALL_GAIN) / size
        for done in range(_FINAL_STEPS if thorough else 2):
            _step_lanes(values, 0, size, -(-size * h // n), _FINE if thorough else _ROUGH, fits)
            gaining, best = done == 0, np.inf
            for lane in range(LANES):
                best = min(best, fits.scores[lane])
            for lane in range(LANES):
                score = fits.scores[lane]
                gain, previous[lane] = previous[lane] - score, score
                gaining |= gain > abs(score) * small and score - _HOPE * gain < best
            if not gaining:
                break
        found[g] = _mark(fits, sample.positions[:size], sampled and thorough, marks)
