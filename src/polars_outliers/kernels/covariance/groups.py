"""The steps of an ellipsoid's fit, on many small groups at hand or on a large one where it lies.

Between two steps only the rows near the cut change sides. So a pass over a large group sums the
rows well within it and copies those near it, the steps run on that copy, and the next pass checks
the result.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from polars_outliers.kernels.covariance import ellipsoid
from polars_outliers.kernels.covariance.ellipsoid import Moments, swap_rows
from polars_outliers.kernels.jit import Floats, Indices, Ints, Mask
from polars_outliers.kernels.trimming.columns import Columns
from polars_outliers.kernels.trimming.search import FINALIST_ROWS, Goal, best_subsets
from polars_outliers.kernels.trimming.steps import PackedGroups, Ranking, concentrate

# Among more rows than this, a swap changes the fit too little to matter.
_SWAPPED_ROWS = 5000

# More than the search's finalists see, so that it also names their rivals.
SAMPLE_ROWS = 2 * FINALIST_ROWS
# Incomplete rows are sampled at the same rate, up to this many, when they outweigh the rest anyway.
_MAX_INCOMPLETE_ROWS = 10 * SAMPLE_ROWS
# The share of the rows on each side of the cut that are copied. The first must allow for the
# error of a fit to the sample, and later ones only for what the first missed.
_FIRST_NEAR_SHARE, _LATER_NEAR_SHARE = 0.04, 0.01


class Incomplete(NamedTuple):
    """Rows that lack some of their cells, as `data[column, row]`, and the group of each."""

    data: Floats
    codes: Indices


class SmallGroups:
    """Packed rows, with each one's last squared distance, and those that were last chosen.

    The `incomplete` rows take no part in a fit, but will be judged by it.
    """

    def __init__(self, packed: PackedGroups, incomplete: Incomplete) -> None:
        self.incomplete = incomplete
        self.packed, self.counts = packed, packed.counts
        self.columns, size = packed.data.shape
        self.squares, self.chosen = np.full(size, np.inf), np.zeros(size, np.bool_)
        self.singular = np.zeros(len(self.counts), np.bool_)
        self._sums = ellipsoid.Moments.around(np.zeros(self.columns))

    @classmethod
    def of_rows(cls, data: Floats, starts: Ints) -> "SmallGroups":
        """Take over `data[column, row]`, in which groups begin at `starts`, and end at its last."""
        finite = np.isfinite(data)
        rows = np.flatnonzero(finite.any(axis=0) & ~finite.all(axis=0))
        codes = (starts.searchsorted(rows, "right") - 1).astype(np.uint32)
        incomplete = Incomplete(data[:, rows], codes)
        return cls(PackedGroups.of_usable(data, starts), incomplete)

    @property
    def sample(self) -> "SmallGroups":
        """The rows that show how well a fit suits its group."""
        return self

    @cached_property
    def codes(self) -> Ints:
        """Each row's group."""
        sizes = np.diff(self.packed.starts, append=len(self.chosen))
        return np.repeat(np.arange(len(sizes)), sizes)

    def of_groups(self, groups: Ints) -> Mask:
        """Mark the complete rows of some groups."""
        ends = np.zeros_like(self.counts)
        ends[groups] = (self.packed.starts + self.counts)[groups]
        return np.asarray(np.arange(len(self.chosen)) < ends[self.codes])

    def search(self, h: Ints, groups: Ints, seed: int) -> list[tuple[Floats, Ints]]:
        """Give the best fits of the search and any rivals, each with the groups that have one."""
        starts = []
        subsets = best_subsets(self.packed, h, groups, Goal(self.columns, True, seed))
        # The best come last, so that the chosen rows are theirs when the steps begin.
        for self.chosen in reversed(subsets):
            fits = ellipsoid.new_fits(len(h), self.columns)
            marked = groups[self.total(self.chosen)[groups] > 0]
            starts.append((fits, marked[self.refit(fits, marked)]))
        return starts[::-1]

    def rank(self, fits: Floats, h: Ints, groups: Ints) -> Ranking:
        before, scratch = self.chosen.copy(), np.empty(self.counts.max())
        self.update_squares(fits, groups)
        ellipsoid.choose_nearest(self.packed, groups, h, self.squares, scratch, self.chosen)
        # Scaled to suit the chosen rows, a fit has a determinant that is no less than theirs.
        squares = self.total(np.where(self.chosen, self.squares, 0.0))[groups]
        with np.errstate(divide="ignore"):
            scaling = self.columns * np.log(squares / ((h[groups] - 1) * self.columns))
        objective = ellipsoid.log_determinants(fits[groups]) + scaling
        settled = groups[self.total(before != self.chosen)[groups] == 0]
        settled = settled[self.counts[settled] <= _SWAPPED_ROWS]
        swap_rows(self.packed, settled, h, fits, self.squares, self.chosen)
        return ranking(objective, self.total(before != self.chosen)[groups] == 0)

    def refit(self, fits: Floats, groups: Ints) -> Mask:
        ellipsoid.refit_groups(self.packed, groups, self.chosen, self._sums, fits)
        solved = np.isfinite(fits[groups, ellipsoid.CENTRE, 0])
        self.singular[groups[~solved]] = True
        return np.asarray(solved)

    def update_squares(self, fits: Floats, groups: Ints) -> None:
        """Update the squared distances."""
        ellipsoid.group_distances(self.packed, groups, fits, self._sums.tile, self.squares)

    def refit_within(self, fits: Floats, groups: Ints, limits: Floats) -> Floats:
        """Refit to the rows whose squared distance is below their group's limit, and count them."""
        self.update_squares(fits, groups)
        self.chosen = self.squares < limits[self.codes]
        self.refit(fits, groups)
        return self.total(self.chosen)

    def total(self, values: Floats | Mask) -> Floats:
        """Add up a value of each row in each group. That of an empty group means nothing."""
        return np.add.reduceat(np.append(values, 0.0), self.packed.starts)


