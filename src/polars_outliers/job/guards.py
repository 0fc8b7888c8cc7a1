"""Limits on how much of a batch may look wrong. They read the counts, and never the rows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from polars_outliers.engine.parameters import Parameters
from polars_outliers.engine.slots import find_slots
from polars_outliers.engine.views.notices import MOVED_SHARE, moved
from polars_outliers.job.findings import OUTLIERS, PRESENT, Findings
from polars_outliers.job.wording import count, first_few, group_name, percent

_BORROWING = pl.when(status="fallback").then(PRESENT).otherwise(0)


@dataclass(frozen=True)
class Guards:
    """The `limits` that were given, each by the name that follows `--max-` in its option.

    With `stops_moved`, `group_outliers` is `MOVED_SHARE` unless it is given.
    """

    limits: Mapping[str, float] = field(default_factory=dict)
    stops_moved: bool = False

    def breaches(self, findings: Findings, saved: Parameters | None) -> list[str]:
        """Say which limits are passed."""
        if self.limits and not findings.rows:
            return ["the batch has no rows"]
        limits = ({"group_outliers": MOVED_SHARE} if self.stops_moved else {}) | dict(self.limits)
        tests: dict[str, Callable[[Findings, float], Iterator[str]]] = {
            "outliers": _outliers,
            "group_outliers": _group_outliers,
            "unjudged": partial(_share_of, PRESENT, pl.col("unjudged"), "are unjudged"),
            "missing": partial(_share_of, pl.col("rows"), pl.col("missing"), "are missing"),
            "fallback": partial(_share_of, PRESENT, _BORROWING, "are judged by all rows' fences"),
            "absent": partial(_absent, saved),
        }
        return [
            f"{breach}, and --max-{name.replace('_', '-')} is {100 * limits[name]:g}%"
            for name, test in tests.items()
            if name in limits
            for breach in test(findings, limits[name])
        ]


def _outliers(findings: Findings, limit: float) -> Iterator[str]:
    if findings.outlier_share > limit:
        where = _most_in(findings, findings.groups.with_columns(part=OUTLIERS))
        yield (
            f"{findings.outlier_rows:,} of {findings.rows:,} rows hold an outlier "
            f"({percent(findings.outlier_share)}{where})"
        )


def _group_outliers(findings: Findings, limit: float) -> Iterator[str]:
    for (column,), groups in moved(findings.groups, limit).group_by("column", maintain_order=True):
        names = (
            f"{group_name(group['keys']) if findings.task.by else 'the table'} "
            f"({group['learned']:,} of {group['values']:,})"
            for group in groups.iter_rows(named=True)
        )
        yield f"too many values of {column!r} are outliers in {first_few(names, groups.height)}"


def _absent(saved: Parameters | None, findings: Findings, limit: float) -> Iterator[str]:
    if saved is None or not saved.task.by:
        return
    seen = find_slots(findings.counts[list(saved.task.keys)], saved)
    absent = saved.keys.filter(~pl.int_range(pl.len()).is_in(seen.cast(pl.Int64).implode()))
    if absent.height / max(saved.groups, 1) > limit:
        names = first_few(map(group_name, absent.iter_rows(named=True)), absent.height)
        yield (
            f"the batch lacks {absent.height:,} of the model's {count(saved.groups, 'group')} "
            f"({percent(absent.height / saved.groups)}): {names}"
        )


def _share_of(
    whole: pl.Expr, part: pl.Expr, what: str, findings: Findings, limit: float
) -> Iterator[str]:
    """Test the share that some `part` of each column's values is of a `whole`."""
    groups = findings.groups.select("keys", "column", part=part, whole=whole)
    totals = groups.group_by("column").agg(pl.sum("part", "whole")).sort("column")
    for column, some, every in totals.iter_rows():
        if every and some / every > limit:
            where = _most_in(findings, groups.filter(pl.col("column") == column))
            share = percent(some / every)
            yield f"{some:,} of {every:,} values of {column!r} {what} ({share}{where})"


def _most_in(findings: Findings, groups: pl.DataFrame) -> str:
    """Name the groups with the largest `part`."""
    if not findings.task.by:
        return ""
    worst = groups.group_by("keys").agg(pl.sum("part")).filter(pl.col("part") > 0)
    worst = worst.sort("part", "keys", descending=[True, False])
    return f", most in {first_few(map(group_name, worst['keys']), worst.height)}"
