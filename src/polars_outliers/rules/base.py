"""What the engines know about a rule.

A rule `requests` statistics for each group, `settles` those into parameters, and gives each row's
`fences` from them. The last two are Polars expressions, which every engine runs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol

import polars as pl

from polars_outliers.base import arguments, status
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.statistics import Job
from polars_outliers.rules.subject import Subject

if TYPE_CHECKING:
    from polars_outliers.kernels.jit import Floats, Indices, Ints
    from polars_outliers.kernels.sources.grouping import Groups

Side = Literal["lower", "upper"]
SIDES: tuple[Side, Side] = ("lower", "upper")
OUTWARD: dict[Side, int] = {"lower": -1, "upper": 1}

# Gives a statistic or a parameter by its name.
Lookup = Callable[[str], pl.Expr]
Fields = Mapping[str, "pl.Expr | Fields"]
Log = bool | str | Sequence[str]


class Request(NamedTuple):
    """A job, and the field of its answer that each statistic is. Equal jobs are run once."""

    job: Job
    fields: Mapping[str, str]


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


class Batch(Protocol):
    """Rows in memory, as a rule's kernels get them."""

    @property
    def frame(self) -> pl.DataFrame: ...

    @property
    def groups(self) -> "Groups": ...

    @property
    def answers(self) -> Mapping[Job, Mapping[str, Any]]:
        """What was measured on these very rows, if anything, so that no work is done twice."""


class Examination(NamedTuple):
    """What kernels found in a column whose fences vary from row to row.

    `suspects` holds every row that may be an outlier, and `unjudged` every row that has no
    fences. `terms` gives the rule's `row_terms` at some rows. `residuals`, if there is a better
    way to them than by the `fences`, gives each row's value less its centre, or NaN.
    """

    suspects: "Indices | Ints"
    unjudged: "Indices | Ints"
    terms: Callable[["Indices"], Mapping[str, "Floats"]] = lambda rows: {}
    residuals: Callable[[], "Floats"] | None = None


# Gives a column's parameters under a rule, with a value for each group of a batch.
ParametersOf = Callable[[str], Mapping[str, "Floats"]]


def code(value: int) -> pl.Expr:
    """Return a status as an expression."""
    return pl.lit(value, pl.UInt8)


def is_judged(get: Lookup) -> pl.Expr:
    """Tell whether a group's status gives it fences."""
    return get("status") <= status.FALLBACK


def too_large(rule: str, rows: int) -> OutlierError:
    """Give the error of a rule that can't learn from a group by passes."""
    return OutlierError(
        f"{rule} must hold a whole group, but one has {rows:,} rows, which is too many for this "
        "memory: allow more memory, or split it by another key"
    )


class Rule(ABC):
    """A definition of "normal", from which every row gets a lower and an upper fence."""

    # Whether its fences come from the data.
    learns: ClassVar[bool] = True
    # Whether all rows of a group have the same fences.
    is_constant: ClassVar[bool] = False
    # Whether it judges its columns together.
    is_joint: ClassVar[bool] = False
    # Whether a row's fences depend on other rows, so that a group must be judged whole.
    needs_neighbours: ClassVar[bool] = False
    # What `fences` looks up for each row, and only `examine` can give.
    row_terms: ClassVar[tuple[str, ...]] = ()
    # The parameter that holds a group's spread, if it has one.
    noise: ClassVar[str | None] = None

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

    def check(self, subject: Subject) -> None:  # noqa: B027
        """Refuse a column that this rule can't judge."""

    def inputs(self, subject: Subject) -> dict[str, pl.Expr]:
        """Give the columns that the jobs read and the frame doesn't have."""
        return {subject.input_name(name): subject.scaled(name) for name in subject.logged}

    @abstractmethod
    def requests(self, subject: Subject) -> list[Request]:
        """Say what to measure in each group. That includes its count of usable rows, `n`."""

    def settle(self, get: Lookup, subject: Subject) -> list[dict[str, pl.Expr]]:
        """Give the parameters to add to the statistics, in steps. They end with a `status`."""
        return []

    @abstractmethod
    def fences(self, get: Lookup, subject: Subject) -> Fences:
        """Give a row's fences from its group's parameters."""

    @abstractmethod
    def numbers(self, get: Lookup, subject: Subject, place: Callable[[pl.Expr], pl.Expr]) -> Fields:
        """Give what the `fences` table shows. `place` shows a point on the column's scale."""

    def examine(
        self, batch: Batch, subjects: Sequence[Subject], parameters: ParametersOf
    ) -> list[Examination]:
        """Narrow down, in the kernels, where each subject's outliers may be.

        Only a rule that isn't constant is asked.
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
