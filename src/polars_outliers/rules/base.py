"""What the engine knows about a rule.

A rule `requests` statistics for each group, says how to `derive` parameters from those, and gives
each row's `fences`. The last two are Polars expressions, which serve every backend.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import polars as pl

from polars_outliers.base import arguments, status
from polars_outliers.base.columns import PREFIX, as_float, col, tick
from polars_outliers.base.statistics import LevelRequest, Quantile, Request
from polars_outliers.base.tolerance import FENCE_EPSILONS, epsilon
from polars_outliers.rules import logarithm
from polars_outliers.rules.fences import SIDES, WORKING, Fences, Fields, Lookup, Requests, Side

if TYPE_CHECKING:
    from polars_outliers.kernels.jit import Floats, Indices, Ints
    from polars_outliers.kernels.sources.grouping import Groups

Log = bool | str | Sequence[str]
Types = tuple[tuple[str, pl.DataType], ...]

# A model keeps these for every learned rule with constant fences: drift is measured from them.
QUARTILES = {"q1": Quantile(0.25), "median": Quantile(0.5), "q3": Quantile(0.75)}


class Scope(Enum):
    """What a row's fences depend on, beside the parameters of its group."""

    GROUP = "nothing: all rows of a group have the same fences"
    ROW = "the row's predictors"
    JOINT = "the row's other judged cells"
    WINDOW = "the row's neighbours, so a group must be judged whole"


@dataclass(frozen=True)
class BoundRule:
    """A rule on a column: what the engine runs. It adds what holds for every rule, such as `log`.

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

    rule: "Rule"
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

    def in_frame(self, schema: Mapping[str, pl.DataType]) -> "BoundRule":
        """Give the rule as it stands in a frame that is to be judged."""
        own_types = tuple((name, schema[name]) for name, _ in self.own_types)
        return self if own_types == self.own_types else replace(self, own_types=own_types)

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
        """Give the name under which a request finds the `scaled` values."""
        return f"{PREFIX}log {name}" if name in self.logged else name

    def added_error(self, name: str) -> float:
        """Give the relative error of a column that is less precise than the one learned from."""
        own = epsilon(self.own(name))
        return FENCE_EPSILONS * own if own > epsilon(self.learned(name)) else 0.0

    @cached_property
    def requests(self) -> Requests:
        own = self.rule.requests(self)
        known = {name for _, fields in own for name in fields}
        lacking = {name: each for name, each in QUARTILES.items() if name not in known}
        if lacking and self.centred and self.rule.learns and self.rule.scope is Scope.GROUP:
            request = LevelRequest(self.column, lacking, self.is_logged)
            own.append((request, {name: name for name in lacking}))
        return logarithm.with_signs(own, self.column) if self.is_logged else own

    @cached_property
    def statistics(self) -> list[str]:
        """The names of all that is measured."""
        return [name for _, fields in self.requests for name in fields]

    def derive(self, get: Lookup) -> list[dict[str, pl.Expr]]:
        """Give the steps from the statistics to the parameters."""
        steps = self.rule.derive(get, self)
        if self.is_logged:
            steps.append(logarithm.derive(get))
        return steps

    @cached_property
    def parameters(self) -> list[str]:
        """The names of all that is measured or derived."""
        derived = (
            name for step in self.derive(pl.col) for name in step if not name.startswith(WORKING)
        )
        return list(dict.fromkeys([*self.statistics, *derived]))

    @cached_property
    def row_terms(self) -> list[str]:
        """The names that the fences look up beyond the `parameters`. `Candidates` give those."""
        if self.rule.scope is Scope.GROUP:
            return []
        asked: dict[str, pl.Expr] = {}
        self.rule.fences(lambda name: asked.setdefault(name, pl.col(name)), self)
        return [name for name in asked if name not in self.parameters]

    def redacted(self, get: Lookup, name: str) -> pl.Expr:
        """Give a parameter as a model keeps it: those of a few rows would give them away."""
        if name in ("n", "status") or not self.rule.learns:
            return get(name)
        is_lone = (get("n") <= 1) & (get("status") > status.FALLBACK)
        return pl.when(get("status") != status.TOO_SMALL, ~is_lone).then(get(name))

    def fences(self, get: Lookup) -> Fences:
        """Give a row's fences in the column's own units."""
        fences = self.rule.fences(get, self)
        return (
            logarithm.in_own_units(fences, get, self.own(self.column)) if self.is_logged else fences
        )


class GroupedFrame(Protocol):
    """Rows in memory, as a rule's kernels get them."""

    @property
    def frame(self) -> pl.DataFrame: ...

    @property
    def groups(self) -> "Groups": ...

    @property
    def answers(self) -> Mapping[Request, Mapping[str, Any]]:
        """What was measured on these very rows, if anything, so that no work is done twice."""


