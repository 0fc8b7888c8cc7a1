"""Rounds of trimming that touch only the rows near the cut.

One pass sums the rows that stay kept for any line near the current one, and gathers the few that
could change sides. Later rounds rank just those, for as long as the line stays within the bounds
that the pass allowed for. The bounds are checked, so the result is exact.
"""

import math
from dataclasses import dataclass

import numpy as np

from polars_outliers.fitting.sweeps import EVERY_ROW, NO_WIDTHS, Sweeper
from polars_outliers.fitting.work import new_work
from polars_outliers.kernels.brackets import WIDTH
from polars_outliers.kernels.concentrate import Work, add_rows, rank
from polars_outliers.kernels.gram import ROWS, SUMS
from polars_outliers.kernels.jit import Floats, Ints
from polars_outliers.kernels.line import LEVEL, TERMS
from polars_outliers.kernels.sweep import Gate

# The share of rows in a band. Wider ones last more rounds, and make each of them dearer.
_SHARE = 0.04
_SAMPLE_ROWS = 8192


@dataclass(frozen=True)
class Ranking:
    """The h rows nearest a line: their gate, and their sums around `origin`."""

    gate: Gate
    objective: float
    origin: Floats
    moments: Floats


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
    moments: Floats
    rows: Floats
    numbers: Ints
    work: Work

    @classmethod
    def gather(
        cls, sweeper: Sweeper, sample: Floats, line: Floats, basis: Floats, share: float
    ) -> "Band | None":
        """Make a pass, unless the sample shows that too many rows lie near the cut."""
        job, size = sweeper.job, sample.shape[1]
        if size == 0:
            return None
        most = sweeper.room / (2 * (len(sample) + 1) * sweeper.size)
        error = WIDTH * (math.sqrt(share * (1 - share) / size) + 1 / size)
        half = max(min(_SHARE, most) / 4, error)
        spare, keep = np.empty((2, size)), np.empty(size, np.bool_)
        high = np.inf
        if share + half < 1:
            high = rank(sample, 0, line, math.ceil((share + half) * size), 0.0, spare, keep)[0]
        low = rank(sample, 0, line, max(int((share - half) * size), 1), 0.0, spare, keep)[0]
        # The slopes may move a typical row as far as the level may.
        offsets = np.abs(sample[:-1, :: -(-size // _SAMPLE_ROWS)] - centre_of(line)[:, None])
        typical = offsets.mean(axis=1) * len(offsets)
        widths = min(high - low, low) / 2 / np.where(typical > 0, typical, np.inf)
        distances, reach = spare[0, :: -(-size // _SAMPLE_ROWS)], widths @ offsets
        if np.mean((distances + reach >= low) & (distances - reach <= high)) > 2 * most:
            return None
        gate = Gate(line.copy(), widths, high, EVERY_ROW if high < np.inf else -1)
        moments, rows, numbers = sweeper.split(gate, low, basis)
        work = new_work(job.epsilons, job.recipe.intercept, len(numbers))
        work.basis[:] = basis
        return cls(gate, low, moments, rows, numbers, work)

    def rank(self, line: Floats, h: int) -> Ranking | None:
        """Find the h rows nearest a line, if the band is sure to tell."""
        origin, work = self.gate.line, self.work
        shift, turn = gap(origin, line)
        wanted = h - int(self.moments[ROWS, 0])
        if not (0 < wanted <= len(self.numbers) and (np.abs(turn) <= self.gate.widths).all()):
            return None
        keep = np.empty(len(self.numbers), np.bool_)
        cut = rank(self.rows, 0, line, wanted, 0.0, work.spare, keep)[0]
        # Residuals from another line also differ by their rounding.
        error = abs(shift) + (0 if shift == 0 and not turn.any() else 1e-9 * cut)
        if not (self.low <= cut - error and cut + error <= self.gate.high):
            return None
        tied = np.flatnonzero(work.spare[0, : len(keep)] == cut)
        gate = Gate(line, NO_WIDTHS, cut, int(self.numbers[tied[keep[tied]][-1]]))
        work.moments[:] = self.moments
        add_rows(self.rows, 0, keep, origin, work)
        return Ranking(gate, _squares(work, shift, turn), origin, work.moments.copy())


def centre_of(line: Floats) -> Floats:
    """Give the predictors' values at which a line's level holds."""
    return line[TERMS:].reshape(3, -1)[0]  # type: ignore[no-any-return]


def _squares(work: Work, shift: float, turn: Floats) -> float:
    """Give the sum of squared residuals from a line this far from the origin of the sums."""
    moments, p = work.moments, len(turn)
    weights = np.append(-turn, 1.0)
    total = float(moments[SUMS, : p + 1] @ weights)
    for j in range(p - 1, 0, -1):
        weights[:j] -= weights[j] * work.basis[j, :j]
    lower = np.tril(moments[: p + 1, : p + 1])
    quadratic = 2 * weights @ lower @ weights - weights**2 @ lower.diagonal()
    return max(float(quadratic - 2 * shift * total + moments[ROWS, 0] * shift**2), 0.0)
