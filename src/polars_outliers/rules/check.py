"""A rule on a column: what the engines run."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from polars_outliers.base import status
from polars_outliers.base.statistics import LevelJob, Quantile
from polars_outliers.rules import logarithm
from polars_outliers.rules.base import Fences, Lookup, Request, Rule
from polars_outliers.rules.subject import Subject

# A model keeps these for every learned rule with constant fences: drift is measured from them.
QUARTILES = {"q1": Quantile(0.25), "median": Quantile(0.5), "q3": Quantile(0.75)}


@dataclass(frozen=True)
class Check:
    """A rule and its subject. It adds what holds for every rule, such as logarithms."""

    rule: Rule
    subject: Subject

    @cached_property
    def requests(self) -> list[Request]:
        own = self.rule.requests(self.subject)
        known = {name for request in own for name in request.fields}
        lacking = {name: each for name, each in QUARTILES.items() if name not in known}
        if lacking and self.subject.centred and self.rule.learns and self.rule.is_constant:
            job = LevelJob(self.subject.column, lacking, self.subject.is_logged)
            own.append(Request(job, {name: name for name in lacking}))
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
        return steps

    @cached_property
    def parameters(self) -> list[str]:
        """The names of all that is measured or settled."""
        settled = (name for step in self.settle(pl.col) for name in step)
        return list(dict.fromkeys([*self.statistics, *settled]))

    def disclosed(self, get: Lookup, name: str) -> pl.Expr:
        """Give a parameter as a model keeps it: those of a few rows would give them away."""
        if name in ("n", "status") or not self.rule.learns:
            return get(name)
        is_lone = (get("n") <= 1) & (get("status") > status.FALLBACK)
        return pl.when(get("status") != status.TOO_SMALL, ~is_lone).then(get(name))

    def fences(self, get: Lookup) -> Fences:
        """Give a row's fences in the column's own units."""
        fences = self.rule.fences(get, self.subject)
        return (
            logarithm.in_own_units(fences, get, self.subject) if self.subject.is_logged else fences
        )
