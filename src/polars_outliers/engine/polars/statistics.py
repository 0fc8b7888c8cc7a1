"""Statistics as native Polars expressions: the definition that the kernels are held to."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import polars as pl

from polars_outliers.base.columns import PREFIX, col, struct, usable
from polars_outliers.base.names import Schema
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


def sample(values: pl.Expr, dtype: pl.DataType, log: bool) -> pl.Expr:
    """Give the Float64 values that statistics are taken of, with null for the others."""
    numbers = usable(values, dtype)
    return pl.when(numbers > 0).then(numbers.log()) if log else numbers


def signs(values: pl.Expr, dtype: pl.DataType) -> dict[str, pl.Expr]:
    """Count the values that have no logarithm."""
    numbers = usable(values, dtype)
    return {"zeros": (numbers == 0).sum(), "negatives": (numbers < 0).sum()}


def aggregate(statistics: Iterable[Statistic], lists: pl.Expr) -> pl.Expr:
    """Reduce each list of a `sample` to a struct: `n`, and each statistic under its `str`."""
    found, result = _aggregating(*statistics)
    beside = pl.struct(lists=lists).struct.with_fields(found=found)
    return beside.struct.with_fields(result=result).struct.field("result")


@lru_cache(maxsize=256)
def _aggregating(*statistics: Statistic) -> tuple[pl.Expr, pl.Expr]:
    """Give `aggregate` as two steps over the fields of a struct."""
    simple, strays = _split(statistics)
    lists, get = pl.field("lists"), pl.field("found").struct.field
    found = _reductions(simple)
    result = {name: get(name) for name in found}
    for each in strays:
        # Only groups without a spread keep their list, so the others pay nothing for this.
        result[str(each)] = _strays(each, pl.when(_is_flat(each, get)).then(lists))
    return lists.list.agg(struct(found)), struct(result)


def _reductions(statistics: Iterable[Statistic]) -> dict[str, pl.Expr]:
    # A quantile of each group's list takes half the time of a grouped quantile.
    own = pl.element()
    return {"n": own.count()} | {str(each): _reduce(each, own) for each in statistics}


def _aggregate_whole(statistics: Iterable[Statistic], name: str, stages: "Measuring") -> None:
    """Add what `aggregate` does for a whole column, with a column for each field."""
    simple, strays = _split(statistics)
    values, get = pl.col(name), partial(_field, name)
    stages.aggregates.append(values.count().alias(answer(name, "n")))
    plain = defaultdict(list)
    for each in simple:
        if isinstance(each, Quantile) and each.around is None:
            plain[each.interpolation].append(each)
        else:
            stages.aggregates.append(_reduce(each, values).alias(answer(name, str(each))))
    for how, alike in plain.items():
        # Several quantiles cost little more than one, but Polars offers that only ungrouped.
        stages.aggregates.append(
            values.quantile([q.share for q in alike], how).alias(answer(name, how))
        )
        for i, each in enumerate(alike):
            stages.fields.append(
                get(how).list.get(i, null_on_oob=True).alias(answer(name, str(each)))
            )
    for each in strays:
        stages.flat.append(flat := _is_flat(each, get))
        lists = pl.when(flat).then(values).implode()
        stages.strays.append(_strays(each, lists).alias(answer(name, str(each))))


def _split(statistics: Iterable[Statistic]) -> tuple[list[Statistic], list[Strays]]:
    wanted = list(dict.fromkeys(statistics))
    strays = [each for each in wanted if isinstance(each, Strays)]
    return [each for each in wanted if not isinstance(each, Strays)], strays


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


def _is_flat(strays: Strays, get: Callable[[str], pl.Expr]) -> pl.Expr:
    common, edge = get(str(strays.common)), get(str(strays.edge))
    spread = edge if strays.edge.around else edge - common
    return (spread <= strays.tolerance * common.abs()) & (get("n") >= FEWEST_STRAYS)


def _strays(strays: Strays, lists: pl.Expr) -> pl.Expr:
    common, own = _reduce(strays.common, pl.element()), pl.element()
    distances = (own - common).abs().clip(upper_bound=LARGEST)
    differing = distances.filter(distances > strays.tolerance * common.abs()).sort()
    # The size of the common value leads the list, as the distance that the nearest are held to.
    size = pl.lit(math.log(2)) if strays.logged else pl.when(common != 0).then(common.abs())
    ordered = lists.list.eval(size.append(differing))

    # Each term costs time to plan, also where no group is flat, so these are kept few.
    steps = pl.Series(range(1, STRAY_RANKS + 1))
    last = own.len().cast(pl.Int64) - 2
    ranked = own.gather(1 + last * steps // STRAY_RANKS, null_on_oob=True)
    halfway = 1 + last * (steps // 2) // STRAY_RANKS
    place = pl.when(steps == 1).then(0).when(halfway >= FEWEST_WITNESSES).then(halfway)
    nearer = own.gather(place, null_on_oob=True)
    median = pl.when(own.len() > FEWEST_STRAYS).then(own.slice(1).quantile(0.5, "linear"))
    nearest, farthest = (coarse_reach(each, strays.logged) for each in (nearer, median))
    is_far = ranked.rank("dense", descending=True) <= MOST_CODES
    code = nearer.filter(is_far & ranked.is_between(nearest, farthest, "right")).first()
    comparable = (ranked.n_unique() > 1) | (own.last() == 1)
    return ordered.list.agg(code.fill_null(pl.when(comparable).then(median)))


def _medcouple(values: pl.Series) -> float:
    from polars_outliers.kernels.quantiles.small import medcouple_of

    return medcouple_of(values)


class Measuring(NamedTuple):
    """The stages that answer some requests. The last gives a column for each, named by `answer`.

    `fields` take the aggregates apart. Without groups, the rows are read again for their `strays`
    if any column is `flat`.
    """

    samples: list[pl.Expr]
    aggregates: list[pl.Expr]
    fields: list[pl.Expr]
    flat: list[pl.Expr]
    strays: list[pl.Expr]
    answers: list[pl.Expr]

    def of_groups(self, frame: pl.LazyFrame, keys: Sequence[pl.Expr]) -> pl.LazyFrame:
        """Give a row for each group."""
        names = [key.meta.output_name() for key in keys]
        frame = frame.select(*keys, *self.samples)
        if keys:
            return frame.group_by(names).agg(self.aggregates).select(*names, *self.answers)
        frame = frame.cache() if self.strays else frame
        table = frame.select(self.aggregates).with_columns(self.fields).cache()
        if self.strays:
            rows = frame.join(table.filter(pl.any_horizontal(self.flat)), how="cross")
            table = table.join(rows.select(self.strays), how="cross")
        return table.select(self.answers)


def answer(request: str, field: str) -> str:
    """Name a field of a request's answer."""
    return f"{request} {field}"


