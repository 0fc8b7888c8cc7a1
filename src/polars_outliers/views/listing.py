"""The table with a row for each outlying value."""

from collections.abc import Sequence

import polars as pl

from polars_outliers.base.columns import as_float
from polars_outliers.engines.bounds import Bounds
from polars_outliers.engines.task import Task
from polars_outliers.engines.verdicts import POSITION, ROW, Verdicts, carried
from polars_outliers.rules.base import SIDES
from polars_outliers.views import hints, naming

SHOWN = ("value", *SIDES, "score")


def theirs(task: Task, labels: Sequence[str]) -> list[str]:
    """Name the user's columns that a listing has."""
    return list(dict.fromkeys([*task.by, *labels]))


def outliers(verdicts: Verdicts, labels: Sequence[str]) -> pl.LazyFrame:
    """List the outliers, worst first."""
    return finish(found(verdicts, labels), verdicts.totals(), verdicts.task, labels)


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
    names = theirs(task, labels)
    # After the sort, so that one reading of a scan can feed both sides with neither one waiting.
    table = worst_first(found).join(
        totals,
        left_on=[*map(carried, range(len(task.by))), POSITION],
        right_on=[*task.keys, POSITION],
        how="left",
        nulls_equal=True,
        maintain_order="left",
    )
    ours = {"row": pl.col(ROW).cast(pl.Int64), "column": naming.column_name(task)}
    ours |= {name: pl.col(name) for name in SHOWN} | {"hint": hints.hint()}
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
