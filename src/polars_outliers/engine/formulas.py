"""The Polars expressions that judge one column: the one definition of "beyond its fences".

A *term* is a number that follows from a group's parameters, such as a fence. Where fences are
constant, a term is worked out once for each group and then carried to the rows, by a join or by
indexing. So an expression on values never spells a term out, but refers to it by `Formulas.term`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache, reduce
from hashlib import blake2s
from operator import or_
from typing import NamedTuple, TypeVarTuple

import polars as pl

from polars_outliers.base.columns import PREFIX, as_float, col, is_present
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.tolerance import LARGEST
from polars_outliers.engine.rounding import Rounding
from polars_outliers.rules.base import BoundRule, Scope
from polars_outliers.rules.fences import OUTWARD, SIDES, Fences, Lookup, Side

# Gives named expressions for one column. It must be a plain function, since its result is kept.
View = Callable[..., Mapping[str, pl.Expr]]
# The name and type of the column that orders the rows, if it may have gaps.
Order = tuple[str, pl.DataType] | None
_Arguments = TypeVarTuple("_Arguments")


def parameter(tag: str, position: int, name: str) -> str:
    """Name a parameter of a column's rule. `tag` tells columns apart where they share a table."""
    return f"{PREFIX}{tag}.{position}.{name}"


def lookup(tag: str, position: int, refer: Callable[[str], pl.Expr] = pl.col) -> Lookup:
    """Give the way to the parameters of a column's rule."""
    return lambda name: refer(parameter(tag, position, name))


def root_names(expressions: Iterable[pl.Expr]) -> list[str]:
    """List the columns that some expressions read, each once."""
    return list(dict.fromkeys(name for each in expressions for name in each.meta.root_names()))


class Stages(NamedTuple):
    """A view in the order of its evaluation.

    The columns `per_group` are worked out and carried to the rows, those `per_row` are added, and
    the `results` follow.
    """

    per_group: dict[str, pl.Expr]
    per_row: dict[str, pl.Expr]
    results: Mapping[str, pl.Expr]


