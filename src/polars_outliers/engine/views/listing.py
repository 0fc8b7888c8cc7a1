"""The table with a row for each outlying value."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import polars as pl

from polars_outliers.base.columns import as_float, frame_of
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.formulas import Formulas
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import PLACE, POSITION, ROW, Compact, Verdicts, carried
from polars_outliers.engine.views import hints, naming
from polars_outliers.kernels.sources import pool
from polars_outliers.rules.fences import SIDES

SHOWN = ("value", *SIDES, "score")
# Of some `ranked` findings: the worst score, and the first row that has it.
WORST_ROW = pl.max("worst"), pl.col(ROW).get(pl.col("worst").arg_max())
# From this many findings, sorting them and seeking their hints repays loading NumPy.
_MANY = 20_000
_MOST_COLUMNS = 2**20
_UNLISTED = ("number", "kind", "sum", "parts", POSITION)


def theirs(task: Task, labels: Sequence[str]) -> list[str]:
    """Name the user's columns that a listing has."""
    return list(dict.fromkeys([*task.by, *labels]))


def outliers(batches: Iterable[EagerVerdicts], labels: Sequence[str]) -> pl.DataFrame:
    """List the outliers of consecutive batches, worst first. Only the findings are held."""
    parts, totals, first = [], list[pl.LazyFrame](), 0
    for verdicts in batches:
        parts.append(_compact(verdicts, labels, first))
        task, first = verdicts.task, first + verdicts.frame.height
        totals.append(verdicts.totals())
        if len(totals) > 1:
            totals = [_now(merge_totals(pl.concat(totals), task)).lazy()]
    findings = Compact.of(parts)
    del parts, verdicts
    if findings.own.height < _MANY:
        return _now(finish(findings.flat().lazy(), totals[0], task, labels))
    return _finish_many(findings, totals[0], task, labels)


def _compact(verdicts: EagerVerdicts, labels: Sequence[str], first: int) -> Compact:
    """Give the findings of a batch whose rows count from `first`."""
    views = (_of_value, _of_group) if verdicts.is_constant else (_listed, None)
    own, shared = verdicts.compact(*views, _is_mixed(verdicts), carry=theirs(verdicts.task, labels))
    if shared.height > max(own.height, _MANY):
        # Groups without findings would pile up over the batches.
        shared = shared[own[PLACE]]
        own = own.with_columns(pl.int_range(own.height, dtype=pl.UInt32).alias(PLACE))
    return Compact(own.with_columns(own[ROW].cast(pl.Int64) + first) if first else own, shared)


def found(verdicts: Verdicts, labels: Sequence[str]) -> pl.LazyFrame:
    """Give the findings that `finish` lists. Those of several batches may be stacked."""
    return verdicts.findings(_listed, _is_mixed(verdicts), carry=theirs(verdicts.task, labels))


def ranked(verdicts: EagerVerdicts, column: str) -> pl.DataFrame:
    """Give a column's findings in brief: `ROW`, `group`, `number`, and |score| as `worst`."""
    rows = verdicts.outlier_rows(column)
    groups = verdicts.backend.codes[rows].alias("group")
    return verdicts.at(column, rows, _ranked).hstack([rows.alias(ROW), groups])


def found_at(
    verdicts: EagerVerdicts, cells: Mapping[str, pl.Series], labels: Sequence[str]
) -> pl.DataFrame:
    """Give what `found` does, for the findings in some rows of each column."""
    task, mixed = verdicts.task, _is_mixed(verdicts)
    carry = [verdicts.column(name).alias(carried(i)) for i, name in enumerate(theirs(task, labels))]
    parts = (
        verdicts.at(name, rows, _listed, mixed)
        .hstack([rows.alias(ROW), *(each[rows] for each in carry)])
        .with_columns(pl.lit(task.positions[name], pl.UInt32).alias(POSITION))
        for name, rows in cells.items()
    )
    return pl.concat(parts, how="vertical_relaxed")


def merge_totals(totals: pl.LazyFrame, task: Task) -> pl.LazyFrame:
    """Add up the totals of several batches."""
    return totals.group_by(*task.keys, POSITION).agg(pl.col("sum", "parts").sum())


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
    """Do what `finish` does, but move few fields, since each move misses the cache.

    It empties the `findings` on its way, to save memory.
    """
    named = findings.shared.lazy().with_columns(column=naming.column_name(task))
    shared, own = _now(_with_totals(named, totals, task)).rechunk(), findings.own
    # Where fences vary by row, the findings have their own `kind`.
    evidence = [own[PLACE], *(own.drop_in_place(name) for name in own.columns if name in _UNLISTED)]
    steps: list[Callable[[], Any]] = [
        partial(order_of, Compact(own["score", ROW, PLACE], shared)),
        partial(_hints, Compact(frame_of(evidence), shared)),
        *(own.drop_in_place(name).rechunk for name in own.columns),
    ]
    del evidence
    order, hinted, *columns = _run(steps)
    own = frame_of(columns + ([] if hinted is None else [hinted]))
    del columns, hinted
    places = own.drop_in_place(PLACE)[order]
    steps = [partial(_fetched, own.drop_in_place(name), order) for name in own.columns]
    steps += (partial(_fetched, each, places) for each in shared if each.name not in _UNLISTED)
    table = frame_of(_run(steps))
    if "hint" not in table.columns:
        table = table.with_columns(hint=pl.lit(None, pl.String))
    return _now(_public(table.lazy(), task, labels))


