"""One column in order, with its windows: computed once, then learned from and judged."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from polars_outliers.base.tolerance import ONE_STEP
from polars_outliers.kernels import crowd
from polars_outliers.kernels.jit import Floats, Indices, Ints, Mask, kernel
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import BLOCK_ROWS, group_runs, ranges, spans
from polars_outliers.kernels.sources.values import read_only
from polars_outliers.kernels.windows import noise, outages
from polars_outliers.kernels.windows.moving import Moving, Reach, move
from polars_outliers.kernels.windows.noise import Noise
from polars_outliers.kernels.windows.order import Order
from polars_outliers.kernels.windows.outages import OFF_WHOLE, OTHER_ORDER, Limits

# A MAD of normal data, times this, is its standard deviation.
_MAD_TO_DEVIATION = 1.4826
# Suspects are sought this much inside the fences, which covers any difference in rounding.
_SAFE = 1 - 1e-9
# Fences lie one more step from the median if `k` floors exceed this many steps. Then rounding
# alone puts 0.4% of normal values two steps off, and up to 2% before the floor covers them.
_NOISY = 1.25
# On a log scale those steps take at most this share off the median, so the fence stays above zero.
_DEEPEST = 0.75
# Windows of fewer rows flag nearly 1% of clean data as it is, and twice that unless they allow for
# the half step by which rounding moves a value.
_SHORT = 7
# A model knows a batch that is all outage if it lies this many ranges outside the moving medians:
# -999 does among a year's temperatures, and next year's don't.
_RANGES = 5


class Settings(NamedTuple):
    """A rule's options. `rounding` is the values' relative error."""

    reach: Reach
    min_rows: int
    k: float
    rounding: float = 0.0
    logged: bool = False
    finds_outages: bool = False


class Margins(NamedTuple):
    """What sets how far each group's fences lie from its moving medians."""

    floor: Floats
    step: Floats
    event_limit: Floats
    lower_factor: Floats
    upper_factor: Floats


