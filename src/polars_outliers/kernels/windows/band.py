"""How far the fences reach from a moving median, and the few values that may lie beyond."""

from dataclasses import dataclass

import numpy as np

from polars_outliers.base.tolerance import ONE_STEP
from polars_outliers.kernels.jit import Floats, Indices, Ints, Mask, kernel
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import spans
from polars_outliers.kernels.windows.slide import Moving
from polars_outliers.kernels.windows.track import Noise, Track

# Suspects are sought this much inside the fences, which covers any difference in rounding.
_SAFE = 1 - 1e-9
# Fences lie one more step from the median if `k` floors exceed this many steps. Then rounding
# alone puts 0.4% of normal values two steps off, and up to 2% before the floor covers them.
_NOISY = 1.25
# On a log scale those steps take at most this share off the median, so the fence stays above zero.
_DEEPEST = 0.75


@dataclass(frozen=True)
class Band:
    """Fences `k` spreads from a track's medians. A spread is `scale` MADs, or the group's floor.

    They lie at least `leeway` steps beyond `k` floors.
    """

    track: Track
    codes: Indices
    noise: Noise
    k: float
    scale: float
    leeway: float

    def terms(self, rows: Indices) -> dict[str, Floats]:
        """Give some rows' `median` and `spread`, and how far `down` and `up` their fences lie."""
        moving = self.track.at(rows)
        groups = self.codes[rows] if len(self.codes) else np.zeros_like(rows)
        floor, step = self.noise.floor[groups], self.noise.step[groups]
        with np.errstate(over="ignore"):
            spread = np.maximum(self.scale * moving.mad, floor)
            # Among logarithms, a step is taken as a share of the median.
            step = step / np.exp(moving.median) if self.track.logged else step
            down = up = step * (ONE_STEP + (self.k * floor > _NOISY * step))
            if self.track.logged:
                down, up = -np.log1p(-np.minimum(down, _DEEPEST)), np.log1p(up)
            least = np.maximum(self.k * spread, self.k * floor + self.leeway * step)
            down, up = np.maximum(least, down), np.maximum(least, up)
        return {"median": moving.median, "spread": spread, "down": down, "up": up}

    def suspects(self) -> Indices:
        """Give the rows that may lie beyond their fences, in order."""
        track, order = self.track, self.track.order
        # A step is no constant distance among logarithms, so there it clears no suspect.
        steps = 0.0 if track.logged else ONE_STEP * self.noise.step
        margins = _SAFE * np.maximum(self.k * self.noise.floor, steps)
        mads = _SAFE * self.k * self.scale

        def find(span: slice) -> Indices:
            groups = order.groups_in(span)
            starts = order.starts[groups.start : groups.stop + 1]
            starts = starts.clip(span.start, span.stop) - span.start
            marks = np.empty(span.stop - span.start, np.bool_)
            _mark(track.values[span], track.moving.part(span), starts, mads, margins[groups], marks)
            return order.rows_at(np.flatnonzero(marks) + span.start)

        placed = int(order.starts[-1])
        timeless = order.rows_at(np.flatnonzero(np.isinf(track.values[placed:])) + placed)
        return np.sort(np.concatenate([*pool.run(find, spans(placed)), timeless]))


@kernel
def _mark(
    values: Floats, moving: Moving, starts: Ints, mads: float, margins: Floats, out: Mask
) -> None:
    """Mark values that lie beyond both `mads` MADs and their group's margin, or are infinite.

    A group whose margin is NaN has no other suspects.
    """
    for g in range(len(margins)):
        begin, end, margin = starts[g], starts[g + 1], margins[g]
        group, medians, spreads = values[begin:end], moving.median[begin:end], moving.mad[begin:end]
        marks = out[begin:end]
        for i in range(len(group)):
            distance = abs(group[i] - medians[i])
            far = (distance > margin) & (distance >= mads * spreads[i])
            marks[i] = far | (abs(group[i]) == np.inf)
