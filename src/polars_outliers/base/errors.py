"""The package's exception and warnings."""

from collections.abc import Iterator
from contextlib import contextmanager


class OutlierError(ValueError):
    """Misuse or bad input. The message names the argument or column, and what to change."""


class UnjudgedWarning(UserWarning):
    """Some values had no fences to be judged by, and were left as they are."""


class MovedWarning(UserWarning):
    """A model flags most of a group, which has probably moved since the fit."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is missing. It comes with the {extra!r} extra: in a clone of "
            f'polars-outliers, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
