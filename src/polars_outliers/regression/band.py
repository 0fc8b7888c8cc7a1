"""Rounds of trimming that touch only the rows near the cut.

One pass sums the rows that stay kept for any line near the current one, and gathers the few that
could change sides. Later rounds rank just those, for as long as the line stays within the bounds
that the pass allowed for. The bounds are checked, so the result is exact.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from polars_outliers.base.jit import Floats, Ints
from polars_outliers.base.tolerance import EPSILON, LARGEST
from polars_outliers.regression.concentrate import Work, add_rows, rank
from polars_outliers.regression.gram import ROWS, SQUARES, SUMS
from polars_outliers.regression.line import LEVEL, TERMS, fill_residuals
from polars_outliers.regression.sweep import Gate
from polars_outliers.regression.sweeps import EVERY_ROW, NO_WIDTHS, Sweeper
from polars_outliers.regression.work import new_work
from polars_outliers.sources import pool
from polars_outliers.sources.blocks import spans

# The largest share of rows in a band. Wider ones last more rounds, and make each of them dearer.
_SHARE = 0.08
# Standard errors of the sample's cut on each side. A miss, once in 2,000 bands, costs three passes.
_WIDTH = 3.5
# Sums by subtraction, or around a distant line, may lose this factor of their precision.
_LOSS = 200.0
# In cuts over the root of the rows: a little over the usual drift on normal data.
_WANDER = 0.8
_SAMPLE_ROWS = 4096
# The values of a band that one thread sums at a time.
_PART_VALUES = 1 << 17


@dataclass(frozen=True)
class Sums:
    """Cross-products, and the line and basis around which they were taken."""

    moments: Floats
    origin: Floats
    basis: Floats


@dataclass(frozen=True)
class Ranking:
    """The h rows nearest a line: their gate and their sums."""

    gate: Gate
    objective: float
    sums: Sums


def gap(line: Floats, other: Floats) -> tuple[float, Floats]:
    """Give how far `other` lies above a line at that line's centre, and how its slopes differ."""
    (centre, coef, _), (other_centre, other_coef, _) = (
        each[TERMS:].reshape(3, -1) for each in (line, other)
    )
    above = other[LEVEL] - line[LEVEL] + other_coef @ (centre - other_centre)
    return float(above), other_coef - coef


