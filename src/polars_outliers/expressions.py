"""Level rules as plain Polars expressions, and the `outliers` namespace."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, reduce

import polars as pl

from polars_outliers.base import unstable
from polars_outliers.base.columns import col, struct
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.statistics import LevelRequest
from polars_outliers.engine import derive
from polars_outliers.engine.formulas import Formulas, root_names
from polars_outliers.engine.polars.statistics import (
    aggregate,
    gather,
    merge_requests,
    statistics_of,
)
from polars_outliers.engine.task import Task, as_rules, check_task
from polars_outliers.engine.views.cleaning import all_capped
from polars_outliers.rules import IQR, Rule
from polars_outliers.rules.base import BoundRule, Scope

Rules = Rule | Sequence[Rule]
_DEFAULT = IQR()


def is_outlier(expr: pl.Expr | str, rule: Rules = _DEFAULT) -> pl.Expr:
    """Tell whether each value is an outlier. The result is never null.

    Like the other expressions, it takes many columns at once, and works in `select`, `filter`,
    `over` and `agg`. A group that can't be judged has no finite outliers, and gives no warning.

    Examples
    --------
    >>> pl.DataFrame({"x": [10, 11, 12, 13, 50]}).filter(po.is_outlier("x")).item()
    50
    """
    return _build(expr, rule, Formulas.flag)


def cap(expr: pl.Expr | str, rule: Rules = _DEFAULT) -> pl.Expr:
    """Move each outlier to its fence, keeping the type.

    Examples
    --------
    >>> pl.DataFrame({"x": [10, 11, 12, 13, 50]}).select(po.cap("x"))["x"].to_list()
    [10, 11, 12, 13, 16]
    """
    return _build(expr, rule, _capped)


def lower_fence(expr: pl.Expr | str, rule: Rules = _DEFAULT) -> pl.Expr:
    """Aggregate to the lower fence, or to null if there is none.

    Examples
    --------
    >>> pl.DataFrame({"x": [10, 11, 12, 13, 50]}).select(po.lower_fence("x")).item()
    8.0
    """
    return _build(expr, rule, _lower)


def upper_fence(expr: pl.Expr | str, rule: Rules = _DEFAULT) -> pl.Expr:
    """Aggregate to the upper fence, or to null if there is none.

    Examples
    --------
    >>> pl.DataFrame({"x": [10, 11, 12, 13, 50]}).select(po.upper_fence("x")).item()
    16.0
    """
    return _build(expr, rule, _upper)


def _capped(formulas: Formulas) -> pl.Expr:
    return all_capped(formulas)["new"]


def _lower(formulas: Formulas) -> pl.Expr:
    return formulas.term(Formulas.shown, "lower")


def _upper(formulas: Formulas) -> pl.Expr:
    return formulas.term(Formulas.shown, "upper")


def _build(expr: pl.Expr | str, rule: Rules, result: Callable[[Formulas], pl.Expr]) -> pl.Expr:
    rules = as_rules(rule)
    for each in rules:
        if each.scope is not Scope.GROUP:
            kind = "a regression rule" if each.predictors else type(each).__name__
            raise OutlierError(f"{kind} needs other columns or rows: use a verb such as po.flag")
    if not isinstance(expr, pl.Expr | str):
        raise OutlierError(f"expr must be a Polars expression or a column name, not {expr!r}")
    source = col(expr) if isinstance(expr, str) else expr
    is_lone = isinstance(expr, str) or not expr.meta.has_multiple_outputs()

    def for_column(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        name = values.meta.output_name(raise_if_undetermined=False) or ""
        logs, measure, to_terms, outcome = _steps(name, dtype, rules, result, is_lone)
        # Polars doesn't merge repeated quantiles in `over` or `agg`. So they are taken once, into
        # a struct, and all that follows refers to that struct's fields. It does so within lists,
        # since the streaming engine can't aggregate an expression that has `pl.field` outside one.
        gathered = _by_log({log: gather(values, dtype, log) for log in logs})
        terms = gathered.implode().list.eval(measure).list.eval(to_terms).list.first()
        if result in (_lower, _upper):
            return terms.struct[0].alias(name)
        rows = pl.struct(value=values, terms=terms)
        if not values.meta.root_names():
            # For a field or an element, Polars must be able to see that the length stays.
            return _evaluated(rows, outcome).alias(name)
        judged = rows.implode().list.eval(_evaluated(pl.element(), outcome))
        return judged.explode(empty_as_null=False).alias(name)

    return unstable.pipe_with_dtype(source, for_column)


def _evaluated(structs: pl.Expr, outcome: pl.Expr) -> pl.Expr:
    return structs.struct.eval(outcome=outcome).struct.field("outcome")


@lru_cache(maxsize=1024)
def _steps(
    name: str,
    dtype: pl.DataType,
    rules: tuple[Rule, ...],
    result: Callable[[Formulas], pl.Expr],
    is_lone: bool,
) -> tuple[list[bool], pl.Expr, pl.Expr, pl.Expr]:
    """Say what to gather, and give the steps to a list's statistics, its terms and its result."""
    # Of several columns we see one at a time, so `log` may name the others.
    others = [] if is_lone else [other for rule in rules for other in rule.logged([name])]
    dtypes = dict.fromkeys(others, pl.Float64()) | {name: dtype}
    task = Task(dict.fromkeys(dtypes, rules), (), dtypes, centred=False)
    check_task(task)
    bound_rules, element = task.bound_rules[name], pl.element()
    for bound in bound_rules:
        if not all(isinstance(request, LevelRequest) for request, _ in bound.requests):
            raise OutlierError(f"{type(bound.rule).__name__} needs a verb such as po.flag")
    wanted = merge_requests(
        request for bound in bound_rules for request, _ in bound.requests
    ).values()
    is_one = len(wanted) == 1
    found = {
        own.log: aggregate(own, element if is_one else element.struct.field(str(own.log)))
        for own in wanted
    }
    statistics = statistics_of(
        bound_rules, "", lambda log: pl.field if is_one else pl.field(str(log)).struct.field
    )
    # Polars can tell which columns an expression reads, but not which fields.
    formulas, on_columns = Formulas(bound_rules, in_struct=True), Formulas(bound_rules)
    outcome, _ = result(formulas), result(on_columns)
    stages, needed = _deriving(bound_rules, root_names(on_columns.terms.values()))
    measure = _by_log(found).struct.eval(**{n: statistics[n] for n in needed or statistics})
    to_terms = reduce(lambda fields, stage: fields.struct.eval(stage), stages, element)
    return list(found), measure, to_terms.struct.eval(**formulas.terms), outcome


