"""The tables with a row for each group and column: `fences` and `summary`."""

from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from polars_outliers.base.columns import struct
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.formulas import Formulas
from polars_outliers.engine.parameters import Parameters
from polars_outliers.engine.polars.native import NativeVerdicts
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import COUNTS, POSITION
from polars_outliers.engine.views import naming
from polars_outliers.rules.base import Scope
from polars_outliers.rules.fences import SIDES, Fields


def summary(counts: pl.LazyFrame, task: Task) -> pl.LazyFrame:
    """Show what became of each group's values."""
    return finish(counts, task, ["status", *COUNTS])


def summarise(batches: Iterable[EagerVerdicts]) -> pl.DataFrame:
    """Give the `summary` of the batches that one model judged, or of a single one."""
    counts = None
    for verdicts in batches:
        own, task = verdicts.counts(), verdicts.task
        counts = (
            own if counts is None else merge_counts(pl.concat([counts, own]), task).collect().lazy()
        )
    assert counts is not None
    return summary(counts, task).collect(engine="in-memory")


def merge_counts(counts: pl.LazyFrame, task: Task) -> pl.LazyFrame:
    """Add up the counts of several batches that one model judged."""
    others = pl.exclude(*task.keys, POSITION, "status")
    return counts.group_by(*task.keys, POSITION).agg(pl.col("status").min(), others.sum())


def fences(learned: Parameters | NativeVerdicts) -> pl.LazyFrame:
    """Show what was learned."""
    task = learned.task
    tables = learned.show(_numbers, naming.is_mixed(task.dtypes[name] for name in task.columns))
    table = pl.concat(tables, how="diagonal_relaxed")
    names = [name for name in table.collect_schema() if name not in (*task.keys, POSITION)]
    # Rules of several kinds each bring their own numbers, and the fences close the row.
    return finish(table, task, sorted(names, key=lambda name: name in SIDES))


def _numbers(formulas: Formulas, mixed: bool) -> Mapping[str, pl.Expr]:
    if len(formulas.bound_rules) == 1:
        return _flattened(_of_rule(formulas, mixed))
    counts = (get("n") for get in formulas.lookups)
    fields = {"n": pl.max_horizontal(counts), "status": formulas.status()}
    for bound in formulas.bound_rules:
        name = kind = type(bound.rule).__name__.lower()
        repeat = 1
        while name in fields:
            repeat += 1
            name = f"{kind}_{repeat}"
        own = _flattened(_of_rule(formulas.only(bound.__eq__), mixed))
        fields[name] = struct(own | {"status": naming.status_name(own["status"])})
    return fields | _constant_fences(formulas, mixed)


def _of_rule(formulas: Formulas, mixed: bool) -> Fields:
    [bound], [get], dtype = formulas.bound_rules, formulas.lookups, formulas.dtype

    def place(number: pl.Expr) -> pl.Expr:
        number = number.exp() if bound.is_logged else number
        number = formulas.rounding.nearest(number) if dtype.is_temporal() else number
        return naming.as_text(number, dtype) if mixed else number

    numbers = bound.rule.numbers(get, bound, place)
    return {"n": get("n"), "status": get("status"), **numbers, **_constant_fences(formulas, mixed)}


def _constant_fences(formulas: Formulas, mixed: bool) -> dict[str, pl.Expr]:
    constant = formulas.only(lambda bound: bound.rule.scope is Scope.GROUP)
    shown = {str(side): constant.shown(side) for side in SIDES if constant.bound_rules}
    return {n: naming.as_text(e, formulas.dtype) if mixed else e for n, e in shown.items()}


def _flattened(fields: Fields) -> dict[str, pl.Expr]:
    return {n: e if isinstance(e, pl.Expr) else struct(_flattened(e)) for n, e in fields.items()}


def finish(table: pl.LazyFrame, task: Task, names: Sequence[str]) -> pl.LazyFrame:
    """Sort a table of groups and columns, and give it the user's names."""
    ours = {"column": naming.column_name(task), **{name: pl.col(name) for name in names}}
    ours["status"] = naming.status_name(ours["status"])
    keys = [pl.col(key).alias(name) for key, name in task.keys.items()]
    ordered = table.sort(*task.keys, POSITION, nulls_last=True)
    return ordered.select(*keys, *naming.named(ours, task.by))
