"""The steps of a line's fit, on one large group that is read in passes.

Rounds of trimming touch only the rows near the cut. One pass sums the rows that stay kept for any
line near the current one, and gathers the few that could change sides. Later rounds rank just
those, for as long as the line stays within the bounds that the pass allowed for. The bounds are
checked, so the result is exact.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from polars_outliers.base.tolerance import EPSILON, LARGEST
from polars_outliers.kernels.jit import Floats, Ints, Mask
from polars_outliers.kernels.lanes import LANES
from polars_outliers.kernels.regression.least_squares import (
    AGAIN,
    PASSES,
    SOLVED,
    Accumulator,
    Solver,
    Sums,
    add_rows,
    solve,
)
from polars_outliers.kernels.regression.passes import Gate, Passes, Zone, residuals
from polars_outliers.kernels.regression.residuals import (
    Design,
    Line,
    Lines,
    Margins,
    Tile,
    fill_distances,
    gap,
    is_exact,
    level,
    new_lines,
    slack,
    with_errors,
)
from polars_outliers.kernels.regression.small_groups import (
    FlagCounts,
    Refit,
    SmallGroups,
    new_refit,
)
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import spans
from polars_outliers.kernels.trimming.search import FINALIST_ROWS
from polars_outliers.kernels.trimming.steps import PackedGroups, Ranking

# The largest share of rows gathered near the cut. More last more rounds, and make each dearer.
_SHARE = 0.08
# Standard errors of the sample's cut on each side. A miss, once in 2,000 zones, costs three passes.
_WIDTH = 3.5
# Sums by subtraction, or around a distant line, may lose this factor of their precision.
_LOSS = 200.0
# In cuts over the root of the rows: a little over the usual drift on normal data.
_WANDER = 0.8
_SAMPLE_ROWS = 4096
# The gathered values that one thread sums at a time.
_PART_VALUES = 1 << 19

# A line that moves less than this share of the cut is still. One row in a billion moves it more.
_STILL = 1e-11
# The raw line of a robust fit only picks the rows for the refit, so far less stillness will do.
_RAW_STILL = 1e-4
# This many rows of the sample give a line and a centre around which sums lose no digits.
_GUESS_ROWS = 2048
_ONLY = np.zeros(1, np.int64)


@dataclass(frozen=True)
class Summed:
    """Cross-products, and the line and basis around which they were taken."""

    sums: Sums
    origin: Line
    basis: Floats

    def squares(self, line: Line) -> float:
        """Give the sum of squared residuals from a line near the origin."""
        (shift, turn), size = gap(self.origin, line), len(line)
        weights = np.append(-turn, 1.0)
        total = float(self.sums.totals @ weights)
        for j in range(size - 2, 0, -1):
            weights[:j] -= weights[j] * self.basis[j, :j]
        lower = np.tril(self.sums.products[:size, :size])
        quadratic = 2 * weights @ lower @ weights - weights**2 @ lower.diagonal()
        return max(float(quadratic - 2 * shift * total + self.sums.rows[0] * shift**2), 0.0)


@dataclass(frozen=True)
class NearCut:
    """The sums of a zone's safe rows, and its own rows with their numbers."""

    zone: Zone
    safe: Summed
    rows: Design
    numbers: Ints

    @classmethod
    def gather(
        cls, passes: Passes, zone: Zone, total: Summed | None, basis: Floats
    ) -> "NearCut | None":
        """Make a pass. With the `total` of all rows it sums just the few that aren't safe.

        Gives None if that subtraction would lose digits, as it does to a trimmed 1e15.
        """
        origin, basis = (total.origin, total.basis) if total else (zone.line, basis.copy())
        sums, near = passes.sift(zone._replace(sums_safe=not total), origin, basis)
        if total:
            sums, p = total.sums.less(sums), len(origin) - 1
            kept, whole = (
                np.append(each.products.diagonal()[: p + 1], each.squares)
                for each in (sums, total.sums)
            )
            around_origin = kept[p] <= _LOSS * sums.rows[0] * zone.low * zone.low
            if not ((whole <= _LOSS * kept).all() and around_origin):
                return None
        return cls(zone, Summed(sums, origin, basis), Design.of_columns(near.data), near.numbers)

    def nearest(self, line: Line, h: int) -> tuple[Gate, Summed] | None:
        """Find the gate and the sums of the h rows nearest a line, if these are sure to tell."""
        zone, safe, size = self.zone, self.safe, len(self.numbers)
        shift, turn = gap(zone.line, line)
        wanted = h - int(safe.sums.rows[0])
        needed = np.abs(turn) + _rounding(zone.line)
        used = np.linalg.norm(needed[needed > 0] / zone.line["error"][:-1][needed > 0])
        if not (0 < wanted <= size and used <= 1):
            return None
        distances, parts = np.empty(size), spans(size, _PART_VALUES // len(line))
        pool.run(
            lambda part: fill_distances(
                self.rows, part.start, line, Tile.new(len(line)), distances[part]
            ),
            parts,
        )
        cut = float(np.partition(distances, wanted - 1)[wanted - 1])
        error = abs(shift) + 1e-12 * cut + 4 * EPSILON * abs(level(line))
        if not (zone.low <= cut - error and cut + error <= zone.high):
            return None
        keep = np.zeros(size + LANES, np.bool_)
        np.less(distances, cut, out=keep[:size])
        tied = np.flatnonzero(distances == cut)[: wanted - np.count_nonzero(keep)]
        keep[tied] = True

        def add(part: slice) -> Sums:
            accumulator, start = Accumulator.new(safe.basis), part.start
            add_rows(self.rows, start, part.stop - start, keep[start:], safe.origin, accumulator)
            return accumulator.sums

        gate = Gate(with_errors(line, 0.0), cut, int(self.numbers[tied[-1]]))
        return gate, replace(safe, sums=Sums.merge([safe.sums, *pool.run(add, parts)]))


def plan_zone(passes: Passes, sample: Floats, line: Line, share: float) -> Zone | None:
    """Choose the zone from a sample, or None if too many rows lie near the cut.

    A trial round on the sample shows how far the level will move. The zone covers that if it can.
    """
    size = sample.shape[1]
    if size == 0:
        return None
    fitting = passes.max_values / ((len(sample) + 1) * passes.size)
    error = _WIDTH * (math.sqrt(share * (1 - share) / size) + 1 / size)
    errors = residuals(Design.of_columns(sample), line)
    some = slice(None, None, -(-size // _SAMPLE_ROWS))
    offsets = np.abs(sample[:-1, some] - line["centre"][:-1, None])
    typical = offsets.mean(axis=1)
    typical[typical == 0] = np.inf
    distances = np.abs(errors)
    first, last = max(int((share - error) * size), 0), min(int((share + error) * size), size - 1)
    rest = np.partition(distances, first)[first:]
    low, high = float(rest[0]), float(np.partition(rest, last - first)[last - first])
    high = high if share + error < 1 else max(high, LARGEST / 4)
    inner = errors[distances <= high]
    # The first step is the mean of the kept residuals, and those that follow shrink from there.
    pull = 1.5 * float(inner.mean()) if passes.request.recipe.intercept and len(inner) else 0.0
    # How far a coefficient wanders from round to round, at one typical offset from its centre.
    wander = _WANDER * min(high, 2 * low) / math.sqrt(passes.size)
    for lean, leeway in ((pull / 2, wander), (pull / 2, 0.7 * wander), (0.0, 0.0)):
        # A zone that would not outlast this round may as well be narrow.
        if leeway and abs(pull) > high / 4:
            continue
        slack = 1.2 * abs(lean) + 4 * leeway + 1e-9 * low + 8 * EPSILON * abs(float(level(line)))
        root = math.sqrt(len(typical))
        widths = (root + 2) * leeway / typical + 2 * root * _rounding(line)
        zone = Zone(with_errors(line, widths), low - slack, high + slack, sums_safe=True)
        zone.line["centre"][-1] += lean
        moved, reach = np.abs(errors[some] - lean), np.linalg.norm(widths * offsets.T, axis=1)
        near = np.mean((moved + reach >= zone.low) & (moved - reach <= zone.high))
        if near <= (min(_SHARE, 0.75 * fitting) if leeway else fitting):
            return zone
    return None


def _rounding(line: Line) -> Floats:
    """Give the errors of the slopes that cover the rounding of a fitted value."""
    return np.asarray((len(line) + 3) * EPSILON * np.abs(line["coef"][:-1]))


class LargeGroup:
    """The `LineGroups` of one group. The rows of its last refit are those that pass `gate`."""

    def __init__(self, passes: Passes) -> None:
        self.request, self._passes = passes.request, passes
        recipe, variables = self.request.recipe, len(self.request.inputs)
        rows = max(int(2 * passes.size ** (2 / 3)), FINALIST_ROWS, 100 * variables)
        rows = max(min(rows, passes.max_values // (4 * variables)), 10 * variables)
        self._sample = passes.sample(rows, recipe.seed)
        self._solver = Solver.new(self.request.epsilons, recipe.intercept)
        self._basis = np.zeros((variables, variables))
        self._near_cut: NearCut | None = None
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
        self._near_cut = None
        self.gate = Gate(lines[0].copy(), float(margins["margin"][0] + slack(lines[0])))
        return self._solve(self.gate, self._sum(self.gate, lines[0]))

    def starts(self, h: Ints, groups: Ints) -> list[tuple[Lines, Ints]]:
        """Search the sample, with more rows if it lacks some rare value."""
        found, plain = self._search(self.sample, h), self._plain
        if not found and plain.squares[0] >= 0:
            rare = self._passes.influential(plain.lines[0], plain.whitenings[0])
            found = self._search(self._small(np.hstack([self.sample.packed.data, rare])), h)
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

    def count_flags(self, lines: Lines, margins: Margins, groups: Ints) -> FlagCounts:
        return self._passes.count_flags(lines, margins)

    def lone_rows(self, refit: Refit, margins: Margins, groups: Ints) -> Mask:
        return np.array([self._passes.has_lone_row(refit, margins)])

    def _small(self, rows: Floats) -> SmallGroups:
        return SmallGroups(PackedGroups.single(rows), self.request)

    def _search(self, sample: SmallGroups, h: Ints) -> list[tuple[Lines, Ints]]:
        size, least = sample.counts, len(self.request.inputs) + 1
        if size[0] < least:
            return []
        share = np.clip(-(-size * h // self.counts), least, size)
        return [start for start in sample.starts(share, _ONLY, sampled=True) if len(start[1])]

    def _nearest(self, line: Line, h: int) -> tuple[Gate, Summed]:
        if self._near_cut and (found := self._near_cut.nearest(line, h)):
            return found
        self._near_cut, n = None, int(self.counts[0])
        if zone := plan_zone(self._passes, self._sample, line, h / n):
            self._near_cut = NearCut.gather(self._passes, zone, self._total, self._basis)
            if self._near_cut is None:
                self._total = None
                self._near_cut = NearCut.gather(self._passes, zone, None, self._basis)
        if self._near_cut and (found := self._near_cut.nearest(line, h)):
            return found
        self._near_cut, gate = None, self._passes.exact_gate(line, h, n)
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
            self._near_cut = self._total = None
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
