"""The warning about groups that could not be judged."""

import inspect
import warnings
from pathlib import Path

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.columns import col
from polars_outliers.base.errors import UnjudgedWarning
from polars_outliers.plans import long
from polars_outliers.plans.attach import Attachment
from polars_outliers.plans.learn import Learned, collect
from polars_outliers.plans.tables import column_status
from polars_outliers.plans.task import Task

_PACKAGE = str(Path(__file__).parents[1])
_SHOWN = 6


def tally(frame: pl.DataFrame, learned: Learned) -> pl.LazyFrame:
    """Give the position, `status` and `n` of each group and column."""
    task = learned.task
    if learned.unseen is None:
        columns = [
            {"status": column_status(checks), "n": pl.col(checks[0].name).struct.field("n")}
            for checks in task.checks_of.values()
        ]
        return long.stack(learned.groups.lazy(), [], columns)
    attachment = Attachment(learned, frame.schema)
    statuses = [attachment.fences(column).status() for column in task.rules]
    present = [(~attachment.fences(name).missing()).sum().alias(name) for name in task.rules]
    # Counting costs a pass over the values, which the keys alone usually show to be needless.
    keys = frame.lazy().select(map(col, task.by)).unique() if task.by else frame.lazy().head(1)
    worst = collect(attachment.attach(keys).select(pl.max_horizontal(statuses).max())).item()
    rows = frame.lazy() if (worst or 0) > status.FALLBACK else frame.clear().lazy()
    counts = rows.group_by(map(col, task.by)).agg(present) if task.by else rows.select(present)
    columns = [
        {"status": code, "n": col(column)}
        for code, column in zip(statuses, task.rules, strict=True)
    ]
    return long.stack(attachment.attach(counts), [], columns)


def warn(groups: pl.LazyFrame, task: Task) -> None:
    """Warn once if any group of a `tally` holds values that were not judged."""
    counts = collect(
        groups.filter(pl.col("status") > status.FALLBACK, pl.col("n") > 0)
        .group_by(long.POSITION, "status")
        .agg(pl.len(), pl.col("n").sum())
        .sort(long.POSITION, "status")
    )
    if counts.is_empty():
        return
    columns = list(task.rules)
    parts = [
        f"{columns[position]!r}: {_count(values, 'value')} in {_count(size, 'group')} "
        f"({status.NAMES[code]})"
        for position, code, size, values in counts.head(_SHOWN).iter_rows()
    ]
    if counts.height > _SHOWN:
        parts.append(f"and {_count(int(counts['n'][_SHOWN:].sum()), 'more value')}")
    message = f"Left unjudged, and kept: {'; '.join(parts)}. summary() lists every group."
    warnings.warn(message, UnjudgedWarning, stacklevel=_callers_level())


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _callers_level() -> int:
    level, frame = 0, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    return level
