"""What is known before a row is read: a verb's arguments, checked."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal

import polars as pl

from polars_outliers.base import arguments
from polars_outliers.base.arguments import Names, Schema, refuse_working_names, require, select
from polars_outliers.base.columns import PREFIX, col, family, is_measurable
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.statistics import Request
from polars_outliers.rules import Rule
from polars_outliers.rules.base import BoundRule, Scope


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
    def bound_rules(self) -> dict[str, tuple[BoundRule, ...]]:
        """The rules of each column, with all they need to know of it."""
        logs = {rule: set(rule.logged(columns)) for rule, columns in self.judged_by.items()}

        def bind(rule: Rule, column: str) -> BoundRule:
            partners = tuple(self.judged_by[rule]) if rule.scope is Scope.JOINT else ()
            read = [column, *partners, *rule.predictors]
            order_by = self.order_by if rule.scope is Scope.WINDOW else None
            types = tuple({n: self.dtypes[n] for n in [*read, order_by] if n is not None}.items())
            logged = frozenset(logs[rule].intersection(read))
            return BoundRule(rule, column, partners, order_by, logged, self.centred, types, types)

        return {
            column: tuple(bind(rule, column) for rule in rules)
            for column, rules in self.rules.items()
        }

    @cached_property
    def predictors(self) -> tuple[str, ...]:
        rules = (rule for column in self.columns for rule in self.rules[column])
        return tuple(dict.fromkeys(name for rule in rules for name in rule.predictors))

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """All the columns that a frame must have."""
        rules = (bound for column in self.columns for bound in self.bound_rules[column])
        others = [name for bound in rules for name, _ in bound.own_types]
        order = [] if self.order_by is None else [self.order_by]
        return tuple(dict.fromkeys([*self.by, *self.columns, *others, *order]))

    @cached_property
    def needs_neighbours(self) -> bool:
        """Whether a row's verdict depends on other rows, even under known parameters."""
        return any(rule.scope is Scope.WINDOW for name in self.columns for rule in self.rules[name])

    @cached_property
    def requests(self) -> dict[Request, str]:
        """What to measure, each request with a name."""
        bound_rules = (bound for bound_rules in self.bound_rules.values() for bound in bound_rules)
        requests = dict.fromkeys(request for bound in bound_rules for request, _ in bound.requests)
        return {request: f"{PREFIX}request{i}" for i, request in enumerate(requests)}

    @cached_property
    def inputs(self) -> dict[str, pl.Expr]:
        """The columns to add to a frame before the requests can run on it."""
        bound_rules = (bound for bound_rules in self.bound_rules.values() for bound in bound_rules)
        return {n: e for bound in bound_rules for n, e in bound.rule.inputs(bound).items()}

    def stacks(self, columns: Iterable[str], schema: Schema) -> list[list[str]]:
        """Gather the columns that share their formulas, so that those run once for all."""
        found = defaultdict(list)
        for name in columns:
            logs = tuple(bound.is_logged for bound in self.bound_rules[name])
            found[self.rules[name], logs, self.dtypes[name], schema[name]].append(name)
        return list(found.values())

    def only(self, columns: Sequence[str]) -> "Task":
        """Give the task of judging just these columns."""
        return replace(self, chosen=tuple(columns), named=True)

    def narrowed(self, columns: Sequence[str]) -> "Task":
        """Give a task that learns just these columns too, unless others are judged with them."""
        if any(rule.scope is Scope.JOINT for rule in self.judged_by):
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


Rules = Rule | Sequence[Rule] | Mapping[str, Rule | Sequence[Rule]]
Fallback = Literal["overall"] | None


def resolve_task(
    schema: Schema,
    columns: Names | None,
    by: Names | None,
    rule: Rules,
    fallback: Fallback = None,
    order_by: str | None = None,
    centred: bool = True,
) -> Task:
    """Check a verb's arguments against the frame's schema."""
    refuse_working_names(schema)
    arguments.one_of("fallback", fallback, (None, "overall"))
    keys, order = select(by, schema, "by"), select(order_by, schema, "order_by")
    if len(order) > 1:
        raise OutlierError(f"order_by takes one column, not {list(order)}")
    rules = _rules_by_column(schema, columns, rule, {*keys, *order})
    predictors = [require(name, schema, "on") for name in _predictors(rules)]
    dtypes = {name: schema[name] for name in (*keys, *rules, *predictors, *order)}
    named = columns is not None or isinstance(rule, Mapping)
    options = bool(fallback and keys), next(iter(order), None), named, centred
    return _task(tuple(rules.items()), keys, tuple(dtypes.items()), options)


