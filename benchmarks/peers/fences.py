"""IQR flags by hand.

Like ours, these leave NaN and infinity out of the quartiles, never flag NaN and give no null flag.
They are spared our checks for small groups, zero spread and rounding error, and conversion to
their own format is not timed.
"""

from functools import partial

import duckdb
import numpy as np
import pandas as pd
import polars as pl

ENGINES = ("in-memory", "streaming")


def _finite(frame, name):
    column = pl.col(name)
    return pl.when(column.is_finite()).then(column) if frame[name].dtype.is_float() else column


def _masked(frame, columns):
    return {f"{name} finite": _finite(frame, name) for name in columns}


def _quartiles(name):
    return [pl.col(f"{name} finite").quantile(share, "linear") for share in (0.25, 0.75)]


def _fences(q1, q3):
    return q1 - 1.5 * (q3 - q1), q3 + 1.5 * (q3 - q1)


def _flag(frame, name, lower, upper):
    column = pl.col(name)
    beyond = (column < lower) | (column > upper)
    if frame[name].dtype.is_float():
        beyond &= column.is_not_nan()
    if frame[name].has_nulls():
        beyond = beyond.fill_null(False)
    return beyond.alias(f"{name}_outlier")


def _attach(frame, columns, by, quartiles):
    """Turn a table of `<name> 0` and `<name> 1` into fences, and join it to the rows."""
    fences = quartiles.select(
        *by,
        *(
            fence.alias(f"{name} {i}")
            for name in columns
            for i, fence in enumerate(_fences(pl.col(f"{name} 0"), pl.col(f"{name} 1")))
        ),
    )
    if by:
        rows = frame.lazy().join(fences, on=by, how="left", nulls_equal=True, maintain_order="left")
    else:
        rows = frame.lazy().join(fences, how="cross", maintain_order="left")
    flags = [_flag(frame, name, pl.col(f"{name} 0"), pl.col(f"{name} 1")) for name in columns]
    return rows.select(*frame.columns, *flags)


def join(frame, columns, by):
    """Aggregate, then join the fences to the rows."""
    masked = frame.lazy().select(*by, **_masked(frame, columns))
    if by:
        each = {f"{name} {i}": q for name in columns for i, q in enumerate(_quartiles(name))}
        return _attach(frame, columns, by, masked.group_by(by).agg(**each))
    # A list of quantiles shares the work, and Polars allows one only without groups.
    lists = masked.select(pl.all().quantile([0.25, 0.75], "linear"))
    each = {f"{name} {i}": pl.col(f"{name} finite").list.get(i) for name in columns for i in (0, 1)}
    return _attach(frame, columns, by, lists.select(**each))


def list_join(frame, columns, by):
    """Gather each group's values in a list, take the quartiles of that, and join."""
    lists = frame.lazy().select(*by, **_masked(frame, columns))
    lists = lists.group_by(by).agg(pl.all()) if by else lists.select(pl.all().implode())
    each = {
        f"{name} {i}": pl.col(f"{name} finite").list.agg(pl.element().quantile(share, "linear"))
        for name in columns
        for i, share in enumerate((0.25, 0.75))
    }
    return _attach(frame, columns, by, lists.select(*by, **each))


def inner_list_join(frame, columns, by):
    """The same, with lists that never leave the aggregation."""
    quartiles = {str(i): pl.element().quantile(s, "linear") for i, s in enumerate((0.25, 0.75))}
    both = pl.all().implode().list.agg(pl.struct(**quartiles))
    masked = frame.lazy().select(*by, *(_finite(frame, name) for name in columns))
    structs = masked.group_by(by).agg(both) if by else masked.select(both)
    return _attach(frame, columns, by, structs.unnest(columns, separator=" "))


