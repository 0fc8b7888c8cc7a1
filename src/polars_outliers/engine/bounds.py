"""A column's values against its fences: the one definition of "beyond".

The expressions here refer to a row's terms by name. An engine asks for the `route` of those names,
and brings them from the groups to the rows in its own way.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, reduce
from operator import or_
from typing import Any, NamedTuple

import polars as pl

from polars_outliers.base.columns import PREFIX, as_float, col, is_present
from polars_outliers.engine.rounding import Grid
from polars_outliers.engine.terms import Terms
from polars_outliers.rules.base import SIDES, Lookup, Side
from polars_outliers.rules.check import Check

# Gives named expressions for one column. It must be a plain function, since its result is kept.
View = Callable[..., Mapping[str, pl.Expr]]
# The name and type of the column that orders the rows, if it may have gaps.
Order = tuple[str, pl.DataType] | None


def parameter(tag: str, position: int, name: str) -> str:
    """Name a parameter of a column's rule. `tag` tells columns apart where they share a table."""
    return f"{PREFIX}{tag}.{position}.{name}"


def lookup(tag: str, position: int, refer: Callable[[str], pl.Expr] = pl.col) -> Lookup:
    """Give the way to the parameters of a column's rule."""
    return lambda name: refer(parameter(tag, position, name))


class Route(NamedTuple):
    """How terms reach the rows: `of_groups` are worked out and carried, then `of_rows` added."""

    of_groups: dict[str, pl.Expr]
    of_rows: dict[str, pl.Expr]


