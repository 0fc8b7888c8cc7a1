"""The steps of a line's fit, on many groups whose rows are all at hand.

A mask has a mark for each row, and `LANES` to spare. Other arrays have an entry for each group.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from polars_outliers.base.statistics import LineRequest
from polars_outliers.kernels.jit import Floats, Ints, Mask, kernel, summing
from polars_outliers.kernels.lanes import LANES, lane
from polars_outliers.kernels.regression.least_squares import (
    AGAIN,
    PASSES,
    SOLVED,
    Accumulator,
    Solver,
    add_rows,
    solve,
)
from polars_outliers.kernels.regression.residuals import (
    Design,
    Lines,
    Margins,
    Residuals,
    Tile,
    copy_lines,
    fill_distances,
    flag_tile,
    is_exact,
    new_lines,
)
from polars_outliers.kernels.trimming.search import Goal, best_subsets
from polars_outliers.kernels.trimming.steps import TILE, PackedGroups, Ranking, keep_nearest

# Residuals this close, as a share of the cut, are tied: they differ by rounding alone.
_TIE = 2.0**-42


class GroupedRows(NamedTuple):
    """Group g is `counts[g]` of the rows from `starts[g]`. Only the `wanted` are worked on."""

    rows: Design
    starts: Ints
    counts: Ints
    wanted: Ints


class Refit(NamedTuple):
    """Least squares fits. `squares` is the residual sum, or NaN where there is no fit."""

    lines: Lines
    squares: Floats
    counts: Ints
    whitenings: Floats  # See `Solver`.


class Nearest(NamedTuple):
    """A mask of the rows nearest each line, their largest distance, and their sum of squares."""

    chosen: Mask
    cuts: Floats
    squares: Floats
    changed: Mask  # Whether the marks of a group differ from those that the mask held before.


class FlagCounts(NamedTuple):
    """Of the usable rows: how many are flagged, and the range of the others' responses."""

    flagged: Ints
    lowest: Floats
    highest: Floats


@kernel
def _refit_groups(
    groups: GroupedRows, keep: Mask, accumulator: Accumulator, solver: Solver, out: Refit
) -> None:
    """Fit each group's kept rows."""
    rows, sums, p = groups.rows, accumulator.sums, len(accumulator.basis) - 1
    for g in groups.wanted:
        start, count, line = groups.starts[g], groups.counts[g], out.lines[g]
        # Around one of its rows, a constant predictor is exactly zero, and no trimmed row counts.
        first = start
        while first < start + count - 1 and not keep[first]:
            first += 1
        for j in range(p + 1):
            value = rows.x[first + j * rows.column_step] if j < p else rows.y[first]
            line[j]["centre"], line[j]["coef"] = value if solver.intercept else 0.0, 0.0
            for k in range(j):
                accumulator.basis[j, k] = 0.0
        verdict, squares = AGAIN, np.nan
        for _ in range(PASSES):
            for j in range(p + 1):
                sums.totals[j] = sums.squares[j] = sums.rows[0] = 0.0
                for k in range(j + 1):
                    sums.products[j, k] = 0.0
            add_rows(rows, start, count, keep[start:], line, accumulator)
            verdict, squares = solve(sums, line, accumulator.basis, solver)
            if verdict != AGAIN:
                break
        out.squares[g], out.counts[g] = squares if verdict == SOLVED else np.nan, sums.rows[0]
        for j in range(p):
            for k in range(j + 1):
                out.whitenings[g, j, k] = solver.whitening[j, k]


@summing
def _adopt(keep: Mask, distances: Floats, chosen: Mask) -> tuple[float, int]:
    squares, changes = 0.0, 0
    for i in range(len(keep)):
        distance = distances[i]
        squares += distance * distance if keep[i] else 0.0
        changes += keep[i] != chosen[i]
        chosen[i] = keep[i]
    return squares, changes