def _field(name: str, field: str) -> pl.Expr:
    return pl.col(answer(name, field))


def measuring(requests: Mapping[Request, str], dtypes: Schema, grouped: bool) -> Measuring:
    """Give the way to answer native requests, which is kept for the next frame."""
    return _measuring(_typed(requests, dtypes), grouped)


_Typed = tuple[tuple[LevelRequest, str, pl.DataType], ...]


def _typed(requests: Mapping[Request, str], dtypes: Schema) -> _Typed:
    levels = (
        (request, name) for request, name in requests.items() if isinstance(request, LevelRequest)
    )
    return tuple((request, name, dtypes[request.column]) for request, name in levels)


@lru_cache(maxsize=64)
def _measuring(requests: _Typed, grouped: bool) -> Measuring:
    shared = defaultdict(list)
    for request, name, dtype in requests:
        shared[request.column, dtype, request.log].append((request, name))
    stages = Measuring([], [], [], [], [], [])
    for i, ((column, dtype, log), own) in enumerate(shared.items()):
        name, wanted = (
            f"{PREFIX}sample{i}",
            [s for request, _ in own for s in request.statistics.values()],
        )
        stages.samples.append(sample(col(column), dtype, log).alias(name))
        get: Callable[[str], pl.Expr] = partial(_field, name)
        if grouped:
            # The lists stay in the aggregation: the streaming engine copies those that leave it.
            stages.aggregates.append(aggregate(wanted, pl.col(name).implode()).alias(name))
            get = pl.col(name).struct.field
        else:
            _aggregate_whole(wanted, name, stages)
        counts = {"n": get("n")}
        if log:
            stages.samples.append(col(column).alias(f"{name} own"))
            for sign, count in signs(pl.col(f"{name} own"), dtype).items():
                stages.aggregates.append(count.alias(f"{name} {sign}"))
                counts[sign] = pl.col(f"{name} {sign}")
        for request, request_name in own:
            fields = {field: count.cast(pl.Int64) for field, count in counts.items()}
            fields |= {
                field: get(str(statistic)) for field, statistic in request.statistics.items()
            }
            stages.answers.extend(each.alias(answer(request_name, n)) for n, each in fields.items())
    return stages


class Stacked(NamedTuple):
    """A way to answer requests with one expression for all the columns that are asked alike.

    `lists` gathers each request's sample,
    and `kinds` has the requests that ask for the same statistics.
    """

    lists: list[pl.Expr]
    kinds: list[tuple[list[LevelRequest], tuple[Statistic, ...]]]


def stacked(requests: Mapping[Request, str], dtypes: Schema) -> Stacked | None:
    """Give that way, unless logarithms are asked for."""
    return _stacked(_typed(requests, dtypes))


@lru_cache(maxsize=64)
def _stacked(requests: _Typed) -> Stacked | None:
    alike = defaultdict(list)
    for request, _, _ in requests:
        if request.log:
            return None
        alike[tuple(request.statistics.values())].append(request)
    lists = [
        usable(col(request.column), dtype).implode().alias(name)
        for request, name, dtype in requests
    ]
    return Stacked(lists, [(own, each) for each, own in alike.items()])


def aggregate_now(statistics: Sequence[Statistic], lists: pl.Series) -> dict[str, pl.Series]:
    """Give the fields of `aggregate` for lists at hand, and plan for strays only if need be."""
    simple, strays = _split(statistics)
    frame = lists.to_frame("lists")
    frame = frame.with_columns(found=pl.col("lists").list.agg(struct(_reductions(simple))))
    frame = frame.unnest("found")
    found = frame.to_dict()
    for each in strays:
        flat = frame.select(_is_flat(each, pl.col)).to_series()
        found[str(each)] = pl.Series(dtype=pl.Float64).extend_constant(None, frame.height)
        if flat.any():
            found[str(each)] = frame.select(_strays(each, pl.when(flat).then("lists"))).to_series()
    return found
