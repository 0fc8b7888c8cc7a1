"""Fences for gross errors, from each tail's own quantiles.

The constants were chosen on real tables with planted errors, as `benchmarks.detection` plants
them. Its scores change little when any one of them moves by a quarter.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import get_args

import polars as pl

from polars_outliers.base import arguments, status
from polars_outliers.base.statistics import Quantile, Statistic
from polars_outliers.base.tolerance import FENCE_EPSILONS, epsilon
from polars_outliers.rules.base import BoundRule
from polars_outliers.rules.fences import OUTWARD, SIDES, WORKING, Fields, Lookup, Side
from polars_outliers.rules.level import Band, LevelRule, Tail

# The rungs by which a tail is measured: the share of the values that lie beyond each.
_SHARES = (1 / 4, 1 / 10, 1 / 32, 1 / 200)
_RUNGS: dict[Side, tuple[str, ...]] = {
    "lower": ("q1", "low10", "low32", "low200"),
    "upper": ("q3", "high10", "high32", "high200"),
}
# Fences widen quickly below this many rows. With it, 0.6% of clean groups of five are flagged.
_FEW_ROWS = 13
# A rung lies beyond a gap if it is this many times as far out as the last rung's fence. By ratios,
# if it is `_SEVERAL` times the last rung's ratio to the power of 1.5.
_GAP_FENCES = 2.0
# Where one amount is common, another may be this many times larger or smaller.
_SEVERAL = 4.0
# A wider ratio than this adds no margin, or a shop's prices would have no fence to speak of.
_WIDEST_RATIO = 16.0
# Zero is apart from a tail if the median lies this many times farther from it than from the tenth.
_ZERO_APART = 1.5
# Among fewer counts than this, ties are chance, and don't show how far the tail reaches.
_TIES_ROWS = 10
# Among so many amounts, a lone zero or negative value is an error however near the tail comes.
_MANY_ROWS = 150
# Counts and prices often fall right on a threshold, where rounding would decide by their unit.
_CLEARLY = 1 + 1e-5

_Step = dict[str, pl.Expr]


@dataclass(frozen=True)
class Auto(LevelRule):
    """Fences for gross errors, with no rule or scale to choose.

    Each tail is followed outward by its own quantiles, up to the first gap, and its fence lies a
    margin beyond. Amounts are judged by ratios, so a wrong sign, a rare zero or a slipped decimal
    point is caught. A price that is mostly the same may be four times larger or smaller. Small
    groups get wider fences, and a change of unit changes no verdict.

    Parameters
    ----------
    k
        How wide the margins are. Beyond a tail that ends at its last tenth, the margin is `k` times
        the distance from the median. It is narrower where the tail was followed further.
    tail, min_rows
        As for `IQR`.

    Examples
    --------
    >>> frame = pl.DataFrame({"price": [0.95] * 30 + [0.85, 1.25, 2.10, 950.0, -0.95]})
    >>> po.outliers(frame, rule=po.Auto())["value"].to_list()
    [950.0, -0.95]
    """

    k: float = 2.5
    tail: Tail = "both"
    min_rows: int = 5

    def __post_init__(self) -> None:
        self._set(k=arguments.positive("k", self.k))
        self._set(min_rows=arguments.whole("min_rows", self.min_rows, 1))
        arguments.one_of("tail", self.tail, get_args(Tail))

    @property
    def statistics(self) -> Mapping[str, Statistic]:
        wanted = {"q1": Quantile(0.25), "median": Quantile(0.5), "q3": Quantile(0.75)}
        # Rounded inward, so that a rung is never a group's most extreme value.
        for share, low, high in list(zip(_SHARES, *_RUNGS.values(), strict=True))[1:]:
            wanted |= {low: Quantile(share, "higher"), high: Quantile(1 - share, "lower")}
        return wanted

    @property
    def ends(self) -> tuple[str, str]:
        return "q1", "q3"

    def derive(self, get: Lookup, bound: BoundRule) -> list[_Step]:
        own = _working(get)
        steps = [_mirrored(get), *_scales(own, bound.dtype), *_edges(own, self.k), _fences(own)]
        named = [{WORKING + name: each for name, each in step.items()} for step in steps]
        band, *rest = super().derive(get, bound)
        return [*named, band | {"ratios": own("upper ratios")}, *rest, _one_signed(get)]

    def band(self, get: Lookup, dtype: pl.DataType) -> Band:
        own, median, iqr = _working(get), get("median").abs(), get("q3") - get("q1")
        flat, is_amount = iqr <= FENCE_EPSILONS * epsilon(dtype) * median, own("upper ratios")
        lower, upper = (
            pl.when(own("mirrored")).then(0 - own(other)).otherwise(own(side))
            for side, other in (SIDES, SIDES[::-1])
        )
        # A fence by ratios is a product, whose error is small beside itself, however near zero.
        terms = median * ~own("lower ratios")
        spread = pl.when(flat, is_amount).then(median).otherwise(iqr)
        sizes = 4 * (lower.abs() + terms), 4 * (upper.abs() + terms)
        return Band(lower, upper, spread, *sizes, flat & ~is_amount)

    def numbers(self, get: Lookup, bound: BoundRule, place: Callable[[pl.Expr], pl.Expr]) -> Fields:
        return {"median": place(get("median")), "ratios": get("ratios")}


def _working(get: Lookup) -> Lookup:
    return lambda name: get(WORKING + name)


def _mirrored(get: Lookup) -> _Step:
    """Turn a group of negative values around, so that all amounts are positive."""
    is_negative, few = get("q1") + get("q3") < 0, _FEW_ROWS / get("n")
    terms = {"n": get("n"), "mirrored": is_negative, "doubt": few + few * few}
    for low, high in [*zip(*_RUNGS.values(), strict=True), ("median", "median")]:
        for name, other in ((low, high), (high, low)):
            terms[name] = pl.when(is_negative).then(-get(other)).otherwise(get(name))
    return terms


def _scales(own: Lookup, dtype: pl.DataType) -> list[_Step]:
    """Decide for each side whether it is judged by ratios to the `usual` value."""
    median, q1, q3, n, usual = map(own, ("median", "q1", "q3", "n", "usual"))
    _, tenth, further, last = map(own, _RUNGS["lower"])
    tolerance = FENCE_EPSILONS * epsilon(dtype) * median
    first = {
        "usual": pl.when(median == 0).then(q3).otherwise(median),
        "tied": pl.min_horizontal(median - q1, q3 - median) <= tolerance,
    }
    # A point in time has no ratio to another.
    is_amount = (usual > 0) & (tenth >= 0) & (dtype not in (pl.Date, pl.Datetime, pl.Time))
    # A tail that runs through zero has values just below it, and wrong signs lie further out.
    near = usual / (-2 * _CLEARLY)
    crosses = further.is_between(near, 0, "none") | last.is_between(near, 0, "none")
    depth = median - tenth
    is_apart = median > _CLEARLY * depth * (_ZERO_APART + 2 * own("doubt"))
    is_apart &= (depth > tolerance) | (n >= _TIES_ROWS)
    is_rare = (n >= _MANY_ROWS) & (further >= 0)
    lower = is_amount & ~crosses & (is_apart | is_rare)
    return [first, {"upper ratios": is_amount, "lower ratios": lower}]


def _edges(own: Lookup, k: float) -> list[_Step]:
    """Move each side's `edge` outward from rung to rung, each with its own `margin`.

    An edge is a distance from the median, or a ratio of 1 or more to the usual value.
    """
    measure, start, *walk = steps = [dict[str, pl.Expr]() for _ in range(len(_SHARES) + 1)]
    first, *margins = (k * (math.sqrt(10 * share) + own("doubt")) for share in _SHARES)
    for side, (quartile, *rungs) in _RUNGS.items():
        by_ratio = pl.when(own(f"{side} ratios"))
        edge, margin = own(f"{side} edge"), own(f"{side} margin")
        for name in ("q1", "q3", *rungs):
            # What isn't positive has an infinite ratio, so it lies beyond any gap.
            is_low = name in _RUNGS["lower"]
            ratio = own("usual") / own(name).clip(0.0) if is_low else own(name) / own("usual")
            distance = own(name) - own("median")
            measure[f"{side} {name}"] = by_ratio.then(ratio).otherwise(distance).abs()
        # One quartile may be tied with the median, so no side starts nearer than their mean.
        low, high = own(f"{side} q1"), own(f"{side} q3")
        mean = by_ratio.then((low * high).sqrt()).otherwise((low + high) / 2)
        both = pl.max_horizontal(mean, own(f"{side} {quartile}"))
        start[f"{side} edge"] = pl.when(low < math.inf).then(both).otherwise(high)
        start[f"{side} margin"] = first
        ratio_gap = by_ratio.then(_SEVERAL * edge * edge.sqrt())
        gap = _CLEARLY * ratio_gap.otherwise(_GAP_FENCES * edge * (1 + margin))
        for step, name, its_margin in zip(walk, rungs, margins, strict=True):
            distance = own(f"{side} {name}")
            reached = pl.when(distance <= gap)
            step[f"{side} edge"] = reached.then(pl.max_horizontal(distance, edge)).otherwise(edge)
            step[f"{side} margin"] = reached.then(its_margin).otherwise(margin)
    return steps


def _fences(own: Lookup) -> _Step:
    """Put each fence its margin beyond its edge."""
    ratio, plain = {}, {}
    for side in SIDES:
        edge, margin, out = own(f"{side} edge"), own(f"{side} margin"), OUTWARD[side]
        reach = edge * edge.clip(upper_bound=_WIDEST_RATIO).pow(margin)
        reach = pl.max_horizontal(reach, own("tied") * _SEVERAL)
        ratio[side] = own("usual") * reach if side == "upper" else own("usual") / reach
        plain[side] = own("median") + out * edge * (1 + margin)
    has_zeros = reduce(or_, (own(name) == 0 for name in _RUNGS["lower"]))
    is_amount = pl.when(own("upper ratios"))
    # An amount whose tail can't be told apart from zero may at least reach it.
    lower = is_amount.then(plain["lower"].clip(upper_bound=0.0)).otherwise(plain["lower"])
    return {
        "lower": pl.when(own("lower ratios")).then(ratio["lower"] * ~has_zeros).otherwise(lower),
        "upper": is_amount.then(ratio["upper"]).otherwise(plain["upper"]),
    }


def _one_signed(get: Lookup) -> _Step:
    """Where most values are zero and the others have one sign, as rain has, stop at zero."""
    step = {}
    for side, other in (SIDES, SIDES[::-1]):
        is_bare = (get(_RUNGS[side][-1]) == 0) & (get(_RUNGS[other][-1]) != 0)
        stops = pl.when(get("status") == status.COARSE, is_bare)
        for name in (side, f"{side}_size"):
            step[name] = stops.then(0 * get(name).abs()).otherwise(get(name))
    return step
