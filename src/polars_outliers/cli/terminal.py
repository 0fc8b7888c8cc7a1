"""What the command prints: progress, and an outcome for people or as JSON."""

import json
import math
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, time
from typing import Any

import polars as pl
import typer
from rich.cells import cell_len, set_cell_size

from polars_outliers.base.wording import WHY, count, first_few, group_name, percent, why
from polars_outliers.job.outcome import Outcome
from polars_outliers.job.spec import Progress
from polars_outliers.job.tally import OUTLIERS, Tally
from polars_outliers.rules.codec import describe

# Control characters, line separators, and the marks that reverse the direction of text.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: object) -> str:
    """Spell out the characters that a terminal would act on."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(*lines: str, bold: bool = False, dim: bool = False) -> None:
    """Print lines. If their reader has gone, as `head` does, the job's outcome still stands."""
    text = "\n".join(map(harmless, lines))
    if (bold or dim) and not os.environ.get("NO_COLOR"):
        text = typer.style(text, bold=bold or None, dim=dim or None)
    try:
        typer.echo(text, sys.stdout)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Show a bar while the block runs, if a person is watching."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("Starting", total=1)

        def show(doing: str, done: float | None) -> None:
            bar.tasks[0].total = None if done is None else 1  # Without one, the bar pulses.
            bar.update(task, description=harmless(doing), completed=done or 0)

        yield show


_MENDS = {
    "too_small": "; see --fallback and --min-rows",
    "zero_spread": "; see --min-spread",
    "poor_fit": "; see --log",
    "unseen": "; see --fallback of fit",
}
_JUDGED_OTHERWISE = {
    "fallback": "Judged by the fences of all rows",
    "coarse": "Mostly one value or long-tailed, so judged for gross errors only (coarse)",
}
_DONE = {"drop": "Dropped", "cap": "Capped values in", "null": "Blanked values in"}
_AFFECTED_GROUPS = 5
_WIDEST_CELL = 40


def show(outcome: Outcome) -> None:
    """Print how the files were read, what was learned or found, and what was written."""
    say(*outcome.notes, "")
    tally, cleaning = outcome.tally, outcome.plan.cleaning
    if tally is None:
        _show_statuses(outcome)
    else:
        totals = tally.totals.select(
            "column", OUTLIERS.alias("outliers"), "below", "above", "missing", "unjudged"
        )
        _table(totals.columns, totals.rows())
        _show_unjudged(tally)
        if cleaning is None or outcome.stopped:
            _show_affected(tally)
        _show_worst(tally, outcome.plan.spec.top or 0)
        share = f" ({percent(tally.outlier_share)})" * bool(tally.outlier_rows)
        rows = f"Rows with an outlier: {tally.outlier_rows:,} of {tally.rows:,}{share}"
        say("", *outcome.doubts, rows)
    if outcome.stopped:
        return
    if tally and cleaning:
        done = _DONE.get(cleaning.action, "Filled in values in")
        spared = f"; --keep spared {tally.outlier_rows - outcome.changed_rows:,}"
        spared *= outcome.plan.spec.keep is not None
        say(f"{done} {count(outcome.changed_rows, 'row')}{spared}")
        record = f", and the changes to {cleaning.record}" if cleaning.record else ""
        say(f"Wrote {cleaning.output}{record}")
    if other := outcome.report or (cleaning is None and outcome.written and outcome.written[0]):
        say(f"Wrote {other}")


def _why(status: str) -> str:
    return why(status) + _MENDS.get(status, "")


def _show_statuses(outcome: Outcome) -> None:
    """Print how many groups of each column got fences, and why the others did not."""
    others = sorted({status for own in outcome.statuses.values() for status in own} - {"ok"})
    rows = [
        [column, *(own.get(status, 0) for status in ("ok", *others))]
        for column, own in outcome.statuses.items()
    ]
    _table(["column", "groups ok", *others], rows)
    say(*(f"  {_why(status)}" for status in others if status in WHY), "")


