"""Fences on both sides of a fitted line."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from polars_outliers.base import arguments
from polars_outliers.base.errors import OutlierError
from polars_outliers.base.statistics import LineRequest, Recipe
from polars_outliers.base.tolerance import EPSILON, ONE_STEP, epsilon
from polars_outliers.rules.base import (
    BoundRule,
    Candidates,
    GroupedFrame,
    LearnedRule,
    Log,
    ParametersOf,
    Scope,
)
from polars_outliers.rules.fences import SIDES, Fences, Fields, Lookup, Requests

if TYPE_CHECKING:
    from polars_outliers.kernels.sources.blocks import BlockSource
    from polars_outliers.kernels.sources.grouping import Groups

# The default least size of a robust fit's groups, at which it flags 1.6% of clean normal rows.
ROWS_PER_COEFFICIENT = 5


def trim_recipe(
    coefficients: int,
    trim: float,
    rounds: int | None,
    min_rows: int | None,
    intercept: bool = True,
) -> Recipe:
    """Check the options of a trimmed fit."""
    trim = arguments.number("trim", trim, 0, 0.5)
    if rounds is not None:
        rounds = arguments.whole("rounds", rounds, 1)
    if min_rows is None:
        # Enough to trim a row, and to leave more rows than any line passes through.
        min_rows = coefficients + 1
        if trim:
            nudged = trim * (1 + 4 * EPSILON)
            min_rows = max(min_rows, math.ceil(min(1 / nudged, 2**62)))
            while min_rows - int(nudged * min_rows) <= coefficients:
                min_rows += 1
    return Recipe(trim, arguments.whole("min_rows", min_rows, 1), rounds, intercept=intercept)


def robust_recipe(
    coefficients: int,
    trim: float,
    cutoff: float,
    seed: int,
    min_rows: int | None,
    intercept: bool = True,
    spread: str = "auto",
) -> Recipe:
    """Check the options of a robust fit."""
    if spread not in ("auto", "constant"):
        raise OutlierError(f"spread must be 'auto' or 'constant', not {spread!r}")
    if min_rows is None:
        min_rows = ROWS_PER_COEFFICIENT * coefficients
    return Recipe(
        trim=arguments.number("trim", trim, 0, 0.5),
        min_rows=arguments.whole("min_rows", min_rows, 1),
        cutoff=arguments.positive("cutoff", cutoff),
        seed=arguments.whole("seed", seed, 0),
        intercept=intercept,
        growing=spread == "auto",
    )


class _KernelLineRequest(LineRequest):
    """The request, with the way to its kernels."""

    @staticmethod
    def measure(
        requests: Sequence[LineRequest], frame: pl.DataFrame, groups: "Groups"
    ) -> list[Mapping[str, Any]]:
        from polars_outliers.kernels.regression import columns

        return [
            columns.fit_groups([frame[name] for name in request.inputs], groups, request)
            for request in requests
        ]

    def measure_source(
        self, source: "BlockSource", size: int, max_values: int
    ) -> Mapping[str, Any]:
        from polars_outliers.kernels.regression import columns

        return columns.fit_source(source, size, self, max_values)


def _around_steps(
    lower: pl.Expr, upper: pl.Expr, fitted: pl.Expr, step: pl.Expr
) -> tuple[pl.Expr, pl.Expr]:
    """Widen the fences of a logarithm to take in the readings one step from the fitted value."""
    # No reading lies between zero and one step.
    below = pl.max_horizontal(fitted.exp() - ONE_STEP * step, step / 2).log()
    above = (fitted.exp() + ONE_STEP * step).log()
    return (
        pl.when(step > 0, below < lower).then(below).otherwise(lower),
        pl.when(step > 0, above > upper).then(above).otherwise(upper),
    )


class LineRule(LearnedRule):
    """A rule whose fences run on both sides of a fitted line."""

    on: str | Sequence[str]

    scope = Scope.ROW
    spread_parameter = "scale"

    @property
    @abstractmethod
    def recipe(self) -> Recipe:
        """How the kernels fit it."""

    @property
    def predictors(self) -> tuple[str, ...]:
        return tuple(self.on)

    def requests(self, bound: BoundRule) -> Requests:
        names = [*self.predictors, bound.column]
        *predictors, response = map(bound.input_name, names)
        epsilons = tuple(epsilon(bound.learned(name)) for name in names)
        request = _KernelLineRequest(
            response, tuple(predictors), epsilons, self.recipe, bound.is_logged
        )
        return [(request, {name: name for name in request.fields})]

    def fences(self, get: Lookup, bound: BoundRule) -> Fences:
        values = [bound.scaled(name) for name in self.predictors]
        offsets = [x - get(f"centre{j}") for j, x in enumerate(values)]
        height = reduce(add, (get(f"coef{j}") * x for j, x in enumerate(offsets)))
        fitted = get("level") + height
        growing = (get(f"{end}_margin") + get(f"{end}_slope") * height for end in ("low", "high"))
        margin = pl.max_horizontal(get("margin"), *growing)
        errors = [get("slack"), *(get(f"drift{j}") * x.abs() for j, x in enumerate(offsets))]
        if error := bound.added_error(bound.column):
            errors.append(error * (fitted.abs() + margin))
        for j, name in enumerate(self.predictors):
            if error := bound.added_error(name):
                errors.append(error * (get(f"coef{j}") * values[j]).abs())
        below, above = (margin * get(f"{side}_factor").fill_null(1.0) for side in SIDES)
        lower, upper = fitted - below, fitted + above
        if bound.is_logged:
            lower, upper = _around_steps(lower, upper, fitted, get("step"))
        lower, upper = (pl.when(fence.is_finite()).then(fence) for fence in (lower, upper))
        return Fences(
            lower=lower,
            upper=upper,
            lower_slack=reduce(add, errors),
            upper_slack=reduce(add, errors),
            unit=get("scale") * (margin / get("margin")).fill_nan(1.0),
            judged=upper.is_not_null(),
            centre=pl.when(fitted.is_finite()).then(fitted),
            span=(get("kept_min"), get("kept_max")),
        )

    def numbers(self, get: Lookup, bound: BoundRule, place: Callable[[pl.Expr], pl.Expr]) -> Fields:
        coef = {name: get(f"coef{j}") for j, name in enumerate(self.predictors)}
        shift = sum(slope * get(f"centre{j}") for j, slope in enumerate(coef.values()))
        line = {"intercept": get("level") - shift, "coef": coef}
        return {**line, "scale": get("scale"), "margin": get("margin")}  # type: ignore[dict-item]

    def candidates(
        self, grouped: GroupedFrame, bound_rules: Sequence[BoundRule], parameters: ParametersOf
    ) -> list[Candidates]:
        import numpy as np

        from polars_outliers.kernels.regression import columns

        def of_column(bound: BoundRule) -> Candidates:
            names = [*self.predictors, bound.column]
            values = grouped.frame.select(bound.scaled(name).alias(name) for name in names)
            given = values.get_columns(), grouped.groups.codes, parameters(bound.column)
            rows, outliers, unjudged = columns.find_candidates(*given)
            residuals = partial(columns.find_residuals, *given)
            # The kernels know nothing of what else `fences` and the engine allow for.
            if bound.is_logged or bound.order_by or any(map(bound.added_error, names)):
                return Candidates(np.append(rows, outliers), unjudged, residuals=residuals)
            return Candidates(rows, unjudged, residuals=residuals, outliers=outliers)

        return list(map(of_column, bound_rules))

    def _check_options(self) -> None:
        self._set(on=arguments.names("on", self.on, "the name of a predictor"))
        self._set_log()


@dataclass(frozen=True)
class TrimFit(LineRule):
    """The line of `trim_fit`, with the margin that leaves the worst `trim` share outside.

    Parameters
    ----------
    on
        The predictors. The verb's `columns` are the responses, and categories belong in `by`.
    trim
        The share to leave outside, from 0 to 0.5. Rows tied at the margin stay.
    rounds
        How often to trim and refit. None repeats until the fit stops improving.
    min_rows
        Groups with fewer usable rows are not judged. The default is enough to trim one row.
    log
        Fit the logarithms: True for those of the responses, or names, which may be predictors.

    Examples
    --------
    >>> frame = pl.DataFrame({"x": range(10), "y": [0, 2, 4, 6, 80, 10, 12, 14, 16, 18]})
    >>> po.outliers(frame, "y", rule=po.TrimFit(on="x", trim=0.1))["row"].to_list()
    [4]
    """

    on: str | Sequence[str]
    trim: float
    rounds: int | None = None
    min_rows: int | None = None
    log: Log = False

    def __post_init__(self) -> None:
        self._check_options()
        recipe = self.recipe
        self._set(trim=recipe.trim, rounds=recipe.rounds, min_rows=recipe.min_rows)

    @property
    def recipe(self) -> Recipe:
        return trim_recipe(len(self.on) + 1, self.trim, self.rounds, self.min_rows)


@dataclass(frozen=True)
class RobustFit(LineRule):
    """The line of `robust_fit`, plus and minus `cutoff` scales.

    Parameters
    ----------
    on
        The predictors. The verb's `columns` are the responses, and categories belong in `by`.
    trim
        The largest share of bad rows that the fit withstands, from 0 to 0.5.
    cutoff
        How many scales from the line a row may lie.
    seed
        Seeds the search. The same seed gives the same result.
    min_rows
        Groups with fewer usable rows are not judged. The default is 5 per coefficient.
    log
        Fit the logarithms: True for those of the responses, or names, which may be predictors.
    spread
        With `"auto"`, the margin widens where the noise grows, and on a side where rows crowd it.

    Examples
    --------
    >>> x = [1, 2, 3, 4, 5, 6, 7, 8, 50, 51]
    >>> frame = pl.DataFrame({"x": x, "y": [3, 5, 7, 9, 11, 13, 15, 17, 0, 0]})
    >>> po.outliers(frame, "y", rule=po.RobustFit(on="x"))["row"].to_list()
    [9, 8]
    """

    on: str | Sequence[str]
    trim: float = 0.25
    cutoff: float = 3.0
    seed: int = 0
    min_rows: int | None = None
    log: Log = False
    spread: Literal["auto", "constant"] = "auto"

    def __post_init__(self) -> None:
        self._check_options()
        recipe = self.recipe
        self._set(
            trim=recipe.trim, cutoff=recipe.cutoff, seed=recipe.seed, min_rows=recipe.min_rows
        )

    @property
    def recipe(self) -> Recipe:
        options = self.trim, self.cutoff, self.seed, self.min_rows
        return robust_recipe(len(self.on) + 1, *options, spread=self.spread)
