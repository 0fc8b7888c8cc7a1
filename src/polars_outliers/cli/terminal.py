"""The terminal: users' text made harmless, and progress on long work."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console

# Control characters, line separators, and the marks that reverse the direction of text.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNWRAPPED = 10_000

# Told what is being done, and the share of the whole job that is finished.
Progress = Callable[[str, float], None]
FITTING, JUDGING, WRITING = 0.3, 0.6, 0.75  # Roughly where these stages begin.


def harmless(text: object) -> str:
    """Spell out the characters that a terminal would act on."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def plain_console() -> Console:
    """Return a console that sees no markup in text, and wraps no lines in a log or a pipe."""
    width = None if sys.stdout.isatty() else _UNWRAPPED
    return Console(markup=False, emoji=False, highlight=False, width=width)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Show a bar while the block runs, if a person is watching."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich import progress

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
        yield lambda doing, done: bar.update(task, description=harmless(doing), completed=done)
