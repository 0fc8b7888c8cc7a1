"""From measured statistics to a group's status and fences."""

from collections import defaultdict
from functools import cache

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.columns import struct
from polars_outliers.plans.task import Task
from polars_outliers.rules.base import SIDES, LevelRule, Lookup

Kind = tuple[LevelRule, pl.DataType]


def code(value: int) -> pl.Expr:
    """Return a status as an expression."""
    return pl.lit(value, pl.UInt8)


def steps(rule: LevelRule, dtype: pl.DataType, get: Lookup) -> list[dict[str, pl.Expr]]:
    """Give the fields to add to a rule's statistics. Each step may use the one before."""
    band = rule.band(get, dtype)._asdict()
    overflows = ~band["spread"].is_finite() if rule.statistics else pl.lit(False)
    band["status"] = (
        pl.when(get("n") < rule.fewest_rows)
        .then(code(status.TOO_SMALL))
        .when(overflows)
        .then(code(status.SINGULAR))
        .when(band.pop("flat"))
        .then(code(status.ZERO_SPREAD))
        .otherwise(code(status.OK))
    )
    # Values near the largest float can overflow a fence, which then holds nothing back.
    fences: dict[str, pl.Expr] = {
        side: pl.when(get("status") == status.OK, get(side).is_finite()).then(get(side))
        if side in rule.sides
        else pl.lit(None, pl.Float64)
        for side in SIDES
    }
    return [band, fences]


def settle(measured: pl.Expr, rule: LevelRule, dtype: pl.DataType) -> pl.Expr:
    """Add status and fences to a struct of statistics."""
    for step in steps(rule, dtype, pl.field):
        measured = measured.struct.with_fields(**step)
    return measured


def kinds(task: Task) -> dict[Kind, list[str]]:
    """Gather the level checks that share a formula, so that it is built once for many columns."""
    found = defaultdict(list)
    for check in task.checks:
        if isinstance(check.rule, LevelRule):
            found[check.rule, task.dtypes[check.column]].append(check.name)
    return found


def settle_table(measured: pl.LazyFrame, task: Task) -> pl.LazyFrame:
    """Settle every check of a table. The kernels have settled the lines already."""
    # Structs are built anew, since `with_fields` plans in time quadratic in a table's width.
    stages: dict[int, dict[str, pl.Expr]] = defaultdict(dict)
    for (rule, dtype), names in kinds(task).items():
        for name in names:
            get, known = cache(pl.col(name).struct.field), ["n", *rule.statistics]
            for i, step in enumerate(steps(rule, dtype, get)):
                fields = {field: get(field) for field in known} | step
                stages[i][name], known = struct(fields), list(fields)
    for stage in stages.values():
        measured = measured.with_columns(**stage)
    return measured


def fall_back(groups: pl.LazyFrame, overall: pl.LazyFrame, task: Task) -> pl.LazyFrame:
    """Give groups that are too small the parameters of all rows together."""
    chosen = {}
    for name, dtype in overall.collect_schema().items():
        assert isinstance(dtype, pl.Struct)
        own, other = pl.col(name).struct.field, pl.col(f"{name}_overall").struct.field
        fields = {field.name: other(field.name) for field in dtype.fields}
        lent = struct(fields | {"n": own("n"), "status": code(status.FALLBACK)})
        lends = pl.when(own("status") == status.TOO_SMALL, other("status") == status.OK)
        chosen[name] = lends.then(lent).otherwise(pl.col(name))
    return groups.join(overall, how="cross", suffix="_overall").select(*task.keys, **chosen)


def for_unseen(groups: pl.DataFrame, overall: pl.DataFrame | None, task: Task) -> pl.DataFrame:
    """Give the one row of parameters that holds for groups outside the table."""
    row, schema = {}, groups.schema
    for check in task.checks:
        dtype = schema[check.name]
        found = overall[check.name].item() if overall is not None else None
        if isinstance(check.rule, LevelRule) and not check.rule.statistics:
            empty = pl.struct(n=pl.lit(0, pl.Int64))
            found = pl.select(settle(empty, check.rule, task.dtypes[check.column])).item()
        elif found is not None and found["status"] == status.OK:
            found |= {"n": 0, "status": status.FALLBACK}
        else:
            found = {"n": 0, "status": status.UNSEEN}
        row[check.name] = pl.Series([found], dtype=dtype)
    return pl.DataFrame(row)
