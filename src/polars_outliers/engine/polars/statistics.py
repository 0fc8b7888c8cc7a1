"""Statistics as native Polars expressions: the definition that the kernels are held to.

A column's values are gathered in a list for each group, the list is aggregated, and strays are
sought last, in the few lists that are kept for that. Each step takes the rows of any table, so one
expression can serve many columns that lie one below the other.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from polars_outliers.base.columns import struct, usable
from polars_outliers.base.statistics import (
    FEWEST_STRAYS,
    FEWEST_WITNESSES,
    MOST_CODES,
    STRAY_RANKS,
    Deviation,
    LevelRequest,
    Mean,
    Quantile,
    Request,
    Statistic,
    Strays,
    coarse_reach,
)
from polars_outliers.base.tolerance import LARGEST
from polars_outliers.rules.fences import Lookup

_LISTS = "lists"


class Sample(NamedTuple):
    """All that is asked of a column's values, or of their logarithms."""

    statistics: tuple[Statistic, ...]
    log: bool


def is_native(request: Request) -> bool:
    """Tell whether a request can be answered with no Python in the plan."""
    kinds = Quantile | Strays | Mean | Deviation
    return isinstance(request, LevelRequest) and all(
        isinstance(s, kinds) for s in request.statistics.values()
    )


def has_sums(request: Request) -> bool:
    """Tell whether the last digits of a native request's answer depend on the engine."""
    statistics = request.statistics.values() if isinstance(request, LevelRequest) else ()
    return any(isinstance(statistic, Mean | Deviation) for statistic in statistics)


def samples(requests: Iterable[Request]) -> dict[tuple[str, bool], Sample]:
    """Merge the requests that share a `column` and a `log`."""
    wanted = defaultdict[tuple[str, bool], list[Statistic]](list)
    for request in requests:
        assert isinstance(request, LevelRequest)
        wanted[request.column, request.log] += request.statistics.values()
    return {key: Sample(tuple(dict.fromkeys(own)), key[1]) for key, own in wanted.items()}


def field_name(request: LevelRequest, field: str) -> str:
    """Give the name that `aggregate` has for a field of a request's answer."""
    return str(request.statistics.get(field, field))


def gather(values: pl.Expr, dtype: pl.DataType, log: bool) -> pl.Expr:
    """Give a struct with the list of a group's usable values, and counts of those without a log."""
    numbers = usable(values, dtype)
    if not log:
        return struct({_LISTS: numbers.implode()})
    logarithms = pl.when(numbers > 0).then(numbers.log())
    signs = {"zeros": (numbers == 0).sum(), "negatives": (numbers < 0).sum()}
    return struct({_LISTS: logarithms.implode(), **signs})


def aggregate(sample: Sample, gathered: pl.Expr) -> pl.Expr:
    """Reduce what was gathered to a struct of the counts and the statistics.

    In the place of `Strays` it has the list for `find_strays`, or null if the group has a spread.
    """
    found, results = _aggregating(sample)
    return gathered.struct.with_fields(found).struct.eval(results)


def aggregate_groups(
    frame: pl.LazyFrame, keys: Sequence[pl.Expr], columns: Mapping[str, tuple[Sample, pl.Expr]]
) -> pl.LazyFrame:
    """Give a row for each group, with the `aggregate` of each sample that is so gathered."""
    if keys:
        # Within the aggregation, a column's lists are freed as soon as they are reduced.
        return frame.group_by(keys).agg(**{name: aggregate(*own) for name, own in columns.items()})
    table = frame.select(**{name: gathered for name, (_, gathered) in columns.items()})
    return table.select(**{n: _aggregate_whole(own[0], pl.col(n)) for n, own in columns.items()})


@lru_cache(maxsize=256)
def _aggregating(sample: Sample) -> tuple[pl.Expr, list[pl.Expr]]:
    """Give `aggregate` as two steps over the fields of a struct."""
    # A quantile of each group's list takes half the time of a grouped quantile.
    found = _reductions(sample, pl.element())
    get = pl.field("found").struct.field
    results = [get("n").cast(pl.Int64)]
    results += (pl.field(sign).cast(pl.Int64) for sign in ("zeros", "negatives") if sample.log)
    for each in sample.statistics:
        if isinstance(each, Strays):
            common, edge = get(str(each.common)), get(str(each.edge))
            spread = edge if each.edge.around else edge - common
            is_flat = pl.when(spread <= each.tolerance * common.abs(), get("n") >= FEWEST_STRAYS)
            results.append(is_flat.then(pl.field(_LISTS)).alias(str(each)))
        else:
            results.append(get(str(each)))
    return pl.field(_LISTS).list.agg(struct(found)).alias("found"), results


