"""Column names: matched as people type them, and kept distinct."""

import difflib
import unicodedata
from collections.abc import Collection, Iterable

from polars_outliers.base.errors import OutlierError

_LISTED = 12  # Names that fit in a one-line message.


def fold(name: str) -> str:
    """Reduce a name to what stays the same however it is typed."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def matches(name: str, names: Collection[str]) -> list[str]:
    """Return the names that `name` may stand for. An exact match stands alone."""
    return [name] if name in names else [each for each in names if fold(each) == fold(name)]


def resolve(name: str, names: Collection[str]) -> str:
    """Return the one column that `name` stands for, or say which there are."""
    found = matches(name, names)
    if len(found) == 1:
        return found[0]
    if found:
        raise OutlierError(f"column {name!r} could be any of {found}: match its letter case")
    if close := difflib.get_close_matches(name, names, n=1):
        raise OutlierError(f"there is no column {name!r}: did you mean {close[0]!r}?")
    listed = ", ".join(map(repr, list(names)[:_LISTED])) + (", ..." * (len(names) > _LISTED))
    raise OutlierError(f"there is no column {name!r}: the columns are {listed}")


def distinct(names: Iterable[str]) -> list[str]:
    """Name blank headings by their position, and number those that repeat."""
    names = list(names)
    given = set(names)
    repeats: dict[str, int] = {}
    result: dict[str, None] = {}
    for position, heading in enumerate(names, 1):
        name = stem = heading or f"column_{position}"
        while name in result or (name != heading and name in given):
            repeats[stem] = repeats.get(stem, 1) + 1
            name = f"{stem}_{repeats[stem]}"
        result[name] = None
    return list(result)


def resolve_all(typed: Iterable[str] | None, names: Collection[str]) -> list[str]:
    """Resolve names that may come several to a string, with commas between."""
    split = ([each] if matches(each, names) else each.split(",") for each in typed or ())
    return list(dict.fromkeys(resolve(name, names) for each in split for name in each))
