"""Running a command, and turning each way it can end into an exit status."""

import atexit
import gc
import io
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn

import click
import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.base.wording import harmless

GUARD_PASSED, BAD_INPUT, OUR_FAULT = 1, 2, 3
# Python's own 700 make loading the kernels take a quarter longer.
_OBJECTS_BETWEEN_WALKS = 100_000
_UNWINDING_SECONDS = 3  # Well within the ten that Docker allows before it kills.


def run() -> NoReturn:
    """Be the whole process, and spare it the work that only a longer one needs."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_WALKS)
    # Else NumPy's threads each spin for a tenth of a second when it is loaded.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    if os.name == "posix":
        threading.Thread(target=_enforce_terminate, args=[_signals()], daemon=True).start()
    status = main()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):  # `main` has told of that.
            stream.flush()
    _end(status)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status.

    Examples
    --------
    >>> main(["--version"])
    polars-outliers ...
    0
    """
    from polars_outliers.cli.commands import GuardError, app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _unwinding_on_terminate():
            # Click would take every argument on Windows for a glob, even `--missing "*"`.
            manner = {"standalone_mode": False, "windows_expand_args": False}
            return int(app(arguments, prog_name="polars-outliers", **manner) or 0)
    except GuardError as error:
        return _fail(f"stopped: {error}", GUARD_PASSED)
    except click.Abort:
        return 128 + signal.SIGINT
    except click.ClickException as error:
        return _fail(f"error: {' '.join(error.format_message().split())} (see --help)", BAD_INPUT)
    except (OutlierError, ModuleNotFoundError) as error:
        return _fail(f"error: {error}", BAD_INPUT)
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        return _fail(f"error: {place}{error.strerror or error}", BAD_INPUT)
    except pl.exceptions.PolarsError as error:
        return _fail("error: " + str(error).partition("\n")[0], BAD_INPUT)
    except (Exception, pl.exceptions.PanicException):
        # Python's own status would be 1, which a script takes for a guard.
        traceback.print_exc()
        return OUR_FAULT


def _signals() -> int:
    """Give a pipe to which Python writes the number of each signal, the moment that it comes."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    return reading


def _enforce_terminate(signals: int) -> None:
    """End the process after a polite kill even if it waits within a library, as on a server."""
    while os.read(signals, 1)[0] != signal.SIGTERM:
        pass
    time.sleep(_UNWINDING_SECONDS)
    _end(128 + signal.SIGTERM)


def _end(status: int) -> NoReturn:
    """End the process without taking its objects apart, which lasts a tenth of a second."""
    atexit._run_exitfuncs()  # These remove the temporary folders.
    os._exit(status)


def _fail(message: str, status: int) -> int:
    print(harmless(message), file=sys.stderr)
    return status


@contextmanager
def _unwinding_on_terminate() -> Iterator[None]:
    """Make a scheduler's polite kill remove temporary files, as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
