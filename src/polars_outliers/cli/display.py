"""Findings for people: short, in plain tables."""

import math
from collections import Counter
from collections.abc import Sequence

import polars as pl
from rich.cells import cell_len, set_cell_size

from polars_outliers.cli.findings import Findings
from polars_outliers.cli.job import Job
from polars_outliers.cli.rules import describe
from polars_outliers.cli.terminal import harmless, plain_console
from polars_outliers.model import Model

_WHY = {
    "too_small": "too few rows; see --fallback and --min-rows",
    "zero_spread": "most values are the same; see --min-spread",
    "singular": "constant or collinear predictors",
    "poor_fit": "no line fits most rows",
    "unseen": "not in the model; see --fallback of fit",
}
_NO_PREDICTOR = "a predictor is missing or infinite"
_GROUPS_NAMED = 3
_WIDEST_CELL = 40


def count(number: int, noun: str) -> str:
    """Write a number with its noun."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def say(line: str = "", style: str | None = None) -> None:
    """Print one line, in which nothing is markup."""
    plain_console().print(harmless(line), style=style, soft_wrap=True)


def reading_notes(job: Job) -> list[str]:
    """Say what was read and how, and by which rules it is judged."""
    files = job.table.parts
    source = str(files[0].sheet.path) if len(files) == 1 else count(len(files), "file")
    notes = [f"{source}: {count(sum(job.heights), 'row')}, read as {', '.join(job.table.notes)}"]
    if not (job.saved or job.request.choice.columns):
        notes += [
            f"Not judged: {name!r} holds {why}. Name it in --columns to judge it."
            for name, why in job.table.left_out.items()
            if name not in (*job.task.by, *job.labels)
        ]
    rules = {name: " + ".join(map(describe, own)) for name, own in job.model.rules.items()}
    if len(set(rules.values())) > 1:
        rules = {name: f"{name}={rule}" for name, rule in rules.items()}
    how = "Rule " + "; ".join(dict.fromkeys(rules.values()))
    if job.model.by:
        how += f", by {', '.join(job.model.by)}"
    if job.saved:
        how += f", from {job.request.model}"
    if job.cluster:
        how += f", on the cluster at {job.request.resources.scheduler}"
    elif job.memory:
        how += f", in passes within {job.memory / 2**20:,.0f} MiB"
    return [*notes, how]


def show(notes: Sequence[str], findings: Findings) -> None:
    """Print the counts of each column, what was not judged and why, and the worst values."""
    for note in notes:
        say(note)
    say()
    totals = findings.totals.select(
        "column",
        (pl.col("below") + pl.col("above")).alias("outliers"),
        "below",
        "above",
        "missing",
        "unjudged",
    )
    _table(totals.columns, totals.rows())
    _show_unjudged(findings)
    if findings.worst.height:
        say()
        say(
            f"Worst {findings.worst.height} of {totals['outliers'].sum():,} (rows count from 0)",
            "bold",
        )
        _show_worst(findings.worst)
    say()
    share = f" ({100 * findings.outlier_share:.3g}%)" * bool(findings.outlier_rows)
    say(f"Rows with an outlier: {findings.outlier_rows:,} of {findings.rows:,}{share}")


def show_model(notes: Sequence[str], model: Model) -> None:
    """Print how many groups of each column got fences, and why the others did not."""
    for note in notes:
        say(note)
    say()
    name, _, status = model.fences[:, len(model.by) :].get_columns()[:3]
    tally = Counter(zip(name, status, strict=True))
    statuses = list(dict.fromkeys(["ok", *status.unique().sort()]))
    rows = [[column, *(tally[column, each] for each in statuses)] for column in model.columns]
    _table(["column", "groups ok", *statuses[1:]], rows)
    for each in statuses:
        if each in _WHY:
            say(f"  {each}: {_WHY[each]}")
    say()


def _show_unjudged(findings: Findings) -> None:
    groups = findings.groups.with_columns(pl.col("status").cast(pl.String))
    position = pl.col("column").cast(pl.String).cast(pl.Enum(findings.model.columns))
    causes = (
        groups.filter(pl.col("unjudged") > 0)
        .sort("unjudged", descending=True, maintain_order=True)
        .group_by(position, "status")
        .agg(pl.col("unjudged").sum(), pl.len(), pl.col("keys").head(_GROUPS_NAMED))
        .sort("column", "status")
    )
    if causes.height:
        say()
        say("Not judged, and left as they are", "bold")
    for name, status, values, size, keys in causes.iter_rows():
        where = ""
        if findings.model.by:
            named = [
                "/".join(_cell(key, "null", ids=True) for key in each.values()) for each in keys
            ]
            more = f" and {count(size - len(named), 'more group')}" * (size > len(named))
            where = f" in {', '.join(named)}{more}"
        why = f"{status}: {_WHY[status]}" if status in _WHY else _NO_PREDICTOR
        say(f"  {name}: {count(values, 'value')}{where} ({why})")
    if borrowed := groups.filter(status="fallback")["keys"].n_unique():
        say()
        say(f"Judged by the fences of all rows: {count(borrowed, 'group')}")


def _show_worst(worst: pl.DataFrame) -> None:
    *theirs, _, _, _, _, score, hint = worst.columns
    # Row numbers, keys and labels are names, to be searched for as they are printed.
    ids = (worst[name].cast(pl.String) for name in theirs if worst[name].dtype.is_numeric())
    worst = worst.with_columns(worst[score].round(2), *ids)
    worst = worst if worst[hint].count() else worst[:, :-1]
    _table(worst.columns, worst.rows())


def _cell(value: object, null: str = "", ids: bool = False) -> str:
    if value is None:
        return null
    if isinstance(value, float) and math.isfinite(value):
        # Six digits, but never fewer than the whole part has, nor an amount without its cents.
        if abs(value) < 1e15 and (abs(value) >= 1e4 or round(value, 2) == value):
            text = f"{value:,.2f}".rstrip("0").removesuffix(".")
        else:
            text = f"{value:,.6g}"
    elif isinstance(value, int) and not isinstance(value, bool) and not ids:
        text = f"{value:,}"
    else:
        text = harmless(value)
    return text if cell_len(text) <= _WIDEST_CELL else set_cell_size(text, _WIDEST_CELL - 3) + "..."


def _table(names: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print aligned columns. Unlike a boxed table, it never cuts a number to fit the window."""
    columns = []
    for name, *values in zip(names, *rows, strict=True):
        cells = [_cell(each) for each in (name, *values)]
        width = max(map(cell_len, cells))
        is_numeric = any(isinstance(value, int | float) for value in values)
        pads = [" " * (width - cell_len(cell)) for cell in cells]
        columns.append([p + c if is_numeric else c + p for c, p in zip(cells, pads, strict=True)])
    for position, line in enumerate(zip(*columns, strict=True)):
        say("  " + "  ".join(line).rstrip(), None if position else "dim")
