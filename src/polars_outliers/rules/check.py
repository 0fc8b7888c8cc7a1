"""A rule on a column: what the engines run."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from polars_outliers.base import status
from polars_outliers.rules import logarithm
from polars_outliers.rules.base import Fences, Lookup, Request, Rule
from polars_outliers.rules.subject import Subject


@dataclass(frozen=True)
class Check:
    """A rule and its subject. It adds what holds for every rule, such as logarithms."""

    rule: Rule
    subject: Subject

    @cached_property
    def requests(self) -> list[Request]:
        own = self.rule.requests(self.subject)
        return logarithm.with_signs(own, self.subject) if self.subject.is_logged else own

    @cached_property
    def statistics(self) -> list[str]:
        """The names of all that is measured."""
        return [name for request in self.requests for name in request.fields]

    def settle(self, get: Lookup) -> list[dict[str, pl.Expr]]:
        """Give the steps from the statistics to the parameters."""
        steps = self.rule.settle(get, self.subject)
        if self.subject.is_logged:
            steps.append(logarithm.settle(get))
        # The statistics of a few rows would give those rows' values away to a model's readers.
        is_lone = (get("n") <= 1) & (get("status") > status.FALLBACK)
        shown = pl.when(get("status") != status.TOO_SMALL, ~is_lone)
        names = dict.fromkeys([*self.statistics, *(name for step in steps for name in step)])
        hidden: dict[str, pl.Expr] = {
            name: shown.then(get(name)) for name in names if name not in ("n", "status")
        }
        return [*steps, hidden] if self.rule.learns else steps

    def fences(self, get: Lookup) -> Fences:
        """Give a row's fences in the column's own units."""
        fences = self.rule.fences(get, self.subject)
        return (
            logarithm.in_own_units(fences, get, self.subject) if self.subject.is_logged else fences
        )
