"""Values and names as charts and the report spell them."""

import dataclasses
import datetime as dt
import re
from collections.abc import Iterable
from decimal import Decimal

from polars_outliers.rules import Rule

# Control characters and those that reverse the text around them. SVG can't hold most of these.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_BUILT_IN = re.compile(
    r"__\w+__|constructor|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|to(Locale)?String|valueOf"
)


def number(value: object, digits: int = 12) -> str:
    """Spell a measured value. Digits before the point are never rounded away."""
    if isinstance(value, float):
        whole = 10 ** (digits - 1) <= abs(value) < 1e15
        return f"{value:,.0f}" if whole else f"{value:,.{digits}g}"
    if isinstance(value, int | Decimal) and not isinstance(value, bool):
        return f"{value:,}"
    return word(value)


def word(value: object) -> str:
    """Spell a key or a label, in which a number is an ID and takes no separators."""
    if isinstance(value, dt.datetime):
        exact = value.second or value.microsecond
        text = value.replace(tzinfo=None).isoformat(" ", "auto" if exact else "minutes")
        return f"{text} {value.tzname() or ''}".rstrip()
    text = "(null)" if value is None else str(value)
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def clip(text: str, length: int) -> str:
    """Shorten in the middle, since similar names tend to differ at one of their ends."""
    tail = length // 3
    return text if len(text) <= length else f"{text[: length - tail - 1]}…{text[-tail:]}"


def caption(values: Iterable[object], length: int = 50) -> str:
    """Join users' values into one short text for a chart."""
    # A word joiner takes no room. It keeps `</script>` and `<!--` from acting in the <script> that
    # Altair writes a chart into, and Vega from failing on the name of a JavaScript built-in.
    joined = re.sub("<(?=[/!])", "<\u2060", clip(", ".join(map(word, values)), length))
    return joined + "\u2060" if _BUILT_IN.fullmatch(joined) else joined


def count(amount: int, noun: str) -> str:
    """Give a number with its noun."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def rules(entries: Iterable[Rule]) -> str:
    """Spell rules as calls, without the options that are unset or only say who is judged."""
    calls: list[str] = []
    for rule in entries:
        assert dataclasses.is_dataclass(rule)
        options = []
        for position, field in enumerate(dataclasses.fields(rule)):
            value = getattr(rule, field.name)
            if value is None or field.name == "min_rows" or (position and value == field.default):
                continue
            shown = " + ".join(value) if isinstance(value, tuple) else value
            options.append(f"{field.name}={word(shown)}")
        calls.append(f"{type(rule).__name__}({', '.join(options)})")
    return ", ".join(calls)