@dataclass(frozen=True)
class Series:
    """A column's `values`, arranged in `order`, and the `moving` statistics at each place.

    Outages have the last places, behind the rows that have no time. `outage_groups` has the group
    of each, and `counts` each group's other usable values. On a log scale, all are logarithms but
    the steps and `limits`.
    """

    settings: Settings
    order: Order
    values: Floats
    moving: Moving
    counts: Ints
    outage_groups: Ints
    limits: Limits
    # For each k, the margins that learning searched beyond, and the places that it found.
    _searched: dict[float, tuple[Floats, Ints]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, column: Floats, order: Order, settings: Settings, limits: Limits | None = None
    ) -> "Series":
        """Slide a window along a column, which has NaN for a missing value."""
        if limits is None:
            wide = np.full(len(order.starts) - 1, np.inf if settings.finds_outages else np.nan)
            limits = Limits(-wide, wide)
        values = order.arrange(read_only(column))
        counts, marked = _find_outages(values, order.starts, limits)
        places = np.flatnonzero(marked)
        groups = np.searchsorted(order.starts, places, side="right") - 1
        if len(places):
            order = order.without(marked, np.bincount(groups, minlength=len(counts)))
            values = order.arrange(read_only(column))
        if settings.logged:
            values = read_only(_logarithms(values))
            nowhere = np.full(len(counts), np.nan)
            counts, _ = _find_outages(values, order.starts, Limits(nowhere, nowhere))
        moving = move(values, order, settings.reach, settings.min_rows)
        series = cls(settings, order, values, moving, counts, groups, limits)
        series._lend_windows(places - np.arange(len(places)))
        return series

    def learn(self) -> dict[str, Floats]:
        """Give the fields that each group learns."""
        found, count = self._noise(), len(self.counts)
        ones = np.ones(count)
        margins = Margins(found.floor, found.step, found.event_limit, ones, ones)
        lower, upper = self._crowd_factors(margins)
        fields = margins._replace(lower_factor=lower, upper_factor=upper)._asdict()
        stuck = np.bincount(self.outage_groups, minlength=count)
        fields |= {"n": self.counts + stuck, "gross": found.gross + stuck}
        with np.errstate(over="ignore", invalid="ignore"):
            low, high = found.lowest - found.floor, found.highest + found.floor
            low, high = (np.exp(low), np.exp(high)) if self.settings.logged else (low, high)
            reach = _RANGES * (high - low + found.step + found.event_limit)
            fields["outage_below"] = np.fmin(np.minimum(low - reach, OTHER_ORDER * low), 0.0)
            fields["outage_above"] = np.fmax(np.maximum(high + reach, OTHER_ORDER * high), 0.0)
        if self.settings.logged:
            negative = np.isnan(self.values[self._first_outage :])
            fields["negative_outages"] = np.bincount(self.outage_groups, negative, count)
        return fields

    def margins(self, stored: Mapping[str, Floats]) -> Margins:
        """Read a model's fields. One that it lacks, or that is null, has no effect."""
        absent = np.full(len(self.counts), np.nan)
        floor, step, limit, lower, upper = (stored.get(name, absent) for name in Margins._fields)
        return Margins(floor, step, np.fmax(limit, 0.0), np.fmax(lower, 1.0), np.fmax(upper, 1.0))

    def terms(self, rows: Indices, margins: Margins) -> dict[str, Floats]:
        """Give some rows' `median`, `centre` and `spread`, and their margins `down` and `up`."""
        places = self.order.places_of(rows).astype(np.int64)
        groups, median = self._groups_at(places), self.moving.median[places]
        spread, down, up = self._margins_at(places, groups, margins, self.settings.k)
        is_outage = places >= self._first_outage
        # No margin reaches an outage, however wide it is.
        halfway = np.where(is_outage, abs(self.values[places] / 2 - median / 2), np.inf)
        down, up = (np.where(halfway < each, halfway, each) for each in (down, up))
        centre = np.where(is_outage & (self.counts[groups] == 0), np.nan, median)
        return {"median": median, "centre": centre, "spread": spread, "down": down, "up": up}

    def candidates(self, margins: Margins) -> Indices:
        """Give the rows that may lie beyond their fences, in order."""
        placed = int(self.order.starts[-1])
        unplaced = np.isinf(self.values[placed:])
        unplaced[self._first_outage - placed :] = True
        places = [self._far_places(margins, self.settings.k), np.flatnonzero(unplaced) + placed]
        return np.sort(self.order.rows_at(np.concatenate(places)))

    def unjudged(self) -> Indices:
        """Give the rows that have no window, in order."""

        def find(span: slice) -> Ints:
            return np.flatnonzero(np.isnan(self.moving.median[span])) + int(span.start)

        places = pool.run(find, spans(self.order.size) or [slice(0, 0)])
        return np.sort(self.order.rows_at(np.concatenate(places)))

    def residuals(self) -> Floats:
        """Give each row's residual, or NaN for an outage or a window that an end cuts short.

        On a trend such a window's median lags, which would make a short batch look noisier.
        """
        with np.errstate(invalid="ignore", over="ignore"):
            found = self.values - self.moving.median
        found[self._ends()] = found[self._first_outage :] = np.nan
        if self.order.rows is None:
            return found
        by_row = np.empty_like(found)
        by_row[self.order.rows] = found
        return by_row

    @property
    def _first_outage(self) -> int:
        return self.order.size - len(self.outage_groups)

    def _groups_at(self, places: Ints) -> Ints:
        """Give the group at each place. One that has no time has no window, so any will do."""
        groups = np.searchsorted(self.order.starts[:-1], places, side="right") - 1
        is_outage = places >= self._first_outage
        groups[is_outage] = self.outage_groups[places[is_outage] - self._first_outage]
        return groups

    def _lend_windows(self, following: Ints) -> None:
        """Give each outage the window of the last row before it, or else of the next that has one.

        `following` is the place of the first row after each. A group that has no window lends the
        middle of the model's limits, so that its outages still have fences.
        """
        if not len(following):
            return
        starts, groups, (medians, mads) = self.order.starts, self.outage_groups, self.moving
        judged = np.flatnonzero(np.isfinite(medians[: starts[-1]]))
        first, stop = (np.searchsorted(judged, starts[groups + i]) for i in (0, 1))
        lenders = np.maximum(np.searchsorted(judged, following) - 1, first)
        lent = first < stop
        with np.errstate(invalid="ignore", divide="ignore"):
            middle = (self.limits.lower[groups] + self.limits.upper[groups]) / 2
            medians[self._first_outage :] = np.log(middle) if self.settings.logged else middle
        mads[self._first_outage :] = 0.0
        for each in (medians, mads):
            each[self._first_outage :][lent] = each[judged[lenders[lent]]]

    def _noise(self) -> Noise:
        values, moving, starts = self.values, self.moving, self.order.starts
        residuals, options = np.empty(len(values)), (self.settings.rounding, self.settings.logged)

        def subtract(span: slice) -> int:
            return noise.residuals(values[span], moving.part(span), *options, residuals[span])

        has_flat_windows = any(pool.run(subtract, spans(int(starts[-1]))))
        found = Noise(*np.zeros((len(Noise._fields), len(self.counts))))
        handfuls = crowd.largest_handful(self.counts)

        def learn(task: tuple[slice, bool]) -> None:
            run, of_flat_windows = task
            own, out = starts[run.start : run.stop + 1], Noise(*(each[run] for each in found))
            scratch = np.empty(np.diff(own).max() + 1)
            if of_flat_windows:
                noise.steps(residuals, values, moving, own, handfuls[run], options, scratch, out)
            else:
                noise.floors(residuals, moving.median, own, scratch, out)

        kinds = [False, True] if has_flat_windows else [False]
        pool.run(learn, ((run, kind) for run in group_runs(starts, BLOCK_ROWS) for kind in kinds))
        return found

    def _crowd_factors(self, margins: Margins) -> Floats:
        k = max(self.settings.k, crowd.USUAL_CUTOFF)
        places = self._far_places(margins, k)
        sizes = np.diff(np.searchsorted(places, self.order.starts))
        sizes_of_crowds = np.where(sizes > crowd.largest_handful(self.counts), sizes, 0)
        if not sizes_of_crowds.any():
            return np.ones((2, len(sizes)))
        places = places[np.repeat(sizes_of_crowds > 0, sizes)]
        groups = np.repeat(np.arange(len(sizes)), sizes_of_crowds)
        _, down, up = self._margins_at(places, groups, margins, k)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            residuals = self.values[places] - self.moving.median[places]
            distances = residuals / np.where(residuals < 0, down, up) / OFF_WHOLE
        factors = crowd.crowd_factors(distances, groups, self.counts)
        return np.where(factors > 1, factors * OFF_WHOLE, 1.0)

    def _margins_at(
        self, places: Ints, groups: Ints, margins: Margins, k: float
    ) -> tuple[Floats, Floats, Floats]:
        """Give the spread at some places, and how far down and up their fences lie."""
        floor, step, limit, lower, upper = (each[groups] for each in margins)
        reach, logged = self.settings.reach, self.settings.logged
        leeway = 0.5 if not reach.in_time and reach.back + reach.ahead + 1 < _SHORT else 0.0
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            spread = np.maximum(_MAD_TO_DEVIATION * self.moving.mad[places], floor)
            # Among logarithms, a step is taken as a share of the median.
            step = step / np.exp(self.moving.median[places]) if logged else step
            down = up = step * (ONE_STEP + (k * floor > _NOISY * step))
            if logged:
                down, up = -np.log1p(-np.minimum(down, _DEEPEST)), np.log1p(up)
            least = np.maximum(np.maximum(k * spread, k * floor + leeway * step), limit)
            return spread, np.maximum(least, down) * lower, np.maximum(least, up) * upper

    @np.errstate(over="ignore")
    def _far_places(self, margins: Margins, k: float) -> Ints:
        """Give the places, in order, whose values may lie beyond `k` spreads, or are infinite."""
        order = self.order
        # A step is no constant distance among logarithms, so there it clears no suspect.
        steps = 0.0 if self.settings.logged else ONE_STEP * margins.step
        least = np.maximum(np.maximum(k * margins.floor, steps), margins.event_limit)
        least *= _SAFE * np.minimum(margins.lower_factor, margins.upper_factor)
        if k in self._searched and not (least < self._searched[k][0]).any():
            return self._searched[k][1]
        mads = _SAFE * k * _MAD_TO_DEVIATION

        def find(span: slice) -> Ints:
            groups = order.groups_in(span)
            starts = order.starts[groups.start : groups.stop + 1]
            starts = starts.clip(span.start, span.stop) - span.start
            far = np.empty(span.stop - span.start, np.bool_)
            _mark_far(self.values[span], self.moving.part(span), starts, mads, least[groups], far)
            return np.flatnonzero(far) + int(span.start)

        found = pool.run(find, spans(int(order.starts[-1])))
        places = np.concatenate(found) if found else np.empty(0, np.int64)
        self._searched[k] = np.where(np.isnan(least), np.inf, least), places
        return places

    def _ends(self) -> Ints:
        """Give the places whose windows an end of their group cuts short."""
        order, reach = self.order, self.settings.reach
        sizes = np.diff(order.starts)
        starts, sizes = order.starts[:-1][sizes > 0], sizes[sizes > 0]
        if reach.in_time:
            times = order.times[: order.starts[-1]]
            early = times - np.repeat(times[starts], sizes) < reach.back
            late = np.repeat(times[starts + sizes - 1], sizes) - times < reach.ahead
            return np.flatnonzero(early | late)
        back, ahead = (np.minimum(sizes, min(n, order.size)) for n in (reach.back, reach.ahead))
        return np.concatenate([ranges(starts, back), ranges(starts + sizes - ahead, ahead)])


