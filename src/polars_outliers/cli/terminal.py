"""What the command prints: progress, and an outcome for people or as JSON."""

import errno
import json
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, time
from typing import Any

import click
import polars as pl
from rich.cells import cell_len, set_cell_size

from polars_outliers.base.wording import harmless
from polars_outliers.job.outcome import Outcome
from polars_outliers.job.spec import Progress
from polars_outliers.job.tables import NamedTable
from polars_outliers.rules.codec import describe

# The rows that the terminal shows of a list of groups.
_MAX_GROUPS = 5
_MAX_CELL_WIDTH = 40
_JSON_ROWS = 2**12  # Printed at once.


def say(*lines: str, bold: bool = False, dim: bool = False) -> None:
    """Print lines. If their reader has gone, as `head` does, the job's outcome still stands."""
    text = "\n".join(map(harmless, lines))
    if (bold or dim) and not os.environ.get("NO_COLOR"):
        text = click.style(text, bold=bold or None, dim=dim or None)
    try:
        click.echo(text, sys.stdout)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows says the second.
            raise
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


def show(outcome: Outcome) -> None:
    """Print how the files were read, what was learned or found, and what was written."""
    say(*outcome.notes)
    cleaning = outcome.plan.cleaning
    # A cleaning that went well needs no review.
    max_groups = _MAX_GROUPS if cleaning is None or outcome.stopped else 0
    limits = {
        "columns": None,
        "unjudged": 2 * _MAX_GROUPS,
        "worst_values": outcome.plan.spec.top or 0,
    }
    for table in outcome.tables:
        _show_table(table, limits.get(table.name, max_groups))
    say("", *outcome.remarks, *outcome.doubts, *outcome.results)
    written = list(map(str, outcome.written))
    if cleaning and cleaning.format is None and not outcome.stopped:
        written[: len(outcome.plan.spec.sources)] = [f"{cleaning.output}/"]
    if written and not outcome.stopped:
        say(f"Wrote {', '.join(written)}")


def _show_table(table: NamedTable, max_rows: int | None) -> None:
    """Print aligned columns. Unlike a boxed table, it never cuts a number to fit the window."""
    table = replace(table, rows=table.rows[:max_rows])
    if table.rows.is_empty():
        return
    asides = filter(None, [table.extent, "rows count from 0" * (table.name == "worst_values")])
    say("", f"{table.title} ({'; '.join(asides)})".removesuffix(" ()"), bold=True)
    columns = []
    for name, cells in table.text().items():
        cells = [harmless(name), *cells]
        width = max(map(cell_len, cells))
        if name in table.theirs and width > _MAX_CELL_WIDTH:
            width = _MAX_CELL_WIDTH
            cells = [
                c if cell_len(c) <= width else set_cell_size(c, width - 3) + "..." for c in cells
            ]
        pads = [" " * (width - cell_len(cell)) for cell in cells]
        is_numeric = table.is_numeric(name)
        columns.append([p + c if is_numeric else c + p for c, p in zip(cells, pads, strict=True)])
    for position, line in enumerate(zip(*columns, strict=True)):
        say("  " + "  ".join(line).rstrip(), dim=not position)


def show_json(outcome: Outcome) -> None:
    """Print an outcome as strict JSON, with infinities and times as text."""
    plan, tally, top = outcome.plan, outcome.tally, outcome.plan.spec.top
    document: dict[str, Any] = {
        "files": [source.path for source in plan.spec.sources],
        "read_as": plan.table.notes,
        "left_out": plan.left_out,
        "rows": plan.rows,
        "by": plan.task.by,
        **{table.name: table.rows for table in outcome.tables},
    }
    document["columns"] = document["columns"].to_dicts()
    for column in document["columns"]:
        name = column["column"]
        if tally is None:
            counts = {status: column.pop(status) for status in list(column)[1:]}
            column["groups"] = {status: groups for status, groups in counts.items() if groups}
        else:
            column["rows"] = tally.rows
        column["rules"] = list(map(describe, plan.task.rules[name]))
        if name in outcome.changed_shares:
            column["changed_share"] = outcome.changed_shares[name]
    if tally is not None:
        document |= {
            "outlier_rows": tally.outlier_rows,
            "outlier_share": tally.outlier_share,
            "summary": tally.summary,
            "stopped": outcome.stopped,
            "changed_rows": outcome.changed_rows,
            "long_tails": outcome.long_tails,
        }
    if tally is not None and top is not None:
        document |= {
            "worst": tally.worst.head(top),
            "placeholders": tally.placeholders,
            "small_group_outliers": outcome.small_group_outliers,
        }
    if plan.spec.accepted:
        document["accepted"] = {
            "values": outcome.accepted_values,
            "lines": outcome.accepted_lines,
            "unmatched_lines": outcome.unmatched_lines,
        }
    if outcome.drift is not None:
        document["drift"] = outcome.drift.table
    if plan.cleaning is not None:
        document["action"] = plan.cleaning.action
    document["written"] = outcome.written
    say("{")
    for place, (name, value) in enumerate(document.items(), 1):
        start, end = f"  {json.dumps(name)}: ", "," * (place < len(document))
        if isinstance(value, pl.DataFrame) and value.height:
            say(start + "[")
            _show_json_rows(value)
            say("  ]" + end)
        else:
            first, *rest = (json.dumps(_strict(value), indent=2) + end).splitlines()
            say(start + first, *(f"  {line}" for line in rest))
    say("}")


def _show_json_rows(table: pl.DataFrame) -> None:
    """Print a line for each row. There may be millions, and Python is slow to indent JSON."""
    for start in range(0, table.height, _JSON_ROWS):
        part, names = table.slice(start, _JSON_ROWS), table.columns
        columns = (
            each.to_list() if each.dtype.is_integer() else _strict(each.to_list()) for each in part
        )
        rows = (
            f"    {json.dumps(dict(zip(names, row, strict=True)))}"
            for row in zip(*columns, strict=True)
        )
        say(*(",\n".join(rows) + "," * (start + _JSON_ROWS < table.height)).splitlines())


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
