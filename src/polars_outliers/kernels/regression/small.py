"""Many groups whose rows are all at hand, as the steps of a fit see them."""

import numpy as np

from polars_outliers.base.statistics import LineRequest
from polars_outliers.kernels.jit import Floats, Ints, Mask
from polars_outliers.kernels.lanes import LANES
from polars_outliers.kernels.regression import group_kernels as kernels
from polars_outliers.kernels.regression.group_kernels import Census, GroupedRows, Nearest, Refit
from polars_outliers.kernels.regression.margins import Margins
from polars_outliers.kernels.regression.rows import Judged, Rows, Tile
from polars_outliers.kernels.regression.solve import Solver
from polars_outliers.kernels.regression.sums import Adder
from polars_outliers.kernels.regression.terms import Lines, is_exact, new_lines
from polars_outliers.kernels.trimming.batch import Batch
from polars_outliers.kernels.trimming.search import Goal, best_subsets
from polars_outliers.kernels.trimming.steps import Ranking


def new_refit(count: int, variables: int) -> Refit:
    """Give a record in which no group has a fit."""
    lines, whitenings = new_lines(count, variables, np.nan), np.zeros((count, *[variables - 1] * 2))
    return Refit(lines, np.full(count, np.nan), np.zeros(count, np.int64), whitenings)


def one_group(rows: Rows) -> GroupedRows:
    """View all rows as one group."""
    return GroupedRows(rows, np.zeros(1, np.int64), np.array([len(rows.y)]), np.zeros(1, np.int64))


def judge(
    groups: GroupedRows, lines: Lines, margins: Margins, out: Judged | None = None
) -> tuple[Judged, Census]:
    """Judge the wanted groups' rows."""
    size, count = len(groups.rows.y), len(lines)
    out = out or Judged(np.empty(size), np.zeros(size + LANES, np.bool_))
    census = Census(np.zeros(count, np.int64), *np.full((2, count), np.nan))
    kernels.judge_groups(groups, lines, margins, Tile.new(lines.shape[1]), out, census)
    return out, census


def find_lone_rows(groups: GroupedRows, refit: Refit, margins: Margins, intercept: bool) -> Mask:
    """Tell in which groups a coefficient rests on one row that isn't flagged."""
    lone, flags = np.zeros(len(margins), np.bool_), judge(groups, refit.lines, margins)[0].flags
    kernels.find_lone_rows(groups, refit, intercept, flags, lone)
    return lone


class SmallGroups:
    """The `LineModel` of a batch. They are their own sample."""

    def __init__(self, batch: Batch, request: LineRequest) -> None:
        self.batch, self.request, self.counts = batch, request, batch.counts
        self._rows, self._variables = Rows.of_columns(batch.data), len(batch.data)
        self._solver = Solver.new(request.epsilons, request.recipe.intercept)
        self._adder = Adder.new(np.zeros((self._variables, self._variables)))
        self._chosen = np.ones(batch.data.shape[1] + LANES, np.bool_)
        most = int(batch.counts.max(initial=0))
        self._room = self._adder.tile, np.empty((2, most)), np.empty(most, np.bool_)
        # The marks from before the last ranking, until a refit takes up the new ones.
        self._unfitted: Mask | None = None

    @property
    def sample(self) -> "SmallGroups":
        return self

    @property
    def basis(self) -> Floats:
        """The shear that the last refit needed."""
        return self._adder.basis

    @property
    def kept(self) -> Mask:
        """With one group: the rows of its last refit."""
        return (self._chosen if self._unfitted is None else self._unfitted)[: self.counts[0]]

    def view(self, groups: Ints) -> GroupedRows:
        """Show some groups to the kernels."""
        return GroupedRows(self._rows, self.batch.starts, self.counts, groups)

    def without(self, rows: Mask) -> "SmallGroups":
        """Copy the groups, less some rows."""
        batch = Batch(self.batch.data.copy(), self.batch.starts, self.counts.copy())
        batch.compact(~rows)
        return SmallGroups(batch, self.request)

    def fit_all(self, groups: Ints) -> Refit:
        return self._fit(np.ones_like(self._chosen), groups)

    def fit_within(self, lines: Lines, margins: Margins, groups: Ints) -> Refit:
        return self._fit(~judge(self.view(groups), lines, margins)[0].flags, groups)

    def starts(
        self, h: Ints, groups: Ints, effort: float = 1.0, sampled: bool = False
    ) -> list[tuple[Lines, Ints]]:
        recipe = self.request.recipe
        goal = Goal(1, recipe.intercept, recipe.seed, effort, sampled)
        subsets = best_subsets(self.batch, h, groups, goal)
        fits = [self._fit(np.append(subset, [False] * LANES), groups) for subset in subsets]
        # The search takes nearly collinear predictors for singular, which the plain fit resolves.
        if len(missed := groups[np.isnan(fits[0].squares[groups])]) and not sampled:
            fits.append(self._fit(np.ones_like(self._chosen), missed, remember=False))
        return [(fit.lines, np.flatnonzero(fit.squares >= 0)) for fit in fits]

    def rank(self, fits: Lines, h: Ints, groups: Ints) -> Ranking:
        self._unfitted = self._chosen.copy()
        cuts, squares = np.empty((2, len(fits)))
        nearest = Nearest(self._chosen, cuts, squares, np.empty(len(fits), np.bool_))
        kernels.rank_groups(self.view(groups), fits, h, *self._room, nearest)
        exact = is_exact(fits[groups], squares[groups], h[groups])
        return Ranking(squares[groups], cuts[groups], ~nearest.changed[groups], exact)

    def refit(self, fits: Lines, groups: Ints) -> Mask:
        found = self._fit(self._chosen, groups, remember=False)
        solved = found.squares[groups] >= 0
        fits[groups[solved]] = found.lines[groups[solved]]
        if solved.all():
            self._unfitted = None
        return solved

    def census(self, lines: Lines, margins: Margins, groups: Ints) -> Census:
        return judge(self.view(groups), lines, margins)[1]

    def lone_rows(self, refit: Refit, margins: Margins, groups: Ints) -> Mask:
        return find_lone_rows(self.view(groups), refit, margins, self.request.recipe.intercept)

    def _fit(self, keep: Mask, groups: Ints, remember: bool = True) -> Refit:
        if remember:
            self._chosen, self._unfitted = keep, None
        found = new_refit(len(self.counts), self._variables)
        kernels.refit_groups(self.view(groups), keep, self._adder, self._solver, found)
        return found
