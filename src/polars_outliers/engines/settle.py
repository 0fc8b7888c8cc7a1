"""From measured statistics to parameters, as stages of expressions that any table can run."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import zip_longest

import polars as pl

from polars_outliers.base import status
from polars_outliers.engines.bounds import parameter
from polars_outliers.rules.base import code, is_judged
from polars_outliers.rules.check import Check

Stage = list[pl.Expr]
# Ends the names of the parameters of all rows together.
OVERALL = " overall"


@lru_cache(maxsize=2048)
def settling(
    checks: tuple[Check, ...], tag: str = "", refer: Callable[[str], pl.Expr] = pl.col
) -> list[Stage]:
    """Give the stages that add one column's parameters to its statistics."""
    stages = []
    for position, check in enumerate(checks):
        name = partial(parameter, tag, position)
        steps = check.settle(lambda field, name=name: refer(name(field)))  # type: ignore[misc]
        stages.append([[each.alias(name(n)) for n, each in step.items()] for step in steps])
    return side_by_side(stages)


@lru_cache(maxsize=2048)
def falling_back(checks: tuple[Check, ...], tag: str = "") -> Stage:
    """Give groups that are too small the parameters of all rows together, which lie beside them."""
    stage = []
    for position, check in enumerate(checks):
        name = partial(parameter, tag, position)
        steps = check.settle(pl.col)
        is_small = pl.col(name("status")) == status.TOO_SMALL
        lends = pl.when(is_small, is_judged(lambda field, name=name: pl.col(name(field) + OVERALL)))  # type: ignore[misc]
        for field in {*check.statistics, *(field for step in steps for field in step)} - {"n"}:
            lent = code(status.FALLBACK) if field == "status" else pl.col(name(field) + OVERALL)
            stage.append(lends.then(lent).otherwise(pl.col(name(field))).alias(name(field)))
    return stage


def side_by_side(stages: Iterable[Sequence[Stage]]) -> list[Stage]:
    """Join the stages of several columns or rules, so that each runs as one step."""
    return [
        [each for stage in step for each in stage] for step in zip_longest(*stages, fillvalue=[])
    ]


def run(table: pl.LazyFrame, stages: Iterable[Stage]) -> pl.LazyFrame:
    """Add each stage's columns in turn."""
    for stage in stages:
        table = table.with_columns(stage)
    return table
