"""What the plans know about a rule."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, Literal, NamedTuple

import polars as pl

from polars_outliers.base import arguments
from polars_outliers.base.statistics import Recipe, Statistic

Side = Literal["lower", "upper"]
SIDES: tuple[Side, Side] = ("lower", "upper")

# Gives a measured statistic by its name.
Lookup = Callable[[str], pl.Expr]


class Band(NamedTuple):
    """A group's fences, as expressions over its statistics."""

    lower: pl.Expr
    upper: pl.Expr
    spread: pl.Expr  # The unit of scores.
    lower_size: pl.Expr  # How large the fence's terms are, which sets its rounding error.
    upper_size: pl.Expr
    flat: pl.Expr  # True where the group has no spread to judge by.


class Rule(ABC):
    """A definition of "normal", from which every row gets a lower and an upper fence."""

    @property
    @abstractmethod
    def fewest_rows(self) -> int:
        """The size below which a group is too small to judge."""

    @property
    def sides(self) -> tuple[Side, ...]:
        """The tails that are checked."""
        return SIDES

    def _set(self, **checked: object) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)


class LearnedRule(Rule):
    """A rule that needs enough rows to learn from."""

    min_rows: int | None

    @property
    def fewest_rows(self) -> int:
        return self.min_rows or 0

    def _set_min_rows(self, default: int) -> None:
        rows = default if self.min_rows is None else self.min_rows
        self._set(min_rows=arguments.whole("min_rows", rows, 1))


class LevelRule(Rule):
    """A rule whose fences are constant within a group."""

    # The statistics that are points on the column's own scale, so dates for a date column.
    positions: ClassVar[tuple[str, ...]] = ()

    @property
    @abstractmethod
    def statistics(self) -> Mapping[str, Statistic]:
        """What to measure in each group, under the names that `fences` shows."""

    @abstractmethod
    def band(self, get: Lookup, dtype: pl.DataType) -> Band:
        """Turn the statistics of a column of this type into fences."""


class LineRule(LearnedRule):
    """A rule whose fences run on both sides of a fitted line."""

    @property
    @abstractmethod
    def predictors(self) -> tuple[str, ...]:
        """The columns that the line depends on."""

    @property
    @abstractmethod
    def recipe(self) -> Recipe:
        """How the kernels fit it."""
