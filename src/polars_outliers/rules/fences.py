"""A rule's answer for a row, and the words in which rules and the engine speak of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.statistics import Request

Side = Literal["lower", "upper"]
SIDES: tuple[Side, Side] = ("lower", "upper")
OUTWARD: dict[Side, int] = {"lower": -1, "upper": 1}

# Starts the name of a term that is needed only while parameters are derived, and is not kept.
WORKING = "~"

# Gives a statistic or a parameter by its name.
Lookup = Callable[[str], pl.Expr]
Fields = Mapping[str, "pl.Expr | Fields"]


# What to measure, each with the field of its answer that every statistic is. Equal ones run once.
Requests = list[tuple[Request, Mapping[str, str]]]


@dataclass(frozen=True)
class Fences:
    """A row's fences under one rule, on the scale that the rule learns on.

    Attributes
    ----------
    lower, upper
        Null where there is none.
    lower_slack, upper_slack
        The rounding error of each. A value within it lies on the fence.
    unit
        The spread that scores count in.
    judged
        Whether the row has fences to be judged by.
    centre
        The value that the rule expects, if it has learned one.
    span
        The lowest and highest value of the good rows, if fences can lie far outside those.
        It is empty where the cell may be a good one, for which no new value is to be written.
    common
        Where the fences are coarse, the value that most rows have. It is the cap in their place.
    """

    lower: pl.Expr
    upper: pl.Expr
    lower_slack: pl.Expr
    upper_slack: pl.Expr
    unit: pl.Expr
    judged: pl.Expr
    centre: pl.Expr | None = None
    span: tuple[pl.Expr, pl.Expr] | None = None
    common: pl.Expr | None = None

    def fence(self, side: Side) -> pl.Expr:
        return self.lower if side == "lower" else self.upper

    def limit(self, side: Side) -> pl.Expr:
        """Give the fence, widened by its rounding error."""
        return self.lower - self.lower_slack if side == "lower" else self.upper + self.upper_slack

    def where(self, holds: pl.Expr) -> "Fences":
        """Give these fences to some rows, and leave the others unjudged."""
        lower, upper = pl.when(holds).then(self.lower), pl.when(holds).then(self.upper)
        centre = None if self.centre is None else pl.when(holds).then(self.centre)
        return replace(self, lower=lower, upper=upper, centre=centre, judged=self.judged & holds)


def given_sides(lower: object, upper: object) -> tuple[Side, ...]:
    """Name the sides whose option isn't None."""
    return tuple(
        side for side, given in zip(SIDES, (lower, upper), strict=True) if given is not None
    )


def code(value: int) -> pl.Expr:
    """Return a status as an expression."""
    return pl.lit(value, pl.UInt8)


def is_judged(get: Lookup) -> pl.Expr:
    """Tell whether a group's status gives it fences."""
    return get("status") <= status.FALLBACK
