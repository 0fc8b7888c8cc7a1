"""Whether a batch has drifted past a limit, by more than chance explains.

A small group passes any limit now and then, and among thousands some always do. So a group must
also show in its counts that it has changed: if its values come from where the fitted ones did, the
number below a fitted quantile is beta-binomial, or less with ties, whatever their distribution.
docs/models.md has the method, and benchmarks/false_alarms.py measures it.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from statistics import NormalDist

import polars as pl

from polars_outliers.engine.gauge import TALLIES, Gauge
from polars_outliers.engine.verdicts import POSITION
from polars_outliers.rules.baseline import MARKS, Baseline

# The most good batches that may stop: half for a single group, and half for a column as a whole.
FALSE_ALARMS = 1e-3
# The counts that are tested: on either side of each mark, and inside and outside the outer two.
_TESTS = len(TALLIES) + 2
# This share of a group may cross a mark unnoticed. In rounded data, less can double the spread.
_LEEWAY = 0.05
# The standard error of the logarithm of the IQR of n normal values, times the root of n.
_SPREAD_ERROR = 1.17

_SHIFT, _RATIO = pl.col("shift"), pl.col("ratio")
# How far a group has drifted: the lowest limit that it stays within.
SIZE = pl.max_horizontal(_SHIFT.abs(), _RATIO, 1 / _RATIO)


def drifted(
    compared: pl.DataFrame, gauge: Gauge, limit: float, tally: Callable[[], pl.DataFrame]
) -> pl.DataFrame:
    """Keep the rows of `drift.compare` that have drifted, the furthest first.

    `tally` gives `Gauge.tally` of the whole batch, and is only called if some group passes `limit`.
    """
    groups = compared.filter(pl.col("n") > 0, pl.col("fitted") > 0)
    if groups.is_empty():
        return groups
    task, allowed = gauge.parameters.task, FALSE_ALARMS / 2 / groups.height
    groups = groups.with_columns(_suspected(limit, allowed))
    if not (groups["alone"] | groups["with_most"]).any():
        return groups.clear()
    counts = tally().cast({key: groups[key].dtype for key in task.keys})
    groups = groups.join(counts, [*task.keys, POSITION], nulls_equal=True, maintain_order="left")
    for_group = math.log(_TESTS / allowed)
    for_column = math.log(_TESTS * len(gauge.baselines) / (FALSE_ALARMS / 2))
    found = []
    for (position,), own in groups.group_by(POSITION, maintain_order=True):
        baseline, pools = gauge.baselines[task.columns[position]], own["with_most"].any()
        own = own if pools else own.filter("alone")
        rows = own.select("n", "fitted", *TALLIES).iter_rows(named=True)
        surprises = [list(_surprises(row, baseline)) for row in rows]
        alone = own["alone"] & (pl.Series(map(max, surprises), dtype=pl.Float64) > for_group)
        together = pools and _together(surprises) > for_column
        found.append(own.filter(alone | (own["with_most"] & together)))
    return pl.concat(found).sort(SIZE, "n", descending=True, maintain_order=True)


def _suspected(limit: float, allowed: float) -> list[pl.Expr]:
    """Mark the groups that pass the limit: `alone`, or `with_most` of their column's groups.

    Alone, a ratio must also lie further from 1 than normal values would put it by chance. Or else
    a small group that has moved a little would be stopped for its spread.
    """
    up, down = _SHIFT.gt(limit), _SHIFT.lt(-limit)
    wider, narrower = _RATIO.gt(limit), _RATIO.lt(1 / limit)
    error = _SPREAD_ERROR * (1 / pl.col("n") + 1 / pl.col("fitted")).sqrt()
    is_clear = _RATIO.log().abs() > -NormalDist().inv_cdf(allowed) * error
    most = (way & (way.mean().over(POSITION) > 0.5) for way in (up, down, wider, narrower))
    return [
        (up | down | ((wider | narrower) & is_clear)).fill_null(False).alias("alone"),
        pl.any_horizontal(most).fill_null(False).alias("with_most"),
    ]


def _surprises(group: Mapping[str, int], baseline: Baseline) -> Iterator[float]:
    """Give the `surprise` of each of a group's counts."""
    values, fitted = group["n"], group["fitted"]

    def gaps(share: float) -> int:
        """Count the gaps between the sorted fitted values that reach below a quantile."""
        return math.ceil(share * (fitted - 1)) + 1

    tests = {}
    for mark in MARKS if baseline.has_centre else ("low", "high"):
        share = baseline.quantiles[mark].share
        tests[f"below {mark}"], tests[f"above {mark}"] = gaps(share), gaps(1 - share)
    counts = [(group[name], width) for name, width in tests.items()]
    counts += [
        (group["below low"] + group["above high"], tests["below low"] + tests["above high"]),
        (
            group["above low"] + group["below high"] - values,
            tests["above low"] + tests["below high"] - (fitted + 1),
        ),
    ]
    for count, width in counts:
        yield surprise(count - int(_LEEWAY * values), values, max(width, 1), fitted + 1 - width)


@lru_cache(maxsize=4096)
def surprise(count: int, values: int, inside: int, outside: int) -> float:
    """Give at most -log of the chance that `count` or more of `values` fall in a region.

    The region spans `inside` of the gaps between fitted values, and leaves `outside`.
    """
    if outside < 1 or count * (inside + outside) <= values * inside:
        return 0.0
    rest = values - count
    exactly = _log_beta(count + inside, rest + outside) - _log_beta(inside, outside)
    exactly -= _log_beta(count + 1, rest + 1) + math.log(values + 1)
    # Each further term falls by more than the one before, so a geometric series bounds the tail.
    fall = rest and rest * (count + inside) / ((count + 1) * (rest - 1 + outside))
    return max(math.log1p(-fall) - exactly, 0.0) if fall < 1 else 0.0


def _together(surprises: list[list[float]]) -> float:
    """Combine the groups' surprises by Fisher's method, with Chernoff's bound for its tail."""
    mean = max(map(sum, zip(*surprises, strict=True))) / len(surprises)
    return len(surprises) * (mean - 1 - math.log(mean)) if mean > 1 else 0.0


def _log_beta(a: int, b: int) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
