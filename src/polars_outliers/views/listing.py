"""The table with a row for each outlying value."""

from collections.abc import Iterable, Sequence

import polars as pl

from polars_outliers.base.columns import as_float
from polars_outliers.engines.bounds import Bounds
from polars_outliers.engines.judged import Judged
from polars_outliers.engines.task import Task
from polars_outliers.engines.verdicts import POSITION, ROW, Verdicts, carried
from polars_outliers.rules.base import SIDES
from polars_outliers.sources import pool
from polars_outliers.views import hints, naming

SHOWN = ("value", *SIDES, "score")
# From this many findings, sorting them and seeking their hints repays loading NumPy.
_MANY = 20_000


def theirs(task: Task, labels: Sequence[str]) -> list[str]:
    """Name the user's columns that a listing has."""
    return list(dict.fromkeys([*task.by, *labels]))


def outliers(batches: Iterable[Judged], labels: Sequence[str]) -> pl.DataFrame:
    """List the outliers of consecutive batches, worst first. Only the findings are held."""
    parts, totals, first = [], list[pl.LazyFrame](), 0
    for verdicts in batches:
        own, task = _now(found(verdicts, labels)), verdicts.task
        parts.append(own.with_columns(own[ROW].cast(pl.Int64) + first))
        first += verdicts.frame.height
        totals.append(verdicts.totals())
        if len(totals) > 1:
            totals = [_now(merge_totals(pl.concat(totals), task)).lazy()]
    findings, own, parts = pl.concat(parts), own.clear(), []
    return _finish_now(findings, _now(totals[0]), task, labels)


def found(verdicts: Verdicts, labels: Sequence[str]) -> pl.LazyFrame:
    """Give the findings that `finish` lists. Those of several batches may be stacked."""
    mixed = naming.is_mixed(verdicts.schema[name] for name in verdicts.task.columns)
    return verdicts.findings(_listed, mixed, carry=theirs(verdicts.task, labels))


def merge_totals(totals: pl.LazyFrame, task: Task) -> pl.LazyFrame:
    """Add up the totals of several batches."""
    return totals.group_by(*task.keys, POSITION).agg(pl.col("sum", "parts").sum())


def worst_first(found: pl.LazyFrame) -> pl.LazyFrame:
    """Sort findings by the size of their scores."""
    return found.sort(pl.col("score").abs(), ROW, POSITION, descending=[True, False, False])


def finish(
    found: pl.LazyFrame, totals: pl.LazyFrame, task: Task, labels: Sequence[str]
) -> pl.LazyFrame:
    """Sort the findings, add their hints, and give every column its public name."""
    # After the sort, so that one reading of a scan can feed both sides with neither one waiting.
    table = _with_hints(worst_first(found), totals, task)
    return _public(table.with_columns(column=naming.column_name(task)), task, labels)


def _finish_now(
    found: pl.DataFrame, totals: pl.DataFrame, task: Task, labels: Sequence[str]
) -> pl.DataFrame:
    """Do what `finish` does, faster, for findings at hand. It empties `found` to save memory."""
    if found.height < _MANY:
        return _now(finish(found.lazy(), totals.lazy(), task, labels))
    order = _order(found)
    telling = hints.may_have_hint(found, totals)[order].arg_true()
    hinted = _with_hints(found[order[telling]].lazy(), totals.lazy(), task).select("hint")
    hint = pl.Series("hint", [None], pl.String).new_from_index(0, found.height)
    columns = [
        found.drop_in_place(name) for name in found.columns if name not in ("number", "kind")
    ]
    found.drop_in_place("number")
    table = pl.DataFrame(pool.run(lambda _: columns.pop().rechunk()[order], range(len(columns))))
    column = pl.Series("column", task.columns)[table[POSITION]]
    table = table.hstack([column, hint.scatter(telling, hinted.collect().to_series())])
    return _now(_public(table.lazy(), task, labels))


def _now(plan: pl.LazyFrame) -> pl.DataFrame:
    return plan.collect(engine="in-memory")


def _order(found: pl.DataFrame) -> pl.Series:
    """Give the order of `worst_first`. Sorting plain integers is several times faster than that."""
    import numpy as np

    # Each holds a score's leading bits, inverted, and then its place.
    places = np.uint64((1 << found.height.bit_length()) - 1)
    packed = np.abs(found["score"].to_numpy()).view(np.uint64)
    np.invert(packed, out=packed)
    packed &= ~places
    packed |= np.arange(found.height, dtype=np.uint64)
    packed.sort()
    order = (packed & places).astype(np.uint32)
    packed &= ~places
    is_tied = np.append(packed[1:] == packed[:-1], False)
    is_tied[1:] |= is_tied[:-1].copy()
    tied = found.select("score", ROW, POSITION)[order[is_tied]].with_columns(place=order[is_tied])
    order[is_tied] = _now(worst_first(tied.lazy()))["place"]
    return pl.Series(order)


def _with_hints(found: pl.LazyFrame, totals: pl.LazyFrame, task: Task) -> pl.LazyFrame:
    return found.join(
        totals,
        left_on=[*map(carried, range(len(task.by))), POSITION],
        right_on=[*task.keys, POSITION],
        how="left",
        nulls_equal=True,
        maintain_order="left",
    ).with_columns(hint=hints.hint())


def _public(table: pl.LazyFrame, task: Task, labels: Sequence[str]) -> pl.LazyFrame:
    names = theirs(task, labels)
    ours = {"row": pl.col(ROW).cast(pl.Int64), **{n: pl.col(n) for n in ("column", *SHOWN, "hint")}}
    row, *rest = naming.named(ours, names)
    return table.select(row, *(pl.col(carried(i)).alias(n) for i, n in enumerate(names)), *rest)


def spelled(bounds: Bounds, values: pl.Expr, mixed: bool) -> pl.Expr:
    """Show values of a column's type as a listing does."""
    shown = values if bounds.dtype.is_temporal() else as_float(values, bounds.dtype)
    return naming.as_text(shown, bounds.dtype) if mixed else shown


def described(bounds: Bounds, mixed: bool) -> dict[str, pl.Expr]:
    """Give the fields that are `SHOWN`."""
    kind = "shown" if bounds.dtype.is_temporal() else "fence"
    fences = {str(side): bounds.term(kind, side) for side in SIDES}
    fences = {n: naming.as_text(e, bounds.dtype) if mixed else e for n, e in fences.items()}
    return {"value": spelled(bounds, bounds.own, mixed), **fences, "score": bounds.score()}


def _listed(bounds: Bounds, mixed: bool) -> dict[str, pl.Expr]:
    return described(bounds, mixed) | hints.evidence(bounds.own, bounds.dtype)