def _show_unjudged(tally: Tally) -> None:
    unjudged = tally.groups.filter(pl.col("unjudged") > 0)
    if unjudged.height:
        say("", "Not judged, and left as they are", bold=True)
    unjudged = unjudged.sort("column", "status", -pl.col("unjudged"), maintain_order=True)
    for (name, status), groups in unjudged.group_by("column", "status", maintain_order=True):
        named = map(group_name, groups["keys"])
        where = f" in {first_few(named, groups.height)}" if tally.task.by else ""
        say(f"  {name}: {count(int(groups['unjudged'].sum()), 'value')}{where} ({_why(status)})")
    for status, words in _JUDGED_OTHERWISE.items():
        groups = tally.groups.filter(status=status)
        if groups.height:
            columns = ", ".join(groups["column"].unique().sort())
            where = f" in {count(groups['keys'].n_unique(), 'group')}" * bool(tally.task.by)
            say("", f"{words}: {columns}{where}")


def _show_affected(tally: Tally) -> None:
    if tally.task.by and tally.affected.height:
        say("", "Most affected groups", bold=True)
        rows = [
            [group_name(keys), column, outliers, values, round(100 * share, 1)]
            for keys, column, outliers, values, share in tally.affected.head(
                _AFFECTED_GROUPS
            ).rows()
        ]
        _table(["/".join(tally.task.by), "column", "outliers", "of", "%"], rows)


def _show_worst(tally: Tally, top: int) -> None:
    worst = tally.worst.head(top)
    if worst.is_empty():
        return
    say("", f"Worst {worst.height} of {tally.outliers:,} (rows count from 0)", bold=True)
    row, score, hint = map(tally.ours, ("row", "score", "hint"))
    # Row numbers, keys and labels are names, to be searched for as they are printed.
    ids = pl.selectors.by_name(row, *tally.names) & pl.selectors.numeric()
    worst = worst.with_columns(ids.cast(pl.String), pl.col(score).round(2))
    worst = worst if worst[hint].count() else worst.drop(hint)
    _table(worst.columns, worst.rows())


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float) and math.isfinite(value):
        # Six digits, but never fewer than the whole part has, nor an amount without its cents.
        if abs(value) < 1e15 and (abs(value) >= 1e4 or round(value, 2) == value):
            text = f"{value:,.2f}".rstrip("0").removesuffix(".")
        else:
            text = f"{value:,.6g}"
    elif isinstance(value, int) and not isinstance(value, bool):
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
        say("  " + "  ".join(line).rstrip(), dim=not position)


def as_json(outcome: Outcome) -> str:
    """Write an outcome as strict JSON, with infinities and times as text."""
    plan, task, tally = outcome.plan, outcome.plan.task, outcome.tally
    document: dict[str, Any] = {
        "files": [source.path for source in plan.spec.sources],
        "read_as": plan.table.notes,
        "left_out": plan.left_out,
        "rows": outcome.rows,
        "by": task.by,
    }
    details: dict[str, dict[str, Any]]
    if tally is None:
        details = {name: {"groups": groups} for name, groups in outcome.statuses.items()}
    else:
        details = {total["column"]: total for total in tally.totals.to_dicts()}
    document["columns"] = [
        {"column": name, **own, "rules": list(map(describe, task.rules[name]))}
        for name, own in details.items()
    ]
    if tally is not None:
        document |= {
            "outlier_rows": tally.outlier_rows,
            "outlier_share": tally.outlier_share,
            "summary": tally.summary,
            "stopped": outcome.stopped,
        }
    if tally is not None and plan.spec.top is not None:
        document |= {
            "worst": tally.worst.head(plan.spec.top),
            "placeholders": tally.placeholders,
            "small_group_outliers": outcome.small_group_outliers,
        }
    if outcome.drift is not None:
        document["drift"] = outcome.drift.table
    if plan.cleaning is not None:
        document |= {"action": plan.cleaning.action, "changed_rows": outcome.changed_rows}
    return json.dumps(_strict(document | {"written": outcome.written}), indent=2, allow_nan=False)


def _strict(value: Any) -> Any:
    if isinstance(value, pl.DataFrame):
        value = value.to_dicts()
    if isinstance(value, dict):
        return {key: _strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(each) for each in value]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, int | str | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)
