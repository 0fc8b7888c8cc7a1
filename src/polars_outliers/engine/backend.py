"""What an engine must do with rows that are in memory: group them, measure, and mark."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property

import polars as pl

from polars_outliers.base.statistics import Request
from polars_outliers.engine.parameters import Measured, Parameters, find_model_rows
from polars_outliers.engine.task import Task
from polars_outliers.rules import Rule
from polars_outliers.rules.base import BoundRule, Candidates, ParametersOf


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
    """A frame in the groups of a task. Without keys there is one group, even of no rows."""

    def __init__(self, frame: pl.DataFrame, task: Task) -> None:
        self.frame, self.task = frame, task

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

    @abstractmethod
    def candidates(
        self, rule: Rule, bound_rules: Sequence[BoundRule], parameters: ParametersOf
    ) -> list[Candidates] | None:
        """Run a rule's kernels. None makes every row a suspect."""

    def model_rows(self, parameters: Parameters) -> pl.Series:
        """Give each group's row in the tables of a model."""
        return find_model_rows(self.keys, parameters)
