"""Level rules as plain Polars expressions, and the `outliers` namespace."""

from collections.abc import Callable, Sequence
from functools import partial

import polars as pl

from polars_outliers.base.columns import as_float, col, struct, usable
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.tolerance import epsilon
from polars_outliers.plans.cap import capped, shown_fence
from polars_outliers.plans.fences import ColumnFences, RuleFences
from polars_outliers.plans.native import aggregate
from polars_outliers.plans.settle import settle
from polars_outliers.plans.task import as_rules, check_column
from polars_outliers.rules import IQR, Rule
from polars_outliers.rules.base import LevelRule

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
    return _build(expr, rule, lambda _, fences: fences.flag(), per_row=True)


def cap(expr: pl.Expr | str, rule: Rules = _DEFAULT) -> pl.Expr:
    """Move each outlier to its fence, keeping the type.

    Examples
    --------
    >>> pl.DataFrame({"x": [10, 11, 12, 13, 50]}).select(po.cap("x"))["x"].to_list()
    [10, 11, 12, 13, 16]
    """
    return _build(expr, rule, capped, per_row=True)


def lower_fence(expr: pl.Expr | str, rule: Rules = _DEFAULT) -> pl.Expr:
    """Aggregate to the lower fence, or to null if there is none.

    Examples
    --------
    >>> pl.DataFrame({"x": [10, 11, 12, 13, 50]}).select(po.lower_fence("x")).item()
    8.0
    """
    return _build(expr, rule, lambda _, fences: shown_fence(fences, "lower"), per_row=False)


def upper_fence(expr: pl.Expr | str, rule: Rules = _DEFAULT) -> pl.Expr:
    """Aggregate to the upper fence, or to null if there is none.

    Examples
    --------
    >>> pl.DataFrame({"x": [10, 11, 12, 13, 50]}).select(po.upper_fence("x")).item()
    16.0
    """
    return _build(expr, rule, lambda _, fences: shown_fence(fences, "upper"), per_row=False)


def _build(
    expr: pl.Expr | str,
    rule: Rules,
    result: Callable[[pl.Expr, ColumnFences], pl.Expr],
    per_row: bool,
) -> pl.Expr:
    rules = [entry for entry in as_rules(rule) if isinstance(entry, LevelRule)]
    if len(rules) < len(as_rules(rule)):
        raise OutlierError("a regression rule needs its predictors: use a verb such as po.flag")
    if not isinstance(expr, pl.Expr | str):
        raise OutlierError(f"expr must be a Polars expression or a column name, not {expr!r}")

    def for_column(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        name = values.meta.output_name(raise_if_undetermined=False) or ""
        check_column(name, dtype, rules)
        # Polars doesn't merge repeated quantiles in `over` or `agg`. So each rule is evaluated
        # once, into a struct, and all that follows refers to that struct's fields.
        terms: list[dict[str, pl.Expr]] = [{} for _ in rules]

        def to_rows(i: int, term_name: str, term: pl.Expr) -> pl.Expr:
            terms[i][f"term_{term_name}"] = term
            return pl.field(f"rule{i}").struct.field(f"term_{term_name}")

        parts = [
            RuleFences(entry, pl.field, partial(to_rows, i), epsilon(dtype))
            for i, entry in enumerate(rules)
        ]
        own = pl.field("value")
        outcome = result(own, ColumnFences(as_float(own, dtype), dtype, parts))
        fields = {"value": values} if per_row else {}
        for i, entry in enumerate(rules):
            fields[f"rule{i}"] = _terms(usable(values, dtype), entry, dtype, terms[i])
        combined = struct(fields).struct.with_fields(outcome=outcome)
        return combined.struct.field("outcome").alias(name)

    return (col(expr) if isinstance(expr, str) else expr).pipe_with_dtype(for_column)


def _terms(
    values: pl.Expr, rule: LevelRule, dtype: pl.DataType, terms: dict[str, pl.Expr]
) -> pl.Expr:
    statistics = {name: aggregate(found, values) for name, found in rule.statistics.items()}
    settled = settle(struct({"n": values.count(), **statistics}), rule, dtype)
    # Only the terms in use are repeated on every row.
    wanted = struct(terms or {"n": pl.field("n")})
    return settled.struct.with_fields(wanted=wanted).struct.field("wanted")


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
