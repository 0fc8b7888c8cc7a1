"""New values for outliers from their good neighbours: the last one, or the line between two.

A good value is a finite one that is no outlier, in a row that has a place in the order.
"""

from functools import partial
from typing import Literal, NamedTuple

import polars as pl

from polars_outliers.base.columns import as_float, col, is_present
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.polars.native import NativeVerdicts
from polars_outliers.engine.rounding import Rounding
from polars_outliers.engine.verdicts import Column, Verdicts

Fill = Literal["previous", "interpolate"]
# The streaming engine's time for fills outside a window grows with the square of their number. It
# is about 10 ms for this many columns.
_MOST_STREAMED: dict[Fill, int] = {"previous": 100, "interpolate": 16}


class _Point(NamedTuple):
    """A good neighbour: its value, and where it lies along the line."""

    value: pl.Expr
    clock: pl.Expr


def new_values(verdicts: Verdicts, fill: Fill) -> dict[str, Column]:
    """Give what takes the place of each column's outliers, in the form that `put` takes."""
    if isinstance(verdicts, EagerVerdicts):
        rows = _in_order(verdicts)
        return {name: _at_outliers(verdicts, name, fill, rows) for name in verdicts.task.columns}
    assert isinstance(verdicts, NativeVerdicts)
    return _in_plan(verdicts, fill)


def _in_plan(verdicts: NativeVerdicts, fill: Fill) -> dict[str, Column]:
    """Define the fills, as windows over each group. Polars merges no repeats within a window."""
    task, schema = verdicts.task, verdicts.schema
    order = None if task.order_by is None else col(task.order_by)

    def in_order(each: pl.Expr) -> pl.Expr:
        if not task.by and order is None and len(task.columns) <= _MOST_STREAMED[fill]:
            return each
        return each.over(list(map(col, task.by)) or pl.lit(0), order_by=order)

    placed, clock = pl.lit(True), pl.int_range(pl.len(), dtype=pl.UInt32)
    if task.order_by is not None:
        column, dtype = col(task.order_by), schema[task.order_by]
        placed = is_present(column, dtype)
        [clock] = verdicts.once([_clock(column, dtype)]) if _measures(dtype) else [clock]
    flags = verdicts.flag_once()
    good = verdicts.once(
        pl.when(_usable(col(name), schema[name]) & ~flag & placed).then(col(name))
        for name, flag in zip(task.columns, flags, strict=True)
    )
    if fill == "previous":
        new = verdicts.once(in_order(each.forward_fill()) for each in good)
    else:
        # One number leaves each window, since scattering its results takes longer than a fill.
        dtypes = [schema[name] for name in task.columns]
        lines = verdicts.once(map(in_order, map(partial(_interpolated, clock), good, dtypes)))
        new = list(map(_rounded, lines, map(Rounding, dtypes)))
    if order is not None:
        new = [pl.when(placed).then(each) for each in new]
    return dict(zip(task.columns, new, strict=True))


