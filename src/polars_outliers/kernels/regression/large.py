"""One large group, read in passes over any source, as the steps of a fit see it."""

from functools import cached_property

import numpy as np

from polars_outliers.base.tolerance import EPSILON
from polars_outliers.kernels.jit import Floats, Ints, Mask
from polars_outliers.kernels.regression.band import Band, Summed, plan_zone
from polars_outliers.kernels.regression.block_kernels import Gate
from polars_outliers.kernels.regression.group_kernels import Census, Refit
from polars_outliers.kernels.regression.margins import Margins
from polars_outliers.kernels.regression.passes import Passes
from polars_outliers.kernels.regression.small import SmallGroups, new_refit
from polars_outliers.kernels.regression.solve import AGAIN, PASSES, SOLVED, Solver, solve
from polars_outliers.kernels.regression.terms import Line, Lines, gap, is_exact, new_lines, slack
from polars_outliers.kernels.trimming.batch import Batch
from polars_outliers.kernels.trimming.search import FINALIST_ROWS
from polars_outliers.kernels.trimming.steps import Ranking

# A line that moves less than this share of the cut is still. One row in a billion moves it more.
_STILL = 1e-11
# The raw line of a robust fit only picks the rows for the refit, so far less stillness will do.
_RAW_STILL = 1e-4
# This many rows of the sample give a line and a centre around which sums lose no digits.
_GUESS_ROWS = 2048
_ONLY = np.zeros(1, np.int64)


