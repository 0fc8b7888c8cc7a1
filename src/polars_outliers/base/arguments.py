"""Checks on plain arguments. Each returns the value in its normal form, or names the mend."""

import math
from collections.abc import Iterable, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import TypeVar

from polars_outliers.base.errors import OutlierError

T = TypeVar("T")


def number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """Check for a finite number from `low` to `high`."""
    if isinstance(value, Real | Decimal) and not isinstance(value, bool):
        checked = float(value)
        if math.isfinite(checked) and low <= checked <= high:
            return checked
    wanted = "a finite number"
    if math.isfinite(low):
        wanted = f"a number from {low:g} " + (f"to {high:g}" if math.isfinite(high) else "up")
    raise OutlierError(f"{name} must be {wanted}, not {value!r}")


def positive(name: str, value: object) -> float:
    """Check for a finite number above zero."""
    if (checked := number(name, value)) <= 0:
        raise OutlierError(f"{name} must be above 0, not {value!r}")
    return checked


def whole(name: str, value: object, low: int) -> int:
    """Check for an integer from `low` up that fits in 64 bits."""
    if isinstance(value, Integral) and not isinstance(value, bool) and low <= int(value) < 2**63:
        return int(value)
    raise OutlierError(f"{name} must be a whole number from {low} up, not {value!r}")


def one_of(name: str, value: T, choices: Sequence[object]) -> T:
    """Check for one of a few words."""
    if not isinstance(value, str | None) or value not in choices:
        raise OutlierError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def names(name: str, value: object, wanted: str) -> tuple[str, ...]:
    """Check for one name or several. `wanted` says what one may be."""
    found = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    texts = tuple(each for each in found if isinstance(each, str))
    if not found or len(texts) < len(found):
        raise OutlierError(f"{name} must be {wanted} or a list of names, not {value!r}")
    if len(set(texts)) < len(texts):
        raise OutlierError(f"{name} names a column twice: {value!r}")
    return texts
