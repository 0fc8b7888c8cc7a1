"""The terminal: users' text made harmless, and progress on long work."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from polars_outliers.job.spec import Progress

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