class LargeGroup:
    """The `LineModel` of one group. The rows of its last refit are those that pass `gate`."""

    def __init__(self, passes: Passes) -> None:
        self.request, self._passes = passes.request, passes
        recipe, variables = self.request.recipe, len(self.request.inputs)
        rows = max(int(2 * passes.size ** (2 / 3)), FINALIST_ROWS, 100 * variables)
        rows = max(min(rows, passes.room // (4 * variables)), 10 * variables)
        self._sample = passes.sample(rows, recipe.seed)
        self._solver = Solver.new(self.request.epsilons, recipe.intercept)
        self._basis = np.zeros((variables, variables))
        self._band: Band | None = None
        guess = new_lines(1, variables)[0]
        if self._sample.size:
            some = self._small(_thinned(self._sample, _GUESS_ROWS))
            guess, self._basis = some.fit_all(_ONLY).lines[0], some.basis
            for part in ("centre", "coef"):
                guess[part][~np.isfinite(guess[part])] = 0.0
        total = self._sum(None, guess)
        self._total: Summed | None = total
        self.counts = total.sums.rows.astype(np.int64)
        self._plain = self._solve(None, total)
        self.gate = Gate(new_lines(1, variables)[0], np.inf, -1)
        # The fit that `gate` gave, and what the last ranking would put in the place of both.
        self._last = self._plain
        self._next = self.gate, self._plain

    @cached_property
    def sample(self) -> SmallGroups:
        rows, usable = self._sample, int(self.counts[0])
        if rows.shape[1] < min(usable, FINALIST_ROWS) / 2 and usable < self._passes.size / 2:
            # Most rows aren't usable, so it takes a denser sample to find enough that are.
            dense = FINALIST_ROWS * self._passes.size // usable
            rows = self._passes.sample(dense, self.request.recipe.seed)
        return self._small(_thinned(rows, FINALIST_ROWS))

    def fit_all(self, groups: Ints) -> Refit:
        return self._plain._replace(lines=self._plain.lines.copy())

    def fit_within(self, lines: Lines, margins: Margins, groups: Ints) -> Refit:
        self._band = None
        self.gate = Gate(lines[0].copy(), float(margins["margin"][0] + slack(lines[0])))
        return self._solve(self.gate, self._sum(self.gate, lines[0]))

    def starts(self, h: Ints, groups: Ints) -> list[tuple[Lines, Ints]]:
        """Search the sample, with more rows if it lacks some rare value."""
        found, plain = self._search(self.sample, h), self._plain
        if not found and plain.squares[0] >= 0:
            rare = self._passes.influential(plain.lines[0], plain.whitenings[0])
            found = self._search(self._small(np.hstack([self.sample.batch.data, rare])), h)
        return found or [(plain.lines.copy(), np.flatnonzero(plain.squares >= 0))]

    def rank(self, fits: Lines, h: Ints, groups: Ints) -> Ranking:
        line, last = fits[0], self._last
        refitted = bool((line == last.lines[0]).all()) and last.counts[0] == h[0]
        if refitted and (exact := is_exact(last.lines, last.squares, h))[0]:
            return Ranking(last.squares, np.zeros(1), exact, exact)
        gate, summed = self._nearest(line, int(h[0]))
        squares, following = np.array([summed.squares(line)]), self._solve(gate, summed)
        self._next = gate, following
        still = (_STILL if self.request.recipe.cutoff is None else _RAW_STILL) * gate.high
        settled = refitted and (h[0] == self.counts[0] or self._is_still(line, following, still))
        # Sums around a distant origin can't tell a small objective from none, but the cut can.
        exact = is_exact(fits, squares, h) & is_exact(fits, gate.high * gate.high, h)
        return Ranking(squares, np.array([gate.high]), np.array([settled]), exact)

    def refit(self, fits: Lines, groups: Ints) -> Mask:
        gate, following = self._next
        solved = following.squares >= 0
        if solved[0]:
            self.gate, self._last, fits[:] = gate, following, following.lines
        return solved

    def census(self, lines: Lines, margins: Margins, groups: Ints) -> Census:
        return self._passes.census(lines, margins)

    def lone_rows(self, refit: Refit, margins: Margins, groups: Ints) -> Mask:
        return np.array([self._passes.has_lone_row(refit, margins)])

    def _small(self, rows: Floats) -> SmallGroups:
        return SmallGroups(Batch(rows, _ONLY, np.array([rows.shape[1]])), self.request)

    def _search(self, sample: SmallGroups, h: Ints) -> list[tuple[Lines, Ints]]:
        size, least = sample.counts, len(self.request.inputs) + 1
        if size[0] < least:
            return []
        share = np.clip(-(-size * h // self.counts), least, size)
        return [start for start in sample.starts(share, _ONLY, sampled=True) if len(start[1])]

    def _nearest(self, line: Line, h: int) -> tuple[Gate, Summed]:
        if self._band and (found := self._band.nearest(line, h)):
            return found
        self._band, n = None, int(self.counts[0])
        if zone := plan_zone(self._passes, self._sample, line, h / n):
            self._band = Band.gather(self._passes, zone, self._total, self._basis)
            if self._band is None:
                self._total = None
                self._band = Band.gather(self._passes, zone, None, self._basis)
        if self._band and (found := self._band.nearest(line, h)):
            return found
        self._band, gate = None, self._passes.exact_gate(line, h, n)
        return gate, self._sum(gate, line)

    def _sum(self, gate: Gate | None, origin: Line) -> Summed:
        origin, basis = origin.copy(), self._basis.copy()
        return Summed(self._passes.sums(gate, origin, basis), origin, basis)

    def _solve(self, gate: Gate | None, summed: Summed) -> Refit:
        """Fit the rows that pass a gate, given their sums, with more passes if accuracy asks."""
        found, self._basis = new_refit(1, len(summed.origin)), summed.basis.copy()
        found.lines[0], found.counts[0] = summed.origin, summed.sums.rows[0]
        for _ in range(PASSES):
            verdict, squares = solve(summed.sums, found.lines[0], self._basis, self._solver)
            if verdict != AGAIN:
                found.squares[0] = squares if verdict == SOLVED else np.nan
                break
            # Whatever else was summed around the old line or basis is no better.
            self._band = self._total = None
            summed = self._sum(gate, found.lines[0])
        found.whitenings[0] = np.tril(self._solver.whitening[:-1, :-1])
        return found

    def _is_still(self, line: Line, following: Refit, distance: float) -> bool:
        shift, turn = gap(line, following.lines[0])
        # A line's errors allow for its data's precision; this is about our arithmetic.
        ours = EPSILON / max(self.request.epsilons) * line["error"]
        if not (following.squares[0] >= 0 and abs(shift) <= distance + ours[-1]):
            return False
        offsets = np.abs(self._sample[:-1, ::16] - line["centre"][:-1, None])
        excess = np.abs(turn) - ours[:-1]
        typical = offsets.mean(axis=1) if offsets.size else np.zeros(len(turn))
        return bool(np.where(typical > 0, excess * typical <= distance, excess <= 0).all())


def _thinned(rows: Floats, wanted: int) -> Floats:
    """Copy from `wanted` to twice as many rows, evenly spaced, or all if there are fewer."""
    return rows[:, :: max(rows.shape[1] // wanted, 1)].copy()
