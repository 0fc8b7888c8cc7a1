"""One column in order, with its windows: computed once, then measured and examined."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from polars_outliers.kernels.jit import Floats, Indices, Ints
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import BLOCK_ROWS, batches, read_only, spans
from polars_outliers.kernels.windows import floor, steps
from polars_outliers.kernels.windows.moving import Reach, move
from polars_outliers.kernels.windows.order import Order
from polars_outliers.kernels.windows.slide import Moving


class Noise(NamedTuple):
    """What each group learns. `floor` is NaN where no value has a window."""

    floor: Floats
    step: Floats


@dataclass(frozen=True)
class Track:
    """A column's `values`, arranged in `order`, and the `moving` statistics at each place.

    If `logged`, all are logarithms. Steps are still in the units in which readings were rounded.
    """

    order: Order
    values: Floats
    moving: Moving
    logged: bool

    @classmethod
    def of(
        cls, column: Floats, order: Order, reach: Reach, fewest: int, logged: bool = False
    ) -> "Track":
        """Slide a window along a column, which has NaN for a missing value."""
        values = order.arrange(read_only(column))
        values = read_only(_logarithms(values) if logged else values)
        return cls(order, values, move(values, order, reach, fewest), logged)

    @cached_property
    def counts(self) -> Ints:
        """The usable values of each group."""
        counts = np.empty(len(self.order.starts) - 1, np.int64)
        floor.count_finite(self.values, self.order.starts, counts)
        return counts

    def noise(self, rounding: float) -> Noise:
        """Learn each group's noise. A residual within `rounding` times its median is none."""
        values, moving, starts = self.values, self.moving, self.order.starts
        residuals = np.empty(len(values))

        def subtract(span: slice) -> int:
            return floor.residuals(values[span], moving.part(span), rounding, residuals[span])

        has_flat_windows = any(pool.run(subtract, spans(len(values))))
        found = Noise(*np.zeros((2, len(starts) - 1)))

        def learn(task: tuple[slice, str]) -> None:
            run, field = task
            own = starts[run.start : run.stop + 1]
            span, own = slice(own[0], own[-1]), own - own[0]
            scratch = np.empty(np.diff(own).max() + 1)
            if field == "floor":
                floor.floors(residuals[span], own, scratch, found.floor[run])
                return
            readings, windows = values[span], moving.part(span)
            if self.logged:
                medians = np.exp(windows.median)
                readings, windows = np.exp(readings), Moving(medians, windows.mad * medians)
            steps.steps(read_only(readings), windows, own, rounding, scratch, found.step[run])

        fields = Noise._fields if has_flat_windows else ["floor"]
        pool.run(learn, ((run, field) for run in batches(starts, BLOCK_ROWS) for field in fields))
        return found

    def unjudged(self) -> Indices:
        """Give the rows that have no window, in order."""

        def find(span: slice) -> Ints:
            return np.flatnonzero(np.isnan(self.moving.median[span])) + int(span.start)

        places = pool.run(find, spans(self.order.size) or [slice(0, 0)])
        return np.sort(self.order.rows_at(np.concatenate(places)))

    def at(self, rows: NDArray[np.integer]) -> Moving:
        """Give the statistics of the windows of some rows."""
        places = self.order.places_of(rows)
        return Moving(self.moving.median[places], self.moving.mad[places])


def _logarithms(values: Floats) -> Floats:
    out = np.empty_like(values)

    def take(span: slice) -> None:
        # What has no logarithm becomes NaN or infinite, and windows leave those out.
        with np.errstate(divide="ignore", invalid="ignore"):
            np.log(values[span], out=out[span])

    pool.run(take, spans(len(values)))
    return out
