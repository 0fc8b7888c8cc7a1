"""One column in order, with its windows: computed once, then measured and examined."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_outliers.base.jit import Floats, Indices, Ints
from polars_outliers.sources import pool
from polars_outliers.sources.blocks import BLOCK_ROWS, batches, read_only, spans
from polars_outliers.windows import floor, steps, suspects
from polars_outliers.windows.moving import Reach, move
from polars_outliers.windows.order import Order
from polars_outliers.windows.slide import Moving

# Suspects are sought this much inside the fences, which covers any difference in rounding.
_SAFE = 1 - 1e-9


class Noise(NamedTuple):
    """What each group learns. `floor` is NaN where no value has a window."""

    floor: Floats
    step: Floats


@dataclass(frozen=True)
class Track:
    """A column's `values`, arranged in `order`, and the `moving` statistics at each place."""

    order: Order
    values: Floats
    moving: Moving

    @classmethod
    def of(cls, column: Floats, order: Order, reach: Reach, fewest: int) -> "Track":
        """Slide a window along a column, which has NaN for a missing value."""
        values = read_only(order.arrange(read_only(column)))
        return cls(order, values, move(values, order, reach, fewest))

    @cached_property
    def counts(self) -> Ints:
        """The usable values of each group."""
        counts = np.empty(len(self.order.starts) - 1, np.int64)
        suspects.count_finite(self.values, self.order.starts, counts)
        return counts

    def noise(self, rounding: float, logged: bool) -> Noise:
        """Learn each group's noise. A residual within `rounding` times its median is none.

        If the values are logarithms, steps are still in the units in which they were rounded.
        """
        values, moving, starts = self.values, self.moving, self.order.starts
        residuals = np.empty(len(values))
        pool.run(
            lambda s: floor.residuals(values[s], moving.median[s], rounding, residuals[s]),
            spans(len(values)),
        )
        found = Noise(*np.empty((2, len(starts) - 1)))

        def learn(task: tuple[slice, str]) -> None:
            run, field = task
            own = starts[run.start : run.stop + 1]
            span, own = slice(own[0], own[-1]), own - own[0]
            scratch = np.empty(np.diff(own).max() + 1)
            if field == "floor":
                floor.floors(residuals[span], own, scratch, found.floor[run])
                return
            readings, windows = values[span], Moving(moving.median[span], moving.mad[span])
            if logged:
                medians = np.exp(windows.median)
                readings, windows = np.exp(readings), Moving(medians, windows.mad * medians)
            steps.steps(read_only(readings), windows, own, rounding, scratch, found.step[run])

        pool.run(learn, ((run, f) for run in batches(starts, BLOCK_ROWS) for f in Noise._fields))
        return found

    def suspects(self, mads: float, margins: Floats) -> Indices:
        """Give the rows that may lie beyond both `mads` MADs and their group's margin, in order."""
        starts, margins = self.order.starts, margins * _SAFE

        def find(span: slice) -> Indices:
            first, last = np.searchsorted(starts, [span.start, span.stop - 1], side="right")
            own = np.clip(starts[first - 1 : last + 1], span.start, span.stop) - span.start
            moving = Moving(self.moving.median[span], self.moving.mad[span])
            marks = np.empty(span.stop - span.start, np.bool_)
            limits = margins[first - 1 : last]
            suspects.mark(self.values[span], moving, own, mads * _SAFE, limits, marks)
            return self.order.rows_at(np.flatnonzero(marks) + span.start)

        placed = int(starts[-1])
        timeless = self.order.rows_at(np.flatnonzero(np.isinf(self.values[placed:])) + placed)
        return np.sort(np.concatenate([*pool.run(find, spans(placed)), timeless]))

    def unjudged(self) -> Indices:
        """Give the rows that have no window, in order."""
        return np.sort(self.order.rows_at(np.flatnonzero(np.isnan(self.moving.median))))

    def at(self, rows: NDArray[np.integer]) -> Moving:
        """Give the statistics of the windows of some rows."""
        places = self.order.places_of(rows)
        return Moving(self.moving.median[places], self.moving.mad[places])