@dataclass(frozen=True, eq=False)
class Formulas:
    """One column's rules, combined: the tightest fences win.

    Numbers count in steps of the type that was learned from. A row that has no place in the
    `order` has no fences.

    Attributes
    ----------
    positions
        Where each rule stands among the column's own, if these are only some of them.
    in_struct
        Whether the expressions run on a struct with the fields `value` and `terms`.
    """

    bound_rules: tuple[BoundRule, ...]
    tag: str = ""
    tick_multiple: int = 1
    order: Order = None
    positions: tuple[int, ...] | None = None
    in_struct: bool = False
    _terms: dict[str, pl.Expr] = field(init=False, default_factory=dict)
    _views: dict[object, Stages] = field(init=False, default_factory=dict)

    @cached_property
    def column(self) -> str:
        return self.bound_rules[0].column

    @cached_property
    def dtype(self) -> pl.DataType:
        return self.bound_rules[0].own(self.column)

    @cached_property
    def rounding(self) -> Rounding:
        return Rounding(self.dtype, self.bound_rules[0].step(self.column), self.tick_multiple)

    @cached_property
    def is_constant(self) -> bool:
        """Whether all rows of a group have the same fences."""
        return self.order is None and all(
            bound.rule.scope is Scope.GROUP for bound in self.bound_rules
        )

    @cached_property
    def sides(self) -> list[Side]:
        return [
            side for side in SIDES if any(side in bound.rule.sides for bound in self.bound_rules)
        ]

    @cached_property
    def lookups(self) -> list[Lookup]:
        """The way to each rule's parameters."""
        refer = pl.field if self.in_struct else pl.col
        return [lookup(self.tag, i, refer) for i in self.positions or range(len(self.bound_rules))]

    def only(self, wanted: Callable[[BoundRule], bool]) -> "Formulas":
        """Give the formulas of some of the rules."""
        pairs = zip(self.positions or range(len(self.bound_rules)), self.bound_rules, strict=True)
        chosen = {position: bound for position, bound in pairs if wanted(bound)}
        return replace(self, bound_rules=tuple(chosen.values()), positions=tuple(chosen))

    def term(
        self, define: Callable[["Formulas", *_Arguments], pl.Expr], *arguments: *_Arguments
    ) -> pl.Expr:
        """Refer to a term on the rows, as in `term(Formulas.fence, "lower")`."""
        if (name := f"{PREFIX}{self.tag}:{_digest(define, arguments)}") not in self._terms:
            self._terms[name] = define(self, *arguments)
        return pl.field("terms").struct.field(name) if self.in_struct else pl.col(name)

    @property
    def terms(self) -> dict[str, pl.Expr]:
        """The definitions of all the terms that have been referred to."""
        return self._terms.copy()

    def stages(self, view: View, *options: object) -> Stages:
        """Give the way to work out a view of this column."""
        if (key := (view, options)) not in self._views:
            results = view(self, *options)
            self._views[key] = Stages(*self.carrying(set(root_names(results.values()))), results)
        return self._views[key]

    def carrying(self, names: set[str]) -> tuple[dict[str, pl.Expr], dict[str, pl.Expr]]:
        """Give the stages `per_group` and `per_row` of the terms among some names."""
        terms = {name: each for name, each in self.terms.items() if name in names}
        if self.is_constant:
            return terms, {}
        # A fence that varies is worked out on the rows, from its group's parameters.
        own = (n for n in root_names(terms.values()) if n.startswith(f"{PREFIX}{self.tag}."))
        return {name: pl.col(name) for name in own}, terms

    # The terms.

    def fence(self, side: Side) -> pl.Expr:
        """The fence, or null."""
        return _tightest([fences.fence(side) for _, fences in self._checking(side)], side)

    def limit(self, side: Side) -> pl.Expr:
        """The fence widened by its rounding error. With none, only infinity lies beyond."""
        return self._limit_among(side, self._checking(side))

    def learned_limit(self, side: Side) -> pl.Expr:
        """The limit that the rules would give without those that learn nothing."""
        return self._limit_among(
            side, [(bound, own) for bound, own in self._checking(side) if bound.rule.learns]
        )

    def constant_limit(self, side: Side) -> pl.Expr:
        """The limit of the rules that are constant. Beyond it lies all that has no logarithm."""
        constant = replace(self, order=None).only(lambda bound: bound.rule.scope is Scope.GROUP)
        limit = self._limit_among(side, constant._checking(side))
        varying = [bound for bound in self.bound_rules if bound.rule.scope is not Scope.GROUP]
        if side == "lower" and any(bound.is_logged for bound in varying):
            return limit.clip(5e-324)
        return limit

    def shown(self, side: Side) -> pl.Expr:
        """The fence as results show it: a Float64, or a value of the temporal type."""
        if not self.dtype.is_temporal():
            return self.fence(side)
        rounding = self.rounding._replace(tick_multiple=1)
        return rounding.cast(rounding.inward(self.fence(side), self.limit(side), side))

    def cap(self, side: Side) -> pl.Expr:
        """The value of the column's type that is nearest the fence and inside both, or null.

        A coarse fence is far from any real value, so the common value takes its place.
        """
        value = self.rounding.inward(self.fence(side), self.limit(side), side)
        other: Side = "upper" if side == "lower" else "lower"
        inside = OUTWARD[other] * (value * self.rounding.step - self.limit(other)) <= 0
        cap = self.rounding.cast(pl.when(value.is_finite(), inside).then(value))
        if all(fences.common is None for _, fences in self._checking(side)):
            return cap
        none = pl.lit(None, pl.Float64)
        common = self._of_tightest(side, lambda _, own: none if own.common is None else own.common)
        fits = common.is_between(self.limit("lower"), self.limit("upper"))
        nearest = common if self.dtype == pl.Float64 else self.rounding.nearest(common)
        return pl.when(common.is_null()).then(cap).when(fits).then(nearest)

    def centre(self) -> pl.Expr:
        """The centre of the first rule that has one."""
        centres = [fences.centre for fences in self._fences if fences.centre is not None]
        if not centres:
            stored = any(bound.rule.learns for bound in self.bound_rules)
            mend = "fit the model again" if stored else "add a rule such as po.IQR()"
            raise OutlierError(
                f"the rules of {self.column!r} have no centre for the action "
                f"'expected': {mend}, or choose another action"
            )
        return pl.coalesce(centres)

    def expected(self) -> pl.Expr:
        """The centre as a value of the column's type."""
        return self.rounding.nearest(self.centre())

    def residual(self) -> pl.Expr:
        """The value less the centre of the first learned rule, on the scale that it learns on."""
        first = self._deciding[0]
        rule, bound = self.bound_rules[first].rule, self.bound_rules[first]
        return bound.scaled(bound.column) - rule.fences(self.lookups[first], bound).centre

    def judged(self) -> pl.Expr:
        return reduce(or_, (self._fences[i].judged for i in self._deciding)).fill_null(False)

    def status(self) -> pl.Expr:
        return pl.min_horizontal(self.lookups[i]("status") for i in self._deciding)

    def _per_unit(self, side: Side) -> pl.Expr:
        """One over the unit of scores, of the rule that sets the fence."""

        def inverse(_: BoundRule, fences: Fences) -> pl.Expr:
            is_usable = pl.when(fences.unit > 0, fences.unit.is_finite())
            return 1 / is_usable.then(fences.unit).otherwise(1.0)

        return self._of_tightest(side, inverse)

    def _is_logged(self, side: Side) -> pl.Expr:
        """Whether the rule that sets the fence scores logarithms."""
        return self._of_tightest(side, lambda bound, _: pl.lit(bound.is_logged))

    def _span(self, side: Side) -> pl.Expr:
        """An end of the good rows' values, where a rule has noted them."""
        return pl.coalesce(each.span[SIDES.index(side)] for each in self._fences if each.span)

    # The values against their terms.

    @property
    def value(self) -> pl.Expr:
        """The values as they are."""
        return pl.field("value") if self.in_struct else col(self.column)

    def number(self, values: pl.Expr | None = None) -> pl.Expr:
        """The values, or others of their type, as the fences count them."""
        numbers = as_float(self.value if values is None else values, self.dtype)
        return numbers if self.rounding.step == 1 else numbers * self.rounding.step

    def flag(self) -> pl.Expr:
        """True for an outlier, and never null."""
        return self._present(reduce(or_, map(self._past, self.sides)))

    def beyond(self, side: Side, learned_only: bool = False) -> pl.Expr:
        """True for an outlier on this side. Where rules' fences cross, below comes first."""
        test = self._past(side, learned_only)
        if side == "lower":
            return test.fill_null(False)
        if len(self.bound_rules) > 1:
            test &= ~self._past("lower", learned_only)
        return self._present(test)

    def by_side(self, value: Callable[[Side], pl.Expr]) -> pl.Expr:
        """For an outlier, take the value that goes with its side."""
        if len(self.sides) == 1:
            return value(self.sides[0])
        return pl.when(self._past("lower")).then(value("lower")).otherwise(value("upper"))

    def missing(self) -> pl.Expr:
        return ~is_present(self.value, self.dtype)

    def unjudged(self) -> pl.Expr:
        return ~(self.missing() | self.term(Formulas.judged) | self.flag())

    def score(self) -> pl.Expr:
        """An outlier's signed distance beyond its fence, in the unit of the rule that set it."""
        number = self.number()

        def distance(side: Side) -> pl.Expr:
            fence = self.term(Formulas.fence, side)
            gap = number - fence
            if any(bound.is_logged for bound in self.bound_rules):
                ratio = pl.when(number > 0).then(number.log() - fence.log())
                is_logged = pl.when(self.term(Formulas._is_logged, side))
                gap = is_logged.then(ratio.otherwise(float("-inf"))).otherwise(gap)
            return gap * self.term(Formulas._per_unit, side)

        # Only infinity is an outlier where there is no fence.
        return self.by_side(distance).fill_null(number)

    def plausible(self, new: pl.Expr) -> pl.Expr:
        """Give null for a new value that lies further from the good rows' than the old one does.

        Null too for one of a sign that none of them has, or if their span is empty.
        """
        if not any(fences.span for fences in self._fences):
            return new
        lowest, highest = (self.term(Formulas._span, side) for side in SIDES)
        old_gap, new_gap = (
            pl.max_horizontal(lowest - number, number - highest, 0.0)
            for number in (self.number(), self.number(new))
        )
        number = self.number(new)
        barred = (lowest > highest) | (lowest >= 0) & (number < 0) | (highest <= 0) & (number > 0)
        return pl.when(new_gap <= old_gap, ~barred.fill_null(False)).then(new)

    def _past(self, side: Side, learned_only: bool = False) -> pl.Expr:
        limit = self.term(Formulas.learned_limit if learned_only else Formulas.limit, side)
        return self.number() < limit if side == "lower" else self.number() > limit

    def _present(self, test: pl.Expr) -> pl.Expr:
        # Polars puts NaN above every number.
        return (test & self.value.is_not_nan() if self.dtype.is_float() else test).fill_null(False)

    @cached_property
    def _deciding(self) -> Sequence[int]:
        """Fixed limits hold for any group, so they must not hide that nothing was learned of it."""
        learning = [i for i, bound in enumerate(self.bound_rules) if bound.rule.learns]
        return learning or range(len(self.bound_rules))

    @cached_property
    def _fences(self) -> list[Fences]:
        found = [
            bound.fences(get) for bound, get in zip(self.bound_rules, self.lookups, strict=True)
        ]
        if self.order is None:
            return found
        return [each.where(is_present(col(self.order[0]), self.order[1])) for each in found]

    def _checking(self, side: Side) -> list[tuple[BoundRule, Fences]]:
        pairs = zip(self.bound_rules, self._fences, strict=True)
        return [(bound, fences) for bound, fences in pairs if side in bound.rule.sides]

    def _limit_among(self, side: Side, rules: list[tuple[BoundRule, Fences]]) -> pl.Expr:
        if side not in self.sides:
            return pl.lit(OUTWARD[side] * float("inf"))
        # The tightest passes over null and NaN.
        limits = [*(fences.limit(side) for _, fences in rules), pl.lit(OUTWARD[side] * LARGEST)]
        return _tightest(limits, side).clip(-LARGEST, LARGEST)

    def _of_tightest(self, side: Side, term: Callable[[BoundRule, Fences], pl.Expr]) -> pl.Expr:
        if len(checking := self._checking(side)) == 1:
            return term(*checking[0])
        tightest = self.fence(side)
        return pl.coalesce(
            pl.when(own.fence(side) == tightest).then(term(bound, own)) for bound, own in checking
        )


@cache
def _digest(define: Callable[..., pl.Expr], arguments: tuple[object, ...]) -> str:
    """Tell terms apart, alike in every column and process, so that one column can stand for all."""
    assert define.__name__.isidentifier(), "lambdas can't be told apart"
    return blake2s(f"{define.__qualname__}{arguments}".encode(), digest_size=6).hexdigest()


def _tightest(fences: list[pl.Expr], side: Side) -> pl.Expr:
    if len(fences) <= 1:
        return fences[0] if fences else pl.lit(None, pl.Float64)
    return pl.max_horizontal(fences) if side == "lower" else pl.min_horizontal(fences)


@lru_cache(maxsize=2048)
def formulas_of(
    bound_rules: tuple[BoundRule, ...], tag: str = "", tick_multiple: int = 1, order: Order = None
) -> Formulas:
    """Give the one object for these rules, which keeps the expressions that it has built."""
    return Formulas(bound_rules, tag, tick_multiple, order)


def in_frame(
    bound_rules: tuple[BoundRule, ...], schema: Mapping[str, pl.DataType]
) -> tuple[BoundRule, ...]:
    """Give rules as they stand in a frame that is to be judged."""
    return tuple(bound.in_frame(schema) for bound in bound_rules)
