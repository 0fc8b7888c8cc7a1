"""Rows in memory, on Polars alone."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise

import polars as pl

from polars_outliers.base.arguments import Schema
from polars_outliers.base.columns import (
    PREFIX,
    as_float,
    bincount,
    frame_of,
    joined,
    repeat_each,
    usable,
)
from polars_outliers.base.statistics import LevelRequest, OffMode, Request
from polars_outliers.engine.backend import Backend, Masks
from polars_outliers.engine.parameters import Measured
from polars_outliers.engine.polars.statistics import (
    ColumnRequest,
    MergedRequest,
    aggregate,
    aggregate_groups,
    field_name,
    find_off_mode,
    merge_requests,
)
from polars_outliers.engine.task import Task

_CODE = f"{PREFIX}code"
# Below this many values, an expression for each column costs more than stacking the columns.
_FEW_VALUES = 100_000


def measure(frame: pl.DataFrame | pl.LazyFrame, task: Task, grouped: bool) -> Measured:
    """Answer a task's requests, which must all be native."""
    return _measure(frame, task.key_columns if grouped else [], task.requests, task.dtypes)


def _measure(
    frame: pl.DataFrame | pl.LazyFrame,
    keys: Sequence[pl.Expr],
    requests: Collection[Request],
    dtypes: Schema,
) -> Measured:
    wanted = merge_requests(requests)
    names = {(column, log): f"{PREFIX}{log} {column}" for column, log in wanted}
    columns = {
        names[key]: ColumnRequest(own, key[0], dtypes[key[0]]) for key, own in wanted.items()
    }
    is_stacked = isinstance(frame, pl.DataFrame) and frame.height * len(wanted) < _FEW_VALUES
    if is_stacked:
        lists = [own.gathered.alias(name) for name, own in columns.items()]
        plan = frame.lazy().group_by(keys).agg(lists) if keys else frame.lazy().select(lists)
    else:
        plan = aggregate_groups(frame.lazy(), keys, columns)
    # The input must be held whole anyway, and Polars' in-memory engine is the faster at that.
    table = plan.collect(engine="in-memory")
    found: dict[str, dict[str, pl.Series]] = {}
    for merged in set(wanted.values()):
        alike = [name for name, own in columns.items() if own.merged == merged]
        fields = _finished(merged, joined(map(table.get_column, alike)), is_stacked)
        for i, name in enumerate(alike):
            found[name] = {
                n: own.slice(i * table.height, table.height) for n, own in fields.items()
            }
    answers: dict[Request, dict[str, pl.Series]] = {}
    for request in requests:
        assert isinstance(request, LevelRequest)
        own = found[names[request.column, request.log]]
        answers[request] = {field: own[field_name(request, field)] for field in request.fields}
    return Measured(frame_of(table[key.meta.output_name()] for key in keys), answers)


def _finished(merged: MergedRequest, structs: pl.Series, is_gathered: bool) -> dict[str, pl.Series]:
    """Give the statistics of what is aggregated or just gathered. Plan for `OffMode` if need be."""
    if is_gathered:
        structs = structs.to_frame().select(aggregate(merged, pl.first())).to_series()
    fields = structs.struct.unnest().to_dict()
    for each in merged.statistics:
        if isinstance(each, OffMode):
            lists = fields[str(each)]
            if lists.null_count() == len(lists):
                fields[str(each)] = pl.Series(dtype=pl.Float64).extend_constant(None, len(lists))
            else:
                fields[str(each)] = lists.to_frame().select(find_off_mode(each, pl.first()))[:, 0]
    return fields


def addends_of(values: pl.Expr, dtype: pl.DataType) -> dict[str, pl.Expr]:
    """Give what the fields of `Backend.totals` are the sums of."""
    numbers = usable(values, dtype)
    return {"sum": numbers, "parts": numbers != 0}


