"""The table with a row for each outlying value."""

from collections.abc import Sequence

import polars as pl

from polars_outliers.columns import PREFIX, as_float, col
from polars_outliers.plans import hints, long
from polars_outliers.plans.attach import Attachment
from polars_outliers.plans.cap import shown_fence
from polars_outliers.rules.base import SIDES

ROW = f"{PREFIX}row"


def outliers_table(
    frame: pl.LazyFrame,
    attachment: Attachment,
    labels: Sequence[str],
    suspects: pl.LazyFrame | None = None,
) -> pl.LazyFrame:
    """List the outliers, worst first. `suspects`, if known, are the numbered rows with any."""
    task, schema = attachment.task, attachment.schema
    theirs = list(dict.fromkeys([*task.by, *labels]))
    carried = {f"{PREFIX}label{i}": col(name) for i, name in enumerate(theirs)}
    mixed = long.is_mixed(schema[column] for column in task.rules)
    columns = [_fields(attachment, column, mixed) for column in task.rules]
    sums = {}
    for i, (column, fields) in enumerate(zip(task.rules, columns, strict=True)):
        for name, total in hints.totals(col(column), schema[column]).items():
            sums[f"{PREFIX}{name}{i}"], fields[name] = total, pl.col(f"{PREFIX}{name}{i}")
    keys = {f"{PREFIX}group{i}": col(name) for i, name in enumerate(task.by)}
    if suspects is None:
        flagged = pl.any_horizontal(fields["flag"] for fields in columns)
        rows = _flagged_rows(attachment.attach(frame.with_row_index(ROW)), flagged, keys, sums)
    elif keys:
        totals = frame.group_by(**keys).agg(**sums)
        rows = attachment.attach(suspects).with_columns(**keys)
        rows = rows.join(totals, on=list(keys), how="left", nulls_equal=True)
    else:
        rows = attachment.attach(suspects).join(frame.select(**sums), how="cross")
    found = long.stack(rows.with_columns(**carried), [ROW, *carried], columns).filter("flag")
    error = long.by_position(hints.precision(schema[column]) for column in task.rules)
    row, *ours = long.named(
        {
            "row": pl.col(ROW).cast(pl.Int64),
            "column": long.by_position(task.rules),
            **{name: pl.col(name) for name in ("value", *SIDES, "score")},
            "hint": hints.hint(*map(pl.col, ("number", "placeholder", "sum", "parts")), error),  # type: ignore[call-arg]
        },
        theirs,
    )
    found = found.sort(pl.col("score").abs(), ROW, long.POSITION, descending=[True, False, False])
    restored = [pl.col(label).alias(name) for label, name in zip(carried, theirs, strict=True)]
    return found.select(row, *restored, *ours)


def _fields(attachment: Attachment, column: str, mixed: bool) -> dict[str, pl.Expr]:
    fences = attachment.fences(column)
    dtype, number = fences.dtype, as_float(col(column), fences.dtype)
    shown = {"value": col(column) if dtype.is_temporal() else number}
    shown |= {side: shown_fence(fences, side) for side in SIDES}
    return {
        **{name: long.as_text(field, dtype) if mixed else field for name, field in shown.items()},
        "flag": fences.flag(),
        "score": fences.score(),
        "number": number,
        "placeholder": hints.is_placeholder(col(column), dtype),
    }


def _flagged_rows(
    rows: pl.LazyFrame, flagged: pl.Expr, keys: dict[str, pl.Expr], sums: dict[str, pl.Expr]
) -> pl.LazyFrame:
    """Give the flagged rows with their groups' sums, from one reading.

    Given two readings of a scan, Polars would keep all of it in memory for the second. So each
    flagged row becomes a group of its own, and the others fold into one for each key.
    """
    own = f"{PREFIX}own"
    rows = rows.with_columns(pl.when(flagged).then(pl.col(ROW)).alias(own), **keys)
    folded = rows.group_by(own, *keys).agg(pl.all().first(), **sums)
    totals = pl.col(list(sums)).sum()
    folded = folded.with_columns(totals.over(list(keys)) if keys else totals)
    return folded.filter(pl.col(own).is_not_null())