def _aggregate_whole(sample: Sample, gathered: pl.Expr) -> pl.Expr:
    """Do what `aggregate` does, for a table of one row."""
    values = gathered.struct.field(_LISTS).explode(empty_as_null=False)
    found = _reductions(sample, values)
    plain = [each for each in sample.statistics if isinstance(each, Quantile) and not each.around]
    for how in {each.interpolation for each in plain}:
        # Several quantiles cost little more than one, but Polars offers that only ungrouped.
        alike = [each for each in plain if each.interpolation == how]
        together = values.quantile([each.share for each in alike], how).list
        found |= {str(each): together.get(i, null_on_oob=True) for i, each in enumerate(alike)}
    beside = pl.struct(gathered.struct.unnest(), found=struct(found))
    return beside.struct.eval(_aggregating(sample)[1])


def _reductions(sample: Sample, values: pl.Expr) -> dict[str, pl.Expr]:
    simple = (each for each in sample.statistics if not isinstance(each, Strays))
    return {"n": values.count()} | {str(each): _reduce(each, values) for each in simple}


def _reduce(statistic: Statistic, values: pl.Expr) -> pl.Expr:
    match statistic:
        case Quantile(share, interpolation, around):
            if around is not None:
                values = (values - _reduce(around, values)).abs()
            return values.quantile(share, interpolation)
        # A grouped mean or std sums in an order that varies between runs, and a list's doesn't.
        case Mean():
            return values.drop_nulls().implode().list.mean()
        case Deviation():
            return values.drop_nulls().implode().list.std()
        case _:
            return values.map_batches(_medcouple, pl.Float64, returns_scalar=True)


def find_strays(strays: Strays, lists: pl.Expr) -> pl.Expr:
    """Give the answer to `Strays` for each list of a group without spread."""
    order, seek = _finding_strays(strays)
    return lists.list.eval(order).list.agg(seek)


@lru_cache(maxsize=256)
def _finding_strays(strays: Strays) -> tuple[pl.Expr, pl.Expr]:
    # Each operation costs time to plan, also where no group is flat, so these are kept few.
    common, own = _reduce(strays.common, pl.element()), pl.element()
    distances = (own - common).abs()
    differing = distances.filter(distances > strays.tolerance * common.abs()).sort()
    # The size of the common value leads the list, as the distance that the nearest are held to.
    size = pl.lit(math.log(2)) if strays.logged else common.abs().replace(0.0, None)
    order = size.append(differing.clip(upper_bound=LARGEST))

    # Step s is at the place 1 + (len - 2) * s // STRAY_RANKS. The first is held to the size.
    steps = pl.Series(range(1, STRAY_RANKS + 1))
    halves, firsts = steps // 2, (steps > 1).cast(pl.Int64) * STRAY_RANKS
    places = (own.len() * steps + (STRAY_RANKS - 2 * steps)) // STRAY_RANKS
    halfway = (own.len() * halves + (firsts - 2 * halves)) // STRAY_RANKS
    witnessed = halfway.replace(list(range(1, FEWEST_WITNESSES)), None)
    ranked, nearer = (own.gather(each, null_on_oob=True) for each in (places, witnessed))
    median = own.slice(1).quantile(0.5, "linear")
    nearest, farthest = (coarse_reach(each, strays.logged) for each in (nearer, median))
    is_far = ranked.rank("dense", descending=True) <= MOST_CODES
    code = nearer.filter(is_far & ranked.is_between(nearest, farthest, "right")).first()
    comparable = (ranked.n_unique() > 1) | (own.last() == 1)
    typical = code.fill_null(pl.when(comparable).then(median))
    return order, pl.when(own.len() > FEWEST_STRAYS).then(typical)


def answer(request: LevelRequest, field: str, get: Lookup) -> pl.Expr:
    """Give a field of a request's answer, from those of an `aggregate`."""
    found, statistic = get(field_name(request, field)), request.statistics.get(field)
    return find_strays(statistic, found) if isinstance(statistic, Strays) else found


def _medcouple(values: pl.Series) -> float:
    from polars_outliers.kernels.quantiles.small import medcouple_of

    return medcouple_of(values)
