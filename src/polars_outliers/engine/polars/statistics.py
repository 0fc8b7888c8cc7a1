"""Statistics as native Polars expressions: the definition that the kernels are held to.

A column's values are gathered in a list for each group, the list is aggregated, and off-mode values
are sought last, in the few lists that are kept for that. Each step takes the rows of any table, so
one expression can serve many columns that lie one below the other.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import polars as pl

from polars_outliers.base.columns import col, struct, usable
from polars_outliers.base.statistics import (
    FEWEST_WITNESSES,
    MIN_OFF_MODE,
    MOST_CODES,
    OFF_MODE_RANKS,
    Deviation,
    LevelRequest,
    Mean,
    OffMode,
    Quantile,
    Request,
    Statistic,
    coarse_reach,
)
from polars_outliers.base.tolerance import LARGEST
from polars_outliers.engine.formulas import parameter
from polars_outliers.rules.base import BoundRule
from polars_outliers.rules.fences import Lookup

_LISTS = "lists"


class MergedRequest(NamedTuple):
    """All that is asked of a column's values, or of their logarithms."""

    statistics: tuple[Statistic, ...]
    log: bool


class ColumnRequest(NamedTuple):
    """A merged request, and the column that it is asked of."""

    merged: MergedRequest
    column: str
    dtype: pl.DataType

    @property
    def gathered(self) -> pl.Expr:
        return _gather_column(self.column, self.dtype, self.merged.log)


def is_native(request: Request) -> bool:
    """Tell whether a request can be answered with no Python in the plan."""
    kinds = Quantile | OffMode | Mean | Deviation
    return isinstance(request, LevelRequest) and all(
        isinstance(s, kinds) for s in request.statistics.values()
    )


def has_sums(request: Request) -> bool:
    """Tell whether the last digits of a native request's answer depend on the backend."""
    statistics = request.statistics.values() if isinstance(request, LevelRequest) else ()
    return any(isinstance(statistic, Mean | Deviation) for statistic in statistics)


def merge_requests(requests: Iterable[Request]) -> dict[tuple[str, bool], MergedRequest]:
    """Merge the requests that share a `column` and a `log`."""
    wanted = defaultdict[tuple[str, bool], list[Statistic]](list)
    for request in requests:
        assert isinstance(request, LevelRequest)
        wanted[request.column, request.log] += request.statistics.values()
    return {key: MergedRequest(tuple(dict.fromkeys(own)), key[1]) for key, own in wanted.items()}


def field_name(request: LevelRequest, field: str) -> str:
    """Give the name that `aggregate` has for a field of a request's answer."""
    return str(request.statistics.get(field, field))


def gather(values: pl.Expr, dtype: pl.DataType, log: bool) -> pl.Expr:
    """Give a struct with the list of a group's usable values, and counts of those without a log."""
    numbers = usable(values, dtype)
    return struct({_LISTS: _scaled(numbers, log).implode(), **_signs(numbers, log)})


@lru_cache(maxsize=2048)
def _gather_column(name: str, dtype: pl.DataType, log: bool) -> pl.Expr:
    return gather(col(name), dtype, log)


def aggregate(merged: MergedRequest, gathered: pl.Expr) -> pl.Expr:
    """Reduce what was gathered to a struct of the counts and the statistics.

    In the place of `OffMode` it has the list for `find_off_mode`, or null if the group has a
    spread.
    """
    found, results = _aggregating(merged)
    return gathered.struct.with_fields(found).struct.eval(**results)


@lru_cache(maxsize=256)
def _aggregating(merged: MergedRequest) -> tuple[pl.Expr, dict[str, pl.Expr]]:
    """Give `aggregate` as two steps over the fields of a struct."""
    # A quantile of each group's list takes half the time of a grouped quantile.
    found = _reductions(merged, pl.element())

    def get(name: str) -> pl.Expr:
        return pl.field("found").struct.field(name) if name in found else pl.field(name)

    results = {name: get(name) for name in (*found, *_signs(pl.element(), merged.log))}
    for off_mode in (each for each in merged.statistics if isinstance(each, OffMode)):
        # A list that is only masked by a null keeps its values. Reversing leaves those behind.
        kept = pl.when(_is_flat(off_mode, get)).then(get(_LISTS))
        results[str(off_mode)] = kept.list.reverse()
    return pl.field(_LISTS).list.agg(struct(found)).alias("found"), results


def aggregate_groups(
    frame: pl.LazyFrame, keys: Sequence[pl.Expr], columns: Mapping[str, ColumnRequest]
) -> pl.LazyFrame:
    """Give a row for each group, with an `aggregate` under each name of `columns`."""
    if keys:
        # Within the aggregation, a column's lists are freed as soon as they are reduced.
        return frame.group_by(keys).agg(
            aggregate(own.merged, own.gathered).alias(name) for name, own in columns.items()
        )
    steps = zip(*map(_aggregating_whole, columns, columns.values()), strict=True)
    values, found, flat, lists, results = (list(chain(*step)) for step in steps)
    frame = frame.cache()
    table = frame.select(values).select(found).select(pl.all().list.first())
    table = table.unnest(list(columns), separator=" ").cache()
    if flat:
        # A list is a copy of the column, so it is made only of one that has no spread.
        rows = pl.concat([frame, table.select(flat)], how="horizontal_extend")
        table = pl.concat([table, rows.select(lists)], how="horizontal")
    return table.select(results)