@dataclass(frozen=True)
class Band:
    """The sums of the rows that stay within `low` of the gate's line, and the others that pass."""

    gate: Gate
    low: float
    safe: Sums
    rows: Floats
    numbers: Ints
    work: Work

    @classmethod
    def gather(
        cls, sweeper: Sweeper, gate: Gate, low: float, total: Sums | None, basis: Floats
    ) -> "Band | None":
        """Make a pass. With the `total` of all rows it sums just the few that aren't safe.

        Gives None if that subtraction would lose digits, as it does to a trimmed 1e15.
        """
        origin, basis = (total.origin, total.basis) if total else (gate.line, basis.copy())
        moments, rows, numbers = sweeper.split(gate, low, total is not None, origin, basis)
        if total:
            moments, p = total.moments - moments, len(gate.widths)
            kept = np.append(moments.diagonal()[: p + 1], moments[SQUARES, : p + 1])
            whole = np.append(total.moments.diagonal()[: p + 1], total.moments[SQUARES, : p + 1])
            if not ((whole <= _LOSS * kept).all() and kept[p] <= _LOSS * moments[ROWS, 0] * low**2):
                return None
        job = sweeper.job
        work = new_work(job.epsilons, job.recipe.intercept, len(numbers))
        return cls(gate, low, Sums(moments, origin, basis), rows, numbers, work)

    def rank(self, line: Floats, h: int) -> Ranking | None:
        """Find the h rows nearest a line, if the band is sure to tell."""
        safe, work = self.safe, self.work
        shift, turn = gap(self.gate.line, line)
        wanted = h - int(safe.moments[ROWS, 0])
        needed = np.abs(turn) + _rounding(self.gate.line)
        with np.errstate(divide="ignore", over="ignore"):
            used = np.linalg.norm(needed[needed > 0] / self.gate.widths[needed > 0])
        if not (0 < wanted <= len(self.numbers) and used <= 1):
            return None
        keep = np.empty(len(self.numbers), np.bool_)
        cut = rank(self.rows, 0, line, wanted, 0.0, work.spare, keep)[0]
        error = abs(shift) + 1e-12 * cut + 4 * EPSILON * abs(line[LEVEL])
        if not (self.low <= cut - error and cut + error <= self.gate.high):
            return None
        tied = np.flatnonzero(work.spare[0, : len(keep)] == cut)
        gate = Gate(line, NO_WIDTHS, cut, int(self.numbers[tied[keep[tied]][-1]]))

        def add(span: slice) -> Floats:
            own = new_work(work.epsilons.tolist(), work.intercept)._replace(basis=safe.basis)
            add_rows(self.rows, span.start, keep[span], safe.origin, own)
            return own.moments

        parts = pool.run(add, spans(len(keep), _PART_VALUES // len(self.rows)))
        sums = replace(safe, moments=sum(parts, safe.moments))
        return Ranking(gate, _squares(sums, *gap(safe.origin, line)), sums)


def plan_band(
    sweeper: Sweeper, sample: Floats, line: Floats, share: float
) -> tuple[Gate, float] | None:
    """Choose a band's gate and `low` from a sample, or None if too many rows lie near the cut.

    A trial round on the sample shows how far the level will move. The band covers that if it can.
    """
    size = sample.shape[1]
    if size == 0:
        return None
    most = min(_SHARE, 0.75 * sweeper.room / ((len(sample) + 1) * sweeper.size))
    error = _WIDTH * (math.sqrt(share * (1 - share) / size) + 1 / size)
    errors = np.empty(size)
    fill_residuals(sample, line, errors)
    some = slice(None, None, -(-size // _SAMPLE_ROWS))
    offsets = np.abs(sample[:-1, some] - centre_of(line)[:, None])
    typical = offsets.mean(axis=1)
    typical[typical == 0] = np.inf

    def between(distances: Floats) -> tuple[float, float]:
        ranks = [max(int((share - error) * size), 0), min(int((share + error) * size), size - 1)]
        low, high = np.partition(distances, ranks)[ranks]
        return low, high if share + error < 1 else max(high, LARGEST / 4)

    distances = np.abs(errors)
    low, high = between(distances)
    inner = errors[distances <= high]
    # The first step is the mean of the kept residuals, and those that follow shrink from there.
    pull = 1.5 * float(inner.mean()) if sweeper.job.recipe.intercept and len(inner) else 0.0
    # How far a coefficient wanders from round to round, at one typical offset from its centre.
    wander = _WANDER * min(high, 2 * low) / math.sqrt(sweeper.size)
    for lean, leeway in ((pull / 2, wander), (pull / 2, 0.7 * wander), (0.0, 0.0)):
        # A band that would not outlast this round may as well be narrow.
        if leeway and abs(pull) > high / 4:
            continue
        ahead = line.copy()
        ahead[LEVEL] += lean
        slack = 1.2 * abs(lean) + 4 * leeway + 1e-9 * low + 8 * EPSILON * abs(line[LEVEL])
        root = math.sqrt(len(typical))
        widths = (root + 2) * leeway / typical + 2 * root * _rounding(line)
        gate = Gate(ahead, widths, high + slack, EVERY_ROW)
        moved, reach = np.abs(errors[some] - lean), np.linalg.norm(widths * offsets.T, axis=1)
        near = np.mean((moved + reach >= low - slack) & (moved - reach <= gate.high))
        if near <= (most if leeway else sweeper.room / (len(sample) + 1) / sweeper.size):
            return gate, low - slack
    return None


def _rounding(line: Floats) -> Floats:
    """Give the widths that cover summing a fitted value in another order."""
    coef = line[TERMS:].reshape(3, -1)[1]
    return (len(coef) + 4) * EPSILON * np.abs(coef)  # type: ignore[no-any-return]


def centre_of(line: Floats) -> Floats:
    """Give the predictors' values at which a line's level holds."""
    return line[TERMS:].reshape(3, -1)[0]  # type: ignore[no-any-return]


def _squares(sums: Sums, shift: float, turn: Floats) -> float:
    """Give the sum of squared residuals from a line this far from the origin of the sums."""
    moments, p = sums.moments, len(turn)
    weights = np.append(-turn, 1.0)
    total = float(moments[SUMS, : p + 1] @ weights)
    for j in range(p - 1, 0, -1):
        weights[:j] -= weights[j] * sums.basis[j, :j]
    lower = np.tril(moments[: p + 1, : p + 1])
    quadratic = 2 * weights @ lower @ weights - weights**2 @ lower.diagonal()
    return max(float(quadratic - 2 * shift * total + moments[ROWS, 0] * shift**2), 0.0)
