"""What a job found, as named tables. The terminal, JSON and the report all show these."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import polars as pl

from polars_outliers.base import wording
from polars_outliers.base.columns import col
from polars_outliers.base.status import NAMES
from polars_outliers.engine.drift import MIN_VALUES, Drift
from polars_outliers.engine.task import Task
from polars_outliers.engine.verdicts import POSITION
from polars_outliers.engine.views import naming
from polars_outliers.job.tally import OUTLIERS, PRESENT, SMALL_GROUP, Tally
from polars_outliers.model import Model

# The rows that a table keeps of a long list.
MAX_ROWS = 100
# Why a group's values were not judged, by its status, and the option that may mend it.
_WHY = {
    "too_small": "too few usable rows for the rule; see --fallback and --min-rows",
    "zero_spread": "most values are the same; see --min-spread",
    "singular": "constant or collinear columns, or values too large",
    "poor_fit": "the rule doesn't suit these values; see --log",
    "unseen": "the model has no such group; see --fallback of fit",
}
# A group is compared with the table's share of outliers, or with this one if that is lower.
_MAX_USUAL_SHARE = 0.1
# Drift within this many spreads, or a ratio within about 1.3, is no news in a group of any size.
_SLIGHT_DRIFT = 0.25


@dataclass(frozen=True)
class NamedTable:
    """The first `rows` of a list of `total`, the most telling first.

    Attributes
    ----------
    name
        Its key in JSON.
    note
        How to read it.
    theirs
        The columns of keys and labels, which are names even if they are numbers.
    shares
        The columns to show as percentages.
    """

    name: str
    title: str
    rows: pl.DataFrame
    total: int
    note: str = ""
    theirs: Collection[str] = ()
    shares: Collection[str] = ()

    @property
    def extent(self) -> str:
        """How much of the list these rows are, unless they are all of it."""
        return f"{self.rows.height:,} of {self.total:,}" * (self.rows.height < self.total)

    def text(self) -> dict[str, list[str]]:
        """Write out each column, but those of ours that are empty."""

        def cell(name: str, value: object) -> str:
            if name in self.theirs:
                return wording.word(value)
            if name in self.shares and isinstance(value, float):
                return wording.percent(value)
            return "" if value is None else wording.number(value)

        shown = (each for each in self.rows if each.count() or each.name in self.theirs)
        return {each.name: [cell(each.name, value) for value in each] for each in shown}

    def is_numeric(self, name: str) -> bool:
        """Tell whether a column is one of amounts, to be aligned right."""
        return name not in self.theirs and self.rows[name].dtype.is_numeric()


def of_batch(tally: Tally, drift: Drift | None, top: int) -> list[NamedTable]:
    """Give the tables of rows that were judged. The `top` values are listed first."""
    found = [_columns(tally)]
    found += [_worst_values(tally, top)] if tally.details else []
    found += [_affected_groups(tally)] if tally.task.by else []
    found += [_drifting_groups(drift), _absent_groups(drift)] if drift else []
    return [*found, _unjudged(tally)]


def of_model(model: Model) -> list[NamedTable]:
    """Give the tables of a fit: how many groups of each column have each status, and why."""
    column, status = naming.free_names(["column", "status"], model.by).values()
    fences = model.fences.select(column=col(column), status=col(status))
    others = sorted(set(fences["status"]) - {"ok"})
    counts = fences.group_by("column").agg(
        (pl.col("status") == s).sum().alias(s) for s in ("ok", *others)
    )
    rows = pl.DataFrame({"column": model.columns}).join(
        counts, "column", "left", maintain_order="left"
    )
    reasons = pl.DataFrame(
        [(s, _WHY[s]) for s in others if s in _WHY], ["status", "why"], orient="row"
    )
    return [
        NamedTable("columns", "Groups by status", rows.fill_null(0), rows.height),
        NamedTable("unjudged", "Without fences", reasons, reasons.height),
    ]


def _columns(tally: Tally) -> NamedTable:
    others = ["below", "above", "missing", "unjudged", *["accepted"] * ("accepted" in tally.totals)]
    share = (OUTLIERS / PRESENT).fill_nan(0).alias("share")
    rows = tally.totals.select("column", OUTLIERS.alias("outliers"), share, *others)
    return NamedTable("columns", "Summary", rows, rows.height, shares=["share"])


def _worst_values(tally: Tally, top: int) -> NamedTable:
    rows, theirs = tally.worst_values(top), tally.names
    row, score, times = naming.free_names(["row", "score", "times"], theirs).values()
    rows = rows.with_columns(col(score).round(2), pl.when(col(times) > 1).then(col(times)))
    note = (
        "Rows count from 0, without the header. A value is listed once, with the times that it is "
        "an outlier in any group. The score is the distance beyond the fence, in spreads."
    )
    return NamedTable("worst_values", "Worst values", rows, tally.outliers, note, [row, *theirs])


def _affected_groups(tally: Tally) -> NamedTable:
    """Rank by the likelihood ratio of a group's own share of outliers over the usual one."""
    usual = (OUTLIERS.sum() / PRESENT.sum()).clip(upper_bound=_MAX_USUAL_SHARE)
    share, inliers = OUTLIERS / PRESENT, PRESENT - OUTLIERS
    evidence = OUTLIERS * (share / usual).log()
    evidence += (inliers * ((1 - share) / (1 - usual)).log()).fill_nan(0)
    found = tally.counts.with_columns(evidence=evidence * (share - usual).sign())
    fields = {"outliers": OUTLIERS, "values": PRESENT, "share": share}
    note = "By the strength of the evidence that a group has more than its share."
    return _of_groups(
        "affected_groups",
        "Most affected groups",
        found.filter((OUTLIERS > 1) | (OUTLIERS > 0) & (PRESENT >= SMALL_GROUP)),
        tally.task,
        fields,
        note,
    )


