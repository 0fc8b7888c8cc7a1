"""Concentration steps on groups whose complete rows are all at hand."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from polars_outliers.kernels.covariance import ellipsoid
from polars_outliers.kernels.covariance.exchange import swap_rows
from polars_outliers.kernels.jit import Floats, Indices, Ints, Mask
from polars_outliers.kernels.trimming.batch import Batch
from polars_outliers.kernels.trimming.search import Goal, best_subsets
from polars_outliers.kernels.trimming.steps import Ranking

# Among more rows than this, a swap changes the fit too little to matter.
_SWAPPED_ROWS = 5000


class Incomplete(NamedTuple):
    """Rows that lack some of their cells, as `data[column, row]`, and the group of each."""

    data: Floats
    codes: Indices


class SmallGroups:
    """A batch, with each row's last squared distance, and the rows that were last chosen.

    The `incomplete` rows take no part in a fit, but will be judged by it.
    """

    def __init__(self, batch: Batch, incomplete: Incomplete) -> None:
        self.incomplete = incomplete
        self.batch, self.counts = batch, batch.counts
        self.columns, size = batch.data.shape
        self.squares, self.chosen = np.full(size, np.inf), np.zeros(size, np.bool_)
        self.singular = np.zeros(len(self.counts), np.bool_)
        self._sums = ellipsoid.Sums.around(np.zeros(self.columns))

    @classmethod
    def of_rows(cls, data: Floats, starts: Ints) -> "SmallGroups":
        """Take over `data[column, row]`, in which groups begin at `starts`, and end at its last."""
        finite = np.isfinite(data)
        rows = np.flatnonzero(finite.any(axis=0) & ~finite.all(axis=0))
        codes = (starts.searchsorted(rows, "right") - 1).astype(np.uint32)
        incomplete = Incomplete(data[:, rows], codes)
        return cls(Batch.of_usable(data, starts), incomplete)

    @property
    def sample(self) -> "SmallGroups":
        """The rows that show how well a fit suits its group."""
        return self

    @cached_property
    def codes(self) -> Ints:
        """Each row's group."""
        sizes = np.diff(self.batch.starts, append=len(self.chosen))
        return np.repeat(np.arange(len(sizes)), sizes)

    def of_groups(self, groups: Ints) -> Mask:
        """Mark the complete rows of some groups."""
        ends = np.zeros_like(self.counts)
        ends[groups] = (self.batch.starts + self.counts)[groups]
        return np.asarray(np.arange(len(self.chosen)) < ends[self.codes])

    def search(self, h: Ints, groups: Ints, seed: int) -> list[tuple[Floats, Ints]]:
        """Give the best fits of the search and any rivals, each with the groups that have one."""
        starts = []
        subsets = best_subsets(self.batch, h, groups, Goal(self.columns, True, seed))
        # The best come last, so that the chosen rows are theirs when the steps begin.
        for self.chosen in reversed(subsets):
            fits = ellipsoid.new_fits(len(h), self.columns)
            marked = groups[self.total(self.chosen)[groups] > 0]
            starts.append((fits, marked[self.refit(fits, marked)]))
        return starts[::-1]

    def rank(self, fits: Floats, h: Ints, groups: Ints) -> Ranking:
        before, scratch = self.chosen.copy(), np.empty(self.counts.max())
        self.measure(fits, groups)
        ellipsoid.choose_nearest(self.batch, groups, h, self.squares, scratch, self.chosen)
        # Scaled to suit the chosen rows, a fit has a determinant that is no less than theirs.
        squares = self.total(np.where(self.chosen, self.squares, 0.0))[groups]
        with np.errstate(divide="ignore"):
            scaling = self.columns * np.log(squares / ((h[groups] - 1) * self.columns))
        objective = ellipsoid.log_determinants(fits[groups]) + scaling
        settled = groups[self.total(before != self.chosen)[groups] == 0]
        settled = settled[self.counts[settled] <= _SWAPPED_ROWS]
        swap_rows(self.batch, settled, h, fits, self.squares, self.chosen)
        return ranking(objective, self.total(before != self.chosen)[groups] == 0)

    def refit(self, fits: Floats, groups: Ints) -> Mask:
        ellipsoid.refit_groups(self.batch, groups, self.chosen, self._sums, fits)
        solved = np.isfinite(fits[groups, ellipsoid.CENTRE, 0])
        self.singular[groups[~solved]] = True
        return np.asarray(solved)

    def measure(self, fits: Floats, groups: Ints) -> None:
        """Update the squared distances."""
        ellipsoid.group_distances(self.batch, groups, fits, self._sums.tile, self.squares)

    def refit_within(self, fits: Floats, groups: Ints, limits: Floats) -> Floats:
        """Refit to the rows whose squared distance is below their group's limit, and count them."""
        self.measure(fits, groups)
        self.chosen = self.squares < limits[self.codes]
        self.refit(fits, groups)
        return self.total(self.chosen)

    def total(self, values: Floats | Mask) -> Floats:
        """Add up a value of each row in each group. That of an empty group means nothing."""
        return np.add.reduceat(np.append(values, 0.0), self.batch.starts)


def ranking(objective: Floats, settled: Mask) -> Ranking:
    """Give a ranking of ellipsoids, which are never exact, and whose cut is of no use."""
    return Ranking(objective, np.zeros(len(settled)), settled, np.zeros_like(settled))