@lru_cache(maxsize=2048)
def _aggregating_whole(name: str, request: ColumnRequest) -> tuple[list[pl.Expr], ...]:
    """Give a column's part in each step of `aggregate_groups` without keys."""
    merged, column, dtype = request
    own, flat, lists = pl.col(name), list[pl.Expr](), list[pl.Expr]()
    reduced = _reductions(merged, _scaled(own, merged.log)) | _signs(own, merged.log)
    fields = {field: pl.col(f"{name} {field}") for field in reduced}
    plain = [q for q in merged.statistics if isinstance(q, Quantile) and q.around is None]
    for how in dict.fromkeys(each.interpolation for each in plain):
        # Several quantiles cost little more than one, but Polars offers that only ungrouped.
        alike = [each for each in plain if each.interpolation == how]
        reduced[how] = _scaled(own, merged.log).quantile([each.share for each in alike], how)
        for i, each in enumerate(alike):
            del reduced[str(each)]
            fields[str(each)] = pl.col(f"{name} {how}").list.get(i, null_on_oob=True)
    for off_mode in (each for each in merged.statistics if isinstance(each, OffMode)):
        label = f"{name} {off_mode}"
        flat.append(_is_flat(off_mode, fields.__getitem__).alias(label))
        kept = usable(col(column).filter(pl.first(label)), dtype)
        lists.append(_scaled(kept, merged.log).implode().alias(label))
        fields[str(off_mode)] = pl.col(label)
    # The streaming engine works out all that is imploded in one node. With a node for each
    # quantile, its time would grow with the square of the columns.
    found = struct(reduced).implode().alias(name)
    return (
        [usable(col(column), dtype).alias(name)],
        [found],
        flat,
        lists,
        [struct(fields).alias(name)],
    )


def _scaled(numbers: pl.Expr, log: bool) -> pl.Expr:
    return pl.when(numbers > 0).then(numbers.log()) if log else numbers


def _signs(numbers: pl.Expr, log: bool) -> dict[str, pl.Expr]:
    signs = {"zeros": numbers == 0, "negatives": numbers < 0} if log else {}
    return {name: each.sum().cast(pl.Int64) for name, each in signs.items()}


def _is_flat(off_mode: OffMode, get: Lookup) -> pl.Expr:
    common, edge = get(str(off_mode.common)), get(str(off_mode.edge))
    spread = edge if off_mode.edge.around else edge - common
    return (spread <= off_mode.tolerance * common.abs()) & (get("n") >= MIN_OFF_MODE)


def _reductions(merged: MergedRequest, values: pl.Expr) -> dict[str, pl.Expr]:
    simple = (each for each in merged.statistics if not isinstance(each, OffMode))
    return {"n": values.count().cast(pl.Int64)} | {
        str(each): _reduce(each, values) for each in simple
    }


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


def find_off_mode(off_mode: OffMode, lists: pl.Expr) -> pl.Expr:
    """Give the answer to `OffMode` for each list of a group without spread."""
    order, rank, seek = _finding_off_mode(off_mode)
    return lists.list.eval(order).list.eval(rank).list.agg(seek)


@lru_cache(maxsize=256)
def _finding_off_mode(off_mode: OffMode) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
    # Each operation costs time to plan, also where no group is flat, so these are kept few.
    common, own = _reduce(off_mode.common, pl.element()), pl.element()
    distances = (own - common).abs()
    differing = distances.filter(distances > off_mode.tolerance * common.abs()).sort()
    # The size of the common value leads the list, as the distance that the nearest are held to.
    size = pl.lit(math.log(2)) if off_mode.logged else common.abs().replace(0.0, None)
    order = size.append(differing.clip(upper_bound=LARGEST))

    # Step s is at the place 1 + (len - 2) * s // OFF_MODE_RANKS. The first is held to the size.
    steps = pl.Series(range(1, OFF_MODE_RANKS + 1))
    halves, firsts = steps // 2, (steps > 1).cast(pl.Int64) * OFF_MODE_RANKS
    places = (own.len() * steps + (OFF_MODE_RANKS - 2 * steps)) // OFF_MODE_RANKS
    halfway = (own.len() * halves + (firsts - 2 * halves)) // OFF_MODE_RANKS
    witnessed = halfway.replace(list(range(1, FEWEST_WITNESSES)), None)
    rank = pl.struct(
        ranked=own.gather(places, null_on_oob=True),
        nearer=own.gather(witnessed, null_on_oob=True),
        median=pl.when(own.len() > MIN_OFF_MODE).then(own.slice(1).quantile(0.5, "linear")),
    )

    # Without a median there is no code either.
    ranked, nearer, median = map(own.struct.field, ("ranked", "nearer", "median"))
    nearest, farthest = (coarse_reach(each, off_mode.logged) for each in (nearer, median))
    is_far = ranked.rank("dense", descending=True) <= MOST_CODES
    code = nearer.filter(is_far & ranked.is_between(nearest, farthest, "right")).first()
    comparable = (ranked.n_unique() > 1) | (ranked.last() == 1)
    return order, rank, code.fill_null(pl.when(comparable).then(median.first()))


def statistics_of(
    bound_rules: Sequence[BoundRule], tag: str, fields_of: Callable[[bool], Lookup]
) -> dict[str, pl.Expr]:
    """Give a column's statistics, named as parameters, from the `aggregate` for each `log`."""
    found = {}
    for position, bound in enumerate(bound_rules):
        for request, fields in bound.requests:
            assert isinstance(request, LevelRequest)
            for name, field in fields.items():
                each = fields_of(request.log)(field_name(request, field))
                if isinstance(statistic := request.statistics.get(field), OffMode):
                    each = find_off_mode(statistic, each)
                found[parameter(tag, position, name)] = each
    return found


def _medcouple(values: pl.Series) -> float:
    from polars_outliers.kernels.quantiles.small import medcouple_of

    return medcouple_of(values)