def struct_window(frame, columns, by):
    """One window for each column, with its quartiles held once in a struct."""

    def flag(name):
        if by:
            q1, q3 = _quartiles(name)
            both = pl.struct(q1=q1, q3=q3)
        else:
            listed = pl.col(f"{name} finite").quantile([0.25, 0.75], "linear")
            both = listed.list.to_struct(fields=["q1", "q3"])
        lower, upper = _fences(pl.field("q1"), pl.field("q3"))
        fences = both.struct.with_fields(q1=lower, q3=upper)
        return (fences.over(by) if by else fences).alias(f"{name} fences")

    held = {name: pl.col(f"{name} fences").struct for name in columns}
    return (
        frame.lazy()
        .with_columns(**_masked(frame, columns))
        .with_columns(map(flag, columns))
        .select(*frame.columns, *(_flag(frame, name, s["q1"], s["q3"]) for name, s in held.items()))
    )


def plain_window(frame, columns, by):
    """One window for each column, in which each fence takes the quartiles it needs."""

    def flag(name):
        q1, q3 = _quartiles(name)
        beyond = _flag(frame, name, 2.5 * q1 - 1.5 * q3, 2.5 * q3 - 1.5 * q1)
        return beyond.over(by) if by else beyond

    masked = frame.lazy().with_columns(**_masked(frame, columns))
    return masked.select(*frame.columns, *map(flag, columns))


def in_duckdb(frame, columns, by):
    """Aggregate and join. Putting the rows back in order is not timed."""
    connection = duckdb.connect(config={"threads": pl.thread_pool_size()})
    connection.from_arrow(frame.with_row_index("position").to_arrow()).create("data")
    quartiles, flags = [], []
    for name in columns:
        floats = frame[name].dtype.is_float()
        values = f"CASE WHEN isfinite({name}) THEN {name} END" if floats else name
        quartiles.append(f"quantile_cont({values}, [0.25, 0.75]) AS q_{name}")
        beyond = f"({name} < lo_{name} OR {name} > hi_{name})"
        beyond += f" AND NOT isnan({name})" if floats else ""
        flags.append(f"coalesce({beyond}, false) AS {name}_outlier")
    fences = [
        f"2.5 * q_{c}[1] - 1.5 * q_{c}[2] AS lo_{c}, 2.5 * q_{c}[2] - 1.5 * q_{c}[1] AS hi_{c}"
        for c in columns
    ]
    query = f"""
        WITH quartiles AS (SELECT {", ".join(by + quartiles)} FROM data GROUP BY ALL),
             fences AS (SELECT {", ".join(by + fences)} FROM quartiles)
        SELECT position, {", ".join(flags)}
        FROM data {f"JOIN fences USING ({', '.join(by)})" if by else "CROSS JOIN fences"}
    """
    return lambda: connection.sql(query).pl()


def in_pandas(frame, columns, by):
    """Take both quartiles in one call, and compare in NumPy."""
    table = frame.to_pandas()

    def run():
        values = table[columns]
        finite = values.where(np.isfinite(values))
        if by:
            groups = finite.groupby([table[key] for key in by], dropna=False)
            quartiles, codes = groups.quantile([0.25, 0.75]), groups.ngroup().to_numpy()
        else:
            quartiles, codes = finite.quantile([0.25, 0.75]), 0
        flags = {}
        for name in columns:
            lower, upper = _fences(*quartiles[name].to_numpy().reshape(-1, 2).T)
            column = values[name].to_numpy()
            flags[f"{name}_outlier"] = (column < lower[codes]) | (column > upper[codes])
        return pd.DataFrame(flags, copy=False)

    return run


def _collect(plan, engine, frame, columns, by):
    return lambda: plan(frame, columns, by).collect(engine=engine)


# Each takes (frame, columns, by), and gives the call to time.
POLARS_PLANS = {
    f"Polars {plan.__name__.replace('_', ' ')} ({engine})": partial(_collect, plan, engine)
    for plan in (join, list_join, inner_list_join, struct_window, plain_window)
    for engine in ENGINES
}
PEERS = POLARS_PLANS | {"DuckDB": in_duckdb, "pandas": in_pandas}


def assert_same_flags(ours, theirs):
    theirs = pl.DataFrame(theirs)
    if "position" in theirs.columns:
        theirs = theirs.sort("position")
    names = [name for name in ours.columns if name.endswith("_outlier")]
    assert names
    assert ours.select(names).equals(theirs.select(names))