def _find_outages(values: Floats, starts: Ints, limits: Limits) -> tuple[Ints, Mask]:
    """Count each group's usable values, and mark its outages."""
    counts, marked = np.empty(len(starts) - 1, np.int64), np.zeros(len(values), np.bool_)

    def find(run: slice) -> None:
        own = starts[run.start : run.stop + 1]
        scratch = np.empty((2, np.diff(own).max() + 1))
        own_limits = Limits(*(read_only(each[run]) for each in limits))
        outages.mark(values, own, own_limits, scratch, counts[run], marked)

    pool.run(find, group_runs(starts, BLOCK_ROWS))
    return counts, marked


def _logarithms(values: Floats) -> Floats:
    out = np.empty_like(values)

    def take(span: slice) -> None:
        # What has no logarithm becomes NaN or infinite, and windows leave those out.
        with np.errstate(divide="ignore", invalid="ignore"):
            np.log(values[span], out=out[span])

    pool.run(take, spans(len(values)))
    return out


@kernel
def _mark_far(
    values: Floats, moving: Moving, starts: Ints, mads: float, margins: Floats, out: Mask
) -> None:
    """Mark values that lie beyond both `mads` MADs and their group's margin, or are infinite.

    A group whose margin is NaN has no other candidates.
    """
    for g in range(len(margins)):
        begin, end, margin = starts[g], starts[g + 1], margins[g]
        group, medians, spreads = values[begin:end], moving.median[begin:end], moving.mad[begin:end]
        marks = out[begin:end]
        for i in range(len(group)):
            distance = abs(group[i] - medians[i])
            far = (distance > margin) & (distance >= mads * spreads[i])
            marks[i] = far | (abs(group[i]) == math.inf)
