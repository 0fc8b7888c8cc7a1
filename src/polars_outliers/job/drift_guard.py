"""The guard `--max-drift`: which groups have drifted further than chance explains.

A small group passes any limit now and then, and among thousands some always do. So a group must
also show in its counts that it has changed: if its values come from where the fitted ones did, the
number below a fitted quantile is beta-binomial, or less with ties, in any distribution.
docs/models.md has the method, and benchmarks/false_alarms.py measures it.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, lru_cache, partial, reduce
from statistics import NormalDist
from typing import Any, NamedTuple

import polars as pl

from polars_outliers.base.batches import Batches
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.wording import first_few, group_name
from polars_outliers.engine.drift import MIN_VALUES, QUANTILES, Drift, Reference
from polars_outliers.engine.judging import judge_batches
from polars_outliers.engine.verdicts import POSITION

# The most good batches that may stop: half for a single group, and half for a column as a whole.
_FALSE_ALARMS = 1e-3
# The counts that are tested: on either side of each quantile, and in and outside the outer two.
_TESTS = 2 * len(QUANTILES) + 2
# This share of a group may cross a quantile unnoticed. In rounded data, less can double the spread.
_LEEWAY = 0.05
# The standard error of the logarithm of the IQR of n normal values, times the root of n.
_SPREAD_ERROR = 1.17

_SHIFT, _RATIO = pl.col("shift"), pl.col("ratio")
# How far a group has drifted: the lowest limit that it stays within.
SIZE = pl.max_horizontal(_SHIFT.abs(), _RATIO, 1 / _RATIO)

_Group = Mapping[str, Any]


class _Sign(NamedTuple):
    """A sign of drift: the `ways` in which a group passes the limit, and how `surprises` are found.

    A group that passes `clearly` may be stopped by itself. Others need most of their column.
    """

    name: str
    ways: list[pl.Expr]
    clearly: pl.Expr
    surprises: Callable[[_Group, Reference], Iterable[float]]


def drift_breaches(drift: Drift, table: Batches, limit: float) -> Iterator[str]:
    """Name the groups of each column that have drifted past the limit."""
    task = drift.task
    if not drift.meter.references:
        raise OutlierError("--max-drift needs a learned rule, and the model has only fixed limits")

    def describe(group: dict[str, Any]) -> str:
        keys = [group[key] for key in task.keys]
        shift, ratio, how = group["shift"], group["ratio"], []
        if group["sign"] == "unusable":
            how.append(f"{group['new unusable']:,} of {group['values']:,} values can't be measured")
        else:
            if abs(shift) > limit:
                how.append(f"{abs(shift):.3g} spreads {'up' if shift > 0 else 'down'}")
            if ratio is not None and not 1 / limit <= ratio <= limit:
                how.append(f"{ratio:.3g} times the spread")
        return f"{group_name(keys) if keys else 'the table'} ({', '.join(how)})"

    for (position,), groups in _beyond(drift, limit, table).group_by(POSITION, maintain_order=True):
        names = first_few(map(describe, groups.iter_rows(named=True)), groups.height)
        yield f"{task.columns[position]!r} has drifted in {names}, and --max-drift is {limit:g}"


def _beyond(drift: Drift, limit: float, table: Batches) -> pl.DataFrame:
    """Give the `unexplained` groups. The table is read again only if one passes the limit."""

    def add(*parts: pl.DataFrame) -> pl.DataFrame:
        summed = pl.concat(parts).group_by(*drift.task.keys, POSITION).sum()
        return summed.select(parts[0].columns)

    count, parameters = partial(drift.meter.count, factor=limit), drift.meter.parameters
    return unexplained(drift, limit, lambda: reduce(add, judge_batches(table, parameters, count)))


def unexplained(drift: Drift, limit: float, count: Callable[[], pl.DataFrame]) -> pl.DataFrame:
    """Keep the groups that have drifted past a limit, the furthest first, with their `sign`.

    `count` gives `DriftMeter.count` of the whole batch.
    """
    meter, groups = drift.meter, drift.groups.filter(pl.col("values") > 0, pl.col("fitted") > 0)
    task, allowed = drift.task, _FALSE_ALARMS / 2 / max(groups.height, 1)
    for_group = math.log(_TESTS / allowed)
    for_column = math.log(_TESTS * len(meter.references) / (_FALSE_ALARMS / 2))
    counts = cache(lambda: count().cast({key: groups[key].dtype for key in task.keys}))
    found = []
    for sign in _signs(limit, allowed):
        most = (way & (way.mean().over(POSITION) > 0.5) for way in sign.ways)
        marked = groups.with_columns(
            alone=sign.clearly.fill_null(False), with_most=pl.any_horizontal(most).fill_null(False)
        )
        if not (marked["alone"] | marked["with_most"]).any():
            continue
        on = [*task.keys, POSITION]
        marked = marked.join(counts(), on, nulls_equal=True, maintain_order="left")
        marked = marked.filter(pl.any_horizontal(way.is_not_null() for way in sign.ways))
        for (position,), own in marked.group_by(POSITION, maintain_order=True):
            reference, pools = meter.references[task.columns[position]], own["with_most"].any()
            own = own if pools else own.filter("alone")
            rows = own.drop(task.keys).iter_rows(named=True)
            surprises = [list(sign.surprises(row, reference)) for row in rows]
            alone = own["alone"] & (pl.Series(map(max, surprises), dtype=pl.Float64) > for_group)
            together = pools and _together(surprises) > for_column
            own = own.filter(alone | (own["with_most"] & together))
            found.append(own.with_columns(sign=pl.lit(sign.name)))
    if not found:
        return groups.clear()
    once = pl.concat(found).unique([*task.keys, POSITION], keep="first", maintain_order=True)
    return once.sort(SIZE, "values", descending=True, maintain_order=True)


def _signs(limit: float, allowed: float) -> list[_Sign]:
    """Give the signs: fewer usable values, a bulk that has changed, or departures that have.

    Alone, the bulk's ratio must also lie further from 1 than normal values would put it by chance.
    Or else a small group that has moved a little would be stopped for its spread.
    """
    values, bulk, departures = pl.col("values"), pl.col("bulk_ratio"), pl.col("departure_ratio")
    was_usable = pl.col("usable") / (pl.col("usable") + pl.col("unusable"))
    fewer = 1 - pl.col("new unusable") / values < was_usable / limit
    up, down, wider, narrower = limit < _SHIFT, _SHIFT.lt(-limit), bulk > limit, bulk < 1 / limit
    error = _SPREAD_ERROR * (1 / pl.col("n") + 1 / pl.col("fitted")).sqrt()
    is_clear = bulk.log().abs() > -NormalDist().inv_cdf(allowed) * error
    further, nearer = departures > limit, departures < 1 / limit
    changed = up | down | ((wider | narrower) & is_clear)
    return [
        _Sign("unusable", [fewer], fewer & (values >= MIN_VALUES), _of_unusable),
        _Sign("bulk", [up, down, wider, narrower], changed, _of_bulk),
        _Sign("departures", [further, nearer], further | nearer, _of_departures),
    ]


def _of_unusable(group: _Group, _: Reference) -> Iterator[float]:
    """Unusable values that are all outliers are not of a kind that was common in the fit."""
    values = group["values"]
    fitted = 0 if group["outliers"] == values else group["unusable"]
    yield surprise(
        group["new unusable"] - int(_LEEWAY * values), values, fitted + 1, group["usable"]
    )


def _of_departures(group: _Group, _: Reference) -> Iterator[float]:
    """Test the counts beyond the limit, and not beyond the median, since rain comes in spells."""
    fitted = int(group["departure_n"])
    half = math.ceil((fitted + 1) / 2)
    for name in ("further", "nearer"):
        yield surprise(group[name], group["new departure_n"], half, fitted + 1 - half)


def _of_bulk(group: _Group, reference: Reference) -> Iterator[float]:
    """Give the `surprise` of each of a group's counts."""
    values, fitted = int(group["n"]), int(group["fitted"])

    def gaps(share: float) -> int:
        """Count the gaps between the sorted fitted values that reach below a quantile."""
        return math.ceil(share * (fitted - 1)) + 1

    tests = {}
    for name in QUANTILES if reference.has_centre else ("low", "high"):
        share = reference.quantiles[name].share
        tests[f"below {name}"], tests[f"above {name}"] = gaps(share), gaps(1 - share)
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
