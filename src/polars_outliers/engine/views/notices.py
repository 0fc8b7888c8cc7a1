"""Warnings about groups that could not be judged, and about groups that have moved."""

import inspect
import warnings
from pathlib import Path

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.errors import MovedWarning, UnjudgedWarning
from polars_outliers.engine.judged import Judged
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import POSITION

_PACKAGE = str(Path(__file__).parents[2])
_SHOWN = 6
# A group has moved if learned fences flag more than this share of at least this many values.
MOVED_SHARE, MOVED_VALUES = 0.5, 20


def moved(counts: pl.DataFrame, share: float = MOVED_SHARE) -> pl.DataFrame:
    """Keep the counts of the groups that have moved, the largest first, and add their `values`."""
    values = counts["rows"] - counts["missing"]
    has_moved = (values >= MOVED_VALUES) & (counts["learned"] / values > share)
    found = counts.hstack([values.alias("values")]).filter(has_moved)
    return found.sort("learned", descending=True, maintain_order=True) if found.height else found


def describe_moved(groups: pl.DataFrame, task: Task) -> str:
    """Name some groups that `moved` gave."""
    parts = []
    for group in groups.head(_SHOWN).iter_rows(named=True):
        keys = ", ".join(f"{name}={group[key]!r}" for key, name in task.keys.items())
        column = task.columns[group[POSITION]]
        where = f" where {keys}" if keys else ""
        parts.append(f"{group['learned']:,} of {group['values']:,} values of {column!r}{where}")
    more = [f"and {_count(groups.height - _SHOWN, 'more group')}"] * (groups.height > _SHOWN)
    return "; ".join([*parts, *more])


def warn_moved(verdicts: Judged) -> None:
    """Warn once if a model flags most of any group."""
    if verdicts.frame.height < MOVED_VALUES or not verdicts.may_flag_over(
        MOVED_SHARE, MOVED_VALUES
    ):
        return
    if (groups := moved(verdicts.counted)).height:
        message = (
            f"Most of a group lies beyond the model's fences, so it has probably moved: "
            f"{describe_moved(groups, verdicts.task)}. Check the batch, or fit again."
        )
        warnings.warn(message, MovedWarning, stacklevel=_callers_level())


def warn_unjudged(verdicts: Judged) -> None:
    """Warn once if any group holds values, and none of them has learned fences."""
    if verdicts.all_judged:
        return
    beyond_a_range = pl.col("below") + pl.col("above") - pl.col("learned")
    none_judged = pl.col("unjudged") + pl.col("missing") + beyond_a_range == pl.col("rows")
    counts = (
        verdicts.counts()
        .filter((pl.col("status") > status.FALLBACK) | none_judged, pl.col("unjudged") > 0)
        .group_by(POSITION, "status")
        .agg(pl.len(), pl.col("unjudged").sum())
        .sort(POSITION, "status")
        .collect(engine="in-memory")
    )
    if counts.is_empty():
        return
    parts = [
        f"{verdicts.task.columns[position]!r}: {_count(values, 'value')} in "
        f"{_count(size, 'group')} ({_reason(code, verdicts.task, position)})"
        for position, code, size, values in counts.head(_SHOWN).iter_rows()
    ]
    if counts.height > _SHOWN:
        parts.append(f"and {_count(int(counts['unjudged'][_SHOWN:].sum()), 'more value')}")
    message = f"Left unjudged, and kept: {'; '.join(parts)}. summary() lists every group."
    if (counts["status"] == status.POOR_FIT).any():
        message += " Positive, skewed values may suit the rule with log=True."
    warnings.warn(message, UnjudgedWarning, stacklevel=_callers_level())


def _reason(code: int, task: Task, position: int) -> str:
    if code > status.FALLBACK:
        return status.NAMES[code]
    rules = task.rules[task.columns[position]]
    reasons = {
        "too few neighbours": any(rule.needs_neighbours for rule in rules),
        "no usable predictors": any(rule.predictors or rule.is_joint for rule in rules),
        f"no {task.order_by!r}": task.order_by is not None,
    }
    return ", or ".join(reason for reason, may_hold in reasons.items() if may_hold)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _callers_level() -> int:
    level, frame = 0, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    return level
