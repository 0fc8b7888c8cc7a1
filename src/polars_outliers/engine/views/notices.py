"""Warnings about groups that could not be judged, and about groups that have moved."""

import inspect
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import cast

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.errors import MovedWarning, UnjudgedWarning
from polars_outliers.base.wording import count
from polars_outliers.engine.eager import EagerVerdicts
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import POSITION
from polars_outliers.engine.views.cleaning import count_outlier_rows
from polars_outliers.engine.views.tables import merge_counts
from polars_outliers.rules.base import Scope

_PACKAGE = str(Path(__file__).parents[2])
_SHOWN = 6
# The counts of a stream's batches pile up to this many rows, since each merge is a query.
_UNMERGED_COUNTS = 100_000
# A batch or a group has moved if learned fences flag more than this share of at least so many.
MOVED_SHARE, MOVED_VALUES = 0.5, 20


def moved(counts: pl.DataFrame, share: float = MOVED_SHARE) -> pl.DataFrame:
    """Keep the counts of the groups that have moved, the largest first, and add their `values`."""
    values = counts["rows"] - counts["missing"]
    has_moved = (values >= MOVED_VALUES) & (counts["learned"] / values > share)
    found = counts.hstack([values.alias("values")])
    if not has_moved.any():
        return found.clear()
    return found.filter(has_moved).sort("learned", descending=True, maintain_order=True)


def batch_moved(counts: pl.DataFrame, outlier_rows: int, rows: int) -> bool:
    """Tell whether most rows hold an outlier, with enough of those by learned fences for that."""
    flagged = min(outlier_rows, int(counts["learned"].sum()))
    return rows >= MOVED_VALUES and flagged > MOVED_SHARE * rows


def moved_warning(counts: pl.DataFrame, outlier_rows: int, task: Task) -> MovedWarning | None:
    """Give the warning for a batch of which a model flags most rows, or most of any group.

    `counts` are those of all its rows, and `outlier_rows` of them hold an outlier.
    """
    groups, rows = moved(counts), int(counts["rows"].sum()) // len(task.columns)
    parts = []
    for group in groups.head(_SHOWN).iter_rows(named=True):
        keys = ", ".join(f"{name}={group[key]!r}" for key, name in task.keys.items())
        column = task.columns[group[POSITION]]
        where = f" where {keys}" if keys else ""
        parts.append(f"{group['learned']:,} of {group['values']:,} values of {column!r}{where}")
    if groups.height > _SHOWN:
        parts.append(f"and {count(groups.height - _SHOWN, 'more group')}")
    whole = "a group"
    if batch_moved(counts, outlier_rows, rows):
        parts, whole = [f"{outlier_rows:,} of {rows:,} rows", *parts], "the batch"
    if not parts:
        return None
    return MovedWarning(
        f"Most of {whole} lies beyond the model's fences, so it has probably moved: "
        f"{'; '.join(parts)}. Check the batch, or fit again."
    )


def unjudged_warning(counts: pl.DataFrame, task: Task) -> UnjudgedWarning | None:
    """Give the warning for groups that hold values, of which none has learned fences.

    Where predictors are logged, one value is enough: nothing shows that a zero there is missing.
    """
    unjudged = counts["unjudged"]
    beyond_a_range = counts["below"] + counts["above"] - counts["learned"]
    none_judged = unjudged + counts["missing"] + beyond_a_range == counts["rows"]
    warned = (counts["status"] > status.FALLBACK) | none_judged
    if logged := [task.positions[n] for n in task.columns if _has_logged_predictor(task, n)]:
        warned |= counts[POSITION].is_in(logged)
    if not (warned := warned & (unjudged > 0)).any():
        return None
    # A query would take longer than a pass for each of the few kinds that are shown.
    kinds = (counts[POSITION] * len(status.NAMES) + counts["status"]).filter(warned)
    unjudged, statuses = unjudged.filter(warned), counts["status"].filter(warned)
    parts: list[str] = []
    while len(kinds) and len(parts) < _SHOWN:
        first = cast(int, kinds.min())
        (position, code), is_own = divmod(first, len(status.NAMES)), kinds == first
        values = unjudged.filter(is_own)
        parts.append(
            f"{task.columns[position]!r}: {count(int(values.sum()), 'value')} in "
            f"{count(len(values), 'group')} ({_reason(code, task, position)})"
        )
        kinds, unjudged = kinds.filter(~is_own), unjudged.filter(~is_own)
    if len(kinds):
        parts.append(f"and {count(int(unjudged.sum()), 'more value')}")
    message = f"Left unjudged, and kept: {'; '.join(parts)}. summary() lists every group."
    if (statuses == status.POOR_FIT).any():
        message += " Positive, skewed values may suit the rule with log=True."
    return UnjudgedWarning(message)


def warn(warning: Warning | None) -> None:
    """Give a warning, if there is one, at the user's own line."""
    if warning is not None:
        warnings.warn(warning, stacklevel=_callers_level())


def warn_about(verdicts: EagerVerdicts, kinds: Collection[type[Warning]]) -> None:
    """Give some kinds of warning about rows in memory. Most frames need no counting for that."""
    if UnjudgedWarning in kinds and not verdicts.all_judged:
        warn(unjudged_warning(verdicts.counted, verdicts.task))
    if (
        MovedWarning in kinds
        and (flagged := count_outlier_rows(verdicts)) > MOVED_SHARE * MOVED_VALUES
    ):
        warn(moved_warning(verdicts.counted, flagged, verdicts.task))


def warned(
    batches: Iterator[EagerVerdicts], kinds: Collection[type[Warning]]
) -> Iterator[EagerVerdicts]:
    """Pass on a table's batches, and with the last one give the warnings about them all."""
    verdicts, counts, flagged = next(batches), list[pl.DataFrame](), 0
    task, is_alone = verdicts.task, True

    def note() -> None:
        nonlocal flagged
        flagged += count_outlier_rows(verdicts) if MovedWarning in kinds else 0
        if MovedWarning in kinds or (kinds and not (verdicts.is_constant and verdicts.all_judged)):
            counts.append(verdicts.counted)
        if sum(each.height for each in counts[1:]) > _UNMERGED_COUNTS:
            counts[:] = [merge_counts(pl.concat(counts).lazy(), task).collect()]

    for following in batches:
        yield verdicts
        note()
        verdicts, is_alone = following, False
    if is_alone:
        warn_about(verdicts, kinds)
    else:
        note()
    if counts:
        merged = merge_counts(pl.concat(counts).lazy(), task).collect()
        warn(unjudged_warning(merged, task))
        warn(moved_warning(merged, flagged, task) if MovedWarning in kinds else None)
    yield verdicts


def _reason(code: int, task: Task, position: int) -> str:
    if code > status.FALLBACK:
        return status.NAMES[code]
    rules = task.rules[task.columns[position]]
    reasons = {
        "too few neighbours": any(rule.scope is Scope.WINDOW for rule in rules),
        "no usable predictors": any(rule.predictors or rule.scope is Scope.JOINT for rule in rules),
        "a predictor has no logarithm": _has_logged_predictor(task, task.columns[position]),
        f"no {task.order_by!r}": task.order_by is not None,
    }
    return ", or ".join(reason for reason, may_hold in reasons.items() if may_hold)


def _has_logged_predictor(task: Task, column: str) -> bool:
    return any(set(rule.predictors) & set(rule.logged([column])) for rule in task.rules[column])


def _callers_level() -> int:
    level, frame = 0, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    return level
