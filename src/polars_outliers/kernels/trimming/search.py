"""The search for the h rows that fit best (FAST-MCD and FAST-LTS, Rousseeuw and Van Driessen).

The last variables are responses, judged given the others: one for a line, and all for an
ellipsoid. The best rows are those whose residuals have the least determinant. Random starts take
two steps on subsamples, the best of them two more on the merged subsamples, and the finalists run
until they stop improving. The search only names rows; the caller fits them at full accuracy.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_outliers.kernels.bits import random_below
from polars_outliers.kernels.jit import Floats, Ints, Mask, helper, kernel
from polars_outliers.kernels.lanes import LANES
from polars_outliers.kernels.quantiles.select import select_pair
from polars_outliers.kernels.trimming.batch import Batch
from polars_outliers.kernels.trimming.lane_steps import BLOCK, LaneFits, new_fits, start, step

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
    """A group's rows in random order: their positions, their values by row, and a spare column."""

    positions: Ints
    rows: Floats
    column: Floats


class _Pools(NamedTuple):
    """The sixteen best fits of each subsample, and last the finalists."""

    weights: Floats
    scores: Floats


def best_subsets(batch: Batch, h: Ints, groups: Ints, goal: Goal) -> list[Mask]:
    """Mark the best rows of some groups, in a mask over all of the batch's data.

    They are h rows, and any that tie. For a group beyond `FINALIST_ROWS` they are that share of a
    sample, and further masks mark the rivals that could win on all rows. A group whose subsets are
    all singular has no row marked.
    """
    n, variables = np.maximum(batch.counts, 1), len(batch.data) + goal.intercept
    wanted = goal.effort * _count_starts(n, np.maximum(h, 1), variables - 1, goal.responses)
    starts = np.ceil(wanted).astype(np.int64)
    marks, size = np.zeros(batch.data.shape[1], np.uint16), max(_PART_ROWS, 10 * variables)
    while len(groups):
        parts = np.clip(n // size, 1, _PARTS)
        part_rows = np.where(parts < _PARTS, n // parts, size)
        final_rows = np.clip(int(min(goal.effort, 1) * FINALIST_ROWS), parts * part_rows, n)
        used = np.minimum(parts, -(-starts // _PART_STARTS))
        plan = _Plan(h, starts, used, part_rows, final_rows)
        most, found = int(final_rows[groups].max()), np.zeros(len(n), np.bool_)
        rows = np.zeros((most + BLOCK, variables + BLOCK))
        sample = _Sample(np.empty(n[groups].max(), np.int64), rows, np.empty(most))
        fits = new_fits(most, variables, goal.responses)
        pools = _Pools(np.zeros((_PARTS + 1, *fits.weights.shape)), np.empty((_PARTS + 1, LANES)))
        _search(batch, groups, goal, plan, sample, fits, pools, marks, found)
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
    positions, rows, column = sample
    for i in range(n):
        positions[i] = first + i
    for i in range(size):
        other = i + random_below(goal.seed, i, n - i)
        positions[i], positions[other] = positions[other], positions[i]
        rows[i, 0] = 1.0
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
            rows[i, j + goal.intercept] = min(max(value, -_FAR), _FAR)


@helper
def _copy_lane(source: Floats, lane: int, target: Floats, place: int) -> None:
    for response in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[response, j, place] = source[response, j, lane]


@helper
def _offer(fits: LaneFits, pools: _Pools, pool: int) -> float:
    """Let each fit replace a pool's worst, unless it is there already. Gives the best score."""
    scores, best, bar = pools.scores[pool], np.inf, np.inf
    for lane in range(LANES):
        score = fits.scores[lane]
        if score < bar:
            worst, new = 0, True
            for place in range(LANES):
                new &= abs(scores[place] - score) > 1e-9 * abs(score)
                worst = place if scores[place] > scores[worst] else worst
            bar = scores[worst]
            if new and score < bar:
                scores[worst], best = score, min(best, score)
                _copy_lane(fits.weights, lane, pools.weights[pool], worst)
    return best


@helper
def _resume(pools: _Pools, pool: int, fits: LaneFits) -> bool:
    """Put a pool's fits in the lanes, and tell whether it has any. The first fills any gaps."""
    for lane in range(LANES):
        place = lane if pools.scores[pool, lane] < np.inf else 0
        _copy_lane(pools.weights[pool], place, fits.weights, lane)
    return bool(pools.scores[pool, 0] < np.inf)


@helper
def _mark(fits: LaneFits, positions: Ints, rivals: bool, marks: NDArray[np.uint16]) -> bool:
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
    batch: Batch,
    groups: Ints,
    goal: Goal,
    plan: _Plan,
    sample: _Sample,
    fits: LaneFits,
    pools: _Pools,
    marks: NDArray[np.uint16],
    found: Mask,
) -> None:
    thorough = goal.effort >= 1
    for g in groups:
        n, h, parts, size = batch.counts[g], plan.h[g], plan.parts[g], plan.part_rows[g]
        _draw(batch.data, batch.starts[g], n, plan.final_rows[g], goal, sample)
        for pool in range(_PARTS + 1):
            for lane in range(LANES):
                pools.scores[pool, lane] = np.inf
        for part in range(parts):
            rows = sample.rows[part * size :]
            for first in range(part * LANES, plan.starts[g], parts * LANES):
                if not start(rows, size, goal.seed, first + 1, fits):
                    break
                for _ in range(2):
                    step(rows, size, -(-size * h // n), _ROUGH, fits)
                if _offer(fits, pools, part if parts > 1 else _PARTS) == -size:
                    break
        size *= parts
        for part in range(parts):
            if _resume(pools, part, fits):
                for _ in range(2):
                    step(sample.rows, size, -(-size * h // n), _ROUGH, fits)
                _offer(fits, pools, _PARTS)
        if not _resume(pools, _PARTS, fits):
            continue
        size, previous = plan.final_rows[g], pools.scores[_PARTS]
        sampled = size < n or goal.sampled
        small = (_SMALL_GAIN_OF_SAMPLE if sampled else _SMALL_GAIN) / size
        for done in range(_FINAL_STEPS if thorough else 2):
            step(sample.rows, size, -(-size * h // n), _FINE if thorough else _ROUGH, fits)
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
