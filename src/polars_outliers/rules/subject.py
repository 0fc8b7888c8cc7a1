"""The column that a rule is applied to."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from polars_outliers.base.columns import PREFIX, as_float, col, tick
from polars_outliers.base.tolerance import FENCE_EPSILONS, epsilon

Types = tuple[tuple[str, pl.DataType], ...]


@dataclass(frozen=True)
class Subject:
    """A column, with the others that its rule reads.

    Attributes
    ----------
    partners
        For a rule that judges columns together, all of those. Otherwise none.
    logged
        The columns whose logarithms the rule takes.
    centred
        Whether the rule must learn its centre, which some can judge without.
    learned_types, own_types
        The types of the columns in the rows that are learned from, and in those that are judged.
        Parameters count a time in steps of the first.
    """

    column: str
    partners: tuple[str, ...]
    order_by: str | None
    logged: frozenset[str]
    centred: bool
    learned_types: Types
    own_types: Types

    @property
    def dtype(self) -> pl.DataType:
        """The type that the column is learned in."""
        return self.learned(self.column)

    @property
    def is_logged(self) -> bool:
        return self.column in self.logged

    def learned(self, name: str) -> pl.DataType:
        return dict(self.learned_types)[name]

    def own(self, name: str) -> pl.DataType:
        return dict(self.own_types)[name]

    def meeting(self, schema: Mapping[str, pl.DataType]) -> "Subject":
        """Give the subject as it stands in a frame that is to be judged."""
        return replace(self, own_types=tuple((name, schema[name]) for name, _ in self.own_types))

    def step(self, name: str) -> float:
        """Tell how many steps of the learned type make one of the column's own."""
        own = self.own(name)
        return tick(own) / tick(self.learned(name)) if own.is_temporal() else 1.0

    def number(self, name: str) -> pl.Expr:
        """Read a column as Float64, in steps of the learned type."""
        values, step = as_float(col(name), self.own(name)), self.step(name)
        return values if step == 1 else values * step

    def scaled(self, name: str) -> pl.Expr:
        """Read a column as the rule sees it. What has no logarithm is then missing."""
        values = self.number(name)
        return pl.when(values > 0).then(values.log()) if name in self.logged else values

    def input_name(self, name: str) -> str:
        """Give the name under which a job finds the `scaled` values."""
        return f"{PREFIX}log {name}" if name in self.logged else name

    def added_error(self, name: str) -> float:
        """Give the relative error of a column that is less precise than the one learned from."""
        own = epsilon(self.own(name))
        return FENCE_EPSILONS * own if own > epsilon(self.learned(name)) else 0.0
