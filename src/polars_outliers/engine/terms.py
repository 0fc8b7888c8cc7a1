"""What a column's rules come to together, as named terms over their parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import or_

import polars as pl

from polars_outliers.base.errors import OutlierError
from polars_outliers.base.tolerance import LARGEST
from polars_outliers.engine.rounding import Grid
from polars_outliers.rules.base import OUTWARD, SIDES, Fences, Lookup, Side
from polars_outliers.rules.check import Check


@dataclass(frozen=True)
class Terms:
    """The tightest fences of some checks, and what follows from them. `lookups` has one for each.

    Numbers count in steps of the type that was learned from. A row that isn't `placed` in the
    order has no fences.
    """

    checks: Sequence[Check]
    lookups: Sequence[Lookup]
    grid: Grid
    placed: pl.Expr | None = None

    @cached_property
    def sides(self) -> list[Side]:
        return [side for side in SIDES if any(side in check.rule.sides for check in self.checks)]

    def only(self, positions: Sequence[int]) -> "Terms":
        """Give the terms of some of the checks."""
        checks, lookups = [self.checks[i] for i in positions], [self.lookups[i] for i in positions]
        return Terms(checks, lookups, self.grid, self.placed)

    def fence(self, side: Side) -> pl.Expr:
        """The fence, or null."""
        return _tightest([fences.fence(side) for _, fences in self._checking(side)], side)

    def line_fence(self, side: Side) -> pl.Expr:
        """The fence of the first rule that has predictors."""
        return self._line.fence(side)

    def line_centre(self) -> pl.Expr:
        """The fitted value of that rule."""
        assert self._line.centre is not None
        return self._line.centre

    @property
    def _line(self) -> Fences:
        pairs = zip(self.checks, self._fences, strict=True)
        return next(fences for check, fences in pairs if check.rule.predictors)

    def limit(self, side: Side, among: Callable[[Check], bool] = lambda check: True) -> pl.Expr:
        """The fence widened by its rounding error. With none, only infinity lies beyond."""
        if side not in self.sides:
            return pl.lit(OUTWARD[side] * float("inf"))
        limits = [fences.limit(side) for check, fences in self._checking(side) if among(check)]
        limit = _tightest([each.fill_nan(None) for each in limits], side)
        return limit.clip(-LARGEST, LARGEST).fill_null(OUTWARD[side] * LARGEST)

    def learned_limit(self, side: Side) -> pl.Expr:
        """The limit that the rules would give without those that learn nothing."""
        return self.limit(side, lambda check: check.rule.learns)

    def group_limit(self, side: Side) -> pl.Expr:
        """The limit of the rules that are constant. Beyond it lies all that has no logarithm."""
        limit = replace(self, placed=None).limit(side, lambda check: check.rule.is_constant)
        varying = [check for check in self.checks if not check.rule.is_constant]
        if side == "lower" and any(check.subject.is_logged for check in varying):
            return limit.clip(5e-324)
        return limit

    def shown(self, side: Side) -> pl.Expr:
        """The fence as results show it: a Float64, or a value of the temporal type."""
        if not self.grid.dtype.is_temporal():
            return self.fence(side)
        grid = self.grid._replace(grain=1)
        return grid.cast(grid.inward(self.fence(side), self.limit(side), side))

    def cap(self, side: Side) -> pl.Expr:
        """The value of the column's type that is nearest the fence and inside both, or null."""
        value = self.grid.inward(self.fence(side), self.limit(side), side)
        other: Side = "upper" if side == "lower" else "lower"
        inside = OUTWARD[other] * (value * self.grid.step - self.limit(other)) <= 0
        return self.grid.cast(pl.when(value.is_finite(), inside).then(value))

    def per_unit(self, side: Side) -> pl.Expr:
        """One over the unit of scores, of the rule that sets the fence."""

        def inverse(_: Check, fences: Fences) -> pl.Expr:
            return 1 / pl.when(fences.unit > 0, fences.unit.is_finite()).then(
                fences.unit
            ).otherwise(1.0)

        return self._of_tightest(side, inverse)

    def is_logged(self, side: Side) -> pl.Expr:
        """Whether the rule that sets the fence scores logarithms."""
        return self._of_tightest(side, lambda check, _: pl.lit(check.subject.is_logged))

    def span(self, side: Side) -> pl.Expr:
        """An end of the good rows' values, where a rule has noted them."""
        ends = [fences.span[SIDES.index(side)] for fences in self._fences if fences.span]
        return pl.coalesce(ends)

    @property
    def has_span(self) -> bool:
        return any(fences.span for fences in self._fences)

    def centre(self) -> pl.Expr:
        """The centre of the first rule that has one."""
        centres = [fences.centre for fences in self._fences if fences.centre is not None]
        if not centres:
            stored = any(check.rule.learns for check in self.checks)
            mend = "fit the model again" if stored else "add a rule such as po.IQR()"
            raise OutlierError(
                f"the rules of {self.checks[0].subject.column!r} have no centre for the action "
                f"'expected': {mend}, or choose another action"
            )
        return pl.coalesce(centres)

    def residual(self) -> pl.Expr:
        """The value less the centre of the first learned rule, on the scale that it learns on."""
        first = self._deciding[0]
        rule, subject = self.checks[first].rule, self.checks[first].subject
        return subject.scaled(subject.column) - rule.fences(self.lookups[first], subject).centre

    def expected(self) -> pl.Expr:
        """The centre as a value of the column's type."""
        return self.grid.nearest(self.centre())

    def judged(self) -> pl.Expr:
        return reduce(or_, (self._fences[i].judged for i in self._deciding)).fill_null(False)

    def status(self) -> pl.Expr:
        return pl.min_horizontal(self.lookups[i]("status") for i in self._deciding)

    @cached_property
    def _deciding(self) -> Sequence[int]:
        """Fixed limits hold for any group, so they must not hide that nothing was learned of it."""
        learning = [i for i, check in enumerate(self.checks) if check.rule.learns]
        return learning or range(len(self.checks))

    @cached_property
    def _fences(self) -> list[Fences]:
        found = [check.fences(get) for check, get in zip(self.checks, self.lookups, strict=True)]
        return found if self.placed is None else [each.where(self.placed) for each in found]

    def _checking(self, side: Side) -> list[tuple[Check, Fences]]:
        pairs = zip(self.checks, self._fences, strict=True)
        return [(check, fences) for check, fences in pairs if side in check.rule.sides]

    def _of_tightest(self, side: Side, term: Callable[[Check, Fences], pl.Expr]) -> pl.Expr:
        if len(checking := self._checking(side)) == 1:
            return term(*checking[0])
        tightest = self.fence(side)
        return pl.coalesce(pl.when(f.fence(side) == tightest).then(term(c, f)) for c, f in checking)


def _tightest(fences: list[pl.Expr], side: Side) -> pl.Expr:
    if len(fences) <= 1:
        return fences[0] if fences else pl.lit(None, pl.Float64)
    return pl.max_horizontal(fences) if side == "lower" else pl.min_horizontal(fences)