@dataclass(frozen=True, eq=False)
class Bounds:
    """One column's checks, as they meet a frame. `in_struct`, of its fields `value` and `terms`."""

    checks: tuple[Check, ...]
    tag: str = ""
    grain: int = 1
    order: Order = None
    in_struct: bool = False
    _kept: dict[Any, Any] = field(default_factory=dict, repr=False)

    @cached_property
    def column(self) -> str:
        return self.checks[0].subject.column

    @cached_property
    def dtype(self) -> pl.DataType:
        return self.checks[0].subject.own(self.column)

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.dtype, self.checks[0].subject.step(self.column), self.grain)

    @cached_property
    def is_constant(self) -> bool:
        """Whether all rows of a group have the same fences."""
        return self.order is None and all(check.rule.is_constant for check in self.checks)

    @cached_property
    def terms(self) -> Terms:
        refer = pl.field if self.in_struct else pl.col
        lookups = [lookup(self.tag, i, refer) for i in range(len(self.checks))]
        placed = None if self.order is None else is_present(col(self.order[0]), self.order[1])
        return Terms(self.checks, lookups, self.grid, placed)

    @cached_property
    def of_groups(self) -> dict[str, pl.Expr]:
        """What marking needs of each group: the lower and upper limit, and the status."""
        terms = [*(self.term("group_limit", side) for side in SIDES), self.term("status")]
        return self.define(root_names(terms))

    @property
    def own(self) -> pl.Expr:
        """The values as they are."""
        return pl.field("value") if self.in_struct else col(self.column)

    def number(self, values: pl.Expr | None = None) -> pl.Expr:
        """The values, or others of their type, as the fences count them."""
        numbers = as_float(self.own if values is None else values, self.dtype)
        return numbers if self.grid.step == 1 else numbers * self.grid.step

    def term(self, name: str, side: Side | None = None) -> pl.Expr:
        """Refer to the method of `Terms` that has this name."""
        full = f"{PREFIX}{self.tag}:{name}" + (f" {side}" if side else "")
        return pl.field("terms").struct.field(full) if self.in_struct else pl.col(full)

    def flag(self) -> pl.Expr:
        """True for an outlier, and never null."""
        return self._present(reduce(or_, map(self._past, self.terms.sides)))

    def beyond(self, side: Side, limit: str = "limit") -> pl.Expr:
        """True for an outlier on this side. Where rules' fences cross, below comes first."""
        test = self._past(side, limit)
        if side == "upper" and len(self.checks) > 1:
            test &= ~self._past("lower", limit)
        return self._present(test)

    def by_side(self, value: Callable[[Side], pl.Expr]) -> pl.Expr:
        """For an outlier, take the value that goes with its side."""
        if len(self.terms.sides) == 1:
            return value(self.terms.sides[0])
        return pl.when(self._past("lower")).then(value("lower")).otherwise(value("upper"))

    def missing(self) -> pl.Expr:
        return ~is_present(self.own, self.dtype)

    def unjudged(self) -> pl.Expr:
        return ~(self.missing() | self.term("judged") | self.flag())

    def score(self) -> pl.Expr:
        """An outlier's signed distance beyond its fence, in the unit of the rule that set it."""
        number = self.number()

        def distance(side: Side) -> pl.Expr:
            fence = self.term("fence", side)
            gap = number - fence
            if any(check.subject.is_logged for check in self.checks):
                ratio = (
                    pl.when(number > 0).then(number.log() - fence.log()).otherwise(float("-inf"))
                )
                gap = pl.when(self.term("is_logged", side)).then(ratio).otherwise(gap)
            return gap * self.term("per_unit", side)

        # Only infinity is an outlier where there is no fence.
        return self.by_side(distance).fill_null(number)

    def plausible(self, new: pl.Expr) -> pl.Expr:
        """Give null for a new value that lies further from the good rows' than the old one does."""
        if not self.terms.has_span:
            return new
        lowest, highest = self.term("span", "lower"), self.term("span", "upper")
        old_gap, new_gap = (
            pl.max_horizontal(lowest - number, number - highest, 0.0)
            for number in (self.number(), self.number(new))
        )
        return pl.when(new_gap <= old_gap).then(new)

    def results(self, view: View, *options: object) -> tuple[Mapping[str, pl.Expr], Route]:
        """Give a view's expressions for this column, and the route of their terms."""
        if (key := (view, options)) not in self._kept:
            results = view(self, *options)
            self._kept[key] = results, self.route(root_names(results.values()))
        return self._kept[key]  # type: ignore[no-any-return]

    def route(self, names: Iterable[str]) -> Route:
        """Give the way to those of some columns that are terms."""
        start = f"{PREFIX}{self.tag}:"
        terms = self.define(name for name in names if name.startswith(start))
        if self.is_constant:
            return Route(terms, {})
        start = f"{PREFIX}{self.tag}."
        carried = (name for name in root_names(terms.values()) if name.startswith(start))
        return Route({name: pl.col(name) for name in carried}, terms)

    def define(self, names: Iterable[str]) -> dict[str, pl.Expr]:
        """Give the formulas of the terms that `term` has named."""
        formulas = {}
        for name in names:
            if name not in self._kept:
                method, *side = name.partition(":")[2].split()
                self._kept[name] = getattr(self.terms, method)(*side)
            formulas[name] = self._kept[name]
        return formulas

    def _past(self, side: Side, limit: str = "limit") -> pl.Expr:
        number, term = self.number(), self.term(limit, side)
        return number < term if side == "lower" else number > term

    def _present(self, test: pl.Expr) -> pl.Expr:
        # Polars puts NaN above every number.
        return (test & self.own.is_not_nan() if self.dtype.is_float() else test).fill_null(False)


@lru_cache(maxsize=2048)
def bounds_of(
    checks: tuple[Check, ...], tag: str = "", grain: int = 1, order: Order = None
) -> Bounds:
    """Give the one object for these checks, which keeps the expressions that it has built."""
    return Bounds(checks, tag, grain, order)


def meeting(checks: tuple[Check, ...], schema: Mapping[str, pl.DataType]) -> tuple[Check, ...]:
    """Give checks as they stand in a frame that is to be judged."""
    return tuple(Check(check.rule, check.subject.meeting(schema)) for check in checks)


def root_names(expressions: Iterable[pl.Expr]) -> list[str]:
    """List the columns that some expressions read, each once."""
    return list(dict.fromkeys(name for each in expressions for name in each.meta.root_names()))