class Candidates(NamedTuple):
    """What kernels found in a column whose fences vary from row to row.

    `rows` holds every row that may be an outlier, and `unjudged` every row that has no
    fences. `terms` gives the `row_terms` at some rows. `residuals`, if there is a better
    way to them than by the `fences`, gives each row's value less its centre, or NaN. Rows
    that are `outliers` beyond doubt may be listed so instead, and need not be judged again.
    """

    rows: "Indices | Ints"
    unjudged: "Indices | Ints"
    terms: Callable[["Indices"], Mapping[str, "Floats"]] = lambda rows: {}
    residuals: Callable[[], "Floats"] | None = None
    outliers: "Indices | tuple[()]" = ()


# Gives a column's parameters under a rule, with a value for each group of a batch.
ParametersOf = Callable[[str], Mapping[str, "Floats"]]


class Rule(ABC):
    """A definition of "normal", from which every row gets a lower and an upper fence."""

    # Whether its fences come from the data.
    learns: ClassVar[bool] = True
    scope: ClassVar[Scope]
    # The parameter that holds a group's spread, if it has one. Drift counts shifts in it.
    spread_parameter: ClassVar[str | None] = None

    @property
    def sides(self) -> tuple[Side, ...]:
        """The tails that are checked."""
        return SIDES

    @property
    def predictors(self) -> tuple[str, ...]:
        """The columns that the fences depend on, and that are not judged themselves."""
        return ()

    def logged(self, columns: Sequence[str]) -> tuple[str, ...]:
        """Name the columns whose logarithms are taken, given those that are judged."""
        return ()

    def validate(self, bound: BoundRule) -> None:  # noqa: B027
        """Refuse a column that this rule can't judge."""

    def inputs(self, bound: BoundRule) -> dict[str, pl.Expr]:
        """Give the columns that the requests read and the frame doesn't have."""
        return {bound.input_name(name): bound.scaled(name) for name in bound.logged}

    @abstractmethod
    def requests(self, bound: BoundRule) -> Requests:
        """Say what to measure in each group. That includes its count of usable rows, `n`."""

    def derive(self, get: Lookup, bound: BoundRule) -> list[dict[str, pl.Expr]]:
        """Give the parameters to add to the statistics, in steps. They end with a `status`."""
        return []

    @abstractmethod
    def fences(self, get: Lookup, bound: BoundRule) -> Fences:
        """Give a row's fences from its group's parameters."""

    @abstractmethod
    def numbers(self, get: Lookup, bound: BoundRule, place: Callable[[pl.Expr], pl.Expr]) -> Fields:
        """Give what the `fences` table shows. `place` shows a point on the column's scale."""

    def candidates(
        self, grouped: GroupedFrame, bound_rules: Sequence[BoundRule], parameters: ParametersOf
    ) -> list[Candidates]:
        """Narrow down, in the kernels, where each column's outliers may be.

        A rule of `Scope.GROUP` is never asked.
        """
        raise NotImplementedError

    def _set(self, **checked: object) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)


class LearnedRule(Rule):
    """A rule with the options `min_rows` and `log`."""

    min_rows: int | None
    log: Log

    def logged(self, columns: Sequence[str]) -> tuple[str, ...]:
        return tuple(columns) * self.log if isinstance(self.log, bool) else tuple(self.log)

    def _set_min_rows(self, default: int) -> None:
        rows = default if self.min_rows is None else self.min_rows
        self._set(min_rows=arguments.whole("min_rows", rows, 1))

    def _set_log(self) -> None:
        if not isinstance(self.log, bool):
            self._set(log=arguments.names("log", self.log, "True, a column's name"))