def as_rules(rule: object) -> tuple[Rule, ...]:
    """Check for a rule or a list of rules."""
    rules = tuple(rule) if isinstance(rule, list | tuple) else (rule,)
    if not rules or not all(isinstance(entry, Rule) for entry in rules):
        raise OutlierError(f"rule must be a rule such as po.IQR(), or a list of them, not {rule!r}")
    return tuple(dict.fromkeys(rules))


def _rules_by_column(
    schema: Schema, columns: Names | None, rule: Rules, taken: set[str]
) -> dict[str, tuple[Rule, ...]]:
    if isinstance(rule, Mapping):
        rules = {require(name, schema, "rule"): as_rules(entry) for name, entry in rule.items()}
        if columns is not None and set(select(columns, schema, "columns")) != set(rules):
            raise OutlierError("a dict of rules names the columns itself: leave out columns")
    else:
        shared = as_rules(rule)
        taken |= set(_predictors({"": shared}))
        numbers = (name for name, dtype in schema.items() if dtype.is_numeric())
        wanted = [name for name in numbers if name not in taken] if columns is None else columns
        rules = dict.fromkeys(select(wanted, schema, "columns", taken), shared)
    if not rules:
        raise OutlierError("there is no column to check: name a numeric or temporal one in columns")
    return rules


def _predictors(rules: Mapping[str, Sequence[Rule]]) -> list[str]:
    return [name for own in rules.values() for rule in own for name in rule.predictors]


# A task holds its formulas, and building those costs more than judging a small frame.
@lru_cache(maxsize=32)
def _task(
    rules: tuple[tuple[str, tuple[Rule, ...]], ...],
    by: tuple[str, ...],
    dtypes: tuple[tuple[str, pl.DataType], ...],
    options: tuple[bool, str | None, bool, bool],
) -> Task:
    task = Task(dict(rules), by, dict(dtypes), *options)
    check_task(task)
    return task


def check_task(task: Task) -> None:
    """Refuse columns that can't play their parts."""
    dtypes = task.dtypes
    for name in task.predictors:
        if not is_measurable(dtypes[name]) and dtypes[name] != pl.Boolean:
            raise OutlierError(
                f"predictor {name!r} is {dtypes[name]}: on takes numbers and times, and "
                "categories belong in by"
            )
    for name in task.by:
        if name in task.rules or name in task.predictors or name == task.order_by:
            raise OutlierError(f"{name!r} is a key, so constant in each group: use it only in by")
        if dtypes[name] == pl.Object:
            raise OutlierError(f"key {name!r} holds Python objects: cast it to text or numbers")
    if (order := task.order_by) is not None and (
        dtypes[order].is_nested() or dtypes[order].is_object()
    ):
        raise OutlierError(f"order_by {order!r} is {dtypes[order]}: give numbers, times or text")
    for rule, columns in task.judged_by.items():
        used = {*columns, *rule.predictors}
        for name in rule.logged(columns):
            if name not in used:
                raise OutlierError(
                    f"log names {name!r}, which its rule doesn't use: {sorted(used)}"
                )
            if dtypes[name].is_temporal() and dtypes[name] != pl.Duration:
                raise OutlierError(f"log: {name!r} is {dtypes[name]}, which has no logarithm")
    for name, bound_rules in task.bound_rules.items():
        if not is_measurable(dtypes[name]):
            raise OutlierError(
                f"column {name!r} is {dtypes[name]}: only numbers and times have outliers, so cast "
                "it or leave it out"
            )
        for bound in bound_rules:
            if name in bound.rule.predictors:
                raise OutlierError(
                    f"{name!r} can't predict itself: take it out of columns or of on"
                )
            bound.rule.validate(bound)
