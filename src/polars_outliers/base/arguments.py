"""Checks on arguments: plain values, and the columns that they name.

Each returns the value in its normal form, or raises an error that says what to change.
"""

import difflib
import math
from collections.abc import Container, Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import TypeVar

import polars as pl

from polars_outliers.base.columns import PREFIX
from polars_outliers.base.errors import OutlierError

T = TypeVar("T")
Names = str | pl.Expr | Iterable[str | pl.Expr]
Schema = Mapping[str, pl.DataType]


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


def select(
    names: Names | None,
    schema: Schema,
    argument: str,
    taken: Container[str] = (),
    holder: str = "frame",
) -> tuple[str, ...]:
    """Expand names and selectors. Selectors pass over the columns that are `taken`."""
    if names is None:
        return ()
    single = isinstance(names, str | pl.Expr) or not isinstance(names, Iterable)
    found: list[str] = []
    for entry in [names] if single else list(names):  # type: ignore[arg-type]
        if isinstance(entry, str):
            found.append(require(entry, schema, argument, holder))
        elif isinstance(entry, pl.Expr) and entry.meta.is_column_selection():
            try:
                matches = pl.LazyFrame(schema=schema).select(entry).collect_schema().names()
            except pl.exceptions.PolarsError as error:
                raise OutlierError(f"{argument}: {str(error).splitlines()[0]}") from None
            found.extend(name for name in matches if name not in taken)
        else:
            raise OutlierError(f"{argument} takes column names or a selector, not {entry!r}")
    return tuple(dict.fromkeys(found))


def require(name: str, schema: Schema, argument: str, holder: str = "frame") -> str:
    """Refuse a name that the frame doesn't have."""
    if name not in schema:
        close = difflib.get_close_matches(str(name), list(schema), n=1)
        advice = f"did you mean {close[0]!r}?" if close else f"it has {list(schema)[:20]}"
        raise OutlierError(f"{argument} names {name!r}, which is not in the {holder}: {advice}")
    return name


def refuse_working_names(schema: Schema) -> None:
    """Refuse a frame whose columns could be taken for ours."""
    for name in schema:
        if name.startswith(PREFIX):
            raise OutlierError(
                f"column names that start with {PREFIX} are reserved: rename {name!r}"
            )