class PolarsBackend(Backend):
    """The groups are numbered by whichever needs them first: measuring finds them on its way."""

    _keys: pl.DataFrame | None = None

    @property
    def keys(self) -> pl.DataFrame:
        if self._keys is None:
            self._keys = self._own_keys.unique() if self.frame.height > 1 else self._own_keys
        return self._keys

    @cached_property
    def codes(self) -> pl.Series:
        if self.group_count <= 1:
            return repeat_each([0], [self.frame.height])
        numbered, names = self.keys.with_row_index(_CODE), self.keys.columns
        joined = self._own_keys.join(
            numbered, names, "left", nulls_equal=True, maintain_order="left"
        )
        return joined.get_column(_CODE)

    @cached_property
    def sizes(self) -> pl.Series:
        return bincount(self.codes, self.group_count)

    def measure(self, grouped: bool) -> Measured:
        measured = measure(self.frame, self.task, grouped)
        if grouped:
            self._keys = measured.keys
        return measured

    def measure_others(self, others: pl.DataFrame, requests: Mapping[Request, str]) -> Measured:
        frame, keys = others.hstack(self._own_keys), list(map(pl.col, self.task.keys))
        return _measure(frame, keys, requests, others.schema)

    def mark(self, columns: Sequence[pl.Series], lower: pl.Series, upper: pl.Series) -> Masks:
        return _PolarsMasks(self, columns, lower, upper)

    def totals(self, columns: Sequence[pl.Series]) -> pl.DataFrame:
        frame = pl.DataFrame(
            {_CODE: self.codes, **{str(i): each for i, each in enumerate(columns)}}
        )
        addends = addends_of(pl.exclude(_CODE), columns[0].dtype)
        rows = frame.lazy().select(_CODE, *(each.name.prefix(n) for n, each in addends.items()))
        sums = rows.group_by(_CODE).sum().sort(_CODE) if self.task.by else rows.sum()
        table = sums.collect(engine="streaming" if frame.height > _FEW_VALUES else "in-memory")
        fields = {n: joined(table[f"{n}{i}"] for i in range(len(columns))) for n in addends}
        return pl.DataFrame(fields).cast({"parts": pl.Int64})

    @cached_property
    def _own_keys(self) -> pl.DataFrame:
        return frame_of(self.frame[name].alias(key) for key, name in self.task.keys.items())


class _PolarsMasks(Masks):
    def __init__(
        self, backend: Backend, columns: Sequence[pl.Series], lower: pl.Series, upper: pl.Series
    ) -> None:
        self._backend, self._lower, self._upper = backend, lower, upper
        self._columns = [column.alias("value") for column in columns]

    @cached_property
    def flags(self) -> list[pl.Series]:
        codes, groups, count = self._backend.codes, self._backend.group_count, len(self._columns)
        if self._stacked is not None:
            return [self._stacked.slice(i * len(codes), len(codes)) for i in range(count)]

        def flag(position: int, column: pl.Series) -> pl.Expr:
            limits = (each.slice(position * groups, groups) for each in (self._lower, self._upper))
            own = (
                pl.lit(each[0]) if groups == 1 else pl.lit(each).gather(codes) for each in limits
            )
            return _beyond(column.dtype, pl.lit(column), *own).alias(str(position))

        return pl.select(map(flag, range(count), self._columns)).get_columns()

    @cached_property
    def rows(self) -> list[pl.Series]:
        if self._stacked is None:
            return [flags.arg_true() for flags in self.flags]
        rows = self._stacked.arg_true() % len(self._backend.codes)
        ends = accumulate((int(flags.sum()) for flags in self.flags), initial=0)
        return [rows.slice(start, stop - start) for start, stop in pairwise(ends)]

    @cached_property
    def counts(self) -> pl.DataFrame:
        codes, dtype = self._backend.codes, self._columns[0].dtype
        firsts = range(0, len(self._lower) or len(self._columns), self._backend.group_count or 1)
        index = codes[joined(self.rows)] + repeat_each(firsts, map(len, self.rows))
        values = joined(column[rows] for column, rows in zip(self._columns, self.rows, strict=True))
        values = (values.to_physical() if dtype.is_temporal() else values).cast(pl.Float64)
        is_below = values < self._lower[index]
        missing = [index.clear()]
        for first, column in zip(firsts, self._columns, strict=True):
            if dtype.is_float() and (gaps := column.is_nan()).any():
                missing.append(codes.filter(gaps) + first)
            if column.has_nulls():
                missing.append(codes.filter(column.is_null()) + first)
        found = {"missing": joined(missing), "below": index.filter(is_below)}
        found["above"] = index.filter(~is_below)
        return pl.DataFrame(
            {name: bincount(each, len(self._lower)) for name, each in found.items()}
        )

    @cached_property
    def _stacked(self) -> pl.Series | None:
        """The flags of all columns in one piece, if they are few."""
        codes, count = self._backend.codes, len(self._columns)
        if not 0 < len(codes) * count < _FEW_VALUES:
            return None
        firsts = [position * self._backend.group_count for position in range(count)]
        index = joined([codes] * count) + repeat_each(firsts, [len(codes)] * count)
        lower, upper = self._lower[index].alias("lower"), self._upper[index].alias("upper")
        values = joined(self._columns)
        return frame_of([values, lower, upper]).select(_beyond_in_table(values.dtype)).to_series()


def _beyond(dtype: pl.DataType, values: pl.Expr, lower: pl.Expr, upper: pl.Expr) -> pl.Expr:
    number = as_float(values, dtype)
    # Polars puts NaN above every number.
    return (((number < lower) | (number > upper)) & number.is_not_nan()).fill_null(False)


@lru_cache(maxsize=64)
def _beyond_in_table(dtype: pl.DataType) -> pl.Expr:
    return _beyond(dtype, pl.col("value"), pl.col("lower"), pl.col("upper"))
