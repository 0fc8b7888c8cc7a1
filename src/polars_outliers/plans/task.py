"""A verb's arguments, checked against a schema: which rule judges which column, in which groups."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import polars as pl
import polars.selectors as cs

from polars_outliers.base import arguments
from polars_outliers.base.columns import PREFIX, family, is_measurable
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.statistics import Job, LevelJob, LineJob
from polars_outliers.base.tolerance import epsilon
from polars_outliers.rules.base import LevelRule, LineRule, Rule

Names = str | pl.Expr | Iterable[str | pl.Expr]
Rules = Rule | Sequence[Rule] | Mapping[str, Rule | Sequence[Rule]]
Fallback = Literal["overall"] | None
Schema = Mapping[str, pl.DataType]


@dataclass(frozen=True)
class Check:
    """One rule on one column. `name` is its column in a table of parameters."""

    name: str
    column: str
    rule: LevelRule | LineRule


@dataclass(frozen=True)
class Task:
    """Everything that is known before a row is read. `dtypes` are those that are learned from."""

    rules: Mapping[str, Sequence[LevelRule | LineRule]]
    by: tuple[str, ...]
    dtypes: Schema
    fallback: bool

    @cached_property
    def checks_of(self) -> dict[str, list[Check]]:
        return {
            column: [Check(f"{PREFIX}check{i}_{j}", column, rule) for j, rule in enumerate(rules)]
            for i, (column, rules) in enumerate(self.rules.items())
        }

    @cached_property
    def checks(self) -> list[Check]:
        return [check for checks in self.checks_of.values() for check in checks]

    @cached_property
    def keys(self) -> list[str]:
        """The names of the keys in a table of parameters."""
        return [f"{PREFIX}key{i}" for i in range(len(self.by))]

    @cached_property
    def predictors(self) -> tuple[str, ...]:
        return _predictors(check.rule for check in self.checks)

    @cached_property
    def inputs(self) -> list[str]:
        """The columns that are read as numbers."""
        return list(dict.fromkeys([*self.rules, *self.predictors]))

    @cached_property
    def jobs(self) -> dict[str, Job]:
        """What to measure for each check."""
        return {check.name: self._job(check.column, check.rule) for check in self.checks}

    def _job(self, column: str, rule: LevelRule | LineRule) -> Job:
        if isinstance(rule, LevelRule):
            return LevelJob(column, rule.statistics)
        epsilons = tuple(epsilon(self.dtypes[name]) for name in (*rule.predictors, column))
        return LineJob(column, rule.predictors, epsilons, rule.recipe)

    def check_frame(self, schema: Schema) -> None:
        """Refuse a frame that what was learned can't be applied to."""
        _refuse_working_names(schema)
        for name, learned in self.dtypes.items():
            _require(name, schema, "the model")
            kinds = {family(dtype) for dtype in (learned, schema[name]) if dtype != pl.Null}
            if name not in self.by and not is_measurable(schema[name]):
                kinds.add("numbers")
            if name not in self.by and name not in self.rules:
                kinds = {"numbers" if kind == "Boolean" else kind for kind in kinds}
            if len(kinds) > 1:
                raise OutlierError(
                    f"column {name!r} is {schema[name]}, but the model was fitted on {learned}: "
                    "cast it, or fit again"
                )


