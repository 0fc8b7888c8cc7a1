"""The line of one large group, from passes over any source."""

import numpy as np

from polars_outliers.base import status
from polars_outliers.base.jit import Floats
from polars_outliers.base.tolerance import EPSILON
from polars_outliers.regression import robust, scales, search
from polars_outliers.regression.band import Band, Ranking, Sums, centre_of, gap, plan_band
from polars_outliers.regression.concentrate import kept_rows, rank, refit
from polars_outliers.regression.gram import ROWS
from polars_outliers.regression.line import MARGIN, SCALE, SLACK, TERMS, conclude, is_exact, refuse
from polars_outliers.regression.solve import AGAIN, PASSES, SOLVED, solve
from polars_outliers.regression.sweep import Gate
from polars_outliers.regression.sweeps import EVERY_ROW, Sweeper, open_gate
from polars_outliers.regression.work import MOST_ROUNDS, Trace, most_rounds, new_lines, new_work

# A line that moves less than this share of the cut is still. One row in a billion moves it more.
_STILL = 1e-11
# The raw line of a robust fit only picks the rows for the refit, so far less stillness will do.
_RAW_STILL = 1e-4


def fit_large(sweeper: Sweeper) -> Trace:
    """Fit a group as the job's recipe says."""
    # Huge values may overflow an estimate from the sample, which at worst costs another pass.
    with np.errstate(over="ignore", invalid="ignore"):
        fit = _Fit(sweeper)
        return fit.trimmed() if sweeper.job.recipe.cutoff is None else fit.robust()


