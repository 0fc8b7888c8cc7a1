"""From measured statistics to parameters, as stages of expressions that any table can run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import TypeVar

import polars as pl

from polars_outliers.base import status
from polars_outliers.engine.formulas import lookup, parameter
from polars_outliers.rules.base import BoundRule
from polars_outliers.rules.fences import WORKING, code, is_judged

Stage = list[pl.Expr]
Table = TypeVar("Table", pl.DataFrame, pl.LazyFrame)
# Ends the names of the parameters of all rows together.
OVERALL = " overall"
# From this height a table repays planning, and is twice as fast in pieces that stay in cache.
STREAMED_ROWS = 100_000
# Below this height, waking other threads takes longer than the formulas do.
_SERIAL_ROWS = 5_000
_WORKING = f".{WORKING}"


@lru_cache(maxsize=2048)
def deriving(
    bound_rules: tuple[BoundRule, ...], tag: str = "", refer: Callable[[str], pl.Expr] = pl.col
) -> list[Stage]:
    """Give the stages that add one column's parameters to its statistics."""
    return side_by_side(
        [_named(step, tag, i) for step in bound.derive(lookup(tag, i, refer))]
        for i, bound in enumerate(bound_rules)
    )


@lru_cache(maxsize=2048)
def falling_back(bound_rules: tuple[BoundRule, ...], tag: str = "") -> Stage:
    """Give groups that are too small the parameters of all rows together, which lie beside them."""
    stage = []
    for i, bound in enumerate(bound_rules):
        own, overall = lookup(tag, i), lookup(tag, i, lambda name: pl.col(name + OVERALL))
        lent = {name: overall(name) for name in bound.parameters if name != "n"}
        lent["status"] = code(status.FALLBACK)
        lends = pl.when(own("status") == status.TOO_SMALL, is_judged(overall))
        stage += _named({n: lends.then(each).otherwise(own(n)) for n, each in lent.items()}, tag, i)
    return stage


@lru_cache(maxsize=2048)
def redacting(bound_rules: tuple[BoundRule, ...], tag: str = "") -> Stage:
    """Leave only the parameters that may be shown and stored."""
    steps = (
        {n: bound.redacted(lookup(tag, i), n) for n in bound.parameters}
        for i, bound in enumerate(bound_rules)
    )
    return [each for i, step in enumerate(steps) for each in _named(step, tag, i)]


def side_by_side(stages: Iterable[Sequence[Stage]]) -> list[Stage]:
    """Join the stages of several columns or rules, so that each runs as one step."""
    steps = zip_longest(*stages, fillvalue=[])
    return [[each for stage in step for each in stage] for step in steps]


def run(table: Table, stages: Iterable[Stage]) -> Table:
    """Add each stage's columns in turn, and drop the working terms."""
    if isinstance(table, pl.DataFrame) and table.height >= STREAMED_ROWS:
        return run(table.lazy(), stages).collect(engine="streaming")
    is_small = isinstance(table, pl.DataFrame) and table.height < _SERIAL_ROWS
    for stage in stages:
        table = table.with_columns_seq(stage) if is_small else table.with_columns(stage)
    if isinstance(table, pl.DataFrame) and not any(_WORKING in name for name in table.columns):
        return table
    return table.drop(pl.selectors.contains(_WORKING))


def _named(step: Mapping[str, pl.Expr], tag: str, position: int) -> Stage:
    return [each.alias(parameter(tag, position, name)) for name, each in step.items()]