@kernel
def _rank_groups(
    groups: GroupedRows,
    lines: Lines,
    h: Ints,
    tile: Tile,
    scratch: Floats,
    keep: Mask,
    out: Nearest,
) -> None:
    """Choose the h rows nearest each line. `keep` and two rows of `scratch` hold any group."""
    distances, ordered = scratch[0], scratch[1]
    for g in groups.wanted:
        start, count = groups.starts[g], groups.counts[g]
        fill_distances(groups.rows, start, lines[g], tile, distances[:count])
        for i in range(count):
            distances[i] = distances[i] if distances[i] < np.inf else np.inf
        out.cuts[g] = keep_nearest(distances, h[g], _TIE, ordered, keep[:count])
        out.squares[g], changes = _adopt(keep[:count], distances, out.chosen[start:])
        out.changed[g] = changes > 0


@kernel
def _judge_groups(
    groups: GroupedRows,
    lines: Lines,
    margins: Margins,
    tile: Tile,
    out: Residuals,
    counts: FlagCounts,
) -> None:
    """Judge each group's rows by its line and margin."""
    for g in groups.wanted:
        flagged, lowest, highest = 0, np.inf, -np.inf
        stop = groups.starts[g] + groups.counts[g]
        for start in range(groups.starts[g], stop, TILE):
            end = min(start + TILE, stop)
            own = Residuals(out.residuals[start:end], out.flags[start:end])
            count, lows, highs = flag_tile(groups.rows, start, lines[g], margins[g], tile, own)
            flagged += count
            for k in range(LANES):
                lowest = lane(lows, k) if lane(lows, k) < lowest else lowest
                highest = lane(highs, k) if lane(highs, k) > highest else highest
        counts.flagged[g], counts.lowest[g], counts.highest[g] = flagged, lowest, highest


@kernel
def _mark_lone_rows(
    groups: GroupedRows, refit: Refit, intercept: bool, flags: Mask, out: Mask
) -> None:
    """Tell whether a row that isn't flagged has a leverage of 1, so that any line could fit it."""
    rows, p = groups.rows, refit.lines.shape[1] - 1
    for g in groups.wanted:
        for i in range(groups.starts[g], groups.starts[g] + groups.counts[g]):
            leverage = intercept / refit.counts[g]
            for j in range(p):
                offset = 0.0
                for k in range(j + 1):
                    value = rows.x[i * rows.row_step + k * rows.column_step]
                    offset += refit.whitenings[g, j, k] * (value - refit.lines[g, k]["centre"])
                leverage += offset * offset
            out[g] |= 1 - 1e-6 < leverage < np.inf and not flags[i] and abs(rows.y[i]) < np.inf


def new_refit(count: int, variables: int) -> Refit:
    """Give a record in which no group has a fit."""
    lines, whitenings = new_lines(count, variables, np.nan), np.zeros((count, *[variables - 1] * 2))
    return Refit(lines, np.full(count, np.nan), np.zeros(count, np.int64), whitenings)


def one_group(rows: Design) -> GroupedRows:
    """View all rows as one group."""
    return GroupedRows(rows, np.zeros(1, np.int64), np.array([len(rows.y)]), np.zeros(1, np.int64))


def judge(
    groups: GroupedRows, lines: Lines, margins: Margins, out: Residuals | None = None
) -> tuple[Residuals, FlagCounts]:
    """Judge the wanted groups' rows."""
    size, count = len(groups.rows.y), len(lines)
    out = out or Residuals(np.empty(size), np.zeros(size + LANES, np.bool_))
    counts = FlagCounts(np.zeros(count, np.int64), *np.full((2, count), np.nan))
    _judge_groups(groups, lines, margins, Tile.new(lines.shape[1]), out, counts)
    return out, counts


def find_lone_rows(groups: GroupedRows, refit: Refit, margins: Margins, intercept: bool) -> Mask:
    """Tell in which groups a coefficient rests on one row that isn't flagged."""
    lone, flags = np.zeros(len(margins), np.bool_), judge(groups, refit.lines, margins)[0].flags
    _mark_lone_rows(groups, refit, intercept, flags, lone)
    return lone