def _drifting_groups(drift: Drift) -> NamedTable:
    """Rank by the size of the change, up to a spread, and by the values that show it."""
    size = pl.max_horizontal(pl.col("shift").abs(), pl.col("ratio").log().abs().clip(0, 1))
    weight = 1 / (1 / pl.col("values") + 1 / pl.col("fitted").fill_null(pl.col("values")))
    found = drift.groups.filter(pl.col("values") >= MIN_VALUES, size.is_not_null())
    found = found.with_columns(
        evidence=weight * (size - _SLIGHT_DRIFT).clip(0, 1) ** 2 + size / 1e9
    )
    fields = {
        "values": pl.col("values"),
        "shift": pl.col("shift").round(2) + 0.0,
        "ratio": pl.col("ratio").round(2),
    }
    note = (
        f"Groups of {MIN_VALUES} values or more against the model, strongest evidence first. "
        "The shift is that of the centre, in fitted spreads, and the ratio that of the spreads: 0 "
        "and 1 mean no change."
    )
    return _of_groups("drifting_groups", "Drift", found, drift.task, fields, note)


def _absent_groups(drift: Drift) -> NamedTable:
    task, rows = drift.task, []
    groups = drift.groups.filter(pl.col(POSITION) == 0).sort(
        "rows", *task.keys, descending=[True, *[False] * len(task.keys)]
    )
    for kind, what in (("absent", "only in the model"), ("new", "only in the batch")):
        if (own := groups.filter(kind)).height:
            rows.append((what, own.height, _named(own, task)))
    table = pl.DataFrame(rows, ["kind", "groups", "which"], orient="row")
    return NamedTable("absent_and_new_groups", "Absent and new groups", table, table.height)


def _unjudged(tally: Tally) -> NamedTable:
    task, rows = tally.task, []
    found = tally.counts.filter(pl.col("unjudged") > 0).sort(-pl.col("unjudged"), *task.keys)
    ranges = (
        tally.details.unjudged.rows_by_key([POSITION, "status"], unique=True)
        if tally.details
        else {}
    )
    for (position, code), own in found.group_by(POSITION, "status"):
        ends, named = (
            ranges.get((position, code), (None, None)),
            _named(own, task) if task.by else None,
        )
        rows.append(
            (task.columns[position], own["unjudged"].sum(), *ends, named, _why(NAMES[code]))
        )
    types = {"column": pl.String, "values": pl.Int64, "least": pl.Float64, "greatest": pl.Float64}
    table = pl.DataFrame(rows, types | {"in": pl.String, "why": pl.String}, orient="row")
    table = table.sort(-pl.col("values"), "column", "why")
    note = "These values have no fences, so cleaning leaves them as they are."
    return NamedTable("unjudged", "Not judged", table.head(MAX_ROWS), table.height, note)


def _why(status: str) -> str:
    return (
        f"{status}: {_WHY[status]}" if status in _WHY else "no usable predictor, time or neighbours"
    )


def _named(groups: pl.DataFrame, task: Task) -> str:
    names = map(wording.group_name, groups.select(list(task.keys)).iter_rows())
    return wording.first_few(names, groups.height)


def _of_groups(
    name: str,
    title: str,
    groups: pl.DataFrame,
    task: Task,
    fields: Mapping[str, pl.Expr],
    note: str,
) -> NamedTable:
    """Give the table of the groups with the most `evidence`."""
    order = [-pl.col("evidence"), -fields["values"], *task.keys, POSITION]
    first = groups.lazy().sort(order, nulls_last=True).head(MAX_ROWS).collect()
    keys = (pl.col(key).alias(own) for key, own in task.keys.items())
    ours = {"column": naming.column_name(task), **fields}
    share = naming.free_names(["share"], task.by).values()
    rows = first.select(*keys, *naming.named(ours, task.by))
    return NamedTable(name, title, rows, groups.height, note, task.by, list(share))
