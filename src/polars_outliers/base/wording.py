"""Numbers, groups and users' text as people read them: in messages, tables and charts."""

import datetime as dt
import math
import re
from collections.abc import Iterable
from decimal import Decimal

# What a terminal would act on, or SVG can't hold: control characters, line separators, the marks
# that reverse the direction of text, and code points that are no characters.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_JAVASCRIPT_BUILT_IN = re.compile(
    r"__\w+__|constructor|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|to(Locale)?String|valueOf"
)
_NAMED_GROUPS = 3  # In one sentence.
_MAX_KEY_LETTERS = 40


def count(amount: int, noun: str) -> str:
    """Write a number with its noun."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def percent(share: float) -> str:
    """Write a share to three digits, or to as many as tell it from the whole."""
    if 0 < share < 1e-4:
        return "<0.01%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{float(f'{100 * share:.3g}'):,.10g}%"


def number(value: object, digits: int = 6) -> str:
    """Write a measured value: never with fewer digits than its whole part, or without its cents."""
    if isinstance(value, float) and math.isfinite(value):
        if abs(value) < 1e15 and (abs(value) >= 10 ** (digits - 2) or round(value, 2) == value):
            return f"{value:,.2f}".rstrip("0").removesuffix(".")
        return f"{value:,.{digits}g}"
    if isinstance(value, int | Decimal) and not isinstance(value, bool):
        return f"{value:,}"
    return word(value)


def word(value: object) -> str:
    """Write a key or a label, in which a number is an ID and takes no separators."""
    if isinstance(value, dt.datetime):
        exact = value.second or value.microsecond
        text = value.replace(tzinfo=None).isoformat(" ", "auto" if exact else "minutes")
        return f"{text} {value.tzname() or ''}".rstrip()
    return "(null)" if value is None else harmless(str(value))


def harmless(text: str) -> str:
    """Spell out the characters that would act, and not be shown."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


def clip(text: str, max_letters: int) -> str:
    """Shorten in the middle, since similar names tend to differ at one of their ends."""
    tail = max_letters // 3
    return text if len(text) <= max_letters else f"{text[: max_letters - tail - 1]}…{text[-tail:]}"


def caption(values: Iterable[object], max_letters: int = 50) -> str:
    """Join users' values into one short text for a chart."""
    # A word joiner takes no room. It keeps `</script>` and `<!--` from acting in the <script> that
    # Altair writes a chart into, and Vega from failing on the name of a JavaScript built-in.
    joined = re.sub("<(?=[/!])", "<\u2060", clip(", ".join(map(word, values)), max_letters))
    return joined + "\u2060" if _JAVASCRIPT_BUILT_IN.fullmatch(joined) else joined


def group_name(keys: Iterable[object]) -> str:
    """Name a group by the values of its keys."""
    return "/".join(clip("null" if key is None else str(key), _MAX_KEY_LETTERS) for key in keys)


def first_few(groups: Iterable[str], total: int) -> str:
    """List the first groups, and count the others."""
    named = [name for name, _ in zip(groups, range(_NAMED_GROUPS), strict=False)]
    more = f" and {count(total - len(named), 'more group')}"
    return ", ".join(named) + more * (total > len(named))
