"""Concentration steps on one large group, which is read where it lies.

Between two steps only the rows near the cut change sides. So a pass sums the rows well within it
and copies a band of those near it, the steps run on that band, and the next pass checks the result.
"""

import numpy as np

from polars_outliers.kernels.covariance import ellipsoid
from polars_outliers.kernels.covariance.columns import Columns
from polars_outliers.kernels.covariance.ellipsoid import Sums
from polars_outliers.kernels.covariance.small import SmallGroups, ranking
from polars_outliers.kernels.jit import Floats, Indices, Ints, Mask
from polars_outliers.kernels.trimming.batch import Batch
from polars_outliers.kernels.trimming.search import FINALIST_ROWS
from polars_outliers.kernels.trimming.steps import Ranking, concentrate

# More than the search's finalists see, so that it also names their rivals.
SAMPLE_ROWS = 2 * FINALIST_ROWS
# Incomplete rows are sampled at the same rate, up to this many, when they outweigh the rest anyway.
_MAX_INCOMPLETE_ROWS = 10 * SAMPLE_ROWS
# The share of the rows on each side of the cut that a band holds. The first must allow for the
# error of a fit to the sample, and later ones only for what the first missed.
_FIRST_BAND, _LATER_BAND = 0.04, 0.01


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
        self.measure(fits, groups)
        self._h = int(h[0])
        if fits is not self._fitted:
            return ranking(np.array([np.inf]), np.array([False]))
        cut = self.squares.max(where=self.chosen, initial=0.0)
        settled = not (self.squares < cut).any(where=~self.chosen)
        return ranking(ellipsoid.log_determinants(fits), np.array([settled]))

    def refit(self, fits: Floats, groups: Ints) -> Mask:
        self.chosen, near = self._split(_LATER_BAND if fits is self._fitted else _FIRST_BAND)
        band = _Band(*self._sum_chosen(near))
        concentrate(band, fits, np.array([self._h - np.count_nonzero(self.chosen)]), groups)
        self.chosen[near], self._fitted = band.fitted, fits
        self.singular |= np.isnan(fits).any()
        return ~self.singular

    def measure(self, fits: Floats, groups: Ints) -> None:
        self._rows.each(lambda block, span: ellipsoid.measure(block, fits[0], self.squares[span]))

    def refit_within(self, fits: Floats, groups: Ints, limits: Floats) -> Floats:
        self.measure(fits, groups)
        self.chosen = self.squares < limits[0]
        sums, _ = self._sum_chosen(np.zeros_like(self.chosen))
        self.singular |= not ellipsoid.solve(sums, fits[0])
        return np.array([np.count_nonzero(self.chosen)], np.float64)

    def _split(self, width: float) -> tuple[Mask, Mask]:
        """Mark fewer than h nearest rows, and a band that takes them to h or more."""
        some = np.sort(self.squares[self._drawn])
        middle, reach = len(some) * self._h // self.counts[0], len(some) * width
        while True:
            first, last = int(middle - reach), int(middle + reach) + 1
            inner = self.squares < (some[first] if first > 0 else 0.0)
            within = self.squares <= (some[last] if last < len(some) else np.inf)
            if np.count_nonzero(inner) < self._h <= np.count_nonzero(within):
                return inner, within & ~inner
            reach = 2 * reach + 1

    def _sum_chosen(self, near: Mask) -> tuple[Sums, Floats]:
        """Sum the chosen rows around the most central one, and copy those that are `near`."""
        origin = self._rows.only(np.array([self.squares.argmin()], np.uint32)).read()[:, 0]

        def step(block: Floats, span: slice) -> tuple[Floats, Floats]:
            ellipsoid.add_rows(block, 0, self.chosen[span], sums := Sums.around(origin))
            return sums.products, block.compress(near[span], axis=1)

        products, copies = zip(*self._rows.each(step), strict=True)
        total = Sums.around(origin)._replace(products=np.sum(products, axis=0))
        return total, np.concatenate(copies, axis=1)


class _Band:
    """The rows near the cut, and the sums of those within. `fitted` are the last refit's rows."""

    def __init__(self, inner: Sums, data: Floats) -> None:
        self._inner, self._batch = inner, _batch_of(data)
        self._squares, self._scratch = np.empty((2, data.shape[1]))
        self._chosen, self.fitted = np.zeros((2, data.shape[1]), np.bool_)

    def rank(self, fits: Floats, h: Ints, groups: Ints) -> Ranking:
        ellipsoid.group_distances(self._batch, groups, fits, self._inner.tile, self._squares)
        ellipsoid.choose_nearest(self._batch, groups, h, self._squares, self._scratch, self._chosen)
        objective = ellipsoid.log_determinants(fits) if self.fitted.any() else np.array([np.inf])
        return ranking(objective, np.array([np.array_equal(self._chosen, self.fitted)]))

    def refit(self, fits: Floats, groups: Ints) -> Mask:
        self.fitted[:] = self._chosen
        sums = self._inner._replace(products=self._inner.products.copy())
        ellipsoid.add_rows(self._batch.data, 0, self.fitted, sums)
        return np.array([ellipsoid.solve(sums, fits[0])])


def _draw(among: Mask, count: int, random: np.random.Generator) -> Indices:
    """List some of the marked rows, in their order."""
    marked = np.count_nonzero(among)
    drawn = np.sort(random.choice(marked, count, replace=False))
    return (drawn if marked == len(among) else np.flatnonzero(among)[drawn]).astype(np.uint32)


def _batch_of(data: Floats) -> Batch:
    return Batch(data, np.zeros(1, np.int64), np.array([data.shape[1]]))