class SmallGroups:
    """The `LineGroups` of packed rows. They are their own sample."""

    def __init__(self, packed: PackedGroups, request: LineRequest) -> None:
        self.packed, self.request, self.counts = packed, request, packed.counts
        self._rows, self._variables = Design.of_columns(packed.data), len(packed.data)
        self._solver = Solver.new(request.epsilons, request.recipe.intercept)
        self._accumulator = Accumulator.new(np.zeros((self._variables, self._variables)))
        self._chosen = np.ones(packed.data.shape[1] + LANES, np.bool_)
        most = int(packed.counts.max(initial=0))
        self._scratch = self._accumulator.tile, np.empty((2, most)), np.empty(most, np.bool_)
        # The marks from before the last ranking, until a refit takes up the new ones.
        self._unfitted: Mask | None = None

    @property
    def sample(self) -> "SmallGroups":
        return self

    @property
    def basis(self) -> Floats:
        """The shear that the last refit needed."""
        return self._accumulator.basis

    @property
    def kept(self) -> Mask:
        """With one group: the rows of its last refit."""
        return (self._chosen if self._unfitted is None else self._unfitted)[: self.counts[0]]

    def view(self, groups: Ints) -> GroupedRows:
        """Show some groups to the kernels."""
        return GroupedRows(self._rows, self.packed.starts, self.counts, groups)

    def without(self, rows: Mask) -> "SmallGroups":
        """Copy the groups, less some rows."""
        packed = PackedGroups(self.packed.data.copy(), self.packed.starts, self.counts.copy())
        packed.compact(~rows)
        return SmallGroups(packed, self.request)

    def fit_all(self, groups: Ints) -> Refit:
        return self._fit(np.ones_like(self._chosen), groups)

    def fit_within(self, lines: Lines, margins: Margins, groups: Ints) -> Refit:
        return self._fit(~judge(self.view(groups), lines, margins)[0].flags, groups)

    def starts(
        self, h: Ints, groups: Ints, effort: float = 1.0, sampled: bool = False
    ) -> list[tuple[Lines, Ints]]:
        recipe = self.request.recipe
        goal = Goal(1, recipe.intercept, recipe.seed, effort, sampled)
        subsets = best_subsets(self.packed, h, groups, goal)
        fits = [self._fit(np.append(subset, [False] * LANES), groups) for subset in subsets]
        # The search takes nearly collinear predictors for singular, which the plain fit resolves.
        if len(missed := groups[np.isnan(fits[0].squares[groups])]) and not sampled:
            fits.append(self._fit(np.ones_like(self._chosen), missed, remember=False))
        return [(fit.lines, np.flatnonzero(fit.squares >= 0)) for fit in fits]

    def rank(self, fits: Lines, h: Ints, groups: Ints) -> Ranking:
        self._unfitted = self._chosen.copy()
        cuts, squares = np.zeros((2, len(fits)))
        nearest = Nearest(self._chosen, cuts, squares, np.empty(len(fits), np.bool_))
        _rank_groups(self.view(groups), fits, h, *self._scratch, nearest)
        exact = is_exact(fits, squares, h)[groups]
        return Ranking(squares[groups], cuts[groups], ~nearest.changed[groups], exact)

    def refit(self, fits: Lines, groups: Ints) -> Mask:
        found = self._fit(self._chosen, groups, remember=False)
        solved = found.squares[groups] >= 0
        copy_lines(found.lines, groups[solved], fits)
        if solved.all():
            self._unfitted = None
        return solved

    def count_flags(self, lines: Lines, margins: Margins, groups: Ints) -> FlagCounts:
        return judge(self.view(groups), lines, margins, self._unread)[1]

    def lone_rows(self, refit: Refit, margins: Margins, groups: Ints) -> Mask:
        return find_lone_rows(self.view(groups), refit, margins, self.request.recipe.intercept)

    @cached_property
    def _unread(self) -> Residuals:
        """Space for residuals that only get counted. Fresh memory would take as long again."""
        return Residuals(np.empty(len(self._rows.y)), np.empty(len(self._rows.y), np.bool_))

    def _fit(self, keep: Mask, groups: Ints, remember: bool = True) -> Refit:
        if remember:
            self._chosen, self._unfitted = keep, None
        found = new_refit(len(self.counts), self._variables)
        _refit_groups(self.view(groups), keep, self._accumulator, self._solver, found)
        return found
