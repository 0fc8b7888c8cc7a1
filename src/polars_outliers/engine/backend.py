"""What a backend must do with rows that are in memory: group them, measure, and mark."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property

import polars as pl

from polars_outliers.base.columns import col, is_present
from polars_outliers.base.statistics import Request
from polars_outliers.engine.parameters import KeyMatch, Measured, Parameters
from polars_outliers.engine.task import Task
from polars_outliers.rules import Rule
from polars_outliers.rules.base import Candidates

_NO_ROWS = pl.Series(dtype=pl.UInt32)


class Masks(ABC):
    """The values of some columns that lie strictly beyond their group's limits. NaN never does.

    Each form is worked out when it is first asked for.
    """

    @property
    @abstractmethod
    def flags(self) -> list[pl.Series]:
        """For each column, a Boolean for each row."""

    @property
    @abstractmethod
    def rows(self) -> list[pl.Series]:
        """For each column, the marked rows in rising order."""

    @property
    @abstractmethod
    def counts(self) -> pl.DataFrame:
        """The `missing`, `below` and `above` of each column's groups. Below comes first."""


class Backend(ABC):
    """A frame in the groups of a task. Without keys there is one group, even of no rows.

    Attributes
    ----------
    parameters
        What the rows are judged by, once `use` has been called.
    model_rows
        Each group's row in the tables of those, unless they were learned from these very groups.
    """

    parameters: Parameters
    model_rows: pl.Series | None = None

    def __init__(self, frame: pl.DataFrame, task: Task) -> None:
        self.frame, self.task = frame, task

    def use(self, parameters: Parameters) -> None:
        """Take the parameters to judge by."""
        self.parameters = parameters
        if parameters.has_unseen:
            self.model_rows = self._match(parameters.key_match(tuple(self.keys.dtypes)))

    @cached_property
    def null_order_rows(self) -> pl.Series:
        """The rows that have no value in `order_by`, and so no place in the order."""
        if (name := self.task.order_by) is None:
            return _NO_ROWS
        is_placed = is_present(col(name), self.frame.schema[name])
        return self.frame.select(gap=~is_placed).to_series().arg_true()

    @property
    @abstractmethod
    def keys(self) -> pl.DataFrame:
        """The keys of each group, under our names."""

    @property
    @abstractmethod
    def codes(self) -> pl.Series:
        """The group of each row, as its position in `keys`."""

    @property
    @abstractmethod
    def sizes(self) -> pl.Series:
        """The rows in each group."""

    @cached_property
    def group_count(self) -> int:
        return self.keys.height if self.task.by else 1

    @abstractmethod
    def measure(self, grouped: bool) -> Measured:
        """Answer the task's requests for each group, or for all rows together."""

    @abstractmethod
    def measure_others(self, others: pl.DataFrame, requests: Mapping[Request, str]) -> Measured:
        """Answer named requests on other columns of the same rows, in the same groups."""

    @abstractmethod
    def mark(self, columns: Sequence[pl.Series], lower: pl.Series, upper: pl.Series) -> Masks:
        """Compare columns with limits, of which each column in turn has one for each group."""

    @abstractmethod
    def totals(self, columns: Sequence[pl.Series]) -> pl.DataFrame:
        """Give the `sum` of each column's usable values in each group, and the `parts` not 0."""

    def candidates(self, rule: Rule) -> Mapping[str, Candidates] | None:
        """Narrow down the outliers of each of a rule's columns. None leaves every row in."""
        return None

    def _match(self, match: KeyMatch) -> pl.Series:
        return match.by_join(self.keys)
