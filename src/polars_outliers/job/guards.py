"""Limits on how much of a batch may look wrong. They read only the counts, unlike `drift_guard`."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from polars_outliers.base.wording import count, first_few, group_name, percent
from polars_outliers.engine.parameters import Parameters, find_model_rows
from polars_outliers.engine.views.notices import MOVED_SHARE, batch_moved, moved
from polars_outliers.job.tally import OUTLIERS, PRESENT, Tally

_BORROWING = pl.when(status="fallback").then(PRESENT).otherwise(0)
# Of a rule that nobody chose, `clean` acts on at most this share of at least so many rows. The
# default rule flags under 1% of a normal column, and chance doesn't make that 10% in 200 rows.
_UNCHOSEN_SHARE, _UNCHOSEN_ROWS = 0.1, 200
_UNCHOSEN_ADVICE = (
    "no rule was named, and IQR flags a long tail too. Try --rule auto for errors only"
)


@dataclass(frozen=True)
class Guards:
    """The `limits` that were given, each by the name that follows `--max-` in its option.

    Attributes
    ----------
    defaults
        The guards that hold even if they are not given: of `outliers` and `group_outliers`.
    chose_rule
        Whether the user named a rule or a model.
    from_command
        Whether messages name the command's options, or those of Python.
    """

    limits: Mapping[str, float] = field(default_factory=dict)
    defaults: Collection[str] = ()
    chose_rule: bool = True
    from_command: bool = True

    def breaches(self, tally: Tally, saved: Parameters | None) -> list[str]:
        """Say which limits are passed."""
        if self.limits and not tally.rows:
            return ["the batch has no rows"]
        tests: dict[str, Callable[[Tally, float], Iterator[str]]] = {
            "outliers": _outliers,
            "group_outliers": _group_outliers,
            "unjudged": partial(_share_of, PRESENT, pl.col("unjudged"), "are unjudged"),
            "missing": partial(_share_of, pl.col("rows"), pl.col("missing"), "are missing"),
            "fallback": partial(_share_of, PRESENT, _BORROWING, "are judged by all rows' fences"),
            "absent": partial(_absent, saved),
        }
        found: list[str] = []
        for name, test in tests.items():
            if name in self.limits:
                limit, note = self.limits[name], ""
            elif name in self.defaults and (default := self._default(name, tally, saved)):
                limit, note = default
            else:
                continue
            ending = f", and {self._option(name)} is {100 * limit:g}%{note}"
            found += (breach + ending for breach in test(tally, limit))
        return found

    def _default(
        self, name: str, tally: Tally, saved: Parameters | None
    ) -> tuple[float, str] | None:
        """Give the limit of a guard that wasn't given, if it applies, and how to go on past it."""
        rows, enough = tally.rows, 100
        limit, advice = (
            MOVED_SHARE,
            "check the batch or fit again" if saved else "try a rule such as auto",
        )
        if name == "outliers":
            enough = -(-100 * tally.outlier_rows // max(rows, 1))
            if not self.chose_rule and rows >= _UNCHOSEN_ROWS:
                limit, advice = _UNCHOSEN_SHARE, _UNCHOSEN_ADVICE
            elif not batch_moved(tally.counts, tally.outlier_rows, rows):
                return None
        value = f" {enough}%" if self.from_command else f"={enough / 100:g}"
        return limit, f" by default: {advice}, or go on with {self._option(name)}{value}"

    def _option(self, name: str) -> str:
        return f"--max-{name.replace('_', '-')}" if self.from_command else f"max_{name}"


def _outliers(tally: Tally, limit: float) -> Iterator[str]:
    if tally.outlier_share > limit:
        where = _most_in(tally, tally.groups.with_columns(part=OUTLIERS))
        yield (
            f"{tally.outlier_rows:,} of {tally.rows:,} rows hold an outlier "
            f"({percent(tally.outlier_share)}{where})"
        )


def _group_outliers(tally: Tally, limit: float) -> Iterator[str]:
    for (column,), groups in moved(tally.groups, limit).group_by("column", maintain_order=True):
        names = (
            f"{group_name(group['keys'].values()) if tally.task.by else 'the table'} "
            f"({group['learned']:,} of {group['values']:,})"
            for group in groups.iter_rows(named=True)
        )
        yield f"too many values of {column!r} are outliers in {first_few(names, groups.height)}"


def _absent(saved: Parameters | None, tally: Tally, limit: float) -> Iterator[str]:
    if saved is None or not saved.task.by:
        return
    seen = find_model_rows(tally.counts[list(saved.task.keys)], saved)
    absent = saved.keys.filter(~pl.int_range(pl.len()).is_in(seen.cast(pl.Int64).implode()))
    if absent.height / max(saved.group_count, 1) > limit:
        names = first_few(map(group_name, absent.iter_rows()), absent.height)
        yield (
            f"the batch lacks {absent.height:,} of the model's {count(saved.group_count, 'group')} "
            f"({percent(absent.height / saved.group_count)}): {names}"
        )


def _share_of(
    whole: pl.Expr, part: pl.Expr, what: str, tally: Tally, limit: float
) -> Iterator[str]:
    """Test the share that some `part` of each column's values is of a `whole`."""
    groups = tally.groups.select("keys", "column", part=part, whole=whole)
    totals = groups.group_by("column").agg(pl.sum("part", "whole")).sort("column")
    for column, some, every in totals.iter_rows():
        if every and some / every > limit:
            where = _most_in(tally, groups.filter(pl.col("column") == column))
            share = percent(some / every)
            yield f"{some:,} of {every:,} values of {column!r} {what} ({share}{where})"


def _most_in(tally: Tally, groups: pl.DataFrame) -> str:
    """Name the groups with the largest `part`."""
    if not tally.task.by:
        return ""
    worst = groups.group_by("keys").agg(pl.sum("part")).filter(pl.col("part") > 0)
    worst = worst.sort("part", "keys", descending=[True, False])
    names = map(group_name, worst["keys"].struct.unnest().iter_rows())
    return f", most in {first_few(names, worst.height)}"