def _interpolated(clock: pl.Expr, good: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    clocks = pl.when(good.is_not_null()).then(clock)
    before = _Point(good.forward_fill(), clocks.forward_fill())
    return _between(before, clock, _Point(good.backward_fill(), clocks.backward_fill()), dtype)


def _at_outliers(verdicts: EagerVerdicts, name: str, fill: Fill, rows: pl.Series) -> pl.Series:
    """Do the same from the `rows` in order, touching only the values that aren't good."""
    own, codes, order_by = verdicts.column(name), verdicts.backend.codes, verdicts.task.order_by
    bad = verdicts.flag(name) | pl.select(~_usable(pl.lit(own), own.dtype)).to_series()
    # The neighbours of a run of bad places lie just outside it.
    place = pl.col("place")
    runs = pl.DataFrame({"place": bad[rows].arg_true().cast(pl.Int64)}).with_columns(
        before=pl.when(place.diff().ne_missing(1)).then(place - 1).forward_fill(),
        after=pl.when(place.diff(-1).ne_missing(-1)).then(place + 1).backward_fill(),
    )
    runs = runs.with_columns(row=rows[runs["place"]])
    runs = runs.filter(verdicts.flag(name)[runs["row"]])
    groups = codes[runs["row"]]

    def neighbours(side: str) -> pl.Series:
        """Give the row on one side of each outlier, if that is in its group."""
        inside = pl.when(pl.col(side).is_between(0, len(rows) - 1)).then(side)
        theirs = rows[runs.select(inside.cast(pl.UInt32)).to_series()]
        return theirs.set(codes[theirs].ne_missing(groups), None)

    # Where each outlier is among the runs. One that has no place is not, and gets null.
    numbers = pl.int_range(runs.height, dtype=pl.UInt32, eager=True)
    by_row = numbers.clear(len(own)).scatter(runs["row"], numbers)[verdicts.outlier_rows(name)]
    if fill == "previous":
        return own[neighbours("before")[by_row]]
    times = None if order_by is None else verdicts.column(order_by)
    times = times if times is not None and _measures(times.dtype) else None
    table = {}
    for side in ("before", "place", "after"):
        theirs = (runs["row"] if side == "place" else neighbours(side))[by_row]
        table[side] = own[theirs]
        table[f"{side} clock"] = runs[side][by_row] if times is None else times[theirs]
    before, here, after = (
        _Point(pl.col(side), _clock(pl.col(f"{side} clock"), table[f"{side} clock"].dtype))
        for side in ("before", "place", "after")
    )
    rounding = verdicts.formulas(name).rounding._replace(step=1.0)
    new = _rounded(_between(before, here.clock, after, own.dtype), rounding)
    return pl.DataFrame(table).select(new).to_series()


def _between(before: _Point, clock: pl.Expr, after: _Point, dtype: pl.DataType) -> pl.Expr:
    gone, whole = ((end - before.clock).cast(pl.Float64) for end in (clock, after.clock))
    # Neighbours that share one time count equally. `fill_nan` would work out its input thrice.
    share = (gone / whole).replace(float("nan"), 0.5)
    low, high = (as_float(point.value, dtype) for point in (before, after))
    return low + share * (high - low)


def _rounded(number: pl.Expr, rounding: Rounding) -> pl.Expr:
    return number.cast(pl.Null) if rounding.dtype == pl.Null else rounding.nearest(number)


def _in_order(verdicts: EagerVerdicts) -> pl.Series:
    """List the rows that have a place, group after group."""
    order_by, size = verdicts.task.order_by, verdicts.frame.height
    times = None if order_by is None else verdicts.column(order_by)
    # Only the kernels' backend has such groups, and so has paid for loading kernels.
    if (groups := getattr(verdicts.backend, "groups", None)) is not None:
        from polars_outliers.kernels.windows.order import find_order

        return pl.Series(find_order(size, groups.codes, len(groups.sizes), times).placed_rows())
    table = pl.DataFrame({"code": verdicts.backend.codes}).with_row_index("row")
    if times is not None:
        table = table.with_columns(time=times).filter(is_present(pl.col("time"), times.dtype))
        table = table.sort("time", maintain_order=True)
    if verdicts.backend.group_count <= 1:
        return table["row"]
    return table.group_by("code").agg("row")["row"].explode(empty_as_null=False)


def _usable(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    return values.is_finite().fill_null(False) if dtype.is_float() else values.is_not_null()


def _measures(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype.is_temporal()


def _clock(times: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Read times so that their differences are exact, and don't overflow."""
    if dtype.is_float():
        return times.cast(pl.Float64)
    if dtype.is_temporal() or dtype == pl.Int64:
        # An earlier time is always taken from a later one, and unsigned numbers wrap around.
        return times.to_physical().cast(pl.Int64).reinterpret(signed=False)
    return times.to_physical().cast(pl.Int128)
