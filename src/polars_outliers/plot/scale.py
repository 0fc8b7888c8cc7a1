"""The range of an axis: the bulk of the data, and as much of the rest as leaves that legible."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import altair as alt
import polars as pl

from polars_outliers.base import wording
from polars_outliers.base.columns import tick

# How many times wider than the bulk an axis may grow to take in other values.
_STRETCH = 5
# The share that is added at each end, and the larger one where points beyond the axis are pinned.
_PADDING, _GUTTER = 0.05, 0.14
# Rows far out along a line or in time are no outliers, so this share at each end may lie beyond.
_TAIL = 0.01
# Wider axes overflow, and JavaScript's dates end near this many milliseconds.
_FARTHEST, _FARTHEST_LOG, _LAST_DATE = 1e300, 250.0, 7e15
_SPANS = {"days": 86_400e9, "hours": 3_600e9, "minutes": 60e9, "seconds": 1e9, "ms": 1e6, "ns": 1.0}


def bulk_of(values: pl.Series) -> list[float]:
    """Give the ends of some finite values, without the few that may lie off the scale."""
    ranked, cut = values.sort(), int(_TAIL * len(values))
    return [ranked[cut], ranked[-1 - cut]] if len(values) else []


@dataclass(frozen=True)
class Scale:
    """An axis from `low` to `high`, in the data's steps, of which one is `factor` drawn units.

    One with no `title` only lays out rows: it is not drawn, and nothing lies beyond it. On a `log`
    axis, zero and negative values lie beyond the low end.
    """

    low: float
    high: float
    title: str | None = None
    factor: float = 1.0
    dates: bool = False
    log: bool = False

    @classmethod
    def around(
        cls,
        bulk: Iterable[float | None],
        rest: Iterable[float | None],
        name: str,
        dtype: pl.DataType,
        difference: bool = False,
        log: bool = False,
    ) -> "Scale":
        """Cover the values of the `bulk`, and as many of the `rest` as there is room for."""
        dates = dtype in (pl.Date, pl.Datetime) and not difference
        end = _LAST_DATE * 1e6 / tick(dtype) if dates else _FARTHEST_LOG if log else _FARTHEST
        inner, outer = (
            [v for v in values if v is not None and not math.isnan(v)] for values in (bulk, rest)
        )
        if log:
            inner, outer = (
                [math.log(v) for v in inner if v > 0],
                [math.log(v) if v > 0 else -end for v in (*inner, *outer)],
            )
        inner, outer = ([min(max(v, -end), end) for v in values] for values in (inner, outer))
        start = inner or [value for value in outer if abs(value) < end]
        low, high = min(start, default=0.0), max(start, default=0.0)
        max_width = _STRETCH * (high - low) or end / 2
        for value in sorted(outer, key=lambda value: max(low - value, value - high)):
            if max(high, value) - min(low, value) <= max_width:
                low, high = min(low, value), max(high, value)
        width = high - low or (20.0 if log else max(20.0, abs(low) * (1e-6 if dates else 1)))
        below = width * (_GUTTER if min(outer, default=low) < low else _PADDING)
        above = width * (_GUTTER if max(outer, default=high) > high else _PADDING)
        title, factor = wording.caption([name]), 1.0
        if dates:
            factor = tick(dtype) / 1e6
            title += " (UTC)" if getattr(dtype, "time_zone", None) else ""
        elif dtype.is_temporal():
            longest = max(-low, high) * tick(dtype)
            unit = next((unit for unit, span in _SPANS.items() if longest >= 3 * span), "ns")
            title, factor = f"{title} ({unit})", tick(dtype) / _SPANS[unit]
        if log:
            return cls(math.exp(low - below), math.exp(high + above), title, factor, log=True)
        return cls(low - below, high + above, title, factor, dates)

    def share(self, values: pl.Expr) -> pl.Expr:
        """Place values from 0 to 1 along the axis."""
        if self.log:
            return (values / self.low).log() / math.log(self.high / self.low)
        return (values - self.low) / (self.high - self.low)

    def at(self, share: float) -> float:
        """Give the value that lies this far along the axis."""
        if self.log:
            return self.low * math.pow(self.high / self.low, share)
        return self.low + share * (self.high - self.low)

    def pinned(self, values: pl.Expr) -> pl.Expr:
        """Move values beyond the axis to just inside its ends."""
        if self.title is None:
            return values
        return values.clip(self.at(_PADDING / 2), self.at(1 - _PADDING / 2))

    def encoding(self, ticks: int) -> dict[str, Any]:
        """Give the options of a position channel."""
        domain = [self.low * self.factor, self.high * self.factor]
        kind: Any = "utc" if self.dates else "log" if self.log else "linear"
        scale = alt.Scale(type=kind, domain=domain, nice=False)
        axis = alt.Axis(title=self.title, tickCount=ticks, **self._format())
        kind = "temporal" if self.dates else "quantitative"
        return {"type": kind, "scale": scale, "axis": None if self.title is None else axis}

    def _format(self) -> dict[str, Any]:
        size = max(-self.low, self.high) * self.factor
        if self.dates:
            return {}
        if self.log:
            return {"format": ",.10~g", **self._round_ticks()}
        if 1e6 <= size < 1e15 and (self.high - self.low) * self.factor > size / 100:
            return {"labelExpr": "replace(format(datum.value, '.4~s'), 'G', 'B')"}
        return {} if 1e-5 < size < 1e15 else {"format": ".6~g"}

    def _round_ticks(self) -> dict[str, list[float]]:
        """Put the ticks of a log axis at 1, 2 and 5, or at powers of ten. Vega's own crowd it."""
        low, high = (math.log10(end * self.factor) for end in (self.low, self.high))
        if high - low < 1:
            return {}
        powers = range(math.floor(low), math.ceil(high) + 1, math.ceil((high - low) / 8))
        digits = (1, 2, 5) if high - low < 3.5 else (1,)
        return {"values": [digit * 10.0**power for power in powers for digit in digits]}
