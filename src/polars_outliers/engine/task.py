"""What is known before a row is read: which rules judge which column, in which groups."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from polars_outliers.base.columns import PREFIX, col, family, is_measurable
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.names import Schema, refuse_working_names, require
from polars_outliers.base.statistics import Job
from polars_outliers.rules import Rule
from polars_outliers.rules.check import Check
from polars_outliers.rules.subject import Subject


@dataclass(frozen=True, eq=False)
class Task:
    """A verb's arguments, checked.

    Attributes
    ----------
    dtypes
        The types of all the columns that are read, as they are learned from.
    named
        Whether the user chose the columns.
    centred
        Whether every rule learns its centre.
    chosen
        The columns to judge, if not all that have rules.
    """

    rules: Mapping[str, tuple[Rule, ...]]
    by: tuple[str, ...]
    dtypes: Schema
    fallback: bool = False
    order_by: str | None = None
    named: bool = True
    centred: bool = True
    chosen: tuple[str, ...] | None = None

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns that are judged."""
        return self.chosen or tuple(self.rules)

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.columns)}

    @cached_property
    def keys(self) -> dict[str, str]:
        """The name of each key in our own tables, and in the user's."""
        return {f"{PREFIX}key{i}": name for i, name in enumerate(self.by)}

    @cached_property
    def key_columns(self) -> list[pl.Expr]:
        """The user's keys, under our names."""
        return [col(name).alias(key) for key, name in self.keys.items()]

    @cached_property
    def judged_by(self) -> dict[Rule, list[str]]:
        """The columns of each rule."""
        found = defaultdict(list)
        for column, rules in self.rules.items():
            for rule in rules:
                found[rule].append(column)
        return dict(found)

    @cached_property
    def checks(self) -> dict[str, tuple[Check, ...]]:
        """The rules of each column, with all they need to know of it."""
        logs = {rule: set(rule.logged(columns)) for rule, columns in self.judged_by.items()}

        def subject(rule: Rule, column: str) -> Subject:
            partners = tuple(self.judged_by[rule]) if rule.is_joint else ()
            read = [column, *partners, *rule.predictors]
            order_by = self.order_by if rule.needs_neighbours else None
            types = tuple({n: self.dtypes[n] for n in [*read, order_by] if n is not None}.items())
            logged = frozenset(logs[rule].intersection(read))
            return Subject(column, partners, order_by, logged, self.centred, types, types)

        return {
            column: tuple(Check(rule, subject(rule, column)) for rule in rules)
            for column, rules in self.rules.items()
        }

    @cached_property
    def predictors(self) -> tuple[str, ...]:
        rules = (rule for column in self.columns for rule in self.rules[column])
        return tuple(dict.fromkeys(name for rule in rules for name in rule.predictors))

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """All the columns that a frame must have."""
        subjects = (check.subject for column in self.columns for check in self.checks[column])
        others = [name for subject in subjects for name, _ in subject.own_types]
        order = [] if self.order_by is None else [self.order_by]
        return tuple(dict.fromkeys([*self.by, *self.columns, *others, *order]))

    @cached_property
    def needs_neighbours(self) -> bool:
        """Whether a row's verdict depends on other rows, even under known parameters."""
        return any(rule.needs_neighbours for name in self.columns for rule in self.rules[name])

    @cached_property
    def jobs(self) -> dict[Job, str]:
        """What to measure, each job with a name."""
        checks = (check for checks in self.checks.values() for check in checks)
        jobs = dict.fromkeys(request.job for check in checks for request in check.requests)
        return {job: f"{PREFIX}job{i}" for i, job in enumerate(jobs)}

    @cached_property
    def inputs(self) -> dict[str, pl.Expr]:
        """The columns to add to a frame before the jobs can run on it."""
        checks = (check for checks in self.checks.values() for check in checks)
        return {n: e for check in checks for n, e in check.rule.inputs(check.subject).items()}

    def bundles(self, columns: Iterable[str], schema: Schema) -> list[list[str]]:
        """Gather the columns that share their formulas, so that those run once for all."""
        found = defaultdict(list)
        for name in columns:
            logs = tuple(check.subject.is_logged for check in self.checks[name])
            found[self.rules[name], logs, self.dtypes[name], schema[name]].append(name)
        return list(found.values())

    def only(self, columns: Sequence[str]) -> "Task":
        """Give the task of judging just these columns."""
        return replace(self, chosen=tuple(columns), named=True)

    def narrowed(self, columns: Sequence[str]) -> "Task":
        """Give a task that learns just these columns too, unless others are judged with them."""
        if any(rule.is_joint for rule in self.judged_by):
            return self
        return replace(self, rules={name: self.rules[name] for name in columns})

    def check_frame(self, schema: Schema) -> None:
        """Refuse a frame that what was learned can't be applied to."""
        refuse_working_names(schema)
        for name in self.reads:
            learned, own = self.dtypes[name], schema[require(name, schema, "the model")]
            if own == learned:
                continue
            kinds = {family(dtype) for dtype in (learned, own) if dtype != pl.Null}
            if name not in (*self.by, self.order_by) and not is_measurable(own):
                kinds.add("numbers")
            if name not in self.by and name not in self.rules:
                kinds = {"numbers" if kind == "Boolean" else kind for kind in kinds}
            if len(kinds) > 1:
                raise OutlierError(
                    f"column {name!r} is {own}, but the model was fitted on {learned}: "
                    "cast it, or fit again"
                )