def _deriving(
    bound_rules: tuple[BoundRule, ...], needed: list[str]
) -> tuple[list[derive.Stage], list[str]]:
    """Give the stages that lead to some parameters alone, and the statistics that they need."""
    stages: list[derive.Stage] = []
    twins = zip(*(derive.deriving(bound_rules, "", r) for r in (pl.field, pl.col)), strict=True)
    for stage, on_columns in reversed(list(twins)):
        places = {each.meta.output_name(): i for i, each in enumerate(stage)}
        stages.insert(0, [stage[places[n]] if n in places else pl.field(n) for n in needed])
        needed = root_names(on_columns[places[n]] if n in places else pl.col(n) for n in needed)
    return [stage for stage in stages if stage], needed


def _by_log(structs: Mapping[bool, pl.Expr]) -> pl.Expr:
    """Put those of the values and of their logarithms in one. Each level costs time to plan."""
    first, *others = structs.values()
    return struct({str(log): each for log, each in structs.items()}) if others else first


@pl.api.register_expr_namespace("outliers")
class OutliersNamespace:
    """The expressions as methods.

    Examples
    --------
    >>> pl.DataFrame({"x": [10, 11, 12, 13, 50]}).filter(pl.col("x").outliers.is_outlier()).item()
    50
    """

    def __init__(self, expr: pl.Expr) -> None:
        self._expr = expr

    def is_outlier(self, rule: Rules = _DEFAULT) -> pl.Expr:
        """See `po.is_outlier`."""
        return is_outlier(self._expr, rule)

    def cap(self, rule: Rules = _DEFAULT) -> pl.Expr:
        """See `po.cap`."""
        return cap(self._expr, rule)

    def lower_fence(self, rule: Rules = _DEFAULT) -> pl.Expr:
        """See `po.lower_fence`."""
        return lower_fence(self._expr, rule)

    def upper_fence(self, rule: Rules = _DEFAULT) -> pl.Expr:
        """See `po.upper_fence`."""
        return upper_fence(self._expr, rule)