def ranking(objective: Floats, settled: Mask) -> Ranking:
    """Give a ranking of ellipsoids, which are never exact, and whose cut is of no use."""
    return Ranking(objective, np.zeros(len(settled)), settled, np.zeros_like(settled))


class LargeGroup:
    """What `SmallGroups` is, for one group. It holds ten bytes a row, and a sample."""

    def __init__(self, columns: Columns, seed: int) -> None:
        self._rows, self.columns = columns, len(columns.columns)
        complete = np.concatenate(columns.each(lambda block, _: np.isfinite(block).all(axis=0)))
        n, random = int(np.count_nonzero(complete)), np.random.default_rng(seed)
        self._drawn = _draw(complete, min(n, SAMPLE_ROWS), random)
        others = min((columns.size - n) * len(self._drawn) // max(n, 1), _MAX_INCOMPLETE_ROWS)
        data = columns.only(np.append(self._drawn, _draw(~complete, others, random))).read()
        self.sample = SmallGroups.of_rows(data, np.array([0, data.shape[1]]))
        self.counts, self.singular = np.array([n]), self.sample.singular
        self.squares, self.chosen = np.empty(columns.size), complete
        self._h = n
        self._fitted: Floats | None = None

    def search(self, h: Ints, groups: Ints, seed: int) -> list[tuple[Floats, Ints]]:
        return self.sample.search(-(-h * self.sample.counts // self.counts), groups, seed)

    def rank(self, fits: Floats, h: Ints, groups: Ints) -> Ranking:
        self.update_squares(fits, groups)
        self._h = int(h[0])
        if fits is not self._fitted:
            return ranking(np.array([np.inf]), np.array([False]))
        cut = self.squares.max(where=self.chosen, initial=0.0)
        settled = not (self.squares < cut).any(where=~self.chosen)
        return ranking(ellipsoid.log_determinants(fits), np.array([settled]))

    def refit(self, fits: Floats, groups: Ints) -> Mask:
        self.chosen, near = self._split(
            _LATER_NEAR_SHARE if fits is self._fitted else _FIRST_NEAR_SHARE
        )
        near_cut = _NearCut(*self._sum_chosen(near))
        concentrate(near_cut, fits, np.array([self._h - np.count_nonzero(self.chosen)]), groups)
        self.chosen[near], self._fitted = near_cut.fitted, fits
        self.singular |= np.isnan(fits).any()
        return ~self.singular

    def update_squares(self, fits: Floats, groups: Ints) -> None:
        self._rows.each(
            lambda block, span: ellipsoid.fill_squares(block, fits[0], self.squares[span])
        )

    def refit_within(self, fits: Floats, groups: Ints, limits: Floats) -> Floats:
        self.update_squares(fits, groups)
        self.chosen = self.squares < limits[0]
        sums, _ = self._sum_chosen(np.zeros_like(self.chosen))
        self.singular |= not ellipsoid.solve(sums, fits[0])
        return np.array([np.count_nonzero(self.chosen)], np.float64)

    def _split(self, width: float) -> tuple[Mask, Mask]:
        """Mark fewer than h nearest rows, and those near the cut that take them to h or more."""
        some = np.sort(self.squares[self._drawn])
        middle, reach = len(some) * self._h // self.counts[0], len(some) * width
        while True:
            first, last = int(middle - reach), int(middle + reach) + 1
            inner = self.squares < (some[first] if first > 0 else 0.0)
            within = self.squares <= (some[last] if last < len(some) else np.inf)
            if np.count_nonzero(inner) < self._h <= np.count_nonzero(within):
                return inner, within & ~inner
            reach = 2 * reach + 1

    def _sum_chosen(self, near: Mask) -> tuple[Moments, Floats]:
        """Sum the chosen rows around the most central one, and copy those that are `near`."""
        origin = self._rows.only(np.array([self.squares.argmin()], np.uint32)).read()[:, 0]

        def step(block: Floats, span: slice) -> tuple[Floats, Floats]:
            ellipsoid.add_rows(block, 0, self.chosen[span], sums := Moments.around(origin))
            return sums.products, block.compress(near[span], axis=1)

        products, copies = zip(*self._rows.each(step), strict=True)
        total = Moments.around(origin)._replace(products=np.sum(products, axis=0))
        return total, np.concatenate(copies, axis=1)


class _NearCut:
    """The rows near the cut, and the sums of those within. `fitted` are the last refit's rows."""

    def __init__(self, inner: Moments, data: Floats) -> None:
        self._inner, self._packed = inner, PackedGroups.single(data)
        self._squares, self._scratch = np.empty((2, data.shape[1]))
        self._chosen, self.fitted = np.zeros((2, data.shape[1]), np.bool_)

    def rank(self, fits: Floats, h: Ints, groups: Ints) -> Ranking:
        ellipsoid.group_distances(self._packed, groups, fits, self._inner.tile, self._squares)
        ellipsoid.choose_nearest(
            self._packed, groups, h, self._squares, self._scratch, self._chosen
        )
        objective = ellipsoid.log_determinants(fits) if self.fitted.any() else np.array([np.inf])
        return ranking(objective, np.array([np.array_equal(self._chosen, self.fitted)]))

    def refit(self, fits: Floats, groups: Ints) -> Mask:
        self.fitted[:] = self._chosen
        sums = self._inner._replace(products=self._inner.products.copy())
        ellipsoid.add_rows(self._packed.data, 0, self.fitted, sums)
        return np.array([ellipsoid.solve(sums, fits[0])])


def _draw(among: Mask, count: int, random: np.random.Generator) -> Indices:
    """List some of the marked rows, in their order."""
    marked = np.count_nonzero(among)
    drawn = np.sort(random.choice(marked, count, replace=False))
    return (drawn if marked == len(among) else np.flatnonzero(among)[drawn]).astype(np.uint32)
