"""The table with a row for each outlying value."""

from collections.abc import Sequence

import polars as pl

from polars_outliers.base.columns import PREFIX, as_float, col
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
    if suspects is None:
        flagged = pl.any_horizontal(fields["flag"] for fields in columns)
        rows = attachment.attach(frame.with_row_index(ROW)).filter(flagged)
    else:
        rows = attachment.attach(suspects)
    found = long.stack(rows.with_columns(**carried), [ROW, *carried], columns).filter("flag")
    found = found.sort(pl.col("score").abs(), ROW, long.POSITION, descending=[True, False, False])
    # After the sort, so that one reading of a scan can feed both sides with neither one waiting.
    keys = dict(list(carried.items())[: len(task.by)])
    found = found.join(
        _totals(frame, attachment, keys),
        on=[*keys, long.POSITION],
        how="left",
        nulls_equal=True,
        maintain_order="left",
    )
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


def _totals(frame: pl.LazyFrame, attachment: Attachment, keys: dict[str, pl.Expr]) -> pl.LazyFrame:
    sums: dict[str, pl.Expr] = {}
    columns = []
    for i, column in enumerate(attachment.task.rules):
        totals = hints.totals(col(column), attachment.schema[column])
        sums |= {f"{PREFIX}{name}{i}": total for name, total in totals.items()}
        columns.append({name: pl.col(f"{PREFIX}{name}{i}") for name in totals})
    named = [key.alias(name) for name, key in keys.items()]
    table = frame.group_by(named).agg(**sums) if keys else frame.select(**sums)
    return long.stack(table, list(keys), columns)
