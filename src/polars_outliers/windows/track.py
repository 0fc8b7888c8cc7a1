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
# Fences lie at least this many steps of rounded readings from the median: past one, short of two.
_STEPS = 1.5
# They lie a step further out if the margin is above this many steps. With that much noise, rounding
# alone puts 0.4% of normal values two steps off, and up to 2% before the margin covers them.
_NOISY = 1.25
# On a log scale those steps take at most this share off the median, so the fence stays above zero.
_DEEPEST = 0.75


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
        suspects.count_finite(self.values, self.order.starts, counts)
        return counts

    def noise(self, rounding: float) -> Noise:
        """Learn each group's noise. A residual within `rounding` times its median is none."""
        values, moving, starts = self.values, self.moving, self.order.starts
        residuals = np.empty(len(values))

        def subtract(span: slice) -> int:
            own = Moving(moving.median[span], moving.mad[span])
            return floor.residuals(values[span], own, rounding, residuals[span])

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
            readings, windows = values[span], Moving(moving.median[span], moving.mad[span])
            if self.logged:
                medians = np.exp(windows.median)
                readings, windows = np.exp(readings), Moving(medians, windows.mad * medians)
            steps.steps(read_only(readings), windows, own, rounding, scratch, found.step[run])

        fields = Noise._fields if has_flat_windows else ["floor"]
        pool.run(learn, ((run, field) for run in batches(starts, BLOCK_ROWS) for field in fields))
        return found

    def suspects(self, mads: float, margins: Floats, steps: Floats) -> Indices:
        """Give the rows that may lie beyond `mads` MADs, their group's margin and its step."""
        # A step is no constant distance among logarithms, so there it clears no suspect.
        margins = _SAFE * (margins if self.logged else np.maximum(margins, _STEPS * steps))
        starts = self.order.starts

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

        def find(span: slice) -> Ints:
            return np.flatnonzero(np.isnan(self.moving.median[span])) + int(span.start)

        places = pool.run(find, spans(self.order.size) or [slice(0, 0)])
        return np.sort(self.order.rows_at(np.concatenate(places)))

    def at(self, rows: NDArray[np.integer]) -> Moving:
        """Give the statistics of the windows of some rows."""
        places = self.order.places_of(rows)
        return Moving(self.moving.median[places], self.moving.mad[places])

    def terms(
        self, codes: Indices, margins: Floats, steps: Floats, rows: Indices
    ) -> dict[str, Floats]:
        """Give those statistics, and how far down and up their groups' steps reach from them."""
        moving, groups = self.at(rows), codes[rows] if len(codes) else np.zeros_like(rows)
        # Among logarithms, a step is taken as a share of the median.
        step = steps[groups] / np.exp(moving.median) if self.logged else steps[groups]
        down = up = step * (_STEPS + (margins[groups] > _NOISY * step))
        if self.logged:
            down, up = -np.log1p(-np.minimum(down, _DEEPEST)), np.log1p(up)
        return {**moving._asdict(), "steps_down": down, "steps_up": up}


def _logarithms(values: Floats) -> Floats:
    out = np.empty_like(values)

    def take(span: slice) -> None:
        # What has no logarithm becomes NaN or infinite, and windows leave those out.
        with np.errstate(divide="ignore", invalid="ignore"):
            np.log(values[span], out=out[span])

    pool.run(take, spans(len(values)))
    return out