class _Fit:
    """A fit in progress. It starts with the plain line, which is None if that is singular."""

    def __init__(self, sweeper: Sweeper) -> None:
        self.sweeper, self.recipe = sweeper, sweeper.job.recipe
        self.p = len(sweeper.job.predictors)
        self.q = self.p + self.recipe.intercept
        rows = max(int(2 * sweeper.size ** (2 / 3)), search.FINALIST_ROWS, 100 * self.q)
        rows = max(min(rows, sweeper.room // (4 * (self.p + 1))), 10 * self.q)
        self.sample = sweeper.sample(rows, self.recipe.seed)
        self.work = new_work(sweeper.job.epsilons, self.recipe.intercept)
        self.band: Band | None = None
        # Sums around the sample's line and centre lose no digits, so one pass will do.
        guess = new_lines(1, self.p)[0]
        some = np.ones(min(self.sample.shape[1], 2048), np.bool_)
        if len(some):
            spread = self.sample[:, :: self.sample.shape[1] // len(some)][:, : len(some)].copy()
            refit(spread, 0, some, guess, self.work)
            guess[~np.isfinite(guess)] = 0.0
        total = self._sums(open_gate(guess), guess)
        self.total: Sums | None = total
        self.n = int(total.moments[ROWS, 0])
        self.plain = self._solve(open_gate(guess), total)[0]

    def trimmed(self) -> Trace:
        h = kept_rows(self.n, self.recipe.trim)
        if self.n < self.recipe.min_rows or h < self.q:
            return self._refused(status.TOO_SMALL)
        if self.plain is None:
            return self._refused(status.SINGULAR)
        trace, cut, _ = self._descend(self.plain, h, most_rounds(self.recipe), _STILL)
        scale = scales.trimmed_scale(trace.objective, h, self.n, self.q)
        conclude(trace.line, self.n, scale, cut, is_exact(trace.line, trace.objective, h))
        return trace

    def robust(self) -> Trace:
        n, recipe = self.n, self.recipe
        assert recipe.cutoff is not None
        if n < recipe.min_rows or n <= 2 * self.q:
            return self._refused(status.TOO_SMALL)
        h = robust.robust_rows(n, self.q, recipe.trim)
        descents = [self._descend(start, h, MOST_ROUNDS, _RAW_STILL) for start in self._search(h)]
        traces = [trace for trace, _, full_rank in descents if full_rank or trace.converged]
        if not traces:
            return self._refused(status.SINGULAR)
        trace, self.band = min(traces, key=lambda each: each.objective), None
        raw, scale, piled = trace.line, 0.0, self._piled(trace.line, h)
        if not is_exact(raw, trace.objective, h):
            scale = scales.raw_scale(trace.objective, h, n, piled, self.p, recipe.trim)
        high = scales.REWEIGHT_CUTOFF * scale + raw[SLACK]
        gate = Gate(raw, raw[TERMS + 2 * self.p :], high, EVERY_ROW)
        sums = self._sums(gate, raw)
        line, squares = self._solve(gate, sums)
        if line is None:
            return self._refused(status.SINGULAR)
        kept = int(sums.moments[ROWS, 0])
        scale = scales.reweighted_scale(squares, kept, n, piled, self.p, recipe.trim)
        conclude(line, n, scale, recipe.cutoff * scale, is_exact(line, squares, kept))
        base = recipe.intercept / kept
        lone = bool(line[MARGIN] == 0) and self.sweeper.has_lone_row(line, self._whitening(), base)
        robust.reject_poor(line, self.sweeper.count_flags(line), n - piled, recipe.trim, lone)
        plain = np.full_like(line, np.nan) if self.plain is None else self.plain
        return Trace(line, trace.objective, trace.converged, [plain, raw, line], gate)

    def _piled(self, line: Floats, h: int) -> int:
        """Estimate `robust.piled_rows` from the sample."""
        size = self.sample.shape[1]
        if size == 0:
            return 0
        keep = np.empty(size, np.bool_)
        rank(self.sample, 0, line, -(-size * h // self.n), 0.0, np.empty((2, size)), keep)
        return int(robust.piled_rows(self.sample, keep) * self.n // size)

    def _search(self, h: int) -> list[Floats]:
        """Search the sample for starts, with more rows if it lacks some rare value."""
        step = max(self.sample.shape[1] // search.FINALIST_ROWS, 1)
        rows = self.sample[:, ::step]
        if rows.shape[1] < min(self.n, search.FINALIST_ROWS) / 2:
            # Most rows aren't usable, so it takes a denser sample to find enough that are.
            dense = search.FINALIST_ROWS * self.sweeper.size // self.n
            rows = self.sweeper.sample(dense, self.recipe.seed)
        whitening = self._whitening()
        for extended in (False, True):
            if extended and self.plain is not None:
                rows = np.hstack([rows, self.sweeper.influential(self.plain, whitening)])
            size = rows.shape[1]
            if size > self.q:
                pool = new_lines(search.POOL, self.p)
                work = new_work(self.sweeper.job.epsilons, self.recipe.intercept, size)
                share = min(max(-(-size * h // self.n), self.q + 1), size)
                keep = np.empty(size, np.bool_)
                search.search(rows.copy(), keep, share, self.recipe.seed, pool, work)
                if pool[0, SCALE] < np.inf:
                    return [line for line in pool[search.FINALISTS : -2] if line[SCALE] < np.inf]
        return []

    def _whitening(self) -> Floats:
        """Give the last solve's transform under which a row's squared length is its leverage."""
        return np.tril(self.work.room[: self.p, : self.p])

    def _descend(self, line: Floats, h: int, limit: int, still: float) -> tuple[Trace, float, bool]:
        """Trim and refit. Gives the trace, the last cut, and whether its rows had full rank."""
        trace = Trace(line, history=[line], gate=open_gate(new_lines(1, self.p)[0]))
        while True:
            rounds = len(trace.history) - 1
            ranking = self._rank(trace.line, h)
            trace.objective, cut = ranking.objective, ranking.gate.high
            trace.converged = h == self.n and line is self.plain
            if trace.converged:
                return trace, cut, True
            following, squares = self._solve(ranking.gate, ranking.sums)
            if following is None:
                trace.converged = is_exact(trace.line, trace.objective, h)
                return trace, cut, False
            trace.converged = rounds > 0 and self._is_still(trace.line, following, still * cut)
            if trace.converged or rounds == limit:
                return trace, cut, True
            trace.line, trace.gate = following, ranking.gate
            trace.history.append(following)
            if is_exact(following, squares, h):
                trace.objective, trace.converged = squares, True
                return trace, 0.0, True

    def _rank(self, line: Floats, h: int) -> Ranking:
        if self.band and (ranking := self.band.rank(line, h)):
            return ranking
        self.band, basis = None, self.work.basis
        if plan := plan_band(self.sweeper, self.sample, line, h / self.n):
            self.band = Band.gather(self.sweeper, *plan, self.total, basis)
            if self.band is None:
                self.total = None
                self.band = Band.gather(self.sweeper, *plan, None, basis)
        if self.band and (ranking := self.band.rank(line, h)):
            return ranking
        self.band = None
        gate = self.sweeper.exact_gate(line, h, self.n)
        sums = self._sums(gate, line)
        return Ranking(gate, float(sums.moments[self.p, self.p]), sums)

    def _sums(self, gate: Gate, origin: Floats) -> Sums:
        basis = self.work.basis.copy()
        return Sums(self.sweeper.sums(gate, origin, basis), origin.copy(), basis)

    def _solve(self, gate: Gate, sums: Sums) -> tuple[Floats | None, float]:
        """Fit the rows that pass a gate, given their sums, with more passes if accuracy asks."""
        line, work = sums.origin.copy(), self.work
        work.basis[:] = sums.basis
        for _ in range(PASSES):
            verdict, squares = solve(
                sums.moments, work.epsilons, work.intercept, line, work.basis, work.room
            )
            if verdict != AGAIN:
                return line if verdict == SOLVED else None, squares
            # Whatever else was summed around the old line or basis is no better.
            self.band = self.total = None
            sums = self._sums(gate, line)
        return None, np.nan

    def _is_still(self, line: Floats, following: Floats, distance: float) -> bool:
        shift, turn = gap(line, following)
        # A line's slack and drifts allow for its data's precision; this is about our arithmetic.
        ours = EPSILON / max(self.sweeper.job.epsilons)
        if abs(shift) > distance + ours * line[SLACK]:
            return False
        offsets = np.abs(self.sample[:-1, ::16] - centre_of(line)[:, None])
        excess = np.abs(turn) - ours * line[TERMS + 2 * self.p :]
        typical = offsets.mean(axis=1) if offsets.size else np.zeros(self.p)
        return bool(np.where(typical > 0, excess * typical <= distance, excess <= 0).all())

    def _refused(self, reason: int) -> Trace:
        line = new_lines(1, self.p)[0]
        refuse(line, self.n, reason)
        return Trace(line)