def _run(steps: list[Callable[[], Any]]) -> list[Any]:
    """Run steps on all threads. It empties the list, so that each frees what it has read."""
    waiting = dict(enumerate(steps))
    steps.clear()
    return pool.run(lambda i: waiting.pop(i)(), range(len(waiting)))


def _hints(findings: Compact) -> pl.Series | None:
    """Give each finding's hint, or None if none has one."""
    own, shared = findings
    rows = hints.suspects(own["number"], own[PLACE], shared["sum"])
    found = (
        Compact(frame_of([each[rows] for each in own]), shared)
        .flat()
        .select(hint=hints.hint())
        .to_series()
    )
    if found.null_count() == len(found):
        return None
    return found.clear(own.height).scatter(rows, found)


def _fetched(column: pl.Series, rows: pl.Series) -> pl.Series:
    return column[rows].cast(pl.Int64) if column.name == ROW else column[rows]


def _now(plan: pl.LazyFrame) -> pl.DataFrame:
    return plan.collect(engine="in-memory")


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


def spelled(formulas: Formulas, values: pl.Expr, mixed: bool) -> pl.Expr:
    """Show values of a column's type as a listing does."""
    shown = values if formulas.dtype.is_temporal() else as_float(values, formulas.dtype)
    return naming.as_text(shown, formulas.dtype) if mixed else shown


def described(formulas: Formulas, mixed: bool) -> dict[str, pl.Expr]:
    """Give the fields that are `SHOWN`."""
    fields = _listed(formulas, mixed)
    return {name: fields[name] for name in SHOWN}


def _ranked(formulas: Formulas) -> dict[str, pl.Expr]:
    return {"number": as_float(formulas.value, formulas.dtype), "worst": formulas.score().abs()}


def _is_mixed(verdicts: Verdicts) -> bool:
    return naming.is_mixed(verdicts.schema[name] for name in verdicts.task.columns)


def _listed(formulas: Formulas, mixed: bool) -> dict[str, pl.Expr]:
    return _of_value(formulas, mixed) | _of_group(formulas, mixed)


def _of_value(formulas: Formulas, mixed: bool) -> dict[str, pl.Expr]:
    number = as_float(formulas.value, formulas.dtype)
    return {
        "value": spelled(formulas, formulas.value, mixed),
        "score": formulas.score(),
        "number": number,
    }


def _of_group(formulas: Formulas, mixed: bool) -> dict[str, pl.Expr]:
    fences = {str(side): formulas.term(Formulas.shown, side) for side in SIDES}
    fences = {n: naming.as_text(e, formulas.dtype) if mixed else e for n, e in fences.items()}
    return fences | {"kind": hints.kind(formulas.dtype)}


def worst_first(found: pl.LazyFrame) -> pl.LazyFrame:
    """Sort findings by the size of their scores."""
    # One integer sorts twice as fast as three keys. A size's bits are in the order of its value.
    size = pl.col("score").abs().reinterpret(dtype=pl.Int64).cast(pl.Int128)
    place = pl.col(ROW).cast(pl.Int64) * _MOST_COLUMNS + pl.col(POSITION)
    return found.sort(place - size * 2**63)


def order_of(findings: Compact) -> pl.Series:
    """Give the order of `worst_first`. Sorting plain integers is several times faster than that."""
    import numpy as np

    # Each holds a score's leading bits without its sign, inverted, and then its number.
    own, shared = findings
    numbers = np.uint64((1 << own.height.bit_length()) - 1)
    packed, order = np.empty(own.height, np.uint64), np.empty(own.height, np.uint32)
    for start in range(0, own.height, hints.SLICE_ROWS):
        part = packed[start : start + hints.SLICE_ROWS]
        scores = own["score"].slice(start, len(part)).to_numpy().view(np.uint64)
        np.bitwise_or(scores, numbers | np.uint64(1 << 63), out=part)
        part ^= np.arange(start, start + len(part), dtype=np.uint64)
        np.invert(part, out=part)
    packed.sort()
    np.bitwise_and(packed, numbers, out=order, casting="unsafe")
    packed |= numbers
    is_tied = np.append(packed[1:] == packed[:-1], False)
    is_tied[1:] |= is_tied[:-1].copy()
    if len(ties := np.flatnonzero(is_tied)):
        tied = Compact(own["score", ROW, PLACE][order[ties]], shared[[POSITION]]).flat()
        order[ties] = _now(worst_first(tied.with_columns(number=order[ties]).lazy()))["number"]
    return pl.Series(order)
