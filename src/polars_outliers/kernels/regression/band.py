"""Rounds of trimming that touch only the rows near the cut.

One pass sums the rows that stay kept for any line near the current one, and gathers the few that
could change sides. Later rounds rank just those, for as long as the line stays within the bounds
that the pass allowed for. The bounds are checked, so the result is exact.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from polars_outliers.base.tolerance import EPSILON, LARGEST
from polars_outliers.kernels.jit import Floats, Ints
from polars_outliers.kernels.lanes import LANES
from polars_outliers.kernels.regression.block_kernels import Gate, Zone
from polars_outliers.kernels.regression.passes import Passes, residuals
from polars_outliers.kernels.regression.rows import Rows, Tile, fill_distances
from polars_outliers.kernels.regression.sums import Adder, Sums, add_rows
from polars_outliers.kernels.regression.terms import Line, gap, level, with_errors
from polars_outliers.kernels.sources import pool
from polars_outliers.kernels.sources.blocks import spans

# The largest share of rows in a band. Wider ones last more rounds, and make each of them dearer.
_SHARE = 0.08
# Standard errors of the sample's cut on each side. A miss, once in 2,000 bands, costs three passes.
_WIDTH = 3.5
# Sums by subtraction, or around a distant line, may lose this factor of their precision.
_LOSS = 200.0
# In cuts over the root of the rows: a little over the usual drift on normal data.
_WANDER = 0.8
_SAMPLE_ROWS = 4096
# The values of a band that one thread sums at a time.
_PART_VALUES = 1 << 19


@dataclass(frozen=True)
class Summed:
    """Cross-products, and the line and basis around which they were taken."""

    sums: Sums
    origin: Line
    basis: Floats

    def squares(self, line: Line) -> float:
        """Give the sum of squared residuals from a line near the origin."""
        (shift, turn), size = gap(self.origin, line), len(line)
        weights = np.append(-turn, 1.0)
        total = float(self.sums.totals @ weights)
        for j in range(size - 2, 0, -1):
            weights[:j] -= weights[j] * self.basis[j, :j]
        lower = np.tril(self.sums.products[:size, :size])
        quadratic = 2 * weights @ lower @ weights - weights**2 @ lower.diagonal()
        return max(float(quadratic - 2 * shift * total + self.sums.rows[0] * shift**2), 0.0)


@dataclass(frozen=True)
class Band:
    """The sums of a zone's safe rows, and its own rows with their numbers."""

    zone: Zone
    safe: Summed
    rows: Rows
    numbers: Ints

    @classmethod
    def gather(
        cls, passes: Passes, zone: Zone, total: Summed | None, basis: Floats
    ) -> "Band | None":
        """Make a pass. With the `total` of all rows it sums just the few that aren't safe.

        Gives None if that subtraction would lose digits, as it does to a trimmed 1e15.
        """
        origin, basis = (total.origin, total.basis) if total else (zone.line, basis.copy())
        sums, near = passes.sift(zone._replace(sums_safe=not total), origin, basis)
        if total:
            sums, p = total.sums.less(sums), len(origin) - 1
            kept, whole = (
                np.append(each.products.diagonal()[: p + 1], each.squares)
                for each in (sums, total.sums)
            )
            around_origin = kept[p] <= _LOSS * sums.rows[0] * zone.low * zone.low
            if not ((whole <= _LOSS * kept).all() and around_origin):
                return None
        return cls(zone, Summed(sums, origin, basis), Rows.of_columns(near.data), near.numbers)

    def nearest(self, line: Line, h: int) -> tuple[Gate, Summed] | None:
        """Find the gate and the sums of the h rows nearest a line, if the band is sure to tell."""
        zone, safe, size = self.zone, self.safe, len(self.numbers)
        shift, turn = gap(zone.line, line)
        wanted = h - int(safe.sums.rows[0])
        needed = np.abs(turn) + _rounding(zone.line)
        used = np.linalg.norm(needed[needed > 0] / zone.line["error"][:-1][needed > 0])
        if not (0 < wanted <= size and used <= 1):
            return None
        distances, parts = np.empty(size), spans(size, _PART_VALUES // len(line))
        pool.run(
            lambda part: fill_distances(
                self.rows, part.start, line, Tile.new(len(line)), distances[part]
            ),
            parts,
        )
        cut = float(np.partition(distances, wanted - 1)[wanted - 1])
        error = abs(shift) + 1e-12 * cut + 4 * EPSILON * abs(level(line))
        if not (zone.low <= cut - error and cut + error <= zone.high):
            return None
        keep = np.zeros(size + LANES, np.bool_)
        np.less(distances, cut, out=keep[:size])
        tied = np.flatnonzero(distances == cut)[: wanted - np.count_nonzero(keep)]
        keep[tied] = True

        def add(part: slice) -> Sums:
            adder, start = Adder.new(safe.basis), part.start
            add_rows(self.rows, start, part.stop - start, keep[start:], safe.origin, adder)
            return adder.sums

        gate = Gate(with_errors(line, 0.0), cut, int(self.numbers[tied[-1]]))
        return gate, replace(safe, sums=Sums.merge([safe.sums, *pool.run(add, parts)]))


def plan_zone(passes: Passes, sample: Floats, line: Line, share: float) -> Zone | None:
    """Choose a band's zone from a sample, or None if too many rows lie near the cut.

    A trial round on the sample shows how far the level will move. The zone covers that if it can.
    """
    size = sample.shape[1]
    if size == 0:
        return None
    fitting = passes.room / ((len(sample) + 1) * passes.size)
    error = _WIDTH * (math.sqrt(share * (1 - share) / size) + 1 / size)
    errors = residuals(Rows.of_columns(sample), line)
    some = slice(None, None, -(-size // _SAMPLE_ROWS))
    offsets = np.abs(sample[:-1, some] - line["centre"][:-1, None])
    typical = offsets.mean(axis=1)
    typical[typical == 0] = np.inf
    distances = np.abs(errors)
    first, last = max(int((share - error) * size), 0), min(int((share + error) * size), size - 1)
    rest = np.partition(distances, first)[first:]
    low, high = float(rest[0]), float(np.partition(rest, last - first)[last - first])
    high = high if share + error < 1 else max(high, LARGEST / 4)
    inner = errors[distances <= high]
    # The first step is the mean of the kept residuals, and those that follow shrink from there.
    pull = 1.5 * float(inner.mean()) if passes.request.recipe.intercept and len(inner) else 0.0
    # How far a coefficient wanders from round to round, at one typical offset from its centre.
    wander = _WANDER * min(high, 2 * low) / math.sqrt(passes.size)
    for lean, leeway in ((pull / 2, wander), (pull / 2, 0.7 * wander), (0.0, 0.0)):
        # A band that would not outlast this round may as well be narrow.
        if leeway and abs(pull) > high / 4:
            continue
        slack = 1.2 * abs(lean) + 4 * leeway + 1e-9 * low + 8 * EPSILON * abs(float(level(line)))
        root = math.sqrt(len(typical))
        widths = (root + 2) * leeway / typical + 2 * root * _rounding(line)
        zone = Zone(with_errors(line, widths), low - slack, high + slack, sums_safe=True)
        zone.line["centre"][-1] += lean
        moved, reach = np.abs(errors[some] - lean), np.linalg.norm(widths * offsets.T, axis=1)
        near = np.mean((moved + reach >= zone.low) & (moved - reach <= zone.high))
        if near <= (min(_SHARE, 0.75 * fitting) if leeway else fitting):
            return zone
    return None


def _rounding(line: Line) -> Floats:
    """Give the errors of the slopes that cover the rounding of a fitted value."""
    return np.asarray((len(line) + 3) * EPSILON * np.abs(line["coef"][:-1]))
