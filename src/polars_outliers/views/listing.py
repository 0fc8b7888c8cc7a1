"""The table with a row for each outlying value."""

from collections.abc import Iterable, Sequence
from functools import partial
from operator import call

import polars as pl

from polars_outliers.base.columns import as_float, frame_of
from polars_outliers.engines.bounds import Bounds
from polars_outliers.engines.judged import Judged
from polars_outliers.engines.task import Task
from polars_outliers.engines.verdicts import PLACE, POSITION, ROW, Compact, Verdicts, carried
from polars_outliers.rules.base import SIDES
from polars_outliers.sources import pool
from polars_outliers.views import hints, naming

SHOWN = ("value", *SIDES, "score")
# From this many findings, sorting them and seeking their hints repays loading NumPy.
_MANY = 20_000
_UNLISTED = ("kind", "sum", "parts", POSITION)


def theirs(task: Task, labels: Sequence[str]) -> list[str]:
    """Name the user's columns that a listing has."""
    return list(dict.fromkeys([*task.by, *labels]))


def outliers(batches: Iterable[Judged], labels: Sequence[str]) -> pl.DataFrame:
    """List the outliers of consecutive batches, worst first. Only the findings are held."""
    parts, totals, first = [], list[pl.LazyFrame](), 0
    for verdicts in batches:
        task = verdicts.task
        views = (_of_value, _of_group) if verdicts.is_constant else (_listed, None)
        own, shared = verdicts.compact(*views, _is_mixed(verdicts), carry=theirs(task, labels))
        if shared.height > max(own.height, _MANY):
            own, shared = (
                own.drop(PLACE).with_row_index(PLACE).select(own.columns),
                shared[own[PLACE]],
            )
        parts.append(
            Compact(own.with_columns(own[ROW].cast(pl.Int64) + first) if first else own, shared)
        )
        first += verdicts.frame.height
        totals.append(verdicts.totals())
        if len(totals) > 1:
            totals = [_now(merge_totals(pl.concat(totals), task)).lazy()]
    findings, own, parts = Compact.of(parts), own.clear(), []
    if findings.own.height < _MANY:
        return _now(finish(findings.flat().lazy(), totals[0], task, labels))
    return _finish_many(findings, totals[0], task, labels)


def found(verdicts: Verdicts, labels: Sequence[str]) -> pl.LazyFrame:
    """Give the findings that `finish` lists. Those of several batches may be stacked."""
    return verdicts.findings(_listed, _is_mixed(verdicts), carry=theirs(verdicts.task, labels))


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
    table = _with_totals(worst_first(found), totals, task)
    return _public(
        table.with_columns(hint=hints.hint(), column=naming.column_name(task)), task, labels
    )


def _finish_many(
    findings: Compact, totals: pl.LazyFrame, task: Task, labels: Sequence[str]
) -> pl.DataFrame:
    """Do what `finish` does, faster. Fetching a finding's own field misses the cache, so they are few."""
    shared = _now(
        _with_totals(findings.shared.lazy(), totals, task).with_columns(
            column=naming.column_name(task)
        )
    ).rechunk()
    own = findings.own
    own = frame_of(pool.run(lambda name: own.drop_in_place(name).rechunk(), own.columns))
    steps = (
        partial(_order, Compact(own, shared)),
        lambda: hints.may_have_hint(own["number"], shared["sum"][own[PLACE]]),
    )
    order, may_have_hint = pool.run(call, steps)
    telling = may_have_hint[order].arg_true()
    hinted = Compact(own[order[telling]], shared).flat().select(hints.hint()).to_series()
    own.drop_in_place("number")

    def fetched(table: pl.DataFrame, rows: pl.Series) -> list[pl.Series]:
        columns = [table.drop_in_place(name) for name in table.columns if name not in _UNLISTED]
        return pool.run(lambda _: columns.pop()[rows], range(len(columns)))

    table = frame_of(fetched(own, order))
    hint = (
        pl.Series("hint", [None], pl.String).new_from_index(0, len(order)).scatter(telling, hinted)
    )
    return _now(_public(table.hstack([hint, *fetched(shared, table[PLACE])]).lazy(), task, labels))


def _now(plan: pl.LazyFrame) -> pl.DataFrame:
    return plan.collect(engine="in-memory")


def _order(findings: Compact) -> pl.Series:
    """Give the order of `worst_first`. Sorting plain integers is several times faster than that."""
    import numpy as np

    # Each holds a score's leading bits without its sign, inverted, and then its number.
    own, shared = findings
    numbers = np.uint64((1 << own.height.bit_length()) - 1)
    packed = own["score"].to_numpy().view(np.uint64) | (numbers | np.uint64(1 << 63))
    packed ^= np.arange(own.height, dtype=np.uint32)
    np.invert(packed, out=packed)
    packed.sort()
    order = packed.astype(np.uint32) & np.uint32(numbers)
    packed |= numbers
    is_tied = np.append(packed[1:] == packed[:-1], False)
    is_tied[1:] |= is_tied[:-1].copy()
    tied = Compact(own["score", ROW, PLACE][order[is_tied]], shared[[POSITION]]).flat()
    order[is_tied] = _now(worst_first(tied.lazy().with_columns(number=order[is_tied])))["number"]
    return pl.Series(order)


def _with_totals(found: pl.LazyFrame, totals: pl.LazyFrame, task: Task) -> pl.LazyFrame:
    return found.join(
        totals,
        left_on=[*map(carried, range(len(task.by))), POSITION],
        right_on=[*task.keys, POSITION],
        how="left",
        nulls_equal=True,
        maintain_order="left",
    )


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
    fields = _listed(bounds, mixed)
    return {name: fields[name] for name in SHOWN}


def _is_mixed(verdicts: Verdicts) -> bool:
    return naming.is_mixed(verdicts.schema[name] for name in verdicts.task.columns)


def _listed(bounds: Bounds, mixed: bool) -> dict[str, pl.Expr]:
    return _of_value(bounds, mixed) | _of_group(bounds, mixed)


def _of_value(bounds: Bounds, mixed: bool) -> dict[str, pl.Expr]:
    number = as_float(bounds.own, bounds.dtype)
    return {"value": spelled(bounds, bounds.own, mixed), "score": bounds.score(), "number": number}


def _of_group(bounds: Bounds, mixed: bool) -> dict[str, pl.Expr]:
    kind = "shown" if bounds.dtype.is_temporal() else "fence"
    fences = {str(side): bounds.term(kind, side) for side in SIDES}
    fences = {n: naming.as_text(e, bounds.dtype) if mixed else e for n, e in fences.items()}
    return fences | {"kind": hints.kind(bounds.dtype)}
