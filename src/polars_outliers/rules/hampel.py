"""Fences from the moving median and the moving MAD."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import get_args

import polars as pl

from polars_outliers.base import arguments, status
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.tolerance import FENCE_EPSILONS, epsilon
from polars_outliers.kernels.windows.request import MARGINS, SERIES, Clock, WindowRequest
from polars_outliers.rules.base import (
    BoundRule,
    Candidates,
    GroupedFrame,
    LearnedRule,
    Log,
    ParametersOf,
    Scope,
)
from polars_outliers.rules.fences import (
    SIDES,
    Fences,
    Fields,
    Lookup,
    Requests,
    Side,
    code,
    is_judged,
)
from polars_outliers.rules.level import Tail

# The nanoseconds in each unit of a span.
_UNITS = {"w": 604_800 * 10**9, "d": 86_400 * 10**9, "h": 3_600 * 10**9, "m": 60 * 10**9}
_UNITS |= {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_PART = re.compile(r"([0-9]{1,19})(ns|us|ms|[wdhms])")


@dataclass(frozen=True)
class Hampel(LearnedRule):
    """The moving median plus and minus `k` times 1.4826 moving MADs, within each group.

    Rows are taken in the order of the verb's `order_by`, or else as they come. An outage, where
    the series sticks at a value such as -999, is flagged however long it lasts.

    Parameters
    ----------
    window
        A number of rows, or a span of a temporal `order_by`, such as `"24h"` or `"1h30m"`. A span
        is elapsed time, and includes both its ends. Windows shrink at a group's ends.
    k
        How many spreads from the median a value may lie.
    center
        Whether a window lies around its row. If not, it ends there.
    tail
        Which side is checked: `"both"`, `"lower"` or `"upper"`.
    min_spread
        A floor under the spread, in place of all that each group learns, and of the search for
        outages. 0 gives the textbook rule, which flags 3% of clean normal data.
    min_rows
        A value whose window has fewer usable values is not judged.
    log
        Judge by logarithms: True, or the names of columns.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": [1, 2, 3, 4, 5, 19, 7, 8, 9, 10, 15, 20, 25]})
    >>> po.outliers(frame, rule=po.Hampel(window=5))["row"].to_list()
    [5]
    """

    window: int | str | timedelta = 11
    k: float = 3.0
    center: bool = True
    tail: Tail = "both"
    min_spread: float | None = None
    min_rows: int | None = 3
    log: Log = False

    scope = Scope.WINDOW
    spread_parameter = "floor"

    def __post_init__(self) -> None:
        self._set(k=arguments.positive("k", self.k))
        if not isinstance(self.center, bool):
            raise OutlierError(f"center must be True or False, not {self.center!r}")
        self._set_min_rows(3)
        self._set_log()
        arguments.one_of("tail", self.tail, get_args(Tail))
        if self.min_spread is not None:
            self._set(min_spread=arguments.number("min_spread", self.min_spread, 0))
        if isinstance(self.window, timedelta):
            self._set(window=_spelled(self.window))
        if isinstance(self.window, str):
            _nanoseconds(self.window)
            return
        rows = arguments.whole("window", self.window, 1)
        self._set(window=rows)
        if self.center and rows % 2 == 0:
            raise OutlierError(
                f"a centred window needs an odd number of rows: use window={rows + 1}, or "
                "center=False to look only back"
            )
        if rows < (self.min_rows or 0):
            raise OutlierError(
                f"a window of {rows} can never hold min_rows={self.min_rows} values: widen it"
            )

    @property
    def sides(self) -> tuple[Side, ...]:
        return SIDES if self.tail == "both" else (self.tail,)

    def validate(self, bound: BoundRule) -> None:
        if not isinstance(self.window, str):
            return
        name = bound.order_by
        if name is None or not bound.learned(name).is_temporal():
            found = "there is none" if name is None else f"{name!r} is {bound.learned(name)}"
            raise OutlierError(
                f"window={self.window!r} is a span of time, so order_by must name a column of "
                f"dates or times, but {found}. A window may also be a number of rows"
            )

    def inputs(self, bound: BoundRule) -> dict[str, pl.Expr]:
        clock = self._request(bound).clock
        return clock.carried() if clock else {}

    def requests(self, bound: BoundRule) -> Requests:
        request = self._request(bound)
        return [(request, {name: name for name in request.fields})]

    def derive(self, get: Lookup, bound: BoundRule) -> list[dict[str, pl.Expr]]:
        verdict = pl.when(get("n") < self.min_rows).then(code(status.TOO_SMALL))
        if self.min_spread is not None:
            given = {"floor": pl.lit(self.min_spread, pl.Float64), "step": pl.lit(0.0)}
            return [given | {"status": verdict.otherwise(code(status.OK))}]
        learned = (
            verdict.when(get("floor").is_null())
            .then(code(status.TOO_SMALL))
            .when(get("floor").is_infinite())
            .then(code(status.SINGULAR))
            .when(get("floor") == 0, get("gross") == 0)
            .then(code(status.ZERO_SPREAD))
        )
        derived = {"status": learned.otherwise(code(status.OK))}
        if bound.is_logged:
            # An outage at -999 doesn't show that the readings can be negative.
            negatives = get("negatives") - get("negative_outages").cast(pl.Int64)
            derived["negatives"] = negatives
        return [derived]

    def fences(self, get: Lookup, bound: BoundRule) -> Fences:
        judged = is_judged(get) & get("median").is_finite()
        median = pl.when(judged).then(get("median"))
        error = FENCE_EPSILONS * max(epsilon(bound.dtype), epsilon(bound.own(bound.column)))
        slack = error * (1 + 2 * self.k) * (get("median").abs() + get("spread") / 2)
        common = None
        if self.min_spread is None:
            # The limit of a mostly zero series lies far from any reading, like a coarse fence.
            common = pl.when(get("event_limit") > self.k * get("spread")).then(median)
        return Fences(
            lower=median - get("down"),
            upper=median + get("up"),
            lower_slack=slack,
            upper_slack=slack,
            unit=get("spread"),
            judged=judged,
            centre=pl.when(judged).then(get("centre")),
            common=common,
        )

    def numbers(self, get: Lookup, bound: BoundRule, place: Callable[[pl.Expr], pl.Expr]) -> Fields:
        return {name: get(name) for name in self._margins}

    def candidates(
        self, grouped: GroupedFrame, bound_rules: Sequence[BoundRule], parameters: ParametersOf
    ) -> list[Candidates]:
        from polars_outliers.kernels.sources import pool
        from polars_outliers.kernels.windows.outages import Limits

        requests = {bound: self._request(bound) for bound in bound_rules}
        known = {
            request: grouped.answers[request][SERIES]
            for request in requests.values()
            if request in grouped.answers
        }
        first = requests[bound_rules[0]]
        order = None if len(known) == len(requests) else first.order(grouped.frame, grouped.groups)

        def of_column(bound: BoundRule) -> Candidates:
            request, learned = requests[bound], parameters(bound.column)
            if (series := known.get(request)) is None:
                assert order is not None
                values = grouped.frame.select(bound.number(bound.column)).to_series()
                limits = (learned[f"outage_{side}"] for side in ("below", "above"))
                series = request.series(values, order, Limits(*limits) if request.noise else None)
            margins = series.margins({name: learned[name] for name in self._margins})
            return Candidates(
                series.candidates(margins),
                series.unjudged(),
                lambda rows: series.terms(rows, margins),
                series.residuals,
            )

        return pool.run_outer(of_column, bound_rules)

    @property
    def _margins(self) -> tuple[str, ...]:
        return MARGINS if self.min_spread is None else ("floor", "step")

    def _request(self, bound: BoundRule) -> WindowRequest:
        in_time, order_by = isinstance(self.window, str), bound.order_by
        width = self.window - 1 if isinstance(self.window, int) else _nanoseconds(str(self.window))
        return WindowRequest(
            column=bound.column,
            clock=None if order_by is None else Clock(order_by, bound.own(order_by)),
            back=width // 2 if self.center else width,
            ahead=width // 2 if self.center else 0,
            in_time=in_time,
            min_rows=self.min_rows or 0,
            rounding=FENCE_EPSILONS * epsilon(bound.dtype),
            logged=bound.is_logged,
            k=self.k,
            noise=self.min_spread is None,
        )


def _nanoseconds(span: str) -> int:
    total = sum(int(count) * _UNITS[unit] for count, unit in _PART.findall(span))
    if _PART.sub("", span) or not 0 < total < 2**63:
        raise OutlierError(
            f"window must be a number of rows, or a span such as '24h' or '1h30m', not {span!r}. "
            f"The units are {', '.join(_UNITS)}; months and years vary in length, so count days"
        )
    return total


def _spelled(span: timedelta) -> str:
    text, left = "-" * (span.days < 0), abs(span) // timedelta(microseconds=1) * 1000
    for unit, size in _UNITS.items():
        count, left = divmod(left, size)
        text += f"{count}{unit}" if count else ""
    return text
