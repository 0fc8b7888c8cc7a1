"""The flags of `Auto` in plain Polars, for columns of floats.

The quantiles and the join are written by hand, and take nearly all the time. The arithmetic on the
table of groups is the rule's own. Groups without spread are left out, which spares them a step.
"""

from functools import partial

import polars as pl

import polars_outliers as po
from benchmarks.peers.fences import ENGINES
from polars_outliers.engine.task import resolve_task


def _quantiles(values):
    each = {n: values.quantile(q.share, q.interpolation) for n, q in po.Auto().statistics.items()}
    return pl.struct(n=values.count(), **each)


def grouped(name):
    """A grouped quantile for each rung."""
    return _quantiles(pl.col(name))


def listed(name):
    """The quantiles of each group's list."""
    return pl.col(name).implode().list.agg(_quantiles(pl.element()))


def sorted_list(name):
    """The same after one sort, which they share."""
    return pl.col(name).implode().list.sort().list.agg(_quantiles(pl.element()))


def _plan(aggregate, frame, columns, by):
    finite = frame.lazy().select(*by, *(pl.when(pl.col(n).is_finite()).then(n) for n in columns))
    each = [aggregate(name).alias(name) for name in columns]
    table = finite.group_by(by).agg(each) if by else finite.select(each)
    table = table.unnest(columns, separator=" ")
    [bound] = resolve_task(frame.schema, columns[0], None, po.Auto()).bound_rules[columns[0]]
    table = table.with_columns(pl.lit(None, pl.Float64).alias(f"{n} strays") for n in columns)
    steps = (bound.derive(lambda term, n=name: pl.col(f"{n} {term}")) for name in columns)
    for step in zip(*steps, strict=True):
        pairs = zip(columns, step, strict=True)
        table = table.with_columns(e.alias(f"{n} {t}") for n, own in pairs for t, e in own.items())
    fences = table.select(*by, *(f"{n} {side}" for n in columns for side in ("lower", "upper")))
    on = {"on": by, "how": "left", "nulls_equal": True} if by else {"how": "cross"}
    rows = frame.lazy().join(fences, maintain_order="left", **on)
    inside = {n: pl.col(n).is_between(f"{n} lower", f"{n} upper") for n in columns}
    flags = {
        f"{n}_outlier": (~inside[n] & pl.col(n).is_not_nan()).fill_null(False) for n in columns
    }
    return rows.select(*frame.columns, **flags)


def _collect(aggregate, engine, frame, columns, by):
    return lambda: _plan(aggregate, frame, columns, by).collect(engine=engine)


# Each takes (frame, columns, by), and gives the call to time.
AUTO_PLANS = {
    f"Polars, {way.__name__.replace('_', ' ')} ({engine})": partial(_collect, way, engine)
    for way in (grouped, listed, sorted_list)
    for engine in ENGINES
}