def resolve(
    schema: Schema, columns: Names | None, by: Names | None, rule: Rules, fallback: Fallback
) -> Task:
    """Check a verb's arguments against the frame's schema."""
    _refuse_working_names(schema)
    arguments.one_of("fallback", fallback, (None, "overall"))
    keys = select(by, schema, "by")
    if isinstance(rule, Mapping):
        rules = {name: as_rules(entry) for name, entry in rule.items()}
        for name in rules:
            _require(name, schema, "rule")
        if columns is not None and set(select(columns, schema, "columns")) != set(rules):
            raise OutlierError("a dict of rules names the columns itself: leave out columns")
    else:
        shared = as_rules(rule)
        taken = {*keys, *_predictors(shared)}
        named = select(cs.numeric() if columns is None else columns, schema, "columns", taken)
        rules = dict.fromkeys(named, shared)
    if not rules:
        raise OutlierError("there is no column to check: name a numeric or temporal one in columns")
    predictors = _predictors(entry for entries in rules.values() for entry in entries)
    for name in predictors:
        _require(name, schema, "on")
        if not is_measurable(schema[name]) and schema[name] != pl.Boolean:
            raise OutlierError(
                f"predictor {name!r} is {schema[name]}: on takes numbers and times, and "
                "categories belong in by"
            )
    for name in keys:
        if name in rules or name in predictors:
            raise OutlierError(f"{name!r} is a key, so constant in each group: use it only in by")
        if schema[name] == pl.Object:
            raise OutlierError(f"key {name!r} holds Python objects: cast it to text or numbers")
    for name, entries in rules.items():
        check_column(name, schema[name], entries)
    dtypes = {name: schema[name] for name in (*keys, *rules, *predictors)}
    return Task(rules, keys, dtypes, fallback is not None and bool(keys))


def check_column(name: str, dtype: pl.DataType, rules: Sequence[Rule]) -> None:
    """Refuse a column that these rules can't judge."""
    if not is_measurable(dtype):
        raise OutlierError(
            f"column {name!r} is {dtype}: only numbers and times have outliers, so cast it or "
            "leave it out"
        )
    if name in _predictors(rules):
        raise OutlierError(f"{name!r} can't predict itself: take it out of columns or of on")
    for rule in rules:
        if isinstance(rule, LevelRule) and not rule.statistics:
            try:
                rule.band(pl.col, dtype)
            except OutlierError as error:
                raise OutlierError(f"column {name!r}: {error}") from None


def as_rules(rule: object) -> tuple[LevelRule | LineRule, ...]:
    """Check for a rule or a list of rules."""
    rules = tuple(rule) if isinstance(rule, list | tuple) else (rule,)
    if not rules or not all(isinstance(entry, LevelRule | LineRule) for entry in rules):
        raise OutlierError(f"rule must be a rule such as po.IQR(), or a list of them, not {rule!r}")
    return tuple(dict.fromkeys(rules))


def select(
    names: Names | None, schema: Schema, argument: str, taken: Iterable[str] = ()
) -> tuple[str, ...]:
    """Expand names and selectors. Selectors pass over the columns that are `taken`."""
    if names is None:
        return ()
    single = isinstance(names, str | pl.Expr) or not isinstance(names, Iterable)
    found: list[str] = []
    for entry in [names] if single else list(names):  # type: ignore[arg-type]
        if isinstance(entry, str):
            found.append(_require(entry, schema, argument))
        elif isinstance(entry, pl.Expr) and entry.meta.is_column_selection():
            try:
                matches = pl.LazyFrame(schema=schema).select(entry).collect_schema().names()
            except pl.exceptions.PolarsError as error:
                raise OutlierError(f"{argument}: {str(error).splitlines()[0]}") from None
            found.extend(name for name in matches if name not in taken)
        else:
            raise OutlierError(f"{argument} takes column names or a selector, not {entry!r}")
    return tuple(dict.fromkeys(found))


def _predictors(rules: Iterable[Rule]) -> tuple[str, ...]:
    lines = (rule for rule in rules if isinstance(rule, LineRule))
    return tuple(dict.fromkeys(name for rule in lines for name in rule.predictors))


def _require(name: str, schema: Schema, argument: str) -> str:
    if name not in schema:
        close = difflib.get_close_matches(str(name), list(schema), n=1)
        mend = f"did you mean {close[0]!r}?" if close else f"it has {list(schema)[:20]}"
        raise OutlierError(f"{argument} names {name!r}, which is not in the frame: {mend}")
    return name


def _refuse_working_names(schema: Schema) -> None:
    for name in schema:
        if name.startswith(PREFIX):
            raise OutlierError(
                f"column names that start with {PREFIX} are reserved: rename {name!r}"
            )
