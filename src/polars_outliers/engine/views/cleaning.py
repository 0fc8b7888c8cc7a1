"""What becomes of the outliers: flags, rows that go, new values, and the record of those."""

from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import Literal, get_args

import polars as pl

from polars_outliers.base.columns import col
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.formulas import Formulas
from polars_outliers.engine.verdicts import POSITION, ROW, Column, Verdicts
from polars_outliers.engine.views import fills, listing, naming
from polars_outliers.rules.fences import SIDES

Action = Literal["drop", "cap", "null", "expected", "previous", "interpolate"]
# The actions that take a value from other rows, so that a group must be cleaned whole.
NEEDS_NEIGHBOURS: tuple[str, ...] = get_args(fills.Fill)
STAYS = "stays"


def flags(verdicts: Verdicts, suffix: str) -> dict[str, Column]:
    """Give a flag for each column."""
    return {name + suffix: verdicts.flag(name) for name in verdicts.task.columns}


def fences(verdicts: Verdicts) -> dict[str, Column]:
    """Give each row's fences."""
    found = verdicts.every_row(_fences)
    return {f"{name}_{side}": own[side] for name, own in found.items() for side in SIDES}


def any_outlier(verdicts: Verdicts) -> Column:
    """Tell for each row whether it holds an outlier."""
    flags = list(map(verdicts.flag, verdicts.task.columns))
    # A chain of expressions would be as deep as the frame is wide.
    return pl.any_horizontal(flags) if isinstance(flags[0], pl.Expr) else reduce(or_, flags)


def count_outlier_rows(verdicts: EagerVerdicts) -> int:
    """Count the rows that hold an outlier."""
    return int(verdicts.select({"any": any_outlier(verdicts)}).to_series().sum())


def cleaned(verdicts: Verdicts, action: Action, spared: Column | None) -> dict[str, Column]:
    """Give the cleaned columns, or for `drop` whether each row `STAYS`."""
    if action == "drop":
        return {STAYS: ~_unless(any_outlier(verdicts), spared)}
    if action == "null":
        gone = {name: _unless(verdicts.flag(name), spared) for name in verdicts.task.columns}
        return {name: pl.when(~flag).then(col(name)) for name, flag in gone.items()}
    if action == "cap" and spared is None and not isinstance(verdicts, EagerVerdicts):
        return verdicts.new_values(all_capped)
    return verdicts.put(new_values(verdicts, action), spared)


def new_values(verdicts: Verdicts, action: Action) -> dict[str, Column]:
    """Give what an action puts in the place of each column's outliers."""
    if action == "previous" or action == "interpolate":
        return fills.new_values(verdicts, action)
    return verdicts.new_values({"cap": capped, "expected": _expected}.get(action, _nothing))


def replacements(
    verdicts: EagerVerdicts, action: Action, spared: pl.Series | None
) -> dict[str, pl.DataFrame]:
    """Give for each column the `ROW` and the `new` value, in its type, of all that is changed."""
    tables, names = {}, verdicts.task.columns
    if action in ("null", "drop"):  # These need no look at the old values.
        new_ones: Mapping[str, Column] = {
            name: verdicts.column(name).clear(len(verdicts.outlier_rows(name))) for name in names
        }
    else:
        new_ones = new_values(verdicts, action)
    for name, new in new_ones.items():
        table = pl.DataFrame({ROW: verdicts.outlier_rows(name), "new": new})
        tables[name] = table if spared is None else table.filter(~spared[table[ROW]])
    return tables


def changes(verdicts: EagerVerdicts, replaced: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """Record some `replacements` in row order: `ROW`, `column`, `value`, `new_value`, and so on."""
    task, schema = verdicts.task, verdicts.schema
    mixed = naming.is_mixed(schema[name] for name in task.columns)
    new = (
        table.lazy().select(
            ROW,
            pl.lit(task.positions[name], pl.UInt32).alias(POSITION),
            new_value=listing.spelled(verdicts.formulas(name), pl.col("new"), mixed),
        )
        for name, table in replaced.items()
    )
    table = verdicts.findings(listing.described, mixed).join(pl.concat(new), on=[ROW, POSITION])
    column = naming.column_name(task).alias("column")
    ordered = table.sort(ROW, POSITION).select(ROW, column, "value", "new_value", *SIDES, "score")
    return ordered.collect(engine="in-memory")


def capped(formulas: Formulas) -> dict[str, pl.Expr]:
    """Give the value that is nearest an outlier inside its fences."""
    if formulas.dtype == pl.Null:
        return _nothing(formulas)
    return {
        "new": formulas.plausible(formulas.by_side(lambda side: formulas.term(Formulas.cap, side)))
    }


def all_capped(formulas: Formulas) -> dict[str, pl.Expr]:
    """Give every value, with the outliers `capped`, in fewer passes than it takes to `put` them."""
    new = formulas.value
    for side in reversed(formulas.sides if formulas.dtype != pl.Null else []):
        cap = formulas.plausible(formulas.term(Formulas.cap, side))
        new = pl.when(formulas.beyond(side)).then(cap).otherwise(new)
    return {"new": new}


def _expected(formulas: Formulas) -> dict[str, pl.Expr]:
    if formulas.dtype == pl.Null:
        return _nothing(formulas)
    return {"new": formulas.plausible(formulas.term(Formulas.expected))}


def _nothing(formulas: Formulas) -> dict[str, pl.Expr]:
    return {"new": pl.when(formulas.value.is_null()).then(formulas.value)}


def _fences(formulas: Formulas) -> dict[str, pl.Expr]:
    return {side: formulas.term(Formulas.shown, side) for side in SIDES}


def _unless(flag: Column, spared: Column | None) -> Column:
    return flag if spared is None else flag & ~spared
